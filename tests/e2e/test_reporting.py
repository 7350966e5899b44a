# SPDX-License-Identifier: GPL-2.0-or-later
"""What the operator sees: events, status and the ruleset."""

import json
import re

import pytest

from lab import ROOT, budget, policy, wait_until
from lab.client import exchange, hello, request

MIB = 1 << 20


def hosts(lab, name="agent-1"):
    return {entry["host"]: entry for entry in lab.status(name)["hosts"]}


def is_about(counted, payload):
    """Counts include headers, acknowledgements and any retransmission."""
    return payload <= counted <= payload * 1.25 + 2000


@pytest.mark.parametrize("budgeted", [False, True], ids=["free", "budgeted"])
def test_bytes_in_flow_end_and_status(lab, family, budgeted):
    sink = lab.sink(banner=bytes(3 * MIB))
    budgets = [budget("sink.example.com", bytes_per_minute="10MiB")] * budgeted
    agent = lab.start(policy("sink.example.com:9000", *budgets), default_budget="none")
    with agent.connect("sink.example.com", 9000, family) as sock, sock.makefile("rb") as reader:
        port = sock.getsockname()[1]
        reader.read(3 * MIB)
        sock.sendall(bytes(MIB))
        sink.wait_received(MIB)
        wait_until(lambda: is_about(hosts(lab)["sink.example.com"]["bytes_in"], 3 * MIB), "live counts")
    end = lab.wait_event("flow_end", sandbox="agent-1", host="sink.example.com", source_port=port)
    assert is_about(end["bytes_out"], MIB) and is_about(end["bytes_in"], 3 * MIB)
    host = hosts(lab)["sink.example.com"]
    assert is_about(host["bytes_out"], MIB) and is_about(host["bytes_in"], 3 * MIB)
    assert is_about(host["window_bytes"], MIB) if budgeted else host["window_bytes"] == 0
    assert hosts(lab, "agent-2") == {}


def test_two_names_on_one_address_are_counted_apart(lab):
    agent = lab.start(policy("allowed.example.com:443", "unlisted.example.com:443"))
    agent.curl("-o", "/dev/null", "https://allowed.example.com/files/1MiB")
    agent.curl("https://unlisted.example.com/")
    wait_until(lambda: len(lab.events("flow_end", port=443)) == 2, "both flows to end")
    assert is_about(hosts(lab)["allowed.example.com"]["bytes_in"], MIB)
    assert 0 < hosts(lab)["unlisted.example.com"]["bytes_in"] < 20_000


def test_events_hold_no_payload_or_query(lab, agent):
    agent.curl("-d", "body-secret", "-H", "X-Key: header-secret", "http://httpbin.org/post?query-secret")
    exchange(agent.connect("httpbin.org", 80), request("unlisted.example.com").replace(b"/ ", b"/?secret "))
    lab.wait_event("flow", decision="deny")
    lab.wait_event("flow_end", host="httpbin.org")
    assert "secret" not in json.dumps(lab.events()) + lab.daemon.stderr
    assert lab.events()[0]["event"] == "ready" and all("ts" in event for event in lab.events())


def test_hostile_name_stays_text(lab, agent):
    capture = lab.capture()
    exchange(agent.connect("allowed.example.com", 443), hello('a"\n\x1b[2J}.example.com'))
    assert capture.payload() == b""
    lab.wait_event("flow", decision="deny")
    assert "\x1b" not in lab.daemon.events_file.read_text() + lab.daemon.stderr + lab.egwd("status").stdout


def test_ruleset_tells_whose_meter_and_who_is_quarantined(lab):
    agent = lab.start(ROOT / "policy/httpbin.yaml")
    for sandbox in lab.sandboxes.values():
        sandbox.curl("https://httpbin.org/get")
    assert re.search(r"counter meter\d+/agent-2/httpbin\.org", lab.ruleset())
    lab.egwd("quarantine", "agent-1")
    for family, address in agent.address.items():
        quarantined = re.search(rf"set quarantined{family} {{(.*?)\n\t}}", lab.ruleset(), re.S)[1]
        assert f'{address} comment "agent-1"' in quarantined and "agent-2" not in quarantined
    # nft 1.0.6 garbles the JSON of any table with the owner flag, so the guard table is left out.
    assert json.loads(lab.control.run("nft", "--json", "list", "table", "inet", "egwd").stdout)["nftables"]
