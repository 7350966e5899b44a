egwd-share(8)

# NAME

egwd-share - make pools one budget over several control nodes

# SYNOPSIS

*egwd share* [*--config* _FILE_]

# DESCRIPTION

A pool is one budget for many sandboxes; see POOLS in *egwd*(8). On one control
node it needs only the daemon. *egwd share* makes the pools of one name a single
budget over all the control nodes that name the same etcd. Run it on each, as
_egwd-share.service_.

Once _egwd.yaml_ has the key *etcd*, nothing leaves a pool's members without
*credit*. That is a part of the pool which *egwd share* has set aside in etcd
for this control node. It takes credit ahead of need, so no verdict waits for
the network. The credit of all control nodes never adds up to more than the pool
has left.

An idle control node holds a small amount, and a busy one about ten seconds'
worth of its traffic. None takes more than half of what is left at once, and an
idle one gives some back when another runs short. A sudden upload may therefore
pause a few times, for about a tenth of a second each, while its credit grows.

The service has no capabilities and its own user, *egwd-share*. It talks to the
daemon on _share.sock_, where it can do nothing but report on pools. It can lift
a pool's quarantine, and lend any amount up to this control node's own limits
for the pool, so guard its key as you would the control socket.

# SETTINGS

These keys go under *etcd* in _egwd.yaml_. After a change to them, reload egwd
and restart this service. A change to *pools* needs only the reload.

*endpoints*
	Up to 16 of etcd's members, each as _https://HOST:PORT_. After a fault,
	the next one is tried. Required.

*ca_file*, *cert_file*, *key_file*
	The authority that signed etcd's certificates, and this control node's client
	certificate and key, in PEM. The user *egwd-share* must be able to read them.
	All three are required.

*prefix*
	The start of egwd's keys. Default _/egwd/_. Control nodes share pools only if
	they have the same prefix.

*name*
	What *egwd status* calls this control node. Default: its host name.

etcd must be version 3.4 or later. The service writes up to ten times a second
for each pool, so start etcd with *--auto-compaction-retention=1h*. If etcd has
authentication on, the certificate's user must be allowed to read and write the
prefix.

# FAULTS

*The control node cannot reach etcd, or this service is down.*
	The members spend the credit that the control node holds, and are then
	throttled. That never causes a quarantine. *egwd status* shows the cause, and
	so does *no_credit* in the *throttle* event. Credit lapses after the pool's
	shortest period, and when the daemon restarts.

*A control node vanishes.*
	After 15 seconds of silence, the others count its credit as used. What it had
	used stops counting after the limit's period. Its credit counts until it has
	lapsed and another period has passed. Both count against a *bytes_total* for
	good. Such figures can throttle a member, but never get one quarantined. Its
	limits hold for up to two days.

*The control nodes have different limits for a pool.*
	The lowest of each limit holds everywhere. The daemon warns, and *egwd status*
	shows each node's limits. *on_exceed*, *include* and *exclude* are each node's
	own.

*A clock is wrong.*
	Nothing changes, since clocks are never compared. TLS still needs a date at
	which the certificates are valid.

*etcd is restored from a snapshot, or loses the keys.*
	Each control node remembers the others' records, and writes them back. A claim
	that nobody had read may be lost too, so no credit is lent until every control
	node has written again. *egwd status* names one that has not.

	If that node is gone for good, the wait ends after the pool's shortest and
	longest periods together, with a total counting as a day. To go on sooner,
	give the pool a new name, which starts it afresh.

*Two control nodes have the same identity.*
	The identity is in _state.db_, so a copied machine has it too. The node that
	notices gets no more credit. On the copy, stop both services, remove
	_state.db_, and start them again. What a removed store had spent goes on
	counting, as that of a node that has vanished.

# KEYS

Under the prefix, _pools/POOL/ID_ is one control node's record, in JSON. It has the
node's limits, what it has used, its credit, and the last order that it obeyed.
One transaction writes a node's own record and reads all the others, so whoever
takes credit has seen every earlier claim. Every node watches _notice_,
which changes when one has an order to pass on or is short of credit.

# EXIT STATUS

0 after SIGTERM or SIGINT, and 2 for a faulty configuration or an unreadable
key. It waits for a daemon or an etcd that does not answer.

# SEE ALSO

*egwd*(8), *egwd.yaml*(5), _docs/setup.md_

# CAVEATS

More than the pool can leave in these cases:

- A control node has written nothing since a snapshot was taken, and after the
  restore it reaches etcd more than two seconds before any node that has. It
  cannot tell that etcd has gone back.
- A control node's daemon and this service are both dead for longer than two of
  the pool's periods, and an open connection then spends a lease that it had.
- After a restore, a node that has used a *bytes_total* stays away for more than
  two days. Its last claims are then forgotten.
