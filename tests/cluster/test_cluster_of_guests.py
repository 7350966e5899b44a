# SPDX-License-Identifier: GPL-2.0-or-later
"""egwd on a real cluster. Only the gateway and the supervisor's program are stand-ins."""

import json
import re

import yaml

from cluster import BOX1_LAN, POLICY, SLOW
from lab import ROOT
from lab.client import echoes, offer
from lab.servers import SINK

POST = "https://httpbin.org/post"
KIB = 1024
IDLE = [f"idle-{number}" for number in range(9)]
VERIFY_TRIPS = 3
AS_KUBELET = ("curl -s -m 20 -o /dev/null -w '%{http_code}' --cacert /mnt/keys/ca.crt "
              "--cert /mnt/keys/box1.crt --key /mnt/keys/box1.key https://192.0.2.65:6443/api/v1")


def pod(name, node, script, metadata=None, **spec):
    container = {"name": "main", "image": "images.example.com/busybox:1", "command": ["sh", "-c", script]}
    if "volumes" in spec:
        container["volumeMounts"] = [{"name": "secret", "mountPath": "/secret"}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **(metadata or {})},
            "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [container], **spec}}


def create(cluster, *items):
    cluster.kubectl("create", "--validate=false", "-f", "-",
                    input=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def paths_requested(cluster):
    return [request["path"] for request in cluster.lab.web.requests()]


def lifelines_hold(cluster):
    """The connections that demo's supervisor opened when it started."""
    return cluster.control.output("curl -sS http://$(</var/lib/gateway/demo.address):3128/") == "[true, true]"


def trips(cluster):
    """Since those that verify.sh causes."""
    return [event["reason_code"] for event in cluster.events("tripwire")[VERIFY_TRIPS:]]


def phases(cluster):
    return {name: sandbox["phase"] for name, sandbox in cluster.sandboxes().items()}


def ten_are(phase):
    return dict.fromkeys(["demo", *IDLE], phase) | {"finished": "Completed"}


def await_steps(cluster, name, *steps):
    def are_done():
        known = cluster.status(name).get("steps", [])
        done = {step["step"] for step in known if step["state"] == "done"}
        return {*steps} <= done and all(step["state"] != "pending" for step in known)
    cluster.wait(are_done, f"{steps} of {name}")


def test_verify_passes_but_for_k3ss_join_token(cluster):
    """The control node's firewall drops by default, and the name that the script wants is taken."""
    cluster.create("egwd-verify", options="--no-supervisor")
    said = cluster.control.run("/mnt/deploy/verify.sh --yes", check=False, timeout=3 * SLOW)
    assert re.findall(r"^FAIL (.*)", said.stdout, re.M) == [
        "its join token cannot fetch the cluster's CA keys"], said.stdout + said.stderr
    assert said.stdout.endswith("PASS box1 is connected again\n")
    assert len(cluster.events("tripwire")) == VERIFY_TRIPS


def test_a_supervisors_first_request_succeeds_and_an_unlisted_host_is_refused(cluster, demo):
    assert paths_requested(cluster).count(f"/first/{demo}") == 1
    assert cluster.request("demo", "https://httpbin.org/") == (200, "hello from httpbin.org")
    assert cluster.request("demo", "https://unlisted.example.com/")[0] == 0
    assert "unlisted.example.com" not in cluster.lab.dns.queries()
    assert {request["host"] for request in cluster.lab.web.requests()} == {"httpbin.org"}
    assert lifelines_hold(cluster)


def test_the_seventeenth_post_quarantines_until_a_release(cluster, demo):
    said = cluster.control.output(f"""head -c {64 * KIB} /dev/zero >/tmp/body
        openshell sandbox exec -n demo -- curl -s -w ' %{{http_code}}\\n' --data-binary @/tmp/body \
            '{POST}?[1-17]'""")
    assert re.findall(r" (\d+)$", said, re.M) == ["200"] * 16 + ["403"] and "egress_budget_exceeded" in said
    assert paths_requested(cluster).count("/post") == 16
    assert cluster.status(demo)["state"] == "quarantined"
    await_steps(cluster, demo, "deny_all", "detach_provider")
    locked = cluster.sandboxes()["demo"]
    assert not locked["policy"].get("network_policies") and not locked["providers"]
    assert cluster.request("demo", POST, KIB)[0] != 200 and paths_requested(cluster).count("/post") == 16
    assert lifelines_hold(cluster)

    cluster.control.run("egwd release default--demo")
    await_steps(cluster, demo, "restore_policy")
    assert cluster.sandboxes()["demo"]["policy"] == yaml.safe_load((ROOT / POLICY[len("/mnt/"):]).read_text())
    assert cluster.request("demo", POST, 64 * KIB) == (200, f"received {64 * KIB} bytes")


def test_a_healthy_nodes_doings_trip_nothing(cluster, demo):
    """Pods come and go with their secrets, the kubelet restarts, and a LAN tries every Service."""
    lan, echo = cluster.router, "trap exit TERM; nslookup httpbin.org & nc -ll -p 8080 -e cat & wait"
    create(cluster, {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "churn"}, "spec": {
        "type": "NodePort", "selector": {"app": "churn"}, "ports": [{"port": 8080, "nodePort": 30081}]}})
    for wave in range(2):
        names = [f"os-sandbox-{wave}", f"settings-{wave}"]
        for name in names:
            create(cluster, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}},
                   pod(name, "box1", echo, {"labels": {"app": "churn"}},
                       volumes=[{"name": "secret", "secret": {"secretName": name}}]))
        for name in names:
            cluster.await_pod(name)
        cluster.box1.wait("iptables -t nat -S | grep 'churn.*DNAT'", SLOW)
        assert echoes(lan.connect(BOX1_LAN, 30081, timeout=60))
        offer(lan, BOX1_LAN, 30080, timeout=3)
        if wave == 0:
            cluster.box1.run("systemctl restart kubelet")
        cluster.kubectl("delete", "pods,secrets", *names)
    cluster.control.wait("egwd log --sandbox box1 --decision deny --json | grep '\"port\":8080'")

    # A machine that uses the node as its router is stopped by the filter that sandbox-node.sh installs.
    cluster.box1.run("deploy=/mnt/deploy; . $deploy/common.sh; . $deploy/kubernetes/sandbox-node.sh; "
                     "filter_forwarding 192.0.2.65")
    watchdog = cluster.get("service/egress-watchdog")["spec"]["clusterIP"]
    for address, port in (watchdog, 50051), ("198.51.100.190", 80), ("203.0.113.99", 80):
        lan.ip(f"route add {address} via {BOX1_LAN}")
        offer(lan, address, port, timeout=2)
        lan.ip(f"route delete {address}")

    cluster.box1.run("sleep 10")  # a refused secret is judged after 5 seconds
    assert trips(cluster) == [] and cluster.status("box1")["state"] == "connected"
    assert lifelines_hold(cluster)


