//! The few MPI functions that the cure calls, and their constants. All are of the MPICH ABI, which Intel MPI keeps.

use std::ffi::c_int;

use crate::next::Next;

pub type Datatype = c_int;
pub type Aint = isize;

pub const SUCCESS: c_int = 0;
pub const ERR_OTHER: c_int = 15;
pub const BYTE: Datatype = 0x4c00_010d;
pub const UINT32: Datatype = 0x4c00_043d;
pub const UINT64: Datatype = 0x4c00_083e;
pub const DATATYPE_NULL: Datatype = 0x0c00_0000;
const WIN_NULL: c_int = 0x2000_0000;
pub const BOR: c_int = 0x5800_0008;
pub const NO_OP: c_int = 0x5800_000e;

/// How a type was made. Those named `_INTEGER` came from Fortran's older calls, and have the same contents.
pub mod combiner {
    pub const NAMED: i32 = 1;
    pub const DUP: i32 = 2;
    pub const CONTIGUOUS: i32 = 3;
    pub const VECTOR: i32 = 4;
    pub const HVECTOR_INTEGER: i32 = 5;
    pub const HVECTOR: i32 = 6;
    pub const INDEXED: i32 = 7;
    pub const HINDEXED_INTEGER: i32 = 8;
    pub const HINDEXED: i32 = 9;
    pub const INDEXED_BLOCK: i32 = 10;
    pub const STRUCT_INTEGER: i32 = 11;
    pub const STRUCT: i32 = 12;
    pub const SUBARRAY: i32 = 13;
    pub const DARRAY: i32 = 14;
    pub const F90_REAL: i32 = 15;
    pub const F90_INTEGER: i32 = 17;
    pub const RESIZED: i32 = 18;
    pub const HINDEXED_BLOCK: i32 = 19;
}

type Ints = *const c_int;
type Aints = *const Aint;
type Out<T> = *mut T;

