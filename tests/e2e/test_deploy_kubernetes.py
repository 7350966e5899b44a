# SPDX-License-Identifier: GPL-2.0-or-later
"""The Kubernetes scripts' logic, on a lab host whose system folders are overlays. See deploy_stand_in.py."""

import json
import os
import re
from pathlib import Path

import pytest
import yaml

from lab import kube
from lab.lab import EGWD

ROOT = Path(__file__).resolve().parents[2]
STAND_IN = Path(__file__).with_name("deploy_stand_in.py")
CONTROL_IP = "192.0.2.1"

pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.skipif(Path("/proc/self/uid_map").read_text().split()[2] == "1",
                       reason="the scripts create users, which needs real root"),
]


class Machine:
    def __init__(self, host, folder):
        self.host, self.folder = host, folder
        for name in "etc", "var", "usr/local":
            layer = folder / "layers" / name
            host.run("mkdir", "-p", layer / "upper", layer / "work")
            host.run("mount", "-t", "overlay", "overlay", f"/{name}", "-o",
                     f"lowerdir=/{name},upperdir={layer}/upper,workdir={layer}/work")
        host.run("rm", "-rf", "/etc/egwd", "/etc/rancher", "/etc/resolv.conf", "/usr/local/bin/helm",
                 "/usr/local/bin/openshell")
        host.run("tee", "/etc/resolv.conf", input="nameserver 198.51.100.53\n")
        for name in "curl", "kubectl", "systemctl", "sleep":
            self.stand_in(name)
        host.run("install", "-D", EGWD, folder / "staged/usr/local/sbin/egwd")
        host.run("install", "-D", "-m", "644", ROOT / "systemd/egwd.sysusers",
                 folder / "staged/usr/local/lib/sysusers.d/egwd.conf")
        (folder / "calls").touch()

    def stand_in(self, name):
        self.host.run("ln", "-sf", STAND_IN, f"/usr/local/sbin/{name}")

    def script(self, name, *arguments, check=True, **env):
        env = {"STAND_IN": str(self.folder), "XDG_CONFIG_HOME": str(self.folder / "home"), **env}
        return self.host.run(ROOT / "deploy" / name, *arguments, env=env, check=check, timeout=100)

    def control_node(self, *arguments, **options):
        return self.script("control-node.sh", "--staged", self.folder / "staged", *arguments,
                           CONTROL_IP=CONTROL_IP, **options)

    def verify(self, fault=""):
        """Without the checks of the daemon itself, which need systemd and have their own tests."""
        self.stand_in("egwd")
        self.host.run("cp", "-r", ROOT / "deploy", self.folder)
        script = self.folder / "deploy/verify.sh"
        script.write_text(script.read_text().replace("case $* in", "verify_daemon() { :; }\ncase $* in"))
        return self.script(script, check=False, FAULT=fault)

    def calls(self, pattern=""):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [call for call in calls if re.search(pattern, call["line"])]

    def order(self, *patterns):
        lines = [call["line"] for call in self.calls()]
        return [max(i for i, line in enumerate(lines) if re.search(pattern, line)) for pattern in patterns]

    def read(self, path):
        return self.host.run("cat", path).stdout

    def access(self, path):
        return self.host.run("stat", "-c", "%a %G", path).stdout.strip()

    def changes(self):
        return sorted((path, path.lstat().st_mtime_ns) for path in (self.folder / "layers").rglob("*"))


@pytest.fixture
def control(lab):
    return Machine(lab.control, lab.dir)


@pytest.fixture
def watched(lab, control):
    control.control_node()
    listener = lab.control.open_socket()
    listener.bind((CONTROL_IP, 50051))
    listener.listen()
    control.script("watchdog.sh")
    return control


def test_dry_runs_change_nothing(control):
    before = control.changes()
    assert "INSTALL_K3S_VERSION=v1.31.5+k3s1" in control.control_node("--dry-run").stdout
    assert "helm upgrade" in control.script("watchdog.sh", "--dry-run", CONTROL_IP=CONTROL_IP).stdout
    assert "egwd teardown" in control.script("watchdog.sh", "--remove", "--dry-run",
                                             CONTROL_IP=CONTROL_IP).stdout
    assert "meant to trip the tripwire" in control.script("verify.sh", "--dry-run").stdout
    joining = control.script("sandbox-node.sh", "a-secret", "192.0.2.9", "--dry-run", NODE_IP=CONTROL_IP)
    assert "node-taint" in joining.stdout and "a-secret" not in joining.stdout
    for script in "control-node.sh", "sandbox-node.sh":
        assert "would run: reset" in control.script(script, "--reset", "--dry-run").stdout
    assert control.changes() == before and not control.calls()


