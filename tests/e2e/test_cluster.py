# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd cluster` follows nodes, pods and policies."""

import contextlib
import json
import signal
import sqlite3

import pytest

from kube_fixture import kube_fixture  # noqa: F401
from lab.client import offer
from lab.host import wait_until
from lab.kube import LABEL, SLOW, reaches, supervised

WEB = supervised("allowed.example.com:443")


def test_pods_are_classified_and_policies_followed(kube):
    sink = kube.sink()
    kube.launch(node={"on_trip": "finding"})
    unknown, other = kube.add_pod("unknown"), kube.add_pod("other")
    kube.api.add_pod("other", "control", other.address.values())
    rule = supervised("httpbin.org:443")["network_policies"]["lab"]
    identity, supervisor = kube.create("demo", WEB, workspace="team", providers={"bin": rule})
    wait_until(lambda: reaches(supervisor) and reaches(other, "unlisted.example.com"), "egress")
    assert reaches(supervisor, "httpbin.org")
    for host in unknown, supervisor, kube.node:
        offer(host, "203.0.113.20", 9000)
    assert sink.settled() == 0
    assert kube.status(identity)["alias"] == "team--demo"
    assert kube.faults() == {}

    kube.gateway.set_policy(identity, supervised("elsewhere.example.com:443"))
    wait_until(lambda: reaches(supervisor, "elsewhere.example.com"), "the new policy")
    assert not reaches(supervisor)

    # All of it lasts with neither the follower nor the gateway.
    kube.stop_follower()
    kube.gateway.trouble({"sandbox": "fail"})
    for disturb in kube.daemon.kill, kube.daemon.start, lambda: kube.egwd("reload"), kube.start_follower:
        disturb()
    wait_until(lambda: "listing sandboxes" in kube.faults() and len(kube.faults()) == 1, "the fault")
    assert reaches(supervisor, "elsewhere.example.com") and reaches(other) and not reaches(unknown)
    assert kube.names("nodes") == {"box1"}
    assert "transport error: tcp connect error: Connection refused" in kube.egwd("status").stdout

    kube.gateway.trouble({})
    kube.gateway.set_policy(identity, WEB | {"network_policies": {"bad": {"endpoints": [{"port": "no"}]}}})
    wait_until(lambda: "has an empty policy" in kube.faults().get("pods", ""), "the faulty policy")
    assert not reaches(supervisor, "elsewhere.example.com")

    # A pod that has ended still shows its address, which the next may have.
    kube.api.set_pod_status("other", {"phase": "Succeeded"})
    wait_until(lambda: other.address[4] not in kube.exempt(), "the exemption to end")
    offer(other, "203.0.113.20", 9000)
    kube.api.add_pod("stale", "control", unknown.address.values())
    wait_until(lambda: reaches(unknown), "the exemption")
    heir = kube.gateway.add("heir", WEB)
    kube.add_supervisor(heir, unknown.address)
    wait_until(lambda: heir in kube.names() and reaches(unknown), "the heir")
    offer(unknown, "203.0.113.20", 9000)
    assert sink.settled() == 0


