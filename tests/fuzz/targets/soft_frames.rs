//! Any frames to a connection that has work posted, over both kinds of pipe, and to a route.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dapl_soft::harness::withstand_bytes(bytes));
