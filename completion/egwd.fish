# SPDX-License-Identifier: GPL-2.0-or-later
#
# Commands and options come from egwd's own help, and names from the running daemon, or for `bound` from
# the configuration.

function __egwd_names --argument-names kind
    set -l words (commandline -opc)
    set -l config
    if set -l at (contains -i -- --config $words)
        set config --config $words[(math $at + 1)]
    end
    set -l lister status
    test $words[2] = bound; and set lister bound
    timeout 2 $words[1] $lister $config 2>/dev/null | string replace -rf "^(?:$kind): (\S+).*" '$1'
end

function __egwd_choices
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    if test (count $words) = 1
        command $words[1] --help | string replace -rf '^  ([a-z]+) +' '$1\t'
        return
    end
    set -l usage (command $words[1] $words[2] --help 2>/dev/null)
    test "$words[2..3]" = "docker setup"; and set usage (command $words[1] docker setup --help 2>/dev/null)
    if test $words[-1] = --decision
        printf '%s\n' allow deny
    else if contains -- $words[-1] --sandbox --node
        __egwd_names (string sub -s 3 -- $words[-1])
    else if string match -q -- "*$words[-1] FILE*" $usage; or test $words[-1] = --policy
        __fish_complete_path "$word"
    else if string match -q -- '-*' "$word"
        string match -ar -- '--[a-z][a-z-]*' $usage --help
    else
        switch $words[2]
            case status top usage report pending grant revoke bound
                __egwd_names 'sandbox|node'
            case quarantine release attach detach
                __egwd_names sandbox
            case docker
                echo setup
            case cut restore
                __egwd_names node
            case '*'
                __fish_complete_path "$word"
        end
    end
end

complete -c egwd -f -a '(__egwd_choices)'