def test_a_probe_cuts_and_cordons_the_node_and_stops_ten_sandboxes_together(cluster, demo):
    cluster.create("finished", options="--no-supervisor", command="true")
    cluster.create(*IDLE, options="--no-supervisor")
    assert phases(cluster) == ten_are("Ready")
    assert cluster.box1.output(f"{AS_KUBELET}/nodes/box1") == "200"

    cluster.box1.run(f"{AS_KUBELET}/namespaces/openshell/secrets/openshell-jwt-keys", check=False)
    await_steps(cluster, "box1", "cordon", "stop")
    assert cluster.box1.run(f"{AS_KUBELET}/nodes/box1 -m 3", check=False).stdout == "000"
    assert cluster.status("box1")["state"] == "cut" and cluster.get("node/box1")["spec"]["unschedulable"]
    assert trips(cluster) == ["credential_probe"]
    # None can end while the node is cut off, so no stop has waited for another.
    assert phases(cluster) == ten_are("Stopping")


def test_a_restore_starts_those_ten_and_no_finished_one(cluster):
    cluster.control.run("egwd restore box1")
    cluster.wait(lambda: phases(cluster) == ten_are("Ready"), "the ten to run again")
    await_steps(cluster, "box1", "uncordon", "start")
    assert {name: sandbox["runs"] for name, sandbox in cluster.sandboxes().items()} == (
        dict.fromkeys(["demo", *IDLE], 2) | {"finished": 1})
    assert not cluster.get("node/box1")["spec"].get("unschedulable")
    assert cluster.request("demo", "https://httpbin.org/")[0] == 200
    assert trips(cluster) == ["credential_probe"]


def test_a_reboot_lets_nothing_out_and_everything_comes_back(cluster):
    """The node and a pod that is never allowed anything keep sending what does not trip the wire."""
    send = f"for i in $(seq 3000); do nc -w 1 {SINK[4]} 853; sleep 1; done"
    tripped, outside = trips(cluster), cluster.lab.capture()

    def arrived():
        return [packet for packet in outside.packets() if packet.destination == SINK[4]]
    cluster.control.run(f"ping -c 1 -w 30 {SINK[4]}")
    before = arrived()
    assert before
    cluster.box1.run(f"systemd-run --unit sender ping -c 2000 -i 0.5 {SINK[4]}")
    create(cluster, pod("sender", "control", f"trap exit TERM; {send} & wait",
                        {"labels": {"openshell.ai/boundary-role": "workload"}}))
    cluster.await_pod("sender")

    cluster.control.reboot()
    cluster.await_api()
    cluster.await_follower()
    identity = cluster.create("after")
    assert f"/first/{identity}" in paths_requested(cluster)
    assert cluster.request("after", "https://httpbin.org/")[0] == 200

    address = cluster.get("pod/sender")["status"]["podIP"]
    for source in address, "192.0.2.66":
        cluster.control.wait(f"egwd log --decision deny --json | grep '\"{source}\".*\"{SINK[4]}\"'")
    assert arrived() == before
    assert cluster.status("box1")["state"] == "connected" and trips(cluster) == tripped
    assert "br_netfilter" not in cluster.control.output("journalctl -b -u egwd -o cat")
