egwd-exec(8)

# NAME

egwd-exec - confine one command's network, and learn, replay and check policies

# SYNOPSIS

*egwd exec* [*--policy* _POLICY_]... [*--learn* [_OUT_]] [*--name* _NAME_] [*--quiet*] *--* _COMMAND_ [_ARGUMENT_...]

*egwd learn* [*--sandbox* _NAME_] [*--into* _FILE_] [_EVENTS_ | _CAPTURE_]...

*egwd replay* *--policy* _POLICY_... [*--json*] _CAPTURE_

*egwd doctor* [*--config* _FILE_]

# EXEC

Runs _COMMAND_ in a new network namespace, behind a daemon of its own. It needs
root, *ip*(8), *nft*(8) and *slirp4netns*(1), but no configuration. It adds no
interface, rule or sysctl to this machine, so it works beside a running egwd.
That holds even after SIGKILL, which also ends _COMMAND_.
Its daemon runs as the user *nobody*, with CAP_NET_ADMIN and CAP_NET_RAW alone.

The command runs as the user in SUDO_UID, with that account's groups and home.
It has no capabilities, and set-user-ID programs give it none. It keeps the
terminal, gets the signals sent to *egwd exec*, and looks names up through this
machine's resolvers and _/etc/hosts_. The resolver may be on loopback.

If *https_proxy*, *http_proxy* or *all_proxy* is set, in lower or upper case, the
command may use that HTTP proxy to reach allowed hosts; see PROXIES in *egwd*(8).
The proxy may be on this machine's loopback. *sudo*(8) removes these variables
unless it is given *--preserve-env*.

While the command runs, stderr gets a line for each refusal, throttle, finding
and quarantine, with the command that would allow the host or lift the
quarantine. The same line comes at most once in five minutes, and a flood of
them is cut short. When the command ends, *exec* waits up to 30 seconds for data
that is still on its way out. It then prints a summary of the same things, and
the bytes sent to each host.

*--policy* _POLICY_
	A file, or the name of a policy or preset. May be repeated; the policies add
	up. Hosts that no byte budget covers share the default one of
	*egwd.yaml*(5). The settings in this machine's _egwd.yaml_, its *deny* and
	*budgets* among them, do not apply.

*--learn* [_OUT_]
	Refuses nothing. At the end it writes a policy to stdout, or to _OUT_ as
	*learn --into* does. That policy has every host that the command reached,
	including those that *--policy* allows. If no host was reached, and either
	the command failed or _OUT_ holds something, no file is written.

*--name* _NAME_
	Names the sandbox, and keeps its spending, grants, quarantine and history
	for the next run under that name. Two runs cannot have one name at a time.
	Without this option the sandbox is called *exec*, or *exec-2* and so on, and
	nothing is kept.

*--quiet*
	Prints only the summary, for a command that draws on the whole terminal.

## While it runs

Root can give the sandbox's name to *status*, *top*, *log*, *usage*, *bound*,
*explain*, *pending*, *grant*, *revoke*, *quarantine*, *release* and *report*.
For a run with *--name*, *usage*, *log* and *report* also work after it has
ended. If the daemon is not running and only one exec is, *status*, *top*, *log*,
*usage* and *pending* need no name. If the daemon has a sandbox of the same name,
that one is meant; reach the exec with
*--config /run/egwd-exec/*_NAME_*/egwd.yaml*.

*egwd attach* _NAME_ *--replace --policy* _POLICY_ swaps the policy for the rest
of the run. It also ends *--learn*: the new policy is enforced, and none is
written at the end. An exec never reads a policy's file a second time by itself,
since the command may have changed it.

## Ports on loopback

The command has a loopback of its own. To let it reach a local model or MCP
server, give the policy an endpoint with the host *localhost* or
*host.openshell.internal*, and the port:

```
network_policies:
  ollama:
    endpoints: [{host: localhost, port: 11434}]
```

The command then finds that TCP port of this machine's 127.0.0.1 under either
name, and at 127.0.0.1. Budgets apply as to any host. Only the policies that
*exec* starts with can open such a port; a grant, a new policy and *--learn*
cannot. egwd does not see what that server sends on for the command.

# LEARN

Reads events as JSON lines, or captures, from the files or stdin, and prints an
OpenShell policy. It allows each host and TCP port that was reached, never as a
wildcard. Comments list what was refused, only looked up, or cannot be allowed.

The budgets come from the payload that any one sandbox sent to the host. The
ACKs of a download are not payload. Each host gets two budgets:

- One throttles. Its *bytes_per_minute* and *connections_per_minute* are twice
  the busiest minute, rounded up to a multiple of 256 KiB and of 60. Input that
  spans an hour adds a *bytes_per_hour* of twice the busiest hour.
- The other quarantines. Its *bytes_per_day* is what the throttle lets through in
  18 hours. If the input spans a day, it is at most ten times the busiest day.
  It is never under 16 MiB.

OpenShell takes at most ten budgets, each for 32 hosts. So the busiest hosts get
their own, and the others are grouped under the figures of the busiest in their
group. Each host still has its own count. Beyond 160 hosts, the rest share the
default budget.

