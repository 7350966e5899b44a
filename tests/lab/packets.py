# SPDX-License-Identifier: GPL-2.0-or-later
"""Builds, sends and captures packets, for what no ordinary socket will do."""

import contextlib
import random
import socket
import struct
import threading
from dataclasses import dataclass
from typing import Optional

from .host import Host, family_of, wait_until

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
TCP, UDP = int(socket.IPPROTO_TCP), int(socket.IPPROTO_UDP)
ETH_P_ALL, ETH_P_IP, ETH_P_IPV6 = 3, 0x0800, 0x86DD
SOL_PACKET, PACKET_STATISTICS, SO_RCVBUFFORCE, SO_TIMESTAMP = 263, 6, 33, 29


def checksum(data: bytes) -> bytes:
    """A ones' complement sum of 16-bit words is the remainder of one long number by 0xFFFF."""
    return struct.pack("!H", -int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF)


def packed(*addresses: str) -> bytes:
    return b"".join(socket.inet_pton(family_of(address), address) for address in addresses)


def ip(source: str, destination: str, protocol: int, body: bytes, fragment: int = 0) -> bytes:
    """`fragment` is IPv4's field of flags and offset."""
    addresses = packed(source, destination)
    if ":" in source:
        return struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + addresses + body
    head = struct.pack("!BBHHHBB", 0x45, 0, 20 + len(body), 1, fragment, 64, protocol)
    return head + checksum(head + addresses) + addresses + body


def transport(source: str, destination: str, protocol: int, before: bytes, after: bytes) -> bytes:
    """An IP packet with a transport checksum between `before` and `after`."""
    pseudo = packed(source, destination) + struct.pack("!HH", protocol, len(before) + 2 + len(after))
    return ip(source, destination, protocol, before + checksum(pseudo + before + after) + after)


