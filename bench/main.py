# SPDX-License-Identifier: GPL-2.0-or-later
"""Runs the parts of the benchmark that are named, or all. See bench/run.sh."""

import argparse
import contextlib
import functools
import os
import platform
import resource
from pathlib import Path
from typing import Callable

import paths
import scale
import speed
from downloads import downloads
from history import history
from lab import isolate
from share import share
from stalls import stalls
from table import Pace

FULL = Pace(rounds=5, seconds=1, sandboxes=10000, flows=100000, churn_seconds=600, brisk_rounds=45)
QUICK = Pace(rounds=1, seconds=0.05, sandboxes=100, flows=200, churn_seconds=1, brisk_rounds=1)


def draw(rates: dict[str, dict[str, float]], chart: Path) -> None:
    """A bar for each way, as a share of plain forwarding."""
    marks, y = [], 0
    for measure, by_way in rates.items():
        y += 30
        marks.append(f'<text x="10" y="{y}" font-weight="bold">{measure}</text>')
        for name, rate in by_way.items():
            y += 19
            width, colour = 400 * rate / max(by_way.values()), "#0969da" if name == "egwd" else "#afb8c1"
            marks.append(f'<text x="10" y="{y}">{name}</text>'
                         f'<rect x="100" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>'
                         f'<text x="{106 + width:.0f}" y="{y}">{rate:.2f}</text>')
    chart.write_text(f'<svg xmlns="http://www.w3.org/2000/svg" width="560" height="{y + 16}" '
                     'font-family="sans-serif" font-size="13">\n'
                     '<rect width="100%" height="100%" fill="white"/>\n'
                     + "\n".join(marks) + "\n</svg>\n")


def beside_peers(pace: Pace, chart: Path | None) -> None:
    with contextlib.ExitStack() as labs:
        spare_cores = labs.enter_context(paths.one_core())
        ways = {}
        for name, set_up in {paths.LIMIT: paths.forwarding, "egwd": paths.egwd, **paths.PROXIES}.items():
            ways[name] = paths.Way(name, set_up)
            labs.enter_context(ways[name].lab)
            if ways[name].refuses_other_names() == (name == paths.LIMIT):
                raise RuntimeError(f"{name} is not doing its job")
        rates = speed.rates(pace, ways)
        speed.latencies(pace, ways)
        speed.lookups(pace, ways)
        speed.neighbour(pace, ways, spare_cores)
    if chart:
        draw(rates, chart)


def requests(pace: Pace) -> None:
    from request_layer import request_layer  # gRPC starts threads, which must follow isolate()
    request_layer(pace._replace(rounds=pace.brisk_rounds))


def stolen_share(action: Callable[[], None]) -> float:
    """Of the cores' time, how much the hypervisor gave to other guests while `action` ran."""
    def ticks() -> list[int]:
        return [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    before = ticks()
    action()
    spent = [now - then for now, then in zip(ticks(), before)]
    return spent[-1] / max(1, sum(spent))


def main() -> None:
    parts: dict[str, Callable[[Pace], None]] = {
        "peers": lambda pace: beside_peers(pace.brisk(), arguments.chart), "budget": speed.overshoot,
        "downloads": downloads, "requests": requests, "scale": scale.scale, "churn": scale.churn,
        "history": history, "share": share, "stalls": stalls}
    parser = argparse.ArgumentParser("bench/run.sh", description="Measures egwd beside its peers.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; default all")
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the rates, as SVG")
    arguments = parser.parse_args()
    if set(arguments.parts) - set(parts) or os.geteuid():
        parser.error(f"it needs root, and the parts are {', '.join(parts)}")
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    isolate()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release()}\n\n"
          "| Measure | Median ± half the interquartile range | Target | Result | |\n"
          "|---|---|---|---|---|", flush=True)
    stolen = {part: stolen_share(functools.partial(parts[part], QUICK if arguments.quick else FULL))
              for part in arguments.parts or parts}
    print("\nSteal time:", ", ".join(f"{part} {share:.1%}" for part, share in stolen.items()))


main()
