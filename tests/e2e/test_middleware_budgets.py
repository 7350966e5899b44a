# SPDX-License-Identifier: GPL-2.0-or-later
"""The request layer's rulings, and what it shares with the daemon."""

import json
import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import wait_until
from lab.client import offer
from lab.lab import CONTROL, CONTROL_WAN
from lab.messages import ALLOW, DENY, PB, evaluation
from lab.middleware import PORT, Middleware

EXCEEDED, QUARANTINED = "deny egress_budget_exceeded", "deny sandbox_quarantined"
HUNDRED = {"bytes_per_minute": 100}


@pytest.fixture
def unstarted(lab):
    with Middleware(lab) as middleware:
        yield middleware


@pytest.fixture
def middleware(unstarted, agent):
    unstarted.start()
    return unstarted


def finding(severity):
    return PB["Finding"](type="egress_budget", label="httpbin.org", count=1, confidence="high",
                         severity=severity)


def evaluation_status(middleware):
    return middleware.status("EvaluateHttpRequest", evaluation(1).SerializeToString())


def test_sixteen_posts_then_quarantine_at_both_layers(lab, middleware):
    sink, budget = lab.sink(), {"bytes_per_minute": 1048576}
    offer(lab.sandbox(), "sink.example.com", 9000, b"before")
    assert sink.settled(at_least=len(b"before")) == len(b"before")
    assert [middleware.ruling(64 << 10, budget) for _ in range(17)] == ["allow"] * 16 + [EXCEEDED]
    assert middleware.ruling(0, budget, method="GET") == QUARANTINED
    offer(lab.sandbox(), "203.0.113.20", 9000)
    assert sink.settled(at_least=len(b"before")) == len(b"before")
    assert lab.status("agent-1")["state"] == "quarantined"
    assert [line["window_bytes"] for line in middleware.log(18)[-3:]] == [1048576] * 3
    assert "hello" in lab.sandbox("agent-2").curl("https://httpbin.org/").stdout
    lab.egwd("release", "agent-1")
    assert middleware.ruling(64 << 10, budget) == "allow"


def test_quarantine_covers_every_host_of_one_sandbox(lab, middleware):
    """Neither of these is in the configuration."""
    assert middleware.ruling(60, HUNDRED, "sb-1") == "allow"
    assert middleware.evaluate(evaluation(60, HUNDRED, "sb-1")) == PB["Result"](
        decision=DENY, reason_code="egress_budget_exceeded", findings=[finding("high")])
    assert middleware.evaluate(evaluation(1, None, "sb-1", "other.example.com")) == PB["Result"](
        decision=DENY, reason_code="sandbox_quarantined")
    assert middleware.ruling(60, HUNDRED, "sb-2") == "allow"
    assert [line["window_bytes"] for line in middleware.log(4)] == [60, 60, 0, 60]
    assert [lab.status(name)["state"] for name in ("sb-1", "sb-2")] == ["quarantined", "active"]


def test_last_byte_fits_and_hosts_are_apart(middleware):
    assert middleware.evaluate(evaluation(100, HUNDRED)) == PB["Result"](decision=ALLOW)
    assert middleware.ruling(100, HUNDRED, host="other.example.com") == "allow"
    other_port = evaluation(1, HUNDRED, host="HTTPBIN.org")
    other_port.target.port = 80
    assert middleware.evaluate(other_port).decision == DENY


def test_size_is_the_larger_of_body_and_content_length(middleware):
    rows = [(0, [("Content-Length", "600")], 600),
            (700, [("content-length", "600")], 700),
            (0, [("content-length", "9"), ("content-length", "5"), ("content-length", "7x")], 5),
            (3, [("content-length", "-9"), ("content-length", ""), ("x-length", "99")], 3),
            (4 << 20, [], 4 << 20)]
    for size, headers, _ in rows:
        assert middleware.ruling(size, headers=headers) == "allow"
    log = middleware.log(len(rows))
    assert [line["request_bytes"] for line in log] == [row[2] for row in rows]
    assert log[-1]["window_bytes"] == sum(row[2] for row in rows)
    twice = [middleware.ruling(0, {"bytes_per_minute": 1000}, "sb-1", headers=rows[0][1]) for _ in range(2)]
    assert twice == ["allow", EXCEEDED]
    assert middleware.ruling(0, HUNDRED, "sb-2", headers=[("content-length", str(2 ** 64 + 1))]) == EXCEEDED


