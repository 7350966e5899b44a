# SPDX-License-Identifier: GPL-2.0-or-later
"""Someone who is not on a node cannot get it cut."""

import pytest

from kube_fixture import kube_fixture  # noqa: F401
from lab import packets
from lab.client import offer
from lab.k3s import VXLAN_PORT
from lab.servers import SINK
from test_k3s import vxlan


def test_a_node_port_gets_no_node_cut(kube):
    """The rules are what kube-proxy puts on every node."""
    visitor = kube.add_sandbox(configured=False)
    sink = kube.sink(8080, host=kube.coredns)
    kube.node.nft(f"""table ip kube_proxy {{
        chain prerouting {{ type nat hook prerouting priority dstnat
            fib daddr type local tcp dport 30080 dnat to {kube.coredns.address[4]}:8080; }}
        chain postrouting {{ type nat hook postrouting priority srcnat; ct status dnat masquerade; }}
    }}""")
    kube.launch()
    offer(visitor, kube.node.address[4], 30080, timeout=0.2)
    kube.wait_event("flow", node="box1", port=8080, decision="deny")
    assert sink.connections == [] and kube.status("box1")["state"] == "connected"
    assert kube.events("tripwire") == []


@pytest.mark.parametrize("sender, state", [("internet", "connected"), ("node", "cut")])
def test_only_its_own_tunnel_packets_get_a_node_cut(kube, sender, state):
    kube.launch()
    inner = packets.tcp((kube.networks["box1"].address(2)[4], 40000), (SINK[4], 9000), packets.SYN)
    address = {"internet": "198.51.100.1", "node": kube.control.address[4]}[sender]
    getattr(kube, sender).connect(address, VXLAN_PORT, udp=True).send(vxlan(inner))
    kube.wait_event("tripwire", port=9000)
    assert kube.status("box1")["state"] == state
