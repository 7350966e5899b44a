# SPDX-License-Identifier: GPL-2.0-or-later
"""A wrong name, a rename or a device on top of a link closes it. tests/vm has bonds, VLANs and VRFs."""

import contextlib
import json

import pytest

from faults import frozen
from lab import packets, wait_until
from lab.client import echoes
from lab.lab import CONTROL
from lab.servers import SINK

UNKNOWN = {4: "192.0.2.40", 6: "2001:db8:1::40"}  # behind box1, and in no configuration
SHARED = {"box1": {"shared": True}}


def mac_of(host, interface):
    return json.loads(host.run("ip", "-json", "link", "show", interface).stdout)[0]["address"]


def move_addresses(lab, interface):
    """Makes `interface` the control node's way to box1, as sb0 was."""
    lab.control.ip(f"link set {interface} up", f"addr flush dev {interface} scope global",
                   f"addr add {CONTROL[4]}/29 dev {interface}",
                   f"addr add {CONTROL[6]}/125 dev {interface} nodad",
                   f"route replace 192.0.2.0/26 via {lab.node.address[4]} dev {interface}",
                   f"route replace 2001:db8:1::/64 via {lab.node.address[6]} dev {interface}")
    lab.node.ip(*(f"neigh replace {address} lladdr {mac_of(lab.control, interface)} dev eth0"
                  for address in CONTROL.values()))
    wait_until(lambda: "LOWER_UP" in lab.control.run("ip", "link", "show", interface).stdout, "a carrier")


def rename(lab, old="sb0", new="other0"):
    lab.control.ip(f"link set {old} down", f"link set {old} name {new}")
    move_addresses(lab, new)


def bridge(lab):
    lab.control.ip("addr flush dev sb0 scope global", "link add br0 type bridge", "link set sb0 master br0")
    move_addresses(lab, "br0")


def macvlan(lab):
    lab.control.ip("addr flush dev sb0 scope global", "link add link sb0 name top0 type macvlan")
    move_addresses(lab, "top0")


def leaks(lab, *sources):
    """How many datagrams reach the internet, of one from each source in each family."""
    capture = lab.capture()
    for source in sources or (lab.sandbox().address, UNKNOWN):
        for family in 4, 6:
            packets.send(lab.node, packets.udp((source[family], 40000), (SINK[family], 9000), b"secret"))
    # What the control node sends afterwards takes the same way out.
    for family in 4, 6:
        packets.send(lab.control, packets.udp((CONTROL[family], 40000), (SINK[family], 9001), b"end"))
    wait_until(lambda: len(capture.packets(9001)) >= 2, "the control node's datagrams")
    return len(capture.packets(9000))


def assert_works(lab):
    assert lab.sandbox().curl("https://allowed.example.com/").stdout.startswith("hello")


@contextlib.contextmanager
def running(_):
    yield


@contextlib.contextmanager
def dead(lab):
    lab.daemon.kill()
    yield


@contextlib.contextmanager
def flushed(lab):
    with frozen(lab):
        lab.control.nft("flush ruleset")
        yield


@pytest.mark.parametrize("change", [rename, bridge, macvlan])
@pytest.mark.parametrize("daemon", [running, dead, flushed])
def test_link_under_another_name_is_closed(lab, agent, change, daemon):
    with daemon(lab):
        change(lab)
        assert leaks(lab) == 0
    if not lab.daemon.process:
        lab.daemon.start()
    assert leaks(lab) == 0
    lab.daemon.stop()
    lab.egwd("teardown")
    assert leaks(lab) == 4 and "egwd" not in lab.ruleset()


@pytest.mark.parametrize("change", [rename, bridge])
def test_shared_link_under_another_name_is_closed_to_its_addresses(lab, change):
    lab.start(nodes=SHARED)
    lab.daemon.kill()
    change(lab)
    assert leaks(lab, lab.sandbox().address, lab.node.address) == 0 and leaks(lab, UNKNOWN) == 2


def test_link_is_not_switched_to_the_uplink(lab, agent):
    lab.daemon.kill()
    lab.control.ip("link add br0 type bridge", "link set sb0 master br0", "link set wan0 master br0",
                   "link set br0 up")
    capture = lab.capture()
    with lab.node.open_socket(packets.socket.AF_PACKET, packets.socket.SOCK_DGRAM) as sock:
        def crosses():
            for mac in b"\xff" * 6, bytes.fromhex(mac_of(lab.internet, "eth0").replace(":", "")):
                sock.sendto(b"secret", ("eth0", 0x88B5, 0, 0, mac))
            return any(kind == 0x88B5 for kind, _ in capture.frames())
        assert not any(crosses() for _ in range(5))
        lab.egwd("teardown")
        wait_until(crosses, "the bridge to forward")


