# SPDX-License-Identifier: GPL-2.0-or-later
"""Many sandboxes, many flows, and a long time."""

import contextlib
import functools
import itertools
import os
import re
import select
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path
from typing import Any, Callable

import dns.message
from lab import Lab, budget, policy, servers, wait_until
from lab.packets import SO_TIMESTAMP
from paths import LOAD, NAME, POLICY, PORT, Way, egwd
from table import Pace, interleave, row, verdict

FIRST = "2001:db8:1::1:0"
LONGEST_MS = 25


def crowd(count: int, lab: Lab) -> None:
    """They are addresses of agent-2's namespace."""
    lab.node.ip(f"route add {FIRST}/112 via {lab.sandbox('agent-2').address[6]} dev agent-2")
    lab.sandbox("agent-2").ip(f"route add local {FIRST}/112 dev lo")
    lab.daemon.keep_sockets()
    lab.start(POLICY, hosts={NAME: [servers.SINK[6]]}, sandboxes={
        f"s{number}": {"node": "box1", "addresses": [f"{FIRST[:-1]}{number:x}"], "policy": "agent-1.yaml"}
        for number in range(count)})


def resident_mib(lab: Lab) -> float:
    """Of the daemon and all that it has started, with what they share counted once."""
    pids, kib = [lab.daemon.pid], 0
    for pid in pids:
        pids += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        kib += int(re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[0])
    return kib / 1024


def cpu_seconds(lab: Lab) -> float:
    fields = Path(f"/proc/{lab.daemon.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def timed(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return (time.monotonic() - start) * 1000


def start_ms(way: Way) -> float:
    way.lab.daemon.stop()
    way.lab.daemon.forget_events()  # or start() would read them all, on the clock
    began = time.time()
    way.lab.daemon.start()
    return float(way.lab.events("ready")[-1]["ts"] - began) * 1000


def longest_wait_ms(way: Way, action: Callable[[], object], neighbour: str = "agent-1") -> float:
    """For a lookup that is asked again on its answer, or else after 10 ms, while `action` runs.

    The kernel gives the time of each answer, so this program's own pauses do not count.
    """
    query, done = dns.message.make_query(NAME, "A").to_wire()[2:], threading.Event()
    unanswered: dict[bytes, float] = {}  # by id, the oldest first
    waits = [0.0]

    def take_answer() -> None:
        number, [(_, _, stamp)], *_ = sock.recvmsg(2, 64)
        seconds, microseconds = struct.unpack("ll", stamp)
        while number in unanswered:  # any earlier one is lost, and has waited until now
            waits.append(seconds + microseconds / 1e6 - unanswered.pop(next(iter(unanswered))))

    def ask() -> None:
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(range(1 << 16))):
            unanswered[number.to_bytes(2, "big")] = time.time()
            sock.send(number.to_bytes(2, "big") + query)
            with contextlib.suppress(TimeoutError):
                while unanswered:
                    take_answer()

    with way.lab.sandbox(neighbour).open_socket(kind=socket.SOCK_DGRAM) as sock:
        sock.connect((servers.RESOLVER[4], 53))
        sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        sock.settimeout(0.01)
        asker = threading.Thread(target=ask, daemon=True)
        asker.start()
        action()
        done.set()
        asker.join()
    return max(*waits, time.time() - min(unanswered.values(), default=time.time())) * 1000


def wait_during(way: Way, command: str, *arguments: str) -> float:
    argv = way.lab.daemon.binary, command, "--config", way.lab.config_file, *arguments
    return longest_wait_ms(way, lambda: way.lab.control.spawn(*argv, stdout=subprocess.DEVNULL).wait(600))


