//! Other descriptions of the memory that a program's datatypes describe.

use std::ffi::c_int;

use super::mpi::{Aint, BYTE, DATATYPE_NULL, Datatype, Envelope, Mpi, SUCCESS, UINT32, UINT64, combiner};

/// What every type from [`zeros`] reads, again and again.
pub static ZEROS: [u8; 4096] = [0; _];

/// So many elements of a type.
#[derive(Clone, Copy, PartialEq)]
pub struct Buffer {
    pub count: c_int,
    pub kind: Datatype,
}

/// A predefined type that has bitwise operations.
#[derive(Clone, Copy)]
pub struct Unit {
    pub kind: Datatype,
    pub size: c_int,
}

/// The widest first. MPI copies a run of predefined elements at once, but takes derived ones one by one.
pub const UNITS: [Unit; 3] =
    [Unit { kind: UINT64, size: 8 }, Unit { kind: UINT32, size: 4 }, Unit { kind: BYTE, size: 1 }];

/// A type that is ours to free, unless it is a unit. MPI keeps it for as long as a call or another type uses it.
pub struct Temporary {
    mpi: &'static Mpi,
    kind: Datatype,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.is_unit() {
            // SAFETY: the handle is ours, and is not used again.
            unsafe { (self.mpi.free)(&mut self.kind) };
        }
    }
}

impl Temporary {
    fn make(mpi: &'static Mpi, construct: impl FnOnce(&mut Datatype) -> c_int) -> Option<Self> {
        let mut kind = DATATYPE_NULL;
        (construct(&mut kind) == SUCCESS).then(|| Self { mpi, kind })
    }

    fn is_unit(&self) -> bool {
        UNITS.iter().any(|unit| unit.kind == self.kind)
    }

    pub fn kind(&self) -> Datatype {
        self.kind
    }

    pub fn one(&self) -> Buffer {
        Buffer { count: 1, kind: self.kind }
    }

    /// The same with these bounds, ready for use in a call.
    fn resized(&self, (lower, extent): (Aint, Aint)) -> Option<Self> {
        // SAFETY: the old handle is valid, and the new one's place is valid to write.
        let mut resized = Self::make(self.mpi, |new| unsafe { (self.mpi.resized)(self.kind, lower, extent, new) })?;
        // SAFETY: the handle is valid.
        (unsafe { (self.mpi.commit)(&mut resized.kind) } == SUCCESS).then_some(resized)
    }

    /// A type whose extent is not its size does not count as contiguous, even where only one element is sent.
    fn with_gap(&self) -> Option<Self> {
        let (lower, _) = self.mpi.bounds_of(self.kind)?;
        self.resized((lower, self.mpi.size_of(self.kind)? as Aint + 8))
    }
}

impl Buffer {
    pub fn bytes(self, mpi: &Mpi) -> Option<i64> {
        mpi.size_of(self.kind)?.checked_mul(self.count.into()).filter(|bytes| *bytes >= 0)
    }

    /// The same bytes in the same order as an array of a predefined type, if they are one.
    pub fn flattened(self, mpi: &'static Mpi) -> Option<Self> {
        let kind = element_of(mpi, self.kind).filter(|_| self.count == 1 || mpi.is_dense(self.kind) == Some(true))?;
        let count = self.bytes(mpi)?.checked_div(mpi.size_of(kind)?)?.try_into().ok()?;
        Some(Self { count, kind })
    }

    /// A type of which one element is this buffer, and which does not count as contiguous.
    pub fn disguised(self, mpi: &'static Mpi) -> Option<Temporary> {
        mpi.envelope_of(self.kind).filter(|_| self.count >= 0)?;
        // SAFETY: MPI has just accepted the old handle, and the new one's place is valid to write.
        Temporary::make(mpi, |new| unsafe { (mpi.contiguous)(self.count, self.kind, new) })?.with_gap()
    }
}

