# SPDX-License-Identifier: GPL-2.0-or-later
"""Files vanish under the daemon, the store cannot be used, or many commands come at once."""

import contextlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import time

import pytest

from faults import (ECHO, MIB, assert_shut, flood, flood_anew, frozen, limited, open_echo, save_all, spend,
                    wipe_kernel)
from lab import policy, wait_until
from lab.client import echoes
from lab.daemon import SANITIZER_OPTIONS
from stored import TABLES, digest_of, run_sql


def attach_third(lab, rules=None):
    third = lab.add_sandbox(configured=False)
    lab.egwd("attach", "agent-3", "--node", "box1", *(f"--address={one}" for one in third.address.values()),
             "--policy", lab.write_policy("attached", rules or limited()))
    return third


def put_other_folder(folder, backup):
    folder.rename(folder.with_name("moved"))
    folder.mkdir()
    shutil.copy(backup, folder / "state.db")


LOSSES = {
    "folder_removed": lambda folder, _: shutil.rmtree(folder),
    "folder_replaced": put_other_folder,
    "file_removed": lambda folder, _: (folder / "state.db").unlink(),
    "file_replaced": lambda folder, backup: backup.rename(folder / "state.db"),
    "file_overwritten": lambda folder, backup: shutil.copy(backup, folder / "state.db"),
    "file_emptied": lambda folder, _: os.truncate(folder / "state.db", 0),
    "log_removed": lambda folder, _: (folder / "state.db-wal").unlink(),
    "log_emptied": lambda folder, _: os.truncate(folder / "state.db-wal", 0),
    "rows_deleted": lambda folder, _: run_sql(folder / "state.db", "DELETE FROM meters"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_lost_store_is_written_again(lab, loss):
    sink, store, backup = lab.sink(), lab.state_dir / "state.db", lab.dir / "backup.db"
    agent = lab.start(limited())
    lab.daemon.stop()
    shutil.copy(store, backup)
    lab.daemon.start()
    third = attach_third(lab)
    sock = spend(agent, sink, 700_000)
    spend(third, sink, 10)
    lab.egwd("quarantine", "agent-3")
    facts = run_sql(store, "SELECT key FROM facts ORDER BY key")
    with contextlib.suppress(OSError):  # the daemon may make a new file before rmtree has finished
        LOSSES[loss](lab.state_dir, backup)
    lab.egwd("quarantine", "agent-2", "--reason", "odd upload")
    lab.daemon.kill()
    wipe_kernel(lab)
    assert all(run_sql(store, f"SELECT 1 FROM {table}") for table in TABLES)
    assert run_sql(store, "SELECT value FROM digest") == [(digest_of(store),)]
    assert run_sql(store, "SELECT key FROM facts ORDER BY key") == sorted([*facts, ("closing.agent-2",)])
    assert (lab.state_dir / "state.db.replaced").exists() == loss.endswith("replaced")
    lab.daemon.start()
    assert_shut(lab, lab.sandbox("agent-2"), third)
    assert lab.status("agent-2")["reason"] == "odd upload" and lab.status("agent-3")["attached"]
    assert lab.egwd("report", "agent-2").stdout
    if loss not in ("file_overwritten", "file_emptied"):
        assert lab.egwd("report", "agent-3").stdout
    flood(sock)
    flood_anew(agent)
    assert sink.settled() <= MIB


def test_idle_daemon_notices_and_locks_the_new_folder(lab, agent):
    lab.egwd("quarantine", "agent-1")
    lab.state_dir.rename(lab.dir / "moved")
    wait_until((lab.state_dir / "state.db").exists, "a new store")
    assert lab.control.run("flock", "--nonblock", lab.state_dir, "true", check=False).returncode == 1
    lab.daemon.kill()
    wipe_kernel(lab)
    lab.daemon.start()
    assert_shut(lab, agent)


def test_readers_cause_no_rewrite(lab, agent):
    for turn in range(2):
        lab.egwd("quarantine", "agent-1")
        lab.egwd("report", "agent-1")
        run_sql(lab.state_dir / "state.db", f"VACUUM INTO '{lab.dir}/backup-{turn}.db'")
        lab.egwd("release", "agent-1")
    lab.daemon.stop()
    assert "writing it again" not in lab.daemon.stderr


def test_what_cannot_be_written_again_is_not_acknowledged(lab, agent):
    lab.state_dir.rename(lab.dir / "moved")
    lab.state_dir.write_text("in the way")
    result = lab.egwd("quarantine", "agent-1", check=False)
    assert_shut(lab, agent)
    assert result.returncode == 1 and "not saved" in result.stderr and "Not a directory" in result.stderr
    lab.state_dir.unlink()
    lab.wait_event("store_recovered")
    save_all(lab)
    lab.daemon.kill()
    wipe_kernel(lab)
    lab.daemon.start()
    assert_shut(lab, agent)


# The sockets


def answers(path):
    with socket.socket(socket.AF_UNIX) as sock, contextlib.suppress(OSError):
        sock.connect(str(path))
        sock.sendall(b'{"command":"status"}\n')
        return "status" in json.loads(sock.makefile().readline())


def put_dead_socket(folder):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind(str(folder / "dead"))
    (folder / "dead").rename(folder / "control.sock")


@pytest.mark.parametrize("slip", [lambda folder: [path.unlink() for path in [*folder.iterdir()]],
                                  lambda folder: folder.rename(folder.with_name("moved")), put_dead_socket],
                         ids=["removed", "folder_gone", "replaced"])
def test_sockets_come_back(lab, slip):
    folder = lab.dir / "run"
    agent = lab.start(socket=str(folder / "control.sock"))
    modes = {path: path.stat().st_mode for path in folder.iterdir()}
    slip(folder)
    assert "in its place" not in lab.egwd("quarantine", "agent-1").stderr
    assert_shut(lab, agent)
    wait_until(lambda: all(map(answers, modes)), "the sockets")
    assert len(modes) > 3 and modes == {path: path.stat().st_mode for path in folder.iterdir()}


def test_file_in_the_place_of_the_socket_is_left_alone(lab, agent):
    (lab.dir / "notes").write_text("mine")
    (lab.dir / "notes").rename(lab.socket)
    wait_until(lambda: "cannot listen on" in lab.daemon.stderr, "a warning")
    assert lab.socket.read_text() == "mine"
    lab.socket.unlink()
    wait_until(lambda: answers(lab.socket), "the socket")


def test_daemon_stops_for_a_folder_that_only_systemd_can_make(lab):
    folder = lab.dir / "run/egwd"
    lab.configure(socket=str(folder / "control.sock"))
    lab.daemon.start(env={"RUNTIME_DIRECTORY": str(folder)})
    lab.control.run("mount", "-n", "-t", "tmpfs", "-o", "ro", "tmpfs", folder.parent)
    assert lab.daemon.wait() == 0 and "systemd makes it again" in lab.daemon.stderr


# With the daemon down


def make_read_only(lab):
    lab.control.run("mount", "-n", "-o", "remount,ro", lab.state_dir)


def in_state_dir(script):
    return lambda lab: lab.control.run("sh", "-c", f"cd {lab.state_dir}; {script}; true")


UNUSABLE = {
    "damaged": (in_state_dir("echo fine > state.db"), "damaged"),
    "full": (in_state_dir("head -c 8M /dev/zero > filler"), "room"),
    "read_only": (make_read_only, "Read-only file system"),
}


@pytest.fixture
def own_disk(lab):
    lab.state_dir.mkdir()
    lab.control.run("mount", "-n", "-t", "tmpfs", "-o", "size=8m,mode=700", "tmpfs", lab.state_dir)


@pytest.mark.parametrize("fault", UNUSABLE)
@pytest.mark.parametrize("command, name", [("quarantine", "agent-1"), ("quarantine", "agent-3"),
                                           ("cut", "box1"), ("cut", "shared")])
def test_containment_reaches_the_kernel_without_the_store(lab, own_disk, fault, command, name):
    (spoil, cause), shared = UNUSABLE[fault], name == "shared"
    sink = lab.sink(ECHO, echo=True)
    lab.start(limited(), nodes={"box1": {"shared": shared}})
    attach_third(lab)
    socks = {name: open_echo(host) for name, host in lab.sandboxes.items()}
    lab.daemon.stop()
    spoil(lab)
    result = lab.egwd(command, "box1" if shared else name, check=False)
    before = sink.received
    for sock in socks.values() if command == "cut" else [socks[name]]:
        flood(sock, 100)
    assert sink.settled() == before
    assert result.returncode == 1 and "not saved" in result.stderr and cause in result.stderr
    assert command == "cut" or echoes(socks["agent-2"])


def test_unsaved_containment_adds_to_the_rest_and_is_saved_later(lab, agent):
    store = lab.state_dir / "state.db"
    third = attach_third(lab)
    lab.egwd("quarantine", "agent-3")
    lab.daemon.stop()
    sound = store.read_bytes()
    store.write_text("fine")
    for command in ("quarantine", "agent-1"), ("release", "agent-1"), ("quarantine", "nobody"):
        assert lab.egwd(*command, check=False).returncode == 1
    held = lab.control.run("nft", "list", "set", "inet", "egwd", "quarantined4").stdout
    assert agent.address[4] in held and third.address[4] in held and store.read_text() == "fine"
    store.write_bytes(sound)
    lab.daemon.start()
    assert_shut(lab, agent, third)


@pytest.mark.parametrize("holding", ["a_store", "nothing", "no_parent"])
def test_read_only_disk_is_named(lab, own_disk, holding):
    lab.configure(state_dir=str(lab.state_dir / "a/b" if holding == "no_parent" else lab.state_dir))
    if holding == "a_store":
        lab.daemon.start()
        lab.egwd("quarantine", "agent-2")
        lab.daemon.stop()
    make_read_only(lab)
    for command in ["run"], ["close"], ["quarantine", "agent-1"], ["release", "agent-1"]:
        wipe_kernel(lab)
        result = lab.egwd(*command, check=False)
        assert_shut(lab, lab.sandbox())
        assert result.returncode == 1 and "Read-only file system" in result.stderr, command
    if holding == "a_store":
        assert "still in force" in lab.egwd("report", "agent-2").stdout
        wipe_kernel(lab)
        lab.configure(resolvers="none")
        lab.egwd("close", check=False)
        assert_shut(lab, lab.sandbox())


def test_disk_with_no_room_for_another_file_is_named(lab, own_disk, agent):
    lab.daemon.stop()
    lab.control.run("sh", "-c", f"rm {lab.state_dir}/history.db*")
    lab.control.run("mount", "-n", "-o", "remount,nr_inodes=2", lab.state_dir)
    assert "No space left" in lab.egwd("run", check=False).stderr


def pile_up(lab, set_off):
    """The requests all arrive while one commit is slow."""
    with contextlib.closing(sqlite3.connect(lab.state_dir / "state.db")) as store:
        store.execute("BEGIN IMMEDIATE")
        with frozen(lab):
            set_off()
            time.sleep(2)
        time.sleep(3)  # the daemon waits for 5


@pytest.mark.unsanitized
@pytest.mark.parametrize("daemon", ["up", "down", "starting"])
def test_many_commands_wait_their_turn(lab, daemon):
    names, rules = [f"box-{n}" for n in range(200)], lab.write_policy("none", policy()).name
    lab.start(sandboxes={name: {"node": "box1", "addresses": [f"2001:db8:1::1:{n}"], "policy": rules}
                         for n, name in enumerate(names)})
    if daemon != "up":
        lab.daemon.stop()
    script = 'for name; do (read _; exec "$0" quarantine --config "$CONFIG" "$name") <&3 & done; echo; wait'
    burst = lab.control.spawn("sh", "-c", f"exec 3<&0; {script}", lab.daemon.binary, *names,
                              env=SANITIZER_OPTIONS | {"CONFIG": str(lab.config_file)}, stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, text=True)
    burst.stdout.readline()
    if daemon == "up":
        pile_up(lab, burst.stdin.close)
    burst.stdin.close()
    said = [burst.stdout.readline()]
    if daemon == "starting":
        lab.daemon.start()
    said += burst.stdout.readlines()
    assert set(said) == {f"{n} is quarantined\n" for n in names}
    lab.daemon.kill()
    wipe_kernel(lab)
    lab.daemon.start()
    assert sum(entry["state"] == "quarantined" for entry in lab.status()["sandboxes"]) == 200
