# SPDX-License-Identifier: GPL-2.0-or-later
"""Each limit of the tables and of the control socket gives a clear refusal, and harms no one else."""

import contextlib
import json
import os
import socket

import pytest

from lab import budget, policy, wait_until
from lab.client import echoes, exchange, hello, offer, padding, vector
from lab.hostile import SECRET, leaked, pour, question
from lab.packets import SYN, RawConnection, tcp, udp
from lab.servers import SINK

ALLOWED = "sink.example.com"
WILD = [f"address=/wild.example.com/{SINK[4]}"]


def connections(agent, address, port, tries):
    """As many as are not refused."""
    opened = []
    for _ in range(tries):
        with contextlib.suppress(ConnectionRefusedError):
            opened.append(agent.connect(address, port))
    return opened


def test_flows_per_sandbox(lab):
    sink = lab.sink(echo=True)
    agent = lab.start(flows_per_sandbox=64)
    opened = connections(agent, agent.resolve(ALLOWED)[0], 9000, 70)
    assert all(echoes(sock, b"\0") for sock in opened) and len(sink.connections) == 64
    lab.wait_event("flow", sandbox="agent-1", reason_code="limit_reached")
    assert echoes(lab.sandbox("agent-2").connect(ALLOWED, 9000))
    opened[0].close()
    wait_until(lambda: connections(agent, SINK[4], 9000, 1), "a closed connection to make way")


def test_connections_to_the_resolver(lab, agent):
    capture = lab.capture()
    lab.internet.nft("table ip mute { chain input { type filter hook input priority 0; "
                     f"ip saddr {agent.address[4]} tcp dport 53 drop; }}; }}")
    pour(agent, lab.resolver[4],
         (tcp((agent.address[4], 20000 + n), (lab.resolver[4], 53), SYN) for n in range(70)))
    assert agent.resolve(ALLOWED)
    assert len([packet for packet in capture.packets(53) if packet.flags & SYN]) == 64
    assert lab.status("agent-1")["refusals"] == {"limit_reached": 6}
    assert lab.sandbox("agent-2").resolve(ALLOWED, tcp=True)


@pytest.mark.parametrize("step, count", [(1, 64), (2, 16)], ids=["held_packets", "pieces"])
def test_segments_before_the_name(lab, agent, step, count):
    sink, greeting = lab.sink(443), hello(ALLOWED, before=[padding(200)])
    [address] = agent.resolve(ALLOWED)

    def send_in_crumbs(crumbs):
        connection = RawConnection(agent, address, 443)
        segments = [connection.segment(greeting[at:at + 1], at) for at in range(0, crumbs * step, step)]
        pour(agent, address, [*segments, connection.segment(greeting)])
    send_in_crumbs(count + 1)
    assert sink.settled() == 0
    lab.wait_event("flow", reason_code="limit_reached")
    send_in_crumbs(count)
    sink.wait_received(len(greeting))


def test_held_packets_per_sandbox(lab, agent):
    sink, greeting = lab.sink(443), hello(ALLOWED)
    [address] = agent.resolve(ALLOWED)
    flows = [RawConnection(agent, address, 443, 20000 + n) for n in range(5)]
    pour(agent, address, [flow.segment(greeting[:20]) for flow in flows for _ in range(64)])
    pour(agent, address, [flow.segment(greeting) for flow in flows])
    assert sink.settled(at_least=4 * len(greeting)) == 4 * len(greeting)
    assert lab.status("agent-1")["refusals"]["limit_reached"] == 1


def test_name_must_come_within_16_kib(lab, agent):
    """Sent by hand: a real stack would stop at its first congestion window."""
    def send_padded(size):
        connection, data = RawConnection(agent, address, 443), hello(ALLOWED, before=[padding(size)])
        pour(agent, address, [connection.segment(data[at:at + 1400], at) for at in range(0, len(data), 1400)])

    sink, [address] = lab.sink(443), agent.resolve(ALLOWED)
    send_padded(16400)
    assert sink.settled() == 0
    lab.wait_event("flow", reason_code="name_missing")
    send_padded(16000)
    sink.wait_received(16000)


def test_query_of_more_than_512_bytes(lab, agent):
    capture, query = lab.capture(), question(ALLOWED)
    padded = b"\0\0\x29\x04\xd0" + bytes(4) + vector(2, b"\0\x0c" + vector(2, bytes(500)))
    query = query[:11] + b"\1" + query[12:] + padded
    sock = agent.connect(lab.resolver[4], 53, udp=True)
    sock.send(query)
    answer = sock.recv(2000)
    assert capture.packets(53) == [] and answer[3] & 15 == 1  # FORMERR
    lab.wait_event("dns", reason_code="query_malformed")


