# SPDX-License-Identifier: GPL-2.0-or-later
"""What the tests of crashes, flushes and the store have in common."""

import contextlib
import signal
import sqlite3
import threading
import time
from pathlib import Path

import dns.exception

from lab import UNENFORCED, budget, policy, wait_until
from lab.client import echoes, hello, offer
from lab.host import family_of
from lab.servers import ELSEWHERE, SINK

MIB = 1 << 20
METERED, ECHO = 9000, 9001
STREAM = ("sink.example.com", METERED)
# Time namespaces leave the wall clock alone, and libfaketime also shifts timers on the monotonic clock.
SHIFTED_CLOCK = """
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if ((clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) && access(getenv("JUMPED"), F_OK) == 0)
        now->tv_sec += DAYS * 86400L;
    return result;
}
"""


def limited(**limits):
    """sink.example.com has the budget, and allowed.example.com none."""
    return policy(f"sink.example.com:{METERED},{ECHO}", f"allowed.example.com:443,{ECHO}",
                  budget("sink.example.com", **(limits or {"bytes_per_minute": MIB})))


def spend(agent, sink, size):
    """In small steps, so that nothing is sent twice. Returns the open connection."""
    sock = agent.connect(*STREAM)
    for at in range(0, size, 20_000):
        step = min(20_000, size - at)
        expected = sink.received + step
        sock.sendall(bytes(step))
        sink.wait_received(expected)
    return sock


def flood(sock, size=8 * MIB):
    sock.settimeout(1)
    with contextlib.suppress(OSError):
        sock.sendall(bytes(size))


def flood_anew(agent):
    """Where credit that was lost fills the budget, even the lookup waits."""
    with contextlib.suppress(dns.exception.Timeout):
        agent.resolve(STREAM[0], timeout=2)
    offer(agent, SINK[4], METERED, bytes(8 * MIB))


def open_echo(host, name="sink.example.com", family=4):
    sock = host.connect(name, ECHO, family)
    assert echoes(sock) and echoes(sock)
    return sock


def open_many(agent, port, count):
    [address] = agent.resolve("sink.example.com")
    socks = [agent.connect(address, port) for _ in range(count)]
    assert all(echoes(sock, b"\0" if port == 9000 else hello("sink.example.com")) for sock in socks)
    return socks


def assert_shut(lab, *hosts, targets=(SINK, ELSEWHERE)):
    """No SYN and no datagram of theirs reaches the internet."""
    capture = lab.capture()
    for host in hosts:
        for address in (address for pair in targets for address in pair.values()):
            sock = host.open_socket(family_of(address))
            sock.setblocking(False)
            sock.connect_ex((address, METERED))
            host.connect(address, METERED, udp=True).send(b"secret")
            sock.close()
    time.sleep(0.3)
    assert capture.packets(METERED) == []


@contextlib.contextmanager
def frozen(lab):
    if UNENFORCED:
        yield
        return
    lab.daemon.signal(signal.SIGSTOP)
    wait_until(lambda: Path(f"/proc/{lab.daemon.pid}/stat").read_text().split()[2] == "T", "egwd to stop")
    try:
        yield
    finally:
        lab.daemon.signal(signal.SIGCONT)


@contextlib.contextmanager
def repeating(action, pause, seconds=600):
    """Runs the action over and over in the background. Network errors do not stop it."""
    done, deadline = threading.Event(), time.monotonic() + seconds

    def loop():
        while not done.wait(pause) and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                action()
    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def wipe_kernel(lab):
    """What a reboot does to it."""
    lab.control.run("nft", "flush", "ruleset")
    lab.control.run("conntrack", "-F")


def wait_saved(lab, table, rows=1):
    def has_rows():
        with contextlib.closing(sqlite3.connect(f"file:{lab.state_dir}/state.db?mode=ro", uri=True)) as store:
            return store.execute(f"SELECT count(*) FROM {table}").fetchone()[0] >= rows
    wait_until(has_rows, f"the store to have {table}")


def save_all(lab):
    """A command returns only once the disk is up to date. This one concerns no traffic."""
    lab.status()
    lab.egwd("release", "agent-2")


def shifted_clock(lab, days):
    """An environment in which the date is wrong for as long as the lab has a file called "jumped"."""
    library = lab.dir / "clock.so"
    lab.control.run("cc", "-shared", "-fPIC", f"-DDAYS={days}", "-o", library, "-xc", "-",
                    input=SHIFTED_CLOCK)
    return {"LD_PRELOAD": str(library), "JUMPED": str(lab.dir / "jumped")}
