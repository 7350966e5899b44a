egwd-policy(5)

# NAME

egwd-policy - the hosts that a sandbox may reach, and how much it may send

# DESCRIPTION

A policy is an OpenShell sandbox policy in YAML or JSON, read unchanged. What it
does not allow is refused. If a sandbox has several files, all their endpoints and
budgets apply. *egwd check* validates one, and *egwd explain* shows what it says
about a host.

egwd reads *network_policies*, *network_middlewares* and *version* (1, and
optional). It ignores *filesystem_policy*, *landlock*, *process*, *preset* and
*metadata*. Keys and choices match in any letter case, numbers may be quoted,
and one value may stand for a list of one.

An unknown key may have been meant to restrict, as *action: deny* or a misspelt
*allowed_ips* would. So an endpoint or a rule that has one allows nothing, and
gets a warning. The same holds for an *access* other than *read-only*,
*read-write* or *full*. Elsewhere an unknown key is ignored with a warning. It
is an error if ignoring it could lose a budget, or if it stands at the top level
and reads like a denial. egwd shows the first 100 errors and the first 100
warnings, and counts the rest.

# ENDPOINTS

*network_policies* maps a rule's name to a rule, whose *endpoints* say where
it allows TCP. A policy cannot deny; DENY in *egwd.yaml*(5) can. An endpoint has
these keys:

*host*
	A name, an address or a wildcard. Case and a final dot do not count.
	Without it, the endpoint allows any name or address inside *allowed_ips*.

*port*, *ports*
	One port, or a list, from 1 to 65535. One is required; *ports* wins.

*allowed_ips*
	Addresses or ranges, one of which must hold the destination. A range that
	takes in a loopback, link-local or unspecified address, as 0.0.0.0/0 does,
	voids the endpoint, with a warning.

*protocol*
	On ports 80 and 443 a connection must give its name as a TLS server name or
	an HTTP Host, or in plain HTTP/2 as the authority of its first request.
	*protocol: tcp* lifts that requirement. Plain gRPC on those ports needs it,
	because its clients wait for the server before they give a name. Other
	values change nothing.

Packets cannot enforce *binaries*, *access*, *rules*, *deny_rules*, *path* or
the GraphQL, JSON-RPC and MCP settings. The hosts of a file that has them are
open to every program, and only *egwd check* warns of that. A host that they
limit to reading does get a smaller default budget. *enforcement* and the
credential settings are ignored, and so is *tls* except behind a supervisor; see
*egwd-cluster*(8).

## Wildcards

A \* matches any characters within one label. A first label of \*\* matches one
or more labels. Neither matches the parent domain. A wildcard needs three labels
or more, and only its first label can be partly wild. Put it in quotes.

A lone \* allows every public name and address. It gets a warning, as does a
wildcard under a well-known domain where anyone can get a name.

## Addresses

Loopback, link-local, multicast, 0.0.0.0/8, 240.0.0.0/4 and :: are never
reachable. Without *allowed_ips*, an exact name may have any other address, and
a wildcard only a public one: not in 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16,
100.64.0.0/10, 192.0.0.0/24, 198.18.0.0/15 or fc00::/7. The documentation ranges
are public. IPv4-mapped and 64:ff9b::/96 addresses have the class of the IPv4
address inside. No wildcard reaches the control node. Under *egwd exec*, the host
*localhost* opens a port on the caller's loopback; see *egwd-exec*(8).

Ports 2379, 2380, 6443, 10250 and 10255 belong to etcd and Kubernetes. Only a
wildcard with no *allowed_ips* can allow them, and such a wildcard reaches only
public addresses.

# BUDGETS

*network_middlewares* is a map of entries, or a list of entries that each have a
*name*. An entry allows no host. egwd reads those whose *middleware* is
exactly *egress-watchdog* or *egwd*; a name that looks like a misspelling of
those is an error. It ignores *order*. Packets fail closed whatever *on_error*
says.

*endpoints.include* (required) and *endpoints.exclude* list the hosts that the
entry covers. These patterns may be short, have \*\* as any label, and use ?
and [a-z]. A lone \*\* is every host. All the entries that cover a host apply.

*config.budget* needs at least one limit; the others default to none.

*bytes_per_minute*, *bytes_per_hour*, *bytes_per_day*
	Payload sent in any 60 seconds, hour or 24 hours, with its IP, TCP and TLS
	framing. What is received does not count. Handshakes and ACKs have a
	separate limit of the same size; see BUDGETS in *egwd*(8).

*bytes_total*
	Payload sent until *egwd release* starts the budgets afresh.

*connections_per_minute*
	Connections admitted in any 60 seconds.

*requests_per_minute*, *writes_per_minute*
	HTTP requests in any 60 seconds; a write is any method but GET, HEAD and
	OPTIONS. TLS hides requests from packets, so only *egwd-middleware*(8)
	enforces these two.

*scope*
	*host* (default) keeps a count for each host; the hosts that only one
	wildcard allows share one. *sandbox* pools all the covered hosts.

*on_exceed*
	*deny* (default) quarantines the sandbox. *refuse* ends the host's
	connections, and refuses its lookups, connections and requests until there
	is room; the sandbox's other hosts go on. *throttle* slows data to an even
	pace once three quarters of a limit are used, and refuses lookups,
	connections and requests that do not fit. *finding* only reports.

A size is from 1 byte to 8192 TiB. It may have a fraction and a unit: B, kB, MB,
GB or TB in powers of 1000, or KiB, MiB, GiB or TiB in powers of 1024. Units are
bytes in any letter case, never bits.

## The default budget

The hosts of a sandbox that no byte limit covers share 64 MiB a minute and 8 GiB
a day, throttled. *default_budget* in *egwd.yaml*(5) changes that.

Those of them that are limited to reading also share 4 MiB a minute and 256 MiB
a day, throttled. A host is limited to reading if each endpoint that matches it
has *access: read-only*, or has no *access* and *rules* that allow only GET, HEAD
and OPTIONS. Behind a supervisor this second budget does not apply, since
OpenShell enforces the methods.

Any byte limit that covers a host replaces both defaults for it, even a larger
one or one with *on_exceed: finding*. So give each budget a *bytes_per_day*:
32 MiB a minute alone is 45 GiB a day. *egwd bound* shows the result.

# LIMITS

A file is one document in UTF-8, or in UTF-16 with a byte order mark. It may be
a pipe that is never silent for 30 seconds. It holds at most 4 MiB, 64 levels of
nesting, 100 aliases, 100 %TAG directives and 100,000 keys and values with
aliases expanded; each KiB of a long text counts as another value. Duplicate
keys, merge keys (<<), local tags and NUL characters are errors.

A policy has at most 64 files and 32 budgets. *endpoints*, *ports* and
*allowed_ips* hold 10,000 items each, *include* and *exclude* 256. A host has at
most 253 characters, and a label 63.

# EXAMPLES

```
version: 1
network_policies:
  httpbin:
    endpoints:
      - {host: httpbin.org, port: 443}
      - {host: "*.cdn.example.com", ports: [80, 443]}
network_middlewares:
  egress-watchdog:
    middleware: egress-watchdog
    config:
      budget: {bytes_per_minute: 1MiB, bytes_per_day: 100MiB}
    endpoints:
      include: ["**"]
```

# SEE ALSO

*egwd*(8), *egwd.yaml*(5)
