egwd(8)

# NAME

egwd - egress watchdog for AI agents

# SYNOPSIS

*egwd* _COMMAND_ [*--config* _FILE_] [_ARGUMENTS_]++
*egwd --help* | *--version*

# DESCRIPTION

*egwd* runs on a machine through which sandboxes send their traffic. It lets
each sandbox reach only the hosts in its policy, and counts what the sandbox
sends. When a sandbox reaches its budget, egwd slows or quarantines it.
*egwd.yaml*(5) describes the nodes and sandboxes, and *egwd-policy*(5) their
policies.

A connection goes through these steps, over IPv4 or IPv6:

. The sandbox looks a name up, at one of the configured resolvers. A name outside
  its policy gets NXDOMAIN and never leaves. egwd binds the addresses in the
  answer to the name that was asked, for that sandbox alone; see LOOKUPS.
. The SYN passes if its address is bound to a name that is allowed on that port,
  or the policy allows the address. egwd strips any data and unusual options from it.
. The first payload waits until its TLS server name or HTTP Host is known. That
  name must be allowed and bound to that address. Ports 80 and 443 need a name.
  On other ports, a stream with no name is judged by its address's binding.
. The kernel forwards the rest, under quotas that the host's budgets allow.

When egwd refuses a connection, an HTTP client gets a 403 with the reason in
JSON, a TLS client gets an access_denied alert, and any other gets a reset. UDP
other than DNS, QUIC included, gets port-unreachable. An unknown source gets no
answer. A sandbox whose policy has no host gets a reset for DNS over TCP. The
control node may open a connection to a sandbox, but nothing else outside may.

# TERMS

These words appear in the configuration, in commands and in events.

*sandbox*
	Where one agent runs. egwd knows it by its addresses.

*node*, *link*
	A machine that holds sandboxes, and the interface on which its traffic
	arrives. egwd does not trust a node.

*control node*
	The machine that runs egwd.

*governed*
	Subject to egwd's rules. An *unknown source* is an address on a governed
	interface that belongs to no sandbox or node.

*flow*
	A connection.

*binding*
	egwd's record that a sandbox looked up a name and got an address, or another
	name.

*budget*
	Limits on what a sandbox may send to some hosts. A *meter* holds the count
	for one host or wildcard.

*ceiling*
	A budget of the operator's that holds whatever a policy or a grant says: one
	under *budgets*, a node's *budget*, a pool, or *fleet*.

*pool*, *member*
	One budget for many sandboxes, and each of those sandboxes.

*grant*
	An operator's exception for one sandbox and one host, which ends by itself.

*lease*
	The part of a budget that the kernel may spend without asking the daemon. It
	is an nftables quota.

*bound*
	The most that can leave under all the budgets together.

*throttle*
	To slow traffic so that it stays within a budget.

*finding*
	A report that a limit was exceeded, or that traffic is unusual. It stops
	nothing by itself.

*quarantine*, *release*
	To stop all that a sandbox sends, and to lift that.

*cut*, *restore*
	To stop all traffic on a node's link, and to lift that. A sandbox or node
	that is quarantined or cut is *contained*.

*closed*
	Letting nothing new out, because the daemon is down or something is faulty,
	such as a policy that cannot be read.

*tripwire*
	The check that trips when a node itself starts a connection that it was not
	allowed. By default it cuts the node.

*guard*
	The nftables table that survives a flush of the ruleset, and drops governed
	traffic while egwd's other rules are missing.

*fleet*
	All the sandboxes together, watched for many of them sending to one host.

*supervisor*, *lifeline*
	OpenShell's proxy in front of one sandbox, and a host that the supervisor
	must always reach, such as OpenShell's gateway.

*request layer*, *backstop*
	*egwd-middleware*(8), which counts the HTTP requests that a supervisor shows
	it, and the budget on that supervisor's packets, which catches the rest.

# COMMANDS

*--config* names the configuration; the default is _/etc/egwd/egwd.yaml_. A
policy is given as a file or by name; see POLICY NAMES in *egwd.yaml*(5).

*run*
	Runs the daemon in the foreground, with events on standard output. SIGHUP
	reloads. SIGTERM stops it and leaves the rules in place.

	A fault in the configuration keeps it from starting. A policy that is
	faulty, missing or unreadable only closes the sandboxes that have it, in
	audit mode too. Nothing leaves a closed sandbox, *status* shows the fault,
	and its spending and any quarantine are kept. Each *reload* fails until you
	mend the policy. A node that is closed keeps its *control_ports* and its
	sandboxes, and its own refused connections do not trip the tripwire.

*status* [_NAME_] [*--json*]
	Shows sandboxes and nodes. See STATUS.

*top*
	Shows each sandbox's budgets as bars, the fullest first, and the latest
	refusals and alerts, once a second. *j* and *k* scroll, and *q* quits. Tab
	selects a pending refusal, and *g* grants it for an hour. If the output is not
	a terminal, prints one frame.

*log* [*--follow*] [*--since* _TIME_] [*--sandbox* _NAME_] [*--host* _HOST_] [*--decision* *allow*|*deny*] [*--json*]
	Shows events, oldest first: those saved in the last day, or within _TIME_
	such as *30m* or *7d*. _NAME_ may be a sandbox, its alias, or a node with all
	its sandboxes. _HOST_ may be a name, an address or a wildcard. It needs no
	daemon. See HISTORY.

	The daemon also keeps its latest events in memory: 2,048 each of refusals, of
	other traffic, and of everything else. Without *--since*, *log* shows those
	whatever their age. A user who cannot read the history sees only those.

	*--follow* begins with the latest events, unless *--since* is given. It then
	waits for more, even across a restart. If it falls behind, it prints
	*dropped_events* with the number that it missed.

