//! The MPI functions that this library stands in for.
//!
//! Each is defined under its two names, and passes its call on to the next definition of that same name. So a profiler
//! sees it whether it comes before us or after.

use std::ffi::c_int;

use super::cure::{Call, Fetch, Word, cure};
use super::{CURE, backlog, mpi, window};
use crate::next::Next;
use crate::unless_it_panics;

/// In `$body`, `$next` is the next definition.
macro_rules! define {
    ($name:ident $symbol:literal ($($argument:ident),+) $next:ident $body:block) => {
        /// # Safety
        /// As for MPI's.
        #[allow(unused_mut, clippy::too_many_arguments)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($(mut $argument: Word),+) -> c_int {
            // SAFETY: on x86-64 and AArch64 a word carries any integer or pointer argument.
            static NEXT: Next<unsafe extern "C" fn($($argument: Word),+) -> c_int> = unsafe { Next::new($symbol) };
            let Some($next) = NEXT.get() else { return mpi::ERR_OTHER };
            $body
        }
    };
}

macro_rules! transfer {
    ($($name:ident $symbol:literal),+: $arguments:tt => $call:expr) => {
        $(transfer!(@one $name $symbol $arguments $call);)+
    };
    (@one $name:ident $symbol:literal ($($argument:ident),+) $call:expr) => {
        define!($name $symbol ($($argument),+) next {
            let mpi = CURE.get().map(|it| &it.mpi);
            let _types = mpi.and_then(|mpi| unless_it_panics(|| cure(mpi, $call)));
            // SAFETY: the caller's promise. What the cure has replaced describes the same memory.
            let status = unsafe { next($($argument),+) };
            if let Some(mpi) = mpi {
                backlog::catch_up(mpi);
            }
            status
        });
    };
}

macro_rules! make_window {
    ($($name:ident $symbol:literal),+: $arguments:tt => $wanted:tt) => {
        $(make_window!(@one $name $symbol $arguments $wanted);)+
    };
    (@one $name:ident $symbol:literal ($($argument:ident),+) ($unit:ident, $communicator:ident, $place:ident)) => {
        define!($name $symbol ($($argument),+) next {
            // SAFETY: the caller's promise.
            let status = unsafe { next($($argument),+) };
            if let Some(it) = CURE.get().filter(|it| it.is_in_all_ranks && status == mpi::SUCCESS) {
                // SAFETY: MPI has just written the window's handle there.
                let made = unsafe { ($place as *const c_int).read() };
                window::compare_units(&it.mpi, made, $communicator as c_int, $unit as c_int);
            }
            status
        });
    };
}

make_window!(MPI_Win_create c"MPI_Win_create", PMPI_Win_create c"PMPI_Win_create":
    (base, size, unit, info, communicator, place) => (unit, communicator, place)
);
make_window!(MPI_Win_allocate c"MPI_Win_allocate", PMPI_Win_allocate c"PMPI_Win_allocate":
    (size, unit, info, communicator, base, place) => (unit, communicator, place)
);

transfer!(MPI_Put c"MPI_Put", PMPI_Put c"PMPI_Put":
    (address, count, kind, rank, offset, target_count, target_kind, window) => Call {
        window,
        rank,
        origin: [&mut address, &mut count, &mut kind],
        target: [&mut target_count, &mut target_kind],
        op: None,
        fetch: None,
    }
);
transfer!(MPI_Rput c"MPI_Rput", PMPI_Rput c"PMPI_Rput":
    (address, count, kind, rank, offset, target_count, target_kind, window, request) => Call {
        window,
        rank,
        origin: [&mut address, &mut count, &mut kind],
        target: [&mut target_count, &mut target_kind],
        op: None,
        fetch: None,
    }
);
transfer!(MPI_Accumulate c"MPI_Accumulate", PMPI_Accumulate c"PMPI_Accumulate":
    (address, count, kind, rank, offset, target_count, target_kind, op, window) => Call {
        window,
        rank,
        origin: [&mut address, &mut count, &mut kind],
        target: [&mut target_count, &mut target_kind],
        op: Some(&mut op),
        fetch: None,
    }
);
transfer!(MPI_Raccumulate c"MPI_Raccumulate", PMPI_Raccumulate c"PMPI_Raccumulate":
    (address, count, kind, rank, offset, target_count, target_kind, op, window, request) => Call {
        window,
        rank,
        origin: [&mut address, &mut count, &mut kind],
        target: [&mut target_count, &mut target_kind],
        op: Some(&mut op),
        fetch: None,
    }
);
transfer!(MPI_Get_accumulate c"MPI_Get_accumulate", PMPI_Get_accumulate c"PMPI_Get_accumulate":
    (address, count, kind, result, result_count, result_kind, rank, offset, target_count, target_kind, op, window) => Call {
        window,
        rank,
        origin: [&mut address, &mut count, &mut kind],
        target: [&mut target_count, &mut target_kind],
        op: Some(&mut op),
        fetch: Some(Fetch { result: [&mut result_count, &mut result_kind], places: Some([&mut result, &mut offset]) }),
    }
);
transfer!(MPI_Rget_accumulate c"MPI_Rget_accumulate", PMPI_Rget_accumulate c"PMPI_Rget_accumulate":
    (address, count, kind, result, result_count, result_kind, rank, offset, target_count, target_kind, op, window, request) => Call {
        window,
        rank,
        origin: [&mut address, &mut count, &mut kind],
        target: [&mut target_count, &mut target_kind],
        op: Some(&mut op),
        fetch: Some(Fetch { result: [&mut result_count, &mut result_kind], places: None }),
    }
);
