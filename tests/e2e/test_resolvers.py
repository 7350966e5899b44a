# SPDX-License-Identifier: GPL-2.0-or-later
"""Real resolver libraries, caches and tools get what they need from CoreDNS, and no other name leaves."""

import os
import platform

import dns.flags
import dns.message
import dns.query
import dns.rcode
import pytest

from lab import policy, zones
from lab.client import exchange, request
from lab.servers import ELSEWHERE, SINK, WEB
from lab.zones import STUB

pytestmark = [pytest.mark.unsanitized, pytest.mark.lab(sandboxes=1, masquerade=True)]

# Each client has a name of its own, so that it cannot live on another's bindings.
APPS = [f"app{number}.example.com" for number in range(16)]
MANY = [f"203.0.113.{last}" for last in range(100, 200)]  # too many for a datagram
RECORDS = {
    "example.com.": "\n".join([
        *(f"{app}. CNAME edge{n}.cdn.example.net." for n, app in enumerate(APPS)),
        "many CNAME many.example.net.", "_mongodb._tcp.db SRV 0 0 27017 shard.example.net.",
        f"secret A {ELSEWHERE[4]}"]),
    "example.net.": "\n".join([
        *(f"edge{n}.cdn CNAME last{n}.cdn\nlast{n}.cdn A {WEB[4]}\nlast{n}.cdn AAAA {WEB[6]}"
          for n in range(len(APPS))),
        *(f"many A {address}" for address in MANY), f"shard A {WEB[4]}"])}
POLICY = policy(*(f"{app}:80" for app in APPS), "many.example.com:80", "db.example.com:27017")

LIBC = r"""
#include <netdb.h>
#include <stdio.h>
int main(int argc, char **argv) {
    struct addrinfo *found, hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_CANONNAME };
    char text[64];
    if (getaddrinfo(argv[1], 0, &hints, &found))
        return 1;
    for (; found; found = found->ai_next)
        if (!getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, 0, 0, NI_NUMERICHOST))
            puts(text);
}
"""
ARES = r"""
#include <ares.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
static void done(void *context, int status, int timeouts, struct ares_addrinfo *found) {
    char text[64];
    for (struct ares_addrinfo_node *node = found ? found->nodes : 0; node; node = node->ai_next)
        if (!getnameinfo(node->ai_addr, node->ai_addrlen, text, sizeof text, 0, 0, NI_NUMERICHOST))
            puts(text);
    exit(status || timeouts);
}
int main(int argc, char **argv) {
    struct ares_options options = { argc > 2 ? ARES_FLAG_USEVC | ARES_FLAG_STAYOPEN : ARES_FLAG_EDNS };
    ares_channel channel;
    ares_init_options(&channel, &options, ARES_OPT_FLAGS);
    ares_getaddrinfo(channel, argv[1], 0, &(struct ares_addrinfo_hints){ 0 }, done, 0);
    for (int turn = 0; turn < 1000; turn++) {
        fd_set in = { 0 }, out = { 0 };
        select(ares_fds(channel, &in, &out), &in, &out, 0, &(struct timeval){ 1, 0 });
        ares_process(channel, &in, &out);
    }
    return 1;
}
"""
GO = r"""
package main
import ("fmt"; "net"; "os"; "strings")
func main() {
    name := os.Args[1]
    if name[0] == '_' {
        _, services, _ := net.LookupSRV("", "", name)
        name = services[0].Target
    }
    found, _ := net.LookupHost(name)
    fmt.Println(strings.Join(found, "\n"))
}
"""
NODE = "dns.promises.resolve4(process.argv[1]).then(found => console.log(found.join(' ')), () => {})"
POD = "search ns.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5"


def require(program, name):
    if not program and os.environ.get("CI") != "true":
        pytest.skip(f"needs {name}, which tests/run.sh installs")
    assert program, f"{name} is missing"


@pytest.fixture
def anchor(lab):
    """The root's DS record, once CoreDNS is egwd's resolver."""
    if platform.machine() != "x86_64" and not zones.COREDNS:
        pytest.skip("needs CoreDNS on PATH")
    require(zones.COREDNS, "CoreDNS")
    served = zones.Zones(lab.internet, SINK.values(), RECORDS)
    lab.start(POLICY, resolvers=[*SINK.values()])
    return served.anchor


def greets(agent, address, name):
    return exchange(agent.connect(address, 80), request(name)).endswith(f"hello from {name}\n".encode())


def assert_only_secrets_were_refused(lab, capture):
    """Apart from a pod's search domains, a validator's key tags, and ICMP about a second answer."""
    sent = capture.payload().lower()
    assert b"secret" not in sent and b"cluster" not in sent and b"_ta-" not in sent
    refused = {event["host"] for event in lab.events(decision="deny") if event["protocol"] != "icmp"}
    assert {host for host in refused
            if not (host.endswith("cluster.local") or host.startswith("_ta-"))} == {"secret.example.com"}


