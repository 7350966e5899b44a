# SPDX-License-Identifier: GPL-2.0-or-later
import json
import sys

import pytest
import yaml

from lab import policy, wait_until
from offline import egwd, pcap, upload

MIB = 1 << 20
SOURCE = """
import socket
sock, _ = socket.create_server(("", 9001)).accept()
sock.recv(100)
for _ in range(500):
    sock.sendall(bytes(1 << 20))
sock.shutdown(socket.SHUT_WR)
while sock.recv(1 << 20):
    pass
"""


def flow(host, start=0, end=1, size=1000, source_port=40000, **fields):
    same = {"sandbox": "a", "host": host, "source": "192.0.2.10", "source_port": source_port,
            "address": "203.0.113.10", "port": 443, "protocol": "tcp"} | fields
    return [{"ts": start, "event": "flow", "decision": "allow"} | same,
            {"ts": end, "event": "flow_end", "bytes_out": size} | same]


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def learn(data, *arguments):
    text = egwd("learn", *arguments, input=data).stdout
    assert "error" not in egwd("check", "/dev/stdin", input=text.encode()).stderr
    return yaml.safe_load(text)


def hosts(learned):
    return [endpoint["host"] for endpoint in learned["network_policies"]["learned"]["endpoints"]]


def limit(learned):
    return learned["network_middlewares"]["learned-1"]["config"]["budget"]["bytes_per_minute"]


def test_the_same_work_passes_and_no_more(lab):
    sink = lab.sink()

    def work():
        agent.curl("https://allowed.example.com/")
        with agent.connect("sink.example.com", 9000) as sock:
            sock.sendall(bytes(MIB))
    agent = lab.start(policy(), mode="audit")
    work()
    wait_until(lambda: len(lab.events("flow_end")) == 2, "both connections to end")
    learned = learn(b"", lab.daemon.events_file)
    assert hosts(learned) == ["allowed.example.com", "sink.example.com"]
    assert learned["network_policies"]["learned"]["binaries"]

    lab.configure(learned, mode="enforce")
    lab.egwd("reload")
    work()
    assert sink.settled(at_least=2 * MIB) == 2 * MIB
    assert agent.curl("https://unlisted.example.com/", check=False).returncode
    assert {request["host"] for request in lab.web.requests()} == {"allowed.example.com"}


def test_download_earns_no_upload_and_open_connection_tells_its_progress(lab):
    sink = lab.sink()
    lab.internet.spawn(sys.executable, "-c", SOURCE)
    wait_until(lambda: lab.internet.is_listening(9001), "the source")
    agent = lab.start(policy(), mode="audit")
    sock = agent.connect("sink.example.com", 9000)
    sock.sendall(bytes(MIB - 4096))
    sink.wait_received(MIB - 4096)
    agent.sysctl("net.ipv4.tcp_timestamps", 0)
    with agent.connect("allowed.example.com", 9001) as download:
        download.sendall(b"send it\n")
        assert sum(iter(lambda: len(download.recv(MIB)), 0)) == 500 * MIB
        download.sendall(bytes(50000))
    wait_until(lambda: lab.status() and lab.events("flow_progress"), "progress", timeout=60, pause=1)
    sock.close()
    wait_until(lambda: len(lab.events("flow_end")) == 2, "both connections to end")
    assert lab.events("flow_progress")[0]["payload_out"] >= MIB - 4096
    assert lab.events("flow_end", host="allowed.example.com")[0]["payload_out"] >= 50000
    entries = learn(b"", lab.daemon.events_file)["network_middlewares"]
    limits = {entries[name]["endpoints"]["include"][0]: entries[name]["config"]["budget"]["bytes_per_minute"]
              for name in ("learned-1", "learned-2")}
    assert limits["allowed.example.com"] == MIB // 4 and 2 * MIB <= limits["sink.example.com"] < 3 * MIB


@pytest.mark.parametrize("second, expected", [({"start": 30, "end": 31}, 4), ({"start": 90, "end": 91}, 2),
                                              ({"sandbox": "b"}, 2)], ids=["together", "apart", "neighbour"])
def test_budget_is_twice_the_busiest_minute(second, expected):
    events = flow("a.example.com", size=MIB) + flow("a.example.com", size=MIB, source_port=1, **second)
    assert limit(learn(lines(events))) == expected * MIB


@pytest.mark.parametrize("host", ["*", "*.example.com", "a?.example.com", "[a-z].example.com", "a\nb: c",
                                  'a"}, {host: "*', "\x1b[2J", "127.0.0.1", "203.0.113.99", "x" * 300])
def test_hostile_host_is_not_granted(host):
    assert hosts(learn(lines(flow("a.example.com") + flow(host)))) == ["a.example.com"]


def test_what_was_really_refused_is_not_granted():
    refused = flow("b.example.com", decision="deny", reason_code="host_not_allowed")[:1]
    assert hosts(learn(lines(flow("a.example.com") + refused))) == ["a.example.com"]


def test_nameless_stream_on_a_web_port_is_granted_as_tcp():
    learned = learn(lines(flow("a.example.com", nameless=True)))
    assert learned["network_policies"]["learned"]["endpoints"][0]["protocol"] == "tcp"


def test_one_sandbox_can_be_chosen():
    events = flow("a.example.com") + flow("b.example.com", sandbox="b")
    assert hosts(learn(lines(events), "--sandbox", "b")) == ["b.example.com"]


@pytest.mark.parametrize("count", [5, 42, 170])
def test_many_hosts_fit_openshells_limits(count):
    learned = learn(lines(event for n in range(count) for event in flow(f"h{n}.example.com", size=n * MIB)))
    entries = learned["network_middlewares"].values()
    assert len(hosts(learned)) == count and len({entry["order"] for entry in entries}) == len(entries) == 10
    assert all(len(entry["endpoints"]["include"]) <= 32 for entry in entries)
    assert len({host for entry in entries for host in entry["endpoints"]["include"]}) == min(count, 160)


def test_from_a_capture():
    learned = learn(pcap(upload("a.example.com", 1000000)))
    assert hosts(learned) == ["a.example.com"] and limit(learned) == 2 * MIB


def test_file_as_people_save_it():
    clean = lines(flow("a.example.com", size=MIB))
    saved = b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n\r\n").replace(b"443", b'"443"') + b"egwd: hm\n"
    assert learn(saved) == learn(clean)


def test_missing_count_is_told():
    assert "no byte count" in egwd("learn", input=lines(flow("a.example.com", size=None))).stderr


def test_faults_are_placed_and_give_no_policy():
    result = egwd("learn", input=lines(flow("a.example.com")) + b'{"event": oops}\n', status=2)
    assert "-:3:" in result.stderr and not result.stdout
    assert "allows nothing" in egwd("learn", status=1).stderr
