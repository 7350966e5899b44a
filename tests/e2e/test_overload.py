# SPDX-License-Identifier: GPL-2.0-or-later
"""Too much of anything is dropped and counted. It is never let through, and the daemon carries on."""

import contextlib
import ctypes
import json
import os
import re
import select
import socket
import subprocess
import time
from pathlib import Path

import dns.message
import pytest

from faults import ECHO, METERED, assert_shut, frozen, limited, open_echo
from lab import wait_until
from lab.client import echoes, offer
from lab.programs import HAS_OTHER_USERS, copy_programs
from lab.servers import ELSEWHERE, SINK

SYS_PIDFD_GETFD = 438


def judge_queue(lab):
    """The kernel's row: number, socket, waiting, copy mode, copy range, dropped when full, dropped unsent."""
    rows = Path(f"/proc/{lab.control.pid}/net/netfilter/nfnetlink_queue").read_text().splitlines()
    return min([int(column) for column in row.split()] for row in rows)


def shrink_queue_buffer(lab):
    """Filling the real one takes 128 MiB."""
    libc, process = ctypes.CDLL(None, use_errno=True), os.pidfd_open(lab.daemon.pid)
    for entry in Path(f"/proc/{lab.daemon.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if not os.readlink(entry).startswith("socket:"):
                continue
            copy = libc.syscall(SYS_PIDFD_GETFD, process, int(entry.name), 0)
            if copy < 0:
                pytest.skip(f"pidfd_getfd: {os.strerror(ctypes.get_errno())}")
            with socket.socket(fileno=copy) as sock:
                if sock.family == socket.AF_NETLINK and sock.getsockname()[0] == judge_queue(lab)[1] % 2**32:
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    os.close(process)


def flood_until_dropped(lab, agent):
    sock = agent.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
    for _ in range(600):
        for _ in range(1000):
            sock.sendto(b"secret", (ELSEWHERE[4], METERED))
        if sum(judge_queue(lab)[5:7]) > 1000:
            return
        time.sleep(0.01)
    raise AssertionError("the queue never overflowed")


def wait_drained(lab):
    wait_until(lambda: judge_queue(lab)[2] == 0, "the queue to drain", 60)


@pytest.mark.parametrize("buffer", ["real", "small"])
def test_overflow_drops_counts_and_recovers(lab, buffer):
    lab.sink(ECHO, echo=True)
    agent = lab.start(limited())
    neighbour, capture = open_echo(lab.sandbox("agent-2")), lab.capture()
    if buffer == "small":
        shrink_queue_buffer(lab)
    with frozen(lab):
        flood_until_dropped(lab, agent)
        assert_shut(lab, agent, targets=[ELSEWHERE])
        assert echoes(neighbour)
    wait_drained(lab)
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")
    assert capture.packets(METERED) == []
    counters = lab.status()["counters"]
    assert counters["queue_drops"] > 1000
    assert counters["queue_overflows"] > 0 or buffer == "real"  # newer kernels stop at 65,536 packets


@pytest.mark.skipif(not HAS_OTHER_USERS, reason="needs a second user")
def test_a_daemon_that_is_not_root_counts_drops(lab):
    lab.daemon.binary = copy_programs(lab.dir / "programs")
    lab.configure()
    os.chown(lab.dir, 1000, 1000)
    lab.daemon.start(prefix=["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups",
                             "--inh-caps=+net_admin,+net_raw", "--ambient-caps=+net_admin,+net_raw"])
    shrink_queue_buffer(lab)
    with frozen(lab):
        flood_until_dropped(lab, lab.sandbox())
    wait_drained(lab)
    lab.sandbox().resolve("allowed.example.com")
    assert lab.status()["counters"]["queue_drops"] == sum(judge_queue(lab)[5:7]) > 1000


def test_burst_of_10000_connections(lab, agent):
    """Half are allowed."""
    agent.resolve("sink.example.com")
    agent.nft("table inet deaf { chain input { type filter hook input priority 0; tcp sport 9000 drop; }; }")
    shrink_queue_buffer(lab)
    capture = lab.capture()
    with agent.inside():
        for turn in range(10_000):
            with socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as sock:
                sock.connect_ex(((SINK if turn % 2 else ELSEWHERE)[4], METERED))
    wait_drained(lab)
    assert {packet.destination for packet in capture.packets(METERED)} == {SINK[4]}
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")


def test_flows_are_capped_for_each_sandbox(lab):
    sink = lab.sink(ECHO, echo=True)
    agent = lab.start(limited(), flows_per_sandbox=20)
    socks = [open_echo(agent) for _ in range(20)]
    for restart in False, True:
        if restart:
            lab.daemon.restart()
        for _ in range(30):
            offer(agent, SINK[4], ECHO)
        assert len(sink.connections) == 20
        assert lab.status("agent-1")["refusals"]["limit_reached"] >= 30
    entries = lab.control.run("conntrack", "-L", "-p", "tcp", "-s", agent.address[4], "--dport", ECHO).stdout
    assert len(entries.splitlines()) == 20
    counters = lab.status()["counters"]
    assert 20 <= counters["conntrack_count"] < counters["conntrack_max"]
    assert all(echoes(sock) for sock in socks) and open_echo(lab.sandbox("agent-2"))

    def has_room():
        with contextlib.suppress(ConnectionRefusedError):
            return open_echo(agent)
    socks[0].close()
    wait_until(has_room, "a closed connection to make way")


def start_piped(lab):
    lab.configure(limited())
    lab.daemon.start(stdout=subprocess.PIPE)
    pipe = lab.daemon.process.stdout
    assert json.loads(pipe.readline())["event"] == "ready"
    return pipe


def test_blocked_reader_stalls_nothing(lab):
    pipe, agent = start_piped(lab), lab.sandbox()
    query = dns.message.make_query("sink.example.com", "A").to_wire()
    sock = agent.connect(agent.resolver, 53, udp=True)

    def events_were_dropped():
        for _ in range(30):
            for _ in range(100):
                sock.send(query)
            sock.recv(512)
            wait_drained(lab)
        return lab.status()["counters"]["events_dropped"]
    wait_until(events_were_dropped, "the backlog of events to fill", 90)

    assert lab.sandbox("agent-2").curl("https://allowed.example.com/").stdout.startswith("hello")
    lab.egwd("quarantine", "agent-1")
    assert_shut(lab, agent)

    lines = bytearray()

    def gap_is_reported():
        while select.select([pipe], [], [], 0.2)[0]:
            lines.extend(os.read(pipe.fileno(), 1 << 20))
        lab.sandbox("agent-2").resolve("sink.example.com")
        told = sum(map(int, re.findall(rb'"dropped_events","count":(\d+)', lines)))
        return told == lab.status()["counters"]["events_dropped"] and lines.endswith(b"\n")
    wait_until(gap_is_reported, "dropped_events to account for every loss")
    assert any(json.loads(line)["event"] == "quarantine" for line in lines.splitlines())


def test_blocked_reader_does_not_hold_up_a_stop(lab):
    start_piped(lab)
    for _ in range(1000):
        lab.sandbox().resolve("sink.example.com")
    lab.daemon.stop()
    assert_shut(lab, lab.sandbox())


def test_reader_that_has_gone_is_survived_and_counted(lab):
    start_piped(lab).close()
    assert lab.sandbox().curl("https://allowed.example.com/").stdout.startswith("hello")
    assert_shut(lab, lab.sandbox(), targets=[ELSEWHERE])
    wait_until(lambda: lab.status()["counters"]["events_dropped"], "the lost events to be counted", 5)