*usage* [_NAME_] [*--since* _TIME_] [*--host* _HOST_] [*--json*]
	Shows bytes sent and received, connections and refusals, for the last day or
	for _TIME_. It lists each sandbox, or with _NAME_ each host of that sandbox.
	*--host* picks one of those hosts. On a terminal it adds a chart of the bytes
	sent. It needs no daemon, but it must be able to read *state_dir*. See
	HISTORY.

	The JSON has *sandboxes*, each with a *name* and, for _NAME_, with *hosts*.
	It also has a *series*, with an entry for each step that had traffic. Each of
	these has *bytes_out*, *bytes_in*, *connections* and *refusals*. A step
	begins at its *time*, in Unix time, and lasts *step_seconds*. *since* is the
	start of the first step that the answer covers.

	With no _NAME_ and a running daemon, it also shows how much of each pool is
	used now. The JSON then has *pools*, as under POOLS.

*check* [*--strict*] [_POLICY_...]
	Validates the policies, or the configuration if you name none. Warns of keys
	that packets cannot enforce, of hosts that fall under the default budget or
	under no limit at all, of hosts that the *deny* list overrides, and of an
	*on_exceed: deny* that comes before a *throttle*.

	With *--strict*, a warning about the file's own content exits 2: an unknown
	key, a budget that covers nothing, or a wildcard that is open to anyone, for
	example. The warnings about what packets cannot enforce, and the lists of
	hosts, do not.

*explain* *--policy* _POLICY_...|*--sandbox* _NAME_ [*--address* _ADDRESS_] _HOST_:_PORT_
	Shows the rule and budgets that apply, or why none does. With an address,
	checks that too. Exits 0 if allowed, 1 if refused. With *--sandbox* or
	*--config*, the configuration's *deny* and budgets apply, as the file has
	them now. For an attached sandbox, *explain* asks the daemon for the policy.

*bound* [_NAME_ | *--policy* _FILE_...] [*--json*]
	Shows the most that can leave in a minute, an hour and a day, by host and in
	all, and the least time in which 100 GB could leave. It reads the
	configuration, or one policy under the default settings, and needs no daemon
	and no root. With both *--policy* and *--config*, the configuration's
	*budgets* and *default_budget* apply to the policy. If it can reach a running
	daemon, it adds that daemon's grants. See THE BOUND.

*pending* [_NAME_] [*--json*]
	Shows what was refused and could be granted, with the command that would grant
	it. See GRANTS.

*grant* _NAME_ _HOST_[:_PORT_] [*--for* _TIME_] [*--bytes* _SIZE_] [*--reason* _TEXT_]
	Allows the host, or with *--bytes* lets that much more go to it. _TIME_ is a
	number with *s*, *m*, *h* or *d*. It is 1h by default, and at most 30d.

*revoke* _NAME_ _HOST_[:_PORT_] [*--reason* _TEXT_]
	Ends all the sandbox's grants for the host, or those for that port. Exits 1
	if there are none.

*quarantine* _NAME_ [*--reason* _TEXT_]
	Stops all of a sandbox's egress and resets its connections.

*release* _NAME_ [*--keep-spent*] [*--reason* _TEXT_]
	Lifts a quarantine. Unless *--keep-spent* is given it also starts the
	sandbox's budgets afresh, which ends a throttle too.

*quarantine* *--pool* _NAME_, *release* *--pool* _NAME_ [*--reason* _TEXT_]
	The same for all the members of a pool. See POOLS.

*cut* _NODE_ [*--reason* _TEXT_]
	Stops everything on the node's link, in both directions.

*restore* _NODE_ [*--keep-spent*] [*--reason* _TEXT_]
	Lifts a cut, and starts the node's own budgets afresh.

These commands log who acted, and return once the change is in the kernel and on
the disk. Except with *--pool*, they also work while the daemon is down, provided
that _egwd.yaml_ is valid. Their event then goes to syslog. If the store is damaged,
full or read-only, *quarantine* and *cut* still take effect in the kernel, say
that they were not saved, and exit 1. The next daemon saves them, unless a
reboot or a flush of the rules comes first.

*report* _NAME_ [*--json*]
	Shows the evidence saved at a quarantine or cut: the cause, the policy, what
	left and to where, recent activity, and what to do next.

*attach* _NAME_ *--node* _NODE_|*--interface* _BRIDGE_ *--address* _ADDRESS_... *--policy* _POLICY_... [*--pool* _NAME_] [*--deny* _HOST_]...
	Adds a sandbox, which lasts over a restart. The bridge must be in the
	configuration. An _ADDRESS_ may be a subnet, and *--deny* is the sandbox's
	*deny* list; see *egwd.yaml*(5). In audit mode *--policy* may be left out.

	The daemon stores the policy, and reads its files again at each reload and
	start. So keep them where the daemon can read them and the sandbox cannot
	write, such as in *policy_dir*. A policy that came through a pipe, or as
	*--policy /dev/stdin*, is never read again.

*attach* _NAME_ *--replace* *--policy* _POLICY_...
	Swaps an attached sandbox's policy in one step. Connections that are now
	forbidden end, the others go on, and no spending is given back. Its grants
	stay until they end or you revoke them. Its place,
	addresses, pool and *deny* list stay unless you give new ones; *--deny ''* empties
	the list. After an error, the old policy stays. If you give a place and
	addresses, a sandbox that is not attached yet is added. *egwd-exec*(8) says
	what this does to an exec.

*detach* _NAME_
	Removes an attached sandbox. egwd keeps its spending and bindings for a day,
	in case it returns at any address, and keeps its quarantine until a release.
	If it returns, the grants that have not expired apply again.
	The same holds for a sandbox that is removed from the configuration. FAULTS
	says what becomes of its address.

*reload*
	Reads the configuration and policies again, all or nothing. Connections that
	are now forbidden end, and the others go on. Once all the files are found
	sound, the sandboxes change over a few at a time, and *reload* returns when
	the last has. An *attach* or a *detach* waits for that. It also waits while
	egwd ends the connections of a new quarantine or cut, or of a detached sandbox.

	That includes the policies of attached sandboxes, and a fault in one fails
	the reload. If such a file has gone, cannot be read, or has passed to another
	user than root, that sandbox keeps the file's last text. Everything else takes
	effect, and *reload* names the sandbox and exits 1.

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

*share*
	See *egwd-share*(8).

*docker* [*setup*]
	See *egwd-docker*(8).