def lost_in_restart(way: Way) -> float:
    """A lookup and a connection begin every 20 ms. The node drops a SYN that is sent again."""
    agent, done = way.lab.sandbox(), threading.Event()
    begun: list[tuple[socket.socket, socket.socket]] = []
    way.lab.node.nft("""table ip once { set seen { type inet_service; flags dynamic; }
        chain forward { type filter hook forward priority 0
            tcp flags == syn tcp sport @seen drop; tcp flags == syn add @seen { tcp sport }; }; }""")

    def send() -> None:
        while not done.wait(0.02) and len(begun) < 1000:
            query, stream = agent.connect(servers.RESOLVER[4], 53, udp=True), agent.open_socket()
            query.send(dns.message.make_query(NAME, "A").to_wire())
            stream.setblocking(False)
            stream.connect_ex((servers.SINK[4], PORT))
            begun.append((query, stream))
    sender = threading.Thread(target=send)
    sender.start()
    time.sleep(0.1)
    way.lab.daemon.restart()
    done.set()
    sender.join()
    time.sleep(0.5)
    poller = select.poll()
    for query, stream in begun:
        poller.register(query, select.POLLIN)
        poller.register(stream, select.POLLOUT)
    answered = sum(events in (select.POLLIN, select.POLLOUT) for _, events in poller.poll(0))
    for sock in itertools.chain(*begun):
        sock.close()
    way.lab.node.nft("delete table ip once")
    return 2 * len(begun) - answered


def upheavals(pace: Pace, many: Way) -> None:
    """The reload has to take back every lease, and to look through conntrack for the new address."""
    lab = many.lab

    def restart_ms() -> float:
        lab.daemon.forget_events()
        return longest_wait_ms(many, lab.daemon.restart)

    def lower(turn: int) -> float:
        lab.configure(policy(f"{NAME}:{PORT}", budget(NAME, bytes_per_minute=f"{1024 >> turn}MiB")),
                      sandboxes={f"new{turn}": {"node": "box1", "addresses": [f"2001:db8:1::2:{turn}"],
                                                "policy": "agent-1.yaml"}})
        return wait_during(many, "reload")

    def attach(turn: int) -> float:
        return wait_during(many, "attach", f"guest{turn}", "--node", "box1", "--policy", "anthropic",
                           "--address", f"2001:db8:1::3:{turn}")

    def quarantine(turn: int) -> float:
        return wait_during(many, "quarantine", f"s{turn}")

    waits = [(lower(turn), attach(turn), quarantine(turn)) for turn in range(pace.rounds)]
    for during, each in zip(["a reload that lowers every budget and adds a sandbox", "an attach",
                             "a quarantine"], zip(*waits)):
        wait = row(f"The same: longest wait during {during}, ms", {"egwd": each})["egwd"]
        verdict(f"at most {LONGEST_MS}", f"{wait:.0f}, and {max(each):.0f} at worst", wait <= LONGEST_MS)
    lost = [lost_in_restart(many) for _ in range(pace.rounds)]
    row("The same: a restart", {"SYNs and lookups lost": lost,
                                "longest wait in ms": [restart_ms() for _ in range(pace.rounds)]})
    verdict("none lost", f"{sum(lost):.0f}", not any(lost))


def operations(pace: Pace, few: Way, many: Way) -> None:
    actions: dict[str, Callable[[Way], float]] = {
        "Start": start_ms,
        "Reload": lambda way: timed(lambda: way.lab.egwd("reload")),
        "Status": lambda way: timed(lambda: way.lab.egwd("status", "--json"))}
    for name, action in actions.items():
        took = row(f"{name}, ms", interleave(pace, {way.name: functools.partial(action, way)
                                                    for way in (few, many)}))
        verdict("at most 10 times", f"{took[many.name] / took[few.name]:.1f}",
                took[many.name] <= 10 * took[few.name])


def hold_flows(way: Way, count: int, sources: int, first: str = FIRST) -> "subprocess.Popen[Any]":
    """They stay open until the process is killed."""
    holder = way.spawn("hold", 3600 * 1000, count, first, sources, family=6, host=way.lab.sandbox("agent-2"))
    if not holder.stdout or not holder.stdout.readline():
        raise RuntimeError(f"the flows did not open:\n{way.lab.daemon.stderr}")
    return holder


