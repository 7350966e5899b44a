# SPDX-License-Identifier: GPL-2.0-or-later
"""What many control nodes ask of etcd. Each is a real `egwd share`, and only their daemons are simulated."""

import json
import math
import os
import selectors
import socket
import time
from pathlib import Path
from typing import Any

from lab import Lab
from lab.etcd import Etcd
from lab.lab import EGWD, to_yaml
from table import Pace, row, verdict

POOL = 1 << 42
BYTES_PER_SECOND = 1 << 20


class Daemon:
    """It answers on share.sock, and while `busy` spends its credit at an even rate."""

    def __init__(self, lab: Lab, etcd: Etcd, number: int) -> None:
        folder = lab.dir / f"control-{number}"
        folder.mkdir()
        (folder / "egwd.yaml").write_text(to_yaml({"socket": str(folder / "control.sock"),
                                                   "etcd": etcd.config(folder.name, number % 3)}))
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(folder / "share.sock"))
        self.listener.listen()
        self.number, self.credit, self.used, self.asked_at = number, 0, 0, time.monotonic()
        self.busy = self.lacked = False
        self.order: dict[str, object] = {}
        self.ordered_at = math.inf
        lab.control.spawn(EGWD, "share", "--config", folder / "egwd.yaml")

    def serve(self) -> None:
        with self.listener.accept()[0] as sock, sock.makefile("rb") as stream:
            answer = json.loads(stream.readline())["pools"].get("research", {})
            self.credit += answer.get("granted", {}).get("payload", 0)
            self.credit -= answer.get("excess", {}).get("payload", 0)
            if not self.order and answer.get("others", {}).get("order", {}).get("quarantine"):
                self.order, self.ordered_at = answer["others"]["order"], time.monotonic()
            wanted = int((time.monotonic() - self.asked_at) * BYTES_PER_SECOND) if self.busy else 0
            spent, self.asked_at = min(wanted, self.credit), time.monotonic()
            self.credit, self.used = self.credit - spent, self.used + spent
            self.lacked |= spent < wanted
            used = {"bytes_per_day": self.used}
            part = {"limits": {"bytes_per_day": POOL}, "used": {"payload": used, "overhead": used},
                    "spent": used, "credit": {"payload": self.credit, "overhead": POOL // 4096},
                    "order": self.order}
            result = {"id": f"{self.number:016x}",
                      "pools": {"research": {"part": part, "charged": {"payload": self.used}}}}
            sock.sendall(json.dumps({"status": 0, "result": result}).encode() + b"\n")


def serve(daemons: list[Daemon], seconds: float) -> None:
    with selectors.DefaultSelector() as selector:
        for daemon in daemons:
            selector.register(daemon.listener, selectors.EVENT_READ, daemon)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for key, _ in selector.select(0.1):
                key.data.serve()


def totals(lab: Lab, etcd: Etcd) -> dict[str, float]:
    ticks = sum(int(field) for pid in etcd.pids()
                for field in Path(f"/proc/{pid}/stat").read_text().split()[13:15])
    link: Any = json.loads(lab.control.run("ip", "-j", "-s", "link", "show", "mgmt0").stdout)
    return {"seconds": time.monotonic(), "transactions": etcd.status()["header"]["revision"],
            "MB sent": link[0]["stats64"]["rx"]["bytes"] / 1e6,
            "% of a core": 100 * ticks / os.sysconf("SC_CLK_TCK")}


def share(pace: Pace) -> None:
    with Lab(sandboxes=0) as lab:
        etcd = Etcd(lab)
        etcd.connect(lab.control)
        daemons = [Daemon(lab, etcd, number) for number in range(max(pace.sandboxes // 100, 2))]
        serve(daemons, 20 * pace.seconds)
        for state in "idle", "all sending":
            for daemon in daemons:
                daemon.busy = state != "idle"
            serve(daemons, 5 * pace.seconds)
            before = totals(lab, etcd)
            serve(daemons, 30 * pace.seconds)
            spent = {name: now - before[name] for name, now in totals(lab, etcd).items()}
            seconds = spent.pop("seconds")
            row(f"etcd's three members with {len(daemons)} control nodes, {state}, each second",
                {name: [amount / seconds] for name, amount in spent.items()})
            short = sum(daemon.lacked or not daemon.credit for daemon in daemons)
            verdict("none runs out of credit", f"{short} did", not short)
        daemons[0].order, daemons[0].ordered_at = {"number": 1, "quarantine": True}, time.monotonic()
        serve(daemons, 4)
        took = max(daemon.ordered_at for daemon in daemons) - daemons[0].ordered_at
        row("An order to quarantine reaches the last of them, s", {"egwd": [took]})
        verdict("within 2", f"{took:.1f}", took < 2)
