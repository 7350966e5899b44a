# SPDX-License-Identifier: GPL-2.0-or-later
"""Many sandboxes with a long history: what writing it costs a verdict, and how fast it is read."""

import contextlib
import functools
import json
import socket
import sqlite3
import time

from lab import Lab, servers
from paths import NAME, PORT, Way
from scale import FIRST, crowd, longest_wait_ms, timed, wait_during
from table import Pace, interleave, row, verdict

IPV6_FREEBIND = 78
# Seconds in a step, and how many steps are filled in.
PAST = {60: 120, 3600: 7 * 24, 86400: 90}


def fill(lab: Lab, sandboxes: int) -> None:
    """As if every sandbox had used one host without a pause."""
    now = int(time.time())
    with contextlib.closing(sqlite3.connect(lab.state_dir / "history.db")) as history, history:
        history.executemany("INSERT OR IGNORE INTO sandboxes VALUES (NULL, ?, '', ?)",
                            [(f"s{number}", now // 86400) for number in range(sandboxes)])
        host = history.execute("SELECT min(id) FROM hosts").fetchone()[0]
        for level, host_id in enumerate([0, 0, host]):
            source = "id, ?, ?, 1000, 1, 0 FROM sandboxes ORDER BY id" if level else "0, ?, ?, 1000, 1, 0"
            history.executemany(f"INSERT OR IGNORE INTO usage SELECT ?, ?, ?, {source}",
                                [(level, step, (now // step - age) * step, host_id, 100000 * step)
                                 for step, count in PAST.items() for age in range(count, 0, -1)])


def refuse_each(lab: Lab, sandboxes: int) -> None:
    """A refusal is a count and an event for the history, and gives the daemon nothing else to do later."""
    with lab.sandbox("agent-2").open_socket(socket.AF_INET6, socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.IPPROTO_IPV6, IPV6_FREEBIND, 1)
        for number in range(sandboxes):
            source = socket.inet_pton(socket.AF_INET6, f"{FIRST[:-1]}{number:x}") + bytes(4)
            sock.sendmsg([b"?"], [(socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, source)], 0,
                         (servers.SINK[6], PORT))
            if number % 100 == 99 or number == sandboxes - 1:
                lab.sandbox().query(NAME)  # its answer shows that the queue is empty


def history(pace: Pace) -> None:
    way = Way(f"{pace.sandboxes:,} sandboxes", functools.partial(crowd, pace.sandboxes))
    with way.lab as lab:
        lab.daemon.stop()
        fill(lab, pace.sandboxes)
        lab.daemon.start()
        size = (lab.state_dir / "history.db").stat().st_size >> 20

        def wait_while_writing() -> float:
            """The daemon holds the counts for five seconds, unless somebody asks."""
            refuse_each(lab, pace.sandboxes)
            return wait_during(way, "usage", "s1")

        title = f"With {way.name} and {size} MiB of history: longest wait for a lookup, ms"
        waits = row(title, interleave(pace, {
            "while a count for each is written": wait_while_writing,
            "during usage": lambda: wait_during(way, "usage", "--since", "90d"),
            "at rest": lambda: longest_wait_ms(way, lambda: time.sleep(pace.seconds))}))
        verdict("verdicts go on: under 50", f"{max(waits.values()):.0f}", max(waits.values()) < 50)

        listed = json.loads(lab.egwd("usage", "--json").stdout)["sandboxes"]
        if sum(entry["refusals"] > 0 for entry in listed) < pace.sandboxes:
            raise RuntimeError("the history lacks some of the sandboxes")
        questions = {"all, 1 day": ["--since", "1d"], "all, 7 days": ["--since", "7d"],
                     "all, 90 days": ["--since", "90d"], "one, 90 days": ["s1", "--since", "90d"]}
        took = row("The same: `egwd usage`, ms", interleave(pace, {
            name: functools.partial(timed, functools.partial(lab.egwd, "usage", *arguments))
            for name, arguments in questions.items()}))
        verdict("under 1,000", f"{max(took.values()):.0f}", max(took.values()) < 1000)
