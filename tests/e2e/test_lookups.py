# SPDX-License-Identifier: GPL-2.0-or-later
"""The lookups that a client needs beside that of an allowed name, and DNS over TCP."""

import concurrent.futures
import socket

import dns.message
import dns.rcode
import dns.rrset
import pytest

from lab import budget, policy
from lab.client import echoes, exchange, request, vector
from lab.host import PATIENCE
from lab.servers import ELSEWHERE, SINK, WEB

APP, TARGET = "app.example.com", "unlisted.example.com"
ALLOWED, SECRET = "allowed.example.com", "secret.example.com"


def greets(agent, address, name):
    return exchange(agent.connect(address, 80), request(name)).endswith(f"hello from {name}\n".encode())


def is_refused(agent, name, kind="A"):
    return "host_not_allowed" in str(agent.query(name, kind, edns=True))


@pytest.mark.lab(dnsmasq=[f"cname={APP},{TARGET}"])
@pytest.mark.parametrize("listed", [[], [f"{TARGET}:443"]], ids=["unlisted", "listed"])
def test_the_target_of_an_alias_is_answered_but_not_granted(lab, listed):
    agent = lab.start(policy(f"{APP}:80", *listed))
    assert is_refused(agent, TARGET) != bool(listed)
    assert len(agent.query(APP, "CNAME").answer) == 1
    lab.daemon.restart()
    for family in 4, 6:
        assert greets(agent, agent.resolve(TARGET, family)[0], APP)
    assert not greets(agent, WEB[4], TARGET)
    assert is_refused(agent, f"secret.{TARGET}")
    assert is_refused(lab.sandbox("agent-2"), TARGET) != bool(listed)
    assert [seen["host"] for seen in lab.web.requests()] == [APP, APP]
    assert set(lab.dns.queries()) == {APP, TARGET}

    lab.configure(policy(f"{ALLOWED}:80"))
    lab.egwd("reload")
    assert is_refused(agent, TARGET)


@pytest.mark.lab(names={"tools.ns.example.com": [WEB[4]], "other.ns.example.com": [WEB[4]]})
def test_a_short_name_that_the_search_list_completes(lab):
    agent = lab.start(policy("tools:80", "tools.ns.example.com:80", "other.ns.example.com:80"))
    agent.resolv_conf.write_text(f"nameserver {agent.resolver}\nsearch ns.example.com\n")
    assert agent.curl("http://tools/").stdout == "hello from tools\n"
    assert "host_not_allowed" in agent.curl("http://other/", check=False).stdout
    assert [seen["host"] for seen in lab.web.requests()] == ["tools"]
    lab.wait_event("flow", host="tools.ns.example.com", decision="allow")


@pytest.mark.lab(dnsmasq=["srv-host=_mongodb._tcp.db.example.com,sink.example.com,27017",
                          "srv-host=_imaps._tcp.db.example.com,elsewhere.example.com,993"])
def test_a_service_is_answered_and_charged(lab):
    limit, service = 2000, "_mongodb._tcp.db.example.com"
    lab.sink(27017, echo=True)
    agent = lab.start(policy("db.example.com:27017", budget("db.example.com", bytes_per_minute=limit)))
    capture = lab.capture()
    assert "sink.example.com" in str(agent.query(service, "SRV").answer[0])
    assert echoes(agent.connect("sink.example.com", 27017))
    assert agent.query("_imaps._tcp.db.example.com", "SRV").answer
    assert is_refused(agent, "elsewhere.example.com")
    for name in "_secret._tcp.db.example.com", "_mongodb._secret.db.example.com", f"secret.{service}":
        assert is_refused(agent, name, "SRV")
    for _ in range(40):
        agent.query(service, "SRV")
    assert sum(len(packet.raw) for packet in capture.packets(53)) <= limit
    assert b"secret" not in capture.payload() and "elsewhere.example.com" not in lab.dns.queries()
    lab.wait_event("quarantine", sandbox="agent-1", host="db.example.com")


def test_an_error_with_no_question_is_delivered(lab):
    server = lab.internet.open_socket(kind=socket.SOCK_DGRAM)
    server.bind((SINK[4], 53))
    sock = lab.start(resolvers=[SINK[4]]).connect(SINK[4], 53, udp=True)
    sock.send(dns.message.make_query(ALLOWED, "A", id=0x0101).to_wire())
    _, client = server.recvfrom(512)
    refused = b"\x81\x85" + bytes(8)
    for identifier in b"\2\2", b"\1\1":
        server.sendto(identifier + refused, client)
    assert sock.recv(512) == b"\1\1" + refused


def read_message(stream):
    wire = stream.read(int.from_bytes(stream.read(2), "big"))
    return dns.message.from_wire(wire) if wire else None


def answer_all(listener):
    """Returns the names that one connection asked for. Every hundredth answer fills several segments."""
    names = []
    with listener.accept()[0] as sock, sock.makefile("rb") as stream:
        sock.settimeout(PATIENCE)
        while query := read_message(stream):
            answer, name = dns.message.make_response(query), query.question[0].name
            extra = [f"203.0.113.{n}" for n in range(30, 250) if query.id % 100 == 0]
            answer.answer.append(dns.rrset.from_text(name, 60, "IN", "A", ELSEWHERE[4], *extra))
            sock.sendall(vector(2, answer.to_wire(max_size=65535)))
            names.append(str(name))
    return names


@pytest.mark.lab(masquerade=True)
def test_each_query_of_a_tcp_connection_is_answered(lab, family):
    listener = lab.internet.open_socket(socket.AF_INET if family == 4 else socket.AF_INET6)
    listener.bind((SINK[family], 53))
    listener.listen()
    agent = lab.start(resolvers=[SINK[family]])

    def ask(names, together):
        queries = [vector(2, dns.message.make_query(name, "A", id=n).to_wire())
                   for n, name in enumerate(names)]
        with concurrent.futures.ThreadPoolExecutor() as pool, agent.connect(SINK[family], 53) as sock:
            asked, stream, answers = pool.submit(answer_all, listener), sock.makefile("rb"), []
            for first in range(0, len(names), together):
                sock.sendall(b"".join(queries[first:first + together]))
                if first + together >= len(names):
                    sock.shutdown(socket.SHUT_WR)
                answers += [read_message(stream) for _ in queries[first:first + together]]
            assert asked.result() == [f"{ALLOWED}."] * names.count(ALLOWED) and stream.read() == b""
        assert sorted((answer.id, answer.rcode()) for answer in answers) == [
            (n, dns.rcode.NOERROR if name == ALLOWED else dns.rcode.NXDOMAIN) for n, name in enumerate(names)]

    for names in [ALLOWED, SECRET], [SECRET, ALLOWED], [SECRET]:
        ask(names, together=2)
    ask([ALLOWED] * 1000, together=1)
    ask([SECRET, *[ALLOWED] * 19] * 50, together=1000)
    assert greets(agent, ELSEWHERE[4], ALLOWED)

    for host in lab.node, lab.internet:
        host.nft("""table inet lossy { chain arriving { type filter hook prerouting priority 0;
            tcp flags & syn == 0 tcp sport 53 numgen inc mod 7 == 3 drop
            tcp flags & syn == 0 tcp dport 53 numgen inc mod 11 == 5 drop; }; }""")
    ask([ALLOWED, SECRET, ALLOWED] * 8, together=3)
