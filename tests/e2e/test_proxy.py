# SPDX-License-Identifier: GPL-2.0-or-later
"""Sandboxes behind an upstream proxy, which is a real Squid that would go anywhere."""

import base64
import contextlib
import http.client
import json
import os
import re
import ssl
import time

import pytest

from lab import UNENFORCED, budget, policy, wait_until
from lab.client import ACCESS_DENIED, echoes, exchange, hello
from lab.hostile import expiring
from lab.lab import EGWD
from lab.packets import ACK, RST, RawConnection, send
from lab.policies import DEFAULT
from lab.proxy import PASSWORD, PORT, USER, Proxy
from lab.servers import ELSEWHERE, PROXY, SINK

ALLOWED, UNLISTED = "allowed.example.com", "unlisted.example.com"
CREDENTIALS = "Proxy-Authorization: Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
URG = 32
RELAY = r"""
import os, select, socket
sock = socket.create_connection(("proxy.example.com", 3128))
sock.sendall(b"CONNECT allowed.example.com:22 HTTP/1.0\r\n\r\n")
while sock.makefile("rb", 0).readline().strip():
    pass
while data := os.read(fd := select.select([0, sock.fileno()], [], [])[0][0], 4096):
    os.write(1 if fd else sock.fileno(), data)
"""


def head(method, target, *fields):
    return "\r\n".join([f"{method} {target} HTTP/1.1", *fields, "", ""]).encode()


def get(host, path="/"):
    return head("GET", f"http://{host}{path}", f"Host: {host}")


def post(host, framing):
    return head("POST", f"http://{host}/post", f"Host: {host}", framing)


def reply(sock, data=b"", method="GET"):
    """The status and body of the next reply. It reads no further, so more may follow."""
    class Unbuffered:
        def makefile(self, mode):
            return sock.makefile(mode, buffering=1)
    sock.sendall(data)
    response = http.client.HTTPResponse(Unbuffered(), method=method)
    response.begin()
    return response.status, b"" if method == "CONNECT" and response.status == 200 else response.read()


def reason(answer):
    assert answer[0] == 403, answer
    return json.loads(answer[1])["reason_code"]


def dial(agent, family=4):
    return agent.connect(PROXY[family], PORT)


def tunnel(agent, target, family=4):
    sock = dial(agent, family)
    assert reply(sock, head("CONNECT", target), "CONNECT")[0] == 200
    return sock


def behind_squid(lab, rules=DEFAULT, authenticate=False, **changes):
    squid = lab.serve_proxy(authenticate)
    return squid, lab.start(rules, proxies=squid.listed, **changes)


def hosts_served(lab):
    return [request["host"] for request in lab.web.requests()]


def test_tunnels_lead_only_to_allowed_hosts(lab, family):
    web, raw = lab.sink(443, echo=True), lab.sink(echo=True)
    squid, agent = behind_squid(lab)
    curl = "-x", squid.listed[family == 6]
    refused = agent.curl(*curl, f"https://{UNLISTED}/", check=False)
    assert "hello" in agent.curl(*curl, f"https://{ALLOWED}/").stdout
    assert wait_until(lambda: hosts_served(lab)) == [ALLOWED] and "403" in refused.stderr
    event = lab.wait_event("flow", host=ALLOWED, decision="allow")
    assert (event["port"], event["proxy_address"], event["proxy_port"]) == (443, PROXY[family], PORT)
    assert "address" not in event and lab.wait_event("flow_end", host=ALLOWED, port=443)["bytes_in"] > 1000
    lab.wait_event("flow", host=UNLISTED, port=443, reason_code="host_not_allowed")

    for first, code in (hello(ALLOWED), "name_mismatch"), (hello(""), "name_missing"):
        assert exchange(tunnel(agent, "sink.example.com:443", family), first).endswith(ACCESS_DENIED)
        lab.wait_event("flow", reason_code=code, port=443)
    assert reason(reply(tunnel(agent, "sink.example.com:9000"), get(UNLISTED))) == "name_mismatch"
    assert web.settled() == raw.received == 0
    assert echoes(tunnel(agent, "SINK.example.com.:443", family), hello("sink.example.com", record_size=9))
    for first in b"ping\n", b"GE":
        assert echoes(tunnel(agent, "sink.example.com:9000", family), first)

    for target, code in [("sink.example.com:9001", "port_not_allowed"),
                         ("sink.example.com", "name_malformed"),
                         (f"{SINK[4]}:443", "address_not_resolved"), ("203.0.28948:443", "name_malformed"),
                         (squid.listed[0], "address_not_resolved")]:
        assert reason(reply(dial(agent, family), head("CONNECT", target), "CONNECT")) == code, target
    assert all(target.lower().startswith(("allowed", "sink")) for _, target, _ in squid.requests())
    assert json.loads(agent.curl(*curl, "http://egwd.internal/").stdout)["sandbox"] == "agent-1"


