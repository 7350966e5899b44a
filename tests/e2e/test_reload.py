# SPDX-License-Identifier: GPL-2.0-or-later
"""A reload is all or nothing, and ends only the flows that the new policy forbids."""

import contextlib
import re
import signal

import pytest

from faults import MIB, flood, frozen, limited, open_echo, spend
from lab import UNENFORCED, budget, policy, wait_until
from lab.client import echoes, offer
from lab.servers import SINK


@pytest.mark.parametrize("how", ["command", "sighup"])
def test_new_policy_takes_over(lab, agent, how):
    lab.configure(policy("elsewhere.example.com:443"))
    if how == "command" or UNENFORCED:
        lab.egwd("reload")
    else:
        lab.daemon.signal(signal.SIGHUP)
        lab.wait_event("reload", decision="allow")
    for name in "allowed.example.com", "elsewhere.example.com":
        agent.curl(f"https://{name}/", check=False)
    assert [seen["host"] for seen in lab.web.requests()] == ["elsewhere.example.com"]


def test_forbidden_flows_end_and_the_others_go_on(lab, family):
    lab.sink(9000, echo=True)
    forbidden = lab.sink(9001, echo=True)
    agent = lab.start(policy("sink.example.com:9000,9001"))
    stays, goes = (agent.connect("sink.example.com", port, family) for port in (9000, 9001))
    assert echoes(stays) and echoes(goes, b"before")
    lab.configure(policy("sink.example.com:9000"))
    lab.egwd("reload")
    answered = echoes(goes, b"after")
    assert forbidden.received == len(b"before") and not answered
    wait_until(lambda: forbidden.connections[0].ended == "reset", "the server's side to be reset")
    assert echoes(stays)
    assert echoes(agent.connect(stays.getpeername()[0], 9000)), "the binding outlives the reload"


def test_spent_budget_is_kept(lab):
    sink = lab.sink()
    agent = lab.start(policy("sink.example.com:9000", budget("sink.example.com", bytes_per_minute=MIB)))
    offer(agent, "sink.example.com", 9000, bytes(700_000))
    sink.wait_received(700_000)
    lab.egwd("reload")
    offer(agent, "sink.example.com", 9000, bytes(700_000))
    assert sink.settled(at_least=750_000) <= MIB


def test_new_budget_covers_an_open_flow(lab, agent):
    sink = lab.sink()
    sock = agent.connect("sink.example.com", 9000)
    sock.sendall(b"x")
    sink.wait_received(1)
    lab.configure(policy("sink.example.com:9000", budget("sink.example.com", bytes_per_minute=MIB)))
    lab.egwd("reload")
    with contextlib.suppress(ConnectionError):
        sock.sendall(bytes(8 * MIB))
    assert sink.settled(at_least=MIB / 2) <= MIB


def test_lease_that_still_fits_is_kept(lab):
    sink = lab.sink()
    sock = spend(lab.start(limited(bytes_per_minute=16 * MIB)), sink, 300_000)
    lab.configure(limited(bytes_per_minute=32 * MIB))
    lab.egwd("reload")
    with frozen(lab):
        sock.sendall(bytes(MIB))
        assert sink.settled(at_least=300_000 + MIB) == 300_000 + MIB


@pytest.mark.parametrize("before", [{}, {"on_exceed": "finding"}], ids=["deny", "finding"])
@pytest.mark.parametrize("limit", ["bytes_per_minute", "bytes_per_hour", "bytes_total"])
def test_lower_budget_takes_the_open_lease_back(lab, before, limit):
    sink = lab.sink()
    sock = spend(lab.start(limited(bytes_per_minute=64 * MIB, **before)), sink, 300_000)
    lab.configure(limited(**{limit: MIB}))
    lab.egwd("reload")
    flood(sock)
    assert sink.settled(at_least=MIB / 2) <= MIB


