# SPDX-License-Identifier: GPL-2.0-or-later
"""What stock network stacks do beyond plain TCP works, and is still governed."""

import json
import re
import socket
import struct
import threading
import time

import pytest

from lab import policy, servers, wait_until
from lab.client import echoes, exchange, request
from lab.host import family_of
from lab.hostile import question
from lab.packets import ETH_P_IP, SYN, udp
from lab.programs import HAS_OTHER_USERS
from lab.servers import SINK

ALLOWED, UNLISTED = "sink.example.com", "unlisted.example.com"
IPPROTO_MPTCP = 262
ECE_AND_CWR = 0xC0


def listen(lab, family, protocol=0):
    listener = lab.internet.open_socket(family_of(SINK[family]), protocol=protocol)
    listener.bind((SINK[family], 9000))
    listener.listen()
    return listener


def carry_both_ways(client, server):
    data = bytes(range(256)) * 4096
    for sender, receiver in (client, server), (server, client):
        receiver.settimeout(20)
        thread = threading.Thread(target=sender.sendall, args=[data])
        thread.start()
        with receiver.makefile("rb") as stream:
            assert stream.read(len(data)) == data
        thread.join()


def syns(capture):
    return [packet for packet in capture.packets(9000) if packet.flags & SYN]


def assert_nothing_dropped(lab):
    assert lab.events(decision="deny") == [] and lab.status()["counters"]["odd_tcp_options"] == 0


@pytest.mark.parametrize("mode", [1, 3], ids=["classic", "accurate"])
def test_ecn(lab, agent, family, mode):
    try:
        for host in agent, lab.internet:
            host.sysctl("net.ipv4.tcp_ecn", mode)
    except OSError:
        pytest.skip("this kernel has no Accurate ECN")
    listener, capture = listen(lab, family), lab.capture()
    client = agent.connect(ALLOWED, 9000, family)
    with listener.accept()[0] as server:
        carry_both_ways(client, server)
    assert_nothing_dropped(lab)
    assert syns(capture)[0].flags & ECE_AND_CWR == ECE_AND_CWR or not HAS_OTHER_USERS


def test_multipath_tcp_falls_back(lab, agent, family):
    try:
        listener = listen(lab, family, IPPROTO_MPTCP)
    except OSError:
        pytest.skip("this kernel has no Multipath TCP")
    client = agent.open_socket(family_of(SINK[family]), protocol=IPPROTO_MPTCP)
    client.connect((agent.resolve(ALLOWED, family)[0], 9000))
    with listener.accept()[0] as server:
        carry_both_ways(client, server)
    assert_nothing_dropped(lab)


def test_fast_open_with_a_cookie_from_before(lab, family):
    sink, agent = lab.sink(80, echo=True), lab.sandbox()

    def send_in_the_syn(data):
        sock = agent.open_socket(family_of(SINK[family]))
        sock.setblocking(True)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 20, 0))
        sock.sendto(data, socket.MSG_FASTOPEN, (SINK[family], 80))
        sock.settimeout(20)
        return sock.recv(1000)

    before = lab.capture()
    for _ in range(2):
        assert send_in_the_syn(b"x") == b"x"
    assert any(packet.flags & SYN and packet.payload for packet in before.packets(80)), "it has no cookie"
    lab.start().resolve(ALLOWED, family)
    capture = lab.capture()
    assert send_in_the_syn(request(ALLOWED)) == request(ALLOWED)
    assert b"403" in send_in_the_syn(request(UNLISTED))
    assert sink.settled() == 2 + len(request(ALLOWED))
    assert not any(packet.flags & SYN and packet.payload for packet in capture.packets(80))


