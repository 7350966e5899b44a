# SPDX-License-Identifier: GPL-2.0-or-later
"""The request layer's peer: the least that a grpcio service must do. Arguments: PORT CERT KEY PUBLIC_KEY."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jwt
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from lab.messages import ALLOW, AUDIENCE, PB, SERVICE
from lab.middleware import grpc

PORT, (CERTIFICATE, KEY, PUBLIC_KEY) = sys.argv[1], (Path(name).read_bytes() for name in sys.argv[2:])
VERIFIER: Any = load_pem_public_key(PUBLIC_KEY)


def evaluate(request: Any, context: Any) -> Any:
    token = dict(context.invocation_metadata())["authorization"].removeprefix("Bearer ")
    claims = jwt.decode(token, VERIFIER, ["EdDSA"], audience=AUDIENCE, issuer="openshell-gateway:openshell")
    if claims["sandbox_id"] != request.context.sandbox_id:
        context.abort(grpc.StatusCode.PERMISSION_DENIED, "another sandbox's token")
    return PB["Result"](decision=ALLOW)


handler = grpc.unary_unary_rpc_method_handler(evaluate, PB["Evaluation"].FromString,
                                              PB["Result"].SerializeToString)
server = grpc.server(ThreadPoolExecutor(4), [
    grpc.method_handlers_generic_handler(SERVICE.strip("/"), {"EvaluateHttpRequest": handler})])
server.add_secure_port(f"127.0.0.1:{PORT}", grpc.ssl_server_credentials([(KEY, CERTIFICATE)]))
server.start()
server.wait_for_termination(3600)
