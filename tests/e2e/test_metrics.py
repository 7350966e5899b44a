# SPDX-License-Identifier: GPL-2.0-or-later
"""Prometheus metrics, and the example alerts."""

import json
import re
import select
import signal
import subprocess

import pytest

from lab import ROOT, budget, policy, wait_until
from lab.client import exchange, offer
from offline import not_in_man_pages

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
ADDRESS = "127.0.0.1:9471"
NAMES = [f"secret{n}.example.com" for n in range(20)]
POLICY = policy("*.example.com:80,9000", budget("*.example.com", bytes_per_minute="1MiB"))


def scrape(lab, address=ADDRESS):
    return lab.control.curl(f"http://{address}/metrics", check=False).stdout


def wait_metric(lab, text):
    return wait_until(lambda: text in (page := scrape(lab)) and page, text)


def test_the_manual_has_every_metric_and_reason_code(lab):
    lab.start(metrics=ADDRESS)
    page = wait_metric(lab, "egwd_store_failing")
    metrics = re.findall(r"^# TYPE (\w+)", page, re.M)
    reasons = re.findall(r'^egwd_refusals_total{reason="(\w+)"', page, re.M)
    events = re.findall(r'^egwd_events_total{event="(\w+)"', page, re.M)
    assert "egwd_budget_used" in metrics and "node_cut" in reasons and "budget_warning" in events
    assert [name for name in metrics if f"`{name}`" not in (ROOT / "docs/watching.md").read_text()] == []
    assert not_in_man_pages(reasons + events) == []


def test_real_prometheus_scrapes_and_alerts(lab):
    sink = lab.sink()
    agent = lab.start(POLICY, metrics=ADDRESS)
    (lab.control.home / "prometheus.yml").write_text(json.dumps({
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"}, "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "egwd", "static_configs": [{"targets": [ADDRESS]}]}]}))
    lab.control.spawn("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb",
                      "--web.listen-address=127.0.0.1:9090", stderr=subprocess.DEVNULL)

    def value(query):
        answer = lab.control.curl("--data-urlencode", f"query={query}", "http://127.0.0.1:9090/api/v1/query",
                                  check=False)
        found = answer.returncode == 0 and json.loads(answer.stdout)["data"]["result"]
        return float(found[0]["value"][1]) if found else 0

    offer(agent, "sink.example.com", 9000, bytes(300_000))
    sink.wait_received(300_000)
    agent.query("httpbin.org")
    lab.egwd("quarantine", "agent-2")
    wait_until(lambda: value('ALERTS{alertname="EgwdSandboxQuarantined",sandbox="agent-2"}'), "the alert", 90)
    for name in "egwd_budget_used", "egwd_sent_bytes_total":
        series = name + '{sandbox="agent-1",host="*.example.com"}'
        wait_until(lambda: 300_000 <= value(series) < 500_000, series)
    assert value('egwd_budget_limit{sandbox="agent-1",limit="bytes_per_minute"}') == 1 << 20
    assert value('egwd_sandbox_refusals_total{sandbox="agent-1",reason="host_not_allowed"}') == 1
    assert value('egwd_events_total{event="quarantine"}') == 1
    assert value('count(ALERTS{sandbox="agent-1"})') == 0


def test_promtool_accepts_page_and_rules(lab):
    lab.start(POLICY, metrics=ADDRESS).query("sink.example.com")
    page = wait_metric(lab, "egwd_budget_used{")
    lab.control.run("promtool", "check", "metrics", input=page)
    lab.control.run("promtool", "check", "rules", ALERTS)
    used = {word.split("{")[0].split("[")[0] for word in ALERTS.read_text().replace("(", " ").split()}
    assert [name for name in used if name.startswith("egwd_") and f"TYPE {name} " not in page] == []


@pytest.mark.lab(names=dict.fromkeys(NAMES, ["203.0.113.20"]))
def test_sandbox_cannot_add_labels(lab):
    sink = lab.sink(80)
    agent = lab.start(POLICY, metrics=ADDRESS)
    for name in NAMES:
        offer(agent, name, 80, f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode())
        agent.query(name.replace(".com", ".org"))
    wait_until(lambda: sum(bool(seen.received) for seen in sink.connections) == len(NAMES), "the requests")
    page = wait_metric(lab, f'{{sandbox="agent-1",reason="host_not_allowed"}} {len(NAMES)}\n')
    assert "secret" not in page and page.count("egwd_sent_bytes_total{") == 1


def test_odd_budget_name_is_escaped(lab):
    odd = POLICY | {"network_middlewares": {'a"b\\c': POLICY["network_middlewares"]["budget-1"]}}
    lab.start(odd, metrics=ADDRESS).query("sink.example.com")
    lab.control.run("promtool", "check", "metrics", input=wait_metric(lab, r'budget="a\"b\\c"'))


def test_only_get_metrics_and_not_for_sandboxes(lab):
    agent = lab.start(metrics="0.0.0.0:9471")
    wait_metric(lab, "egwd_build_info")
    for head, status in (b"GET / HTTP/1.0", b"404"), (b"POST /metrics HTTP/1.0", b"405"):
        assert exchange(lab.control.connect("127.0.0.1", 9471), head + b"\r\n\r\n").split()[1] == status
    assert "egwd_" not in agent.curl(f"http://{lab.control.address[4]}:9471/metrics", check=False).stdout
    assert "egwd_build_info" in scrape(lab, f"{lab.control.address[4]}:9471")


def test_slow_clients_lock_nobody_out_and_are_let_go(lab):
    lab.start(metrics=ADDRESS)
    wait_metric(lab, "egwd_build_info")
    slow = [lab.control.connect("127.0.0.1", 9471) for _ in range(200)]
    for sock in slow:
        sock.sendall(b"GET /met")
    assert "egwd_build_info" in scrape(lab)
    still_open = [sock for sock in slow if not select.select([sock], [], [], 0)[0]]
    assert slow[-1] in still_open and len(still_open) <= 64
    slow[-1].settimeout(20)
    assert slow[-1].recv(1) == b""


def test_stalled_daemon_gives_an_error_and_no_stale_page(lab):
    lab.start(metrics=ADDRESS)
    wait_metric(lab, "egwd_build_info")
    lab.daemon.signal(signal.SIGSTOP)
    wait_metric(lab, "the daemon does not answer")
    lab.daemon.signal(signal.SIGCONT)
    wait_metric(lab, "egwd_build_info")


def test_reload_moves_and_removes_the_port(lab, agent):
    assert not lab.control.is_listening(9471)
    for address in ADDRESS, "[::1]:9472", None:
        lab.configure(metrics=address)
        lab.egwd("reload")
        wait_until(lambda: [each for each in (ADDRESS, "[::1]:9472") if scrape(lab, each)]
                   == [address] * bool(address), f"metrics on {address} alone")


def test_taken_port_warns_and_is_tried_again(lab):
    holder = lab.control.open_socket()
    holder.bind(("127.0.0.1", 9471))
    holder.listen()
    lab.start(metrics=ADDRESS).curl("https://httpbin.org/get")
    wait_until(lambda: "cannot serve metrics" in lab.daemon.stderr, "the warning")
    holder.close()
    wait_metric(lab, "egwd_build_info")
    assert lab.daemon.stderr.count("cannot serve metrics") == 1
