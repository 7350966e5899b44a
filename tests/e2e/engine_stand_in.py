# SPDX-License-Identifier: GPL-2.0-or-later
"""The five calls of the Docker Engine API that egwd makes. tests/docker has the real engines."""

import contextlib
import http.server
import json
import socketserver
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=None):
        self.send_response(status)
        self.send_header("Api-Version", "1.52")
        self.end_headers()
        if body is not None:
            self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        containers = dict(self.server.containers)
        if self.path == "/_ping":
            self.answer(200)
        elif self.path.startswith("/v1.52/events?"):
            self.answer(200)
            self.server.followers.append(self.wfile)
            self.server.closed.wait(120)
        elif self.path == "/v1.52/containers/json":
            self.answer(200, [{"Id": each["Id"], "Names": [each["Name"]], "Labels": each["Config"]["Labels"],
                               "HostConfig": {"NetworkMode": each["HostConfig"]["NetworkMode"]},
                               "NetworkSettings": {"Networks": each["NetworkSettings"]["Networks"]}}
                              for each in containers.values()])
        else:
            found = containers.get(self.path.split("/")[3])
            self.answer(200 if found else 404, found)

    def do_POST(self):
        assert self.path.endswith("/stop?t=0")
        self.answer(204 if self.server.containers.pop(self.path.split("/")[3], None) else 404)


class Engine(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path):
        super().__init__(str(path), Handler)
        self.containers, self.followers, self.closed = {}, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def start(self, name, host, labels, networks=("egwd",), aliases=(), ports=None, mounts=(), **host_config):
        """The container is that host of the lab, and its id is its name."""
        endpoint = {"IPAddress": host.address[4], "GlobalIPv6Address": host.address[6], "Aliases": aliases}
        self.containers[name] = {
            "Id": name, "Name": f"/{name}", "State": {"Pid": host.pid}, "Config": {"Labels": labels},
            "HostConfig": {"NetworkMode": [*networks, "none"][0], **host_config},
            "Mounts": [{"Source": source} for source in mounts],
            "NetworkSettings": {"Networks": {network: endpoint for network in networks}, "Ports": ports}}
        for follower in self.followers:
            with contextlib.suppress(OSError, ValueError):
                follower.write(b'{"Type":"container","Action":"start"}\n')
