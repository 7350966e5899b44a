# SPDX-License-Identifier: GPL-2.0-or-later
"""The state behind tests/lab/openshell. This file needs no other, so that a guest can use it too."""

import contextlib
import fcntl
import json
import time
import uuid
from pathlib import Path
from typing import Any, Iterator, Optional

Object = dict[str, Any]

EMPTY: Object = {
    "sandboxes": {},
    "providers": {},  # each one's network rule, or None, by name
    "version": "0.1.4",
    "driven": False,  # whether someone else takes sandboxes from Stopping to Stopped and Starting to Ready
    "ready_seconds": 40,  # how long a sandbox stays Ready once its node is cut off
    "trouble": {},
    "recordings": {},  # calls that contain these words print that file
    "wraps_providers": True}


class Gateway:
    def __init__(self, home: Path) -> None:
        """Goes on with the state that is there, if there is one."""
        self.home, self.file = home, home / "gateway.json"
        if self.file.exists():
            return
        home.mkdir(exist_ok=True)
        home.chmod(0o777)
        for name in "calls.jsonl", "lock":
            (home / name).touch()
            (home / name).chmod(0o666)
        self._save(EMPTY)

    def _save(self, state: Object) -> None:
        new = self.home / "edited.json"
        new.write_text(json.dumps(state))
        new.chmod(0o666)
        new.rename(self.file)

    @contextlib.contextmanager
    def edit(self) -> Iterator[Object]:
        with (self.home / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            state = json.loads(self.file.read_text())
            yield state
            self._save(state)

    def __getitem__(self, identity: str) -> Any:
        return json.loads(self.file.read_text())["sandboxes"][identity]

    def add(self, name: str, policy: Object, workspace: str = "default", providers: Optional[Object] = None,
            **fields: Any) -> str:
        identity = str(uuid.uuid4())
        with self.edit() as state:
            state["providers"] |= providers or {}
            state["sandboxes"][identity] = {
                "id": identity, "name": name, "workspace": workspace, "policy": policy,
                "providers": providers or {}, "phase": "Ready", "resource_version": 1,
                "current_policy_version": 1, "revisions": [{"status": "loaded", "error": ""}],
                "exit_code": None,  # with the phase Error, it tells a failed command from a failed machine
                "runs": 1,  # how often its command has been started
                "cut_at": None,
                "loads": True,  # whether its supervisor takes up new revisions
                "load_error": "", **fields}
        return identity

    def update(self, identity: str, **fields: Any) -> None:
        with self.edit() as state:
            state["sandboxes"][identity] |= fields
            state["sandboxes"][identity]["resource_version"] += 1

    def remove(self, identity: str) -> None:
        with self.edit() as state:
            del state["sandboxes"][identity]

    def set_policy(self, identity: str, policy: Object) -> None:
        with self.edit() as state:
            state["sandboxes"][identity]["policy"] = policy
            state["sandboxes"][identity]["revisions"].append({"status": "pending", "error": ""})

    def cut(self, *identities: str) -> None:
        """Their node confirms nothing from now on, and all others' nodes do."""
        with self.edit() as state:
            for identity, sandbox in state["sandboxes"].items():
                sandbox["cut_at"] = time.time() if identity in identities else None

    def trouble(self, calls: dict[str, str]) -> None:
        """Calls that contain these words now "fail" or "hang", and the others work."""
        with self.edit() as state:
            state["trouble"] = calls

    def calls(self, words: str) -> int:
        lines = (self.home / "calls.jsonl").read_text().split("\n")[:-1]
        return sum(words in " ".join(json.loads(line)) for line in lines)
