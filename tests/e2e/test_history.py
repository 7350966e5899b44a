# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd usage`, the saved part of `egwd log`, and the detectors, against a real daemon."""

import json
import time

import pytest

from lab import wait_until
from lab.lab import EGWD
from stored import run_sql
from terminal import Terminal

MIB = 1 << 20
SINK = "sink.example.com"


def usage(lab, *arguments):
    return json.loads(lab.egwd("usage", "--json", *arguments).stdout)


def by_host(lab, name="agent-1"):
    return {entry["host"]: entry for entry in usage(lab, name)["sandboxes"][0]["hosts"]}


def logged(lab, *options):
    return [json.loads(line) for line in lab.egwd("log", "--json", *options).stdout.splitlines()]


def send(sock, sink, size):
    expected = sink.received + size
    sock.sendall(bytes(size))
    sink.wait_received(expected)


def test_usage_and_log_outlive_the_daemon(lab, agent):
    sink = lab.sink()
    agent.curl("-4", "-o", "/dev/null", "https://allowed.example.com/files/1MiB")
    lab.wait_event("flow_end", host="allowed.example.com")
    for _ in range(3):
        agent.query("unlisted.example.com")
    lab.sandbox("agent-2").query("elsewhere.example.com")
    sock = agent.connect(SINK, 9000)
    send(sock, sink, 2 * MIB)

    hosts = by_host(lab)
    assert list(hosts) == [SINK, "allowed.example.com", "unlisted.example.com"]
    assert 2 * MIB < hosts[SINK]["bytes_out"] < 2.5 * MIB and hosts[SINK]["connections"] == 1
    assert MIB < hosts["allowed.example.com"]["bytes_in"] < 1.3 * MIB
    assert hosts["unlisted.example.com"] == {"host": "unlisted.example.com", "bytes_out": 0, "bytes_in": 0,
                                             "connections": 0, "refusals": 3}
    terminal = Terminal(lab.control, env={"LANG": "C.UTF-8"})
    terminal.enter(f"{EGWD} usage agent-1 --since 10m --config {lab.config_file}")
    assert "with 1 minute to a column" in terminal.wait(r"^ +2\.\d MiB \| +█[^$]*now")
    assert "column" not in lab.egwd("usage", "agent-1").stdout

    # The open connection goes on over the restart, and none of it is counted twice.
    lab.daemon.restart()
    by_host(lab)
    send(sock, sink, MIB)
    lab.daemon.stop()
    after = by_host(lab)
    assert MIB < after[SINK]["bytes_out"] - hosts[SINK]["bytes_out"] < 1.3 * MIB
    assert after[SINK]["connections"] == 1
    everyone = usage(lab, "--since", "7d")
    assert [(entry["name"], entry["refusals"]) for entry in everyone["sandboxes"]] == [
        ("agent-1", 3), ("agent-2", 1)]
    assert sum(point["bytes_out"] for point in everyone["series"]) == sum(
        entry["bytes_out"] for entry in after.values())

    assert logged(lab) == lab.events()
    lab.daemon.start()
    assert logged(lab) == lab.events()
    assert logged(lab, "--host", "Unlisted.example.com") == lab.events(host="unlisted.example.com")
    assert logged(lab, "--host", "*.example.com", "--sandbox", "agent-2") == lab.events(sandbox="agent-2")
    time.sleep(2)
    assert logged(lab, "--since", "1s", "--sandbox", "agent-2") == []
    assert lab.egwd("usage", "nobody", check=False).returncode == 1


def test_hostile_sandbox_pushes_out_only_its_own(lab, agent):
    neighbour = lab.sandbox("agent-2")
    neighbour.curl("-4", "https://httpbin.org/get")
    lab.wait_event("flow_end", sandbox="agent-2")
    neighbour.query("unlisted.example.com")
    lab.wait_event("dns", sandbox="agent-2", decision="deny")
    for number in range(100):
        agent.query(f"n{number}.example.net")
    for _ in range(2200):
        agent.query("httpbin.org")
    agent.curl("-4", "https://allowed.example.com/")
    assert logged(lab, "--sandbox", "agent-2") == lab.events(sandbox="agent-2")
    assert list(by_host(lab, "agent-2")) == ["httpbin.org", "unlisted.example.com"]
    hosts = by_host(lab)
    assert hosts["allowed.example.com"]["connections"] == 1
    assert sum(entry["refusals"] for entry in hosts.values()) == 100
    assert len(hosts) <= 2 * 32 + 2 and hosts["(other)"]["refusals"] >= 100 - 2 * 32  # midnight may pass


