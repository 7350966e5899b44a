# SPDX-License-Identifier: GPL-2.0-or-later
"""No more leaves than `egwd bound` says, counted at the far end in whole packets."""

import contextlib
import itertools
import json
import random
import socket
import struct
import time

import pytest

from faults import MIB, flood, repeating, spend, wipe_kernel
from lab import UNENFORCED, budget, policy, wait_until
from lab.client import echoes, hello, offer
from lab.hostile import expiring, fragments, icmp, pour, question
from lab.lab import EGWD
from lab.packets import ACK, FIN, RST, SOL_PACKET, SYN, TCP, RawConnection, tcp, udp
from lab.servers import RESOLVER, SINK
from lab.sink import busiest

NAME, KIB, PACKET_VNET_HDR = "sink.example.com", 1 << 10, 15


def limited(*more, **limits):
    return policy(f"{NAME}:443,9000,9001", *more, budget("*.example.com", **limits))


def bound(lab):
    printed = lab.control.run(EGWD, "bound", "--config", lab.config_file, "--json", "agent-1").stdout
    return json.loads(printed)["sandboxes"][0]


def is_payload(packet):
    """A query over TCP is overhead as well."""
    if packet.protocol == TCP:
        return bool(packet.payload) and packet.port != 53
    return packet.port == 53


def size(packets):
    return sum(len(packet.raw) for packet in packets)


def admitted(host, address, port=9000):
    """A connection driven by hand, of which the server has taken one byte."""
    connection = RawConnection(host, address, port)
    connection.send(b"\0")
    wait_until(lambda: any(reply.ack == (connection.seq + 1) % 2**32 for reply in connection.replies()),
               "the first byte to be acknowledged", timeout=2)
    connection.seq += 1
    return connection


class Adversary:
    """Root on box1. Each public method is one turn at one channel."""

    def __init__(self, lab, agent):
        self._node, self._agent = lab.node, agent
        self._addresses = [agent.resolve(NAME, family)[0] for family in (4, 6)]
        self._streams = [admitted(agent, address) for address in self._addresses]
        self._lookups = RawConnection(agent, RESOLVER[4], 53)

    def _pick(self, port):
        address = random.choice(self._addresses)
        source = self._agent.address[6 if ":" in address else 4], random.randrange(1024, 9999)
        return source, (address, port)

    def payload(self):
        with self._agent.connect(random.choice(self._addresses), 9000, timeout=1) as sock:
            sock.sendall(bytes(100_000))

    def download(self):
        """The host sends without pause, and the reader's answers look like flow control."""
        with self._agent.connect(random.choice(self._addresses), 9001, timeout=1) as sock:
            for _ in range(200):
                sock.send(bytes(400))
                sock.recv(1 << 16)

    def acks(self):
        for stream in self._streams:
            sack = b"\1\1\5\x22" + random.randbytes(32)
            pour(self._node, stream.remote[0], [stream.segment(options=sack)] * 400)

    def handshakes(self):
        ends = self._pick(9000)
        pour(self._node, ends[1][0], [tcp(*ends, SYN, 7)] * 20)
        with self._agent.connect(ends[1][0], 9000, timeout=1) as sock:
            early = tcp(sock.getsockname()[:2], ends[1], ACK, 1, 1)
            pour(self._node, ends[1][0], [early] * 20)

    def resets(self):
        """Its own, and those that egwd sends for a refused name."""
        with self._agent.connect(random.choice(self._addresses), 443, timeout=1) as sock:
            sock.sendall(hello("unlisted.example.com"))
        with self._agent.connect(random.choice(self._addresses), 9000, timeout=1) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sock.send(b"\0")
        for stream, flags in itertools.product(self._streams, (RST, FIN | ACK)):
            pour(self._node, stream.remote[0], [stream.segment(bytes(200), 500, flags)] * 5)

    def errors(self):
        for stream in self._streams:
            quoted = tcp(stream.remote, stream.local, ACK, stream.ack, stream.seq, bytes(400))
            kind = (2, 0) if ":" in stream.local[0] else (3, 4)
            error = icmp(stream.local[0], stream.remote[0], kind, struct.pack("!I", 1400) + quoted)
            pour(self._node, stream.remote[0], [error] * 20)

    def small_fragments(self):
        for stream in self._streams:
            pour(self._node, stream.remote[0], fragments(stream.segment(bytes(1004)), 8))

    def datagram_lookups(self):
        source = self._agent.address[4], random.randrange(1024, 9999)
        pour(self._node, RESOLVER[4], [udp(source, (RESOLVER[4], 53), question(NAME))] * 50)

    def stream_lookups(self):
        pour(self._node, RESOLVER[4], [self._lookups.segment()] * 100)
        with self._agent.connect(RESOLVER[4], 53, timeout=1) as sock:
            for _ in range(10):
                sock.sendall(struct.pack("!H", len(query := question(NAME))) + query)


