# SPDX-License-Identifier: GPL-2.0-or-later
"""For the commands that need no daemon: running them, making captures, and reading the man pages."""

import re
import socket
import struct
import subprocess

from lab import ROOT
from lab.daemon import SANITIZER_OPTIONS, SANITIZER_REPORT
from lab.lab import EGWD

SYN, ACK, FIN = 2, 16, 1
CLIENT, SERVER = "192.0.2.10", "203.0.113.10"


def egwd(*arguments, input=b"", status=0):
    result = subprocess.run([EGWD, *map(str, arguments)], input=input, capture_output=True, timeout=60,
                            env=SANITIZER_OPTIONS)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    assert result.returncode in (status if isinstance(status, tuple) else [status]), result
    return result


def not_in_man_pages(names):
    """Those of the names that no man page has in bold."""
    text = "".join(page.read_text() for page in ROOT.glob("man/*.scd")).replace("\\*", "")
    return sorted(set(names) - set(re.findall(r"[\w-]+", " ".join(re.findall(r"\*([^*\n]+)\*", text)))))


def segment(source, target, seq, flags, data=b""):
    body = struct.pack("!HHIIBBHI", source[1], target[1], seq, 0, 0x50, flags, 65535, 0) + data
    return struct.pack("!BBHIBBH4s4s", 0x45, 0, 20 + len(body), 0, 64, 6, 0, socket.inet_aton(source[0]),
                       socket.inet_aton(target[0])) + body


def upload(host, size, port=40000, client=CLIENT):
    """The IP packets of one HTTP request, with a body of whole kilobytes."""
    ends, seq = ((client, port), (SERVER, 80)), 1
    packets = [segment(*ends, 0, SYN), segment(*ends[::-1], 0, SYN | ACK)]
    for data in [f"POST / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()] + [bytes(1000)] * (size // 1000):
        packets.append(segment(*ends, seq, ACK, data))
        seq += len(data)
    return packets + [segment(*ends, seq, FIN | ACK), segment(*ends[::-1], 1, FIN | ACK)]


def pcap(frames, link=101, second=lambda index: 1700000000):
    return struct.pack("<IHHQII", 0xa1b2c3d4, 2, 4, 0, 1 << 18, link) + b"".join(
        struct.pack("<IIII", second(index), 0, len(frame), len(frame)) + frame
        for index, frame in enumerate(frames))


def pcapng(frames, link=101):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)
    time = divmod(1700000000 * 10**6, 1 << 32)
    return (block(0x0a0d0d0a, struct.pack("<IHHq", 0x1a2b3c4d, 1, 0, -1))
            + block(1, struct.pack("<HHI", link, 0, 1 << 18))
            + b"".join(block(6, struct.pack("<5I", 0, *time, len(frame), len(frame)) + frame)
                       for frame in frames))
