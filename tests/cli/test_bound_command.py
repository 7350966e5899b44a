# SPDX-License-Identifier: GPL-2.0-or-later
"""What `egwd bound` prints, against figures worked out by hand. Needs no daemon and no lab."""

import json
import os
import subprocess

import pytest
import yaml

from lab import budget, policy
from lab.lab import EGWD
from offline import egwd

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SPANS = "minute", "hour", "day"
A, B, WILD = "a.example", "b.example", "*.cdn.example"
READ_ONLY = {"host": A, "port": 443, "access": "read-only"}
ONE_MIB = policy(f"{A}:443", budget(A, bytes_per_minute="1MiB"))


@pytest.fixture
def write(tmp_path):
    def write(document, name="policy.yaml"):
        (tmp_path / name).write_text(yaml.safe_dump(document))
        return tmp_path / name
    return write


@pytest.fixture
def configure(write):
    """Two sandboxes with one policy, on one node."""
    def configure(rules, node=None, first=None, **settings):
        write(rules)
        sandboxes = {f"s{n}": {"node": "box1", "addresses": [f"192.0.2.1{n}"], "policy": "policy.yaml"}
                     for n in (1, 2)}
        sandboxes["s1"] |= first or {}
        nodes = {"box1": {"interface": "sb0", "addresses": ["192.0.2.2"]} | (node or {})}
        return write({"nodes": nodes, "sandboxes": sandboxes} | settings, "egwd.yaml")
    return configure


def bound(*arguments):
    return json.loads(egwd("bound", "--json", *arguments).stdout)


def figures(entry, prefix=""):
    return [entry[f"{prefix}bytes_per_{span}"] for span in SPANS]


# The payload in a minute, an hour and a day. The overhead is as much again.
@pytest.mark.parametrize("items, payload", [
    ([f"{A}:443", budget(A, bytes_per_minute="1MiB")], [MIB, 60 * MIB, 1440 * MIB]),
    ([f"{A}:443", budget(A, bytes_per_hour="5MiB", on_exceed="refuse")], [5 * MIB, 5 * MIB, 120 * MIB]),
    ([f"{A}:443", budget(A, bytes_per_minute="1MiB", bytes_per_day="9MiB")], [MIB, 9 * MIB, 9 * MIB]),
    ([f"{A}:443", budget(A, bytes_total="3MiB")], [3 * MIB] * 3),
    ([f"{A}:80,443", f"{B}:443", budget("**", bytes_per_day="1MiB")], [2 * MIB] * 3),
    ([f"{A}:443", f"{B}:443", budget("**", bytes_per_day="1MiB", scope="sandbox")], [MIB] * 3),
    ([f"{A}:443", f"{B}:443"], [64 * MIB, 3840 * MIB, 8 * GIB]),
    ([f"{A}:443", budget(A, connections_per_minute=1)], [64 * MIB, 3840 * MIB, 8 * GIB]),
    ([READ_ONLY], [4 * MIB, 240 * MIB, 256 * MIB]),
    ([READ_ONLY, f"{B}:443"], [64 * MIB, 3840 * MIB, 8 * GIB]),
    ([f"{A}:443", f"{B}:443", budget(A, bytes_per_day="1GiB")], [1088 * MIB, 4864 * MIB, 9 * GIB]),
    ([f"{WILD}:443", budget(WILD, bytes_per_day="1MiB")], [MIB] * 3),
    ([f"{WILD}:443", "x.cdn.example:443", budget(WILD, bytes_per_day="1MiB")], [2 * MIB] * 3),
    ([f"{WILD}:443", budget("x.cdn.example", bytes_per_day="1MiB")], [65 * MIB, 3841 * MIB, 8193 * MIB]),
    ([f"{A}:443", budget(A, bytes_per_day="1MiB"), budget(A, bytes_per_day=1, on_exceed="finding")],
     [MIB] * 3),
    ([], [0, 0, 0]),
], ids=["minute", "hour", "minute and day", "total", "each host", "pooled", "default", "no byte limit",
        "read-only", "read-only within the default", "own and default", "wildcard", "wildcard and name",
        "part of a wildcard", "finding beside deny", "no host"])
