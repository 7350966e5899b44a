# SPDX-License-Identifier: GPL-2.0-or-later
"""The stand-in for OpenShell's command prints what the real one was recorded to print."""

import json
import subprocess

import pytest

from lab import ROOT, SHARED
from lab.gateway import Gateway

RECORDED = SHARED / "openshell-cli"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason=f"needs {RECORDED}")


def openshell(home, *arguments):
    return subprocess.run([ROOT / "tests/lab/openshell", *arguments], env={"OPENSHELL_STAND_IN": str(home)},
                          capture_output=True, text=True, timeout=60)


def shape(value):
    """Keys in their order, and types. Labels are the user's own."""
    if isinstance(value, dict):
        return [(key, key == "labels" or shape(each)) for key, each in value.items()]
    return [shape(each) for each in value] if isinstance(value, list) else type(value)


@pytest.mark.parametrize("file, call", [("sandbox-list.json", "sandbox list -o json --all-workspaces"),
                                        ("policy-get-base.json", "policy get demo --base --output json")])
def test_shapes(tmp_path, file, call):
    Gateway(tmp_path).add("demo", json.loads((RECORDED / "policy-get-base.json").read_text())["policy"])
    printed = json.loads(openshell(tmp_path, *call.split()).stdout)
    assert shape(printed) == shape(json.loads((RECORDED / file).read_text()))


def test_an_error(tmp_path):
    Gateway(tmp_path)
    result = openshell(tmp_path, "sandbox", "get", "demo", "--policy-only")
    assert result.returncode == 1
    assert result.stderr.rstrip() == (RECORDED / "not-found.stderr").read_text().rstrip()
