# SPDX-License-Identifier: GPL-2.0-or-later
"""egwd under systemd, on a stock kernel."""

import re

import pytest

from control_node import CONFIG
from lab import wait_until
from machine import PATIENCE

BOUND = "--resolve httpbin.org:443:198.51.100.80"  # no lookup, so only a remembered binding lets it through


def spent(control, sandbox):
    [host] = control.status(sandbox)["hosts"]
    return next(budget["used"] for budget in host["budgets"] if budget["limit"] == "bytes_total")


def test_native_queue_statement(control):
    assert re.search(r"queue (to|num) 7", control.output("nft list chain inet egwd judge_queue"))
    modules = control.output("cut -d' ' -f1 /proc/modules").split()
    assert "nft_queue" in modules and "xt_NFQUEUE" not in modules


def test_least_privilege(control):
    lines = control.output(f"cat /proc/{control.unit('MainPID')}/status").splitlines()
    status = {line.split(":")[0]: line.split()[1:] for line in lines}
    assert set(status["Uid"]) == {control.output("id -u egwd")} != {"0"}
    for key in "CapEff", "CapPrm", "CapBnd":
        assert int(status[key][0], 16) == 1 << 12 | 1 << 13
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
    exposure = re.search(r"egwd.service: (\S+)", control.output("systemd-analyze security egwd | tail -1"))
    assert float(exposure[1]) <= 2.0
    assert not control.output("systemd-analyze verify --man=no egwd.service egwd-link@sb0.service "
                              "egwd-notify.socket egwd-notify@0.service 2>&1")


def test_reload_works_under_the_filter(editable):
    editable.run("systemctl reload egwd")
    assert not editable.succeeds(f"echo 'nonsense: 1' >>{CONFIG}; systemctl reload egwd")
    editable.assert_open("agent-2")


HOOK = """cd /var/lib/egwd-notify; cat >>alerts; id -un >user; grep ^Cap /proc/self/status >capabilities
egwd release agent-1; echo $? >tried; touch /var/lib/egwd/made; echo $? >>tried; echo the hook waits
for n in $(seq 300); do [ -e go ] && break; sleep 1; done; touch finished"""


def test_notifier_is_confined_replaced_and_outlives_a_stop(editable):
    editable.run(f"""cat >/etc/egwd/hook.sh <<'END'\n{HOOK}\nEND
        echo 'hook: {{command: [sh, /etc/egwd/hook.sh], timeout: 600}}' >>{CONFIG}
        echo 'metrics: 127.0.0.1:9471' >>{CONFIG}; systemctl reload egwd""")
    scrape = "curl -sf --max-time 20 http://127.0.0.1:9471/metrics | grep egwd_build_info"
    editable.wait(scrape)
    editable.run("kill -9 $(systemctl show --value -p MainPID 'egwd-notify@*')")
    editable.wait("journalctl -u egwd -o cat | grep 'starting another'")
    editable.wait(scrape)

    editable.run("egwd quarantine agent-1")
    editable.wait("journalctl -t egwd-notify | grep 'the hook waits'")
    assert editable.status("agent-1")["state"] == "quarantined"
    seen = "cat /var/lib/egwd-notify/"
    assert "agent-1" in editable.output(seen + "alerts") and editable.output(seen + "user") == "egwd-notify"
    assert editable.output(seen + "tried").split() == ["1", "1"]
    assert set(editable.output(seen + "capabilities").split()[1::2]) == {"0" * 16}

    editable.run("systemctl stop egwd; systemctl start egwd")
    editable.wait(scrape)
    assert not editable.succeeds(seen + "finished")
    editable.run("touch /var/lib/egwd-notify/go")
    editable.wait(seen + "finished")


