# SPDX-License-Identifier: GPL-2.0-or-later
"""The lab's network, and the handle that tests and the rehearsal hold.

    agent-1 192.0.2.10 ─┐ box1              control node                  internet
    agent-2 192.0.2.11 ─┴ eth0 192.0.2.2 ── sb0 192.0.2.1                 198.51.100.53 (DNS)
                                            wan0 198.51.100.1 ── eth0     203.0.113.0/24 (servers)
"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Iterable, Mapping, Optional, Sequence

import yaml

from . import policies, servers
from .daemon import SANITIZER_OPTIONS, SANITIZER_REPORT, Daemon, Event
from .host import PATIENCE, Addresses, Host, Result, wait_until
from .packets import Capture
from .proxy import Proxy
from .sink import Sink

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("EGWD_SHARED", ROOT.parent / "shared")).resolve()
EGWD = Path(os.environ.get("EGWD", ROOT / "build/egwd")).resolve()
UNENFORCED = os.environ.get("EGWD_LAB_UNENFORCED") == "1"

CONTROL = {4: "192.0.2.1", 6: "2001:db8:1::1"}  # as box1 sees it
CONTROL_WAN = {4: "198.51.100.1", 6: "2001:db8:100::1"}
INTERNET = {4: "198.51.100.2", 6: "2001:db8:100::2"}

Policy = dict[str, Any] | str | Path  # data, YAML text, or a file


def to_yaml(data: dict[str, Any]) -> str:
    # A pass through JSON unshares lists, which would otherwise become YAML anchors.
    return str(yaml.safe_dump(json.loads(json.dumps(data)), sort_keys=False))


def merge(into: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Mappings merge, None deletes a key, and anything else replaces."""
    for key, value in changes.items():
        if value is None:
            into.pop(key, None)
        elif isinstance(value, dict) and isinstance(into.get(key), dict):
            merge(into[key], value)
        else:
            into[key] = value