def test_libraries_and_tools(lab, anchor):
    agent, capture = lab.sandbox(), lab.capture()
    agent.run("gcc", "-xc", "-", "-o", "glibc", input=LIBC)
    agent.run("musl-gcc", "-xc", "-", "-o", "musl", input=LIBC)
    agent.run("gcc", "-xc", "-", "-o", "ares", "-lcares", input=ARES)
    (agent.home / "lookup.go").write_text(GO)
    agent.run("go", "build", "-tags", "netgo", "-o", "go", "lookup.go", timeout=100)
    (agent.home / "anchor").write_text('trust-anchors {{ . static-ds {} {} {} "{}"; }};'.format(*anchor))
    clients = [
        (["./glibc", "NAME"], "options edns0 trust-ad rotate"),
        (["./glibc", "NAME"], f"{POD} single-request-reopen"),
        (["./glibc", "NAME"], f"{POD} use-vc"),
        (["./musl", "NAME"], POD),
        (["./go", "NAME"], POD),
        (["./go", "NAME"], f"{POD} use-vc single-request trust-ad"),
        (["./ares", "NAME"], POD),
        (["./ares", "NAME", "tcp"], POD),
        (["node", "-e", NODE, "NAME"], ""),
        (["dig", "+dnssec", "+nsid", "+subnet=192.0.2.0/24", "+padding=128", "+search", "NAME"], POD),
        (["dig", "-6", "+tcp", "+keepopen", "+keepalive", "secret.example.com", "NAME"], ""),
        (["host", "NAME"], POD),
        (["nslookup", "NAME"], ""),
        (["delv", "-a", "anchor", "NAME"], ""),
    ]
    for (argv, options), app in zip(clients, APPS):
        # One attempt and a long timeout: a query that is dropped runs into the time limit.
        agent.resolv_conf.write_text(f"nameserver {SINK[4]}\nnameserver {SINK[6]}\n{options}\n"
                                     "options timeout:30 attempts:1\n")

        def look_up(name):
            words = [name if word == "NAME" else word for word in argv]
            return agent.run(*words, check=False, timeout=20).stdout.split()
        found = look_up(app)
        assert WEB[4] in found and greets(agent, WEB[4], app), (argv, options)
        assert argv[0] != "delv" or "fully validated" in " ".join(found)
        assert ELSEWHERE[4] not in look_up("secret.example.com")
        # Before 1.2.4, musl has no TCP.
        assert argv[0] == "./musl" or set(MANY) <= set(look_up("many.example.com")), (argv, options)
    assert WEB[4] in agent.run("./go", "_mongodb._tcp.db.example.com").stdout
    assert_only_secrets_were_refused(lab, capture)


@pytest.mark.parametrize("cache, options", [
    ("unbound", ['trust-anchor: ". DS ANCHOR"', "use-caps-for-id: yes", "prefetch-key: yes"]),
    ("unbound", ['trust-anchor: ". DS ANCHOR"', "tcp-upstream: yes"]),
    ("dnsmasq", ["--dnssec", "--trust-anchor=.,ANCHOR", "--add-subnet=24,56"]),
    ("resolved", ["DNSSEC=yes"]),
    ("resolved", ["DNSSEC=allow-downgrade"]),
    ("resolved", ["DNSSEC=no"]),
], ids=["unbound", "unbound-tcp", "dnsmasq", "resolved-dnssec", "resolved-downgrade", "resolved"])
def test_caches(lab, anchor, cache, options):
    agent, capture = lab.sandbox(), lab.capture()
    options = [each.replace("ANCHOR", ("," if cache == "dnsmasq" else " ").join(anchor)) for each in options]
    if cache == "resolved":
        require(zones.RESOLVED, "systemd-resolved")
        zones.serve_resolved(agent, SINK[4], options, " ".join(anchor))
    else:
        {"unbound": zones.serve_unbound, "dnsmasq": zones.serve_dnsmasq}[cache](agent, SINK[4], options)

    def works(app):
        query = dns.message.make_query(app, "A", flags=dns.flags.RD | dns.flags.AD)
        with agent.inside():
            answer = dns.query.tcp(query, STUB, 20)
        assert bool(answer.flags & dns.flags.AD) == (options != ["DNSSEC=no"]), answer
        return all(greets(agent, agent.resolve(app, family, server=STUB)[0], app) for family in (4, 6))

    assert works(APPS[0])
    assert agent.query("secret.example.com", server=STUB).rcode() != dns.rcode.NOERROR
    assert works(APPS[1])
    assert sorted(agent.resolve("many.example.com", server=STUB, tcp=True)) == MANY
    assert "shard.example.net" in str(agent.query("_mongodb._tcp.db.example.com", "SRV", server=STUB))
    assert agent.resolve("shard.example.net", server=STUB) == [WEB[4]]
    assert_only_secrets_were_refused(lab, capture)
