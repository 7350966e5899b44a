# SPDX-License-Identifier: GPL-2.0-or-later
"""What a costly sandbox, or a crowd of them, adds to a neighbour's longest wait for a verdict."""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable

from lab import Lab, budget, client, policy, servers, wait_until
from paths import LOAD, NAME, PORT, Way, egwd
from scale import FIRST, LONGEST_MS, crowd, hold_flows, longest_wait_ms, wait_during
from table import Pace, interleave, row, verdict

METRICS = "127.0.0.1:9471"
BUSY_LOOP = """
import os, sys, time
os.sched_setaffinity(0, [int(sys.argv[2])])
last, longest = time.monotonic(), 0
end = last + float(sys.argv[1])
while (now := time.monotonic()) < end:
    last, longest = now, max(longest, now - last)
print(longest * 1000)
"""


def report_waits(case: str, waits: dict[str, list[float]]) -> None:
    wait = row(f"A neighbour's longest wait, ms: {case}", waits)["egwd"]
    verdict(f"at most {LONGEST_MS}", f"{wait:.0f}", wait <= LONGEST_MS)


def report(case: str, pace: Pace, trial: Callable[[], float]) -> None:
    report_waits(case, interleave(pace, {"egwd": trial}))


def machine(pace: Pace) -> None:
    """A virtual machine may itself be paused while all its cores work.

    A round lasts about as long as the slowest command below.
    """
    def longest_pause_ms() -> float:
        loops = [subprocess.Popen([sys.executable, "-c", BUSY_LOOP, str(8 * pace.seconds), str(core)],
                                  stdout=subprocess.PIPE) for core in os.sched_getaffinity(0)]
        return max(float(loop.communicate()[0]) for loop in loops)
    pauses = interleave(pace, {"no egwd": longest_pause_ms})
    row("The longest pause of a busy loop on each core, ms", pauses)
    print(f" | {max(pauses['no egwd']):.0f} at worst | |", flush=True)


def many_hosts(count: int, stem: str = "h") -> list[str]:
    return [f"{stem}{number}.example.com" for number in range(count)]


def budgeted(hosts: list[str]) -> dict[str, Any]:
    return policy(f"{NAME}:{PORT}", *(f"{host}:{PORT}" for host in hosts),
                  budget("**", bytes_per_minute="10TiB"))


def visit(lab: Lab, source: str, hosts: list[str]) -> None:
    """A connection to each host, from an address of agent-2's namespace."""
    for host in hosts:
        with lab.sandbox("agent-2").inside(), socket.socket(socket.AF_INET6) as sock:
            sock.settimeout(20)
            sock.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND
            sock.bind((source, 0))
            sock.connect((servers.SINK[6], PORT))
            sock.sendall(client.hello(host))
            if sock.recv(1) != b"!":
                raise RuntimeError(f"{host} was refused:\n{lab.daemon.stderr}")


def wildcards(pace: Pace) -> None:
    zones = many_hosts(100, "zone")

    def set_up(lab: Lab) -> None:
        lab.write_policy("agent-2", policy(f"{NAME}:{PORT}", *(f"*.{zone}:{PORT}" for zone in zones)))
        lab.write_policy("agent-1", budgeted([]))
        lab.start(hosts={f"n{number}.{zones[-1]}": [servers.SINK[4]] for number in range(128)})
    way = Way("wildcards", set_up)
    with way.lab as lab:
        for port, kind in (PORT, "allowed"), (PORT + 1, "refused"):
            def flood() -> None:
                lab.sandbox("agent-2").run(LOAD, "flood", servers.SINK[4], port, 2000 * pace.seconds, 1)
            report(f"a flood of {kind} SYNs, from a sandbox with 100 wildcards and 128 names at one address",
                   pace, lambda: longest_wait_ms(way, flood))

        def look_up() -> None:
            """At the resolver's other socket, or the neighbour would wait behind the flood there."""
            lab.sandbox("agent-2").run(LOAD, "lookups", servers.RESOLVER[6], 53, 2000 * pace.seconds, 1)
        report("a flood of allowed lookups", pace, lambda: longest_wait_ms(way, look_up))


