# SPDX-License-Identifier: GPL-2.0-or-later
"""Where the service manager keeps the queues, a restart loses no lookup, no SYN and no held packet."""

import re
import select
import signal
import socket
import threading

import dns.message
import pytest

from faults import ECHO, METERED, MIB, assert_shut, flood, frozen, limited, open_echo, spend
from lab import wait_until
from lab.client import echoes
from lab.servers import RESOLVER, SINK


def ask(agent, resolver=RESOLVER[4]):
    """One query, which nothing sends again."""
    sock = agent.connect(resolver, 53, udp=True)
    sock.send(dns.message.make_query("sink.example.com", "A").to_wire())
    return sock


def rules(lab):
    """Without what a run of the daemon changes."""
    listing = lab.control.run("nft", "--stateless", "--terse", "list", "ruleset").stdout
    lasting = re.sub(r"\t(counter|quota) \S+/\S+ {.*?}\n\n?| # progname \S+", "", listing, flags=re.S)
    return sorted(lasting.split("table "))


def test_what_comes_while_no_daemon_runs_waits_and_is_then_judged(lab):
    sink, capture = lab.sink(), lab.capture()
    lab.sink(ECHO, echo=True)
    lab.daemon.keep_sockets()
    agent = lab.start(limited())
    lab.egwd("cut", "box1")
    lab.egwd("restore", "box1")
    lab.egwd("quarantine", "agent-2")
    before = rules(lab)
    uploading, echoing = spend(agent, sink, 600_000), open_echo(agent)
    for end in lab.daemon.stop, lab.daemon.kill, lab.daemon.stop:
        end()
        seen = len(capture.packets(53))
        allowed, refused = ask(agent), ask(lab.sandbox("agent-2"))
        assert not select.select([allowed, refused], [], [], 0.3)[0] and len(capture.packets(53)) == seen
        lab.daemon.start()
        assert dns.message.from_wire(allowed.recv(512)).answer
        assert not dns.message.from_wire(refused.recv(512)).answer
        assert echoes(echoing)
    assert rules(lab) == before and not lab.events("rules_restored")
    assert_shut(lab, lab.sandbox("agent-2"))
    flood(uploading)
    assert sink.settled(at_least=900_000) <= MIB


def test_steady_clients_lose_nothing_in_restarts(lab):
    sink, done, queries, connections = lab.sink(), threading.Event(), [], []
    lab.daemon.keep_sockets()
    agent = lab.start(limited(bytes_per_minute="1GiB"))
    agent.resolve("sink.example.com")

    def work():
        while not done.wait(0.005) and len(queries) < 400:
            queries.append(ask(agent))
            sock = agent.open_socket()
            sock.setblocking(False)
            sock.connect_ex((SINK[4], METERED))
            connections.append(sock)
    worker = threading.Thread(target=work)
    worker.start()
    try:
        for _ in range(2):
            count = len(queries)
            wait_until(lambda: len(queries) > min(count + 20, 399), "some traffic")
            lab.daemon.restart()
    finally:
        done.set()
        worker.join()
    assert all(dns.message.from_wire(sock.recv(512)).answer for sock in queries)
    for sock in connections:
        sock.settimeout(20)
        sock.sendall(b"ping\n")
    sink.wait_received(5 * len(connections))
    assert not lab.events(decision="deny")


def test_an_answer_behind_a_backlog_outlasts_a_stop(lab):
    """The next daemon would not know its question."""
    server = lab.internet.open_socket(kind=socket.SOCK_DGRAM)
    server.bind((SINK[4], 53))
    lab.daemon.keep_sockets()
    agent = lab.start(limited(), resolvers=[SINK[4]])
    asking = ask(agent, SINK[4])
    wire, client = server.recvfrom(512)
    with frozen(lab):
        for _ in range(200):
            ask(agent, SINK[4]).close()
        server.sendto(dns.message.make_response(dns.message.from_wire(wire)).to_wire(), client)
        lab.daemon.signal(signal.SIGTERM)
    assert lab.daemon.wait() == 0
    lab.daemon.start()
    assert dns.message.from_wire(wire).is_response(dns.message.from_wire(asking.recv(512)))


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_throttled_sender_goes_on_with_the_packets_that_were_held(lab, end):
    sink = lab.sink()
    lab.daemon.keep_sockets()
    agent = lab.start(limited(bytes_per_minute=MIB, on_exceed="throttle"))
    # As after a long wait in the queue, so nothing that is dropped comes again in time.
    agent.run("ip", "route", "add", *agent.run("ip", "-4", "route", "show", "default").stdout.replace(
        "default", SINK[4]).split(), "rto_min", "100s")
    agent.run("sysctl", "-q", "net.ipv4.tcp_early_retrans=0")
    agent.resolve("sink.example.com")
    sock = agent.connect(SINK[4], METERED)
    flood(sock)
    wait_until(lambda: lab.status("agent-1")["throttled"], "the throttle")
    for _ in range(2):
        getattr(lab.daemon, end)()
        before = sink.settled()
        lab.daemon.start()
        wait_until(lambda: sink.received > before + 5000, "more of the upload", 40)
    assert sink.busiest_window(60) <= MIB


@pytest.mark.parametrize("change", [
    "add chain inet egwd foreign { type filter hook prerouting priority 0; policy drop; }",
    "add table inet egwd { flags dormant; }",
    "flush chain inet egwd enforce; flush chain inet egwd judge_queue; add rule inet egwd judge_queue accept",
    "delete chain inet egwd unstamp; add chain inet egwd unstamp { type filter hook input priority 0; }",
    "add element inet egwd exempt4 { 192.0.2.10 }; flush set inet egwd sources4",
    "delete table inet egwd"])
def test_tables_that_were_changed_meanwhile_are_put_right(lab, change):
    lab.daemon.keep_sockets()
    agent = lab.start()
    lab.egwd("quarantine", "agent-2")
    before = rules(lab)
    lab.daemon.stop()
    lab.control.nft(change)
    lab.daemon.start()
    assert_shut(lab, lab.sandbox("agent-2"))
    assert "hello" in agent.curl("https://allowed.example.com/").stdout
    assert rules(lab) == before
