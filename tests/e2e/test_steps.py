# SPDX-License-Identifier: GPL-2.0-or-later
"""A change that takes the daemon many steps is whole by the time that its command returns."""

import contextlib
import json
import re
import socket

import pytest

from faults import wipe_kernel
from lab import budget, policy, wait_until
from lab.client import echoes, exchange, hello, offer
from lab.hostile import SECRET
from lab.servers import SINK

MANY = 300
CROWD = [f"2001:db8:1::1:{number:x}" for number in range(1, MANY + 1)]
KEPT, LOST = "sink.example.com:9000", "sink.example.com:80"


def start_among_a_crowd(lab, shared=False):
    """The two real sandboxes come first and last, so that one of them is in the last step."""
    last = lab.config["sandboxes"].pop("agent-2")
    crowd = {f"s{number}": {"node": "box1", "addresses": [address], "policy": "agent-1.yaml"}
             for number, address in enumerate(CROWD)}
    lab.config["sandboxes"] |= crowd | {"agent-2": last}
    lab.start(nodes={"box1": {"shared": shared}}, pools={"all": {"bytes_per_minute": "1GiB"}},
              sandboxes={name: {"pool": "all"} for name in lab.config["sandboxes"]})
    return [sandbox.connect("sink.example.com", 9000) for sandbox in lab.sandboxes.values()]


def listed(lab, name):
    return set(re.findall(r"2001:db8:[\w:]+", lab.control.run("nft", f"list set inet egwd {name}").stdout))


def leaks(sink, socks):
    before = sink.settled()
    for sock in socks:
        with contextlib.suppress(OSError):
            sock.send(SECRET)
    return sink.settled() - before


def open_many(agent, port, count=MANY):
    [address] = agent.resolve("sink.example.com")
    socks = [agent.connect(address, port) for _ in range(count)]
    assert all(echoes(sock, b"\0" if port == 9000 else hello("sink.example.com")) for sock in socks)
    return socks


def tracked(lab, port):
    return lab.control.run("conntrack", "-L", "-p", "tcp", "--dport", port, "--state",
                           "ESTABLISHED").stdout.count("\n")


@pytest.mark.parametrize("stop, lift, subject, name", [
    ("quarantine", "release", "--pool=all", "quarantined6"), ("cut", "restore", "box1", "cut6")])
def test_a_crowd_is_stopped_and_let_go(lab, stop, lift, subject, name):
    sink = lab.sink(echo=True)
    socks = start_among_a_crowd(lab, shared=True)
    assert all(map(echoes, socks))
    lab.egwd(stop, subject)
    contained = listed(lab, name)
    assert leaks(sink, socks) == 0 and contained > set(CROWD)
    lab.daemon.restart()
    assert listed(lab, name) == contained
    lab.egwd(lift, subject)
    assert listed(lab, name) == set()
    assert all(echoes(sandbox.connect("sink.example.com", 9000)) for sandbox in lab.sandboxes.values())
    told = MANY + 2 if stop == "quarantine" else 1
    wait_until(lambda: [len(lab.events(kind)) for kind in (stop, lift)] == [told, told], "an event for each")


def test_with_no_configuration_the_close_has_each_sandboxs_last_state(lab):
    sink, guest = lab.sink(), lab.add_sandbox(configured=False)
    start_among_a_crowd(lab, shared=True)
    attach = "--node", "box1", "--policy", lab.dir / "agent-1.yaml", "--address"
    lab.egwd("attach", "guest", *attach, guest.address[6])
    lab.egwd("attach", "gone", *attach, "2001:db8:1::2:1")
    for name in "s0", "s1", "gone":
        lab.egwd("quarantine", name)
    lab.egwd("release", "s1")
    lab.egwd("detach", "gone")
    lab.daemon.stop()
    lab.egwd("quarantine", "s2")
    wipe_kernel(lab)
    lab.configure(resolvers="none")
    assert lab.egwd("close", check=False).returncode == 2
    for sandbox in lab.sandboxes.values():
        offer(sandbox, SINK[6], 9000, family=6, timeout=0.5)
    assert sink.settled() == 0
    assert listed(lab, "quarantined6") == {CROWD[0], CROWD[2]}
    assert listed(lab, "sources6") == {*CROWD, lab.node.address[6],
                                       *(sandbox.address[6] for sandbox in lab.sandboxes.values())}


