#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
set -uo pipefail

usage() {
	cat <<-END
		usage: deploy/verify.sh [--yes] [--dry-run]
		       deploy/verify.sh --reset [--dry-run]

		Checks a live control node or container host, and prints PASS or FAIL for each check. Exit status 1 if a check fails.
		On a routed one it changes nothing, and sends only a ping to each sandbox node. With Kubernetes it
		runs a sandbox into quarantine, then cuts and restores that sandbox's node.

		  --yes      cut that node even though other sandboxes run there, which stops them
		  --dry-run  list the checks instead of running them
		  --reset    check instead that control-node.sh --reset left nothing running
	END
}

# shellcheck source=deploy/common.sh
. "$(dirname "$(readlink -f "$0")")/common.sh"
# shellcheck source=deploy/kubernetes/common.sh
. "$(dirname "$(readlink -f "$0")")/kubernetes/common.sh"
# shellcheck source=deploy/kubernetes/verify.sh
. "$here/verify.sh"

failures=0

# check CLAIM REMEDY COMMAND...
check() {
	if [[ $dry_run ]]; then
		echo "would check: $1"
	elif "${@:3}" &>/dev/null; then
		echo "PASS $1"
	else
		printf 'FAIL %s\n  fix: %s\n' "$1" "${2//deploy\//$scripts/}"
		failures=$((failures + 1))
	fi
}

# prints PATTERN COMMAND...
prints() {
	local said
	said=$("${@:2}") && grep -qE -- "$1" <<<"$said"
}

not() {
	! "$@"
}

all_enabled() {
	local unit
	for unit; do
		systemctl is-enabled --quiet "$unit" || return
	done
}

is_confined() {
	local status
	status=/proc/$(systemctl show --value -p MainPID egwd.service)/status
	grep -qP "^Uid:\t$(id -u egwd)\t" "$status" && grep -qP '^CapBnd:\t0+3000$' "$status" &&
		grep -qP '^Seccomp:\t2$' "$status"
}

# The node's firewall may drop the ping, but not the ARP request before it.
answers() {
	ping -c 1 -W 3 -I "$1" "$2" || prints REACHABLE ip neighbour show "$2" dev "$1"
}

verify_daemon() {
	check "the configuration is valid" "egwd check" egwd check
	check "egwd is running and answers" "systemctl start egwd; journalctl -u egwd" egwd status
	check "egwd runs as its own user, confined" "systemctl cat egwd" is_confined
	check "egwd closes the links and starts at boot" "systemctl enable egwd" \
		all_enabled egwd.service egwd-close.service egwd-reclose.service
	check "packets are queued to egwd" "systemctl restart egwd" \
		prints "to egwd, on queue" nft list chain inet egwd judge_queue
	check "the guard against a flush is in place" "systemctl restart egwd" \
		prints "flags owner" nft list table inet egwd_guard
	check "egwd can save its state" "egwd status" not prints "cannot save" egwd status
	check "this machine has a default route" "connect it" prints . ip -4 route show default
}

# latest PATTERN LOG-OPTION...: the time of the latest such event in the last five minutes, or 0.
latest() {
	{ echo 0 && egwd log --since 5m --json "${@:2}" | grep "$1" | grep -oP '"ts":\K[\d.]+'; } | tail -1
}

# forwards_for NODE: a firewall that drops by default may well accept the link's traffic. Only a sandbox can
# send any, and egwd admits its connection only once the server has answered.
forwards_for() {
	local passed started
	prints "hook forward .*policy drop" nft list chains || return 0
	passed=$(latest '"event":"flow".*"protocol":"tcp"' --sandbox "$1" --decision allow)
	started=$(latest '"event":"ready"')
	awk -v passed="$passed" -v started="$started" 'BEGIN { exit !(passed > started) }'
}

