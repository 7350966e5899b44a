# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash
#
# Commands and options come from egwd's own help, and names from the running daemon, or for `bound` from
# the configuration.

_egwd_offer() {
	local word
	while read -r word; do
		[[ $word == "$1"* ]] && COMPREPLY+=("$word")
	done
}

_egwd_names() {
	local i config=() lister=status
	[[ ${COMP_WORDS[1]} == bound ]] && lister=bound
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == --config ]] || continue
		[[ ${COMP_WORDS[i + 1]} == = ]] && ((i++))
		config=(--config "${COMP_WORDS[i + 1]/#\~/$HOME}")
	done
	timeout 2 "$1" "$lister" "${config[@]}" 2>/dev/null | sed -En "s/^($2): ([^ ]+).*/\2/p"
}

_egwd() {
	local egwd=${1/#\~/$HOME} word=$2 previous=$3 command=${COMP_WORDS[1]} usage choices=
	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		_egwd_offer "$word" < <("$egwd" --help | sed -En 's/^  ([a-z]+) .*/\1/p' && printf '%s\n' --help --version)
		return 0
	fi
	[[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
	usage=$("$egwd" "$command" --help 2>/dev/null)
	[[ $command == docker && ${COMP_WORDS[2]} == setup ]] && usage=$("$egwd" docker setup --help 2>/dev/null)
	if [[ $previous == --decision ]]; then
		choices=$'allow\ndeny'
	elif [[ $previous == --sandbox || $previous == --node ]]; then
		choices=$(_egwd_names "$egwd" "${previous#--}")
	elif [[ $previous == --* && $usage =~ "$previous "([A-Z]+) ]]; then
		[[ ${BASH_REMATCH[1]} =~ ^(FILE|POLICY)$ ]] && compopt -o default 2>/dev/null
	elif [[ $word == -* ]]; then
		choices=$(grep -oE -e '--[a-z][a-z-]*' <<<"$usage --help" | sort -u)
	else
		case $command in
		status | top | usage | report | pending | grant | revoke | bound) choices=$(_egwd_names "$egwd" 'sandbox|node') ;;
		quarantine | release | attach | detach) choices=$(_egwd_names "$egwd" sandbox) ;;
		docker) choices=setup ;;
		cut | restore) choices=$(_egwd_names "$egwd" node) ;;
		*) compopt -o default 2>/dev/null ;;
		esac
	fi
	[[ $choices ]] && _egwd_offer "$word" <<<"$choices"
	return 0
}

complete -F _egwd egwd