/// The predefined type of which this one is a plain array, from its origin upwards and with no gap.
fn element_of(mpi: &'static Mpi, kind: Datatype) -> Option<Datatype> {
    use combiner::{CONTIGUOUS, DUP, HVECTOR, NAMED, RESIZED, SUBARRAY, VECTOR};
    let envelope = mpi.envelope_of(kind)?;
    if mpi.true_bounds_of(kind)? != (0, mpi.size_of(kind)? as Aint) {
        return None;
    }
    match envelope.combiner {
        NAMED => Some(kind),
        // The others can list their blocks in any order. Here a step backwards would lead below the origin.
        DUP | CONTIGUOUS | VECTOR | HVECTOR | SUBARRAY | RESIZED => {
            let contents = Contents::read(mpi, kind, envelope)?;
            let part = *contents.parts.first()?;
            element_of(mpi, part).filter(|_| mpi.is_dense(part) == Some(true))
        }
        _ => None,
    }
}

/// The arguments of the call that made a derived type.
struct Contents {
    integers: Vec<c_int>,
    addresses: Vec<Aint>,
    parts: Vec<Datatype>,
    /// MPI has given us a reference to each derived part.
    _references: Vec<Temporary>,
}

impl Contents {
    fn read(mpi: &'static Mpi, kind: Datatype, envelope: Envelope) -> Option<Self> {
        let mut integers = vec![0; envelope.integers as usize];
        let mut addresses = vec![0; envelope.addresses as usize];
        let mut parts = vec![DATATYPE_NULL; envelope.types as usize];
        let places = (integers.as_mut_ptr(), addresses.as_mut_ptr(), parts.as_mut_ptr());
        // SAFETY: each list is as long as the envelope says.
        let status = unsafe {
            (mpi.contents)(kind, envelope.integers, envelope.addresses, envelope.types, places.0, places.1, places.2)
        };
        if status != SUCCESS {
            return None;
        }
        let is_derived = |part: &&Datatype| mpi.envelope_of(**part).is_some_and(|it| !is_basic(it.combiner));
        let _references = parts.iter().filter(is_derived).map(|&kind| Temporary { mpi, kind }).collect();
        Some(Self { integers, addresses, parts, _references })
    }
}

/// A type that reads so many bytes out of [`ZEROS`], and does not count as contiguous.
pub fn zeros(mpi: &'static Mpi, bytes: i64, unit: Unit) -> Option<Temporary> {
    let units = bytes / i64::from(unit.size);
    let block = ZEROS.len() as i64 / i64::from(unit.size);
    let rounds = c_int::try_from(units / block).ok()?;
    // SAFETY: the place is valid to write.
    let whole = Temporary::make(mpi, |new| unsafe { (mpi.hvector)(rounds, block as c_int, 0, unit.kind, new) })?;
    let lengths = [c_int::from(rounds > 0), (units % block) as c_int];
    let offsets = [0; 2];
    let kinds = [whole.kind, unit.kind];
    // SAFETY: each list has two members, and the place is valid to write.
    Temporary::make(mpi, |new| unsafe { (mpi.structure)(2, lengths.as_ptr(), offsets.as_ptr(), kinds.as_ptr(), new) })?
        .with_gap()
}

/// A type that covers the same bytes in the same order, and is made of this unit alone, if its elements can be.
pub fn in_units(mpi: &'static Mpi, kind: Datatype, unit: Unit) -> Option<Temporary> {
    let envelope = mpi.envelope_of(kind)?;
    let rebuilt = if is_basic(envelope.combiner) {
        basic_in_units(mpi, kind, unit)?
    } else {
        let contents = Contents::read(mpi, kind, envelope)?;
        let new_parts: Vec<_> = contents.parts.iter().map(|part| in_units(mpi, *part, unit)).collect::<Option<_>>()?;
        let new_kinds: Vec<_> = new_parts.iter().map(Temporary::kind).collect();
        // SAFETY: these are the contents of a type that was made in this way.
        unsafe { construct(mpi, envelope.combiner, &contents.integers, &contents.addresses, &new_kinds) }?
    };
    if rebuilt.is_unit() {
        return Some(rebuilt);
    }
    // The old type's bounds may come from markers, or from the alignment of its elements.
    rebuilt.resized(mpi.bounds_of(kind)?)
}

