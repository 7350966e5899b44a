# SPDX-License-Identifier: GPL-2.0-or-later
"""`pending`, `grant` and `revoke`, by what the far end received."""

import json
import shlex
import socket

import pytest

from faults import save_all, wipe_kernel
from lab import budget, policy, wait_until
from lab.client import echoes, exchange, offer, request
from lab.lab import EGWD
from lab.middleware import Middleware
from lab.servers import SINK as SINK_ADDRESS
from stored import edit_store
from terminal import Terminal

MIB = 1 << 20
SINK, TWIN, TWIN_ADDRESS = "sink.example.com", "twin.example.com", "203.0.113.21"
OTHER = policy("allowed.example.com:80")

pytestmark = pytest.mark.lab(names={TWIN: [TWIN_ADDRESS]})


def pending(lab, *name):
    return json.loads(lab.egwd("pending", "--json", *name).stdout)["pending"]


def paste(lab, entry):
    lab.control.run(EGWD, *shlex.split(entry["command"])[1:])


def bound(lab):
    return json.loads(lab.egwd("bound", "agent-1", "--json").stdout)["sandboxes"][0]


def deliver(agent, sink, size, host=SINK):
    expected = sink.received + size
    offer(agent, host, 9000, bytes(size), timeout=20)
    sink.wait_received(expected)


def is_refused(agent, name):
    return not agent.query(name).answer


def wait_ended(sink):
    wait_until(lambda: sink.connections[-1].ended, "the connection to end")


def test_refused_then_granted_then_revoked(lab):
    sink, other_port = lab.sink(echo=True), lab.sink(9001, echo=True)
    agent = lab.start(OTHER, deny=[TWIN, f"{SINK}:9001"])
    assert lab.egwd("pending").stdout == "nothing is pending\n"
    for name in [SINK] * 3 + [TWIN, "--help.example.com", "$(id).example.com", "a\\'b.example.com"]:
        assert is_refused(agent, name)
    [entry] = pending(lab)
    assert (entry["sandbox"], entry["host"], entry["count"]) == ("agent-1", SINK, 3)
    assert f"to grant: egwd grant agent-1 {SINK} --config" in lab.egwd("pending", "agent-1").stdout
    assert pending(lab, "agent-2") == []

    paste(lab, entry)
    sock = agent.connect(SINK, 9000)
    assert echoes(sock) and pending(lab) == []
    assert is_refused(lab.sandbox("agent-2"), SINK)
    offer(agent, SINK, 9001)
    assert "deny" in lab.egwd("grant", "agent-1", TWIN, check=False).stderr
    assert is_refused(agent, TWIN) and not other_port.connections
    assert [each["sandbox"] for each in pending(lab)] == ["agent-2"]
    assert "uid 0" in lab.wait_event("grant", sandbox="agent-1", host=SINK)["by"]
    assert f"grant: {SINK}, 59 minutes left, by " in lab.egwd("status", "agent-1").stdout
    assert f"grant: {SINK}" in lab.egwd("explain", "--sandbox", "agent-1", f"{SINK}:9000").stdout
    [row] = [host for host in bound(lab)["hosts"] if host["host"] == SINK]
    assert row["payload_bytes_per_minute"] == 64 * MIB

    save_all(lab)
    lab.daemon.kill()
    lab.daemon.start()
    assert echoes(sock)
    lab.egwd("revoke", "agent-1", SINK, "--reason", "done")
    lab.wait_event("revoke", host=SINK, reason="done")
    wait_ended(sink)
    received = sink.received
    offer(agent, SINK_ADDRESS[4], 9000)
    assert not echoes(sock) and is_refused(agent, SINK) and sink.received == received
    assert lab.egwd("revoke", "agent-1", SINK, check=False).returncode == 1
    assert SINK not in lab.egwd("bound", "agent-1").stdout