def attached(pace: Pace) -> None:
    way, count, hosts = Way("attached", egwd), pace.sandboxes // 50, pace.sandboxes // 10
    with way.lab as lab:
        for number in range(count):
            lab.egwd("attach", f"a{number}", "--node", "box1", "--address", f"{FIRST[:-1]}{number:x}",
                     "--policy", lab.write_policy(f"a{number}", budgeted(many_hosts(hosts, f"a{number}-"))))
        report(f"a reload with {count} attached sandboxes, each with {hosts:,} hosts of its own",
               pace, lambda: wait_during(way, "reload"))


def with_hosts(sandboxes: int, hosts: list[str], rules: dict[str, Any]) -> Way:
    def set_up(lab: Lab) -> None:
        crowd(sandboxes, lab)
        lab.configure(rules, hosts=dict.fromkeys(hosts, [servers.SINK[6]]), metrics=METRICS)
        lab.egwd("reload")
    return Way(f"{len(hosts):,} hosts", set_up)


def wait_during_scrape(way: Way, pace: Pace) -> float:
    time.sleep(pace.seconds)  # or it would be given the last page again
    return longest_wait_ms(way, lambda: way.lab.control.curl("-o", "/dev/null", f"http://{METRICS}/metrics"))


def meters(pace: Pace) -> None:
    count, hosts = pace.sandboxes // 50, many_hosts(pace.sandboxes // 100)
    way, once = with_hosts(count, hosts, budgeted(hosts)), pace._replace(rounds=1)
    with way.lab as lab:
        def visit_all() -> None:
            for number in range(count):
                visit(lab, f"{FIRST[:-1]}{number:x}", hosts)

        def expire() -> None:
            lab.control.run("conntrack", "-D", "-p", "tcp", check=False)
            time.sleep(5 * pace.seconds)
        report(f"{count} sandboxes each visit {len(hosts)} budgeted hosts", once,
               lambda: longest_wait_ms(way, visit_all))
        report("a scrape of their metrics", pace, lambda: wait_during_scrape(way, pace))
        report("their status", pace, lambda: wait_during(way, "status", "--json"))
        report("their connections all expire", once, lambda: longest_wait_ms(way, expire))


def crowd_in_a_pool(pace: Pace, shared: bool) -> Way:
    """The neighbour, agent-3, is behind another node and in no pool."""
    def set_up(lab: Lab) -> None:
        lab.write_policy(lab.add_sandbox(lab.add_node()).name, budgeted([]))
        crowd(pace.sandboxes, lab)
        lab.configure(pools={"all": {"bytes_per_minute": "10TiB"}}, nodes={"box1": {"shared": shared}},
                      sandboxes={f"s{number}": {"pool": "all"} for number in range(pace.sandboxes)})
        lab.egwd("reload")
    return Way("crowd", set_up)


def report_commands(way: Way, pace: Pace, hold: Callable[[], Any], cases: dict[str, list[str]]) -> None:
    """In each round it opens the flows, and then runs the commands in order."""
    waits: dict[str, list[float]] = {case: [] for case in cases}
    for _ in range(min(pace.rounds, 3)):
        holder = hold()
        for case, argv in cases.items():
            waits[case].append(longest_wait_ms(way, lambda: way.lab.egwd(*argv), "agent-3"))
            holder.kill()
            holder.wait()
    for case, each in waits.items():
        report_waits(case, {"egwd": each})


def containments(pace: Pace) -> None:
    way, count = crowd_in_a_pool(pace, shared=False), pace.sandboxes
    with way.lab:
        report_commands(way, pace, lambda: hold_flows(way, count, 1), {
            f"the quarantine of a sandbox with {count:,} open connections": ["quarantine", "s0"],
            "its release": ["release", "s0"]})
        report_commands(way, pace, lambda: hold_flows(way, count, count), {
            f"the cut of a node with {count:,} connected sandboxes": ["cut", "box1"],
            "its restore": ["restore", "box1"]})
        report_commands(way, pace, lambda: hold_flows(way, count, count), {
            "the quarantine of their pool": ["quarantine", "--pool", "all"],
            "one more quarantine meanwhile": ["quarantine", "agent-1"],
            "the pool's release": ["release", "--pool", "all"]})


