# SPDX-License-Identifier: GPL-2.0-or-later
"""What the rules drop by themselves is logged with its sender and a reason, a few packets at a time."""

import signal
import time
from pathlib import Path

from lab import wait_until
from lab.hostile import SECRET, fill, fragments, leaked, pour, question
from lab.packets import ACK, FIN, RST, SYN, RawConnection, send, tcp, udp

BURST, SECONDS_APART = 5, 6


def test_each_reason_is_logged_and_paced(lab, agent, family):
    lab.sink()
    connection = RawConnection(agent, agent.resolve("sink.example.com", family)[0], 9000)
    capture, began = lab.capture(), time.monotonic()
    stranger = (agent.address[family], 40000), connection.remote
    packets = {"tcp_option_not_allowed": connection.segment(options=b"\xfd\x0c\0\0" + SECRET),
               "packet_invalid": tcp(*stranger, SYN | ACK, payload=SECRET),
               "fragment_too_small": fragments(connection.segment(fill(600)), 200)[0]}
    for reason, packet in packets.items():
        pour(agent, connection.remote[0], [packet] * 200)
        lab.wait_event("flow", sandbox="agent-1", decision="deny", reason_code=reason,
                       address=connection.remote[0])
    assert leaked(capture) == 0
    counters = lab.status()["counters"]
    assert (counters["odd_tcp_options"], counters["invalid_packets"]) == (200, 400)
    for reason in packets:
        logged = len(lab.events("flow", reason_code=reason))
        assert logged <= BURST + (time.monotonic() - began) / SECONDS_APART

    # One sandbox does not use up another's reports, nor have them written in its name.
    neighbour, other_node = lab.sandbox("agent-2"), {4: "192.0.2.40", 6: "2001:db8:1::40"}[family]
    for source in neighbour.address[family], other_node:
        send(neighbour, fragments(udp((source, 40000), connection.remote, fill(600)), 200)[0])
    lab.wait_event("flow", sandbox="agent-2", reason_code="fragment_too_small")
    event = lab.wait_event("flow", source=other_node, reason_code="fragment_too_small")
    assert (event.get("sandbox"), event["node"], event["interface"]) == (None, "box1", "sb0")


def test_the_tail_of_a_connection_is_only_counted(lab, agent, family):
    ends = (agent.address[family], 40000), (agent.resolve("sink.example.com", family)[0], 9000)
    lab.control.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0)
    capture = lab.capture()
    send(agent, tcp(*ends, FIN | ACK), tcp(*ends, FIN | ACK, payload=SECRET),
         tcp(*ends, RST), tcp(*ends, ACK))
    wait_until(lambda: lab.status()["counters"]["invalid_packets"] == 4, "the strays to be counted")
    send(agent, tcp((ends[0][0], 40001), ends[1], ACK, payload=SECRET))
    lab.wait_event("flow", reason_code="packet_invalid", source_port=40001)
    assert capture.packets(9000) == [] and len(lab.events("flow", decision="deny")) == 1


def test_packets_beyond_the_rate_are_logged_but_not_judged(lab, agent):
    """The sandbox's share is replaced by one that is used up, while the daemon is not looking."""
    query = udp((agent.address[4], 40000), (lab.resolver[4], 53), question("allowed.example.com"))
    capture = lab.capture()
    lab.daemon.signal(signal.SIGSTOP)
    lab.control.nft(f"add element inet egwd judge_rate4 {{ {agent.address[4]} "
                    "limit rate over 1/hour burst 1 packets }")
    pour(agent, lab.resolver[4], [query] * 200)
    waiting = Path(f"/proc/{lab.control.pid}/net/netfilter/nfnetlink_queue").read_text().splitlines()
    lab.daemon.signal(signal.SIGCONT)
    lab.wait_event("flow", sandbox="agent-1", reason_code="rate_limited", port=53)
    assert sum(int(row.split()[2]) for row in waiting) <= BURST + 1
    assert capture.packets(53) == [] and lab.events("dns") == []


def test_a_packet_on_another_interface_is_not_blamed_on_the_sandbox(lab, agent):
    capture = lab.capture(lab.sandbox("agent-2"))
    lab.control.sysctl("net.ipv4.conf.all.rp_filter", 0)
    send(lab.internet, udp((agent.address[4], 40000), (lab.sandbox("agent-2").address[4], 9), SECRET))
    event = lab.wait_event("flow", reason_code="wrong_interface", interface="wan0", source=agent.address[4])
    assert leaked(capture) == 0 and "sandbox" not in event
