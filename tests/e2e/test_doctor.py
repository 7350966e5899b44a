# SPDX-License-Identifier: GPL-2.0-or-later
import re

import pytest

from lab import wait_until
from lab.client import exchange, request
from lab.servers import WEB


def faults(lab):
    result = lab.egwd("doctor", check=False)
    found = [line.split(None, 1)[1] for line in result.stdout.splitlines() if line.startswith("fault")]
    assert result.returncode == bool(found) and result.stdout.count("fix:") >= len(found), result
    return "\n".join(found)


def test_sound_machine_passes_and_each_sysctl_is_missed(lab, agent):
    assert faults(lab) == ""
    for key, words in [("net.ipv4.ip_forward", "IPv4 from sb0"),
                       ("net.ipv6.conf.all.forwarding", "IPv6 from"),
                       ("net.netfilter.nf_conntrack_acct", "accounting is off")]:
        lab.control.sysctl(key, 0)
        assert words in faults(lab)
        lab.control.sysctl(key, 1)


def test_changes_nothing_and_misses_the_daemon(lab):
    lab.configure()
    assert faults(lab) == "daemon: not running, and with no rules loaded, everything may leave"
    assert lab.ruleset() == "" and not lab.state_dir.exists()


def test_mark_clashes(lab, agent):
    for rule, clashes in [("ct mark set ct mark | 0x100", True), ("ct mark set ct mark & 0xffff00ff", True),
                          ("meta mark & 0x1000 == 0x1000 counter", True), ("meta mark set 0x1001", True),
                          ("ct mark set ct mark & 0xff00ffff | 0x10000", False),
                          ("meta mark set meta mark | 0x4000", False)]:
        lab.control.nft(f"table inet other {{\nchain c {{\n{rule}\n}}\n}}")
        assert ("table other uses egwd's bit" in faults(lab)) == clashes, rule
        lab.control.nft("delete table inet other")


@pytest.mark.parametrize("changes, words", [
    ({"resolvers": ["192.0.2.20"]}, "behind the link of box1"),
    ({"nodes": {"box1": {"interface": "wan0"}}}, "lockout"),
    ({"nodes": {"box1": {"interface": "sb9"}}}, "there is no sb9"),
], ids=["resolver", "lockout", "interface"])
def test_faulty_configuration(lab, changes, words):
    lab.configure(**changes)
    assert words in faults(lab)


def test_bridge_that_is_not_filtered(lab):
    lab.control.ip("link add br0 type bridge")
    lab.control.run("sh", "-c", "echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables", check=False)
    lab.configure(bridges={"br0": {"exempt": []}})
    assert "br_netfilter" in faults(lab)


def test_short_timeouts(lab, agent):
    for name, seconds, health in [("tcp_timeout_established", 599, "fault"),
                                  ("tcp_timeout_established", 3600, "warning"),
                                  ("tcp_timeout_close_wait", 10, "warning"), ("udp_timeout", 1, "fault")]:
        lab.control.sysctl(f"net.netfilter.nf_conntrack_{name}", seconds)
        result = lab.egwd("doctor", check=False)
        [remedy] = re.findall(rf"(?m)^{health} +conntrack: {name} is too short.*\n +fix: (.*)", result.stdout)
        assert result.returncode == (health == "fault")
        lab.control.run(*remedy.split())
    assert "too short" not in lab.egwd("doctor").stdout


DOCKER = """*filter
:FORWARD DROP [0:0]
:DOCKER - [0:0]
:DOCKER-USER - [0:0]
-A FORWARD -j DOCKER-USER
-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -o docker0 -j DOCKER
-A FORWARD -i docker0 ! -o docker0 -j ACCEPT
-A FORWARD -i docker0 -o docker0 -j ACCEPT
-A DOCKER ! -i docker0 -o docker0 -p tcp -m tcp --dport 80 -j ACCEPT
-A DOCKER-USER -j RETURN
COMMIT
"""
UFW = """*filter
:FORWARD DROP [0:0]
:ufw-before-forward - [0:0]
:ufw-user-forward - [0:0]
-A FORWARD -j ufw-before-forward
-A FORWARD -m limit --limit 3/min -j LOG --log-prefix "[UFW BLOCK] "
-A ufw-before-forward -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A ufw-before-forward -p icmp -m icmp --icmp-type 8 -j ACCEPT
-A ufw-before-forward -j ufw-user-forward
COMMIT
"""


