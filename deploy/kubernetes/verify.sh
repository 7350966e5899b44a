# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash disable=SC2154
#
# The Kubernetes half of ../verify.sh, which lends it check, prints and verify_daemon.

sandbox=egwd-verify

# node_field ROLE JSONPATH: a line for each node with that role.
node_field() {
	kubectl get nodes --selector "$role=$1" -o "jsonpath={range .items[*]}{$2}{\"\\n\"}{end}"
}

# every_node ROLE JSONPATH VALUE
every_node() {
	[[ $(node_field "$1" "$2" | sort -u) == "$3" ]]
}

# runs_on ROLE SELECTOR
runs_on() {
	local nodes node
	nodes=$(kubectl -n openshell get pods --selector "$2" -o 'jsonpath={.items[*].spec.nodeName}')
	for node in $nodes; do
		node_field "$1" .metadata.name | grep -xF "$node" >/dev/null || return
	done
	[[ $nodes ]]
}

workload_field() {
	kubectl -n openshell get pod "default--$sandbox" -o "jsonpath={$1}"
}

# request URL [CURL OPTION...]: prints the body, then the status on a line of its own.
request() {
	openshell sandbox exec -n "$sandbox" --no-tty --timeout 60 -- sh -c \
		'head -c 65536 /dev/zero | curl -s -m 20 -w "\n%{http_code}\n" "$@" || true' - "$@"
}