def test_ports_addresses_and_expiry(lab):
    sink, other_port = lab.sink(echo=True), lab.sink(9001)
    agent = lab.start(OTHER)
    offer(agent, SINK_ADDRESS[6], 9000, family=6)
    [entry] = pending(lab)
    assert f" '[{SINK_ADDRESS[6]}]:9000' " in entry["command"] and not sink.connections
    paste(lab, entry)
    assert echoes(agent.connect(SINK_ADDRESS[6], 9000, family=6))

    lab.egwd("grant", "agent-1", "unlisted.example.com:80")
    assert b" 200 " in exchange(agent.connect("unlisted.example.com", 80), request("unlisted.example.com"))
    lab.egwd("grant", "agent-1", f"{SINK}:9000")
    sock = agent.connect(SINK, 9000)
    assert echoes(sock)
    offer(agent, SINK, 9001)
    assert [(each["host"], each["port"]) for each in pending(lab)] == [(SINK, 9001)]
    assert not other_port.connections
    lab.egwd("grant", "agent-1", f"{SINK}:9000", "--for", "1s", "--reason", "one more second")
    lab.wait_event("grant_expired", host=SINK, reason="one more second")
    wait_ended(sink)
    assert not echoes(sock) and is_refused(agent, SINK)
    assert f"{SINK}:9000 for 1 second by " in lab.egwd("log").stdout


def test_a_reboot_keeps_a_grant_but_does_not_lengthen_it(lab):
    sink = lab.sink()
    agent = lab.start(OTHER)
    for host in SINK, TWIN:
        lab.egwd("grant", "agent-1", host)
    save_all(lab)
    lab.daemon.kill()
    wipe_kernel(lab)
    edit_store(lab.state_dir / "state.db", "UPDATE facts SET value = replace(value, 'boot_id', 'earlier')")
    edit_store(lab.state_dir / "state.db", """UPDATE sandboxes SET grants = CAST(
        json_replace(CAST(grants AS TEXT), '$[1].until', 1) AS BLOB) WHERE name = 'agent-1'""")
    lab.daemon.start()
    lab.wait_event("grant_expired", host=TWIN)
    deliver(agent, sink, 1000)
    assert is_refused(agent, TWIN)


def test_bytes_let_one_push_through(lab):
    sink, other_port = lab.sink(), lab.sink(9001)
    agent = lab.start(policy(f"{SINK}:9000", budget(SINK, bytes_per_hour="2MiB", on_exceed="deny")))
    lab.egwd("grant", "agent-1", SINK, "--bytes", "24MiB")
    assert bound(lab)["payload_bytes_per_hour"] == 26 * MIB
    assert lab.status("agent-1")["bound"]["bytes_per_day"] == bound(lab)["bytes_per_day"]
    offer(agent, SINK, 9001)
    deliver(agent, sink, 20 * MIB)
    lab.daemon.restart()
    assert lab.status("agent-1")["grants"][0]["used"] >= 20 * MIB
    lab.egwd("revoke", "agent-1", SINK)
    deliver(agent, sink, MIB)
    assert lab.status("agent-1")["state"] == "active" and not other_port.connections

    lab.egwd("grant", "agent-1", SINK, "--bytes", "4MiB")
    offer(agent, SINK, 9000, bytes(16 * MIB))
    lab.wait_event("grant_spent", host=SINK)
    lab.wait_event("quarantine", sandbox="agent-1")
    assert sink.settled(at_least=23 * MIB) <= 26 * MIB
    [entry] = [each for each in pending(lab) if "bytes" in each]
    assert " --bytes 2MiB" in entry["command"]
    assert "still quarantined" in lab.egwd("grant", "agent-1", SINK, "--bytes", "4MiB").stdout
    received = sink.received
    offer(agent, SINK_ADDRESS[4], 9000)
    assert sink.received == received
    lab.egwd("release", "agent-1", "--keep-spent")
    deliver(agent, sink, 2 * MIB)


