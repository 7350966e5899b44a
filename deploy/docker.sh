#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
set -euo pipefail

usage() {
	cat <<-END
		usage: egwd docker setup [OPTION...]

		Makes a container network that egwd governs, and starts egwd and its follower of the engine.
		It is safe to run again. See egwd-docker(8).

		  --engine docker|podman  default: Docker, unless only Podman is installed
		  --network NAME          default: egwd
		  --subnet NETWORK        for IPv4; default: the engine's choice
		  --subnet6 NETWORK       adds IPv6
		  --resolver ADDRESS      the DNS server of Docker's containers; default: this machine's
		  --restart-docker        restart Docker, if that is needed, even though containers run
	END
}

# shellcheck source=deploy/common.sh
. "$(dirname "$(readlink -f "$0")")/common.sh"

daemon_json=/etc/docker/daemon.json

parse() {
	engine='' network=egwd subnet='' subnet6='' resolver='' may_restart=''
	while (($#)); do
		case $1 in
		-h | --help) usage && exit ;;
		--restart-docker) may_restart=yes && shift && continue ;;
		--engine | --network | --subnet | --subnet6 | --resolver) ;;
		*) misused "unknown option '$1'" ;;
		esac
		[[ ${2:-} ]] || misused "$1 needs a value"
		case $1 in
		--engine) [[ $2 =~ ^(docker|podman)$ ]] || misused "--engine takes docker or podman, not '$2'"
			engine=$2 ;;
		--network) check_name "$1" "$2" 12 && network=$2 ;;
		--subnet) subnet=$2 ;;
		--subnet6) subnet6=$2 ;;
		--resolver) check_address "$1" "$2" && resolver=$2 ;;
		esac
		shift 2
	done
	if [[ ! $engine ]] && ! command -v dockerd >/dev/null && command -v podman >/dev/null; then
		engine=podman
	fi
	engine=${engine:-docker}
	[[ $engine == docker || ! $resolver ]] || misused "Podman's containers ask its own resolver, so leave out --resolver"
}

# Always this machine's own engine, whatever the caller's context or DOCKER_HOST says.
docker() {
	env -u DOCKER_CONTEXT docker --host "unix://$socket" "$@"
}

listed_resolvers() {
	[[ ! -e $daemon_json ]] || tr -d ' \t\r\n' <"$daemon_json" | grep -oP '"dns":\[\K[^]]*' | tr -d '"' || true
}

need_leave_to_restart() {
	[[ $may_restart || ! $(docker ps --quiet) ]] ||
		die 1 "Docker must restart to take its resolver, which would stop the containers that run now" \
			"stop them, or add --restart-docker"
}

