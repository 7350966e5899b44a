# SPDX-License-Identifier: GPL-2.0-or-later
"""The messages of OpenShell's middleware protocol. This file needs no other, so that a pod can use it too.

They are declared here in full, with the real google.protobuf.Struct, and not taken from egwd's .proto: a
wrong field number there must not cancel out.
"""

import itertools
from importlib import import_module
from typing import Any, Optional, Sequence

SERVICE = "/openshell.middleware.v1.SupervisorMiddleware/"
AUDIENCE = "urn:openshell:extension:middleware:egress-watchdog"
CONTRACT = "openshell.supervisor-middleware.contract"
ALLOW, DENY = 1, 2

# Each field is "NUMBER NAME TYPE", with [] if it repeats. Enums are their numbers.
MESSAGES = {
    "Version": "1 major uint32; 2 minor uint32",
    "Peer": "1 protocol_version Version; 2 implementation_name string; 3 implementation_version string;"
            "4 supported_capabilities string[]; 5 required_capabilities string[]",
    "DescribeRequest": "1 gateway Peer",
    "Binding": "1 operation int32; 2 phase int32; 3 max_payload_bytes uint64; 104 request_timeout bytes",
    "Manifest": "1 name string; 2 service_version string; 3 bindings Binding[]; 4 expected_audience string;"
                "5 extension Peer",
    "ValidateRequest": "1 config google.protobuf.Struct; 2 middleware_name string",
    "ValidateResponse": "1 valid bool; 2 reason string",
    "Process": "1 binary string; 2 pid uint32; 3 ancestors string[]",
    "Context": "1 request_id string; 2 sandbox_id string; 3 originating_process Process; 4 sandbox string;"
               "5 workspace string",
    "Target": "1 scheme string; 2 host string; 3 port uint32; 4 method string; 5 path string; 6 query string",
    "Header": "1 name string; 2 value string",
    "Evaluation": "1 phase int32; 2 context Context; 3 config google.protobuf.Struct; 4 target Target;"
                  "5 headers Header[]; 6 body bytes; 7 middleware_name string",
    "Finding": "1 type string; 2 label string; 3 count uint32; 4 confidence string; 5 severity string",
    "Result": "1 decision int32; 2 reason string; 3 body bytes; 4 has_body bool; 6 findings Finding[];"
              "8 reason_code string",
}


def declare_messages() -> dict[str, Any]:
    descriptors, pools, factories, structs = (import_module(f"google.protobuf.{name}") for name in (
        "descriptor_pb2", "descriptor_pool", "message_factory", "struct_pb2"))
    file = descriptors.FileDescriptorProto(name="lab.proto", syntax="proto3",
                                           dependency=[structs.DESCRIPTOR.name])
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, label, kind in map(str.split, fields.split(";")):
            field = message.field.add(name=label, number=int(number))
            field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
            kind = kind.removesuffix("[]")
            if kind.islower():
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
    pool = pools.Default()
    pool.AddSerializedFile(file.SerializeToString())
    make = getattr(factories, "GetMessageClass", None) or factories.MessageFactory(pool).GetPrototype
    return {name: make(pool.FindMessageTypeByName(name)) for name in MESSAGES}


PB = declare_messages()
request_numbers = itertools.count(1)


def evaluation(size: int = 0, budget: Optional[dict[str, Any]] = None, sandbox: str = "agent-1",
               host: str = "httpbin.org", method: str = "POST",
               headers: Sequence[tuple[str, str]] = ()) -> Any:
    request = PB["Evaluation"](
        phase=1, middleware_name="egress-watchdog", body=bytes(size),
        context={"request_id": f"r-{next(request_numbers)}", "sandbox_id": sandbox, "sandbox": "demo"},
        target={"scheme": "https", "host": host, "port": 443, "method": method, "path": "/post"},
        headers=[{"name": name, "value": value} for name, value in headers])
    if budget is not None:
        request.config.update({"budget": budget})
    return request
