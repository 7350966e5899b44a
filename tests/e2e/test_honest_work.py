# SPDX-License-Identifier: GPL-2.0-or-later
"""A budget slows honest work, and never stops it."""

import concurrent.futures
import socket
import time

import pytest

from faults import MIB, frozen, wipe_kernel
from lab import budget, policy, wait_until
from lab.client import echoes
from lab.hostile import pour, question
from lab.packets import udp
from lab.servers import SINK

NAME, WEB, GIB = "sink.example.com", "allowed.example.com", 1 << 30
NODE_GET = f"""
    const session = require('http2').connect('https://{WEB}:4443', {{family: 4}});
    let size = 0;
    session.request({{':path': '/files/1GiB'}}).on('data', data => size += data.length)
        .on('end', () => {{ console.log(size); session.close(); }});"""
MANY = {f"host{number}.example.com": [SINK[4]] for number in range(150)}


def with_node(lab, agent):
    return int(agent.run("node", "-e", NODE_GET, timeout=600).stdout)


def with_curl(lab, agent):
    said = agent.curl("-o", "/dev/null", "-w", "%{http_version} %{size_download}",
                      f"https://{WEB}:4443/files/1GiB", timeout=600).stdout
    return int(said.removeprefix("2 "))


def with_scp(lab, agent):
    lab.serve_ssh()
    agent.run("scp", f"git@{WEB}:{lab.web.files}/1GiB", "/dev/null", timeout=600)
    return GIB


@pytest.mark.timeout(700)
@pytest.mark.parametrize("download", [with_node, with_curl, with_scp])
def test_1_gib_comes_in_under_1_mib_a_minute(lab, download):
    agent = lab.start(policy(f"{WEB}:22,443,4443", budget(WEB, bytes_per_minute=MIB)))
    assert download(lab, agent) == GIB
    (agent.home / "body").write_bytes(bytes(64 << 10))
    assert agent.curl("--data-binary", "@body", f"https://{WEB}/post").stdout == "received 65536 bytes\n"
    assert lab.events("quarantine") == [] and lab.status("agent-1")["hosts"][0]["bytes_in"] > GIB


@pytest.mark.timeout(300)
@pytest.mark.parametrize("algorithm", ["cubic", "bbr"])
def test_throttle_is_even_and_fair_and_lets_small_work_by(lab, algorithm):
    sink = lab.sink()
    agent = lab.start(policy(f"{NAME}:9000", f"{WEB}:443",
                             budget(NAME, WEB, bytes_per_minute=MIB, scope="sandbox", on_exceed="throttle")))
    streams = [agent.connect(NAME, 9000, timeout=75) for _ in range(2)]
    try:
        for sock in streams:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, algorithm.encode())
    except OSError:
        pytest.skip(f"this kernel does not offer {algorithm}")
    began = time.monotonic()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for sock in streams:
            pool.submit(sock.sendall, bytes(64 * MIB))
        while time.monotonic() < began + 72:
            time.sleep(6)
            assert agent.resolve(NAME) and "hello" in agent.curl(f"https://{WEB}/", timeout=10).stdout
        assert lab.status("agent-1")["throttled"] and "throttled" in lab.egwd("status").stdout
        ended = time.monotonic()
        for sock in streams:
            sock.shutdown(socket.SHUT_RDWR)

    for connection in sink.connections:
        times = [when for when, _ in connection.arrivals if when < ended] + [ended]
        assert max(later - earlier for earlier, later in zip(times, times[1:])) < 5
    shares = [sum(size for when, size in connection.arrivals if began + 10 < when < ended)
              for connection in sink.connections]
    assert min(shares) > max(shares) * 0.7 and sum(shares) > MIB / 5
    assert sink.busiest_window(60) <= MIB and lab.events("quarantine") == []


def test_an_idle_sandbox_loses_nothing_to_power_cuts(lab):
    sink = lab.sink()
    agent = lab.start(policy(f"{NAME}:9000", budget(NAME, bytes_total="512KiB")))
    for _ in range(3):
        lab.daemon.kill()
        wipe_kernel(lab)
        lab.daemon.start()
    sock = agent.connect(NAME, 9000)
    for sent in range(20_000, 500_001, 20_000):
        sock.sendall(bytes(20_000))
        sink.wait_received(sent)


@pytest.mark.parametrize("at_start", ["audit", "enforce"])
def test_a_reboot_in_audit_mode_costs_nothing_once_it_is_enforced(lab, at_start):
    lab.sink(echo=True)
    agent = lab.start(policy(f"{NAME}:9000", budget(NAME, bytes_per_day="512MiB")), mode="audit")
    assert echoes(agent.connect(NAME, 9000))
    lab.daemon.stop()
    wipe_kernel(lab)
    lab.start(mode=at_start)
    lab.configure(mode="enforce")
    lab.egwd("reload")
    assert echoes(agent.connect(NAME, 9000))


@pytest.mark.lab(names=MANY)
@pytest.mark.parametrize("scope, keep_open", [("host", False), ("sandbox", True)])
def test_150_budgeted_hosts(lab, scope, keep_open):
    sink = lab.sink(80)
    agent = lab.start(policy(*(f"{name}:80" for name in MANY),
                             budget("*.example.com", bytes_per_minute="8MiB", scope=scope)))
    for count, name in enumerate(MANY, 1):
        sock = agent.connect(name, 80)
        sock.sendall(f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
        wait_until(lambda: sum(bool(each.received) for each in sink.connections) == count, name)
        if not keep_open:
            sock.close()


def test_a_server_that_only_acknowledges_needs_no_daemon(lab, agent):
    sink, sock = lab.sink(), agent.connect(NAME, 9000)
    for count in range(1, 4):
        sock.sendall(b"line\n")
        sink.wait_received(5 * count)
        time.sleep(0.3)
    lab.daemon.stop()
    sock.sendall(b"line\n")
    sink.wait_received(20)


def test_a_burst_of_lookups_from_an_idle_sandbox_waits_for_the_disk(lab):
    agent = lab.start(policy(f"{NAME}:9000", budget(NAME, bytes_total=MIB)))
    queries = [udp((agent.address[4], 40000 + n), (lab.resolver[4], 53), question(NAME)) for n in range(40)]
    with frozen(lab):
        pour(agent, lab.resolver[4], queries)
    wait_until(lambda: len(lab.dns.queries()) == 40, "all the lookups")


def test_a_burst_of_connections_from_an_idle_sandbox(lab):
    """The disk has it as idle, and no handshake or lookup may be lost to that."""
    lab.sink(echo=True)
    agent = lab.start(policy(f"{NAME}:9000", budget(NAME, bytes_per_minute=MIB, bytes_per_day="64MiB")))
    with concurrent.futures.ThreadPoolExecutor(50) as pool:
        assert all(pool.map(lambda _: echoes(agent.connect(NAME, 9000)), range(50)))
    names, counts = agent.run("cat", "/proc/net/netstat").stdout.splitlines()[:2]
    assert dict(zip(names.split(), counts.split()))["TCPSynRetrans"] == "0"
