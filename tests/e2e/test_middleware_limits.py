# SPDX-License-Identifier: GPL-2.0-or-later
"""The request layer under malformed, oversized and stalling clients."""

import contextlib
import re
import socket
import ssl
import time
from pathlib import Path

import h2.config
import h2.connection
import h2.events
import pytest

from lab.client import exchange
from lab.messages import PB, SERVICE, evaluation
from lab.middleware import PORT, SERVER_NAME, Middleware


@pytest.fixture
def middleware(make_lab):
    with Middleware(make_lab(sandboxes=0)) as middleware:
        middleware.start()
        yield middleware


def framed(message, flag=0):
    return bytes([flag]) + len(message).to_bytes(4, "big") + message


def field(number, body):
    size, length = len(body), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + body


def dial(middleware, source="127.0.0.1"):
    return middleware.lab.control.connect("127.0.0.1", PORT, source=(source, 0))


def secure(middleware, sock, protocols=("h2",), version=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(middleware.lab.dir / "ca.pem")
    context.maximum_version = version
    if protocols:
        context.set_alpn_protocols(protocols)
    return context.wrap_socket(sock, server_hostname=SERVER_NAME)


class Client:
    """HTTP/2 by hand, for what a gRPC library will not send."""

    def __init__(self, middleware, sock=None, **options):
        self.middleware, self.statuses, self.pongs = middleware, {}, 0
        self.sock = secure(middleware, sock or dial(middleware), **options)
        self.http = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="ascii"))
        self.http.initiate_connection()
        self.ping()

    def until(self, condition):
        while not condition():
            self.sock.sendall(self.http.data_to_send())
            if not (data := self.sock.recv(1 << 16)):
                raise ConnectionResetError
            for event in self.http.receive_data(data):
                self.pongs += isinstance(event, h2.events.PingAckReceived)
                if headers := dict(getattr(event, "headers", ())):
                    self.statuses.setdefault(event.stream_id, {}).update(headers)

    def ping(self):
        """Once this returns, the server has seen all that came before."""
        earlier = self.pongs
        self.http.ping(bytes(8))
        self.until(lambda: self.pongs > earlier)

    def begin(self, data=b"", method="Describe", token=None, headers=None, end=True, piece=16384):
        stream = self.http.get_next_available_stream_id()
        self.http.send_headers(stream, list(({
            ":method": "POST", ":scheme": "https", ":authority": SERVER_NAME, ":path": SERVICE + method,
            "content-type": "application/grpc", "authorization": f"Bearer {token or self.middleware.token()}",
        } | (headers or {})).items()))
        for at in range(0, len(data), piece):
            self.http.send_data(stream, data[at:at + piece])
        if end:
            self.http.end_stream(stream)
        return stream

    def status(self, stream):
        self.until(lambda: "grpc-status" in self.statuses.get(stream, {}))
        return int(self.statuses[stream]["grpc-status"])

    def works(self):
        return self.status(self.begin(framed(b""))) == 0


def is_closed(sock):
    """One that stays open raises TimeoutError."""
    with contextlib.suppress(ssl.SSLError):
        exchange(sock)
    return True


