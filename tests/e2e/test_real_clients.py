# SPDX-License-Identifier: GPL-2.0-or-later
"""Real clients work under the presets, directly and through Squid, with no refusal and no wait."""

import collections
import contextlib
import os
import random
import shutil

import pytest

from lab import wait_until
from lab.packets import ACK, FIN, SYN, TCP, UDP
from lab.registries import LAB_OPTIONS, PACKAGES, SMALL, Registries, contents

pytestmark = [pytest.mark.unsanitized, pytest.mark.lab(sandboxes=1, masquerade=True, **LAB_OPTIONS)]


def has_every_package(folder, pattern):
    return all((folder / pattern.format(name)).read_bytes() == contents(name) for name in PACKAGES)


def clone_and_push(lab, agent, url, remote, env):
    (agent.home / ".gitconfig").write_text("[user]\nname = agent\nemail = agent@example.com\n")
    agent.run("git", "clone", url, env=env)
    assert (agent.home / "project/README").read_text() == "cloned in the lab\n"
    (agent.home / "project/data").write_bytes(random.Random(1).randbytes(2 << 20))
    # Between Debian 12's git and nginx, a large push over HTTP/2 is sometimes garbled, even with no egwd.
    agent.run("sh", "-ec", """cd project; git add data; git commit -m data
        git -c http.version=HTTP/1.1 push origin HEAD:data; git pull""", env=env)
    assert int(lab.internet.run("git", "--git-dir", remote, "cat-file", "-s", "data:data").stdout) == 2 << 20


def git_https(lab, agent, registries, env):
    clone_and_push(lab, agent, "https://github.com/project.git", registries.git(), env)


def git_ssh(lab, agent, registries, env):
    lab.serve_ssh()
    if env:
        proxy = env["https_proxy"].removeprefix("http://")
        env = {"GIT_SSH_COMMAND": f"ssh -o ProxyCommand='nc -X connect -x {proxy} %h %p'"}
    remote = lab.serve_git()
    clone_and_push(lab, agent, f"git@github.com:{remote}", remote, env)


def npm(lab, agent, registries, env):
    registries.npm()
    (agent.home / "package.json").write_text("{}")
    agent.run("npm", "install", "--globalconfig=/dev/null", "whole", env=env)
    assert has_every_package(agent.home, "node_modules/{}/data")


def pip(lab, agent, registries, env):
    registries.pypi()
    agent.run("/usr/bin/python3", "-m", "pip", "install", "--target=site", "whole",
              env=env | {"PIP_CONFIG_FILE": "/dev/null", "PIP_CERT": agent.env["SSL_CERT_FILE"]})
    assert has_every_package(agent.home, "site/{}/data")


def apt(lab, agent, registries, env):
    registries.debian()
    root = agent.home / "apt"
    for folder in "etc/apt", "var/lib/apt/lists/partial", "var/cache/apt/archives/partial":
        (root / folder).mkdir(parents=True)
    (root / "etc/apt/sources.list").write_text("deb [trusted=yes] http://deb.debian.org/debian ./\n")
    (root / "conf").write_text(f'Dir "{root}"; Dir::State::status "/dev/null"; APT::Sandbox::User "root";\n')
    agent.run("sh", "-ec", "apt-get update --error-on=any; apt-get install -y --download-only whole",
              env=env | {"APT_CONFIG": str(root / "conf")})
    assert has_every_package(root, "var/cache/apt/archives/{}_1_all.deb")


def go(lab, agent, registries, env):
    registries.go()
    (agent.home / "work").mkdir()
    (agent.home / "work/go.mod").write_text("module work\ngo 1.16\nrequire example.com/whole v1.0.0\n")
    # The stand-ins have no key to sign checksums with.
    agent.run("sh", "-c", "cd work && go mod download all",
              env=env | {"GONOSUMDB": "example.com", "GOFLAGS": "-modcacherw"})
    assert has_every_package(agent.home, "go/pkg/mod/example.com/{}@v1.0.0/data")


