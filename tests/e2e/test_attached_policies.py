# SPDX-License-Identifier: GPL-2.0-or-later
"""Policies of attached sandboxes: by name, after a reload or a restart, and replaced."""

import json
import os

from faults import ECHO, METERED, MIB, flood, limited, open_echo, repeating, spend
from lab import policy
from lab.client import echoes, offer
from lab.lab import EGWD, to_yaml
from lab.servers import SINK, WEB

BOTH = policy(f"sink.example.com:{ECHO}", f"allowed.example.com:{ECHO}")
WEB_ONLY = policy(f"allowed.example.com:{ECHO}")


def start(lab, **changes):
    """With no sandbox in the file. Returns the sink at sink.example.com."""
    lab.sink(ECHO, echo=True, addresses=WEB.values())
    (lab.dir / "policies").mkdir()
    lab.start(sandboxes=None, **changes)
    return lab.sink(ECHO, echo=True)


def place(lab, name):
    return name, "--node", "box1", *(f"--address={one}" for one in lab.sandbox(name).address.values())


def reaches(sink, host):
    before = sink.received
    offer(host, SINK[4], ECHO, timeout=0.5)
    return sink.settled(quiet=0.2) > before


def test_reload_revokes_a_host(lab):
    sink = start(lab)
    lab.egwd("attach", *place(lab, "agent-1"), "--policy", lab.write_policy("own", BOTH))
    lab.write_policy("policies/team", BOTH)
    lab.egwd("attach", *place(lab, "agent-2"), "--policy", "team", "--policy", "github")
    assert lab.status("agent-1")["policy"] == [str(lab.dir / "own.yaml")]
    assert "policy: team, github" in lab.egwd("status", "agent-2").stdout
    revoked = [open_echo(host) for host in lab.sandboxes.values()]
    kept = [open_echo(host, "allowed.example.com") for host in lab.sandboxes.values()]
    assert "rule: lab" in lab.egwd("explain", "--sandbox", "agent-2", f"sink.example.com:{ECHO}").stdout

    lab.write_policy("own", WEB_ONLY)
    lab.write_policy("policies/team", "network_policies: [")
    result = lab.egwd("reload", check=False)
    assert result.returncode == 2 and "team.yaml:2:1: error" in result.stderr and not result.stdout
    assert all(map(echoes, revoked))

    lab.write_policy("policies/team", WEB_ONLY)
    assert lab.egwd("reload").stdout == "reloaded\n"
    assert not any(map(echoes, revoked)) and all(map(echoes, kept))
    explained = lab.egwd("explain", "--sandbox", "agent-2", f"sink.example.com:{ECHO}", check=False)
    assert explained.returncode == 1

    # What a reload has read is stored, for when the file has gone.
    (lab.dir / "own.yaml").unlink()
    lab.daemon.restart()
    assert not any(reaches(sink, host) for host in lab.sandboxes.values()) and all(map(echoes, kept))


def test_reload_says_whose_policy_is_stale(lab):
    sink, path = start(lab), lab.write_policy("own", BOTH)
    lab.egwd("attach", *place(lab, "agent-1"), "--policy", path)
    lab.control.run(EGWD, "attach", "--config", lab.config_file, *place(lab, "agent-2"), "--policy",
                    "/dev/stdin", input=to_yaml(BOTH))
    sock, denied = open_echo(lab.sandbox()), open_echo(lab.sandbox(), "allowed.example.com")
    lab.configure(deny=["allowed.example.com"])

    def as_another_user():
        os.chown(lab.write_policy("own", WEB_ONLY), 1000, 1000)

    for spoil, cause in ((lambda: (os.chown(path, 1000, 1000), path.chmod(0o600)), "Permission denied"),
                         (path.unlink, "No such file"), (as_another_user, "belongs to another user")):
        spoil()
        result = lab.egwd("reload", check=False)
        assert result.returncode == 1 and "reloaded" not in result.stdout + result.stderr
        assert "agent-1: " in result.stderr and cause in result.stderr and "agent-2" not in result.stderr
        assert cause in lab.status("agent-1")["policy_stale"] and echoes(sock)
    assert not echoes(denied)

    os.chown(path, 0, 0)
    assert lab.egwd("reload").stdout == "reloaded\n" and "policy_stale" not in lab.status("agent-1")
    assert not reaches(sink, lab.sandbox()) and open_echo(lab.sandbox("agent-2"))