# BUDGETS

Every packet that a sandbox sends out counts, with its IP and TCP headers, in one
of two accounts. *egwd-policy*(5) describes the limits.

*payload*
	Segments with payload, retransmissions among them, and DNS queries. TLS and
	HTTP framing is payload, so a budget of 1048576 bytes a minute lets 15 HTTPS
	POSTs of 64 KiB through, not 16. At the limit, *on_exceed* applies.

*overhead*
	Everything else: handshakes, ACKs, FINs, resets and ICMP. For each byte
	limit, overhead has a separate limit of the same size, but at least 16 KiB.
	Here *bytes_total* counts as a daily limit. Overhead that reaches its limit
	waits, and never causes a quarantine. Receiving data does not raise the
	limit, since the host may collude. The segments of TCP connections to a
	resolver are charged to the policy's first host.

A throttle lets three quarters of a limit go at full speed, and spreads the rest
evenly over the limit's period, so traffic never stops altogether. A
thirty-second of the limit is kept for lookups and handshakes. The connection
that has sent the least lately goes first, so a small request overtakes an
upload. A total has no period, and is not paced.

Overhead is slowed in the same way, but only half of a limit goes at full speed.
ACKs also get at most a quarter of an hour's or a day's limit in one minute.
Only the latest ACK of a connection waits, and it stands for the earlier ones. A
download therefore goes on under any budget, but a tiny one slows it.

HTTP/2 and SSH send small messages to keep a download going. egwd takes a packet
under 576 bytes for such *flow_control* if its connection has received over 32
KiB, in packets that average over 256 bytes. These packets count as payload, but
may take at most half of a limit. Beyond that they wait, and they never bring
the sandbox closer to a quarantine. A small budget therefore slows such a
download more than a plain one.

Spending belongs to the sandbox and the host. A reload or a restart gives none
back, whatever was edited. After an edit to a wildcard, what was sent under it
counts against each host that may have received it. Old spending stops counting
slightly late, by at most a sixtieth of the limit's period plus a second.

# POOLS

A pool is a budget under *pools* in _egwd.yaml_. Its members draw on it besides
their own budgets, and it has a payload and an overhead account like any other.
A sandbox joins with the key *pool* or with *attach --pool*. Nothing that happens
to a member gives spending back to the pool, be it a release, a removal or a
grant. With *egwd-share*(8), a pool covers several control nodes.

Each member must leave a thirty-second of what it has itself used for the
others. So the greediest stops first, and one that has sent little still finds
room. A member that is alone gets about 97% of the pool.

When a pool with *on_exceed: deny* is used up, egwd quarantines each member that
has used at least half as much as the heaviest one. It throttles the rest.

*quarantine --pool* quarantines every member, and each one that joins later,
with the reason code *pool_quarantined*. A member cannot be released while that
lasts. *release --pool* lifts only those quarantines, and starts no budget
afresh. For a shared pool, both commands wait up to three seconds for every
control node to confirm. They name those that have not, and then exit 1. The
order stands, and such a node obeys it when it next reaches etcd. A control node
that cannot reach etcd can quarantine a pool, but not release it.

*status*, *top*, *usage* and *bound* show each pool, and each control node's
part in it. In JSON, an entry of *pools* has:

*name*, *state*, *members*
	The state is *active*, or *quarantined* with *by* and *reason*. *members* is
	their number on this control node.

*budgets*
	As for a host under STATUS. *used* is for all control nodes together.

*fault*
	Why this control node gets no more credit.

*control_nodes*
	Only for a shared pool. Each has *name*, *id*, *credit* in bytes, and *used*
	and *limits* as maps by limit. *confirmed* says whether it has obeyed the last
	order. This node has *self*, and one that has vanished has *silent_seconds*.

*limits_differ*
	True if the control nodes disagree about a limit.

# GRANTS

A grant is for one sandbox or node, and for one name or address. It takes effect
at once, and is on the disk when the command returns. It lasts over a reload, a
restart and a reboot, and the time that the machine is off counts. When it
expires or is revoked, the connections that only it allowed are reset. *grant*
and *revoke* need the running daemon, and only its control socket serves them.

A grant opens TCP only. With no _PORT_ it opens every port except 53 and the
Kubernetes control ports. A sandbox may control where a name leads, so a granted
name never reaches the control node, and reaches an internal address only if
you give the port. Granting the same host and port again sets a new time.

A granted host is under the budgets that select it, or else under the default
budget. egwd refuses a grant that would make a finite bound unlimited, which can
happen under *default_budget: none*.

No grant overrides *deny*, a ceiling, a quarantine or a cut, and none opens a
closed sandbox. Behind a supervisor, OpenShell's own policy must allow the host
too.

With *--bytes*, the host's payload is taken from the grant until that is used
up. It then goes back to its budgets, on the same connections. The byte limits
of the policy and of the default budget neither slow those bytes nor count them
afterwards, so a throttle ends at once. Ceilings count them as usual. Limits on
connections, requests and overhead still apply. Payload includes headers, so
grant about a tenth more than the size of a file.

*--bytes* also allows the host, but only if the policy does not. Several grants
of bytes add up. At the request layer, a grant pays for each body that fits
whole in what is left, and *wire_factor* multiplies it for the packets. After a
power cut a grant loses a reserve, as a *bytes_total* does; see FAULTS.

*pending* lists refused lookups of an address, refused TCP connections, and
hosts for which a budget other than a ceiling refused or quarantined. It leaves
out what *deny* has, what is allowed by now, and what audit mode only reported.
The sandbox chose these names, so read each before you grant it. An entry lasts
for a day after its last refusal, or until the daemon stops.

With *--json* it gives the list *pending*. An entry has:

*sandbox*, *alias*, *host*
	There is one entry for each sandbox and host.

*lookups*, *connections*, *count*
	How many were refused, and their sum.

*first*, *last*
	The Unix times of the first and the last refusal.

*reason_code*, *port*, *address*
	Of the latest connection. If there were only lookups, there is no port.

*bytes*
	If a budget refused it, that budget's limit. The command grants as much again.

