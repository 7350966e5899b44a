# SPDX-License-Identifier: GPL-2.0-or-later
"""What a quarantine or a cut saves, and how `egwd report` tells it."""

import contextlib
import hashlib
import json

from lab import budget, policy
from lab.client import exchange, offer
from lab.servers import SINK

RULES = policy("allowed.example.com:443", "sink.example.com:9000",
               budget("sink.example.com", bytes_per_minute="256KiB"))


def report(lab, name):
    return json.loads(lab.egwd("report", name, "--json").stdout)


def overspend(lab):
    sink = lab.sink()
    agent = lab.start(RULES)
    agent.curl("-4", "https://allowed.example.com/?token=hunter2")
    agent.query("elsewhere.example.com")
    with contextlib.suppress(OSError):
        agent.connect("sink.example.com", 9000, timeout=2).sendall(b"\0hunter2" * 200_000)
    lab.wait_event("quarantine")
    lab.egwd("quarantine", "agent-1")  # returns once the disk has it
    return sink.settled()


def test_evidence_tells_cause_policy_and_traffic(lab):
    delivered = overspend(lab)
    whole = report(lab, "agent-1")
    [evidence] = whole["evidence"]
    assert whole["in_force"] and evidence["cause"] == lab.wait_event("quarantine")
    text = (lab.dir / "agent-1.yaml").read_text()
    assert evidence["policy"]["files"][0]["text"] == text
    assert evidence["policy"]["sha256"] == hashlib.sha256(text.encode()).hexdigest()
    most, less = evidence["transfers"]
    assert (most["host"], less["host"]) == ("sink.example.com", "allowed.example.com")
    assert most["address"] == SINK[4] and delivered <= most["bytes_out"]
    for kind in "flows", "lookups":
        assert {entry["host"] for entry in evidence[kind]} == {"sink.example.com", "allowed.example.com"}
    assert "elsewhere.example.com" in [entry.get("host") for entry in evidence["refusals"]]
    assert "hunter2" not in json.dumps(whole)


def test_report_says_what_left_and_what_to_do(lab):
    overspend(lab)
    text = lab.egwd("report", "agent-1").stdout
    for words in ("agent-1 was quarantined", "still in force", "on box1", f"to sink.example.com ({SINK[4]})",
                  "the policy does not list this host", "egwd cut box1", "egwd release agent-1",
                  "KiB through to sink.example.com"):
        assert words in text
    assert text.index("what left") < text.index("what to do next") < text.index("last refusals")


def test_trips_evidence_covers_the_nodes_sandboxes(lab):
    agent = lab.start(nodes={"box1": {"on_trip": "cut"}})
    agent.curl("-4", "https://allowed.example.com/")
    offer(lab.node, SINK[4], 22)
    lab.wait_event("cut")
    lab.egwd("cut", "box1")
    [evidence] = report(lab, "box1")["evidence"]
    assert evidence["cause"]["by"] == "tripwire" and evidence["refusals"][0]["port"] == 22
    assert [(each["sandbox"], each["host"]) for each in evidence["transfers"]] == [
        ("agent-1", "allowed.example.com")]
    text = lab.egwd("report", "box1").stdout
    assert f"{SINK[4]} port 22" in text and "as agent-1" in text and "egwd restore box1" in text
    result = lab.egwd("report", "agent-1", check=False)
    assert result.returncode == 1 and "its node" in result.stderr


def test_evidence_outlives_a_crash_a_release_and_removal(lab, agent):
    agent.curl("https://allowed.example.com/")
    lab.egwd("quarantine", "agent-1")
    saved = report(lab, "agent-1")["evidence"]
    lab.daemon.kill()
    assert saved[0]["transfers"] and report(lab, "agent-1")["evidence"] == saved
    lab.daemon.start()
    lab.egwd("release", "agent-1")
    lab.configure(sandboxes={"agent-1": None})
    (lab.dir / "agent-1.yaml").unlink()
    lab.daemon.restart()
    assert report(lab, "agent-1") == {"name": "agent-1", "in_force": False, "evidence": saved}
    text = lab.egwd("report", "agent-1").stdout
    assert "lifted" in text and "egwd release" not in text


def test_only_the_newest_eight_are_kept(lab, agent):
    lab.egwd("quarantine", "agent-2")
    for turn in range(10):
        lab.egwd("quarantine", "agent-1", "--reason", turn)
        lab.egwd("release", "agent-1")
    assert [each["cause"]["reason"] for each in report(lab, "agent-1")["evidence"]] == list("98765432")
    assert len(report(lab, "agent-2")["evidence"]) == 1


def test_busy_sandbox_and_long_policy_leave_bounded_evidence(make_lab):
    lab = make_lab(dnsmasq=[f"address=/many.example.com/{SINK[4]}"])
    lab.sink(echo=True)
    rules = json.dumps(policy("*.many.example.com:9000")) + "\n" + f"#{'.' * 98}\n" * 2000
    agent = lab.start(rules)
    for n in range(300):
        name = f"host-{n}.many.example.com"
        with agent.connect(name, 9000) as sock:
            sock.sendall(f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
            assert sock.recv(100)
        agent.query(f"refused-{n}.example.org")
    lab.egwd("quarantine", "agent-1")
    [evidence] = report(lab, "agent-1")["evidence"]
    assert (len(evidence["transfers"]), evidence["transfers_left_out"]) == (256, 44)
    assert [len(evidence[kind]) for kind in ("flows", "lookups", "refusals")] == [32] * 3
    assert evidence["policy"]["files"][0]["truncated"] and len(json.dumps(evidence)) < 320 << 10
    assert len(lab.egwd("report", "agent-1").stdout.splitlines()) < 70


def test_hostile_text_stays_text(lab, agent):
    exchange(agent.connect("allowed.example.com", 80), b"GET / HTTP/1.1\r\nHost: \x1b[2J\xff\r\n\r\n")
    agent.query("\\027[2J\\010.example.com")
    lab.egwd("quarantine", "agent-1", "--reason", "\x1b[2J\n  now: lifted")
    text = lab.egwd("report", "agent-1").stdout
    assert "\x1b" not in text and "\n  now: lifted" not in text
    assert len(report(lab, "agent-1")["evidence"][0]["refusals"]) == 2
