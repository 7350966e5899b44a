# SPDX-License-Identifier: GPL-2.0-or-later
"""A change that takes the daemon many steps is whole by the time that its command returns."""

import contextlib
import json
import re
import signal
import socket

import pytest

from faults import open_many, repeating, wipe_kernel
from lab import budget, policy, wait_until
from lab.client import echoes, exchange, hello, offer
from lab.hostile import SECRET, question
from lab.servers import RESOLVER, SINK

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
    socks = open_many(guest, 9000, MANY)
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
    socks = open_many(agent, 9000, MANY)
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


def crowd_of(count, first=1, **entry):
    return {f"s{number}": {"node": "box1", "addresses": [f"2001:db8:1::1:{first + number:x}"],
                           "policy": "agent-1.yaml", **entry} for number in range(count)}


@pytest.mark.parametrize("shared", [False, True], ids=["own link", "shared link"])
def test_reloads_leave_the_rules_that_a_start_would_load(lab, shared):
    def sets():
        names = "sources6", "addresses6", "quarantined6", "cut6"
        return [sorted(re.findall(r'2001:db8:[\w:]+(?: comment "\S+")?',
                                  lab.control.run("nft", f"list set inet egwd {name}").stdout))
                for name in names] + ['"sb0"' in lab.control.run("nft", "list set inet egwd links").stdout]
    sink = lab.sink(echo=True)
    socks = start_among_a_crowd(lab, shared)
    real = {name: lab.config["sandboxes"][name] for name in lab.sandboxes}
    lab.egwd("quarantine", "s7")
    renamed = {f"t{name}": entry for name, entry in crowd_of(MANY).items()}
    for crowd, is_shared in [(crowd_of(MANY, first=2), shared), (crowd_of(MANY // 2, first=1000), not shared),
                             (renamed, not shared), (crowd_of(MANY, pool="all"), shared), ({}, shared)]:
        lab.config["sandboxes"] = crowd | real
        lab.configure(nodes={"box1": {"shared": is_shared}})
        lab.egwd("reload")
        reloaded = sets()
        assert all(map(echoes, socks)) and len(reloaded[0]) == len(crowd) + 3
        lab.daemon.restart()
        assert sets() == reloaded
    assert len(sink.connections) == 2 and lab.events("rules_restored") == lab.events("tripwire") == []


@pytest.mark.parametrize("change", ["name", "link", "deny"])
def test_nothing_slips_out_between_the_steps_of_a_reload(lab, change):
    """Neither configuration allows it. agent-2 is the last to change."""
    sink, agent = lab.sink(), lab.sandbox("agent-2")
    allowed = policy(f"{SINK[4]}:9000")
    lab.write_policy("agent-2", allowed if change == "deny" else policy(LOST))
    lab.configure(deny=[SINK[4]] if change == "deny" else [])
    last = lab.config["sandboxes"].pop("agent-2")
    lab.config["sandboxes"] |= crowd_of(3000) | {"agent-2": last}
    lab.start(nodes={"box1": {"shared": change == "name"}})
    lab.write_policy("agent-2", policy(LOST))
    name = "renamed" if change == "name" else "agent-2"
    lab.config["sandboxes"] = crowd_of(3000, first=5000) | {name: last}
    lab.configure(deny=[], nodes={"box1": {"shared": change != "deny"}})
    with repeating(lambda: offer(agent, SINK[4], 9000, timeout=0.05), 0):
        lab.egwd("reload")
    assert sink.settled() == 0 and sink.connections == []


@pytest.mark.parametrize("moved", [False, True], ids=["new", "moved"])
def test_a_new_node_is_not_cut_for_a_sandbox_that_the_reload_has_yet_to_reach(lab, moved):
    lab.sink(echo=True)
    late = lab.add_sandbox(lab.add_node())
    node, entry = lab.config["nodes"].pop("box2"), lab.config["sandboxes"].pop(late.name)
    lab.write_policy(late.name, policy(KEPT))
    lab.start(sandboxes=crowd_of(3000, first=5000) | {late.name: entry | {"node": "box1"}} if moved else {})
    lab.configure(nodes={"box2": node | {"on_trip": "cut"}}, sandboxes=crowd_of(3000) | {late.name: entry})
    with repeating(lambda: offer(late, SINK[4], 9000, timeout=0.005), 0.002):
        lab.egwd("reload")
    assert lab.status("box2")["state"] == "connected" and echoes(late.connect("sink.example.com", 9000))


def test_a_reload_quarantines_nobody_by_a_pools_new_limit_and_its_old_penalty(lab):
    sink, agent = lab.sink(), lab.sandbox("agent-2")
    last = lab.config["sandboxes"].pop("agent-2") | {"pool": "all"}
    lab.start(pools={"all": {"bytes_per_day": "1GiB", "on_exceed": "deny"}},
              sandboxes=crowd_of(3000) | {"agent-2": last})
    offer(agent, "sink.example.com", 9000, bytes(200000))
    sink.wait_received(200000)
    lab.configure(pools={"all": {"bytes_per_day": "64KiB", "on_exceed": "throttle"}},
                  sandboxes=crowd_of(3000, first=5000))
    asking = agent.connect(RESOLVER[4], 53, udp=True)
    with repeating(lambda: asking.send(question("sink.example.com")), 0.002):
        lab.status("agent-2")
        lab.egwd("reload")
    assert lab.status("agent-2")["state"] == "active"


def test_an_attach_and_a_stop_during_a_reload_lose_nothing(lab):
    lab.start()
    lab.configure(sandboxes=crowd_of(3000))
    attach = "--node", "box1", "--policy", lab.dir / "agent-1.yaml", "--address"
    reload = lab.control.spawn(lab.daemon.binary, "reload", "--config", lab.config_file)
    guests = []
    while reload.poll() is None and len(guests) < 200:
        guests.append(f"2001:db8:1::2:{len(guests) + 1:x}")
        lab.egwd("attach", f"guest{len(guests)}", *attach, guests[-1])
    assert reload.wait(60) == 0 and listed(lab, "sources6") >= {*guests, *CROWD}
    lab.configure(sandboxes=crowd_of(3000, first=5000))
    lab.daemon.signal(signal.SIGHUP)
    wait_until(lambda: lab.status("s0")["addresses"] != [CROWD[0]], "the reload to be under way")
    lab.daemon.restart()
    assert len(lab.status()["sandboxes"]) == 3002 + len(guests) and not listed(lab, "sources6") & set(CROWD)


def test_a_sandbox_with_many_hosts_is_listed_whole(lab):
    names = [f"n{number}.example.com" for number in range(700)]
    lab.sink(443, echo=True)
    agent = lab.start(policy(*(f"{name}:443" for name in names), budget("**", bytes_per_minute="1MiB")),
                      hosts=dict.fromkeys(names, [SINK[4]]), metrics="127.0.0.1:9471",
                      budgets=[{"bytes_per_hour": "1GiB", "scope": "sandbox"}])
    for name in names:
        with agent.connect(SINK[4], 443) as sock:
            assert echoes(sock, hello(name))
    for entry in lab.status("agent-1"), *(each for each in lab.status()["sandboxes"] if each["hosts"]):
        assert sorted(host["host"] for host in entry["hosts"]) == sorted(names)
    assert [entry["name"] for entry in lab.status()["sandboxes"]] == ["agent-1", "agent-2"]
    page = lab.control.curl("http://127.0.0.1:9471/metrics").stdout
    series = [line.rpartition(" ")[0] for line in page.splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series))
    assert set(re.findall(r'egwd_budget_used\w*{sandbox="agent-1",host="([^"]+)"', page)) == set(names)
    assert 'limit="bytes_per_hour"' in page
