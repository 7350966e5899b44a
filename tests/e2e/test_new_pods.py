# SPDX-License-Identifier: GPL-2.0-or-later
"""A pod sends before Kubernetes reports its address."""

import signal

import dns.message
import dns.rcode

from kube_fixture import kube_fixture  # noqa: F401
from lab import packets
from lab.client import echoes, offer
from lab.host import wait_until
from lab.k3s import CLUSTER_DNS
from lab.kube import reaches, supervised
from lab.servers import SINK

WEB = supervised("allowed.example.com:443")
SERVICES = "198.51.100.240/28"
GATEWAY, CHANNEL, OTHER = "198.51.100.243", "198.51.100.244", "198.51.100.245"
GATEWAY_NAME = "openshell.openshell.svc.cluster.local"


def ask_once(pod, name):
    sock = pod.connect(CLUSTER_DNS[4], 53, udp=True, timeout=30)
    sock.send(dns.message.make_query(name, "A").to_wire())
    return sock


def test_first_packets_wait_until_the_pod_is_known(kube):
    sink = kube.sink()
    kube.launch()
    identity = kube.gateway.add("demo", WEB)
    supervisor, other, unknown = (kube.add_pod(name) for name in ("demo", "other", "unknown"))
    allowed, refused = (ask_once(supervisor, f"{name}.example.com") for name in ("allowed", "elsewhere"))
    exempt = ask_once(other, "unlisted.example.com")
    ask_once(unknown, "httpbin.org")
    offer(unknown, SINK[4], 9000, timeout=0.1)
    kube.add_supervisor(identity, supervisor.address)
    kube.api.add_pod("other", "control", other.address.values())
    assert [dns.message.from_wire(sock.recv(512)).rcode() for sock in (allowed, refused, exempt)] == [
        dns.rcode.NOERROR, dns.rcode.NXDOMAIN, dns.rcode.NOERROR]

    wait_until(lambda: kube.events("flow", port=9000, reason_code="source_unknown"), "the wait to end", 60)
    assert sink.connections == []
    assert sorted(kube.cluster_dns.queries()) == ["allowed.example.com", "unlisted.example.com"]


def test_control_traffic_needs_no_follower_and_outlasts_its_return(kube):
    gateway, workload = kube.add_pod("openshell-0"), kube.add_pod("workload", kube.node)
    kube.api.add_pod("openshell-0", "control", gateway.address.values())
    kube.api.add_service("openshell", GATEWAY, 8080)
    kube.add_service({4: GATEWAY}, 8080, gateway)
    kube.add_service({4: OTHER}, 8080, gateway, 9000)
    kube.add_service({4: CHANNEL}, 5500, workload)
    kube.sink(8080, echo=True, host=gateway)
    kube.sink(5500, echo=True, host=workload)
    sinks = [kube.sink(host=gateway), kube.sink(5500)]
    kube.launch(service_network=SERVICES)
    kube.stop_follower(signal.SIGTERM)
    kube.daemon.restart()

    identity, supervisor = kube.create("demo", WEB)
    kube.api.add_service(f"os-boundary-{identity}", CHANNEL, 5500)
    lifelines = [supervisor.connect(GATEWAY, 8080), supervisor.connect(CHANNEL, 5500)]
    assert all(map(echoes, lifelines))
    assert supervisor.query(f"{GATEWAY_NAME}.example.com").rcode() == dns.rcode.NXDOMAIN
    supervisor.query(GATEWAY_NAME)
    offer(supervisor, OTHER, 8080, timeout=0.2)
    offer(supervisor, SINK[4], 5500, timeout=0.2)
    assert kube.cluster_dns.queries() == [GATEWAY_NAME] and [sink.connections for sink in sinks] == [[], []]

    # Neither a forged source nor a service address that leads nowhere carries anything out.
    outside = kube.capture()
    query = dns.message.make_query(f"{GATEWAY_NAME}.secret", "A").to_wire()
    ends = (supervisor.address[4], 40000), ("198.51.100.246", 5500)
    packets.send(supervisor, packets.udp((SINK[4], 40000), (CLUSTER_DNS[4], 53), query),
                 *(packets.tcp(*ends, flags, 1, 1, b"secret") for flags in (packets.SYN, packets.ACK)))
    assert all(map(echoes, lifelines)) and outside.packets() == []

    kube.start_follower()
    wait_until(lambda: identity in kube.names() and reaches(supervisor), "its policy")
    assert all(map(echoes, lifelines))
    kube.egwd("quarantine", identity)
    assert all(map(echoes, lifelines))
