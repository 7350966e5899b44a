# SPDX-License-Identifier: GPL-2.0-or-later
"""One sandbox's traffic through egwd, beside plain forwarding and three proxies."""

import contextlib
import functools
import socket
import statistics
import subprocess
import threading
import time
from typing import Mapping

import dns.message
from lab import Host, Lab, budget, policy, servers
from paths import LIMIT, LOAD, NAME, PORT, PROXIES, Sample, Way
from table import Pace, interleave, row, spread, verdict

Ways = Mapping[str, Way]


def run(pace: Pace, ways: Ways, mode: str, threads: int) -> dict[str, list[Sample]]:
    results = interleave(pace, {name: functools.partial(way.load, mode, pace.seconds, threads)
                                for name, way in ways.items()})
    ways["egwd"].lab.daemon.forget_events()
    return results


def ratio(ours: list[Sample], theirs: list[Sample]) -> float:
    """Round by round, since the machine's speed drifts."""
    return statistics.median(one.rate / other.rate for one, other in zip(ours, theirs))


def rates(pace: Pace, ways: Ways) -> dict[str, dict[str, float]]:
    """Returns each way's share of plain forwarding."""
    found = {}
    # Closed connections count towards flows_per_sandbox. A busy sandbox stays at that limit, so start there.
    for way in ways.values():
        way.load("connect", 15 * pace.seconds, 16)
    for measure, mode, threads, unit, of_limit, of_proxy in [
        ("Upload under a budget, Gbit/s", "upload", 1, 1e9 / 8, 0.9, 1),
        ("Download, Gbit/s", "download", 1, 1e9 / 8, 0.9, 1),
        ("64-byte round trips a second, 16 connections", "echo", 16, 1, 0.9, 0),
        ("New connections a second, 16 at once", "connect", 16, 1, 0.65, 1.25),
    ]:
        results = run(pace, ways, mode, threads)
        rate = row(measure, {name: [sample.rate / unit for sample in samples]
                             for name, samples in results.items()})
        found[measure.split(",")[0]] = {name: ratio(samples, results[LIMIT])
                                        for name, samples in results.items()}
        to_limit, to_proxy = (ratio(results["egwd"], results[peer])
                              for peer in (LIMIT, max(PROXIES, key=rate.__getitem__)))
        enough = mode == "download" and rate["egwd"] >= 10
        verdict(f"{of_limit} of forwarding" + (" or 10 Gbit/s" if mode == "download" else "")
                + (f", {of_proxy} of the best proxy" if of_proxy else ""),
                f"{to_limit:.3f}, {to_proxy:.2f}", (enough or to_limit >= of_limit) and to_proxy >= of_proxy)
    cpu = row("The same: CPU time for each, client and server included, µs",
              {name: [sample.cpu for sample in samples] for name, samples in results.items()})
    to_proxy = cpu["egwd"] / min(cpu[name] for name in PROXIES)
    verdict("less than the best proxy", f"{to_proxy:.2f}", to_proxy < 1)
    return found


def latencies(pace: Pace, ways: Ways) -> None:
    results = run(pace, ways, "connect", 1)
    for field in "p50", "p99":
        took = row(f"New connection and first answer, {field}, µs",
                   {name: [getattr(one, field) for one in samples] for name, samples in results.items()})
        added, by_proxy = took["egwd"] - took[LIMIT], min(took[name] for name in PROXIES) - took[LIMIT]
        verdict("adds less than the best proxy", f"{added:+.0f} against {by_proxy:+.0f}", added < by_proxy)

    medians = {name: [one.p50 for one in samples] for name, samples in run(pace, ways, "echo", 1).items()}
    took = row("Request on an open connection, p50, µs", medians)
    noise, added = spread(medians[LIMIT]), took["egwd"] - took[LIMIT]
    verdict("within forwarding's spread", f"{added:+.1f} against {noise:.1f}", added <= noise)


def lookup_time(host: Host, resolver: str, seconds: float) -> float:
    query, times, end = dns.message.make_query(NAME, "A").to_wire(), [], time.monotonic() + seconds
    with host.open_socket(kind=socket.SOCK_DGRAM) as sock:
        sock.connect((resolver, 53))
        while (start := time.monotonic()) < end:
            sock.send(query)
            sock.recv(512)
            times.append(time.monotonic() - start)
    return statistics.median(times) * 1e6


def lookups(pace: Pace, ways: Ways) -> None:
    plain, upstream = ways[LIMIT].lab, servers.RESOLVER[4]
    forwarder = plain.control.address[4]
    plain.control.spawn("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
                        "--cache-size=0", f"--server={upstream}", stderr=subprocess.DEVNULL)
    time.sleep(1)
    took = row("DNS lookup, p50, µs", interleave(pace, {
        LIMIT: lambda: lookup_time(plain.sandbox(), upstream, pace.seconds),
        "egwd": lambda: lookup_time(ways["egwd"].lab.sandbox(), upstream, pace.seconds),
        "dnsmasq": lambda: lookup_time(plain.sandbox(), forwarder, pace.seconds)}))
    added, by_peer = took["egwd"] - took[LIMIT], took["dnsmasq"] - took[LIMIT]
    verdict("adds no more than a forwarder", f"{added:+.0f} against {by_peer:+.0f}", added <= by_peer)


def pour(sock: socket.socket, size: int) -> None:
    with contextlib.suppress(OSError):
        sock.sendall(bytes(size))


def overshoot(pace: Pace) -> None:
    limit, beyond = 64 << 20, []
    with Lab() as lab:
        agent, sink = lab.start(policy(f"{NAME}:9000", budget(NAME, bytes_per_minute=limit))), lab.sink()
        for _ in range(pace.rounds):
            before = sink.settled()
            streams = [agent.connect(NAME, 9000) for _ in range(8)]
            senders = [threading.Thread(target=pour, args=[stream, limit]) for stream in streams]
            for sender in senders:
                sender.start()
            for sender in senders:
                sender.join()
            beyond.append(float(max(0, sink.settled() - before - limit)))
            lab.egwd("release", agent.name)
    row("Bytes beyond a 64 MiB budget, 8 streams", {"egwd": beyond})
    verdict("0", f"{max(beyond):.0f}", not any(beyond))


def neighbour(pace: Pace, ways: Ways, flooders_cores: set[int]) -> None:
    def quiet(way: Way) -> float:
        return way.load("connect", pace.seconds, 1).p99

    def flooded(way: Way) -> float:
        flood = way.lab.sandbox("agent-2").spawn(
            "taskset", "--cpu-list", ",".join(map(str, flooders_cores)), LOAD, "flood", servers.SINK[4],
            PORT + 1, pace.seconds * 2500, 1, stdout=subprocess.DEVNULL)
        time.sleep(pace.seconds)
        p99 = quiet(way)
        flood.wait()
        return p99
    took = row("A neighbour's new connection beside a SYN flood, p99, µs", interleave(pace, {
        f"{name} {trial.__name__}": functools.partial(trial, ways[name])
        for name in (LIMIT, "egwd") for trial in (quiet, flooded)}))
    plain, growth = (took[f"{name} flooded"] / took[f"{name} quiet"] for name in (LIMIT, "egwd"))
    verdict("within 3 times", f"{growth:.2f} (forwarding {plain:.2f})", growth <= 3)
