//! Keeping a call clear of Intel MPI's crash.
//!
//! A put or an accumulate describes its target in an extra header if the target's type is derived, or if an accumulate
//! is long enough to be sent in parts. Over DAPL connections, Intel MPI 2018 loses that header whenever the send has to
//! queue, but only if the origin's data is contiguous. Where it can be, a call is put in terms that need no such header.
//! Otherwise it gets an origin type that describes the same bytes and does not count as contiguous.
//!
//! A fetch with `MPI_NO_OP` has no origin to disguise. It becomes a bitwise OR with zeros, which reads the same, keeps
//! its order among the accumulates, and changes nothing.

use std::ffi::c_int;

use super::datatype::{self, Buffer, Temporary};
use super::mpi::{self, Mpi};
use super::window;

/// Each argument of these calls is an integer or a pointer in every MPI, and so is passed on whole as one word.
pub type Word = usize;

/// Intel MPI sends a longer accumulate in parts.
const LONGEST_WHOLE_ACCUMULATE: usize = 256 << 10;

/// The arguments that a cure looks at. Counts and handles are C `int`s in Intel MPI.
pub struct Call<'a> {
    pub window: Word,
    pub rank: Word,
    pub origin: [&'a mut Word; 3],
    pub target: [&'a mut Word; 2],
    /// A put has none.
    pub op: Option<&'a mut Word>,
    pub fetch: Option<Fetch<'a>>,
}

pub struct Fetch<'a> {
    pub result: [&'a mut Word; 2],
    /// The result's address and the target's displacement. A call with a request has none, since it must stay one call.
    pub places: Option<[&'a mut Word; 2]>,
}

fn buffer([count, kind]: &[&mut Word; 2]) -> Buffer {
    Buffer { count: **count as c_int, kind: **kind as c_int }
}

fn replace([count, kind]: &mut [&mut Word; 2], with: Buffer) {
    **count = with.count as Word;
    **kind = with.kind as Word;
}

/// Changes the call's arguments if it needs that. The types that it has made may be freed once the call has returned.
pub fn cure(mpi: &'static Mpi, mut call: Call) -> Option<Vec<Temporary>> {
    let mut target = buffer(&call.target);
    let mut is_derived = !mpi.is_predefined(target.kind)?;
    if is_derived && let Some(array) = target.flattened(mpi) {
        replace(&mut call.target, array);
        target = array;
        is_derived = false;
    }
    if !is_derived && call.op.is_none() {
        return None;
    }
    let bytes = target.bytes(mpi)?;
    if bytes == 0 || (!is_derived && bytes <= LONGEST_WHOLE_ACCUMULATE as i64) {
        return None;
    }
    // A call on the process's own memory sends nothing.
    if mpi.rank_in(call.window as c_int)? == call.rank as c_int {
        return None;
    }
    if call.fetch.is_none() || call.op.as_ref().is_none_or(|op| **op as c_int != mpi::NO_OP) {
        let [_, count, kind] = call.origin;
        let mut origin = [count, kind];
        let disguised = buffer(&origin).disguised(mpi)?;
        replace(&mut origin, disguised.one());
        return Some(vec![disguised]);
    }
    if !is_derived && fetch_in_parts(mpi, &mut call).is_some() {
        return None;
    }
    fetch_with_zeros(mpi, call)
}

/// Starts a call for each part but the last, which is left in `call`. It is `None` if the parts cannot be addressed.
///
/// MPI promises atomicity and order only for each element, and so they hold as for one call.
fn fetch_in_parts(mpi: &'static Mpi, call: &mut Call) -> Option<()> {
    let Fetch { result, places: Some([address, displacement]) } = call.fetch.as_mut()? else { return None };
    let (window, rank) = (call.window as c_int, call.rank as c_int);
    let mut rest = buffer(&call.target);
    buffer(result).flattened(mpi).filter(|result| *result == rest)?;
    let unit = window::common_unit(mpi, window)?;
    let element = mpi.size_of(rest.kind)? as usize;
    // A part starts at a whole element and at a whole unit.
    let bytes = LONGEST_WHOLE_ACCUMULATE - LONGEST_WHOLE_ACCUMULATE % (unit * element);
    let part = Buffer { count: (bytes / element) as c_int, ..rest };
    if part.count == 0 {
        return None;
    }
    while rest.count > part.count {
        let (count, kind) = (part.count, part.kind);
        // SAFETY: this is the start of what the program's call may read and write.
        let status = unsafe {
            (mpi.fetch)(0, 0, kind, **address, count, kind, rank, **displacement, count, kind, mpi::NO_OP, window)
        };
        if status != mpi::SUCCESS {
            // The program's own call reports it.
            break;
        }
        **address += bytes;
        **displacement += bytes / unit;
        rest.count -= part.count;
    }
    replace(result, rest);
    replace(&mut call.target, rest);
    Some(())
}

fn fetch_with_zeros(mpi: &'static Mpi, mut call: Call) -> Option<Vec<Temporary>> {
    let (mut fetch, op) = call.fetch.zip(call.op)?;
    let target = buffer(&call.target);
    let bytes = target.bytes(mpi)?;
    // Floating-point types have no bitwise operations, so all three buffers are described as unsigned integers.
    let in_units = |unit| Some((unit, datatype::in_units(mpi, target.kind, unit)?));
    let (unit, new_target) = datatype::UNITS.into_iter().find_map(in_units)?;
    let zeros = datatype::zeros(mpi, bytes, unit)?;
    let result = buffer(&fetch.result);
    let mut made = Vec::new();
    // `MPI_Rget_accumulate` refuses any derived result type.
    let units = c_int::try_from(bytes / i64::from(unit.size)).ok();
    let is_predefined = mpi.is_predefined(result.kind)?;
    let dense_units = units.filter(|_| is_predefined && mpi.is_dense(result.kind) == Some(true));
    if let Some(count) = dense_units {
        replace(&mut fetch.result, Buffer { count, kind: unit.kind });
    } else if !is_predefined {
        let new_result = datatype::in_units(mpi, result.kind, unit)?;
        replace(&mut fetch.result, Buffer { kind: new_result.kind(), ..result });
        made.push(new_result);
    }
    let [address, origin_count, origin_kind] = call.origin;
    *address = datatype::ZEROS.as_ptr().addr();
    replace(&mut [origin_count, origin_kind], zeros.one());
    replace(&mut call.target, Buffer { kind: new_target.kind(), ..target });
    *op = mpi::BOR as Word;
    made.extend([zeros, new_target]);
    Some(made)
}
