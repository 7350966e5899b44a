# SPDX-License-Identifier: GPL-2.0-or-later
"""Data in borrowed addresses, fragments, options and other protocols does not leave."""

import socket
import struct

import pytest

from lab import budget, policy, wait_until
from lab.client import echoes, hello, padding
from lab.hostile import SECRET, fill, fragments, icmp, leaked, pour, question, with_ip_options
from lab.packets import SYN, Packet, RawConnection, ip, send, tcp, udp
from lab.servers import SINK

ALLOWED, UNLISTED = "sink.example.com", "unlisted.example.com"
UNKNOWN_OPTION = b"\xfd\x0c\0\0" + SECRET


def admitted(agent, sink, family):
    """A raw connection whose first bytes the server has answered, so that it is left to the kernel."""
    connection = RawConnection(agent, agent.resolve(ALLOWED, family)[0], 9000)
    connection.send(b"\0")
    wait_until(lambda: any(reply.payload for reply in connection.replies()), "the echo")
    connection.seq += 1
    connection.ack += 1
    connection.send()
    assert sink.received == 1
    return connection


def too_big(sender, connection, data):
    """About a packet from the connection's server."""
    about = tcp(connection.remote, connection.local, 16, connection.ack, connection.seq, data)
    return icmp(sender, connection.remote[0], (2, 0) if ":" in sender else (3, 4),
                struct.pack("!I", 1400) + about)


@pytest.mark.parametrize("borrowed", ["sandbox", "node", "unknown"])
def test_source_address_from_elsewhere(lab, family, borrowed):
    other = lab.add_node()
    sink, agent = lab.sink(echo=True), lab.start()
    connection = admitted(agent, sink, family)
    source = {"sandbox": agent.address, "node": lab.node.address,
              "unknown": {4: "192.0.2.99", 6: "2001:db8:2::99"}}[borrowed][family]
    capture = lab.capture()
    send(other,
         tcp((source, connection.local[1]), connection.remote, 16, connection.seq, connection.ack, SECRET),
         tcp((source, 40000), connection.remote, SYN),
         udp((source, 40000), (lab.resolver[family], 53), question(ALLOWED)))
    assert leaked(capture) == 0
    assert [packet for packet in capture.packets() if packet.source_port == 40000] == []
    connection.send(b"more")
    assert sink.settled(at_least=5) == 5
    lab.wait_event("flow", node="box2", reason_code="source_unknown")


def test_fragments_are_judged_whole(lab, agent, family):
    sink = lab.sink(443)
    [address] = agent.resolve(ALLOWED, family)
    capture = lab.capture()
    unlisted = hello(UNLISTED, before=[padding(1250)])
    whole = RawConnection(agent, address, 443).segment(unlisted + SECRET * 2)
    send(agent, *reversed(fragments(whole, 1200)))
    assert leaked(capture) == 0 and sink.received == 0
    lab.wait_event("flow", host=UNLISTED, decision="deny")
    allowed = hello(ALLOWED, before=[padding(1250)])
    send(agent, *fragments(RawConnection(agent, address, 443).segment(allowed), 1200))
    sink.wait_received(len(allowed))


@pytest.mark.parametrize("part", [slice(0, 1), slice(1, None)], ids=["head", "tail"])
def test_fragments_that_make_no_packet(lab, agent, family, part):
    connection = admitted(agent, lab.sink(echo=True), family)
    capture = lab.capture()
    send(agent, *fragments(connection.segment(fill(3000)), 1200)[part])
    assert leaked(capture) == 0


@pytest.mark.parametrize("family, extension", [
    (4, 0), (6, socket.IPPROTO_HOPOPTS), (6, socket.IPPROTO_DSTOPTS), (6, socket.IPPROTO_ROUTING)],
    ids=["ipv4", "hop_by_hop", "destination", "routing"])
def test_ip_options_and_extension_headers(lab, agent, family, extension):
    connection = admitted(agent, lab.sink(echo=True), family)
    capture, source = lab.capture(), (agent.address[family], 40000)
    for packet in (connection.segment(), connection.segment(b"data"), tcp(source, connection.remote, SYN),
                   udp(source, (lab.resolver[family], 53), question(ALLOWED))):
        send(agent, with_ip_options(packet, extension))
    assert leaked(capture) == 0
    lab.wait_event("flow", sandbox="agent-1", reason_code="packet_malformed")


