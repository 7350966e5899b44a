# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd docker`, with a stand-in for the engine and the lab's pods as its containers."""

import contextlib

import dns.message
import pytest

from engine_stand_in import Engine
from lab import budget, packets, policy, wait_until
from lab.client import echoes, offer
from lab.daemon import SANITIZER_OPTIONS, SANITIZER_REPORT
from lab.k3s import CLUSTER_DNS, NO_BR_NETFILTER, K3sLab, has_br_netfilter
from lab.lab import CONTROL_WAN, EGWD, UNENFORCED
from lab.servers import SINK

pytestmark = pytest.mark.skipif(not has_br_netfilter(), reason=NO_BR_NETFILTER)

LABEL = {"egwd.policy": "sink"}


class DockerLab(K3sLab):
    def __init__(self):
        super().__init__()
        (self.dir / "policies").mkdir()
        (self.dir / "daemon.json").write_text(f'{{"dns": ["{CLUSTER_DNS[4]}"]}}')
        self.write_policy("policies/sink", policy("sink.example.com:9000",
                                                  budget("sink.example.com", bytes_per_hour="1MiB")))
        self.write_policy("policies/sidecar", policy("db:5432"))
        self.engine = self._cleanup.enter_context(Engine(self.dir / "engine.sock"))
        self.echo = self.sink(echo=True)
        self.start(docker={"cni0": {"socket": "engine.sock", "daemon_json": "daemon.json"}},
                   pools={"team": {"bytes_per_day": "1GiB"}})
        self.log = self._cleanup.enter_context(open(self.dir / "docker.log", "a"))
        self.start_service()
        self._cleanup.callback(self.stop_service)

    def start_service(self):
        self.service = self.control.spawn(EGWD, "docker", "--config", self.config_file, stderr=self.log,
                                          env=SANITIZER_OPTIONS)

    def stop_service(self):
        self.service.terminate()
        assert self.service.wait(20) == 0
        assert not SANITIZER_REPORT.search((self.dir / "docker.log").read_text())

    def entry(self, name):
        return next((each for each in self.status()["sandboxes"] if each["name"] == name), {})

    def run_container(self, name, labels, address=None, **options):
        pod = self.add_pod(name, address=address)
        self.engine.start(name, pod, labels, **options)
        if not UNENFORCED:
            wait_until(lambda: self.entry(name).get("container"), f"{name} to be attached")
        return pod


@pytest.fixture
def lab(make_lab):
    return make_lab(kind=DockerLab)


def works(host, family=4):
    return echoes(host.connect("sink.example.com", 9000, family), b"\0ping")


def gets_nothing_out(lab, host):
    capture, queries = lab.capture(), lab.cluster_dns.queries()
    for address in SINK.values():
        offer(host, address, 9000, timeout=0.2)
    with contextlib.suppress(Exception):
        host.query("sink.example.com", timeout=0.2)
    return capture.packets(9000) == [] and lab.cluster_dns.queries() == queries


def test_life_of_a_container(lab):
    # Its one lookup waits for the engine's word, also while the daemon's other ports come and go.
    pod = lab.add_pod("agent")
    lookup = pod.connect(CLUSTER_DNS[4], 53, udp=True)
    lookup.send(dns.message.make_query("sink.example.com", "A").to_wire())
    lab.add_pod("passer-by")
    lab.remove_pod("passer-by")
    assert lab.cluster_dns.queries() == []
    lab.engine.start("agent", pod, LABEL | {"egwd.pool": "team"})
    assert dns.message.from_wire(lookup.recv(512)).answer and works(pod, 4) and works(pod, 6)
    assert [lab.entry("agent")[key] for key in ("policy", "pool")] == [["sink"], "team"]
    assert "follows its container" in lab.egwd("attach", "agent", "--replace", "--policy", "github",
                                               check=False).stderr
    assert "ok      docker" in lab.egwd("doctor", check=False).stdout

    sock = pod.connect("sink.example.com", 9000)
    assert echoes(sock, bytes(50_000))
    lab.stop_service()
    lab.daemon.restart()
    lab.egwd("reload")
    assert echoes(sock) and works(pod)

    # With the service down, the next to have its address gets nothing of its policy.
    lab.remove_pod("agent")
    assert gets_nothing_out(lab, lab.add_pod("heir", address=pod.address))
    assert "not running" in lab.egwd("status").stdout
    lab.engine.containers.clear()
    lab.start_service()
    lab.run_container("agent", LABEL)
    assert lab.entry("agent")["hosts"][0]["budgets"][0]["used"] > 50_000
    lab.egwd("quarantine", "agent")
    lab.remove_pod("agent")
    assert gets_nothing_out(lab, lab.run_container("agent", LABEL))