# Docker forwards a container's lookups from the host's own namespace, past egwd, unless it is given resolvers.
give_docker_a_resolver() {
	local before='' entry command
	command=$(systemctl show --value -p ExecStart docker.service)
	[[ $command && ($command != *--config-file* || $command == *$daemon_json*) ]] ||
		die 1 "this Docker is not a docker.service that reads $daemon_json" \
			"set it up by hand, with \"dns\" in its own settings; see CONFIGURATION in egwd-docker(8)"
	resolvers=$(listed_resolvers)
	if [[ $resolvers ]]; then
		[[ ! $resolver || ,$resolvers, == *,$resolver,* ]] ||
			die 2 "$daemon_json already names the resolvers $resolvers" "leave out --resolver, or change that file"
		# It reads them only when it starts.
		[[ $daemon_json -nt /run/docker.pid ]] || return 0
		need_leave_to_restart
		systemctl restart docker.service || die 1 "Docker did not start" "see \`journalctl -u docker\`"
		return
	fi
	resolvers=${resolver:-$(own_resolver)}
	[[ $resolvers ]] || die 2 "found no DNS server that a container could reach" "name one with --resolver"
	need_leave_to_restart
	[[ ! -e $daemon_json ]] || before=$(<"$daemon_json")
	[[ $before != *'"dns"'* ]] || die 2 "\"dns\" in $daemon_json is empty" "remove it"
	entry="\"dns\": [\"$resolvers\"]"
	[[ $before == *'"'* ]] && entry=${before/\{/\{$'\n'  $entry,} || entry="{$entry}"
	put "$daemon_json" "$(stat -c %a "$daemon_json" 2>/dev/null || echo 644)" <<<"$entry"
	echo "Restarting Docker, whose containers now ask $resolvers for names."
	systemctl restart docker.service && return
	cat >"$daemon_json" <<<"${before:-{\}}"
	systemctl reset-failed docker.service && systemctl restart docker.service
	die 1 "Docker did not start with \"dns\" in $daemon_json, so that is undone" \
		"see \`journalctl -u docker\`; if dockerd has the option --dns, move that into the file"
}

# create_network OPTION...: unless it is there.
create_network() {
	"$engine" network inspect "$network" &>/dev/null && return
	"$engine" network create "$@" ${subnet:+--subnet "$subnet"} ${subnet6:+--ipv6 --subnet "$subnet6"} "$network" \
		>/dev/null || die 1 "$engine did not make the network $network" "mend the error above"
}

prepare_docker() {
	local option=com.docker.network.bridge.name
	socket=/run/docker.sock
	docker version &>/dev/null || die 1 "Docker does not answer on $socket" "systemctl start docker"
	give_docker_a_resolver
	create_network --opt "$option=br-$network"
	bridge=$(docker network inspect --format "{{index .Options \"$option\"}}" "$network")
	printf '[Service]\nSupplementaryGroups=%s\n' "$(stat -Lc %G "$socket")" |
		put /etc/systemd/system/egwd-docker.service.d/docker.conf 644
}

# Podman's resolver is at the network's gateway, so each lookup passes egwd on its way there.
prepare_podman() {
	local has_dns
	socket=/run/egwd-podman.sock
	create_network
	read -r has_dns bridge resolvers < <(podman network inspect "$network" --format \
		'{{.DNSEnabled}} {{if eq .Driver "bridge"}}{{.NetworkInterface}} {{range .Subnets}}{{.Gateway}},{{end}}{{end}}')
	resolvers=${resolvers%,}
	[[ $has_dns == true ]] || die 1 "Podman's network $network has no resolver" \
		"install netavark and aardvark-dns, remove the network, and run this again"
	systemctl enable --quiet --now egwd-podman.socket
}

# Newer engines no longer turn this on, and without it containers reach each other unseen.
filter_bridges() {
	put /etc/modules-load.d/egwd.conf 644 <<<br_netfilter
	printf 'net.bridge.bridge-nf-call-%s = 1\n' iptables ip6tables | put /etc/sysctl.d/egwd-bridges.conf 644
	modprobe br_netfilter
	/lib/systemd/systemd-sysctl /etc/sysctl.d/egwd-bridges.conf
}

network_entry() {
	cat <<-END
		$bridge:
		  network: "$network"
		  socket: $socket
		  resolvers: ["${resolvers//,/\", \"}"]
	END
}

# Only ever adds lines, and only if the result is valid.
add_network() {
	local before="# See egwd.yaml(5). After a change: egwd check && egwd reload" draft=$config.new said
	mkdir -p /etc/egwd/policies
	! config_has_key "$bridge" || return 0
	[[ ! -e $config ]] || { before=$(<"$config") && cp -p "$config" "$draft"; }
	add_entry docker "$(network_entry)" <<<"$before" >"$draft"
	said=$(egwd check --config "$draft" 2>&1) && mv "$draft" "$config" && return
	rm "$draft"
	die 2 "$said"$'\n'"cannot add $bridge to $config, which is unchanged" "mend it, with \`docker:\` on a line of its own"
}

follows() {
	local status
	for _ in {1..100}; do
		status=$(egwd status --json | tr -d ' \n') && [[ $status =~ \"docker\":\{\"faults\":\{\},\"state\":\"running\" ]] && return
		sleep 0.2
	done
	return 1
}

start() {
	systemctl daemon-reload
	systemctl enable --quiet egwd.service egwd-docker.service
	{ systemctl reload-or-restart egwd.service && systemctl start egwd-reclose.service; } ||
		die 1 "egwd did not take $config" "see \`journalctl -u egwd\`"
	systemctl restart egwd-docker.service
	follows || die 1 "egwd does not follow $engine" "see \`egwd status\` and \`journalctl -u egwd-docker\`"
}

parse "$@"
need_root
type -P "$engine" >/dev/null || die 1 "$engine is not installed" "install Docker or Podman"
systemctl cat egwd-docker.service &>/dev/null || die 1 "egwd's units are not installed" "install egwd's package"
"prepare_$engine"
[[ $bridge ]] || die 2 "there is already a network $network, and it has no bridge with a fixed name" \
	"remove it, or choose another name with --network"
filter_bridges
add_network
start
cat <<-END
	egwd governs the network $network. Its containers reach only what their label allows:

	  $engine run --network $network --label egwd.policy=anthropic,github IMAGE
	  egwd status
END
