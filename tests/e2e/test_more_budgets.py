# SPDX-License-Identifier: GPL-2.0-or-later
"""The limits beside bytes_per_minute, pools, throttles and the operator's ceiling, by what the host got."""

import concurrent.futures
import contextlib

import pytest

from lab import budget, policy, wait_until
from lab.client import echoes, offer

MIB = 1 << 20
SINK, TWIN = "sink.example.com", "twin.example.com"
TWIN_ADDRESS = "203.0.113.21"

pytestmark = pytest.mark.lab(names={TWIN: [TWIN_ADDRESS]})


def limited(*budgets):
    return policy(f"{SINK}:9000,9001", f"{TWIN}:9000", *budgets)


def flood(agent, hosts, size=8 * MIB, timeout=20):
    """Eight streams at line rate."""
    streams = [agent.connect(hosts[turn % len(hosts)], 9000, timeout=timeout) for turn in range(8)]
    data = bytes(size)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for sock in streams:
            pool.submit(sock.sendall, data)


def deliver(agent, sink, size, host=SINK):
    expected = sink.received + size
    offer(agent, host, 9000, bytes(size), timeout=20)
    sink.wait_received(expected)


@pytest.mark.parametrize("tightest", ["bytes_per_minute", "bytes_per_hour", "bytes_total"])
@pytest.mark.parametrize("alone", [True, False], ids=["alone", "among_others"])
def test_tightest_limit_holds_at_line_rate(lab, tightest, alone):
    sink = lab.sink()
    others = {"bytes_per_minute": "5MiB", "bytes_per_hour": "6 MiB", "bytes_total": "7MB",
              "connections_per_minute": 100}
    budgets = [budget(SINK, **{tightest: "4MiB"})]
    if not alone:
        budgets = [budget(SINK, **others | {tightest: "4MiB"}), budget("*.example.com", **others)]
    flood(lab.start(limited(*budgets)), [SINK])
    assert sink.settled(at_least=MIB) <= 4 * MIB
    lab.wait_event("quarantine", sandbox="agent-1", reason_code="egress_budget_exceeded")
    assert f"({tightest})" in lab.status("agent-1")["reason"]


@pytest.mark.parametrize("limit", ["bytes_per_hour", "bytes_total"])
def test_long_limit_outlasts_a_restart(lab, limit):
    sink = lab.sink()
    agent = lab.start(limited(budget(SINK, **{limit: MIB})))
    deliver(agent, sink, 700_000)
    lab.daemon.restart()
    offer(agent, SINK, 9000, bytes(700_000))
    assert sink.settled(at_least=750_000) <= MIB
    lab.wait_event("quarantine", sandbox="agent-1")


@pytest.mark.parametrize("on_exceed", ["deny", "throttle"])
def test_connections_per_minute(lab, on_exceed):
    sink = lab.sink()
    agent = lab.start(limited(budget(SINK, connections_per_minute=5, on_exceed=on_exceed)))
    addresses = [agent.resolve(SINK, family)[0] for family in (4, 6)]
    for turn in range(5):
        deliver(agent, sink, 10, addresses[turn % 2])
    for address in addresses:
        offer(agent, address, 9000, bytes(10))
    assert sink.settled(at_least=50) == 50
    lab.wait_event("quarantine" if on_exceed == "deny" else "throttle", sandbox="agent-1")
    assert lab.status("agent-1")["state"] == ("quarantined" if on_exceed == "deny" else "active")


def test_connections_opened_together_are_counted(lab):
    """All the handshakes come first, and only then the payloads."""
    sink = lab.sink()
    agent = lab.start(limited(budget(SINK, connections_per_minute=5, on_exceed="throttle")))
    address, streams = agent.resolve(SINK)[0], []
    for _ in range(8):
        with contextlib.suppress(OSError):
            streams.append(agent.connect(address, 9000, timeout=2))
    for sock in streams:
        with contextlib.suppress(OSError):
            sock.sendall(bytes(10))
    assert sink.settled(at_least=50) == 50


def test_scope_sandbox_pools_hosts(lab):
    sinks = lab.sink(), lab.sink(addresses=[TWIN_ADDRESS])
    agent = lab.start(limited(budget(SINK, TWIN, bytes_per_minute="4MiB", scope="sandbox")))
    flood(agent, [SINK, TWIN])
    assert MIB < sum(sink.settled() for sink in sinks) <= 4 * MIB
    lab.wait_event("quarantine", sandbox="agent-1")


