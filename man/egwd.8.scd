egwd(8)

# NAME

egwd - egress watchdog for AI agents

# SYNOPSIS

*egwd* _COMMAND_ [*--config* _FILE_] [_ARGUMENTS_]++
*egwd --help* | *--version*

# DESCRIPTION

*egwd* runs on a machine through which sandboxes send their traffic. It lets
each reach only the hosts in its policy, counts what it sends, and slows or
quarantines one that reaches its budget. The sandboxes' own machine, the node, is not
trusted. *egwd.yaml*(5) describes the nodes and sandboxes, and *egwd-policy*(5)
their policies.

A connection goes through these steps, over IPv4 or IPv6:

. The sandbox looks a name up, at one of the configured resolvers. A name outside
  its policy gets NXDOMAIN and never leaves. The addresses in an answer, at the
  end of any CNAME chain or in HTTPS hints, are bound to the name that was asked,
  for that sandbox, until an hour past their TTL or their last use. A CNAME's
  target is not granted by this.
. The SYN passes if its address is bound to a name that is allowed on that port,
  or the policy grants the address. It loses any data and unusual options.
. The first payload waits until its TLS server name or HTTP Host is known. That
  name must be allowed and bound to that address. Ports 80 and 443 need one;
  elsewhere a stream without one is judged by the binding.
. The rest stays in the kernel, under quotas that the host's budgets allow.

A refusal is a 403 with a JSON reason for HTTP, an access_denied alert for TLS,
and otherwise a reset. Other UDP, QUIC included, gets port-unreachable. An
unknown source gets no answer, and one whose policy has no host gets a reset for
DNS over TCP. Nothing outside may open a connection to a
sandbox; the control node may.

# COMMANDS

*--config* names the configuration; the default is _/etc/egwd/egwd.yaml_.

*run*
	Runs the daemon in the foreground, with events on standard output. SIGHUP
	reloads. SIGTERM stops it and leaves the rules in place.

	A fault in the configuration keeps it from starting. A policy that is faulty,
	missing or unreadable only closes the sandboxes that have it, in audit mode
	too. Nothing leaves a closed sandbox, *status* shows the fault, and its
	spending and any quarantine are kept. Mend the policy and *reload*; until
	then, each *reload* fails. A node that is closed keeps its *control_ports*
	and its sandboxes, and its own refused connections do not trip the tripwire.

*status* [_NAME_] [*--json*]
	Shows sandboxes and nodes. See STATUS.

*top*
	Shows each sandbox's budgets as bars, the fullest first, and the latest
	refusals and alerts, once a second. *j* and *k* scroll, and *q* quits. If
	the output is not a terminal, prints one frame.

*log* [*--follow*] [*--sandbox* _NAME_] [*--decision* *allow*|*deny*] [*--json*]
	Shows the events that the daemon still has: the last 2,048 refusals, 2,048
	other lookups, connections and requests, and 2,048 of the rest. _NAME_ may be
	an alias, or a node with all its sandboxes. *--follow* waits for more, over
	restarts too; events that it was too slow for become *dropped_events*.

*check* [_POLICY_...]
	Validates policies, or with none the configuration. Warns of keys that
	packets cannot enforce, of hosts that fall under the default budget or under
	no limit at all, and of a *deny* that comes before a *throttle*.

*explain --policy* _FILE_... [*--address* _ADDRESS_] _HOST_:_PORT_
	Shows the rule and budgets that apply, or why none does. With an address,
	checks that too. Exits 0 if allowed, 1 if refused.

*bound* [_NAME_ | *--policy* _FILE_...] [*--json*]
	Shows the most that can leave in a minute, an hour and a day, by host and in
	all, and the least time in which 100 GB could leave. It reads the
	configuration, or one policy under the default settings, and needs no daemon
	and no root. With both *--policy* and *--config*, the configuration's
	*budgets* and *default_budget* apply to the policy. See THE BOUND.

*quarantine* _NAME_ [*--reason* _TEXT_]
	Stops all of a sandbox's egress and resets its connections.

