# shellcheck shell=bash
# Jobs of checked traffic that run until they are told to finish, and whose ranks can be stopped. A rank is named
# JOB/NUMBER. Whatever goes wrong prints the jobs' output, ends them and exits, so call these from inside a `check`.

# shellcheck source=tests/support/checks.sh
source tests/support/checks.sh

# Jobs run side by side, so none may have a core to itself.
export I_MPI_PIN=0 I_MPI_DYNAMIC_CONNECTION=1

# A job takes these as it starts; tests/chaos/rank.h explains them.
seed=1 least=1 most=$((4 << 20)) rest=100
# The words that run a command on the other host, and a folder that both hosts see.
far=() shared=${TEST_SCRATCH:?run this through tests/run}
# Seconds after which a job counts as hung. TCP may wait two minutes before it tries again.
patience=200
# Milliseconds between looks at the jobs.
poll=50

running=() ranks=() beside_pids=()
declare -A folder_of pid_of

# nap MILLISECONDS: with no new process, which is dear in a guest.
exec {silence}<> <(:)
nap() {
    local seconds
    printf -v seconds %d.%03d $(($1 / 1000)) $(($1 % 1000))
    read -rt "$seconds" -u "$silence" || true
}

# beside NAME COMMAND...: a check that runs beside the others, until `gather`.
beside() {
    { check "$@"; verdict; } &
    beside_pids+=($!)
}

gather() {
    local pid
    for pid in "${beside_pids[@]}"; do wait "$pid" || failures=$((failures + 1)); done
    beside_pids=()
}

# there COMMAND...: runs it where the process ids of odd ranks are valid.
there() { "$@"; }

# look RANK: sets pid, rounds and state. It fails until the rank has started.
look() { read -r pid rounds state 2>/dev/null <"${folder_of[${1%/*}]}/rank.${1#*/}"; }

give_up() {
    local job rank pid rounds state
    # A job that hangs prints nothing, so only its connections can tell why.
    timeout 20 datctl status
    ((${#far[@]} == 0)) || timeout 20 "${far[@]}" datctl status
    for job in "${running[@]}"; do tail -qn 8 "${folder_of[$job]}"/log* | sed "s/^/$job: /"; done
    for rank in "${ranks[@]}"; do
        look "$rank" || continue
        echo -n "$rank: $state after $rounds rounds. "
        [[ $state == 'done' ]] || on_ranks 'kill -KILL' "$rank" 2>/dev/null
    done
    echo
    echo "$*"
    exit 1
}

# await WHAT COMMAND...: repeats the command until it succeeds. No job may fail meanwhile.
await() {
    local job status deadline=$((SECONDS + patience))
    until "${@:2}"; do
        for job in "${running[@]}"; do
            read -r status 2>/dev/null <"${folder_of[$job]}/status" || continue
            ((status == 0)) || "${@:2}" || give_up "$job ended with status $status, before $1"
        done
        ((SECONDS < deadline)) || give_up "$patience s went by before $1"
        nap "$poll"
    done
}

# new_job JOB RANKS: sets folder and arguments. If `pausing` is a number, it picks a rank to stop as it connects.
new_job() {
    local number
    folder=$shared/$BASHPID.$1
    mkdir "$folder" || give_up "no folder for $1"
    folder_of[$1]=$folder running+=("$1") arguments=("$folder" "$seed" "$least" "$most" "$rest")
    for ((number = 0; number < $2; number++)); do ranks+=("$1/$number"); done
    [[ ! ${pausing:-} ]] || ask_to_pause "$1/$((pausing % $2))"
}

# start_mpi JOB ENTRY RANKS [across]: with `across`, odd ranks run on the other host.
start_mpi() {
    local folder arguments words=(run -n "$3")
    new_job "$1" "$3"
    [[ ! ${4:-} ]] || mpi_across "$3"
    {
        I_MPI_DAPL_PROVIDER=$2 nice impi "${words[@]}" target/test-bin/mpi_traffic "${arguments[@]}"
        echo $? >"$folder/status"
    } &>"$folder/log" &
}

# start_dat JOB ENTRY [across]
start_dat() {
    local folder arguments program
    new_job "$1" 2
    program=(nice target/test-bin/dat_traffic "${arguments[@]}" "$2")
    {
        # The first failure is told at once, since the other rank may wait for ever.
        "${program[@]}" 0 &>"$folder/log.0" || { echo $? >"$folder/status"; false; } &
        ${3:+"${far[@]}"} "${program[@]}" 1 &>"$folder/log.1" && wait $!
        echo $? >"$folder/status"
    } &>"$folder/log" &
}

# tell ORDER: `idle` or `finish`, to every job.
tell() {
    local job
    for job in "${running[@]}"; do : >"${folder_of[$job]}/$1"; done
}

all_are() {
    local rank pid rounds state
    for rank in "${ranks[@]}"; do look "$rank" && [[ $state == "$1" ]] || return; done
}

idle_jobs() { tell idle && await 'every rank was idle' all_are idle; }

wake_jobs() {
    local job
    for job in "${running[@]}"; do rm -f "${folder_of[$job]}/idle"; done
}

is_past() {
    local pid rounds state
    look "$1" && ((rounds > $2))
}

# Every rank ends a further round.
await_traffic() {
    local rank pid rounds state
    local -A before
    for rank in "${ranks[@]}"; do
        look "$rank" || rounds=0
        before[$rank]=$rounds
    done
    for rank in "${ranks[@]}"; do await "$rank had moved more data" is_past "$rank" "${before[$rank]}"; done
}

has_passed() { [[ -s ${folder_of[$1]}/status && $(<"${folder_of[$1]}/status") == 0 ]]; }

finish_jobs() {
    local job pid rounds state
    tell finish
    for job in "${running[@]}"; do await "$job had finished" has_passed "$job"; done
    all_are 'done' || give_up 'a rank left before its end'
    for job in "${running[@]}"; do look "$job/0" && echo "$job: $rounds rounds"; done
    running=() ranks=() pid_of=()
}

# are_stopped PID...
are_stopped() {
    local pid fields
    for pid; do read -ra fields <"/proc/$pid/stat" && [[ ${fields[2]} == T ]] || return; done
}

# on_ranks "COMMAND" RANK...: runs it once on each host, with the process ids of the ranks there.
on_ranks() {
    local rank pid rounds state words near_pids=() far_pids=() status=0
    read -ra words <<<"$1"
    for rank in "${@:2}"; do
        [[ ${pid_of[$rank]:-} ]] || { look "$rank" && pid_of[$rank]=$pid; } || return
        if ((${rank#*/} % 2)); then far_pids+=("${pid_of[$rank]}"); else near_pids+=("${pid_of[$rank]}"); fi
    done
    ((${#near_pids[@]} == 0)) || "${words[@]}" "${near_pids[@]}" || status=1
    ((${#far_pids[@]} == 0)) || there "${words[@]}" "${far_pids[@]}" || status=1
    return "$status"
}

stop_ranks() {
    on_ranks 'kill -STOP' "$@" || give_up "cannot stop $*"
    await "$* had stopped" on_ranks are_stopped "$@"
}

continue_ranks() { on_ranks 'kill -CONT' "$@" || give_up "cannot continue $*"; }

# The rank stops itself as it connects or, once an MPI job runs, with a message half received.
ask_to_pause() {
    : >"${folder_of[${1%/*}]}/pause.${1#*/}"
    paused+=("$1")
}
