# shellcheck shell=bash
# Holds the doctor's verdict against a real job's.

# shellcheck source=tests/support/checks.sh
source tests/support/checks.sh

# both_say STATUS CAUSE WORD...: under the command that the words make, the doctor exits with STATUS and prints CAUSE.
# The job runs on DAPL just if that is 0, and then reports no failure.
both_say() {
    local report job doctor=0 ran=0
    report=$("${@:3}" datctl doctor --timeout 60 2>&1) || doctor=$?
    job=$(timeout -k 5 100 "${@:3}" env I_MPI_DEBUG=2 impi bare -n 2 target/test-bin/mpi_check --quick 2>&1) &&
        grep -q 'dapl.* data transfer mode' <<<"$job" && grep -q '^mpi_check: passed' <<<"$job" || ran=1
    printf '%s\n' "$(tail -n 12 <<<"$report")" "$(tail -n 20 <<<"$job")" "the doctor gave $doctor, and the job $ran"
    [[ $doctor == "$1" && $ran == "$1" ]] && grep -Eq "$2" <<<"$report" &&
        { ((ran)) || ! grep -E '^DAT: (cannot|no entry)' <<<"$job"; }
}

agree() { check "$1" both_say "${@:2}"; }