*command*
	The command that would grant it, quoted for a shell.

# THE BOUND

The bound is the payload and the overhead that the budgets allow, together. No
more than that leaves in any minute, hour or day, unless an operator starts the
budgets afresh, raises them or gives a grant.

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
lists only what the file has, so it leaves out the sandboxes that are attached at
run time, a cluster's among them. Given the name of such a sandbox, it asks the
daemon. *status* shows the daily figure of each.

While a grant lasts, its host has a row. Its bytes are added to each figure, as
far as the ceilings have room.

The bound is unlimited, and says why, in audit mode, on a *shared* link, where a
host's only byte budgets have *on_exceed: finding*, and where a host has none
under *default_budget: none*.

A pool's figure is for all its members together, on all control nodes, to the
hosts that it covers.

With *--json* there are the lists *sandboxes*, *nodes* and *pools*. A pool has no
*hosts*, but has its *control_nodes* if the daemon runs. An entry has:

*name*
	The sandbox, the node, the pool, or the first policy file.

*bytes_per_minute*, *bytes_per_hour*, *bytes_per_day*
	The bound, or null where it is unlimited; *reason* then says why.

*payload_bytes_per_minute*, *payload_bytes_per_hour*, *payload_bytes_per_day*
	The part of it that is payload.

*seconds_for_100_gb*
	Rounded down to whole minutes. It is 0 if that is less than a minute or the bound is
	unlimited, and null beyond 100,000 years.

*hosts*
	For each *host*, the same six figures and any *reason*.

*grants*
	If it has any, as under STATUS.

The bound leaves out what a node sends to its *control_ports*, and a supervisor
to its lifelines. Behind a supervisor, *wire_factor* multiplies the limits; *status*
includes that, and *bound --policy* does not.

egwd counts a packet as the control node's kernel sees it. That kernel may hold
many segments or fragments as one packet, and split it on the way out. Each
piece then gets a copy of the headers, and egwd does not count the copies. They
add about 4% to ordinary traffic.

Root on a node can ask for segments as small as 8 bytes. The repeated headers
then make the bytes on the wire several times the bound; six times was measured
on a virtual link. They carry no further data. On a physical link, *ethtool -K*
_LINK_ *gro off* makes the count exact.

# HISTORY

The daemon records what each sandbox does with each host in _history.db_, in
*state_dir*. It keeps the counts by the minute for a day, and by the hour for 90
days. It keeps events for 90 days.

Bytes are those of TCP connections, with their headers, so they are more than
the payload that a budget counts. For a sandbox that only the request layer
knows, they are those of its requests. Refusals include lookups, and in audit
mode what would have been refused. A node's figures are for its own traffic.

The daemon reads an open connection's counters twice a minute and as each minute
ends. With more than 4,096 connections it reads them every five minutes, and
spreads the bytes evenly over that time. The history lacks what an open
connection sends while the daemon is down and for a second afterwards, and after
a crash the counts that were not yet saved. Budgets lose none of that.

The file takes at most 1 GiB. When it is full, the oldest counts of all
sandboxes go first, and *usage* shows how far back its answer reaches. These
limits keep one sandbox to a few percent of the file:

- In a day, a sandbox may add 128 hosts, and after those 32 entries of its
  policy, under which further hosts are counted. It may also add 32 hosts that
  it was only refused. The rest is counted as *(other)*.
- The file keeps a sandbox's last 4,096 events of each of three kinds: refusals,
  other traffic, and everything else. Over all sandboxes it keeps 200,000 of
  each of the first two kinds, and 100,000 of the third.
- Of each of the first two kinds, the daemon saves 100 events a second for a
  sandbox, after a burst of 2,500. *log* says when some were left out. The
  daemon's standard output still has them.

No verdict depends on the history. If it cannot be written, the daemon reports
*history_failed* and goes on, and what happens meanwhile is not saved. It stops
writing when the disk has less than 256 MiB free, or on a small disk an eighth,
so that the store keeps its room. It moves a damaged file to
_history.db.damaged_ and begins a new one. You may remove either file at any
time.

# DETECTORS

Three detectors look for traffic that is allowed but unusual. Each raises a
*finding* of its own *type*, which goes to the hook and stops nothing. They have
no settings of their own.

Each sandbox has a baseline of the hosts that it uses and how much it sends
them. So has each policy, for all the sandboxes that have the same policy text.
A baseline is learning until it has been in use for a day, and has seen traffic
in 60 different minutes. While a sandbox's baseline is learning, its policy's
stands in, so short-lived sandboxes are watched from their first connection. If
both are learning, nothing is reported.

*new_host*
	The sandbox used a host that its baseline does not have. A host is not
	reported once three sandboxes with that policy have used it. A sandbox
	raises at most 10 of these findings an hour, after a burst of 10.

	Some services use a new name for every job. So after eight names under one
	wildcard, egwd treats them all as one host. Names that the policy does not
	list, as in audit mode, are grouped by their parent domain in the same way.

*high_rate*
	Within ten minutes by the clock, the sandbox sent a host *sent_bytes*, which
	is far more than *usual_bytes*. That is the most in such a period on earlier
	days, and it fades by a sixteenth with each day of use. The limit is 20 times
	the usual, or four times the usual plus 256 MiB if that is less, and never
	under 64 MiB. A sixteenth of what was received is first taken off, for ACKs.
	The finding comes at most once an hour for a sandbox and host.

*fleet_new_host*
	Within an hour, ten *sandboxes* began to use a host that was new to them, and
	rare under their policies. *fleet* in *egwd.yaml*(5) can change that number,
	and can also limit a host that is not new.

A detector knows only what it has seen. It reports the first honest use of a
rare host, and it learns as usual whatever happened on an earlier day. Budgets
are what limit a sandbox.

Baselines are saved in the history every five minutes and at a stop. egwd keeps
65,536 of them, each with 256 hosts, and forgets the least used first.

# STATUS

*egwd status --json* gives *sandboxes* and *nodes*, which are lists, and
*counters*, *refusals*, any *pools* or *docker* and, while saving fails, *store_fault*. A
sandbox or node has:

