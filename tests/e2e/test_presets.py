# SPDX-License-Identifier: GPL-2.0-or-later
import json
import random

import pytest
import yaml

from lab import ROOT
from lab.servers import SINK, WEB
from offline import egwd

PRESETS = sorted((ROOT / "policy/presets").glob("*.yaml"))
POLICY = ROOT / "policy"
SHIPPED = [*sorted(POLICY.rglob("*.yaml")), ROOT / "deploy/kubernetes/verify-policy.yaml"]
WEB_HOSTS = sorted({endpoint["host"] for preset in PRESETS
                    for rule in yaml.safe_load(preset.read_text())["network_policies"].values()
                    for endpoint in rule["endpoints"]} - {"ssh.github.com"})


@pytest.mark.parametrize("preset", PRESETS, ids=lambda path: path.stem)
def test_preset_has_budgets_and_no_wildcard(preset):
    warnings = [line for line in egwd("check", preset).stderr.splitlines() if "warning" in line]
    assert all("binaries" in line for line in warnings), warnings


@pytest.mark.parametrize("file", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_file_has_a_daily_limit(file):
    """One of its own: a limit for the minute alone would give a finite day too, but a very large one."""
    document = yaml.safe_load(file.read_text())
    if "sandboxes" in document:
        option, budgets = "--config", [document["default_budget"]]
    else:
        entries = document["network_middlewares"].values()
        option, budgets = "--policy", [entry["config"]["budget"] for entry in entries]
    assert all("bytes_per_day" in budget for budget in budgets)
    bound = json.loads(egwd("bound", option, file, "--json").stdout)
    assert bound["sandboxes"]
    for entry in bound["sandboxes"] + bound["nodes"]:
        assert 0 < entry["bytes_per_day"] < 24 * entry["bytes_per_hour"]
        assert entry["seconds_for_100_gb"] >= 3 * 86400


@pytest.mark.lab(names=dict.fromkeys(WEB_HOSTS, [WEB[4]]) | {"ssh.github.com": [SINK[4]]})
def test_presets_add_up(lab):
    sink = lab.sink(443)
    agent = lab.start(sandboxes={"agent-1": {"policy": [preset.stem for preset in PRESETS]}})
    agent.curl(*(f"https://{host}/" for host in WEB_HOSTS))
    agent.connect("ssh.github.com", 443).sendall(b"SSH-2.0-test\r\n")
    agent.curl("https://allowed.example.com/", check=False)
    assert sink.settled(at_least=14) == 14
    assert [request["host"] for request in lab.web.requests()] == WEB_HOSTS
    assert "raw.githubusercontent.com" in WEB_HOSTS


def start_example(lab, *files):
    return lab.start(sandboxes={"agent-1": {"policy": [str(POLICY / f) for f in files]}})


@pytest.mark.lab(names={"deb.debian.org": [WEB[4]]})
def test_an_install_of_many_packages_passes(lab):
    agent = start_example(lab, "coding-agent.yaml", "packages.yaml")
    agent.curl("-H", "Connection: close", "http://deb.debian.org/?[1-320]", check=False)
    assert len(lab.web.requests()) == 320
    assert lab.status("agent-1")["state"] == "active"


@pytest.mark.lab(names={"github.com": [WEB[4]]})
@pytest.mark.parametrize("files", [["coding-agent.yaml", "packages.yaml"],
                                   ["presets/github.yaml", "presets/github-ssh.yaml"]], ids=lambda f: f[0])
def test_a_large_push_passes(lab, files):
    lab.serve_ssh()
    remote, agent = lab.serve_git(), start_example(lab, *files)
    agent.run("git", "clone", f"git@github.com:{remote}")
    (agent.home / "project/data").write_bytes(random.Random(1).randbytes(6 << 20))
    agent.run("sh", "-ec", """cd project; git add data
        git -c user.name=agent -c user.email=agent@example.com commit -m data; git push origin HEAD:data""")
    size = lab.internet.run("git", "--git-dir", remote, "cat-file", "-s", "data:data")
    assert int(size.stdout) == 6 << 20
    assert lab.status("agent-1")["state"] == "active"


@pytest.mark.parametrize("file, host", [
    ("coding-agent.yaml", "api.anthropic.com"), ("presets/anthropic.yaml", "api.anthropic.com"),
    ("presets/claude-code.yaml", "api.anthropic.com"), ("presets/codex.yaml", "chatgpt.com"),
    ("presets/gemini-cli.yaml", "cloudcode-pa.googleapis.com"),
    ("presets/copilot.yaml", "api.individual.githubcopilot.com"),
    ("presets/cursor.yaml", "agentn.global.api5.cursor.sh")])
def test_a_busy_minute_with_the_model_passes(make_lab, file, host):
    """A gigabyte an hour is five of the largest requests a minute."""
    lab = make_lab(names={host: [WEB[4]]})
    agent = start_example(lab, file)
    (agent.home / "request").write_bytes(bytes(3_500_000))
    agent.curl("--data-binary", "@request", f"https://{host}/post?[1-5]")
    assert len(lab.web.requests()) == 5
    assert lab.status("agent-1")["state"] == "active"


@pytest.mark.lab(names={"pypi.org": [WEB[4]], "ghcr.io": [WEB[4]]})
@pytest.mark.parametrize("file, host", [("packages.yaml", "pypi.org"), ("k3s-node.yaml", "ghcr.io")])
def test_a_large_download_passes(lab, file, host):
    agent = start_example(lab, file)
    result = agent.curl("-o", "/dev/null", "-w", "%{size_download} ", f"https://{host}/files/64MiB?[1-4]")
    assert result.stdout.split() == [str(64 << 20)] * 4
    assert lab.status("agent-1")["state"] == "active"
