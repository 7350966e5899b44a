egwd-cluster(8)

# NAME

egwd-cluster - govern OpenShell's sandboxes on Kubernetes

# SYNOPSIS

*egwd cluster* [*--config* _FILE_]

# DESCRIPTION

*egwd cluster* runs on the control node beside the daemon, with no
capabilities. It tells the daemon which nodes and pods exist, watches the API
server's audit log, and carries quarantines and cuts over to Kubernetes and
OpenShell. The daemon keeps its state, so either can be stopped or killed at any
time.

It can neither release nor restore, but it must be trusted like an operator.
Its client certificate lets it run commands in any sandbox and set any policy.
Its Kubernetes token lets it change any node's labels and taints. The daemon
takes its word for which pods are exempt and what each supervisor may reach.

While it is stopped, the daemon goes on governing the nodes and pods that it
knows. New pods reach only their lifelines, and policy changes, the audit log
and the steps below wait. *egwd status* shows whether it runs and what it cannot
do, and so does *egwd doctor*.

It supports OpenShell 0.1.4 and later 0.1 releases. With any other gateway it
goes on working, and reports the version as a fault.

## Nodes

egwd governs each Kubernetes node that has the label in *node_label*. It takes
the node's first InternalIP of each family, the interface that the route to that
address uses, and the settings under *node*. If *nodes* in *egwd.yaml*(5) has an
entry of the same name, egwd uses that entry instead.

A node without the label is governed too, but closed: it may reach only its
control ports. egwd refuses and reports anything else that it tries, but does
not cut it. It gets the settings under *node* when it gets the label. egwd
leaves a node alone only if it has the label
node-role.kubernetes.io/control-plane or
node-restriction.kubernetes.io/egwd=trusted, which no node can give itself.

A node can edit its own Node object, so egwd ignores a later change of its
address, the loss of its label, and its deletion. *egwd detach* _NODE_ forgets a
node that is not cut. If that node is still in the cluster, egwd then treats it
as new. So to trust a node that is governed already, label it and then detach
it.

An address is refused if it is outside *networks*, is routed to a bridge or an
overlay, or belongs to the control node, a resolver, a router of the default
route, an SSH client, or another node or sandbox.

Anyone who reaches a node can have kube-proxy pass a NodePort's traffic to the
control node's pods. egwd refuses that traffic, but does not cut the node for
it. So clients must use a NodePort of the control node, not of a sandbox node.

## Pods

Only pods bound to the control node count, and never mirror pods.

A supervisor pod becomes a sandbox. Its name is the sandbox id, and commands
also take _WORKSPACE_--_NAME_. It has the effective policy that *openshell*
reports. Its policy is empty until egwd has read that. It is also empty if egwd
cannot read the policy, or does not know one of its sections. Its lifelines are
those under *lifelines* and port 5500 of its os-boundary Service. Once the
gateway no longer lists a sandbox, only its evidence is kept, and its quarantine
if it has one.

Every other pod is exempted, except OpenShell's workloads.

A pod sends before Kubernetes reports its address. Its lookups and new
connections therefore wait for up to 10 seconds, until *egwd cluster* has
classified it and, for a supervisor, read its policy. At most 16 packets wait
for one pod, and 256 in all. A supervisor's control traffic does not wait, and
works while *egwd cluster* is stopped: any pod on the bridge may look up and
reach the *lifelines* that are Services, and port 5500 in *service_network*.

A supervisor relays the agent's own bytes to an endpoint with *tls: skip*. Such
an endpoint needs no server name, as with *protocol: tcp*.

A pod's resolver tries each name under its search domains first. For a name
that a supervisor may look up, egwd answers those tries with NXDOMAIN and
neither counts nor logs them. It knows the domains under cluster.local, and
those in the control node's _/etc/resolv.conf_ at the last start or reload.

## The credential tripwire

It trips when a node's credential

- asks for exec, attach or portforward;
- is refused a write to a secret, or a list of secrets that names none;
- is refused a secret that no pod on that node has used. OpenShell's and k3s's
  own keys trip it at once. Other names do after 5 seconds, and only if
  *egwd cluster* was running when they were asked for.

A healthy kubelet is refused its own pods' secrets as they come and go, secrets
with an empty name, and other kinds of object. Those do not trip it.

The daemon emits a *tripwire* event with the *reason_code* credential_probe, and
cuts the node unless it has *on_trip: finding* or egwd is in audit mode. If the
credential names no governed node, egwd blames the node that the request came
from. The log is followed through rotation, and what was logged while
*egwd cluster* was stopped is read when it starts.

## Steps

After a quarantine, a cut or the lifting of either, *egwd cluster* takes steps
in OpenShell and Kubernetes. Each step is retried until it is done, and
*egwd status* lists them, with the reason for any that is pending or skipped. A
step that keeps failing is tried less often, down to once a minute. A stop is
always retried after 2 seconds.

After a quarantine
	*save_policy* adds the live policy to the evidence. *deny_all* sets that
	policy, less its network rules. *list_providers* and *detach_provider*
	detach every provider. The sandbox keeps running.

After a release
	*attach_provider* attaches each of those providers again. If its
	credentials need replacing, do that before the release. *restore_policy*
	sets the saved policy, unless someone has set another.