@pytest.mark.parametrize("scope, size", [("host", 700_000), ("sandbox", 400_000)])
def test_work_within_either_scope_passes(lab, scope, size):
    sink, twin = lab.sink(), lab.sink(addresses=[TWIN_ADDRESS])
    lab.start(limited(budget(SINK, TWIN, bytes_per_minute=MIB, scope=scope)))
    for sandbox in lab.sandboxes.values():
        deliver(sandbox, sink, size)
        deliver(sandbox, twin, size, TWIN)
    assert lab.events("quarantine") == []


@pytest.mark.timeout(300)
def test_throttle_waits_and_goes_on(lab):
    sink, twin = lab.sink(), lab.sink(addresses=[TWIN_ADDRESS])
    agent = lab.start(limited(budget(SINK, bytes_per_minute=MIB, on_exceed="throttle")))
    sock = agent.connect(SINK, 9000, timeout=240)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        sending = pool.submit(sock.sendall, bytes(1_400_000))
        lab.wait_event("throttle", sandbox="agent-1", host=SINK, limit="bytes_per_minute")
        deliver(agent, twin, 2 * MIB, TWIN)
        wait_until(lambda: sink.received == 1_400_000, "the rest to arrive", timeout=240)
        sending.result()
    assert sink.busiest_window(60) <= MIB
    assert lab.events("quarantine") == []


def test_throttle_holds_at_line_rate_until_a_release(lab):
    sink = lab.sink()
    agent = lab.start(limited(budget(SINK, bytes_total="2MiB", on_exceed="throttle")))
    flood(agent, [SINK], timeout=5)
    assert sink.settled(at_least=MIB / 2) <= 2 * MIB
    assert lab.status("agent-1")["state"] == "active"
    lab.egwd("release", "agent-1")
    assert sink.settled(at_least=2 * MIB + 1) <= 4 * MIB


@pytest.mark.parametrize("own", [[], [budget(SINK, TWIN, bytes_per_minute="1GiB", on_exceed="finding")]],
                         ids=["no_budget", "lax_budget"])
def test_operators_ceiling_is_over_every_policy(lab, own):
    sinks = lab.sink(), lab.sink(addresses=[TWIN_ADDRESS])
    agent = lab.start(limited(*own), budgets=[{"bytes_per_hour": "4MiB", "scope": "sandbox"}])
    flood(agent, [SINK, TWIN])
    assert MIB < sum(sink.settled() for sink in sinks) <= 4 * MIB
    assert "budgets[0]" in lab.wait_event("quarantine", sandbox="agent-1")["reason"]
    deliver(lab.sandbox("agent-2"), sinks[0], MIB)


def test_ceiling_leaves_out_what_it_excludes(lab):
    sink, twin = lab.sink(), lab.sink(addresses=[TWIN_ADDRESS])
    agent = lab.start(limited(), budgets=[{"bytes_total": MIB, "exclude": [TWIN]}])
    deliver(agent, twin, 4 * MIB, TWIN)
    offer(agent, SINK, 9000, bytes(4 * MIB))
    assert sink.settled(at_least=MIB / 2) <= MIB


def test_ceiling_from_a_reload_reaches_open_connections(lab):
    sink = lab.sink()
    sock = lab.start(limited()).connect(SINK, 9000, timeout=5)
    sock.sendall(b"x")
    sink.wait_received(1)
    lab.configure(budgets=[{"bytes_total": MIB}])
    lab.egwd("reload")
    with contextlib.suppress(OSError):
        sock.sendall(bytes(8 * MIB))
    assert sink.settled(at_least=MIB / 2) <= MIB


@pytest.mark.parametrize("limit", ["bytes_per_minute", "bytes_per_hour", "bytes_total"])
def test_warning_at_80_percent(lab, limit):
    lab.sink(9001, echo=True)
    sock = lab.start(limited(budget(SINK, **{limit: 100_000}))).connect(SINK, 9001)
    assert all(echoes(sock, bytes(10_000)) for _ in range(7))
    assert lab.status("agent-1")["hosts"][0]["window_bytes"] > 70_000
    assert lab.events("budget_warning") == []
    assert echoes(sock, bytes(10_000))
    warning = lab.wait_event("budget_warning", sandbox="agent-1", host=SINK, limit=limit, limit_value=100_000)
    assert 80_000 <= warning["used"] < 100_000
    assert echoes(sock) and lab.status("agent-1")["state"] == "active"
    assert len(lab.events("budget_warning")) == 1


def test_warning_at_80_percent_of_connections(lab):
    sink = lab.sink()
    agent = lab.start(limited(budget(SINK, connections_per_minute=10)))
    for _ in range(7):
        deliver(agent, sink, 10)
    assert lab.status("agent-1")["state"] == "active" and lab.events("budget_warning") == []
    deliver(agent, sink, 10)
    lab.wait_event("budget_warning", limit="connections_per_minute", used=8)
