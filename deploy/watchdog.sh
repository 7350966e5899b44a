#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
set -euo pipefail

usage() {
	cat <<-END
		usage: deploy/watchdog.sh [--remove] [--dry-run]

		On a control node that deploy/control-node.sh has set up: starts egwd, its cluster follower and its
		request layer, and registers that with OpenShell's gateway. See docs/openshell.md.

		  --remove   undo that, after which nothing is governed; keeps /etc/egwd and /var/lib/egwd
		  --dry-run  print each change instead of making it
	END
}

deploy=$(dirname "$(readlink -f "$0")")
# shellcheck source=deploy/common.sh
. "$deploy/common.sh"
# shellcheck source=deploy/kubernetes/common.sh
. "$deploy/kubernetes/common.sh"

keys=/etc/egwd/middleware
credentials=/etc/egwd/cluster
modules=/etc/modules-load.d/egwd.conf

starting_config() {
	local resolver network
	resolver=$(choice RESOLVER)
	network=$(ip -4 route show dev "$interface" scope link | awk '$1 ~ "/" { print $1; exit }')
	cat <<-END
		# See egwd.yaml(5) and egwd-cluster(8). After a change: egwd check && egwd reload

		# The cluster's DNS service, and the server that the nodes themselves use.
		resolvers: [10.43.0.10${resolver:+, $resolver}]

		cluster:
		  networks: [$network]
		  links: [$([[ $(choice LINK) != dedicated ]] || echo "\"$interface\"")]
		  node:
		    policy: k3s-node.yaml
		    udp: ["**.pool.ntp.org:123", "ntp.ubuntu.com:123"]
	END
}

configure() {
	[[ -e /etc/egwd/k3s-node.yaml ]] || put /etc/egwd/k3s-node.yaml 644 <"$deploy/../policy/k3s-node.yaml"
	if [[ ! -e $config ]]; then
		starting_config | put "$config" 644
	elif ! grep -qiE '^(\xef\xbb\xbf)?cluster:' "$config"; then
		die 2 "$config has no \`cluster:\`, and is left as it is" "add this to it:"$'\n'"$(starting_config)"
	fi
	act egwd check
}

# The authority signs one certificate and its key is thrown away, so nothing can be signed in its name later.
make_certificate() {
	local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650)
	! openssl x509 -in "$keys/tls.crt" -noout -checkend $((30 * 86400)) &>/dev/null || return 0
	[[ ! $dry_run ]] || { echo "would make a certificate for $watchdog_name in $keys" && return; }
	openssl req -x509 "${key[@]}" -subj "/CN=egwd authority" -keyout "$work/ca.key" -out "$work/ca.crt" 2>"$work/log" ||
		die 1 "openssl failed: $(<"$work/log")" "install OpenSSL 3"
	openssl req -x509 "${key[@]}" -subj /CN=egress-watchdog -CA "$work/ca.crt" -CAkey "$work/ca.key" \
		-addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
		-addext "subjectAltName=DNS:$watchdog_name,DNS:${watchdog_name%.cluster.local}" \
		-keyout "$work/tls.key" -out "$work/tls.crt" 2>"$work/log" ||
		die 1 "openssl failed: $(<"$work/log")" "install OpenSSL 3"
	put "$keys/ca.crt" 644 <"$work/ca.crt"
	put "$keys/tls.key" 640 egwd-middleware <"$work/tls.key"
	put "$keys/tls.crt" 644 <"$work/tls.crt"
}