*release* _NAME_ [*--keep-spent*] [*--reason* _TEXT_]
	Lifts a quarantine. Unless *--keep-spent* is given it also starts the
	sandbox's budgets afresh, which ends a throttle too.

*cut* _NODE_ [*--reason* _TEXT_]
	Stops everything on the node's link, in both directions.

*restore* _NODE_ [*--keep-spent*] [*--reason* _TEXT_]
	Lifts a cut, and starts the node's own budgets afresh.

These four return once the kernel and the disk agree, log who acted, and also
work while the daemon is down, when their event goes to syslog. If the store is
damaged, full or read-only, *quarantine* and *cut* still take effect in the
kernel, say that they were not saved, and exit 1. The next daemon saves them,
unless a reboot or a flush of the rules comes first.

*report* _NAME_ [*--json*]
	Shows the evidence saved at a quarantine or cut: the cause, the policy, what
	left and to where, recent activity, and what to do next.

*attach* _NAME_ *--node* _NODE_|*--interface* _BRIDGE_ *--address* _ADDRESS_... *--policy* _FILE_...
	Adds a sandbox, which lasts over a restart. The bridge must be in the
	configuration. The policy is copied; a reload does not read it again.

*detach* _NAME_
	Removes an attached sandbox. Its spending and bindings wait a day for it to
	return, at any address; its quarantine waits for a release. The same holds
	for one that is removed from the configuration. Its address is then refused,
	and does not trip the tripwire.

*reload*
	Reads the configuration and policies again, all or nothing. Connections that
	are now forbidden end, and the others go on.

*close*
	Loads the rules if the kernel has none, so that nothing leaves until the
	daemon runs. If the configuration is faulty, it closes what was last
	governed. _egwd-close.service_ runs it before the network comes up.

*teardown*
	Removes the rules, after which everything may leave, and stops
	_egwd-guard.socket_. The daemon must be stopped. Saved state is kept.

*exec*, *learn*, *replay*, *doctor*
	See *egwd-exec*(8).

*middleware*, *cluster*
	See *egwd-middleware*(8) and *egwd-cluster*(8).

# BUDGETS

Every packet that a sandbox sends out counts, with its IP and TCP headers, in one
of two accounts. *egwd-policy*(5) describes the limits.

*payload*
	Segments with payload, retransmissions among them, and DNS queries. TLS and
	HTTP framing is payload, so a budget of 1048576 bytes a minute lets 15 HTTPS
	POSTs of 64 KiB through, not 16. At the limit, *on_exceed* applies.

*overhead*
	All else: handshakes, ACKs, FINs, resets and ICMP. It has each byte limit
	again, but at least 16 KiB, and *bytes_total* counts as a day's. Overhead only
	ever waits. Receiving earns none, since the host may collude. The policy's
	first host pays for the segments of TCP connections to a resolver.

A throttle lets three quarters of a limit go at full speed, and spreads the rest
evenly over the limit's period, so a window does not run dry. A thirty-second of
the limit is kept for lookups and handshakes. The connection that has sent the
least lately goes first, so a small request overtakes an upload. A total has no
period, and is not paced.

Overhead is paced likewise, with half of a limit at full speed. ACKs also get at
most a quarter of an hour's or a day's limit in one minute. Only the latest ACK
of a connection waits, and it stands for the earlier ones. A download therefore
goes on under any budget, but a tiny one slows it.

HTTP/2 and SSH send small messages to keep a download going. egwd takes a packet
under 576 bytes for such *flow_control* if its connection has received over
32 KiB, in packets that average over 256 bytes. These packets are payload, but
they only ever wait, take at most half of a limit, and bring no quarantine
closer. A small budget therefore slows such a download more than a plain one.

Spending belongs to the sandbox and the host. A reload or a restart gives none
back, whatever was edited. After an edit to a wildcard, what was sent under it
counts against each host that may have received it. Spending leaves a window at
most a sixtieth of its length late, plus a second.

# THE BOUND

The bound is the payload and the overhead that the budgets allow, together. In
no span of a minute, an hour or a day does more than that leave, unless an
operator starts the budgets afresh or raises them.