*name*, *alias*, *node*, *interface*, *addresses*, *pool*, *mode*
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

*grants*
	A list. Each item has *sandbox*, *host*, any *port*, *until* (Unix time),
	*seconds_left*, *by* and any *reason*. A grant of bytes also has *bytes* and
	*used*. *allows* is false if it adds only bytes.

*shared*, *missing_label*
	For a node, *shared* is true if egwd governs only its addresses and not its
	whole link. *missing_label* names the label that a cluster's node lacks, if
	it is closed for that reason.

*policy*, *deny*
	The names or paths of its policies, and its own *deny* list if it has one.

*policy_fault*
	The first error in a policy, or in a container's labels, that has closed it.

*container*
	Its id, if *egwd docker* attached it.

*policy_stale*
	Why the last reload or start could not read an attached sandbox's policy.

*flows*, *refusals*
	The number of open connections, and of refusals for each reason code since
	the daemon started.

*hosts*
	A list with an entry for each *host*.

	*bytes_out* and *bytes_in* are what conntrack counted, with headers. They
	include packets that a budget then stopped, and ACKs that egwd thinned out.
	With thousands of connections, the count of an open one may be 5 minutes
	old.

	*window_bytes* is the payload charged in the last minute, or 0 if no budget
	covers the host. *overhead_window_bytes* is the same for overhead, and
	*request_window_bytes* for the request layer.

	*meter* is the name that the host is charged under. In audit mode, hosts
	outside the policy have the meter _(unlisted)_, which counts against nothing
	once the policy is enforced.

	*budgets* is a list. Each item has *name*, *limit*, *limit_value*, *used*
	and *on_exceed*.

The counters:

*packet_malformed*, *source_unknown*
	Packets that the daemon refused for that reason.

*invalid_packets*
	Packets that conntrack found invalid, and fragments of under 1,200 bytes
	that were not the last of their packet. The rules drop these and the next
	three kinds, and the four counts start again when the rules are loaded. See
	DROPPED PACKETS.

*odd_tcp_options*
	Packets with TCP options other than timestamps and SACK.

*chatter*
	Broadcast and multicast packets.

*rate_limited*
	Packets beyond a sender's share of a queue.

*queue_overflows*, *queue_drops*
	Times that a queue's socket overflowed, and packets lost to a full queue or
	to the limit on what may wait for a turn.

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
	commands. If there are many to take over, it judges new connections before
	this event.

*dns*
	A query, with its numeric *type*.

*flow*, *flow_progress*, *flow_end*
	A connection was admitted or refused; *ech* is true if its hello had that
	extension, and *nameless* if its stream gave no name to judge it by. Its end
	has *bytes_out* and *bytes_in*, with headers, and *payload_out*, which is
	*bytes_out* less the usual headers of each packet.

	*flow_progress* gives the same totals for an open connection that has sent
	64 KiB more, at most once in 10 seconds. In both, *payload_ms* is the time
	over which the payload since the last such event left.

	Through a proxy, *host* and *port* are the target's, and the event also has
	*proxy_address* and *proxy_port*. Each change of target brings a new pair of
	events.

*request*
	A decision of the request layer, with *method*, *path*, *request_bytes* and
	*window_bytes*.

*budget_warning*, *throttle*, *finding*
	*budget_warning* means that a limit is 80% used, *throttle* that it is
	making traffic wait, and *finding* that it is exceeded. Each has *budget*,
	*limit*, *limit_value* and *used*. Each comes at most once a minute for a
	meter, and a warning about a longer limit comes once an hour. Thinning ACKs
	raises no event.

	*type* is *egress_budget*, or *fleet* with a count of *sandboxes*. *account*
	is *flow_control* or *overhead* if the limit is that account's. *backstop*
	marks packets behind an OpenShell supervisor. A finding of the DETECTORS has
	another *type*, and a *reason* instead of a budget.

	*withheld* is an amount that also holds traffic back, besides *used*. It is
	either credit that was lost (see FAULTS), or spending that an edit may have
	moved to this host. *no_credit* says why a shared pool gets no more credit.

*pool_quarantine*, *pool_release*
	An operator's order for a *pool*, with *by* and *reason*.

*quarantine*, *release*, *cut*, *restore*, *attach*, *detach*
	With *by*: an operator, *budget* or *tripwire*. An *attach* has *replaced*
	if the sandbox was attached already.

*container_stopped*
	*egwd docker* has stopped a container that it cannot govern, for this *reason*.

*grant*, *revoke*, *grant_expired*, *grant_spent*
	A grant was given, was revoked, ran out of time, or ran out of bytes. Each has
	the grant's *host*, *until* and *seconds_left*, and any *port*, *bytes* and
	*used*. *by* and *reason* are those of whoever revoked it, or else gave it.

*tripwire*
	A node, or an unknown source on its *interface*, started a flow that it was
	not allowed.

*reload*
	With a *decision*, and as *reason* the faults or the sandboxes whose policy
	could not be read.

*rules_restored*
	Another program changed or removed egwd's tables; *took_ms* to put them back.

*store_failed*, *store_recovered*
	With a *reason*.

*history_failed*, *history_recovered*
	The same for the history.

*hook_failed*
	The hook's *command* failed on an *alert*. *reason* is that of the last try.

*dropped_events*
	The reader fell 4 MiB behind, and *count* events were lost.

# REASON CODES

*host_not_allowed*
	The policy does not list the name.

*host_denied*
	The *deny* list has the host. See DENY in *egwd.yaml*(5).

*port_not_allowed*
	The policy lists the name, but not on this port.

*address_not_allowed*
	The name may not have this address.

*address_not_resolved*
	No lookup was seen that ties an allowed name to the address.

*control_node_not_allowed*
	This port of the control node was not allowed.

*name_missing*
	The port needs a server name or Host.

*name_timeout*
	The name did not arrive in 5 seconds.

*name_malformed*
	The hello or head is malformed or ambiguous.

*name_mismatch*
	The name inside a proxy's tunnel is not the one that CONNECT gave.

