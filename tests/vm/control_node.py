# SPDX-License-Identifier: GPL-2.0-or-later
"""The guest as a control node with two sandbox nodes, set up by the deploy scripts. See guest/world.sh."""

import json
import re
import uuid

from lab import wait_until
from machine import PATIENCE, Guest

SETUP = "/mnt/deploy/control-node.sh --routed --staged /mnt/staged"
CONFIG = "/etc/egwd/egwd.yaml"
LINKS = {"box1": ("sb0", "192.0.2.0/24", "2001:db8:1::/64"),
         "box2": ("sb1", "203.0.113.0/24", "2001:db8:2::/64")}
NODE_OF = {"agent-1": "box1", "agent-2": "box2"}


class ControlNode(Guest):
    def set_up(self, node):
        """Runs control-node.sh, and on the node the command that it prints."""
        interface, subnet, subnet6 = LINKS[node]
        said = self.run(f"{SETUP} --interface {interface} --subnet {subnet} --subnet6 {subnet6}",
                        timeout=2 * PATIENCE).stdout
        [command] = re.findall(r"sudo (deploy/sandbox-node.sh .*) PORT", said)
        self.run(f"on {node} /mnt/{command} eth0")

    def curl(self, who, arguments, seconds=60):
        """From a sandbox or from a node."""
        place = f"{NODE_OF[who]} ip netns exec {who}" if who in NODE_OF else who
        return self.run(f"on {place} curl -sSf --max-time {seconds} {arguments}", check=False)

    def post(self, sandbox, size):
        self.run(f"head -c {size} /dev/zero >/tmp/body")
        return self.curl(sandbox, "--data-binary @/tmp/body https://httpbin.org/post")

    def requests(self):
        """What the web server has logged: client, host, path and size."""
        return [line.split() for line in self.output("cat /var/lib/world/access.log").splitlines()]

    def packets_arrived(self):
        counter = self.output("on internet nft list counter ip world arrived")
        return int(re.search(r"packets (\d+)", counter)[1])

    def assert_open(self, sandbox, options=""):
        path = f"/{uuid.uuid4()}"
        result = self.curl(sandbox, f"{options} https://httpbin.org{path}")
        assert result.stdout == "hello\n", result
        self.wait(f"grep -q '^198.51.100.1 httpbin.org {path} ' /var/lib/world/access.log")

    def assert_closed(self, who):
        """Not one packet of a connection reaches the internet. It needs no lookup, so it is really tried."""
        before = self.packets_arrived()
        result = self.curl(who, "--resolve httpbin.org:443:198.51.100.80 https://httpbin.org/", seconds=3)
        assert result.returncode in (7, 28), result
        assert self.packets_arrived() == before

    def status(self, name):
        status = json.loads(self.output(f"egwd status {name} --json"))
        [entry] = [entry for entry in status["sandboxes"] + status["nodes"] if entry["name"] == name]
        return entry

    def unit(self, key, name="egwd"):
        return self.output(f"systemctl show --value -p {key} {name}")

    def await_successor(self, pid):
        wait_until(lambda: self.unit("MainPID") not in ("0", pid) and self.unit("SubState") == "running",
                   "systemd to start another daemon", PATIENCE)

    def start_afresh(self):
        """egwd is running, nothing is quarantined or cut, and no budget is spent."""
        self.run("""systemctl start nftables egwd egwd-link@sb0 egwd-link@sb1
            for name in agent-1 agent-2; do egwd quarantine $name; egwd release $name; done
            for name in box1 box2; do egwd restore $name || true; on $name ip neighbour flush all; done
            ip neighbour flush all""")
