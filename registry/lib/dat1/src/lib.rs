//! libdat.so.1: the registry, for DAT 1.2. It passes structures on unread; the providers' 1.2 tables translate them.

use dat_api::v12::DAT_LMR_TRIPLET;
use dat_api::*;
use dat_registry::{first, forward};

#[global_allocator]
static ALLOCATOR: dat_registry::Allocator = dat_registry::Allocator;

#[unsafe(export_name = "udapl_registry_major")]
static MAJOR: u32 = 1;

macro_rules! forward_each {
    ($($kind:ident $slot:ident $function:ident $arguments:tt;)*) => {
        $(forward!(first!($kind), $slot $function $arguments);)*
    };
}

provider_calls_changed_in_v12!(forward_each);

/// DAT 1.2 has no extensions. But with no provider named, Intel MPI calls this for every 2.0 entry in the list,
/// whichever library it loaded, and without checking that the symbol exists.
#[unsafe(no_mangle)]
extern "C" fn dat_extension_op() -> DAT_RETURN {
    v12::DAT_NOT_IMPLEMENTED
}
