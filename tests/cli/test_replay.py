# SPDX-License-Identifier: GPL-2.0-or-later
import csv
import json
import random

import pytest

from lab import SHARED, budget, policy
from lab.lab import to_yaml
from offline import egwd, pcap, pcapng, upload

FRAMINGS = {
    "raw": (101, lambda ip: ip),
    "ethernet": (1, lambda ip: (bytes(12) + b"\x08\x00" + ip).ljust(60, b"\0")),
    "vlan": (1, lambda ip: bytes(12) + b"\x88\xa8\0\1\x81\0\0\2\x08\x00" + ip),
    "cooked": (113, lambda ip: bytes(14) + b"\x08\x00" + ip),
    "cooked2": (276, lambda ip: b"\x08\x00" + bytes(18) + ip),
}


@pytest.fixture
def replay(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text(to_yaml(policy("203.0.113.10:80", budget("**", bytes_per_minute=100000))))

    def run(capture, status=0):
        result = egwd("replay", "--policy", path, "--json", "-", input=capture, status=status)
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr
    return run


def test_every_name_in_the_real_captures_appears(replay):
    table = SHARED / "captures/EXPECTED.tsv"
    if not table.exists():
        pytest.skip(f"{table} is absent")
    rows = [row for row in csv.DictReader(table.open(), delimiter="\t") if row["kind"] != "quic"]
    assert rows
    for row in rows:
        events, _ = replay((table.parent / row["file"]).read_bytes())
        kind = "dns" if row["kind"] == "dns" else "flow"
        assert row["name"].strip("[]") in [e.get("host") for e in events if e["event"] == kind], row


@pytest.mark.parametrize("container", [pcap, pcapng])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_formats_read_alike(replay, framing, container):
    link, frame = FRAMINGS[framing]
    packets = upload("a.example.com", 3000)
    (flow, end), _ = replay(container(map(frame, packets), link))
    assert (flow["host"], flow["decision"], flow["audit"]) == ("a.example.com", "deny", True)
    assert (end["event"], end["ts"], end["bytes_in"]) == ("flow_end", 1700000000, 80)
    assert end["bytes_out"] == sum(map(len, packets)) - 80


@pytest.mark.parametrize("seconds_apart, findings", [(0, 1), (1, 0)])
def test_budgets_go_by_the_captures_clock(replay, seconds_apart, findings):
    events, _ = replay(pcap(upload("203.0.113.10", 150000), second=lambda i: 1700000000 + i * seconds_apart))
    assert events[0]["decision"] == "allow"
    assert [event["event"] for event in events].count("finding") == findings


def test_many_clients_share_one_budget(replay):
    uploads = [upload("203.0.113.10", 3000, client=f"192.0.2.{n}") for n in range(40)]
    events, _ = replay(pcap(sum(uploads, [])))
    assert [event["event"] for event in events].count("flow_end") == 40
    assert [event["event"] for event in events].count("finding") == 1


def test_connection_without_its_handshake_gives_its_name(replay):
    assert replay(pcap(upload("a.example.com", 0)[2:]))[0][0]["host"] == "a.example.com"


def test_truncated_file_gives_what_it_has_and_an_error(replay):
    events, errors = replay(pcap(upload("a.example.com", 0))[:-5], status=2)
    assert events[0]["host"] == "a.example.com"
    assert "packet 5: truncated" in errors


@pytest.mark.parametrize("data, cause", [(b"", "truncated"), (b"version: 1\n" * 9, "unknown file format"),
                                         (pcap([], link=105), "link type")], ids=["empty", "text", "wifi"])
def test_other_files_are_refused(replay, data, cause):
    events, errors = replay(data, status=2)
    assert not events and cause in errors and "fix:" in errors


def test_damage_never_crashes(replay):
    chance = random.Random(1)
    for _ in range(60):
        data = bytearray(pcap(upload("a.example.com", 0) * 2 + upload("203.0.113.10", 0, 40001)))
        for _ in range(8):
            data[chance.randrange(24, len(data))] = chance.randrange(256)
        replay(bytes(data), status=(0, 2))
