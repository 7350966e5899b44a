# SPDX-License-Identifier: GPL-2.0-or-later
"""The three scripts that set up two machines from zero."""

from control_node import CONFIG, LINKS, NODE_OF, SETUP

VERIFY = "/mnt/deploy/verify.sh"
LEFT_ON_A_NODE = 'ip -4 route; ip -6 route show default; ip netns; find /etc /usr/local -name "egwd*"'
FILES = "find /etc/egwd /etc/systemd/system /usr/local -type f,l -printf '%p %s %T@\\n' | sort || true"


def test_bad_usage_changes_nothing(blank):
    before = blank.output(FILES)
    node = "on box1 /mnt/deploy/sandbox-node.sh --subnet 192.0.2.0/24 --sandbox a --interface eth0"
    for command, cause in [
        ("/mnt/deploy/control-node.sh --interface sb0", "--routed"),
        (f"{SETUP} --interface", "needs a value"),
        (f"{SETUP} --interface 'a b'", "letters"),
        (f"{SETUP} --interface absent0", "not a network port"),
        (f"{SETUP} --interface wan0", "lock you out"),
        (f"{SETUP} --interface sb0 --subnet 192.0.2.0/25", "/24"),
        (f"{SETUP} --interface sb0 --subnet 198.51.100.0/24", "--subnet"),
        (f"{SETUP} --reset", "alone"),
        (node, "all four"),
        (f"{node} --resolver 198.51.100.256", "IPv4 address"),
        (f"{VERIFY} --all", "usage"),
    ]:
        result = blank.run(command, check=False)
        assert result.returncode == 2 and cause in result.stderr, result
    assert blank.output(FILES) == before


def test_both_sandboxes_work_and_verify_passes(control):
    for sandbox in NODE_OF:
        control.assert_open(sandbox)
    lines = control.output(VERIFY).splitlines()
    assert all(line.startswith("PASS ") for line in lines)
    assert {"PASS box1 answers", "PASS box2 answers", "PASS box1 answers over IPv6",
            "PASS sb0 forwards IPv6", "PASS sb1 has IPv6 NAT"} <= set(lines)


def test_second_run_changes_nothing_and_keeps_edits(editable):
    editable.run(f"sed -i 's/on_trip: cut/on_trip: finding/' {CONFIG}; echo '#' >>/etc/egwd/httpbin.yaml")
    before = editable.output(FILES), editable.unit("MainPID"), editable.output("nft list table ip egwd_nat")
    for node in LINKS:
        editable.set_up(node)
    assert (editable.output(FILES), editable.unit("MainPID"),
            editable.output("nft list table ip egwd_nat")) == before
    editable.assert_open("agent-1")


def test_a_node_is_added_to_an_edited_file_or_not_at_all(editable):
    add = f"{SETUP} --interface spare-0 --node spare"
    editable.run(f"ip link add spare-0 type veth peer name spare-1; echo 'resolver: []' >>{CONFIG}")
    faulty = editable.output(f"cat {CONFIG}")
    assert editable.run(add, check=False).returncode == 2
    assert editable.output(f"cat {CONFIG}") == faulty
    assert not editable.output("ip -4 address show dev spare-0")

    editable.run(rf"sed -i '$d; s/^ */&&/; s/$/\r/' {CONFIG}; cp {CONFIG} /tmp/edited; {add}")
    changes = editable.run(f"diff /tmp/edited {CONFIG}", check=False).stdout
    assert ">     spare:" in changes and "\n<" not in changes
    assert editable.status("agent-3")["node"] == "spare"
    editable.run("""ip -4 route show dev spare-0 | grep via
        systemctl disable --now 'egwd-link@spare\\x2d0'
        ip link delete spare-0; rm /etc/egwd/links/spare-0""")


