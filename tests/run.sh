#!/bin/bash
# SPDX-License-Identifier: GPL-2.0-or-later
set -uo pipefail

usage() {
	cat <<-END
		usage: tests/run.sh [--all | STAGE...]

		Installs what is missing, then runs the stages lint, unit, fuzz and e2e, or only those named.
		quick is a short stage for use between edits: the unit tests and a few end-to-end tests.
		--all adds vm, which boots a stock kernel in QEMU; cluster, which runs egwd on a Kubernetes cluster
		of two QEMU guests; docker, which runs Docker and Podman in a guest;
		package, which builds the Debian package and installs it in a throwaway root;
		arm64, which cross-compiles and runs the unit tests in qemu-user; and bench, which checks that the
		benchmark runs.
	END
}

cd "$(dirname "$(readlink -f "$0")")/.." || exit
out=$(realpath -m "${EGWD_TEST_DIR:-build-test}")
results=$out/results.tsv
python=/usr/bin/python3
lane=
export EGWD_SHARED=${EGWD_SHARED:-$(realpath -m ../shared)}
export PYTHONDONTWRITEBYTECODE=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1

record() {
	printf '%s\t%s\n' "$1" "$2" >>"$results"
}

# check NAME COMMAND...: one case. The command's output is shown if it fails.
check() {
	local name=$1
	shift
	echo "== $name"
	"$@" >"$out/check$lane.log" 2>&1 && record pass "$name" && return
	cat "$out/check$lane.log"
	record fail "$name"
	return 1
}

# suite NAME REPORT COMMAND...: as many cases as the report that the command writes holds.
suite() {
	local name=$1 report=$2 status=0 cases
	shift 2
	echo "== $name"
	rm -f "$report"
	"$@" || status=$?
	cases=$($python tests/lab/tally.py "$name" "$report") && [[ $cases ]] && echo "$cases" >>"$results"
	if [[ ! $cases ]] || { ((status)) && ! grep -q ^fail <<<"$cases"; }; then
		record fail "$name: did not run to the end (exit status $status)"
	fi
}

compile() {
	local dir=$out/$1
	shift
	{ [[ -e $dir/build.ninja ]] || meson setup "$dir" -Dwerror=true "$@"; } && meson compile -C "$dir"
}

# build plain|sanitized: builds once, however many stages ask.
declare -A build_status
build() {
	local options=()
	if [[ ! ${build_status[$1]:-} ]]; then
		[[ $1 == sanitized ]] && options=("-Db_sanitize=address,undefined" -Db_lundef=false)
		check "build, $1" compile "$1" "${options[@]}"
		build_status[$1]=$?
	fi
	return "${build_status[$1]}"
}

# files FIND-TEST...: the project's files that match.
files() {
	find . \( -path './build*' -o -name .git -o -name '.*_cache' \) -prune -o -type f \( "$@" \) -printf '%P\n' | sort
}

# each FIND-TEST... -- COMMAND...: runs the command on the files that match.
each() {
	local tests=()
	while [[ $1 != -- ]]; do
		tests+=("$1")
		shift
	done
	shift
	files "${tests[@]}" | xargs -d '\n' "$@"
}