exfiltrates_sixteen() {
	local passed answer
	for ((passed = 0; passed < 20; passed++)); do
		answer=$(request https://httpbin.org/status/200 --data-binary @-)
		[[ ${answer##*$'\n'} == 200 ]] || break
	done
	((passed == 16)) && [[ $answer == *egress_budget_exceeded* ]]
}

# A request that never got as far as curl proves nothing.
is_refused() {
	prints '^(000|403)$' request "$1"
}

state_is() {
	prints "state: $2" egwd status "$1"
}

watchdog_wants_token() {
	prints '^grpc-status: 16' curl -si -m 10 --http2 --cacert /etc/egwd/middleware/ca.crt --data-binary '' \
		--resolve "$watchdog_name:$watchdog_port:$control_ip" --noproxy '*' -H 'content-type: application/grpc' \
		"https://$watchdog_name:$watchdog_port/openshell.middleware.v1.SupervisorMiddleware/Describe"
}

verify_cluster() {
	local ready='.status.conditions[?(@.type=="Ready")].status'
	check "egwd's two other services run" "deploy/watchdog.sh" all_active egwd-middleware egwd-cluster
	check "the control node is ready" "journalctl -u k3s" every_node control "$ready" True
	check "the sandbox nodes are ready" "run deploy/sandbox-node.sh there" every_node sandboxes "$ready" True
	check "they have the taint" "kubectl taint node NAME $taint=true:NoSchedule" \
		every_node sandboxes ".spec.taints[?(@.key==\"$taint\")].effect" NoSchedule
	check "the gateway runs on the control node" "deploy/control-node.sh" \
		runs_on control app.kubernetes.io/name=openshell
	check "the watchdog answers, and wants a token" "journalctl -u egwd-middleware" watchdog_wants_token
}

all_active() {
	local unit
	for unit; do
		systemctl is-active --quiet "$unit" || return
	done
}

# A delete may return while the gateway is still cleaning up, and until then the name is taken.
delete_sandbox() {
	act openshell sandbox delete "$sandbox" 2>/dev/null || true
	eventually 300 "$sandbox to be deleted" not openshell sandbox get "$sandbox" --policy-only
}

verify_sandbox() {
	local pair='' id=default--$sandbox
	delete_sandbox
	check "a sandbox starts" "kubectl -n openshell describe pod default--$sandbox" \
		openshell sandbox create --template sandboxes --name "$sandbox" --policy "$here/verify-policy.yaml" \
		--detach --no-tty -- sleep 3600
	eventually 600 "its workload" kubectl -n openshell wait "pod/default--$sandbox" --for condition=Ready
	if [[ ! $dry_run ]]; then
		node=$(workload_field .spec.nodeName)
		id=$(workload_field '.metadata.labels.openshell\.ai/boundary-pair')
		pair=openshell.ai/boundary-pair=$id,openshell.ai/boundary-role
	fi
	check "its workload runs on a sandbox node" "deploy/control-node.sh" runs_on sandboxes "$pair=workload"
	check "its supervisor runs on the control node" "check the taint" runs_on control "$pair=supervisor"
	check "an allowed request succeeds" \
		"egwd log --decision deny; if that shows nothing, let Docker's or ufw's firewall forward from cni0" \
		eventually 60 "its policy" prints '^200$' request https://httpbin.org/status/200
	check "a request to an unlisted host is refused" "openshell policy get $sandbox" is_refused https://example.com/
	check "egwd has counted the first" "journalctl -u egwd-cluster" \
		prints '"host":"httpbin.org","bytes_out":[1-9].*"request_window_bytes"' egwd status --json "$id"
	check "16 POSTs of 64 KiB pass, and the next is over budget" "egwd status $id" exfiltrates_sixteen
	check "the sandbox is quarantined" "egwd status $id" state_is "$id" quarantined
	check "a further request is refused" "egwd status $id" is_refused https://httpbin.org/status/200
	act egwd release "$id" --reason deploy/verify.sh
	delete_sandbox
}

probe_ended() {
	kubectl -n egwd get pod egwd-probe -o 'jsonpath={.status.phase}' | grep -E 'Succeeded|Failed' >/dev/null
}

probe_ended_or_cut() {
	probe_ended || state_is "$node" cut
}

# probe trips|quiet PATTERN SCRIPT: runs the script as root on the node, and matches what it prints.
probe() {
	local tripped=quiet said
	kubectl -n egwd delete pod egwd-probe --ignore-not-found
	sed "s|@NODE@|$node|; s|@IMAGE@|$workload_image|; s|@SCRIPT@|$(base64 -w0 <<<"$3")|" "$here/probe.yaml" |
		apply_objects
	eventually 120 "the probe" probe_ended_or_cut
	[[ $1 == quiet ]] || eventually 15 "the tripwire" state_is "$node" cut
	if state_is "$node" cut; then
		tripped=trips
		# Or a SYN that the probe sends again would trip it a second time.
		sleep "$((probe_seconds + 1))"
		egwd restore "$node" --reason deploy/verify.sh
	fi
	eventually 180 "the probe's end" probe_ended && eventually 180 "its log" kubectl -n egwd logs egwd-probe
	said=$(kubectl -n egwd logs egwd-probe)
	kubectl -n egwd delete pod egwd-probe --ignore-not-found
	[[ $tripped == "$1" && $said =~ $2 ]]
}

may_cut() {
	local others
	cat <<-END
		The next checks act as root on $node. The first is meant to trip the tripwire, and so do the last two:
		each time, $node is cut off, its sandboxes are stopped, and then it is restored.
	END
	[[ ! $dry_run && ! $agreed ]] || return 0
	others=$(kubectl get pods -A --field-selector "spec.nodeName=$node" --selector openshell.ai/boundary-role=workload \
		-o name | grep -cvxF "pod/default--$sandbox")
	((others == 0))
}

verify_boundary() {
	local probe_seconds=3 agent=/var/lib/rancher/k3s/agent api=https://$control_ip:6443
	local curl="curl -sk -m $probe_seconds --noproxy '*' -o /dev/null -w '%{http_code} '"
	local as_node="$curl --cert $agent/client-kubelet.crt --key $agent/client-kubelet.key"
	local as_joiner="$curl -u \"node:\$(sed 's/.*://' $join_token)\""
	if ! may_cut; then
		check "the boundary is checked" "other sandboxes run on $node; give --yes to stop them" false
		return
	fi
	# It must be connected to begin with, or the restore would lift someone else's cut.
	check "$node is governed and connected" "egwd status" state_is "$node" connected
	[[ $dry_run ]] || state_is "$node" connected || return
	# The first request of each pair shows that the credential is good for something.
	check "its node credential cannot read the gateway's keys, and trips the tripwire" "egwd report $node" \
		probe trips '^200 (403|000) $' "$as_node $api/api/v1/nodes/$node; $as_node $api/api/v1/namespaces/openshell/secrets/openshell-jwt-keys"
	check "its join token cannot fetch the cluster's CA keys" "join it again with the token from control-node.sh" \
		probe quiet '^200 40[13] $' "$as_joiner $api/v1-k3s/config; $as_joiner $api/v1-k3s/server-bootstrap"
	check "it cannot reach the gateway without a client certificate" "remove $gateway_port from control_ports" \
		probe trips '^000 $' "$curl https://$control_ip:$gateway_port/"
	check "it cannot reach the watchdog without a token" "remove $watchdog_port from control_ports" \
		probe trips '^000 $' "$curl https://$control_ip:$watchdog_port/"
	check "$node is connected again" "egwd restore $node" state_is "$node" connected
}

verify_kubernetes() {
	local argument agreed='' node='the sandbox node' control_ip
	for argument; do
		case $argument in
		--dry-run) dry_run=yes ;;
		--yes) agreed=yes ;;
		*) misused "unknown option '$argument'" ;;
		esac
	done
	need_root_unless_dry
	control_ip=$(choice CONTROL_IP)
	[[ $control_ip || $dry_run ]] || die 2 "this is not a Kubernetes control node" "leave the options out"
	[[ $dry_run ]] || verify_daemon
	verify_cluster
	if ((failures)); then
		echo "The other checks need these to pass."
		return
	fi
	verify_sandbox
	[[ ! $node ]] || verify_boundary
}
