# SPDX-License-Identifier: GPL-2.0-or-later
"""On a local bridge, an address stays with the port that first used it."""

import socket

import dns.message
import pytest

from lab import packets
from lab.client import echoes
from lab.k3s import CLUSTER_DNS, NO_BR_NETFILTER, K3sLab, has_br_netfilter
from lab.servers import SINK

pytestmark = pytest.mark.skipif(not has_br_netfilter(), reason=NO_BR_NETFILTER)


def works(host, family):
    return echoes(host.connect("sink.example.com", 9000, family), b"\0ping")


def test_address_cannot_be_borrowed(make_lab):
    def borrowing_fails():
        capture, queries = lab.capture(), len(lab.cluster_dns.queries())
        for family in 4, 6:
            borrowed = owner.address[family], 20000
            packets.send(thief, packets.tcp(borrowed, (SINK[family], 9000), packets.SYN),
                         packets.udp(borrowed, (CLUSTER_DNS[family], 53), query),
                         packets.udp((lab.coredns.address[family], 20000), (SINK[family], 9001), b"secret"))
        assert works(thief, 4) and works(thief, 6)
        assert "allowed.example.com" not in lab.cluster_dns.queries()[queries:]
        # The thief's own SYNs have options.
        bare_syns = [packet for packet in capture.packets(9000) if packet.raw[-8:-6] == b"\x50\x02"]
        return capture.packets(9001) + bare_syns == []

    lab = make_lab(kind=K3sLab)
    lab.sink(echo=True)
    query = dns.message.make_query("allowed.example.com", "A").to_wire()
    owner, thief = (lab.add_pod(f"agent-{n}", configured=True) for n in (1, 2))
    lab.start()
    assert all(works(host, family) for host in (owner, thief) for family in (4, 6))
    assert borrowing_fails()
    lab.daemon.restart()
    assert borrowing_fails() and works(owner, 4)

    # Under a VLAN tag, br_netfilter would not show it to the rules.
    capture, sock = lab.capture(owner), thief.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
    datagram = packets.udp((thief.address[4], 20000), (owner.address[4], 9001), b"secret")
    sock.sendto(b"\xff" * 6 + b"\x02\0\0\0\0\x01" + b"\x81\0\0\0\x08\0" + datagram, ("eth0", 0))
    assert works(thief, 4) and not any(b"secret" in body for _, body in capture.frames())

    address = owner.address
    lab.remove_pod("agent-1")
    assert works(lab.add_pod("successor", address=address), 4)
