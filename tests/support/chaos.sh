# shellcheck shell=bash
# A seeded run of stops and link faults. Source bad-cable.sh or bad-rail.sh first, and define `start_jobs`, which calls
# `vary` before each job, and `rail_jobs`, those of them that have two rails. The link that misbehaves is their second.
#
#   CHAOS_SEED      fixes the faults, their order and lengths, and the messages; not how they interleave (1)
#   CHAOS_SECONDS   go on for this long, and with longer faults. Without it, each kind of fault happens once, briefly
# shellcheck disable=SC2034,SC2154 # it shares variables with traffic.sh

# shellcheck source=tests/support/rails.sh
source tests/support/rails.sh

chaos_seed=${CHAOS_SEED:-1} chaos_seconds=${CHAOS_SECONDS:-0}
[[ $chaos_seed$chaos_seconds =~ ^[0-9]+$ ]] || { echo 'CHAOS_SEED and CHAOS_SECONDS are whole numbers'; exit 2; }
dice=$((10#$chaos_seed))

# In milliseconds. A short run has one stop of brief_stop in the handshake, and one in the traffic.
brief_stop=3000 longest_stop=40000 longest_lossy_stop=40000 longest_outage=30000
# The most that a link loses or reorders, in percent.
worst_share=10

# draw LEAST MOST: sets drawn. RANDOM differs between versions of bash.
draw() {
    dice=$((dice * 6364136223846793005 + 1442695040888963407))
    drawn=$(($1 + (dice >> 33 & 0x7fffffff) % ($2 - $1 + 1)))
}

# shuffle ARRAY
shuffle() {
    local -n items=$1
    local i item
    for ((i = ${#items[@]} - 1; i > 0; i--)); do
        draw 0 "$i"
        item=${items[i]} items[i]=${items[drawn]} items[drawn]=$item
    done
}

# draw_length LONGEST: most faults are brief, so that there are many.
draw_length() {
    draw 0 9
    if ((chaos_seconds && drawn == 0)); then draw 1000 "$1"; else draw 50 800; fi
}

say() { echo "$((SECONDS - began)) s: $*"; }

# The next job gets messages of its own, and a rank that stops in its handshake.
vary() {
    draw 0 999999999
    seed=$drawn
    draw 0 999
    pausing=$drawn
}

# Stops a rank for a moment, unless all that were asked to have stopped themselves.
stutter_until_paused() {
    local rank pid rounds state
    draw 0 $((${#ranks[@]} - 1))
    rank=${ranks[drawn]}
    if [[ " ${paused[*]} " != *" $rank "* ]] && look "$rank"; then
        draw 1 100
        stop_ranks "$rank" && nap "$drawn" && continue_ranks "$rank"
    fi
    on_ranks are_stopped "${paused[@]}"
}

# start_under_stops MILLISECONDS. The link is whole, since a call across one that is down fails.
start_under_stops() {
    local paused=() kept
    start_jobs
    say "stop ${paused[*]} for $1 ms as they connect"
    # How often this throws depends on the machine, and must not change what follows.
    kept=$dice
    await 'the ranks had stopped in their handshakes' stutter_until_paused
    dice=$kept
    nap "$1"
    continue_ranks "${paused[@]}"
    await_traffic
}

# Further jobs come and go, while the first ones run on.
newcomers() {
    local running=() ranks=() shared=$shared/$SECONDS
    mkdir "$shared"
    local -A folder_of pid_of
    draw_length "$longest_stop"
    start_under_stops "$drawn"
    finish_jobs >/dev/null
}

# choose_ranks one|several|all: sets chosen. `one` is one of each job.
choose_ranks() {
    local rank order=("${ranks[@]}")
    shuffle order
    chosen=()
    case $1 in
    one) for rank in "${order[@]}"; do [[ " ${chosen[*]}" == *" ${rank%/*}/"* ]] || chosen+=("$rank"); done ;;
    several) draw 2 $((${#order[@]} - 1)) && chosen=("${order[@]:0:drawn}") ;;
    all) chosen=("${order[@]}") ;;
    esac
}

# interrupt cut|down MILLISECONDS: fails if no packet met it.
interrupt() {
    spoil_link "$1"
    nap "$2"
    mend_link
    link_has_bitten
}

# outage cut|down WHO: the link goes and comes back during a stop. Where that stop left it unused, it goes again.
outage() {
    local chosen bitten=''
    choose_ranks "$2"
    draw_length "$longest_outage"
    say "$1 for $drawn ms; stop $2"
    stop_ranks "${chosen[@]}"
    ! interrupt "$1" "$drawn" || bitten=1
    continue_ranks "${chosen[@]}"
    [[ $bitten ]] || await "a packet had met the fault ($1)" interrupt "$1" 500
    await_traffic
}

# bad_spell lose|delay|reorder WHO [MILLISECONDS]: a stop while the link is bad.
bad_spell() {
    local chosen length amount unit=%
    choose_ranks "$2"
    if [[ $1 == lose ]]; then draw_length "$longest_lossy_stop"; else draw_length "$longest_stop"; fi
    length=${3:-$drawn}
    if [[ $1 == delay ]]; then draw 1 40 && unit=' ms'; else draw 2 "$worst_share"; fi
    amount=$drawn
    say "$1 $amount$unit; stop $2 for $length ms"
    spoil_link "$1" "$amount"
    draw 0 300
    nap "$drawn"
    stop_ranks "${chosen[@]}"
    nap "$length"
    continue_ranks "${chosen[@]}"
    await "a packet had met the fault ($1)" link_has_bitten
    mend_link
}

# Each link fault and each kind of stop, paired by chance.
strike_with_each() {
    local faults=("${link_faults[@]}") who=(one several all) fault turn=0
    shuffle faults
    shuffle who
    for fault in "${faults[@]}"; do
        case $fault in
        cut | down) outage "$fault" "${who[turn++ % 3]}" ;;
        lose | reorder) bad_spell "$fault" "${who[turn++ % 3]}" ;;
        delay) bad_spell delay one "$brief_stop" ;;
        esac
    done
    say 'cut the first rail until it is given up'
    lose_rail 0 cut "${rail_jobs[@]}"
}

chaos() {
    local began=$SECONDS
    echo "CHAOS_SEED=$chaos_seed"
    start_under_stops "$brief_stop"
    strike_with_each
    while ((SECONDS - began < chaos_seconds)); do
        newcomers
        strike_with_each
        strike_with_each
    done
    say finish
    finish_jobs
}
