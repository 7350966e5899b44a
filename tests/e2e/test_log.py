# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd log`: the daemon's latest events, for people or as JSON."""

import json
import re
import signal
import subprocess

from lab import wait_until
from lab.client import exchange, hello
from lab.lab import EGWD

KEPT = 2048


def logged(lab, *options):
    return [json.loads(line) for line in lab.egwd("log", "--json", *options).stdout.splitlines()]


def follow(lab, *options):
    path = lab.dir / "followed"
    with path.open("w") as file:
        process = lab.control.spawn(EGWD, "log", "--follow", "--config", lab.config_file, *options,
                                    stdout=file, stderr=subprocess.STDOUT)
    wait_until(lambda: "ready" in path.read_text(), "the first event")
    return process, path.read_text


def test_filters(lab, agent):
    for sandbox in lab.sandboxes.values():
        sandbox.query("httpbin.org")
        sandbox.query("unlisted.example.com")
    lab.egwd("quarantine", "agent-2")
    lab.wait_event("quarantine")
    assert logged(lab) == lab.events()
    assert logged(lab, "--sandbox", "agent-2") == lab.events(sandbox="agent-2")
    assert logged(lab, "--sandbox", "box1") == lab.events(node="box1")
    assert logged(lab, "--decision", "allow") == lab.events(decision="allow")
    assert [event["host"] for event in logged(lab, "--sandbox", "agent-1", "--decision", "DENY")] == [
        "unlisted.example.com"]


def test_for_people(lab, agent):
    agent.curl("-4", "https://httpbin.org/get")
    exchange(agent.connect("httpbin.org", 443), hello("unlisted.example.com"))
    exchange(agent.connect("httpbin.org", 443), hello("a\n\x1b[2J.example.com"))
    lab.wait_event("flow_end", host="httpbin.org")
    lab.egwd("quarantine", "agent-1", "--reason", "odd\n\x1b[2J\u009b")
    text = lab.egwd("log").stdout
    for line in (r"allow +lookup httpbin.org A", r"allow +httpbin.org:443",
                 r"deny +unlisted.example.com:443 \(host_not_allowed\)",
                 r"end +httpbin.org:443 .+ sent, .+ received",
                 r"quarantine +by root \(uid 0\): odd\\x0a\\x1b\[2J\\x9b"):
        assert re.search(rf"^\w+ \d\d \d\d:\d\d:\d\d  agent-1 +{line}$", text, re.M), text
    assert text.replace("\n", "").isprintable()


def test_bad_usage(lab, agent):
    assert lab.egwd("log", "--decision", "maybe", check=False).returncode == 2
    result = lab.egwd("log", "--sandbox", "nobody", check=False)
    assert result.returncode == 1 and "no sandbox" in result.stderr
    lab.daemon.stop()
    result = lab.egwd("log", "--follow", check=False)
    assert result.returncode == 1 and "not running" in result.stderr


def test_follow_outlives_a_restart(lab, agent):
    _, text = follow(lab)
    agent.query("before.example.com")
    wait_until(lambda: "before.example.com" in text(), "a live event")
    lab.daemon.restart()
    agent.query("after.example.com")
    wait_until(lambda: "after.example.com" in text(), "an event from the new daemon")
    assert "has restarted" in text() and text().count("before.example.com") == 1


def test_follow_ends_with_its_reader(lab, agent):
    result = lab.control.run("sh", "-c", f"{EGWD} log --follow --config {lab.config_file} | head -1")
    assert "ready" in result.stdout


def test_slow_reader_is_told_what_it_missed(lab, agent):
    process, text = follow(lab, "--json")
    process.send_signal(signal.SIGSTOP)
    agent.query("unlisted.example.com")
    lab.egwd("quarantine", "agent-2")
    for _ in range(KEPT + 50):
        agent.query("httpbin.org")
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: text().count("httpbin.org") == KEPT and text().endswith("\n"), "the kept events")
    events = [json.loads(line) for line in text().splitlines() if line.startswith("{")]
    assert [event["count"] for event in events if event["event"] == "dropped_events"] == [50]
    assert "unlisted.example.com" in text() and '"quarantine"' in text()
    assert logged(lab) == lab.events()
    assert lab.egwd("log", "--decision", "deny").stderr == ""
