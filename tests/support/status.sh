# shellcheck shell=bash
# Checks of `datctl status` that any provider must pass. Call them from inside a `check`.
# shellcheck disable=SC2016 # jq has variables of its own

# shellcheck source=tests/support/output.sh
source tests/support/output.sh

# soon COMMAND...: it must succeed within a minute. The last try's output stays.
soon() {
    local deadline=$((SECONDS + 60))
    until "$@" &>/dev/null || ((SECONDS > deadline)); do sleep 0.1; done
    "$@"
}

# shows FILTER [PID...]: jq finds it true of the report.
shows() {
    local report
    report=$(datctl status --json "${@:2}") && jq -e "$1" <<<"$report" >/dev/null && return
    jq -c . <<<"$report" | cut -c -6000
    echo "not true: $1"
    false
}

# start_job ENTRY RANKS: mpi_volume, up to the end of its first round. Sets folder, job and pids.
start_job() {
    folder=$(mktemp -dp "$TEST_SCRATCH") pids=()
    I_MPI_PIN=0 I_MPI_DAPL_PROVIDER=$1 I_MPI_DAPL_UD_PROVIDER=$1 impi run -n "$2" target/test-bin/mpi_volume "$folder" &
    job=$!
    trap 'kill -KILL "$job" "${pids[@]}" 2>/dev/null' EXIT
    soon test -e "$folder/sent.1" && mapfile -t pids < <(pgrep -f "^target/test-bin/mpi_volume $folder")
}

end_job() { touch "$folder"/go.{1,2} && wait "$job"; }

# counts_a_job ENTRY PATH: MPI's own headers add a little to what was sent.
counts_a_job() {
    local round
    start_job "$1" 2 || return
    for round in 1 2; do
        soon test -e "$folder/sent.$round" && shows "($round * 2197152) as \$sent | .processes |
            map(.rank) == [0, 1] and all(.entry == \"$1\" and .registered_bytes > 0 and .verdicts == [] and
                (.connections | length > 0 and all(.path == \"$2\" and .state == \"connected\") and
                    ([map(.bytes_sent), map(.bytes_received)] | all(add | . >= \$sent and . < 1.03 * \$sent))))" "${pids[@]}" || return
        touch "$folder/go.$round"
    done
    wait "$job" && shows "[.processes[].pid] - [${pids[0]}, ${pids[1]}] == [.processes[].pid]"
}

# hold ENTRY COUNT: sets holder, child and log.
hold() {
    log=$(mktemp -p "$TEST_SCRATCH")
    read -r holder child < <(exec target/test-bin/hold "$@" 2>"$log") || { cat "$log" && return 1; }
    trap 'kill -KILL "$holder" "$child" 2>/dev/null' EXIT
}

names_a_missing_receive() {
    hold "$1" 3 && soon says 0 "^pid $holder waits for a receive that pid $child has not posted in [0-9]+ s\.~" datctl status "$holder" &&
        shows '.processes[0].connections | map(.queued_requests) == [0, 0, 1] and .[2].idle_seconds >= 1' "$holder"
}

traces_on_demand() {
    hold "$1" 1 && says 0 "pid $holder now traces with 0x103" datctl trace 0x103 "$holder" &&
        soon grep -q 'dat_get_handle_type(0x.*) = DAT_SUCCESS' "$log" && datctl trace off "$holder" &&
        sleep 0.2 && cp "$log" "$log.then" && sleep 0.3 && cmp "$log" "$log.then"
}
