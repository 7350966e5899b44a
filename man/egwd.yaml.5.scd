egwd.yaml(5)

# NAME

egwd.yaml - the nodes and sandboxes that egwd governs

# DESCRIPTION

_/etc/egwd/egwd.yaml_ says where sandboxes' traffic arrives and which policy
each has. *egwd check* validates it. An unknown key is an error. Relative paths
start at the file's folder. Keys, numbers and lists are read as in
*egwd-policy*(5). TERMS in *egwd*(8) defines the words used here.

# SETTINGS

*state_dir*
	Where state is kept. Default _/var/lib/egwd_.

*socket*
	The control socket, at most 107 bytes. Default _/run/egwd/control.sock_.

*policy_dir*
	The folder of named policies. Default _policies_. See POLICY NAMES.

*deny*
	Up to 10,000 hosts that no sandbox or node may reach, whatever its policy or
	its grants allow. See DENY.

*resolvers*
	Up to 16 addresses of DNS servers, as the sandboxes know them. With none,
	no name can be looked up.

*proxies*
	Up to 16 HTTP proxies, each as _HOST_:_PORT_, through which sandboxes and
	nodes may reach the hosts that they are allowed. Default none. egwd redirects
	nothing, so set *https_proxy* and *http_proxy* in the sandbox. See PROXIES in
	*egwd*(8).

*hosts*
	A map from a name to up to 64 addresses that it has without a lookup. A
	policy must still allow the name.

*budgets*
	Up to 16 budgets that apply on top of every policy's own. Each has the
	keys of *config.budget* in *egwd-policy*(5), and may have *include*
	(default every host) and *exclude*. They are ceilings, which no *egwd grant*
	lifts.

*default_budget*
	The budget for those hosts of a sandbox or node that have no other byte
	limit, whether from its policy, from *budgets* or from its node's *budget*.
	It takes the byte limits, *scope* (default *sandbox*) and *on_exceed*
	(default *throttle*), and replaces the whole default budget of
	*egwd-policy*(5). The smaller one for hosts that are limited to reading
	stays. *none* turns both off, and leaves those hosts unlimited.

*pools*
	A map from a name to a budget that many sandboxes share; see POOLS in
	*egwd*(8). Each has the byte limits, *connections_per_minute* and *on_exceed*
	of *egwd-policy*(5), and may have *include* and *exclude*. A pool does not
	replace its members' default budget. There may be 64, each with a name of up
	to 62 characters.

*etcd*
	Shares the pools with other control nodes; see *egwd-share*(8).

*docker*
	The networks of Docker and Podman that are governed; see *egwd-docker*(8).

*hook*
	*command* is a list of a program and its arguments, 256 at most. It gets
	each quarantine, cut, tripwire and finding as JSON on standard input, with
	no shell, and runs as the notifier's user; see PROCESSES in *egwd*(8).

	*also* lists further events for it: *budget_warning*, *throttle* or both.

	*timeout* is the limit for each try in seconds, 1 to 3600, default 10.

	*retries* is how often a hook that failed is tried again, 0 to 10, default 2.
	The first pause is a second, and each is four times the last, up to five
	minutes.

*cluster*
	Nodes and sandboxes from Kubernetes; see *egwd-cluster*(8).

*flows_per_sandbox*
	Connections that each sandbox may have open, 1 to 1048576. Default 16384.

*queue*
	egwd uses the netfilter queue with this number, 0 to 65534, and the next.
	Its NFLOG group is this number with the bits 0xe600 set. Default 7.

*marks*
	The mark bits that egwd may use: *conntrack*, eight bits in a row, default
	0xff00, and *packet*, one bit, default 0x1000.

*mode*
	*enforce* (default) or *audit*, which reports what it would refuse and lets
	it pass. Quarantines, cuts and the caps on tables still hold, and so do the
	kernel's rules against invalid packets and connections from outside.

*metrics*
	_ADDRESS_:_PORT_, such as 127.0.0.1:9471 or "[::1]:9471", at which to serve
	Prometheus metrics on _/metrics_, with no authentication. Use a port above
	1023. If the port is taken, egwd warns and keeps trying. With 64 clients
	connected, the oldest makes way for a new one. The answer is 503 if the daemon
	does not respond in 5 seconds. Default off.

*wire_factor*
	Behind an OpenShell supervisor, packets may carry this many times a byte
	budget before they are throttled. A node's budget and the default budget are
	not multiplied. 1 to 1000, default 2.

*fleet*
	Watches for many sandboxes sending to one host. Default off.

	A sandbox counts as a writer if, in the last minute, it sent the host more
	than *bytes_per_minute* (required) and more than it received. When the
	number of writers reaches *sandboxes* (default 10), egwd raises a finding.
	With *on_exceed: throttle* it also holds each writer to that rate; the
	default is *finding*.

	*include* and *exclude* choose the hosts. Hosts under one wildcard count as
	one. egwd counts writers once a second, and until then only their own
	budgets limit them.

A reload cannot change *state_dir*, *socket*, *queue* or *marks*.

# NODES

*nodes* maps a name to a machine whose traffic arrives on a link.

*interface*
	The link, by the name that *ip link* shows first. Required. A start or a
	reload is refused if this is an alternative name or a port of a bridge or
	a bond. It is also refused if there is no such interface and the node's or
	its sandboxes' addresses are routed through an ungoverned one, other than
	the default route's. Otherwise a missing interface may appear later, and
	those addresses are closed until it does.

*addresses*
	Up to 16 addresses of the node itself. Default none.

*shared*
	*true* if others use the interface too. Only listed addresses are then
	governed, so *addresses* is required. Several nodes can have one interface
	only if all are shared. Default *false*.

