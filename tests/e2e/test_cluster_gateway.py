# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd cluster` keeps to the rules of OpenShell's gateway, and reads what its command prints."""

import json
import time

import pytest

from kube_fixture import kube_fixture  # noqa: F401
from lab import SHARED
from lab.host import wait_until
from lab.kube import SLOW, reaches, supervised

WEB = supervised("allowed.example.com:443")
RECORDED = SHARED / "openshell-cli"


def wait_steps(kube, name, steps):
    wait_until(lambda: kube.steps(name).items() >= steps.items(), f"the steps {steps}", SLOW)


def step(kube, name, kind, target=None):
    return next((each for each in kube.status(name).get("steps", [])
                 if (each["step"], each.get("target")) == (kind, target)), {})


def wait_note(kube, name, kind, words, target=None):
    wait_until(lambda: words in step(kube, name, kind, target).get("note", ""), f"{kind} to say {words}")


def launch_with_workloads(kube, identities):
    for identity in identities:
        kube.add_workload(identity)
    kube.launch()


def running(kube, policy=WEB, **options):
    kube.launch()
    identity, supervisor = kube.create("demo", policy, **options)
    wait_until(lambda: reaches(supervisor), "egress")
    return identity, supervisor


@pytest.mark.skipif(not RECORDED.is_dir(), reason=f"needs {RECORDED}")
def test_recorded_output_is_read(kube):
    listing, base = RECORDED / "sandbox-list.json", RECORDED / "policy-get-base.json"
    listed, policy = json.loads(listing.read_text())["sandboxes"][0], json.loads(base.read_text())["policy"]
    added = kube.gateway.add(listed["name"], policy)
    with kube.gateway.edit() as state:
        state["sandboxes"][listed["id"]] = state["sandboxes"].pop(added)
        state["recordings"] = {"sandbox list": str(listing), "--base": str(base)}
    kube.launch()
    kube.add_supervisor(listed["id"], kube.add_pod("pod").address)
    wait_until(lambda: listed["id"] in kube.names(), "the supervisor")
    kube.egwd("quarantine", listed["id"])
    wait_steps(kube, listed["id"], {"save_policy": "done"})
    saved = json.loads(kube.egwd("report", listed["id"], "--json").stdout)["evidence"][0]["live_policy"]
    assert json.dumps(saved, sort_keys=True) == json.dumps(policy, sort_keys=True)  # 443.0 equals 443
    assert kube.faults() == {}


def test_restore_runs_no_finished_command_again(kube):
    gateway = kube.gateway
    ended = [gateway.add("finished", WEB, phase="Completed", exit_code=0),
             gateway.add("failed", WEB, phase="Error", exit_code=1),
             gateway.add("broken", WEB, phase="Error")]
    live, finishing = gateway.add("live", WEB), gateway.add("finishing", WEB)
    launch_with_workloads(kube, [*ended, live, finishing])
    gateway.trouble({"stop finishing": "fail"})
    kube.egwd("cut", "box1")
    wait_until(lambda: gateway.calls("stop finishing"), "the first try")
    gateway.update(finishing, phase="Completed", exit_code=0)
    gateway.trouble({})
    wait_until(lambda: kube.steps("box1").get(f"stop {finishing}") != "pending", "the second try")
    kube.egwd("restore", "box1")
    wait_steps(kube, "box1", {f"start {live}": "done"})
    assert [gateway[each]["runs"] for each in (*ended, finishing, live)] == [1, 1, 1, 1, 2]
    assert {kube.steps("box1")[f"stop {each}"] for each in (*ended, finishing)} == {"skipped"}


