# SPDX-License-Identifier: GPL-2.0-or-later
"""The programs behind the egwd command, in the build folder under test."""

import os
import shutil
import subprocess
from pathlib import Path

from .lab import EGWD

HAS_OTHER_USERS = Path("/proc/self/uid_map").read_text().split()[2] != "1"


def programs() -> list[Path]:
    return [EGWD, *(path for path in sorted(EGWD.parent.glob("egwd-*")) if path.is_file())]


def copy_programs(folder: Path) -> Path:
    """Replaces any that are there, as an upgrade does. Returns the copy of egwd."""
    folder.mkdir(parents=True, exist_ok=True)
    for program in programs():
        os.replace(shutil.copy(program, folder / "new"), folder / program.name)
    return folder / "egwd"


def process_status(pid: int) -> dict[str, str]:
    """The first value of each line of /proc/PID/status."""
    lines = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {words[0].rstrip(":"): words[1] for words in lines if len(words) > 1}


def children(pid: int, name: str) -> list[int]:
    found = subprocess.run(["pgrep", "-P", str(pid), "-x", name], capture_output=True, text=True, timeout=20)
    return [int(word) for word in found.stdout.split()]
