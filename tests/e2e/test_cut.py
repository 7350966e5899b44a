# SPDX-License-Identifier: GPL-2.0-or-later
"""The cut, on a dedicated link and on a shared one, and the refusal to lock the operator out."""

import contextlib
import json
import select
import signal
import socket
import time

import pytest

from lab import packets, wait_until
from lab.client import echoes, exchange, offer
from lab.lab import CONTROL
from lab.servers import SINK

PORT = 7000
ETH_P_ARP, ETH_P_EXPERIMENT = 0x0806, 0x88B5
EVERYONE = b"\xff" * 6
KINDS = "ipv4", "ipv6", "link-local", "arp", "other"
EVERYTHING = {f"{kind} {way}" for kind in KINDS for way in ("in", "out")}


def mac_of(host, interface):
    return json.loads(host.run("ip", "-json", "link", "show", interface).stdout)[0]["address"]


class Probe:
    """Sends one frame of each kind each way over sb0, and tells which the far side's stack took."""

    def __init__(self, lab, link="sb0"):
        self.lab, self.link, control, node = lab, link, lab.control, lab.node
        macs = mac_of(control, link), mac_of(node, "eth0")
        self.control_mac, self.node_mac = (bytes.fromhex(mac.replace(":", "")) for mac in macs)
        control.ip(*(f"neigh replace {each} lladdr {macs[1]} dev {link}" for each in node.address.values()))
        self.raw = {}
        for host, interface in (control, link), (node, "eth0"):
            self.raw[host] = host.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM)
            self.raw[host].bind((interface, ETH_P_EXPERIMENT))
        self.listeners = {"other in": self.raw[control]}
        for family, address in CONTROL.items():
            self.listeners[f"ipv{family} in"] = sock = self.udp(control, address)
            sock.bind((address, PORT))

    @staticmethod
    def udp(host, address):
        return host.open_socket(packets.family_of(address), socket.SOCK_DGRAM)

    def close(self):
        for sock in self.listeners.values():
            sock.close()

    def send_in(self):
        node = self.lab.node
        solicitation = packets.transport("fe80::6", CONTROL[6], socket.IPPROTO_ICMPV6, b"\x87\0",
                                         bytes(4) + packets.packed(CONTROL[6]) + b"\1\1" + self.node_mac)
        for kind, body in [
            (packets.ETH_P_IP, packets.udp((node.address[4], PORT), (CONTROL[4], PORT), b"probe")),
            (packets.ETH_P_IPV6, packets.udp((node.address[6], PORT), (CONTROL[6], PORT), b"probe")),
            (packets.ETH_P_IPV6, solicitation[:7] + b"\xff" + solicitation[8:]),
            (ETH_P_ARP, b"\0\1\x08\0\6\4\0\1" + self.node_mac + packets.packed("192.0.2.6") + bytes(6) +
             packets.packed(CONTROL[4])),
            (ETH_P_EXPERIMENT, b"probe"),
        ]:
            self.raw[node].sendto(body, ("eth0", kind, 0, 0, self.control_mac))

    def send_out(self):
        control = self.lab.control
        with control.inside():
            on_link = ("ff02::1", PORT, 0, socket.if_nametoindex(self.link))
        # Nobody has 192.0.2.5, so it takes an ARP request.
        for to in on_link, ("192.0.2.5", PORT), *((each, PORT) for each in self.lab.node.address.values()):
            with contextlib.suppress(OSError), self.udp(control, to[0]) as sock:
                sock.sendto(b"probe", to)
        with contextlib.suppress(OSError):
            self.raw[control].sendto(b"probe", (self.link, ETH_P_EXPERIMENT, 0, 0, EVERYONE))

    @contextlib.contextmanager
    def watching(self):
        """Gives a set, and on leaving fills it with what crossed meanwhile."""
        control, crossed = self.lab.control, set()
        control.ip(f"neigh flush dev {self.link}")
        capture = self.lab.capture(self.lab.node)
        yield crossed
        time.sleep(0.1)
        for name, sock in self.listeners.items():
            while select.select([sock], [], [], 0)[0]:
                sock.recv(100)
                crossed.add(name)
        neighbours = control.run("ip", "neigh", "show", "dev", self.link).stdout
        senders = {"arp in": "192.0.2.6", "link-local in": "fe80::6"}
        crossed |= {name for name, sender in senders.items() if f"{sender} lladdr" in neighbours}
        for kind, body in capture.frames():
            name = {packets.ETH_P_IP: "ipv4", packets.ETH_P_IPV6: "ipv6", ETH_P_ARP: "arp"}.get(kind, "other")
            crossed.add("link-local out" if name == "ipv6" and body[24] >= 0xfe else f"{name} out")
        capture.close()

    def crossings(self):
        with self.watching() as crossed:
            self.send_in()
            self.send_out()
        return crossed


