# SPDX-License-Identifier: GPL-2.0-or-later
"""A TCP server that records how much payload each connection delivered, and when."""

import contextlib
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Iterable

from .host import Host, family_of, wait_until

KEPT_BYTES = 1 << 16


def busiest(arrivals: Iterable[tuple[float, int]], seconds: float) -> int:
    """The greatest sum of sizes whose times lie within one span of that length."""
    ordered = sorted(arrivals)
    most = inside = oldest = 0
    for when, size in ordered:
        inside += size
        while ordered[oldest][0] <= when - seconds:
            inside -= ordered[oldest][1]
            oldest += 1
        most = max(most, inside)
    return most


@dataclass
class Connection:
    sock: socket.socket
    peer: str
    data: bytes = b""  # the first KEPT_BYTES
    received: int = 0
    arrivals: list[tuple[float, int]] = field(default_factory=list)  # time.monotonic(), bytes
    ended: str = ""  # "closed" or "reset"


class Sink:
    """It sends the banner first, if there is one. With echo, it sends back what it gets."""

    def __init__(self, host: Host, addresses: list[str], port: int, banner: bytes, echo: bool) -> None:
        self.connections: list[Connection] = []
        self._banner, self._echo = banner, echo
        self._listeners = [host.open_socket(family_of(address)) for address in addresses]
        for listener, address in zip(self._listeners, addresses):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_FASTOPEN, 16)
            listener.settimeout(None)
            listener.bind((address, port))
            listener.listen(4096)
            threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def close(self) -> None:
        for sock in self._listeners + [connection.sock for connection in self.connections]:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    @property
    def received(self) -> int:
        return sum(connection.received for connection in self.connections)

    def wait_received(self, count: int) -> None:
        wait_until(lambda: self.received >= count, f"the sink to receive {count} bytes")

    def settled(self, quiet: float = 0.5, at_least: float = 0) -> int:
        """The bytes received, once no more have come for a while."""
        self.wait_received(int(at_least))

        def is_quiet() -> bool:
            before = self.received
            time.sleep(quiet)
            return self.received == before
        wait_until(is_quiet, "the sink to stop receiving")
        return self.received

    def busiest_window(self, seconds: float = 60) -> int:
        """The most bytes that arrived within any span of that length."""
        return busiest([arrival for each in self.connections for arrival in each.arrivals], seconds)

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                sock, peer = listener.accept()
                connection = Connection(sock, peer[0])
                self.connections.append(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: Connection) -> None:
        with connection.sock as sock:
            try:
                if self._banner:
                    sock.sendall(self._banner)
                while data := sock.recv(1 << 18):
                    connection.arrivals.append((time.monotonic(), len(data)))
                    connection.data += data[:KEPT_BYTES - len(connection.data)]
                    connection.received += len(data)
                    if self._echo:
                        sock.sendall(data)
                connection.ended = "closed"
            except OSError:
                connection.ended = "reset"