verify_ipv6() {
	local link=$1 node=$2 network6=$3 restart=$4
	check "$link has an IPv6 route to its sandboxes" "$restart" \
		prints "via $network6::2 " ip -6 route show "$network6::1:0/112" dev "$link"
	check "$link forwards IPv6" "$restart" forwards_ipv6 "$link"
	check "$link has IPv6 NAT" "$restart" prints "$network6::/64 masquerade" nft list chain ip6 egwd_nat "from_$link"
	check "$node answers over IPv6" "run deploy/sandbox-node.sh there, with --subnet6 $network6::/64" \
		answers "$link" "$network6::2"
}

forwards_ipv6() {
	prints '^1$' sysctl -n net.ipv6.conf.all.forwarding && not prints prohibit ip -6 rule show iif "$1"
}

verify_link() {
	local link=$1 node network network6 restart
	node=$(link_setting "$link" NODE) network=$(link_setting "$link" NETWORK) network6=$(link_setting "$link" NETWORK6)
	restart="systemctl restart '$(link_unit "$link")'"
	check "$link is governed" "give $node the interface $link in /etc/egwd/egwd.yaml, then egwd reload" \
		nft "get element inet egwd links { \"$link\" }"
	check "$link comes up at boot" "deploy/control-node.sh --routed --interface $link" \
		all_enabled "$(link_unit "$link")"
	check "$link has a route to its sandboxes" "$restart" \
		prints "via $network.2 " ip route show "$network.128/25" dev "$link"
	check "$link forwards" "$restart" prints '^1$' sysctl -n "net/ipv4/conf/$link/forwarding"
	check "$link has NAT" "$restart" prints "$network.0/24 masquerade" nft list chain ip egwd_nat "from_$link"
	check "other firewalls let $link's traffic pass" \
		"one drops by default, as Docker and ufw do: let it accept $link, fetch a page in a sandbox, and retry" \
		forwards_for "$node"
	check "$node is not cut off" "egwd report $node; egwd restore $node" \
		not nft "get element inet egwd cut_links { \"$link\" }"
	check "$node answers" "check the cable, and run deploy/sandbox-node.sh there" answers "$link" "$network.2"
	[[ ! $network6 ]] || verify_ipv6 "$link" "$node" "$network6" "$restart"
}

has_containers() {
	config_has_key docker 2>/dev/null
}

verify_containers() {
	local findings
	check "egwd follows the container engine from each boot" "egwd docker setup" all_enabled egwd-docker.service
	[[ $dry_run ]] || findings=$(egwd doctor)
	check "the engine answers, and every container is governed" "egwd status" grep -q '^ok *docker:' <<<"${findings:-}"
	check "traffic between containers passes egwd" "egwd docker setup" grep -q '^ok *br_netfilter:' <<<"${findings:-}"
}

verify_reset() {
	local link again="deploy/control-node.sh --reset"
	check "egwd is not running" "$again" not systemctl is-active --quiet egwd.service
	check "its units are gone" "$again" not prints egwd find /etc/systemd/system /usr/local/lib
	check "its tables are gone" "$again" not prints ' egwd(_guard|_nat)?$' nft list tables
	for link in $(known_links); do
		check "$link has no address" "$again" \
			not prints "inet6? ($(link_setting "$link" NETWORK).1|$(link_setting "$link" NETWORK6)::1)/" \
			ip address show dev "$link"
	done
}

verify_routed() {
	local link
	need_root_unless_dry
	verify_daemon
	! has_containers || verify_containers
	has_containers || check "a link is set up" "deploy/control-node.sh --routed" prints . known_links
	for link in $(known_links); do
		verify_link "$link"
	done
}

case $* in
--reset) need_root && verify_reset ;;
"--reset --dry-run" | "--dry-run --reset") dry_run=yes && verify_reset ;;
--dry-run) dry_run=yes
	if [[ -e $chosen ]] || { [[ ! $(known_links) ]] && ! has_containers; }; then verify_kubernetes; else verify_routed; fi ;;
-h | --help) usage ;;
"") if [[ -e $chosen ]]; then verify_kubernetes; else verify_routed; fi ;;
*) verify_kubernetes "$@" ;;
esac
((failures == 0))
