# SPDX-License-Identifier: GPL-2.0-or-later
"""A real etcd of three members that needs client certificates, and the network that leads to it.

    etcd-1, etcd-2, etcd-3 ── router ── mgmt0 of each control node        all in 2001:db8:ec00::/40
"""

import json
import shutil
import subprocess
from typing import Any

from .host import Host, wait_until
from .lab import Lab

NETWORK = "2001:db8:ec00"
NEW_KEY = "openssl req -x509 -days 9 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1".split()
ANY_ARCHITECTURE = {"ETCD_UNSUPPORTED_ARCH": "arm64"}


class Etcd:
    def __init__(self, lab: Lab) -> None:
        """Its hosts end with that lab."""
        self.router = lab.add_host("router", {})
        self.router.forward()
        self.router.nft("""table inet lab {
            set apart { type ifname; }
            chain forward { type filter hook forward priority 0; iifname @apart drop; oifname @apart drop; }
        }""")
        self._ports: dict[Host, str] = {}
        self.members = [lab.add_host(f"etcd-{number}", {}) for number in (1, 2, 3)]
        self._addresses = {member: self.connect(member) for member in self.members}
        self._processes: dict[Host, subprocess.Popen[Any]] = {}
        self.endpoints = [f"https://[{address}]:2379" for address in self._addresses.values()]
        self._files = self.router.home
        self.router.run(*NEW_KEY, "-subj", "/CN=etcd CA", "-keyout", "ca.key", "-out", "ca.pem")
        names = ",".join(f"IP:{address}" for address in self._addresses.values())
        for name in "member", "client":
            self.router.run(*NEW_KEY, "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem",
                            "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE",
                            "-addext", f"subjectAltName={names}")
        for member in self.members:
            self.start(member)
        self.leader()

    def connect(self, host: Host) -> str:
        """Gives the host a link to the router, and returns its address there."""
        port, net = f"port{len(self._ports)}", f"{NETWORK}:{len(self._ports) + 1}:"
        self._ports[host] = port
        self.router.link(port, host, "mgmt0")
        self.router.ip(f"addr add {net}:1/64 dev {port}")
        host.ip(f"addr add {net}:2/64 dev mgmt0", f"route add {NETWORK}::/40 via {net}:1")
        return f"{net}:2"

    def config(self, name: str, first: int = 0) -> dict[str, object]:
        """The key `etcd` of egwd.yaml, with that member first."""
        return {"endpoints": self.endpoints[first:] + self.endpoints[:first], "name": name,
                "ca_file": f"{self._files}/ca.pem", "cert_file": f"{self._files}/client.pem",
                "key_file": f"{self._files}/client.key"}

    def cut_off(self, *hosts: Host) -> None:
        """From now on these hosts, and no others, lose all their packets."""
        self.router.nft("flush set inet lab apart\n" + "".join(
            f"add element inet lab apart {{ {self._ports[host]} }}\n" for host in hosts))

    def _identity(self, member: Host) -> list[str]:
        peers = {host.name: f"https://[{address}]:2380" for host, address in self._addresses.items()}
        return [f"--name={member.name}", "--data-dir=data",
                f"--initial-advertise-peer-urls={peers[member.name]}",
                "--initial-cluster=" + ",".join(f"{name}={url}" for name, url in peers.items())]

    def start(self, member: Host) -> None:
        url = f"https://[{self._addresses[member]}]"
        tls = [f"--{side}{option}" for side in ("", "peer-") for option in (
            "client-cert-auth", f"trusted-ca-file={self._files}/ca.pem",
            f"cert-file={self._files}/member.pem", f"key-file={self._files}/member.key")]
        with (member.home / "etcd.log").open("ab") as log:
            self._processes[member] = member.spawn(
                "etcd", *self._identity(member), *tls, f"--listen-peer-urls={url}:2380",
                f"--listen-client-urls={url}:2379", f"--advertise-client-urls={url}:2379",
                stdout=log, stderr=log, env=ANY_ARCHITECTURE)

    def kill(self, member: Host) -> None:
        self._processes[member].kill()
        self._processes[member].wait()

    def pids(self) -> list[int]:
        return [process.pid for process in self._processes.values()]

    def ctl(self, *argv: object, member: int = 0) -> str:
        """What etcdctl prints, which is nothing if it fails."""
        return self.router.run(
            "etcdctl", f"--endpoints={self.endpoints[member]}", "--cacert=ca.pem", "--cert=client.pem",
            "--key=client.key", "--command-timeout=2s", *argv, check=False).stdout

    def status(self, member: int = 0) -> Any:
        return (json.loads(self.ctl("endpoint", "status", "-w", "json", member=member) or "null")
                or [{}])[0].get("Status")

    def leader(self) -> Host:
        def find() -> Host | None:
            for index, member in enumerate(self.members):
                status = self.status(index) if self._processes[member].poll() is None else None
                if status and status.get("leader") == status["header"]["member_id"]:
                    return member
            return None
        return wait_until(find, "etcd to have a leader", 60)

    def save(self) -> None:
        assert "saved" in self.ctl("snapshot", "save", "snapshot")

    def restore(self) -> None:
        """Every member starts again from what save() took."""
        for member in self.members:
            self.kill(member)
        for member in self.members:
            shutil.rmtree(member.home / "data")
            member.run("etcdctl", "snapshot", "restore", self._files / "snapshot", *self._identity(member))
            self.start(member)
        self.leader()
