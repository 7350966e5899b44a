# SPDX-License-Identifier: GPL-2.0-or-later
"""One machine of the lab: a network namespace with its own host name, resolv.conf and home."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Optional, TypeVar

import dns.message
import dns.query
import dns.rdatatype

from .isolation import CLONE_NEWNET, is_isolated, syscall

T = TypeVar("T")
Result = subprocess.CompletedProcess[str]
Addresses = dict[int, str]  # by IP version

PATH = "/usr/sbin:/usr/bin:/sbin:/bin:" + os.environ.get("PATH", "")
PATIENCE = 20.0  # seconds to wait for what should happen at once, on a busy machine
CA_VARIABLES = "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"

# Labs that run at once share /run, and egwd looks in these for a daemon and for execs.
OWN_RUNTIME_FOLDERS = ("mkdir -p /run/egwd /run/egwd-exec; mount -n -t tmpfs -o mode=755 none /run/egwd;"
                       "mount -n -t tmpfs -o mode=700 none /run/egwd-exec")

# The kernel takes up to a second to notice the carrier of a veth pair whose ends have the same index.
interface_indexes = itertools.count(1000)


def wait_until(condition: Callable[[], Optional[T]], what: str = "", timeout: float = PATIENCE,
               pause: float = 0.005) -> T:
    """Polls until the condition gives something true, and returns that."""
    deadline, longest = time.monotonic() + timeout, max(pause, 0.2)
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s in vain for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, longest)
    return value


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Host:
    def __init__(self, name: str, lab_dir: Path, address: Addresses, resolver: str) -> None:
        if not is_isolated():
            raise RuntimeError("call lab.isolate() first")
        self.name, self.address, self.resolver = name, address, resolver
        self.home = lab_dir / name
        self.home.mkdir()
        self.resolv_conf = self.home / "resolv.conf"
        self.resolv_conf.write_text(f"nameserver {resolver}\n")
        (self.home / "passwd").write_text(f"root:x:0:0::{self.home}:/bin/sh\n"
                                          f"git:*:1000:1000::{self.home}:/bin/sh\n"
                                          "nobody:x:65534:65534::/:/bin/false\n")
        self.env = {"PATH": PATH, "HOME": str(self.home), "LC_ALL": "C.UTF-8", "TMPDIR": str(self.home),
                    **dict.fromkeys(CA_VARIABLES, str(lab_dir / "ca.pem"))}
        self._sockets: list[socket.socket] = []
        self._processes: list[subprocess.Popen[Any]] = []
        self._keeper = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-ec",
             f"hostname {name}; mount -n --bind resolv.conf /etc/resolv.conf;"
             f"mount -n --bind passwd /etc/passwd; {OWN_RUNTIME_FOLDERS}; echo ready; exec cat"],
            cwd=self.home, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            start_new_session=True)
        self.pid = self._keeper.pid
        if not (self._keeper.stdout and self._keeper.stdout.readline()):
            raise RuntimeError(f"cannot make the namespaces of {name}")
        self.sysctl("net.ipv6.conf.default.accept_dad", 0)
        self.sysctl("net.ipv6.conf.default.router_solicitations", 0)
        self.ip("link set lo up")

    def close(self) -> None:
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for sock in self._sockets:
            sock.close()
        self._keeper.kill()
        self._keeper.communicate()

    def command(self, *argv: object) -> list[str]:
        """The command line that runs argv on this host."""
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--wd", *map(str, argv)]

    def run(self, *argv: object, check: bool = True, input: str = "", timeout: float = 60,
            env: Optional[dict[str, str]] = None) -> Result:
        result = subprocess.run(self.command(*argv), input=input, capture_output=True, errors="replace",
                                text=True, timeout=timeout, env=self.env | (env or {}))
        if check and result.returncode != 0:
            raise AssertionError(f"{self.name}: {' '.join(map(str, argv))}: exit status {result.returncode}\n"
                                 f"{result.stdout[-2000:]}{result.stderr[-2000:]}")
        return result

    def spawn(self, *argv: object, env: Optional[dict[str, str]] = None,
              **options: Any) -> "subprocess.Popen[Any]":
        """Starts a process that ends with the lab at the latest. The options are Popen's."""
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(self.command(*argv), env=self.env | (env or {}), start_new_session=True,
                                   **options)
        self._processes.append(process)
        return process

    def curl(self, *argv: object, check: bool = True, timeout: float = PATIENCE) -> Result:
        return self.run("curl", "-sS", "--fail-with-body", "--max-time", timeout, *argv, check=check,
                        timeout=timeout + PATIENCE)

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", input="\n".join(commands) + "\n")

    def nft(self, script: str) -> str:
        return self.run("nft", "-f", "-", input=script + "\n").stdout

    def sysctl(self, key: str, value: object) -> None:
        if not key.startswith("net."):
            raise ValueError(f"{key} is not private to a network namespace")
        with self.inside():
            Path("/proc/sys", key.replace(".", "/")).write_text(str(value))

    def link(self, interface: str, peer: "Host", peer_interface: str) -> None:
        """Joins two hosts by a veth pair."""
        self.ip(f"link add {interface} index {next(interface_indexes)} type veth "
                f"peer name {peer_interface} index {next(interface_indexes)} netns {peer.pid}",
                f"link set {interface} up")
        peer.ip(f"link set {peer_interface} up")

    def forward(self) -> None:
        self.sysctl("net.ipv4.ip_forward", 1)
        self.sysctl("net.ipv6.conf.all.forwarding", 1)

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        """Sockets that this thread opens meanwhile belong to this host. Names do not resolve."""
        with open("/proc/thread-self/ns/net") as outside, open(f"/proc/{self.pid}/ns/net") as namespace:
            syscall("setns", namespace.fileno(), CLONE_NEWNET)
            try:
                yield
            finally:
                syscall("setns", outside.fileno(), CLONE_NEWNET)

    def open_socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM,
                    protocol: int = 0) -> socket.socket:
        with self.inside():
            sock = socket.socket(family, kind, protocol)
        sock.settimeout(PATIENCE)
        self._sockets.append(sock)
        return sock

    def connect(self, target: str, port: int, family: int = 4, udp: bool = False, timeout: float = PATIENCE,
                source: tuple[str, int] = ("", 0)) -> socket.socket:
        """Connects to an address, or to a name after looking it up."""
        is_address = ":" in target or target.replace(".", "").isdigit()
        address = target if is_address else self.resolve(target, family)[0]
        sock = self.open_socket(family_of(address), socket.SOCK_DGRAM if udp else socket.SOCK_STREAM)
        sock.settimeout(timeout)
        if not udp:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if source != ("", 0):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind(source)
        sock.connect((address, port))
        return sock

    def query(self, name: str, kind: str = "A", tcp: bool = False, server: str = "", edns: bool = False,
              timeout: float = PATIENCE) -> dns.message.Message:
        """One DNS query, with no retry."""
        question = dns.message.make_query(name, kind, use_edns=0 if edns else False)
        with self.inside():
            if tcp:
                return dns.query.tcp(question, server or self.resolver, timeout)
            return dns.query.udp(question, server or self.resolver, timeout)

    def resolve(self, name: str, family: int = 4, **options: Any) -> list[str]:
        kind = "A" if family == 4 else "AAAA"
        answer = self.query(name, kind, **options)
        found = [str(record) for records in answer.answer for record in records
                 if records.rdtype == dns.rdatatype.from_text(kind)]
        if not found:
            raise AssertionError(f"{self.name} got no address for {name}:\n{answer}")
        return found

    def is_listening(self, port: int) -> bool:
        tables = (Path(f"/proc/{self.pid}/net/{name}").read_text() for name in ("tcp", "tcp6"))
        rows = (line.split() for table in tables for line in table.splitlines())
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)
