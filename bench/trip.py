#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0-or-later
"""Measures the time from a node's forbidden SYN to the cut of its link.

After the SYN the node sends numbered datagrams to a port that it was allowed. A capture on the control node,
ahead of every rule, has the kernel's time for each. The cut was in force by the arrival of the datagram after
the last one delivered, so each figure is too high by up to one gap between datagrams.
"""

import argparse
import contextlib
import socket
import statistics
import struct
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from lab import Lab, isolate, packets, wait_until  # noqa: E402
from lab.lab import CONTROL  # noqa: E402
from lab.servers import SINK  # noqa: E402

PORT = 7000
SO_TIMESTAMPNS = 35
GAP_SECONDS = 0.00005
LOST_IN_A_ROW, MOST_DATAGRAMS = 20, 20000


class Bench:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        lab.start(nodes={"box1": {"on_trip": "cut", "control_ports": [f"{PORT}/udp"]}})
        self.receiver = lab.control.open_socket(kind=socket.SOCK_DGRAM)
        self.receiver.bind((CONTROL[4], PORT))
        self.sender = lab.node.connect(CONTROL[4], PORT, udp=True)
        self.capture = lab.control.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self.capture.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.capture.bind(("sb0", packets.ETH_P_ALL))
        self.capture.setblocking(False)

    def read_capture(self, arrivals: dict[bytes, int]) -> None:
        """Nanoseconds by payload; the SYN has none."""
        with contextlib.suppress(BlockingIOError):
            while True:
                body, [(_, _, stamp)], _, (_, kind, direction, *_) = self.capture.recvmsg(2048, 64)
                if kind == packets.ETH_P_IP and direction != socket.PACKET_OUTGOING:
                    seconds, nanoseconds = struct.unpack("ll", stamp)
                    arrivals.setdefault(packets.Packet.parse(body).payload, seconds * 10**9 + nanoseconds)

    def trip(self) -> float:
        """In milliseconds."""
        self.receiver.settimeout(5)
        self.sender.send(b"the link is up")
        self.receiver.recv(100)
        self.receiver.setblocking(False)
        self.read_capture({})
        arrivals: dict[bytes, int] = {}
        first_lost = 0
        node = self.lab.node
        packets.send(node, packets.tcp((node.address[4], 40000), (SINK[4], 22), packets.SYN))
        for number in range(MOST_DATAGRAMS):
            self.sender.send(b"%d" % number)
            time.sleep(GAP_SECONDS)
            self.read_capture(arrivals)
            with contextlib.suppress(BlockingIOError):
                while True:
                    first_lost = int(self.receiver.recv(100)) + 1
            if number >= first_lost + LOST_IN_A_ROW:
                return (arrivals[b"%d" % first_lost] - arrivals[b""]) / 1e6
        raise RuntimeError("the link was not cut")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=int, default=200)
    trips = parser.parse_args().trips
    isolate()
    with Lab(sandboxes=1) as lab:
        bench, times = Bench(lab), []
        for _ in range(trips):
            times.append(bench.trip())
            wait_until(lambda: len(lab.events("cut", by="tripwire")) == len(times), "the cut's event")
            lab.egwd("restore", "box1")
    print(f"packet to cut, {trips} trips: median {statistics.median(times):.2f} ms, max {max(times):.2f} ms")


if __name__ == "__main__":
    main()
