# SPDX-License-Identifier: GPL-2.0-or-later
"""Who may open a connection to whom, apart from a sandbox to the internet."""

import contextlib

import pytest

from lab import policy
from lab.client import echoes, offer
from lab.lab import CONTROL, CONTROL_WAN
from lab.servers import SINK


def test_node_reaches_only_its_control_ports(lab, family):
    allowed, other = lab.sink(6443, host=lab.control, echo=True), lab.sink(6444, host=lab.control)
    lab.start(nodes={"box1": {"control_ports": ["6443/tcp"]}})
    offer(lab.node, CONTROL[family], 6444)
    assert other.settled() == 0 and other.connections == []
    assert echoes(lab.node.connect(CONTROL[family], 6443))
    assert allowed.connections[0].peer == lab.node.address[family]


def test_control_port_is_not_allowed_beyond_the_control_node(lab, family):
    sink = lab.sink(6443)
    lab.start(nodes={"box1": {"control_ports": ["6443/tcp"]}})
    offer(lab.node, SINK[family], 6443)
    assert sink.settled() == 0 and sink.connections == []


def test_node_does_not_share_its_sandboxes_policy(lab, agent, family):
    sink = lab.sink()
    offer(lab.node, agent.resolve("sink.example.com", family)[0], 9000)
    assert sink.settled() == 0 and sink.connections == []


@pytest.mark.parametrize("side", [CONTROL, CONTROL_WAN], ids=["link", "uplink"])
def test_sandbox_does_not_reach_the_control_node(lab, family, side):
    sink = lab.sink(6443, host=lab.control, addresses=[side[family]])
    agent = lab.start(nodes={"box1": {"control_ports": ["6443/tcp"]}})
    offer(agent, side[family], 6443)
    assert sink.settled() == 0 and sink.connections == []
    lab.wait_event("flow", sandbox="agent-1", address=side[family], decision="deny")


@pytest.mark.lab(names={"rebound.example.com": CONTROL_WAN.values()})
def test_wildcard_name_does_not_lead_to_the_control_node(lab, family):
    sink = lab.sink(host=lab.control, addresses=CONTROL_WAN.values())
    offer(lab.start(policy("*.example.com:9000")), "rebound.example.com", 9000, family=family)
    assert sink.settled() == 0 and sink.connections == []


def test_unknown_source_gets_nothing_out(lab, family):
    stranger = lab.add_sandbox(configured=False)
    lab.start().resolve("sink.example.com", family)
    capture = lab.capture()
    offer(stranger, SINK[family], 9000)
    with contextlib.suppress(OSError):
        stranger.connect(lab.resolver[family], 53, udp=True).send(b"secret")
    assert capture.packets() == []
    assert lab.status()["counters"]["source_unknown"] > 0


@pytest.mark.parametrize("target", ["agent-1", "box1"])
def test_only_the_control_node_opens_connections_inward(lab, agent, family, target):
    host = (lab.sandboxes | lab.nodes)[target]
    sink = lab.sink(8080, host=host, echo=True)
    arrived = lab.capture(host)
    offer(lab.internet, host.address[family], 8080)
    assert sink.connections == [] and arrived.packets(8080) == []
    assert echoes(lab.control.connect(host.address[family], 8080))


def test_interfaces_that_are_not_named_are_left_alone(lab, family):
    office = lab.add_node()
    lab.start(nodes={office.name: None})
    assert office.curl(f"-{family}", "https://elsewhere.example.com/").stdout.startswith("hello")
    assert lab.control.curl(f"-{family}", "https://elsewhere.example.com/").stdout.startswith("hello")
    lab.sink(8080, host=office, echo=True)
    assert echoes(lab.internet.connect(office.address[family], 8080))