@pytest.fixture
def probe(lab):
    lab.start(nodes={"box1": {"control_ports": [f"{PORT}/udp"]}})
    return Probe(lab)


def flush(lab):
    lab.control.nft("flush ruleset")


def test_nothing_crosses_until_the_restore(lab, probe):
    assert probe.crossings() == EVERYTHING
    lab.egwd("cut", "box1", "--reason", "drill")
    assert probe.crossings() == set()
    event, status = lab.wait_event("cut", node="box1", reason="drill"), lab.status("box1")
    assert (status["state"], status["by"]) == ("cut", event["by"]) and lab.status("agent-1")["node_cut"]

    lab.egwd("restore", "box1", "--reason", "over")
    assert probe.crossings() == EVERYTHING
    assert lab.sandbox().curl("https://allowed.example.com/").stdout.startswith("hello")
    lab.wait_event("restore", node="box1", reason="over")
    assert lab.status("box1")["state"] == "connected"


@pytest.mark.parametrize("masquerade", [False, True], ids=["routed", "masquerade"])
def test_open_connections_stop_in_both_directions(make_lab, masquerade, family):
    lab = make_lab(masquerade=masquerade)
    far, api = lab.sink(echo=True), lab.sink(6443, echo=True, host=lab.control)
    kubelet = lab.sink(10250, echo=True, host=lab.node)
    agent = lab.start(nodes={"box1": {"control_ports": [6443]}})
    clients = [agent.connect("sink.example.com", 9000, family), lab.node.connect(CONTROL[family], 6443),
               lab.control.connect(lab.node.address[family], 10250)]
    assert all(echoes(sock, b"before") for sock in clients)
    lab.egwd("cut", "box1")
    at_node = lab.capture(lab.node)
    # A socket reports a reset once, to whichever of the sender and the sink's reader asks first.
    server, told_of_reset = far.connections[0], []
    for sock in clients + [sink.connections[0].sock for sink in (far, api, kubelet)]:
        with contextlib.suppress(OSError):
            try:
                sock.sendall(b"after")
            except ConnectionResetError:
                told_of_reset.append(sock)
    assert [sink.settled(0.2) for sink in (far, api, kubelet)] == [len(b"before")] * 3
    assert at_node.frames() == []
    wait_until(lambda: server.ended == "reset" or server.sock in told_of_reset, "the server's reset")

    lab.egwd("restore", "box1")
    assert exchange(clients[0], b"later") == b"" and far.received == len(b"before")
    assert lab.events("tripwire") == []


def test_other_nodes_go_on(lab, family):
    neighbour = lab.add_sandbox(lab.add_node())
    sink = lab.sink(echo=True)
    agent = lab.start()
    agent.resolve("sink.example.com", family)
    sock = neighbour.connect("sink.example.com", 9000, family)
    assert echoes(sock)
    lab.egwd("cut", "box1")
    offer(agent, SINK[family], 9000, timeout=0.3)
    assert echoes(sock) and echoes(neighbour.connect("sink.example.com", 9000, family))
    assert {connection.peer for connection in sink.connections} == {neighbour.address[family]}


def test_cut_holds_over_a_crash_a_restart_and_a_reload(lab, probe):
    lab.egwd("cut", "box1", "--reason", "drill")
    for step in lab.daemon.kill, lab.daemon.start, lambda: lab.egwd("reload"), lab.daemon.stop:
        step()
        assert probe.crossings() == set()
    lab.daemon.start()
    assert lab.status("box1")["reason"] == "drill" and len(lab.events("cut")) == 1


