# SPDX-License-Identifier: GPL-2.0-or-later
"""Quarantines, spent budget and bindings outlive the daemon, and no fault of the store undoes them."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from faults import (ECHO, METERED, MIB, assert_shut, flood, flood_anew, limited, open_echo, save_all,
                    shifted_clock, spend, wait_saved, wipe_kernel)
from lab import wait_until
from lab.client import echoes, offer
from lab.lab import to_yaml
from lab.policies import DEFAULT
from lab.servers import SINK
from stored import digest_of, edit_store, run_sql

ENDINGS = "stop", "kill", "reboot", "power_cut"


def end(lab, how):
    (lab.daemon.stop if how in ("stop", "reboot") else lab.daemon.kill)()
    if how in ("reboot", "power_cut"):
        wipe_kernel(lab)


def come_back(lab, how):
    """After a reboot, the boot clock starts again."""
    uptime = int(time.clock_gettime(time.CLOCK_BOOTTIME))
    rebooted = how in ("reboot", "power_cut") and os.path.exists("/proc/self/ns/time")
    lab.daemon.start(prefix=["unshare", "--time", f"--boottime=-{uptime - 1}"] if rebooted else ())


@pytest.mark.parametrize("how", ENDINGS)
def test_quarantine_and_release_last(lab, agent, how):
    sink, neighbour = lab.sink(), lab.sandbox("agent-2")
    agent.resolve("sink.example.com")
    lab.egwd("quarantine", "agent-2")
    lab.egwd("release", "agent-2")
    lab.egwd("quarantine", "agent-1", "--reason", "odd upload")
    before = lab.status("agent-1")
    end(lab, how)
    come_back(lab, how)
    assert_shut(lab, agent)
    spend(neighbour, sink, 10)
    after = lab.status("agent-1")
    assert all(after[key] == before[key] for key in ("state", "reason", "by", "since"))


@pytest.mark.parametrize("how, limit", [*((how, "bytes_per_minute") for how in ENDINGS),
                                        ("power_cut", "bytes_per_hour"), ("power_cut", "bytes_total")])
def test_spent_budget_lasts(lab, how, limit):
    sink = lab.sink()
    agent = lab.start(limited(**{limit: MIB}))
    sock = spend(agent, sink, 700_000)
    end(lab, how)
    come_back(lab, how)
    flood_anew(agent)
    if how in ("stop", "kill"):
        assert sink.settled(at_least=750_000) <= MIB
        lab.wait_event("quarantine", sandbox="agent-1", reason_code="egress_budget_exceeded")
    flood(sock)
    assert sink.settled() <= MIB


def test_what_left_while_the_daemon_was_dead_is_charged(lab):
    sink = lab.sink()
    agent = lab.start(limited())
    sock = spend(agent, sink, 100_000)
    sink.connections[0].sock.sendall(b"go on")
    sock.recv(5)
    save_all(lab)
    lab.daemon.kill()
    sock.sendall(bytes(20_000))
    sink.wait_received(120_000)
    for _ in range(2):
        lab.daemon.start()
        assert 120_000 <= lab.status("agent-1")["hosts"][0]["window_bytes"] < 200_000
        lab.daemon.kill()


def test_lost_credit_never_quarantines(lab):
    sink = lab.sink()
    agent = lab.start(limited())
    spend(agent, sink, 100_000)
    for _ in range(3):
        end(lab, "power_cut")
        come_back(lab, "power_cut")
    offer(agent, SINK[4], METERED, bytes(200_000))
    assert sink.settled(at_least=100_000) == 100_000
    assert lab.status("agent-1")["state"] == "active"


def test_spent_connections_last(lab):
    sink = lab.sink()
    agent = lab.start(limited(connections_per_minute=3))
    for _ in range(3):
        spend(agent, sink, 10)
    save_all(lab)
    lab.daemon.kill()
    lab.daemon.start()
    offer(agent, SINK[4], METERED)
    assert sink.settled(at_least=30) == 30


@pytest.mark.parametrize("how", ENDINGS)
def test_bindings_last(lab, agent, how):
    sink = lab.sink()
    agent.resolve("sink.example.com")
    wait_saved(lab, "bindings")
    end(lab, how)
    come_back(lab, how)
    offer(lab.sandbox("agent-2"), SINK[4], METERED, b"no lookup")
    agent.connect(SINK[4], METERED).sendall(b"cached")
    sink.wait_received(6)
    assert [connection.data for connection in sink.connections] == [b"cached"]


def test_static_host_needs_no_lookup(lab, family):
    sink = lab.sink()
    agent = lab.start(limited(), hosts={"sink.example.com": [*SINK.values()]})
    offer(agent, SINK[family], METERED, bytes(8 * MIB))
    assert sink.settled(at_least=MIB / 4) <= MIB
    assert lab.dns.queries() == []
    lab.wait_event("quarantine", sandbox="agent-1", host="sink.example.com")


def test_static_host_allows_nothing(lab):
    lab.start(limited(), hosts={"other.example.com": [*SINK.values()]})
    assert_shut(lab, lab.sandbox())


# The store


@pytest.fixture
def fill_disk(lab):
    """The state is on a small disk of its own. Calling this fills it, and returns the file to delete."""
    lab.state_dir.mkdir()
    lab.control.run("mount", "-n", "-t", "tmpfs", "-o", "size=8m,mode=700", "tmpfs", lab.state_dir)
    filler = Path(f"/proc/{lab.control.pid}/root{lab.state_dir}/filler")

    def fill():
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            file.write(bytes(8 * MIB))
        return filler
    return fill


def refuse_writes(lab, refuse=True):
    """A full disk still takes writes to room that a file already has. This limit takes none."""
    limit = "0:" if refuse else "unlimited:"
    subprocess.run(["prlimit", f"--pid={lab.daemon.pid}", f"--fsize={limit}"], check=True)


def test_full_disk_is_named_and_loses_no_quarantine(lab, fill_disk):
    """The policy goes into the evidence, and is larger than any room that SQLite's log has."""
    agent = lab.start(to_yaml(DEFAULT) + f"#{'.' * 98}\n" * 1300)
    agent.resolve("sink.example.com")
    filler = fill_disk()
    result = lab.egwd("quarantine", "agent-1", check=False)
    assert_shut(lab, agent)
    assert result.returncode == 1 and "not saved" in result.stderr and "room" in result.stderr
    lab.wait_event("store_failed")
    assert lab.status()["counters"]["store_errors"] > 0
    assert lab.sandbox("agent-2").curl("https://allowed.example.com/").stdout.startswith("hello")

    lab.daemon.kill()
    filler.unlink()
    lab.daemon.start()
    assert_shut(lab, agent)
    assert lab.status("agent-1")["state"] == "quarantined"


