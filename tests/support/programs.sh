# shellcheck shell=bash
# Checks of our dapltest and dtest family.

# shellcheck source=tests/support/checks.sh
source tests/support/checks.sh

# with_server READY "SERVER COMMAND" COMMAND...: runs COMMAND once the server has printed READY.
# The server's output is left in $server_log and its status in $server_status.
with_server() {
    local words server status=0
    read -ra words <<<"$2"
    server_log=$(mktemp -p "$TEST_SCRATCH") server_status=0
    timeout 60 stdbuf -oL "${words[@]}" &>"$server_log" &
    server=$!
    until grep -q "$1" "$server_log" || ! kill -0 "$server" 2>/dev/null; do sleep 0.05; done
    "${@:3}" || status=$?
    ((status == 0)) || kill "$server" 2>/dev/null
    wait "$server" || server_status=$?
    sed 's/^/server: /' "$server_log"
    return "$status"
}

# both_pass ENTRY ADDRESS PROGRAM ARG...: the server is given no options, since it follows the client's.
both_pass() {
    with_server Accepting "$3 -P $1" prints 'PASSED|Test Complete' "$3" -P "$1" -h "$2" "${@:4}" && ((server_status == 0))
}

# dapltest_clients ENTRY ADDRESS: one server serves them all, two of them at once, and then quits.
dapltest_clients() {
    local client=(dapltest -D "$1" -s "$2") other
    echo "-D $1 -s $2 -T T -i 9 -V -Q # from a file"$'\n'"server RW 70001 2 client RR 1" >"$TEST_SCRATCH/script"
    prints 'Total WQE' dapltest -f "$TEST_SCRATCH/script" &
    other=$!
    prints 'case1.*PASSED' "${client[@]}" -T F -f connmgt -i 5 && wait "$other" && prints 'End of Work' "${client[@]}" -T Q
}

dapltest_session() {
    with_server Ready "dapltest -D $1" dapltest_clients "$@" && ((server_status == 0))
}

# suite_of_ours ENTRY ADDRESS: the datagram tests too, where the provider has datagrams.
suite_of_ours() {
    local datagrams=''
    [[ $1 == cma ]] || datagrams=1
    SUITE_PROGRAMS=$PWD/target/dist/bin SUITE_UD=$datagrams check "ofed-suite with our programs on $1" ofed-suite "$@"
}

# other_modes ENTRY ADDRESS: what ofed-suite leaves out.
other_modes() {
    local feature
    check "dtest at every size on $1" both_pass "$@" dtest -a -D -b 70000 -B 4
    check "dtest one way on $1" both_pass "$@" dtest -w -u -S 7 -B 300 -t
    check "dtestx with counters on $1" both_pass "$@" dtestx -p -b 5000
    check "dtestsrq with many connections on $1" both_pass "$@" dtestsrq -c 5 -B 4
    check "dtestx query on $1" prints 'DAT_IB_PROVIDER_NAME' dtestx -q -P "$1"
    check "dapltest with several clients on $1" dapltest_session "$@"
    for feature in hwconn endpoint pz mem queryinfo; do
        check "dapltest feature $feature on $1" prints PASSED dapltest -T F -D "$1" -f "$feature" -t 2
    done
}