def test_bad_usage_changes_nothing(control):
    before = control.changes()
    for arguments, env, cause in [
        (["control-node.sh"], {}, "set CONTROL_IP"),
        (["control-node.sh"], {"CONTROL_IP": "192.0.2.77"}, "not an address of this machine"),
        (["control-node.sh"], {"CONTROL_IP": "a; b"}, "IPv4 address"),
        (["sandbox-node.sh", "token"], {}, "give the token and the address"),
        (["sandbox-node.sh", "token", "192.0.2.9"], {}, "set NODE_IP"),
        (["sandbox-node.sh", "K10x::server:y", "192.0.2.9"], {"NODE_IP": CONTROL_IP}, "the server's token"),
        (["watchdog.sh"], {}, "run deploy/control-node.sh first"),
        (["watchdog.sh", "--now"], {}, "unknown option"),
    ]:
        result = control.script(*arguments, check=False, **env)
        assert (result.returncode, cause in result.stderr) == (2, True), (arguments, result.stderr)
    assert control.changes() == before and not control.calls()


def test_control_node_has_a_join_token_and_an_audit_log(control):
    printed = control.control_node().stdout
    assert f"deploy/sandbox-node.sh K10hash::node:secret {CONTROL_IP}" in printed
    settings = yaml.safe_load(control.read("/etc/rancher/k3s/config.yaml.d/egwd.yaml"))
    flags = dict(flag.split("=") for flag in settings["kube-apiserver-arg"])
    token = control.read(settings["agent-token-file"])
    assert (settings["flannel-iface"], len(token)) == ("sb0", 64)
    assert control.access(settings["agent-token-file"]) == "600 root"
    assert control.access(flags["audit-log-path"]) == "640 egwd-cluster"
    assert yaml.safe_load(control.read(flags["audit-policy-file"]))["kind"] == "Policy"
    template = control.calls("template create")[0]["line"]
    pod = json.loads(template.split("--driver-config-json ")[1])["kubernetes"]["pod"]
    assert pod["node_selector"] == {"openshell.io/role": "sandboxes"}

    control.control_node()
    assert control.read(settings["agent-token-file"]) == token
    assert len(control.calls(r"^curl .*\.tar\.gz$")) == 2


def test_the_link_is_dedicated_unless_someone_else_needs_it(lab, control):
    def said(*arguments, address=CONTROL_IP, **env):
        printed = control.script("control-node.sh", "--dry-run", *arguments, CONTROL_IP=address, **env).stdout
        assert ("LINK=dedicated" in printed) != ("go round egwd" in printed)
        return printed
    assert "sb0 is dedicated to one sandbox node" in said()
    assert "because you chose that" in said("--shared-link")
    assert "because it carries the default route" in said(address="198.51.100.1")
    assert "an SSH connection from 192.0.2.2" in said(SSH_CONNECTION="192.0.2.2 40000 192.0.2.1 2222")
    lab.control.ip(*(f"neigh replace 192.0.2.{n} lladdr 02:00:00:00:00:0{n} dev sb0" for n in (3, 4)))
    assert "because several machines are on it" in said()
    assert "sb0 is dedicated" in said("--dedicated-link")
    lab.sink(22, host=lab.control)
    with lab.node.connect(CONTROL_IP, 22):
        assert "an SSH connection from 192.0.2.2" in said()


def test_the_configuration_gets_the_dedicated_link(watched):
    assert yaml.safe_load(watched.read("/etc/egwd/egwd.yaml"))["cluster"]["links"] == ["sb0"]
    assert "sb0 is dedicated" in watched.control_node().stdout
    watched.host.run("sed", "-i", 's/"sb0"//', "/etc/egwd/egwd.yaml")
    assert "Until sb0 is under `links` there" in watched.control_node().stdout


def test_a_download_with_the_wrong_checksum_is_not_installed(control):
    assert control.control_node(check=False, FAULT="download").returncode == 1
    assert control.host.run("test", "-e", "/usr/local/bin/helm", check=False).returncode == 1


def test_sandbox_node_joins_tainted(lab):
    node = Machine(lab.node, lab.dir)
    node.script("sandbox-node.sh", "K10hash::node:secret", CONTROL_IP, NODE_IP="192.0.2.2")
    settings = yaml.safe_load(node.read("/etc/rancher/k3s/config.yaml.d/egwd.yaml"))
    assert settings["node-taint"] == ["openshell.io/sandboxes-only=true:NoSchedule"]
    assert node.read(settings["token-file"]).strip() == "K10hash::node:secret"
    assert node.calls("k3s-installed v1.31.5.k3s1 agent") and not node.calls("secret")
    node.script("sandbox-node.sh", "--reset")
    assert node.host.run("test", "-e", settings["token-file"], check=False).returncode == 1