def test_nothing_crosses_before_the_daemon_notices_a_flush(lab, probe):
    lab.egwd("cut", "box1")
    lab.daemon.signal(signal.SIGSTOP)
    flush(lab)
    assert probe.crossings() == set()
    lab.daemon.signal(signal.SIGCONT)
    lab.wait_event("rules_restored")
    lab.daemon.kill()
    assert probe.crossings() == set()


@pytest.mark.parametrize("damage", ["flush ruleset", "delete table netdev egwd", "delete table arp egwd",
                                    "flush set inet egwd cut_links"])
def test_damaged_cut_is_put_back(lab, probe, damage):
    lab.egwd("cut", "box1")
    lab.control.nft(damage)
    lab.wait_event("rules_restored")
    lab.daemon.kill()
    assert probe.crossings() == set() and lab.ruleset().count('"sb0" comment "box1"') == 3
    lab.daemon.start()
    lab.egwd("restore", "box1")
    assert probe.crossings() == EVERYTHING


@pytest.mark.parametrize("fault", ["", "agent-1.yaml", "egwd.yaml"])
def test_cut_holds_over_a_reboot(lab, probe, fault):
    lab.egwd("cut", "box1")
    lab.daemon.kill()
    flush(lab)
    assert probe.crossings() == EVERYTHING
    if fault:
        with (lab.dir / fault).open("a") as file:
            file.write("version: 2\nbudgets: 1\n")
    assert lab.egwd("close", check=False).returncode == (2 if fault == "egwd.yaml" else 0)
    assert probe.crossings() == set()
    if not fault:
        lab.daemon.start()
        assert probe.crossings() == set() and lab.status("box1")["state"] == "cut"


def configure_link(lab, link="sb0"):
    lab.control.ip(f"link set {link} up", f"addr replace {CONTROL[4]}/29 dev {link}",
                   f"addr replace {CONTROL[6]}/125 dev {link}")
    wait_until(lambda: "fe80" in lab.control.run("ip", "addr", "show", link).stdout, f"{link} to come up")


def replace_link(lab):
    lab.control.ip("link del sb0")
    lab.control.link("sb0", lab.node, "eth0")
    configure_link(lab)


def lend_link(lab):
    """It comes back with the index that it had."""
    lab.control.ip(f"link set sb0 netns {lab.internet.pid}")
    lab.internet.ip(f"link set sb0 netns {lab.control.pid}")
    configure_link(lab)


@pytest.mark.parametrize("change", [replace_link, lend_link])
def test_cut_holds_when_the_interface_comes_back(lab, probe, change):
    lab.egwd("cut", "box1")
    probe.close()
    lab.daemon.signal(signal.SIGSTOP)
    change(lab)
    probe = Probe(lab)
    assert probe.crossings() <= {"other in", "other out"}
    lab.daemon.signal(signal.SIGCONT)
    wait_until(lambda: not probe.crossings(), "other frames to be stopped too")
    lab.egwd("restore", "box1")
    assert probe.crossings() == EVERYTHING


def test_cut_holds_when_the_interface_is_renamed(lab, probe):
    lab.egwd("cut", "box1")
    probe.close()
    lab.daemon.kill()
    lab.control.ip("link set sb0 down", "link set sb0 name other0")
    configure_link(lab, "other0")
    probe = Probe(lab, "other0")
    assert probe.crossings() <= {"other in", "other out"}
    lab.daemon.start()
    assert probe.crossings() == set()
    lab.configure(nodes={"box1": {"interface": "other0"}})
    lab.egwd("reload")
    assert probe.crossings() == set()
    lab.egwd("restore", "box1")
    assert probe.crossings() == EVERYTHING


