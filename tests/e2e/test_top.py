# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd top` and `egwd status`, in a real terminal."""

import re

import pytest

from lab import budget, policy
from lab.client import offer
from lab.lab import EGWD
from terminal import Terminal

POLICY = policy("sink.example.com:9000", budget("sink.example.com", bytes_per_minute="100KiB"))


def open_top(lab, **size):
    terminal = Terminal(lab.control, **size)
    terminal.enter(f"top() {{ {EGWD} top --config {lab.config_file}; }}; clear; stty -g >before; top")
    terminal.wait("q quits")
    return terminal


def assert_restored(lab, terminal):
    terminal.wait(r"^\$")
    assert terminal.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"
    terminal.enter("echo status $?; stty -g | cmp - before && echo as' 'before")
    return terminal.wait("as before")


def test_bars_and_refusals_are_live(lab):
    lab.sink()
    lab.start(POLICY)
    agent, terminal = lab.sandbox("agent-2"), open_top(lab)
    offer(agent, "sink.example.com", 9000, bytes(50 << 10))
    screen = terminal.wait(r"sink.example.com █+░+ +5\d%  5\d(\.\d)? KiB of 100 KiB a minute")
    full, empty, percent = screen.count("█"), screen.count("░"), int(re.search(r"(5\d)%", screen)[1])
    assert abs(full - (full + empty) * percent / 100) <= 1.5
    assert screen.index("agent-2") < screen.index("agent-1")
    agent.query("unlisted.example.com")
    terminal.wait(r"agent-2 +deny lookup unlisted.example.com A \(host_not_allowed\)")
    lab.egwd("quarantine", "agent-1")
    screen = terminal.wait("agent-1  quarantined")
    assert "1 quarantined" in screen and screen.index("agent-1") < screen.index("agent-2")


@pytest.mark.lab(sandboxes=8)
def test_resize_and_scroll(lab, agent):
    terminal = open_top(lab)
    terminal.wait("agent-8")
    terminal.tmux("resize-window", "-x", 40, "-y", 6)
    assert re.match(r"egwd.*\n\nagent-1.*\nagent-2", terminal.wait("rows 1 to 3 of 8"))
    terminal.press(*["j"] * 9)
    assert "agent-8" in terminal.wait("rows 6 to 8 of 8")
    terminal.tmux("resize-window", "-x", 2, "-y", 1)
    terminal.wait(r"\Ae$")
    terminal.tmux("resize-window", "-x", 100, "-y", 30)
    assert "agent-1" in terminal.wait(r"^egwd.{88}q quits$")


@pytest.mark.parametrize("key", ["q", "C-c", "C-z"])
def test_terminal_is_restored(lab, agent, key):
    terminal = open_top(lab)
    terminal.press(key)
    screen = assert_restored(lab, terminal)
    if key == "C-z":
        terminal.enter("fg")
        terminal.wait("q quits")
        terminal.press("q")
        terminal.wait("as before")
    else:
        assert "status 0" in screen


def test_outlives_the_daemon(lab, agent):
    terminal = open_top(lab)
    lab.daemon.kill()
    terminal.wait("the daemon does not answer")
    lab.daemon.start()
    agent.query("unlisted.example.com")
    terminal.wait("(?s)2 sandboxes.*unlisted.example.com")


def test_one_plain_frame_without_a_terminal(lab, agent):
    lab.egwd("quarantine", "agent-1", "--reason", "\x1b[2J\u009b\u202e")
    frame = lab.egwd("top").stdout
    assert "agent-1  quarantined" in frame and frame.isascii() and "\x1b" not in frame
    lab.daemon.stop()
    result = lab.egwd("top", check=False)
    assert result.returncode == 1 and "not running" in result.stderr


def test_status_has_colour_only_on_a_terminal(lab):
    lab.start(sandboxes={"agent-1": {"mode": "audit"}})
    plain = lab.egwd("status", "agent-1").stdout
    assert "  state: active\n  mode: audit" in plain and "\x1b" not in plain
    assert "mode" not in lab.egwd("status", "agent-2").stdout
    terminal = Terminal(lab.control)
    terminal.enter(f"{EGWD} status agent-1 --config {lab.config_file}")
    terminal.wait("mode: audit")
    assert "\x1b[32mactive" in terminal.screen(colours=True)
