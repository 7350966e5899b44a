# SPDX-License-Identifier: GPL-2.0-or-later
"""While the daemon is dead, stopped or restarting, nothing new leaves and nothing open is lost."""

import contextlib
import os
import random
import subprocess
import time

import pytest

from faults import (ECHO, METERED, MIB, STREAM, assert_shut, flood, flood_anew, frozen, limited, open_echo,
                    repeating, save_all, spend, wait_saved, wipe_kernel)
from lab import ROOT, budget, policy, wait_until
from lab.client import echoes, exchange, offer, request
from lab.programs import copy_programs
from lab.servers import ELSEWHERE, HTTPBIN, SINK, WEB


@contextlib.contextmanager
def absent(lab, how):
    if how == "sigstop":
        with frozen(lab):
            yield
    else:
        getattr(lab.daemon, how)()
        yield
        lab.daemon.start()


@pytest.fixture(params=["kill", "stop", "sigstop"])
def how(request):
    return request.param


def test_nothing_new_leaves(lab, agent, how):
    for family in 4, 6:
        agent.resolve("sink.example.com", family)
    with absent(lab, how):
        assert_shut(lab, agent, lab.node)
        with contextlib.suppress(Exception):
            agent.query("httpbin.org", timeout=0.3)
        assert "httpbin.org" not in lab.dns.queries()
    assert agent.curl("https://httpbin.org/").stdout.startswith("hello")


@pytest.mark.parametrize("masquerade", [False, True], ids=["routed", "masquerade"])
def test_open_connections_go_on(make_lab, how, masquerade):
    lab = make_lab(masquerade=masquerade)
    lab.sink(ECHO, echo=True, addresses=[*SINK.values(), *WEB.values()])
    agent = lab.start(limited())
    socks = [open_echo(agent, name, family)
             for name in ("sink.example.com", "allowed.example.com") for family in (4, 6)]
    wait_saved(lab, "flows", 4)
    for _ in range(2):
        lab.status()  # the daemon has finished lending leases
        with absent(lab, how):
            assert all(echoes(sock) for sock in socks)
        assert all(echoes(sock) for sock in socks)
    assert lab.status("agent-1")["flows"] == 4


def test_open_connection_stops_at_its_lease(lab, how):
    sink = lab.sink()
    sock = spend(lab.start(limited()), sink, 100_000)
    sink.connections[0].sock.sendall(b"go on")
    save_all(lab)
    with absent(lab, how):
        sock.sendall(bytes(20_000))
        sink.wait_received(120_000)
        flood(sock)
        assert sink.settled() <= MIB
    lab.wait_event("quarantine", sandbox="agent-1", timeout=60)
    assert sink.settled() <= MIB


@pytest.mark.parametrize("port", [80, METERED])
def test_connection_that_has_not_spoken_yet_survives_a_restart(lab, agent, port):
    """Browsers and connection pools connect ahead of need."""
    sink = lab.sink(port)
    sock = agent.connect("sink.example.com", port)
    wait_until(lambda: sink.connections, "the handshake to end")
    lab.daemon.restart()
    with contextlib.suppress(ConnectionError):
        sock.sendall(request("sink.example.com"))
    wait_until(lambda: sink.received or sink.connections[0].ended, "the request, or a reset")
    assert sink.connections[0].data == request("sink.example.com")


def test_restart_does_not_admit_an_unjudged_connection(lab, agent, how):
    sink = lab.sink(80)
    sock = agent.connect("sink.example.com", 80)
    with absent(lab, how), contextlib.suppress(ConnectionError):
        sock.sendall(request("unlisted.example.com"))
    exchange(sock)
    assert sink.settled() == 0


def test_restart_ends_what_the_new_policy_forbids(lab, agent):
    sink = lab.sink(echo=True)
    sock = agent.connect(*STREAM)
    assert echoes(sock, b"before")
    lab.daemon.kill()
    lab.start(policy("httpbin.org:443"))
    assert not echoes(sock, b"after")
    assert sink.settled(at_least=len(b"before")) == len(b"before")


def test_restart_applies_a_new_budget_to_open_connections(lab, agent):
    sink = lab.sink()
    sock = spend(agent, sink, 200_000)
    lab.daemon.stop()
    lab.start(limited())
    flood(sock)
    assert sink.settled(at_least=400_000) <= 200_000 + MIB


