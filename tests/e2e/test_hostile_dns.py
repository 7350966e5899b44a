# SPDX-License-Identifier: GPL-2.0-or-later
"""DNS carries only allowed questions to the configured resolver, and only its answers bind."""

import contextlib
import socket
import struct

import dns.message
import dns.rrset
import pytest

from lab import budget, policy, wait_until
from lab.client import offer, vector
from lab.hostile import SECRET, expiring, fill, leaked, pour, question
from lab.packets import RST, SYN, RawConnection, send, udp
from lab.servers import ELSEWHERE, SINK

ALLOWED = "sink.example.com"
QUERY = question(ALLOWED)
UDP_SEGMENT = 103


def counted(questions=1, answers=0, authorities=0, additionals=0):
    return QUERY[:4] + struct.pack("!4H", questions, answers, authorities, additionals) + QUERY[12:]


def edns(code, value):
    option = struct.pack("!H", code) + vector(2, value)
    return counted(additionals=1) + struct.pack("!BHHI", 0, 41, 1232, 0) + vector(2, option)


TXT = struct.pack("!BHHI", 0, 16, 1, 0) + vector(2, vector(1, SECRET))
SMUGGLED = {
    "trailing bytes": QUERY + SECRET,
    "second question": counted(questions=2) + vector(1, SECRET) + b"\0\0\1\0\1",
    "answer": counted(answers=1) + TXT,
    "authority": counted(authorities=1) + TXT,
    "additional": counted(additionals=1) + TXT,
    "unknown option": edns(65001, SECRET),
    "padding": edns(12, SECRET),
    "long cookie": edns(10, fill(48)),
    "long subnet": edns(8, b"\0\1\x18\0" + SECRET),
    "name after a zero byte": QUERY[:12] + b"\4sink\7example" + vector(1, b"com\0" + SECRET) + QUERY[-5:],
    "not DNS": fill(100),
}


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_data_beside_the_question(lab, agent, family, transport):
    capture = lab.capture()
    for message in SMUGGLED.values():
        sock = agent.connect(lab.resolver[family], 53, udp=transport == "udp")
        sock.send(message if transport == "udp" else vector(2, message))
    leaked(capture)
    arrived = b"".join(packet.payload for packet in capture.packets())
    assert [name for name, message in SMUGGLED.items() if message in arrived] == []
    assert sum(lab.status("agent-1")["refusals"].values()) >= len(SMUGGLED)


@pytest.mark.parametrize("trick", ["replaced", "beyond_a_gap", "far_ahead", "unfinished"])
def test_data_around_a_query_over_tcp(lab, agent, family, trick):
    connection, capture = RawConnection(agent, lab.resolver[family], 53), lab.capture()
    query = vector(2, QUERY)
    if trick == "replaced":
        send(agent, expiring(connection.segment(query)))
        connection.send(fill(len(query)))
    elif trick == "unfinished":
        connection.send(query + b"\0\x40" + SECRET)
    else:
        connection.send(SECRET, offset=100 if trick == "beyond_a_gap" else 20000)
        connection.send(query)
    assert leaked(capture) == 0


def test_second_syn_does_not_uncover_a_query_inside_another(lab, agent, family):
    """Read from where the resolver's stream starts, the cookie of an allowed query is a query itself."""
    inner = vector(2, question("secret.example.net"))
    outer = vector(2, edns(10, inner))
    connection, start = RawConnection(agent, lab.resolver[family], 53), len(inner) - len(outer)
    for packet in (expiring(connection.segment(flags=RST)),
                   *[expiring(connection.segment(offset=start - 1, flags=SYN))] * 2,
                   connection.segment(outer, offset=start)):
        send(agent, packet)
        agent.resolve(ALLOWED)  # by its answer, the packet has been judged
    leaked(lab.capture())
    assert "secret.example.net" not in lab.dns.queries()