*control_ports*
	Up to 256 ports that it may open on the control node, such as 6443/tcp or
	8472/udp; a bare number is TCP. Default none. With 67/udp, every machine on
	the interface may get and renew a DHCP lease there, even a sandbox in
	quarantine.

*overlay*
	Up to 16 tunnel interfaces from which only replies pass. Required with
	8472/udp. Several nodes may name the same one. What the node sends to a UDP
	control port is dropped if it comes out of a tunnel that is not governed.

*policy*
	What the node itself may reach, given as for a sandbox. Default nothing.

*udp*
	Up to 10,000 items _HOST_:_PORT_ to which the node itself may send UDP. The
	host is a name, a wildcard or an address, with IPv6 in brackets.

*budget*
	*bytes_per_minute*, *bytes_per_hour*, *bytes_per_day*, *bytes_total* and
	*on_exceed*, for the node and all its sandboxes together. Here *deny* cuts
	the node. Default none.

*on_trip*
	What egwd does when the node starts a connection that it was not allowed:
	*cut* (default) or *finding*.

*on_quarantine*
	What egwd does to the node when one of its sandboxes is quarantined: *none*
	(default) or *cut*.

# SANDBOXES

*sandboxes* maps a name to a sandbox.

*node*, *interface*
	Give exactly one of these. *node* is the node that the sandbox runs on, and
	*interface* is a bridge on the control node.

*addresses*
	The 1 to 16 addresses or subnets that it sends from. Required.

	A subnet, such as 192.0.2.64/28 or "2001:db8:1::/64", suits a pool of runners
	or a machine with IPv6 privacy addresses. All its addresses are one sandbox,
	with one set of budgets and bindings and one quarantine. A subnet may hold
	the control node's own address, but none that belongs to a node, another
	sandbox or an exemption. The widest is a /8.

*policy*
	A name or a file, or a list of up to 64 that add up. Required, except in
	audit mode.

*deny*
	Like the top level's, and in addition to it.

*pool*
	The pool that it draws on, besides its own budgets. Default none.

*on_quarantine*
	*none* or *cut*, for a sandbox that has a node. Default: as its node says.

*mode*
	*enforce* or *audit*. Default: as at the top level.

# POLICY NAMES

Wherever egwd takes a policy's file, here or on the command line, it also takes
a name. A name has no slash, and does not end in .yaml, .yml or .json. egwd uses
the first of these that exists:

. A file called just _NAME_, in this file's folder or, for a command, in the
  working directory.
. _NAME_.yaml in *policy_dir*.
. The preset _NAME_, from _share/egwd/policy/presets_.

If *policy_dir* is set and that folder is missing, every name is an error, since
a preset may allow more than the lost file did.

# DENY

An item of *deny* is a name, a pattern, an address or a subnet, with or without
a port. In a pattern, \* stands for part or all of one label, and \*\* for one or
more labels. A \* alone is every name and address.

```
resolvers: [198.51.100.53]
deny:
  - bad.cdn.example.com
  - "**.paste.example.com:443"
  - 203.0.113.64/26
  - "[2001:db8:bad::/48]:22"
  - "*:25"
```

An item with no port also refuses the name's lookup. The list holds for
connections, for a node's *udp* and for requests behind *egwd middleware*, with
the reason code *host_denied*. A reload ends the open connections that it now
denies. In audit mode a denied lookup or connection is only reported. A
supervisor's lifelines are exempt.

A connection that gives no name is refused if the sandbox has a denied name
bound to that address, even if an allowed name shares it. But egwd knows only
the names that the sandbox has looked up and those under *hosts*, and the
targets in their answers. A connection that gives an allowed name is not refused
for a denied target. If a policy allows a server by address or under
another name, deny the address too.

# BRIDGES

A local bridge is governed once *bridges* or a sandbox names it. An unknown
source on it gets no egress. *bridges* maps its name to *exempt*, a list of up
to 10,000 addresses that egwd leaves alone.

Each address of a sandbox on a bridge is tied to the first port that sends from
it, until that port leaves the bridge. The rules drop it from any other port,
and count that in *wrong_port* of table *bridge egwd*. If the port is a veth,
it may then send only IP and ARP, and not from an exempt address. A sandbox's
subnets are not tied. A container's port is known before it sends anything; see
*egwd-docker*(8).

# LIMITS

Names have up to 63 letters, digits, dots, underscores and hyphens, with a
letter or digit first; interfaces have up to 15. No name or address may be used
twice among nodes, sandboxes and exemptions. None of those addresses may be
loopback, link-local, multicast or reserved. An interface is a link, an overlay
or a bridge, never two of them, and never *lo*.

The file holds at most 65,536 sandboxes, 64 MiB, 64 levels of nesting, 1,000,000
aliases, and 2,000,000 keys and values with aliases expanded.

# EXAMPLES

```
resolvers: [198.51.100.53]
hosts: {db.example.internal: [198.51.100.7]}
budgets:
  - {bytes_per_day: 16GiB, scope: sandbox}
pools:
  research: {bytes_per_day: 20GiB, on_exceed: throttle}
hook: {command: [/usr/bin/logger, -t, egwd], timeout: 5}
nodes:
  box1:
    interface: sb0
    addresses: [192.0.2.2]
    control_ports: [6443/tcp, 8472/udp]
    overlay: [flannel.1]
    policy: k3s-node.yaml
    udp: ["*.pool.ntp.org:123"]
bridges:
  cni0: {exempt: [203.0.113.2]}
sandboxes:
  agent-1:
    node: box1
    addresses: [192.0.2.10, "2001:db8:1::10"]
    policy: [httpbin.yaml, packages.yaml]
    pool: research
  local-1:
    interface: cni0
    addresses: [203.0.113.10]
    policy: httpbin.yaml
```

# SEE ALSO

*egwd*(8), *egwd-policy*(5)
