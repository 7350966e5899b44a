# SPDX-License-Identifier: GPL-2.0-or-later
"""Real Docker, Compose and Podman, with egwd from its package. A container is slow to start, so few do."""

import shutil

import pytest

from container_host import ADDRESS, recipe
from lab import wait_until
from lab.client import exchange, request
from lab.lab import to_yaml
from lab.servers import SINK, WEB

DEPLOY = "/usr/share/egwd/deploy"
RUN = "run --detach --stop-signal KILL --network egwd"
FETCH = "wget -q -O - http://allowed.example.com"


def arrived(lab, path):
    return [each for each in lab.web.requests() if each["path"] == path]


def assert_reaches_the_web(lab, host, name, path, engine="docker"):
    result = host.inside(name, FETCH + path, engine)
    wait_until(lambda: arrived(lab, path), f"{path} from {name}: {result}", 5)


def assert_lookup_stays_in(lab, host, name, engine="docker"):
    secret = f"secret-of-{name}.other.example.com"
    host.inside(name, f"nslookup -type=a {secret}", engine)
    assert secret not in lab.dns.queries()
    assert host.events(name, event="dns", host=secret, decision="deny")


def assert_published_to_the_host_only(lab, host, name, port):
    for address in "127.0.0.1", ADDRESS[4], f"[{ADDRESS[6]}]":
        assert host.output(f"curl -sS --max-time 30 http://{address}:{port}/") == "served"
    for address in ADDRESS.values():
        with pytest.raises(ConnectionRefusedError):
            exchange(lab.control.connect(address, port), request("x"))
        assert host.events(name, address=address, port=port, reason_code="inbound_not_allowed")


def test_recipe_for_a_virtual_machine(lab, host):
    shutil.copy(lab.dir / "disk/policies/web.yaml", lab.dir / "agent.yaml")
    lab.config_file.write_text(to_yaml(lab.config | recipe()[1]))
    lab.daemon.start()
    host.run("curl -sS http://allowed.example.com/vm")
    assert not host.succeeds(f"curl -sSf --resolve unlisted.example.com:80:{WEB[4]} "
                             "http://unlisted.example.com/vm")
    assert [each["host"] for each in arrived(lab, "/vm")] == ["allowed.example.com"]
    lab.wait_event("flow", sandbox="agent-1", host="unlisted.example.com", decision="deny")
    lab.daemon.stop()
    lab.egwd("teardown")


def test_setup_and_the_first_request(lab, host):
    host.run("egwd docker setup --subnet 198.51.100.128/27 --subnet6 2001:db8:d::/64", timeout=400)
    host.run(f"docker {RUN} --name first --label egwd.policy=web,small,github box "
             f"sh -c '{FETCH}/first; exec sleep 3000'")
    wait_until(lambda: arrived(lab, "/first"), "the container's first request", 60)
    assert "sandbox: first (198.51.100.130, 2001:db8:d::2)" in host.output("egwd status")
    assert host.status()["counters"]["source_unknown"] == 0
    assert_lookup_stays_in(lab, host, "first")
    host.run(f"{DEPLOY}/verify.sh")
    refused = host.run("touch /etc/docker/daemon.json; egwd docker setup", check=False)
    assert refused.returncode == 1 and "--restart-docker" in refused.stderr


def test_compose_project(lab, host):
    host.run("docker-compose -p shop -f /mnt/tests/docker/guest/compose.yaml up -d", timeout=400)
    for name in "shop-agent", "shop-db":
        host.await_attached(name)
    database = host.status("shop-db")
    assert (database["state"], database["policy_fault"]) == ("closed", "it has no label egwd.policy")
    for target in "db", database["addresses"][0], f"[{database['addresses'][1]}]":
        assert host.inside("shop-agent", f"wget -q -O - --header \"Host: db\" http://{target}:8000/"
                           ).stdout == "served\n"
    assert host.inside("first", "wget -q -O - http://db:8000/").stdout == ""

    capture = lab.capture()
    host.inside("shop-db", f"{FETCH}/db; wget -q -O - http://{WEB[4]}/db; wget -q -O - http://[{WEB[6]}]/db")
    assert capture.packets(80) + capture.packets(53) == []
    assert_published_to_the_host_only(lab, host, "shop-agent", 8080)


