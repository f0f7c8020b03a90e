# shellcheck shell=bash
# For traffic.sh's jobs on this machine: two hosts, and cables between them that can be spoiled. Source this first.

# shellcheck source=tests/support/two-hosts.sh
source tests/support/two-hosts.sh
# shellcheck source=tests/support/traffic.sh
source tests/support/traffic.sh

far=(ip netns exec far)

# With small buffers, a stopped peer's window soon closes.
small_buffers=(sh -c 'echo 4096 65536 262144 >/proc/sys/net/ipv4/tcp_rmem')
"${small_buffers[@]}" && "${far[@]}" "${small_buffers[@]}" || exit

mpi_across() {
    # shellcheck disable=SC2016 # each rank's own shell expands it
    words+=(sh -c '[ $((PMI_RANK % 2)) = 0 ] || exec ip netns exec far "$@"; exec "$@"' -)
}

# ask_cable ORDER...: sets answer.
ask_cable() { { echo "$*" >&"$orders" && read -r answer <&"$answers"; } || give_up 'the cable is gone'; }

cable_ends=() cable_subnets=()

# choose_cable NUMBER: the functions below then act on that one.
choose_cable() { interface=cable$1 && read -r orders answers <<<"${cable_ends[$1]}"; }

# lay_rails: cables 2 and 1, as the rails 0 and 1 of the entry `rails`.
lay_rails() {
    lay_cable 2 && lay_cable 1
    echo "rails u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 \"${cable_subnets[0]}, ${cable_subnets[1]}\" \"\"" >>"$DAT_OVERRIDE"
}

# spoil_rail RAIL cut|down, and mend_rail RAIL.
spoil_rail() { choose_cable $((2 - $1)) && spoil_link "$2"; }
mend_rail() { choose_cable $((2 - $1)) && mend_link && choose_cable 1; }
rail_device() { echo "cable$((2 - $1))"; }

# lay_cable NUMBER: the entry `cable` then uses it, and the functions below act on it.
lay_cable() {
    local files=$TEST_SCRATCH/cable$1 answer
    interface=cable$1 cable_subnets+=("10.78.$1.0/24")
    mkfifo "$files".{orders,answers}
    target/test-bin/cable "$interface" "far$1" "$seed" <"$files.orders" >"$files.answers" 2>"$files.log" &
    exec {orders}>"$files.orders" {answers}<"$files.answers"
    cable_ends[$1]="$orders $answers"
    (trap '' PIPE && ask_cable count) || give_up "$(<"$files.log")"
    {
        ip link set "far$1" netns far &&
            ip address add "10.78.$1.1/24" dev "$interface" && ip link set "$interface" mtu 9000 up &&
            ip -n far address add "10.78.$1.2/24" dev "far$1" && ip -n far link set "far$1" mtu 9000 up
    } || give_up 'cannot lay a cable'
    {
        grep -v '^cable ' "$DAT_OVERRIDE"
        echo "cable u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 \"10.78.$1.0/24\" \"\""
    } >"$files.conf"
    export DAT_OVERRIDE=$files.conf
}

# `cut` loses every packet and tells nobody. With `down`, this host knows.
# shellcheck disable=SC2034 # for chaos.sh
link_faults=(cut down lose delay reorder)

# spoil_link FAULT [AMOUNT]: in percent, or for a delay in milliseconds.
spoil_link() {
    local answer
    case $1 in
    cut) ask_cable set 100 0 0 ;;
    down) ask_cable set 0 0 0 && { ip link set "$interface" down || give_up 'cannot take the link down'; } ;;
    lose) ask_cable set "$2" 0 0 ;;
    delay) ask_cable set 0 "$2" 0 ;;
    reorder) ask_cable set 0 2 "$2" ;;
    esac
}

# Whether a packet has met the last fault, mended or not.
link_has_bitten() {
    local answer
    ask_cable count
    ((answer > 0))
}

mend_link() {
    local answer
    ask_cable mend
    ip link set "$interface" up || give_up 'cannot bring the link up'
}