```
$ egwd bound --policy httpbin.yaml
policy: httpbin.yaml
  at most, in         a minute     an hour       a day
  httpbin.org            2 MiB     120 MiB     512 MiB
  in all                 2 MiB     120 MiB     512 MiB
  of which payload       1 MiB      60 MiB     256 MiB
  100 GB would take: at least 186 days
```

Sizes are rounded up, and the time down. A wildcard has one row for all its
hosts. Hosts that share a budget each show the whole of it, so the rows may add
up to more than _in all_. A server that has several allowed names can receive
the sum of their rows.

Root on a node can spend the budgets of all its sandboxes. A node's figure is
therefore the sum of theirs and its own, or its *budget* if that is less. *bound*
knows only the file, so it leaves out the sandboxes that are attached at run
time, a cluster's among them. *status* shows the daily figure of each.

The bound is unlimited, and says why, in audit mode, on a *shared* link, where a
host's only byte budgets have *on_exceed: finding*, and where a host has none
under *default_budget: none*.

With *--json* there are two lists, *sandboxes* and *nodes*. An entry has:

*name*
	The sandbox, the node, or the first policy file.

*bytes_per_minute*, *bytes_per_hour*, *bytes_per_day*
	The bound, or null where it is unlimited; *reason* then says why.

*payload_bytes_per_minute*, *payload_bytes_per_hour*, *payload_bytes_per_day*
	The part of it that is payload.

*seconds_for_100_gb*
	Rounded down to whole minutes. It is 0 if that is less than a minute or the bound is
	unlimited, and null beyond 100,000 years.

*hosts*
	For each *host*, the same six figures and any *reason*.

The bound leaves out what a node sends to its *control_ports*, and a supervisor
to its lifelines. Behind a supervisor, *wire_factor* multiplies the limits; *status*
includes that, and *bound --policy* does not.

A packet counts as the control node's kernel sees it. Where it has joined
segments or fragments, the copies of the header that they get on the way out are not counted.
They carry nothing new, and add about 4% to ordinary traffic. On a physical
link, *ethtool -K* _LINK_ *gro off* makes the count exact.

# STATUS

*egwd status --json* gives *sandboxes* and *nodes*, which are lists, and
*counters*, *refusals* and, while saving fails, *store_fault*. An entry has:

*name*, *alias*, *node*, *interface*, *addresses*, *mode*
	As configured. *attached*, *absent* and *node_cut* are there when true.

*state*
	*active* or *quarantined*; for a node, *connected* or *cut*. While contained:
	*since* (Unix time), *by*, *reason*, and any *reason_code* and *host*.
	Otherwise it is *closed* if the policy could not be read at the start.

*throttled*
	True if a budget made payload, a lookup or a handshake wait in the last 5
	seconds.

*bound*
	Its *bytes_per_day*, or null and a *reason*. A node's is for its own traffic.

*shared*, *missing_label*
	For a node: true if only its addresses are governed, and not its whole
	link; and the label for want of which a cluster's node is closed.

*policy_fault*
	The first error in that policy.

*flows*, *refusals*
	Open connections; and refusals by reason code since the daemon started.