def test_full_disk_refills_nothing(lab, fill_disk):
    sink = lab.sink()
    agent = lab.start(limited())
    filler = fill_disk()
    flood_anew(agent)
    sink.settled(at_least=1)
    end(lab, "power_cut")
    filler.unlink()
    come_back(lab, "power_cut")
    flood_anew(agent)
    assert sink.settled() <= MIB


def test_full_disk_at_the_start_closes_the_link(lab, fill_disk):
    filler = fill_disk()
    lab.configure()
    result = lab.egwd("run", check=False)
    assert_shut(lab, lab.sandbox())
    assert result.returncode == 1 and "state.db" in result.stderr and "room" in result.stderr
    filler.unlink()
    assert lab.start().curl("https://allowed.example.com/").stdout.startswith("hello")


def test_release_that_cannot_be_saved_does_not_happen(lab):
    lab.configure()
    lab.daemon.start(stdout=subprocess.DEVNULL)
    wait_until(lab.socket.exists, "egwd")
    agent = lab.sandbox()
    agent.resolve("sink.example.com")
    lab.egwd("quarantine", "agent-1")
    refuse_writes(lab)
    result = lab.egwd("release", "agent-1", check=False)
    assert_shut(lab, agent)
    assert result.returncode == 1 and "stays" in result.stderr

    refuse_writes(lab, False)
    wait_until(lambda: not lab.status().get("store_fault"), "the store to recover")
    end(lab, "power_cut")
    come_back(lab, "power_cut")
    assert_shut(lab, agent)


