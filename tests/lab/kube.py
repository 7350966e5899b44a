# SPDX-License-Identifier: GPL-2.0-or-later
"""The k3s lab with a real kube-apiserver and etcd, a stand-in for OpenShell's gateway, and `egwd cluster`.

Nothing schedules or runs pods: the lab writes their objects as a scheduler and a kubelet would.
"""

import contextlib
import http.client
import json
import os
import secrets
import shutil
import signal
import ssl
import subprocess
from pathlib import Path
from typing import Any, Iterable, Optional

import yaml

from . import policies
from .daemon import SANITIZER_OPTIONS, SANITIZER_REPORT
from .gateway import Gateway
from .host import PATH, Addresses, Host, wait_until
from .k3s import K3sLab
from .lab import EGWD, ROOT, UNENFORCED, merge

Object = dict[str, Any]

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "egwd/kubernetes/bin"
API_SERVER = shutil.which("kube-apiserver", path=f"{PATH}:{CACHE}")
MANIFESTS = ROOT / "deploy/kubernetes"
SLOW = 120.0  # seconds for the API server to start, on a busy machine
ETCD = "http://127.0.0.1:2379"
LABEL = {"openshell.io/role": "sandboxes"}
FILESYSTEM: Object = {
    "filesystem_policy": {"include_workdir": True, "read_only": ["/usr"], "read_write": ["/tmp"]},
    "landlock": {"compatibility": "best_effort"}, "process": {"run_as_user": "sandbox"}}


def missing() -> str:
    """Why the cluster cannot run here, if it cannot."""
    if not API_SERVER:
        return "needs kube-apiserver on PATH; tests/run.sh installs it where there is micromamba"
    return "" if shutil.which("etcd", path=PATH) else "needs etcd (the package etcd-server)"


def supervised(*items: str | dict[str, Any]) -> Object:
    """Like policies.policy(), as a live OpenShell sandbox has it."""
    document: Object = policies.policy(*items) | FILESYSTEM
    for rule in document["network_policies"].values():
        rule["binaries"] = [{"path": "/usr/bin/curl"}]
    return document