def test_http2_without_tls(lab):
    """nghttpx takes it both with prior knowledge and as an upgrade, and passes requests on to nginx."""
    servers.start(lab.internet, 8080, "nghttpx", "--conf=/dev/null", "--single-process", "--no-ocsp",
                  f"--backend={servers.WEB[4]},80", f"--frontend={SINK[4]},80;no-tls",
                  f"--frontend={SINK[4]},8080;no-tls")
    agent = lab.start(policy(f"{ALLOWED}:80", f"{ALLOWED}:8080"))
    for port in 80, 8080:
        for way in "--http2-prior-knowledge", "--http2":
            said = agent.curl("-4", way, "-w", "%{http_version}", f"http://{ALLOWED}:{port}/").stdout
            assert said == f"hello from {ALLOWED}\n2"
    assert "hello" in agent.run("nghttp", "--timeout=20", f"--header=:authority: {ALLOWED}",
                                f"http://{SINK[4]}/").stdout
    assert_nothing_dropped(lab)
    for way in "--http2-prior-knowledge", "--http2":
        assert agent.curl("-4", way, "-H", f"Host: {UNLISTED}", f"http://{ALLOWED}/", check=False).returncode
    assert {entry["host"] for entry in lab.web.requests()} == {ALLOWED}
    wait_until(lambda: len(lab.events("flow", host=UNLISTED, reason_code="host_not_allowed")) == 2,
               "two refusals")

    # As gRPC does, this client waits for the server's settings before it names a host.
    sock = agent.connect(ALLOWED, 8080)
    sock.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]))
    assert sock.recv(9)[3] == 4


def test_ipv6_privacy_addresses(lab):
    """The kernel makes up the addresses, so the sandbox is configured as its subnet."""
    agent, sink = lab.sandbox(), lab.sink(echo=True)
    agent.sysctl("net.ipv6.conf.eth0.use_tempaddr", 2)
    lab.node.ip("route add 2001:db8:5::/64 dev agent-1")
    lab.control.ip(f"route add 2001:db8:5::/64 via {lab.node.address[6]}")
    lab.start(sandboxes={"agent-1": {"addresses": [agent.address[4], "2001:db8:5::/64"]}})
    agent.ip(f"addr delete {agent.address[6]}/128 dev eth0")
    address = agent.resolve(ALLOWED, 6)[0]
    sources = set()
    for _ in range(2):
        agent.ip("addr flush dev eth0 to 2001:db8:5::/64", "addr add 2001:db8:5::10/64 dev eth0 mngtmpaddr")
        wait_until(lambda: "temporary" in agent.run(*"ip address show -tentative".split()).stdout,
                   "an address")
        sock = agent.connect(address, 9000)
        assert echoes(sock)
        sources.add(sock.getsockname()[0])
    assert len(sources - {"2001:db8:5::10"}) == 2 and {each.peer for each in sink.connections} == sources
    for source in sources:
        lab.wait_event("flow", sandbox="agent-1", source=source, decision="allow")
    assert lab.events(decision="deny") == []


def test_frames_with_a_priority_tag_are_judged(lab, agent):
    """That is VLAN 0, which a kernel takes without a VLAN device. tests/vm has a VLAN as a link."""
    [link] = json.loads(lab.control.run("ip", "-json", "link", "show", "sb0").stdout)
    header = bytes.fromhex(link["address"].replace(":", "") + "020000000001 8100 a000")
    header += struct.pack("!H", ETH_P_IP)
    wire = lab.node.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
    for port, name in enumerate([UNLISTED, ALLOWED], 40000):
        wire.sendto(header + udp((agent.address[4], port), (lab.resolver[4], 53), question(name)),
                    ("eth0", 0))
    assert wait_until(lab.dns.queries, "the allowed query") == [ALLOWED]
    lab.wait_event("dns", sandbox="agent-1", host=UNLISTED, decision="deny")


def half_close(agent, listener, family=4, by_client=True):
    client = agent.connect(ALLOWED, 9000, family)
    client.sendall(b"\0")
    server = listener.accept()[0]
    server.settimeout(20)
    assert server.recv(1) == b"\0"
    closing, other = (client, server) if by_client else (server, client)
    closing.shutdown(socket.SHUT_WR)
    assert other.recv(1) == b""
    return closing, other


def seconds_left(lab):
    listing = lab.control.run("conntrack", "-L", "-p", "tcp", "--state", "CLOSE_WAIT").stdout
    return [int(line.split()[2]) for line in listing.splitlines()]


