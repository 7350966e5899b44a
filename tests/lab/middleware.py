# SPDX-License-Identifier: GPL-2.0-or-later
"""`egwd middleware` on the control node, and a gRPC client in the place of OpenShell."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import threading
import time
from importlib import import_module
from typing import Any, Optional, Sequence

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from .daemon import SANITIZER_OPTIONS, SANITIZER_REPORT
from .host import PATIENCE, wait_until
from .lab import EGWD, Lab
from .messages import ALLOW, AUDIENCE, DENY, PB, SERVICE, evaluation

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
grpc: Any = import_module("grpc")  # it has no type stubs

PORT = 50051
SERVER_NAME = "egress-watchdog.example.com"


class Middleware:
    """The client lives in this process, outside every host, and reaches the port through a relay."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.home = lab, lab.dir / "middleware"
        self.home.mkdir()
        self.log_file, self.stderr_file = self.home / "log.jsonl", self.home / "stderr.log"
        self.key: Any = Ed25519PrivateKey.generate()
        (self.home / "public.pem").write_bytes(self.key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo))
        self.flags = {"--listen": f"0.0.0.0:{PORT}", "--tls-cert": str(lab.internet.home / "cert.pem"),
                      "--tls-key": str(lab.internet.home / "key.pem"),
                      "--jwt-public-key": str(self.home / "public.pem")}
        self.process: Optional[subprocess.Popen[Any]] = None
        self.channel: Any = None
        self._relay = socket.socket(socket.AF_UNIX)
        self._relay.bind(str(self.home / "relay.sock"))
        self._relay.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Middleware":
        return self

    def __exit__(self, *_: object) -> None:
        self._relay.shutdown(socket.SHUT_RDWR)
        self._relay.close()
        self.stop()

    def start(self, *flags: str, stdout: Optional[int] = None, prefix: Sequence[str] = ()) -> None:
        if not self.lab.config_file.exists():
            self.lab.configure()
        with self.log_file.open("ab") as log, self.stderr_file.open("wb") as stderr:
            process = self.process = self.lab.control.spawn(
                *prefix, EGWD, "middleware", "--config", self.lab.config_file,
                *(f"{flag}={value}" for flag, value in self.flags.items()), *flags, env=SANITIZER_OPTIONS,
                stdout=log if stdout is None else stdout, stderr=stderr)
        wait_until(lambda: "listening" in self.stderr or process.poll() is not None, "the middleware")
        assert process.poll() is None, self.stderr
        self.channel = grpc.secure_channel(
            f"unix:{self.home}/relay.sock",
            grpc.ssl_channel_credentials((self.lab.dir / "ca.pem").read_bytes()),
            [("grpc.ssl_target_name_override", SERVER_NAME), ("grpc.enable_http_proxy", 0)])

    def stop(self) -> None:
        """Fails if it had crashed or a sanitizer had spoken."""
        process, self.process = self.process, None
        if process:
            process.send_signal(signal.SIGTERM)
            status = process.wait(PATIENCE)
            if self.channel:
                self.channel.close()
            assert status == 0 and not SANITIZER_REPORT.search(self.stderr), f"status {status}\n{self.stderr}"

    @property
    def stderr(self) -> str:
        return self.stderr_file.read_text(errors="replace")

    def log(self, count: int) -> list[dict[str, Any]]:
        """All its lines, once there are at least so many."""
        wait_until(lambda: self.log_file.read_text().count("\n") >= count, f"{count} lines in the log")
        return [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]

    def token(self, key: Any = None, typ: str = "openshell-ext+jwt", **changes: Any) -> str:
        """That of agent-1's supervisor. None leaves a claim out."""
        claims = {"iss": "openshell-gateway:openshell", "aud": AUDIENCE, "exp": int(time.time()) + 300,
                  "caller_kind": "supervisor", "sandbox_id": "agent-1"} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key or self.key, "EdDSA", {"typ": typ})

    def call(self, method: str, request: bytes = b"", authorization: Optional[Sequence[str]] = None) -> bytes:
        values = [f"Bearer {self.token()}"] if authorization is None else authorization
        call = self.channel.unary_unary(method if "/" in method else SERVICE + method)
        return bytes(call(request, metadata=[("authorization", value) for value in values], timeout=PATIENCE))

    def status(self, method: str, request: bytes = b"", authorization: Optional[Sequence[str]] = None) -> str:
        """How the call ends: "OK", "UNAUTHENTICATED", ..."""
        try:
            self.call(method, request, authorization)
        except grpc.RpcError as error:
            return str(error.code().name)
        return "OK"

    def validate(self, config: dict[str, Any]) -> Any:
        request = PB["ValidateRequest"](middleware_name="egress-watchdog")
        request.config.update(config)
        return PB["ValidateResponse"].FromString(self.call("ValidateConfig", request.SerializeToString()))

    def evaluate(self, request: Any) -> Any:
        token = self.token(sandbox_id=request.context.sandbox_id)
        reply = self.call("EvaluateHttpRequest", request.SerializeToString(), [f"Bearer {token}"])
        return PB["Result"].FromString(reply)

    def ruling(self, *arguments: Any, **options: Any) -> str:
        """For an evaluation(): "allow", "deny egress_budget_exceeded", ..."""
        result = self.evaluate(evaluation(*arguments, **options))
        decision = {ALLOW: "allow", DENY: "deny"}[result.decision]
        return f"{decision} {result.reason_code}".strip()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while near := self._relay.accept()[0]:
                threading.Thread(target=self._carry, args=[near], daemon=True).start()

    def _carry(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, self.lab.control.connect("127.0.0.1", PORT) as far:
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(1 << 18)):
                        return
                    (far if source is near else near).sendall(data)