def test_bytes_end_a_throttle_and_stop_at_the_ceiling(lab):
    sink = lab.sink()
    agent = lab.start(policy(f"{SINK}:9000", budget(SINK, bytes_total="1MiB", on_exceed="throttle")),
                      budgets=[{"bytes_total": "8MiB", "on_exceed": "refuse"}])
    sock = agent.connect(SINK, 9000, timeout=20)
    sock.setsockopt(socket.SOL_SOCKET, 32, 8 * MIB)  # SO_SNDBUFFORCE
    sock.sendall(bytes(3 * MIB // 2))
    lab.wait_event("throttle", sandbox="agent-1")
    assert "budgets[0] still applies" in lab.egwd("grant", "agent-1", SINK, "--bytes", "1GiB").stdout
    sink.wait_received(3 * MIB // 2)
    assert bound(lab)["payload_bytes_per_day"] == 8 * MIB
    offer(agent, SINK, 9000, bytes(16 * MIB))
    assert sink.settled(at_least=5 * MIB) <= 8 * MIB


def test_a_granted_host_is_under_a_budget(lab):
    sink = lab.sink()
    agent = lab.start(OTHER, default_budget={"bytes_total": "1MiB", "on_exceed": "refuse"})
    lab.egwd("grant", "agent-1", SINK)
    offer(agent, SINK, 9000, bytes(4 * MIB))
    assert sink.settled(at_least=MIB / 2) <= MIB
    lab.configure(policy("allowed.example.com:80", budget("allowed.example.com", bytes_total=MIB)),
                  default_budget="none")
    lab.egwd("reload")
    assert "lose its bound" in lab.egwd("grant", "agent-2", SINK, check=False).stderr
    assert is_refused(lab.sandbox("agent-2"), SINK)


def test_bad_input_and_other_sockets_grant_nothing(lab, agent):
    for status, arguments in [(2, ["agent-1", "*.example.com"]), (2, ["agent-1", "https://a.example"]),
                              (2, ["agent-1", f"{TWIN}:0"]), (2, ["agent-1", TWIN, "--for", "5"]),
                              (2, ["agent-1", TWIN, "--for", "31d"]), (2, ["agent-1", TWIN, "--bytes", "0"]),
                              (1, ["nobody", TWIN]), (1, ["agent-1", f"{TWIN}:6443"])]:
        assert lab.egwd("grant", *arguments, check=False).returncode == status, arguments
    for name in "middleware.sock", "cluster.sock":
        with socket.socket(socket.AF_UNIX) as sock, sock.makefile() as replies:
            sock.connect(str(lab.dir / name))
            sock.sendall(json.dumps({"command": "grant", "name": "agent-1", "host": TWIN,
                                     "for_ms": 60000}).encode() + b"\n")
            assert "permission denied" in replies.readline()
    assert lab.status("agent-1")["grants"] == [] and is_refused(agent, TWIN)


def test_bytes_at_the_request_layer(lab):
    limit = {"bytes_per_minute": 1000, "on_exceed": "throttle"}
    with Middleware(lab) as middleware:
        lab.start(budgets=[{"bytes_per_hour": 150_000, "on_exceed": "throttle"}])
        middleware.start()

        def allowed(*sizes):
            return [middleware.ruling(size, limit, "sb-1", SINK) == "allow" for size in sizes]
        assert allowed(100_000) == [False]
        lab.egwd("grant", "sb-1", SINK, "--bytes", "100000")
        assert allowed(100_000, 2000, 1000, 1) == [True, False, True, False]
        lab.egwd("grant", "sb-1", SINK, "--bytes", "100000")
        assert allowed(50_000, 40_000) == [False, True]


def test_top_grants_the_selected_entry(lab):
    agent = lab.start(OTHER)
    assert is_refused(agent, TWIN) and is_refused(agent, SINK)
    terminal = Terminal(lab.control)
    terminal.enter(f"{EGWD} top --config {lab.config_file}")
    terminal.wait(f"^> agent-1 +{TWIN} +1 lookup")
    terminal.press("Tab")
    terminal.wait(f"^> agent-1 +{SINK}")
    terminal.press("g", "g", "Tab")  # the second must not fall on the entry that is left
    terminal.wait(f"^> agent-1 +{TWIN}")
    assert agent.resolve(SINK) and is_refused(agent, TWIN)
    lab.wait_event("grant", host=SINK, reason="granted in egwd top")