def test_watchdog_is_up_before_the_gateway_hears_of_it_and_after(watched):
    keys = "/etc/egwd/middleware"
    watched.host.run("openssl", "verify", "-purpose", "sslserver", "-CAfile", f"{keys}/ca.crt",
                     "-verify_hostname", "egress-watchdog.openshell.svc.cluster.local", f"{keys}/tls.crt")
    assert watched.access(f"{keys}/tls.key") == "640 egwd-middleware"
    assert watched.access("/etc/egwd/cluster/token") == "640 egwd-cluster"
    assert "public.pem" in watched.read(f"{keys}/public.pem") and not watched.calls("signing")
    steps = watched.order("restart .*egwd-middleware", "helm upgrade", "rollout restart")
    assert steps == sorted(steps)
    values = yaml.safe_load(watched.calls("helm upgrade")[-1]["given"])
    assert values["gatewayConfig"]["openshell.supervisor.middleware"] == [{
        "name": "egress-watchdog", "max_payload_bytes": 4194304, "timeout": "500ms",
        "grpc_endpoint": "https://egress-watchdog.openshell.svc.cluster.local:50051",
        "tls_ca_cert_path": "/etc/egress-watchdog/ca.crt"}]

    watched.host.run("tee", "-a", "/etc/egwd/egwd.yaml", input="wire_factor: 3\n")
    kept = watched.read(f"{keys}/tls.crt"), watched.read("/etc/egwd/egwd.yaml")
    watched.script("watchdog.sh")
    assert (watched.read(f"{keys}/tls.crt"), watched.read("/etc/egwd/egwd.yaml")) == kept

    watched.script("watchdog.sh", "--remove")
    steps = watched.order("helm upgrade", "rollout restart", "disable .*egwd-middleware")
    assert steps == sorted(steps)
    values = yaml.safe_load(watched.calls("helm upgrade")[-1]["given"])
    assert values["gatewayConfig"]["openshell.supervisor.middleware"] == []


def test_the_manual_names_each_secret_that_a_service_holds(watched):
    secrets = {re.search(r"get secret (\S+)", call["line"])[1] for call in watched.calls("get secret")}
    rows = re.findall(r"^\| `egwd-.*", (ROOT / "docs/openshell.md").read_text(), re.M)
    assert "openshell-client-tls" in secrets and all(secret in "".join(rows) for secret in secrets)


def test_the_units_read_what_the_script_writes(watched):
    for unit in "middleware", "cluster":
        text = (ROOT / f"systemd/egwd-{unit}.service.in").read_text()
        settings = watched.read(re.search(r"EnvironmentFile=-?(\S+)", text)[1])
        command = re.search(r"ExecStart=((?:.*\\\n)*.*)", text)[1]
        for path in re.findall(r"/etc/\S+", command):
            watched.host.run("setpriv", "--reuid", f"egwd-{unit}", "--regid", f"egwd-{unit}",
                             "--clear-groups", "test", "-r", path)
        assert all(f"{name}=" in settings + text for name in re.findall(r"\$\{?(\w+)", command))
        assert all(name in text + "OPENSHELL_GATEWAY" for name in re.findall(r"(\w+)=", settings))


@pytest.mark.timeout(300)
def test_a_real_api_server_takes_every_manifest(lab, watched):
    if kube.missing():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(kube.missing())
    watched.verify()
    api = kube.Api(lab.node)
    api.do("POST", "/api/v1/namespaces", {"metadata": {"name": "openshell"}})
    manifests = {next(yaml.safe_load_all(call["given"]))["kind"]: call["given"]
                 for call in watched.calls("kubectl apply -f -")}
    assert set(manifests) == {"NetworkPolicy", "Namespace", "Service", "Secret", "Pod"}
    for text in manifests.values():
        (lab.dir / "manifest.yaml").write_text(text)
        api.apply(lab.dir / "manifest.yaml")
    endpoints = api.do("GET", "/apis/discovery.k8s.io/v1/namespaces/openshell/endpointslices/egress-watchdog")
    assert endpoints["endpoints"][0]["addresses"] == [CONTROL_IP]


def test_the_policy_of_verify_loads(lab):
    assert "1 budget" in lab.control.run(EGWD, "check", ROOT / "deploy/kubernetes/verify-policy.yaml").stdout


@pytest.mark.parametrize("fault, failures, restores", [
    ("", [], 3),
    ("placement", ["its supervisor runs on the control node"], 3),
    ("budget", ["16 POSTs", "the sandbox is quarantined", "a further request"], 3),
    ("token", ["its join token"], 3),
    ("tripwire", ["its node credential"], 2),
    ("busy", ["the boundary is checked"], 0),
])
def test_verify_names_what_is_wrong_and_restores_the_node(lab, fault, failures, restores):
    control = Machine(lab.control, lab.dir)
    control.control_node()
    result = control.verify(fault)
    failed = re.findall(r"^FAIL (.*)", result.stdout, re.M)
    assert len(failed) == len(failures) and all(map(str.startswith, failed, failures)), result.stdout
    assert result.returncode == bool(failures)
    assert len(control.calls("^egwd restore box1")) == restores and not os.path.exists(lab.dir / "cut")
    if restores:
        assert result.stdout.index("meant to trip") < result.stdout.index("its node credential")
