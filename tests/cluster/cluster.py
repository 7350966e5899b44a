# SPDX-License-Identifier: GPL-2.0-or-later
"""A Kubernetes cluster of two QEMU guests, with egwd installed from its package by deploy/watchdog.sh.

    the lab's router     box1                             control                      the lab's router
    lan 192.0.2.193 ──── eth1 .194    eth0 .66 ────────── eth0 .65    eth1 .130 ────── uplink .129 ── internet
                         pods 198.51.100.192/26 ═ VXLAN ═ pods 198.51.100.128/26

Services are in 198.51.100.64/26. box1 has a port on a LAN, but its default route is the control node.
"""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from image import CACHE
from lab import wait_until
from lab.host import PATH
from machine import Guest, disk_of, guest_files

PACKAGES = ("busybox-static conntrack containerd containernetworking-plugins etcd-server iptables "
            "python3-cryptography python3-grpcio python3-jwt python3-protobuf python3-yaml").split()
PROGRAMS = {name: shutil.which(name, path=f"{CACHE}/cluster-tools/bin:{PATH}") for name in (
    "coredns", "kube-apiserver", "kube-controller-manager", "kube-proxy", "kubectl", "kubelet")}
SUBJECTS = {"server": "/CN=server", "admin": "/O=system:masters/CN=admin",
            "kube-proxy": "/CN=system:kube-proxy", "control": "/O=system:nodes/CN=system:node:control",
            "box1": "/O=system:nodes/CN=system:node:box1"}
CONTROL_UPLINK, BOX1_LAN = "192.0.2.130", "192.0.2.194"
GUEST = "/mnt/tests/cluster/guest"
POLICY = "/mnt/deploy/kubernetes/verify-policy.yaml"
SLOW = 600  # seconds for anything that involves starting a pod


def kubeconfig(user, server, keys="/mnt/keys", namespace="default"):
    return json.dumps({
        "apiVersion": "v1", "kind": "Config", "current-context": user,
        "contexts": [{"name": user, "context": {"cluster": "lab", "user": user, "namespace": namespace}}],
        "clusters": [{"name": "lab", "cluster": {"server": f"https://{server}:6443",
                                                 "certificate-authority": f"{keys}/ca.crt"}}],
        "users": [{"name": user, "user": {"client-certificate": f"{keys}/{user}.crt",
                                          "client-key": f"{keys}/{user}.key"}}]})


def make_keys(lab, folder):
    """The cluster's certificates and kubeconfigs, the gateway's signing key, and the lab's certificate."""
    def openssl(words):
        lab.control.run("env", "-C", folder, "openssl", *words.split())
    folder.mkdir()
    new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    openssl(f"{new} -subj /CN=cluster -keyout ca.key -out ca.crt")
    for name, subject in SUBJECTS.items():
        openssl(f"{new} -subj {subject} -keyout {name}.key -out {name}.crt -CA ca.crt -CAkey ca.key "
                "-addext basicConstraints=CA:FALSE "
                f"-addext subjectAltName=IP:127.0.0.1,IP:192.0.2.65,IP:{CONTROL_UPLINK}")
        (folder / f"{name}.yaml").write_text(kubeconfig(name, "192.0.2.65"))
    (folder / "outside.yaml").write_text(kubeconfig("admin", CONTROL_UPLINK, folder, "openshell"))
    openssl("genpkey -algorithm ed25519 -out jwt.key")
    openssl("pkey -in jwt.key -pubout -out jwt.pem")
    shutil.copy(lab.dir / "ca.pem", folder / "web-ca.crt")
    shutil.copy(lab.internet.home / "cert.pem", folder / "web.crt")
    shutil.copy(lab.internet.home / "key.pem", folder / "web.key")


def wire(router):
    for tap in "link0", "link1", "uplink", "lan":
        router.ip(f"tuntap add dev {tap} mode tap", f"link set dev {tap} up")
    router.ip("link add cable type bridge", "link set cable up", "link set dev link0 master cable",
              "link set dev link1 master cable", "addr add 192.0.2.129/29 dev uplink",
              "addr add 192.0.2.193/29 dev lan")