def shared_link(pace: Pace) -> None:
    way, count = crowd_in_a_pool(pace, shared=True), pace.sandboxes
    with way.lab as lab:
        report_commands(way, pace, lambda: hold_flows(way, count, count), {
            f"the cut of a node with {count:,} connected sandboxes on a shared link": ["cut", "box1"],
            "its restore": ["restore", "box1"]})
        address = f"{FIRST[:-1]}{count:x}"
        attach = ["attach", "guest", "--node", "box1", "--address", address, "--policy"]
        usual = str(lab.dir / "agent-1.yaml")

        def attach_and_hold() -> Any:
            lab.egwd(*attach, usual, "--replace")
            return hold_flows(way, count, 1, address)
        report_commands(way, pace, attach_and_hold, {
            f"the detach there of a sandbox with {count:,} open connections": ["detach", "guest"],
            "its attach": [*attach, usual]})
        report_commands(way, pace, attach_and_hold, {
            "a new policy that ends as many": [*attach, "anthropic", "--replace"]})


def reloads(pace: Pace) -> None:
    """Each changes what the rules hold for every sandbox of a node."""
    way, count = crowd_in_a_pool(pace, shared=False), pace.sandboxes
    with way.lab as lab:
        members = {f"s{number}": lab.config["sandboxes"][f"s{number}"] for number in range(count)}
        others = {name: entry for name, entry in lab.config["sandboxes"].items() if name not in members}
        alone = {name: {**entry, "pool": None} for name, entry in members.items()}
        traded = {f"s{number}": members[f"s{number - 1 if number else count - 1}"] for number in range(count)}
        cases: dict[str, tuple[dict[str, Any], bool]] = {
            f"a reload that takes {count:,} connected sandboxes out of their pool": (alone, False),
            "one that removes them": ({}, False),
            "one that adds them": (members, False),
            "one that gives each the address of another": (traded, False),
            "one that makes their link a shared one": (traded, True),
            "one that gives the addresses back, on that link": (members, True)}
        waits: dict[str, list[float]] = {case: [] for case in cases}

        def reload(sandboxes: dict[str, Any], shared: bool) -> float:
            lab.config["sandboxes"] = others | {name: {key: value for key, value in entry.items() if value}
                                                for name, entry in sandboxes.items()}
            lab.configure(nodes={"box1": {"shared": shared}})
            return longest_wait_ms(way, lambda: lab.egwd("reload"), "agent-3")
        for _ in range(min(pace.rounds, 3)):
            holder = hold_flows(way, count, count)
            for case, change in cases.items():
                waits[case].append(reload(*change))
            holder.kill()
            holder.wait()
            reload(members, False)
    for case, each in waits.items():
        report_waits(case, {"egwd": each})


