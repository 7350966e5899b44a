# SPDX-License-Identifier: GPL-2.0-or-later
"""Ordinary clients reach an allowed host with no configuration."""

import pytest

from lab import policy
from lab.client import echoes
from lab.lab import CONTROL_WAN
from lab.servers import SINK, WEB

GREETING = "hello from allowed.example.com\n"


@pytest.mark.parametrize("resolver", ["upstream", "control"])
@pytest.mark.parametrize("masquerade", [False, True], ids=["routed", "masquerade"])
def test_curl(make_lab, masquerade, resolver, family):
    lab = make_lab(masquerade=masquerade, resolver=resolver)
    agent = lab.start()
    agent.resolv_conf.write_text(f"nameserver {lab.resolver[family]}\n")
    for scheme, port in ("http", 80), ("https", 443):
        assert agent.curl(f"-{family}", f"{scheme}://allowed.example.com/").stdout == GREETING
        lab.wait_event("flow", sandbox="agent-1", node="box1", host="allowed.example.com", port=port,
                       source=agent.address[family], protocol="tcp", decision="allow")
    assert lab.web.requests()[0]["client"] == (CONTROL_WAN if masquerade else agent.address)[family]


def test_tls_1_2(agent):
    assert agent.curl("--tls-max", "1.2", "https://allowed.example.com/").stdout == GREETING


def test_python(agent):
    script = "import urllib.request as r; print(r.urlopen('https://allowed.example.com/').read().decode())"
    assert agent.run("/usr/bin/python3", "-c", script).stdout == GREETING + "\n"


def test_node(agent):
    script = "fetch('https://allowed.example.com/').then(r => r.text()).then(console.log)"
    assert agent.run("node", "-e", script).stdout == GREETING + "\n"


def test_git_over_https(lab, agent):
    lab.serve_git()
    agent.run("git", "clone", "https://allowed.example.com/files/project.git")
    assert (agent.home / "project/README").read_text() == "cloned in the lab\n"


def test_git_over_ssh(lab, agent, family):
    lab.serve_ssh()
    agent.run("git", "clone", f"-{family}", f"git@allowed.example.com:{lab.serve_git()}")
    assert (agent.home / "project/README").read_text() == "cloned in the lab\n"
    lab.wait_event("flow", host="allowed.example.com", port=22, address=WEB[family], decision="allow")


def test_server_speaks_first(lab, agent, family):
    lab.sink(banner=b"220 ready\r\n", echo=True)
    sock = agent.connect("sink.example.com", 9000, family)
    assert sock.recv(100) == b"220 ready\r\n"
    assert echoes(sock, b"EHLO agent\r\n")


def test_client_that_only_reads_outlasts_the_wait_for_a_name(lab, agent):
    sink = lab.sink(banner=b"first\n")
    sock = agent.connect("sink.example.com", 9000)
    assert sock.recv(100) == b"first\n"
    sock.settimeout(8)
    with pytest.raises(TimeoutError):
        sock.recv(100)
    sink.connections[0].sock.sendall(b"later\n")
    assert sock.recv(100) == b"later\n"


def test_server_streams_to_a_silent_client(lab, agent):
    lab.sink(banner=bytes(32 << 20))
    assert len(agent.connect("sink.example.com", 9000).makefile("rb").read(32 << 20)) == 32 << 20


def test_allowed_address_needs_no_lookup_and_no_name(lab, family):
    lab.sink(443, echo=True)
    agent = lab.start(policy({"host": SINK[family], "port": 443}))
    assert echoes(agent.connect(SINK[family], 443))


def test_protocol_tcp_needs_no_name(lab):
    lab.sink(443, echo=True)
    agent = lab.start(policy({"host": "sink.example.com", "port": 443, "protocol": "tcp"}))
    assert echoes(agent.connect("sink.example.com", 443), b"\0\1 not TLS")


def test_wildcard(lab):
    agent = lab.start(policy("*.example.com:443"))
    assert agent.curl("https://elsewhere.example.com/").stdout == "hello from elsewhere.example.com\n"


def test_happy_eyeballs_falls_back_from_a_refused_family(lab):
    agent = lab.start(policy({"host": "allowed.example.com", "port": 443, "allowed_ips": [WEB[4]]}))
    capture = lab.capture()
    assert agent.curl("https://allowed.example.com/").stdout == GREETING
    assert [packet for packet in capture.packets() if packet.destination == WEB[6]] == []
    with pytest.raises(ConnectionRefusedError):
        agent.connect(WEB[6], 443)