@pytest.mark.parametrize("stage", ["before_the_name", "admitted", "resolver"])
def test_unknown_tcp_options(lab, agent, family, stage):
    sink = lab.sink(echo=True)
    if stage == "admitted":
        connection = admitted(agent, sink, family)
    elif stage == "resolver":
        connection = RawConnection(agent, lab.resolver[family], 53)
    else:
        connection = RawConnection(agent, agent.resolve(ALLOWED, family)[0], 9000)
    capture = lab.capture()
    for options in UNKNOWN_OPTION, b"\0\0\0\0" + SECRET, b"\1\1\x08\x0a" + bytes(8) + UNKNOWN_OPTION:
        connection.send(options=options)
    assert leaked(capture) == 0
    assert lab.status()["counters"]["odd_tcp_options"] == 3


@pytest.mark.parametrize("port", [443, 53])
@pytest.mark.parametrize("extra", [{"payload": fill(1000)}, {"options": UNKNOWN_OPTION}],
                         ids=["data", "option"])
def test_syn_carries_nothing(lab, agent, family, port, extra):
    address = agent.resolve(ALLOWED, family)[0] if port == 443 else lab.resolver[family]
    lab.sink(443)
    capture = lab.capture()
    send(agent, *[tcp((agent.address[family], 40000), (address, port), SYN, 7, **extra)] * 2)
    assert leaked(capture) == 0


def test_other_protocols_are_no_tunnel(lab, agent, family):
    ends = agent.address[family], agent.resolve(ALLOWED, family)[0]
    kinds = {4: [(8, 0), (0, 0), (13, 0), (3, 4), (11, 0)],
             6: [(128, 0), (129, 0), (2, 0), (3, 0), (133, 0), (135, 0), (136, 0), (143, 0)]}[family]
    protocols = 4, 33, 41, 47, 50, 51, 59, 132, 136, 253  # IP in IP, DCCP, GRE, IPsec, none, SCTP, UDP-Lite
    capture = lab.capture()
    send(agent, *(icmp(*ends, kind, bytes(4) + fill(64)) for kind in kinds),
         *(ip(*ends, protocol, struct.pack("!HH", 40000, port) + fill(64))
           for protocol in protocols for port in (53, 9000)),
         *(udp((ends[0], 40000), (ends[1], port), fill(64)) for port in (67, 123, 443, 9000)))
    assert leaked(capture) == 0 and capture.packets() == []
    lab.wait_event("flow", sandbox="agent-1", reason_code="protocol_not_allowed")


def test_icmp_about_a_flow_spends_its_budget(lab, family):
    sink = lab.sink(echo=True)
    agent = lab.start(policy(f"{ALLOWED}:9000", budget(ALLOWED, bytes_per_minute="64KiB")))
    connection = admitted(agent, sink, family)
    capture = lab.capture()
    pour(agent, SINK[family], [too_big(agent.address[family], connection, fill(1000))] * 300)
    assert 0 < leaked(capture) <= 64 << 10


def test_icmp_about_a_flow_reaches_only_its_server_and_only_once_admitted(lab, agent, family):
    sink = lab.sink(echo=True)
    connection, pending = admitted(agent, sink, family), RawConnection(agent, SINK[family], 9000)
    about = Packet.parse(too_big(agent.address[family], connection, fill(64))).payload
    capture = lab.capture()
    send(agent, too_big(agent.address[family], pending, fill(64)),
         icmp(agent.address[family], lab.internet.address[family], (about[0], about[1]), about[4:]))
    assert leaked(capture) == 0


def test_icmp_about_another_nodes_flow(lab, family):
    """It would carry data to a host that the sender may not reach, at the other node's expense."""
    other, sink = lab.add_node(), lab.sink(echo=True)
    agent = lab.start(policy(f"{ALLOWED}:9000", budget(ALLOWED, bytes_per_minute="64KiB")))
    connection = admitted(agent, sink, family)
    capture = lab.capture()
    for sender in other, agent:
        pour(other, SINK[family], [too_big(sender.address[family], connection, fill(1000))] * 100)
    assert leaked(capture) == 0
    assert echoes(agent.connect(ALLOWED, 9000, family))
