# SPDX-License-Identifier: GPL-2.0-or-later
"""What deploy/rehearse.sh runs: egwd's main promises, checked with curl in one lab."""

import math
import os
import shlex
import subprocess
import sys
from typing import Callable

import yaml

from . import ROOT, Lab, isolate, policy
from .client import offer, seconds_to_fail
from .lab import EGWD
from .middleware import Middleware, grpc
from .servers import ELSEWHERE, HTTPBIN, SINK, WEB

MIB = 1 << 20
Outcome = tuple[bool, str]  # passed, and what was seen

BANNER = """
The lab is up, and this shell is on its control node. Things to try:

  agent-1 curl https://httpbin.org/get            allowed
  agent-1 curl https://elsewhere.example.com/     refused
  agent-1 upload                                  posts 64 KiB at a time until the budget is spent
  egwd status
  egwd report agent-1
  egwd release agent-1
  box1 curl http://203.0.113.12/                  trips the wire; "egwd restore box1" reconnects
  events                                          the last events; "events -f" follows them
  nft list ruleset
  vi agent-1.yaml && egwd reload

agent-1, agent-2, box1 and internet each run a command on that host. "exit" removes everything.
"""

UPLOAD = """for n in $(seq 20); do
    printf 'POST %s: ' "$n"
    head -c 65536 /dev/zero | curl -sS --max-time 10 --data-binary @- https://httpbin.org/post || exit
done"""


class Rehearsal:
    """Each check builds on the state that the ones before it left."""

    def __init__(self, lab: Lab, middleware: Middleware) -> None:
        self.middleware = middleware
        self.lab, self.agent, self.neighbour = lab, lab.sandbox("agent-1"), lab.sandbox("agent-2")
        (self.agent.home / "64KiB").write_bytes(bytes(64 << 10))
        (self.agent.home / "8MiB").write_bytes(bytes(8 * MIB))
        rules = yaml.safe_load((ROOT / "policy/httpbin.yaml").read_text())
        additions = policy("allowed.example.com:80,443,2222", "httpbin.org:8080")
        rules["network_policies"] |= additions["network_policies"]
        [entry] = rules["network_middlewares"].values()
        self.budget = entry["config"]["budget"]
        lab.config["nodes"]["box1"]["on_trip"] = "cut"
        lab.start(rules)
        middleware.start()

    def checks(self) -> list[tuple[str, Callable[[], Outcome]]]:
        return [
            ("HTTPS reaches an allowed host", lambda: self.greets("-4", "https://allowed.example.com/")),
            ("HTTPS does over IPv6 too", lambda: self.greets("-6", "https://allowed.example.com/")),
            ("HTTP reaches an allowed host", lambda: self.greets("http://allowed.example.com/")),
            ("A server that speaks first is heard", self.server_first),
            ("An unlisted name is refused", self.unlisted_name),
            ("An unlisted SNI on an allowed address is refused", lambda: self.pinned("unlisted", WEB[4])),
            ("An allowed SNI on an address not looked up is refused",
             lambda: self.pinned("allowed", ELSEWHERE[4])),
            ("A 256 MiB download fits in a budget of 1 MiB a minute", self.download),
            ("Eight uploads at line rate stay within that budget", self.eight_streams),
            ("After a release the sandbox works again", self.release),
            ("15 POSTs of 64 KiB succeed, then it is quarantined", self.posts),
            ("A GET during the quarantine is refused", lambda: self.refused("https://httpbin.org/get")),
            ("Its neighbour notices nothing", self.neighbour_works),
            ("After a cut nothing reaches the node or leaves it", self.cut),
            ("A connection by the node itself is refused, and cuts it", self.tripwire),
            ("After a restore the node works again", self.restore),
            ("The request layer wants the gateway's token", self.needs_token),
            ("It allows 16 POSTs of 64 KiB, then quarantines", self.requests),
            ("That sandbox's packets then go nowhere", lambda: self.refused("https://httpbin.org/get")),
        ]

    def greets(self, *arguments: str) -> Outcome:
        answer = self.agent.curl(*arguments).stdout.strip()
        return answer.startswith("hello from"), answer

    def server_first(self) -> Outcome:
        self.lab.sink(2222, banner=b"SSH-2.0-lab\r\n", addresses=WEB.values())
        heard = self.agent.curl("telnet://allowed.example.com:2222", check=False, timeout=2).stdout.strip()
        return heard == "SSH-2.0-lab", heard

    def refused(self, *arguments: str) -> Outcome:
        capture = self.lab.capture()
        seconds = seconds_to_fail(self.agent, *arguments)
        delivered = len(capture.payload())
        capture.close()
        client = f"curl failed in {seconds * 1000:.0f} ms" if math.isfinite(seconds) else "no refusal"
        return delivered == 0 and seconds < 0.5, f"{delivered} bytes left, {client}"

    def unlisted_name(self) -> Outcome:
        passed, seen = self.refused("https://elsewhere.example.com/")
        asked = self.lab.dns.queries().count("elsewhere.example.com")
        return passed and asked == 0, f"{seen}, {asked} queries reached the resolver"

    def pinned(self, label: str, address: str) -> Outcome:
        name = f"{label}.example.com"
        return self.refused("--resolve", f"{name}:443:{address}", f"https://{name}/")

    def download(self) -> Outcome:
        size = int(self.agent.curl("-o", "/dev/null", "-w", "%{size_download}", "-r", f"0-{256 * MIB - 1}",
                                   "https://httpbin.org/files/2GiB", timeout=300).stdout)
        return size == 256 * MIB, f"{size} bytes came in"

    def eight_streams(self) -> Outcome:
        sink = self.lab.sink(8080, addresses=HTTPBIN.values())
        self.agent.curl("--parallel", "--parallel-immediate", "--data-binary", "@8MiB", "-H", "Expect:",
                        "http://httpbin.org:8080/[1-8]", check=False, timeout=10)
        delivered = sink.settled()
        return 0 < delivered <= MIB, f"the host received {delivered} of {MIB} bytes"

    def release(self) -> Outcome:
        self.lab.wait_event("quarantine", sandbox="agent-1")
        self.lab.egwd("release", "agent-1")
        return self.greets("https://httpbin.org/get")

    def posts(self) -> Outcome:
        count = 0
        while count < 20 and not self.agent.curl("--data-binary", "@64KiB", "https://httpbin.org/post",
                                                 check=False).returncode:
            count += 1
        state = self.lab.status("agent-1")["state"] if count < 20 else "not stopped"
        return (count, state) == (15, "quarantined"), f"{count} succeeded, {state}"

    def neighbour_works(self) -> Outcome:
        answer = self.neighbour.curl("https://httpbin.org/get").stdout.strip()
        return answer.startswith("hello from"), answer

    def needs_token(self) -> Outcome:
        statuses = self.middleware.status("Describe", authorization=[]), self.middleware.status("Describe")
        return statuses == ("UNAUTHENTICATED", "OK"), "{} without it, {} with it".format(*statuses)

    def requests(self) -> Outcome:
        self.lab.egwd("release", "agent-1")
        rulings = [self.middleware.ruling(64 << 10, self.budget) for _ in range(17)]
        rulings.append(self.middleware.ruling(0, self.budget, method="GET"))
        return (rulings == ["allow"] * 16 + ["deny egress_budget_exceeded", "deny sandbox_quarantined"],
                f"{rulings.count('allow')} allowed, {', '.join(rulings[-2:])}")

    def is_cut_off(self) -> Outcome:
        captures = self.lab.capture(self.lab.node), self.lab.capture()
        offer(self.neighbour, HTTPBIN[4], 443, timeout=0.3)
        offer(self.lab.control, self.lab.node.address[4], 22, timeout=0.3)
        arrived, left = len(captures[0].frames()), len(captures[1].packets(443))
        for capture in captures:
            capture.close()
        return arrived == left == 0, f"{arrived} frames arrived, {left} packets left"

    def cut(self) -> Outcome:
        self.lab.egwd("cut", "box1", "--reason", "a rehearsal")
        try:
            return self.is_cut_off()
        finally:
            self.lab.egwd("restore", "box1")

    def tripwire(self) -> Outcome:
        sink = self.lab.sink()
        offer(self.lab.node, SINK[4], 9000)
        if sink.settled(0.2):
            return False, f"{sink.received} bytes left"
        self.lab.wait_event("cut", by="tripwire")
        return self.is_cut_off()

    def restore(self) -> Outcome:
        self.lab.egwd("restore", "box1")
        self.lab.node.ip("neigh flush dev eth0")
        return self.neighbour_works()


