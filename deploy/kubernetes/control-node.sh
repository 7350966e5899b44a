# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash disable=SC2154
#
# The Kubernetes half of ../control-node.sh, which lends it build and install_egwd.

# shellcheck source=deploy/kubernetes/common.sh
. "$checkout/deploy/kubernetes/common.sh"

audit_folder=/var/log/egwd-audit
audit_policy=/etc/rancher/k3s/egwd-audit-policy.yaml

server_settings() {
	cat <<-END
		node-ip: $CONTROL_IP
		flannel-iface: "$interface"
		tls-san: [$CONTROL_IP]
		node-label: [$role=control]
		disable: [traefik]
		# Otherwise nodes would join with the server's token, which opens the cluster's CA keys.
		agent-token-file: $join_token
		kube-apiserver-arg:
		- audit-policy-file=$audit_policy
		- audit-log-path=$audit_folder/audit.log
		- audit-log-maxsize=100
		- audit-log-maxbackup=10
		- audit-log-maxage=30
	END
}

gateway_values() {
	cat <<-END
		nodeSelector: {$role: control}
		service: {type: NodePort, nodePort: $gateway_port}
		server: {drivers: {kubernetes: {allowDriverConfig: true}}}
		pkiInitJob: {serverIpAddresses: [$CONTROL_IP]}
	END
}

start_server() {
	[[ -s $join_token ]] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' | put "$join_token" 600
	put "$audit_policy" 600 <"$here/audit-policy.yaml"
	act install -d -m 750 -g egwd-cluster "$audit_folder"
	# The API server keeps the mode and group of a log that it finds, and would make its own private.
	[[ -e $audit_folder/audit.log ]] || put "$audit_folder/audit.log" 640 egwd-cluster </dev/null
	server_settings | put "$k3s_settings" 644
	install_k3s server
	eventually 300 "this node to be ready" kubectl wait node --selector "$role=control" --for condition=Ready
}

# checked_download FOLDER ARCHIVE SUMS
checked_download() {
	download "$1/$2" "$work/$2"
	download "$1/$3" "$work/$3"
	act env -C "$work" sha256sum --check --quiet --ignore-missing "$3"
}

install_commands() {
	local platform archive
	platform=linux-$(dpkg --print-architecture)
	if [[ $(helm version --template '{{.Version}}' 2>/dev/null) != "$helm_version" ]]; then
		archive=helm-$helm_version-$platform.tar.gz
		checked_download https://get.helm.sh "$archive" "$archive.sha256sum"
		act tar -xzf "$work/$archive" -C /usr/local/bin --no-same-owner --strip-components 1 "$platform/helm"
	fi
	if [[ $(openshell --version 2>/dev/null) != "openshell $openshell_version" ]]; then
		archive=openshell-$(uname -m)-unknown-linux-musl.tar.gz
		checked_download "https://github.com/NVIDIA/OpenShell/releases/download/v$openshell_version" \
			"$archive" openshell-checksums-sha256.txt
		act tar -xzf "$work/$archive" -C /usr/local/bin --no-same-owner openshell
	fi
}

start_gateway() {
	act kubectl apply -f \
		"https://github.com/kubernetes-sigs/agent-sandbox/releases/download/$agent_sandbox_version/sandbox.yaml"
	act kubectl -n agent-sandbox-system wait deployment --all --for condition=Available --timeout 300s
	gateway_values | put "$work/gateway.yaml" 644
	# A second run must keep what watchdog.sh registered.
	upgrade_gateway --install --create-namespace --reset-then-reuse-values --values "$work/gateway.yaml"
	apply_objects <"$here/gateway-ingress.yaml"
	introduce_cli "${XDG_CONFIG_HOME:-$HOME/.config}"
}

make_template() {
	local toleration="{\"key\":\"$taint\",\"operator\":\"Exists\",\"effect\":\"NoSchedule\"}"
	act openshell sandbox template delete sandboxes 2>/dev/null || true
	act openshell sandbox template create sandboxes --image "$workload_image" --driver-config-json \
		"{\"kubernetes\":{\"pod\":{\"node_selector\":{\"$role\":\"sandboxes\"},\"tolerations\":[$toleration]}}}"
}

