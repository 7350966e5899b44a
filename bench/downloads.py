# SPDX-License-Identifier: GPL-2.0-or-later
"""What thinning ACKs costs a download, with delay and with loss."""

import contextlib
import functools
import os
import subprocess
from typing import Callable, Mapping

from lab import Lab, budget, policy, servers
from lab.lab import CONTROL_WAN
from paths import LIMIT, NAME, PORT, Way, forwarding
from speed import ratio
from table import Pace, interleave, row, verdict

DEFAULT, TIGHT = "default budget", "1 MiB a minute"
SET_UPS: dict[str, Callable[[Lab], object]] = {
    LIMIT: forwarding,
    DEFAULT: lambda lab: lab.start(policy(f"{NAME}:{PORT}")),
    TIGHT: lambda lab: lab.start(policy(f"{NAME}:{PORT}", budget(NAME, bytes_per_minute="1MiB"))),
}
# wirefilter's options, for each direction.
PATHS: dict[str, list[str]] = {"no delay": [], "20 ms": ["--delay", "10"],
                               "20 ms and 1% loss": ["--delay", "10", "--loss", "1"]}
NEAR, FAR = "198.51.100.249", "198.51.100.250"


def lengthen(lab: Lab, options: list[str]) -> None:
    """Sends the server's traffic over a second link: two taps, with a wirefilter each way between them."""
    pipes = [os.pipe() for _ in range(4)]
    for index, (host, address) in enumerate([(lab.control, NEAR), (lab.internet, FAR)]):
        host.ip("tuntap add dev far mode tap", f"addr add {address}/30 dev far",
                "link set far txqueuelen 4096 up")
        host.spawn("vde_plug", "tap://far", stdin=pipes[2 * index - 1][0], stdout=pipes[2 * index][1])
        host.spawn("wirefilter", *options, stdin=pipes[2 * index][0], stdout=pipes[2 * index + 1][1],
                   stderr=subprocess.DEVNULL)
    for pipe in pipes:
        os.close(pipe[0])
        os.close(pipe[1])
    lab.control.ip(f"route add {servers.SINK[4]} via {FAR}")


def compare(pace: Pace, ways: Mapping[str, Way], measure: str, is_far: bool) -> None:
    results = interleave(pace, {name: functools.partial(way.load, "download", 4 * pace.seconds, 1)
                                for name, way in ways.items()})
    rates = row(f"Download, {measure}, Mbit/s",
                {name: [sample.rate * 8 / 1e6 for sample in samples] for name, samples in results.items()})
    default, tight = (ratio(results[name], results[LIMIT]) for name in (DEFAULT, TIGHT))
    verdict("0.8 of forwarding by default" if is_far else "1 Gbit/s under 1 MiB a minute",
            f"{default:.2f}, {tight:.2f}", default >= 0.8 if is_far else rates[TIGHT] >= 1000)


def downloads(pace: Pace) -> None:
    for path, options in PATHS.items():
        with contextlib.ExitStack() as labs:
            ways = {name: Way(name, set_up) for name, set_up in SET_UPS.items()}
            for way in ways.values():
                labs.enter_context(way.lab)
                if options:
                    lengthen(way.lab, options)
            gateway = NEAR if options else CONTROL_WAN[4]
            for algorithm in "bbr", "cubic":
                for way in ways.values():
                    way.lab.internet.ip(f"route replace 192.0.2.0/24 via {gateway} congctl {algorithm}")
                # What a window gives at once is used up first.
                ways[TIGHT].load("download", 4 * pace.seconds, 1)
                compare(pace, ways, f"{path}, {algorithm.upper()}", bool(options))
