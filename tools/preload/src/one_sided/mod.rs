//! Intel MPI's one-sided calls over DAPL connections, mended through MPI's profiling interface.

mod backlog;
mod calls;
mod cure;
mod datatype;
mod mpi;
mod window;

use std::sync::OnceLock;

use self::mpi::Mpi;
use crate::next::Next;

struct Cure {
    mpi: Mpi,
    is_in_all_ranks: bool,
}

/// It is set once this process has started DAPL with connections.
static CURE: OnceLock<Cure> = OnceLock::new();

/// It cannot if the MPI is linked in statically, since the program's calls then never come here.
pub fn can_be_cured() -> bool {
    // SAFETY: the function is never called.
    unsafe { Next::<fn()>::new(c"PMPI_Put") }.get().is_some()
}

/// `is_in_all_ranks` promises that every process that this one can share a window with is told the same.
pub fn start_curing(is_in_all_ranks: bool) {
    // A version that lacks any of the functions is older than the fault.
    if let Some(mpi) = Mpi::find() {
        CURE.get_or_init(|| Cure { mpi, is_in_all_ranks });
    }
}