man_pages_render() {
	local page warnings
	for page in man/*.scd; do
		warnings=$({ scdoc <"$page" | groff -k -t -man -Tutf8 -ww -z; } 2>&1) && [[ ! $warnings ]] && continue
		echo "$page: $warnings"
		return 1
	done
}

stage_lint() {
	check clang-format each -name '*.[ch]' -- clang-format --dry-run --Werror
	check shellcheck each -name '*.sh' -o -name '*.bash' -o -path ./.ci/run -- shellcheck --external-sources
	check flake8 each -name '*.py' -o -path ./tests/lab/openshell -- $python -m flake8
	check mypy each -name '*.py' \( ! -path './tests/*' -o -path './tests/lab/*' \) -- \
		$python -m mypy --strict --cache-dir "$out/mypy"
	check "man pages" man_pages_render
	build plain || return
	check layers $python tests/lint/layers.py "$out/plain"
	# The analyzer follows each function for a third as long as it would by default.
	check clang-tidy each -name '*.c' -- -n 4 -P "$(nproc)" clang-tidy --quiet -p "$out/plain" \
		--extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=75000}
}

# unit_tests plain|sanitized: all that needs no lab.
unit_tests() {
	build "$1" || return
	CMOCKA_MESSAGE_OUTPUT=TAP suite "unit, $1" "$out/$1/meson-logs/testlog.json" \
		meson test -C "$out/$1" --no-rebuild --print-errorlogs --timeout-multiplier 10
	pytest_suite "cli, $1" "$1" tests/cli -n "$(nproc)"
}

stage_unit() {
	unit_tests plain
	unit_tests sanitized
}

stage_quick() {
	unit_tests plain
	pytest_suite "e2e, quick" plain -n "$(nproc)" tests/e2e/test_{refusals,quarantine}.py
}

stage_fuzz() {
	EGWD_FUZZ_BUILD=$out/fuzz check fuzz timeout 20m tests/fuzz/run.sh
}

# pytest_suite NAME BUILD PYTEST-ARGUMENT...
pytest_suite() {
	local name=$1 kind=$2
	shift 2
	build "$kind" && EGWD=$out/$kind/egwd suite "$name" "$out/pytest$lane.xml" \
		timeout --foreground 45m $python -m pytest -q -p no:cacheprovider --junitxml "$out/pytest$lane.xml" "$@"
}

# install_from_conda FOLDER PROGRAM PACKAGE...: for what Debian lacks, unless the program is here already. This
# has to come before the lab, which has no network.
install_from_conda() {
	local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/egwd/$1
	command -v "$2" >/dev/null || [[ -x $prefix/bin/$2 ]] && return
	command -v micromamba >/dev/null || return 0
	echo "Installing ${*:3} in $prefix" >&2
	timeout 15m micromamba create -q -y -p "$prefix" -c conda-forge "${@:3}"
}

# Installed, its package would take over this machine's /etc/resolv.conf.
unpack_resolved() {
	local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/egwd/systemd-resolved
	[[ -x /lib/systemd/systemd-resolved || -d $prefix/usr ]] && return
	command -v apt-get >/dev/null || return 0
	echo "Unpacking systemd-resolved in $prefix" >&2
	mkdir -p "$prefix" && (
		cd "$prefix" && timeout 5m apt-get download -qq systemd-resolved libsystemd-shared &&
			for package in *.deb; do dpkg-deb -x "$package" . && rm "$package"; done
	)
}

# The tests mostly wait, so there are more labs than cores; but a flood in one must not starve the others.
e2e_tests() {
	local labs=${EGWD_TEST_LABS:-$(($(nproc) > 10 ? 12 : $(nproc) + 2))}
	install_from_conda kubernetes kube-apiserver kubernetes-server
	[[ $(uname -m) != x86_64 ]] || install_from_conda coredns coredns coredns
	unpack_resolved
	pytest_suite "e2e, $1" "$1" tests/e2e -n "$labs" -m "$2"
}

stage_e2e_plain() {
	e2e_tests plain "timeout or unsanitized"
}

stage_e2e_sanitized() {
	e2e_tests sanitized "not timeout and not unsanitized"
}

# Or each stage that installs the package would build its own.
package_once() {
	[[ ! ${EGWD_DEB:-} ]] || return 0
	rm -rf "$out/deb"
	check "build, package" env DEB_BUILD_OPTIONS=nocheck deploy/package.sh "$out/deb" &&
		EGWD_DEB=$(echo "$out"/deb/egwd_*.deb) && export EGWD_DEB
}

stage_vm() {
	pytest_suite vm plain tests/vm
}

# Each test builds on the last, so the first failure ends the stage.
stage_cluster() {
	[[ $(uname -m) != x86_64 ]] ||
		install_from_conda cluster-tools coredns coredns kubernetes-{client,node,server}=1.34
	pytest_suite cluster plain tests/cluster --exitfirst
}

stage_docker() {
	pytest_suite docker plain tests/docker --exitfirst
}

stage_package() {
	pytest_suite package plain tests/package
}

compile_for_arm64() {
	local cross
	cross=$(tests/cross/setup.sh) || return
	# A build folder remembers its sysroot, which changes with the list of libraries.
	grep -qsF "$cross" "$out/arm64/meson-private/cmd_line.txt" || rm -rf "$out/arm64"
	compile arm64 --cross-file "$cross"
}

stage_arm64() {
	if [[ $(uname -m) == aarch64 ]]; then
		record skip "arm64: this machine is arm64, so the stage unit covers it"
	elif check "build, arm64" compile_for_arm64; then
		EGWD_SEEDS=8 CMOCKA_MESSAGE_OUTPUT=TAP suite "unit, arm64" "$out/arm64/meson-logs/testlog.json" \
			meson test -C "$out/arm64" --no-rebuild --print-errorlogs --timeout-multiplier 30
	fi
}

# Only that it runs. Its peers need real root.
stage_bench() {
	((EUID == 0)) || { record skip "bench: needs root" && return; }
	build plain && EGWD=$out/plain/egwd check bench timeout 15m bench/run.sh --quick
}

summarize() {
	echo
	awk -F '\t' '{ count[$1]++ }
		$1 == "skip" { print "SKIPPED " $2 }
		$1 == "fail" { failures = failures "FAILED " $2 "\n" }
		END {
			printf "%s%d passed, %d failed", failures, count["pass"], count["fail"]
			print count["skip"] ? ", " count["skip"] " skipped" : ""
			exit count["fail"] > 0
		}' "$results"
}

stages=()
for argument; do
	case $argument in
	quick | lint | unit | fuzz | e2e | vm | cluster | docker | package | arm64 | bench) stages+=("$argument") ;;
	--all) stages+=(lint unit fuzz e2e vm cluster docker package arm64 bench) ;;
	-h | --help) usage && exit ;;
	*) usage >&2 && exit 2 ;;
	esac
done
((${#stages[@]})) || stages=(lint unit fuzz e2e)

# shellcheck source=deploy/packages.sh
. deploy/packages.sh
install_packages build run lab "${stages[@]}" || exit
mkdir -p "$out" && : >"$results" || exit
trap 'exit 130' INT

run_stages() {
	local stage began
	for stage; do
		began=$SECONDS
		"stage_$stage" </dev/null
		echo "== $stage took $((SECONDS - began)) s"
	done
}

# No stage but those that only compute keeps two cores busy. So there are two lanes, and those come last in the
# second, and yield to the first.
first=() second=() computing=() last=()
for stage in "${stages[@]}"; do
	case $stage in
	vm | cluster) first+=("$stage") ;;
	docker) second=(docker "${second[@]}") ;;
	e2e) second+=(e2e_plain) last+=(e2e_sanitized) ;;
	lint | unit | fuzz | package | arm64) computing+=("$stage") ;;
	*) last+=("$stage") ;;
	esac
done
if ((${#first[@]} && ${#second[@]} + ${#computing[@]})); then
	# Or both lanes might build in one folder.
	build plain
	[[ ${last[*]} != *sanitized* ]] || build sanitized
	package_once
	set -m
	(
		lane=-beside
		run_stages "${second[@]}"
		renice -n 19 -p $BASHPID >/dev/null
		run_stages "${computing[@]}"
	) >"$out/beside.log" 2>&1 &
	beside=$!
	set +m
	trap 'kill -- -$beside; exit 130' INT TERM
	run_stages "${first[@]}" "${last[@]}"
	wait "$beside"
	trap 'exit 130' INT TERM
	cat "$out/beside.log"
else
	run_stages "${computing[@]}" "${first[@]}" "${second[@]}" "${last[@]}"
fi
summarize