def test_wrong_labels_close(lab):
    lab.write_policy("policies/broken", "network_policies: [")
    for name, labels, fault in [
            ("bare", {}, "it has no label egwd.policy"),
            ("empty", {"egwd.policy": ""}, "it is empty"),
            ("path", {"egwd.policy": "../policies/sink"}, "no paths"),
            ("faulty", {"egwd.policy": "sink,broken"}, "broken.yaml"),
            ("pool", LABEL | {"egwd.pool": "other"}, 'no pool named "other"'),
            ("early", {"egwd.policy": "sink,later"}, 'no policy or preset named "later"')]:
        pod = lab.run_container(name, labels)
        assert gets_nothing_out(lab, pod)
        assert fault in lab.egwd("status", name).stdout and lab.entry(name)["state"] == "closed"
    lab.write_policy("policies/later", policy("allowed.example.com:80"))
    assert works(lab.run_container("x" * 63, LABEL))
    wait_until(lambda: lab.entry("early")["state"] == "active", "the new policy to open it")
    assert works(pod)

    for name in "box1", "y" * 100:
        lab.engine.start(name, lab.add_pod(f"{name[:4]}-pod"), LABEL)
    wait_until(lambda: "box1: another sandbox or a node has its name" in lab.egwd("status").stdout, "a fault")
    assert gets_nothing_out(lab, lab.pods["box1-pod"]) and works(lab.pods["yyyy-pod"])


def test_what_cannot_be_governed_is_stopped(lab):
    pod = lab.add_pod("pod")
    cases = {
        "host": ({"networks": ["host"]}, "the host's network"),
        "default": ({"networks": ["bridge"]}, "network bridge, which egwd does not govern"),
        "two": ({"networks": ["egwd", "other"]}, "second network, other"),
        "joined": ({"networks": [], "NetworkMode": "container:abc"}, "another container's network"),
        "slirp": ({"networks": [], "NetworkMode": "slirp4netns"}, "its network is slirp4netns"),
        "socket": ({"mounts": ["/srv", "/var/run/docker.sock"]}, "socket /run/docker.sock"),
        "folder": ({"mounts": [f"{lab.dir}/"]}, "engine.sock"),
        "root": ({"mounts": ["/"]}, "socket"),
        "privileged": ({"Privileged": True}, "privileged"),
        "modules": ({"CapAdd": ["CAP_SYS_MODULE"]}, "SYS_MODULE"),
        "processes": ({"PidMode": "host"}, "processes")}
    for name, (options, _) in cases.items():
        lab.engine.start(name, pod, LABEL, **options)
    lab.engine.start("elsewhere", lab.node, LABEL)
    lab.engine.start("unlabelled", pod, {}, networks=["host"], Privileged=True)
    lab.engine.start("offline", pod, LABEL, networks=["none"], mounts=["/run/docker.sock.d", "/srv"])
    lab.run_container("with-dns", LABEL, Dns=[CLUSTER_DNS[4]])
    wait_until(lambda: len(lab.engine.containers) == 3, "the others to be stopped")
    (lab.dir / "daemon.json").write_text("{}")
    lab.engine.start("leaky", pod, {})
    reasons = {name: reason for name, (_, reason) in cases.items()}
    for name, reason in (reasons | {"elsewhere": "governed bridge", "leaky": "--dns"}).items():
        assert reason in lab.wait_event("container_stopped", sandbox=name)["reason"]
    assert sorted(lab.engine.containers) == ["offline", "unlabelled", "with-dns"]
    assert "fault   docker" in lab.egwd("doctor", check=False).stdout
    lab.daemon.restart()
    assert "stopped: two, " in lab.egwd("status").stdout
    assert "second network" in lab.egwd("status", "two", check=False).stderr
    assert "stopped" in lab.egwd("log", "--sandbox", "two").stdout


