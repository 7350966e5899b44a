# SPDX-License-Identifier: GPL-2.0-or-later
"""check and explain, on published policies, the shipped examples and the manual's. Needs no lab."""

import ipaddress
import os
import re
import subprocess
import textwrap
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
EGWD = Path(os.environ.get("EGWD", ROOT / "build/egwd")).resolve()
SHARED = Path(os.environ.get("EGWD_SHARED", ROOT.parent / "shared")) / "policies"
HTTPBIN = ROOT / "policy/httpbin.yaml"
PUBLISHED = sorted(SHARED.glob("*.yaml"))
EXAMPLES = sorted(path for path in (ROOT / "policy").glob("*.yaml") if path.name != "egwd.yaml")


def egwd(*arguments, text=""):
    return subprocess.run([EGWD, *arguments], input=text, capture_output=True, text=True, timeout=30)


def explain(policy, target, *options):
    return egwd("explain", "--policy", policy, *options, target)


def test_published_policies_are_all_there():
    if not SHARED.is_dir():
        pytest.skip(f"{SHARED} is absent")
    assert len(PUBLISHED) >= 25


@pytest.mark.parametrize("policy", PUBLISHED + EXAMPLES, ids=lambda path: path.name)
def test_explain_agrees_with_each_endpoint(policy):
    checked = egwd("check", policy)
    assert checked.returncode == 0, checked.stderr
    assert "unknown" not in checked.stderr
    assert checked.stderr.count("packets cannot enforce") <= 1

    rules = yaml.safe_load(policy.read_text())["network_policies"]
    endpoints = [endpoint for rule in rules.values() for endpoint in rule["endpoints"]]
    assert f", {len(endpoints)} endpoint" in checked.stdout
    for endpoint in endpoints:
        host = endpoint.get("host", "*").replace("**", "a.b").replace("*", "sample")
        for port in endpoint.get("ports") or [endpoint["port"]]:
            answer = explain(policy, f"{host}:{port}")
            assert answer.returncode == 0, answer.stdout
            rule, line = re.search(r"rule: (\S+) \(.*:(\d+)\)", answer.stdout).groups()
            assert any(port in (e.get("ports") or [e["port"]]) for e in rules[rule]["endpoints"])
            assert re.search("host|port|- {", policy.read_text().splitlines()[int(line) - 1])
        if "allowed_ips" in endpoint:
            inside = ipaddress.ip_network(endpoint["allowed_ips"][0])[1]
            assert explain(policy, f"{host}:{port}", "--address", str(inside)).returncode == 0
            assert explain(policy, f"{host}:{port}", "--address", "127.0.0.1").returncode == 1
        answer = explain(policy, f"{host}:9")
        assert answer.returncode == 1 and "port_not_allowed" in answer.stdout

    is_open = any(endpoint.get("host", "*") == "*" for endpoint in endpoints)
    assert explain(policy, "unlisted.example:443").returncode == (0 if is_open else 1)


def test_explain_names_the_meter_and_budget():
    answer = explain(HTTPBIN, "HTTPBIN.org.:443")
    assert "meter: httpbin.org\n" in answer.stdout
    assert ("bytes_per_minute 1048576 (1 MiB), bytes_per_day 268435456 (256 MiB), scope host, on_exceed deny"
            in answer.stdout)
    assert explain(HTTPBIN, "[2001:db8::1]:443").returncode == 1


@pytest.mark.parametrize("target", ["httpbin.org", "httpbin.org:0", "2001:db8::1:443", "*.a.example:443",
                                    "https://httpbin.org:443", "\x1b[2J:1"])
def test_explain_refuses_a_bad_target(target):
    answer = explain(HTTPBIN, target)
    assert (answer.returncode, answer.stdout) == (2, "")
    assert "fix:" in answer.stderr and "\x1b" not in answer.stderr


def test_check_names_hosts_that_a_budget_does_not_wholly_cover():
    text = HTTPBIN.read_text().replace('["httpbin.org"]', '[httpbin.org, "*.w.example", "*.x.example"]')
    text = text.replace("port: 443", "port: 443" + "".join(
        f"\n      - {{host: '{host}', port: 443}}" for host in ["b.example", "*.w.example", "**.x.example"]))
    checked = egwd("check", "/dev/stdin", text=text)
    assert checked.returncode == 0
    assert re.findall(r"^    (\S+)$", checked.stderr, re.M) == ["**.x.example", "b.example"]
    assert "these hosts fall under default_budget" in checked.stderr and "no budget" not in checked.stderr


@pytest.mark.parametrize("settings, said", [
    ("", "these hosts fall under default_budget"),
    ("mode: audit", "these hosts fall under default_budget"),
    ("default_budget: none", "no budget limits the bytes sent to these hosts"),
    ("default_budget: {bytes_per_day: 1GiB, on_exceed: finding}", "no budget limits"),
    ("budgets: [{bytes_per_day: 1GiB, on_exceed: finding}]", "no budget limits"),
    ("budgets: [{connections_per_minute: 9}]", "these hosts fall under default_budget"),
    ("default_budget: none\nbudgets: [{bytes_per_day: 1GiB}]", None)])
