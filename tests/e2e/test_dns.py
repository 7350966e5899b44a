# SPDX-License-Identifier: GPL-2.0-or-later
"""Lookups are filtered by name, and their answers decide which addresses a sandbox may reach."""

import concurrent.futures
import socket
import time

import dns.flags
import dns.message
import dns.rcode
import dns.rdata
import dns.rrset
import pytest

from lab import policy
from lab.client import echoes, exchange, offer, request
from lab.servers import RESOLVER, SINK, WEB

FORTY = [f"203.0.113.{last}" for last in range(100, 140)]
CHAIN = ["cname=a.example.com,b.example.com", "cname=b.example.com,allowed.example.com"]
HTTPS_RECORD = dns.rdata.from_text("IN", "HTTPS", f"1 . alpn=h2 ipv4hint={WEB[4]} ipv6hint={WEB[6]}")
HINTS = [f"dns-rr=hints.example.com,65,{HTTPS_RECORD.to_digestable().hex()}"]

LOOKUP_C = """
#include <netdb.h>
int main(int argc, char **argv) { struct addrinfo *found; return !!getaddrinfo(argv[1], 0, 0, &found); }
"""


def greets(agent, address, name):
    return exchange(agent.connect(address, 80), request(name)).endswith(f"hello from {name}\n".encode())


@pytest.mark.parametrize("tcp", [False, True], ids=["udp", "tcp"])
@pytest.mark.parametrize("resolver", ["upstream", "control"])
def test_only_listed_names_reach_the_resolver(make_lab, resolver, tcp, family):
    lab = make_lab(resolver=resolver, masquerade=True)
    agent = lab.start()
    how = {"tcp": tcp, "server": lab.resolver[family]}
    refused = agent.query("elsewhere.example.com", **how)
    [address] = agent.resolve("allowed.example.com", family, **how)
    assert lab.dns.queries() == ["allowed.example.com"]
    assert refused.rcode() == dns.rcode.NXDOMAIN
    assert greets(agent, address, "allowed.example.com")
    lab.wait_event("dns", sandbox="agent-1", host="allowed.example.com", decision="allow")


def test_refusal_tells_why_and_egwd_answers_for_itself(lab, agent):
    def dig(*arguments):
        return agent.run("dig", *arguments).stdout

    def finds_egwd(*options):
        return (dig("+short", *options, "EgWd.internal", "A") == "203.0.113.254\n" and
                dig("+short", *options, "egwd.internal", "AAAA") == "2001:db8:ffff::fe\n" and
                "NOERROR" in dig(*options, "egwd.internal", "HTTPS") and
                "NXDOMAIN" in dig(*options, "egwd.internal.corp.example"))

    assert finds_egwd() and finds_egwd("+noedns") and finds_egwd("+tcp")
    assert lab.status("agent-1")["refusals"] == {}
    for transport in "+notcp", "+tcp":
        assert ("EDE: 15 (Blocked): (host_not_allowed: the policy does not list this host; "
                "see http://egwd.internal/)") in dig(transport, "elsewhere.example.com")
    assert agent.query("elsewhere.example.com").edns == -1
    lab.egwd("quarantine", "agent-1")
    assert "EDE: 18 (Prohibited): (sandbox_quarantined: " in dig("allowed.example.com")
    assert finds_egwd()
    assert lab.dns.queries() == []


def test_glibc_over_tcp(agent):
    """It sends the A and the AAAA query on one connection."""
    agent.resolv_conf.write_text(f"nameserver {agent.resolver}\noptions use-vc\n")
    assert agent.curl("https://allowed.example.com/").stdout == "hello from allowed.example.com\n"


def test_unlisted_name_later_in_a_tcp_connection(lab, agent):
    def framed(name):
        wire = dns.message.make_query(name, "A").to_wire()
        return len(wire).to_bytes(2, "big") + wire

    sock, capture = agent.connect(agent.resolver, 53), lab.capture()
    sock.sendall(framed("allowed.example.com"))
    assert b"allowed" in sock.recv(1000)
    sock.sendall(framed("secret.example.com"))
    answer = sock.recv(1000)
    assert not any(b"secret" in packet.payload for packet in capture.packets())
    assert dns.message.from_wire(answer[2:]).rcode() == dns.rcode.NXDOMAIN


@pytest.mark.parametrize("kind", ["TXT", "MX", "HTTPS", "ANY", "NULL"])
def test_every_query_type_is_filtered(lab, agent, kind):
    answer = agent.query("elsewhere.example.com", kind)
    assert lab.dns.queries() == []
    assert answer.rcode() == dns.rcode.NXDOMAIN


@pytest.mark.parametrize("libc", ["glibc", "musl"])
def test_search_list(lab, agent, libc):
    agent.run("gcc" if libc == "glibc" else "musl-gcc", "-xc", "-", "-o", "lookup", input=LOOKUP_C)
    # One attempt and a long timeout: a query that is dropped instead of answered runs into the time limit.
    agent.resolv_conf.write_text(f"nameserver {agent.resolver}\nsearch a.example b.example c.example\n"
                                 "options ndots:5 timeout:30 attempts:1\n")
    agent.run("./lookup", "allowed.example.com", timeout=20)
    assert set(lab.dns.queries()) == {"allowed.example.com"}
    lab.wait_event("dns", host="allowed.example.com.c.example", decision="deny")
    assert lab.status("agent-1")["state"] == "active" and lab.events("finding") == []