def test_sandboxes_are_stopped_together(kube):
    gateway = kube.gateway
    ten = [gateway.add(f"s{n}", WEB) for n in range(10)]
    late = gateway.add("late", WEB, phase="Provisioning")
    launch_with_workloads(kube, [*ten, late])
    gateway.cut(*ten)
    kube.egwd("cut", "box1")
    wait_steps(kube, "box1", {f"stop {each}": "done" for each in ten})
    assert [gateway[each]["phase"] for each in ten] == ["Stopping"] * 10
    wait_note(kube, "box1", "stop", "waits while it is Provisioning", late)
    assert gateway.calls("stop late") == 0
    gateway.update(late, phase="Ready")
    wait_steps(kube, "box1", {f"stop {late}": "done"})

    # The node has yet to confirm the stops.
    kube.egwd("restore", "box1")
    wait_note(kube, "box1", "start", "waits while it is Stopping", ten[0])
    gateway.update(ten[0], phase="Error")
    gateway.cut()
    wait_steps(kube, "box1", {f"start {each}": "done" for each in (*ten[1:], late)})
    assert [gateway[each]["phase"] for each in (*ten[1:], late)] == ["Ready"] * 10
    wait_note(kube, "box1", "start", "its phase is Error", ten[0])
    assert kube.steps("box1")[f"start {ten[0]}"] == "skipped" and gateway.calls("sandbox start") == 10


def test_release_brings_back_a_policy_that_needs_its_provider(kube):
    gateway, bound = kube.gateway, supervised("allowed.example.com:443")
    bound["network_policies"]["lab"]["endpoints"][0]["credential_binding"] = {"provider": "vault"}
    identity, supervisor = running(kube, bound, providers={"vault": None})
    kube.egwd("quarantine", identity)
    wait_steps(kube, identity, {"deny_all": "done", "detach_provider vault": "done"})
    with gateway.edit() as state:
        del state["providers"]["vault"]
    kube.egwd("release", identity)
    wait_note(kube, identity, "restore_policy", "provider 'vault', but that provider is not attached to the")
    wait_note(kube, identity, "attach_provider", "openshell sandbox provider attach demo vault", "vault")

    def backs_off():
        attaching = step(kube, identity, "attach_provider", "vault")
        return attaching["failures"] >= 3 and attaching["retry_at"]
    retry_at = wait_until(backs_off, "the third failure")
    with gateway.edit() as state:
        state["providers"]["vault"] = None
    wait_steps(kube, identity, {"attach_provider vault": "done", "restore_policy": "done"})
    assert time.time() >= retry_at and gateway.calls("provider attach") == 4
    assert gateway[identity]["policy"] == bound and "vault" in gateway[identity]["providers"]
    wait_until(lambda: reaches(supervisor), "egress")


def test_a_policy_counts_once_it_has_loaded(kube):
    gateway, identity = kube.gateway, running(kube)[0]
    gateway.update(identity, loads=False)
    kube.egwd("quarantine", identity)
    wait_note(kube, identity, "deny_all", "waits for the supervisor to load revision 2")
    gateway.update(identity, loads=True, load_error="no room")
    wait_until(lambda: step(kube, identity, "deny_all").get("failures", 0) > 1, "a second look")
    assert "deny_all: pending (revision 2 failed to load: no room)" in kube.egwd("status", identity).stdout

    # Nothing loads a policy for a sandbox that is stopped.
    gateway.update(identity, phase="Stopped")
    kube.egwd("release", identity)
    wait_steps(kube, identity, {"restore_policy": "done"})
    assert gateway[identity]["policy"] == WEB


def test_an_unknown_form_of_policy_is_refused(kube):
    identity, supervisor = running(kube)
    unknown = WEB | {"cedar": "forbid (principal, action, resource);"}
    kube.gateway.set_policy(identity, unknown)
    wait_until(lambda: "cedar" in kube.faults().get("reading policies", ""), "the fault")
    wait_until(lambda: not reaches(supervisor), "the empty policy")
    kube.egwd("quarantine", identity)
    wait_note(kube, identity, "save_policy", 'the section "cedar", which egwd does not know')
    assert kube.steps(identity)["deny_all"] == "pending" and kube.gateway[identity]["policy"] == unknown


def test_doctor_names_a_gateway_outside_the_range(kube):
    def doctor():
        return kube.egwd("doctor", check=False).stdout
    kube.launch()
    wait_until(lambda: "`egwd cluster` is running, and reports no fault" in doctor(), "a healthy cluster")
    kube.gateway.trouble({"": "fail"})
    wait_until(lambda: "listing sandboxes" in kube.faults(), "the upgrade")
    with kube.gateway.edit() as state:
        state.update(version="0.2.0", trouble={})
    wait_until(lambda: "the gateway's version: it is 0.2.0, and egwd supports 0.1.4" in doctor(), "the fault")
