egwd-middleware(8)

# NAME

egwd-middleware - judge HTTP requests for OpenShell's supervisors

# SYNOPSIS

*egwd middleware* *--listen* _HOST_:_PORT_ *--tls-cert* _FILE_ *--tls-key* _FILE_
*--jwt-public-key* _FILE_ [*--gateway-id* _ID_] [*--config* _FILE_]

# DESCRIPTION

*egwd middleware* is the gRPC service that an OpenShell policy names as
_egress-watchdog_. A sandbox's supervisor shows it each request to a selected
host. It counts the request against the budget, and has the supervisor answer
403 once that is spent. It takes the flags of the Python watchdog in OpenShell's
containment example, and writes the same log.

It keeps no state. The daemon judges each request, so a quarantine holds for
requests and packets alike, and outlasts both processes. A sandbox is known by
its _sandbox_id_, whether or not it is in the configuration. The middleware can
neither release nor restore, and gives up every capability before it serves.

When it is ready, it writes "egress-watchdog listening on _HOST_:_PORT_" to
standard error. SIGTERM and SIGINT stop it.

# OPTIONS

Files are read once, at the start.

*--listen* _HOST_:_PORT_
	The address to serve on. An IPv6 address goes in brackets. Only HTTP/2
	over TLS 1.2 or 1.3 is spoken.

*--tls-cert* _FILE_, *--tls-key* _FILE_
	The certificate with its chain, and its key, in PEM.

*--jwt-public-key* _FILE_
	The gateway's Ed25519 key: _public.pem_ of the Secret
	_openshell-jwt-keys_.

*--gateway-id* _ID_
	The gateway's id. The default is _openshell_.

*--config* _FILE_
	Only *socket* is read from *egwd.yaml*(5). The daemon is reached through
	_middleware.sock_ in the same folder.

# CALLS

Every call needs one bearer token, which is checked before its message is read.
The token must be signed with the key, have the type _openshell-ext+jwt_, the
issuer _openshell-gateway:ID_ and the audience
_urn:openshell:extension:middleware:egress-watchdog_, and be a gateway's or a
supervisor's. Its times are checked with no leeway.

*Describe*
	Offers to judge HTTP requests before credentials are added, with bodies
	up to 4 MiB. It works without the daemon.

*ValidateConfig*
	Accepts an empty config, or a *budget* as in *egwd-policy*(5). It works
	without the daemon.

*EvaluateHttpRequest*
	Judges one request. Its size is that of its body, or its _content-length_ if
	that is larger. Any method but GET, HEAD and OPTIONS is a write. The
	*budgets* of *egwd.yaml*(5) apply too.

A decision may carry a reason code:

_egress_budget_exceeded_
	The request does not fit. Under *on_exceed: deny* it is denied and the
	sandbox is quarantined. Under *throttle* and *refuse* it is denied, and
	a later one that fits is allowed. Under *finding* it is allowed.

_sandbox_quarantined_, _node_cut_
	Denied until *egwd release* or *egwd restore*.

_limit_reached_
	Denied, because the daemon can meter no more sandboxes or hosts.

_unsupported_phase_
	Denied, because the call is not for the phase that *Describe* offers.

A call that fails is left to the policy's *on_error*:

[[ *Status*
:[ *Cause*
|  UNAUTHENTICATED
:  no valid token; the message says what is wrong
|  PERMISSION_DENIED
:  not the token of that sandbox's supervisor
|  UNAVAILABLE
:  the daemon is down, is 2 s behind, or refuses the id
|  UNKNOWN
:  an invalid config in an evaluation
|  RESOURCE_EXHAUSTED
:  too large, or out of memory; see LIMITS
|  DEADLINE_EXCEEDED
:  the message took over 10 s to arrive
|  FAILED_PRECONDITION
:  the caller requires another protocol or capability
|  UNIMPLEMENTED
:  another method, or a compressed message
|  INTERNAL
:  a malformed message

Each evaluation tries the daemon again, so the middleware needs no restart after
an outage. Standard error tells when one begins and ends.

# OUTPUT

Each decision that the daemon makes is one line of JSON on standard output:

```
{"ts": 1798180642.518, "sandbox_id": "sb-1", "sandbox": "demo",
 "binary": "", "method": "POST", "host": "httpbin.org",
 "path": "/post", "request_bytes": 65536, "window_bytes": 131072,
 "decision": "allow", "reason_code": ""}
```

_ts_ is Unix time. _sandbox_ is the display name, and _binary_ the program if
the supervisor knows it. _request_bytes_ is the request's size. _window_bytes_
is what the host was sent in the last minute, with this request if it is
allowed. Text is cut at 2047 bytes. Queries and bodies are never logged.

A decision never waits for whoever reads this output. The middleware holds up to
4 MiB of lines for a slow reader. It drops the rest, and counts them on standard
error.

# LIMITS

A body is measured as it arrives, and not kept. It may have 4 MiB, and the rest
of the message 320 KiB. Calls that are still arriving share 32 MiB. A connection
may have 128 calls open, each with 16 KiB of metadata, and 10 s for its TLS
handshake. 2048 requests may wait for the daemon, 256 of them for one sandbox.

The middleware keeps up to 256 connections that have shown no valid token, and
4096 that have shown one. It keeps fewer if it is short of file descriptors. It
serves a connection with no valid token only while the others are idle, and
closes it after 64 refused calls.

When connections or memory run out, the address or sandbox that holds the most
loses its oldest. Being idle or sending PINGs never ends a connection.

# FILES

_egwd-middleware.service_ runs as the user _egwd-middleware_, and reads these:

_/etc/egwd/middleware/tls.crt_, _tls.key_, _public.pem_
	The three files of the options.

_/etc/egwd/middleware/environment_
	May set LISTEN (default 127.0.0.1:50051) and GATEWAY_ID.

# EXIT STATUS

0 after a signal to stop, 1 if it cannot listen, 2 for a faulty flag or file.

# SEE ALSO

*egwd*(8), *egwd-cluster*(8), *egwd-policy*(5), *egwd.yaml*(5)

# CAVEATS

The middleware does not count URLs, headers or WebSocket frames. The budget on
packets limits those. Under *on_error: fail_open* a failed call lets its request
through uncounted. A request that timed out may still be counted once the daemon
catches up.

The port is closed to sandbox nodes unless *control_ports* lists it. Other
interfaces are left alone, so choose the address with care.

It has been tested with Python's gRPC client, not with OpenShell itself.
