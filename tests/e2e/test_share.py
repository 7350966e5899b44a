# SPDX-License-Identifier: GPL-2.0-or-later
"""One pool over three control nodes and a real etcd. The figures are those of the far end."""

import json
import time

import pytest

from faults import METERED, MIB, assert_shut, shifted_clock
from lab import wait_until
from lab.client import echoes
from lab.servers import SINK
from site_of_three import Site

POOL = 32 * MIB


@pytest.fixture
def site(make_lab):
    site = Site(make_lab)
    yield site
    for node in site.nodes:
        if node.share:
            node.kill_share()


def quarantines(site):
    return [event["sandbox"] for node in site.nodes for event in node.lab.events("quarantine")]


def test_one_sender_gets_the_pool_and_every_view_shows_it(site):
    one, two, _ = site.nodes
    two.lab.configure(metrics="127.0.0.1:9471")
    site.start(bytes_total=POOL, on_exceed="throttle")
    with site.sending([one]):
        assert site.settled(at_least=0.9 * POOL) <= POOL
    wait_until(lambda: two.parts()["control-1"]["used"]["bytes_total"] >= 0.9 * POOL, "the news to spread")
    assert two.pool()["budgets"][0]["used"] >= 0.9 * POOL
    for command in "status", "top", "usage", "bound":
        shown = two.lab.egwd(command).stdout
        assert "research" in shown and all(node.name in shown for node in site.nodes), shown
    for command in "usage", "bound":
        [pool] = json.loads(two.lab.egwd(command, "--json").stdout)["pools"]
        assert pool["name"] == "research" and len(pool["control_nodes"]) == 3
    assert pool["payload_bytes_per_day"] == POOL
    page = two.lab.control.curl("http://127.0.0.1:9471/metrics").stdout
    assert 'egwd_pool_part_used{pool="research",control_node="control-1",limit="bytes_total"} 3' in page


@pytest.mark.timeout(400)
def test_no_minute_passes_the_pool_through_any_fault(site):
    """The senders never pause, so whatever a fault gave back would show at once."""
    etcd, (one, two, three) = site.etcd, site.nodes
    for node, days in (two, 3), (three, 7):
        node.env = shifted_clock(node.lab, days)
        (node.lab.dir / "jumped").touch()
    site.start(bytes_per_minute=POOL, on_exceed="throttle")
    etcd.save()
    with site.sending():
        wait_until(lambda: site.busiest_window(60) >= 0.9 * POOL, "a minute with 0.9 of the pool", 130, 1)
        assert min(node.sink.received for node in site.nodes) > POOL / 16
        before = site.received

        etcd.cut_off(one.lab.control)
        time.sleep(18)  # until the others take it for vanished
        leader = etcd.leader()
        etcd.kill(leader)
        etcd.cut_off(two.lab.control)
        time.sleep(5)
        etcd.start(leader)
        etcd.cut_off(etcd.leader(), three.lab.control)
        time.sleep(5)
        etcd.cut_off()
        for node in site.nodes:
            node.crash_share()
            time.sleep(1)
            node.crash_daemon()
            time.sleep(1)
        etcd.restore()
        (two.lab.dir / "jumped").unlink()
        for node in site.nodes:
            so_far = node.sink.received
            wait_until(lambda: node.sink.received > so_far, f"{node.name} to send again", 90)
        wait_until(lambda: site.received > before + POOL / 2, "the pool to be in use again", 90)
    assert site.busiest_window(60) <= POOL
    assert quarantines(site) == []


