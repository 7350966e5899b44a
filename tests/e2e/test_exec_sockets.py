# SPDX-License-Identifier: GPL-2.0-or-later
"""Under `egwd exec`, the sockets of services that would send for the command. The test makes each itself."""

import os
import sys

import pytest

from lab.lab import EGWD
from lab.policies import DEFAULT

pytestmark = pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="/dev/net/tun is closed")

HIDDEN = ["/run/docker.sock", "/run/docker/containerd/containerd.sock", "/run/containerd/containerd.sock",
          "/run/podman/podman.sock", "/run/k3s/containerd/containerd.sock", "/run/snapd.socket",
          "/run/dbus/system_bus_socket", "/run/systemd/private", "/run/systemd/io.systemd.Login",
          "/run/user/0/bus", "/run/user/0/systemd/private", "/run/user/0/docker.sock",
          "/run/user/0/podman/podman.sock", "/run/custom/engine.sock"]
LATE = ["/run/docker.sock", "/run/crio/crio.sock", "/run/user/7/bus"]
KEPT = ["/run/postgresql/.s.PGSQL.5432", "/run/systemd/journal/stdout", "/run/user/0/openssh_agent"]

# Runs egwd with a /run of its own, and prints which listeners the command reached.
SERVICES = f"""
import os, select, socket, subprocess, sys
def listen(path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.exists(path):
        os.unlink(path)
    sock = socket.socket(socket.AF_UNIX)
    sock.bind(path)
    sock.listen()
    return sock, path
listeners = [listen(path) for path in {HIDDEN + KEPT}]
open("/run/note", "w").write("kept")
os.symlink("note", "/run/link")
os.chdir("/run/user/0")
with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
    assert command.stdout.readline() == b"kept\\n"
    listeners += [listen(path) for path in {LATE}]
    command.stdin.close()
assert command.returncode == 0
print(*(path for sock, path in listeners if select.select([sock], [], [], 0)[0]))
"""

COMMAND = f"""
import socket, sys
print(open("/run/link").read(), flush=True)
sys.stdin.read()
for path in {HIDDEN + LATE + KEPT + ["bus"]}:
    socket.socket(socket.AF_UNIX).connect_ex(path)
"""

# The lab's files are in /run, so its folder is carried into the new one.
PRIVATE_RUN = """exec 3<"$0"; mount -t tmpfs -o mode=755 none /run; mkdir "$0"
    mount --no-canonicalize --rbind /proc/self/fd/3 "$0"; exec "$@" 3<&-"""


@pytest.mark.parametrize("confined", [True, False], ids=["exec", "bare"])
def test_only_harmless_sockets_are_in_reach(lab, confined):
    egwd = [EGWD, "exec", "--policy", lab.write_policy("exec", DEFAULT), "--"] if confined else []
    result = lab.control.run("unshare", "--mount", "sh", "-ec", PRIVATE_RUN, lab.dir,
                             sys.executable, "-c", SERVICES, *egwd, sys.executable, "-c", COMMAND,
                             env={"DOCKER_HOST": "unix:///run/custom/engine.sock", "SSH_AUTH_SOCK": KEPT[-1]})
    assert set(result.stdout.split()) == set(KEPT if confined else KEPT + HIDDEN + LATE)