@pytest.mark.parametrize("remedy", ["rename_back", "reload"])
def test_renamed_link_can_be_opened_again(lab, agent, remedy):
    rename(lab)
    wait_until(lambda: "sb0 is now called other0, and is closed" in lab.daemon.stderr, "a warning")
    lab.egwd("reload")
    assert leaks(lab) == 0
    if remedy == "reload":
        lab.configure(nodes={"box1": {"interface": "other0"}})
        lab.egwd("reload")
    else:
        rename(lab, "other0", "sb0")
    assert_works(lab)
    assert leaks(lab) == 0 and lab.events("rules_restored") == []


def test_cut_link_cannot_take_another_nodes_name(lab):
    neighbour = lab.add_sandbox(lab.add_node())
    api = lab.sink(6443, host=lab.control)
    lab.start(nodes={"box2": {"control_ports": [6443]}})
    lab.egwd("cut", "box1")
    lab.control.ip("link del sb1")
    rename(lab, new="sb1")
    lab.egwd("reload")
    for source in neighbour, lab.nodes["box2"]:
        packets.send(lab.node, packets.tcp((source.address[4], 40000), (CONTROL[4], 6443), packets.SYN))
    assert leaks(lab) == 0 and api.connections == [] and lab.events("flow") == []


@pytest.mark.parametrize("shared", [False, True], ids=["dedicated", "shared"])
@pytest.mark.parametrize("name, cause", [("sbo", "there is no interface sbo"),
                                         ("alias0", "alias0 is only an alternative name of sb0")])
def test_wrong_name_is_refused_and_a_boot_closes(lab, name, cause, shared):
    lab.control.ip("link property add dev sb0 altname alias0")
    lab.start(nodes={"box1": {"shared": shared}})
    lab.configure(nodes={"box1": {"interface": name}})
    result = lab.egwd("reload", check=False)
    assert result.returncode == 2 and cause in result.stderr and f"sb0 in place of {name}" in result.stderr
    assert_works(lab)

    lab.daemon.stop()
    lab.egwd("teardown")
    lab.daemon.start(wait=False)
    assert lab.daemon.wait() == 2 and lab.daemon.stderr.count(cause) == 2
    lab.egwd("close")
    assert leaks(lab, lab.sandbox().address, lab.node.address) == 0


def test_port_of_a_bridge_is_refused(lab):
    bridge(lab)
    lab.configure()
    lab.daemon.start(wait=False)
    assert lab.daemon.wait() == 2 and "write br0 in place of sb0" in lab.daemon.stderr
    lab.start(nodes={"box1": {"interface": "br0"}})
    assert_works(lab)
    assert leaks(lab) == 0


def test_link_under_the_default_route_is_not_governed(lab):
    macvlan(lab)
    lab.control.ip(f"route add default via {lab.node.address[4]} metric 900")
    lab.configure()
    result = lab.egwd("close", check=False)
    assert result.returncode == 2 and "top0 carries the default route" in result.stderr


def test_link_that_appears_later_is_governed_and_followed(lab):
    lab.control.ip("link set sb0 down", "link set sb0 name early0", "addr flush dev early0")
    lab.sink(echo=True)
    agent = lab.start()
    wait_until(lambda: "there is no sb0" in lab.daemon.stderr, "a warning")
    rename(lab, "early0", "sb0")
    assert echoes(agent.connect("sink.example.com", 9000)) and leaks(lab) == 0
    lab.daemon.kill()
    rename(lab)
    assert leaks(lab) == 0


def test_misspelt_overlay_is_closed(lab):
    for host, peer, last in (lab.control, lab.node, 1), (lab.node, lab.control, 2):
        host.ip(f"link add tunnel0 type vxlan id 1 remote {peer.address[4]} dstport 8472",
                f"addr add 192.0.2.{200 + last}/29 dev tunnel0", "link set tunnel0 up")
    lab.node.ip(f"route add {SINK[4]} via 192.0.2.201",
                f"neigh add 192.0.2.201 lladdr {mac_of(lab.control, 'tunnel0')} dev tunnel0")
    lab.start(nodes={"box1": {"overlay": ["tunel0"], "control_ports": ["8472/udp"]}})
    tunnel = lab.capture(lab.control, "tunnel0")
    assert leaks(lab, UNKNOWN) == 0 and tunnel.packets(9000)
