# SPDX-License-Identifier: GPL-2.0-or-later
"""A sandbox node that is a whole machine, with systemd, rather than a namespace."""

import tempfile
from pathlib import Path

from lab import Lab, wait_until
from machine import PATIENCE, Guest

NETWORK = "[Match]\\nName=eth0\\n[Network]\\nDHCP=yes\\nLLMNR=yes\\nMulticastDNS=yes\\nEmitLLDP=yes\\n"
CHATTER = {"dhcp": "udp dport 67", "dns": "udp dport 53", "ntp": "udp dport 123",
           "multicast": "ip6 daddr ff02::/16"}


def test_an_idle_booting_debian_does_not_trip(disks):
    with Lab(sandboxes=0) as lab:
        control = lab.control
        control.ip("tuntap add tap0 mode tap", "addr add 192.0.2.65/26 dev tap0", "link set tap0 up")
        control.spawn("dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--user=", "--group=",
                      "--pid-file=", "--port=0", "--leasefile-ro", "--no-ping", "--interface=tap0",
                      "--dhcp-range=192.0.2.66,192.0.2.66", "--dhcp-option=option:dns-server,198.51.100.53",
                      "--dhcp-option=option:ntp-server,203.0.113.123")
        control.nft("table inet heard {\n" + "".join(
            f"chain {name} {{ type filter hook prerouting priority -400; iifname tap0 {match} counter; }}\n"
            for name, match in CHATTER.items()) + "}")
        lab.start(nodes={"guest": {"interface": "tap0", "addresses": ["192.0.2.66"], "on_trip": "cut",
                                   "control_ports": ["67/udp"]}})

        def spawn(argv, **options):
            return control.spawn(*argv, **options)

        with Guest(*disks, Path(tempfile.mkdtemp()), taps=["tap0"], spawn=spawn) as guest:
            guest.run(f"""printf '{NETWORK}' >/etc/systemd/network/eth0.network
                ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
                systemctl enable systemd-networkd systemd-resolved systemd-timesyncd""")
            guest.reboot()
            guest.wait("ip -4 route show default | grep 192.0.2.65")
            guest.run("getent hosts mirror.example.com", check=False)
            wait_until(lambda: "packets 0 " not in control.nft("list table inet heard"),
                       "each kind of chatter", PATIENCE)
            guest.run("networkctl renew eth0; sleep 10")
            assert not lab.events("tripwire") and lab.status("guest")["state"] == "connected"

            sink = lab.sink()
            guest.run("curl -m 3 http://203.0.113.20:9000/", check=False)
            assert sink.settled() == 0
            lab.wait_event("cut", node="guest")


def test_a_nodes_network_comes_back_with_its_port(disks):
    plug_in = "ip link add port0 type veth peer name far0; ip link set far0 up"
    with Guest(*disks, Path(tempfile.mkdtemp())) as guest:
        set_up = ("/mnt/deploy/sandbox-node.sh --subnet 192.0.2.0/24 --resolver 198.51.100.53 "
                  "--sandbox agent-1 --interface port0")
        guest.run(f"{plug_in}; ip route add default dev far0")
        assert "way around" in guest.run(set_up, check=False).stderr
        guest.run(f"ip route delete default; {set_up}; egwd-node down; ip link delete port0; {plug_in}")
        guest.wait("systemctl is-active egwd-node")
        guest.run("""ip route show default | grep 'via 192.0.2.1 dev port0'
            ip netns exec agent-1 ping -c 1 -w 30 192.0.2.2
            /mnt/deploy/sandbox-node.sh --reset""")
        assert not guest.output("ip -4 route; ip netns")
        assert not guest.succeeds("systemctl is-active egwd-node")
