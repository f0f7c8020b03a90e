//! libdat.so.1: the registry, for DAT 1.2. It passes structures on unread; the providers' 1.2 tables translate them.

use dat_api::v12::DAT_LMR_TRIPLET;
use dat_api::*;
use dat_registry::{first, forward};

#[unsafe(export_name = "udapl_registry_major")]
static MAJOR: u32 = 1;

macro_rules! forward_each {
    ($($kind:ident $slot:ident $function:ident $arguments:tt;)*) => {
        $(forward!(first!($kind), $slot $function $arguments);)*
    };
}

provider_calls_changed_in_v12!(forward_each);
