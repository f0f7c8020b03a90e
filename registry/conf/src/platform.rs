//! What Platform MPI's settings ask of DAT. The rules are from the manuals of HP-MPI, its earlier name.

use crate::variables::Variables;

/// Names its entry, and skips its test for a known kernel module.
pub const ENTRY: &str = "MPI_HASIC_UDAPL";
/// The interconnects that it tries. One in capitals must be there.
pub const ORDER: &str = "MPI_IC_ORDER";
/// Its `mpirun` takes these as if they stood on its command line.
pub const OPTIONS: &str = "MPIRUN_OPTIONS";
/// It tries no more of the listed entries than these.
pub const MOST_ENTRIES: usize = 10;
/// It loads the first of these that it finds.
pub const REGISTRIES: [&str; 2] = ["libdat2.so", "libdat.so"];

/// Whether this is one of its ranks, or a script that has set it up.
pub fn is_in_use(variables: &Variables) -> bool {
    [ENTRY, ORDER, "MPI_RANKID"].iter().any(|name| variables.has(name))
}

pub fn entry_name(variables: &Variables) -> Option<&str> {
    variables.text(ENTRY)
}