def test_broken_history_stops_nothing(lab):
    lab.state_dir.mkdir()
    lab.control.run("mount", "-n", "-t", "tmpfs", "-o", "size=32m,mode=700", "tmpfs", lab.state_dir)
    agent = lab.start()

    def still_enforces():
        assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")
        agent.curl("--resolve", "unlisted.example.com:443:203.0.113.10", "https://unlisted.example.com/",
                   check=False)
        assert "unlisted" not in str(lab.web.requests())

    by_host(lab)
    lab.control.run("dd", "if=/dev/urandom", f"of={lab.state_dir}/history.db", "bs=4096", "count=8",
                    "conv=notrunc")
    still_enforces()
    wait_until(lambda: "unlisted.example.com" in by_host(lab), "a new history")
    lab.control.run("test", "-e", lab.state_dir / "history.db.damaged")
    assert "moved to" in lab.wait_event("history_failed")["reason"]
    lab.wait_event("history_recovered")

    lab.control.run("fallocate", "-l", "28M", lab.state_dir / "filler")
    still_enforces()
    assert "nearly full" in lab.egwd("usage").stderr
    lab.egwd("quarantine", "agent-2")
    assert [event["sandbox"] for event in logged(lab) if event["event"] == "quarantine"] == ["agent-2"]
    lab.control.run("rm", lab.state_dir / "filler")
    assert lab.egwd("usage").stderr == "" and lab.events("store_failed") == []


def test_baselines_outlive_the_daemon(lab):
    """A day of learning is put on the clock while the daemon is stopped."""
    agent, sink = lab.start(default_budget="none"), lab.sink()
    agent.curl("-4", "https://allowed.example.com/")
    send(agent.connect(SINK, 9000), sink, 1000)
    lab.daemon.stop()
    run_sql(lab.state_dir / "history.db",
            "UPDATE baselines SET first_used = first_used - 1440, busy_minutes = 60")
    lab.daemon.start()
    by_host(lab)
    for sandbox in lab.sandboxes.values():
        sandbox.curl("-4", "https://allowed.example.com/")
    agent.curl("-4", "https://httpbin.org/get")
    sock = agent.connect(SINK, 9000)
    send(sock, sink, 70 * MIB)
    sock.close()
    by_host(lab)
    if not lab.events("finding", type="high_rate"):  # it fell in two periods
        send(agent.connect(SINK, 9000), sink, 70 * MIB)
        by_host(lab)
    assert lab.wait_event("finding", type="high_rate")["sent_bytes"] > 64 * MIB
    assert [(event["type"], event["sandbox"], event["host"]) for event in lab.events("finding")] == [
        ("new_host", "agent-1", "httpbin.org"), ("high_rate", "agent-1", SINK)]
    assert "httpbin.org: the sandbox has not used this host before" in lab.egwd("log").stdout


@pytest.mark.timeout(150)
def test_long_connection_falls_in_its_minutes(lab, agent):
    """Nobody asks in between, so only the daemon's own readings can tell."""
    sink = lab.sink()
    sock = agent.connect(SINK, 9000)
    send(sock, sink, 1)
    if time.time() % 60 > 50:
        time.sleep(61 - time.time() % 60)
    first = int(time.time()) // 60 * 60
    time.sleep(2)  # past the reading that every new connection gets
    send(sock, sink, 2 * MIB)
    time.sleep(max(0, first + 62 - time.time()))
    send(sock, sink, MIB)
    sent = {point["time"]: point["bytes_out"] / MIB for point in usage(lab, "agent-1")["series"]}
    assert 2 < sent[first] < 2.4 and 1 < sent[first + 60] < 1.2
