#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
# The guest's `openshell`: tests/lab/openshell, and the calls that only the deploy scripts make.
export OPENSHELL_STAND_IN=/var/lib/gateway

case "$1 ${2:-}" in
"gateway add") mkdir -p "$XDG_CONFIG_HOME/openshell" ;;
"gateway info") echo egress-watchdog ;;
"sandbox create" | "sandbox delete") exec python3 -B /mnt/tests/cluster/guest/driver.py "${@:2}" ;;
"sandbox exec")
	# The command runs here and not in the workload, but its requests go through the sandbox's supervisor.
	https_proxy=http://$(<"$OPENSHELL_STAND_IN/$4.address"):3128 || exit
	export https_proxy CURL_CA_BUNDLE=/mnt/keys/web-ca.crt
	while (($#)) && [[ $1 != -- ]]; do shift; done
	exec "${@:2}"
	;;
*) exec /mnt/tests/lab/openshell "$@" ;;
esac
