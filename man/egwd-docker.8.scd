egwd-docker(8)

# NAME

egwd-docker - govern Docker's and Podman's containers by their labels

# SYNOPSIS

*egwd docker setup* [_OPTION_...]

*egwd docker* [*--config* _FILE_]

# DESCRIPTION

*egwd docker* follows the API of Docker or of rootful Podman, and attaches each
container on a governed network as a sandbox with the container's name.
*egwd docker setup* makes such a network and starts the service.

The service has its own user, no capabilities and no network. Its socket to the
daemon cannot release a sandbox. It can use the engine's socket, however, and
whoever can do that can become root.

# LABELS

*egwd.policy*
	The names of policies, with commas between them. Each is a file in
	*policy_dir* or a preset; see POLICY NAMES in *egwd.yaml*(5). A path is
	refused. The user *egwd-docker* must be able to read the file, and
	*egwd reload* reads it again.

*egwd.pool*
	The name of a pool in _egwd.yaml_.

A container with no *egwd.policy*, or with a wrong label, is *closed*, and
*egwd status* says why. It opens by itself within 5 seconds if the missing policy
or pool is added. Under *mode: audit*, a container needs no label.

A container inherits its image's labels. So give *egwd.policy* yourself whenever
you do not trust the image, since it could otherwise choose any installed policy.

# A CONTAINER'S LIFE

The daemon holds a new container's first packets until the service has attached
it, for up to 10 seconds. It ties the container's addresses to its bridge port,
and detaches it when that port goes. So the next container to have an address
inherits nothing, even while the service is down.

Spending and quarantines belong to the name, as for any attached sandbox. They
last when the container is restarted, or is made again under that name, but not
when it is renamed. A name of more than 63 characters is cut short, and ends in a
digest. If another sandbox has the name, the container gets no egress.

The engine, the service and the daemon may restart at any time. While the service
is down, running containers go on, and new ones on a governed network get no
egress.

# OTHER CONTAINERS AND PUBLISHED PORTS

A container reaches another on its network only if its policy lists that one. It
may list the other's container name. It may also list its service name or one of
its network aliases, if both are of the same Compose project or of none. The
other container may answer, even if it is closed.

A published port serves this machine alone. egwd refuses connections to it from
anywhere else, also where the engine's proxy would relay them, with the reason
code *inbound_not_allowed*. What a container sends to this machine in answer is
not metered.

# CONTAINERS THAT ARE STOPPED

The service stops a container that has either label if the container:

- is on a network that is not governed, or on two networks;
- uses the host's network, or another container's;
- is privileged, shares the host's processes, or has been given ALL, SYS_MODULE
  or SYS_RAWIO as a capability;
- mounts the socket of Docker, Podman, containerd, systemd, D-Bus,
  systemd-resolved, nscd or egwd, or a folder that holds one.

It also stops any Docker container on a governed network that has no *--dns*, if
_daemon.json_ has no *dns*. Docker would make that container's lookups from the
host's network.

Each stop is a *container_stopped* event, and *egwd status* shows the last 32
with their reasons.

# SETUP

*--engine* *docker*|*podman*
	The default is Docker, unless only Podman is installed.

*--network* _NAME_
	Up to 12 characters. Default egwd.

*--subnet* _NETWORK_, *--subnet6* _NETWORK_
	The engine chooses the first by default. The network has IPv6 only with the
	second. Docker before 27 does not masquerade IPv6 unless _daemon.json_ has
	*ip6tables*.

*--resolver* _ADDRESS_
	The DNS server of Docker's containers. The default is this machine's first
	IPv4 resolver that is not on loopback. Podman's containers ask Podman's own
	resolver, which needs netavark and aardvark-dns.

*--restart-docker*
	Lets the setup restart Docker although containers are running.

The setup makes the network, adds it to _/etc/egwd/egwd.yaml_, turns on
br_netfilter, and enables _egwd.service_ and _egwd-docker.service_. It is safe to
run again.

For Docker, it adds *dns* to _/etc/docker/daemon.json_ unless that key is there,
and restarts Docker if the file has changed since Docker started. All of Docker's
containers then use that resolver. If the resolver changes, edit both files and
run the setup again. While the service runs, it wakes a stopped Docker unless
_docker.socket_ is stopped too.

For Podman, it enables _egwd-podman.socket_, which serves Podman's API to the
service.

To undo the setup, remove the network and its entry in _egwd.yaml_, disable those
units, and run *egwd reload*.

# CONFIGURATION

*docker* in _egwd.yaml_ maps the name of each governed bridge to these keys.
After a change, reload the daemon and restart the service.

*network*
	The engine's name for the bridge's network. Default egwd.

*socket*
	The engine's API. Default _/run/docker.sock_.

*resolvers*
	Up to 4 addresses, which are added to the top level's.

*daemon_json*
	Docker's settings, in which the service looks for *dns*. Default
	_/etc/docker/daemon.json_.

# STATUS

*egwd status --json* has *docker*, with these keys. *egwd doctor* reports the
first two.

*state*
	*running*, or *not running* if the daemon has not heard from the service in
	the last 30 seconds.

*faults*
	What is wrong, by the engine's socket or by the container's name.

*stopped*
	A list. Each item has *name*, *reason* and *since* (Unix time).

# EXIT STATUS

0 for success, 1 for a failure, and 2 for bad usage or a faulty configuration.

# SEE ALSO

*egwd*(8), *egwd.yaml*(5), _docs/containers.md_

# CAVEATS

The engine does not ask before it starts a container. One that must be stopped
therefore runs ungoverned for a moment, or for as long as the service is down.

The list of sockets is not complete. A container that may write the host's files
can find other ways out. Whoever can use the engine can run containers that egwd
never sees.

With NET_RAW, which Docker grants by default, a container cannot send from a
neighbour's address. It can still take the neighbour's MAC address, and so divert
packets that are on their way to it. Use *--cap-drop NET_RAW*.

Docker's own resolver answers a lookup of a container's name, and egwd does not
see that lookup.