def test_quarantine_beside_a_neighbour_and_over_restarts(lab, host):
    sink = lab.sink()
    host.inside("first", "head -c 2000000 /dev/zero | nc -w 20 sink.example.com 9000")
    assert 0 < sink.settled() <= 256 << 10
    assert host.status("first")["state"] == "quarantined"
    assert_reaches_the_web(lab, host, "shop-agent", "/neighbour")
    assert host.events("shop-agent", event="flow", decision="deny", host="allowed.example.com") == []

    host.run("systemctl restart egwd egwd-docker; docker restart --time 0 first")
    host.await_attached("first")
    host.inside("first", f"echo more | nc -w 2 {SINK[4]} 9000")
    assert len(arrived(lab, "/first")) == 1 and len(sink.connections) == 1
    first = host.status("first")
    assert first["state"] == "quarantined"
    assert any(each.get("budgets") and each["budgets"][0]["used"] > 100_000 for each in first["hosts"])
    assert_reaches_the_web(lab, host, "shop-agent", "/neighbour-again")


def test_second_network_stops_a_container(host):
    host.run("docker network connect bridge shop-agent")
    assert host.await_stopped("shop-agent") == "it is on a second network, bridge"
    assert "shop-agent" not in host.output("docker ps --format '{{.Names}}'")


def test_engine_restarts_and_an_address_is_reused(lab, host):
    address = host.status("first")["addresses"][0]
    host.run("systemctl restart docker", timeout=400)
    host.run(f"docker {RUN} --name heir --ip {address} --label egwd.policy=web box "
             f"sh -c '{FETCH}/heir; exec sleep 3000'")
    wait_until(lambda: arrived(lab, "/heir"), "the request from the quarantined container's address", 60)
    assert host.status("heir")["state"] == "active" and host.status("first")["state"] == "quarantined"


def test_host_networking_and_the_engines_socket_stop_a_container(host):
    host.run("docker run --detach --name on-host --network host --label egwd.policy=web box sleep 3000")
    host.run(f"docker {RUN} --name with-socket --volume /var/run/docker.sock:/engine "
             "--label egwd.policy=web box sleep 3000")
    assert host.await_stopped("on-host") == "it uses the host's network"
    assert host.await_stopped("with-socket") == "it has the host's socket /run/docker.sock mounted"
    assert host.output("docker ps --format '{{.Names}}'") == "heir"


def test_podman_beside_docker(lab, host):
    host.run("podman import --quiet /root/image.tar box; egwd docker setup --engine podman "
             "--subnet 198.51.100.192/27 --subnet6 2001:db8:e::/64", timeout=400)
    host.run(f"podman {RUN} --name pod-agent --publish 8081:8000 --label egwd.policy=web localhost/box "
             f"sh -c '{FETCH}/podman; exec httpd -f -p 8000 -h /www'")
    wait_until(lambda: arrived(lab, "/podman"), "the container's first request", 60)
    assert len(host.status("pod-agent")["addresses"]) == 2
    assert_lookup_stays_in(lab, host, "pod-agent", "podman")
    assert host.output("curl -sS --max-time 30 http://127.0.0.1:8081/") == "served"
    with pytest.raises(ConnectionRefusedError):
        lab.control.connect(ADDRESS[4], 8081)
    assert host.events("pod-agent", port=8081, reason_code="inbound_not_allowed")
    host.run("podman run --detach --name pod-on-host --network host --label egwd.policy=web localhost/box "
             "sleep 3000")
    assert host.await_stopped("pod-on-host") == "it uses the host's network"


def test_upgrade_checks_the_configuration_first(lab, host):
    pid = "systemctl show --value -p MainPID egwd egwd-docker"
    before = host.output(pid)
    upgrade = host.run("cp /etc/egwd/egwd.yaml /root/; echo 'no_such_key: 1' >>/etc/egwd/egwd.yaml; "
                       "dpkg -i --force-depends /mnt/egwd.deb")
    assert "no_such_key" in upgrade.stderr and "nothing was restarted" in upgrade.stderr
    assert host.output(pid) == before
    assert_reaches_the_web(lab, host, "heir", "/upgraded")
    host.run("cp /root/egwd.yaml /etc/egwd/")


def test_control_node_from_the_package(host):
    host.run("""systemctl start systemd-udevd; iptables -P FORWARD ACCEPT; ip6tables -P FORWARD ACCEPT
        ip netns add box1; ip link add sb0 type veth peer name eth0 netns box1
        ip -n box1 address add 203.0.113.2/30 dev eth0; ip -n box1 link set eth0 up""")
    said = host.output(f"{DEPLOY}/control-node.sh --routed --interface sb0 --subnet 203.0.113.0/24 "
                       "--subnet6 none")
    assert f"sudo {DEPLOY}/sandbox-node.sh" in said
    assert "PASS box1 answers" in host.output(f"{DEPLOY}/verify.sh")
    assert not host.succeeds("test -e /usr/local/sbin/egwd")
