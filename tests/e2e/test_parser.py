# SPDX-License-Identifier: GPL-2.0-or-later
"""A bug in the parser lifts no budget. tests/subverted/parser.c is the parser that has one."""

import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from faults import MIB, assert_shut, frozen, repeating
from lab import budget, policy, wait_until
from lab.client import echoes, hello, offer
from lab.hostile import pour, question
from lab.lab import EGWD
from lab.packets import udp
from lab.programs import copy_programs
from lab.servers import ELSEWHERE, RESOLVER, SINK

NAME = "sink.example.com"
POLICY = policy(f"{NAME}:443,9001", "*.sink.example.com:443", budget("**", bytes_per_minute=MIB))


@pytest.fixture
def programs(lab):
    """The folder of the programs that the lab runs from now on."""
    lab.daemon.binary = copy_programs(lab.dir / "programs")
    return lab.daemon.binary.parent


@pytest.fixture
def agent(lab, programs):
    shutil.copy(EGWD.parent / "tests/subverted/egwd-parser", programs)
    lab.sink(9001, echo=True)
    return lab.start(POLICY)


def parser_of(lab):
    children = Path(f"/proc/{lab.daemon.pid}/task/{lab.daemon.pid}/children").read_text().split()
    [pid] = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "egwd-parser\n"]
    return int(pid)


def neighbour_works(lab):
    return echoes(lab.sandbox("agent-2").connect(NAME, 9001))


def test_it_has_no_capabilities_and_only_its_socket(lab):
    lab.start()
    status = dict(re.findall(r"(\w+):\t(.*)", Path(f"/proc/{parser_of(lab)}/status").read_text()))
    assert [int(status[key], 16) for key in ("CapPrm", "CapEff", "CapAmb")] == [0] * 3
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    if os.access(f"/proc/{parser_of(lab)}/fd", os.R_OK):
        assert os.listdir(f"/proc/{parser_of(lab)}/fd") == ["0"]
    assert "libldns" not in Path(f"/proc/{lab.daemon.pid}/maps").read_text()


@pytest.mark.parametrize("attack", ["crash", "hang", "garbage", "short", "socket", "signal", "code"])
def test_a_failure_refuses_its_sender_and_nobody_else(lab, agent, attack):
    sink, before = lab.sink(443), parser_of(lab)
    opened = agent.connect(NAME, 9001)
    assert echoes(opened)
    offer(agent, NAME, 443, hello(f"attack-{attack}.example.org"))
    assert sink.settled(quiet=1.5) == 0
    lab.wait_event("flow", sandbox="agent-1", decision="deny", reason_code="parser_failed")
    assert neighbour_works(lab) and echoes(opened) and parser_of(lab) != before
    assert lab.daemon.stderr.count("will be replaced") == 1


def send_together(lab, greetings):
    """All of them wait for the daemon, so that they reach the parser in one message."""
    for sandbox, _ in greetings:
        sandbox.resolve(NAME)
    socks = [sandbox.connect(SINK[4], 443) for sandbox, _ in greetings]
    with frozen(lab):
        for sock, (_, greeting) in zip(socks, greetings):
            sock.sendall(greeting)
    return socks


def test_hellos_that_are_read_together_are_each_judged_by_their_own_name(lab):
    sink, agent = lab.sink(443), lab.start(POLICY)
    good, bad = hello(NAME), hello("unlisted.example.org")
    greetings = [good, bad, bad, good, bad[:20], good, b"\xff" * 40, bad] * 5
    socks = send_together(lab, [(agent, greeting) for greeting in greetings])
    for sock in socks[4::8]:
        sock.sendall(bad[20:])
    assert sink.settled(at_least=15 * len(good)) == 15 * len(good)
    wait_until(lambda: len(lab.events("flow", host="unlisted.example.org")) == 20, "the refusals")
    assert {event["source_port"] for event in lab.events("flow", decision="allow")} == {
        sock.getsockname()[1] for sock, greeting in zip(socks, greetings) if greeting == good}


@pytest.mark.parametrize("attack", ["crash", "garbage"])
def test_a_failure_on_several_hellos_refuses_only_their_sender(lab, agent, attack):
    sink, neighbour = lab.sink(443), lab.sandbox("agent-2")
    lab.write_policy("agent-2", POLICY)
    lab.egwd("reload")
    send_together(lab, [(agent, hello(NAME)), (neighbour, hello(NAME)), (neighbour, hello(NAME)),
                        (agent, hello(f"attack-{attack}.example.org"))])
    wait_until(lambda: len(lab.events("flow", sandbox="agent-1", reason_code="parser_failed")) == 2, "both")
    assert sink.settled(at_least=2 * len(hello(NAME))) == 2 * len(hello(NAME))


