# SPDX-License-Identifier: GPL-2.0-or-later
"""The credential tripwire, what follows a cut, and stage two."""

import contextlib
import json
import signal
import time

import pytest

from kube_fixture import kube_fixture  # noqa: F401
from lab.client import echoes
from lab.host import wait_until
from lab.kube import reaches, supervised
from lab.policies import budget

WEB = supervised("allowed.example.com:443")
SPACE = "/api/v1/namespaces/openshell"
KEYS = f"{SPACE}/secrets/openshell-jwt-keys"


def refused(kube, path, method="GET", user="box1", **options):
    assert kube.api.call(method, path, user=user, **options)[0] == 403


def wait_steps(kube, name, steps):
    wait_until(lambda: kube.steps(name).items() >= steps.items(), f"the steps {steps}")


def test_probes_trip_and_a_healthy_kubelet_does_not(kube):
    api = kube.api
    kube.launch(node={"on_trip": "finding"})
    api.add_pod("gone", "box1", spec={"volumes": [{"name": "v", "secret": {"secretName": "mounted"}}],
                                      "imagePullSecrets": [{"name": "pulled"}]})
    api.delete_pod("gone")
    wait_until(lambda: api.call("GET", f"{SPACE}/secrets/mounted", user="box1")[0] == 403)
    for path in ("secrets/mounted", "secrets?fieldSelector=metadata.name%3Dpulled&limit=500",
                 "secrets?fieldSelector=metadata.name%3Dos-sandbox-1-2&watch=true", "secrets/coming",
                 "secrets?fieldSelector=metadata.name%3D&limit=500", "configmaps/any", "pods",
                 "persistentvolumeclaims/any"):
        refused(kube, f"{SPACE}/{path}")
    refused(kube, "/api/v1/nodes/control", "DELETE")
    api.add_pod("coming", "box1", spec={"imagePullSecrets": [{"name": "coming"}]})

    probes = {f"GET {KEYS}": "get secrets openshell/openshell-jwt-keys",
              "GET /api/v1/secrets": "list secrets */*", f"GET {SPACE}/secrets": "list secrets openshell/*",
              f"DELETE {SPACE}/secrets/os-sandbox-1": "delete secrets openshell/os-sandbox-1",
              f"POST {SPACE}/pods/coredns/exec?command=id": "create pods/exec openshell/coredns",
              f"GET {SPACE}/pods/coredns/attach": "get pods/attach openshell/coredns",
              f"POST {SPACE}/pods/coredns/portforward": "create pods/portforward openshell/coredns",
              f"GET {SPACE}/secrets/%1B%5B2Junused": "get secrets openshell/\\x1b[2Junused"}
    for probe in probes:
        refused(kube, probe.split()[1], probe.split()[0], host=kube.node)
    refused(kube, KEYS, user="kube-proxy", host=kube.node, headers={"X-Forwarded-For": "192.0.2.66"})
    expected = [f"system:node:box1 tried to {what}" for what in probes.values()]
    expected.append("system:kube-proxy tried to get secrets openshell/openshell-jwt-keys")
    kube.wait_event("tripwire", reason=expected[-2])  # after the grace, and so after every innocent's
    assert sorted(event["reason"] for event in kube.events("tripwire")) == sorted(expected)
    assert len(kube.events("tripwire", node="box1", reason_code="credential_probe")) == len(expected)
    assert kube.status("box1")["state"] == "connected" and not api.is_cordoned("box1")


def test_audit_log_is_read_through_rotation_and_downtime(kube):
    def rotate():
        before = len(list(logs.iterdir()))
        for _ in range(4):
            refused(kube, f"{SPACE}/secrets/os-sandbox-1?padding={'x' * 300_000}")
        assert len(list(logs.iterdir())) > before

    def probe(number):
        refused(kube, f"{SPACE}/secrets/os-supervisor-{number}")

    def tripped(count):
        wait_until(lambda: len(kube.events("tripwire")) >= count, f"{count} trips")
        assert [event["reason"][-1] for event in kube.events("tripwire")] == list("12345"[:count])
    logs = kube.api.audit_log.parent
    probe(0)
    kube.configure(mode="audit")  # or the first would cut, and the others go untold
    kube.launch()
    rotate()
    probe(1)
    tripped(1)
    kube.follower.send_signal(signal.SIGSTOP)
    for step in lambda: probe(2), rotate, lambda: probe(3), rotate:
        step()
    kube.follower.send_signal(signal.SIGCONT)
    tripped(3)
    kube.stop_follower()
    kube.daemon.stop()
    probe(4)
    rotate()
    kube.start_follower()
    kube.daemon.start()
    tripped(4)
    kube.api.audit_log.write_text("")
    time.sleep(1)
    probe(5)
    tripped(5)