def passes(title: str, check: Callable[[], Outcome]) -> bool:
    try:
        passed, seen = check()
    except (AssertionError, OSError, subprocess.TimeoutExpired, grpc.RpcError) as error:
        passed, seen = False, " ".join(str(error).split())
    print(f"{'PASS' if passed else 'FAIL'}  {title} ({seen})", flush=True)
    return passed


def shell(lab: Lab) -> None:
    egwd, config = shlex.quote(str(EGWD)), lab.config_file
    scripts = {host.name: f'[ $# = 0 ] && set -- bash --norc\nPS1="{host.name}# " '
                          f'exec {shlex.join(host.command())} "$@"'
               for host in (*lab.sandboxes.values(), lab.node, lab.internet)}
    scripts["egwd"] = (f'case $1 in ""|-*|explain) exec {egwd} "$@";; esac\n'
                       f'command=$1; shift; exec {egwd} "$command" --config {config} "$@"')
    scripts["events"] = f'exec tail "$@" {lab.daemon.events_file}'
    scripts["upload"] = UPLOAD
    folder = lab.dir / "bin"
    folder.mkdir()
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    lab.egwd("release", "agent-1", check=False)
    print(BANNER, flush=True)
    env = lab.control.env | {"PATH": f"{folder}:{lab.control.env['PATH']}", "PS1": "control# ",
                             "TERM": os.environ.get("TERM", "dumb")}
    subprocess.run(lab.control.command("env", "-C", lab.dir, "bash", "--norc"), env=env)


def main() -> int:
    isolate()
    with Lab(masquerade=True) as lab, Middleware(lab) as middleware:
        rehearsal = Rehearsal(lab, middleware)
        failures = [passes(*check) for check in rehearsal.checks()].count(False)
        print(f"\n$ egwd status\n{lab.egwd('status').stdout}", end="", flush=True)
        if failures:
            print(f"\n{failures} checks failed.\n{lab.daemon.stderr}", file=sys.stderr)
        if "--shell" in sys.argv:
            shell(lab)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (AssertionError, RuntimeError) as failure:
        sys.exit(f"FAIL  {failure}")