*--sandbox* _NAME_
	Takes only the events of that sandbox or node. The default is every sandbox
	and no node. A capture is always read whole.

*--into* _FILE_
	Writes the policy to _FILE_. If that holds a policy already, *learn* inserts
	the endpoints that it lacks, with budgets for their hosts, and names them. It
	changes no other text, and only warns of a limit that the work exceeded. A
	host that you deleted comes back, so to keep one out, turn its line into a
	comment.

	If _FILE_ has errors or cannot be replaced, it stays as it was, and the
	policy goes to _FILE_.new, or _FILE_.new2 and so on. If that fails too, the
	policy goes to stderr.

# REPLAY

Prints the events that a pcap or pcapng file would cause in audit mode, with the
capture's times. It needs no root. It reads Ethernet with or without VLAN tags,
Linux cooked (v1 and v2) and raw IP; _-_ is stdin. All clients are one sandbox,
called *capture*, and any peer on port 53 is a resolver.

*--json*
	Prints the daemon's JSON lines instead of those of *egwd log*.

# DOCTOR

Prints *ok*, *warning* or *fault* for each check, with a remedy. It needs root,
and changes no rule or setting. Without a configuration it runs only the first
three checks.

*kernel*
	The rules load and the queue opens, in a namespace made for the trial. The
	kernel may load modules for it.

*conntrack*
	Accounting and events are on, and the table has room. No timeout is so short
	that it would end an idle, throttled or half-closed connection, or lose a
	slow answer to a lookup.

*marks*
	No other nftables rule uses egwd's mark bits. Rules of iptables-legacy,
	routing rules and BPF programs are not read.

*interface*, *forwarding*, *br_netfilter*
	Each interface exists and forwards, and traffic within a bridge is seen.

*firewall*
	No forward chain of another table, or of iptables-legacy, drops a sandbox's
	connection or its replies, as those of Docker and ufw do by default. The
	remedy is a command; one for nft or iptables lasts until the next boot, so
	put it in that firewall's own files too. *doctor* follows the rules for one
	sandbox on each interface, by interface, address, protocol and state. If the
	outcome depends on anything else, such as a port or a mark, it warns.

*resolver*
	Answers pass through egwd. Warns of sandboxes that have asked another server,
	or have used addresses with no lookup.

*lockout*
	Starting the daemon would block neither the default route nor an SSH
	session.

*daemon*
	It runs, has its rules, can save its state, and enforces. No fault in a
	policy has closed a sandbox or a node.

*cluster*
	Where *egwd cluster* is in use, it runs and reports no fault.

# FILES

_/run/egwd-exec/NAME/_
	The control socket of a running exec.

_/var/lib/egwd-exec/NAME/_
	What *--name* keeps. Remove it between runs to start afresh.

# EXIT STATUS

All four commands exit with 2 for bad usage or input. Otherwise *exec* ends as
the command did. It exits with 125 if the namespace could not be set up, 126 if
the command could not be run, and 127 if it was not found. *learn* gives 1 if
there was nothing to allow or _FILE_ could not be written, and so does *exec* if
the command succeeded and _OUT_ could not be written. *doctor* gives 1 for a
fault. *replay* gives 0 whatever the policy decides.

# EXAMPLES

```
sudo egwd exec --learn agent.yaml -- ./agent
sudo egwd exec --policy agent.yaml -- ./agent
egwd replay --policy agent.yaml agent.pcap
```

# SEE ALSO

*egwd*(8), *egwd-policy*(5), *egwd.yaml*(5)

# CAVEATS

*exec* confines only the network. The command keeps the user's files, terminal,
display and processes. A hostile command can therefore have an unconfined
program send for it, for example through a shell's start-up file or _/proc_. If
root runs *exec* without sudo, the command still owns root's files.

*exec* hides the usual ways to run a program outside the namespace, so
*docker run* and *systemd-run*(1) fail. The command sees no socket directly in
_/run_, _/run/systemd_ or a user's runtime folder, except the one in
SSH_AUTH_SOCK. Nor does it see those of Docker, Podman, containerd, CRI-O,
BuildKit, LXD, Incus, libvirt, D-Bus, nscd, systemd-resolved, Avahi, tmux and
screen, in their usual places or where variables such as DOCKER_HOST point.
Files that the command makes directly in those three folders disappear when it
ends.

Under *exec*, this machine's addresses other than loopback count as any other
host's, nothing can connect in, and 192.0.0.128/25 and fd00::/64 are out of
reach. Processes that outlive the command lose their network. sudo drops most of
the environment; keep a key with *sudo --preserve-env=*_NAME_.

Learning trusts the run that it watched. Events give a connection's payload about
twice a minute, or every five minutes if the daemon has over 4,096 connections,
and *learn* spreads it evenly over that time. For an event with no *payload_out*,
it takes all the bytes that were sent for payload.

A capture on several interfaces may hold a packet twice, and then it counts
twice. QUIC shows as refused UDP, with no name of its own.
