# shellcheck shell=bash
# Checks of what a command prints and how it exits.

# shellcheck source=tests/support/checks.sh
source tests/support/checks.sh

# says STATUS PATTERN COMMAND...: it exits with STATUS, and its whole output, with lines joined by ~, matches.
says() {
    local output status=0
    output=$(timeout -k 5 "${CHECK_SECONDS:-120}" "${@:3}" 2>&1) || status=$?
    printf '%s\n(status %s)\n' "$output" "$status"
    # shellcheck disable=SC2053 # STATUS may be a glob
    [[ $status == $1 && ${output//$'\n'/\~} =~ $2 ]]
}

# warns STATUS PATTERN COMMAND...: the same for standard error alone.
warns() { says "$1" "$2" sh -c '"$@" >/dev/null' - "${@:3}"; }