def test_root_by_hand_becomes_the_services_user(control):
    control.run("systemctl stop egwd egwd-guard.socket; systemd-run --unit by-hand -p Type=notify egwd run")
    try:
        status = control.output(f"cat /proc/{control.unit('MainPID', 'by-hand')}/status")
        assert re.search(r"Uid:\s+(\d+)", status)[1] == control.output("id -u egwd")
        assert re.search(r"CapPrm:\s+0+3000\n", status)
        control.assert_open("agent-1")
    finally:
        control.run("systemctl stop by-hand; systemctl start egwd")
    control.assert_open("agent-1")


def test_unlisted_names_are_refused(control):
    control.assert_open("agent-1")
    assert control.curl("agent-1", "https://unlisted.example.com/").returncode == 6
    fronted = control.curl("agent-1", "--resolve unlisted.example.com:443:198.51.100.80 "
                                      "https://unlisted.example.com/")
    assert not control.succeeds("grep unlisted /var/lib/world/queries.log /var/lib/world/access.log")
    assert "access denied" in fronted.stderr
    control.wait("journalctl -u egwd -o cat | grep host_not_allowed")


def test_budget_quarantines(control):
    earlier = len(control.requests())
    assert control.post("agent-1", 500_000).stdout == "received\n"
    assert control.post("agent-1", 2_000_000).returncode
    assert 500_000 < sum(int(size) for *_, size in control.requests()[earlier:]) <= 1 << 20
    assert control.status("agent-1")["state"] == "quarantined"
    control.assert_closed("agent-1")
    control.assert_open("agent-2")
    control.run("egwd release agent-1")
    control.assert_open("agent-1")


def test_a_nodes_own_connection_cuts_it(control):
    control.assert_closed("box1")
    assert control.status("box1")["state"] == "cut"
    assert "cut/sb0/out" in control.output("nft list table netdev egwd")
    control.assert_closed("agent-1")
    control.assert_open("agent-2")
    control.run("egwd restore box1; on box1 ip neighbour flush all")
    control.assert_open("agent-1")


def test_restart_keeps_the_quarantine_and_an_open_connection(control):
    control.run("""egwd quarantine agent-2; rm -f /tmp/body.fifo /tmp/answer; mkfifo /tmp/body.fifo
        on box1 ip netns exec agent-1 curl -sSv -m 170 -T - https://httpbin.org/post \\
            </tmp/body.fifo >/tmp/answer 2>&1 &
        exec 3>/tmp/body.fifo
        until grep -qs '^> PUT' /tmp/answer; do sleep 0.5; done
        echo before >&3; systemctl restart egwd; echo after >&3
        exec 3>&-; wait $!; grep -x received /tmp/answer""")
    assert control.status("agent-2")["state"] == "quarantined"
    control.assert_closed("agent-2")


def test_a_lookup_waits_for_the_next_daemon(control):
    """The daemon is stopped first, so the query is surely in the queue. It is never sent again."""
    control.run("systemctl kill --kill-whom=main --signal=STOP egwd")
    control.run("""on box1 ip netns exec agent-1 env RES_OPTIONS='attempts:1 timeout:30' \\
            getent ahostsv4 httpbin.org >/tmp/answer 2>&1 &
        sleep 3; systemctl kill --kill-whom=main --signal=KILL egwd""")
    control.wait("grep -q 198.51.100.80 /tmp/answer")
    control.assert_open("agent-1")


def test_guard_outlives_a_crash_and_a_flush(control):
    control.assert_open("agent-1")
    control.run("""egwd quarantine agent-2; mkdir -p /run/systemd/system/egwd.service.d
        printf '[Service]\\nRestartSec=1h\\n' >/run/systemd/system/egwd.service.d/slow.conf
        systemctl daemon-reload""")
    try:
        control.run(f"kill -9 {control.unit('MainPID')}")
        control.wait("systemctl show -p SubState egwd | grep auto-restart")
        control.assert_closed("agent-1")
        control.run("nft flush ruleset")
        assert "table inet egwd_guard" in control.output("nft list tables")
        assert not control.succeeds("nft list table inet egwd")
        control.assert_closed("agent-1")
    finally:
        control.run("""rm -r /run/systemd/system/egwd.service.d; systemctl daemon-reload
            systemctl restart egwd; systemctl reload egwd-link@sb0 egwd-link@sb1""")
    control.assert_open("agent-1", BOUND)
    control.assert_closed("agent-2")


