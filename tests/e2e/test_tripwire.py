# SPDX-License-Identifier: GPL-2.0-or-later
"""What trips the wire and what does not, and what a node may do itself."""

import contextlib
import socket

import dns.rcode
import pytest

from lab import ROOT, budget, packets, policy, wait_until
from lab.client import echoes, exchange, hello, offer
from lab.lab import CONTROL
from lab.servers import ELSEWHERE, RESOLVER, SINK, WEB

MIB = 1 << 20


def arm(lab, node_policy=None, **keys):
    """Starts egwd with box1 on the default, `on_trip: cut`."""
    if node_policy:
        keys["policy"] = lab.write_policy("box1", node_policy).name
    return lab.start(nodes={"box1": {"on_trip": None, **keys}})


def datagram(host, address, port, payload=b"secret", source_port=40000):
    packets.send(host, packets.udp((host.address[6 if ":" in address else 4], source_port), (address, port),
                                   payload))


def icmp_echo(host, family):
    if family == 6:
        return packets.transport(host.address[6], SINK[6], socket.IPPROTO_ICMPV6, b"\x80\0", bytes(4))
    return packets.ip(host.address[4], SINK[4], socket.IPPROTO_ICMP, b"\x08\0\xf7\xff" + bytes(4))


def assert_untripped(lab):
    """The queue keeps its order, so once this is answered, all before it has been judged."""
    answer = lab.sandbox("agent-2").curl("https://allowed.example.com/", check=False, timeout=5)
    assert lab.events("tripwire") == [] and answer.stdout.startswith("hello")
    assert lab.status("box1")["state"] == "connected"


def assert_cut(lab, node="box1"):
    event = lab.wait_event("cut", node=node)
    sink = lab.sink(10250, host=lab.nodes[node])
    offer(lab.control, lab.nodes[node].address[4], 10250, timeout=0.2)
    assert sink.connections == [] and lab.status(node)["state"] == "cut"
    return event


@pytest.mark.parametrize("protocol", ["tcp", "udp"])
@pytest.mark.parametrize("target", [SINK, CONTROL], ids=["beyond", "control_node"])
@pytest.mark.parametrize("unknown", [False, True], ids=["node", "unknown_source"])
def test_unlisted_flow_is_refused_and_cuts(lab, unknown, target, protocol, family):
    host = lab.add_sandbox(configured=False) if unknown else lab.node
    far = (lab.internet if target is SINK else lab.control).open_socket(
        packets.family_of(target[family]), socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM)
    far.bind((target[family], 9000))
    far.settimeout(0.1)
    if protocol == "tcp":
        far.listen()
    arm(lab)
    if protocol == "tcp":
        offer(host, target[family], 9000, timeout=0.2)
    else:
        datagram(host, target[family], 9000)
    with pytest.raises(TimeoutError):
        far.accept() if protocol == "tcp" else far.recv(100)
    lab.wait_event("tripwire", node="box1", source=host.address[family], address=target[family], port=9000,
                   protocol=protocol)
    cut = assert_cut(lab)
    assert cut["by"] == "tripwire" and f"{target[family]} port 9000" in cut["reason"]


def test_trip_is_kept_over_a_crash_and_armed_again_by_a_restore(lab):
    arm(lab)
    offer(lab.node, SINK[4], 9000)
    lab.wait_event("cut")
    lab.daemon.kill()
    lab.daemon.start()
    assert_cut(lab)
    lab.egwd("restore", "box1")
    assert lab.sandbox().curl("https://allowed.example.com/").stdout.startswith("hello")
    offer(lab.node, SINK[4], 9000)
    wait_until(lambda: len(lab.events("cut")) == 2, "a second cut")


def test_burst_makes_one_cut(lab):
    arm(lab)
    packets.send(lab.node, *(packets.tcp((lab.node.address[4], 40000), (SINK[4], port), packets.SYN)
                             for port in range(1000, 1100)))
    assert_cut(lab)
    assert len(lab.events("tripwire")) == len(lab.events("cut")) == 1


def test_finding_refuses_and_reports_but_does_not_cut(lab, agent):
    sink = lab.sink()
    offer(lab.node, SINK[4], 9000)
    assert sink.connections == []
    lab.wait_event("tripwire", node="box1", port=9000)
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello") and lab.events("cut") == []


def test_flood_of_refusals_does_not_hide_a_finding(lab, agent):
    noise = [icmp_echo(lab.node, 4)] * 400
    packets.send(lab.node, *noise, packets.tcp((lab.node.address[4], 40000), (SINK[4], 9000), packets.SYN))
    lab.wait_event("tripwire", node="box1", port=9000)


