# SPDX-License-Identifier: GPL-2.0-or-later
"""Connections are ended a few at a time. However many there are, all end, and all is told."""

import json

import pytest

from faults import METERED, MIB, flood, limited, open_many, wait_saved
from lab import wait_until

MANY = 200


def wait_all_reset(sink):
    wait_until(lambda: all(connection.ended == "reset" for connection in sink.connections), "the resets")


def evidence_of(lab, name):
    return json.loads(lab.egwd("report", name, "--json").stdout)["evidence"]


@pytest.mark.parametrize("command, name, senders", [("quarantine", "agent-1", 1), ("cut", "box1", 2)])
def test_the_command_returns_with_all_of_them_in_the_evidence(lab, command, name, senders):
    sink = lab.sink(echo=True)
    lab.write_policy("agent-2", limited())
    lab.start(limited())
    streams = [sock for agent in list(lab.sandboxes.values())[:senders]
               for sock in open_many(agent, METERED, MANY)]
    lab.egwd(command, name)
    [evidence] = evidence_of(lab, name)
    assert [transfer["connections"] for transfer in evidence["transfers"]] == [MANY] * senders
    wait_all_reset(sink)
    assert sink.received == len(streams)


def test_a_refusal_ends_all_connections_to_its_host(lab):
    sink = lab.sink(echo=True)
    streams = open_many(lab.start(limited(bytes_total=MIB, on_exceed="refuse")), METERED, MANY)
    flood(streams[MANY // 2])
    wait_until(lambda: len(lab.events("flow_end")) == MANY, "every connection to end")
    assert sink.settled() <= MIB and lab.status("agent-1")["state"] == "active"


def test_a_crash_in_the_middle_leaves_no_quarantine_untold(lab):
    members = {f"s{number}": {"node": "box1", "addresses": [f"2001:db8:1::1:{number:x}"],
                              "policy": "agent-1.yaml", "pool": "all"} for number in range(3000)}
    lab.start(pools={"all": {"bytes_per_day": MIB}}, sandboxes=members)
    order = lab.control.spawn(lab.daemon.binary, "quarantine", "--config", lab.config_file, "--pool", "all")
    wait_saved(lab, "evidence")
    lab.daemon.kill()
    order.wait(60)
    lab.daemon.start()
    lab.egwd("quarantine", "agent-1")  # waits for the rest
    assert {entry["name"] for entry in lab.status()["sandboxes"] if entry.get("since")} >= set(members)
    wait_until(lambda: lab.events("quarantine", sandbox="agent-1"), "the last event")
    told = [event["sandbox"] for event in lab.events("quarantine") if event["sandbox"] in members]
    assert "s2999" in told and len(evidence_of(lab, told[-1])) == 1
