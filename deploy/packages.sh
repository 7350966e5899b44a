# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash
#
# The Debian and Ubuntu packages that egwd needs, by purpose. Source this file, then:
#     install_packages build run

packages_for() {
	case $1 in
	build) echo gcc libc6-dev meson ninja-build pkg-config scdoc libldns-dev libmnl-dev libnftnl-dev \
		libnetfilter-conntrack-dev libnetfilter-queue-dev libsqlite3-dev libsystemd-dev libyaml-dev \
		libjansson-dev libpcap-dev libmicrohttpd-dev uthash-dev libcap-dev libseccomp-dev \
		libcurl4-openssl-dev libnghttp2-dev libprotobuf-c-dev libsodium-dev libssl-dev protobuf-c-compiler ;;
	deb) echo build-essential debhelper dpkg-dev ;;
	run) echo nftables ;;
	setup) echo iproute2 iputils-ping procps ;;
	kubernetes) echo ca-certificates curl openssl ;;
	bench) echo conntrack etcd-client etcd-server haproxy libnginx-mod-stream nghttp2-client \
		squid-openssl vdeplug vde-wirefilter ;;
	lab) echo curl dnsmasq-base iproute2 nginx openssl python3 python3-dnspython python3-yaml \
		python3-cryptography python3-grpcio python3-jwt python3-protobuf ;;
	lint) echo clang-format clang-tidy flake8 groff-base libcmocka-dev mypy python3-typeshed shellcheck ;;
	unit) echo libcmocka-dev libpcap-dev python3-pytest python3-pytest-timeout python3-pytest-xdist ;;
	quick) packages_for unit && packages_for e2e ;;
	fuzz) echo clang libclang-rt-dev ;;
	e2e) echo bash-completion iputils-ping slirp4netns fish prometheus tmux zsh \
		bind9-dnsutils bind9-utils libc-ares-dev unbound \
		golang-go libnss3-tools netcat-openbsd python3-pip \
		systemd conntrack etcd-client etcd-server git musl-tools nodejs openssh-client openssh-server procps \
		iptables isc-dhcp-client nghttp2-client nghttp2-proxy \
		python3-h2 python3-pytest python3-pytest-timeout python3-pytest-xdist squid-openssl
		command -v npm >/dev/null || echo npm
		# Ubuntu's is a snap, which cannot run in the lab.
		! grep -qx ID=debian /etc/os-release || echo chromium ;;
	vm | cluster | docker) packages_for deb && packages_for unit &&
		echo debian-archive-keyring e2fsprogs fakeroot mmdebstrap python3-pytest python3-pytest-timeout \
		qemu-system-x86 ;;
	package) packages_for deb && packages_for unit &&
		echo git lintian python3-pytest python3-pytest-timeout systemd ;;
	arm64) [[ $(uname -m) == aarch64 ]] ||
		echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross libcmocka-dev mmdebstrap qemu-user ;;
	*) echo "packages_for: unknown purpose '$1'" >&2 && return 2 ;;
	esac
}

# The units that a package would start at every boot. The lab runs these servers by itself.
units_of() {
	case $1 in
	etcd-server) echo etcd.service ;;
	nginx) echo nginx.service ;;
	nghttp2-proxy) echo nghttpx.service ;;
	haproxy) echo haproxy.service ;;
	squid-openssl) echo squid.service ;;
	prometheus) echo prometheus.service ;;
	unbound) echo unbound.service unbound-resolvconf.service ;;
	openssh-server) echo ssh.service ssh.socket ;;
	esac
}

is_installed() {
	# The name may also be one that an installed package provides.
	# shellcheck disable=SC2016
	dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' | grep -E "^installed (.* )?$1([ ,]|$)" >/dev/null
}

install_packages() {
	local purpose wanted package missing=() sudo=()
	if ! command -v dpkg-query >/dev/null; then
		echo "This is not Debian or Ubuntu; assuming that the packages in deploy/packages.sh are here." >&2
		return 0
	fi
	for purpose; do
		wanted=$(packages_for "$purpose") || return
		for package in $wanted; do
			is_installed "$package" || [[ " ${missing[*]} " == *" $package "* ]] || missing+=("$package")
		done
	done
	((${#missing[@]})) || return 0

	echo "Installing ${missing[*]}" >&2
	if ((EUID != 0)); then
		sudo=(sudo)
		[[ -t 0 ]] || sudo+=(--non-interactive)
	fi
	"${sudo[@]}" bash -c "$(declare -f units_of apt_install); apt_install \"\$@\"" - "${missing[@]}" && return
	printf 'The packages could not be installed.\n  fix: as root, run: apt-get install %s\n' "${missing[*]}" >&2
	return 1
}

# Runs as root, in a shell of its own. Starts no server, now or at the next boot.
apt_install() {
	local package unit status
	export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
	if [[ ! -e /usr/sbin/policy-rc.d ]]; then
		trap 'rm -f /usr/sbin/policy-rc.d' EXIT
		printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
		chmod 755 /usr/sbin/policy-rc.d
	fi
	apt-get update -qq </dev/null || echo "Going on with the package lists that are already here." >&2
	apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" </dev/null >/dev/null
	status=$?
	if command -v systemctl >/dev/null; then
		for package; do
			for unit in $(units_of "$package"); do
				systemctl disable --quiet "$unit" 2>/dev/null || true
			done
		done
	fi
	return "$status"
}