def detach_for_good(lab, name):
    """As `egwd cluster` does."""
    sock = lab.control.open_socket(socket.AF_UNIX)
    sock.connect(str(lab.socket))
    sock.sendall(json.dumps({"command": "detach", "name": name, "forget": True}).encode() + b"\n")
    assert json.loads(sock.makefile().readline())["status"] == 0


@pytest.mark.parametrize("forget", [False, True], ids=["kept", "forgotten"])
def test_a_detach_leaves_no_connection_to_the_next_at_its_address(lab, forget):
    sink, guest = lab.sink(echo=True), lab.add_sandbox(configured=False)
    lab.start()
    attach = "--node", "box1", "--policy", lab.dir / "agent-1.yaml", "--address", guest.address[4]
    lab.egwd("attach", "first", *attach)
    socks = open_many(guest, 9000)
    for sock in socks[::3]:
        sock.close()
    if forget:
        detach_for_good(lab, "first")
    else:
        lab.egwd("detach", "first")
    assert tracked(lab, 9000) == 0
    lab.egwd("attach", "second", *attach)
    assert leaks(sink, socks) == 0 and echoes(guest.connect("sink.example.com", 9000))
    wait_until(lambda: len(lab.events("flow_end", sandbox="first")) == MANY, "the end of each")


def test_an_address_that_passes_on_loses_its_connections(lab):
    sink = lab.sink(echo=True)
    agent = lab.start()
    socks = open_many(agent, 9000)
    lab.configure(sandboxes={"successor": lab.config["sandboxes"].pop("agent-1")})
    lab.egwd("reload")
    assert echoes(agent.connect("sink.example.com", 9000)) and leaks(sink, socks) == 0
    wait_until(lambda: len(lab.events("flow_end", sandbox="agent-1")) == MANY, "the end of each")


@pytest.mark.parametrize("how", ["reload", "revoke"])
def test_only_the_connections_that_lost_their_host_end(lab, how):
    lab.sink(echo=True)
    sink = lab.sink(80, echo=True)
    agent = lab.start(policy(KEPT, LOST) if how == "reload" else policy(KEPT))
    if how == "revoke":
        lab.egwd("grant", "agent-1", LOST)
    kept, lost = open_many(agent, 9000, MANY // 2), open_many(agent, 80, MANY // 2)
    lab.configure(policy(KEPT))
    lab.egwd(*(["reload"] if how == "reload" else ["revoke", "agent-1", LOST]))
    assert tracked(lab, 80) == 0 and leaks(sink, lost) == 0
    assert all(map(echoes, kept))


@pytest.mark.lab(dnsmasq=[f"address=/wild.example.com/{SINK[4]}"])
def test_a_new_host_takes_the_place_of_one_with_few_closed_connections(lab):
    """Forgetting the oldest host's would hold up other sandboxes."""
    def visit(name, times=1):
        agent.resolve(name)
        for _ in range(times):
            with agent.connect(SINK[4], 443) as sock:
                assert echoes(sock, hello(name))
                sock.shutdown(socket.SHUT_WR)
                exchange(sock)
    lab.sink(443, echo=True)
    names = [f"n{n:03}.wild.example.com" for n in range(130)]
    agent = lab.start(policy(*(f"{name}:443" for name in names),
                             budget("*.wild.example.com", bytes_per_minute="1MiB")))
    visit(names[0], MANY)
    for name in names[1:]:
        visit(name)
    remembered = lab.control.run("conntrack", "-L", "-p", "tcp", "--dport", 443).stdout.count("\n")
    assert MANY < remembered < MANY + 129
