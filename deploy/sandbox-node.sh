#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
set -euo pipefail

usage() {
	cat <<-END
		usage: NODE_IP=ADDRESS deploy/sandbox-node.sh TOKEN CONTROL_IP [--dry-run]
		       deploy/sandbox-node.sh --subnet NETWORK/24 --resolver ADDRESS --sandbox NAME --interface NAME
		                              [--subnet6 NETWORK/64] [--dry-run]
		       deploy/sandbox-node.sh --reset [--dry-run]

		The first form joins the control node's k3s cluster, as a node for OpenShell's workloads only. See
		docs/openshell.md.

		The second routes this machine and its sandboxes through the control node, and downloads nothing.
		deploy/control-node.sh prints the options to give. See docs/setup.md.

		  --subnet NETWORK/24  for the link and the sandboxes
		  --subnet6 NETWORK/64 the same for IPv6; default: none
		  --resolver ADDRESS   the sandboxes' DNS server
		  --sandbox NAME       the example sandbox, a network namespace
		  --interface NAME     the port that is wired to the control node
		  --dry-run            print each change instead of making it
		  --reset              undo all of it
	END
}

deploy=$(dirname "$(readlink -f "$0")")
# shellcheck source=deploy/common.sh
. "$deploy/common.sh"
# shellcheck source=deploy/kubernetes/sandbox-node.sh
. "$deploy/kubernetes/sandbox-node.sh"

settings=/etc/egwd-node
program=/usr/local/sbin/egwd-node
unit=/etc/systemd/system/egwd-node.service

parse() {
	interface='' subnet='' subnet6='' resolver='' sandbox=''
	while (($#)); do
		case $1 in
		-h | --help) usage && exit ;;
		--dry-run) dry_run=yes && shift && continue ;;
		--reset) misused "--reset goes alone" ;;
		--interface | --subnet | --subnet6 | --resolver | --sandbox) ;;
		*) misused "unknown option '$1'" ;;
		esac
		[[ ${2:-} ]] || misused "$1 needs a value"
		case $1 in
		--interface) check_name "$1" "$2" 15 && interface=$2 ;;
		--subnet) check_subnet "$2" && subnet=$2 ;;
		--subnet6) check_subnet6 "$2" && subnet6=$2 ;;
		--resolver) check_address "$1" "$2" && resolver=$2 ;;
		--sandbox) check_name "$1" "$2" 63 && sandbox=$2 ;;
		esac
		shift 2
	done
	[[ $interface && $subnet && $resolver && $sandbox ]] || misused "all four options are needed"
}

setting() {
	[[ ! -e $settings ]] || sed -n "s/^$1=//p" "$settings"
}

unit_text() {
	cat <<-END
		[Unit]
		Description=Route to the control node, and a bridge for sandboxes
		BindsTo=$(device_unit "$interface")
		After=$(device_unit "$interface")

		[Service]
		Type=oneshot
		RemainAfterExit=yes
		ExecStart=$program up

		[Install]
		WantedBy=$(device_unit "$interface")
	END
}

set_up() {
	local others wanted
	need_interface "$interface"
	[[ ! $subnet6 ]] || need_ipv6 "$interface"
	others=$(uplinks | grep -vxF "$interface" | paste -sd ' ') || true
	[[ ! $others ]] || die 1 "there is a default route on $others, which is a way around the control node" \
		"unplug that or take it down for good, then run this again"
	wanted=$(printf 'INTERFACE=%s\nNETWORK=%s\nRESOLVER=%s\nSANDBOX=%s\n' \
		"$interface" "${subnet%.0/24}" "$resolver" "$sandbox")
	[[ ! $subnet6 ]] || wanted+=$'\n'NETWORK6=${subnet6%::/64}
	if [[ -e $settings ]]; then
		[[ $(grep -v _BEFORE= "$settings") == "$wanted" ]] ||
			die 2 "this machine is already set up, with other options (see $settings)" "run --reset first"
	else
		[[ ! -e /run/netns/$sandbox ]] ||
			die 2 "there is already a network namespace $sandbox" "remove it, or choose another --sandbox"
		printf '%s\nFORWARDING_BEFORE=%s\nFORWARDING6_BEFORE=%s\n' "$wanted" "$(sysctl -n net.ipv4.ip_forward)" \
			"$(sysctl -ne net.ipv6.conf.all.forwarding)" | put "$settings" 644
	fi
	act install -D "$deploy/egwd-node.sh" "$program"
	[[ -e /etc/netns/$sandbox/resolv.conf ]] || put "/etc/netns/$sandbox/resolv.conf" 644 <<<"nameserver $resolver"
	keep_network_manager_off "$interface"
	act "$program" up
	unit_text | put "$unit" 644
	act systemctl enable --quiet egwd-node.service
	[[ ! $dry_run ]] || return 0
	cat <<-END
		This machine now routes through the control node. Try its example sandbox:

		  sudo ip netns exec $sandbox curl https://httpbin.org/get

		Outside a sandbox, connect to nothing that the control node has not allowed, not even for apt:
		by default, one attempt disconnects this machine until \`egwd restore\` is run there.
	END
}

reset() {
	[[ -e $settings ]] || { echo "This machine is not set up as a sandbox node." && return; }
	[[ ! -e $unit ]] || systemctl disable --quiet egwd-node.service
	! systemctl is-active --quiet egwd-node.service 2>/dev/null || systemctl stop egwd-node.service
	"$deploy/egwd-node.sh" down
	let_network_manager_back "$(setting INTERFACE)"
	rm -f "/etc/netns/$(setting SANDBOX)/resolv.conf"
	rmdir --ignore-fail-on-non-empty "/etc/netns/$(setting SANDBOX)" /etc/netns 2>/dev/null || true
	rm -f "$unit" "$program" "$settings"
	echo "This machine is no longer a sandbox node."
}

case " $* " in
" --reset " | " --reset --dry-run " | " --dry-run --reset ")
	[[ $* == --reset ]] || dry_run=yes
	need_root_unless_dry
	leave_cluster
	act reset
	;;
" "[!\ -]* | " --dry-run "[!\ -]* | " --dry-run ") join_cluster "$@" ;;
*)
	parse "$@"
	need_root_unless_dry
	set_up
	;;
esac