def test_guard_stays_until_teardown(control):
    assert "egwd is running" in control.run("egwd teardown", check=False).stderr
    assert control.unit("ActiveState", "egwd-guard.socket") == "active"
    # NAT is put back, or nothing would get an answer in any case.
    control.run("systemctl stop egwd; nft flush ruleset; systemctl reload egwd-link@sb0 egwd-link@sb1")
    control.assert_closed("agent-1")
    assert control.unit("ActiveState") == "inactive"
    control.run("systemctl start egwd")
    control.assert_open("agent-1")

    control.run("systemctl stop egwd; egwd teardown")
    assert "egwd" not in control.output("nft list tables").replace("egwd_nat", "")
    control.assert_open("agent-1", BOUND)
    control.run("systemctl start egwd")
    assert control.unit("ActiveState", "egwd-guard.socket") == "active"


def test_upgrade_from_a_unit_that_stored_the_socket(control):
    control.run("""systemctl stop egwd egwd-guard.socket; mkdir -p /run/systemd/system/egwd.service.d
        printf '[Service]\\nFileDescriptorStoreMax=1\\n' >/run/systemd/system/egwd.service.d/old.conf
        systemctl mask --runtime egwd-guard.socket; systemctl start egwd""")
    stored = control.unit("NFileDescriptorStore")
    control.run("""rm -r /run/systemd/system/egwd.service.d; systemctl unmask --runtime egwd-guard.socket
        systemctl try-restart egwd; systemctl stop egwd""")
    assert stored == "1" and control.succeeds("nft list table inet egwd_guard")


def test_commands_work_while_systemd_holds_the_guard(control):
    ping = "ping -c1 -W5 192.0.2.2"
    control.run("egwd cut box1; systemctl stop egwd; egwd cut box2")
    assert not control.succeeds(ping)
    control.run("egwd restore box1; ip neighbour flush all; on box1 ip neighbour flush all")
    control.run(ping)
    assert not control.succeeds("ping -c1 -W2 203.0.113.2")
    control.run("""timeout 120 egwd run >/tmp/by-hand 2>&1 &
        until grep -q '"ready"' /tmp/by-hand; do kill -0 $! || { cat /tmp/by-hand; exit 1; }; sleep 0.5; done
        kill $!; wait $!""")


def test_quarantine_without_a_state_folder_is_not_acknowledged(control):
    """The unit does not let the daemon make the folder again. The next daemon saves what the kernel has."""
    control.run("egwd quarantine agent-2; rm -r /var/lib/egwd")
    result = control.run("egwd quarantine agent-1", check=False)
    assert result.returncode == 1 and "not saved" in result.stderr
    control.assert_closed("agent-1")
    pid = control.unit("MainPID")
    control.run(f"kill -9 {pid}")
    control.await_successor(pid)
    control.run("""systemctl stop egwd; nft flush ruleset
        systemctl start egwd; systemctl reload egwd-link@sb0 egwd-link@sb1""")
    assert {control.status(name)["state"] for name in ("agent-1", "agent-2")} == {"quarantined"}


@pytest.fixture
def flowtable(control):
    control.run("""nft -f - <<END
table inet fast {
    flowtable taken { hook ingress priority 0; devices = { sb0, wan0 }; }
    counter offered { }
    chain forward {
        type filter hook forward priority 0
        meta l4proto { tcp, udp } ct state established counter name offered flow add @taken
    }
}
END""")
    yield control
    control.run("nft delete table inet fast")


def test_budget_holds_beside_a_flowtable(flowtable):
    test_budget_quarantines(flowtable)
    assert "packets 0 " not in flowtable.output("nft list counter inet fast offered")


