# SPDX-License-Identifier: GPL-2.0-or-later
"""What a real supervisor sends, besides what its policy lists."""

import contextlib

import dns.rcode
import pytest

from kube_fixture import kube_fixture  # noqa: F401
from lab.client import echoes, hello, offer
from lab.host import wait_until
from lab.kube import reaches, supervised
from lab.policies import budget
from lab.servers import ELSEWHERE, PROXY, SINK

WEB = supervised("allowed.example.com:443")


def running(kube, policy=WEB, **cluster):
    kube.launch(**cluster)
    identity, supervisor = kube.create("demo", policy)
    wait_until(lambda: identity in kube.names() and reaches(supervisor), "egress")
    return identity, supervisor


def test_its_own_calls_work_under_a_budget(kube):
    limit, sink = 100_000, kube.sink()
    policy = supervised("allowed.example.com:443", budget("**", bytes_per_hour=limit))
    identity, supervisor = running(kube, policy)
    assert not reaches(supervisor, "httpbin.org")
    assert "supervisor_endpoints" in kube.wait_event("dns", host="httpbin.org", decision="deny")["hint"]
    assert "supervisor_endpoints" in kube.egwd("log").stdout

    kube.stop_follower()
    kube.configure(cluster={"supervisor_endpoints": ["httpbin.org:443", "sink.example.com:9000"]})
    kube.start_follower()
    wait_until(lambda: reaches(supervisor, "httpbin.org"), "the token endpoint")
    with contextlib.suppress(OSError):
        supervisor.connect("sink.example.com", 9000, timeout=3).sendall(bytes(8 << 20))
    assert 0 < sink.settled(at_least=1) <= 2 * limit
    kube.egwd("quarantine", identity)
    assert not reaches(supervisor, "httpbin.org")


@pytest.mark.parametrize("proxy", ["proxy.example.com", PROXY[4]])
def test_an_upstream_proxy_leads_only_to_allowed_hosts(kube, proxy):
    """OpenShell asks the proxy for an address that it has looked up, or on request for the name."""
    def tunnel(target):
        sock = supervisor.connect(proxy, 3128, timeout=3)
        sock.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        return sock, int(sock.recv(4096).split()[1])
    limit, sink, unlisted = 100_000, kube.sink(), kube.sink(addresses=[ELSEWHERE[4]])
    squid = kube.serve_proxy()
    policy = supervised("allowed.example.com:443", "sink.example.com:9000",
                        budget("sink.example.com", bytes_per_hour=limit))
    identity, supervisor = running(kube, policy, upstream_proxy=f"{proxy}:3128")
    assert [tunnel(f"{host}:9000")[1] for host in (ELSEWHERE[4], "unlisted.example.com")] == [403, 403]
    for count, host in enumerate([supervisor.resolve("sink.example.com")[0], "sink.example.com"], 1):
        sock, status = tunnel(f"{host}:9000")
        assert status == 200
        sock.sendall(bytes(1000))
        sink.wait_received(count * 1000)
    with contextlib.suppress(OSError):
        sock.sendall(bytes(8 << 20))
    received = sink.settled(at_least=limit // 2)
    assert received <= 2 * limit
    kube.egwd("quarantine", identity)
    offer(supervisor, PROXY[4], 3128, b"CONNECT sink.example.com:9000 HTTP/1.1\r\n\r\nsecret")
    assert len(sink.connections) == 2 and not unlisted.connections
    assert all("sink" in target or SINK[4] in target for _, target, _ in squid.requests())


def test_a_lifeline_outside_the_cluster_is_warned_of(lab):
    lab.configure(cluster={"lifelines": ["proxy.example.com:3128"]})
    assert "no budget and no quarantine covers the lifeline proxy.example.com" in lab.egwd("check").stderr


def test_tls_skip_needs_no_server_name(kube):
    sink = kube.sink(443, echo=True)
    identity, supervisor = running(kube, supervised("allowed.example.com:443", "sink.example.com:443"))
    offer(supervisor, "sink.example.com", 443, hello(""))
    assert sink.settled() == 0
    kube.gateway.set_policy(identity, supervised({"host": "sink.example.com", "port": 443, "tls": "skip"}))
    wait_until(lambda: not reaches(supervisor), "the new policy")
    offer(supervisor, "sink.example.com", 443, hello("unlisted.example.com"))
    assert sink.settled() == 0
    assert echoes(supervisor.connect("sink.example.com", 443), hello(""))


def test_search_domains_are_not_refusals(kube):
    kube.control.run("tee", "-a", "/etc/resolv.conf", input="search lan.example.net\n")
    identity, supervisor = running(kube)
    for name in "allowed.example.com", "openshell.openshell.svc.cluster.local":
        for domain in "openshell.svc.cluster.local", "svc.cluster.local", "cluster.local", "lan.example.net":
            for kind, tcp in ("A", False), ("AAAA", True):
                assert supervisor.query(f"{name}.{domain}", kind, tcp).rcode() == dns.rcode.NXDOMAIN
    others = ["unlisted.example.com.cluster.local", "allowed.example.com.example.org",
              "allowed.example.com.a.b.c.cluster.local"]
    for name in others:
        supervisor.query(name)
    assert set(kube.cluster_dns.queries()) == {"allowed.example.com"}
    kube.wait_event("dns", host=others[-1])
    assert [event["host"] for event in kube.events("dns", decision="deny")] == others
    assert kube.status(identity)["refusals"] == {"host_not_allowed": len(others)}
