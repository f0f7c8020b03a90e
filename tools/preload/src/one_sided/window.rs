//! Each window's unit of displacement, which MPI tells a rank only for its own part.
//!
//! The ranks compare theirs as they make the window. That is a collective call, so it is made only in a job that is known
//! to have this library in every rank. An attribute of the window keeps the result.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::mpi::{Mpi, SUCCESS};

const INT: c_int = 0x4c00_0405;
const MAX: c_int = 0x5800_0001;
/// The attribute's value where the ranks' units differ.
const MIXED: usize = 0;

/// The attribute's key. It is made with the first window, since MPI is still starting when the rank decides.
static KEY: OnceLock<c_int> = OnceLock::new();

fn attribute(mpi: &Mpi, window: c_int) -> Option<usize> {
    let (mut value, mut is_set) = (0, 0);
    // SAFETY: the key is valid, MPI checks the handle, and each place is valid to write.
    unsafe { (mpi.window_attribute)(window, *KEY.get()?, &mut value, &mut is_set) };
    (is_set != 0).then_some(value)
}

/// For a window that the ranks of `communicator` have just made.
pub fn compare_units(mpi: &Mpi, window: c_int, communicator: c_int, own_unit: c_int) {
    // Behind a profiler, the call has been here under its other name.
    if attribute(mpi, window).is_some() {
        return;
    }
    let key = *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: null stands for no callback, and the place is valid to write.
        unsafe { (mpi.window_key)(0, 0, &mut key, 0) };
        key
    });
    let own = [own_unit, own_unit.saturating_neg()];
    let mut largest = [0; 2];
    // SAFETY: each list has two integers, and every rank of the communicator comes here.
    let status = unsafe { (mpi.allreduce)(own.as_ptr(), largest.as_mut_ptr(), 2, INT, MAX, communicator) };
    let [most, negated_least] = largest;
    let unit = if status == SUCCESS && most == -negated_least { most as usize } else { MIXED };
    // SAFETY: both handles are valid, and MPI does not look at the value.
    unsafe { (mpi.set_window_attribute)(window, key, unit) };
}

/// In bytes, if it is known to be the same on all ranks.
pub fn common_unit(mpi: &Mpi, window: c_int) -> Option<usize> {
    attribute(mpi, window).filter(|unit| *unit != MIXED)
}
