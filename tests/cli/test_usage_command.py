# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd usage` and `egwd log`, with no daemon, on bad input and bad files."""

import contextlib
import sqlite3

import pytest

from offline import egwd


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "egwd.yaml"
    path.write_text(f"state_dir: {tmp_path}\nsocket: {tmp_path}/control.sock\n")
    return path


@pytest.mark.parametrize("arguments, word", [
    (["usage", "--since", "7"], "7d"), (["log", "--since", "yesterday"], "7d"),
    (["log", "--host", "example.com:443"], "no port"),
    (["usage", "--host", "example.com"], "name of a sandbox")])
def test_bad_usage(config, arguments, word):
    result = egwd(*arguments, "--config", config, status=2)
    assert word in result.stderr and not result.stdout


def test_no_history_yet(config):
    result = egwd("usage", "--config", config)
    assert "no traffic" in result.stdout and "there is no history in" in result.stderr
    assert "no history of" in egwd("usage", "agent-1", "--config", config, status=1).stderr
    assert "not running" in egwd("log", "--config", config, status=1).stderr
    assert [path.name for path in config.parent.iterdir()] == ["egwd.yaml"]


@pytest.mark.parametrize("command", ["usage", "log"])
def test_unreadable_history_is_named_and_left_alone(config, command):
    path = config.with_name("history.db")
    with contextlib.closing(sqlite3.connect(path)) as history:
        history.executescript("PRAGMA application_id = 1701279592; PRAGMA user_version = 99")
    for content, word in (path.read_bytes(), "newer egwd"), (b"usage: fine\n" * 1000, "remove the file"):
        path.write_bytes(content)
        result = egwd(command, "--config", config, status=1)
        assert word in result.stderr and str(path) in result.stderr
        assert path.read_bytes() == content