macro_rules! functions {
    ($($field:ident $symbol:literal ($($argument:ty),*);)*) => {
        pub struct Mpi {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Mpi {
            pub fn find() -> Option<Self> {
                // SAFETY: each has its type in the MPICH ABI, and this process's MPI is Intel's.
                Some(Self { $($field: unsafe { Next::new($symbol) }.get()?,)* })
            }
        }
    };
}

functions! {
    envelope c"PMPI_Type_get_envelope" (Datatype, Out<c_int>, Out<c_int>, Out<c_int>, Out<c_int>);
    contents c"PMPI_Type_get_contents" (Datatype, c_int, c_int, c_int, Out<c_int>, Out<Aint>, Out<Datatype>);
    size c"PMPI_Type_size_x" (Datatype, Out<i64>);
    extent c"PMPI_Type_get_extent" (Datatype, Out<Aint>, Out<Aint>);
    true_extent c"PMPI_Type_get_true_extent" (Datatype, Out<Aint>, Out<Aint>);
    commit c"PMPI_Type_commit" (Out<Datatype>);
    free c"PMPI_Type_free" (Out<Datatype>);
    contiguous c"PMPI_Type_contiguous" (c_int, Datatype, Out<Datatype>);
    vector c"PMPI_Type_vector" (c_int, c_int, c_int, Datatype, Out<Datatype>);
    hvector c"PMPI_Type_create_hvector" (c_int, c_int, Aint, Datatype, Out<Datatype>);
    indexed c"PMPI_Type_indexed" (c_int, Ints, Ints, Datatype, Out<Datatype>);
    hindexed c"PMPI_Type_create_hindexed" (c_int, Ints, Aints, Datatype, Out<Datatype>);
    indexed_block c"PMPI_Type_create_indexed_block" (c_int, c_int, Ints, Datatype, Out<Datatype>);
    hindexed_block c"PMPI_Type_create_hindexed_block" (c_int, c_int, Aints, Datatype, Out<Datatype>);
    structure c"PMPI_Type_create_struct" (c_int, Ints, Aints, Ints, Out<Datatype>);
    subarray c"PMPI_Type_create_subarray" (c_int, Ints, Ints, Ints, c_int, Datatype, Out<Datatype>);
    darray c"PMPI_Type_create_darray" (c_int, c_int, c_int, Ints, Ints, Ints, Ints, c_int, Datatype, Out<Datatype>);
    resized c"PMPI_Type_create_resized" (Datatype, Aint, Aint, Out<Datatype>);
    window_group c"PMPI_Win_get_group" (c_int, Out<c_int>);
    group_rank c"PMPI_Group_rank" (c_int, Out<c_int>);
    probe c"PMPI_Iprobe" (c_int, c_int, c_int, Out<c_int>, usize);
    fetch c"PMPI_Get_accumulate" (usize, c_int, Datatype, usize, c_int, Datatype, c_int, usize, c_int, Datatype, c_int, c_int);
    allreduce c"PMPI_Allreduce" (Ints, Out<c_int>, c_int, Datatype, c_int, c_int);
    window_key c"PMPI_Win_create_keyval" (usize, usize, Out<c_int>, usize);
    window_attribute c"PMPI_Win_get_attr" (c_int, c_int, Out<usize>, Out<c_int>);
    set_window_attribute c"PMPI_Win_set_attr" (c_int, c_int, usize);
    group_free c"PMPI_Group_free" (Out<c_int>);
}

/// How a type was made, and from how many integers, addresses and types.
#[derive(Clone, Copy, Default)]
pub struct Envelope {
    pub integers: c_int,
    pub addresses: c_int,
    pub types: c_int,
    pub combiner: c_int,
}

/// Each is `None` if MPI refuses the type. The program's own call then reports that.
impl Mpi {
    pub fn envelope_of(&self, kind: Datatype) -> Option<Envelope> {
        if kind == DATATYPE_NULL {
            return None;
        }
        let mut it = Envelope::default();
        // SAFETY: MPI checks the handle, and each place is valid to write.
        let status =
            unsafe { (self.envelope)(kind, &mut it.integers, &mut it.addresses, &mut it.types, &mut it.combiner) };
        (status == SUCCESS).then_some(it)
    }

    pub fn is_predefined(&self, kind: Datatype) -> Option<bool> {
        Some(self.envelope_of(kind)?.combiner == combiner::NAMED)
    }

    pub fn size_of(&self, kind: Datatype) -> Option<i64> {
        let mut size = 0;
        // SAFETY: MPI checks the handle, and the place is valid to write.
        (unsafe { (self.size)(kind, &mut size) } == SUCCESS).then_some(size)
    }

    /// The lower bound and the extent.
    pub fn bounds_of(&self, kind: Datatype) -> Option<(Aint, Aint)> {
        let (mut lower, mut extent) = (0, 0);
        // SAFETY: MPI checks the handle, and each place is valid to write.
        (unsafe { (self.extent)(kind, &mut lower, &mut extent) } == SUCCESS).then_some((lower, extent))
    }

    /// The same of its data alone.
    pub fn true_bounds_of(&self, kind: Datatype) -> Option<(Aint, Aint)> {
        let (mut lower, mut extent) = (0, 0);
        // SAFETY: MPI checks the handle, and each place is valid to write.
        (unsafe { (self.true_extent)(kind, &mut lower, &mut extent) } == SUCCESS).then_some((lower, extent))
    }

    /// Whether its extent is its size. That holds for all predefined types but some pairs, such as `MPI_DOUBLE_INT`.
    pub fn is_dense(&self, kind: Datatype) -> Option<bool> {
        Some(self.size_of(kind)? == self.bounds_of(kind)?.1 as i64)
    }

    /// Lets MPI make progress. A probe takes no message away.
    pub fn poll(&self) {
        const ANY_SOURCE: c_int = -2;
        const ANY_TAG: c_int = -1;
        const COMM_SELF: c_int = 0x4400_0001;
        const STATUS_IGNORE: usize = 1;
        // SAFETY: the flag's place is valid to write, and there is no status.
        unsafe { (self.probe)(ANY_SOURCE, ANY_TAG, COMM_SELF, &mut 0, STATUS_IGNORE) };
    }

    /// This process's rank in the window.
    pub fn rank_in(&self, window: c_int) -> Option<c_int> {
        let (mut group, mut rank) = (0, 0);
        // SAFETY: MPI checks the handle, and the place is valid to write.
        if window == WIN_NULL || unsafe { (self.window_group)(window, &mut group) } != SUCCESS {
            return None;
        }
        // SAFETY: the group is valid, and is ours to free.
        unsafe {
            (self.group_rank)(group, &mut rank);
            (self.group_free)(&mut group);
        }
        Some(rank)
    }
}
