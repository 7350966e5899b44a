# SPDX-License-Identifier: GPL-2.0-or-later
"""A shell under `egwd exec` that takes one command at a time, with the lab's control node as the machine."""

import contextlib
import itertools
import os
import select
import subprocess

import pytest

from lab import wait_until
from lab.daemon import SANITIZER_OPTIONS, SANITIZER_REPORT
from lab.lab import EGWD

needs_tun = pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="/dev/net/tun is closed")
numbers = itertools.count()


def keep_state_in_lab(lab):
    lab.control.run("mount", "-n", "-t", "tmpfs", "none", "/var/lib")


def operator(lab, *argv, check=True):
    """With no --config, as somebody at another terminal would."""
    result = lab.control.run(EGWD, *argv, check=check, env=SANITIZER_OPTIONS)
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


class Shell:
    """`prefix` is what starts it."""

    def __init__(self, host, *prefix, env=None):
        self.stderr_file = host.home / f"shell-{next(numbers)}.log"
        with self.stderr_file.open("wb") as stderr:
            self.process = host.spawn(*prefix, "bash", stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                      stderr=stderr, bufsize=0, env=env)
        assert self.run("true") == 0

    @property
    def stderr(self):
        return self.stderr_file.read_text(errors="replace")

    def start(self, script):
        self.process.stdin.write(f"({script}) </dev/null >/dev/null; echo $?\n".encode())

    def run(self, script):
        """Returns its exit status."""
        self.start(script)
        assert select.select([self.process.stdout], [], [], 60)[0], self.stderr
        line = self.process.stdout.readline()
        assert line, self.stderr
        return int(line)

    def said(self, text):
        with contextlib.suppress(AssertionError):
            wait_until(lambda: text in self.stderr)
        assert text in self.stderr, self.stderr

    def end(self):
        """Returns what was written to stderr from here on."""
        before = len(self.stderr)
        self.process.communicate(b"exit 0\n", timeout=60)
        assert self.process.returncode == 0 and not SANITIZER_REPORT.search(self.stderr), self.stderr
        return self.stderr[before:]


def under_exec(lab, rules, *options, env=None):
    return Shell(lab.control, EGWD, "exec", "--policy", lab.write_policy("exec", rules), *options, "--",
                 env=env)


def send(size, host="sink.example.com", port=9000):
    return f"head -c {size} /dev/zero >/dev/tcp/{host}/{port}"
