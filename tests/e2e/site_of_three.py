# SPDX-License-Identifier: GPL-2.0-or-later
"""Three control nodes, each a lab of its own, whose sandboxes are all in the pool "research"."""

import contextlib

import dns.exception

from faults import METERED, MIB, repeating
from lab import UNENFORCED, policy, wait_until
from lab.daemon import SANITIZER_OPTIONS, SANITIZER_REPORT
from lab.etcd import Etcd
from lab.lab import EGWD
from lab.servers import SINK
from lab.sink import busiest


class ControlNode:
    def __init__(self, lab, etcd, number):
        self.lab, self.agent, self.sink, self.name = lab, lab.sandbox(), lab.sink(), f"control-{number + 1}"
        self.share, self.log, self.env, self.sock = None, lab.control.home / "share.log", {}, None
        etcd.connect(lab.control)
        self.log.touch()
        lab.configure(policy(f"sink.example.com:{METERED}"), etcd=etcd.config(self.name, number),
                      default_budget="none", hosts={"sink.example.com": [SINK[4]]},
                      sandboxes={name: {"pool": "research"} for name in lab.sandboxes})

    def start(self, **limits):
        self.lab.configure(pools={"research": limits})
        if not UNENFORCED:
            self.lab.daemon.start(env=self.env)
            self.start_share()

    def start_share(self):
        with self.log.open("ab") as log:
            self.share = self.lab.control.spawn(EGWD, "share", "--config", self.lab.config_file, stderr=log,
                                                env=SANITIZER_OPTIONS | self.env)

    def kill_share(self):
        said = self.log.read_text()
        assert self.share.poll() is None and not SANITIZER_REPORT.search(said), said
        self.share.kill()
        self.share.wait()

    def crash_share(self):
        self.kill_share()
        self.start_share()

    def crash_daemon(self):
        self.lab.daemon.kill()
        self.lab.daemon.start(env=self.env)

    def pool(self):
        [pool] = self.lab.status()["pools"]
        return pool

    def parts(self):
        return {part["name"]: part for part in self.pool()["control_nodes"]}

    def send(self):
        """As fast as it can, for a moment. A connection that has stalled for long is replaced."""
        try:
            self.sock = self.sock or self.agent.connect(SINK[4], METERED, timeout=3)
            self.sock.send(bytes(MIB))
        except (OSError, dns.exception.Timeout):
            self.sock = self.sock and self.sock.close()
            raise


class Site:
    def __init__(self, make_lab):
        labs = [make_lab() for _ in range(3)]
        self.etcd = Etcd(labs[0])
        self.nodes = [ControlNode(lab, self.etcd, number) for number, lab in enumerate(labs)]

    def start(self, **limits):
        for node in self.nodes:
            node.start(**limits)
        self.wait_ready()

    def wait_ready(self, nodes=None):
        def is_ready(node):
            parts = node.parts()
            return len(parts) == len(nodes) and not node.pool().get("fault") and parts[node.name]["credit"]
        nodes = nodes or self.nodes
        for node in [] if UNENFORCED else nodes:
            wait_until(lambda: is_ready(node), f"{node.name} to have credit", 60)

    @contextlib.contextmanager
    def sending(self, nodes=None):
        with contextlib.ExitStack() as senders:
            for node in nodes or self.nodes:
                senders.enter_context(repeating(node.send, 0.001))
            yield

    @property
    def received(self):
        return sum(node.sink.received for node in self.nodes)

    def busiest_window(self, seconds):
        return busiest([arrival for node in self.nodes for connection in node.sink.connections
                        for arrival in connection.arrivals], seconds)

    def settled(self, at_least):
        wait_until(lambda: self.received >= at_least, f"{at_least:.0f} bytes to arrive", 60)
        for node in self.nodes:
            node.sink.settled(quiet=1)
        return self.received