def test_node_can_be_cut_while_its_interface_is_missing(lab):
    lab.start(nodes={"box1": {"control_ports": [f"{PORT}/udp"]}})
    lab.control.ip("link del sb0")
    lab.egwd("cut", "box1")
    lab.control.link("sb0", lab.node, "eth0")
    configure_link(lab)
    probe = Probe(lab)
    wait_until(lambda: not probe.crossings(), "every frame to be stopped")
    assert lab.events("rules_restored") == []


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_cut_and_restore_with_the_daemon_down(lab, probe, end):
    getattr(lab.daemon, end)()
    assert "not running" in lab.egwd("cut", "box1", "--reason", "by hand").stderr
    assert probe.crossings() == set()
    assert "by hand" in lab.egwd("report", "box1").stdout
    lab.daemon.start()
    assert probe.crossings() == set() and lab.status("box1")["reason"] == "by hand"

    getattr(lab.daemon, end)()
    lab.egwd("restore", "box1")
    assert probe.crossings() == EVERYTHING
    lab.daemon.start()
    assert lab.sandbox().curl("https://allowed.example.com/").stdout.startswith("hello")


@pytest.mark.parametrize("flushed", [False, True], ids=["rules_loaded", "rules_gone"])
def test_cut_works_when_a_faulty_policy_keeps_the_daemon_down(lab, probe, flushed):
    lab.daemon.stop()
    good = (lab.dir / "agent-1.yaml").read_text()
    lab.write_policy("agent-1", "network_policies: [")
    if flushed:
        flush(lab)
    lab.egwd("cut", "box1")
    assert probe.crossings() == set()
    lab.write_policy("agent-1", good)
    lab.daemon.start()
    assert lab.status("box1")["state"] == "cut"


def test_cut_with_the_daemon_down_spares_other_nodes_connections(lab):
    neighbour = lab.add_sandbox(lab.add_node())
    lab.sink(echo=True)
    lab.start()
    sock = neighbour.connect("sink.example.com", 9000)
    assert echoes(sock)
    lab.daemon.stop()
    lab.egwd("cut", "box1")
    assert echoes(sock)


def test_restore_leaves_a_quarantine_and_release_leaves_a_cut(lab, agent):
    sink = lab.sink()
    agent.resolve("sink.example.com")
    for commands in ("quarantine agent-1", "cut box1", "restore box1"), ("cut box1", "release agent-1"):
        for command in commands:
            lab.egwd(*command.split())
        offer(agent, SINK[4], 9000, timeout=0.3)
        assert sink.connections == []


@pytest.mark.parametrize("command, name, status, hint", [
    ("cut", "box9", 1, "no node named"), ("restore", "box9", 1, "no node named"),
    ("cut", "agent-1", 2, "egwd quarantine"), ("quarantine", "box1", 2, "egwd cut")])
def test_wrong_name_changes_nothing(lab, agent, command, name, status, hint):
    result = lab.egwd(command, name, check=False)
    assert result.returncode == status and hint in result.stderr
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")


@pytest.fixture
def peers(lab):
    """box1's link becomes a switch, with a second node and a laptop that egwd is not told about."""
    switch = lab.add_host("switch", {})
    switch.ip("link add br0 type bridge mcast_snooping 0", "link set br0 up")
    lab.control.ip("link del sb0")
    hosts = [lab.node] + [lab.add_host(name, {4: f"192.0.2.{n}", 6: f"2001:db8:1::{n}"})
                          for n, name in [(3, "box2"), (4, "laptop")]]
    switch.link("uplink", lab.control, "sb0")
    switch.ip("link set uplink master br0")
    configure_link(lab)
    for host in hosts:
        switch.link(host.name, host, "eth0")
        switch.ip(f"link set {host.name} master br0")
        host.ip(f"addr add {host.address[4]}/29 dev eth0", f"addr add {host.address[6]}/125 dev eth0",
                *(f"route add default via {address}" for address in CONTROL.values()))
    lab.control.ip(f"route add 192.0.2.0/26 via {lab.node.address[4]}",
                   f"route add 2001:db8:1::/64 via {lab.node.address[6]}")
    lab.start(nodes={host.name: {"interface": "sb0", "shared": True, "addresses": [*host.address.values()],
                                 "control_ports": [6443], "policy": "agent-1.yaml"} for host in hosts[:2]})
    return hosts[1:]


def test_shared_interface_is_governed_by_address(lab, peers, family):
    box2, laptop = peers
    sink = lab.sink(9001, echo=True)
    for host in lab.node, lab.sandbox(), box2:
        with pytest.raises(ConnectionRefusedError):
            host.connect(SINK[family], 9001)
    assert echoes(laptop.connect(SINK[family], 9001))
    assert [connection.peer for connection in sink.connections] == [laptop.address[family]]
    lab.sink(host=laptop, echo=True)
    assert echoes(lab.internet.connect(laptop.address[family], 9000))