def firewall(lab):
    """The health, text and remedy of each finding."""
    said = lab.egwd("doctor", check=False).stdout
    return re.findall(r"(?m)^(fault|warning) +firewall: (.*)\n +fix: (.*)", said)


def gets_through(agent, family):
    try:
        return bool(exchange(agent.connect(WEB[family], 80, timeout=0.5), request("allowed.example.com")))
    except OSError:
        return False


@pytest.mark.parametrize("tool, family, table", [
    ("iptables-nft", 4, "ip filter"), ("iptables-legacy", 4, "iptables-legacy"),
    ("ip6tables-legacy", 6, "ip6tables-legacy")])
def test_dockers_forward_chain_and_its_remedy(lab, agent, tool, family, table):
    agent.resolve("allowed.example.com", family)
    if lab.control.run(f"{tool}-restore", input=DOCKER, check="nft" in tool).returncode:
        pytest.skip(f"{tool} does not work on this kernel")
    assert not gets_through(agent, family)
    assert faults(lab) == f"firewall: chain FORWARD of table {table} drops IPv{family} from sb0"
    requests, replies = firewall(lab)[0][2].replace("iptables -", "iptables-nft -").split("; ")
    assert "-I DOCKER-USER" in requests
    lab.control.run(*requests.split())
    assert "replies to sb0" in faults(lab) and not gets_through(agent, family)
    lab.control.run(*replies.split())
    assert firewall(lab) == []
    wait_until(lambda: gets_through(agent, family), "the remedy to work")


def test_ufws_forward_chain(lab, agent):
    lab.control.run("iptables-nft-restore", input=UFW)
    assert firewall(lab) == [("fault", "chain FORWARD of table ip filter drops IPv4 from sb0",
                              "ufw route allow in on sb0")]
    lab.control.run(*"iptables-nft -A ufw-user-forward -i sb+ -j ACCEPT".split())
    assert firewall(lab) == [] and agent.curl("-4", "http://allowed.example.com/").stdout


def test_forward_chains_of_nftables(lab, agent):
    agent.resolve("allowed.example.com")
    replies = "ct state vmap { established : accept, related : accept, invalid : drop }"
    for policy, rules, health in [
        ("accept", 'iifname "wan0" ct state new drop; udp dport 9 drop', None),
        ("accept", 'counter log prefix "a b" drop comment "accept"', "fault"),
        ("accept", f"{replies}; iifname lo accept; jump empty; reject with icmp type admin-prohibited",
         "fault"),
        ("drop", f'{replies}; iifname {{ "sb0", "sb1" }} oifname "wan*" counter accept', None),
        ("drop", f'{replies}; iifname != "sb0" accept; oifname "docker0" accept', "fault"),
        ("drop", f"{replies}; ip saddr 192.0.2.0/24 goto open", None),
        ("drop", f"{replies}; ip saddr 192.0.2.128/25 accept; goto empty; accept", "fault"),
        ("drop", f"{replies}; tcp dport 80 jump open", "warning"),
        ("drop", "", "fault"),
    ]:
        lab.control.nft(f"""add table ip other; delete table ip other
            table ip other {{
                chain open {{ accept; }}
                chain empty {{ }}
                chain last {{ type filter hook forward priority 10; policy {policy}; {rules}
                }}
            }}""")
        found = firewall(lab)
        assert [each[0] for each in found] == ([health] if health else []), rules
        if health == "fault":
            assert "chain last of table ip other" in found[0][1] and not gets_through(agent, 4), rules
        else:
            wait_until(lambda: gets_through(agent, 4), rules)
    lab.control.run("sh", "-c", found[0][2])
    assert firewall(lab) == [] and agent.curl("-4", "http://allowed.example.com/").stdout
