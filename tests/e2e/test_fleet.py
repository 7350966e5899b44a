# SPDX-License-Identifier: GPL-2.0-or-later
"""Many sandboxes that write to one host, each within its own budget."""

import time

import pytest

from lab import budget, policy
from lab.client import offer

KIB, MIB = 1 << 10, 1 << 20
SINK = "sink.example.com"
POLICY = policy(f"{SINK}:9000", "allowed.example.com:443", budget("*.example.com", bytes_per_minute="10MiB"))

pytestmark = pytest.mark.lab(sandboxes=4)


def start(lab, **fleet):
    lab.start(POLICY, fleet={"sandboxes": 3, "bytes_per_minute": "100KiB", **fleet})
    return list(lab.sandboxes.values())


def write(sandboxes, sink, size=200 * KIB):
    for sandbox in sandboxes:
        expected = sink.received + size
        offer(sandbox, SINK, 9000, bytes(size), timeout=20)
        sink.wait_received(expected)


def findings_after_a_review(lab):
    """The daemon looks once a second, so there is no event to wait for."""
    for _ in range(3):
        time.sleep(1)
        lab.status()
    return lab.events("finding")


def test_crowd_raises_one_finding_and_passes(lab):
    sink, sandboxes = lab.sink(), start(lab)
    write(sandboxes[:2], sink)
    write(sandboxes[3:], sink, 10 * KIB)
    assert findings_after_a_review(lab) == []
    write(sandboxes[2:3], sink)
    finding = lab.wait_event("finding", type="fleet", host=SINK, sandboxes=3, limit_value=100 * KIB)
    assert finding["used"] >= 600 * KIB
    write(sandboxes, sink, MIB)
    assert len(findings_after_a_review(lab)) == 1 and lab.events("quarantine") == []


def test_throttle_holds_every_writer(lab):
    sink, sandboxes = lab.sink(), start(lab, on_exceed="throttle")
    early = sandboxes[0].connect(SINK, 9000)
    early.sendall(b"x")
    sink.wait_received(1)
    write(sandboxes[:3], sink)
    lab.wait_event("finding", type="fleet", host=SINK)
    lab.status()
    before = sink.received
    early.sendall(bytes(10 * KIB))
    for sandbox in sandboxes[:3]:
        offer(sandbox, early.getpeername()[0], 9000, bytes(MIB))
    assert sink.settled(quiet=2) == before
    lab.wait_event("throttle", sandbox="agent-1", budget="fleet")
    sandboxes[0].curl("https://allowed.example.com/")
    assert lab.events("quarantine") == []


def test_latecomer_to_a_throttled_crowd_is_held_too(lab):
    sink, sandboxes = lab.sink(), start(lab, on_exceed="throttle")
    write(sandboxes[:3], sink)
    lab.wait_event("finding", type="fleet", host=SINK)
    lab.status()
    before = sink.received
    offer(sandboxes[3], SINK, 9000, bytes(8 * MIB))
    sink.wait_received(before + 1)
    time.sleep(2)  # a throttle never falls silent
    assert sink.received - before <= 100 * KIB


@pytest.mark.parametrize("on_exceed", ["finding", "throttle"])
def test_fleet_that_only_downloads_raises_none(lab, on_exceed):
    """Even though its requests add up to more than the limit."""
    sandboxes = start(lab, bytes_per_minute="4KiB", on_exceed=on_exceed)
    url = "https://allowed.example.com/files/1MiB"
    for sandbox in sandboxes * 2:
        got = sandbox.curl("-H", "X-Padding: " + "a" * 2000, "-w", "%{size_download} ",
                           *["-o", "/dev/null", url] * 3)
        assert got.stdout.split() == [str(MIB)] * 3
    assert all(entry["hosts"][0]["window_bytes"] > 4 * KIB for entry in lab.status()["sandboxes"])
    assert findings_after_a_review(lab) == [] and lab.events("throttle") == []


@pytest.mark.parametrize("choice, raised", [({"include": [SINK]}, 1), ({"include": ["httpbin.org"]}, 0),
                                            ({"exclude": ["sink.*.com"]}, 0)], ids=["in", "not_in", "out"])
def test_include_and_exclude(lab, choice, raised):
    sink = lab.sink()
    write(start(lab, **choice), sink)
    assert len(findings_after_a_review(lab)) == raised
