# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash disable=SC2154
#
# The Kubernetes half of ../sandbox-node.sh.

# shellcheck source=deploy/kubernetes/common.sh
. "$deploy/kubernetes/common.sh"
# shellcheck source=deploy/packages.sh
. "$deploy/packages.sh"

filter_rules=/etc/egwd-filter.nft
filter_unit=/etc/systemd/system/egwd-filter.service

agent_settings() {
	cat <<-END
		server: https://$control_ip:6443
		token-file: $join_token
		node-ip: $NODE_IP
		flannel-iface: "$interface"
		node-label: [$role=sandboxes]
		# Keeps supervisors, and everything else that is trusted, off this machine.
		node-taint: ["$taint=true:NoSchedule"]
	END
}

# filter_forwarding CONTROL_IP: Kubernetes makes a node a router for anyone who can reach it, and masquerades
# what it passes on. The control node would take that for the node's own doing, and cut it off.
filter_forwarding() {
	put "$filter_rules" 644 <<-END
		add table ip egwd_filter
		flush table ip egwd_filter
		add chain ip egwd_filter forward { type filter hook forward priority filter; }
		add rule ip egwd_filter forward iifname != "cni0" oifname "flannel.1" drop
		add rule ip egwd_filter forward iifname != "cni0" rt ip nexthop $1 drop
	END
	put "$filter_unit" 644 <<-END
		[Unit]
		Description=Pass nothing from other machines on to the control node
		Before=k3s-agent.service
		After=nftables.service
		PartOf=nftables.service
		ReloadPropagatedFrom=nftables.service

		[Service]
		Type=oneshot
		RemainAfterExit=yes
		ExecStart=nft -f $filter_rules
		ExecReload=nft -f $filter_rules
		ExecStop=-nft delete table ip egwd_filter

		[Install]
		WantedBy=multi-user.target
	END
	act systemctl enable --quiet egwd-filter.service
	act systemctl reload-or-restart egwd-filter.service
}

join_cluster() {
	local operands=() argument token control_ip
	for argument; do
		case $argument in
		--dry-run) dry_run=yes ;;
		-*) misused "joining a cluster takes no option '$argument'" ;;
		*) operands+=("$argument") ;;
		esac
	done
	((${#operands[@]} == 2)) || misused "give the token and the address that control-node.sh printed"
	token=${operands[0]} control_ip=${operands[1]}
	check_address CONTROL_IP "$control_ip"
	[[ $token != *::server:* ]] || die 2 "that is the server's token, which would hand this machine the cluster" \
		"use the one that control-node.sh printed"
	[[ ${NODE_IP:-} ]] || misused "set NODE_IP to this machine's address on the way to the control node"
	check_address NODE_IP "$NODE_IP"
	interface=$(own_interface NODE_IP) || exit
	[[ $NODE_IP != "$control_ip" ]] || die 2 "this is the control node" "run this on the sandbox node"
	need_root_unless_dry
	make_work_folder
	put "$join_token" 600 <<<"$token"
	agent_settings | put "$k3s_settings" 644
	act install_packages run
	filter_forwarding "$control_ip"
	install_k3s agent
	cat <<-END

		This machine has joined. Once the watchdog runs, it may itself reach only what the control node allows:
		by default, one other attempt through that link disconnects it until \`egwd restore\` is run there.
	END
}

leave_cluster() {
	[[ -e $k3s_settings && ! -e $chosen ]] || return 0
	[[ ! -x /usr/local/bin/k3s-agent-uninstall.sh ]] || act /usr/local/bin/k3s-agent-uninstall.sh
	[[ ! -e $filter_unit ]] || act systemctl disable --quiet --now egwd-filter.service
	act rm -f "$k3s_settings" "$join_token" "$filter_rules" "$filter_unit"
	echo "k3s is removed."
}
