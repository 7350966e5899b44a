# SPDX-License-Identifier: GPL-2.0-or-later
"""Stands in for a supervisor's program: a proxy that ends TLS, and asks the middleware about each request.

It enforces no policy of its own, so whatever is refused is refused by egwd. A plain GET tells whether the
connections to the gateway and the workload, which it opens once, still work.
"""

import http.client
import http.server
import json
import os
import signal
import socket
import ssl
import sys
import time
from pathlib import Path

import grpc

sys.path.append("/mnt/tests/lab")
from messages import ALLOW, PB, SERVICE, evaluation  # noqa: E402

PATIENCE = 120


def connect(host, port):
    """kube-proxy may not have the Service yet."""
    for _ in range(PATIENCE):
        try:
            sock = socket.create_connection((host, port), 5)
            sock.settimeout(PATIENCE)
            return sock
        except OSError as error:
            print(host, error, flush=True)
            time.sleep(1)
    sys.exit(f"cannot reach {host}")


def echoes(sock):
    sock.sendall(b"?")
    return sock.recv(1) == b"?"


def ask_middleware(method, host, size):
    budget = json.loads(os.environ["CONFIG"])["budget"]
    request = evaluation(size, budget, os.environ["SANDBOX_ID"], host, method)
    call = middleware.unary_unary(SERVICE + "EvaluateHttpRequest")
    return PB["Result"].FromString(call(request.SerializeToString(), timeout=PATIENCE,
                                        metadata=[("authorization", f"Bearer {os.environ['TOKEN']}")]))


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, host = "HTTP/1.1", None

    def answer(self, status, body):
        self.wfile.write(b"HTTP/1.1 %d \r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"
                         % (status, len(body), body))
        self.close_connection = True

    def do_CONNECT(self):
        self.host = self.path.split(":")[0]
        try:
            socket.getaddrinfo(self.host, 443, socket.AF_INET)
        except OSError:
            return self.answer(403, b"")
        self.wfile.write(b"HTTP/1.1 200 \r\n\r\n")
        self.request = as_server.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def do_GET(self):
        if not self.host:
            return self.answer(200, json.dumps([echoes(sock) for sock in lifelines]).encode())
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        result = ask_middleware(self.command, self.host, len(body))
        if result.decision != ALLOW:
            return self.answer(403, result.reason_code.encode())
        upstream = http.client.HTTPSConnection(self.host, timeout=PATIENCE, context=as_client)
        upstream.request(self.command, self.path, body)
        response = upstream.getresponse()
        self.answer(response.status, response.read())
        upstream.close()

    do_POST = do_GET


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
as_client = ssl.create_default_context(cafile="/mnt/keys/web-ca.crt")
as_server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
as_server.load_cert_chain("/mnt/keys/web.crt", "/mnt/keys/web.key")
lifelines = [connect("openshell.openshell.svc.cluster.local", 8080), connect(os.environ["CHANNEL"], 5500)]
middleware = grpc.secure_channel(
    "egress-watchdog.openshell.svc.cluster.local:50051",
    grpc.ssl_channel_credentials(Path("/etc/egress-watchdog/ca.crt").read_bytes()))
grpc.channel_ready_future(middleware).result(PATIENCE)
http.server.HTTPServer.server_bind = http.server.socketserver.TCPServer.server_bind  # which looks no name up
http.server.ThreadingHTTPServer(("", 3128), Handler).serve_forever()
