# SPDX-License-Identifier: GPL-2.0-or-later
"""Stands in for the gateway's Kubernetes driver: keeps real pods in step with tests/lab/gateway.py's state.

The names and labels are those of crates/openshell-driver-kubernetes/src/sandbox_runtime.rs in OpenShell.
"""

import argparse
import http.client
import json
import ssl
import sys
import time
from pathlib import Path

sys.path.append("/mnt/tests/lab")
from gateway import Gateway  # noqa: E402

HOME, KEYS = Path("/var/lib/gateway"), Path("/mnt/keys")
IMAGE = "images.example.com/busybox:1"
PATIENCE = 600
# Its first act is a request, with one try for each lookup.
SUPERVISOR = """curl -sS --cacert /mnt/keys/web-ca.crt "https://httpbin.org/first/$SANDBOX_ID"
exec python3 -B /mnt/tests/cluster/guest/supervisor.py"""


class Api:
    def __init__(self):
        context = ssl.create_default_context(cafile=KEYS / "ca.crt")
        context.load_cert_chain(KEYS / "admin.crt", KEYS / "admin.key")
        self.connection = http.client.HTTPSConnection("192.0.2.65", 6443, timeout=PATIENCE, context=context)

    def call(self, method, path, body=None):
        self.connection.request(method, f"/api/v1/namespaces/openshell/{path}", body and json.dumps(body),
                                {"Content-Type": "application/json"})
        answer = self.connection.getresponse()
        content = json.load(answer)
        assert answer.status < 300 or answer.status in (404, 409), content
        return content


def pod(sandbox, role, name, container, **spec):
    labels = {"openshell.ai/boundary-role": role, "openshell.ai/boundary-pair": sandbox["id"],
              "openshell.ai/sandbox-id": sandbox["id"]}
    owner = {"apiVersion": "agents.x-k8s.io/v1beta1", "kind": "Sandbox", "uid": sandbox["id"],
             "name": f"default--{sandbox['name']}"}
    return {"metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
            "spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
                     "enableServiceLinks": False, "containers": [{"name": role, "image": IMAGE, **container}],
                     **spec}}


def workload(sandbox):
    script = 'trap exit TERM; nc -ll -p 5500 -e cat & "$@" & wait $!'
    return pod(sandbox, "workload", f"default--{sandbox['name']}",
               {"command": ["sh", "-c", script, "-", *sandbox["command"]]}, nodeName="box1")


def supervisor(sandbox, channel):
    import jwt
    token = jwt.encode({"iss": "openshell-gateway:openshell", "exp": int(time.time()) + 3600,
                        "aud": "urn:openshell:extension:middleware:egress-watchdog",
                        "caller_kind": "supervisor", "sandbox_id": sandbox["id"]},
                       (KEYS / "jwt.key").read_text(), "EdDSA", {"typ": "openshell-ext+jwt"})
    [watchdog] = sandbox["policy"]["network_middlewares"].values()
    settings = {"SANDBOX_ID": sandbox["id"], "CHANNEL": channel, "TOKEN": token,
                "CONFIG": json.dumps(watchdog["config"])}
    mounts = {"usr": "/usr", "project": "/mnt"}
    container = {
        "command": ["sh", "-c", SUPERVISOR],
        "env": [{"name": name, "value": value} for name, value in settings.items()],
        "readinessProbe": {"tcpSocket": {"port": 3128}, "periodSeconds": 2, "timeoutSeconds": 60},
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True}
                         for name, path in (mounts | {"authority": "/etc/egress-watchdog"}).items()]}
    volumes = [{"name": "authority", "secret": {"secretName": "egress-watchdog-ca"}},
               *({"name": name, "hostPath": {"path": path}} for name, path in mounts.items())]
    resolver = {"options": [{"name": "attempts", "value": "1"}, {"name": "timeout", "value": "30"}]}
    return pod(sandbox, "supervisor", f"os-supervisor-{sandbox['id']}", container, nodeName="control",
               dnsConfig=resolver, volumes=volumes)


