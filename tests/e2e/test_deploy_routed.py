# SPDX-License-Identifier: GPL-2.0-or-later
"""The routed scripts make a working link in both families. tests/vm has them under a real systemd."""

import re
import shlex

import pytest

from lab import wait_until
from lab.lab import CONTROL_WAN
from lab.programs import HAS_OTHER_USERS
from lab.servers import HTTPBIN
from test_deploy_kubernetes import ROOT, Machine

pytestmark = [pytest.mark.unsanitized,
              pytest.mark.skipif(not HAS_OTHER_USERS, reason="only real root can create users")]

LINK = "/usr/local/libexec/egwd/egwd-link"
NETWORK = "ip address; ip route; ip -6 route; ip -6 rule; ip netns; sysctl -a -r 'forwarding|accept_ra$'"


@pytest.fixture
def machines(make_lab):
    """A control node and a blank machine on sb1. The lab's own node goes, to free its addresses."""
    lab = make_lab(sandboxes=0)
    blank = lab.add_host("blank", {})
    lab.control.ip("link delete sb0")
    lab.control.link("sb1", blank, "eth0")
    for key in "net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding":
        lab.control.sysctl(key, 0)
    for host in lab.control, blank:
        host.run("sh", "-ec", "mkdir -p /run/systemd /run/netns; mount -t tmpfs tmpfs /run/systemd;"
                 "mount -t tmpfs tmpfs /run/netns; mkdir /run/systemd/system")
    control, node = (Machine(host, host.home) for host in (lab.control, blank))
    for machine in control, node:
        machine.host.run("rm", "/usr/local/sbin/curl")
    staged = control.folder / "staged/usr/local"
    control.host.run("install", "-D", ROOT / "policy/httpbin.yaml", staged / "share/egwd/policy/httpbin.yaml")
    return lab, control, node


def set_up(control, *options, **more):
    return control.script("control-node.sh", "--routed", "--staged", control.folder / "staged",
                          "--interface", "sb1",
                          "--subnet", "192.0.2.0/24", *options, **more)


def test_dry_runs_and_bad_usage_change_nothing(machines):
    _, control, node = machines

    def everything():
        return [(machine.changes(), machine.calls(), re.sub(r".*fe80.*\n.*\n|fe80.*\n", "", said))
                for machine in (control, node) for said in [machine.host.run("sh", "-c", NETWORK).stdout]]

    before = everything()
    said = set_up(control, "--dry-run").stdout
    assert re.search(r'addresses: \[192.0.2.130, "fd\w\w:\w+:\w+::1:130"\]', said)
    assert "accept_ra = 2" in said and "would run: systemctl reload-or-restart egwd-link@sb1.service" in said
    assert "::" not in set_up(control, "--dry-run", "--subnet6", "none").stdout
    options = "--subnet 192.0.2.0/24 --subnet6 2001:db8:5::/64 --resolver 198.51.100.53 --sandbox a".split()
    said = node.script("sandbox-node.sh", "--dry-run", *options, "--interface", "eth0").stdout
    assert "NETWORK6=2001:db8:5" in said and "would run: /usr/local/sbin/egwd-node up" in said
    assert "would check: its tables are gone" in control.script("verify.sh", "--reset", "--dry-run").stdout
    for subnet6, cause in [("2001:db8:5::/48", "/64"), ("fe80::/64", "/64"), ("2001:0db8::/64", "shortest"),
                           ("2001:db8:100::/64", "overlaps")]:
        result = set_up(control, "--subnet6", subnet6, check=False)
        assert result.returncode == 2 and cause in result.stderr, result
    assert everything() == before


def test_both_families_are_routed_governed_and_undone(machines):
    """The test does what the units would."""
    lab, control, node = machines
    (control.folder / "systemctl").write_text("#!/bin/sh\n[ $1 != is-active ]\n")
    control.host.run("install", control.folder / "systemctl", "/usr/local/sbin/")
    said = set_up(control, "--subnet6", "2001:db8:5::/64").stdout
    assert control.host.run(LINK, "up", "sb1", check=False).returncode, "egwd does not govern the link yet"
    written = control.read("/etc/egwd/egwd.yaml")
    lab.config_file.write_text(written.replace("httpbin.yaml", "/etc/egwd/httpbin.yaml") +
                               f"state_dir: {lab.state_dir}\nsocket: {lab.socket}\n")
    lab.daemon.start()
    control.host.run(LINK, "up", "sb1")
    assert control.read("/proc/sys/net/ipv6/conf/wan0/accept_ra") == "2\n"
    [command] = re.findall(r"sudo deploy/(sandbox-node.sh .*) PORT", said)
    for _ in range(2):
        node.script(*shlex.split(command), "eth0")

    def fetch(family, name="httpbin.org", *options, seconds=20):
        return node.host.run("ip", "netns", "exec", "agent-1", "curl", "-sS", f"-{family}",
                             "--max-time", seconds,
                             *options, f"https://{name}/", check=False).stdout

    for family in 4, 6:
        assert fetch(family) == "hello from httpbin.org\n" and not fetch(family, "unlisted.example.com")
    wait_until(lambda: [entry["client"] for entry in lab.web.requests()] == [*CONTROL_WAN.values()], "NAT")
    assert lab.events("flow", sandbox="agent-1", source="2001:db8:5::1:130", decision="allow")
    checks = control.script("verify.sh", check=False).stdout
    assert re.findall(r"(\w+) .*IPv6", checks) == ["PASS"] * 4, checks
    assert control.script("verify.sh", "--dry-run").stdout.count("would check: ") == len(
        re.findall(r"(?m)^(PASS|FAIL) ", checks))
    assert "already set up" in set_up(control, "--subnet6", "none", check=False).stderr
    assert not lab.events("tripwire")

    # A link that is stopped forwards nothing, even with no rules.
    control.host.run(LINK, "down", "sb1")
    lab.daemon.stop()
    lab.egwd("teardown")
    capture = lab.capture()
    for family, address in (4, HTTPBIN[4]), (6, f"[{HTTPBIN[6]}]"):
        fetch(family, address, seconds=0.5)
    assert capture.packets(443) == []
    assert "FAIL sb1 forwards IPv6" in control.script("verify.sh", check=False).stdout

    control.script("control-node.sh", "--reset")
    node.script("sandbox-node.sh", "--reset")
    for machine in control, node:
        left = machine.host.run("sh", "-c", f"{NETWORK}; nft list tables; ls /etc/sysctl.d").stdout
        assert not re.search(r"2001:db8:5:|192\.0\.2\.|prohibit|egwd|all.forwarding = 1", left), left