def test_log_line(lab, middleware):
    unlogged = evaluation()
    unlogged.phase = 2
    middleware.evaluate(unlogged)
    for request in evaluation(sandbox="agent-2"), evaluation(budget={}):
        assert middleware.status("EvaluateHttpRequest", request.SerializeToString()) != "OK"
    request = evaluation(budget=HUNDRED)
    request.target.path, request.target.query, request.body = '/\u2603"\n\x1b', "secret=1", b"secret"
    request.context.originating_process.binary = "/usr/bin/curl"
    middleware.evaluate(request)
    [record] = middleware.log(1)
    expected = {"ts": round(record["ts"], 3), "sandbox_id": "agent-1", "sandbox": "demo",
                "binary": "/usr/bin/curl", "method": "POST", "host": "httpbin.org",
                "path": request.target.path, "request_bytes": 6, "window_bytes": 6, "decision": "allow",
                "reason_code": ""}
    line = json.dumps(expected).replace(str(expected["ts"]), f"{expected['ts']:.3f}")
    assert middleware.log_file.read_text().replace("u001B", "u001b") == line + "\n"
    assert abs(record["ts"] - time.time()) < 60
    assert "secret" not in json.dumps(lab.wait_event("request", sandbox="agent-1", decision="allow"))


def test_finding_allows_and_reports(lab, middleware):
    budget = HUNDRED | {"on_exceed": "finding"}
    assert middleware.ruling(90, budget) == "allow"
    assert middleware.evaluate(evaluation(90, budget)) == PB["Result"](
        decision=ALLOW, reason_code="egress_budget_exceeded", findings=[finding("medium")])
    assert middleware.log(2)[1]["window_bytes"] == 180
    assert lab.status("agent-1")["state"] == "active"


@pytest.mark.timeout(180)
def test_window_rolls_and_ends_a_throttle_but_not_an_hour(lab, middleware):
    throttle, hourly = HUNDRED | {"on_exceed": "throttle"}, {"bytes_per_hour": 100}
    assert middleware.ruling(90, HUNDRED, "sb-1") == middleware.ruling(90, hourly, "sb-2") == "allow"
    assert [middleware.ruling(size, throttle) for size in (90, 90, 10)] == ["allow", EXCEEDED, "allow"]
    assert middleware.ruling(90, throttle, host="other.example.com") == "allow"
    assert lab.status("agent-1")["state"] == "active"
    time.sleep(62)
    assert middleware.ruling(90, HUNDRED, "sb-1") == middleware.ruling(90, throttle) == "allow"
    assert [line["window_bytes"] for line in middleware.log(8)[6:]] == [90, 90]
    assert middleware.ruling(90, hourly, "sb-2") == EXCEEDED


def test_each_kind_of_limit(middleware):
    def rulings(name, budget, requests):
        return [middleware.ruling(size, budget, name, f"{label}.example.com", method)
                for method, label, size in requests]
    get, post, elsewhere = ("GET", "a", 0), ("POST", "a", 600), ("POST", "b", 600)
    reads = [get, ("HEAD", "a", 0), ("OPTIONS", "a", 0)]
    rows = {
        "requests": ({"requests_per_minute": 3}, [get, post, get, get]),
        "writes": ({"writes_per_minute": 2},
                   [post, *reads, ("DELETE", "a", 0), *reads, ("PROPFIND", "a", 0)]),
        "hour": ({"bytes_per_hour": "1 kB"}, [post, elsewhere, post]),
        "total": ({"bytes_total": "1KiB", "bytes_per_minute": "1MiB"}, [post, elsewhere, post]),
        "scope": ({"bytes_per_minute": 1000, "scope": "sandbox"}, [post, elsewhere]),
        "true": ({"bytes_per_minute": True}, [("POST", "a", 1)] * 2),
    }
    for name, (budget, requests) in rows.items():
        expected = ["allow"] * (len(requests) - 1) + [EXCEEDED, QUARANTINED]
        assert rulings(name, budget, [*requests, get]) == expected, name


def test_operators_ceiling_applies_whatever_the_policy_says(lab, unstarted):
    lab.start(budgets=[{"bytes_per_hour": "1MiB", "scope": "sandbox"}])
    unstarted.start()
    for sandbox, budget in ("agent-1", None), ("sb-1", {"bytes_per_minute": "1GiB", "on_exceed": "finding"}):
        assert [unstarted.ruling(512 << 10, budget, sandbox, f"{label}.example.com")
                for label in "abc"] == ["allow", "allow", EXCEEDED]


