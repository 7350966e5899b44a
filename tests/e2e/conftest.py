# SPDX-License-Identifier: GPL-2.0-or-later
"""Every test gets a lab of its own, and fails if egwd crashed in it."""

import contextlib
import os

import pytest

from lab import Lab, isolate

LABS = pytest.StashKey[list]()


def pytest_configure():
    isolate()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Tests that asked for more time start early and apart, since xdist deals out runs of neighbours."""
    run_length = max(len(items) // (4 * int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", len(items) + 1))), 2)
    slow = [item for item in items if item.get_closest_marker("timeout")]
    items[:] = [item for item in items if item not in slow]
    for turn, item in enumerate(slow):
        items.insert(turn * run_length, item)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    for lab in item.stash.get(LABS, []):
        if report.failed and lab.daemon.events_file.exists():
            events = lab.daemon.events_file.read_text(errors="replace").splitlines()
            report.sections += [("egwd's stderr", lab.daemon.stderr[-8000:]),
                                ("egwd's last events", "\n".join(events[-20:]))]


@pytest.fixture
def make_lab(request):
    with contextlib.ExitStack() as stack:
        def make(kind=Lab, **options):
            lab = stack.enter_context(kind(**options))
            request.node.stash.setdefault(LABS, []).append(lab)
            return lab
        yield make


@pytest.fixture
def lab(request, make_lab):
    """A lab in which egwd has yet to start."""
    marker = request.node.get_closest_marker("lab")
    return make_lab(**(marker.kwargs if marker else {}))


@pytest.fixture
def agent(lab):
    """agent-1, with egwd enforcing the default policy."""
    return lab.start()


@pytest.fixture(params=[4, 6], ids=["ipv4", "ipv6"])
def family(request):
    return request.param