*request_out_of_turn*
	A CONNECT followed a plain request, or the client sent more before the proxy
	had accepted it. See PROXIES.

*proxy_not_listed*
	The configuration no longer lists this proxy.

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

*packet_invalid*
	Conntrack found that the packet does not fit its connection, or another rule
	has turned tracking off for it. Replies that go round the control node cause
	this too.

*tcp_option_not_allowed*
	A segment after the SYN has an option other than timestamps and SACK.

*fragment_too_small*
	A fragment other than the last has under 1,200 bytes.

*rate_limited*
	The sender has used up its share of a queue. See LIMITS.

*wrong_interface*
	A governed packet arrived on another interface. See FAULTS.

*inbound_not_allowed*
	Another machine, the event's *source*, tried a container's published port.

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

*pool_quarantined*
	Its pool is quarantined.

*node_cut*
	Its node is cut off.

*credential_probe*
	The node used its Kubernetes credential to pry. See *egwd-cluster*(8).

*policy_faulty*
	The policy could not be read, so the sandbox or node is closed.

*parser_failed*
	The parser crashed, was late or gave an impossible answer, on these bytes or
	just before them. See PROCESSES.

# LOOKUPS

A sandbox may ask any question about a name that its policy or a grant allows.
It may also ask those below, which clients and caches need in order to use that
name. Each is charged to the allowed name. Every label in them comes from the
policy, from a fixed list or from an answer, so none can carry the sandbox's
data.

- The target of a CNAME, SRV, MX, HTTPS or SVCB record in an answer that this
  sandbox got. The target of an SRV or MX record counts only if the name is
  allowed on that record's port.
- The name's SRV records for a well-known service, such as
  *\_mongodb.\_tcp.db.example.com*. The services are amqp, amqps, couchbase,
  couchbases, etcd-client, etcd-client-ssl, grpc, grpclb, http, https, imap,
  imaps, kerberos, ldap, ldaps, mongodb, mysql, mysqlx, nats, postgresql, redis,
  sip, sips, ssh, submission, submissions, xmpp-client and xmpps-client. For any
  other, list the record's whole name in the policy, with the service's port.
- Its TXT records under *\_grpc\_config*, and its HTTPS records for an allowed
  port, such as *\_8443.\_https.app.example.com*.
- The DS, DNSKEY, SOA and NS records of the zones above it, up to the root. The
  same holds for the zones above a target, once the client has asked for
  signatures.

A name is bound to the addresses in its answers, HTTPS hints among them, and to
those of its targets. That does not allow a target's own name. If a client gives
the target as its server name, as MongoDB's drivers do, list the target too. A
binding lasts until an hour past its TTL or its last use.

A client whose search list completes *tools* to *tools.ns.example.com* still
gives *tools* as its Host. That works if both names are allowed, and the
connection counts for the full name.

egwd answers a query that it refuses. If the query used EDNS, the answer has an
Extended DNS Error with the reason code, which *dig*(1) shows. Over TCP, the
other queries on that connection are still answered.

# PROXIES

A sandbox may connect to the HTTP proxies under *proxies* in *egwd.yaml*(5), and
look up their names. Its policy need not list them. egwd judges each request to
a proxy by its target, as if the sandbox had connected there by itself. The
target's budgets, grants and *deny* apply, and so does a quarantine. A refused
request gets a 403 from egwd, and never reaches the proxy.

- After a CONNECT, a TLS hello or HTTP head in the tunnel must give the same
  name. Ports 80 and 443 need one.
- Each plain *http://* request on a connection is judged, and charged to its own
  host. A CONNECT may not follow such a request.
- After a 407, the client may repeat its CONNECT on the same connection.
- The proxy looks a target's name up, so egwd never sees the address. An
  endpoint with *allowed_ips* therefore matches only a target that is an address,
  and addresses under *deny* do not stop a name. Have the proxy refuse your
  internal networks.
- egwd cannot follow SOCKS, or TLS to the proxy itself.
- The handshake with a proxy and the lookup of its name are overhead. They are
  charged to the policy's first host that has no budget of its own, or else to
  its first host.

Connections to a proxy outlive a reload and a restart. After a crash, a tunnel
goes on, but a plain connection may only finish its present request. A reload
that removes a proxy ends the connections to it.

Every segment of a plain request passes through the daemon, so an upload in
plain HTTP is slower than one in a tunnel.

# THE SANDBOX'S PAGE

From inside a sandbox, *curl http://egwd.internal/* gives one line of JSON about
that sandbox alone. The *see* field of egwd's 403 points there. The page needs no
entry in a policy, and works in quarantine, in audit mode and under *egwd exec*.
A node that is cut gets no answer.

*sandbox*, *state*
	Its name, and *active*, *quarantined* or *closed*. A quarantine may also have
	a *reason_code*.

*advice*
	A fixed sentence for an agent.

*throttles*
	The hosts that a budget has held back, each with *host*, *on_exceed* and
	*ends_in_seconds*. That time supposes that the sandbox sends no more. A
	*throttle* ends when half of its limit is free, and *refuse* ends when there
	is any room. The time is null for *bytes_total*.

*refusals*
	What was refused in the last hour, newest first and without repeats. Each has
	*host* or *address*, *reason_code*, *reason* and *seconds_ago*. All but
	lookups have a *port*. What audit mode only reported is left out.

*more*
	Present if some entries did not fit. The page is one packet, which holds
	about six.

The page gives no limit and no spending, so it does not help an agent to stay
just under a *deny* budget. It does not give the operator's reason for a
quarantine. A sandbox may ask ten times a second, after a burst of 20, and
beyond that gets a 429.

The name's addresses are 203.0.113.254 and 2001:db8:ffff::fe, which are reserved
for documentation. No TCP to them leaves the control node. egwd also answers a
request for the page that is sent to one of the *proxies*. In quarantine the
proxy is out of reach, so use *curl --noproxy '\*'*.

An agent behind an OpenShell supervisor has no such page. It gets OpenShell's own
403, to which egwd can add only the reason code.

# DROPPED PACKETS

