# SPDX-License-Identifier: GPL-2.0-or-later
"""A subnet is one sandbox: all its addresses share one policy, budget, quarantine and share of the queues."""

import re

import pytest

from faults import ECHO, METERED, MIB, flood, frozen, limited
from lab import wait_until
from lab.client import echoes, offer
from lab.servers import SINK

SUBNETS = ["192.0.2.32/28", "2001:db8:5::/64"]
INSIDE = ["192.0.2.32", "192.0.2.47", "2001:db8:5::", "2001:db8:5:0:ffff:ffff:ffff:ffff"]
NEXT_SUBNETS = ["192.0.2.48/29", "2001:db8:5:1::/64"]
NEXT = ["192.0.2.48", "2001:db8:5:1::"]


def spread(lab):
    """agent-1's machine gets all those addresses."""
    agent = lab.sandbox()
    agent.ip(*(f"addr add {address} dev eth0" for address in INSIDE + NEXT))
    lab.node.ip(*(f"route add {address} dev agent-1" for address in INSIDE + NEXT))
    lab.control.ip(f"route add 2001:db8:5::/48 via {lab.node.address[6]}")
    lab.configure(limited(), hosts={"sink.example.com": list(SINK.values())},
                  sandboxes={"agent-1": {"addresses": SUBNETS}})
    return agent


def connect(agent, source, port=ECHO, timeout=20):
    return agent.connect(SINK[6 if ":" in source else 4], port, source=(source, 0), timeout=timeout)


def reaching(lab, sink, sources):
    """Those of the sources from which the sink hears, out of a short try each."""
    before = len(sink.connections)
    for source in sources:
        try:
            connect(lab.sandbox(), source, timeout=0.3).close()
        except OSError:
            pass
    return [connection.peer for connection in sink.connections[before:]]


def attach_next(lab):
    lab.egwd("attach", "next", "--node", "box1", "--policy", lab.dir / "agent-1.yaml",
             *(f"--address={subnet}" for subnet in NEXT_SUBNETS))


def test_one_budget_and_one_quarantine(lab):
    sink, echo, agent = lab.sink(), lab.sink(ECHO, echo=True), spread(lab)
    lab.start()
    assert reaching(lab, echo, NEXT) == []
    attach_next(lab)
    assert lab.status("agent-1")["addresses"] == SUBNETS
    socks = [connect(agent, source, METERED) for source in INSIDE]
    for sock in socks:
        sock.sendall(bytes(20_000))
    sink.wait_received(80_000)
    lab.egwd("reload")
    for sock in socks:
        sock.sendall(bytes(20_000))
    sink.wait_received(160_000)
    wait_until(lambda: "meter" in lab.control.nft("list map inet egwd meters_by_id"), "a lease")
    with frozen(lab):  # so the kernel does this by itself
        for sock in socks:
            sock.sendall(bytes(1000))
        sink.wait_received(164_000)
    for sock in socks:
        flood(sock, 400_000)
    wait_until(lambda: lab.status("agent-1")["state"] == "quarantined", "the quarantine")
    assert MIB / 2 < sink.settled() <= MIB

    for step in lambda: None, lab.daemon.restart:
        step()
        assert reaching(lab, echo, INSIDE) == []
        assert all(echoes(connect(agent, source)) for source in NEXT)
    lab.daemon.stop()
    lab.egwd("quarantine", "next")
    lab.egwd("release", "agent-1")
    assert re.findall(r"\S+/\d+", lab.control.nft("list set inet egwd quarantined6")) == NEXT_SUBNETS[1:]
    lab.daemon.start()
    assert all(echoes(connect(agent, source)) for source in INSIDE)
    assert reaching(lab, echo, NEXT) == []
    assert lab.events("rules_restored") == []


def test_lookups_and_the_queue_are_shared_and_nothing_comes_in(lab):
    echo, agent = lab.sink(ECHO, echo=True), spread(lab)
    inner = lab.sink(host=agent, addresses=INSIDE)
    agent.ip(f"route replace default via {lab.node.address[4]} dev eth0 onlink src {INSIDE[1]}")
    lab.start(hosts=None, nodes={"box1": {"on_trip": "cut"}})
    assert agent.resolve("sink.example.com", 4) and agent.resolve("sink.example.com", 6)
    assert all(echoes(connect(agent, source)) for source in INSIDE)
    assert lab.control.nft("list set inet egwd judge_rate_by_id").count("limit rate") == 1
    assert not any("limit rate" in lab.control.nft(f"list set inet egwd judge_rate{n}") for n in (4, 6))
    for address in INSIDE:
        offer(lab.internet, address, 9000, timeout=0.3)
    assert inner.connections == []

    attach_next(lab)
    lab.egwd("detach", "next")
    lab.configure(sandboxes={"agent-1": None})
    lab.daemon.restart()
    assert reaching(lab, echo, INSIDE + NEXT) == []
    lab.wait_event("flow", source=NEXT[1], reason_code="source_unknown")
    assert lab.events("tripwire") == [] and lab.events("rules_restored") == []


@pytest.mark.lab(sandboxes=1)
def test_on_a_shared_link(lab):
    echo, agent = lab.sink(ECHO, echo=True), spread(lab)
    lab.start(nodes={"box1": {"shared": True}})
    assert all(echoes(connect(agent, source)) for source in INSIDE)
    with frozen(lab):
        lab.control.nft("flush ruleset")
        assert reaching(lab, echo, INSIDE) == []
        assert all(echoes(connect(agent, source)) for source in NEXT)
    lab.wait_event("rules_restored")
    lab.egwd("cut", "box1")
    assert reaching(lab, echo, INSIDE) == []
    assert SUBNETS[0] in lab.control.nft("list set arp egwd cut4")


def test_subnet_is_known_only_on_its_own_link(lab):
    echo, agent = lab.sink(ECHO, echo=True), spread(lab)
    lab.add_node()
    lab.start(sandboxes={"agent-1": {"node": "box2"}})
    capture = lab.capture()
    assert reaching(lab, echo, INSIDE) == [] and capture.packets(ECHO) == []
    lab.configure(sandboxes={"agent-1": {"node": "box1"}})
    lab.egwd("reload")
    assert all(echoes(connect(agent, source)) for source in INSIDE)


@pytest.mark.lab(sandboxes=1, resolver="control")
def test_subnet_may_hold_the_control_node(lab):
    lab.sink(ECHO, echo=True)
    lab.sink(2222, echo=True, host=lab.control)
    visitors = [lab.internet.connect(address, 2222) for address in lab.control.address.values()]
    agent = lab.start(limited(), nodes={"box1": {"addresses": None}},
                      sandboxes={"agent-1": {"addresses": ["192.0.2.0/26", "2001:db8:1::/64"]}})
    assert all(echoes(agent.connect("sink.example.com", ECHO, family)) for family in (4, 6))
    lab.egwd("quarantine", "agent-1")
    lab.daemon.restart()
    assert lab.control.resolve("sink.example.com") and all(map(echoes, visitors))
