# SPDX-License-Identifier: GPL-2.0-or-later
"""Sandboxes on a local bridge, and those that `egwd attach` adds."""

import contextlib

import pytest

from lab import budget, policy
from lab.client import echoes, exchange, offer
from lab.k3s import NO_BR_NETFILTER, K3sLab, has_br_netfilter
from lab.servers import SINK

pytestmark = pytest.mark.skipif(not has_br_netfilter(), reason=NO_BR_NETFILTER)

BUDGETED = policy("sink.example.com:9000", budget("sink.example.com", bytes_per_hour="256KiB"))


@pytest.fixture
def lab(make_lab):
    return make_lab(kind=K3sLab)


def attach(lab, name, host, rules=BUDGETED, where=("--interface", "cni0"), check=True):
    addresses = [word for address in host.address.values() for word in ("--address", address)]
    return lab.egwd("attach", name, *where, *addresses, "--policy", lab.write_policy("attached", rules),
                    check=check)


def works(host, family=4):
    return echoes(host.connect("sink.example.com", 9000, family), b"\0ping")


def gets_nothing_out(lab, host):
    capture = lab.capture()
    for address in SINK.values():
        offer(host, address, 9000, timeout=0.2)
    with contextlib.suppress(Exception):
        host.query("sink.example.com", timeout=0.2)
    return capture.packets(9000) + capture.packets(53) == []


def test_unknown_pod_waits_until_it_is_attached(lab, family):
    lab.sink(echo=True)
    lab.start(nodes={"box1": {"on_trip": "cut"}})
    pod = lab.add_pod("pod")
    assert gets_nothing_out(lab, pod) and lab.cluster_dns.queries() == []
    lab.wait_event("flow", interface="cni0", reason_code="source_unknown")
    attach(lab, "job", pod)
    assert works(pod, family) and lab.events("tripwire") == []
    lab.wait_event("flow", sandbox="job", decision="allow")


def test_exempt_pod_is_left_alone_until_that_ends(lab, family):
    sink = lab.sink(echo=True)
    pod = lab.add_pod("gateway", exempt=True)
    lab.start()
    sock = pod.connect(SINK[family], 9000)
    assert echoes(sock, b"before") and lab.events("flow") == []
    lab.configure(bridges={"cni0": {"exempt": [*lab.coredns.address.values()]}})
    lab.egwd("reload")
    sock.sendall(b"after")
    assert sink.settled(0.2) == len(b"before") and gets_nothing_out(lab, pod)


def test_exempt_address_is_worth_nothing_on_a_link(lab, family):
    lab.start()
    address, capture = lab.coredns.address[family], lab.capture()
    lab.node.ip(f"addr add {address} dev eth0")
    with contextlib.suppress(OSError):
        lab.node.connect(SINK[family], 9000, timeout=0.2, source=(address, 0))
    assert capture.packets(9000) == []
    lab.wait_event("tripwire", node="box1", source=address)


def test_sandbox_reaches_no_neighbour_on_the_bridge(lab, family):
    one, two = (lab.add_pod(f"agent-{n}", configured=True) for n in (1, 2))
    sinks = [lab.sink(host=host, echo=True) for host in (two, lab.coredns)]
    lab.start()
    for host in two, lab.coredns:
        offer(one, host.address[family], 9000, timeout=0.2)
    assert sinks[0].connections + sinks[1].connections == []
    assert all(echoes(host.connect(two.address[family], 9000)) for host in (lab.control, lab.coredns))


def test_operator_is_warned_when_the_bridge_bypasses_netfilter(lab):
    lab.start()
    lab.daemon.stop()
    assert "br_netfilter" not in lab.daemon.stderr
    lab.control.sysctl("net.bridge.bridge-nf-call-iptables", 0)
    lab.daemon.start()
    lab.daemon.stop()
    assert "br_netfilter" in lab.daemon.stderr


@pytest.mark.parametrize("reboot", [False, True], ids=["crash", "reboot"])
def test_attach_and_detach_last(lab, reboot):
    def restart():
        lab.daemon.kill()
        if reboot:
            lab.control.nft("delete table inet egwd")
            lab.egwd("close")
            assert gets_nothing_out(lab, pod)
        lab.daemon.start()

    sink, pod = lab.sink(echo=True), lab.add_pod("pod")
    lab.start()
    attach(lab, "job", pod, policy("sink.example.com:9000"))
    (lab.dir / "attached.yaml").unlink()
    restart()
    assert "job: cannot read" in lab.egwd("reload", check=False).stderr
    sock = pod.connect("sink.example.com", 9000)
    assert echoes(sock, b"before")
    lab.egwd("detach", "job")
    with contextlib.suppress(OSError):
        sock.sendall(b"after")
    assert sink.settled(0.2) == len(b"before")
    restart()
    assert gets_nothing_out(lab, pod) and lab.status()["sandboxes"] == []


def test_reused_address_inherits_nothing_and_a_name_keeps_everything(lab):
    sink, first = lab.sink(), lab.add_pod("first")
    lab.start()
    attach(lab, "first", first)
    offer(first, "sink.example.com", 9000, bytes(1 << 20))
    lab.wait_event("quarantine", sandbox="first")
    lab.egwd("detach", "first")
    lab.remove_pod("first")
    spent = sink.settled(0.2)

    second = lab.add_pod("second", address=first.address)
    attach(lab, "second", second)
    with pytest.raises(ConnectionRefusedError):
        second.connect(SINK[4], 9000)
    offer(second, "sink.example.com", 9000, bytes(100_000))
    sink.wait_received(spent + 100_000)

    moved = lab.add_pod("moved")
    attach(lab, "first", moved)
    assert gets_nothing_out(lab, moved)
    assert [lab.status(name)["state"] for name in ("first", "second")] == ["quarantined", "active"]


def test_new_holder_of_an_address_does_not_get_its_connections(lab):
    sink, pod = lab.sink(echo=True), lab.add_pod("pod")
    lab.start()
    attach(lab, "first", pod)
    sock = pod.connect("sink.example.com", 9000)
    assert echoes(sock, b"before")
    lab.egwd("detach", "first")
    attach(lab, "second", pod)
    assert exchange(sock, b"after") == b"" and sink.received == len(b"before")


def test_sandbox_attached_to_a_node_shares_its_cut(lab):
    lab.sink(echo=True)
    host = lab.add_sandbox(configured=False)
    lab.start()
    attach(lab, "job", host, where=("--node", "box1"))
    assert works(host)
    lab.egwd("cut", "box1")
    assert gets_nothing_out(lab, host)


def test_faulty_requests_change_nothing(lab):
    lab.sink(echo=True)
    agent, pod = lab.add_pod("agent-1", configured=True), lab.add_pod("pod")
    lab.start()
    for result in [attach(lab, "job", agent, check=False), attach(lab, "job", lab.coredns, check=False),
                   attach(lab, "agent-1", pod, check=False), attach(lab, 'a" }', pod, check=False),
                   attach(lab, "job", pod, "network_policies: [", check=False),
                   attach(lab, "job", pod, where=("--node", "box9"), check=False),
                   attach(lab, "job", pod, where=("--interface", "wan0"), check=False)]:
        assert result.returncode == 2 and "fix:" in result.stderr, result
    assert lab.egwd("detach", "agent-1", check=False).returncode == 1
    assert gets_nothing_out(lab, pod) and works(agent)
