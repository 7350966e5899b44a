# SPDX-License-Identifier: GPL-2.0-or-later
"""The hook command, and the webhook example."""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from lab import ROOT, budget, packets, policy, wait_until
from lab.client import offer
from lab.programs import HAS_OTHER_USERS, children, copy_programs
from lab.servers import SINK

RECORD = "cat >>alerts"


@pytest.fixture(autouse=True)
def home_is_open_to_hooks(lab):
    lab.control.home.chmod(0o1777)


def hook(script, *arguments, **keys):
    """Hooks start in the daemon's folder, which here is the control node's home."""
    return {"command": ["sh", "-c", script, "hook", *arguments], **keys}


def lines(lab, name):
    path = lab.control.home / name
    return path.read_text().split("\n")[:-1] if path.exists() else []


def alerts(lab, count):
    wait_until(lambda: len(lines(lab, "alerts")) >= count, f"{count} alerts")
    return [json.loads(line) for line in lines(lab, "alerts")]


def test_each_alert_arrives_as_its_event(lab):
    lab.sink()
    agent = lab.start(policy("sink.example.com:9000",
                             budget("sink.example.com", bytes_per_minute=1000, on_exceed="finding")),
                      hook=hook(RECORD))
    offer(agent, SINK[4], 9001)
    offer(agent, "sink.example.com", 9000, bytes(5000))
    lab.wait_event("finding", type="egress_budget")
    offer(lab.node, SINK[4], 9000)
    lab.egwd("quarantine", "agent-1")
    lab.egwd("cut", "box1")
    lab.daemon.stop()
    told = alerts(lab, 4)
    assert {alert["event"] for alert in told} == {"finding", "tripwire", "quarantine", "cut"}
    assert all(alert in lab.events() for alert in told)


def test_no_shell_reads_the_command_or_the_alert(lab):
    text = "$(touch made); `touch made` * > made"
    lab.start(hook={"command": ["tee", "alerts", text]})
    lab.egwd("quarantine", "agent-1", "--reason", text)
    assert alerts(lab, 1)[0]["reason"] == text
    assert (lab.control.home / text).exists() and not (lab.control.home / "made").exists()


def is_running(pid):
    with contextlib.suppress(OSError):
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


def test_slow_hook_is_ended_with_its_children(lab):
    lab.start(hook=hook("sleep 60 & echo $! >child; wait", timeout=2, retries=0))
    lab.egwd("quarantine", "agent-1")
    assert "time limit" in lab.wait_event("hook_failed", alert="quarantine", sandbox="agent-1")["reason"]
    wait_until(lambda: not is_running(lines(lab, "child")[0]), "the hook's child to end")


WAITS = RECORD + "; for n in $(seq 120); do [ -e go ] && break; sleep 0.5; done"


def test_waiting_hook_delays_nothing(lab):
    sink = lab.sink()
    agent = lab.start(hook=hook(WAITS, timeout=100))
    agent.resolve("sink.example.com")
    lab.egwd("quarantine", "agent-1")
    alerts(lab, 1)
    offer(agent, SINK[4], 9000)
    assert sink.connections == []
    assert lab.sandbox("agent-2").curl("https://allowed.example.com/").stdout.startswith("hello")
    lab.egwd("cut", "box1")
    assert alerts(lab, 2)[1]["event"] == "cut" and lab.events("hook_failed") == []
    (lab.control.home / "go").touch()


def test_flood_of_trips_does_not_crowd_out_a_cut(lab):
    nodes = [lab.node, lab.add_node(), lab.add_node()]
    lab.start(hook=hook(WAITS, timeout=100))
    for node in nodes:
        packets.send(node, *(packets.tcp((node.address[4], 40000), (SINK[4], port), packets.SYN)
                             for port in range(1000, 1100)))
    assert "too many" in lab.wait_event("hook_failed", alert="tripwire")["reason"]
    lab.egwd("cut", "box1")
    (lab.control.home / "go").touch()
    assert "cut" in [alert["event"] for alert in alerts(lab, 100)[:100]]


@pytest.mark.parametrize("command, reason", [
    (["sh", "-c", "echo no luck; exit 3"], "status 3"), (["sh", "-c", "kill -9 $$"], "status 137"),
    (["./absent"], "No such file"), (["./egwd.yaml"], "Permission denied")],
    ids=["failing", "killed", "missing", "not_executable"])
def test_failure_is_reported_and_the_quarantine_stands(lab, command, reason):
    sink = lab.sink()
    agent = lab.start(hook={"command": command, "retries": 0})
    agent.resolve("sink.example.com")
    lab.egwd("quarantine", "agent-1")
    offer(agent, SINK[4], 9000)
    assert sink.connections == []
    assert reason in lab.wait_event("hook_failed", alert="quarantine")["reason"]
    assert ("no luck" in lab.daemon.stderr) == (reason == "status 3")


def test_reload_changes_the_hook_and_it_runs_with_the_daemon_down(lab, agent):
    lab.configure(hook=hook(RECORD))
    lab.egwd("reload")
    lab.egwd("quarantine", "agent-1")
    lab.daemon.stop()
    lab.egwd("cut", "box1")
    assert [alert["event"] for alert in alerts(lab, 2)] == ["quarantine", "cut"]


