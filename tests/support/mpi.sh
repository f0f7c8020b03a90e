# shellcheck shell=bash
# Intel MPI jobs as checks. MPI_LAUNCH replaces the words that start a job.

# shellcheck source=tests/support/checks.sh
source tests/support/checks.sh

read -ra launch <<<"${MPI_LAUNCH:-impi run}"

# The settings that change which DAT calls Intel MPI makes.
# shellcheck disable=SC2034 # for the scripts that source this
mpi_modes=(I_MPI_WAIT_MODE I_MPI_DYNAMIC_CONNECTION I_MPI_DAPL_TRANSLATION_CACHE I_MPI_DAPL_RDMA_RNDV_WRITE)

# checked_job ENTRY RANKS "MODE..." [ARG...]: mpi_check, with each MODE switched on.
checked_job() {
    local mode settings=()
    for mode in $3; do settings+=("$mode=1"); done
    check "mpi_check on $1, $2 ranks${3:+, $3}" prints "^mpi_check: passed on $2 ranks" \
        env I_MPI_DAPL_PROVIDER="$1" I_MPI_DAPL_UD_PROVIDER="$1" "${settings[@]}" "${launch[@]}" -n "$2" target/test-bin/mpi_check "${@:4}"
}

# benchmark_job ENTRY RANKS PROGRAM [ARG...]: one of the Intel MPI Benchmarks, to its end.
benchmark_job() {
    check "$3 on $1, $2 ranks" prints 'All processes entering MPI_Finalize' \
        env I_MPI_DAPL_PROVIDER="$1" "${launch[@]}" -n "$2" "$(impi path "$3")" -npmin "$2" "${@:4}"
}

# message_sizes SIZE...: prints the name of a file for the benchmarks' -msglen.
message_sizes() {
    local file=${TEST_SCRATCH:?run this through tests/run}/sizes.$#
    printf '%s\n' "$@" >"$file"
    echo "$file"
}