def test_sandboxs_refusals_do_not_trip(lab, family):
    agent = arm(lab)
    for address in SINK[family], CONTROL[family]:
        offer(agent, address, 9001)
        datagram(agent, address, 443)
    exchange(agent.connect("allowed.example.com", 443, family), hello("unlisted.example.com"))
    assert_untripped(lab)
    assert len(lab.events("flow", sandbox="agent-1", decision="deny")) == 5


@pytest.mark.parametrize("unknown", [False, True], ids=["node", "unknown_source"])
def test_housekeeping_is_refused_but_does_not_trip(lab, unknown, family):
    host = lab.add_sandbox(configured=False) if unknown else lab.node
    arm(lab)
    capture = lab.capture()
    for port in 53, 123, 67, 547:
        datagram(host, SINK[family], port)
    datagram(host, RESOLVER[family], 53)
    for port in 53, 853:
        offer(host, SINK[family], port, timeout=0.1)
    packets.send(host, icmp_echo(host, family))
    wait_until(lambda: lab.events("flow", protocol="icmp"), "the last of them to be judged")
    assert capture.packets() == []
    assert_untripped(lab)


def test_nodes_unlisted_lookup_does_not_trip(lab):
    arm(lab)
    assert lab.node.query("elsewhere.example.com").rcode() == dns.rcode.NXDOMAIN
    with pytest.raises(ConnectionRefusedError):  # with no host of its own, it has no account for a handshake
        lab.node.query("elsewhere.example.com", tcp=True)
    assert lab.dns.queries() == []
    assert_untripped(lab)