def test_parallel_calls_share_one_budget(middleware):
    budget = {"bytes_per_minute": 100 * 1000, "on_exceed": "throttle"}
    with ThreadPoolExecutor(32) as pool:
        rulings = list(pool.map(lambda _: middleware.ruling(1000, budget), range(160)))
    assert (rulings.count("allow"), rulings.count(EXCEEDED)) == (100, 60)


def test_operators_quarantine_and_cut_deny_requests(lab, middleware):
    lab.egwd("quarantine", "agent-1")
    assert [middleware.ruling(sandbox=name) for name in ("agent-1", "agent-2")] == [QUARANTINED, "allow"]
    lab.egwd("cut", "box1")
    assert middleware.ruling(sandbox="agent-2") == "deny node_cut"


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_state_outlives_both_processes(lab, middleware, ending):
    assert middleware.ruling(90, HUNDRED, "sb-1") == "allow"
    assert middleware.ruling(101, HUNDRED, "sb-2") == EXCEEDED
    lab.egwd("quarantine", "agent-2")  # returns once the disk has everything so far
    getattr(lab.daemon, ending)()
    middleware.stop()
    lab.daemon.start()
    middleware.start()
    assert middleware.ruling(0, None, "sb-2") == QUARANTINED
    assert middleware.ruling(11, HUNDRED, "sb-1") == EXCEEDED


def test_calls_fail_without_the_daemon_until_it_is_back(lab, unstarted):
    unstarted.start()
    assert [evaluation_status(unstarted) for _ in range(3)] == ["UNAVAILABLE"] * 3
    assert unstarted.status("Describe") == "OK", "the gateway does not start without this"
    lab.start()
    assert unstarted.ruling() == "allow"
    lab.daemon.kill()
    assert evaluation_status(unstarted) == "UNAVAILABLE"
    lab.daemon.start()
    assert unstarted.ruling() == "allow"
    unstarted.stop()
    assert len(unstarted.log(2)) == 2
    notices = re.findall("requests fail|answers again", unstarted.stderr)
    assert notices == ["requests fail", "answers again"] * 2


def test_stopped_daemon_fails_calls_and_its_late_answers_reach_no_other(lab, middleware):
    assert middleware.ruling() == "allow"
    lab.egwd("quarantine", "agent-2")
    lab.daemon.signal(signal.SIGSTOP)
    assert evaluation_status(middleware) == "UNAVAILABLE"
    assert middleware.status("Describe") == "OK"
    lab.daemon.signal(signal.SIGCONT)
    assert middleware.ruling(sandbox="agent-2") == QUARANTINED


def test_sandbox_id_that_the_daemon_refuses_fails_the_call(middleware):
    request = evaluation(sandbox="box1").SerializeToString()
    token = middleware.token(sandbox_id="box1")
    assert middleware.status("EvaluateHttpRequest", request, [f"Bearer {token}"]) == "UNAVAILABLE"
    assert middleware.ruling() == "allow"


def test_unread_stdout_holds_nothing_up(agent, unstarted):
    unread, stdout = os.pipe()
    unstarted.start(stdout=stdout)
    for _ in range(100):
        request = evaluation()
        request.target.path = "/" + "a" * 2000
        assert unstarted.evaluate(request).decision == ALLOW
    unstarted.stop()
    assert len(os.read(unread, 1 << 20)) < 100 * 2000, "the pipe never filled"
    os.close(unread)
    os.close(stdout)


def test_its_socket_cannot_lift_anything(lab, agent):
    lab.egwd("quarantine", "agent-1")
    lab.egwd("cut", "box1")
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(str(lab.dir / "middleware.sock"))
        stream = sock.makefile("rw")
        for command, name in {"release": "agent-1", "restore": "box1", "reload": ""}.items():
            print(json.dumps({"command": command, "name": name}), file=stream, flush=True)
            assert json.loads(stream.readline())["status"] != 0
    assert (lab.status("agent-1")["state"], lab.status("box1")["state"]) == ("quarantined", "cut")


def test_no_sandbox_node_reaches_the_port(lab, unstarted, family):
    def connects(host, address):
        try:
            host.connect(address[family], PORT, timeout=1).close()
        except OSError:
            return False
        return True
    unstarted.flags["--listen"] = f"[::]:{PORT}"
    unstarted.start()
    paths = [(host, address) for host in (lab.node, lab.sandbox()) for address in (CONTROL, CONTROL_WAN)]
    wait_until(lambda: all(connects(*path) for path in paths), "the port to be open before egwd starts")
    lab.start()
    assert not any(connects(*path) for path in paths)
    assert unstarted.ruling() == "allow"