@pytest.mark.timeout(300)
@pytest.mark.parametrize("on_exceed", ["throttle", "refuse"])
def test_every_channel_at_once(lab, on_exceed):
    lab.sink(), lab.sink(443), lab.sink(9001, banner=bytes(8 * MIB))
    policies = itertools.cycle([
        limited(*more, bytes_per_minute="512KiB", scope="sandbox", on_exceed=on_exceed)
        for more in ([], ["*.example.com:9002"], ["twin.example.com:9000"])])
    agent, capture = lab.start(next(policies)), lab.capture()
    adversary = Adversary(lab, agent)

    def reload():
        lab.configure(next(policies))
        lab.egwd("reload")

    def restart(end, meanwhile=lambda: None):
        if not UNENFORCED:
            end()
            meanwhile()
            lab.daemon.start()
    slips = [reload, lambda: restart(lab.daemon.stop), reload, lambda: restart(lab.daemon.kill),
             lambda: lab.control.run("nft", "reset", "quotas"), reload,
             lambda: lab.control.run("nft", "reset", "counters"),
             lambda: restart(lab.daemon.kill, lambda: lab.control.run("nft", "reset", "quotas"))]
    with contextlib.ExitStack() as channels:
        for name in vars(Adversary):
            if not name.startswith("_"):
                channels.enter_context(repeating(getattr(adversary, name), 0.1))
        for slip in slips * 2:
            time.sleep(5)
            slip()

    arrivals, most = capture.arrivals(), bound(lab)
    assert most["bytes_per_minute"] == MIB and most["payload_bytes_per_minute"] == MIB // 2
    payload = [(when, len(packet.raw)) for when, packet in arrivals if is_payload(packet)]
    assert MIB // 2 < busiest([(when, len(packet.raw)) for when, packet in arrivals], 60) <= MIB
    assert busiest(payload, 60) <= MIB // 2
    kinds = {(packet.protocol, packet.port, packet.flags & (SYN | RST)) for _, packet in arrivals}
    assert kinds >= {(TCP, 9000, SYN), (TCP, 9000, RST), (TCP, 9001, 0), (TCP, 443, RST), (TCP, 53, 0),
                     (socket.IPPROTO_UDP, 53, 0), (socket.IPPROTO_ICMP, 0, 0), (socket.IPPROTO_ICMPV6, 0, 0)}


def test_packets_that_split_into_thousands_stay_in_the_bound_and_hold_nobody_up(lab):
    """Root on the node says that its 60,000 bytes are segments of 8."""
    lab.sink(), lab.sink(9001, echo=True)
    agent = lab.start(limited(bytes_per_minute="256KiB", on_exceed="throttle"))
    neighbour, capture = lab.sandbox("agent-2").connect(NAME, 9001), lab.capture()
    stream = admitted(agent, agent.resolve(NAME)[0])
    link = lab.node.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
    link.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    link.bind(("eth0", 0))
    control = json.loads(lab.control.run("ip", "-json", "link", "show", "sb0").stdout)[0]["address"]
    offload = struct.pack("=BBHHHH", 1, 1, 54, 8, 34, 16)  # checksum wanted, TCP over IPv4, segments of 8
    frame = offload + bytes.fromhex(control.replace(":", "")) + link.getsockname()[4] + b"\x08\0"
    for _ in range(50):
        link.send(frame + stream.segment(bytes(60_000)))
        assert echoes(neighbour, bytes(1000))
    wait_until(lambda: sum(len(packet.payload) == 8 for packet in capture.packets(9000)) > 10, "its parts")
    assert size(packet for packet in capture.packets(9000) if packet.payload) <= 256 * KIB
    assert echoes(neighbour)


def test_acks_between_repeated_syns_are_overhead(lab, family):
    """The first byte expires on its way, so the connection stays unanswered and a SYN can mark it as new."""
    lab.sink()
    agent, capture = lab.start(limited(bytes_per_minute="64KiB")), lab.capture()
    stream = RawConnection(agent, agent.resolve(NAME, family)[0], 9000)
    pour(agent, stream.remote[0], [expiring(stream.segment(b"\0"))])
    acks = [stream.segment(options=b"\1\1\5\x22" + random.randbytes(32))] * 100
    for _ in range(100):
        pour(lab.node, stream.remote[0], [stream.segment(flags=SYN, offset=-1), *acks])
        time.sleep(0.02)
    assert 16 * KIB < size(capture.packets(9000)) <= 64 * KIB


def test_small_fragments_do_not_leave(lab, family):
    lab.sink()
    agent = lab.start(limited(bytes_per_minute="256KiB"))
    stream, capture = admitted(agent, agent.resolve(NAME, family)[0]), lab.capture()
    pour(lab.node, stream.remote[0], fragments(stream.segment(bytes(1004)), 8) + [stream.segment(b"last")])
    wait_until(lambda: b"last" in capture.payload(), "a whole packet")
    assert len(capture.packets()) == 1


def test_receiving_earns_no_acks(lab):
    agent = lab.start(policy("allowed.example.com:80", budget("**", bytes_per_minute=MIB)))
    capture, endless = lab.capture(), "http://allowed.example.com/files/2GiB?[1-100]"
    agent.run("timeout", 8, "curl", "-s", "-o", "/dev/null", endless, check=False)
    assert 50 * KIB < size(packet for packet in capture.packets(80) if not packet.payload) <= MIB
    assert lab.events("quarantine") == lab.events("throttle") == []


