# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash disable=SC2034,SC2154
#
# What the Kubernetes scripts share, on top of ../common.sh.

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=deploy/kubernetes/versions.sh
. "$here/versions.sh"

export KUBECONFIG=${KUBECONFIG:-/etc/rancher/k3s/k3s.yaml} OPENSHELL_GATEWAY=egwd NO_COLOR=1
# What control-node.sh chose. Its presence marks this machine as a Kubernetes control node.
chosen=/etc/egwd/kubernetes
k3s_settings=/etc/rancher/k3s/config.yaml.d/egwd.yaml
join_token=/etc/rancher/k3s/egwd-join-token
role=openshell.io/role
taint=openshell.io/sandboxes-only
gateway_port=30080
watchdog_port=50051
watchdog_name=egress-watchdog.openshell.svc.cluster.local

# Creates or updates the objects on standard input.
apply_objects() {
	if [[ $dry_run ]]; then
		echo "would apply:" && sed 's/^/    /'
	else
		kubectl apply -f - >/dev/null
	fi
}

# eventually SECONDS WHAT COMMAND...
eventually() {
	local deadline=$((SECONDS + $1))
	[[ ! $dry_run ]] || { echo "would wait for $2" && return; }
	until "${@:3}" &>/dev/null; do
		((SECONDS < deadline)) || { echo "${0##*/}: waited $1 seconds in vain for $2" >&2 && return 1; }
		sleep 1
	done
}

# secret_entry NAMESPACE SECRET KEY: fails if it is empty.
secret_entry() {
	local encoded
	[[ ! $dry_run ]] || return 0
	encoded=$(kubectl -n "$1" get secret "$2" -o "go-template={{with index .data \"$3\"}}{{.}}{{end}}") &&
		[[ $encoded ]] && base64 -d <<<"$encoded"
}

# copy_secret NAMESPACE SECRET KEY FILE MODE [GROUP]
copy_secret() {
	local content
	content=$(secret_entry "$1" "$2" "$3") || die 1 "the secret $1/$2 has no $3" "see \`kubectl -n $1 get secret $2\`"
	put "${@:4}" <<<"$content"
}

# own_interface VARIABLE: the interface that has the address in that variable.
own_interface() {
	local found
	found=$(ip -4 -oneline address show to "${!1}/32" | awk '{ print $2; exit }')
	[[ $found ]] || die 2 "$1=${!1} is not an address of this machine" "choose one from \`ip -brief address\`"
	echo "$found"
}

choice() {
	[[ ! -e $chosen ]] || sed -n "s/^$1=//p" "$chosen"
}

download() {
	act curl --fail --silent --show-error --location --proto '=https' --retry 3 --output "$2" "$1"
}

# install_k3s server|agent: its settings are in $k3s_settings, so no secret appears on a command line.
install_k3s() {
	download https://get.k3s.io "$work/k3s-install"
	act env "INSTALL_K3S_VERSION=$k3s_version" INSTALL_K3S_FORCE_RESTART=true sh "$work/k3s-install" "$1"
}

upgrade_gateway() {
	act helm upgrade openshell "$openshell_chart" --version "$openshell_version" --namespace openshell \
		--wait --timeout 10m "$@"
}

# introduce_cli FOLDER: makes the gateway known to an openshell command whose XDG_CONFIG_HOME is FOLDER.
introduce_cli() {
	local key
	copy_secret openshell openshell-client-tls ca.crt "$work/tls/ca.crt" 600
	for key in tls.crt tls.key; do
		copy_secret openshell openshell-client-tls "$key" "$work/tls/client/$key" 600
	done
	act rm -rf "$1/openshell/gateways/$OPENSHELL_GATEWAY"
	act env "XDG_CONFIG_HOME=$1" "OPENSHELL_LOCAL_TLS_DIR=$work/tls" \
		openshell gateway add "https://127.0.0.1:$gateway_port" --local --name "$OPENSHELL_GATEWAY"
}