def chromium(lab, agent, registries, env):
    if not shutil.which("chromium", path="/usr/bin") and os.environ.get("CI") != "true":
        pytest.skip("Debian's chromium is not installed")
    registries.page()
    (agent.home / ".pki/nssdb").mkdir(parents=True)
    agent.run("certutil", "-d", "sql:.pki/nssdb", "-A", "-t", "C,,", "-n", "lab", "-i", lab.dir / "ca.pem")
    result = agent.run("chromium", "--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=profile",
                       "--disable-background-networking", "--disable-component-update", "--disable-sync",
                       *["--no-sandbox"] * (os.geteuid() == 0), "--dump-dom", "https://github.com/", env=env)
    assert f"<title>agent has {len(SMALL)} images</title>" in result.stdout
    assert lab.web.requests() == []


def causes_of_waiting(sent, received):
    """A client that is kept waiting sends again. So this needs no stopwatch, but for telling a probe for a
    lost tail, which can come within milliseconds, from a second timeout."""
    times, answered = collections.defaultdict(list), set()
    for packet in received.packets():
        answered.add((packet.protocol, packet.port, packet.payload[:2] if packet.protocol == UDP else None))
    for when, packet in sent.arrivals():
        if packet.protocol == UDP and packet.port == 53:
            times["query", UDP, packet.source_port, packet.payload[:2]].append(when)
        elif packet.protocol == TCP and packet.flags & (SYN | ACK) == SYN:
            times["SYN", TCP, packet.source_port, packet.seq].append(when)
        # A client that has read its refusal and closed waits for nothing, though its kernel sends on.
        elif packet.protocol == TCP and packet.payload and not packet.flags & FIN:
            times["payload", TCP, packet.source_port, packet.seq].append(when)
    assert any(kind == "SYN" for kind, *_ in times)
    causes = []
    for (kind, protocol, port, number), seen in times.items():
        if (protocol, port, number if protocol == UDP else None) not in answered:
            causes.append(f"a {kind} from port {port} had no answer")
        elif seen[-1] - seen[0] > 0.5 if kind == "payload" else len(seen) > 1:
            causes.append(f"a {kind} from port {port} was repeated")
    return causes


def is_unneeded(refusal):
    """Chromium calls on its maker and on the page's tracker, and tries QUIC beside TCP."""
    return (refusal.get("host", "").endswith(("google.com", "googleapis.com", "gstatic.com", "gvt1.com"))
            or refusal.get("host") == "unlisted.example.com"
            or (refusal["protocol"], refusal["port"]) == ("udp", 443))


@pytest.mark.parametrize("route", ["direct", "squid"])
@pytest.mark.parametrize("work, preset", [(git_https, "github"), (git_ssh, "github-ssh"), (npm, "npm"),
                                          (pip, "pypi"), (apt, "debian"), (go, "go"), (chromium, "github")])
def test_ordinary_work(lab, work, preset, route):
    registries, proxy = Registries(lab), lab.serve_proxy() if route == "squid" else None
    agent = lab.start(sandboxes={"agent-1": {"policy": preset}}, proxies=proxy and proxy.listed)
    sent, received = lab.capture(lab.node, "agent-1"), lab.capture(agent)
    work(lab, agent, registries, proxy.env if proxy else {})

    if proxy:
        assert {packet.port for packet in sent.packets() if packet.protocol == TCP} == {3128}
    assert lab.status("agent-1")["state"] == "active" and lab.events("throttle") == []
    refusals = lab.events(decision="deny")
    assert [each for each in refusals if not (work is chromium and is_unneeded(each))] == []
    with contextlib.suppress(AssertionError):  # the last answers may be on their way
        wait_until(lambda: not causes_of_waiting(sent, received), timeout=5)
    assert causes_of_waiting(sent, received) == []
