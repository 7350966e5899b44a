# SPDX-License-Identifier: GPL-2.0-or-later
"""Pools on one control node, which need nothing but the daemon."""

import json

import pytest

from faults import MIB, STREAM, assert_shut, flood, limited, save_all, spend
from lab.client import offer
from lab.servers import SINK

POOL = 4 * MIB
OWN = limited(bytes_total="1GiB")


def start(lab, **limits):
    lab.start(OWN, pools={"research": limits},
              sandboxes={name: {"pool": "research"} for name in lab.config["sandboxes"]})
    return lab.sandboxes.values()


def attach(lab, sandbox, name, *more):
    return lab.egwd("attach", name, "--node", "box1", "--address", sandbox.address[4],
                    "--policy", lab.write_policy("own", OWN), *more, check=False)


def test_nothing_that_happens_to_a_member_refills_the_pool(lab):
    sink, guest = lab.sink(), lab.add_sandbox(configured=False)
    one, *_ = start(lab, bytes_total=POOL, on_exceed="refuse")
    wrong = attach(lab, guest, "job-1", "--pool", "reserch")
    assert wrong.returncode == 2 and 'no pool named "reserch"' in wrong.stderr
    for job in "job-1", "job-2", "job-3":
        assert attach(lab, guest, job, "--pool", "research").returncode == 0
        offer(guest, *STREAM, bytes(8 * MIB))
        assert sink.settled(at_least=0.9 * POOL) <= POOL
        lab.egwd("quarantine", job)
        lab.egwd("release", job)
        lab.egwd("detach", job)
        save_all(lab)
        lab.daemon.kill()
        lab.daemon.start()
    lab.egwd("quarantine", "--pool", "research")
    lab.egwd("release", "--pool", "research")
    lab.egwd("grant", "agent-1", STREAM[0], "--bytes", "8MiB")
    offer(one, *STREAM, bytes(8 * MIB))
    assert sink.settled() <= POOL
    [pool] = json.loads(lab.egwd("bound", "--json").stdout)["pools"]
    assert pool["payload_bytes_per_day"] == POOL and "control_nodes" not in pool


def test_a_greedy_member_leaves_room_for_the_others(lab):
    sink = lab.sink()
    greedy, modest = start(lab, bytes_per_minute=POOL, on_exceed="throttle")
    for _ in range(4):
        flood(greedy.connect(*STREAM), MIB * 8)
    sock = modest.connect(*STREAM)
    sock.sendall(b"modest" * 5000)
    sock.shutdown(1)
    assert sock.recv(1) == b""
    assert [each.received for each in sink.connections if each.peer == modest.address[4]] == [30_000]
    assert POOL / 2 < sink.busiest_window() <= POOL


@pytest.mark.lab(sandboxes=3)
def test_deny_quarantines_those_that_sent_the_most(lab):
    sink = lab.sink()
    first, second, last = start(lab, bytes_total=POOL, on_exceed="deny")
    spend(first, sink, 2_000_000)
    spend(second, sink, 1_500_000)
    flood(last.connect(*STREAM))
    assert sink.settled(at_least=3_800_000) <= POOL
    assert "among those that used the most" in lab.wait_event("quarantine", sandbox="agent-1")["reason"]
    assert [lab.status(name)["state"] for name in lab.sandboxes] == ["quarantined", "quarantined", "active"]


@pytest.mark.parametrize("own_first", [True, False])
def test_the_switch_stops_members_that_join_later_and_outlives_a_restart(lab, own_first):
    sink, guest, outsider = lab.sink(), lab.add_sandbox(configured=False), lab.add_sandbox(configured=False)
    one, two, *_ = start(lab, bytes_per_day="1GiB")
    orders = [["agent-2"], ["--pool", "research", "--reason", "drill"]]
    for order in orders if own_first else reversed(orders):
        lab.egwd("quarantine", *order)
    lab.daemon.restart()
    attach(lab, guest, "late", "--pool", "research")
    attach(lab, outsider, "outsider")
    assert_shut(lab, one, two, guest)
    spend(outsider, sink, 1000)
    assert "egwd release --pool research" in lab.egwd("status", "late").stdout
    assert lab.egwd("release", "late", check=False).returncode == 1
    assert_shut(lab, guest)

    lab.egwd("release", "--pool", "research")
    for member in one, guest:
        spend(member, sink, 1000)
    offer(two, SINK[4], STREAM[1], b"secret")
    assert sink.settled() == 3000
