# SPDX-License-Identifier: GPL-2.0-or-later
"""Booting is slow, so the tests share one control node, and each puts it back in order first."""

import platform
import tempfile
from pathlib import Path

import pytest

from control_node import LINKS, ControlNode
from early_image import build_image, built_image
from lab import isolate
from machine import project_disk


def pytest_configure(config):
    if platform.machine() == "x86_64":
        build_image(config)
    isolate()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    guest = item.funcargs.get("blank")
    if report.failed and guest:
        try:
            for part in "-b -p warning -n 30", "-b -u egwd-close -n 10", "-n 30":
                command = f"journalctl --no-hostname {part}"
                report.sections.append((command, guest.output(command)))
        except AssertionError as error:
            report.sections.append(("the guest", str(error)))


@pytest.fixture(scope="session")
def disks(pytestconfig):
    image = built_image(pytestconfig)
    if not image:
        pytest.skip("the guest is x86_64, and so must egwd be")
    return image, project_disk(Path(tempfile.mkdtemp()))


@pytest.fixture(scope="session")
def blank(disks):
    with ControlNode(*disks, Path(tempfile.mkdtemp())) as guest:
        guest.run("/mnt/tests/vm/guest/install.sh")
        yield guest


@pytest.fixture(scope="session")
def deployed(blank):
    for node in LINKS:
        blank.set_up(node)
    return blank


@pytest.fixture
def control(deployed):
    deployed.start_afresh()
    return deployed


@pytest.fixture
def editable(control):
    """The same, for a test that changes the configuration."""
    control.run("cp -p /etc/egwd/egwd.yaml /root/")
    yield control
    control.run("cp -p /root/egwd.yaml /etc/egwd/; systemctl restart egwd")