def large_sandbox(pace: Pace) -> None:
    hosts = many_hosts(pace.sandboxes * 4 // 10)
    way = with_hosts(1, hosts, budgeted(hosts))
    with way.lab as lab:
        visit(lab, FIRST, hosts)
        report(f"the status of a sandbox with {len(hosts):,} meters", pace,
               lambda: wait_during(way, "status", "--json"))
        report("a scrape of its metrics", pace, lambda: wait_during_scrape(way, pace))
        report("a reload with it", pace, lambda: wait_during(way, "reload"))

        def quarantine() -> float:
            wait = wait_during(way, "quarantine", "s0")
            lab.egwd("release", "s0")
            return wait
        report("its quarantine", pace, quarantine)

        def attach() -> float:
            wait = wait_during(way, "attach", "guest", "--node", "box1", "--address", "2001:db8:1::3:1",
                               "--policy", str(lab.dir / "agent-1.yaml"))
            lab.egwd("detach", "guest")
            return wait
        report(f"an attach with a policy of {len(hosts):,} hosts", pace, attach)


def containers(pace: Pace) -> None:
    """It speaks to the daemon as `egwd docker` would. A bridge has room for 1,023."""
    def set_up(lab: Lab) -> None:
        lab.control.ip("link add dock0 type bridge")
        lab.control.ip("link set dock0 up")
        lab.start(budgeted([]), docker={"dock0": {"socket": "engine.sock"}})
    way, count = Way("containers", set_up), pace.sandboxes // 10
    with way.lab as lab, lab.control.open_socket(socket.AF_UNIX) as sock:
        sock.connect(str(lab.socket.with_name("docker.sock")))
        replies, numbers = sock.makefile(), iter(range(1 << 16))
        text = base64.b64encode((lab.dir / "agent-1.yaml").read_bytes()).decode()

        def start() -> None:
            number, pid = next(numbers), lab.control.spawn("unshare", "--net", "sleep", 3600).pid
            wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
            lab.control.ip(f"link add port{number} master dock0 type veth peer name eth0 netns {pid}")
            sock.sendall(json.dumps({
                "command": "docker_attach", "name": f"c{number}", "interface": "dock0", "pid": pid,
                "addresses": [f"2001:db8:42::1:{number:x}"], "policies": [{"path": "p", "base64": text}],
                "container": {"socket": str(lab.dir / "engine.sock")}}).encode() + b"\n")
            if (reply := json.loads(replies.readline()))["status"] or reply.get("result"):
                raise RuntimeError(f"the container was not attached: {reply}")
        for _ in range(count):
            start()
        report(f"the start of a container beside {count:,}", pace, lambda: longest_wait_ms(way, start))


def cost_beside(pace: Pace, case: str, plain: Way, way: Way) -> None:
    cost = row(f"CPU time for a connection, µs: {case}", interleave(pace.brisk(), {
        name: lambda each=each: each.load("connect", pace.brisk().seconds, 16).cpu  # type: ignore[misc]
        for name, each in {"without": plain, "with": way}.items()}))
    ratio = cost["with"] / cost["without"]
    verdict("within 1.2 times", f"{ratio:.2f}", ratio <= 1.2)


def costs(pace: Pace) -> None:
    """All the hosts share a budget, which is what makes many meters costly."""
    hosts = many_hosts(pace.sandboxes * 4 // 10)
    plain = Way("plain", egwd)
    with plain.lab:
        way = with_hosts(0, hosts, policy(f"{NAME}:{PORT}", *(f"{host}:{PORT}" for host in hosts),
                                          budget("**", bytes_per_minute="10TiB", scope="sandbox")))
        with way.lab as lab:
            for host in hosts:
                with lab.sandbox().connect(servers.SINK[6], PORT) as sock:
                    sock.sendall(client.hello(host))
                    sock.recv(1)
            cost_beside(pace, f"{len(hosts):,} meters in its sandbox", plain, way)

        def in_groups(lab: Lab) -> None:
            crowd(pace.sandboxes, lab)
            lab.configure(nodes={"box1": {"budget": {"bytes_per_minute": "10TiB"}}},
                          pools={"all": {"bytes_per_minute": "10TiB"}},
                          sandboxes={name: {"pool": "all"} for name in lab.config["sandboxes"]})
            lab.egwd("reload")
        way = Way("groups", in_groups)
        with way.lab as lab:
            way.spawn("hold", 0, pace.sandboxes, FIRST, pace.sandboxes, family=6, host=lab.sandbox("agent-2"),
                      stderr=subprocess.DEVNULL).communicate()
            cost_beside(pace, f"{pace.sandboxes:,} sandboxes under one node's budget and one pool",
                        plain, way)


def stalls(pace: Pace) -> None:
    for case in (machine, wildcards, attached, meters, containments, shared_link, reloads, large_sandbox,
                 containers, costs):
        case(pace)
