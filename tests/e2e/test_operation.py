# SPDX-License-Identifier: GPL-2.0-or-later
"""Starting, stopping, privilege and installation."""

import os
import re
import shutil
import socket
import stat
import subprocess

import pytest

from lab.client import offer
from lab.lab import EGWD
from lab.programs import HAS_OTHER_USERS
from lab.servers import SINK

COMMANDS = "run", "status", "check", "explain", "quarantine", "release", "reload", "teardown"


def egwd(*arguments):
    return subprocess.run([EGWD, *arguments], capture_output=True, text=True, timeout=20)


def test_help_version_and_bad_usage():
    assert all(command in egwd("--help").stdout for command in COMMANDS)
    assert re.fullmatch(r"egwd \d+\.\d+\.\d+\n", egwd("--version").stdout)
    for arguments in [], ["frobnicate"], ["status", "--frobnicate"], ["quarantine"]:
        result = egwd(*arguments)
        assert result.returncode == 2 and result.stderr and not result.stdout, arguments


def test_stopping_leaves_the_rules_and_teardown_removes_them(lab):
    sink = lab.sink()
    lab.control.nft("table inet bystander { chain kept { }; }")
    before = lab.ruleset()
    agent = lab.start()
    agent.resolve("sink.example.com")
    refused = lab.egwd("teardown", check=False)
    lab.daemon.stop()
    offer(agent, SINK[4], 9000)
    assert sink.settled() == 0 and sink.connections == []
    assert refused.returncode == 1 and "running" in refused.stderr

    for _ in range(2):
        lab.egwd("teardown")
    assert lab.ruleset() == before
    assert agent.curl("https://elsewhere.example.com/").stdout.startswith("hello")


def test_readiness_is_notified(lab):
    manager = lab.control.open_socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(str(lab.dir / "notify"))
    lab.configure()
    lab.daemon.start(wait=False, env={"NOTIFY_SOCKET": str(lab.dir / "notify")})
    assert any(b"READY=1" in manager.recv(4096) for _ in range(5))
    assert "table inet egwd" in lab.ruleset()


def test_faulty_configuration_changes_nothing(lab):
    lab.configure(nodes={"box1": {"contol_ports": ["6443/tcp"]}})
    line = lab.config_file.read_text().split("contol_ports")[0].count("\n") + 1
    result = lab.egwd("run", check=False)
    assert result.returncode == 2
    assert f"egwd.yaml:{line}:5: " in result.stderr and "control_ports" in result.stderr
    assert lab.ruleset() == "" and not lab.socket.exists()


def test_missing_privilege_is_named(lab):
    lab.configure()
    lab.daemon.start(wait=False, prefix=["setpriv", "--bounding-set=-net_admin", "--inh-caps=-net_admin"])
    assert lab.daemon.wait() == 1
    assert "CAP_NET_ADMIN" in lab.daemon.stderr
    assert lab.events("ready") == [] and lab.ruleset() == ""


def test_absent_daemon_is_named(lab):
    lab.configure()
    result = lab.egwd("reload", check=False)
    assert result.returncode == 1 and str(lab.socket) in result.stderr


def test_control_socket_is_closed_to_others(lab, agent):
    assert os.stat(lab.socket).st_mode & stat.S_IRWXO == 0


@pytest.mark.skipif(not HAS_OTHER_USERS, reason="needs real root, to act as another user")
def test_another_user_cannot_release(lab, agent):
    lab.egwd("quarantine", "agent-1")
    copy = shutil.copy(EGWD, lab.dir)  # the build may be in a private home
    result = lab.control.run("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
                             copy, "release", "--config", lab.config_file, "agent-1", check=False)
    assert lab.status("agent-1")["state"] == "quarantined"
    assert result.returncode == 1 and "ermission" in result.stderr


def test_meson_install(tmp_path):
    if not (EGWD.parent / "build.ninja").exists():
        pytest.skip("$EGWD is not in a build directory")
    subprocess.run(["meson", "install", "-C", EGWD.parent, "--no-rebuild", "--destdir", tmp_path],
                   check=True, timeout=60)
    for page in "man8/egwd.8", "man5/egwd.yaml.5", "man5/egwd-policy.5":
        assert list(tmp_path.rglob(f"man/{page}")), page
    [unit] = tmp_path.rglob("systemd/system/egwd.service")
    settings = dict(re.findall(r"^(\w+)=(.*)", unit.read_text(), re.M))
    assert settings["Type"].startswith("notify") and "ExecReload" in settings
    installed = tmp_path / settings["ExecStart"].split()[0].lstrip("/")
    assert subprocess.check_output([installed, "--version"], text=True) == egwd("--version").stdout


def test_the_rules_need_no_list_of_protocols_or_services(lab):
    """A minimal system has neither file."""
    for name in "protocols", "services":
        lab.control.run("sh", "-c", f"[ ! -e /etc/{name} ] || mount -n --bind /dev/null /etc/{name}")
    assert "hello" in lab.start().curl("https://allowed.example.com/").stdout
