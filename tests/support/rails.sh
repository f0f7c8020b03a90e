# shellcheck shell=bash
# Jobs of checked traffic on two rails that fail. Source bad-cable.sh or bad-rail.sh first.
# shellcheck disable=SC2034,SC2154 # it shares variables with traffic.sh

# The bytes that this host has sent and received on a rail.
carried() { sed 's/:/ /' /proc/net/dev | awk -v device="$(rail_device "$1")" '$1 == device { printf "%.0f\n", $2 + $10 }'; }

# rail_is RAIL true|false JOB...: each job's first rank shows that rail as up, or not, on all its connections.
rail_is() {
    local job pid rounds state pids=()
    for job in "${@:3}"; do look "$job/0" && pids+=("$pid"); done
    datctl status --json "${pids[@]}" | jq -e --argjson rail "$1" --argjson up "$2" \
        '.processes | length > 0 and all(.connections | map(.rails[$rail] // empty) | length > 0 and all(.up == $up))' >/dev/null
}

# lose_rail RAIL cut|down JOB...: those jobs go on without it, and then have it again.
lose_rail() {
    local job ranks=()
    for job in "${@:3}"; do ranks+=("$job/0" "$job/1"); done
    await "rail $((1 - $1)) was up" rail_is $((1 - $1)) true "${@:3}"
    spoil_rail "$1" "$2"
    await "rail $1 was lost" rail_is "$1" false "${@:3}"
    await_traffic
    mend_rail "$1"
    await "rail $1 was regained" rail_is "$1" true "${@:3}"
}

# shares_the_load ENTRY: each rail carries more than a third of an MPI job's bytes.
shares_the_load() {
    local before=("$(carried 0)" "$(carried 1)") first second
    start_mpi mpi "$1" 2 across
    await 'some rounds were over' is_past mpi/0 "${2:-30}"
    finish_jobs
    first=$(($(carried 0) - before[0])) second=$(($(carried 1) - before[1]))
    echo "the rails carried $first and $second bytes"
    ((2 * first > second && 2 * second > first))
}

# outlives_rails ENTRY TURNS FAULT...: the rails fail and return in turn, and each time one line says so.
outlives_rails() {
    local turn faults=("${@:3}") log
    start_mpi mpi "$1" 2 across
    start_dat dat "$1" across
    log=${folder_of[dat]}/log.0
    await_traffic
    for ((turn = 0; turn < $2; turn++)); do lose_rail $((turn % 2)) "${faults[turn / 2 % ${#faults[@]}]}" mpi dat; done
    await_traffic
    finish_jobs
    cat "$log"
    (($(grep -c 'rail .* is lost' "$log") >= $2 && $(grep -c 'rail .* is regained' "$log") >= $2)) &&
        ! grep -Ev 'rail .* is (lost|regained)' "$log"
}

# connects_without ENTRY RAIL cut|down: and takes the rail into use once it is there.
connects_without() {
    spoil_rail "$2" "$3"
    start_dat dat "$1" across
    await_traffic
    mend_rail "$2"
    await "rail $2 was in use" rail_is "$2" true dat
    finish_jobs
}
