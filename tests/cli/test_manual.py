# SPDX-License-Identifier: GPL-2.0-or-later
"""Every command, option and key that egwd offers is in the man pages."""

import re

import pytest

from offline import egwd, not_in_man_pages

UNKNOWN = "{zzzzzzzz: 1}"
NODE = "nodes: {box1: {interface: sb0, addresses: [192.0.2.2], budget: %s}}"


def commands():
    return re.findall(r"^  ([a-z]+) ", egwd("--help").stdout, re.M)


def test_commands():
    assert "teardown" in commands()
    assert not_in_man_pages(commands()) == []


def test_options():
    options = re.findall(r"--[a-z-]+", "".join(egwd(command, "--help").stdout for command in commands()))
    assert "--keep-spent" in options
    assert not_in_man_pages(options) == []


@pytest.mark.parametrize("known, config", [
    ("state_dir", UNKNOWN),
    ("retries", f"hook: {UNKNOWN}"),
    ("conntrack", f"marks: {UNKNOWN}"),
    ("include", f"budgets: [{UNKNOWN}]"),
    ("bytes_total", f"default_budget: {UNKNOWN}"),
    ("sandboxes", f"fleet: {UNKNOWN}"),
    ("on_trip", f"nodes: {{box1: {UNKNOWN}}}"),
    ("bytes_per_day", NODE % UNKNOWN),
    ("exempt", f"bridges: {{br0: {UNKNOWN}}}"),
    ("on_quarantine", f"sandboxes: {{agent-1: {UNKNOWN}}}"),
    ("daemon_json", f"docker: {{br0: {UNKNOWN}}}"),
    ("lifelines", f"cluster: {UNKNOWN}"),
    ("overlay", f"cluster: {{node: {UNKNOWN}}}")])
def test_keys(tmp_path, known, config):
    """`egwd check` answers an unknown key with the keys that belong in its place."""
    (tmp_path / "egwd.yaml").write_text(config)
    errors = egwd("check", "--config", tmp_path / "egwd.yaml", status=2).stderr
    offered = re.search(r'unknown key "zzzzzzzz".*\n.*use one of: (.*)', errors)
    assert offered, errors
    keys = offered[1].split(", ")
    assert known in keys
    assert not_in_man_pages(keys) == []