The rules drop some packets without asking the daemon, and the sender gets no
answer. egwd logs a sample of them as *flow* events, with the reason codes from
*packet_invalid* to *wrong_interface*. For each address and reason it logs 10 a
minute, after a burst of 5. Unknown sources and subnets share that pace with the
others on their interface. The counters under STATUS have every packet.

Honest machines also send packets that are dropped, and egwd only counts those:
broadcasts and multicasts, and a FIN, reset, bare ACK or ICMP error that comes
after its connection has ended.

# TCP

egwd removes from a SYN its data, and whatever asks for more than MSS, window
scaling, SACK, timestamps and classic ECN. Fast Open and Multipath TCP therefore
fall back to plain TCP, and Accurate ECN to classic ECN. Connections that must be
signed, with TCP-MD5 or TCP-AO, do not work.

When one side has closed its half of a connection, the other may stay silent for
an hour and then go on. The daemon arranges that, so while it is stopped,
conntrack's own limit of a minute may apply.

A machine with IPv6 privacy addresses chooses its own source addresses. List its
subnet as the sandbox's address, or turn them off.

# FAULTS

While the daemon is stopped, dead or overloaded, no new connection leaves. Open
ones go on until their quota of payload or of overhead runs out, and a restart
takes them over. Connections that were opened before egwd governed them are
reset, and so, after a crash, are those that had sent nothing yet or were under
50 ms old.

Under _egwd.service_, the lookups and new connections that come during a restart
wait for the next daemon. Before it stops, the daemon waits up to half a second
for the answers to those that it has let out. They are dropped instead, and
clients send them again, after *systemctl stop*, if the daemon is run by hand, and
in an upgrade that removes or moves one of egwd's chains. The same goes for the
packets that a throttle holds, whose sender may take two minutes to send them
again. A DNS connection over TCP is reset.

After *nft flush ruleset*, table *egwd_guard* drops governed traffic until the
daemon has put its rules back. The guard lives as long as the daemon. Under
systemd, _egwd-guard.socket_ keeps it from the service's first start until
*egwd teardown*, also while the service is stopped. *systemctl stop egwd* warns
that this socket can activate the service, but nothing sends to it.

egwd follows a link by its device as well as by its name. The kernel does this
by itself, so the daemon need not be running. It counts the packets that it
drops in the counter *wrong_interface*.

- A link that is renamed is closed. To open it, rename it back, or put its new
  name in the configuration and reload.
- A link that is put into a bridge or a bond is closed. Take it out, or name the
  bridge or bond instead and reload.
- A VLAN or a macvlan on top of a link is closed, unless you govern it too.

That holds for every source on a link that was up when *egwd run* or
*egwd close* last ran. On any other link, and on a shared one, it holds only for
the configured addresses.

A detach, a reload or a restart can take an address away from a sandbox or a
node. egwd then refuses that address as an unknown source, but it does not trip
the tripwire. egwd remembers up to 65,536 such addresses, each until it has
tried nothing for a day. On a shared interface the address is no longer governed
at all, so stop the sandbox first.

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

For a sandbox that was sending, the reserve is at least 64 KiB, or the whole
limit if that is smaller. For an idle sandbox it is at least 4 KiB, or 1 KiB of
a *bytes_total*, but never more than a sixteenth of the limit. An idle sandbox
gets the reserve of its *bytes_total* back after a day.

Credit that is lost in this way delays traffic, even lookups, but never causes a
quarantine. *egwd release* gives it back. Budgets follow the boot clock, so
neither setting the time nor switching the machine off refills them.

The daemon never lets more than that reserve be unsaved. Traffic beyond it waits
for the next commit, and so does a lookup or a handshake. With a full disk the
daemon goes on, but traffic stops once the reserve is used.

The daemon does not start if its store is unwritable, damaged or from a newer
version, and the rules stay closed. The store holds a digest of its rows, so an
edit by another program counts as damage. The daemon converts a store in an
earlier format when it starts, after which the earlier egwd cannot open it.

If the store or its folder is removed, replaced or changed while the daemon
runs, the daemon writes the store again within about a second. Evidence is lost
only if the file itself was overwritten. A file that had taken the store's place
is kept as _state.db.replaced_. To restore a backup, stop the daemon first.
Under _egwd.service_ the daemon may not make the folder again. It then reports
*store_failed*. A restart makes a new store with the quarantines and cuts that
are in the kernel, but spending, attached sandboxes and evidence are lost.

The daemon also puts back a control socket that was removed. If the sockets'
folder is gone and only systemd can make it, the daemon exits to be restarted.

# PROCESSES

*egwd run* and the commands that run a service each execute a program in
_libexec/egwd_, and keep their process ID. In a build folder those programs are
beside *egwd*.

The daemon, *egwd-daemon*, keeps only CAP_NET_ADMIN and CAP_NET_RAW, however it
was started. Started by root, it becomes the user *egwd* if *state_dir* belongs
to that user. Otherwise it stays root and still owns root's files, so prefer
_egwd.service_. If it could not then reach its own files, as in a private home,
it also keeps the capabilities to read or to write any file, and warns. It
decides that at the start, so a reload cannot add a policy that only those
capabilities would reach.

With Landlock, the daemon then gives up writing to any file outside the folder
that holds *state_dir*. If the kernel has no Landlock, the daemon warns.

The parser, *egwd-parser*, is a child of the daemon that reads the sandboxes'
TLS, HTTP and DNS. It keeps no state and has no capabilities, and a seccomp
filter denies it files and the network. The daemon checks its answers, and does
not start without it.

If the parser crashes, takes more than a second or gives an impossible answer,
the daemon replaces it. The sandbox whose bytes it was reading then has its
lookups and new connections refused for 10 seconds, with the reason code
*parser_failed*. _docs/security.md_ says what a subverted parser can still do.

The notifier, *egwd-notify*, runs hooks and serves metrics. It has no
capabilities, and can ask the daemon for nothing but the metrics. It goes on
after the daemon has stopped, until its hooks have finished, and then reports
failures on its standard error. A notifier that crashes is replaced. A hook runs
as the notifier's user, so it can stop the notifier, and with it later alerts and
the metrics.

