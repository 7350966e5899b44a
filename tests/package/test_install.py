# SPDX-License-Identifier: GPL-2.0-or-later
"""Installed from the package or from a clone, egwd works away from the checkout."""

import json
import re
import shutil
import subprocess

import pytest

from lab import ROOT, budget, policy
from lab.client import echoes, offer

MIB = 1 << 20
POLICY = policy("sink.example.com:9000,9001", budget("sink.example.com", bytes_total=MIB))

# No systemd runs in the overlay. This stands in for it, and notes what the package's scripts ask.
SYSTEMCTL = """
mkdir -p /run/systemd/system && touch /run/asked
printf '#!/bin/sh\\necho "$*" >>/run/asked\\necho enabled\\n' >"$(command -v systemctl)"
"""


@pytest.fixture
def installed(lab, root, deb):
    shutil.copy(deb, lab.dir / "egwd.deb")
    root.run(f"{SYSTEMCTL}\ndpkg -i {lab.dir}/egwd.deb")
    return root


def assert_does_its_job(lab, root, binary):
    sink, agent = lab.sink(), lab.sandbox()
    lab.configure(POLICY)
    root.start(binary)
    offer(agent, "203.0.113.20", 9000)
    assert sink.settled() == 0
    offer(agent, "sink.example.com", 9000, bytes(8 * MIB))
    assert sink.settled(at_least=MIB / 2) <= MIB
    lab.wait_event("quarantine", sandbox="agent-1")
    assert "quarantined" in root.run(f"{binary} status agent-1 --config {lab.config_file}").stdout


def test_lintian_finds_no_error(deb):
    subprocess.run(["lintian", "--fail-on", "error", deb], check=True, timeout=900)


def test_version_is_the_programs():
    version = re.search(r"version: '(.*?)'", (ROOT / "meson.build").read_text())[1]
    assert (ROOT / "debian/changelog").read_text().startswith(f"egwd ({version})")


def test_build_dependencies_agree():
    script = ". deploy/packages.sh; packages_for build; packages_for unit"
    wanted = subprocess.check_output(["bash", "-c", script], cwd=ROOT)
    control = (ROOT / "debian/control").read_text()
    libraries = set(re.findall(r"\S+-dev", wanted.decode())) - {"libc6-dev"}
    assert libraries == set(re.findall(r"\S+-dev", control))


def test_installing_starts_nothing(lab, installed):
    assert "start" not in installed.run("cat /run/asked").stdout and "egwd" not in lab.ruleset()
    assert installed.run("find /etc/systemd/system -name 'egwd*'").stdout == ""
    installed.run("id egwd; id egwd-notify; test -d /etc/egwd")
    installed.run("egwd check /usr/share/egwd/policy/httpbin.yaml")
    files = installed.run("dpkg -L egwd").stdout
    for name in ("system/egwd.service", "system/egwd-guard.socket", "man8/egwd.8.gz", "completions/egwd",
                 "prometheus/alerts.yml", "system/egwd-notify@.service", "egwd/egwd-notify",
                 "system/egwd-docker.service", "deploy/docker.sh", "deploy/kubernetes/rbac.yaml"):
        assert f"/{name}\n" in files
    assert_does_its_job(lab, installed, "/usr/sbin/egwd")


def test_a_copy_that_hides_the_package_is_pointed_out(lab, installed):
    install = f"dpkg -i {lab.dir}/egwd.deb"
    assert "precedence" not in installed.run(install).stderr
    assert "precedence" in installed.run(f"cp /usr/sbin/egwd /usr/local/sbin; {install}").stderr


def test_upgrade_keeps_state_and_connections(lab, installed):
    lab.sink(9001, echo=True)
    lab.configure(POLICY)
    installed.start("/usr/sbin/egwd")
    sock = lab.sandbox().connect("sink.example.com", 9001)
    assert echoes(sock, bytes(50_000))
    installed.run(f"egwd quarantine agent-2 --config {lab.config_file}; dpkg -i {lab.dir}/egwd.deb")
    asked = installed.run("cat /run/asked").stdout
    assert re.search(r"try-restart .*egwd\.service", asked) and not re.search("stop|restart .*close", asked)
    lab.daemon.stop()
    installed.start("/usr/sbin/egwd")
    assert echoes(sock)
    status = json.loads(installed.run(f"egwd status --json --config {lab.config_file}").stdout)
    first, second = status["sandboxes"]
    assert first["hosts"][0]["budgets"][0]["used"] > 50_000 and second["state"] == "quarantined"


def test_removal_takes_the_rules_away(lab, installed):
    sink = lab.sink()
    lab.configure(POLICY, state_dir="/var/lib/egwd")
    installed.start("/usr/sbin/egwd")
    assert "egwd is running" in installed.run("! dpkg -r egwd").stderr
    assert re.search(r"stop .*egwd\.service", installed.run("cat /run/asked").stdout)
    lab.daemon.stop()
    assert "egwd" in lab.ruleset()
    installed.run("dpkg -r egwd; test ! -e /usr/sbin/egwd; test -e /var/lib/egwd/state.db")
    assert "egwd" not in lab.ruleset()
    offer(lab.sandbox(), "203.0.113.20", 9000)
    sink.wait_received(1)
    installed.run("dpkg -P egwd; test ! -e /var/lib/egwd")


def test_meson_install_from_a_clone(lab, root, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    script = """git clone -q "$1" clone && cd clone && meson setup build && ninja -C build egwd manual &&
        meson install -C build --no-rebuild --destdir "$2" && cd .. && rm -rf clone"""
    subprocess.run(["sh", "-c", script, "-", ROOT.as_uri(), lab.dir / "staged"], cwd=tmp_path, check=True,
                   timeout=1500)
    root.run(f"cp -r {lab.dir}/staged/usr /")
    assert_does_its_job(lab, root, "/usr/local/sbin/egwd")