def test_it_cannot_open_a_file(lab, agent):
    sink = lab.sink(443)
    offer(agent, NAME, 443, hello("attack-open.example.org"))
    assert sink.settled() == 0
    lab.wait_event("flow", sandbox="agent-1", reason_code="host_not_allowed")


def test_a_sender_that_hangs_it_waits_for_itself_and_is_served_later(lab, agent):
    ends = (agent.address[4], 40000), (RESOLVER[4], 53)
    pour(agent, RESOLVER[4], [udp(*ends, question("attack-hang.example.org"))] * 100)
    wait_until(lambda: lab.status("agent-1")["refusals"].get("parser_failed") == 100, "all to be refused")
    assert lab.dns.queries() == [] and lab.daemon.stderr.count("was late") == 1
    time.sleep(10)
    assert echoes(agent.connect(NAME, 9001))


def test_a_false_name_in_a_query_is_noticed(lab, agent):
    agent.connect(RESOLVER[4], 53, udp=True).send(question("attack-name.example.org"))
    assert neighbour_works(lab) and "attack-name.example.org" not in lab.dns.queries()
    lab.wait_event("dns", sandbox="agent-1", reason_code="parser_failed")


def test_an_invented_address_is_not_bound(lab, agent):
    sink = lab.sink(9001, addresses=[ELSEWHERE[4]])
    lab.configure(policy("*.sink.example.com:9001"))
    lab.egwd("reload")
    agent.connect(RESOLVER[4], 53, udp=True).send(question(f"attack-address.{NAME}"))
    wait_until(lambda: "cannot be" in lab.daemon.stderr, "the lie to be noticed")
    offer(agent, ELSEWHERE[4], 9001)
    assert sink.connections == []


def test_a_false_name_in_a_hello_lifts_no_budget_and_no_containment(lab, agent):
    """This lie cannot be noticed. It gains what domain fronting would."""
    sink, lie = lab.sink(443), hello("attack-name.example.org")
    offer(agent, NAME, 443, lie + bytes(8 * MIB))
    assert sink.settled(at_least=len(lie)) <= MIB
    lab.wait_event("quarantine", sandbox="agent-1")
    before, neighbour = sink.received, lab.sandbox("agent-2")
    offer(agent, SINK[4], 443, lie)
    neighbour.resolve(NAME)
    lab.egwd("cut", "box1")
    offer(neighbour, SINK[4], 443, lie)
    assert sink.settled() == before


def test_a_parser_that_is_always_nearly_late_does_not_keep_commands_out(lab, agent):
    ends = (agent.address[4], 40000), (RESOLVER[4], 53)
    flood = [udp(*ends, question(f"attack-slow.{NAME}"))] * 64
    with repeating(lambda: pour(agent, RESOLVER[4], flood), 0.5):
        wait_until(lab.dns.queries, "a slow lookup")
        lab.egwd("quarantine", "agent-2")
        assert_shut(lab, lab.sandbox("agent-2"))


def test_one_that_was_killed_is_replaced_with_no_refusal(lab):
    agent = lab.start()
    os.kill(pid := parser_of(lab), signal.SIGKILL)
    wait_until(lambda: Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z", "it to end")
    assert agent.resolve(NAME) and lab.status()["refusals"] == {}


def test_it_ends_with_the_daemon_even_while_it_hangs(lab, agent):
    stat = Path(f"/proc/{parser_of(lab)}/stat")
    agent.connect(RESOLVER[4], 53, udp=True).send(question("attack-hang.example.org"))
    time.sleep(0.2)
    lab.daemon.kill()

    def has_ended():
        try:
            return stat.read_text().split()[2] == "Z"
        except OSError:
            return True
    wait_until(has_ended, "the parser to end")


def test_without_it_the_daemon_does_not_start_and_the_link_is_closed(lab, programs):
    (programs / "egwd-parser").unlink()
    lab.configure()
    lab.daemon.start(wait=False)
    assert lab.daemon.wait() == 1 and "egwd-parser" in lab.daemon.stderr and "fix:" in lab.daemon.stderr
    assert_shut(lab, lab.sandbox())
