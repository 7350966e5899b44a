#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
#
# The control node's end of a link. deploy/control-node.sh installs this as egwd-link, for egwd-link@.service.
set -euo pipefail

[[ $# == 2 && $1 =~ ^(up|nat|down)$ ]] || { echo "usage: ${0##*/} up|nat|down INTERFACE" >&2 && exit 2; }
link=$2 NETWORK='' NETWORK6=''

# masquerade ip|ip6 SOURCES
masquerade() {
	nft "add table $1 egwd_nat
		add chain $1 egwd_nat from_$link { type nat hook postrouting priority srcnat; }
		flush chain $1 egwd_nat from_$link
		add rule $1 egwd_nat from_$link $1 saddr $2 masquerade"
}

nat() {
	# shellcheck source=/dev/null
	. "/etc/egwd/links/$link"
	masquerade ip "$NETWORK.0/24"
	[[ ! $NETWORK6 ]] || masquerade ip6 "$NETWORK6::/64"
}

# stop_ipv6 add|delete: IPv6 forwarding has no switch for one interface, so a routing rule stands in for it.
stop_ipv6() {
	ip -6 rule "$1" priority 1 iif "$link" prohibit 2>/dev/null || true
}

is_governed() {
	nft "get element inet egwd links { \"$link\" }" >/dev/null
}

up() {
	# Fails, and so leaves forwarding off, unless egwd's rules govern the link. The question also fails if the
	# daemon replaces them just then, as it does after a flush.
	is_governed 2>/dev/null || { sleep 1 && is_governed; }
	nat
	ip -batch - <<-END
		address replace $NETWORK.1/30 dev $link
		link set dev $link up
		route replace $NETWORK.128/25 via $NETWORK.2 dev $link
	END
	sysctl -q net/ipv4/ip_forward=1 "net/ipv4/conf/$link/forwarding=1"
	if [[ $NETWORK6 ]]; then
		ip -batch - <<-END
			address replace $NETWORK6::1/126 dev $link nodad
			route replace $NETWORK6::1:0/112 via $NETWORK6::2 dev $link
		END
		sysctl -q net/ipv6/conf/all/forwarding=1
	fi
	stop_ipv6 delete
}

down() {
	stop_ipv6 add
	sysctl -qe "net/ipv4/conf/$link/forwarding=0"
}

case $1 in
up) up ;;
nat) nat ;;
down) down ;;
esac
