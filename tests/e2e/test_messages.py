# SPDX-License-Identifier: GPL-2.0-or-later
"""What people are shown: nothing that a terminal would obey or hide, and no needless warning."""

import pytest

from lab import budget, policy
from offline import egwd

HIDDEN = "\u202e\u2066\u200b\u2028\U000e0041\x9b\x1b\x7f"


def assert_plain(text):
    assert not set(HIDDEN) & set(text), ascii(text)


def test_a_reason_is_escaped_wherever_it_is_shown(lab, agent):
    lab.egwd("quarantine", "agent-1", "--reason", f"Grüße {HIDDEN}")
    lab.wait_event("quarantine")
    for command in ["status"], ["log"], ["report", "agent-1"]:
        assert r"Grüße \u202e\u2066\u200b\u2028\U000e0041\x9b\x1b" in lab.egwd(*command).stdout
        assert_plain(lab.egwd(*command, "--json").stdout)
    assert_plain(lab.egwd("top").stdout)
    assert_plain(lab.egwd("release", HIDDEN, check=False).stderr)


@pytest.mark.parametrize("arguments", [
    [HIDDEN], ["status", f"--{HIDDEN}"], ["status", f"-{HIDDEN}"], ["status", "--config", HIDDEN],
    ["check", HIDDEN], ["learn", HIDDEN], ["log", "--decision", HIDDEN], ["check", "\udcff\udc9b"],
    ["attach", "a", "--node", "n", "--policy", "p.yaml", "--address", HIDDEN]], ids=ascii)
def test_an_argument_is_escaped_in_an_error(arguments):
    result = egwd(*arguments, status=2)
    assert_plain(result.stdout + result.stderr)
    assert "\\" in result.stderr


def test_only_check_tells_what_packets_cannot_enforce(lab):
    rules = policy("allowed.example.com:443", budget("**", bytes_total="1GiB"))
    for rule in rules["network_policies"].values():
        rule["binaries"] = [{"path": "/usr/bin/curl"}]
    lab.start(rules)
    path = lab.dir / "agent-1.yaml"
    said = [lab.egwd("reload"),
            lab.egwd("attach", "extra", "--node", "box1", "--address", "192.0.2.99", "--policy", path)]
    assert "cannot enforce" not in lab.daemon.stderr + "".join(result.stderr for result in said)
    checked = egwd("check", path).stderr
    assert checked.count("cannot enforce binaries") == 1
