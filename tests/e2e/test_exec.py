# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd exec`, with the lab's control node as the user's machine."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from lab import budget, policy, programs, servers, wait_until
from lab.lab import EGWD
from lab.policies import DEFAULT

pytestmark = pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="/dev/net/tun is closed")

CURL = "curl", "-sSf", "--max-time", "20"
SUDO = {"SUDO_UID": "1000", "SUDO_GID": "1000"}


def command(lab, *argv, rules=DEFAULT):
    return EGWD, "exec", "--policy", lab.write_policy("exec", rules), "--", *argv


def run(lab, *argv, rules=DEFAULT, **options):
    return lab.control.run(*command(lab, *argv, rules=rules), **options)


def send(size):
    return "bash", "-c", f"head -c {size} /dev/zero >/dev/tcp/sink.example.com/9000"


def waiting(lab, script="echo up; read -r _"):
    process = lab.control.spawn(*command(lab, "sh", "-c", script), stdin=subprocess.PIPE,
                                stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"up\n"
    return process


def test_allows_refuses_and_sums_up(lab, family):
    result = run(lab, *CURL, f"-{family}", "https://allowed.example.com/", "https://unlisted.example.com/",
                 f"http://{servers.ELSEWHERE[4]}/", check=False)
    assert [request["host"] for request in lab.web.requests()] == ["allowed.example.com"], result
    assert "unlisted.example.com" not in lab.dns.queries()
    assert "egwd: allowed.example.com: " in result.stderr and ": 0 B sent" not in result.stderr
    assert "refused unlisted.example.com (lookup): host_not_allowed" in result.stderr


def test_budget_holds(lab):
    sink = lab.sink()
    result = run(lab, *send(8 << 20), check=False,
                 rules=policy("sink.example.com:9000", budget("**", bytes_per_minute="1MiB")))
    assert 0 < sink.settled() <= 1 << 20
    assert "quarantined" in result.stderr


def test_learned_policy_lets_the_same_work_pass(lab):
    sink, out = lab.sink(), lab.dir / "learned.yaml"
    lab.control.run(EGWD, "exec", "--learn", out, "--", *send(2 << 20))
    run(lab, *send(2 << 20), rules=out)
    assert sink.settled(at_least=4 << 20) == 4 << 20


def test_learning_adds_to_a_file_that_holds_something(lab):
    lab.sink()
    out, edited = lab.dir / "agent.yaml", "# edited by hand\nnetwork_policies: {}\n"
    learn = EGWD, "exec", "--learn", out, "--"
    assert lab.control.run(*learn, "./misspelt", check=False).returncode == 127
    assert not out.exists()
    out.write_text(edited)
    assert lab.control.run(*learn, "./misspelt", check=False).returncode == 127
    assert list(lab.dir.glob("agent.yaml*")) == [out] and out.read_text() == edited
    lab.control.run(*learn, "bash", "-c", f"{send(1000)[2]}; kill -TERM $PPID; sleep 20", check=False)
    assert out.read_text().startswith(edited[:-2]) and "sink.example.com" in out.read_text()
    assert "nothing to add" in lab.control.run(*learn, *send(1000)).stderr
    assert list(lab.dir.glob("agent.yaml*")) == [out]


def test_learning_on_a_full_disk_leaves_no_part_of_a_policy(lab):
    lab.sink()
    script = """mkdir "$0"; mount -t tmpfs -o size=4k none "$0"; cd "$0"; echo version: 1 >agent.yaml
        "$@"; echo "status $?"; cat $(ls -A)"""
    result = lab.control.run("unshare", "--mount", "sh", "-c", script, lab.dir / "small",
                             EGWD, "exec", "--learn", "agent.yaml", "--", *send(1000))
    assert result.stdout == "status 1\nversion: 1\n"
    assert "No space left" in result.stderr and 'host: "sink.example.com"' in result.stderr


def test_stub_resolver_works_and_the_rest_of_loopback_is_closed(lab):
    servers.Resolver(lab.control, ["127.0.0.53"], {"stub.example.com": [servers.WEB[4]]}, 60, [])
    lab.control.resolv_conf.write_text("nameserver 127.0.0.53\n")
    sink = lab.sink(host=lab.control, addresses=["127.0.0.1", "127.0.0.53", "::1"])
    uplink = "192.0.0.130", "192.0.0.131", "[fd00::2]", "127.0.0.1"
    lab.control.run(EGWD, "exec", "--learn", "--", *CURL, *(f"http://{host}:9000/" for host in uplink),
                    "https://stub.example.com/")
    assert [request["host"] for request in lab.web.requests()] == ["stub.example.com"]
    assert not sink.connections


def test_files_as_systemd_resolved_lays_them_out(lab):
    servers.Resolver(lab.control, ["127.0.0.53"], {"allowed.example.com": [servers.WEB[4]]}, 60, [])
    script = f"""mount -t tmpfs none /run/systemd; cd /run/systemd; mkdir resolve etc
        echo nameserver 127.0.0.53 >resolve/stub-resolv.conf; touch resolve/io.systemd.Resolve
        ln -s /run/systemd/resolve/stub-resolv.conf etc/resolv.conf
        echo {servers.HTTPBIN[4]} httpbin.org >etc/hosts; mount --bind etc /etc; exec "$@" """
    Path("/run/systemd").mkdir(exist_ok=True)
    work = f"ls /run/systemd/resolve; {' '.join(CURL)} http://allowed.example.com/ http://httpbin.org/"
    result = lab.control.run("unshare", "--mount", "sh", "-ec", script, "-", *command(lab, "sh", "-c", work))
    assert [request["host"] for request in lab.web.requests()] == ["allowed.example.com", "httpbin.org"]
    assert "io.systemd.Resolve" not in result.stdout


def test_runs_as_the_invoker_without_privilege(lab):
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("there is only one user in this namespace")
    said = run(lab, "sh", "-c", "id -u; id -G; echo $USER; cat /proc/self/status", env=SUDO).stdout
    assert said.startswith("1000\n1000\ngit\n")
    assert "NoNewPrivs:\t1" in said and said.count("\t0000000000000000\nCap") >= 4


def test_root_cannot_step_back_out(lab):
    result = run(lab, "nsenter", f"--net=/proc/{lab.control.pid}/ns/net", *CURL, f"http://{servers.WEB[4]}/",
                 check=False)
    assert not lab.web.requests() and "nsenter:" in result.stderr


@pytest.mark.parametrize("argv, status", [(["sh", "-c", "read -r n; exit $n"], 7), (["no-such-program"], 127),
                                          (["sh", "-c", "kill $$"], -signal.SIGTERM)])
def test_input_and_exit_status_pass_through(lab, argv, status):
    assert run(lab, *argv, input="7\n", check=False).returncode == status


def test_signal_reaches_the_command(lab):
    process = waiting(lab, "trap 'exit 9' TERM; echo up; sleep 60 & wait")
    process.terminate()
    assert process.wait(20) == 9


def test_interrupt_from_the_terminal_leaves_the_network_up(lab):
    master, terminal = pty.openpty()
    script = f"trap 'exec {' '.join(CURL)} http://httpbin.org/' INT; test -t 0 && echo up; sleep 60 & wait"
    argv = lab.control.command(*command(lab, "sh", "-c", script))
    with subprocess.Popen(["setsid", "--ctty", *argv], stdin=terminal, stdout=subprocess.PIPE,
                          env=lab.control.env) as process:
        assert process.stdout.readline() == b"up\n"
        os.write(master, b"\x03")
        assert process.wait(30) == 0
    os.close(master)
    os.close(terminal)
    assert len(lab.web.requests()) == 1


def test_beside_a_daemon_and_another_exec(lab, agent):
    other = waiting(lab, f"echo up; read -r _; {' '.join(CURL)} http://httpbin.org/")
    run(lab, *CURL, "https://elsewhere.example.com/", rules=policy("elsewhere.example.com:443"))
    agent.curl("https://allowed.example.com/")
    other.communicate(b"\n", timeout=30)
    assert other.returncode == 0 and len(lab.web.requests()) == 3


def test_kill_leaves_nothing(lab):
    def machine():
        return lab.control.run("sh", "-c", "ip -br link; nft list ruleset; sysctl net.ipv4.ip_forward;"
                                           "cat /proc/self/mounts /etc/resolv.conf").stdout
    lab.control.sysctl("net.ipv4.ip_forward", 0)
    before, process = machine(), waiting(lab)
    children = subprocess.check_output(["pgrep", "-P", str(process.pid)], text=True).split()
    assert len(children) == 3 and machine() == before
    process.kill()
    wait_until(lambda: not any(Path("/proc", pid).exists() for pid in children), "the helpers to end")
    assert machine() == before


def test_daemon_has_two_capabilities_and_is_not_root(lab):
    [daemon] = programs.children(waiting(lab).pid, "egwd-daemon")
    status = programs.process_status(daemon)
    assert {int(status[key], 16) for key in ("CapEff", "CapPrm", "CapBnd")} == {1 << 12 | 1 << 13}
    assert status["Uid"] == ("65534" if programs.HAS_OTHER_USERS else "0")


def test_faulty_policy_runs_nothing(lab):
    result = run(lab, "echo", "ran", rules="network_policies: [", check=False)
    assert (result.returncode, result.stdout) == (2, "") and "exec.yaml:" in result.stderr
