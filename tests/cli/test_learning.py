# SPDX-License-Identifier: GPL-2.0-or-later
"""The figures of a learned policy, and merging one into a file."""

import concurrent.futures
import json
import os

import pytest
import yaml

from offline import ACK, CLIENT, SERVER, egwd, pcap, segment, upload

KIB, MIB, MINUTE, HOUR = 1 << 10, 1 << 20, 60, 3600
ENDS = (CLIENT, 40000), (SERVER, 80)


def capture(timed):
    """Of pairs of a second and a packet."""
    return pcap([packet for _, packet in timed], second=lambda index: 1700000000 + timed[index][0])


def one_connection(sizes):
    """Sends each size in its own second."""
    *start, fin, fin_ack = upload("a.example.com", 0)
    timed, seq = [(0, packet) for packet in start], 1 + len(start[-1]) - 40
    for second, size in enumerate(sizes):
        for part in [1000] * (size // 1000) + [size % 1000] * bool(size % 1000):
            timed.append((second, segment(*ENDS, seq, ACK, bytes(part))))
            seq += part
    return capture(timed + [(len(sizes), fin), (len(sizes), fin_ack)])


def events(*flows):
    """Each flow is a host, its start, its length and its payload."""
    lines = []
    for port, (host, start, seconds, payload) in enumerate(flows, 1024):
        same = {"sandbox": "a", "host": host, "source_port": port, "address": SERVER, "port": 443}
        lines += [{"ts": start, "event": "flow", "decision": "allow"} | same,
                  {"ts": start + seconds, "event": "flow_end", "bytes_out": payload + 500,
                   "payload_out": payload} | same]
    return "".join(json.dumps(line) + "\n" for line in sorted(lines, key=lambda line: line["ts"])).encode()


def budgets(data):
    entries = yaml.safe_load(egwd("learn", input=data).stdout)["network_middlewares"]
    slow, stop = (entries[name]["config"]["budget"] for name in ("learned-1", "learned-1-quarantine"))
    assert (slow["on_exceed"], stop["on_exceed"]) == ("throttle", "deny")
    return slow, stop


@pytest.mark.parametrize("data", [lambda: one_connection([MIB // 60 - 1] * 240),
                                  lambda: events(("a.example.com", 0, 240, 4 * MIB))],
                         ids=["capture", "total"])
def test_steady_mebibyte_a_minute_on_one_connection(data):
    text = egwd("learn", input=data()).stdout
    peak = text.split("bytes_per_minute: ")[1].splitlines()[0]
    assert peak.startswith((f"{2 * MIB} ", f"{2 * MIB + 256 * KIB} ")) and "the peak was 1" in peak
    assert peak.endswith(("was 1 MiB", "was 1.0 MiB"))


def test_one_burst_on_a_long_connection_is_not_spread_thin():
    assert budgets(one_connection([0] * 300 + [3 * MIB - KIB] + [0] * 300))[0]["bytes_per_minute"] == 6 * MIB


def test_growing_conversation_is_throttled_and_not_quarantined(tmp_path):
    def conversation(turns):
        return capture([(5 * turn, packet) for turn in range(1, turns + 1)
                        for packet in upload("a.example.com", 10000 * turn, port=40000 + turn)])
    draft = tmp_path / "draft.yaml"
    egwd("learn", "--into", draft, input=conversation(8))
    said = egwd("replay", "--json", "--policy", draft, "-", input=conversation(60)).stdout.splitlines()
    over = [event for event in map(json.loads, said) if event["event"] == "finding"]
    assert {event["budget"] for event in over} == {"learned-1"} and over[0]["ts"] - 1700000000 <= 5 * 14
    egwd("check", "--strict", draft)
    assert budgets(conversation(8))[0]["bytes_per_minute"] == 768 * KIB


@pytest.mark.parametrize("flows, hour, day", [
    ([(0, MINUTE, MIB)], None, 18 * 120 * MIB),
    ([(0, 2 * HOUR, 120 * MIB)], 120 * MIB, 18 * 120 * MIB),
    ([(0, 1, 20 * MIB), (2 * HOUR, 1, 20 * MIB)], 40 * MIB, 18 * 40 * MIB),
    ([(0, 1, 20 * MIB), (25 * HOUR, 1, 20 * MIB)], 40 * MIB, 200 * MIB),
], ids=["a minute", "steady hours", "rare pushes", "days"])
def test_quarantine_is_far_beyond_the_work_and_in_reach(flows, hour, day):
    slow, stop = budgets(events(*(("a.example.com", *flow) for flow in flows)))
    assert (slow.get("bytes_per_hour"), stop["bytes_per_day"]) == (hour, day)
    assert day < 24 * (hour or 60 * slow["bytes_per_minute"])


EDITED = """\
# Mine. Café ☕
version: 1
network_policies:   # who
    # about the model
    model:
        endpoints:
        - {host: old.example.com, port: 443}   # keep
        # - {host: "no.example.com", port: 443}
network_middlewares:
    learned-1:
        middleware: egress-watchdog
        order: 7
        config: {budget: {bytes_per_minute: 100 kB}}  # on purpose
        endpoints: {include: [old.example.com]}
# the end
"""
RULES = EDITED.partition("network_middlewares")[0]
DATA = yaml.safe_load(EDITED)
AS_LIST = DATA | {"network_middlewares": [{"name": "learned-1"} | DATA["network_middlewares"]["learned-1"]]}
WORK = events(*((f"{name}.example.com", 0, 1, MIB) for name in ("old", "new")))
FILES = {
    "edited": EDITED.encode(),
    "crlf": EDITED.replace("\n", "\r\n").encode(),
    "bom": EDITED.encode("utf-8-sig"),
    "bom and flow": '{metadata: {by: "é☕"}, network_policies: {}}'.encode("utf-8-sig"),
    "utf-16": EDITED.encode("utf-16"),
    "no last newline": (RULES + "# the end").encode(),
    "no budgets": RULES.encode(),
    "markers": f"---\n{RULES}...\n".encode(),
    "indented": "".join(f"  {line}\n" for line in RULES.splitlines()).encode(),
    "anchor": EDITED.replace("network_policies: ", "network_policies: &all ").encode(),
    "empty flow": b"network_policies: {}  # none\nnetwork_middlewares: []",
    "empty sections": b"network_middlewares:\nnetwork_policies:",
    "no sections": b"version: 1",
    "capitals": EDITED.replace("network_p", "Network_P").encode(),
    "flow": yaml.safe_dump(DATA, default_flow_style=True).encode(),
    "list": yaml.safe_dump(AS_LIST).encode(),
    "json": json.dumps(DATA, indent=2).encode(),
    "json list": json.dumps(AS_LIST).encode(),
}


def is_within(old, new):
    """Whether the new data has all of the old, unchanged."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    return all(item in new for item in old) if isinstance(old, list) else old in (None, new)


@pytest.mark.parametrize("name", FILES)
def test_merge_only_inserts(tmp_path, name):
    path, old = tmp_path / "agent.yaml", FILES[name]
    path.write_bytes(old)
    egwd("learn", "--into", path, input=WORK)
    new = path.read_bytes()
    rest = iter(new)
    assert all(byte in rest for byte in old) and is_within(yaml.safe_load(old), yaml.safe_load(new))
    if name.startswith("json"):
        json.loads(new)
    if name == "crlf":
        assert new.count(b"\n") == new.count(b"\r\n")
    egwd("check", path)
    egwd("explain", "--policy", path, "new.example.com:443")
    assert str(18 * 120 * MIB) in new.replace(b"\0", b"").decode("latin-1")
    assert "nothing to add" in egwd("learn", "--into", path, input=WORK).stderr
    assert path.read_bytes() == new and os.listdir(tmp_path) == ["agent.yaml"]


def test_merge_respects_what_was_written(tmp_path):
    real, link = tmp_path / "real.yaml", tmp_path / "agent.yaml"
    real.write_text(EDITED)
    real.chmod(0o640)
    link.symlink_to(real)
    said = egwd("learn", "--into", link, input=WORK + events(("no.example.com", 5, 1, KIB))).stderr
    assert "old.example.com was sent 1 MiB, but learned-1 allows" in said
    assert said.endswith("agent.yaml: new.example.com:443\n")
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert "    # about the model\n    model:\n" in real.read_text()
    egwd("explain", "--policy", real, "no.example.com:443", status=1)
    entries = yaml.safe_load(real.read_text())["network_middlewares"].values()
    assert {entry["order"]: entry["endpoints"]["include"] for entry in entries} == {
        7: ["old.example.com"], 8: ["new.example.com"], 9: ["new.example.com"]}


@pytest.mark.parametrize("old", ["network_policies: [", "# only a comment\n", "network_policies: null\n",
                                 "metadata: &none {}\nnetwork_policies: *none\nnetwork_middlewares: *none\n"])
def test_what_cannot_be_merged_goes_beside_the_file(tmp_path, old):
    path = tmp_path / "agent.yaml"
    path.write_text(old)
    for suffix in "new", "new2":
        assert "cannot add to" in egwd("learn", "--into", path, input=WORK, status=1).stderr
        assert path.read_text() == old
        assert "new.example.com" in (tmp_path / f"agent.yaml.{suffix}").read_text()


def test_merges_at_one_time_lose_nothing(tmp_path):
    path, hosts = tmp_path / "agent.yaml", [f"h{number}.example.com" for number in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda host: egwd("learn", "--into", path, input=events((host, 0, 1, KIB))), hosts))
    rules = yaml.safe_load(path.read_text())["network_policies"].values()
    assert sorted(rule["endpoints"][0]["host"] for rule in rules) == hosts