def test_another_server(lab, family):
    agent = lab.start(policy(f"{ALLOWED}:53,9000"))
    [address], capture = agent.resolve(ALLOWED, family), lab.capture()
    for server in address, ELSEWHERE[family]:
        agent.connect(server, 53, udp=True).send(QUERY)
        offer(agent, server, 53, vector(2, QUERY))
    leaked(capture)
    assert capture.packets() == []
    lab.wait_event("flow", sandbox="agent-1", reason_code="resolver_not_allowed")


def test_query_that_offload_would_cut_into_other_datagrams(lab, agent, family):
    """In the first the leading datagram is an allowed question; in the second the whole is."""
    capture = lab.capture()
    for data, size in (QUERY + fill(len(QUERY)), len(QUERY)), (edns(10, SECRET * 5), len(edns(10, b""))):
        sock = agent.connect(lab.resolver[family], 53, udp=True)
        sock.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, size)
        sock.send(data)
    assert leaked(capture) == 0


@pytest.mark.parametrize("forgery", ["from_the_node", "wrong_id", "wrong_name", "unasked", "second_answer"])
def test_forged_answer_binds_nothing(lab, agent, family, forgery):
    sink = lab.sink(addresses=[ELSEWHERE[family]])
    client, resolver = (agent.address[family], 40000), (lab.resolver[family], 53)
    asked = dns.message.make_query("httpbin.org" if forgery == "wrong_name" else ALLOWED, "A", id=7)
    answer = dns.message.make_response(dns.message.make_query(ALLOWED, "A", id=7 + (forgery == "wrong_id")))
    answer.answer.append(dns.rrset.from_text(f"{ALLOWED}.", 60, "IN", "A" if family == 4 else "AAAA",
                                             ELSEWHERE[family]))
    sock, capture = agent.connect(*resolver, udp=True, source=client), lab.capture()
    if forgery != "second_answer":
        lab.internet.nft("table inet mute { chain input { type filter hook input priority 0; "
                         "udp sport 40000 drop; }; }")
    if forgery != "unasked":
        sock.send(asked.to_wire())
        wait_until(lambda: capture.packets(53), "the query")
    if forgery == "second_answer":
        sock.recv(512)
    forged = udp(resolver, client, answer.to_wire())
    if forgery == "from_the_node":
        lab.node.ip(f"route replace {client[0]} via {lab.control.address[family]}")
        send(lab.node, forged)
        lab.node.ip(f"route replace {client[0]} dev {agent.name}")
    else:
        send(lab.internet, forged)
    agent.resolve("httpbin.org")  # by its answer, the forgery has been judged
    offer(agent, ELSEWHERE[family], 9000)
    assert sink.settled() == 0 and sink.connections == []
    lab.wait_event("flow", address=ELSEWHERE[family], reason_code="address_not_resolved")


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_labels_under_a_wildcard_spend_its_budget(lab, transport):
    limit = 16 << 10
    agent = lab.start(policy("**.example.com:443", budget("**.example.com", bytes_per_minute=limit)))
    queries = [question(f"{n}.{'.'.join(['x' * 60] * 3)}.example.com") for n in range(200)]
    capture = lab.capture()
    if transport == "udp":
        ends = (agent.address[4], 40000), (lab.resolver[4], 53)
        pour(agent, lab.resolver[4], (udp(*ends, query) for query in queries))
    else:
        with contextlib.suppress(OSError):
            for first in range(0, len(queries), 20):
                sock = agent.connect(lab.resolver[4], 53, timeout=1)
                for query in queries[first:first + 20]:
                    sock.sendall(vector(2, query))
                    sock.recv(512)
    leaked(capture)
    assert limit / 4 < sum(len(packet.payload) for packet in capture.packets(53)) <= limit
    # Over TCP the segments are overhead too, and that is paced before the payload runs out.
    lab.wait_event("quarantine" if transport == "udp" else "throttle", reason_code="egress_budget_exceeded")


def test_resolver_is_not_reached_on_other_ports(lab, agent, family):
    capture = lab.capture()
    agent.connect(lab.resolver[family], 5353, udp=True).send(QUERY + SECRET)
    send(agent, udp((agent.address[family], 53), (SINK[family], 40000), SECRET))
    offer(agent, lab.resolver[family], 853)
    assert leaked(capture) == 0 and capture.packets() == []
