# SPDX-License-Identifier: GPL-2.0-or-later
"""The request layer's contract with OpenShell: start-up, tokens, the manifest and configs."""

import base64
import re
import socket
import time
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lab import Lab
from lab.messages import AUDIENCE, CONTRACT, DENY, PB, evaluation
from lab.middleware import PORT, Middleware, grpc


@pytest.fixture(scope="module")
def shared():
    """These tests change nothing, and need no daemon."""
    with Lab(sandboxes=0) as lab, Middleware(lab) as middleware:
        middleware.start()
        yield middleware


def test_manifest(shared):
    expected = PB["Manifest"](
        name="egress-watchdog", service_version="0.1.0", expected_audience=AUDIENCE,
        bindings=[{"operation": 1, "phase": 1, "max_payload_bytes": 4194304}],
        extension={"protocol_version": {"major": 1}, "implementation_name": "egwd",
                   "implementation_version": "0.1.0", "supported_capabilities": [CONTRACT]})
    assert shared.call("Describe") == expected.SerializeToString()


@pytest.mark.parametrize("major, minor, required, status", [
    (1, 0, [CONTRACT], "OK"),
    (1, 9, [], "OK"),
    (2, 0, [CONTRACT], "FAILED_PRECONDITION"),
    (1, 0, [CONTRACT, "openshell.other.thing"], "FAILED_PRECONDITION"),
])
def test_describe_refuses_only_what_it_cannot_meet(shared, major, minor, required, status):
    request = PB["DescribeRequest"](gateway={"protocol_version": {"major": major, "minor": minor},
                                             "required_capabilities": required})
    assert shared.status("Describe", request.SerializeToString()) == status


def bearer(**changes):
    """Times are relative to the moment of the call."""
    def make(middleware):
        times = {name: int(time.time()) + changes[name] for name in ("exp", "iat", "nbf")
                 if isinstance(changes.get(name), int)}
        return [f"Bearer {middleware.token(**changes | times)}"]
    return make


def with_header(middleware, header):
    """Soundly signed by the gateway's key, whatever the header says."""
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
    text = f"{encode(header)}.{middleware.token().split('.')[1]}"
    return [f"Bearer {text}.{encode(middleware.key.sign(text.encode()))}"]


def spliced(middleware):
    """A signature that the middleware has just accepted, under another sandbox's claims."""
    sound = middleware.token()
    assert middleware.status("Describe", b"", [f"Bearer {sound}"]) == "OK"
    return [f"Bearer {middleware.token(sandbox_id='agent-2').rpartition('.')[0]}.{sound.rpartition('.')[2]}"]


def unsigned(middleware, key, algorithm):
    claims = jwt.decode(middleware.token(), options={"verify_signature": False})
    return [f"Bearer {jwt.encode(claims, key, algorithm, {'typ': 'openshell-ext+jwt'})}"]


