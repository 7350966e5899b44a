# SPDX-License-Identifier: GPL-2.0-or-later
"""Writes each fuzz target's first inputs to DIRECTORY/TARGET/. A target's source gives its format."""
import base64
import ipaddress
import pathlib
import struct
import sys


def vector(size, body):
    return len(body).to_bytes(size, "big") + body


def address(text):
    return ipaddress.ip_address(text).packed


def packets():
    options = bytes.fromhex("020405b4 0402 080a0000000100000002 01 030307")
    carried = [(6, struct.pack("!HHIIBBHI", 40000, 443, 1, 2, 0xa0, flags, 65535, 0) + options + b"data")
               for flags in (0x02, 0x18)]
    carried += [(17, struct.pack("!HHHH", 40000, 53, 12, 0) + b"data"),
                (1, b"\x08" + bytes(7)), (58, b"\x80" + bytes(7))]
    for protocol, body in carried:
        yield (b"\0" + struct.pack("!BBHHHBBH", 0x45, 0, 20 + len(body), 0, 0x4000, 64, protocol, 0)
               + address("192.0.2.10") + address("198.51.100.1") + body)
        yield (b"\0" + struct.pack("!IHBB", 6 << 28, len(body), protocol, 64)
               + address("2001:db8::10") + address("2001:db8::1") + body)


def streams():
    for offsets in ([0, 4, 8], [8, 2, 0, -1], range(0, 180, 10), [16382]):
        yield b"\xff\xff\xff\xfc" + b"".join(struct.pack("!h", at) + vector(2, b"aaaa") for at in offsets)


