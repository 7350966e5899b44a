# SPDX-License-Identifier: GPL-2.0-or-later
"""A QEMU guest, and a shell in it. Its disk is thrown away when it ends."""

import json
import re
import shutil
import socket
import subprocess
import zlib

from lab import ROOT, wait_until
from lab.lab import EGWD
from lab.programs import programs

BOOT_PATIENCE = 600
PATIENCE = 180


def guest_files(tree, *parts):
    """Fills the folder with the deploy scripts, those other parts of the project, and egwd's libraries."""
    for part in "deploy", "tests/vm/guest", *parts:
        shutil.copytree(ROOT / part, tree / part)
    (tree / "libraries").mkdir()
    linked = subprocess.check_output(["ldd", *programs()], text=True, timeout=60)
    for library in set(re.findall(r"=> (/\S+)", linked)):
        shutil.copy(library, tree / "libraries")


def disk_of(tree, size="256M"):
    disk = tree.with_suffix(".ext4")
    subprocess.run(["/usr/sbin/mkfs.ext4", "-q", "-d", tree, disk, size], check=True, timeout=300)
    return disk


def project_disk(folder):
    """A disk with guest_files(), and egwd as `meson install` lays it out."""
    tree = folder / "project"
    guest_files(tree)
    subprocess.run(["bash", "-c", '. deploy/common.sh; stage_egwd . "$@"', "-", EGWD.parent, tree / "staged"],
                   cwd=ROOT, check=True, timeout=900)
    return disk_of(tree)


def network_card(tap):
    """QEMU would give every guest the same address."""
    mac = "52:54:" + zlib.crc32(tap.encode()).to_bytes(4, "big").hex(":")
    return f"-nic tap,ifname={tap},script=no,downscript=no,model=virtio-net-pci,mac={mac}".split()


class Guest:
    def __init__(self, image, project, folder, taps=(), spawn=subprocess.Popen, mebibytes=1024):
        """It has a network card for each of `taps`, which are devices where `spawn` starts QEMU."""
        self.console = folder / "console.log"
        self._socket, theirs = socket.socketpair()
        self._replies = self._socket.makefile("rb")
        cards = [word for tap in taps for word in network_card(tap)] or ["-nic", "none"]
        # Emulated, because nested KVM often opens and then hangs. With `norandmaps`, QEMU can reuse what it
        # has translated for an earlier process.
        self._qemu = spawn([
            "qemu-system-x86_64", "-accel", "tcg", "-m", str(mebibytes), "-nodefaults", "-display", "none",
            *cards, "-device", "virtio-rng-pci",
            "-kernel", image / "kernel", "-initrd", image / "initrd",
            "-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 no_timer_check "
                       "norandmaps systemd.default_timeout_start_sec=300",
            "-drive", f"file={image}/root.ext4,format=raw,if=virtio,snapshot=on",
            "-drive", f"file={project},format=raw,if=virtio,readonly=on",
            "-chardev", f"socket,id=agent,fd={theirs.fileno()}",
            "-serial", f"file:{self.console}", "-serial", "chardev:agent"], pass_fds=[theirs.fileno()])
        theirs.close()

    def __enter__(self):
        self._await_boot()
        return self

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.wait()

    def _read_line(self, timeout):
        self._socket.settimeout(timeout)
        try:
            line = self._replies.readline()
        except OSError:
            line = b""
        assert line, "the guest is silent:\n" + self.console.read_text(errors="replace")[-4000:]
        return line

    def _await_boot(self):
        assert any(self._read_line(BOOT_PATIENCE).endswith(b'"booted"\n') for _ in range(10))
        self.run("systemctl is-system-running --wait", check=False, timeout=BOOT_PATIENCE)

    def _send(self, command, timeout):
        self._socket.sendall(json.dumps([command, timeout]).encode() + b"\n")

    def run(self, command, check=True, timeout=PATIENCE):
        self._send(command, timeout)
        result = subprocess.CompletedProcess(command, *json.loads(self._read_line(timeout + PATIENCE)))
        assert not (check and result.returncode), (
            f"{command}: exit status {result.returncode}\n{result.stdout[-3000:]}{result.stderr[-3000:]}")
        return result

    def output(self, command):
        return self.run(command).stdout.strip()

    def succeeds(self, command):
        return self.run(command, check=False).returncode == 0

    def wait(self, command, timeout=PATIENCE):
        wait_until(lambda: self.succeeds(command), command, timeout)

    def reboot(self):
        self._send("systemctl reboot", PATIENCE)
        self._await_boot()