def peak_memory(middleware):
    status = Path(f"/proc/{middleware.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


def test_only_http2_over_tls(middleware):
    assert Client(middleware, version=ssl.TLSVersion.TLSv1_2).works()
    answer = exchange(dial(middleware), b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    assert answer[:1] in (b"", b"\x15"), "nothing but a TLS alert may come"
    with pytest.raises(ssl.SSLError, match="(?i)alert"):
        secure(middleware, dial(middleware), ["http/1.1"])
    with pytest.raises(OSError):
        Client(middleware, protocols=())
    dial(middleware).close()  # a readiness probe
    client = Client(middleware)
    for headers in {"content-type": "text/plain"}, {":method": "PUT"}:
        stream = client.begin(framed(b""), headers=headers)
        assert (client.status(stream), client.statuses[stream][":status"]) == (12, "415")
    assert middleware.stderr.count("\n") == 1


def test_token_is_judged_before_the_body_comes(middleware):
    client = Client(middleware)
    assert client.status(client.begin(method="EvaluateHttpRequest", token="a.b.c", end=False)) == 16
    assert client.status(client.begin(method="EvaluateWebSocketSession", end=False)) == 12
    large = evaluation(4 << 20).SerializeToString()
    assert middleware.status("EvaluateHttpRequest", large, []) == "UNAUTHENTICATED"


def test_framing(middleware):
    client, sound = Client(middleware), framed(field(1, b"") + field(2, b"name"))
    assert client.status(client.begin(sound, "ValidateConfig", piece=1)) == 0
    for data, status in [(b"", 13), (sound[:3], 13), (sound[:-1], 13), (sound * 2, 13), (framed(b"\xff"), 13),
                         (framed(b"\x08\x01"), 13), (framed(b"", 1), 12), (b"\0\xff\xff\xff\xff", 8)]:
        assert client.status(client.begin(data, "ValidateConfig")) == status, data
    assert client.works()


def test_largest_request_needs_no_window_update_and_more_is_refused(middleware):
    request = evaluation(4 << 20, headers=[(f"x-{n}", "v" * 500) for n in range(128)])
    request.phase, request.target.path = 2, "/" * 32000
    client = Client(middleware)
    assert client.status(client.begin(framed(request.SerializeToString()), "EvaluateHttpRequest")) == 0
    for request in (evaluation((4 << 20) + 1), evaluation(headers=[("a", "")] * 1000),
                    evaluation(headers=[("a", "v" * (1 << 20))])):
        assert middleware.status("EvaluateHttpRequest", request.SerializeToString()) == "RESOURCE_EXHAUSTED"
    assert middleware.status("Describe") == "OK"


@pytest.mark.parametrize("depth", [3000, 15000])
def test_deep_config_is_only_invalid(middleware, depth):
    nested = b""
    for _ in range(depth):
        nested = field(1, field(2, field(5, nested)))
    config = field(1, field(1, b"budget") + field(2, field(5, nested)))
    response = PB["ValidateResponse"].FromString(middleware.call("ValidateConfig", field(1, config)))
    assert response.reason and not response.valid


def test_oversized_headers_and_token_guessing_end_the_connection(middleware):
    client = Client(middleware)
    with pytest.raises(OSError):
        client.status(client.begin(framed(b""), headers={"x-padding": "a" * 20000}))
    client = Client(middleware)
    assert {client.status(client.begin(token="a.b.c")) for _ in range(64)} == {16}
    with pytest.raises(OSError):
        client.status(client.begin(token="a.b.c"))
    member = Client(middleware)
    assert member.works() and {member.status(member.begin(token="a.b.c")) for _ in range(100)} == {16}


def test_streams_are_bounded(middleware):
    client = Client(middleware)
    assert client.http.remote_settings.max_concurrent_streams == 128
    client.http.remote_settings.max_concurrent_streams = 1000
    client.http.remote_settings.acknowledge()
    for _ in range(129):
        client.begin(end=False)
    with pytest.raises(OSError):
        client.ping()


@pytest.mark.unsanitized
def test_bodies_are_not_kept_and_a_hoarder_displaces_only_itself(middleware):
    request = evaluation(4 << 20)
    request.phase = 2
    unfinished, honest = framed(request.SerializeToString())[:-1], Client(middleware)
    before = peak_memory(middleware)
    waiting = []
    for _ in range(8):
        waiting.append(honest.begin(unfinished, "EvaluateHttpRequest", end=False))
        honest.ping()
    assert peak_memory(middleware) - before < 4 << 20

    hoarder, token = Client(middleware), middleware.token(sandbox_id="hoarder")
    for _ in range(128):
        hoarder.begin(framed(field(9, bytes(300 << 10)))[:-1], token=token, end=False)
        hoarder.ping()
    assert hoarder.status(1) == 8
    for stream in waiting:
        honest.http.send_data(stream, b"g", end_stream=True)
    assert [honest.status(stream) for stream in waiting] == [0] * 8


def test_strangers_displace_only_themselves(middleware):
    member, newcomer = Client(middleware, dial(middleware, "127.0.0.2")), Client(middleware)
    assert member.works()
    flood = [dial(middleware, "127.0.0.2") for _ in range(400)]
    assert Client(middleware, dial(middleware, "127.0.0.2")).works()
    assert len(list(Path(f"/proc/{middleware.process.pid}/fd").iterdir())) < 280 and is_closed(flood[0])
    assert member.works() and newcomer.works()


def test_one_sandboxs_connections_displace_only_its_own(make_lab):
    with Middleware(make_lab(sandboxes=0)) as middleware:
        middleware.start(prefix=["prlimit", "--nofile=48"])
        honest, token = Client(middleware), middleware.token(sandbox_id="hoarder")
        assert honest.works()
        hoard = []
        for _ in range(50):
            hoard.append(client := Client(middleware))
            assert client.status(client.begin(framed(b""), token=token)) == 0
        assert is_closed(hoard[0].sock) and honest.works()


def test_cancelled_calls_count_against_their_own_sandbox(middleware):
    with socket.socket(socket.AF_UNIX) as silent_daemon:
        silent_daemon.bind(str(middleware.lab.dir / "middleware.sock"))
        silent_daemon.listen()
        client, request = Client(middleware), framed(evaluation().SerializeToString())
        for _ in range(256):
            client.http.reset_stream(client.begin(request, "EvaluateHttpRequest"))
        last = client.begin(request, "EvaluateHttpRequest")
        other = client.begin(framed(evaluation(sandbox="sb-2").SerializeToString()), "EvaluateHttpRequest",
                             middleware.token(sandbox_id="sb-2"))
        assert client.status(last) == client.status(other) == 14
        assert "too many" in client.statuses[last]["grpc-message"]
        assert "does not answer" in client.statuses[other]["grpc-message"]


def test_curl_sees_the_refusal(middleware):
    answer = middleware.lab.control.curl(
        "-i", "--http2", "--data-binary", "", "-H", "content-type: application/grpc",
        "--resolve", f"{SERVER_NAME}:{PORT}:127.0.0.1", f"https://{SERVER_NAME}:{PORT}{SERVICE}Describe")
    assert "\ngrpc-status: 16" in answer.stdout


def test_stalls_end_but_idle_connections_and_their_pings_do_not(middleware):
    silent, slow, idle = dial(middleware), Client(middleware), Client(middleware)
    token = middleware.token(exp=int(time.time()) + 8)
    assert slow.status(slow.begin(framed(b""), token=token)) == 0
    stream = slow.begin(b"\0\0", end=False)
    for _ in range(2000):
        idle.ping()
    assert slow.status(stream) == 4 and is_closed(silent)
    assert slow.status(slow.begin(framed(b""), token=token)) == 16, "a remembered token has to expire too"
    assert idle.works() and slow.works()