@pytest.mark.lab(nodes=2)
def test_a_trip_cuts_then_cordons_and_stops(kube):
    api, gateway = kube.api, kube.gateway
    kube.launch()
    running, hidden, idle, elsewhere = (kube.create(name, WEB, node)[0] for name, node in (
        ("running", "box1"), ("hidden", "box1"), ("idle", "box1"), ("elsewhere", "box2")))
    wait_until(lambda: reaches(kube.pods["elsewhere"]), "the sandboxes")
    api.delete_pod(f"workload-{hidden}", user="box1")
    gateway.update(idle, phase="Stopped")

    # The cut waits for neither the API server nor the gateway.
    gateway.trouble({"sandbox get": "hang", "sandbox stop": "fail"})
    gateway.set_policy(elsewhere, WEB)
    asked = gateway.calls("sandbox get")
    wait_until(lambda: gateway.calls("sandbox get") > asked or gateway.set_policy(elsewhere, WEB), "a hang")
    kube.follower.send_signal(signal.SIGSTOP)
    refused(kube, KEYS, host=kube.node)
    wait_until(lambda: "openshell-jwt-keys" in api.audit_log.read_text(), "the audit event")
    api.process.send_signal(signal.SIGSTOP)
    kube.follower.send_signal(signal.SIGCONT)
    kube.wait_event("cut", node="box1", by="tripwire", reason_code="credential_probe")
    with pytest.raises(OSError):
        kube.node.connect("192.0.2.1", 6443, timeout=1)
    assert [event["event"] for event in kube.events(node="box1")][-2:] == ["tripwire", "cut"]
    wait_steps(kube, "box1", {"cordon": "pending"})
    api.process.send_signal(signal.SIGCONT)
    wait_steps(kube, "box1", {"cordon": "done", f"stop {running}": "pending"})
    assert api.is_cordoned("box1") and not api.is_cordoned("box2")

    kube.stop_follower()
    kube.daemon.restart()
    gateway.trouble({})
    gateway.cut(running, hidden, idle)
    kube.start_follower()
    wait_steps(kube, "box1", {f"stop {running}": "done", f"stop {hidden}": "done", f"stop {idle}": "skipped"})
    phases = [gateway[each]["phase"] for each in (running, hidden, elsewhere)]
    assert phases == ["Stopping", "Stopping", "Ready"]

    gateway.cut()
    assert "cannot be undone: the processes of sandbox running" in kube.egwd("restore", "box1").stdout
    wait_steps(kube, "box1", {"uncordon": "done", f"start {running}": "done", f"start {hidden}": "done"})
    assert not api.is_cordoned("box1")
    assert [gateway[each]["phase"] for each in (running, hidden, idle)] == ["Ready", "Ready", "Stopped"]
    assert "the processes of sandbox hidden" in kube.egwd("status", "box1").stdout
    kube.stop_follower()
    kube.start_follower()

    # The packet tripwire has the same sequel, and a cordon that was someone else's stays.
    api.do("PATCH", "/api/v1/nodes/box2", {"spec": {"unschedulable": True}})
    api.add_node("sign", ["203.0.113.98"])
    wait_until(lambda: "sign" in kube.names("nodes"), "the news")
    with contextlib.suppress(OSError):
        kube.nodes["box2"].connect("203.0.113.20", 9000, timeout=1)
    wait_steps(kube, "box2", {"cordon": "done", f"stop {elsewhere}": "done"})
    kube.egwd("restore", "box2")
    wait_steps(kube, "box2", {f"start {elsewhere}": "done"})
    assert api.is_cordoned("box2") and kube.status("box1")["state"] == "connected"