def test_a_reply_long_after_a_half_close(lab, agent):
    close_wait = 5
    lab.control.sysctl("net.netfilter.nf_conntrack_tcp_timeout_close_wait", close_wait)
    listeners = {family: listen(lab, family) for family in (4, 6)}
    pairs = [half_close(agent, listeners[family], family, by_client)
             for family in listeners for by_client in (True, False)]
    time.sleep(close_wait + 1)
    lab.daemon.restart()
    for closed, other in pairs:
        with other:
            other.sendall(b"late")
        assert exchange(closed) == b"late"
    assert_nothing_dropped(lab)


def test_half_closed_connections_make_way(lab):
    listener = listen(lab, 4)
    agent = lab.start(flows_per_sandbox=4)
    whole = agent.connect(ALLOWED, 9000)
    whole.sendall(b"\0")
    with listener.accept()[0] as its_server:
        assert its_server.recv(1) == b"\0"
        pairs = []
        for turn in range(1, 7):
            pairs.append(half_close(agent, listener))
            wait_until(lambda: len(seconds_left(lab)) == min(turn, 3), "conntrack to see the half-close")
        carry_both_ways(whole, its_server)
    with pytest.raises(ConnectionResetError):
        pairs[0][0].recv(1)
    with pairs[-1][1] as server:
        server.sendall(b"late")
    assert exchange(pairs[-1][0]) == b"late" and lab.events(reason_code="limit_reached") == []


DHCP_SCRIPT = """#!/bin/sh
[ "$reason" != BOUND ] || ip address add "$new_ip_address/29" dev "$interface"
"""


def test_a_sandbox_renews_its_dhcp_lease(lab):
    """The lease is renewed every two seconds, by unicast from the sandbox's own address."""
    control, address = lab.control, "192.0.2.66"
    guest = lab.add_host("guest", {4: address})
    control.link("sb1", guest, "eth0")
    control.ip("addr add 192.0.2.65/29 dev sb1")
    # dhclient checks UDP checksums, which a veth pair leaves unfinished.
    control.nft("""table ip lab_dhcp { chain out { type filter hook output priority 0
        udp sport 67 udp checksum set 0; }; }""")
    control.spawn("dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--user=", "--group=",
                  "--pid-file=", "--port=0", "--leasefile-ro", "--no-ping", "--interface=sb1",
                  f"--dhcp-range={address},{address}", "--dhcp-option=option:T1,3",
                  "--log-facility=/dev/null")
    lab.start(nodes={"box2": {"interface": "sb1", "control_ports": ["67/udp"], "on_trip": "cut"}},
              sandboxes={"guest": {"node": "box2", "addresses": [address], "policy": "agent-1.yaml"}})
    script, log = guest.home / "dhcp-script", guest.home / "dhclient.log"
    script.write_text(DHCP_SCRIPT)
    script.chmod(0o755)
    with log.open("w") as output:
        guest.spawn("dhclient", "-4", "-d", "-cf", "/dev/null", "-sf", script, "-lf", guest.home / "leases",
                    "--no-pid", "eth0", stdout=output, stderr=output)

    def renewals():
        return len(re.findall(r"DHCPREQUEST .* to 192.0.2.65 .*\nDHCPACK", log.read_text()))

    wait_until(renewals, "a renewal")
    lab.egwd("quarantine", "guest")
    so_far = renewals()
    wait_until(lambda: renewals() > so_far, "a renewal in quarantine")
    assert lab.events("flow", decision="deny") == []

    # The port opens neither the way to other machines, nor the control node to other links.
    lab.egwd("release", "guest")
    guest.ip("route add default via 192.0.2.65")
    capture = lab.capture()
    for host, target in (guest, SINK[4]), (lab.sandbox(), "192.0.2.1"):
        host.connect(target, 67, udp=True).send(b"secret")
        lab.wait_event("flow", sandbox=host.name, port=67, decision="deny")
    assert capture.packets(67) == []
