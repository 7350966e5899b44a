# SPDX-License-Identifier: GPL-2.0-or-later
"""A client cannot show egwd one stream and the server another, or send beside its meter."""

import contextlib
import signal
import time

import pytest

from lab import UNENFORCED, budget, policy, wait_until
from lab.client import exchange, hello, request
from lab.hostile import SECRET, expiring, fill, leaked, pour, with_ip_options
from lab.packets import ACK, RST, SYN, RawConnection, send, tcp
from lab.servers import SINK

ALLOWED, UNLISTED = "sink.example.com", "evil.example.com"  # of one length
URG = 32
MUTE = "table inet mute { chain input { type filter hook input priority 0; tcp dport 443 drop; }; }"
LIMIT = 64 << 10
BUDGETED = policy(f"{ALLOWED}:443,9000", budget(ALLOWED, bytes_per_minute=LIMIT))


def connect(agent, family, port=443):
    return RawConnection(agent, agent.resolve(ALLOWED, family)[0], port)


def wait_admitted(lab):
    if not UNENFORCED:
        lab.wait_event("flow", host=ALLOWED, decision="allow")


def signal_daemon(lab, number):
    if not UNENFORCED:
        lab.daemon.signal(number)


def test_held_segments_that_disagree(lab, agent, family):
    sink, connection = lab.sink(443), connect(agent, family)
    for name in UNLISTED, ALLOWED:
        connection.send(hello(name)[50:], offset=50)
    connection.send(hello(ALLOWED)[:50])
    assert sink.settled() == 0
    lab.wait_event("flow", reason_code="stream_conflict")


@pytest.mark.parametrize("offset", [0, -8], ids=["same_place", "from_before_the_start"])
@pytest.mark.parametrize("meanwhile", ["nothing", "acks", "restart"])
def test_allowed_hello_expires_and_another_follows(lab, agent, family, offset, meanwhile):
    sink, connection = lab.sink(443), connect(agent, family)
    send(agent, expiring(connection.segment(hello(ALLOWED))))
    wait_admitted(lab)
    if meanwhile == "acks":  # each draws an acknowledgement of nothing from the server
        for _ in range(12):
            connection.send(b"x", offset=len(hello(ALLOWED)) + 100)
        wait_until(lambda: len(connection.replies()) > 12, "the server's acknowledgements")
    elif meanwhile == "restart" and not UNENFORCED:
        lab.daemon.restart()
    connection.send(bytes(-offset) + hello(UNLISTED), offset=offset)
    assert sink.settled() == 0


def test_allowed_hello_with_a_bad_checksum(lab, agent, family):
    sink, connection = lab.sink(443), connect(agent, family)
    send(agent, connection.segment(hello(UNLISTED)).replace(UNLISTED.encode(), ALLOWED.encode()))
    connection.send(hello(UNLISTED))
    assert sink.settled() == 0


def test_urgent_byte_does_not_change_the_name(lab, agent, family):
    """The server would read the name without that byte."""
    sink = lab.sink(80)
    sock = agent.connect(ALLOWED, 80, family)
    head, tail = request(ALLOWED).split(b"ink.", 1)
    sock.sendall(head, 1)  # MSG_OOB
    with contextlib.suppress(OSError):
        sock.sendall(b"ink." + tail)
    assert sink.settled() == 0
    lab.wait_event("flow", reason_code="packet_malformed")


def test_urgent_copy_of_an_expired_hello(lab, agent, family):
    sink, connection = lab.sink(443), connect(agent, family)
    send(agent, expiring(connection.segment(hello(ALLOWED))))
    connection.send(hello(ALLOWED), flags=ACK | URG)
    assert sink.settled() == 0


@pytest.mark.parametrize("reset_first", [False, True], ids=["open", "reset"])
def test_second_syn_does_not_move_the_start_of_the_stream(lab, agent, family, reset_first):
    """If it did, the judged hello would lie before the first byte that the server reads."""
    sink, connection = lab.sink(443), connect(agent, family)
    decoy = hello(ALLOWED)
    if reset_first:
        send(agent, expiring(connection.segment(flags=RST)))
    for packet in [connection.segment(offset=-len(decoy) - 1, flags=SYN)] * 2 + [
            connection.segment(decoy, offset=-len(decoy))]:
        send(agent, expiring(packet))
        agent.resolve(ALLOWED)  # by its answer, the packet has been judged
    connection.send(hello(UNLISTED))
    assert sink.settled() == 0


