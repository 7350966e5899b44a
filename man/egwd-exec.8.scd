egwd-exec(8)

# NAME

egwd-exec - confine one command's network, and learn, replay and check policies

# SYNOPSIS

*egwd exec* [*--policy* _FILE_]... [*--learn* [_OUT_]] *--* _COMMAND_ [_ARGUMENT_...]

*egwd learn* [*--sandbox* _NAME_] [_EVENTS_ | _CAPTURE_]...

*egwd replay* *--policy* _FILE_... [*--json*] _CAPTURE_

*egwd doctor* [*--config* _FILE_]

# EXEC

Runs _COMMAND_ in a new network namespace, behind a daemon of its own. It needs
root, *ip*(8), *nft*(8) and *slirp4netns*(1), but no configuration. It adds no
interface, rule or sysctl to this machine, so it works beside a running egwd and
leaves nothing behind. That holds even after SIGKILL, which also ends _COMMAND_.
Its daemon runs as the user *nobody*, with CAP_NET_ADMIN and CAP_NET_RAW alone.

The command runs as the user in SUDO_UID, with that account's groups and home.
It has no capabilities, and set-user-ID programs give it none. It keeps the
terminal, gets the signals sent to *egwd exec*, and looks names up through this
machine's resolvers and _/etc/hosts_. The resolver may be on loopback, but the
command can reach nothing else there. When the command ends, stderr gets the
bytes sent to each host, what was refused, and the cause of any quarantine.

*--policy* _FILE_
	May be repeated; the files add up. Budgets start afresh with each run. Hosts
	that no byte budget covers share the default one of *egwd.yaml*(5).

*--learn* [_OUT_]
	Refuses nothing, and at the end writes a policy as *learn* does, to _OUT_ or
	stdout. That policy has every host that the command reached, including those
	that *--policy* allows. A file that holds something is never changed: the
	policy then goes to _OUT_.new, or _OUT_.new2 and so on. If no host was
	reached, and either the command failed or _OUT_ holds something, no file is
	written. If the file cannot be written, the policy goes to stderr.

# LEARN

Reads events as JSON lines, or captures, from the files or stdin, and prints an
OpenShell policy. It allows each host and TCP port that was reached, never as a
wildcard. Comments list what was refused, only looked up, or cannot be allowed.

Each host gets *bytes_per_minute* and *connections_per_minute* of twice the
busiest minute of any one sandbox, rounded up to a multiple of 256 KiB and of
60. Input that spans an hour adds *bytes_per_hour*. OpenShell takes at most ten budgets. So the nine busiest hosts get their own, and the tenth budget applies to each of the other hosts separately.

*--sandbox* _NAME_
	Takes only the events of that sandbox or node. The default is every sandbox
	and no node. A capture is always read whole.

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

# EXIT STATUS

All four commands exit with 2 for bad usage or input. Otherwise *exec* ends as
the command did. It exits with 125 if the namespace could not be set up, 126 if
the command could not be run, and 127 if it was not found. *learn* gives 1 if
there was nothing to allow, and *doctor* 1 for a fault. *replay* gives 0
whatever the policy decides.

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

Learning trusts the run that it watched. Events give only a connection's total,
acknowledgements included, so a long connection or a large download makes the
budget larger than it need be.

A capture on several interfaces may hold a packet twice, and then it counts
twice. QUIC shows as refused UDP, with no name of its own.
