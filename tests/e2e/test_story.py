# SPDX-License-Identifier: GPL-2.0-or-later
"""The story of docs/policies.md, with one agent that is never restarted."""

import json
import shlex

import pytest

from lab import policy, wait_until
from lab.lab import EGWD
from running_exec import Shell, keep_state_in_lab, needs_tun, operator, send

MIB = 1 << 20
NAME, GIT, NEW = "agent-1", "sink.example.com", "elsewhere.example.com"


class UnderExec:
    def __init__(self, lab):
        keep_state_in_lab(lab)
        self.lab = lab
        self.agent = Shell(lab.control, EGWD, "exec", "--name", NAME, "--learn", lab.dir / "agent.yaml", "--")

    def egwd(self, *argv):
        return operator(self.lab, *argv).stdout

    def enforce(self, path):
        self.egwd("attach", NAME, "--replace", "--policy", path)

    def restart(self):
        assert self.agent.stderr.count(f"refused lookup {NEW}") == 2
        assert f"grant {NAME} {GIT} --bytes SIZE" in self.agent.stderr
        learned = (self.lab.dir / "agent.yaml").read_text()
        self.enforce("pypi")  # or it would wait for the throttled upload
        assert "a new policy ended the learning" in self.agent.end()
        assert (self.lab.dir / "agent.yaml").read_text() == learned
        assert GIT in self.egwd("usage", NAME)
        self.agent = Shell(self.lab.control, EGWD, "exec", "--name", NAME, "--policy", "github", "--")


class UnderDaemon:
    def __init__(self, lab):
        self.lab = lab
        self.agent = Shell(lab.start(policy(), mode="audit"))

    def egwd(self, *argv):
        return self.lab.egwd(*argv).stdout

    def enforce(self, path):
        self.lab.configure(path, mode="enforce")
        self.egwd("reload")

    def restart(self):
        self.lab.daemon.restart()


@pytest.mark.parametrize("way", [pytest.param(UnderExec, marks=needs_tun), UnderDaemon],
                         ids=["exec", "daemon"])
def test_learn_enforce_grant_expire_and_look_back(lab, way):
    git, draft, log = lab.sink(), lab.dir / "agent.yaml", lab.dir / "events.jsonl"
    site = way(lab)
    agent, egwd = site.agent, site.egwd

    def events(kind):
        log.write_text(egwd("log", "--json", "--sandbox", NAME))
        return [event for event in map(json.loads, log.read_text().splitlines()) if event["event"] == kind]

    def fetches(host):
        before = len(lab.web.requests())
        agent.run(f"curl -s --max-time 20 https://{host}/")
        return len(lab.web.requests()) > before

    def pushes(size):
        expected = git.received + size
        assert agent.run(f"timeout 40 {send(size)}") == 0
        git.wait_received(expected)

    assert fetches("allowed.example.com")
    pushes(300000)
    wait_until(lambda: len(events("flow_end")) == 2, "both connections to end")
    operator(lab, "learn", "--into", draft, log)
    assert "audit mode" in egwd("bound", NAME)
    site.enforce(draft)
    assert fetches("allowed.example.com") and not fetches(NEW)

    [entry] = json.loads(egwd("pending", "--json", NAME))["pending"]
    assert entry["host"] == NEW
    operator(lab, *shlex.split(entry["command"])[1:])
    assert fetches(NEW)

    egwd("grant", NAME, GIT, "--bytes", "24MiB")
    pushes(20 * MIB)
    [bound] = json.loads(egwd("bound", NAME, "--json"))["sandboxes"]
    assert [grant["host"] for grant in bound["grants"]] == [NEW, GIT]

    # Nothing so far had to beat a clock. Now the same grants get a second.
    egwd("revoke", NAME, GIT)
    egwd("grant", NAME, GIT, "--bytes", "24MiB", "--for", "1s")
    egwd("grant", NAME, NEW, "--for", "1s")
    wait_until(lambda: len(events("grant_expired")) == 2, "both grants to expire")
    assert not fetches(NEW) and not events("throttle")
    pushes(100000)
    assert fetches("allowed.example.com")
    agent.run(f"timeout 1 {send(20 * MIB)}")
    wait_until(lambda: events("throttle"), "the learned budget to hold again")
    assert git.received < 23 * MIB and not events("quarantine")
    assert agent.process.poll() is None

    site.restart()
    [usage] = json.loads(egwd("usage", NAME, "--json"))["sandboxes"]
    hosts = {host["host"]: host for host in usage["hosts"]}
    assert 20 * MIB < hosts[GIT]["bytes_out"] < 26 * MIB and hosts["allowed.example.com"]["connections"] == 3
    assert hosts[NEW]["connections"] == 1 and hosts[NEW]["refusals"] >= 2
    assert len(events("grant")) == 4
