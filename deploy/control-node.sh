#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
set -euo pipefail

usage() {
	cat <<-END
		usage: CONTROL_IP=ADDRESS deploy/control-node.sh [--shared-link | --dedicated-link] [--dry-run]
		       deploy/control-node.sh --routed --interface NAME [OPTION...]
		       deploy/control-node.sh --reset [--dry-run]

		The first form installs egwd, unless its package has, a k3s server and OpenShell's gateway. See
		docs/openshell.md. The interface with CONTROL_IP is kept for one sandbox node, and all else on it is
		refused, unless that would lock someone out.

		  --shared-link         govern only the nodes' addresses on it; root on a node can then go round egwd
		  --dedicated-link      keep it for one node even if others seem to use it
		  --dry-run             print each change instead of making it

		The second installs only egwd, and makes this machine the only way out for a sandbox node.
		Run it again to upgrade, or with another interface to add a node. See docs/setup.md.

		  --routed              sandboxes are addresses behind the link
		  --interface NAME      the port that is wired to the sandbox node
		  --node NAME           default: box1, box2, ...
		  --subnet NETWORK/24   for the link and its sandboxes; default: a free one in 10.99.0.0/16
		  --subnet6 NETWORK/64  the same for IPv6, or none; default: a random private one
		  --resolver ADDRESS    the sandboxes' DNS server; default: this machine's
		  --on-trip cut|finding when the node itself opens a connection it was not allowed; default: cut
		  --staged DIR          build nothing; install what \`meson install --destdir DIR\` left
		  --dry-run             print each change instead of making it
		  --reset               remove k3s, the links and egwd; keeps /etc/egwd and /var/lib/egwd
	END
}

checkout=$(dirname "$(readlink -f "$0")")/..
# shellcheck source=deploy/common.sh
. "$checkout/deploy/common.sh"
# shellcheck source=deploy/packages.sh
. "$checkout/deploy/packages.sh"
# shellcheck source=deploy/kubernetes/control-node.sh
. "$checkout/deploy/kubernetes/control-node.sh"

shared=/usr/local/share/egwd
! is_packaged || shared=$checkout
manifest=/usr/local/share/egwd/installed-files
forwarding_before=/usr/local/share/egwd/ip_forward-before
forwarding6_before=/usr/local/share/egwd/ipv6-forwarding-before

parse() {
	interface='' node='' subnet='' subnet6='' resolver='' on_trip=cut staged=''
	while (($#)); do
		case $1 in
		-h | --help) usage && exit ;;
		--routed) shift && continue ;;
		--dry-run) dry_run=yes && shift && continue ;;
		--reset) misused "--reset goes alone" ;;
		--interface | --node | --subnet | --subnet6 | --resolver | --on-trip | --staged) ;;
		*) misused "unknown option '$1'" ;;
		esac
		[[ ${2:-} ]] || misused "$1 needs a value"
		case $1 in
		--interface) check_name "$1" "$2" 15 && interface=$2 ;;
		--node) check_name "$1" "$2" 50 && node=$2 ;;
		--subnet) check_subnet "$2" && subnet=$2 ;;
		--subnet6) [[ $2 == none ]] || check_subnet6 "$2"
			subnet6=$2 ;;
		--resolver) check_address "$1" "$2" && resolver=$2 ;;
		--on-trip) [[ $2 =~ ^(cut|finding)$ ]] || misused "--on-trip takes cut or finding, not '$2'"
			on_trip=$2 ;;
		--staged) [[ -x $2/usr/local/sbin/egwd ]] || misused "$2 has no usr/local/sbin/egwd"
			staged=$2 ;;
		esac
		shift 2
	done
	[[ $interface ]] || misused "--interface is missing"
}

# free_name PREFIX: the first of PREFIX1, PREFIX2, ... that the configuration does not use.
free_name() {
	local number=1
	while config_has_key "$1$number"; do
		number=$((number + 1))
	done
	echo "$1$number"
}

is_free() {
	! grep -qsxF "NETWORK=${1%.0/24}" -r "$links" &&
		! { ip -4 route show root "$1" && ip -4 route show match "$1"; } |
		grep -vE "^(default|0.0.0.0/1|128.0.0.0/1) | dev $interface " | grep . >/dev/null
}

free_subnet() {
	local third
	for third in {0..255}; do
		is_free "10.99.$third.0/24" && echo "10.99.$third.0/24" && return
	done
	die 2 "all of 10.99.0.0/16 is in use here" "choose a network with --subnet"
}

is_free6() {
	! grep -qsxF "NETWORK6=${1%::/64}" -r "$links" &&
		! { ip -6 route show root "$1" && ip -6 route show match "$1"; } |
		grep -vE "^(default|::/1|8000::/1) | dev $interface " | grep . >/dev/null
}

# Unique local addresses, as in RFC 4193.
random_subnet6() {
	printf 'fd%02x:%x:%x::/64\n' $((SRANDOM % 256)) $((SRANDOM % 65535 + 1)) $((SRANDOM % 65535 + 1))
}

settle_subnet6() {
	[[ $subnet6 ]] || ! has_ipv6 "$interface" || subnet6=$(random_subnet6)
	[[ ${subnet6:=none} != none ]] || return 0
	need_ipv6 "$interface"
	is_free6 "$subnet6" || die 2 "$subnet6 overlaps a network that is in use here" "choose another with --subnet6"
}

# keep VARIABLE VALUE: a link that is set up keeps its settings.
keep() {
	[[ ${!1:-$2} == "$2" ]] || die 2 "$interface is already set up with --$1 $2" \
		"leave that option out; or --reset, then remove $links/$interface and its node in $config"
	printf -v "$1" %s "$2"
}

settle_options() {
	local other
	need_interface "$interface"
	if [[ -e $links/$interface ]]; then
		keep node "$(link_setting "$interface" NODE)"
		keep subnet "$(link_setting "$interface" NETWORK).0/24"
		other=$(link_setting "$interface" NETWORK6)
		other=${other:+$other::/64}
		keep subnet6 "${other:-none}"
		keep resolver "$(link_setting "$interface" RESOLVER)"
		sandbox=$(link_setting "$interface" SANDBOX)
		return
	fi
	! grep -qxF "$interface" <<<"$(uplinks)" ||
		die 2 "$interface carries the default route, and governing it would lock you out" \
			"give the sandbox node a port of its own"
	! config_has "\\binterface:\\s*[\"']?\\Q$interface\\E([\"'\\s,}]|\$)" ||
		die 2 "$config already governs $interface" "remove that node from it, or choose another port"
	node=${node:-$(free_name box)} sandbox=$(free_name agent-)
	! config_has_key "$node" || die 2 "$config already uses the name $node" "choose another with --node"
	subnet=${subnet:-$(free_subnet)}
	is_free "$subnet" || die 2 "$subnet overlaps a network that is in use here" "choose another with --subnet"
	settle_subnet6
	for other in $(known_links); do
		resolver=${resolver:-$(link_setting "$other" RESOLVER)}
	done
	resolver=${resolver:-$(own_resolver)}
	[[ $resolver ]] || die 2 "found no DNS server that a sandbox could reach" "name one with --resolver"
	[[ ! -e $config ]] || config_has "(?<![0-9.])\\Q$resolver\\E(?![0-9.])" ||
		die 2 "$resolver is not among the resolvers in $config" "add it there, or name one of them with --resolver"
}

build() {
	local log
	! is_packaged || return 0
	install_packages build
	echo "Building egwd"
	staged=$work/staged
	log=$(stage_egwd "$checkout" "$work/build" "$staged" 2>&1) ||
		die 1 "the build failed:"$'\n'"$log" "mend the first error above"
}

# place FILE TARGET MODE: sets $upgraded if that changes anything.
place() {
	grep -qsxF "$2" "$manifest" || echo "$2" >>"$manifest"
	cmp -s "$1" "$2" && return
	install -D -m "$3" "$1" "$2.new"
	mv "$2.new" "$2"
	upgraded=yes
}

install_egwd() {
	local mode file
	upgraded=''
	install_packages run setup
	mkdir -p "${manifest%/*}"
	[[ -e $forwarding_before ]] || sysctl -n net.ipv4.ip_forward >"$forwarding_before"
	while read -r mode file; do
		place "$staged/$file" "/$file" "$mode"
	done < <([[ ! $staged ]] || find "$staged" -type f -printf '%m %P\n')
	place "$checkout/deploy/egwd-link@.service" /usr/local/lib/systemd/system/egwd-link@.service 644
	place "$checkout/deploy/egwd-link.sh" /usr/local/libexec/egwd/egwd-link 755
	systemd-sysusers egwd.conf
}

# Once it forwards IPv6, the kernel ignores its router's advertisements, and drops the routes that they gave.
prepare_for_ipv6() {
	local uplink file
	[[ -e $forwarding6_before ]] || sysctl -n net.ipv6.conf.all.forwarding | put "$forwarding6_before" 644
	for uplink in $(uplinks); do
		[[ $(sysctl -ne "net/ipv6/conf/$uplink/"{accept_ra,forwarding} | paste -sd ' ') == "1 0" ]] || continue
		file=/etc/sysctl.d/egwd-$uplink.conf
		put "$file" 644 <<<"net/ipv6/conf/$uplink/accept_ra = 2"
		[[ $dry_run ]] || echo "$file" >>"$manifest"
		act sysctl -q --load "$file"
	done
}

starting_config() {
	cat <<-END
		# See egwd.yaml(5). After a change: egwd check && egwd reload

		# The DNS servers in the sandboxes' resolv.conf. Queries to any other are refused.
		resolvers: [$resolver]

		nodes:

		sandboxes:
	END
}

# also_ipv6 SUFFIX...: further items for a list of addresses.
also_ipv6() {
	[[ ! $network6 ]] || printf ', "%s"' "${@/#/$network6::}"
}

node_entry() {
	cat <<-END
		$node:
		  interface: $interface
		  addresses: [$network.2, $network.129$(also_ipv6 2 1:129)]
		  # The node itself may reach nothing, not even for apt, until you give it a policy here.
		  # With cut, one attempt disconnects it until \`egwd restore $node\`; finding only reports.
		  on_trip: $on_trip
	END
}

sandbox_entry() {
	cat <<-END
		$sandbox:
		  node: $node
		  addresses: [$network.130$(also_ipv6 1:130)]
		  policy: httpbin.yaml
	END
}

# Only ever adds lines, and only if the result is valid and the daemon takes it.
add_node() {
	local before=$work/before.yaml draft=$config.new
	mkdir -p "$links"
	[[ -e /etc/egwd/httpbin.yaml ]] || cp "$shared/policy/httpbin.yaml" /etc/egwd/
	if [[ -e $config ]]; then cp -p "$config" "$before"; else starting_config >"$before"; fi
	cp -p "$before" "$draft"
	add_entry nodes "$(node_entry)" <"$before" | add_entry sandboxes "$(sandbox_entry)" >"$draft"
	if ! egwd check --config "$draft" >"$work/check.log" 2>&1; then
		cat "$work/check.log" >&2
		rm "$draft"
		die 2 "cannot add $node to $config, which is unchanged" \
			"mend it, with \`nodes:\` and \`sandboxes:\` each on a line of its own"
	fi
	[[ -e $config ]] || rm "$before"
	mv "$draft" "$config"
	if ! apply; then
		if [[ -e $before ]]; then cp -p "$before" "$config"; else rm "$config"; fi
		die 1 "egwd did not take $node, so $config is as it was" "see \`journalctl -u egwd\`"
	fi
}

show_node() {
	[[ -e $config ]] || starting_config | put "$config" 644
	echo "would add to nodes in $config:" && node_entry | sed 's/^/    /'
	echo "would add to sandboxes in $config:" && sandbox_entry | sed 's/^/    /'
}

link_settings() {
	printf 'NODE=%s\nSANDBOX=%s\nNETWORK=%s\nNETWORK6=%s\nRESOLVER=%s\n' \
		"$node" "$sandbox" "$network" "$network6" "$resolver"
}

upgrade() {
	egwd check >"$work/check.log" 2>&1 || die 2 "$(<"$work/check.log")" "mend that, and run this again"
	apply || die 1 "egwd did not start" "see \`journalctl -u egwd\`"
}

apply() {
	if [[ $upgraded ]] || ! systemctl is-active --quiet egwd.service; then
		systemctl daemon-reload && systemctl restart egwd.service
	else
		egwd reload >/dev/null
	fi
}

set_up() {
	[[ -d /run/systemd/system ]] || die 1 "this machine does not run systemd" "see egwd(8) to run egwd by hand"
	settle_options
	network=${subnet%.0/24} network6=''
	[[ $subnet6 == none ]] || network6=${subnet6%::/64}
	make_work_folder
	[[ $staged ]] || act build
	act install_egwd
	if [[ -e $links/$interface ]]; then
		act upgrade
	else
		if [[ $dry_run ]]; then show_node; else add_node; fi
		link_settings | put "$links/$interface" 644
	fi
	[[ ! $network6 ]] || prepare_for_ipv6
	keep_network_manager_off "$interface"
	act systemctl enable --quiet egwd.service "$(link_unit "$interface")"
	act systemctl start egwd-close.service egwd-reclose.service
	act systemctl reload-or-restart "$(link_unit "$interface")" ||
		die 1 "forwarding from $interface stays off" \
			"check that $config has a node on it, and see \`journalctl -u '$(link_unit "$interface")'\`"
	[[ ! $dry_run ]] || return 0
	cat <<-END
		egwd governs $node on $interface. Its example sandbox, $sandbox, may reach only httpbin.org.

		First install all that the node needs: once behind this machine it can reach nothing itself,
		and with \`on_trip: cut\` one attempt (apt, say) disconnects it until \`egwd restore $node\`.
		Then run there, with the name of its own port:

		  sudo $scripts/sandbox-node.sh --subnet $subnet ${network6:+--subnet6 $subnet6 }--resolver $resolver --sandbox $sandbox --interface PORT

		And here: sudo $scripts/verify.sh
	END
}

# The links go down before the rules go, so that no sandbox is ever let out.
reset() {
	local link network network6
	for link in $(known_links); do
		network=$(link_setting "$link" NETWORK) network6=$(link_setting "$link" NETWORK6)
		systemctl disable --quiet --now "$(link_unit "$link")" 2>/dev/null || true
		[[ ! $network6 ]] || ip address delete "$network6::1/126" dev "$link" 2>/dev/null || true
		if ip address delete "$network.1/30" dev "$link" 2>/dev/null; then
			ip link set dev "$link" down
		fi
		ip -6 rule delete priority 1 iif "$link" prohibit 2>/dev/null || true
		let_network_manager_back "$link"
	done
	[[ -e $manifest ]] || { echo "egwd is not installed." && return; }
	sysctl -q "net.ipv4.ip_forward=$(<"$forwarding_before")"
	[[ ! -e $forwarding6_before ]] || sysctl -q "net.ipv6.conf.all.forwarding=$(<"$forwarding6_before")"
	systemctl disable --quiet --now egwd.service egwd-close.service egwd-reclose.service
	systemctl disable --quiet --now egwd-docker.service egwd-podman.socket 2>/dev/null || true
	systemctl stop egwd-guard.socket 2>/dev/null || true
	egwd teardown
	nft 'add table ip egwd_nat; delete table ip egwd_nat; add table ip6 egwd_nat; delete table ip6 egwd_nat'
	xargs -d '\n' rm -f <"$manifest"
	rm -r "${manifest%/*}"
	rm -df /usr/local/libexec/egwd
	systemctl daemon-reload
	! is_packaged || { echo "egwd is stopped and its links are down. Its package is still installed." && return; }
	echo "egwd is removed and its links are down. Kept: /etc/egwd, /var/lib/egwd and the user egwd."
}

case " $* " in
" --reset " | " --reset --dry-run " | " --dry-run --reset ")
	[[ $* == --reset ]] || dry_run=yes
	need_root_unless_dry
	reset_kubernetes
	act reset
	;;
*" --routed "*)
	parse "$@"
	need_root_unless_dry
	set_up
	;;
*) set_up_kubernetes "$@" ;;
esac