After a cut
	*cordon* cordons the node. *stop* stops each sandbox whose workload ran
	there and whose phase is Ready. Up to 128 stops run at once. Each is done
	once the gateway says Stopping, since a node that is cut off cannot confirm
	more. OpenShell refuses to stop a sandbox that is Provisioning or Starting,
	so the step waits. A sandbox that has ended is skipped.

After a restore
	*uncordon* and *start* undo those, where egwd made the change. *start*
	waits until the sandbox is Stopped, and is done once it is Ready. It gives
	up on one whose phase is Error.

*deny_all* and *restore_policy* are done once the supervisor has loaded that
revision, or at once if the sandbox is not running. egwd changes no policy
whose version is not 1, or that has a section which it does not know.

A stopped sandbox's processes are lost, and OpenShell runs its command from the
beginning when it is started. *egwd restore* and *egwd status* name each such
sandbox. egwd never starts a sandbox whose command had ended.

# SETTINGS

These go under *cluster* in *egwd.yaml*(5); *cluster: {}* takes every default.
*bridge*, *networks*, *service_network*, *links* and *node* follow *egwd
reload*. For the others, also restart *egwd cluster*.

*api*
	The API server. Default https://127.0.0.1:6443.

*ca_file*, *token_file*
	Its CA certificate, and the token of the service account in _rbac.yaml_.
	Default _/etc/egwd/cluster/ca.crt_ and _/etc/egwd/cluster/token_.

*audit_log*
	Default _/var/log/egwd-audit/audit.log_. The user egwd-cluster must be able
	to read it and list its folder. Create it before the API server starts,
	with mode 0640 and that group; rotation keeps both.

*control_node*
	This machine's name in Kubernetes. Default: its host name, in lower case.

*node_label*
	_KEY_=_VALUE_. Default openshell.io/role=sandboxes.

*bridge*
	The control node's pod bridge, which this governs. Default cni0.

*networks*
	Up to 64 ranges in which nodes' addresses must lie. Default: any.

*service_network*
	The range of the cluster's Service addresses. It counts only if one of
	*resolvers* lies in it. Default 10.43.0.0/16.

*links*
	Up to 64 names or shell patterns for interfaces that lead to one node and
	nothing else. Those are governed whole, unless the default route or an SSH
	session uses them. On any other interface, the node is *shared*. Default
	none.

	An interface that is named in full is governed even before its node
	registers. Until then it lets through only TCP to the control ports. One
	that matches a pattern is governed once its node has registered.

*node*
	*control_ports*, *overlay*, *policy*, *udp*, *budget*, *on_trip* and
	*on_quarantine*, as for a node in *egwd.yaml*(5). Here *control_ports*
	defaults to [6443/tcp, 8472/udp] and *overlay* to [flannel.1].

*lifelines*
	Up to 8 items _HOST_:_PORT_ for the gateway and egwd's middleware. No budget
	and no quarantine covers them, so list nothing else here. A Service's name
	brings its cluster addresses too. Default
	openshell.openshell.svc.cluster.local:8080 and
	egress-watchdog.openshell.svc.cluster.local:50051.

*supervisor_endpoints*
	Up to 64 items _HOST_:_PORT_, without wildcards, that supervisors call for
	their own needs: providers' token endpoints, other middleware, a tracing
	collector. egwd adds them to each supervisor's policy, so budgets and
	quarantines cover them. Default none.

*upstream_proxy*
	_HOST_:_PORT_ of the proxy that OpenShell's *upstreamProxy* names. It is
	like an item of *proxies* in *egwd.yaml*(5), but only supervisors may use it.
	Default none.

*benign_secrets*
	Up to 64 shell patterns for secrets whose refusal never trips. Default
	os-sandbox-\*.

*openshell*
	The OpenShell command. Default: openshell, on PATH. It inherits the
	environment, and has at most 90 seconds for each call.

*poll*
	Seconds between looks at the gateway's list of sandboxes, 1 to 3600.
	Default 2. A policy is read when its sandbox changes, and every 30 looks.

# FILES

_/etc/egwd/cluster/environment_
	Read by egwd-cluster.service: set OPENSHELL_GATEWAY here. XDG_CONFIG_HOME
	is _/etc/egwd/cluster_, so the command's own configuration goes in
	_/etc/egwd/cluster/openshell_.

_deploy/kubernetes/rbac.yaml_
	The service account egwd in the namespace egwd, and its token, in the
	secret egwd-token. It may list and watch nodes, pods and services, and
	patch nodes.

_deploy/kubernetes/audit-policy.yaml_
	For the API server's *--audit-policy-file*.

# EXAMPLES

```
resolvers: [10.43.0.10]
cluster:
  networks: [192.0.2.0/24]
  links: ["sb*"]
  node: {policy: k3s-node.yaml}
```

# SEE ALSO

*egwd*(8), *egwd.yaml*(5)

# CAVEATS

On a shared link, a machine is not governed before it has registered as a node,
and root on a node can send from an address that egwd does not govern. Name the
link under *links* where you can. Whoever holds the join token can register more
nodes with any address that is not refused, up to 256 in all: keep *networks*
narrow.

OpenShell refuses to stop a sandbox that has left Ready, which happens about 40
seconds after its node is cut. If *egwd cluster* or the gateway is down for that
long, the sandbox is cut off but not stopped.

If an exempted pod ends while *egwd cluster* or the API server is down, its
address stays exempt until they are back.

The API server needs the NodeRestriction admission plugin, which k3s enables.

This has never run with the real gateway or with k3s. _docs/openshell.md_ says
what has been tested.