def test_sidecars_and_borrowed_addresses(lab):
    def compose(project, service, **labels):
        return {"com.docker.compose.project": project, "com.docker.compose.service": service, **labels}

    agent = lab.run_container("shop-agent", compose("shop", "agent") | {"egwd.policy": "sidecar,sink"})
    own, other = (lab.run_container(f"{project}-db", compose(project, "db")) for project in ("shop", "bank"))
    served, unlisted_port, others = lab.sink(5432, echo=True, host=own), lab.sink(host=own), \
        lab.sink(5432, host=other)
    for family in 4, 6:
        assert echoes(agent.connect(own.address[family], 5432), b"\0ping")
        offer(agent, own.address[family], 9000, timeout=0.2)
        offer(agent, other.address[family], 5432, timeout=0.2)
        offer(other, own.address[family], 5432, timeout=0.2)
    assert len(served.connections) == 2 and unlisted_port.connections + others.connections == []
    assert gets_nothing_out(lab, own)
    lab.wait_event("flow", sandbox="shop-agent", host="db", decision="allow")

    # The address of one that has yet to send anything.
    silent = lab.run_container("silent", LABEL)
    query = dns.message.make_query("sink.example.com", "A").to_wire()
    for family in 4, 6:
        packets.send(own, packets.udp((silent.address[family], 20000), (CLUSTER_DNS[family], 53), query))
    assert gets_nothing_out(lab, own) and lab.cluster_dns.queries() == [] and works(silent)


def test_published_port_is_for_this_machine(lab):
    """The sinks stand in for the engine's proxy, and for this machine's own servers."""
    proxy, bound, own = (lab.sink(port, echo=True, host=lab.control, addresses=CONTROL_WAN.values())
                         for port in (8080, 8081, 8082))
    early = lab.internet.connect(CONTROL_WAN[4], 8080)
    assert echoes(early)
    lab.run_container("web", LABEL, ports={
        "80/tcp": [{"HostIp": "0.0.0.0", "HostPort": "8080"}, {"HostIp": "::", "HostPort": "8080"}],
        "81/tcp": [{"HostIp": CONTROL_WAN[4], "HostPort": "8081"}],
        "82/tcp": [{"HostIp": "127.0.0.1", "HostPort": "8082"}], "83/tcp": None})
    assert not echoes(early)
    for address, port in (CONTROL_WAN[4], 8080), (CONTROL_WAN[6], 8080), (CONTROL_WAN[4], 8081):
        with pytest.raises(ConnectionRefusedError):
            lab.internet.connect(address, port)
        lab.wait_event("flow", sandbox="web", address=address, port=port, reason_code="inbound_not_allowed")
    assert len(proxy.connections) == 1 and bound.connections == []
    assert all(echoes(lab.control.connect(address, 8080)) for address in CONTROL_WAN.values())
    assert echoes(lab.internet.connect(CONTROL_WAN[4], 8082)) and own.connections
    lab.remove_pod("web")
    lab.wait_event("detach", sandbox="web")
    assert echoes(lab.internet.connect(CONTROL_WAN[4], 8080))
