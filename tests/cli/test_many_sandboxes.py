# SPDX-License-Identifier: GPL-2.0-or-later
"""Policies by name, `deny`, check --strict and explain --sandbox, with no daemon."""

import json

import pytest

from lab import ROOT, budget, policy
from lab.lab import to_yaml
from offline import egwd, pcap, upload

TEAM = policy("a.example.com:80,443", "b.example.com:443", budget("**", bytes_per_day="1GiB"))


@pytest.fixture
def configure(tmp_path, monkeypatch):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/team.yaml").write_text(to_yaml(TEAM))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def write(own={}, **top):
        sandbox = {"interface": "br0", "addresses": ["192.0.2.64/28"], "policy": "team"} | own
        (tmp_path / "egwd.yaml").write_text(to_yaml(
            {"socket": "none.sock", "resolvers": ["198.51.100.53"], "sandboxes": {"ci": sandbox}} | top))
        return "--config", tmp_path / "egwd.yaml"
    return write


def test_a_name_works_wherever_a_file_does(configure, tmp_path):
    config = configure({"policy": ["team", "anthropic"]})
    for host in "a.example.com:443", "api.anthropic.com:443":
        egwd("explain", *config, "--sandbox", "ci", host)
        egwd("explain", *config, "--policy", "team", "--policy", "anthropic", host)
    assert "policies/team.yaml: ok" in egwd("check", *config, "team").stdout
    assert "a.example.com" in egwd("bound", *config, "--policy", "team").stdout
    assert "a.example.com" in egwd("replay", *config, "--policy", "team", "/dev/stdin",
                                   input=pcap(upload("a.example.com", 1000))).stdout
    for arguments in ["bound", *config, "--policy", "tema"], ["check", *configure({"policy": "tema"})]:
        said = egwd(*arguments, status=2).stderr
        assert 'named "tema"' in said and f"{tmp_path}/policies/tema.yaml" in said and "anthropic" in said


def test_a_file_comes_first_and_a_preset_last(configure, tmp_path):
    def allows(host, config, status=0):
        return egwd("explain", *config, "--policy", "github", f"{host}:443", status=status)

    config = configure()
    (tmp_path / "work/github").mkdir()
    allows("github.com", config)
    own = tmp_path / "policies/github.yaml"
    own.symlink_to("gone.yaml")
    assert "No such file" in allows("github.com", config, 2).stderr
    own.unlink()
    own.write_text(to_yaml(TEAM))
    allows("github.com", config, 1)
    lost = configure({"policy": "github"}, policy_dir="lost")
    assert "lost/github.yaml" in egwd("check", *lost, status=2).stderr
    (tmp_path / "work/github").rmdir()
    (tmp_path / "work/github").write_text(to_yaml(policy("c.example.com:443")))
    assert "the preset is not used" in allows("c.example.com", configure()).stderr


def test_explain_check_and_bound_know_deny(configure):
    def daily(config):
        [entry] = json.loads(egwd("bound", *config, "ci", "--json").stdout)["sandboxes"]
        return entry["payload_bytes_per_day"]

    assert daily(configure()) == 2 << 30
    config = configure({"deny": ["b.example.com"]}, deny=["*.example.com:80", "203.0.113.0/24"])
    assert daily(config) == 1 << 30
    said = egwd("check", "--strict", *config).stderr
    assert "deny overrides these hosts of the policy:\n    b.example.com\n" in said
    egwd("explain", *config, "--sandbox", "ci", "a.example.com:443")
    egwd("explain", *config, "--policy", "team", "b.example.com:443")
    for arguments, entry in [(["b.example.com:443"], "b.example.com"),
                             (["a.example.com:80"], "*.example.com:80"),
                             (["--address", "203.0.113.9", "a.example.com:443"], "203.0.113.0/24")]:
        said = egwd("explain", *config, "--sandbox", "ci", *arguments, status=1).stdout
        assert "(host_denied)" in said and f"deny: {entry}\n" in said
    assert "nobody" in egwd("explain", *config, "--sandbox", "nobody", "a.example.com:443", status=2).stderr


@pytest.mark.parametrize("rules, status", [
    (policy({"host": "a.example.com", "port": 443, "access": "read-only"}), 0),
    (policy({"host": "a.example.com", "port": 443, "alowed_ips": ["203.0.113.0/24"]}), 2),
    (policy("a.example.com:443", budget("a.exampel.com", bytes_per_day="1GiB")), 2)])
def test_strict_fails_only_on_the_files_own_mistakes(configure, tmp_path, rules, status):
    (tmp_path / "policies/team.yaml").write_text(to_yaml(rules))
    for what in [tmp_path / "policies/team.yaml"], configure():
        assert "warning" in egwd("check", *what).stderr
        egwd("check", "--strict", *what, status=status)


def test_presets_pass_strict():
    egwd("check", "--strict", *ROOT.glob("policy/presets/*.yaml"))