def test_check_tells_the_default_budget_from_no_limit(settings, said, tmp_path):
    (tmp_path / "p.yaml").write_text("network_policies: {r: {endpoints: [{host: a.example, port: 80}]}}")
    (tmp_path / "egwd.yaml").write_text(f"""{settings}\nresolvers: [198.51.100.53]
sandboxes: {{s: {{interface: br0, addresses: [192.0.2.10], policy: p.yaml}}}}""")
    checked = egwd("check", "--config", tmp_path / "egwd.yaml")
    assert checked.returncode == 0, checked.stderr
    assert re.findall(r"^    (\S+)$", checked.stderr, re.M) == ["a.example"] * bool(said)
    assert said in checked.stderr if said else checked.stderr == ""


def test_check_goes_on_after_a_faulty_file(tmp_path):
    checked = egwd("check", tmp_path, HTTPBIN)
    assert checked.returncode == 2
    assert "it is a directory" in checked.stderr and "httpbin.yaml: ok" in checked.stdout


def test_example_configuration_loads_without_a_warning():
    checked = egwd("check", "--config", ROOT / "policy/egwd.yaml")
    assert (checked.returncode, checked.stderr) == (0, "")


@pytest.mark.parametrize("page, options", [("egwd-policy", []), ("egwd.yaml", ["--config"])])
def test_manual_examples_load(page, options, tmp_path):
    examples = (ROOT / f"man/{page}.5.scd").read_text().split("```\n")[1::2]
    assert examples
    for policy in EXAMPLES:
        (tmp_path / policy.name).write_bytes(policy.read_bytes())
    for example in examples:
        (tmp_path / "example.yaml").write_text(textwrap.dedent(example))
        checked = egwd("check", *options, tmp_path / "example.yaml")
        assert (checked.returncode, checked.stderr) == (0, "")


@pytest.mark.parametrize("command, keys, last", [
    (["check", "--config"], 900000, "899900 more errors are not shown"),
    (["run", "--config"], 900000, "899900 more errors are not shown"),
    (["check"], 40000, "39900 more warnings are not shown")], ids=["check", "run", "policy"])
def test_a_flood_of_faults_shows_the_first_hundred_and_a_count(command, keys, last, tmp_path):
    path = tmp_path / "flood.yaml"
    path.write_text("".join(f"key{number}: 1\n" for number in range(keys)))
    said = egwd(*command, path).stderr
    assert said.count("unknown key") == 100 and '"key99"' in said
    assert said.splitlines()[-1] == f"{path}: {last}"


@pytest.mark.parametrize("deny, throttle, named", [
    ("bytes_per_minute: 1MiB", "bytes_per_minute: 4MiB", "bytes_per_minute 1 MiB"),
    ("bytes_per_hour: 4MiB", "bytes_per_minute: 4MiB", "bytes_per_hour 4 MiB"),
    ("bytes_per_minute: 5MiB, scope: sandbox", "bytes_per_minute: 4MiB", "bytes_per_minute 5 MiB"),
    ("connections_per_minute: 9", "connections_per_minute: 10", "connections_per_minute 9"),
    ("bytes_per_minute: 5MiB", "bytes_per_minute: 4MiB", None),
    ("bytes_per_minute: 9MiB, scope: sandbox", "bytes_per_minute: 4MiB", None),
    ("bytes_per_minute: 5MiB, scope: sandbox", "bytes_per_minute: 4MiB, scope: sandbox", None),
    ("bytes_per_minute: 1MiB", "bytes_per_hour: 4MiB", None),
    ("bytes_total: 1GiB", "bytes_per_minute: 4MiB", None),
    ("bytes_per_minute: 1MiB, exclude: ['*.example']", "bytes_per_minute: 4MiB", None)])
def test_check_names_a_deny_that_comes_before_a_throttle(deny, throttle, named, tmp_path):
    (tmp_path / "p.yaml").write_text(f"""
        network_policies: {{r: {{endpoints: [{{host: a.example, port: 80}}, {{host: b.example, port: 80}},
                                             {{host: a.example, port: 443}}]}}}}
        network_middlewares:
          slow:
            middleware: egwd
            endpoints: {{include: ["**"]}}
            config: {{budget: {{{throttle}, on_exceed: throttle}}}}""")
    (tmp_path / "egwd.yaml").write_text(f"""
        resolvers: [198.51.100.53]
        budgets: [{{{deny}}}]
        sandboxes: {{s: {{interface: br0, addresses: [192.0.2.10], policy: p.yaml}}}}""")
    checked = egwd("check", "--config", tmp_path / "egwd.yaml")
    assert checked.returncode == 0, checked.stderr
    found = re.findall(r'"budgets\[0\]" denies at (.*), before "slow" throttles a.example', checked.stderr)
    assert found == [named] * bool(named)