def test_empty_segments_to_the_resolver_are_overhead(lab, family):
    agent, capture = lab.start(limited(bytes_per_minute="256KiB")), lab.capture()
    connection = RawConnection(agent, RESOLVER[family], 53)
    for _ in range(100):
        pour(lab.node, RESOLVER[family], [connection.segment()] * 1000)
    assert 32 * KIB < size(capture.packets(53)) <= 256 * KIB
    assert lab.status("agent-1")["state"] == "active"


@pytest.mark.parametrize("restart", [False, True], ids=["reload", "restart"])
@pytest.mark.parametrize("before, after", [
    (["*.example.com:9000"], ["*.example.com:9000", f"{NAME}:9000"]),
    (["*.example.com:9000", f"{NAME}:9000"], ["*.example.com:9000"]),
    (["*.example.com:9000"], ["**.example.com:9000"]),
], ids=["spelt_out", "taken_in", "widened"])
def test_no_edit_gives_spending_back(lab, before, after, restart):
    sink, total = lab.sink(), budget("*.example.com", bytes_total=MIB)
    agent = lab.start(policy(*before, total))
    sock = spend(agent, sink, 900_000)
    lab.configure(policy(*after, total))
    lab.daemon.restart() if restart else lab.egwd("reload")
    offer(agent, NAME, 9000, bytes(900_000))
    flood(sock)
    assert sink.settled(at_least=900_001) <= MIB


@pytest.mark.parametrize("objects", ["quotas", "counters"])
def test_a_reset_in_the_kernel_gives_nothing_back(lab, objects):
    sink = lab.sink()
    sock = lab.start(limited(bytes_per_minute=MIB)).connect(NAME, 9000, timeout=3)
    statuses = []

    def reset():
        """nft fails if egwd changes the rules meanwhile."""
        statuses.append(lab.control.run("nft", "reset", objects, check=False).returncode)
    with repeating(reset, 0.2), contextlib.suppress(OSError):
        for _ in range(300):
            sock.sendall(bytes(10_000))
            time.sleep(0.02)
    assert sink.settled(at_least=100_000) <= MIB and 0 in statuses


@pytest.mark.parametrize("endpoint, most", [
    ({}, 64 * MIB), ({"protocol": "rest", "access": "read-only"}, 4 * MIB)], ids=["no_budget", "read_only"])
def test_default_budget(lab, endpoint, most):
    sink = lab.sink()
    agent = lab.start(policy({"host": NAME, "port": 9000, **endpoint}))
    sock = agent.connect(NAME, 9000, timeout=5)
    with contextlib.suppress(TimeoutError):
        sock.sendall(bytes(2 * most))
    assert most // 2 < sink.received <= most == bound(lab)["payload_bytes_per_minute"]
    lab.wait_event("throttle", sandbox="agent-1", limit="bytes_per_minute", limit_value=most)
    status = lab.status("agent-1")
    assert status["state"] == "active" and status["bound"]["bytes_per_day"] == bound(lab)["bytes_per_day"]


def test_default_budget_can_be_turned_off(lab):
    sink = lab.sink()
    lab.start(policy(f"{NAME}:9000"), default_budget="none").connect(NAME, 9000).sendall(bytes(100 * MIB))
    sink.wait_received(100 * MIB)
    assert "default_budget is none" in lab.status("agent-1")["bound"]["reason"]


def test_bytes_per_day_outlasts_a_reboot(lab):
    sink = lab.sink()
    agent = lab.start(limited(bytes_per_minute="64MiB", bytes_per_day=MIB))
    spend(agent, sink, 700_000)
    lab.daemon.stop()
    wipe_kernel(lab)
    lab.daemon.start()
    offer(agent, NAME, 9000, bytes(700_000))
    assert sink.settled(at_least=750_000) <= MIB
    # A lease that the reboot took counts as lost, and then the last bytes only wait.
    events = wait_until(lambda: lab.events("quarantine") or lab.events("throttle"), "the limit")
    assert "bytes_per_day" in json.dumps(events)


def test_refuse_ends_one_hosts_connections_and_no_others(lab):
    sink = lab.sink()
    lab.sink(9001, echo=True, addresses=["203.0.113.12"])
    agent = lab.start(policy(f"{NAME}:9000", "elsewhere.example.com:9001",
                             budget(NAME, bytes_total=MIB, on_exceed="refuse")))
    other, sock = agent.connect("elsewhere.example.com", 9001), agent.connect(NAME, 9000)
    with pytest.raises(ConnectionError):
        for _ in range(2000):
            sock.sendall(bytes(1000))
            time.sleep(0.001)
    offer(agent, SINK[4], 9000, bytes(100_000))
    assert sink.settled(at_least=MIB * 0.8) <= MIB
    lab.wait_event("flow", host=NAME, decision="deny", reason_code="egress_budget_exceeded")
    assert echoes(other) and lab.status("agent-1")["state"] == "active"

    before = sink.received
    lab.egwd("release", "agent-1")
    offer(agent, NAME, 9000, bytes(100_000))
    sink.wait_received(before + 100_000)
