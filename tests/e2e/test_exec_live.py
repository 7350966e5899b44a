# SPDX-License-Identifier: GPL-2.0-or-later
"""What `egwd exec` says and answers while its command runs, and what it keeps for the next run."""

import json
import subprocess

import pytest

from lab import budget, policy, programs, wait_until
from lab.lab import EGWD
from lab.policies import DEFAULT
from running_exec import Shell, keep_state_in_lab, needs_tun, operator, send, under_exec

pytestmark = needs_tun

KIB, MIB = 1 << 10, 1 << 20
CURL = "curl -sf --max-time 20"


@pytest.fixture(autouse=True)
def own_state(lab):
    keep_state_in_lab(lab)


def status(lab, *name):
    return json.loads(operator(lab, "status", *name, "--json").stdout)["sandboxes"][0]


def test_says_it_at_once_and_again_in_the_summary(lab):
    sink = lab.sink()
    rules = policy("sink.example.com:9000", "allowed.example.com:80",
                   budget("sink.example.com", bytes_per_minute="1MiB", on_exceed="throttle"),
                   budget("allowed.example.com", bytes_per_minute="10kB", on_exceed="finding"),
                   budget("allowed.example.com", bytes_per_hour="500kB"))
    shell = under_exec(lab, rules)
    shell.run(f"for n in 1 2 3; do {CURL} https://unlisted.example.com/; done")
    shell.said("egwd: refused lookup unlisted.example.com: the policy does not list this host\n"
               "  to allow it: sudo egwd grant exec unlisted.example.com\n")
    shell.run("for n in $(seq 100); do getent ahostsv4 h$n.example.com; done")
    shell.said("egwd log --sandbox exec")
    shell.run(send(780 * KIB))
    shell.said("egwd: throttled sink.example.com: ")
    wait_until(lambda: sink.received >= 780 * KIB, "the throttled rest", timeout=75)
    assert sink.settled() == 780 * KIB
    post = f"head -c %d /dev/zero | {CURL} --max-time 2 -H Expect: --data-binary @- allowed.example.com"
    shell.run(post % 100000)
    shell.said("egwd: found allowed.example.com: ")
    shell.run(post % MIB)
    shell.said("  to lift it: sudo egwd release exec\n")
    assert shell.stderr.count("refused lookup unlisted") == 1 and shell.stderr.count("egwd: refused") < 30
    summary = shell.end()
    for start in "refused unlisted.example.com", "throttled sink", "found allowed", "quarantined: ":
        assert f"egwd: {start}" in summary