def test_figures_of_a_policy(write, items, payload):
    entry, = bound("--policy", write(policy(*items)))["sandboxes"]
    assert figures(entry, "payload_") == payload
    assert figures(entry) == [2 * size for size in payload]
    assert not entry.get("reason")


def test_a_tiny_budget_has_room_for_handshakes(write):
    entry, = bound("--policy", write(policy(f"{A}:443", budget(A, bytes_per_day=100))))["sandboxes"]
    assert figures(entry) == [100 + 16 * KIB] * 3


def test_the_largest_budgets_do_not_wrap(write):
    rules = policy(f"{A}:443", f"{B}:443", budget("**", bytes_per_minute="8192TiB"))
    entry, = bound("--policy", write(rules))["sandboxes"]
    assert figures(entry) == [4 << 53, 240 << 53, (1 << 63) - 1]
    assert entry["seconds_for_100_gb"] == 0


# 2 MiB a minute is 47,683.7 minutes. A total of 1 GiB leaves 92.1 GiB, at 1 GiB of overhead a day.
@pytest.mark.parametrize("limits, seconds", [({"bytes_per_minute": "1MiB"}, 47683 * 60),
                                             ({"bytes_total": "1GiB"}, 92 * 86400)])
def test_time_for_100_gb(write, limits, seconds):
    entry, = bound("--policy", write(policy(f"{A}:443", budget(A, **limits))))["sandboxes"]
    assert entry["seconds_for_100_gb"] == seconds


def test_text_rounds_sizes_up_and_the_time_down(write):
    path = write(ONE_MIB)
    assert egwd("bound", "--policy", path).stdout == f"""policy: {path}
  at most, in         a minute     an hour       a day
  a.example              2 MiB     120 MiB     2.9 GiB
  in all                 2 MiB     120 MiB     2.9 GiB
  of which payload       1 MiB      60 MiB     1.5 GiB
  100 GB would take: at least 33 days
"""


def test_policies_add_up(write):
    other = write(policy(f"{B}:443", budget(B, bytes_per_minute="2MiB")), "other.yaml")
    entry, = bound("--policy", write(ONE_MIB), "--policy", other)["sandboxes"]
    assert {host["host"]: host["bytes_per_minute"] for host in entry["hosts"]} == {A: 2 * MIB, B: 4 * MIB}
    assert entry["bytes_per_minute"] == 6 * MIB


def test_a_node_has_the_sum_of_its_sandboxes_and_its_own(configure):
    config = configure(ONE_MIB, node={"policy": "policy.yaml"})
    result = bound("--config", config)
    assert {e["name"]: e["bytes_per_minute"] for e in result["sandboxes"] + result["nodes"]} == {
        "s1": 2 * MIB, "s2": 2 * MIB, "box1": 6 * MIB}
    text = egwd("bound", "--config", config).stdout.splitlines()
    assert [line for line in text if line[:1].strip()] == ["sandbox: s1", "sandbox: s2", "node: box1"]


def test_a_nodes_budget_caps_that_sum(configure):
    result = bound("--config", configure(ONE_MIB, node={"budget": {"bytes_per_day": "100MiB"}}))
    assert figures(result["sandboxes"][0]) == [2 * MIB, 120 * MIB, 200 * MIB]
    assert figures(result["nodes"][0]) == [4 * MIB, 200 * MIB, 200 * MIB]


@pytest.mark.parametrize("name, kind", [("s2", "sandboxes"), ("box1", "nodes")])
def test_a_name_picks_one(configure, name, kind):
    result = bound(name, "--config", configure(ONE_MIB))
    assert [(key, entry["name"]) for key in result for entry in result[key]] == [(kind, name)]


