# SPDX-License-Identifier: GPL-2.0-or-later
"""The real servers of the lab's internet: dnsmasq, nginx and sshd."""

import json
import re
import socket
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, Sequence

from .host import PATIENCE, Host, wait_until

RESOLVER = {4: "198.51.100.53", 6: "2001:db8:100::53"}
PROXY = {4: "198.51.100.3", 6: "2001:db8:100::3"}
WEB = {4: "203.0.113.10", 6: "2001:db8:113::10"}
HTTPBIN = {4: "203.0.113.11", 6: "2001:db8:113::11"}
ELSEWHERE = {4: "203.0.113.12", 6: "2001:db8:113::12"}
SINK = {4: "203.0.113.20", 6: "2001:db8:113::20"}  # nginx leaves this one alone

NAMES = {
    "allowed.example.com": WEB,
    "unlisted.example.com": WEB,
    "httpbin.org": HTTPBIN,
    "elsewhere.example.com": ELSEWHERE,
    "sink.example.com": SINK,
    "proxy.example.com": PROXY,
}
DOWNLOADS = {"1MiB": 1 << 20, "64MiB": 64 << 20, "1GiB": 1 << 30, "2GiB": 2 << 30}


def start_until(host: Host, log: Path, is_ready: Callable[[], bool], *argv: object) -> None:
    with log.open("w") as output:
        process = host.spawn(*argv, stdout=output, stderr=output)
    wait_until(lambda: is_ready() or process.poll() is not None, f"{argv[0]} to listen")
    if process.poll() is not None:
        raise RuntimeError(f"{argv[0]} did not start: {log.read_text()}")


def start(host: Host, port: int, *argv: object) -> None:
    start_until(host, host.home / f"server-{port}.log", lambda: host.is_listening(port), *argv)


class Resolver:
    """dnsmasq. It has no upstream, so any name that it was not given is NXDOMAIN."""

    def __init__(self, host: Host, addresses: Iterable[str], names: Mapping[str, Iterable[str]], ttl: int,
                 extra: Sequence[str]) -> None:
        self.log = host.home / "queries.log"
        hosts, conf = host.home / "dnsmasq.hosts", host.home / "dnsmasq.conf"
        hosts.write_text("".join(f"{address} {name}\n" for name in names for address in names[name]))
        conf.write_text("\n".join([
            "no-resolv", "no-hosts", "local=/#/", "bind-interfaces", "log-queries", f"local-ttl={ttl}",
            f"log-facility={self.log}", f"addn-hosts={hosts}", f"listen-address={','.join(addresses)}",
            *extra, ""]))
        start(host, 53, "dnsmasq", "--keep-in-foreground", "--user=", "--group=", "--pid-file=",
              f"--conf-file={conf}")
        wait_until(lambda: self.log.exists() and f"read {hosts}" in self.log.read_text(), "dnsmasq's names")

    def queries(self) -> list[str]:
        """The names that it has been asked for, in order."""
        return re.findall(r"query\[[^]]*\] (\S+) from", self.log.read_text(errors="replace"))


NGINX_CONF = """
daemon off; master_process off; user root root; pid {name}.pid;
events {{ worker_connections 1000; }}
http {{
    client_body_temp_path body; proxy_temp_path body; fastcgi_temp_path body; uwsgi_temp_path body;
    scgi_temp_path body;
    {sites}
}}
"""


def start_nginx(host: Host, name: str, sites: str) -> None:
    """One process, whose configuration and errors are in the host's home, under that name."""
    (host.home / f"{name}.conf").write_text(NGINX_CONF.format(name=name, sites=sites))
    # It writes its pid once all its ports are open.
    start_until(host, host.home / f"{name}.errors", (host.home / f"{name}.pid").exists,
                "nginx", "-p", host.home, "-c", f"{name}.conf", "-e", "stderr")


