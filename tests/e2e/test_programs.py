# SPDX-License-Identifier: GPL-2.0-or-later
"""The programs behind the egwd command."""

import os
import re
import shutil
import subprocess

import pytest

from lab.lab import EGWD


def test_daemon_links_no_web_or_capture_library():
    linked = subprocess.check_output(["ldd", EGWD.parent / "egwd-daemon"], text=True, timeout=60)
    assert "libnftnl" in linked and not re.findall(r"curl|nghttp2|protobuf|pcap|dbus", linked)


def test_run_becomes_the_daemon(lab, agent):
    assert os.readlink(f"/proc/{lab.daemon.pid}/exe") == str(EGWD.parent / "egwd-daemon")


@pytest.mark.parametrize("command", ["run", "cluster"])
def test_installed_command_finds_its_programs(tmp_path, command):
    if not (EGWD.parent / "build.ninja").exists():
        pytest.skip("$EGWD is not in a build directory")
    subprocess.run(["ninja", "--quiet", "-C", EGWD.parent, "manual"], check=True, timeout=60)
    subprocess.run(["meson", "install", "--quiet", "-C", EGWD.parent, "--no-rebuild", "--destdir", tmp_path],
                   check=True, timeout=60)
    [installed] = tmp_path.rglob("sbin/egwd")
    [libexec] = tmp_path.rglob("libexec/egwd")
    run = [installed, command, "--config", tmp_path / "absent.yaml"]
    found = subprocess.run(run, capture_output=True, text=True, timeout=60)
    assert found.returncode == 2 and "absent.yaml" in found.stderr
    shutil.rmtree(libexec)
    missing = subprocess.run(run, capture_output=True, text=True, timeout=60)
    assert missing.returncode == 1 and "cannot run" in missing.stderr
