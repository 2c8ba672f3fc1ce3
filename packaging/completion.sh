# shellcheck shell=bash
# Bash completion for paramd and paramctl. Flags and commands come from the program's own --help.

_paramd_complete() {
    local program=${1/#\~\//$HOME/} word=$2 previous=$3 help commands command='' i
    COMPREPLY=()
    help=$("$program" --help 2>/dev/null) || return 0
    commands=$(awk '!/^ / { listed = /^Commands:/ } listed && /^ / { print $1 }' <<<"$help")

    # Bash makes three words of --flag=value.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $word != = ]] || word=''

    for ((i = 1; i < COMP_CWORD; i++)); do
        [[ $'\n'$commands$'\n' == *$'\n'"${COMP_WORDS[i]:-.}"$'\n'* ]] || continue
        # It may be the value of a flag, as in --server status.
        [[ ${COMP_WORDS[i - 1]} != = && $help != *$'\n  '"${COMP_WORDS[i - 1]} "[A-Z]* ]] ||
            continue
        command=${COMP_WORDS[i]}
        help=$("$program" "$command" --help 2>/dev/null)
        break
    done

    local kind=(-W "$commands") takes_value=$'\n'"  $previous "
    if [[ $previous == --* && $help =~ "$takes_value"([^ ]+) ]]; then
        case ${BASH_REMATCH[1]} in
        *FILE*) kind=(-f) ;;
        DIR) kind=(-d) ;;
        *) return 0 ;;
        esac
    elif [[ $word == -* || -z $commands ]]; then
        kind=(-W "$(awk '/^  --/ { print $1 }' <<<"$help")")
    elif [[ $command ]]; then
        [[ ${help%%$'\n'*} == *FILE* ]] || return 0
        kind=(-f)
    fi
    [[ ${kind[0]} == -W ]] || compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen "${kind[@]}" -- "$word")
}

complete -F _paramd_complete paramd paramctl
