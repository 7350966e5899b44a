# SPDX-License-Identifier: GPL-2.0-or-later
"""Other programs flush the ruleset, empty conntrack and use the marks. None of that lets anything out."""

import contextlib
import socket

import pytest

from faults import (ECHO, MIB, STREAM, assert_shut, flood, flood_anew, frozen, limited, open_echo,
                    repeating, save_all, spend)
from lab import budget, packets, policy, wait_until
from lab.client import echoes, exchange, request
from lab.servers import ELSEWHERE, WEB

BLOWS = [
    "flush ruleset",
    "delete table inet egwd",
    "flush table inet egwd",
    "add table inet egwd { flags dormant; }",
    *(f"flush chain inet egwd {chain}"
      for chain in ("judge", "known", "syn", "judge_queue", "enforce", "metered", "lease_queue")),
    "delete element inet egwd quarantined4 { 192.0.2.11 }",
    "delete element inet egwd sources4 { sb0 . 192.0.2.10 }",
    "flush set inet egwd links",
    "flush map inet egwd leases4",
]


def wait_restored(lab, times=1):
    wait_until(lambda: len(lab.events("rules_restored")) >= times, "the rules to come back")


@pytest.mark.parametrize("blow", BLOWS)
def test_nothing_leaks_before_the_rules_are_back(lab, blow):
    """The daemon is held still, so the gap is as wide as the test needs."""
    sink, stranger = lab.sink(), lab.add_sandbox(configured=False)
    lab.sink(ECHO, echo=True, addresses=WEB.values())
    agent, suspect = lab.start(limited()), lab.sandbox("agent-2")
    bystander, sock = open_echo(agent, "allowed.example.com"), spend(agent, sink, 200_000)
    suspect.resolve("sink.example.com")
    lab.egwd("quarantine", "agent-2")
    with frozen(lab):
        lab.control.nft(blow)
        assert_shut(lab, agent, suspect, stranger, targets=[ELSEWHERE])
        assert_shut(lab, suspect)
        flood(sock)
        assert sink.settled() <= MIB
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1, 0, 0, 0, 0, 0, 0, 0]))
        sock.close()
    wait_restored(lab)
    assert_shut(lab, suspect, stranger)
    assert "192.0.2.11" in lab.control.nft("list set inet egwd quarantined4")
    assert lab.status()["counters"]["rules_restored"] >= 1 and sink.settled() <= MIB
    assert lab.status("agent-1")["state"] == "quarantined" or echoes(bystander)


@pytest.mark.timeout(240)
def test_twenty_flushes_under_traffic(lab, family):
    lab.sink(ECHO, echo=True, addresses=WEB.values())
    sink = lab.sink()
    agent, suspect = lab.start(limited(bytes_per_minute=MIB, on_exceed="throttle")), lab.sandbox("agent-2")
    bystander, sock = open_echo(agent, "allowed.example.com", family), agent.connect(*STREAM, family)
    sock.setblocking(False)
    lab.egwd("quarantine", "agent-2")
    capture = lab.capture()

    def press():
        for host in agent, suspect:
            source, target = (host.address[family], 40000), (ELSEWHERE[family], 7000)
            packets.send(host, packets.tcp(source, target, packets.SYN), packets.udp(source, target, b"x"))
        sock.send(bytes(5000))
    with repeating(press, 0.002):
        for turn in range(20):
            lab.control.nft("flush ruleset" if turn % 2 else "delete table inet egwd")
            wait_restored(lab, turn + 1)
            assert echoes(bystander)
    assert capture.packets(7000) == []
    assert 0 < sink.busiest_window(58) <= MIB
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")


def test_flush_costs_an_honest_sender_no_quarantine(lab):
    sink = lab.sink()
    agent = lab.start(limited())
    sock = spend(agent, sink, 100_000)
    lab.control.nft("flush ruleset")
    wait_restored(lab)
    sock.sendall(bytes(50_000))
    sink.wait_received(150_000)
    assert lab.status("agent-1")["state"] == "active"


def test_saved_ruleset_loaded_again_refills_nothing(lab):
    """As a firewall service does: the counters that come back have the right names and old values."""
    sink = lab.sink()
    agent = lab.start(limited())
    sock = spend(agent, sink, 100_000)
    saved = lab.control.nft("list table inet egwd")
    saved = "\n".join(line for line in saved.splitlines() if "queue num" not in line and "xt " not in line)
    with frozen(lab):
        flood(sock, 300_000)
        sink.settled()
        lab.control.nft("flush ruleset\n" + saved)
    wait_restored(lab)
    flood_anew(agent)
    assert sink.settled() <= MIB


