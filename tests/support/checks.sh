# shellcheck shell=bash
# For test scripts that make several checks: source this, call `check` for each, and end with `verdict`.

failures=0

# check NAME COMMAND...: prints one line, and the command's output too if it fails.
check() {
    local name=$1 began=$SECONDS output
    [[ $name =~ ${CHECK_ONLY:-.} ]] || return 0
    if output=$("${@:2}" 2>&1 </dev/null); then
        echo "ok: $name ($((SECONDS - began)) s)"
    else
        echo "FAILED: $name (status $?, $((SECONDS - began)) s)"
        tail -n 40 <<<"$output" | sed 's/^/    /'
        failures=$((failures + 1))
    fi
}

# in_full COMMAND...: runs it only in `make test-all`.
in_full() { [[ ! ${TEST_ALL:-} ]] || "$@"; }

verdict() { ((failures == 0)); }

# prints PATTERN COMMAND...: the command must succeed in time and print a line that matches.
prints() {
    local output status=0
    output=$(timeout -k 5 "${CHECK_SECONDS:-120}" "${@:2}" 2>&1) || status=$?
    echo "$output"
    ((status == 0)) || return "$status"
    grep -Eq "$1" <<<"$output"
}