@pytest.mark.lab(dnsmasq=WILD)
def test_many_names_at_an_address_push_out_no_other(lab):
    sink, agent = lab.sink(443), lab.start(policy("*.wild.example.com:443", "sink.example.com:9000"))
    lab.sink(echo=True)
    names = [f"n{n}.wild.example.com" for n in range(300)]
    for name in "sink.example.com", *names:
        agent.resolve(name)
    offer(agent, SINK[4], 443, hello("never.wild.example.com"))
    assert sink.settled() == 0
    lab.wait_event("flow", host="never.wild.example.com", reason_code="address_not_resolved")
    agent.connect(SINK[4], 443).sendall(hello(names[0]))
    sink.wait_received(len(hello(names[0])))
    assert echoes(agent.connect(SINK[4], 9000))


@pytest.mark.lab(dnsmasq=WILD)
def test_budgeted_hosts_at_once(lab):
    names = [f"n{n:03}.wild.example.com" for n in range(125)]
    sink = lab.sink(443)
    agent = lab.start(policy(*(f"{name}:443" for name in names),
                             budget("*.wild.example.com", bytes_per_minute="1MiB")))
    for name in names:
        agent.connect(name, 443).sendall(hello(name))
    most = 124 * len(hello(names[0]))
    assert sink.settled(at_least=most) == most
    lab.wait_event("flow", reason_code="limit_reached")


def test_refusal_events_are_paced_and_all_counted(lab, agent):
    capture = lab.capture()
    pour(agent, SINK[4], (tcp((agent.address[4], 20000 + n), (SINK[4], 443), SYN) for n in range(1500)))
    assert leaked(capture) == 0 and capture.packets() == []
    wait_until(lambda: lab.status("agent-1")["refusals"] == {"address_not_resolved": 1500},
               "all to be counted")
    offer(lab.sandbox("agent-2"), SINK[4], 443)
    lab.wait_event("flow", sandbox="agent-2", decision="deny")
    assert 200 <= len(lab.events("flow", sandbox="agent-1")) < 1500


def assert_flood_is_answered(lab, agent, family, kind):
    capture, answers = lab.capture(), lab.capture(agent)
    ends = (agent.address[family], 20000), (SINK[family], 443)
    packet = tcp(*ends, SYN) if kind == "SYNs" else udp(*ends, SECRET)
    pour(agent, SINK[family], [packet] * 30000)
    assert leaked(capture) == 0 and capture.packets() == []

    def unanswered():
        """What goes beyond the sender's share of the queue is dropped before it is judged."""
        refusals = lab.status("agent-1")["refusals"] | {"rate_limited": 0}
        return sum(refusals.values()) - len(answers.packets())
    with contextlib.suppress(AssertionError):
        wait_until(lambda: unanswered() == 0, pause=0.5)
    assert unanswered() == 0 and len(answers.packets()) > 2000


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("kind", ["SYNs", "datagrams"])
def test_every_refusal_in_a_flood_is_answered(lab, agent, family, kind):
    assert_flood_is_answered(lab, agent, family, kind)


@pytest.mark.unsanitized
def test_a_flood_is_answered_on_a_busy_core(lab):
    """The other program shares the daemon's session, since the scheduler may serve sessions in turn."""
    busy = "setpriv --pdeathsig KILL bash -c 'while ((SECONDS < 120)); do :; done'"
    lab.configure()
    lab.daemon.start(prefix=["taskset", "-c", str(min(os.sched_getaffinity(0))),
                             "sh", "-c", f'{busy} & exec "$@"', "-"])
    assert_flood_is_answered(lab, lab.sandbox("agent-1"), 4, "datagrams")


def dial(lab):
    sock = lab.control.open_socket(socket.AF_UNIX)
    wait_until(lambda: sock.connect_ex(str(lab.socket)) == 0, "the control socket")
    return sock


BAD_REQUESTS = {
    "too_large": (bytes((8 << 20) + 1), "larger than 8 MiB"),
    "too_deep": (b'{"a":' + b"[" * 100000 + b"\n", "not a JSON object"),
    "not_json": (b"\xff\0release\n", "not a JSON object"),
    "key_twice": (b'{"command":"status","command":"release","name":"agent-1"}\n', "not a JSON object"),
    "unknown": (b'{"command":["release"],"name":"agent-1"}\n', "does not know that request"),
    "long_reason": (b'{"command":"release","name":"agent-1","reason":"%s"}\n' % (b"x" * 1025),
                    "longer than 1024"),
}


def test_bad_requests_are_explained_and_change_nothing(lab, agent):
    sink = lab.sink()
    [address] = agent.resolve(ALLOWED)
    lab.egwd("quarantine", "agent-1")
    for name, (request, message) in BAD_REQUESTS.items():
        sock = dial(lab)
        sock.sendall(request)
        reply = json.loads(sock.makefile().readline())
        assert reply["status"] == 2 and message in reply["message"], name
    offer(agent, address, 9000)
    assert sink.settled() == 0


def test_idle_clients_do_not_keep_the_operator_out(lab, agent):
    idle = [dial(lab) for _ in range(100)]
    lab.egwd("quarantine", "agent-1")
    assert exchange(idle[0]) == b""
    assert exchange(idle[-1]) == b""  # after 10 s


def test_client_that_never_reads_stalls_nothing(lab, agent):
    sock = dial(lab)
    sock.sendall(b'{"command":"status"}\n' * 2000)
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")
    assert lab.status("agent-1")["state"] == "active"
