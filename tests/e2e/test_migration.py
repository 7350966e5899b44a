# SPDX-License-Identifier: GPL-2.0-or-later
"""A store in format 1 opens whole.

egwd a6fd3b8 wrote data/format-1.db in the lab that `configure` sets up. agent-1 sent 1,000 bytes, and then
700,000 on a connection that stayed open. agent-2 was quarantined, agent-3 attached and box2 cut.
Then the daemon stopped.
"""

import json
import shutil
from pathlib import Path

import pytest

from faults import METERED, MIB, assert_shut, limited
from lab.client import offer
from lab.lab import EGWD
from lab.servers import SINK
from stored import TABLES, digest_of, run_sql
from test_state import come_back

RELEASED = Path(__file__).parent / "data/format-1.db"
LIMITS = {"bytes_per_minute": MIB, "bytes_per_hour": 2 * MIB, "bytes_total": 3 * MIB,
          "connections_per_minute": 10}


def configure(lab):
    lab.add_node()
    lab.add_sandbox(configured=False)
    lab.configure(limited(**LIMITS))


@pytest.fixture
def store(lab):
    configure(lab)
    lab.state_dir.mkdir()
    return Path(shutil.copy(RELEASED, lab.state_dir / "state.db"))


def contents(path, like=None):
    """Every row, with the columns that its table has in `like`."""
    def rows(table):
        columns = ", ".join(column[1] for column in run_sql(like or path, f"PRAGMA table_info({table})"))
        return run_sql(path, f"SELECT {columns} FROM {table} ORDER BY rowid")
    return {table: rows(table) for table in TABLES}


def format_of(path):
    return run_sql(path, "PRAGMA user_version")[0][0]


def test_migration_keeps_every_row(lab, store):
    earlier = shutil.copy(RELEASED, lab.dir / "earlier.db")
    assert format_of(store) == 1 and all(contents(store).values())
    lab.egwd("close")
    assert format_of(store) == 2 and contents(store, like=earlier) == contents(earlier)
    assert run_sql(store, "SELECT value FROM digest") == [(digest_of(store),)]


def test_all_that_it_held_is_in_force(lab, store):
    sink = lab.sink()
    for _ in range(2):
        come_back(lab, "reboot")
        assert_shut(lab, lab.sandbox("agent-2"), lab.nodes["box2"])
        assert [lab.status(name).get("reason") for name in ("agent-2", "box2")] == ["odd upload", "odd node"]
        assert lab.status("agent-3")["attached"]
        host, = lab.status("agent-1")["hosts"]
        used = {budget["limit"]: budget["used"] for budget in host["budgets"]}
        assert used["connections_per_minute"] == 2 and host["bytes_out"] == 1268
        assert all(used[limit] >= 700_000 for limit in LIMITS if limit.startswith("bytes"))
        lab.daemon.stop()
    come_back(lab, "reboot")
    lab.egwd("release", "agent-2")
    offer(lab.sandbox("agent-3"), SINK[4], METERED, b"by an old lookup")
    sink.wait_received(16)
    offer(lab.sandbox(), SINK[4], METERED, bytes(8 * MIB))
    assert sink.settled() <= MIB - 700_000


def test_readers_leave_it_as_it_is(lab, store):
    report = json.loads(lab.egwd("report", "agent-2", "--json").stdout)
    assert report["in_force"] and report["evidence"][0]["cause"]["reason"] == "odd upload"
    lab.configure(resolvers="none")
    result = lab.egwd("close", check=False)
    assert_shut(lab, *lab.sandboxes.values())
    assert "closed what was governed" in result.stderr and store.read_bytes() == RELEASED.read_bytes()


@pytest.mark.parametrize("killed", [False, True], ids=["failed", "killed"])
def test_migration_cut_short_loses_nothing(lab, store, killed):
    """A limit on the size of files ends the writing at one point after another."""
    earlier = shutil.copy(RELEASED, lab.dir / "earlier.db")
    trap = "" if killed else "trap '' XFSZ;"
    for size in range(32 << 10, MIB, 12 << 10):
        result = lab.control.run("sh", "-c", f'{trap} exec prlimit --core=0 --fsize={size} "$@"', "sh", EGWD,
                                 "close", "--config", lab.config_file, check=False)
        lab.control.run("nft", "flush", "ruleset")
        assert contents(store, like=earlier) == contents(earlier)
        if format_of(store) == 2:
            break
        assert result.returncode != 0
    assert 64 << 10 < size and format_of(store) == 2
    lab.daemon.start()
