# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash
#
# What the setup scripts share. Each defines usage(), then sources this file. Every change goes through act
# or put, which under --dry-run only print it.

export PATH=/usr/local/sbin:/usr/sbin:/sbin:$PATH LC_ALL=C
umask 022
dry_run=''

# The package has these scripts in /usr/share/egwd/deploy. In messages, $scripts is how to name that folder.
scripts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
[[ $scripts == */share/egwd/deploy ]] || scripts=deploy

is_packaged() {
	[[ $scripts != deploy ]]
}

# die STATUS CAUSE REMEDY
die() {
	printf '%s: %s\n  fix: %s\n' "${0##*/}" "$2" "$3" >&2
	exit "$1"
}

misused() {
	echo "${0##*/}: $1" >&2
	usage >&2
	exit 2
}

need_root() {
	((EUID == 0)) || die 1 "this needs root" "run it with sudo"
}

need_root_unless_dry() {
	[[ $dry_run ]] || need_root
}

act() {
	if [[ $dry_run ]]; then
		echo "would run: ${*@Q}" | sed -E "s/'([A-Za-z0-9_./:=,+@-]+)'/\1/g"
	else
		"$@"
	fi
}

# put FILE MODE [GROUP]: replaces the file with standard input. A dry run shows what anyone may read.
put() {
	if [[ ! $dry_run ]]; then
		install -D -m "$2" -g "${3:-root}" /dev/stdin "$1.new" && mv "$1.new" "$1"
	elif [[ $2 == 644 ]]; then
		echo "would write $1:" && sed 's/^/    /'
	else
		echo "would write $1 (mode $2)" && cat >/dev/null
	fi
}

make_work_folder() {
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
}

is_address() {
	local byte='(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])'
	[[ $1 =~ ^$byte\.$byte\.$byte\.$byte$ ]]
}

check_address() {
	is_address "$2" || misused "$1 takes an IPv4 address, not '$2'"
}

check_subnet() {
	[[ $1 == *.0/24 ]] && is_address "${1%/24}" && return
	misused "--subnet takes an IPv4 /24 such as 10.99.0.0/24, not '$1'"
}

check_subnet6() {
	[[ $1 =~ ^[23f][0-9a-f]{3}(:(0|[1-9a-f][0-9a-f]{0,3})){0,3}::/64$ && $1 != *:0::* && $1 != f[!cd]* ]] && return
	misused "--subnet6 takes an IPv6 /64 in its shortest form, such as fd12:3456:789a::/64, not '$1'"
}

# has_ipv6 INTERFACE
has_ipv6() {
	[[ $(sysctl -ne "net/ipv6/conf/$1/disable_ipv6") == 0 ]]
}

need_ipv6() {
	has_ipv6 "$1" || die 2 "IPv6 is turned off on $1" "turn it on, or leave out --subnet6"
}

# check_name OPTION VALUE LENGTH
check_name() {
	[[ $2 =~ ^[A-Za-z0-9][A-Za-z0-9._-]*$ && ${#2} -le $3 ]] && return
	misused "$1 takes up to $3 letters, digits, dots, underscores and hyphens, not '$2'"
}

need_interface() {
	[[ $1 != lo ]] && ip link show dev "$1" &>/dev/null && return
	die 2 "$1 is not a network port of this machine" "name the one that has the cable; \`ip -brief link\` lists them"
}

# The interfaces that carry a default route, one a line.
uplinks() {
	{ ip -4 route show default && ip -6 route show default; } | grep -oP ' dev \K\S+' | sort -u || true
}

device_unit() {
	systemd-escape --path --suffix=device "/sys/subsystem/net/devices/$1"
}

# NetworkManager would ask for DHCP on an interface, and take its address away when nobody answers.
keep_network_manager_off() {
	[[ -d /etc/NetworkManager/conf.d ]] || return 0
	printf '[keyfile]\nunmanaged-devices+=interface-name:%s\n' "$1" | put "/etc/NetworkManager/conf.d/egwd-$1.conf" 644
	act systemctl try-reload-or-restart NetworkManager.service
}

let_network_manager_back() {
	[[ -e /etc/NetworkManager/conf.d/egwd-$1.conf ]] || return 0
	rm "/etc/NetworkManager/conf.d/egwd-$1.conf"
	systemctl try-reload-or-restart NetworkManager.service
}

config=/etc/egwd/egwd.yaml

config_has() {
	[[ -e $config ]] && sed 's/#.*//' "$config" | grep -P "$1" >/dev/null
}

config_has_key() {
	config_has "(^|[\\s{,])[\"']?\\Q$1\\E[\"']?:"
}

# A stub on loopback is out of the sandboxes' reach, so look behind it too.
own_resolver() {
	cat /etc/resolv.conf /run/systemd/resolve/resolv.conf 2>/dev/null |
		awk '$1 == "nameserver" && $2 ~ /^[0-9.]+$/ && $2 !~ /^127\./ && !found++ { print $2 }' || true
}

# add_entry SECTION ENTRY: a filter that puts the entry first in its section, indented like the others there.
add_entry() {
	ENTRY=$2 awk -v section="$1" '
		function flush(indent,   lines, count, i) {
			count = split(ENVIRON["ENTRY"], lines, "\n")
			for (i = 1; i <= count; i++)
				print (indent ? indent : "  ") lines[i] ending
			printf "%s", held
			waiting = 0
		}
		waiting && /^[ \t]*(#.*)?\r?$/ { held = held $0 "\n"; next }
		waiting { match($0, /^ */); flush(substr($0, 1, RLENGTH)) }
		{ print }
		$0 ~ "^(\357\273\277)?" section ":[ \t]*(#.*)?\r?$" { waiting = found = 1; ending = /\r$/ ? "\r" : "" }
		END {
			if (!found)
				print section ":"
			if (waiting || !found)
				flush("")
		}'
}

# stage_egwd SOURCE BUILD DESTINATION: builds, and lays out under DESTINATION what is to be installed.
stage_egwd() {
	{ [[ -e $2/build.ninja ]] || meson setup --prefix /usr/local "$2" "$1"; } &&
		ninja --quiet -C "$2" egwd manual && meson install --quiet -C "$2" --no-rebuild --destdir "$3"
}

# The interfaces that control-node.sh has set up. Each has a file of settings in $links.
links=/etc/egwd/links
known_links() {
	[[ ! -d $links ]] || find "$links" -type f -printf '%f\n' | sort
}

# link_setting INTERFACE KEY
link_setting() {
	[[ ! -e $links/$1 ]] || sed -n "s/^$2=//p" "$links/$1"
}

link_unit() {
	systemd-escape --template=egwd-link@.service "$1"
}
