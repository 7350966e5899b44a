# SPDX-License-Identifier: GPL-2.0-or-later
"""Holds src/ to the table in docs/architecture.md, and to circles of at most three files.

    layers.py BUILD-FOLDER
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Iterator

ROOT = Path(__file__).resolve().parents[2]
CIRCLE_MAX = 3
# All that judge/ may need from outside src/: no I/O, no clock and no JSON.
PURE = re.compile(r"_*(mem|str|free$|realloc$|calloc$|malloc$|qsort$|bsearch$|v?snprintf|stack_chk|exit$|"
                  r"t(search|find|delete)$|ctype|GLOBAL_OFFSET|[au]b?san_)")
IMPURE = {"boot_clock_ms", "unix_time", "fail", "file_words"}


def allowed() -> dict[str, set[str]]:
    """For each folder, the folders and headers that its row names."""
    rows = re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.M)
    return {folder: {f"{folder}/", "base/", *re.findall(r"`([\w/.]+)`", uses)} for folder, uses in rows}


def wrong_includes() -> Iterator[str]:
    table = allowed()
    for path in sorted((ROOT / "src").rglob("*.[ch]")):
        folder = path.relative_to(ROOT / "src").parts[0]
        for header in re.findall(r'^#include "(\w+/[^"]+)"', path.read_text(), re.M):
            if not header.startswith(tuple(table.get(folder, ()))):
                yield f"{path.relative_to(ROOT)}: {folder}/ may not use {header}"


def symbols(build: Path) -> dict[str, tuple[set[str], set[str]]]:
    """For each source file, what its object defines and what it needs."""
    found = {}
    for unit in json.loads((build / "compile_commands.json").read_text()):
        source = (build / unit["file"]).resolve()
        if source.is_relative_to(ROOT / "src") and (build / unit["output"]).exists():
            listing = subprocess.run(["nm", "--extern-only", "--portability", build / unit["output"]],
                                     check=True, capture_output=True, text=True).stdout
            kinds = dict(line.split()[:2] for line in listing.splitlines())
            needs = {name for name in kinds if kinds[name] == "U"}
            found[str(source.relative_to(ROOT))] = set(kinds) - needs, needs
    return found


def wrong_calls(build: Path) -> Iterator[str]:
    files = symbols(build)
    homes = {name: file for file, (defines, _) in files.items() for name in defines}
    reaches = {file: {homes[name] for name in needs if name in homes} for file, (_, needs) in files.items()}
    for middle in files:
        for file in files:
            if middle in reaches[file]:
                reaches[file] |= reaches[middle]
    circles = {tuple(sorted(other for other in reaches[file] if file in reaches[other])) for file in files}
    for circle in sorted(circles):
        if len(circle) > CIRCLE_MAX:
            yield f"these call each other in a circle: {' '.join(circle)}"
    for file, (_, needs) in files.items():
        for name in sorted(needs) if file.startswith("src/judge/") else ():
            if name in IMPURE or not (name in homes or PURE.match(name)):
                yield f"{file}: judge/ may not call {name}"


def main() -> None:
    faults = [*wrong_includes(), *wrong_calls(Path(sys.argv[1]))]
    sys.exit("\n".join(faults) or None)


main()
