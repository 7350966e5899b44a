# SPDX-License-Identifier: GPL-2.0-or-later
"""A sandbox that is taken out while it still polls is refused, and its node is not cut for that."""

import pytest

from lab import wait_until
from lab.client import echoes, offer
from lab.servers import SINK

ARMED = {"box1": {"on_trip": "cut"}}


def detach(lab):
    lab.configure(sandboxes={"agent-1": None})
    lab.start(nodes=ARMED)
    addresses = [word for address in lab.sandbox().address.values() for word in ("--address", address)]
    lab.egwd("attach", "agent-1", "--node", "box1", "--policy", lab.dir / "agent-1.yaml", *addresses)
    lab.egwd("detach", "agent-1")


def remove_and_reload(lab):
    lab.start(nodes=ARMED)
    lab.configure(sandboxes={"agent-1": None})
    lab.egwd("reload")


def change_address(lab):
    lab.start(nodes=ARMED)
    lab.configure(sandboxes={"agent-1": {"addresses": ["192.0.2.40"]}})
    lab.egwd("reload")


def remove_and_restart(lab):
    lab.start(nodes=ARMED)
    lab.configure(sandboxes={"agent-1": None})
    lab.daemon.restart()


@pytest.mark.parametrize("leave", [detach, remove_and_reload, change_address, remove_and_restart])
def test_poller_is_refused_without_a_trip(lab, leave):
    sink, intruder = lab.sink(echo=True), lab.add_sandbox(configured=False)
    leave(lab)
    for port, step in (9001, lab.daemon.restart), (9002, lambda: None):
        for family in 4, 6:
            offer(lab.sandbox(), SINK[family], port, timeout=0.1)
            lab.wait_event("flow", source=lab.sandbox().address[family], port=port,
                           reason_code="source_unknown")
        offer(lab.sandbox(), SINK[4], 9000, timeout=0.1)
        assert echoes(lab.sandbox("agent-2").connect("sink.example.com", 9000))
        step()
    assert {connection.peer for connection in sink.connections} == {lab.sandbox("agent-2").address[4]}
    assert lab.events("tripwire") == []

    offer(intruder, SINK[4], 9000, timeout=0.1)
    wait_until(lambda: lab.status("box1")["state"] == "cut", "an address that was nobody's to trip the wire")
