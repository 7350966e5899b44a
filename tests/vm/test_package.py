# SPDX-License-Identifier: GPL-2.0-or-later
"""The Debian package's life under a real systemd, in a guest of its own."""

import json
import shutil
import subprocess

import pytest

from lab.package import debian_package
from machine import Guest

CONFIG = {"resolvers": ["198.51.100.53"], "nodes": {"box1": {"interface": "sb0"}},
          "sandboxes": {"agent-1": {"node": "box1", "addresses": ["192.0.2.10"],
                                    "policy": "/usr/share/egwd/policy/httpbin.yaml"}}}
# The guest has no mirror, so the libraries come as plain files.
INSTALL = "dpkg -i --force-depends /mnt/egwd.deb"


@pytest.mark.timeout(2400)
def test_install_upgrade_remove(disks, tmp_path):
    image, project = disks
    tree, disk = tmp_path / "tree", tmp_path / "disk.ext4"
    shutil.copytree(project.with_suffix(""), tree, ignore=shutil.ignore_patterns("staged"))
    shutil.copy(debian_package(), tree / "egwd.deb")
    (tree / "egwd.yaml").write_text(json.dumps(CONFIG))
    subprocess.run(["/usr/sbin/mkfs.ext4", "-q", "-d", tree, disk, "256M"], check=True, timeout=120)

    with Guest(image, disk, tmp_path) as guest:
        guest.run(f"cp -n /mnt/libraries/* /usr/lib/x86_64-linux-gnu/; {INSTALL}")
        assert guest.output("systemctl show --value -p ActiveState -p UnitFileState egwd").split() == [
            "inactive", "disabled"]
        guest.run("ip link add sb0 type veth && cp /mnt/egwd.yaml /etc/egwd/ && "
                  "systemctl enable --now egwd egwd-reclose && egwd quarantine agent-1")
        before = guest.output("systemctl show --value -p MainPID egwd")

        guest.run(INSTALL)
        assert guest.output("systemctl show --value -p MainPID egwd") not in ("0", before)
        assert "state: quarantined" in guest.output("egwd status agent-1")

        guest.run("systemctl stop egwd; nft list table inet egwd_guard; systemctl start egwd")

        guest.run("dpkg -r egwd")
        assert not guest.succeeds("systemctl is-active egwd-guard.socket")
        assert "egwd" not in guest.output("nft list ruleset") and not guest.succeeds("pgrep ^egwd")
        assert guest.succeeds("test -e /var/lib/egwd/state.db")