def test_a_node_that_is_cut_off_spends_what_it_holds_and_nothing_is_given_back(site):
    etcd, (one, two, three) = site.etcd, site.nodes
    site.start(bytes_total=POOL, on_exceed="deny")
    etcd.save()
    etcd.cut_off(one.lab.control)
    wait_until(lambda: one.pool().get("fault"), "control-1 to miss etcd")
    held = one.parts()["control-1"]["credit"]
    with site.sending([one]):
        assert one.sink.settled(at_least=held / 2) <= held
        assert "etcd at" in one.lab.wait_event("throttle")["no_credit"]
    assert "gets no more credit" in one.lab.egwd("status").stdout and quarantines(site) == []

    with site.sending([two]):
        assert site.settled(at_least=0.9 * POOL) <= POOL
    two.kill_share()
    etcd.restore()
    three.crash_share()
    three.crash_daemon()
    etcd.cut_off()
    with site.sending([one, three]):
        for node in one, three:
            wait_until(lambda: "control-2 has yet to say" in node.pool().get("fault", ""), "the reason", 60)
        two.start_share()
        for node in one, three:
            wait_until(lambda: not node.pool().get("fault"), "credit to be lent again", 60)
        time.sleep(3)
    assert site.settled(at_least=0) <= POOL
    assert not one.lab.events("quarantine")


def test_deny_quarantines_the_heaviest_wherever_they_are(site):
    one, two, three = site.nodes
    site.start(bytes_total=POOL, on_exceed="deny")
    for node, share in (one, 0.45), (two, 0.4):
        node.agent.connect(SINK[4], METERED).sendall(bytes(int(share * POOL)))
        node.sink.wait_received(int(share * POOL))
    with site.sending([three]):
        assert site.settled(at_least=0.9 * POOL) <= POOL
        for node in one, two:
            node.lab.wait_event("quarantine", sandbox="agent-1")
    assert quarantines(site) == ["agent-1", "agent-1"]


def test_the_lowest_limit_holds_and_one_switch_stops_every_member(site):
    one, two, three = site.nodes
    one.start(bytes_total=POOL, on_exceed="throttle")
    two.start(bytes_total=POOL // 4, on_exceed="throttle")
    site.wait_ready([one, two])
    wait_until(lambda: one.pool().get("limits_differ"), "the limits to differ")
    wait_until(lambda: "lowest holds" in one.lab.daemon.stderr, "a warning")
    echo = two.lab.sink(9001, echo=True)
    two.lab.write_policy("agent-1", two.lab.dir.joinpath("agent-1.yaml").read_text().replace("9000", "9001"))
    two.lab.egwd("reload")
    sock = two.agent.connect(SINK[4], 9001)
    assert echoes(sock)

    assert "confirmed by 2" in one.lab.egwd("quarantine", "--pool", "research", "--reason", "drill").stdout
    before = echo.received
    assert not echoes(sock) and echo.received == before
    three.start(bytes_total=POOL, on_exceed="throttle")
    assert "drill" in three.lab.wait_event("quarantine", reason_code="pool_quarantined")["reason"]
    for node in site.nodes:
        assert_shut(node.lab, *node.lab.sandboxes.values())

    site.wait_ready()
    site.etcd.cut_off(three.lab.control)
    result = two.lab.egwd("release", "--pool", "research", check=False)
    assert result.returncode == 1 and "not confirmed: control-3\n" in result.stderr
    wait_until(lambda: three.pool().get("fault"), "control-3 to miss etcd")
    assert "a release needs etcd" in three.lab.egwd("release", "--pool", "research", check=False).stderr
    assert three.lab.status("agent-1")["state"] == "quarantined"
    site.etcd.cut_off()
    three.lab.wait_event("release", sandbox="agent-1")
    with site.sending([one, three]):
        assert site.settled(at_least=0.9 * POOL / 4) <= POOL // 4


def test_etcd_and_egwd_each_need_the_others_certificate(site):
    one, two, _ = site.nodes
    strangers = {"cert_file": str(one.lab.internet.home / "cert.pem"),
                 "key_file": str(one.lab.internet.home / "key.pem")}
    one.lab.configure(etcd=strangers)
    two.lab.configure(etcd={"ca_file": str(two.lab.dir / "ca.pem")})
    for node in one, two:
        node.start(bytes_total=POOL)
    with site.sending([one, two]):
        for node in one, two:
            wait_until(lambda: "https://" in node.pool().get("fault", ""), "the fault")
    assert site.received == 0 and site.etcd.ctl("get", "--prefix", "/egwd/") == ""