def test_syn_that_only_conntrack_sees_does_not_move_it_either(lab, agent, family):
    """The server repeats its answer to the first SYN, and conntrack takes that for an answer to the last."""
    sink, decoy = lab.sink(443), hello(ALLOWED)
    ends = (agent.address[family], 20000), (agent.resolve(ALLOWED, family)[0], 443)
    agent.nft("table inet deaf { chain input { type filter hook input priority 0; tcp sport 443 drop; }; }")
    replies = lab.capture(agent)

    def answers():
        return [reply for reply in replies.packets(20000) if reply.flags == SYN | ACK]
    send(agent, tcp(*ends, SYN, 1000))
    ack = wait_until(answers, "the server's answer")[0].seq + 1
    for packet in (expiring(tcp(*ends, RST, 1001)), tcp(*ends, SYN, 1000 - len(decoy)),
                   expiring(with_ip_options(tcp(*ends, SYN, 1000)))):
        send(agent, packet)
        agent.resolve(ALLOWED)
    seen = len(answers())
    wait_until(lambda: len(answers()) > seen, "the server to answer again")
    for packet in (tcp(*ends, ACK, 1001, ack), expiring(tcp(*ends, ACK, 1001 - len(decoy), ack, decoy)),
                   tcp(*ends, ACK, 1001, ack, hello(UNLISTED))):
        send(agent, packet)
        agent.resolve(ALLOWED)
    assert sink.settled() == 0


def test_flow_whose_syn_expired_is_not_free_of_its_budget(lab, family):
    """Conntrack keeps no entry for that SYN, so there is nothing to mark when the hello is allowed."""
    agent = lab.start(BUDGETED)
    lab.internet.nft(MUTE)
    ends = (agent.address[family], 40000), (agent.resolve(ALLOWED, family)[0], 443)
    data = [tcp(*ends, ACK, 1000 + 1000 * n, 1, fill(1000)) for n in range(300)]
    capture = lab.capture()
    for packet in expiring(tcp(*ends, SYN)), tcp(*ends, ACK, 1, 1, hello(ALLOWED)):
        send(agent, packet)
        agent.resolve(ALLOWED)
    pour(agent, ends[1][0], data)
    assert leaked(capture) <= LIMIT


def test_new_connection_on_old_ports_inherits_nothing(lab, agent, family):
    [address], source = agent.resolve("allowed.example.com", family), (agent.address[family], 20000)
    with agent.connect(address, 80, source=source) as sock:
        assert b"hello" in exchange(sock, request("allowed.example.com"))
    signal_daemon(lab, signal.SIGSTOP)
    capture = lab.capture()
    ends = source, (address, 80)
    send(agent, tcp(*ends, SYN, 1 << 30), tcp(*ends, ACK, (1 << 30) + 1, 1, SECRET))
    assert leaked(capture) == 0 and [packet for packet in capture.packets(80) if packet.flags & SYN] == []


def test_mark_with_no_lease_passes_nothing(lab, family):
    sink, agent = lab.sink(echo=True), lab.start(BUDGETED)
    sock = agent.connect(ALLOWED, 9000, family)
    sock.sendall(b"\0")
    sock.recv(1)
    signal_daemon(lab, signal.SIGSTOP)
    if not UNENFORCED:
        lab.control.nft(f"flush map inet egwd leases{family}")
    sock.sendall(fill(4000))
    assert sink.settled(at_least=1) == 1


def test_packets_queued_before_a_quarantine_stay_in(lab, agent, family):
    sink, connection = lab.sink(443), connect(agent, family)
    connection.send(hello(ALLOWED)[:50])
    signal_daemon(lab, signal.SIGSTOP)
    connection.send(hello(ALLOWED)[50:], offset=50)
    if not UNENFORCED:
        lab.control.nft(f"add element inet egwd quarantined{family} {{ {agent.address[family]} }}")
    signal_daemon(lab, signal.SIGCONT)
    wait_admitted(lab)
    assert sink.settled() == 0


@pytest.mark.parametrize("daemon", ["running", "stopped"])
@pytest.mark.parametrize("channel", ["acks", "acks_before_the_name", "syns"])
def test_segments_without_payload_are_no_free_channel(lab, family, channel, daemon):
    """Headers are all that these have, and all of it is overhead."""
    sink, agent = lab.sink(443), lab.start(BUDGETED)
    connection = connect(agent, family)
    if channel == "acks":
        connection.send(hello(ALLOWED))
        sink.wait_received(1)
        connection.seq += len(hello(ALLOWED))
    lab.internet.nft(MUTE)
    options = b"\1\1\x08\x0a" + SECRET
    if channel == "syns":
        flood = [tcp((agent.address[family], 30000 + n), connection.remote, SYN, options=options)
                 for n in range(500)]
    else:
        flood = [connection.segment(options=options)] * 500
    if daemon == "stopped":
        signal_daemon(lab, signal.SIGSTOP)
    capture = lab.capture()
    for _ in range(8):
        pour(agent, SINK[family], flood)
        time.sleep(0.05)
    leaked(capture)
    arrived = sum(len(packet.raw) for packet in capture.packets(443) if SECRET in packet.raw)
    if daemon == "running":
        assert 0 < arrived <= LIMIT and lab.status("agent-1")["state"] == "active"
    else:
        assert arrived <= (LIMIT // 2 if channel == "acks" else 0)