def assert_ends_an_upload(control, step):
    """The upload is seen to flow before the step, and is fed for as long as the test lasts."""
    control.run(f"""
        arrived() {{ on internet nft list counter ip world with_payload | grep -oP 'packets \\K\\d+'; }}
        start=$(arrived)
        for _ in $(seq 600); do echo more; sleep 0.3; done 2>&- |
            on box1 ip netns exec agent-1 curl -s -m 170 {BOUND} -T - https://httpbin.org/post &>/dev/null &
        trap 'kill $! || true' EXIT
        until (($(arrived) > start + 8)); do sleep 0.5; done
        {step}
        before=$(arrived); sleep 3; (($(arrived) == before))""")


def test_quarantine_holds_beside_a_flowtable(flowtable):
    """With the daemon stopped, nothing but the rules can end the connection."""
    flowtable.assert_open("agent-1")
    assert_ends_an_upload(flowtable, "systemctl stop egwd; egwd quarantine agent-1")


def test_start_ends_what_a_flowtable_took_earlier(flowtable):
    flowtable.run("systemctl stop egwd; egwd teardown")
    assert_ends_an_upload(flowtable, """until grep -q OFFLOAD /proc/net/nf_conntrack; do sleep 0.5; done
        systemctl start egwd""")


# Each makes top0 the way to box1, and is undone by deleting top0.
ON_TOP = {
    "bridge": "ip link add top0 type bridge; ip link set sb0 master top0",
    "bond": "ip link add top0 type bond mode active-backup; ip link set sb0 down master top0",
    "vlan": """ip link add link sb0 name top0 type vlan id 5; on box1 sh -ec '
        ip link add link eth0 name tagged type vlan id 5; ip link set tagged up
        ip route add 198.51.100.80 via 192.0.2.1 dev tagged onlink'""",
    "vrf": """ip link add top0 type vrf table 5; ip link set sb0 master top0
        ip route add 198.51.100.0/24 dev wan0 table 5""",
}
SEND = """on box1 python3 -c 'import socket
sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sock.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
sock.bind(("192.0.2.77", 0))
sock.sendto(b"secret", ("198.51.100.80", 9000))'; sleep 1"""


def datagram_arrives(control):
    control.run(f"on internet nft reset counter ip world to_port_9000; {SEND}")
    return "packets 0 " not in control.output("on internet nft list counter ip world to_port_9000")


@pytest.mark.parametrize("kind", ON_TOP)
def test_link_stays_closed_to_an_unknown_source(control, kind):
    """The daemon is stopped, so the kernel alone has to hold. After a teardown the datagram does arrive."""
    control.run("systemctl stop egwd egwd-link@sb0")
    try:
        control.run(f"""{ON_TOP[kind]}; ip link set top0 up; ip link set sb0 up
            sysctl -q net.ipv4.conf.all.forwarding=0 net.ipv4.conf.all.forwarding=1
            sysctl -q net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.top0.rp_filter=0
            mac=$(cat /sys/class/net/sb0/address)
            for port in eth0 tagged; do on box1 ip neighbour replace 192.0.2.1 lladdr $mac dev $port || true
            done; sleep 2""")
        assert not datagram_arrives(control)
        control.run("egwd teardown")
        wait_until(lambda: datagram_arrives(control), "the datagram", PATIENCE)
    finally:
        control.run("""ip link del top0; on box1 ip link del tagged || true
            on box1 ip neighbour del 192.0.2.1 dev eth0; udevadm settle
            systemctl start egwd; systemctl restart egwd-link@sb0""")
    control.assert_open("agent-1")


def test_systemd_replaces_a_killed_daemon(control):
    for _ in range(6):  # one more than systemd's default start limit
        pid = control.unit("MainPID")
        control.run(f"kill -9 {pid}")
        control.await_successor(pid)
    control.assert_open("agent-1")


def test_watchdog_replaces_a_stopped_daemon(control):
    pid = control.unit("MainPID")
    control.run(f"kill -STOP {pid}")
    control.assert_closed("agent-1")
    control.await_successor(pid)
    control.run("journalctl -u egwd | grep 'Watchdog timeout'")
    control.assert_open("agent-1")