def test_upgrade_replaces_the_running_binary(lab):
    lab.sink(ECHO, echo=True)
    lab.daemon.binary = copy_programs(lab.dir / "programs")
    agent = lab.start(limited())
    sock = open_echo(agent)
    lab.egwd("quarantine", "agent-2")
    copy_programs(lab.dir / "programs")
    assert os.readlink(f"/proc/{lab.daemon.pid}/exe").endswith("(deleted)")
    lab.egwd("reload")
    lab.control.run("nft", "flush", "ruleset")
    lab.wait_event("rules_restored")
    lab.daemon.restart()
    assert echoes(sock) and lab.status("agent-2")["state"] == "quarantined"


@pytest.mark.timeout(400)
def test_2_gib_download_and_lookups_run_through_restarts(lab):
    agent = lab.start(ROOT / "policy/httpbin.yaml")
    curl = agent.spawn("curl", "-sS", "--max-time", 360, "https://httpbin.org/files/2GiB",
                       stdout=subprocess.PIPE)
    lookups = agent.spawn("sh", "-ec", "for _ in $(seq 3000); do [ -e enough ] && exit; "
                          "getent ahostsv4 httpbin.org >/dev/null; sleep 0.1; done; exit 1",
                          env={"RES_OPTIONS": "timeout:3 attempts:5"})
    received, faults = 0, [lab.daemon.stop, lab.daemon.kill, lab.daemon.stop]
    while block := curl.stdout.read(MIB):
        received += len(block)
        if received % (512 * MIB) == 0 and faults:
            faults.pop()()
            lab.daemon.start(wait=False)
            wait_until(lambda: len(lab.events("ready")) == 4 - len(faults), "egwd")
    (agent.home / "enough").touch()
    assert (curl.wait(), received, lookups.wait()) == (0, 2 << 30, 0)
    status = lab.status("agent-1")
    assert status["state"] == "active" and status["hosts"][0]["window_bytes"] < MIB / 10
    assert 1 <= status["hosts"][0]["bytes_in"] / received < 1.1


@pytest.mark.timeout(900)
@pytest.mark.lab(sandboxes=3)
def test_soak_of_200_kills(lab):
    """agent-1 presses against its budget, agent-2 is quarantined and released, and agent-3 just works."""
    chance, limit = random.Random(int(os.environ.get("EGWD_SOAK_SEED", 1))), 4 * MIB
    sink, forbidden = lab.sink(), lab.sink(addresses=ELSEWHERE.values())
    probed = lab.sink(addresses=HTTPBIN.values())
    lab.sink(ECHO, echo=True, addresses=[*SINK.values(), *WEB.values()])
    lab.start(policy(f"sink.example.com:{METERED},{ECHO}", f"allowed.example.com:{ECHO}",
                     f"httpbin.org:{METERED}",
                     budget("sink.example.com", bytes_per_minute=limit, on_exceed="throttle")))
    greedy, suspect, honest = lab.sandboxes.values()
    streams = [greedy.connect(*STREAM, family) for family in (4, 6)]
    for sock in streams:
        sock.sendall(b"first")
        sock.setblocking(False)
    kept = [open_echo(honest), open_echo(honest, "allowed.example.com", 6)]
    suspect.resolve("httpbin.org")
    save_all(lab)

    def press():
        for address in ELSEWHERE[4], SINK[4]:
            with greedy.open_socket() as sock, contextlib.suppress(OSError):
                sock.settimeout(0.02)
                sock.connect((address, METERED))
                sock.send(bytes(10_000))
        for sock in streams:
            sock.send(bytes(20_000))

    quarantined = False  # None while the last command's outcome is unknown
    acknowledged = 0
    with repeating(press, 0.03, 900):
        for turn in range(200):
            verb = chance.choice(["quarantine", "release", None, None])
            command = verb and lab.control.spawn(lab.daemon.binary, verb, "--config", lab.config_file,
                                                 "agent-2")
            time.sleep(chance.uniform(0, 0.15))
            lab.daemon.kill()
            if command:
                quarantined = None if command.wait(60) else verb == "quarantine"
                acknowledged += quarantined is True
            if chance.random() < 0.25:  # once more, somewhere in the start
                lab.daemon.start(wait=False)
                time.sleep(chance.uniform(0, 0.15))
                lab.daemon.kill()
            lab.daemon.start()
            if quarantined:
                before = len(probed.connections)
                offer(suspect, HTTPBIN[4], METERED)
                assert len(probed.connections) == before, f"kill {turn}"
            if quarantined is not None:
                assert (lab.status("agent-2")["state"] == "quarantined") == quarantined, f"kill {turn}"
            assert all(echoes(sock) for sock in kept), f"kill {turn}"
    assert limit / 2 < sink.busiest_window(58) <= limit  # the sink's threads may date an arrival late
    assert forbidden.connections == [] and acknowledged >= 10
    assert [connection.ended for connection in sink.connections[:2]] == ["", ""]
    assert lab.events("quarantine", by="budget") == []


