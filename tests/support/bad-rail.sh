# shellcheck shell=bash
# For traffic.sh's jobs on two guests: the second cable, spoiled by netem. The first carries mpiexec and our commands.
# It has the functions of bad-cable.sh.

# shellcheck source=tests/support/traffic.sh
source tests/support/traffic.sh

far=(on-lab2) shared=$(mktemp -d -p /run/job) poll=250
# Sending again every 0.64 ms to a receiver that is late would use up an emulated processor.
export DAT_OVERRIDE=$PWD/tests/verbs/dat.conf DAPL_SCM_NETDEV=rdma1 DAPL_RNR_TIMER=24

# The shell that on-lab2 gets, kept open: a new one for each signal is too slow.
exec {lab2}<>/dev/tcp/192.0.2.2/514 || exit
declare -f are_stopped >&"$lab2"

there() {
    local status
    echo "${*@Q} &>/dev/null; echo \$?" >&"$lab2" && read -r status <&"$lab2" && return "$status"
}

mpi_across() { words=(run2 -n "$1"); }

# No `down`: that ends Soft-RoCE's connection manager for good.
# shellcheck disable=SC2034 # for chaos.sh
link_faults=(cut lose delay reorder)

# Soft-RoCE fails when an acknowledgement comes amid a later read's response (docs/rdma.md). So responses have a queue
# of their own, which keeps its order. With a rate, netem keeps it even when a delay ends.
lay_queues() {
    local opcodes
    {
        echo 'qdisc add dev rdma1 root handle 1: prio bands 2 priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0'
        printf 'qdisc add dev rdma1 parent 1:%d netem limit 100000 rate 100gbit\n' 1 2
        for opcodes in '0x0d 0xff' '0x0e 0xfe' '0x10 0xfe' '0x12 0xff'; do
            echo "filter add dev rdma1 parent 1: protocol ip u32 match ip dport 4791 0xffff match u8 $opcodes at 28 flowid 1:2"
        done
    } | /usr/sbin/tc -batch -
}

# shape ['NETEM OPTIONS' ['THOSE FOR REQUESTS ALONE']]: what this guest sends.
shape() {
    printf 'qdisc change dev rdma1 parent 1:%d netem limit 100000 rate 100gbit %s\n' 1 "$*" 2 "${1:-}" | /usr/sbin/tc -batch -
}

declare -f lay_queues shape >&"$lab2"
on_both() { "$@" && there "$@"; }

# They stay from start to end. A packet that is sent while a qdisc is swapped is fatal to Soft-RoCE's queue pair.
on_both lay_queues && tc qdisc add dev rdma0 root netem limit 100000 || exit
trap 'on_both /usr/sbin/tc qdisc del dev rdma1 root; tc qdisc del dev rdma0 root' EXIT

# Sets count, to netem's counter for the present fault.
count_packets() {
    [[ $(tc -s qdisc show dev rdma1 parent 1:1) =~ $counter\ ([0-9]+) ]] || give_up "netem does not count '$counter'"
    count=${BASH_REMATCH[1]}
}

spoil_link() {
    local how count
    case $1 in
    cut) how=('loss 100%') counter=dropped ;;
    lose) how=("loss $2%") counter=dropped ;;
    delay) how=("delay $2ms") counter=Sent ;;
    reorder) how=('delay 5ms' "reorder $2%") counter=requeues ;;
    esac
    count_packets
    count_before=$count
    # A cut one way stops all traffic too, and a busy lab2 cannot make it last too long.
    [[ $1 != cut ]] || { shape "${how[@]}" && return; }
    on_both shape "${how[@]}" || give_up "netem cannot $1"
}

link_has_bitten() {
    local count
    count_packets
    ((count > count_before))
}

mend_link() { on_both shape || give_up 'cannot mend the link'; }

shape_rail() {
    if (($1)); then shape "$2"; else tc -batch - <<<"qdisc change dev rdma0 root netem limit 100000 $2"; fi
}

# spoil_rail RAIL cut|down, and mend_rail RAIL. Meanwhile lab2 may be out of reach, so they act on this guest alone.
spoil_rail() {
    case $2 in
    cut) shape_rail "$1" 'loss 100%' ;;
    down) ip link set "rdma$1" down ;;
    esac || give_up "cannot spoil rail $1"
}

mend_rail() {
    { ip link set "rdma$1" up && shape_rail "$1" ''; } || give_up "cannot mend rail $1"
}

rail_device() { echo "rdma$1"; }