class Api:
    """Its users are admin, kube-proxy, and the nodes control and box1 to box4."""

    def __init__(self, host: Host) -> None:
        self.host, self.dir = host, host.home / "kubernetes"
        self.dir.mkdir()
        self.audit_log, self.ca_file = self.dir / "logs/audit.log", self.dir / "certs/apiserver.crt"
        users = {"admin": "admin,admin,system:masters", "kube-proxy": "system:kube-proxy,kube-proxy"}
        users |= {name: f"system:node:{name},{name},system:nodes"
                  for name in ("control", "box1", "box2", "box3", "box4")}
        self.tokens = {name: secrets.token_hex() for name in users}
        (self.dir / "tokens").write_text("".join(f"{self.tokens[name]},{users[name]}\n" for name in users))
        host.run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self.dir / "key")
        self._start_etcd()
        self.start()

    def _start_etcd(self) -> None:
        self._etcd = self._spawn(
            "etcd", "--data-dir", self.dir / "etcd", f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}", "--listen-peer-urls=http://127.0.0.1:2380")

    def _spawn(self, *argv: object) -> "subprocess.Popen[Any]":
        with (self.dir / "servers.log").open("ab") as log:
            return self.host.spawn(*argv, stdout=log, stderr=log, env={"ETCD_UNSUPPORTED_ARCH": "arm64"})

    def start(self) -> None:
        """Without a watch cache, which would hide etcd from expire_watches(). The log rotates at 1 MB."""
        self.process = self._spawn(
            API_SERVER, f"--etcd-servers={ETCD}", f"--cert-dir={self.dir}/certs",
            f"--advertise-address={self.host.address[4]}", "--service-cluster-ip-range=198.51.100.240/28",
            f"--token-auth-file={self.dir}/tokens", "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction", "--disable-admission-plugins=ServiceAccount",
            "--service-account-issuer=https://kubernetes.example.com",
            f"--service-account-key-file={self.dir}/key",
            f"--service-account-signing-key-file={self.dir}/key",
            f"--audit-policy-file={MANIFESTS}/audit-policy.yaml", f"--audit-log-path={self.audit_log}",
            "--audit-log-maxsize=1", "--watch-cache=false", "--enable-priority-and-fairness=false")

        def is_ready() -> bool:
            assert self.process.poll() is None, (self.dir / "servers.log").read_text()[-4000:]
            with contextlib.suppress(OSError):
                return self.call("GET", "/readyz")[0] == 200
            return False
        wait_until(is_ready, "the API server", SLOW)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def call(self, method: str, path: str, body: Optional[Object] = None, user: str = "admin",
             host: Optional[Host] = None, headers: Optional[dict[str, str]] = None) -> tuple[int, Any]:
        """From the control node, or from `host`."""
        context = ssl.create_default_context(cafile=self.ca_file)
        context.check_hostname = False
        connection = http.client.HTTPSConnection(self.host.address[4] if host else "127.0.0.1", 6443,
                                                 timeout=30, context=context)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with contextlib.closing(connection):
            with (host or self.host).inside():
                connection.connect()
            connection.request(method, path, json.dumps(body) if body else None,
                               {"Authorization": f"Bearer {self.tokens[user]}", "Content-Type": kind,
                                **(headers or {})})
            answer = connection.getresponse()
            text = answer.read().decode()
        return answer.status, json.loads(text) if text.startswith("{") else text

    def do(self, method: str, path: str, body: Optional[Object] = None, user: str = "admin") -> Any:
        status, answer = self.call(method, path, body, user)
        assert status < 300, answer
        return answer

    def apply(self, manifest: Path) -> None:
        for item in yaml.safe_load_all(manifest.read_text()):
            group = "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
            space = f"/namespaces/{item['metadata']['namespace']}" if "namespace" in item["metadata"] else ""
            plural = f"{item['kind'].lower()}s".replace("policys", "policies")
            self.do("POST", f"{group}{space}/{plural}?fieldValidation=Strict", item)

    def add_node(self, name: str, addresses: Iterable[str], labelled: bool = True) -> None:
        self.do("POST", "/api/v1/nodes", {
            "metadata": {"name": name, "labels": LABEL if labelled else {}},
            "status": {"addresses": [{"type": "InternalIP", "address": each} for each in addresses]}})

    def add_pod(self, name: str, node: str, addresses: Iterable[str] = (), metadata: Optional[Object] = None,
                spec: Optional[Object] = None, user: str = "admin") -> None:
        self.do("POST", "/api/v1/namespaces/openshell/pods", {
            "metadata": {"name": name, **(metadata or {})},
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "none"}], **(spec or {})}},
            user)
        if ips := [{"ip": each} for each in addresses]:
            self.set_pod_status(name, {"phase": "Running", "podIP": ips[0]["ip"], "podIPs": ips}, user)

    def set_pod_status(self, name: str, status: Object, user: str = "admin") -> None:
        self.do("PATCH", f"/api/v1/namespaces/openshell/pods/{name}/status", {"status": status}, user)

    def delete_pod(self, name: str, user: str = "admin") -> None:
        self.do("DELETE", f"/api/v1/namespaces/openshell/pods/{name}?gracePeriodSeconds=0", user=user)

    def add_service(self, name: str, address: str, port: int) -> None:
        self.do("POST", "/api/v1/namespaces/openshell/services",
                {"metadata": {"name": name}, "spec": {"clusterIP": address, "ports": [{"port": port}]}})

    def is_cordoned(self, node: str) -> bool:
        return bool(self.do("GET", f"/api/v1/nodes/{node}")["spec"].get("unschedulable"))

    def expire_watches(self) -> None:
        """Every watch has to resume from a version that etcd has forgotten, and so gets 410 Gone."""
        for name in "one", "two", "three":
            made = self.do("POST", "/api/v1/namespaces/openshell/configmaps", {"metadata": {"name": name}})
        self.host.curl(f"{ETCD}/v3/kv/compaction", "--json",
                       json.dumps({"revision": made["metadata"]["resourceVersion"], "physical": True}))
        self._etcd.kill()
        self._etcd.wait()
        self._start_etcd()

    def lists_served(self, resource: str) -> int:
        lines = self.do("GET", "/metrics").splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith("apiserver_request_total") and
                   f'resource="{resource}"' in line and 'verb="LIST"' in line)