# Commands that stand in for the daemon


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_quarantine_and_release_while_it_is_down(lab, ending):
    sink = lab.sink(ECHO, echo=True)
    agent = lab.start(limited())
    sock, neighbour = open_echo(agent), open_echo(lab.sandbox("agent-2"))
    wait_saved(lab, "flows", 2)
    getattr(lab.daemon, ending)()
    lab.egwd("quarantine", "agent-1", "--reason", "meanwhile")
    before = sink.received
    flood(sock, 100)
    assert sink.settled() == before and echoes(neighbour)

    lab.daemon.start()
    assert_shut(lab, agent)
    assert lab.status("agent-1")["reason"] == "meanwhile" and echoes(neighbour)
    getattr(lab.daemon, ending)()
    lab.egwd("release", "agent-1")
    assert_shut(lab, agent)
    lab.daemon.start()
    assert open_echo(agent) and echoes(neighbour) and sink.settled() < before + 100


def test_command_while_it_is_down_refills_nobody(lab):
    sink = lab.sink()
    agent = lab.start(limited())
    spend(agent, sink, 700_000)
    lab.daemon.kill()
    wipe_kernel(lab)
    lab.egwd("release", "agent-2")
    assert_shut(lab, agent)
    lab.daemon.start()
    flood_anew(agent)
    assert sink.settled() <= MIB


def test_close_shuts_the_link_until_the_daemon_comes(lab):
    lab.configure()
    for _ in range(2):
        lab.egwd("close")
    assert_shut(lab, lab.node, *lab.sandboxes.values())
    lab.control.connect(WEB[4], 80).close()
    assert lab.start().curl("https://allowed.example.com/").stdout.startswith("hello")


def test_close_leaves_a_running_daemon_alone(lab):
    lab.sink(ECHO, echo=True)
    agent = lab.start(limited())
    sock = open_echo(agent)
    lab.egwd("close")
    assert echoes(sock) and open_echo(agent) and lab.events("rules_restored") == []


FAULTS = {
    "misspelt_key": lambda lab: lab.configure(budgtes=[]),
    "broken_policy": lambda lab: lab.write_policy("agent-1", "network_policies: ["),
    "missing_policy": lambda lab: (lab.dir / "agent-1.yaml").unlink(),
    "damaged_store": lambda lab: (lab.state_dir / "state.db").write_text("state: fine\n" * 1000),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("shared", [False, True], ids=["own_link", "shared_link"])
def test_close_shuts_the_link_despite_a_fault(lab, fault, shared):
    lab.start(nodes={"box1": {"shared": shared}})
    lab.daemon.stop()
    wipe_kernel(lab)
    FAULTS[fault](lab)
    result = lab.egwd("close", check=False)
    assert_shut(lab, lab.node, *lab.sandboxes.values())
    assert result.returncode == {"damaged_store": 1, "misspelt_key": 2}.get(fault, 0)
    assert ("state.db" if fault == "damaged_store" else ".yaml") in result.stderr


@pytest.mark.parametrize("fault", [None, "damaged_store", "misspelt_key"])
def test_close_keeps_a_cut_node_from_the_control_ports(lab, fault):
    api = lab.sink(6443, host=lab.control)
    lab.start(nodes={"box1": {"control_ports": ["6443/tcp"]}})
    lab.node.connect(lab.control.address[4], 6443).sendall(b"before")
    api.wait_received(6)
    lab.egwd("cut", "box1")
    lab.daemon.stop()
    wipe_kernel(lab)
    if fault:
        FAULTS[fault](lab)
    lab.egwd("close", check=not fault)
    offer(lab.node, lab.control.address[4], 6443, timeout=0.5)
    assert api.settled(at_least=6) == 6
