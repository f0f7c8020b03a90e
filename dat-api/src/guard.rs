//! Keeps panics on our side of the C boundary.

use crate::{DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE, DAT_RETURN, error, trace};
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs the body of the C entry point `name`. A panic becomes `DAT_INTERNAL_ERROR`.
#[inline(always)]
pub fn guard(name: &'static str, body: impl FnOnce() -> DAT_RETURN) -> DAT_RETURN {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| report(name, panic))
}

#[cold]
#[inline(never)]
fn report(name: &str, panic: Box<dyn Any + Send>) -> DAT_RETURN {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    trace!(trace::ERROR, "{name}: internal error, which is a bug in this library: {}", text.unwrap_or("panic"));
    error(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE)
}

#[test]
fn a_panic_becomes_a_status() {
    assert_eq!(guard("fine", || 7), 7);
    assert_eq!(guard("broken", || panic!("on purpose")), 0x80040000);
}
