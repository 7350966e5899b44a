# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd run` on the control node, and what it writes."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, Optional, Sequence

from .host import PATIENCE, Host, wait_until

Event = dict[str, Any]

HAND_OVER = """
import fcntl, os, sys
fds = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 100) for fd in sys.argv[1].split()]
for number, fd in enumerate(fds, 3):
    os.dup2(fd, number)
os.closerange(3 + len(fds), 1000)
os.environ.update(LISTEN_FDS=str(len(fds)), LISTEN_PID=str(os.getpid()))
os.execv(sys.argv[2], sys.argv[2:])
"""
SANITIZER_REPORT = re.compile(r"ERROR: \w+Sanitizer|runtime error:")
SANITIZER_OPTIONS = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}


class Daemon:
    """Events and messages add up over restarts."""

    def __init__(self, host: Host, binary: Path, config: Path) -> None:
        self.host, self.binary, self.config = host, binary, config
        self.events_file, self.stderr_file = host.home / "events.jsonl", host.home / "stderr.log"
        self.events_file.touch()
        self.stderr_file.touch()
        self.process: Optional[subprocess.Popen[Any]] = None
        self._events: list[Event] = []
        self._read_to = 0
        self._manager: Optional[socket.socket] = None
        self._kept: dict[str, int] = {}

    def keep_sockets(self) -> None:
        """From the next start on, does what systemd's file descriptor store does."""
        self._manager = self.host.open_socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._manager.bind(str(self.host.home / "notify"))
        self._manager.setblocking(False)

    def _hand_over(self) -> tuple[list[str], dict[str, str]]:
        """A prefix and an environment."""
        if not self._manager:
            return [], {}
        with contextlib.suppress(BlockingIOError):
            for _ in range(1000):
                message, fds, *_ = socket.recv_fds(self._manager, 4096, 1)
                self._kept |= dict(zip(re.findall(r"FDNAME=(.*)", message.decode()), fds))
        return ([sys.executable, "-c", HAND_OVER, " ".join(map(str, self._kept.values()))],
                {"NOTIFY_SOCKET": self._manager.getsockname(), "LISTEN_FDNAMES": ":".join(self._kept)})

    @property
    def pid(self) -> int:
        assert self.process, "egwd is not running"
        return self.process.pid

    @property
    def stderr(self) -> str:
        return self.stderr_file.read_text(errors="replace")

    def events(self, event: str = "", **fields: object) -> list[Event]:
        with self.events_file.open("rb") as file:
            file.seek(self._read_to)
            for line in file:
                if line.endswith(b"\n"):
                    self._read_to += len(line)
                    self._events.append(json.loads(line))
        wanted = fields | {"event": event} if event else fields
        return [found for found in self._events if all(found.get(key) == wanted[key] for key in wanted)]

    def forget_events(self) -> None:
        os.truncate(self.events_file, 0)
        self._events, self._read_to = [], 0

    def start(self, wait: bool = True, prefix: Sequence[str] = (), stdout: Optional[int] = None,
              env: Optional[dict[str, str]] = None) -> None:
        """`prefix` is a command that executes egwd in its own place, such as setpriv or prlimit."""
        assert not self.process, "egwd is already running"
        earlier = len(self.events("ready"))
        manager, managers_env = self._hand_over()
        with self.events_file.open("ab") as events, self.stderr_file.open("ab") as stderr:
            process = self.process = self.host.spawn(
                *prefix, *manager, self.binary, "run", "--config", self.config,
                env=SANITIZER_OPTIONS | managers_env | (env or {}), pass_fds=list(self._kept.values()),
                stdout=events if stdout is None else stdout, stderr=stderr)
        if wait and stdout is None:
            wait_until(lambda: len(self.events("ready")) > earlier or process.poll() is not None, "egwd")
            if process.poll() is not None:
                raise AssertionError(f"egwd exited with status {self.wait()}:\n{self.stderr}")

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def wait(self) -> int:
        """For an exit that the test expects. Returns the status."""
        assert self.process, "egwd is not running"
        try:
            status = self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            threads = self.host.run("ps", "-Lo", "tid,stat,pcpu,wchan:32", self.pid, check=False).stdout
            raise AssertionError(f"egwd did not exit:\n{threads}{self.stderr}") from None
        self.process = None
        return status

    def stop(self) -> None:
        self._end(0, signal.SIGCONT, signal.SIGTERM)

    def kill(self) -> None:
        self._end(-signal.SIGKILL, signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def finish(self) -> None:
        """Stops it, and fails if it had crashed or a sanitizer had spoken."""
        self.stop()
        for fd in self._kept.values():
            os.close(fd)
        assert not SANITIZER_REPORT.search(self.stderr), f"sanitizer report:\n{self.stderr}"

    def _end(self, expected: int, *signals: int) -> None:
        if not self.process:
            return
        if self.process.poll() is not None:
            raise AssertionError(f"egwd had died with status {self.wait()}:\n{self.stderr}")
        for number in signals:
            self.process.send_signal(number)
        status = self.wait()
        assert status == expected, f"egwd ended with status {status}:\n{self.stderr}"
