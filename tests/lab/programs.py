# SPDX-License-Identifier: GPL-2.0-or-later
"""The programs behind the egwd command, in the build folder under test."""

import os
import shutil
from pathlib import Path

from .lab import EGWD


def programs() -> list[Path]:
    return [EGWD, *(path for path in sorted(EGWD.parent.glob("egwd-*")) if path.is_file())]


def copy_programs(folder: Path) -> Path:
    """Replaces any that are there, as an upgrade does. Returns the copy of egwd."""
    folder.mkdir(parents=True, exist_ok=True)
    for program in programs():
        os.replace(shutil.copy(program, folder / "new"), folder / program.name)
    return folder / "egwd"