def test_quiet_and_a_closed_stderr(lab):
    shell = under_exec(lab, DEFAULT, "--quiet")
    shell.run(f"{CURL} https://unlisted.example.com/")
    assert shell.end() == shell.stderr and shell.stderr.count("unlisted") == 1
    process = lab.control.spawn(EGWD, "exec", "--policy", lab.dir / "exec.yaml", "--", "sh", "-c",
                                f"{CURL} https://unlisted.example.com/; {CURL} http://httpbin.org/",
                                stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
    process.stderr.close()
    assert process.wait(60) == 0 and len(lab.web.requests()) == 1


def test_commands_reach_it_by_name(lab):
    shell = under_exec(lab, DEFAULT, "--name", "job")
    shell.run(f"{CURL} https://allowed.example.com/ https://unlisted.example.com/")
    assert status(lab)["name"] == "job"
    other, third = under_exec(lab, DEFAULT), under_exec(lab, DEFAULT)
    assert "exec, exec-2, job" in operator(lab, "status", check=False).stderr
    assert [host["host"] for host in status(lab, "job")["hosts"]] == ["allowed.example.com"]
    assert "unlisted.example.com" in operator(lab, "log", "--sandbox", "job").stdout
    assert "allowed.example.com" in operator(lab, "top", "job").stdout

    operator(lab, "quarantine", "job", "--reason", "a drill")
    shell.said("egwd: quarantined: a drill")
    assert shell.run(f"{CURL} --max-time 1 http://httpbin.org/") and len(lab.web.requests()) == 1
    assert other.run(f"{CURL} http://httpbin.org/") == 0
    assert "a drill" in operator(lab, "report", "job").stdout
    operator(lab, "release", "job")
    shell.said("egwd: released by root")
    assert shell.run(f"{CURL} http://httpbin.org/") == 0 and len(lab.web.requests()) == 3

    twin = operator(lab, "exec", "--name", "job", "--policy", lab.dir / "exec.yaml", "echo", "ran",
                    check=False)
    assert (twin.returncode, twin.stdout) == (125, "") and "another exec is running" in twin.stderr
    assert operator(lab, "exec", "--name", "../x", "--learn", "--", "true", check=False).returncode == 2
    third.process.kill()
    third.process.wait()
    shell.end(), other.end()
    assert lab.control.run("ls", "/run/egwd-exec", "/var/lib/egwd-exec").stdout.split() == [
        "/run/egwd-exec:", "/var/lib/egwd-exec:", "job"]


def test_a_new_policy_reaches_it_and_lasts_for_that_run(lab):
    shell = under_exec(lab, policy("httpbin.org:80"), "--name", "job")
    locked = lab.write_policy("locked", policy("allowed.example.com:80", budget("**", bytes_per_day="1MiB")))

    def reached(shell):
        before = len(lab.web.requests())
        shell.run(f"{CURL} http://httpbin.org/; {CURL} http://allowed.example.com/")
        return [request["host"] for request in lab.web.requests()[before:]]

    lab.write_policy("exec", DEFAULT)
    for argv in (["reload", "--config", "/run/egwd-exec/job/egwd.yaml"], ["attach", "job", "--replace"],
                 ["attach", "job", "--replace", "--policy", locked, "--deny", "a b"]):
        assert operator(lab, *argv, check=False).returncode == 2
    assert "only as it starts" in operator(lab, "grant", "job", "localhost:9000", check=False).stderr
    assert reached(shell) == ["httpbin.org"]
    operator(lab, "attach", "job", "--replace", "--policy", locked)
    shell.said("egwd: now enforcing a new policy, from root")
    assert reached(shell) == ["allowed.example.com"]
    assert operator(lab, "explain", "--sandbox", "job", "httpbin.org:80", check=False).returncode == 1
    [bound] = json.loads(operator(lab, "bound", "job", "--json").stdout)["sandboxes"]
    assert bound["bytes_per_day"] == 2 * MIB
    shell.end()
    shell = under_exec(lab, policy("httpbin.org:80"), "--name", "job")
    assert not shell.stderr and reached(shell) == ["httpbin.org"]


def test_the_daemon_keeps_its_names(lab):
    lab.start(socket="/run/egwd/control.sock")
    shell = under_exec(lab, DEFAULT, "--name", "agent-1")
    assert "--config /run/egwd-exec/agent-1/egwd.yaml" in operator(lab, "quarantine", "agent-1").stderr
    assert lab.status("agent-1")["state"] == "quarantined"
    assert shell.run(f"{CURL} http://httpbin.org/") == 0


@pytest.mark.parametrize("user", [0, 1000, 65534])
def test_the_command_reaches_neither_socket_nor_state(lab, user):
    if user and not programs.HAS_OTHER_USERS:
        pytest.skip("there is only one user in this namespace")
    shell = under_exec(lab, DEFAULT, "--name", "job", env={"SUDO_UID": str(user), "SUDO_GID": str(user)})
    [daemon] = programs.children(shell.process.pid, "egwd-daemon")
    [parser] = programs.children(daemon, "egwd-parser")
    paths = ["/run/egwd-exec/job/control/control.sock", "/var/lib/egwd-exec/job/state/state.db"]
    paths += [f"/proc/{shell.process.pid}/root{path}" for path in paths]
    paths += [f"/proc/{pid}/root/run/{end}" for pid in (daemon, parser)
              for end in ("control/control.sock", "state/state.db")]
    for path in paths:
        lab.control.run("test", "-e", path)
        assert shell.run(f"test -e {path}"), path


def test_a_name_carries_spending_and_quarantine_over(lab):
    sink = lab.sink()
    rules = policy("sink.example.com:9000", budget("**", bytes_per_day="4MiB"))
    for _ in range(3):
        shell = under_exec(lab, rules, "--name", "job")
        shell.run(f"{send(1250 * KIB)}; exec 3<>/dev/tcp/sink.example.com/9000; echo >&3; sleep 5 &")
        assert "throttled" not in shell.end()
    assert sink.settled(at_least=3750 * KIB) == 3750 * KIB + 3, "an earlier run's lease was lost"
    shell = under_exec(lab, rules, "--name", "job")
    shell.run(f"timeout 2 {send(MIB)}")
    assert "quarantined" in shell.end() and sink.settled() <= 4 * MIB

    assert "bytes_per_day" in operator(lab, "report", "job").stdout
    assert "not running" in operator(lab, "release", "job", check=False).stderr
    assert not lab.ruleset()
    before, shell = sink.settled(), under_exec(lab, rules, "--name", "job")
    shell.said("still quarantined from an earlier run")
    assert shell.run(f"timeout 1 bash -c '{send(1000)}'") and sink.settled() == before
    operator(lab, "release", "job")
    shell.run(send(1000))
    assert sink.settled(at_least=before + 1000) == before + 1000


@pytest.mark.parametrize("name", ["localhost", "host.openshell.internal"])
def test_a_policy_opens_a_port_on_loopback(lab, name):
    allowed, closed = (lab.sink(port, host=lab.control, addresses=["127.0.0.1"]) for port in (9000, 9001))
    rules = policy({"host": name, "port": 9000, "allowed_ips": ["198.51.100.0/24"]},
                   budget(name, bytes_per_minute="1MiB"))
    shell = under_exec(lab, rules)
    for host in "localhost", "127.0.0.1", "host.openshell.internal":
        before = allowed.settled()
        shell.run(f"printf 'GET / HTTP/1.1\\r\\nHost: {host}:9000\\r\\n\\r\\n' >/dev/tcp/{host}/9000")
        wait_until(lambda: allowed.settled() > before, f"a request to {host}")
        assert shell.run(send(10, host, 9001))
    shell.run(f"timeout 2 {send(4 * MIB, 'localhost')}")
    summary = shell.end()
    assert 512 * KIB < allowed.settled() <= MIB and f"egwd: {name}: " in summary and "quarantined" in summary

    shell = Shell(lab.control, EGWD, "exec", "--policy", lab.dir / "exec.yaml", "--learn", "/dev/null", "--")
    assert shell.run(send(10, "host.openshell.internal", 9001)) and not closed.connections