def is_ready(item):
    return any((condition["type"], condition["status"]) == ("Ready", "True")
               for condition in item["status"].get("conditions", []))


def bring_up(api, sandbox, pods):
    """Returns the phase that it has reached, if any."""
    if "workload" not in pods:
        api.call("POST", "pods", workload(sandbox))
    elif pods["workload"]["status"]["phase"] == "Succeeded":
        return "Completed"
    if sandbox["supervised"] and "supervisor" not in pods:
        name = f"os-boundary-{sandbox['id']}"
        selector = workload(sandbox)["metadata"]["labels"]
        api.call("POST", "services",
                 {"metadata": {"name": name}, "spec": {"selector": selector, "ports": [{"port": 5500}]}})
        channel = api.call("GET", f"services/{name}")["spec"]["clusterIP"]
        api.call("POST", "pods", supervisor(sandbox, channel))
    if sum(map(is_ready, pods.values())) < 1 + sandbox["supervised"] or sandbox["command"] == ["true"]:
        return None
    if sandbox["supervised"]:
        (HOME / f"{sandbox['name']}.address").write_text(pods["supervisor"]["status"]["podIP"])
    return "Ready"


def step(api, gateway):
    sandboxes = [sandbox for sandbox in json.loads(gateway.file.read_text())["sandboxes"].values()
                 if sandbox["phase"] in ("Provisioning", "Starting", "Stopping", "Deleting")]
    items = api.call("GET", "pods?labelSelector=openshell.ai/boundary-pair")["items"] if sandboxes else []
    for sandbox in sandboxes:
        pods = {item["metadata"]["labels"]["openshell.ai/boundary-role"]: item for item in items
                if item["metadata"]["labels"]["openshell.ai/boundary-pair"] == sandbox["id"]}
        if sandbox["phase"] in ("Provisioning", "Starting"):
            if phase := bring_up(api, sandbox, pods):
                gateway.update(sandbox["id"], phase=phase)
        elif pods:
            for item in pods.values():
                if "deletionTimestamp" not in item["metadata"]:
                    api.call("DELETE", f"pods/{item['metadata']['name']}")
        elif sandbox["phase"] == "Stopping":
            gateway.update(sandbox["id"], phase="Stopped")
        else:
            api.call("DELETE", f"services/os-boundary-{sandbox['id']}")
            gateway.remove(sandbox["id"])


def run(gateway):
    with gateway.edit() as state:
        state["driven"] = True
    api = Api()
    for _ in range(3600):
        step(api, gateway)
        time.sleep(2)


def named(gateway, name):
    sandboxes = json.loads(gateway.file.read_text())["sandboxes"].values()
    return next((sandbox for sandbox in sandboxes if sandbox["name"] == name), None)


def create(gateway, options):
    import yaml
    policy = yaml.safe_load(Path(options.policy).read_text())
    if any(named(gateway, name) for name in options.name):
        sys.exit("Error: sandbox already exists")
    identities = [gateway.add(name, policy, providers=dict.fromkeys(options.provider), phase="Provisioning",
                              command=options.words, supervised=not options.no_supervisor)
                  for name in options.name]
    for _ in range(PATIENCE):
        if all(gateway[identity]["phase"] != "Provisioning" for identity in identities):
            return
        time.sleep(1)
    sys.exit("Error: timed out")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("verb", choices=["run", "create", "delete"])
    parser.add_argument("words", nargs="*", help="the command to run, or the sandboxes to delete")
    for option in "--name", "--provider":
        parser.add_argument(option, action="append", default=[])
    for option in "--policy", "--template":
        parser.add_argument(option)
    for option in "--detach", "--no-tty", "--no-supervisor":
        parser.add_argument(option, action="store_true")
    options, gateway = parser.parse_intermixed_args(), Gateway(HOME)
    if options.verb == "run":
        run(gateway)
    elif options.verb == "create":
        create(gateway, options)
    else:  # like the real one, this returns with the clean-up pending
        for name in options.words:
            gateway.update((named(gateway, name) or sys.exit("Error: not found"))["id"], phase="Deleting")


main()
