# SPDX-License-Identifier: GPL-2.0-or-later
"""The tests share one guest, and run in the order written."""

import contextlib
import platform

import pytest

from container_host import PACKAGES, ContainerHost
from early_image import build_image, built_image
from lab import Lab, isolate
from lab.package import debian_package


def pytest_configure(config):
    if platform.machine() == "x86_64" and platform.freedesktop_os_release()["ID"] == "debian":
        build_image(config, PACKAGES)
    isolate()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed and "host" in item.funcargs:
        for command in "egwd status; egwd log | tail -30", "journalctl -b -n 40 -u 'egwd*' -u docker":
            with contextlib.suppress(AssertionError):
                result = item.funcargs["host"].run(f"set +e; {command}", check=False)
                report.sections.append((command, result.stdout + result.stderr))


@pytest.fixture(scope="session")
def lab():
    with Lab(sandboxes=0) as made:
        yield made


@pytest.fixture(scope="session")
def host(pytestconfig, lab):
    image = built_image(pytestconfig)
    if not image:
        pytest.skip("the guest is Debian on x86_64, and so must this machine be")
    with ContainerHost(lab, image, debian_package()) as guest:
        guest.run("/mnt/tests/docker/guest/prepare.sh", timeout=600)
        yield guest