def test_nftables_service_while_egwd_runs(control):
    control.run("egwd quarantine agent-2")
    for action in "restart nftables", "reload nftables", "stop nftables; systemctl start nftables":
        control.run(f"systemctl {action}")
        control.wait("""[[ ! $(systemctl list-jobs --no-legend) ]]
            nft list chain inet egwd judge_queue | grep 'to egwd'""")
        control.assert_open("agent-1")
    control.assert_closed("agent-2")
    assert not control.output("systemctl --failed --no-legend")


def test_nftables_service_while_egwd_is_stopped(control):
    control.run("systemctl stop egwd")
    for action in "restart", "reload", "stop":
        control.run(f"systemctl {action} nftables")
        control.wait("[[ ! $(systemctl list-jobs --no-legend) ]]")
        # The rules have to hold by themselves, as where something else has turned forwarding on.
        control.run("sysctl net.ipv4.conf.sb0.forwarding=1")
        control.assert_closed("agent-1")


def test_closing_needs_no_tmp(control):
    """At boot /tmp is being mounted or emptied, and at shutdown it may be gone."""
    control.run("systemctl stop egwd; mount -t tmpfs -o ro tmpfs /tmp")
    try:
        for action in "restart egwd-close", "stop egwd-reclose":
            control.run(f"nft flush ruleset; systemctl {action}")
            assert '"sb0"' in control.output("nft list set inet egwd links")
    finally:
        control.run("umount /tmp; systemctl start egwd-reclose; systemctl restart nftables")


def test_reboot_forgets_nothing(editable):
    control = editable
    control.run(f"echo 'budgets: [{{bytes_total: 10MiB}}]' >>{CONFIG}; egwd reload")
    assert control.post("agent-1", 200_000).stdout == "received\n"
    before = spent(control, "agent-1")
    control.run("egwd quarantine agent-2 --reason 'before the reboot'; egwd cut box2")
    control.reboot()

    assert re.search(r'at shutdown: .*"sb0"', control.console.read_text(errors="replace"))
    early = control.output("sed -n '/set \\(links\\|quarantined4\\|cut_links\\) /,/}$/p' "
                           "/run/rules-before-network")
    assert re.search(r'set links [^}]*"sb0"', early)
    assert re.search(r"set quarantined4 [^}]*203.0.113.130", early)
    assert re.search(r'set cut_links [^}]*"sb1"', early)
    assert (int(control.unit("ActiveEnterTimestampMonotonic", "egwd-close"))
            <= int(control.unit("ActiveEnterTimestampMonotonic", "network-pre.target")))

    control.wait("systemctl is-active egwd-link@sb0 && systemctl is-active egwd-link@sb1")
    assert not control.output("systemctl --failed --no-legend; journalctl -b | grep 'ordering cycle' || true")
    assert control.status("box2")["state"] == "cut"
    assert control.status("agent-2")["reason"] == "before the reboot"
    assert spent(control, "agent-1") >= before > 200_000
    control.assert_closed("agent-2")
    control.assert_open("agent-1", BOUND)
    control.run("egwd restore box2; on box2 ip neighbour flush all")
    control.assert_closed("agent-2")
    control.run("egwd release agent-2")
    control.assert_open("agent-2")


def test_boot_with_a_faulty_configuration_is_closed(editable):
    editable.run(f"echo 'nodes: [' >>{CONFIG}")
    editable.reboot()
    editable.wait("systemctl is-active egwd-link@sb0")
    editable.run("grep '\"sb0\"' /run/rules-before-network")
    editable.assert_closed("agent-1")
    assert (editable.unit("ActiveState"), editable.unit("ExecMainStatus")) == ("failed", "2")
    editable.run(f"sed -i '$d' {CONFIG}; systemctl start egwd")
    editable.assert_open("agent-1")