def full_house(pace: Pace, many: Way) -> None:
    alone = Way("one", egwd)
    with alone.lab:
        # In parts, to stay within a usual limit on open files.
        part = min(pace.flows, 10000)
        for _ in range(pace.flows // part):
            many.lab.internet.spawn(LOAD, "serve", servers.SINK[6], PORT)
        for _ in range(pace.flows // part):
            hold_flows(many, part, pace.sandboxes)
        size = f"{pace.sandboxes:,} sandboxes and {pace.flows:,} flows"
        waits = row(f"With {size}: longest wait for a lookup, ms", interleave(pace, {
            "during a reload": lambda: wait_during(many, "reload"),
            "during status": lambda: wait_during(many, "status", "--json")}))
        verdict(f"at most {LONGEST_MS}", f"{max(waits.values()):.0f}", max(waits.values()) <= LONGEST_MS)
        time.sleep(3 * pace.seconds)
        before = cpu_seconds(many.lab)
        time.sleep(60 * pace.seconds)
        idle = (cpu_seconds(many.lab) - before) / (60 * pace.seconds) * 100
        row("The same: idle, % of a core", {"egwd": [idle]})
        verdict("under 2", f"{idle:.1f}", idle < 2)
        cost = row("The same: µs for each new connection", interleave(pace.brisk(), {
            "one sandbox": lambda: 1e6 / alone.load("connect", pace.brisk().seconds, 16).rate,
            "all": lambda: 1e6 / many.load("connect", pace.brisk().seconds, 16).rate}))
        verdict("within 1.2 times", f"{cost['all'] / cost['one sandbox']:.2f}",
                cost["all"] <= 1.2 * cost["one sandbox"])
    memory = row("The same: memory of all egwd's processes, MiB", {"egwd": [resident_mib(many.lab)]})["egwd"]
    verdict("under 128", f"{memory:.0f}", memory < 128)


def scale(pace: Pace) -> None:
    few, many = (Way(f"{count:,} sandboxes", functools.partial(crowd, count))
                 for count in (pace.sandboxes // 10, pace.sandboxes))
    with many.lab:
        with few.lab:
            operations(pace, few, many)
        full_house(pace, many)
        upheavals(pace, many)


def churn(pace: Pace) -> None:
    """Connections without pause, while a sandbox is attached, used, quarantined, released and detached."""
    way = Way("churn", egwd)
    with way.lab as lab:
        guest = lab.add_sandbox(configured=False)
        memory: list[float] = []
        objects: list[float] = []
        end = time.monotonic() + pace.churn_seconds
        while time.monotonic() < end or len(memory) < 4:
            lab.egwd("attach", "guest", "--node", "box1", "--address", guest.address[4],
                     "--policy", lab.dir / "agent-1.yaml")
            wait_until(lambda: guest.resolve(NAME, 4))
            way.spawn("connect", 20, 2, host=guest).wait()
            for command in "quarantine", "release", "detach":
                lab.egwd(command, "guest")
            way.load("connect", pace.seconds, 4)
            lab.daemon.forget_events()
            memory.append(resident_mib(lab))
            objects.append(float(len(re.findall(r"^\s*(counter|quota) \S+ {", lab.ruleset(), re.M))
                                 + lab.status()["counters"]["conntrack_count"]))
    for measure, values in ("memory, MiB", memory), ("conntrack entries and nftables objects", objects):
        quarter = len(values) // 4
        level = row(f"{pace.churn_seconds} s of churn: {measure}",
                    {"second quarter": values[quarter:2 * quarter], "last quarter": values[-quarter:]})
        growth = level["last quarter"] / level["second quarter"]
        verdict("levels off: within 1.05 times", f"{growth:.2f}", growth <= 1.05)