class KubeLab(K3sLab):
    """egwd.yaml has `cluster`, and no node, bridge or sandbox. No sandbox node has registered yet."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.follower: Optional[subprocess.Popen[Any]] = None
        self._cleanup.callback(self._finish)
        self.api, self.gateway = Api(self.control), Gateway(self.dir / "gateway")
        self.api.apply(MANIFESTS / "rbac.yaml")
        self.api.do("POST", "/api/v1/namespaces", {"metadata": {"name": "openshell"}})
        token = self.api.do("POST", "/api/v1/namespaces/egwd/serviceaccounts/egwd/token", {"spec": {}})
        self.api.tokens["egwd"] = token["status"]["token"]
        (self.dir / "token").write_text(self.api.tokens["egwd"] + "\n")
        self.api.add_node("control", [self.control.address[4]], labelled=False)
        self.api.add_pod("coredns", "control", self.coredns.address.values())
        merge(self.config, {"nodes": None, "bridges": None, "cluster": {
            "api": f"https://{self.control.address[4]}:6443",
            "ca_file": str(self.api.ca_file), "token_file": "token", "audit_log": str(self.api.audit_log),
            "openshell": str(ROOT / "tests/lab/openshell"), "poll": 1, "links": ["sb*"]}})

    def start_follower(self) -> None:
        """Without capabilities, and with a proxy that it must ignore."""
        if UNENFORCED:
            return
        with self.daemon.stderr_file.open("ab") as stderr:
            self.follower = self.control.spawn(
                "setpriv", "--bounding-set=-all", "--inh-caps=-all", EGWD, "cluster", "--config",
                self.config_file, stderr=stderr,
                env=SANITIZER_OPTIONS | {"XDG_CONFIG_HOME": str(self.gateway.home),
                                         "https_proxy": "http://127.0.0.1:9"})

    def stop_follower(self, number: int = signal.SIGKILL) -> None:
        if follower := self.follower:
            self.follower = None
            assert follower.poll() is None, f"egwd cluster had died:\n{self.daemon.stderr}"
            follower.send_signal(signal.SIGCONT)
            follower.send_signal(number)
            assert follower.wait(SLOW) == (-number if number == signal.SIGKILL else 0)

    def _finish(self) -> None:
        self.stop_follower(signal.SIGTERM)
        misuses = self.dir / "gateway/misuses"
        assert not misuses.exists(), misuses.read_text()
        assert not SANITIZER_REPORT.search(self.daemon.stderr), self.daemon.stderr

    def launch(self, **cluster: Any) -> None:
        """Starts both processes, registers every node, and waits until they are governed."""
        self.start(cluster=cluster)
        self.start_follower()
        for node in self.nodes.values():
            self.api.add_node(node.name, node.address.values())
        if not UNENFORCED:
            wait_until(lambda: self.names("nodes") == set(self.nodes) and self.exempt(), "the nodes to join",
                       SLOW)

    def names(self, kind: str = "sandboxes") -> set[str]:
        return {entry["name"] for entry in self.status()[kind]}

    def exempt(self) -> set[str]:
        return set(self.status()["cluster"].get("exempt", []))

    def faults(self) -> Any:
        return self.status()["cluster"]["faults"]

    def steps(self, name: str) -> dict[str, str]:
        """As in {"stop ID": "done"}."""
        return {f"{step['step']} {step.get('target', '')}".strip(): step["state"]
                for step in self.status(name).get("steps", [])}

    def add_supervisor(self, identity: str, addresses: Addresses) -> None:
        sandbox = self.gateway[identity]
        self.api.add_pod(f"os-supervisor-{identity}", "control", addresses.values(), {
            "labels": {"openshell.ai/boundary-role": "supervisor", "openshell.ai/boundary-pair": identity,
                       "openshell.ai/sandbox-id": identity},
            "ownerReferences": [{"apiVersion": "agents.x-k8s.io/v1beta1", "kind": "Sandbox", "uid": identity,
                                 "name": f"{sandbox['workspace']}--{sandbox['name']}"}]})

    def add_workload(self, identity: str, node: str = "box1") -> None:
        self.api.add_pod(f"workload-{identity}", node, metadata={
            "labels": {"openshell.ai/boundary-role": "workload", "openshell.ai/boundary-pair": identity}})

    def create(self, name: str, policy: Object, node: str = "box1", **options: Any) -> tuple[str, Host]:
        """A whole sandbox. Returns its id and its supervisor, which egwd has yet to classify."""
        identity, supervisor = self.gateway.add(name, policy, **options), self.add_pod(name)
        self.add_workload(identity, node)
        self.add_supervisor(identity, supervisor.address)
        return identity, supervisor


def reaches(host: Host, name: str = "allowed.example.com") -> bool:
    return host.curl(f"https://{name}/", check=False, timeout=3).returncode == 0
