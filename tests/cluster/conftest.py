# SPDX-License-Identifier: GPL-2.0-or-later
"""The tests share one cluster, and run in the order written."""

import contextlib
import os
import platform

import pytest

from cluster import PACKAGES, PROGRAMS, Cluster
from early_image import build_image, built_image
from lab import Lab, isolate
from lab.package import debian_package

CLUSTER = pytest.StashKey[Cluster]()
MISSING = [name for name, path in PROGRAMS.items() if not path]


def pytest_configure(config):
    if platform.machine() == "x86_64" and not MISSING:
        build_image(config, PACKAGES)
    isolate()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    cluster = item.config.stash.get(CLUSTER, None)
    if not (report.failed and cluster):
        return
    for name, command in [
            ("control", "egwd status; egwd log --decision deny | tail -20"),
            ("control", "journalctl --no-hostname -b -n 30 -u egwd-cluster -u egwd-middleware -u gateway"),
            ("control", "kubectl --kubeconfig /mnt/keys/admin.yaml get pods -A -o wide"),
            ("control", "tail -n 10 /var/log/pods/*/supervisor/*.log; journalctl -b -n 15 -u kubelet"),
            ("box1", "journalctl --no-hostname -b -n 15 -u kubelet")]:
        with contextlib.suppress(AssertionError):
            result = getattr(cluster, name).run(f"set +e; {command}", check=False)
            report.sections.append((f"{name}: {command}", result.stdout + result.stderr))


@pytest.fixture(scope="session")
def booted(pytestconfig):
    if platform.machine() != "x86_64":
        pytest.skip("the guests are x86_64, and so must egwd be")
    if MISSING:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"needs {', '.join(MISSING)} on PATH; tests/run.sh installs them where there is micromamba")
    image = built_image(pytestconfig)
    package = debian_package()
    with Lab(sandboxes=0) as lab, contextlib.ExitStack() as stack:
        pytestconfig.stash[CLUSTER] = Cluster(lab, image, package, stack)
        yield pytestconfig.stash[CLUSTER]
        del pytestconfig.stash[CLUSTER]


@pytest.fixture(scope="session")
def cluster(booted):
    booted.install_kubernetes()
    booted.install_watchdog()
    return booted


@pytest.fixture(scope="session")
def demo(cluster):
    """The id of a sandbox with a supervisor and a provider."""
    return cluster.create("demo", options="--provider tokens")