@pytest.mark.lab(nodes=2)
def test_a_node_gains_nothing_by_what_it_writes(kube):
    sink, api, box1, box2 = kube.sink(), kube.api, kube.nodes["box1"], kube.nodes["box2"]
    kube.launch(node={"on_trip": "finding"})
    pod, identity = kube.add_pod("pod"), kube.gateway.add("demo", supervised("sink.example.com:9000"))
    owner = {"apiVersion": "v1", "kind": "Node", "name": "box1", "controller": True,
             "uid": api.do("GET", "/api/v1/nodes/box1")["metadata"]["uid"]}
    mirror = {"annotations": {"kubernetes.io/config.mirror": "x"}, "ownerReferences": [owner]}
    labels = {"openshell.ai/boundary-role": "supervisor", "openshell.ai/boundary-pair": identity,
              "openshell.ai/sandbox-id": identity}
    api.add_pod("plain", "box1", pod.address.values(), mirror, user="box1")
    api.add_pod("posing", "box1", pod.address.values(), mirror | {"labels": labels}, user="box1")
    api.do("PATCH", "/api/v1/nodes/box1", {"metadata": {"labels": dict.fromkeys(LABEL),
                                                        "annotations": {"a": "\0\x1b[2J"}}}, "box1")
    api.do("PATCH", "/api/v1/nodes/box1/status",
           {"status": {"addresses": [{"type": "InternalIP", "address": box2.address[4]}]}}, "box1")

    kube.sink(22, host=kube.control)
    kube.internet.connect(kube.control.address[4], 22, source=("203.0.113.99", 0))
    claims = {"thief": box2.address[4], "self": "192.0.2.1", "router": "198.51.100.2", "pod": pod.address[4],
              "resolver": "198.51.100.53", "operator": "203.0.113.99", "loopback": "127.0.0.2"}
    for name, address in claims.items():
        api.add_node(name, [address])
    api.add_node("far", ["203.0.113.98"])
    api.add_pod("last", "control", ["198.51.100.120"])
    wait_until(lambda: "198.51.100.120" in kube.exempt() and "far" in kube.names("nodes") and
               f"{len(claims)} are refused" in kube.faults().get("nodes", ""), "the news")
    for host in pod, box1:
        offer(host, "203.0.113.20", 9000)
    assert sink.settled() == 0
    assert kube.names("nodes") == {"box1", "box2", "far"} and kube.names() == set()
    assert kube.status("box1")["addresses"] == list(box1.address.values())
    links = kube.control.run("nft", "list", "set", "inet", "egwd", "links").stdout
    assert "sb0" in links and "wan0" not in links
    assert "root on the node can go round egwd" in kube.egwd("status", "far").stdout
    assert kube.status("far")["shared"] and "shared" not in kube.status("box1")

    kube.egwd("cut", "box1")
    api.do("DELETE", "/api/v1/nodes/box1")
    kube.daemon.restart()
    assert "is cut off" in kube.egwd("detach", "box1", check=False).stderr
    with pytest.raises(OSError):
        box1.connect("192.0.2.1", 6443, timeout=1)
    kube.egwd("restore", "box1")
    kube.egwd("detach", "box1")
    kube.daemon.restart()
    assert kube.names("nodes") == {"box2", "far"}

    # Not even `links` makes it govern the whole of the default route's interface.
    kube.configure(cluster={"links": ["*"], "networks": ["203.0.113.96/28"]})
    kube.egwd("reload")
    kube.egwd("detach", "far")
    api.add_node("outside", ["203.0.113.200"])
    wait_until(lambda: "far" in kube.names("nodes") and f"{len(claims) + 1} are" in kube.faults()["nodes"])
    assert "wan0" not in kube.control.run("nft", "list", "set", "inet", "egwd", "links").stdout


@pytest.mark.lab(nodes=2)
def test_a_node_is_closed_until_it_has_the_label(kube):
    sink, api, box1 = kube.sink(), kube.api, kube.node
    kube.start(cluster={"node": {"policy": kube.write_policy("node", WEB).name}})
    kube.start_follower()
    for label in "node-restriction.kubernetes.io/egwd", "node-role.kubernetes.io/control-plane":
        posing = {"metadata": {"name": "box1", "labels": {label: "trusted"}}}
        assert api.call("POST", "/api/v1/nodes", posing, "box1")[0] == 403
    api.do("POST", "/api/v1/nodes", {
        "metadata": {"name": "box2", "labels": {"node-restriction.kubernetes.io/egwd": "trusted"}},
        "status": {"addresses": [{"type": "InternalIP", "address": kube.nodes["box2"].address[4]}]}})
    api.add_node("box1", box1.address.values(), labelled=False)
    wait_until(lambda: kube.names("nodes") == {"box1"}, "the node")
    kube.daemon.restart()
    offer(box1, "203.0.113.20", 9000)
    assert sink.settled() == 0 and not reaches(box1)
    assert api.call("GET", "/readyz", host=box1)[0] == 200 and reaches(kube.nodes["box2"])
    assert "kubectl label node box1 openshell.io/role=sandboxes" in kube.egwd("status", "box1").stdout

    api.do("PATCH", "/api/v1/nodes/box1", {"metadata": {"labels": LABEL}})
    wait_until(lambda: "missing_label" not in kube.status("box1") and reaches(box1), "the node's policy")
    offer(box1, "203.0.113.20", 9000)
    kube.wait_event("cut", node="box1")
    assert sink.settled() == 0