- Under _egwd.service_, the daemon connects to the socket that EGWD_NOTIFIER
  names, and systemd starts a notifier as the user *egwd-notify*.
- Started by root, the daemon starts the notifier as *egwd-notify*, or as
  *nobody* if there is no such user.
- Started by another user, the daemon can give the notifier only its own user.
  A hook can then release a quarantine and write the store.

In the last two cases, hooks write to the daemon's standard error. If both of the
notifier's processes are killed, restart the daemon.

With the daemon down, *quarantine* and *cut* start a notifier as the daemon
would, and wait for the hook.

# RULES

egwd's tables are *egwd* in the families inet, arp, bridge and netdev, and
*egwd_links* in netdev and bridge. Those whose names end in *guard* survive a flush. Any change
to these tables is undone at once. Do not save them in _/etc/nftables.conf_.

The sets *quarantined4*, *quarantined6*, *cut_links*, *cut4* and *cut6* name whom
they hold. Counters and quotas are called *meter7/*_SANDBOX_/_HOST_, *lease7/*...,
*flow_control7/*... and *overhead7/*..., with the meter's number and an underscore
for a wildcard. egwd notices *nft reset quotas* at once, and a counter that
was reset when it next reads it. Open quotas then count as used.

Another table's flowtable does not take the connections that egwd admits. The
guard prevents that with a *ct expectation*, which matches no packet.

With nft 1.0.6, *nft --json list ruleset* misprints any table that has the owner
flag, as the guard does. List *table inet egwd* instead.

egwd needs Linux 6.1 or later with nf_tables (inet, arp, bridge, netdev with
egress; ct, fib, limit, quota, reject), nfnetlink_queue, nf_conntrack_netlink, and either
nft_queue or nft_compat with xt_NFQUEUE. A bridge needs br_netfilter. It uses the
default conntrack zone, and turns conntrack accounting on. It does not set up
forwarding or NAT.

Conntrack must have events (CONFIG_NF_CONNTRACK_EVENTS). For a sandbox's TCP
connection, the rules limit those to its beginning, its closing and its end. A
program such as *conntrack -E* sees no other update.

The rules copy each connection's first SYN-ACK to an NFLOG group, which needs
nft_log and nfnetlink_log. Without the second, or if another program has that
group, egwd warns, and new connections are slower.

# LIMITS

These limits apply to each sandbox, so one that reaches a limit affects only
itself.

- It may have *flows_per_sandbox* connections. To make room, egwd forgets the one
  that closed longest ago, or else resets the one that half-closed longest ago.
- It may have 64 DNS connections. Each may have 16 KiB of queries and 64 KiB of
  answers on their way, and more waits. A query may have 512 bytes.
- A connection to a proxy may have 256 KiB of heads that the proxy has yet to
  acknowledge, and all of them together 8 MiB. More waits.
- A connection may send 16 KiB, in 16 pieces, before its name is known. All its
  connections together may send 8 MiB. In practice the name must lie in the
  client's first congestion window, about 14 kB on Linux, because the server
  acknowledges nothing while egwd holds the bytes.
- While egwd waits for a name, it holds 64 packets of a connection and 256 in all,
  for up to 5 seconds.
- All sandboxes share 16,384 places for packets that wait for a budget. One sandbox
  may hold a quarter as many as are still free. The first 48 packets of each
  connection may take as many places again.
- Each address may send 40,000 packets a second to the daemon, and a lookup over
  UDP counts as two. All of a sandbox's subnets count as one address. The unknown
  sources on an interface share 1,000 a second.
- Sandboxes take equal turns at the daemon's time. Up to 8,192 packets of each, in
  4 MiB, may wait for that, and four times as much in all. Further ones are
  dropped, but each sandbox always has room for 64 packets in 64 KiB.
- It may have 8,192 bindings. One answer gives up to 256 addresses and 64 targets.
  To make room, egwd forgets the least used binding of the policy's entry that has
  the most, and a name with many addresses loses them before one with few. For a
  SYN, or a stream with no name, it tries 128 of the names at an address.
- egwd remembers its last 4,096 queries.
- It may have 4,096 metered hosts, and 2,048 at the request layer. Of those, 124
  may have connections open at once. A further host may too, if its only budgets
  are pooled ones that one of the 124 has. Otherwise it takes the place of a host
  whose connections are all closed or half-closed. At most 256 of those are
  forgotten at once, or a 64th of *flows_per_sandbox* if that is more. If every
  such host has more, the new connection is refused, and a later one gets in.
- *status* lists 1,024 of its hosts with their addresses, and the rest under their
  wildcard.
- It may have 64 grants. *pending* keeps the 64 hosts that it was last refused.
- egwd logs 100 of its refusals a second, after a burst of 200.

The control socket serves 64 clients at a time, and others wait their turn. It
takes requests of 8 MiB and reasons of 1,024 bytes. It hangs up on a client that
is idle for 10 seconds, or for one second while others wait. The store keeps the
last 8 pieces of evidence for a name, and 1,000 in all.

# FILES

_/etc/egwd/egwd.yaml_
	The configuration.

_/var/lib/egwd/state.db_
	State and evidence, in SQLite.

_/var/lib/egwd/history.db_
	Usage, events and baselines, in SQLite.

_/run/egwd/control.sock_
	Admits root and the daemon's own user and group. Each service has a
	socket beside it, such as _middleware.sock_, which also admits that service's
	user. Those sockets cannot release a sandbox or restore a node.

# EXIT STATUS

0 on success, 1 for a negative answer or a failure, 2 for bad usage or input.

# EXAMPLES

Check a change, apply it, and look at one sandbox:

```
egwd check && egwd reload && egwd status agent-1
```

# SEE ALSO

*egwd.yaml*(5), *egwd-policy*(5), *egwd-exec*(8), *egwd-middleware*(8),
*egwd-cluster*(8), *egwd-docker*(8), *egwd-share*(8), *nft*(8)

# CAVEATS

egwd does not see inside TLS, and does not meter the timing of packets.
_docs/security.md_ lists all that it cannot see or stop.