def test_mixed_case_is_left_alone_on_the_wire(lab, agent):
    capture = lab.capture()
    answer = agent.query("AlLoWeD.ExAmPlE.cOm")
    assert b"\7AlLoWeD\7ExAmPlE\3cOm" in capture.packets(53)[0].payload
    assert str(answer.question[0].name) == "AlLoWeD.ExAmPlE.cOm."
    assert greets(agent, WEB[4], "allowed.example.com")
    lab.wait_event("dns", host="allowed.example.com", decision="allow")


@pytest.mark.lab(dnsmasq=CHAIN)
def test_cname_chain_is_credited_to_the_name_asked(lab):
    agent = lab.start(policy("a.example.com:80"))
    assert len(agent.query("a.example.com").answer) == 3
    assert greets(agent, WEB[4], "a.example.com")
    assert not greets(agent, WEB[4], "allowed.example.com")
    assert [seen["host"] for seen in lab.web.requests()] == ["a.example.com"]


@pytest.mark.lab(dnsmasq=CHAIN)
def test_allowed_cname_target_does_not_allow_its_aliases(lab, agent):
    answer = agent.query("a.example.com")
    assert lab.dns.queries() == []
    assert answer.rcode() == dns.rcode.NXDOMAIN


@pytest.mark.lab(dnsmasq=HINTS)
def test_https_hints_are_bound(lab, family):
    agent = lab.start(policy("hints.example.com:80"))
    assert agent.query("hints.example.com", "HTTPS").answer[0][0] == HTTPS_RECORD
    assert greets(agent, WEB[family], "hints.example.com")


@pytest.mark.lab(names={"many.example.com": FORTY})
@pytest.mark.parametrize("retry", ["tcp", "edns"])
def test_forty_addresses(lab, retry):
    lab.sink(addresses=["0.0.0.0"], echo=True)
    agent = lab.start(policy("many.example.com:9000"))
    assert agent.query("many.example.com").flags & dns.flags.TC
    assert sorted(agent.resolve("many.example.com", **{retry: True})) == FORTY
    assert all(echoes(agent.connect(address, 9000)) for address in FORTY)


def test_connect_the_moment_that_a_changing_answer_arrives(lab):
    """Every answer is new to egwd, so each of the 1,000 connections races its binding."""
    addresses = [f"2001:db8:113:1::{n:x}" for n in range(1, 1001)]
    lab.internet.ip("route add local 2001:db8:113:1::/64 dev lo")
    lab.sink(addresses=["::"], echo=True)
    server = lab.internet.open_socket(kind=socket.SOCK_DGRAM)
    server.bind((SINK[4], 53))

    def answer_each():
        for address in addresses:
            wire, client = server.recvfrom(512)
            answer = dns.message.make_response(dns.message.from_wire(wire))
            answer.answer.append(dns.rrset.from_text("cdn.example.com.", 0, "IN", "AAAA", address))
            server.sendto(answer.to_wire(), client)

    agent = lab.start(policy("cdn.example.com:9000"), resolvers=[SINK[4]])
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(answer_each)
        for expected in addresses:
            assert agent.resolve("cdn.example.com", 6, server=SINK[4]) == [expected]
            with agent.connect(expected, 9000) as sock:
                assert echoes(sock)
    assert lab.events("flow", decision="deny") == []


def test_a_and_aaaa_together_to_a_service_address(make_lab):
    service, backends = "198.51.100.10", [RESOLVER[4], SINK[4]]
    lab = make_lab(dnsmasq=[f"listen-address={SINK[4]}"])
    lab.control.nft(f"""table ip service {{ chain balance {{
        type nat hook prerouting priority dstnat;
        ip daddr {service} udp dport 53 @th,79,1 0 dnat to {backends[0]}
        ip daddr {service} udp dport 53 dnat to {backends[1]}
    }}; }}""")  # The last bit of the query's ID picks the backend.
    agent, capture = lab.start(resolvers=[service]), lab.capture()
    for turn in range(100):
        queries = [dns.message.make_query("allowed.example.com", kind) for kind in ("A", "AAAA")]
        queries[0].id, queries[1].id = turn, turn + 1
        with agent.connect(service, 53, udp=True) as sock:
            for wire in [query.to_wire() for query in queries]:
                sock.send(wire)
            answers = [dns.message.from_wire(sock.recv(512)) for _ in queries]
        assert {str(answer.answer[0][0]) for answer in answers} == set(WEB.values())
    assert {packet.destination for packet in capture.packets(53)} == set(backends)
    assert all(greets(agent, address, "allowed.example.com") for address in WEB.values())


def test_answer_with_no_address_opens_nothing(lab, agent):
    sink = lab.sink()
    agent.query("sink.example.com", "TXT")
    offer(agent, SINK[4], 9000)
    assert sink.settled() == 0


@pytest.mark.timeout(180)
@pytest.mark.lab(ttl=1)
def test_connections_and_bindings_outlive_the_ttl(lab, agent):
    lab.sink(echo=True)
    assert agent.query("allowed.example.com").answer[0].ttl == 1
    sock = agent.connect("sink.example.com", 9000)
    for _ in range(61):
        assert echoes(sock)
        time.sleep(1)
    assert greets(agent, WEB[4], "allowed.example.com")