@pytest.mark.timeout(600)
def test_restart_expiry_and_pages(kube):
    api, pods = kube.api, {f"pod-{n}": f"2001:db8:42::1:{n}" for n in range(230)}
    for name, address in pods.items():
        api.add_pod(name, "control", [address])
    kube.launch()
    expected = {*pods.values(), *kube.coredns.address.values()}
    wait_until(lambda: kube.exempt() == expected, "every page")

    api.kill()
    wait_until(lambda: "watching nodes" in kube.faults(), "the fault")
    assert kube.exempt() == expected
    kube.follower.send_signal(signal.SIGSTOP)
    api.start()
    api.delete_pod("pod-0")
    kube.follower.send_signal(signal.SIGCONT)
    expected.remove(pods["pod-0"])
    wait_until(lambda: kube.exempt() == expected and not kube.faults(), "the deletion")

    lists = api.lists_served("pods")
    api.expire_watches()
    wait_until(lambda: api.lists_served("pods") > lists, "the watches to expire", SLOW)
    api.delete_pod("pod-1")
    api.add_pod("late", "control", ["2001:db8:42::2:1"])
    expected ^= {pods["pod-1"], "2001:db8:42::2:1"}
    wait_until(lambda: kube.exempt() == expected and not kube.faults(), "a fresh list")
    supervisor = kube.create("demo", WEB)[1]
    wait_until(lambda: reaches(supervisor), "a new sandbox")


def test_a_sandbox_beyond_the_first_page_of_the_daemons_state_is_followed(kube):
    kube.launch()
    for number in range(600):
        kube.config.setdefault("sandboxes", {})[f"s{number}"] = {
            "interface": "cni0", "addresses": [f"2001:db8:42::3:{number:x}"], "policy": "anthropic"}
    kube.configure()
    kube.egwd("reload")
    identity, supervisor = kube.create("demo", WEB)
    wait_until(lambda: reaches(supervisor), "its policy")
    kube.egwd("quarantine", identity)
    wait_until(lambda: kube.steps(identity).get("deny_all") == "done", "stage two", SLOW)
    assert len(kube.events("attach", sandbox=identity)) <= 2 and not reaches(supervisor)


@pytest.mark.timeout(900)
def test_short_lived_sandboxes_leave_only_evidence(kube):
    def rows():
        with contextlib.closing(sqlite3.connect(f"file:{kube.state_dir}/state.db?mode=ro", uri=True)) as db:
            lasting = {"facts": "WHERE key NOT LIKE 'sources.departed%'"}  # those go after a day
            return {table: db.execute(f"SELECT count(*) FROM {table} {lasting.get(table, '')}").fetchone()[0]
                    for table in "sandboxes meters bindings flows tallies facts attachments".split()}
    kube.launch()
    kube.egwd("cut", "box1")
    kube.egwd("restore", "box1")
    pod = kube.add_pod("pod")
    kube.daemon.restart()
    before, caught = rows(), []
    for wave in range(2):
        identities = [kube.gateway.add(f"s{n}", WEB) for n in range(100)]
        for n, identity in enumerate(identities):
            kube.add_workload(identity)
            kube.add_supervisor(identity, pod.address if n == 99 else {6: f"2001:db8:42::1:{n}"})
        wait_until(lambda: kube.names() == set(identities) and reaches(pod), f"wave {wave}", SLOW)
        caught.append(identities[-1])
        kube.egwd("quarantine", "default--s99")
        wait_until(lambda: kube.steps(caught[-1]).get("deny_all") == "done", "stage two", SLOW)
        kube.egwd("release", caught[-1])
        kube.api.do("DELETE", "/api/v1/namespaces/openshell/pods?gracePeriodSeconds=0"
                              "&labelSelector=openshell.ai/boundary-pair")
        for identity in identities:
            kube.gateway.remove(identity)
        wait_until(lambda: not kube.names(), "them to go", SLOW)

    def is_clean():
        now = rows()
        return now.pop("facts") - before["facts"] in (0, 1) and now.items() <= before.items()  # box1's job
    wait_until(is_clean, "their rows to go", SLOW)
    assert "2001:db8:42::1:" not in kube.ruleset() and not reaches(pod)
    for identity in caught:
        assert json.loads(kube.egwd("report", identity, "--json").stdout)["evidence"][0]["live_policy"] == WEB