def test_failed_hook_is_tried_again(lab):
    lab.start(hook=hook(RECORD + '; [ "$(wc -l <alerts)" = 2 ]'))
    lab.egwd("quarantine", "agent-1")
    assert alerts(lab, 2) == [lab.wait_event("quarantine")] * 2
    lab.egwd("cut", "box1")
    assert lab.wait_event("hook_failed")["alert"] == "cut"
    assert [alert["event"] for alert in alerts(lab, 5)] == ["quarantine"] * 2 + ["cut"] * 3
    assert len(lab.events("hook_failed")) == 1


def test_failure_is_shown_with_the_daemon_down(lab):
    lab.configure(hook=hook("exit 3", retries=0))
    assert "the hook sh failed: it ended with status 3" in lab.egwd("cut", "box1").stderr


@pytest.mark.parametrize("also", [[], ["throttle"], ["budget_warning", "throttle"]], ids=len)
def test_warnings_and_throttles_reach_only_a_hook_that_asks(lab, also):
    lab.sink()
    limit = budget("**", bytes_per_minute="100KiB", connections_per_minute=1, on_exceed="throttle")
    agent = lab.start(policy("sink.example.com:9000", limit), hook=hook(RECORD, also=also))
    agent.connect("sink.example.com", 9000).sendall(bytes(120_000))
    lab.wait_event("budget_warning")
    lab.wait_event("throttle")
    lab.egwd("cut", "box1")
    notifiers = children(lab.daemon.pid, "egwd-notify")
    lab.daemon.stop()
    wait_until(lambda: not any(map(is_running, notifiers)), "the notifier to finish")
    assert {alert["event"] for alert in alerts(lab, 1)} == {"cut", *also}


def test_stop_waits_for_no_hook_and_loses_no_alert(lab):
    lab.start(hook=hook(WAITS + "; echo >>finished", timeout=100))
    for _ in range(20):
        lab.egwd("quarantine", "agent-1")
        lab.egwd("release", "agent-1")
    alerts(lab, 8)
    lab.daemon.stop()
    assert lines(lab, "finished") == []
    (lab.control.home / "go").touch()
    wait_until(lambda: len(lines(lab, "finished")) == 20, "every hook to finish")


@pytest.mark.skipif(not HAS_OTHER_USERS, reason="needs real root, to act as another user")
@pytest.mark.parametrize("daemon_runs", [True, False])
def test_hook_cannot_release_or_write_the_store(lab, daemon_runs):
    script = """"$1" release --config "$2" agent-1; echo $? >>tried; touch "$3/made"; echo $? >>tried
        echo >>"$3/state.db"; echo $? >>tried; grep -E '^(Uid|Cap...):' /proc/self/status >status"""
    arguments = copy_programs(lab.dir / "programs"), lab.config_file, lab.state_dir
    lab.start(hook=hook(script, *map(str, arguments)))
    if not daemon_runs:
        lab.daemon.stop()
    lab.egwd("quarantine", "agent-1")
    user, *capabilities = wait_until(lambda: lines(lab, "status"), "the hook")
    if not daemon_runs:
        lab.daemon.start()
    assert lab.status("agent-1")["state"] == "quarantined" and not (lab.state_dir / "made").exists()
    assert len(lines(lab, "tried")) == 3 and "0" not in lines(lab, "tried")
    assert user.split()[1:] == ["65534"] * 4 and {int(line.split()[1], 16) for line in capabilities} == {0}


def test_killed_notifier_is_replaced_or_missed(lab):
    lab.start(hook=hook(RECORD))
    [keeper] = children(lab.daemon.pid, "egwd-notify")
    [worker] = wait_until(lambda: children(keeper, "egwd-notify"), "the notifier")
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: "starting another" in lab.daemon.stderr, "the warning")
    lab.egwd("quarantine", "agent-1")
    assert alerts(lab, 1)[0]["sandbox"] == "agent-1"

    for pid in keeper, *children(keeper, "egwd-notify"):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: "restart egwd" in lab.daemon.stderr, "the warning")
    lab.egwd("cut", "box1")
    assert "not running" in lab.wait_event("hook_failed", alert="cut", node="box1")["reason"]


def webhook(lab, url):
    (lab.dir / "webhook.url").write_bytes(f"\ufeff{url}\r\n".encode())
    script = shutil.copy(ROOT / "deploy/webhook.sh", lab.dir)  # the checkout may be in a private home
    lab.start(hook={"command": [str(script), str(lab.dir / "webhook.url")], "retries": 0})
    lab.egwd("cut", "box1", "--reason", '@"odd" \\ text')


def test_webhook_example_posts_the_alert(lab):
    server = lab.internet.open_socket()
    server.bind((SINK[4], 80))
    server.listen()
    webhook(lab, "http://sink.example.com/alerts?key=a&b=[1]")
    with server.accept()[0] as sock, sock.makefile("rb") as request:
        head = b"".join(iter(request.readline, b"\r\n"))
        body = json.loads(request.readline())
        sock.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    assert head.startswith(b"POST /alerts?key=a&b=[1] ") and b"Content-Type: application/json" in head
    assert body == lab.wait_event("cut")
    lab.daemon.stop()
    assert lab.events("hook_failed") == []


def test_webhook_example_fails_when_the_server_refuses(lab):
    webhook(lab, "https://allowed.example.com/files/1MiB")
    lab.wait_event("hook_failed", alert="cut", node="box1")
    assert "405" in lab.daemon.stderr
