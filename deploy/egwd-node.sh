#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
#
# A sandbox node's network. deploy/sandbox-node.sh installs this as egwd-node, to run at every boot.
# There is no NAT here: the control node tells sandboxes apart by their addresses.
set -euo pipefail

INTERFACE='' NETWORK='' NETWORK6='' SANDBOX='' FORWARDING_BEFORE='' FORWARDING6_BEFORE=''
# shellcheck source=/dev/null
. /etc/egwd-node

exists() {
	ip link show dev "$1" &>/dev/null
}

up6() {
	sysctl -q net.ipv6.conf.all.forwarding=1
	ip -batch - <<-END
		address replace $NETWORK6::2/126 dev $INTERFACE nodad
		route replace default via $NETWORK6::1 dev $INTERFACE
		address replace $NETWORK6::1:129/112 dev egwd0 nodad
	END
	ip -netns "$SANDBOX" -batch - <<-END
		address replace $NETWORK6::1:130/112 dev eth0 nodad
		route replace default via $NETWORK6::1:129
	END
}

down6() {
	sysctl -q "net.ipv6.conf.all.forwarding=$FORWARDING6_BEFORE"
	ip route delete default via "$NETWORK6::1" 2>/dev/null || true
	ip address delete "$NETWORK6::2/126" dev "$INTERFACE" 2>/dev/null || true
}

up() {
	exists egwd0 || ip link add egwd0 type bridge
	[[ -e /run/netns/$SANDBOX ]] || ip netns add "$SANDBOX"
	exists egwd0-example || ip link add egwd0-example type veth peer name eth0 netns "$SANDBOX"
	ip -batch - <<-END
		address replace $NETWORK.2/30 dev $INTERFACE
		link set dev $INTERFACE up
		route replace default via $NETWORK.1 dev $INTERFACE
		address replace $NETWORK.129/25 dev egwd0
		link set dev egwd0 up
		link set dev egwd0-example master egwd0 up
	END
	ip -netns "$SANDBOX" -batch - <<-END
		link set dev lo up
		address replace $NETWORK.130/25 dev eth0
		link set dev eth0 up
		route replace default via $NETWORK.129
	END
	sysctl -q net.ipv4.ip_forward=1
	[[ ! $NETWORK6 ]] || up6
}

down() {
	[[ ! $NETWORK6 ]] || down6
	sysctl -q "net.ipv4.ip_forward=$FORWARDING_BEFORE"
	! exists egwd0-example || ip link delete egwd0-example
	! exists egwd0 || ip link delete egwd0
	[[ ! -e /run/netns/$SANDBOX ]] || ip netns delete "$SANDBOX"
	ip route delete default via "$NETWORK.1" 2>/dev/null || true
	ip address delete "$NETWORK.2/30" dev "$INTERFACE" 2>/dev/null || true
}

case $* in
up) up ;;
down) down ;;
*) echo "usage: ${0##*/} up|down" >&2 && exit 2 ;;
esac