def first_payloads():
    for name in (b"Api.Example.com.", b"2001:db8::1"):
        extensions = b"\0\0" + vector(2, vector(2, b"\0" + vector(2, name))) + b"\xfe\x0d" + vector(2, b"ech")
        hello = b"\1" + vector(3, b"\3\3" + bytes(33) + b"\0\2\x13\1" + b"\1\0" + vector(2, extensions))
        for size in (3, 60, 1000):
            yield b"\0\x40" + b"".join(b"\x16\3\1" + vector(2, hello[at:at + size])
                                       for at in range(0, len(hello), size))
    for text in (b"GET / HTTP/1.1\r\nAccept: a,\r\n b\r\nHost: example.com:80\r\n\r\n",
                 b"\r\nPURGE http://[2001:db8::1]:80/ HTTP/1.0\nhost: [2001:db8::1]\n\n",
                 b"CONNECT example.com:443 HTTP/1.1\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\n",
                 b"SSH-2.0-client one\r\n", b"GET key\r\n",
                 b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x09\1\5\0\0\0\1\x82\x86\x84\x41\4a.io"):
        yield b"\0\x14" + text


def http_streams():
    chunked = b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\nab\r\n400\r\n" + bytes(1024)
    chunked += b"\r\n0\r\nA: b\r\n\r\n"
    yield b"\0\7\2CONNECT [2001:db8::1]:443 HTTP/1.1\r\nHost: [2001:db8::1]\r\n\r\n"
    yield (b"\0\7\2POST http://example.com:80/ HTTP/1.1\r\n" + chunked +
           b"PUT https://example.com HTTP/1.0\r\nContent-Length: 2\r\n\r\nab\r\n")
    yield b"\1\7\2HTTP/1.1 407 No\r\n" + chunked + b"HTTP/1.0 200 OK\n\n"


QUESTION = b"\3www\7Example\3com\0\0\1\0\1"


def queries():
    yield struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + QUESTION
    options = {3: b"", 5: b"\x08\x0d", 8: b"\0\1\x18\0\xc0\0\2", 10: bytes(range(24)), 11: b"", 12: bytes(9)}
    yield (struct.pack("!6H", 1, 0x120, 1, 0, 0, 1) + QUESTION + struct.pack("!BHHI", 0, 41, 1232, 0x8000)
           + vector(2, b"".join(bytes([0, code]) + vector(2, value) for code, value in options.items())))


def answers():
    def record(owner, kind, data):
        return owner + struct.pack("!HHI", kind, 1, 60) + vector(2, data)

    asked, alias = b"\xc0\x0c", b"\3cdn\xc0\x10"
    four, six = address("198.51.100.1"), address("2001:db8::1")
    for records in ([record(asked, 1, four)] * 40, [record(asked, 1, four)] * 260,
                    [record(asked, 5, alias), record(alias, 28, six), record(alias, 16, bytes(9))],
                    [record(asked, 65, b"\0\1\0" + b"\0\4" + vector(2, four) + b"\0\6" + vector(2, six))]):
        yield struct.pack("!6H", 1, 0x8180, 1, len(records), 0, 0) + QUESTION + b"".join(records)


def conversations():
    tcp, udp, tcp_back, udp_back, _, wait, close, forget, count, release = range(10)
    https, resolver, http, nameless, looked_up = 0x00, 0x14, 0x20, 0x30, 0x08
    query, answer = next(queries()), next(answers())

    def step(action, route=0, payload=b"", seq=1, flags=16):
        return struct.pack("!BBBH", action, route, flags, seq) + vector(2, payload)

    for source in range(3):
        lookup = step(udp, resolver + source, query) + step(udp_back, resolver + source, answer)
        routes = [https, looked_up, https] * 2 + [http] * 3 + [nameless] * 3
        for route, start in zip(routes, first_payloads()):
            route, start = route + source, start[2:].replace(b" example.com", b" www.example.com")
            start = start.replace(b"Api.", b"www.")
            yield (lookup + step(tcp, route, seq=0, flags=2) + step(tcp, route, start[9:], 10)
                   + step(wait, seq=300) + step(tcp, route, start[:9]) + step(tcp, route, start)
                   + step(count, route, seq=200, flags=2) + step(tcp, route) + step(tcp_back, route, seq=999)
                   + step(close, route) + step(wait, seq=6000) + step(forget, route) + step(release))
        route = resolver + source
        yield (step(tcp, route, seq=0, flags=2) + step(tcp_back, route, seq=0, flags=18)
               + step(tcp, route, vector(2, query) * 2) + step(tcp_back, route, vector(2, answer) + b"\1\0")
               + step(close, route))


POLICY = b"""version: 1
network_policies:
  web:
    name: web
    binaries: [{path: /usr/bin/curl}]
    endpoints:
      - &first {host: example.com, port: 443, protocol: rest, access: full}
      - {host: "**.example.com", ports: [80, 443], protocol: tcp}
      - {port: 443, allowed_ips: [198.51.100.0/24, "2001:db8::/32"]}
  again:
    endpoints: [*first, {host: 198.51.100.1, port: "22"}]
network_middlewares:
  egress-watchdog:
    middleware: egress-watchdog
    on_error: fail_closed
    config:
      budget: {bytes_per_minute: 1.5 MiB, bytes_total: 1GB, scope: host, on_exceed: throttle}
    endpoints: {include: ["*.example.com"], exclude: [a.example.com]}
"""

CONFIG = b"""state_dir: state
socket: /run/egwd/control.sock
queue: 7
marks: {conntrack: 0xff00, packet: 0x100}
hook: {command: [/bin/true], timeout: 5, retries: 1, also: [throttle]}
resolvers: [198.51.100.53]
hosts: {db.example.com: [198.51.100.7]}
budgets: [{bytes_per_hour: 1GiB, scope: sandbox}]
bridges: {cni0: {exempt: [203.0.113.2]}}
nodes:
  box1:
    interface: sb0
    addresses: [192.0.2.2]
    shared: false
    control_ports: [6443/tcp, 8472/udp]
    overlay: [flannel.1]
    policy: node.yaml
    udp: ["time.example.com:123"]
    budget: {bytes_per_minute: 1GiB}
    on_trip: cut
sandboxes:
  agent-1: {node: box1, addresses: [192.0.2.10, "2001:db8:1::10"], policy: a.yaml}
  agent-2: {interface: cni0, addresses: [203.0.113.3], policy: [a.yaml, b.yaml]}
"""


def policies():
    yield POLICY
    yield b"\xef\xbb\xbf" + POLICY.replace(b"\n", b"\r\n") + b"\f" + POLICY
    yield POLICY.decode().encode("utf-16")


def configs():
    yield CONFIG + b"\f" + POLICY


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def grpc_messages():
    limits = (field(1, field(1, b"bytes_per_minute") + field(2, b"\x11" + struct.pack("<d", 1024))) +
              field(1, field(1, b"on_exceed") + field(2, field(3, b"finding"))))
    config = field(1, field(1, b"budget") + field(2, field(5, limits)))
    message = b"\x08\x01" + field(2, field(2, b"sb-1")) + field(3, config) + field(6, b"body") + field(7, b"")
    yield b"\3\0" + vector(4, message)


def tokens():
    parts = (b'{"alg":"EdDSA","typ":"openshell-ext+jwt"}',
             b'{"iss":"openshell-gateway:openshell",'
             b'"aud":["urn:openshell:extension:middleware:egress-watchdog"],'
             b'"iat":1,"exp":2000,"caller_kind":"supervisor","sandbox_id":"sb-1"}')
    yield b"\n".join(parts)
    yield b"Bearer " + b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in (*parts, bytes(64)))


TARGETS = {"packet": packets, "stream": streams, "first_payload": first_payloads, "dns_query": queries,
           "dns_answer": answers, "policy": policies, "config": configs,
           "judge": conversations, "grpc_message": grpc_messages,
           "token": tokens, "http_stream": http_streams}

for target, seeds in TARGETS.items():
    directory = pathlib.Path(sys.argv[1], target)
    directory.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (directory / f"seed-{number}").write_bytes(seed)