def flip_bit(marker):
    def flip(path):
        data = bytearray(path.read_bytes())
        places = [found.end() - 1 for found in re.finditer(re.escape(marker), data)]
        for place in places:  # all but one are in free space
            data[place] ^= 1
        assert places
        path.write_bytes(data)
    return flip


def overwrite_tables(path):
    path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xa5"))


DAMAGE = {
    "empty": (lambda path: os.truncate(path, 0), "damaged"),
    "cut_short": (lambda path: os.truncate(path, 8192), "damaged"),
    "not_sqlite": (lambda path: path.write_text("state: fine\n" * 1000), "damaged"),
    "overwritten": (overwrite_tables, "damaged"),
    "table_dropped": (lambda path: run_sql(path, "DROP TABLE meters"), "damaged"),
    "senseless_row": (lambda path: edit_store(path, "UPDATE meters SET spent = 'none'"), "no sense"),
    "bit_flipped": (flip_bit(b"bytes_per_minute"), "damaged"),
    "row_gone": (lambda path: run_sql(path, "DELETE FROM meters"), "damaged"),
    "newer": (lambda path: run_sql(path, "PRAGMA user_version = 1000"), "newer"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_unreadable_store_is_refused_and_kept(lab, kind):
    (damage, word), store = DAMAGE[kind], lab.state_dir / "state.db"
    agent = lab.start(limited())
    spend(agent, lab.sink(), 10)
    lab.egwd("quarantine", "agent-1")
    end(lab, "reboot")
    sound = store.read_bytes()
    damage(store)
    damaged = store.read_bytes()
    for command in ["run"], ["release", "agent-1"], ["run"]:
        result = lab.egwd(*command, check=False)
        assert_shut(lab, *lab.sandboxes.values())
        assert result.returncode == 1 and all(part in result.stderr for part in (str(store), word, "fix:"))
    assert store.read_bytes() == damaged

    store.write_bytes(sound)
    lab.daemon.start()
    assert [entry["state"] for entry in lab.status()["sandboxes"]] == ["quarantined", "active"]


def test_any_silent_change_is_noticed(lab):
    agent, store = lab.start(limited()), lab.state_dir / "state.db"
    spend(agent, lab.sink(), 900_000)
    for _ in range(10):  # more evidence than is kept
        lab.egwd("quarantine", "agent-2")
        lab.egwd("release", "agent-2")
    end(lab, "reboot")
    assert run_sql(store, "SELECT count(*) FROM evidence") == [(8,)]
    assert run_sql(store, "SELECT value FROM digest") == [(digest_of(store),)]
    sound = store.read_bytes()
    for change in ("UPDATE meters SET key = key + 100", "UPDATE meters SET lease_open = lease_open + 1",
                   "UPDATE meters SET counted = CAST(counted AS TEXT)", "DELETE FROM facts WHERE key = 'run'",
                   "UPDATE bindings SET expires_ms = expires_ms * 2", "DELETE FROM digest",
                   "INSERT INTO attachments VALUES ('a', 'b')", "DELETE FROM evidence WHERE key = 9",
                   "DROP INDEX evidence_by_name", "PRAGMA user_version = 1",
                   "CREATE TRIGGER forget AFTER INSERT ON meters BEGIN DELETE FROM meters; END"):
        run_sql(store, change)
        for command in ["run"], ["report", "agent-2"]:
            result = lab.egwd(*command, check=False)
            assert result.returncode == 1 and "damaged" in result.stderr, change
        store.write_bytes(sound)
    run_sql(store, "VACUUM")
    lab.daemon.start()


def test_blind_close_uses_what_is_left_of_the_store(lab, agent):
    end(lab, "reboot")
    run_sql(lab.state_dir / "state.db", "DELETE FROM sandboxes")
    lab.configure(resolvers="none")
    assert lab.egwd("close", check=False).returncode == 2
    assert_shut(lab, agent)


def test_deleted_store_releases_nobody(lab, agent):
    lab.egwd("quarantine", "agent-1")
    lab.daemon.stop()
    (lab.state_dir / "state.db").unlink()
    lab.daemon.start()
    capture = lab.capture()
    agent.curl("https://allowed.example.com/", check=False)
    assert capture.packets() == [] and lab.status("agent-1")["state"] == "quarantined"


def test_damaged_log_releases_nobody(lab, agent):
    """SQLite takes a damaged write-ahead log for an empty one, and says nothing."""
    agent.resolve("sink.example.com")
    lab.egwd("quarantine", "agent-1")
    end(lab, "power_cut")
    (lab.state_dir / "state.db-wal").write_bytes(b"\xa5" * 8192)
    come_back(lab, "power_cut")
    assert_shut(lab, agent)
    assert lab.status("agent-1")["state"] == "quarantined"


@pytest.mark.parametrize("how", ["kill", "power_cut"])
def test_damaged_log_refills_nothing(lab, how):
    sink = lab.sink()
    agent = lab.start(limited())
    spend(agent, sink, 900_000)
    end(lab, how)
    (lab.state_dir / "state.db-wal").write_bytes(b"\xa5" * 8192)
    lab.daemon.start()
    flood_anew(agent)
    assert sink.settled() <= MIB


def test_flipped_bit_in_the_log_refills_nothing(lab):
    """SQLite then uses the part of the log that comes before the bit, and says nothing."""
    spend(lab.start(limited()), lab.sink(), 900_000)
    save_all(lab)
    end(lab, "power_cut")
    files = {path: path.read_bytes() for path in lab.state_dir.iterdir()}
    log = lab.state_dir / "state.db-wal"
    for place in range(10, min(len(files[log]), 100_000), 4120):  # the size of a frame
        for path, data in files.items():
            path.write_bytes(data)
        log.write_bytes(files[log][:place] + bytes([files[log][place] ^ 1]) + files[log][place + 1:])
        try:
            lab.daemon.start()
        except AssertionError as refusal:
            assert "damaged" in str(refusal).splitlines()[-2]
            continue
        assert lab.status("agent-1")["hosts"][0]["window_bytes"] >= 900_000
        lab.daemon.kill()


# The clock


@pytest.mark.unsanitized
@pytest.mark.parametrize("days", [400, -400])
@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_wall_clock_jump_changes_nothing(lab, days, restart):
    sink, jumped, faked = lab.sink(), lab.dir / "jumped", shifted_clock(lab, days)
    lab.configure(limited())
    lab.daemon.start(env=faked)
    agent = lab.sandbox()
    spend(agent, sink, 700_000)
    jumped.touch()
    if restart:
        save_all(lab)
        lab.daemon.kill()
        lab.daemon.start(env=faked)
    offer(agent, SINK[4], METERED, bytes(8 * MIB))
    assert sink.settled(at_least=750_000) <= MIB
    assert abs(lab.wait_event("quarantine")["ts"] - time.time() - days * 86400) < 3600


# A second daemon


@pytest.mark.parametrize("own", [[], ["queue"], ["state_dir", "socket"], ["queue", "state_dir", "socket"]],
                         ids="+".join)
def test_second_daemon_is_refused(lab, own):
    lab.sink(ECHO, echo=True)
    agent = lab.start(limited())
    sock = open_echo(agent)
    lab.egwd("quarantine", "agent-2")
    others = {"queue": 20, "state_dir": str(lab.dir / "other"), "socket": str(lab.dir / "other.sock")}
    config = lab.dir / "second.yaml"
    config.write_text(to_yaml(lab.config | {key: others[key] for key in own}))
    result = lab.control.run(lab.daemon.binary, "run", "--config", config, check=False)
    assert result.returncode == 1 and "already running" in result.stderr
    assert echoes(sock) and open_echo(agent)
    assert lab.status("agent-2")["state"] == "quarantined" and lab.events("rules_restored") == []
