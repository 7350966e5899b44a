# SPDX-License-Identifier: GPL-2.0-or-later
"""The Tab key, in real shells."""

import re

import pytest

from lab import ROOT
from lab.lab import EGWD
from terminal import Terminal

FOLDER = ROOT / "completion"
SHELLS = {
    "bash": ("bash --norc", f". {FOLDER}/egwd.bash"),
    "zsh": ("zsh -f", f"fpath+={FOLDER}; autoload compinit; compinit -u -D"),
    "fish": ("fish --no-config", f"set fish_autosuggestion_enabled 0; source {FOLDER}/egwd.fish"),
}
CASES = [  # what is typed, and what Tab adds
    ("quar", "antine"),
    ("log --fol", "low"),
    ("release agent-1 --k", "eep-spent"),
    ("log --decision d", "eny"),
    ("check only-", "policy.yaml"),
    ("explain --policy only-", "policy.yaml"),
    ("cut --config ../egwd.yaml ", "box1"),
    ("quarantine --config ../egwd.yaml ", "agent-1"),
    ("log --config ../egwd.yaml --sandbox a", "gent-1"),
    ("bou", "nd"),
    ("bound --policy only-", "policy.yaml"),
    ("bound --config stopped.yaml id", "le-1"),
]


@pytest.mark.lab(sandboxes=1)
@pytest.mark.parametrize("shell", SHELLS)
def test_tab(lab, agent, shell):
    home, (command, setup) = lab.control.home, SHELLS[shell]
    (home / "only-policy.yaml").write_text("version: 1\nnetwork_policies: {}\n")
    (home / "stopped.yaml").write_text("""{socket: absent.sock, sandboxes: {
        idle-1: {interface: br0, addresses: [192.0.2.10], policy: only-policy.yaml}}}""")
    (home / "bin").mkdir()
    (home / "bin/egwd").symlink_to(EGWD)
    (home / ".local/share/fish/generated_completions").mkdir(parents=True)
    terminal = Terminal(lab.control, f"env PATH={home}/bin:$PATH {command}", columns=200)
    terminal.enter(f"{setup}; echo all' 'set")
    terminal.wait("all set")
    for typed, added in CASES:
        terminal.press("-l", f"egwd {typed}\t")
        terminal.wait(re.escape(f"egwd {typed}{added}"))
        terminal.press("C-u")
