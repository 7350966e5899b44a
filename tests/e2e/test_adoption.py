# SPDX-License-Identifier: GPL-2.0-or-later
"""A conntrack table that is too large to go through at once, at a start or a reload."""

import contextlib
import socket

import dns.message
import pytest

from faults import ECHO, METERED, MIB, STREAM, flood, limited, open_echo, repeating, wait_saved
from lab import budget, policy, wait_until
from lab.client import echoes, exchange, request
from lab.servers import SINK, WEB
from stored import edit_store

QUERY = dns.message.make_query("sink.example.com", "A").to_wire()


@pytest.fixture
def fill(lab):
    """Adds entries that are none of egwd's business. The others lie among them in no order."""
    def add():
        lab.control.sysctl("net.netfilter.nf_conntrack_udp_timeout", 300)
        with lab.control.open_socket(kind=socket.SOCK_DGRAM) as sock:
            for port in range(10_000, 40_000):
                sock.sendto(b"", ("127.0.0.1", port))
    return add


def lose_flow_rows(lab):
    """As for connections that were admitted just before a crash."""
    edit_store(lab.state_dir / "state.db", "DELETE FROM flows")


def start_until_it_answers(lab, agent):
    lab.daemon.forget_events()
    sock = agent.connect(lab.resolver[4], 53, udp=True)
    sock.setblocking(False)

    def answered():
        with contextlib.suppress(OSError):
            return sock.recv(512)
    with repeating(lambda: sock.send(QUERY), 0.002):
        lab.daemon.start(wait=False)
        wait_until(answered, "a lookup")


@pytest.mark.parametrize("rows", ["kept", "lost"])
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_verdicts_begin_before_all_are_taken_over_and_none_is_lost(lab, fill, ending, rows):
    lab.sink(ECHO, echo=True, addresses=[*SINK.values(), *WEB.values()])
    agent = lab.start(limited())
    socks = [open_echo(agent, family=family) for family in (4, 6) for _ in range(20)]
    wait_saved(lab, "flows", len(socks))
    fill()
    getattr(lab.daemon, ending)()
    if rows == "lost":
        lose_flow_rows(lab)
    start_until_it_answers(lab, agent)
    assert all(echoes(sock) for sock in socks[::2])
    assert lab.status("agent-1")["flows"] == len(socks)
    assert all(echoes(sock) for sock in socks)
    lab.wait_event("ready")
    kinds = [event["event"] for event in lab.events()]
    assert kinds.index("dns") < kinds.index("ready")
    wait_until(lambda: "quota lease" in lab.ruleset(), "a lease")


def test_old_mark_does_not_reach_another_hosts_lease(lab, fill):
    """Marks are given out afresh, so the narrow host's old one most likely goes to the wide host."""
    sink = lab.sink()
    lab.sink(ECHO, echo=True, addresses=list(WEB.values()))
    agent = lab.start(policy(f"sink.example.com:{METERED}", f"allowed.example.com:{ECHO}",
                             budget("sink.example.com", bytes_total=MIB, on_exceed="throttle"),
                             budget("allowed.example.com", bytes_per_minute="1GiB")))
    narrow = [agent.connect(*STREAM) for _ in range(4)]
    for sock in narrow:
        sock.sendall(b"hello\n")
    wait_until(lambda: sink.received == 6 * len(narrow))
    for connection in sink.connections:
        connection.sock.sendall(b"go on")
    wide = [open_echo(agent, "allowed.example.com") for _ in range(60)]
    wait_saved(lab, "flows", len(narrow + wide))
    fill()
    lab.daemon.stop()
    start_until_it_answers(lab, agent)
    assert echoes(wide[0])
    for sock in narrow:
        sock.setblocking(False)
        sock.send(bytes(8 * MIB))
    flood(narrow[0])
    assert sink.settled(at_least=MIB / 2) <= MIB


def test_what_the_new_policy_forbids_ends_whenever_its_turn_comes(lab, fill):
    sink = lab.sink(ECHO, echo=True)
    agent = lab.start(limited())
    socks = [open_echo(agent) for _ in range(20)]
    wait_saved(lab, "flows", len(socks))
    fill()
    lab.daemon.stop()
    before = sink.received
    lab.configure(policy("sink.example.com:443"))
    start_until_it_answers(lab, agent)
    assert not any(echoes(sock) for sock in socks[::2])
    wait_until(lambda: all(connection.ended for connection in sink.connections), "the idle ones to end")
    assert sink.received == before


def test_connection_without_a_name_is_still_judged(lab, agent, fill):
    sink = lab.sink(80)
    good, bad = (agent.connect("sink.example.com", 80) for _ in range(2))
    wait_until(lambda: len(sink.connections) == 2, "the handshakes to end")
    fill()
    lab.daemon.stop()
    start_until_it_answers(lab, agent)
    good.sendall(request("sink.example.com"))
    assert b"403" in exchange(bad, request("unlisted.example.com"))
    assert sink.settled(at_least=1) == len(request("sink.example.com"))


def test_reload_returns_only_after_old_connections_at_a_new_address_have_ended(lab, fill):
    """Its sandbox left while the daemon was down, and its rows were lost, so the marks remained.

    The heir may reach that host too, but nothing shows that the connections are to that name.
    """
    sink = lab.sink(ECHO, echo=True)
    lab.start(policy(f"sink.example.com:{ECHO}"))
    socks = [open_echo(lab.sandbox("agent-2")) for _ in range(20)]
    entry = lab.config["sandboxes"].pop("agent-2")
    lab.daemon.stop()
    lose_flow_rows(lab)
    lab.start(hosts={"sink.example.com": [SINK[4]]})
    fill()
    before = sink.received
    lab.configure(sandboxes={"heir": entry})
    lab.egwd("reload")
    assert not any(echoes(sock) for sock in socks)
    assert sink.received == before


def test_connections_that_await_their_turn_count_towards_the_cap(lab, fill):
    sink = lab.sink(ECHO, echo=True)
    agent = lab.start(limited(), flows_per_sandbox=64)
    socks = [open_echo(agent) for _ in range(64)]
    wait_saved(lab, "flows", len(socks))
    fill()
    lab.daemon.stop()
    start_until_it_answers(lab, agent)
    with pytest.raises(ConnectionRefusedError):
        agent.connect(SINK[4], ECHO)
    assert all(echoes(sock) for sock in socks) and len(sink.connections) == len(socks)
