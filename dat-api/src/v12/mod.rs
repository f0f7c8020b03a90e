//! DAT 1.2, as its differences from 2.0. Whatever is not here is the same in both.

mod structures;
pub use structures::*;

use crate as v2;
use crate::{DAT_RETURN, DAT_SUBTYPE_MASK, DAT_TYPE_MASK};

/// The words in a 1.2 table: the first of a 2.0 table, in the same order.
pub const TABLE_WORDS: usize = 70;

pub const DAT_NOT_IMPLEMENTED: DAT_RETURN = 0xffff0000;
pub const DAT_SRQ_STATE_OPERATIONAL: u32 = 0;
pub const DAT_SRQ_STATE_ERROR: u32 = 1;
pub const DAT_CNO_FIELD_AGENT: u32 = 2;
pub const DAT_CNO_FIELD_ALL: u32 = 3;

/// Hands the calls whose arguments differ in number to the macro `$each`, in the form of `provider_calls!`.
#[macro_export]
macro_rules! provider_calls_changed_in_v12 {
    ($each:ident) => {
        $each! {
            cr cr_reject_func dat_cr_reject(cr: DAT_CR_HANDLE);
            ia lmr_create_func dat_lmr_create(
                ia: DAT_IA_HANDLE, mem_type: DAT_MEM_TYPE, region: DAT_REGION_DESCRIPTION, length: DAT_VLEN,
                pz: DAT_PZ_HANDLE, privileges: DAT_MEM_PRIV_FLAGS, lmr: *mut DAT_LMR_HANDLE,
                lmr_context: *mut DAT_LMR_CONTEXT, rmr_context: *mut DAT_RMR_CONTEXT, registered_length: *mut DAT_VLEN,
                registered_address: *mut DAT_VADDR
            );
            rmr rmr_bind_func dat_rmr_bind(
                rmr: DAT_RMR_HANDLE, local: *const DAT_LMR_TRIPLET, privileges: DAT_MEM_PRIV_FLAGS, ep: DAT_EP_HANDLE,
                cookie: DAT_RMR_COOKIE, flags: DAT_COMPLETION_FLAGS, rmr_context: *mut DAT_RMR_CONTEXT
            );
        }
    };
}

/// The types of those calls, each under its function's name.
pub mod calls {
    use super::DAT_LMR_TRIPLET;
    use crate::*;

    macro_rules! declare_types {
        ($($kind:ident $slot:ident $function:ident($($argument:ident: $type:ty),*);)*) => {
            $(pub type $function = unsafe extern "C" fn($($argument: $type),*) -> DAT_RETURN;)*
        };
    }
    provider_calls_changed_in_v12!(declare_types);
}

/// A query mask of 1.2. Where 2.0 inserted fields, the bits after them moved up.
#[derive(Clone, Copy)]
pub struct Mask {
    pub all: u64,
    moved: u64,
    shift: u32,
}

pub const EP_MASK: Mask = Mask { all: 0x7ffff7ff, moved: 0x7fc, shift: 1 };
pub const IA_MASK: Mask = Mask { all: 0x7ffffffff, moved: 0x780000000, shift: 3 };
pub const PROVIDER_MASK: Mask = Mask { all: 0x3ffffff, moved: 0x3000000, shift: 5 };
pub const LMR_MASK: Mask = Mask { all: 0x3ff, moved: 0x3c0, shift: 1 };
pub const RMR_MASK: Mask = Mask { all: 0x1f, moved: 0, shift: 0 };

impl Mask {
    /// The 2.0 mask for the same fields, unless `mask` has a bit that 1.2 does not define.
    pub const fn to_dat2(self, mask: u64) -> Option<u64> {
        if mask & !self.all == 0 { Some((mask & !self.moved) | (mask & self.moved) << self.shift) } else { None }
    }
}

/// The subtypes that 2.0 inserted, in order.
const NEW_SUBTYPES: [u32; 2] = [v2::DAT_INVALID_HANDLE_CSP, v2::DAT_INVALID_STATE_SRQ_SHUTDOWN];

/// A 2.0 status as a 1.2 program knows it. What 1.2 cannot say becomes the nearest thing that it can.
#[inline]
pub fn status_from_dat2(status: DAT_RETURN) -> DAT_RETURN {
    let kind = match status & DAT_TYPE_MASK {
        kind @ ..=v2::DAT_CONN_QUAL_UNAVAILABLE => kind,
        v2::DAT_NOT_IMPLEMENTED => DAT_NOT_IMPLEMENTED,
        v2::DAT_PORT_IN_USE => v2::DAT_CONN_QUAL_IN_USE,
        v2::DAT_COMM_NOT_SUPPORTED => v2::DAT_MODEL_NOT_SUPPORTED,
        _ => v2::DAT_INTERNAL_ERROR,
    };
    let subtype = match status & DAT_SUBTYPE_MASK {
        new if NEW_SUBTYPES.contains(&new) => v2::DAT_NO_SUBTYPE,
        subtype => subtype - NEW_SUBTYPES.iter().filter(|&&new| new < subtype).count() as u32,
    };
    status & !(DAT_TYPE_MASK | DAT_SUBTYPE_MASK) | kind | subtype
}

/// A 1.2 status with the type and subtype that have the same names in 2.0.
pub fn status_to_dat2(status: DAT_RETURN) -> DAT_RETURN {
    let subtype =
        NEW_SUBTYPES.iter().fold(status & DAT_SUBTYPE_MASK, |subtype, &new| subtype + u32::from(subtype >= new));
    status & !DAT_SUBTYPE_MASK | subtype.min(DAT_SUBTYPE_MASK)
}

#[test]
fn statuses_convert_both_ways() {
    for (old, new) in [(0x19, 0x19), (0x1a, 0x1b), (0x56, 0x57), (0x57, 0x59), (0x65, 0x67)] {
        assert_eq!(status_to_dat2(0x80070000 | old), 0x80070000 | new);
        assert_eq!(status_from_dat2(0x80070000 | new), 0x80070000 | old);
    }
    assert_eq!(status_from_dat2(0xbfff0000), 0xffff0000);
    assert_eq!(status_from_dat2(0x000d0000), 0x000d0000);
}