def test_restart_reads_the_files_again(lab):
    sink = start(lab)
    for name in lab.sandboxes:
        lab.egwd("attach", *place(lab, name), "--policy", lab.write_policy(name, BOTH))
    socks = [open_echo(host) for host in lab.sandboxes.values()]
    lab.write_policy("agent-1", WEB_ONLY)
    lab.write_policy("agent-2", "network_policies: [")
    lab.daemon.restart()
    assert not any(reaches(sink, host) for host in lab.sandboxes.values()) and not any(map(echoes, socks))
    assert [lab.status(name)["state"] for name in lab.sandboxes] == ["active", "closed"]
    lab.write_policy("agent-2", BOTH)
    lab.egwd("reload")
    assert open_echo(lab.sandbox("agent-2"))


def test_replace_leaves_no_gap_and_gives_nothing_back(lab):
    echo, sink, agent = start(lab), lab.sink(), lab.sandbox()
    install, locked = lab.write_policy("install", limited()), limited()
    del locked["network_policies"]["lab"]["endpoints"][2:]
    locked = lab.write_policy("locked", locked)
    lab.egwd("attach", *place(lab, "agent-1"), "--policy", install, "--deny", SINK[6])
    sock, revoked = spend(agent, sink, 600_000), open_echo(agent, "allowed.example.com")
    kept, outcomes = open_echo(agent), []

    def try_anew():
        outcomes.append(False)
        outcomes[-1] = echoes(agent.connect(SINK[4], ECHO))

    with repeating(try_anew, 0.01, seconds=60):
        for path in [locked, install] * 3 + [locked]:
            lab.egwd("attach", "agent-1", "--replace", "--policy", path)
    assert outcomes and all(outcomes) and echoes(kept) and not echoes(revoked)

    for name, arguments, said in [("agent-1", ["--address", "192.0.2.2"], "already belongs to box1"),
                                  ("agent-1", ["--deny", "a/b"], "cannot deny"),
                                  ("box1", [], "was not attached"), ("nobody", [], "was not attached")]:
        result = lab.egwd("attach", name, "--replace", "--policy", install, *arguments, check=False)
        assert said in result.stderr
    assert "--replace" in lab.egwd("attach", *place(lab, "agent-1"), "--policy", install, check=False).stderr
    assert "needs --policy" in lab.egwd("attach", "agent-1", "--replace", check=False).stderr
    lab.daemon.restart()
    status = lab.status("agent-1")
    assert (status["policy"], status["deny"]) == ([str(locked)], [SINK[6]]) and echoes(kept)
    [bound] = json.loads(lab.egwd("bound", "agent-1", "--json").stdout)["sandboxes"]
    assert bound["bytes_per_day"] == status["bound"]["bytes_per_day"] > 0
    offer(agent, "sink.example.com", ECHO, family=6)
    assert agent.address[6] not in {each.peer for each in echo.connections}
    flood(sock)
    offer(agent, SINK[4], METERED, bytes(MIB))
    assert sink.settled() <= MIB and lab.status("agent-1")["state"] == "quarantined"


def test_audit_mode_needs_no_policy(lab):
    lab.sink(ECHO, echo=True)
    lab.start(mode="audit", sandboxes={"agent-1": None, "agent-2": {"policy": None}})
    lab.egwd("attach", *place(lab, "agent-1"))
    for name, host in lab.sandboxes.items():
        assert open_echo(host) and lab.status(name)["policy"] == []
        lab.wait_event("flow", sandbox=name, host="sink.example.com", decision="deny", audit=True)