class Lab:
    def __init__(self, sandboxes: int = 2, masquerade: bool = False, resolver: str = "upstream",
                 names: Optional[Mapping[str, Iterable[str]]] = None, ttl: int = 60,
                 dnsmasq: Sequence[str] = ()) -> None:
        """`resolver` is "upstream" or "control". `names` adds to DNS and to the web server's certificate.
        `dnsmasq` holds further lines of its configuration."""
        self.dir = Path(tempfile.mkdtemp(prefix="lab-", dir="/run"))
        self.dir.chmod(0o755)
        self._cleanup = contextlib.ExitStack()
        # A shell that was hung up may still write its history. What is left goes with the private /run.
        self._cleanup.callback(shutil.rmtree, self.dir, ignore_errors=True)
        self.resolver = {"upstream": servers.RESOLVER, "control": CONTROL}[resolver]
        self.nodes: dict[str, Host] = {}
        self.sandboxes: dict[str, Host] = {}
        self.config_file, self.state_dir = self.dir / "egwd.yaml", self.dir / "state"
        self.socket = self.dir / "control.sock"
        self.config: dict[str, Any] = {"state_dir": str(self.state_dir), "socket": str(self.socket),
                                       "resolvers": [*self.resolver.values()], "nodes": {}, "sandboxes": {}}
        self.control, self.internet = self.add_host("control", CONTROL), self.add_host("internet", INTERNET)
        self._wire_internet(masquerade)
        self.node = self.add_node()
        for _ in range(sandboxes):
            self.add_sandbox()
        zone = {name: list(pair.values()) for name, pair in servers.NAMES.items()}
        zone |= {name: list(addresses) for name, addresses in (names or {}).items()}
        self.dns = servers.Resolver(self.internet if resolver == "upstream" else self.control,
                                    self.resolver.values(), zone, ttl, dnsmasq)
        self.web = servers.Web(self.internet, ["*.example.com", *zone])
        self.daemon = Daemon(self.control, EGWD, self.config_file)
        self._cleanup.callback(self.daemon.finish)
        self._warm_up()

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    # The network

    def add_host(self, name: str, address: Addresses) -> Host:
        """A host with no links yet."""
        host = Host(name, self.dir, address, self.resolver[4])
        self._cleanup.callback(host.close)
        return host

    def add_node(self) -> Host:
        """box1 on sb0, then box2 on sb1, and so on up to four. Each has a /26 and a /64 behind it."""
        index = len(self.nodes)
        interface, first, net6 = f"sb{index}", 64 * index, f"2001:db8:{index + 1}:"
        gateway = {4: f"192.0.2.{first + 1}", 6: f"{net6}:1"}
        node = self.add_host(f"box{index + 1}", {4: f"192.0.2.{first + 2}", 6: f"{net6}:2"})
        node.forward()
        self.control.link(interface, node, "eth0")
        self.control.ip(f"addr add {gateway[4]}/29 dev {interface}",
                        f"addr add {gateway[6]}/125 dev {interface}",
                        f"route add 192.0.2.{first}/26 via {node.address[4]}",
                        f"route add {net6}:/64 via {node.address[6]}")
        node.ip(f"addr add {node.address[4]}/29 dev eth0", f"addr add {node.address[6]}/125 dev eth0",
                f"route add default via {gateway[4]}", f"route add default via {gateway[6]}")
        self.nodes[node.name] = node
        self.config["nodes"][node.name] = {"interface": interface, "addresses": list(node.address.values()),
                                           "on_trip": "finding"}
        return node

    def add_sandbox(self, node: Optional[Host] = None, configured: bool = True) -> Host:
        """agent-1, then agent-2, and so on. To egwd, one that is not configured is an unknown source."""
        node, index = node or self.node, len(self.sandboxes)
        name, last = f"agent-{index + 1}", int(node.address[4].split(".")[3]) + 8 + index
        sandbox = self.add_host(name, {4: f"192.0.2.{last}", 6: f"{node.address[6][:-1]}{10 + index}"})
        node.link(name, sandbox, "eth0")
        node.ip(f"addr add fe80::1/64 dev {name}",
                *(f"route add {address} dev {name}" for address in sandbox.address.values()))
        sandbox.ip(*(f"addr add {address} dev eth0" for address in sandbox.address.values()),
                   f"route add default via {node.address[4]} dev eth0 onlink",
                   "route add default via fe80::1 dev eth0")
        self.sandboxes[name] = sandbox
        if configured:
            self.config["sandboxes"][name] = {"node": node.name, "addresses": list(sandbox.address.values()),
                                              "policy": self.write_policy(name, policies.DEFAULT).name}
        return sandbox

    def _wire_internet(self, masquerade: bool) -> None:
        self.control.forward()
        self.control.link("wan0", self.internet, "eth0")
        self.control.ip(f"addr add {CONTROL_WAN[4]}/24 dev wan0", f"addr add {CONTROL_WAN[6]}/64 dev wan0",
                        *(f"route add default via {address}" for address in INTERNET.values()))
        served = servers.WEB, servers.HTTPBIN, servers.ELSEWHERE, servers.SINK
        self.internet.ip(*(f"addr add {pair[4]}/24 dev eth0\naddr add {pair[6]}/64 dev eth0"
                           for pair in (INTERNET, servers.RESOLVER, servers.PROXY)),
                         *(f"addr add {address} dev lo" for pair in served for address in pair.values()),
                         "route add local 203.0.113.0/24 dev lo",
                         f"route add 192.0.2.0/24 via {CONTROL_WAN[4]}",
                         f"route add 2001:db8::/40 via {CONTROL_WAN[6]}")
        self.internet.sysctl("net.ipv4.tcp_fastopen", 3)
        if masquerade:
            self.control.nft("""table inet lab_nat {
                chain postrouting { type nat hook postrouting priority srcnat; oifname wan0 masquerade; }
            }""")

    def _warm_up(self) -> None:
        """A reset from the far end shows that the path works, and fills the neighbour caches."""
        def is_reset(host: Host, address: str) -> bool:
            try:
                host.connect(address, 9, timeout=0.2).close()
            except OSError as error:
                return isinstance(error, ConnectionRefusedError)
            return False
        for host in self.sandboxes.values():
            for address in servers.WEB.values():
                wait_until(lambda: is_reset(host, address), f"a path from {host.name} to {address}")

    def sandbox(self, name: str = "agent-1") -> Host:
        return self.sandboxes[name]

    # The far end

    def sink(self, port: int = 9000, banner: bytes = b"", echo: bool = False, host: Optional[Host] = None,
             addresses: Iterable[str] = ()) -> Sink:
        """By default at sink.example.com; given a host, at that host's addresses."""
        where = list(addresses or (host.address if host else servers.SINK).values())
        sink = Sink(host or self.internet, where, port, banner, echo)
        self._cleanup.callback(sink.close)
        return sink

    def capture(self, host: Optional[Host] = None, interface: str = "eth0") -> Capture:
        """By default, of what reaches the internet."""
        capture = Capture(host or self.internet, interface)
        self._cleanup.callback(capture.close)
        return capture

    def serve_ssh(self) -> None:
        servers.serve_ssh(self.internet, self.sandboxes.values())

    def serve_git(self) -> Path:
        return servers.serve_git(self.internet)

    def serve_proxy(self, authenticate: bool = False) -> Proxy:
        """Squid, at proxy.example.com."""
        return Proxy(self.internet, authenticate)

    # egwd

    def write_policy(self, name: str, policy: Policy) -> Path:
        path = self.dir / f"{name}.yaml"
        text = policy.read_text() if isinstance(policy, Path) else policy
        path.write_text(text if isinstance(text, str) else to_yaml(text))
        return path

    def configure(self, policy: Optional[Policy] = None, **changes: Any) -> None:
        """Gives every sandbox the policy, merges the changes into self.config, and writes egwd.yaml."""
        if policy is not None:
            for name in self.sandboxes:
                self.write_policy(name, policy)
        merge(self.config, changes)
        self.config_file.write_text(to_yaml(self.config))

    def start(self, policy: Optional[Policy] = None, **changes: Any) -> Host:
        """Configures egwd and waits until it is enforcing. Returns agent-1, or box1 if there is none."""
        self.configure(policy, **changes)
        if not UNENFORCED:
            self.daemon.start()
        return self.sandboxes.get("agent-1", self.node)

    def egwd(self, command: str, *arguments: object, check: bool = True) -> Result:
        """Runs a subcommand on the control node, with the lab's configuration."""
        if UNENFORCED:
            return Result([command], 0, "", "")
        result = self.control.run(EGWD, command, "--config", self.config_file, *arguments, check=check,
                                  env=SANITIZER_OPTIONS)
        assert result.returncode >= 0 and not SANITIZER_REPORT.search(result.stderr), result
        return result

    def status(self, name: str = "") -> Any:
        """All of `egwd status --json`, or the entry of one sandbox or node."""
        status = json.loads(self.egwd("status", "--json").stdout)
        entries = {entry["name"]: entry for entry in status["sandboxes"] + status["nodes"]}
        return entries[name] if name else status

    def events(self, event: str = "", **fields: object) -> list[Event]:
        return self.daemon.events(event, **fields)

    def wait_event(self, event: str, timeout: float = PATIENCE, **fields: Any) -> Event:
        """The first such event, whether it has come already or is still to come."""
        assert not UNENFORCED, "there are no events without egwd"
        return wait_until(lambda: self.events(event, **fields), f"a {event} event with {fields}", timeout)[0]

    def ruleset(self) -> str:
        return self.control.run("nft", "list", "ruleset").stdout