fn is_basic(made_by: c_int) -> bool {
    made_by == combiner::NAMED || (combiner::F90_REAL..=combiner::F90_INTEGER).contains(&made_by)
}

fn basic_in_units(mpi: &'static Mpi, kind: Datatype, unit: Unit) -> Option<Temporary> {
    let size = mpi.size_of(kind)? as c_int;
    let (_, span) = mpi.true_bounds_of(kind)?;
    let is_dense = span <= size as Aint;
    if size % unit.size != 0 || (!is_dense && unit.kind != BYTE) {
        return None;
    }
    if size == unit.size && mpi.bounds_of(kind)? == (0, size as Aint) {
        return Some(Temporary { mpi, kind: unit.kind });
    }
    if is_dense {
        // SAFETY: the place is valid to write.
        return Temporary::make(mpi, |new| unsafe { (mpi.contiguous)(size / unit.size, unit.kind, new) });
    }
    // Only a pair such as `MPI_SHORT_INT` has a gap, before its `int`.
    let index = size_of::<c_int>() as c_int;
    let lengths = [size - index, index];
    let offsets = [0, span - index as Aint];
    // SAFETY: each list has two members, and the place is valid to write.
    Temporary::make(mpi, |new| unsafe { (mpi.hindexed)(2, lengths.as_ptr(), offsets.as_ptr(), BYTE, new) })
}

/// Repeats the call that made a type, from other parts.
///
/// # Safety
/// The lists are laid out as `MPI_Type_get_contents` gives them for this combiner.
unsafe fn construct(
    mpi: &'static Mpi,
    made_by: c_int,
    integers: &[c_int],
    addresses: &[Aint],
    parts: &[Datatype],
) -> Option<Temporary> {
    let part = *parts.first()?;
    let number = |index: usize| integers[index];
    let from = |index: usize| integers[index..].as_ptr();
    // The first integer is the length of the lists that follow it, but in a darray, where the third is.
    let length = |index| number(index) as usize;
    // SAFETY: the caller's promise: each list that MPI is given is as long as the count beside it says.
    Temporary::make(mpi, |new| unsafe {
        match made_by {
            combiner::DUP | combiner::RESIZED => (mpi.contiguous)(1, part, new),
            combiner::CONTIGUOUS => (mpi.contiguous)(number(0), part, new),
            combiner::VECTOR => (mpi.vector)(number(0), number(1), number(2), part, new),
            combiner::HVECTOR | combiner::HVECTOR_INTEGER => {
                (mpi.hvector)(number(0), number(1), addresses[0], part, new)
            }
            combiner::INDEXED => (mpi.indexed)(number(0), from(1), from(1 + length(0)), part, new),
            combiner::HINDEXED | combiner::HINDEXED_INTEGER => {
                (mpi.hindexed)(number(0), from(1), addresses.as_ptr(), part, new)
            }
            combiner::INDEXED_BLOCK => (mpi.indexed_block)(number(0), number(1), from(2), part, new),
            combiner::HINDEXED_BLOCK => (mpi.hindexed_block)(number(0), number(1), addresses.as_ptr(), part, new),
            combiner::STRUCT | combiner::STRUCT_INTEGER => {
                (mpi.structure)(number(0), from(1), addresses.as_ptr(), parts.as_ptr(), new)
            }
            combiner::SUBARRAY => {
                let [sizes, lengths, starts, order] = [0, 1, 2, 3].map(|list| 1 + list * length(0));
                (mpi.subarray)(number(0), from(sizes), from(lengths), from(starts), number(order), part, new)
            }
            combiner::DARRAY => {
                let [sizes, ways, blocks, grid, order] = [0, 1, 2, 3, 4].map(|list| 3 + list * length(2));
                let ranks = number(0);
                let rank = number(1);
                let dimensions = number(2);
                (mpi.darray)(
                    ranks,
                    rank,
                    dimensions,
                    from(sizes),
                    from(ways),
                    from(blocks),
                    from(grid),
                    number(order),
                    part,
                    new,
                )
            }
            _ => super::mpi::ERR_OTHER,
        }
    })
}
