#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0-or-later
"""Stands in, under their names, for what the Kubernetes scripts download and call. Logs every call."""

import base64
import hashlib
import io
import json
import os
import re
import sys
import tarfile
from pathlib import Path

STATE = Path(os.environ["STAND_IN"])
FAULT = os.environ.get("FAULT", "")
NAME, ARGUMENTS = Path(sys.argv[0]).name, sys.argv[1:]
LINE = " ".join(ARGUMENTS)


def after(option):
    return ARGUMENTS[ARGUMENTS.index(option) + 1]


def archive(member):
    """Holds this program, under that name."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        tar.add(Path(__file__).resolve(), member)
    return packed.getvalue()


def curl():
    url = ARGUMENTS[-1]
    if url.endswith("/Describe"):
        print("grpc-status: 16")
        return
    target = Path(after("--output"))
    if url == "https://get.k3s.io":
        target.write_text('systemctl k3s-installed "$INSTALL_K3S_VERSION" "$1"\n'
                          "mkdir -p /var/lib/rancher/k3s/server\n"
                          "echo K10hash::node:secret >/var/lib/rancher/k3s/server/agent-token\n")
    elif url.endswith(".tar.gz"):
        platform = re.search(r"linux-\w+", target.name)[0]
        target.write_bytes(archive(f"{platform}/helm" if "helm" in url else "openshell"))
    else:
        packed = max(target.parent.glob("*.tar.gz"), key=lambda path: path.stat().st_mtime_ns)
        content = b"other" if FAULT == "download" else packed.read_bytes()
        target.write_text(f"{hashlib.sha256(content).hexdigest()}  {packed.name}\n")


def run_probe(manifest):
    script = base64.b64decode(re.search(r"echo (\S+) \| base64", manifest)[1]).decode()
    if "server-bootstrap" in script:
        said, trips = "200 200 " if FAULT == "token" else "200 403 ", False
    elif "secrets" in script:
        said, trips = "200 403 ", FAULT != "tripwire"
    else:
        said, trips = "000 ", True
    (STATE / "probe").write_text(said)
    if trips:
        (STATE / "cut").touch()


def kubectl(given):
    if "get secret" in LINE:
        print(base64.b64encode(f"{after('secret')} {after('-o')}".encode()).decode())
    elif "kind: Pod" in given:
        run_probe(given)
    elif "logs" in ARGUMENTS:
        print((STATE / "probe").read_text())
    elif "get nodes" in LINE:
        node = "control" if after("--selector").endswith("control") else "box1"
        print("True" if "Ready" in LINE else "NoSchedule" if "taints" in LINE else node)
    elif "get pods -A" in LINE:
        print("pod/default--egwd-verify" + ("\npod/default--other" if FAULT == "busy" else ""))
    elif "get pods" in LINE:
        print("box1" if "workload" in LINE or (FAULT == "placement" and "supervisor" in LINE) else "control")
    elif "get pod" in LINE:
        print("Succeeded" if "phase" in LINE else "box1" if "nodeName" in LINE else "sb-1")


def sandbox_request():
    posts = STATE / "posts"
    if "example.com" in LINE:
        print("\n000")
    elif (STATE / "quarantined").exists():
        print("sandbox_quarantined\n403")
    elif "--data-binary" not in ARGUMENTS:
        print("\n200")
    elif FAULT == "budget" or not posts.exists() or len(posts.read_text()) < 16:
        with posts.open("a") as count:
            count.write("x")
        print("\n200")
    else:
        (STATE / "quarantined").touch()
        print("egress_budget_exceeded\n403")


def openshell():
    if ARGUMENTS == ["--version"]:
        print("openshell 0.1.4")
    elif LINE.startswith("gateway add"):
        assert (Path(os.environ["OPENSHELL_LOCAL_TLS_DIR"]) / "client/tls.key").read_text()
        (Path(os.environ["XDG_CONFIG_HOME"]) / "openshell/gateways" / after("--name")).mkdir(parents=True)
    elif LINE == "gateway info":
        print("egress-watchdog")
    elif LINE.startswith("sandbox exec"):
        sandbox_request()
    elif LINE.startswith("sandbox get"):
        sys.exit("Error: sandbox not found")


def egwd():
    if ARGUMENTS[0] == "restore":
        (STATE / "cut").unlink()
    elif "--json" in ARGUMENTS:
        print('{"host":"httpbin.org","bytes_out":900,"request_window_bytes":0}')
    elif ARGUMENTS[-1] == "box1":
        print("state:", "cut" if (STATE / "cut").exists() else "connected")
    elif (STATE / "quarantined").exists():
        print("state: quarantined")


def main():
    given = sys.stdin.read() if LINE.endswith("-f -") else ""
    if "--values" in ARGUMENTS:
        given = Path(after("--values")).read_text()
    with (STATE / "calls").open("a") as log:
        print(json.dumps({"line": f"{NAME} {LINE}", "given": given}), file=log)
    if NAME == "kubectl":
        kubectl(given)
    elif NAME == "helm" and ARGUMENTS[0] == "version":
        print("v3.17.3")
    elif NAME in ("curl", "openshell", "egwd"):
        globals()[NAME]()


main()