@pytest.mark.parametrize("settings, day", [
    ({"default_budget": {"bytes_per_day": "1GiB"}}, 2 * GIB),
    ({"budgets": [{"bytes_per_day": "20GiB"}]}, 40 * GIB),
    ({"fleet": {"bytes_per_minute": 1, "on_exceed": "throttle"}}, 16 * GIB)])
def test_the_configurations_budgets_apply(configure, settings, day):
    config = configure(policy(f"{A}:443"), **settings)
    for more in [], ["--policy", config.with_name("policy.yaml")]:
        assert bound("--config", config, *more)["sandboxes"][0]["bytes_per_day"] == day


@pytest.mark.parametrize("rules, settings, reason", [
    (ONE_MIB, {"mode": "audit"}, "audit mode"),
    (ONE_MIB, {"first": {"mode": "audit"}}, "audit mode"),
    (ONE_MIB, {"node": {"shared": True}}, "link is shared"),
    (policy(f"{A}:443", budget(A, bytes_per_day=1, on_exceed="finding")), {}, "on_exceed: finding"),
    (policy(f"{WILD}:443", budget("x.cdn.example", bytes_per_day=1, on_exceed="finding")), {},
     "on_exceed: finding"),
    (policy(READ_ONLY), {"default_budget": "none"}, "default_budget is none"),
    (policy(f"{WILD}:443", budget("x.cdn.example", bytes_per_day=1)), {"default_budget": "none"},
     "default_budget is none"),
], ids=["audit", "one in audit", "shared", "finding", "finding on a part", "no default", "a gap"])
def test_unlimited_says_why(configure, rules, settings, reason):
    config = configure(rules, **settings)
    result = bound("--config", config)
    for entry in result["sandboxes"][0], result["sandboxes"][0]["hosts"][0], result["nodes"][0]:
        assert figures(entry) == figures(entry, "payload_") == [None] * 3
        assert reason in entry["reason"]
    assert (result["sandboxes"][1]["bytes_per_day"] is None) == ("first" not in settings)
    text = egwd("bound", "s1", "--config", config).stdout
    assert "unlimited   unlimited   unlimited" in text and reason in text and "100 GB" not in text


def test_a_cluster_is_said_to_be_left_out(write):
    assert "left out" in egwd("bound", "--config", write({"cluster": {}})).stderr


def test_bad_input(configure, write, tmp_path):
    config = configure(ONE_MIB)
    broken = write(policy(f"{A}:443", budget(A, bytes_per_day="lots")), "bad.yaml")
    for arguments, status, said in [
        (["s3", "--config", config], 1, 'no sandbox, node or pool named "s3"'),
        (["\x1b[2J", "--config", config], 1, "no sandbox, node or pool named"),
        (["s1", "s2", "--config", config], 2, "usage"),
        (["s1", "--policy", broken], 2, "not both"),
        (["--policy", broken], 2, 'bytes_per_day cannot be "lots"'),
        (["--policy", tmp_path / "absent"], 2, "No such file"),
        (["--config", tmp_path / "absent"], 2, "No such file"),
        (["--config", write({"default_budget": "off"}, "off.yaml")], 2, "neither a budget nor none"),
    ]:
        result = egwd("bound", *arguments, status=status)
        assert said in result.stderr and "\x1b" not in result.stderr and result.stdout == ""


def test_it_needs_no_root():
    """The program and the policy are open already, so their folders need not admit that user."""
    reader, writer = os.pipe()
    os.fchmod(reader, 0o644)
    with open(EGWD, "rb") as program, open(reader) as rules:
        with open(writer, "w") as out:
            yaml.safe_dump(ONE_MIB, out)
        result = subprocess.run(
            [f"/proc/self/fd/{program.fileno()}", "bound", "--json", "--policy", "/dev/stdin"], stdin=rules,
            pass_fds=[program.fileno()], user=65534 if os.getuid() == 0 else None, cwd="/",
            capture_output=True, timeout=30, check=True)
    assert json.loads(result.stdout)["sandboxes"][0]["bytes_per_minute"] == 2 * MIB
