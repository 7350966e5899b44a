# SPDX-License-Identifier: GPL-2.0-or-later
"""A guest with Docker and Podman, on a tap device of the lab's control node.

    Docker: br-egwd 198.51.100.128/27 ─┐ guest                lab
    Podman: podman1 198.51.100.192/27 ─┴ eth0 192.0.2.10 ──── vm0 192.0.2.1 ── the lab's internet

The tap is made by the manual's recipe for a virtual machine. egwd runs in the lab only to test that recipe.
"""

import json
import re
import shutil

import yaml

from lab import ROOT, budget, policy, wait_until
from lab.lab import to_yaml
from machine import PATIENCE, Guest, disk_of, guest_files

PACKAGES = ("apparmor busybox-static docker.io docker-compose iptables "
            "podman crun netavark aardvark-dns").split()
ADDRESS = {4: "192.0.2.10", 6: "2001:db8:1::10"}
POLICIES = {
    "web": policy("allowed.example.com:80"),
    "small": policy("sink.example.com:9000", budget("sink.example.com", bytes_per_hour="256KiB")),
    "sidecar": policy("db:8000"),
}


def recipe():
    """The commands, less the one that starts QEMU, and the configuration."""
    section = (ROOT / "docs/policies.md").read_text().split("## A virtual machine")[1]
    commands, config = re.findall(r"```\w+\n(.*?)```", section, re.S)[:2]
    return re.sub(r"^sudo |^qemu-.*", "", commands, flags=re.M), yaml.safe_load(config)


class ContainerHost(Guest):
    def __init__(self, lab, image, package):
        lab.control.ip("link del sb0")
        lab.control.run("sh", "-ec", recipe()[0], env={"USER": "root"})
        lab.control.ip("addr add 2001:db8:1::1/64 dev vm0")
        tree = lab.dir / "disk"
        guest_files(tree, "tests/docker/guest")
        shutil.rmtree(tree / "deploy")  # the package must be enough
        shutil.copy(package, tree / "egwd.deb")
        (tree / "policies").mkdir()
        for name, rules in POLICIES.items():
            (tree / f"policies/{name}.yaml").write_text(to_yaml(rules))
        super().__init__(image, disk_of(tree), lab.dir, ["vm0"], mebibytes=2048,
                         spawn=lambda argv, **options: lab.control.spawn(*argv, **options))

    def status(self, name=""):
        status = json.loads(self.output(f"egwd status {name} --json"))
        return status["sandboxes"][0] if name else status

    def await_attached(self, name):
        self.wait(f"egwd status {name} | grep -q 'container: '")

    def await_stopped(self, name):
        """Returns the reason."""
        def reasons():
            return [each["reason"] for each in self.status()["docker"]["stopped"] if each["name"] == name]
        wait_until(reasons, f"{name} to be stopped", PATIENCE)
        return reasons()[0]

    def events(self, name, **wanted):
        events = map(json.loads, self.output(f"egwd log --json --sandbox {name}").splitlines())
        return [event for event in events if wanted.items() <= event.items()]

    def inside(self, name, command, engine="docker"):
        """Much quicker than the engine's own exec."""
        pid = f"$({engine} inspect -f '{{{{.State.Pid}}}}' {name})"
        result = self.run(f"nsenter -t {pid} -n -m /bin/sh -c 'PATH=/bin; {command}'", check=False)
        assert "not found" not in result.stderr and "nsenter" not in result.stderr, result
        return result
