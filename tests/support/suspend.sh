# shellcheck shell=bash
# What a batch system or a debugger does to a job. Source traffic.sh first.
#
#   STOP_SECONDS   the length of each stop, with default settings. Without it, 6 s with the shortest timeouts
# shellcheck disable=SC2034 # for traffic.sh

stop_seconds=${STOP_SECONDS:-6}

# survives_stops ENTRY: with 64 MiB on their way, all ranks are stopped, and later one.
survives_stops() {
    local least=$((64 << 20)) most=$((64 << 20)) rest=0
    [[ ${STOP_SECONDS:-} ]] || export DAPL_SOFT_TIMEOUT_MS=2000 DAPL_UCM_KEEPALIVE_MS=500
    start_mpi job "$1" 2
    await_traffic

    ask_to_pause job/1
    await 'rank 1 had stopped in mid-message' on_ranks are_stopped job/1
    nap 300 # rank 0 fills what buffers there are
    stop_ranks job/0
    nap $((stop_seconds * 1000))
    continue_ranks job/0 job/1
    await_traffic

    ask_to_pause job/0
    await 'rank 0 had stopped in mid-message' on_ranks are_stopped job/0
    nap $((stop_seconds * 1000))
    continue_ranks job/0
    finish_jobs
}

# check_stops ENTRY...
check_stops() {
    local entry
    for entry; do beside "$entry: an MPI job survives stops of $stop_seconds s" survives_stops "$entry"; done
}