class Cluster:
    def __init__(self, lab, image, package, stack):
        """The guests end with `stack`."""
        self.lab, self.router, tree = lab, lab.control, lab.dir / "project"
        guest_files(tree, "policy", "tests/lab", "tests/cluster/guest")
        self.keys = tree / "keys"
        make_keys(lab, self.keys)
        shutil.copy(package, tree / "egwd.deb")
        (tree / "bin").mkdir()
        for path in PROGRAMS.values():
            shutil.copy(path, tree / "bin")
        disk = disk_of(tree, "768M")
        shutil.rmtree(tree / "bin")
        wire(self.router)

        def guest(name, taps, mebibytes):
            (lab.dir / f"guest-{name}").mkdir()
            return Guest(image, disk, lab.dir / f"guest-{name}", taps, mebibytes=mebibytes,
                         spawn=lambda argv, **options: self.router.spawn(*argv, **options))
        self.control = guest("control", ["link0", "uplink"], 3072)
        self.box1 = guest("box1", ["link1", "lan"], 1536)
        for each in self.control, self.box1:
            stack.enter_context(each)

    def install_kubernetes(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: getattr(self, name).run(f"{GUEST}/install.sh {name}", timeout=SLOW),
                          ("control", "box1")))
        self.await_api()
        self.kubectl("create", "--validate=false", "-f", Path(__file__).parent / "guest/objects.yaml")
        self.kubectl("create", "secret", "generic", "openshell-jwt-keys",
                     f"--from-file=public.pem={self.keys}/jwt.pem")
        self.kubectl("create", "secret", "generic", "openshell-client-tls",
                     *(f"--from-literal={key}=unused" for key in ("ca.crt", "tls.crt", "tls.key")))
        self.await_pod("openshell-0")

    def install_watchdog(self):
        self.control.run("/mnt/deploy/watchdog.sh", timeout=2 * SLOW)
        self.await_follower()

    def kubectl(self, *arguments, **options):
        """Outside the guests, where it is quick."""
        return self.router.run(PROGRAMS["kubectl"], f"--kubeconfig={self.keys}/outside.yaml", *arguments,
                               timeout=SLOW + 60, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", "-o", "json", *arguments).stdout)

    def wait(self, condition, what):
        """Asks seldom, since each question takes the guests' time."""
        return wait_until(condition, what, SLOW, pause=2)

    def await_api(self):
        self.wait(lambda: self.kubectl("get", "--raw=/readyz", "--request-timeout=30s",
                                       check=False).returncode == 0, "the API server")

    def await_pod(self, name):
        self.kubectl("wait", f"pod/{name}", "--for=create", f"--timeout={SLOW}s")
        self.kubectl("wait", f"pod/{name}", "--for=condition=Ready", f"--timeout={SLOW}s")

    def await_follower(self):
        """Until the gateway answers under its Service's name, and egwd knows the node and has no fault."""
        def is_well():
            status = self.status()
            follower = status["cluster"]
            return status["nodes"] and follower["state"] == "running" and not follower["faults"]
        self.wait(is_well, "egwd cluster")
        self.control.wait("""busybox nslookup -type=a openshell.openshell.svc.cluster.local 198.51.100.74 &&
            busybox nslookup -type=a httpbin.org 198.51.100.74 &&
            timeout 10 bash -c ': </dev/tcp/198.51.100.75/8080' || { sleep 2; false; }""", SLOW)

    def status(self, name=None):
        status = json.loads(self.control.output(f"egwd status --json {name or ''}"))
        return next(entry for entry in status["sandboxes"] + status["nodes"]
                    if entry["name"] == name) if name else status

    def events(self, kind):
        """Since the first boot."""
        lines = self.control.output(f"""journalctl -u egwd -o cat | grep '"event":"{kind}"' || true""")
        return [json.loads(line) for line in lines.splitlines()]

    def sandboxes(self):
        """As the gateway has them, by name."""
        state = json.loads(self.control.output("cat /var/lib/gateway/gateway.json"))
        return {sandbox["name"]: sandbox for sandbox in state["sandboxes"].values()}

    def create(self, *names, options="", command="sleep 7200"):
        self.control.run(f"openshell sandbox create {' '.join(f'--name {name}' for name in names)} "
                         f"--policy {POLICY} {options} -- {command}", timeout=SLOW + 60)
        return self.sandboxes()[names[0]]["id"]

    def request(self, name, url, size=0):
        """Through the sandbox's supervisor. Returns the status and the body."""
        said = self.control.output(
            f"head -c {size} /dev/zero | openshell sandbox exec -n {name} -- curl -s -m 150 "
            f"-w '\\n%{{http_code}}' {'--data-binary @-' if size else ''} {url} || true")
        body, _, status = said.rpartition("\n")
        return int(status), body.strip()