def test_a_refused_target_is_pending_and_can_be_granted(lab):
    squid, agent = behind_squid(lab)
    curl = "-x", squid.url, f"https://{UNLISTED}/"
    agent.curl(*curl, check=False)
    assert squid.requests() == [] and hosts_served(lab) == []
    [entry] = json.loads(lab.egwd("pending", "--json").stdout)["pending"]
    assert (entry["sandbox"], entry["host"], entry["port"]) == ("agent-1", UNLISTED, 443)
    assert "address" not in entry
    lab.egwd("grant", "agent-1", f"{UNLISTED}:443")
    assert agent.curl(*curl).stdout == f"hello from {UNLISTED}\n"
    assert json.loads(lab.egwd("pending", "--json").stdout)["pending"] == []
    assert reason(reply(dial(agent), head("CONNECT", f"{UNLISTED}:22"), "CONNECT")) == "port_not_allowed"
    assert lab.sandbox("agent-2").curl(*curl, check=False).returncode


@pytest.mark.lab(dnsmasq=["cname=corporate.example.com,proxy.example.com"])
def test_a_proxy_whose_name_is_an_alias(lab):
    lab.serve_proxy()
    agent = lab.start(proxies=[f"corporate.example.com:{PORT}"])
    agent.query("corporate.example.com", "CNAME")
    assert agent.resolve("proxy.example.com") == [PROXY[4]]
    assert reply(dial(agent), get(ALLOWED))[0] == 200


def test_ssh_and_a_proxy_given_by_name(lab):
    lab.serve_ssh()
    squid = lab.serve_proxy()
    agent = lab.start(proxies=[f"proxy.example.com:{PORT}"])
    (agent.home / "relay.py").write_text(RELAY)
    result = agent.run("ssh", "-o", "ProxyCommand=python3 relay.py", f"git@{ALLOWED}", "echo in")
    assert result.stdout == "in\n"
    assert wait_until(squid.requests) == [("CONNECT", f"{ALLOWED}:22", "200")]
    with pytest.raises(ConnectionRefusedError):
        agent.connect("proxy.example.com", 443)


def test_an_address_is_judged_as_without_a_proxy(lab):
    """Nor can the proxy's own lookup be held to allowed_ips, so such an endpoint needs an address."""
    sink, raw = lab.sink(443, echo=True), lab.sink(echo=True)
    ranged = {"port": 9000, "allowed_ips": [f"{SINK[4]}/32"]}
    _, agent = behind_squid(lab, policy("sink.example.com:443", ranged), deny=["denied.example.com"])
    for target in "sink.example.com:9000", f"{UNLISTED}:9000", f"{ELSEWHERE[4]}:9000":
        assert reason(reply(dial(agent), head("CONNECT", target), "CONNECT")).startswith("address_not_")
    assert reason(reply(dial(agent), get("denied.example.com"))) == "host_denied"
    assert not raw.connections and echoes(tunnel(agent, f"{SINK[4]}:9000"))
    agent.resolve("sink.example.com")
    exchange(tunnel(agent, f"{SINK[4]}:443"), hello(UNLISTED))
    assert sink.settled() == 0
    assert echoes(tunnel(agent, f"{SINK[4]}:443"), hello("sink.example.com"))
    assert lab.wait_event("flow", host="sink.example.com", decision="allow")["address"] == SINK[4]