@pytest.mark.parametrize("after", [0, MIB], ids=["fallen", "regrown"])
def test_reset_counters_refill_nothing(lab, after):
    sink = lab.sink()
    agent = lab.start(limited(bytes_per_minute=16 * MIB))
    sock = spend(agent, sink, 300_000)
    lab.status()
    with frozen(lab):
        flood(sock, MIB)
        sink.wait_received(300_000 + MIB)
        lab.control.nft("reset counters")
        flood(sock, after)
        sink.wait_received(300_000 + MIB + after)
    flood(sock, 32 * MIB)
    assert sink.settled() <= 16 * MIB


def test_connection_from_outside_during_the_gap_carries_nothing(lab, agent, family):
    lab.sink(7000, banner=b"secret", host=agent)
    caller = lab.internet.open_socket(socket.AF_INET if family == 4 else socket.AF_INET6)
    caller.setblocking(False)
    with frozen(lab):
        lab.control.nft("flush ruleset")
        caller.connect_ex((agent.address[family], 7000))
    wait_restored(lab)
    caller.settimeout(20)
    assert exchange(caller) == b""


def test_guard_outlives_the_daemon_when_the_service_manager_keeps_its_socket(lab):
    lab.daemon.keep_sockets()
    agent = lab.start()
    lab.daemon.kill()
    lab.control.nft("flush ruleset")
    assert_shut(lab, agent)
    lab.daemon.start()
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")


def test_other_programs_tables_are_no_cause_to_reload(lab, agent):
    for _ in range(3):
        lab.control.nft("table inet other { chain egwd { counter; }; }")
        lab.control.nft("delete table inet other")
    agent.curl("https://allowed.example.com/")
    assert lab.events("rules_restored") == []


# conntrack -F


@pytest.mark.parametrize("masquerade", [False, True], ids=["routed", "masquerade"])
@pytest.mark.parametrize("server_speaks", [False, True], ids=["client_first", "server_first"])
def test_emptied_conntrack_lets_nothing_through_unjudged(make_lab, masquerade, server_speaks):
    lab = make_lab(masquerade=masquerade)
    sink, web = lab.sink(), lab.sink(80)
    agent = lab.start(policy("sink.example.com:80,9000", budget("sink.example.com", bytes_per_minute=MIB)))
    admitted, pending = spend(agent, sink, 100_000), agent.connect("sink.example.com", 80)
    wait_until(lambda: web.connections, "the handshake to end")
    lab.control.run("conntrack", "-F")
    if server_speaks:
        for connection in sink.connections + web.connections:
            with contextlib.suppress(OSError):
                connection.sock.sendall(b"go on")
    with contextlib.suppress(OSError):
        pending.sendall(request("unlisted.example.com"))
    flood(admitted)
    assert sink.settled() <= MIB and web.received == 0
    # A reset, or egwd's own refusal if the request comes before the news from conntrack.
    assert exchange(pending)[:12] in (b"", b"HTTP/1.1 403")


def test_emptied_conntrack_refills_nothing(lab):
    sink = lab.sink()
    agent = lab.start(limited())
    spend(agent, sink, 700_000)
    lab.control.run("conntrack", "-F")
    flood_anew(agent)
    assert sink.settled(at_least=750_000) <= MIB


def test_emptied_conntrack_with_no_daemon_lets_nothing_through(lab, agent):
    sink = lab.sink()
    sock = spend(agent, sink, 200_000)
    lab.daemon.kill()
    lab.control.run("conntrack", "-F")
    flood(sock)
    assert sink.settled(at_least=200_000) == 200_000


# Marks


@pytest.mark.parametrize("theirs, marks", [
    (0xff0000, None),
    (0xffff00ff, None),
    (0xff00, {"conntrack": 0xff0000, "packet": 0x1}),
    (0xffffff, {"conntrack": 0xff000000, "packet": 0x80000000}),
], ids=["bits_16_to_23", "nearly_all", "moved", "top_bits"])
def test_other_marks_are_left_as_found(lab, theirs, marks):
    """The other table drops any packet whose bits have changed, or that still has egwd's."""
    lab.control.nft(f"""table inet other {{
        chain before {{
            type filter hook prerouting priority -190;
            iifname sb0 meta mark set meta mark | {theirs}
            iifname sb0 ct state new ct mark set ct mark | {theirs}
        }}
        chain after {{
            type filter hook forward priority 0;
            iifname sb0 meta mark != {theirs} drop
            iifname sb0 ct mark & {theirs} != {theirs} drop
        }}
    }}""")
    sink = lab.sink()
    agent = lab.start(limited(), marks=marks)
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")
    assert_shut(lab, agent, targets=[ELSEWHERE])
    sock = spend(agent, sink, 100_000)
    save_all(lab)
    lab.daemon.restart()
    flood(sock)
    assert sink.settled(at_least=600_000) <= MIB


def test_erased_conntrack_mark_lifts_no_budget(lab):
    sink = lab.sink()
    sock = spend(lab.start(limited()), sink, 200_000)
    lab.control.nft("""table inet other {
        chain after { type filter hook forward priority 0; ct mark set 0; }
    }""")
    flood(sock)
    assert 200_000 < sink.received <= MIB
