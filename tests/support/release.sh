# shellcheck shell=bash
# MPI jobs with one rank on the last release's libraries and one on ours.

# shellcheck source=tests/support/mpi.sh
source tests/support/mpi.sh

release=$(tests/lab/release) || exit
on_release=(env -u DAT_RUN "LD_LIBRARY_PATH=$release" "LD_PRELOAD=$release/libudapl-preload.so")

# mixed_job RANK... : RANK...: the loader must show that exactly one rank has the release's provider.
mixed_job() {
    rm -f "$TEST_SCRATCH"/loaded.*
    prints '^mpi_check: passed on 2 ranks' impi run "$@" &&
        (($(grep -l "calling init: $release/libdapl" "$TEST_SCRATCH"/loaded.* | wc -l) == 1))
}

# beside_release ENTRY: each way round. With OUR_ENTRY, our rank takes that one instead.
beside_release() {
    local program=(env "I_MPI_DAPL_PROVIDER=$1" LD_DEBUG=files
        "LD_DEBUG_OUTPUT=$TEST_SCRATCH/loaded" target/test-bin/mpi_check --quick)
    local theirs=(-n 1 "${on_release[@]}" "${program[@]}") ours=(-n 1 "${program[@]//=$1/=${OUR_ENTRY:-$1}}")
    check "${OUR_ENTRY:-$1}, the release as rank 0" mixed_job "${theirs[@]}" : "${ours[@]}"
    check "${OUR_ENTRY:-$1}, the release as rank 1" mixed_job "${ours[@]}" : "${theirs[@]}"
}