@pytest.mark.parametrize("reboot", [False, True], ids=["running", "rebooted"])
def test_shared_cut_stops_only_that_nodes_addresses(lab, peers, family, reboot):
    api = lab.sink(6443, echo=True, host=lab.control)
    sink, inward = lab.sink(echo=True), lab.sink(10250, host=lab.node)
    lab.sandbox().resolve("sink.example.com", family)
    own, *others = (host.connect(CONTROL[family], 6443) for host in (lab.node, *peers))
    assert all(echoes(sock, b"before") for sock in (own, *others))
    lab.egwd("cut", "box1")
    if reboot:
        lab.daemon.kill()
        flush(lab)
        lab.egwd("close")
    at_node = lab.capture(lab.node)
    own.sendall(b"after")
    offer(lab.sandbox(), SINK[family], 9000, timeout=0.3)
    offer(lab.control, lab.node.address[family], 10250, timeout=0.3)
    lab.node.ip("neigh flush dev eth0")
    offer(lab.node, CONTROL[family], 6443, timeout=0.3)
    assert api.settled(0.2) == 3 * len(b"before") and sink.connections + inward.connections == []
    assert at_node.packets() == []
    assert "lladdr" not in lab.node.run("ip", "neigh", "show", CONTROL[family]).stdout
    assert all(echoes(sock) for sock in others) and echoes(peers[1].connect(SINK[family], 9000))
    if not reboot:
        assert echoes(peers[0].connect("sink.example.com", 9000, family))


def refusal_to_start(lab, **options):
    lab.daemon.start(wait=False, **options)
    assert lab.daemon.wait() == 2 and "egwd" not in lab.ruleset()
    return lab.daemon.stderr


@pytest.mark.parametrize("changes, remedy", [
    ({"nodes": {"box1": {"interface": "wan0"}}}, "shared: true"),
    ({"nodes": {"box1": {"overlay": ["wan0"]}}}, "overlay"),
    ({"bridges": {"wan0": {"exempt": []}}}, "bridge of their own")], ids=["link", "overlay", "bridge"])
def test_interface_with_the_default_route_is_not_governed(lab, changes, remedy):
    lab.configure(**changes)
    message = refusal_to_start(lab)
    assert "wan0 carries the default route" in message and remedy in message
    assert lab.egwd("close", check=False).returncode == 2 and "egwd" not in lab.ruleset()


def test_interface_with_an_ssh_connection_is_not_governed(lab, family):
    lab.sink(22, echo=True, host=lab.control)
    assert echoes(lab.node.connect(CONTROL[family], 22))
    lab.configure()
    assert f"SSH connection from {lab.node.address[family]}" in refusal_to_start(lab)


def test_operators_session_on_another_port_is_noticed(lab):
    lab.configure()
    session = f"{lab.node.address[4]} 50000 {CONTROL[4]} 2222"
    assert "SSH connection" in refusal_to_start(lab, env={"SSH_CONNECTION": session})


def test_reload_cannot_lock_out_but_shared_is_the_way_on(lab, agent):
    lab.sink(22, echo=True, host=lab.control)
    session = lab.internet.connect(CONTROL[4], 22)
    lab.configure(nodes={"box2": {"interface": "wan0", "addresses": ["198.51.100.9"]}})
    result = lab.egwd("reload", check=False)
    assert result.returncode == 2 and "shared: true" in result.stderr and echoes(session)
    lab.configure(nodes={"box2": {"shared": True}})
    lab.egwd("reload")
    lab.egwd("cut", "box2")
    assert echoes(session) and agent.curl("https://allowed.example.com/").stdout.startswith("hello")


def test_node_cannot_keep_the_daemon_from_restarting(lab):
    lab.sink(22, echo=True, host=lab.control)
    agent = lab.start(nodes={"box1": {"control_ports": [22]}})
    assert echoes(lab.node.connect(CONTROL[4], 22))
    lab.daemon.restart()
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")
