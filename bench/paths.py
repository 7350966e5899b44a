# SPDX-License-Identifier: GPL-2.0-or-later
"""A lab for each way through the control node. Each passes one server name, and logs each connection."""

import contextlib
import glob
import os
import resource
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

from lab import Host, Lab, budget, client, policy, servers, wait_until
from lab.lab import EGWD

LOAD = Path(os.environ.get("EGWD_LOAD", EGWD.parent / "bench/load"))
NAME, PORT, PROXY_PORT = "sink.example.com", 443, 8443
POLICY = policy(f"{NAME}:{PORT}", budget(NAME, bytes_per_minute="10TiB"))


class Sample(NamedTuple):
    rate: float
    p50: float
    p99: float
    cpu: float  # microseconds for each turn, of all that the benchmark runs


def cpu_microseconds() -> float:
    """The benchmark has a PID namespace of its own. The kernel's work on a packet counts for its sender."""
    ended, running = resource.getrusage(resource.RUSAGE_CHILDREN), 0
    for task in glob.glob("/proc/[0-9]*/task/*/schedstat"):
        with contextlib.suppress(OSError):
            running += int(Path(task).read_text().split()[0])
    return running / 1000 + (ended.ru_utime + ended.ru_stime - time.process_time()) * 1e6


@contextlib.contextmanager
def one_core() -> Iterator[set[int]]:
    """Pins all that starts meanwhile, and yields the other cores, if there are any.

    With one core for client, server and filter, a rate is the inverse of all their work. On several, it
    depends on where the scheduler puts them, and a filter with a core to itself would seem to cost nothing.
    """
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield cores - {max(cores)} or cores
    finally:
        os.sched_setaffinity(0, cores)


class Way:
    def __init__(self, name: str, set_up: Callable[[Lab], object]) -> None:
        self.name, self.lab = name, Lab()
        self.hello = self.lab.dir / "hello"
        self.hello.write_bytes(client.hello(NAME, after=[client.padding(400)]))
        for host in self.lab.control, *self.lab.sandboxes.values():
            host.sysctl("net.ipv4.tcp_tw_reuse", 1)
            host.sysctl("net.ipv4.ip_local_port_range", "10000 65000")
        for address in servers.SINK.values():
            self.lab.internet.spawn(LOAD, "serve", address, PORT)
        set_up(self.lab)
        for sandbox in self.lab.sandboxes.values():
            sandbox.resolve(NAME)
        wait_until(lambda: self.spawn("connect", 1, 1, stderr=subprocess.DEVNULL).wait() == 0, name)

    def spawn(self, mode: str, milliseconds: float, *rest: object, family: int = 4, host: Host | None = None,
              **options: Any) -> "subprocess.Popen[Any]":
        with self.hello.open("rb") as hello:
            return (host or self.lab.sandbox()).spawn(
                LOAD, mode, servers.SINK[family], PORT, milliseconds, *rest, stdin=hello,
                stdout=subprocess.PIPE, **options)

    def load(self, mode: str, seconds: float, threads: int, family: int = 4) -> Sample:
        before = cpu_microseconds()
        process = self.spawn(mode, seconds * 1000, threads, family=family)
        printed = process.communicate(timeout=seconds + 60)[0]
        if process.returncode:
            raise RuntimeError(f"{mode} through {self.name} failed:\n{self.lab.daemon.stderr}")
        rate, p50, p99, turns = map(float, printed.split())
        return Sample(rate, p50, p99, (cpu_microseconds() - before) / turns)

    def refuses_other_names(self) -> bool:
        with self.lab.sandbox().connect(NAME, PORT) as connection:
            connection.settimeout(2)
            try:
                connection.sendall(client.hello("unlisted.example.com"))
                return connection.recv(1) != b"!"
            except OSError:
                return True


def forwarding(lab: Lab) -> None:
    lab.control.nft("""table inet peer {
        chain forward { type filter hook forward priority 0; ct state invalid drop; }
    }""")


def egwd(lab: Lab) -> None:
    lab.start(POLICY)


def proxy(lab: Lab, settings: str, *command: object) -> None:
    (lab.dir / "proxy.conf").write_text(settings)
    lab.control.nft(f"""table ip peer {{
        chain prerouting {{
            type nat hook prerouting priority dstnat; iifname sb0 tcp dport {PORT} redirect to {PROXY_PORT};
        }}
    }}""")
    with (lab.dir / "proxy.log").open("ab") as log:
        lab.control.spawn(*command, lab.dir / "proxy.conf", stdout=log, stderr=log)


def haproxy(lab: Lab) -> None:
    proxy(lab, f"""
        global
            maxconn 4096
            log stdout format raw daemon
        listen egress
            mode tcp
            bind :{PROXY_PORT}
            log global
            option tcplog
            option splice-auto
            timeout connect 5s
            timeout client 60s
            timeout server 60s
            tcp-request inspect-delay 5s
            tcp-request content accept if {{ req.ssl_sni -i {NAME} }}
            tcp-request content reject
            server original 0.0.0.0\n""", "haproxy", "-db", "-f")


def nginx(lab: Lab) -> None:
    proxy(lab, f"""
        load_module /usr/lib/nginx/modules/ngx_stream_module.so;
        daemon off; user root; worker_processes 1; pid {lab.dir}/proxy.pid;
        events {{ worker_connections 4096; }}
        stream {{
            log_format flow '$remote_addr $ssl_preread_server_name $bytes_sent $bytes_received';
            access_log {lab.dir}/proxy.log flow buffer=64k;
            map $ssl_preread_server_name $allowed {{ {NAME} {servers.SINK[4]}:{PORT}; }}
            server {{ listen {PROXY_PORT} reuseport; ssl_preread on; proxy_pass $allowed; }}
        }}""", "nginx", "-e", "stderr", "-c")


def squid(lab: Lab) -> None:
    home = lab.dir / "squid"
    lab.control.run("install", "-d", "-o", "nobody", home)
    lab.control.run("install", "-o", "nobody", lab.internet.home / "cert.pem", lab.internet.home / "key.pem",
                    home)
    lab.control.run("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
    proxy(lab, f"""
        http_port 127.0.0.1:3128
        https_port {PROXY_PORT} intercept ssl-bump tls-cert={home}/cert.pem tls-key={home}/key.pem \\
            generate-host-certificates=off
        acl step1 at_step SslBump1
        acl allowed ssl::server_name {NAME}
        ssl_bump peek step1
        ssl_bump splice allowed
        ssl_bump terminate all
        http_access allow all
        cache deny all
        cache_effective_user nobody
        dns_nameservers {lab.resolver[4]}
        max_filedescriptors 8192
        pinger_enable off
        pid_filename none
        cache_log {home}/cache.log
        access_log stdio:{home}/access.log\n""", "squid", "-N", "-f")


LIMIT = "forwarding"
PROXIES = {"HAProxy": haproxy, "nginx": nginx, "Squid": squid}