def test_multicast_and_broadcast_do_not_trip(lab):
    arm(lab)
    for address, port in [("224.0.0.251", 5353), ("239.255.255.250", 1900), ("255.255.255.255", 67),
                          ("192.0.2.7", 137), ("ff02::fb", 5353), ("ff02::1:2", 547), ("ff02::1", 9000)]:
        sock = lab.node.open_socket(packets.family_of(address), socket.SOCK_DGRAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        sock.sendto(b"anyone?", (address, port))
    assert_untripped(lab)


@pytest.mark.parametrize("unknown", [False, True], ids=["node", "unknown_source"])
def test_late_packets_of_old_flows_do_not_trip(lab, unknown, family):
    host = lab.add_sandbox(configured=False) if unknown else lab.node
    sink = lab.sink(echo=True)
    old = host.connect(SINK[family], 9000)
    assert echoes(old, b"before")
    arm(lab)
    old.sendall(b"after")
    for flags in packets.ACK, packets.FIN | packets.ACK, packets.RST, packets.SYN | packets.ACK:
        source = host.address[family], 40000 + flags
        packets.send(host, packets.tcp(source, (SINK[family], 443), flags, 1, 1))
    datagram(host, CONTROL[family], 50000, b"a slow answer", source_port=161)
    assert sink.settled(0.2) == len(b"before")
    assert_untripped(lab)


def test_allowed_traffic_does_not_trip(lab, family):
    lab.sink(6443, echo=True, host=lab.control)
    lab.sink(10250, echo=True, host=lab.node)
    arm(lab, policy("allowed.example.com:443"), control_ports=[6443])
    assert echoes(lab.node.connect(CONTROL[family], 6443))
    assert echoes(lab.control.connect(lab.node.address[family], 10250))
    assert lab.node.curl(f"-{family}", "https://allowed.example.com/").stdout.startswith("hello")
    assert_untripped(lab)


@pytest.mark.parametrize("port, name, reason", [(443, "unlisted.example.com", "host_not_allowed"),
                                                (443, "", "name_missing"), (80, "", "port_not_allowed")])
def test_node_that_strays_from_its_policy_trips(lab, port, name, reason):
    arm(lab, policy("allowed.example.com:443"))
    capture = lab.capture()
    offer(lab.node, "allowed.example.com", port, hello(name))
    lab.wait_event("tripwire", node="box1", address=WEB[4], reason_code=reason)
    assert capture.payload() == b""
    assert_cut(lab)


def test_node_over_a_throttling_budget_does_not_trip(lab):
    sink = lab.sink()
    arm(lab, policy("sink.example.com:9000",
                    budget("sink.example.com", connections_per_minute=2, on_exceed="throttle")))
    for _ in range(4):
        offer(lab.node, "sink.example.com", 9000, b"\0data")
    assert sink.settled(at_least=10) == 10
    assert_untripped(lab)


@pytest.mark.parametrize("by_name", [True, False], ids=["name", "address"])
def test_udp_list(lab, family, by_name):
    literal = SINK[4] if family == 4 else f"[{SINK[6]}]"
    server = lab.internet.open_socket(packets.family_of(SINK[family]), socket.SOCK_DGRAM)
    server.bind((SINK[family], 4123))
    agent = arm(lab, udp=[f"{'sink.example.com' if by_name else literal}:4123"])
    client = lab.node.connect("sink.example.com" if by_name else SINK[family], 4123, family, udp=True)
    for question in b"what time is it?", b"and now?":
        client.send(question)
        heard, peer = server.recvfrom(100)
        server.sendto(b"late", peer)
        assert (heard, client.recv(100)) == (question, b"late")
    assert_untripped(lab)

    capture = lab.capture()
    datagram(agent, SINK[family], 4123)
    datagram(lab.node, ELSEWHERE[family], 4123)
    assert_cut(lab)
    assert capture.packets(4123) == []


def test_k3s_node_policy_lets_images_in(make_lab):
    registries = ["registry-1.docker.io", "auth.docker.io", "production.cloudfront.docker.com", "ghcr.io",
                  "pkg-containers.githubusercontent.com"]
    lab = make_lab(names=dict.fromkeys(registries, [WEB[4]]))
    arm(lab, ROOT / "policy/k3s-node.yaml")
    for name in registries:
        pulled = lab.node.curl("-o", "/dev/null", "-w", "%{size_download}", f"https://{name}/files/64MiB")
        assert int(pulled.stdout) == 64 * MIB
    assert_untripped(lab)


def upload(host, size):
    with contextlib.suppress(OSError):
        host.connect("sink.example.com", 9000, timeout=2).sendall(bytes(size))


def test_node_budget_covers_all_its_sandboxes_and_cuts(lab):
    sink, elsewhere = lab.sink(), lab.add_sandbox(lab.add_node())
    agent = arm(lab, budget={"bytes_per_hour": "1MiB"})
    upload(agent, 400_000)
    sink.wait_received(400_000)
    lab.egwd("release", "agent-1")
    upload(lab.sandbox("agent-2"), 8 * MIB)
    assert 400_000 < sink.settled() <= MIB
    assert assert_cut(lab)["reason_code"] == "egress_budget_exceeded"

    for host in elsewhere, agent:
        before = sink.received
        upload(host, 400_000)
        sink.wait_received(before + 400_000)
        lab.egwd("restore", "box1")


def test_node_budget_stays_spent_over_a_restart_and_with_keep_spent(lab):
    sink = lab.sink()
    agent = arm(lab, budget={"bytes_total": "1MiB"})
    upload(agent, 8 * MIB)
    assert_cut(lab)
    lab.daemon.restart()
    lab.egwd("restore", "box1", "--keep-spent")
    upload(lab.sandbox("agent-2"), 8 * MIB)
    assert 0 < sink.settled() <= MIB
    wait_until(lambda: len(lab.events("cut")) == 2, "a second cut")


def test_node_budget_can_throttle_instead(lab):
    sink = lab.sink()
    arm(lab, budget={"bytes_total": "1MiB", "on_exceed": "throttle"})
    for host in lab.sandboxes.values():
        upload(host, MIB)
    assert 0 < sink.settled() <= MIB
    lab.wait_event("throttle", node="box1")
    assert lab.events("cut") == []


@pytest.mark.parametrize("where", [{"nodes": {"box1": {"on_quarantine": "cut"}}},
                                   {"sandboxes": {"agent-1": {"on_quarantine": "cut"}}}],
                         ids=["node", "sandbox"])
def test_quarantine_escalates_to_a_cut(lab, where):
    lab.sink()
    agent = lab.start(policy("sink.example.com:9000", budget("sink.example.com", bytes_per_minute="64KiB")),
                      **where)
    upload(agent, MIB)
    assert "agent-1 was quarantined" in assert_cut(lab)["reason"]
    lab.egwd("restore", "box1")
    lab.daemon.restart()
    assert (lab.status("agent-1")["state"], lab.status("box1")["state"]) == ("quarantined", "connected")


def test_sandbox_can_opt_out_of_escalation(lab):
    lab.start(nodes={"box1": {"on_quarantine": "cut"}}, sandboxes={"agent-1": {"on_quarantine": "none"}})
    lab.egwd("quarantine", "agent-1")
    assert_untripped(lab)
    lab.egwd("quarantine", "agent-2")
    assert_cut(lab)