def test_a_list_too_large_for_one_page(kube):
    bulk = {"annotations": {"bulk": "\1" * 250_000}}  # six times that in JSON
    for n in range(13):
        kube.api.add_pod(f"pod-{n}", "control", [f"2001:db8:42::1:{n}"], bulk)
    kube.launch()
    assert len(kube.exempt()) == 13 + len(kube.coredns.address)


def test_its_credential_can_do_no_more(kube):
    space = "/api/v1/namespaces/openshell"
    wait_until(lambda: kube.api.call("GET", "/api/v1/pods", user="egwd")[0] == 200, "the role")
    for method, path in (("GET", "/api/v1/secrets"), ("POST", f"{space}/pods"), ("DELETE", f"{space}/pods"),
                         ("POST", f"{space}/pods/coredns/exec"), ("GET", f"{space}/pods/coredns/log"),
                         ("DELETE", "/api/v1/nodes/control"), ("GET", "/api/v1/nodes/control/proxy/")):
        assert kube.api.call(method, path, user="egwd")[0] == 403, path


@pytest.mark.parametrize("cluster, complaint", [
    (None, 'has no "cluster"'), ({"api": "http://127.0.0.1"}, "must be an https address"),
    ({"node_lable": "a=b"}, "did you mean node_label"), ({"node_label": "a"}, "KEY=VALUE"),
    ({"lifelines": ["gateway"]}, "gateway"), ({"networks": ["everywhere"]}, "is not a network"),
    ({"upstream_proxy": "http://proxy.example.com:3128"}, "not a valid host and port"),
    ({"supervisor_endpoints": ["*.example.com:443"]}, "name each host in full"),
    ({"node": {"interface": "sb0"}}, "interface"), ({"bridge": "sb0"}, "already the link")])
def test_faulty_settings(lab, cluster, complaint):
    lab.configure(cluster=cluster)
    result = lab.egwd("cluster", check=False)
    assert result.returncode == 2 and complaint in result.stderr


def test_a_dedicated_link_is_closed_before_its_node_registers(kube):
    def is_closed():
        offer(kube.node, "203.0.113.20", 9000, timeout=1)
        offer(kube.node, "192.0.2.1", 22, timeout=1)
        return sink.settled() == login.settled() == 0
    sink, login = kube.sink(), kube.sink(22, host=kube.control)
    kube.start(cluster={"links": ["sb0", "wan0"], "node": {"on_trip": "finding"}})
    kube.start_follower()
    wait_until(kube.exempt, "the follower")
    assert is_closed()
    kube.stop_follower()
    kube.daemon.restart()
    kube.egwd("reload")
    assert is_closed() and kube.api.call("GET", "/readyz", host=kube.node)[0] == 200
    assert "wan0" not in kube.control.run("nft", "list", "set", "inet", "egwd", "links").stdout

    kube.start_follower()
    kube.api.add_node("box1", kube.node.address.values())
    wait_until(lambda: kube.names("nodes"), "the node")
    assert is_closed() and kube.api.call("GET", "/readyz", host=kube.node)[0] == 200
    kube.stop_follower()
    kube.egwd("detach", "box1")
    assert is_closed()
