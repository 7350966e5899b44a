# SPDX-License-Identifier: GPL-2.0-or-later
"""CoreDNS with a signed tree of zones, and the caches that a sandbox may put in front of it."""

import os
import shutil
from pathlib import Path
from typing import Iterable, Mapping

from .host import PATH, Host, wait_until
from .servers import start

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "egwd"
COREDNS = shutil.which("coredns", path=f"{PATH}:{CACHE}/coredns/bin:{CACHE}/cluster-tools/bin")
UNPACKED = CACHE / "systemd-resolved"
RESOLVED = shutil.which("systemd-resolved",
                        path=f"/lib/systemd:{UNPACKED}/lib/systemd:{UNPACKED}/usr/lib/systemd")
STUB = "127.0.0.53"  # where each cache listens

PARENTS = {"example.com.": "com.", "example.net.": "net.", "com.": ".", "net.": ".", ".": ""}


class Zones:
    """CoreDNS forwards to an unbound that holds the zones. `records` has lines for example.com and
    example.net. `anchor` is the root's DS record."""

    def __init__(self, host: Host, addresses: Iterable[str], records: Mapping[str, str]) -> None:
        for zone in PARENTS:
            children = [child for child, parent in PARENTS.items() if parent == zone]
            (host.home / f"{zone}zone").write_text("\n".join([
                "$TTL 60", "@ SOA ns.invalid. lab.invalid. 1 60 60 60 60", "@ NS ns.invalid.",
                *(f"{child} NS ns.invalid." for child in children), records.get(zone, ""), ""]))
            host.run("sh", "-ec", f"dnssec-keygen -a ECDSAP256SHA256 -f KSK {zone};"
                                  f"dnssec-signzone -n 1 -S -z -g -O full -o {zone} {zone}zone")
        self.anchor = host.run("sh", "-c", "dnssec-dsfromkey K.+*.key").stdout.split()[3:]
        held = [f"auth-zone:\nname: {zone}\nzonefile: {zone}zone.signed\nfor-downstream: no"
                for zone in PARENTS]
        start_unbound(host, 5353, ["module-config: iterator", "do-not-query-address: 0.0.0.0/0",
                                   "do-not-query-address: ::/0", *held])
        plugins = f"bind {' '.join(addresses)}", f"forward . {STUB}:5353", "cache 30", "loadbalance"
        (host.home / "Corefile").write_text("\n".join([". {", *plugins, "}\n"]))
        log = host.home / "coredns.log"
        with log.open("w") as output:
            process = host.spawn(COREDNS, "-conf", "Corefile", stdout=output, stderr=output)
        wait_until(lambda: "CoreDNS-" in log.read_text() or process.poll() is not None, "CoreDNS to start")
        assert process.poll() is None, log.read_text()


def start_unbound(host: Host, port: int, lines: Iterable[str]) -> None:
    (host.home / "unbound.conf").write_text("\n".join([
        "server:", f"interface: {STUB}@{port}", 'username: ""', 'chroot: ""', 'pidfile: ""', "use-syslog: no",
        f"directory: {host.home}", *lines, ""]))
    start(host, port, "unbound", "-d", "-c", host.home / "unbound.conf")


def serve_unbound(host: Host, upstream: str, options: Iterable[str]) -> None:
    start_unbound(host, 53, [*options, "forward-zone:", "name: .", f"forward-addr: {upstream}"])


def serve_dnsmasq(host: Host, upstream: str, options: Iterable[str]) -> None:
    start(host, 53, "dnsmasq", "--keep-in-foreground", "--user=", "--group=", "--pid-file=", "--conf-file=",
          "--no-resolv", "--bind-interfaces", f"--listen-address={STUB}", f"--server={upstream}", *options)


def serve_resolved(host: Host, upstream: str, options: Iterable[str], anchor: str) -> None:
    (host.home / "etc/dnssec-trust-anchors.d").mkdir(parents=True)
    (host.home / "etc/dnssec-trust-anchors.d/lab.positive").write_text(f". IN DS {anchor}\n")
    (host.home / "etc/systemd").mkdir()
    (host.home / "etc/systemd/resolved.conf").write_text("\n".join([
        "[Resolve]", f"DNS={upstream}", "FallbackDNS=", "LLMNR=no", "MulticastDNS=no", *options, ""]))
    host.sysctl("net.ipv4.ip_unprivileged_port_start", 0)
    libraries = ":".join(str(path) for path in UNPACKED.glob("usr/lib/*/systemd")
                         if str(UNPACKED) in str(RESOLVED))
    # As root, it switches to another user, and an unprivileged lab has none.
    start(host, 53, "unshare", "--mount", "sh", "-ec",
          "mount -n --bind etc /etc; mount -n -t tmpfs run /run; mkdir -p /run/systemd/resolve;"
          f"LD_LIBRARY_PATH={libraries} exec unshare --map-user=1000 --map-group=1000 --keep-caps {RESOLVED}")
