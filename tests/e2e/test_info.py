# SPDX-License-Identifier: GPL-2.0-or-later
"""What an agent is told at http://egwd.internal/."""

import contextlib
import json
import os
import socket

import pytest

from lab import budget, policy, wait_until
from lab.client import exchange, request
from lab.lab import EGWD
from lab.policies import DEFAULT

INFO = {4: "203.0.113.254", 6: "2001:db8:ffff::fe"}
URL = "http://egwd.internal/"


def page(agent, family=4):
    return json.loads(agent.curl(f"-{family}", URL).stdout)


def refusals(told):
    return [(each.get("host"), each.get("port"), each["reason_code"]) for each in told["refusals"]]


def test_a_refused_agent_learns_why(lab, agent, family):
    capture = lab.capture()
    assert page(agent, family)["refusals"] == []
    assert capture.packets() == [] and lab.events("flow") == []

    agent.curl(f"-{family}", "https://unlisted.example.com/", check=False)
    agent.curl(f"-{family}", "https://allowed.example.com:4443/", check=False)
    told = page(agent, family)
    assert (told["sandbox"], told["state"], told["throttles"]) == ("agent-1", "active", [])
    assert refusals(told) == [("allowed.example.com", 4443, "port_not_allowed"),
                              ("unlisted.example.com", None, "host_not_allowed")]
    assert told["refusals"][0]["reason"] == "the policy lists this host, but not on this port"
    forbidden = agent.curl("-H", "Host: elsewhere.example.com", "http://allowed.example.com/", check=False)
    assert json.loads(forbidden.stdout)["see"] == URL

    lab.egwd("quarantine", "agent-1", "--reason", "a private note")
    agent.curl(f"-{family}", "https://allowed.example.com/", check=False)
    told = page(agent, family)
    assert told["state"] == "quarantined" and "private" not in json.dumps(told)
    assert refusals(told)[0] == ("allowed.example.com", None, "sandbox_quarantined")

    other = page(lab.sandbox("agent-2"), family)
    assert (other["sandbox"], other["state"], other["refusals"]) == ("agent-2", "active", [])
    assert lab.web.requests() == []
    assert [packet for packet in capture.packets() if packet.destination == INFO[family]] == []


def test_it_tells_when_a_throttle_ends_and_nothing_of_a_deny_budget(lab):
    sink = lab.sink()
    agent = lab.start(policy("sink.example.com:9000", "httpbin.org:443",
                             budget("sink.example.com", bytes_per_hour="256KiB", on_exceed="throttle"),
                             budget("httpbin.org", bytes_per_hour="256KiB", on_exceed="deny")))
    before = page(agent)
    (agent.home / "body").write_bytes(bytes(220 << 10))
    agent.curl("--data-binary", "@body", "https://httpbin.org/post")
    lab.wait_event("budget_warning", host="httpbin.org")
    assert page(agent) == before

    with contextlib.suppress(TimeoutError):
        agent.connect("sink.example.com", 9000, timeout=1).sendall(bytes(1 << 20))
    lab.wait_event("throttle", host="sink.example.com")
    assert 0 < sink.settled() <= 256 << 10
    (throttle,) = page(agent)["throttles"]
    assert 3400 < throttle.pop("ends_in_seconds") <= 3660
    assert throttle == {"host": "sink.example.com", "on_exceed": "throttle"}


@pytest.mark.lab(masquerade=True)
def test_any_client_is_answered_and_none_can_pass_or_flood(lab):
    """In audit mode, where all else would pass, and with a conntrack that picks nothing up halfway."""
    lab.control.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0)
    agent, capture = lab.start(mode="audit"), lab.capture()
    agent.curl("https://unlisted.example.com/")
    assert page(agent)["refusals"] == []
    for address in INFO.values():
        in_pieces, half_closed = agent.connect(address, 80), agent.connect(address, 80)
        for piece in b"GET / HTTP/1.1\r\n", b"Host: egwd.internal\r\n", b"Cookie: %3000d\r\n\r\n" % 1:
            in_pieces.sendall(piece)
        half_closed.sendall(request("egwd.internal"))
        half_closed.shutdown(socket.SHUT_WR)
        for sock in in_pieces, half_closed:
            assert json.loads(exchange(sock).split(b"\r\n\r\n")[1])["sandbox"] == "agent-1"
            sock.close()
        with pytest.raises(ConnectionRefusedError):
            agent.connect(address, 443)
    wait_until(lambda: not agent.run("ss", "-Htn", "state", "last-ack").stdout, "an ACK for every FIN")

    flood = agent.curl("-o", "/dev/null", "-w", "%{http_code}\n", URL + "?[1-300]", check=False)
    statuses = flood.stdout.split()
    assert len(statuses) == 300 and set(statuses) == {"200", "429"}
    assert page(lab.sandbox("agent-2"))["sandbox"] == "agent-2"
    assert [packet for packet in capture.packets() if packet.destination in INFO.values()] == []
    assert INFO[4] not in lab.control.run("conntrack", "-L").stdout


@pytest.mark.unsanitized
def test_an_agent_that_asks_through_a_proxy_is_answered(lab):
    proxy = lab.serve_proxy()
    agent = lab.start(proxies=proxy.listed)
    agent.run("curl", "-s", "https://unlisted.example.com/", env=proxy.env, check=False)
    told = json.loads(agent.run("curl", "-sSf", URL, env=proxy.env).stdout)
    assert refusals(told) == [("unlisted.example.com", 443, "host_not_allowed")]

    lab.egwd("quarantine", "agent-1")
    result = agent.run("curl", "-s", "--noproxy", "*", URL, env=proxy.env)
    assert json.loads(result.stdout)["state"] == "quarantined"
    assert proxy.requests() == []


@pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="/dev/net/tun is closed")
def test_under_exec(lab):
    script = f"curl -s https://unlisted.example.com/; curl -sSf -4 {URL} && curl -sSf -6 {URL}"
    result = lab.control.run(EGWD, "exec", "--policy", lab.write_policy("exec", DEFAULT), "--",
                             "sh", "-c", script)
    assert [refusals(json.loads(line)) for line in result.stdout.splitlines()] == \
        [[("unlisted.example.com", None, "host_not_allowed")]] * 2