def tcp(source: tuple[str, int], destination: tuple[str, int], flags: int, seq: int = 0, ack: int = 0,
        payload: bytes = b"", options: bytes = b"") -> bytes:
    head = struct.pack("!HHIIBBH", source[1], destination[1], seq % 2**32, ack % 2**32,
                       (5 + len(options) // 4) << 4, flags, 65535)
    return transport(source[0], destination[0], TCP, head, bytes(2) + options + payload)


def udp(source: tuple[str, int], destination: tuple[str, int], payload: bytes) -> bytes:
    head = struct.pack("!HHH", source[1], destination[1], 8 + len(payload))
    return transport(source[0], destination[0], UDP, head, payload)


def send(host: Host, *packets: bytes) -> None:
    """Sends whole IP packets, whatever their source address."""
    for packet in packets:
        destination = Packet.parse(packet).destination
        with host.inside(), socket.socket(family_of(destination), socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
            raw.sendto(packet, (destination, 0))


@dataclass
class Packet:
    raw: bytes
    source: str
    destination: str
    protocol: int
    payload: bytes  # what follows the TCP or UDP header, or else the IP header
    source_port: int = 0
    port: int = 0
    seq: int = 0
    ack: int = 0
    flags: int = 0

    @classmethod
    def parse(cls, raw: bytes) -> "Packet":
        if raw[0] >> 4 == 6:
            family, ends, protocol, body = socket.AF_INET6, (raw[8:24], raw[24:40]), raw[6], raw[40:]
        else:
            family, ends, protocol = socket.AF_INET, (raw[12:16], raw[16:20]), raw[9]
            body = raw[(raw[0] & 15) * 4:]
        self = cls(raw, socket.inet_ntop(family, ends[0]), socket.inet_ntop(family, ends[1]), protocol, body)
        if protocol == TCP and len(body) >= 20:
            self.source_port, self.port, self.seq, self.ack, self.flags = struct.unpack("!HHIIxB", body[:14])
            self.payload = body[(body[12] >> 4) * 4:]
        elif protocol == UDP and len(body) >= 8:
            self.source_port, self.port = struct.unpack("!HH", body[:4])
            self.payload = body[8:]
        return self

    @property
    def is_link_chatter(self) -> bool:
        """IPv6 neighbour discovery, or a multicast listener report."""
        is_discovery = self.protocol == socket.IPPROTO_ICMPV6 and b"\x85" <= self.payload[:1] <= b"\x89"
        return is_discovery or self.destination == "ff02::16"


class Capture:
    """Records the frames that arrive on an interface, from now until the lab closes."""

    def __init__(self, host: Host, interface: str) -> None:
        self._frames: list[tuple[int, bytes]] = []
        self._times: list[float] = []
        self._lock, self._closed, self._lost = threading.Lock(), threading.Event(), 0
        self._sock = host.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        for option in socket.SO_RCVBUF, SO_RCVBUFFORCE:
            with contextlib.suppress(PermissionError):
                self._sock.setsockopt(socket.SOL_SOCKET, option, 64 << 20)
        self._sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        self._sock.setblocking(False)
        self._sock.bind((interface, ETH_P_ALL))
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def frames(self) -> list[tuple[int, bytes]]:
        """The EtherType and body of every frame so far."""
        self._drain()
        self._lost += struct.unpack("II", self._sock.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1]
        assert not self._lost, f"the capture missed {self._lost} frames"
        return list(self._frames)

    def packets(self, port: Optional[int] = None) -> list[Packet]:
        """The IP packets so far, less the link's own chatter."""
        parsed = (Packet.parse(body) for kind, body in self.frames() if kind in (ETH_P_IP, ETH_P_IPV6))
        return [packet for packet in parsed if not packet.is_link_chatter and port in (None, packet.port)]

    def arrivals(self) -> list[tuple[float, Packet]]:
        """The same packets, each with the time at which the kernel received it."""
        timed = ((when, Packet.parse(body)) for (kind, body), when in zip(self.frames(), self._times)
                 if kind in (ETH_P_IP, ETH_P_IPV6))
        return [(when, packet) for when, packet in timed if not packet.is_link_chatter]

    def payload(self) -> bytes:
        """All the payload so far, but for DNS."""
        return b"".join(packet.payload for packet in self.packets() if packet.port != 53)

    def _follow(self) -> None:
        while not self._closed.wait(0.01):
            self._drain()

    def _drain(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            while True:
                body, stamps, _, (_, kind, direction, *_) = self._sock.recvmsg(1 << 17, 64)
                if direction != socket.PACKET_OUTGOING:
                    seconds, microseconds = struct.unpack("ll", stamps[0][2])
                    self._times.append(seconds + microseconds / 1e6)
                    self._frames.append((kind, body))


class RawConnection:
    """A TCP client driven by hand: after the handshake it sends only what it is told to."""

    def __init__(self, host: Host, address: str, port: int, source_port: int = 0) -> None:
        self.host, self.remote = host, (address, port)
        self.local = (host.address[6 if ":" in address else 4], source_port or random.randrange(10000, 30000))
        self.seq, self.ack = random.getrandbits(32), 0
        # The host's own stack knows nothing of this connection, and would reset it.
        host.nft("add table inet raw_tcp\n"
                 "add chain inet raw_tcp input { type filter hook input priority 0; }\n"
                 f"add rule inet raw_tcp input tcp dport {self.local[1]} drop")
        self._capture = Capture(host, "eth0")
        try:
            self.send(flags=SYN, offset=-1)
            answer = wait_until(self.replies, "an answer to the SYN")[0]
        finally:
            self._capture.close()  # replies() still reads from it
        if answer.flags & RST:
            raise ConnectionRefusedError(f"{address} port {port}")
        self.ack = answer.seq + 1
        self.send()

    def segment(self, payload: bytes = b"", offset: int = 0, flags: int = ACK, options: bytes = b"") -> bytes:
        """`offset` counts from the stream's first byte."""
        return tcp(self.local, self.remote, flags, self.seq + offset, self.ack, payload, options)

    def send(self, payload: bytes = b"", offset: int = 0, flags: int = ACK, options: bytes = b"") -> None:
        send(self.host, self.segment(payload, offset, flags, options))

    def replies(self) -> list[Packet]:
        return self._capture.packets(self.local[1])