def test_each_request_on_a_connection_is_judged(lab):
    squid, agent = behind_squid(lab)
    sock, big, inner = dial(agent), 8 << 20, get(UNLISTED)
    chunks = [inner, b"x", bytes(70_000), *[bytes(100)] * 2000, *[bytes(8192)] * 500]
    chunked = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\nA: b\r\n\r\n"
    assert reply(sock, get(ALLOWED)) == (200, f"hello from {ALLOWED}\n".encode())
    assert len(reply(sock, get("httpbin.org", "/files/1MiB"))[1]) == 1 << 20
    for body in inner, bytes(big):
        assert reply(sock, post(ALLOWED, f"Content-Length: {len(body)}") + body)[0] == 200
    assert reply(sock, post("httpbin.org", "Transfer-Encoding: chunked") + chunked)[0] == 200
    assert lab.web.requests()[-1]["bytes"] > sum(map(len, chunks))
    for piece in re.findall(b".{1,20}", get(ALLOWED), re.S):
        sock.sendall(piece)
        time.sleep(0.01)
    assert reply(sock)[0] == 200
    # More heads than a flow may have unacknowledged.
    for _ in range(100):
        assert reply(sock, head("GET", f"http://{ALLOWED}/", "Cookie: " + "c" * 4000))[0] == 200
    assert reason(reply(sock, get(UNLISTED))) == "host_not_allowed"
    assert (1 << 20) < lab.wait_event("flow_end", host="httpbin.org")["bytes_in"] < (2 << 20)
    assert big // 4 < lab.events("flow_end", host="httpbin.org")[1]["payload_out"] < big

    sock, hosts = dial(agent), [ALLOWED, ALLOWED, "httpbin.org"] * 3
    sock.sendall(b"".join(map(get, hosts)))
    assert [reply(sock)[1].split()[-1].decode() for _ in hosts] == hosts
    for data in [get(ALLOWED) + inner, post(ALLOWED, "Content-Length: 1") + b"x" + inner,
                 post(ALLOWED, "Content-Length: 99\r\nTransfer-Encoding: chunked") + b"0\r\n\r\n" + inner,
                 post(ALLOWED, "Transfer-Encoding: chunked") + b"0\n\r\n" + inner,
                 head("GET", f"http://{ALLOWED}/", f"Host: {UNLISTED}"), head("GET", "/", f"Host: {ALLOWED}"),
                 head("CONNECT", "sink.example.com:9000") + inner]:
        assert b" 200 " not in exchange(dial(agent), data)
    sock = dial(agent)
    assert reply(sock, get(ALLOWED))[0] == 200
    assert reason(reply(sock, head("CONNECT", f"{ALLOWED}:22"), "CONNECT")) == "request_out_of_turn"
    assert UNLISTED not in str(squid.requests()) + str(hosts_served(lab))


def test_a_407_is_answered_and_opens_nothing(lab):
    sink = lab.sink(echo=True)
    squid, agent = behind_squid(lab, authenticate=True)
    for url in f"https://{ALLOWED}/", f"http://{ALLOWED}/":
        assert "hello" in agent.curl("-x", squid.url, "--proxy-anyauth", url).stdout
    assert {("CONNECT", "407"), ("GET", "407")} <= {(method, code) for method, _, code in squid.requests()}

    def declined():
        sock = dial(agent)
        assert reply(sock, head("CONNECT", "sink.example.com:9000"), "CONNECT")[0] == 407
        return sock
    for sock in declined(), dial(agent):
        assert reply(sock, head("CONNECT", "sink.example.com:9000", CREDENTIALS), "CONNECT")[0] == 200
        assert echoes(sock)
    smuggled = head("GET", f"http://{UNLISTED}/", CREDENTIALS)
    for data in smuggled, b"\r\n" + smuggled, get("sink.example.com:9000") + smuggled:
        assert b" 403 " in exchange(declined(), data)
    assert UNLISTED not in str(squid.requests()) and sink.received == 10