WEB_SITES = """
    log_format json escape=json '{"host":"$host","method":"$request_method","path":"$uri","status":$status,'
                                '"client":"$remote_addr","server":"$server_addr","bytes":$request_length}';
    server {
        LISTEN
        access_log access.log json;
        ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
        ssl_ecdh_curve X25519:prime256v1;
        client_max_body_size 0; large_client_header_buffers 4 64k; keepalive_timeout 600; sendfile on;
        location / { return 200 "hello from $host\\n"; }
        location /files/ { root .; }
        # Unlike "return", a proxy reads the whole body before it answers.
        location /post { proxy_pass http://unix:HOME/post.sock; }
    }
    server { listen unix:HOME/post.sock; access_log off; client_max_body_size 0;
             return 200 "received $content_length bytes\\n"; }
"""


class Web:
    """nginx on ports 80 and 443, and with HTTP/2 on 4443. / greets, /post takes a body, and /files/ serves
    self.files."""

    def __init__(self, host: Host, names: Iterable[str]) -> None:
        self.log, self.files = host.home / "access.log", host.home / "files"
        self.files.mkdir()
        for name, size in DOWNLOADS.items():
            with (self.files / name).open("w") as sparse:
                sparse.truncate(size)
        self._certify(host, names)
        addresses = [form for pair in (WEB, HTTPBIN, ELSEWHERE) for form in (pair[4], f"[{pair[6]}]")]
        listen = "".join(f"listen {a}:80 fastopen=16; listen {a}:443 ssl fastopen=16;"
                         f"listen {a}:4443 ssl http2;" for a in addresses)
        start_nginx(host, "nginx", WEB_SITES.replace("LISTEN", listen).replace("HOME", str(host.home)))

    @staticmethod
    def _certify(host: Host, names: Iterable[str]) -> None:
        new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1".split()
        host.run(*new, "-subj", "/CN=egwd lab CA", "-keyout", "ca.key", "-out", "../ca.pem",
                 "-addext", "keyUsage=critical,keyCertSign")
        host.run(*new, "-subj", "/CN=egwd lab", "-keyout", "key.pem", "-out", "cert.pem",
                 "-CA", "../ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE",
                 "-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in names))

    def requests(self) -> list[dict[str, Any]]:
        """Finished requests: host, method, path, status, client, server and bytes."""
        # nginx logs a request after it has answered, but before it turns to another.
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(PATIENCE)
            probe.connect(str(self.log.with_name("post.sock")))
            probe.sendall(b"GET / HTTP/1.0\r\n\r\n")
            probe.recv(1)
        return [json.loads(line) for line in self.log.read_text(errors="replace").split("\n")[:-1]]


def serve_ssh(host: Host, clients: Iterable[Host]) -> None:
    """Starts sshd, and gives each client a key for the user "git"."""
    for key in "host_key", "client_key":
        host.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    (host.home / "sshd_config").write_text(
        f"HostKey {host.home}/host_key\nAuthorizedKeysFile {host.home}/client_key.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nSubsystem sftp internal-sftp\n")
    for client in clients:
        folder = client.home / ".ssh"
        folder.mkdir()
        (folder / "known_hosts").write_text("* " + (host.home / "host_key.pub").read_text())
        (folder / "ssh_config").write_text(f"IdentityFile {host.home}/client_key\nBatchMode yes\n")
        client.run("mount", "-n", "--bind", folder, "/etc/ssh")
    # As root, sshd switches to other users, and an unprivileged lab has none.
    host.sysctl("net.ipv4.ip_unprivileged_port_start", 0)
    start(host, 22, "unshare", "--map-user=1000", "--map-group=1000",
          "/usr/sbin/sshd", "-D", "-e", "-f", host.home / "sshd_config")


def serve_git(host: Host) -> Path:
    """Makes /files/project.git, a repository whose one file is README."""
    host.run("sh", "-ec", """
        git init -q -b main project
        echo 'cloned in the lab' > project/README
        git -C project add README
        git -C project -c user.name=lab -c user.email=lab@example.com commit -q -m 'Add a README'
        git clone -q --bare project files/project.git
        git -C files/project.git update-server-info""")
    return host.home / "files/project.git"
