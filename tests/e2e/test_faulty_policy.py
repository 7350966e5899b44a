# SPDX-License-Identifier: GPL-2.0-or-later
"""A fault in one policy closes those who have it, and nobody else."""

import base64

import pytest

from faults import MIB
from lab import budget, policy
from lab.client import echoes, offer
from lab.policies import DEFAULT
from lab.servers import SINK, WEB
from stored import edit_store

BROKEN = "network_policies: ["
FAULTS = {"syntax": (lambda path: path.write_text(BROKEN), "agent-1.yaml:2:1: error: not valid YAML"),
          "missing": (lambda path: path.unlink(), "agent-1.yaml: No such file")}


def reaches_web(lab, host):
    before = len(lab.web.requests())
    host.curl("https://allowed.example.com/", check=False)
    host.curl(f"http://{WEB[4]}/", "-H", "Host: allowed.example.com", check=False)
    return len(lab.web.requests()) > before


@pytest.mark.parametrize("fault, mode", [("syntax", "enforce"), ("missing", "audit")])
def test_restart_closes_that_sandbox_alone(lab, fault, mode):
    lab.sink(echo=True)
    agent, neighbour = lab.start(sandboxes={"agent-1": {"mode": mode}}), lab.sandbox("agent-2")
    own, other = (host.connect("sink.example.com", 9000) for host in (agent, neighbour))
    assert echoes(own) and echoes(other)
    spoil, words = FAULTS[fault]
    spoil(lab.dir / "agent-1.yaml")
    lab.daemon.restart()
    assert not reaches_web(lab, agent) and not echoes(own)
    assert reaches_web(lab, neighbour) and echoes(other)
    status = lab.status("agent-1")
    assert status["state"] == "closed" and words in status["policy_fault"]
    assert lab.status("agent-2")["state"] == "active" and lab.status("box1")["state"] == "connected"
    assert words in lab.egwd("status").stdout and "agent-1 is closed" in lab.daemon.stderr
    lab.wait_event("dns", sandbox="agent-1", reason_code="policy_faulty")
    assert [lab.egwd(command, check=False).returncode for command in ("check", "reload")] == [2, 2]

    lab.write_policy("agent-1", DEFAULT)
    assert "agent-1 is closed" in lab.egwd("doctor", check=False).stdout
    lab.egwd("reload")
    assert reaches_web(lab, agent) and "policy_fault" not in lab.status("agent-1")


def test_spending_quarantine_and_bindings_wait_for_the_mend(lab):
    rules = policy("sink.example.com:9000", budget("sink.example.com", bytes_total="1MiB"))
    sink, agent = lab.sink(), lab.start(rules)
    offer(agent, "sink.example.com", 9000, bytes(600_000))
    assert sink.settled(at_least=600_000) == 600_000
    lab.egwd("quarantine", "agent-2")
    lab.configure(BROKEN)
    lab.daemon.restart()
    assert [lab.status(name)["state"] for name in ("agent-1", "agent-2")] == ["closed", "quarantined"]
    lab.daemon.restart()
    lab.configure(rules)
    lab.egwd("reload")
    offer(agent, SINK[4], 9000, bytes(MIB))
    assert 600_000 < sink.settled(at_least=600_001) <= MIB
    assert lab.status("agent-2")["state"] == "quarantined"


def test_a_closed_node_does_not_trip_and_its_sandboxes_run(lab):
    api = lab.sink(6443, host=lab.control)
    node = {"policy": str(lab.write_policy("node", BROKEN)), "on_trip": "cut", "control_ports": ["6443/tcp"]}
    agent = lab.start(nodes={"box1": node}, metrics="127.0.0.1:9471")
    assert not reaches_web(lab, lab.node)
    lab.node.connect(lab.control.address[4], 6443).sendall(b"alive")
    api.wait_received(5)
    assert reaches_web(lab, agent)
    assert lab.status("box1")["state"] == "closed" and lab.events("tripwire") == []
    assert 'egwd_policy_faulty{sandbox="box1"} 1' in lab.control.curl("http://127.0.0.1:9471/metrics").stdout


def test_boot_with_no_stored_state_is_closed(lab):
    lab.configure()
    lab.write_policy("agent-1", BROKEN)
    assert "agent-1.yaml" in lab.egwd("close").stderr
    lab.sandbox().curl("--max-time", "1", f"http://{WEB[4]}/", check=False)
    assert lab.web.requests() == []


def test_a_stored_attachment_that_no_longer_reads_is_closed(lab):
    lab.start(nodes={"box1": {"on_trip": "cut"}})
    host = lab.add_sandbox(configured=False)
    addresses = [f"--address={address}" for address in host.address.values()]
    attach = "attach", "extra", "--node", "box1", *addresses, "--policy"
    lab.egwd(*attach, lab.write_policy("extra", DEFAULT))
    lab.daemon.stop()
    good, bad = (base64.b64encode(text).decode() for text in ((lab.dir / "extra.yaml").read_bytes(), b"["))
    edit_store(lab.state_dir / "state.db",
               f"UPDATE attachments SET request = CAST(replace(request, '{good}', '{bad}') AS BLOB)")
    (lab.dir / "extra.yaml").unlink()
    lab.daemon.start()
    assert not reaches_web(lab, host) and reaches_web(lab, lab.sandbox())
    assert lab.status("extra")["state"] == "closed" and lab.status("box1")["state"] == "connected"
    lab.egwd(*attach, lab.write_policy("extra", DEFAULT), "--replace")
    assert reaches_web(lab, host)