# Prints who else needs $interface, if anyone does.
other_user_of_link() {
	local peer
	if grep -qxF "$interface" <<<"$(uplinks)"; then
		echo "it carries the default route" && return
	fi
	# sudo does not pass SSH_CONNECTION on.
	for peer in ${SSH_CONNECTION:+"${SSH_CONNECTION%% *}"} \
		$(ss -Htn state established '( sport = :22 )' | awk '{ print $4 }' | sed -E 's/:[0-9]+$|[][]|::ffff:|%[^]:]*//g'); do
		[[ $(ip route get "$peer" 2>/dev/null) != *" dev $interface "* ]] ||
			{ echo "it carries an SSH connection from $peer" && return; }
	done
	peer=$(own_resolver)
	if [[ $peer && $(ip route get "$peer" 2>/dev/null) == *" dev $interface "* ]]; then
		echo "it leads to the DNS server $peer"
	elif [[ $(ip -oneline link show dev "$interface") == *NOARP* ]]; then
		echo "it is a tunnel, whose peers cannot be counted"
	elif (($(ip -4 neighbour show dev "$interface" | grep -oP 'lladdr \K\S+' | sort -u | wc -l) > 1)); then
		echo "several machines are on it"
	fi
}

# Sets $link, and for a shared one $why_shared.
choose_link() {
	why_shared='you chose that'
	[[ $link != dedicated ]] || ! grep -qxF "$interface" <<<"$(uplinks)" ||
		die 2 "$interface carries the default route, so it is no dedicated link" "give --shared-link"
	[[ ! $link ]] || return 0
	why_shared=$(other_user_of_link)
	[[ $why_shared ]] || link=dedicated
}

describe_link() {
	if [[ $link != dedicated ]]; then
		echo "$interface is a shared link, because $why_shared."
		echo "Root on a sandbox node can go round egwd by taking another address. Prefer a cable of its own."
	elif [[ -e $config ]] && ! config_has "links:.*(?<![\\w.-])\\Q$interface\\E(?![\\w.-])"; then
		echo "$config is left as it is. Until $interface is under \`links\` there, the link is shared,"
		echo "and root on a sandbox node can go round egwd by taking another address."
	else
		echo "$interface is dedicated to one sandbox node: egwd will refuse any other machine on it."
	fi
}

parse_kubernetes() {
	staged='' link=$(choice LINK)
	while (($#)); do
		case $1 in
		-h | --help) usage && exit ;;
		--dry-run) dry_run=yes ;;
		--dedicated-link) link=dedicated ;;
		--shared-link) link=shared ;;
		--staged) [[ -x ${2:-}/usr/local/sbin/egwd ]] || misused "--staged needs a folder with usr/local/sbin/egwd"
			staged=$2 && shift ;;
		*) misused "without --routed there is no option '$1'" ;;
		esac
		shift
	done
	CONTROL_IP=${CONTROL_IP:-$(choice CONTROL_IP)}
	[[ $CONTROL_IP ]] || misused "set CONTROL_IP to the address at which sandbox nodes reach this machine"
	check_address CONTROL_IP "$CONTROL_IP"
	interface=$(own_interface CONTROL_IP) || exit
	choose_link
}

set_up_kubernetes() {
	local token=TOKEN
	parse_kubernetes "$@"
	need_root_unless_dry
	make_work_folder
	[[ $staged ]] || act build
	act install_egwd
	act install_packages kubernetes
	printf 'CONTROL_IP=%s\nLINK=%s\nRESOLVER=%s\n' "$CONTROL_IP" "$link" "$(own_resolver)" | put "$chosen" 644
	start_server
	install_commands
	start_gateway
	make_template
	[[ $dry_run ]] || token=$(</var/lib/rancher/k3s/server/agent-token)
	cat <<-END

		The cluster and the gateway are up, but nothing is governed yet. On each sandbox node run:

		  sudo NODE_IP=ITS_ADDRESS $scripts/sandbox-node.sh $token $CONTROL_IP

		Then here: sudo $scripts/watchdog.sh && sudo $scripts/verify.sh

		$(describe_link)
	END
}

reset_kubernetes() {
	[[ -e $chosen ]] || return 0
	act systemctl disable --quiet --now egwd-cluster.service egwd-middleware.service || true
	[[ ! -x /usr/local/bin/k3s-uninstall.sh ]] || act /usr/local/bin/k3s-uninstall.sh
	act rm -rf "$chosen" "$k3s_settings" "$join_token" "$audit_policy" /etc/egwd/cluster /etc/egwd/middleware \
		"${XDG_CONFIG_HOME:-$HOME/.config}/openshell/gateways/$OPENSHELL_GATEWAY"
	echo "k3s is removed. Kept: helm, openshell and $audit_folder."
}
