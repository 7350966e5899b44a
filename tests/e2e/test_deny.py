# SPDX-License-Identifier: GPL-2.0-or-later
"""`deny` wins over policies and grants."""

from lab import policy
from lab.client import echoes, exchange, offer, request
from lab.middleware import Middleware
from lab.servers import SINK, WEB

WIDE = policy("*.example.com:80,443,9000,9001", f"{SINK[4]}:9000")


def test_lookups_and_connections(lab):
    sink, other_port = lab.sink(), lab.sink(9001, echo=True)
    agent, neighbour = lab.start(WIDE, deny=["unlisted.example.com", "sink.*.com:9000"], sandboxes={
        "agent-2": {"deny": ["allowed.example.com", "203.0.113.16/28"]}}), lab.sandbox("agent-2")
    lab.egwd("grant", "agent-1", "unlisted.example.com", check=False)
    assert not agent.query("unlisted.example.com").answer
    assert not neighbour.query("allowed.example.com").answer
    assert lab.dns.queries() == []

    agent.curl("https://allowed.example.com/")
    assert b"host_denied" in exchange(agent.connect(WEB[4], 80), request("unlisted.example.com"))
    assert [each["host"] for each in lab.web.requests()] == ["allowed.example.com"]

    # The policy lists the address too, but a stream with no name could be for the denied one.
    offer(agent, "sink.example.com", 9000)
    offer(neighbour, "sink.example.com", 9001)
    lab.wait_event("flow", sandbox="agent-1", host="sink.example.com", reason_code="host_denied")
    assert echoes(agent.connect("sink.example.com", 9001))
    assert sink.settled() == 0 and [each.peer for each in other_port.connections] == [agent.address[4]]


def test_reload_ends_what_it_now_denies(lab):
    sink = lab.sink(echo=True)
    lab.sink(9001, echo=True, addresses=WEB.values())
    agent = lab.start(WIDE)
    by_address, by_name = agent.connect(SINK[4], 9000), agent.connect("sink.example.com", 9000, 6)
    bystander = agent.connect("allowed.example.com", 9001)
    assert echoes(by_address) and echoes(by_name) and echoes(bystander)
    agent.resolve("sink.example.com")
    before = sink.received
    lab.configure(deny=["sink.example.com"])
    lab.egwd("reload")
    assert not echoes(by_address) and not echoes(by_name) and echoes(bystander)
    offer(agent, SINK[4], 9000)
    assert sink.settled() == before


def test_request_layer(lab):
    lab.start(deny=["httpbin.org:443", "allowed.example.com:80"])
    with Middleware(lab) as middleware:
        middleware.start()
        assert middleware.ruling(host="HTTPbin.org.") == "deny host_denied"
        assert middleware.ruling(sandbox="known-to-no-packet") == "deny host_denied"
        assert middleware.ruling(host="allowed.example.com") == "allow"