*hosts*
	For each *host*: *bytes_out* and *bytes_in*, as conntrack counted them,
	with headers, and with the packets that a budget then stopped and the ACKs
	that it thinned out (among thousands
	of connections, an open one's may be 5 minutes old); *window_bytes*, the
	payload charged in the last minute, or 0 if no budget covers it;
	*overhead_window_bytes* and *request_window_bytes*, the same for overhead
	and at the request layer;
	*meter*, the name that it is charged under; and *budgets*, each with *name*,
	*limit*, *limit_value*, *used* and *on_exceed*. In audit mode, hosts outside
	the policy have the meter _(unlisted)_, which counts against nothing once the
	policy is enforced.

The counters:

*packet_malformed*, *source_unknown*
	Packets that the daemon refused for that reason.

*invalid_packets*, *odd_tcp_options*, *chatter*, *rate_limited*
	Packets that the rules dropped: invalid to conntrack or a fragment of under
	1,200 bytes that is not the last, with TCP options other
	than timestamps and SACK, broadcast or multicast, or beyond a sender's share
	of a queue. They start again when the rules are loaded.

*queue_overflows*, *queue_drops*
	Times that a queue's socket overflowed, and packets lost to a full queue.

*conntrack_count*, *conntrack_max*, *conntrack_drops*, *conntrack_overflows*
	How full conntrack is, what it lost by being full, and times that its events
	came too fast to read.

*events_dropped*, *events_suppressed*
	Events that found no room, and refusals that came too fast to log.

*rules_restored*, *store_errors*
	Times that the rules were put back, and commits that failed.

# EVENTS

Each is a line of JSON with *ts* (Unix time) and *event*, and where they apply
*sandbox*, *node*, *host*, *source*, *source_port*, *address*, *port*,
*protocol*, *decision* (*allow* or *deny*), *reason_code* and *reason*. With
*audit* true, a denial was only reported. Some denials have a *hint* at the
remedy. Payloads and URL queries are never logged.

*ready*
	The daemon is enforcing, has taken over the open connections, and takes
	commands. Where those are many, it rules on new ones before this.

*dns*
	A query, with its numeric *type*.

*flow*, *flow_end*
	A connection was admitted or refused; *ech* is true if its hello had that
	extension, and *nameless* if its stream gave no name to judge it by. Its end
	has *bytes_out* and *bytes_in*.

*request*
	A ruling of the request layer, with *method*, *path*, *request_bytes* and
	*window_bytes*.

*budget_warning*, *throttle*, *finding*
	A limit is 80% used; is making traffic wait; or is exceeded. They have
	*budget*, *limit*, *limit_value* and *used*, and come at most once a minute
	for a meter; a warning about a longer limit comes once an hour. *type* is
	*egress_budget*, or *fleet* with a count of *sandboxes*. *account* is
	*flow_control* or *overhead* if the limit is theirs. Thinning ACKs raises no
	event. *withheld* is what else holds traffic back: credit that was lost (see
	FAULTS), or spending that an edit may have moved to this host.
	*backstop* marks packets behind an OpenShell supervisor.

*quarantine*, *release*, *cut*, *restore*, *attach*, *detach*
	With *by*: an operator, *budget* or *tripwire*.

*tripwire*
	A node, or an unknown source on its *interface*, started a flow that it was
	not granted.

*reload*
	With a *decision*, and the faults as *reason*.

*rules_restored*
	Another program changed or removed egwd's tables; *took_ms* to put them back.

*store_failed*, *store_recovered*
	With a *reason*.

*hook_failed*
	The *command* did not take an *alert*, with the *reason* of the last try.

*dropped_events*
	The reader fell 4 MiB behind, and *count* events were lost.

# REASON CODES

*host_not_allowed*
	The policy does not list the name.

*port_not_allowed*
	It does, but not on this port.

*address_not_allowed*
	The name may not have this address.

*address_not_resolved*
	No lookup was seen that ties an allowed name to the address.

*control_node_not_allowed*
	This port of the control node was not granted.

*name_missing*
	The port needs a server name or Host.

*name_timeout*
	The name did not arrive in 5 seconds.

*name_malformed*
	The hello or head is malformed or ambiguous.

*stream_conflict*
	Two segments disagree about the same bytes.

*protocol_not_allowed*
	Neither TCP nor DNS.

*resolver_not_allowed*
	DNS to another server.

*query_malformed*
	A query holds more or less than one question.

*answer_unexpected*
	An answer matches no query.

*packet_malformed*
	Includes IP options and IPv6 extension headers.

*source_unknown*
	Nobody has this address on this interface.

*flow_unknown*
	The start of the connection was not seen.

*limit_reached*
	See LIMITS.

*egress_budget_exceeded*
	A budget is spent.

*sandbox_quarantined*
	The sandbox is quarantined.

*node_cut*
	Its node is cut off.

*credential_probe*
	The node used its Kubernetes credential to pry. See *egwd-cluster*(8).

*policy_faulty*
	The policy could not be read, so the sandbox or node is closed.

*parser_failed*
	The parser crashed, was late or gave an impossible answer, on these bytes or
	just before them. See PROCESSES.

# FAULTS

While the daemon is stopped, dead or overloaded, no new connection leaves. Open
ones go on until their quota of payload or of overhead runs out, and a restart
takes them over. Connections that were opened before egwd governed them are
reset, and so, after a crash, are those that had sent nothing yet or were under
50 ms old.

After *nft flush ruleset*, table *egwd_guard* drops governed traffic until the
daemon has put its rules back. The guard lives as long as the daemon. Under
systemd, _egwd-guard.socket_ keeps it from the service's first start until
*egwd teardown*, also while the service is stopped. *systemctl stop egwd* warns
that this socket can activate the service, but nothing sends to it.

A link is closed when it is renamed or put into a bridge or a bond. So is a VLAN
or a macvlan on top of it, unless that is governed too. The kernel does this by
itself, and counts the packets in its counter *wrong_interface*. It holds for every source
on a link that was up while egwd last ran or closed. On other links, and on
shared ones, it holds for the configured addresses. To open a renamed link,
rename it back, or put its new name in the configuration and reload.

An address that a detach, a reload or a restart took from a sandbox or a node is
refused as an unknown source, but does not trip the tripwire. egwd remembers up
to 65,536 of them, each until it has tried nothing for a day. On a shared
interface such an address is no longer governed.

Quarantines and cuts are saved before a command returns, and the rest within a
second. If the kernel's counters are lost, by a flush or a reboot, open quotas
count as used. If the daemon died as well, as in a power cut, egwd cannot know
what was open, and a reserve of each limit counts as used:

[[ *Limit*
:[ *If the sandbox was sending*
:[ *If it was idle*
|  a minute's
:  a half
:  a thirty-second
|  a longer one
:  a sixteenth, or if more, an eighth up to 256 KiB
:  a 1,024th

The first reserve is at least 64 KiB, or the whole of a smaller limit. The second
is at least 4 KiB, or 1 KiB of a total, but no more than a sixteenth; a total has
it back after a day. Such credit delays traffic, even lookups, but never causes a
quarantine; *egwd release* returns it. Budgets follow the boot clock: setting the time
refills nothing, and neither does time spent switched off.

With a full disk the daemon goes on, and traffic waits once that same reserve is
unsaved. It does not start if its store is unwritable, damaged or from a newer
version, and the rules stay closed. The store holds a digest of its rows, so an
edit by another program counts as damage. The daemon converts a store in an
earlier format when it starts, after which the earlier egwd cannot open it.

If the store or its folder is removed, replaced or changed while the daemon
runs, the daemon writes the store again within about a second. Evidence is lost
only if the file itself was overwritten. A file that had taken the store's place
is kept as _state.db.replaced_. To restore a backup, stop the daemon first.
Under _egwd.service_ the daemon may not make the folder again. It then reports
*store_failed*, and a restart keeps only the quarantines and cuts that are in
the kernel.

The daemon also puts back a control socket that was removed. If the sockets'
folder is gone and only systemd can make it, the daemon exits to be restarted.

# PROCESSES

*egwd run*, *egwd middleware* and *egwd cluster* each execute a program in
_libexec/egwd_, and keep their process ID. In a build folder those programs are
beside *egwd*.

The daemon, *egwd-daemon*, keeps only CAP_NET_ADMIN and CAP_NET_RAW, however it
was started. Started by root, it becomes the user *egwd* if *state_dir* belongs
to that user. Otherwise it stays root and still owns root's files, so prefer
_egwd.service_. If it could not then reach its own files, as in a private home,
it also keeps the capabilities to read or to write any file, and warns. It
decides that at the start, so a reload cannot add a policy that only those
capabilities would reach.

The notifier, *egwd-notify*, runs hooks and serves metrics. It has no
capabilities, and can ask the daemon for nothing but the metrics. It goes on
after the daemon has stopped, until its hooks have finished, and then reports
failures on its standard error. A notifier that crashes is replaced.

- Under _egwd.service_, the daemon connects to the socket that EGWD_NOTIFIER
  names, and systemd starts a notifier as the user *egwd-notify*.
- Started by root, the daemon starts the notifier as *egwd-notify*, or as
  *nobody* if there is no such user. Hooks then write to the daemon's standard
  error. If both of the notifier's processes are killed, restart the daemon.
- Started by another user, the daemon can give the notifier only its own user.
  A hook can then release a quarantine and write the store.

With the daemon down, *quarantine* and *cut* start a notifier as the daemon
would, and wait for the hook.

# RULES

egwd's tables are *egwd* in the families inet, arp and netdev, and *egwd_links* in
netdev and bridge. Those whose names end in *guard* survive a flush. Any change
to these tables is undone at once. Do not save them in _/etc/nftables.conf_.

The sets *quarantined4*, *quarantined6*, *cut_links*, *cut4* and *cut6* name whom
they hold. Counters and quotas are called *meter7/*_SANDBOX_/_HOST_, *lease7/*...,
*flow_control7/*... and *overhead7/*..., with the meter's number and an underscore
for a wildcard. egwd notices *nft reset counters* and *nft reset quotas*, and
open quotas then count as used.

Another table's flowtable does not take the connections that egwd admits. The
guard's *ct expectation* sees to that; it matches no packet.

With nft 1.0.6, *nft --json list ruleset* misprints any table that has the owner
flag, as the guard does. List *table inet egwd* instead.

egwd needs Linux 6.1 or later with nf_tables (inet, arp, bridge, netdev with
egress; ct, fib, limit, quota, reject), nfnetlink_queue, nf_conntrack_netlink, and either
nft_queue or nft_compat with xt_NFQUEUE. A bridge needs br_netfilter. It uses the
default conntrack zone, and turns conntrack accounting on. It does not set up
forwarding or NAT.

# LIMITS

Each sandbox has these shares. Beyond one, it alone is refused.

- Connections: *flows_per_sandbox*; the one closed longest ago makes way.
- DNS connections: 64, with 16 KiB of queries each and 512 bytes in a query.
- Bytes before the name: 16 KiB in 16 pieces, and in practice the client's first
  window, about 14 kB; 8 MiB over all connections.
- Packets held for a name: 64 for a connection, 256 in all, for 5 seconds.
- Packets held for a budget: a quarter as many as are left of the 16,384 that all
  sandboxes share. A connection's first 48 may take as many places again.
- Packets to the daemon: 40,000 a second for an address; 1,000 for an interface's unknown sources.
- Bindings: 8,192, 128 for an address, 256 from an answer; the least used goes.
- Recent queries: 4,096; the oldest goes.
- Metered hosts: 4,096 (2,048 at the request layer). 124 may have connections
  open at once; more may if they have only the pooled budgets of one of those.
- Hosts in status: 1,024 with their address; the rest under their wildcard.
- Refusal events: 100 a second after a burst of 200.

The control socket serves 64 clients at a time, and others wait their turn. It
takes requests of 8 MiB and reasons of 1,024 bytes. It hangs up after 10 idle
seconds, or after one while others wait. The store
keeps the last 8 pieces of evidence for a name, and 1,000 in all.

# FILES

_/etc/egwd/egwd.yaml_
	The configuration.

_/var/lib/egwd/state.db_
	State and evidence, in SQLite.

_/run/egwd/control.sock_
	Admits root and the daemon's own user and group. _middleware.sock_ and
	_cluster.sock_ beside it also admit those services' users, and cannot
	release or restore.

# EXIT STATUS

0 on success, 1 for a negative answer or a failure, 2 for bad usage or input.

# EXAMPLES

Check a change, apply it, and look at one sandbox:

```
egwd check && egwd reload && egwd status agent-1
```

# SEE ALSO

*egwd.yaml*(5), *egwd-policy*(5), *egwd-exec*(8), *egwd-middleware*(8),
*egwd-cluster*(8), *nft*(8)

# CAVEATS

Packets do not show anything inside TLS (paths, methods, domain fronting, the
real name behind Encrypted Client Hello), a second name later in an admitted
connection, which program sent them, or which of its own sandboxes a compromised
node is speaking for. The bound covers all of these. It does not cover what the
timing of packets tells a colluding host.