def test_a_vlan_is_a_link_like_any_other(editable):
    """Its addresses are spare ones of sb0's network, which has NAT."""
    editable.run(f"""ip netns add tagged; ip link add trunk0 type veth peer name eth0 netns tagged
        ip link add link trunk0 name trunk0.7 type vlan id 7
        ip -n tagged link add link eth0 name eth0.7 type vlan id 7
        ip link set trunk0 up; ip link set trunk0.7 up; ip address add 192.0.2.65/30 dev trunk0.7
        ip -n tagged link set eth0 up; ip -n tagged link set eth0.7 up
        ip -n tagged address add 192.0.2.66/30 dev eth0.7; ip -n tagged route add default via 192.0.2.65
        sed -i '/^nodes:/a\\  trunk: {{interface: trunk0.7, on_trip: finding}}' {CONFIG}
        sed -i '/^sandboxes:/a\\  tagged: {{node: trunk, addresses: [192.0.2.66], policy: httpbin.yaml}}' \\
            {CONFIG}
        egwd reload; sysctl -q net/ipv4/conf/trunk0.7/forwarding=1""")
    curl = "ip netns exec tagged curl -4 -sSf --max-time 60"
    try:
        assert editable.output(f"{curl} https://httpbin.org/tagged") == "hello"
        unlisted = "--resolve unlisted.example.com:443:198.51.100.80 https://unlisted.example.com/tagged"
        assert not editable.succeeds(f"{curl} {unlisted}")
        assert [host for _, host, path, _ in editable.requests() if path == "/tagged"] == ["httpbin.org"]
        assert editable.status("tagged")["refusals"] == {"host_not_allowed": 1}
    finally:
        editable.run(f"""sed -i '/^  trunk:/d; /^  tagged:/d' {CONFIG}; egwd reload
            ip link delete trunk0; ip netns delete tagged""")


def test_verify_asks_whether_traffic_passes_another_firewall(control):
    control.run("""nft 'add table inet other; add chain inet other forward {
        type filter hook forward priority filter; policy drop; }'; systemctl restart egwd""")
    try:
        assert "FAIL other firewalls let sb0" in control.run(VERIFY, check=False).stdout
        control.run("nft add rule inet other forward meta l4proto '{ tcp, udp }' accept")
        for sandbox in NODE_OF:
            control.assert_open(sandbox)
        control.run(VERIFY)
    finally:
        control.run("nft delete table inet other")


def test_verify_names_what_is_wrong(control):
    control.run("nft delete table ip egwd_nat; egwd cut box2; systemctl stop egwd egwd-guard.socket")
    result = control.run(VERIFY, check=False)
    control.run("systemctl restart egwd-link@sb0 egwd-link@sb1")
    assert result.returncode == 1
    for claim in "egwd is running", "sb0 has NAT", "box2 is not cut off", "box2 answers", "the guard":
        assert f"FAIL {claim}" in result.stdout
    assert "PASS box1 answers" in result.stdout


def test_an_ungoverned_link_is_never_forwarded(control):
    control.run("systemctl stop egwd-link@sb0 egwd; egwd teardown")
    assert not control.succeeds("systemctl start egwd-link@sb0")
    assert "prohibit" in control.output("ip -6 rule show iif sb0")
    control.assert_closed("agent-1")
    # Starting the daemon brings the link back, however long that takes.
    control.run(r"""mkdir /run/systemd/system/egwd.service.d
        printf '[Service]\nExecStartPre=sleep 10\n' >/run/systemd/system/egwd.service.d/slow.conf
        systemctl daemon-reload""")
    try:
        control.run("systemctl start egwd")
        control.wait("systemctl is-active egwd-link@sb0")
    finally:
        control.run("rm -r /run/systemd/system/egwd.service.d; systemctl daemon-reload")
    assert not control.output("ip -6 rule show iif sb0")
    control.assert_open("agent-1")


def test_reset_and_set_up_again(control):
    config = control.output(f"cat {CONFIG}")
    assert not control.succeeds(f"{VERIFY} --reset")
    for _ in range(2):
        control.run("/mnt/deploy/control-node.sh --reset")
    control.run(f"{VERIFY} --reset")
    assert not control.succeeds(VERIFY)
    assert not control.output("find /usr/local -type f -path '*egwd*'; systemctl --failed --no-legend")
    assert control.output("sysctl -n net.ipv4.ip_forward net.ipv6.conf.all.forwarding").split() == ["0", "0"]
    control.assert_closed("agent-1")
    for node in [*LINKS] * 2:
        control.run(f"on {node} /mnt/deploy/sandbox-node.sh --reset")
        assert not control.output(f"on {node} sh -c '{LEFT_ON_A_NODE}'")

    for node in LINKS:
        control.set_up(node)
    assert control.output(f"cat {CONFIG}") == config
    control.run(VERIFY)
    control.assert_open("agent-2")