def test_stage_two(kube):
    gateway, rule = kube.gateway, supervised("httpbin.org:443")["network_policies"]["lab"]
    live = supervised("allowed.example.com:443", budget("allowed.example.com", bytes_per_minute=1 << 20))
    kube.launch()
    namesake = gateway.add("demo", live, providers={"github": rule})
    identity, supervisor = kube.create("demo", live, workspace="team",
                                       providers={"github": rule, "llm": rule})
    wait_until(lambda: reaches(supervisor), "egress")
    gateway.trouble({"policy set": "fail", "detach demo llm": "fail"})
    kube.egwd("quarantine", "team--demo")
    wait_steps(kube, identity, {"save_policy": "done", "deny_all": "pending",
                                "detach_provider github": "done", "detach_provider llm": "pending"})
    assert "deny_all: pending (openshell policy set: exit status 1" in kube.egwd("status", identity).stdout

    kube.stop_follower()
    kube.daemon.kill()
    gateway.trouble({})
    kube.daemon.start()
    kube.start_follower()
    wait_steps(kube, identity, {"deny_all": "done", "detach_provider llm": "done"})
    denying = {key: live[key] for key in live if not key.startswith("network_")}
    assert [gateway[identity][key] for key in ("policy", "providers", "phase")] == [denying, {}, "Ready"]
    assert gateway[namesake]["policy"] == live and gateway[namesake]["providers"]

    # Quarantined again before the policy is back: the deny-all must not be saved in its place.
    gateway.trouble({"policy set": "fail"})
    kube.egwd("release", identity)
    wait_steps(kube, identity, {"attach_provider llm": "done", "restore_policy": "pending"})
    with gateway.edit() as state:
        state["wraps_providers"] = False
        state["sandboxes"][identity]["providers"] = {"again": rule}
        state["providers"]["again"] = rule
    kube.egwd("quarantine", identity)
    wait_steps(kube, identity, {"save_policy": "done", "detach_provider again": "done"})
    evidence = json.loads(kube.egwd("report", identity, "--json").stdout)["evidence"]
    assert [each["live_policy"] for each in evidence] == [live, live]
    gateway.trouble({})
    kube.egwd("release", identity)
    wait_steps(kube, identity, {"restore_policy": "done"})
    assert gateway[identity]["policy"] == live and gateway[identity]["providers"] == {"again": rule}
    wait_until(lambda: reaches(supervisor) and reaches(supervisor, "httpbin.org"), "the policy")

    kube.egwd("quarantine", identity)
    wait_until(lambda: "restore_policy" not in kube.steps(identity), "the new quarantine's steps")
    wait_steps(kube, identity, {"deny_all": "done"})
    gateway.set_policy(identity, WEB)
    kube.egwd("release", identity)
    wait_steps(kube, identity, {"restore_policy": "skipped"})
    assert gateway[identity]["policy"] == WEB


def test_backstop_and_lifelines(kube):
    limit, sink = 200_000, kube.sink()
    kube.launch()
    identity = kube.gateway.add("demo", supervised("sink.example.com:9000",
                                                   budget("sink.example.com", bytes_per_minute=limit)))
    supervisor, gateway, workload = kube.add_pod("demo"), kube.add_pod("gw"), kube.add_pod("work", kube.node)
    kube.api.add_pod("openshell-0", "control", gateway.address.values())
    lifelines = {"openshell": ("198.51.100.242", 8080, gateway),
                 "egress-watchdog": ("198.51.100.243", 50051, kube.control),
                 f"os-boundary-{identity}": ("198.51.100.244", 5500, workload)}
    for name, (address, port, backend) in lifelines.items():
        kube.api.add_service(name, address, port)
        kube.add_service({4: address}, port, backend)
        kube.sink(port, echo=True, host=backend)
    kube.add_supervisor(identity, supervisor.address)
    wait_until(lambda: identity in kube.names() and supervisor.query("sink.example.com").answer, "the policy")

    upload = supervisor.connect("sink.example.com", 9000, timeout=3)
    with contextlib.suppress(OSError):
        upload.sendall(bytes(8 << 20))
    assert limit < sink.settled(at_least=limit + 1) <= 2 * limit
    kube.wait_event("finding", sandbox=identity)
    assert kube.status(identity)["state"] == "active"

    channels = [supervisor.connect(address, port) for address, port, _ in lifelines.values()]
    assert all(echoes(channel) for channel in channels)
    kube.egwd("quarantine", identity)
    wait_steps(kube, identity, {"deny_all": "done"})
    channels += [supervisor.connect(address, port) for address, port, _ in lifelines.values()]
    assert all(echoes(channel) for channel in channels)
    for name in *lifelines, "other":
        with contextlib.suppress(Exception):
            supervisor.query(f"{name}.openshell.svc.cluster.local", timeout=2)
    assert {name for name in kube.cluster_dns.queries() if name.endswith(".local")} == {
        f"{name}.openshell.svc.cluster.local" for name in lifelines}
