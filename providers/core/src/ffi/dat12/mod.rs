//! DAT 1.2: a table whose slots translate their arguments, call the 2.0 table, and translate the results.
//!
//! Every handle leads to its own entry's table, so the handles that a 1.2 program sees need no wrapping.

mod calls;
mod structures;
mod table;

pub use table::table;