def test_lease_does_not_follow_an_address_to_another_sandbox(lab):
    sink = lab.sink()
    lab.write_policy("agent-1", limited(bytes_per_minute=64 * MIB))
    lab.write_policy("agent-2", limited())
    agent = lab.start()
    old = spend(agent, sink, 300_000)
    one, two = (lab.config["sandboxes"][name]["addresses"] for name in ("agent-1", "agent-2"))
    lab.configure(sandboxes={"agent-1": {"addresses": two}, "agent-2": {"addresses": one}})
    lab.egwd("reload")
    flood(old)
    assert sink.settled(at_least=300_000) == 300_000
    flood(agent.connect("sink.example.com", 9000))
    assert sink.settled(at_least=300_000 + MIB / 2) <= 300_000 + MIB
    assert not lab.events("rules_restored")


def test_sandbox_leaves_while_its_counters_are_in_doubt(lab):
    sink = lab.sink()
    agent = lab.start(policy("sink.example.com:9000"), budgets=[{"bytes_per_minute": 400_000}])
    sock = spend(agent, sink, 10)
    lab.control.nft("reset counters")
    lab.configure(sandboxes={"agent-1": None}, budgets=[{"bytes_per_minute": 100_000}])
    lab.egwd("reload")
    flood(sock)
    assert sink.settled(at_least=10) == 10
    lab.wait_event("rules_restored")


def delay_review(lab, sandbox):
    """Gives it more flows than a reload reviews in one turn, so that the next sandbox has to wait."""
    lab.internet.nft("""table inet deaf {
        chain input { type filter hook input priority 0; tcp dport 9002 drop; }
    }""")
    sandbox.resolve("sink.example.com")
    for port in range(20_000, 22_200):
        with sandbox.open_socket() as sock:
            sock.setblocking(False)
            sock.bind(("", port))
            sock.connect_ex((SINK[4], 9002))
        if port % 100 == 99:
            wait_until(lambda: lab.status(sandbox.name)["flows"] > port - 20_000)


def test_reload_returns_only_after_the_last_of_many_flows(lab):
    sink = lab.sink(9001, echo=True)
    delay_review(lab, lab.start(policy("sink.example.com:9001,9002")))
    late = open_echo(lab.sandbox("agent-2"))
    before = sink.received
    lab.configure(policy("sink.example.com:9002"))
    lab.egwd("reload")
    assert not echoes(late) and sink.received == before


def test_flow_that_awaits_review_is_lent_nothing(lab):
    sink = lab.sink()
    lab.write_policy("agent-1", policy("sink.example.com:9002"))
    lab.write_policy("agent-2", limited(bytes_total=MIB, on_exceed="throttle"))
    delay_review(lab, lab.start())
    flood(lab.sandbox("agent-2").connect("sink.example.com", 9000))
    lab.wait_event("throttle")
    before = sink.settled()
    lab.configure(policy("sink.example.com:9002"))
    lab.egwd("reload")
    assert sink.settled() == before <= MIB


def test_sandboxes_come_and_go(lab, agent):
    lab.add_sandbox()
    lab.configure(sandboxes={"agent-1": None})
    lab.egwd("reload")
    sink = lab.sink()
    offer(agent, SINK[4], 9000)
    assert sink.settled() == 0
    assert lab.sandbox("agent-3").curl("https://allowed.example.com/").stdout.startswith("hello")
    assert [entry["name"] for entry in lab.status()["sandboxes"]] == ["agent-2", "agent-3"]


def test_faulty_reload_keeps_the_old_rules(lab, agent):
    lab.sink(echo=True)
    sock = agent.connect("sink.example.com", 9000)
    lab.write_policy("agent-1", policy("elsewhere.example.com:443"))
    lab.write_policy("agent-2", policy("httpbin.org:443", budget("httpbin.org", bytes_per_minit=1)))
    result = lab.egwd("reload", check=False)
    for name in "allowed.example.com", "elsewhere.example.com":
        agent.curl(f"https://{name}/", check=False)
    assert [seen["host"] for seen in lab.web.requests()] == ["allowed.example.com"]
    assert echoes(sock)
    assert result.returncode == 2
    assert re.search(r"agent-2\.yaml:\d+:\d+: .*bytes_per_minute", result.stderr, re.S)
    lab.wait_event("reload", decision="deny")