def test_budgets_are_the_targets_and_a_quarantine_holds(lab):
    limit, sink = 200_000, lab.sink()
    rules = policy(f"{ALLOWED}:80", "httpbin.org:80", "sink.example.com:9000",
                   budget("sink.example.com", "httpbin.org", bytes_per_minute=limit))
    squid, agent = behind_squid(lab, rules)
    plain, idle = dial(agent), tunnel(agent, "sink.example.com:9000")
    assert reply(plain, get("httpbin.org"))[0] == 200
    assert reply(plain, post(ALLOWED, f"Content-Length: {4 * limit}") + bytes(4 * limit))[0] == 200
    with contextlib.suppress(OSError):
        sock = tunnel(agent, "sink.example.com:9000")
        sock.settimeout(3)
        sock.sendall(bytes(32 << 20))
    received = sink.settled(at_least=1)
    assert received <= limit
    lab.wait_event("quarantine", sandbox="agent-1", host="sink.example.com")
    capture = lab.capture()
    exchange(plain, get(ALLOWED))
    exchange(idle, b"secret\n")
    assert agent.curl("-x", squid.url, f"http://{ALLOWED}/", check=False).returncode == 7
    assert capture.payload() == b"" and sink.received == received

    other = dial(lab.sandbox("agent-2"))
    assert reply(other, get(ALLOWED))[0] == 200
    exchange(other, post("httpbin.org", f"Content-Length: {4 * limit}") + bytes(4 * limit))
    assert len(capture.payload()) <= limit + 1000
    lab.wait_event("quarantine", sandbox="agent-2", host="httpbin.org")


def test_segments_cannot_show_the_proxy_other_requests(lab):
    """A sink stands in for the proxy, so as to tell exactly what arrived."""
    sink = lab.sink(PORT, addresses=[PROXY[4]])
    agent = lab.start(policy("a.example.com:80,443", "b.example.com:80",
                             budget("b.example.com", bytes_per_hour=9000)), proxies=[f"{PROXY[4]}:{PORT}"])
    good, evil = get("a.example.com"), get("e.example.com")

    def connect():
        return RawConnection(agent, PROXY[4], PORT)
    for first in good, head("CONNECT", "a.example.com:443"):
        connection = connect()
        send(agent, expiring(connection.segment(first)))
        connection.send(first.replace(b"a.ex", b"e.ex"))
    connection = connect()  # beyond a gap
    connection.send(evil, offset=len(good))
    connection.send(good)
    connection = connect()  # a shorter body, the second time
    first = post("a.example.com", f"Content-Length: {len(evil)}")
    send(agent, expiring(connection.segment(first + evil)))
    connection.send(post("a.example.com", "Content-Length: 00") + evil)
    connection = connect()  # after a reset that only conntrack sees
    connection.send(good)
    send(agent, expiring(connection.segment(offset=len(good), flags=RST | ACK)))
    connection.send(evil, offset=len(good))
    connection = connect()  # before the answer to a CONNECT
    connection.send(head("CONNECT", "a.example.com:443"))
    connection.send(evil, offset=len(head("CONNECT", "a.example.com:443")))
    connection = connect()
    connection.send(good)
    connection.send(good, offset=len(good), flags=ACK | URG)
    sink.settled(at_least=3 * len(good))
    assert not [each.data for each in sink.connections if b"e.example" in each.data]
    assert len(lab.events("flow", reason_code="stream_conflict")) == 3

    connection = connect()  # one host's body, sent once the connection is another's
    first = post("b.example.com", "Content-Length: 20000")
    connection.send(first)
    connection.send(good, offset=len(first) + 20000)
    for offset in range(0, 20000, 1000):
        connection.send(bytes(1000), offset=len(first) + offset)
    sink.settled()
    assert sink.connections[-1].received <= 9000


