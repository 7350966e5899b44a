# SPDX-License-Identifier: GPL-2.0-or-later
"""The programs behind the egwd command."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from lab import wait_until
from lab.lab import EGWD
from lab.programs import HAS_OTHER_USERS, children, copy_programs, process_status

NET = 1 << 12 | 1 << 13  # CAP_NET_ADMIN and CAP_NET_RAW
READ_ANY, WRITE_ANY = 1 << 2, 1 << 0 | 1 << 1 | 1 << 3
needs_users = pytest.mark.skipif(not HAS_OTHER_USERS, reason="needs real root, to act as another user")


def capabilities(pid):
    """Every thread must hold the same, and be unable to gain more."""
    threads = [process_status(int(thread)) for thread in os.listdir(f"/proc/{pid}/task")]
    [held] = {int(status[key], 16) for status in threads for key in ("CapEff", "CapPrm", "CapAmb")}
    assert {status["NoNewPrivs"] for status in threads} == {"1"}
    return held


def test_daemon_links_no_web_or_capture_library():
    linked = subprocess.check_output(["ldd", EGWD.parent / "egwd-daemon"], text=True, timeout=60)
    assert "libnftnl" in linked and not re.findall(r"curl|microhttpd|nghttp2|protobuf|pcap|dbus", linked)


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


def test_root_keeps_two_capabilities(lab):
    lab.daemon.binary = copy_programs(lab.dir / "programs")  # the build may be in a private home
    lab.start()
    assert capabilities(lab.daemon.pid) == int(process_status(lab.daemon.pid)["CapBnd"], 16) == NET
    assert "keeping" not in lab.daemon.stderr


@needs_users
@pytest.mark.parametrize("private, kept", [("config_file", READ_ANY), ("state_dir", WRITE_ANY)])
def test_root_still_reaches_another_users_files(lab, private, kept):
    lab.daemon.binary = copy_programs(lab.dir / "programs")
    lab.configure()
    lab.state_dir.mkdir()
    path = getattr(lab, private)
    os.chown(path, 1000, 1000)
    path.chmod(0o700)
    lab.daemon.start()
    assert capabilities(lab.daemon.pid) == NET | kept and f"because of {path}" in lab.daemon.stderr
    lab.egwd("reload")
    lab.egwd("quarantine", "agent-1")


@needs_users
def test_root_becomes_the_user_whose_state_it_is(lab):
    lab.daemon.binary = copy_programs(lab.dir / "programs")
    with (lab.control.home / "passwd").open("a") as passwd:
        passwd.write("egwd:x:990:990::/:/bin/false\negwd-notify:x:991:991::/:/bin/false\n")
    lab.state_dir.mkdir()
    os.chown(lab.state_dir, 990, 990)
    lab.config["socket"] = str(lab.dir / "run/control.sock")
    agent = lab.start()
    lab.control.run("nft", "flush", "ruleset")
    lab.wait_event("rules_restored")
    lab.egwd("reload")
    assert agent.curl("https://allowed.example.com/").stdout.startswith("hello")
    assert process_status(lab.daemon.pid)["Uid"] == "990" and capabilities(lab.daemon.pid) == NET
    assert {path.stat().st_uid for path in lab.state_dir.iterdir()} == {990}
    [notifier] = children(lab.daemon.pid, "egwd-notify")
    assert process_status(notifier)["Uid"] == "991" and capabilities(notifier) == 0


@needs_users
def test_ordinary_user_keeps_two_capabilities_and_has_metrics(lab):
    lab.daemon.binary = copy_programs(lab.dir / "programs")
    lab.configure(metrics="127.0.0.1:9471")
    os.chown(lab.dir, 1000, 1000)
    given = "+net_admin,+net_raw,+sys_admin"
    lab.daemon.start(prefix=["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups",
                             f"--inh-caps={given}", f"--ambient-caps={given}"])
    assert capabilities(lab.daemon.pid) == NET
    for _ in range(2):
        wait_until(lambda: "egwd_" in lab.control.curl("http://127.0.0.1:9471/metrics", check=False).stdout)
        [keeper] = children(lab.daemon.pid, "egwd-notify")
        [notifier] = children(keeper, "egwd-notify")
        assert capabilities(notifier) == 0
        os.kill(notifier, signal.SIGKILL)


def test_what_the_daemon_runs_writes_only_beside_its_state(lab):
    """A stand-in for nft has the daemon's user, capabilities and limits."""
    state, elsewhere = lab.dir / "lib/state", lab.dir / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "kept").write_text("as it was")
    (elsewhere / "nft").write_text(f"""#!/bin/sh
        (cd {elsewhere}; touch made; echo more >>kept; truncate -s 0 kept; mkdir folder; rm kept
        ) 2>{state}/said
        exec {shutil.which("nft")} "$@"\n""")
    (elsewhere / "nft").chmod(0o755)
    lab.configure(state_dir=str(state), socket=str(lab.dir / "run/egwd/control.sock"))
    lab.daemon.start(env={"PATH": f"{elsewhere}:{os.environ['PATH']}"})
    if "cannot limit where" in lab.daemon.stderr:
        pytest.skip("this kernel has no Landlock")
    assert {path.name for path in elsewhere.iterdir()} == {"kept", "nft"}
    assert (elsewhere / "kept").read_text() == "as it was"
    assert (state / "said").read_text().count("Permission denied") == 5