ACCEPTED = {
    "supervisor": bearer(),
    "gateway": bearer(caller_kind="gateway", sandbox_id=None),
    "every claim": bearer(iat=-5, nbf=-5, jti="1", sub="spiffe://openshell/sandbox/agent-1"),
    "audience in a list": bearer(aud=["other", AUDIENCE]),
    "scheme in other case": lambda m: [f"bEARER {m.token()}"],
    "any kid": lambda m: with_header(m, b'{"alg":"EdDSA","typ":"openshell-ext+jwt","kid":"x"}'),
}
REFUSED = {
    "no header": lambda m: [],
    "two headers": lambda m: [f"Bearer {m.token()}"] * 2,
    "other scheme": lambda m: [f"Basic {m.token()}"],
    "no scheme": lambda m: [m.token()],
    "two spaces": lambda m: [f"Bearer  {m.token()}"],
    "empty token": lambda m: ["Bearer"],
    "malformed": lambda m: ["Bearer a.b.c"],
    "fourth part": lambda m: [f"Bearer {m.token()}.x"],
    "right in all but its signature": bearer(key=Ed25519PrivateKey.generate()),
    "another token's signature": spliced,
    "alg none": lambda m: unsigned(m, None, "none"),
    "alg HS256": lambda m: unsigned(m, "secret", "HS256"),
    "other alg, sound signature": lambda m: with_header(m, b'{"alg":"ES256","typ":"openshell-ext+jwt"}'),
    "typ JWT": bearer(typ="JWT"),
    "typ in other case": bearer(typ="OpenShell-ext+jwt"),
    "other audience": bearer(aud=AUDIENCE + "2"),
    "other audiences": bearer(aud=["a", "b"]),
    "no audience": bearer(aud=None),
    "other issuer": bearer(iss="openshell-gateway:other"),
    "no issuer": bearer(iss=None),
    "expired": bearer(exp=-10),
    "expires now": bearer(exp=0),
    "no expiry": bearer(exp=None),
    "expiry in words": bearer(exp="never"),
    "issued in the future": bearer(iat=200),
    "not valid yet": bearer(nbf=200),
    "a user's": bearer(caller_kind="user"),
    "no caller_kind": bearer(caller_kind=None),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_token_is_accepted(shared, name):
    for method in "Describe", "ValidateConfig":
        assert shared.status(method, b"", ACCEPTED[name](shared)) == "OK"


@pytest.mark.parametrize("name", REFUSED)
def test_token_is_refused(shared, name):
    assert shared.status("Describe") == "OK", "an earlier sound token must not vouch for the connection"
    requests = {"Describe": b"", "ValidateConfig": b"",
                "EvaluateHttpRequest": evaluation().SerializeToString()}
    for method, request in requests.items():
        assert shared.status(method, request, REFUSED[name](shared)) == "UNAUTHENTICATED"


@pytest.mark.parametrize("claims, sandbox", [
    ({}, "agent-2"), ({}, ""), ({"sandbox_id": None}, "agent-1"), ({"sandbox_id": None}, ""),
    ({"caller_kind": "gateway"}, "agent-1"),
])
def test_only_a_sandboxs_own_supervisor_may_ask_about_it(shared, claims, sandbox):
    request = evaluation(sandbox=sandbox)
    request.phase = 2
    assert shared.status("EvaluateHttpRequest", request.SerializeToString(),
                         bearer(**claims)(shared)) == "PERMISSION_DENIED"


def test_evaluation_without_a_context_is_refused(shared):
    assert shared.status("EvaluateHttpRequest") == "PERMISSION_DENIED"


@pytest.mark.parametrize("phase", [0, 2, 99])
def test_other_phases_are_denied_before_the_config_is_read(shared, phase):
    request = evaluation(budget={"bytes_per_minute": 0})
    request.phase = phase
    assert shared.evaluate(request) == PB["Result"](decision=DENY, reason_code="unsupported_phase")


def test_invalid_config_fails_an_evaluation(shared):
    with pytest.raises(grpc.RpcError) as failure:
        shared.ruling(budget={"bytes_per_minute": "100% é"})
    assert failure.value.code().name == "UNKNOWN" and "100%" in failure.value.details()


@pytest.mark.parametrize("path", ["/openshell.middleware.v1.SupervisorMiddleware/EvaluateWebSocketSession",
                                  "/openshell.middleware.v1.HttpResponsePreReturn/Evaluate",
                                  "/other/Describe"])
def test_other_methods_are_unimplemented(shared, path):
    assert shared.status(path) == "UNIMPLEMENTED"


@pytest.mark.parametrize("config", [
    {},
    {"budget": None},
    {"budget": {"bytes_per_minute": 1024.0, "on_exceed": "finding"}},
    {"budget": {"bytes_per_minute": True}},
    {"budget": {"bytes_per_minute": "1 MiB", "on_exceed": "throttle"}},
    {"budget": {"bytes_per_minute": 1, "requests_per_minute": 5}},
    {"budget": {"bytes_per_hour": "20MiB", "bytes_total": 2 ** 53, "connections_per_minute": 120,
                "writes_per_minute": 60, "scope": "sandbox"}},
], ids=str)
def test_config_is_valid(shared, config):
    assert shared.validate(config) == PB["ValidateResponse"](valid=True)


@pytest.mark.parametrize("config, named", [
    ({"budgets": {"bytes_per_minute": 1}}, "did you mean budget"),
    ({"budget": {"bytes_per_min": 1}}, "did you mean bytes_per_minute"),
    ({"budget": {"bytes_per_minute": 1, "include": ["a.example.com"]}}, "include"),
    ({"budget": {}}, "no limit"),
    ({"budget": {"on_exceed": "deny"}}, "no limit"),
    *(({"budget": other}, "must be a map") for other in (5, "1MiB", [1], True)),
    *(({"budget": {"bytes_per_minute": limit}}, "bytes_per_minute")
      for limit in (0, 1.5, -1, "lots", "", float("nan"), float("inf"), 1e30, False, None, [1], {"a": 1})),
    *(({"budget": {"bytes_per_minute": 1, "on_exceed": word}}, "on_exceed") for word in ("stop", None, 1)),
    ({"budget": {"writes_per_minute": "1MiB"}}, "writes_per_minute"),
    ({"budget": {"bytes_total": 1, "scope": "node"}}, "scope"),
    ({"budget": {f"k{n}": 1 for n in range(100)}}, "too large"),
], ids=str)
def test_config_is_invalid(shared, config, named):
    response = shared.validate(config)
    shown_by_the_gateway = re.sub(r"[^\w :-]", "", response.reason)[:160]
    assert not response.valid and named in shown_by_the_gateway


def test_it_holds_no_capability(shared):
    threads = list(Path(f"/proc/{shared.process.pid}/task").iterdir())
    for thread in threads:
        status = dict(line.split(":\t", 1) for line in (thread / "status").read_text().splitlines()
                      if ":\t" in line)
        assert [int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")] == [0] * 5
        assert status["NoNewPrivs"] == "1"
    assert threads


def test_flags(lab):
    with Middleware(lab) as middleware:
        middleware.flags["--listen"] = f"[::]:{PORT}"
        middleware.start("--gateway-id", "other")
        assert middleware.stderr == f"egress-watchdog listening on [::]:{PORT}\n"
        assert middleware.status("Describe") == "UNAUTHENTICATED"
        assert middleware.status("Describe", b"", bearer(iss="openshell-gateway:other")(middleware)) == "OK"


def test_start_up_faults_are_explained(shared):
    lab = shared.lab
    lab.control.run("openssl", "pkey", "-pubout", "-in", shared.flags["--tls-key"], "-out", "ecdsa.pem")
    taken = lab.control.open_socket(socket.AF_INET)
    taken.bind(("127.0.0.1", 50052))
    taken.listen()
    for changes, status, said in [
        ({"--jwt-public-key": "ecdsa.pem"}, 2, "Ed25519"),
        ({"--jwt-public-key": "absent.pem"}, 2, "absent.pem: No such file"),
        ({"--tls-cert": "ecdsa.pem"}, 2, "--tls-cert takes"),
        ({"--tls-key": lab.internet.home / "ca.key"}, 2, "--tls-key takes"),
        ({"--listen": "50051"}, 2, "HOST:PORT"),
        ({"--listen": "127.0.0.1:70000"}, 2, "HOST:PORT"),
        ({"--listen": None}, 2, "needs --listen"),
        ({"--listen": "127.0.0.1:50052"}, 1, "in use"),
    ]:
        flags = [word for pair in (shared.flags | changes).items() if pair[1] for word in pair]
        result = lab.egwd("middleware", *flags, check=False)
        assert (result.returncode, said in result.stderr) == (status, True), result