def test_connections_outlive_a_reload_and_a_restart(lab):
    lab.sink(echo=True)
    squid, agent = behind_squid(lab, authenticate=False)
    context = ssl.create_default_context(cafile=lab.dir / "ca.pem")
    secure = context.wrap_socket(tunnel(agent, f"{ALLOWED}:443"), server_hostname=ALLOWED)
    raw, silent, unused = tunnel(agent, "sink.example.com:9000"), tunnel(agent, f"{ALLOWED}:443"), dial(agent)
    idle, chunked, upload, download = (dial(agent) for _ in range(4))
    assert echoes(raw) and reply(idle, get(ALLOWED))[0] == 200
    chunked.sendall(post(ALLOWED, "Transfer-Encoding: chunked") + b"4\r\nab")
    upload.sendall(post(ALLOWED, "Content-Length: 300000") + bytes(100_000))
    download.sendall(get(ALLOWED, "/files/64MiB"))
    wait_until(lambda: UNENFORCED or len(lab.events("flow", port=80)) == 4, "the requests")
    lab.egwd("reload")
    lab.daemon.restart()
    assert echoes(raw) and reply(idle, get("httpbin.org"))[0] == 200
    assert reply(chunked, b"cd\r\n0\r\n\r\n")[0] == 200
    assert exchange(silent, hello(UNLISTED)).endswith(ACCESS_DENIED)
    assert reply(unused, head("CONNECT", "sink.example.com:9000"), "CONNECT")[0] == 200 and echoes(unused)
    upload.sendall(bytes(100_000))

    # After a crash, no request may follow on a plain connection.
    lab.egwd("quarantine", "agent-2")  # which commits
    lab.daemon.kill()
    lab.daemon.start()
    assert reply(upload, bytes(100_000))[0] == 200 and len(reply(download)[1]) == 64 << 20
    assert exchange(idle, get(UNLISTED)) == b"" and UNLISTED not in hosts_served(lab)
    assert echoes(raw) and reply(secure, head("GET", "/", f"Host: {ALLOWED}"))[0] == 200

    lab.configure(policy("sink.example.com:9000", f"{ALLOWED}:80"))
    lab.egwd("reload")
    lab.wait_event("flow", host=ALLOWED, port=443, reason_code="port_not_allowed")
    assert echoes(raw)
    lab.configure(proxies=None)
    lab.egwd("reload")
    lab.wait_event("flow", host="sink.example.com", reason_code="proxy_not_listed")
    assert not echoes(raw) and "proxy_ports" in lab.ruleset() and str(PORT) not in lab.ruleset()


def test_audit_mode_reports_each_host(lab):
    squid, agent = behind_squid(lab, mode="audit")
    urls = f"http://{ALLOWED}/", f"http://{UNLISTED}/", "https://elsewhere.example.com/"
    assert agent.curl("-x", squid.url, *urls).stdout.count("hello") == 3
    assert reply(dial(agent), f"GET http://{ALLOWED}/ HTTP/1.1\n\n".encode())[0] == 200
    lab.wait_event("flow", reason_code="name_malformed")
    assert [(event.get("host"), event["port"]) for event in lab.events("flow", audit=True)] == [
        (UNLISTED, 80), ("elsewhere.example.com", 443), (None, PORT)]


@pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="/dev/net/tun is closed")
def test_exec_follows_the_callers_proxy(lab):
    remote, local = lab.serve_proxy(authenticate=True), Proxy(lab.control, False, ("127.0.0.1",))
    curl = "--", "curl", "-sSf", "--max-time", "20"
    rules, learned = lab.write_policy("exec", DEFAULT), lab.dir / "learned.yaml"
    for variable, url, scheme, squid in [
            ("HTTPS_PROXY", remote.url, "https", remote),
            ("http_proxy", remote.url.replace(PROXY[4], "proxy.example.com") + "/", "http", remote),
            ("https_proxy", f"localhost:{PORT}", "https", local)]:
        before = len(squid.requests())
        result = lab.control.run(EGWD, "exec", "--policy", rules, *curl, f"{scheme}://{ALLOWED}/",
                                 f"{scheme}://{UNLISTED}/", env={variable: url}, check=False)
        assert result.stdout.startswith(f"hello from {ALLOWED}") and UNLISTED not in hosts_served(lab), result
        assert ALLOWED in wait_until(lambda: squid.requests()[before:])[0][1]
        assert f"egwd: {ALLOWED}: " in result.stderr and ": 0 B sent" not in result.stderr
    result = lab.control.run(EGWD, "exec", "--learn", learned, *curl, f"https://{UNLISTED}/",
                             env=local.env | {"ALL_PROXY": "socks5://user:sesame@198.51.100.3"})
    assert "cannot use the proxy in ALL_PROXY" in result.stderr and "sesame" not in result.stderr
    assert UNLISTED in learned.read_text() and "443" in learned.read_text()
    assert str(PORT) not in learned.read_text() and "allowed_ips" not in learned.read_text()