start_services() {
	copy_secret openshell openshell-jwt-keys public.pem "$keys/public.pem" 644
	echo "LISTEN=$CONTROL_IP:$watchdog_port" | put "$keys/environment" 644
	apply_objects <"$here/rbac.yaml"
	eventually 60 "egwd's token" secret_entry egwd egwd-token token
	copy_secret egwd egwd-token ca.crt "$credentials/ca.crt" 644
	copy_secret egwd egwd-token token "$credentials/token" 640 egwd-cluster
	echo "OPENSHELL_GATEWAY=$OPENSHELL_GATEWAY" | put "$credentials/environment" 644
	introduce_cli "$credentials"
	act chown -R egwd-cluster: "$credentials/openshell"
	# k3s loads it too, but only after egwd has started.
	echo br_netfilter | put "$modules" 644
	act systemctl start modprobe@br_netfilter.service
	act systemctl daemon-reload
	act systemctl enable --quiet egwd.service egwd-cluster.service egwd-middleware.service
	act systemctl reload-or-restart egwd.service
	act systemctl restart egwd-cluster.service egwd-middleware.service
	sed "s/@CONTROL_IP@/$CONTROL_IP/" "$here/watchdog-service.yaml" | apply_objects
}

# set_registration MIDDLEWARES VOLUMES MOUNTS: the gateway reads it only when it starts.
set_registration() {
	cat <<-END | put "$work/registration.yaml" 644
		gatewayConfig: {openshell.supervisor.middleware: [$1]}
		server: {extraVolumes: [$2], extraVolumeMounts: [$3]}
	END
	upgrade_gateway --reuse-values --values "$work/registration.yaml"
	act kubectl -n openshell rollout restart statefulset/openshell
	act kubectl -n openshell rollout status statefulset/openshell --timeout 300s
}

is_registered() {
	openshell gateway info | grep egress-watchdog
}

register() {
	local ca=egress-watchdog-ca folder=/etc/egress-watchdog authority=CERTIFICATE
	[[ $dry_run ]] || authority=$(base64 -w0 "$keys/ca.crt")
	apply_objects <<-END
		{apiVersion: v1, kind: Secret, metadata: {name: $ca, namespace: openshell}, data: {ca.crt: $authority}}
	END
	# A gateway does not start while a middleware that it knows is down.
	eventually 30 "the request layer" bash -c ": </dev/tcp/$CONTROL_IP/$watchdog_port"
	set_registration "{name: egress-watchdog, grpc_endpoint: \"https://$watchdog_name:$watchdog_port\",
    tls_ca_cert_path: $folder/ca.crt, max_payload_bytes: 4194304, timeout: 500ms}" \
		"{name: $ca, secret: {secretName: $ca}}" "{name: $ca, mountPath: $folder, readOnly: true}"
	eventually 120 "the gateway to list the watchdog" is_registered
}

set_up() {
	configure
	make_certificate
	start_services
	register
	echo "egwd governs the cluster. Next: sudo $scripts/verify.sh"
}

# In the opposite order, for the same reason.
remove() {
	set_registration '' '' ''
	act systemctl disable --quiet --now egwd-cluster.service egwd-middleware.service egwd.service \
		egwd-close.service egwd-reclose.service
	act egwd teardown
	act kubectl -n openshell delete --ignore-not-found service/egress-watchdog endpointslice/egress-watchdog \
		secret/egress-watchdog-ca
	act kubectl delete --ignore-not-found -f "$here/rbac.yaml"
	act rm -rf "$credentials/token" "$credentials/openshell" "$modules"
	echo "Nothing is governed any more. Quarantines and cuts return with the watchdog."
}

task=set_up
for argument; do
	case $argument in
	-h | --help) usage && exit ;;
	--dry-run) dry_run=yes ;;
	--remove) task=remove ;;
	*) misused "unknown option '$argument'" ;;
	esac
done
need_root_unless_dry
CONTROL_IP=${CONTROL_IP:-$(choice CONTROL_IP)}
[[ $CONTROL_IP && (-e $chosen || $dry_run) ]] ||
	die 2 "this is not a Kubernetes control node" "run deploy/control-node.sh first"
check_address CONTROL_IP "$CONTROL_IP"
interface=$(own_interface CONTROL_IP)
make_work_folder
$task
