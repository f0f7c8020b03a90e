//! A failed call's status code.

use std::collections::TryReserveError;
use std::num::NonZero;

use dat_api::*;

/// It is never 0, so a `Result<()>` is just the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(NonZero<DAT_RETURN>);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub const NOT_SUPPORTED: Self = Self::new(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE);
    pub const NO_MEMORY: Self = Self::resources(DAT_RESOURCE_MEMORY);

    pub const fn new(kind: DAT_RETURN_TYPE, subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::from_status(error(kind, subtype))
    }

    pub const fn from_status(status: DAT_RETURN) -> Self {
        Self(if let Some(status) = NonZero::new(status) { status } else { NonZero::<u32>::MAX })
    }

    pub const fn status(self) -> DAT_RETURN {
        self.0.get()
    }

    pub const fn handle(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INVALID_HANDLE, subtype)
    }

    /// The argument at this position, counted from 1, is wrong.
    pub const fn argument(position: u32) -> Self {
        let subtype = if position <= 10 { DAT_INVALID_ARG1 + position - 1 } else { DAT_NO_SUBTYPE };
        Self::new(DAT_INVALID_PARAMETER, subtype)
    }

    pub const fn state(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INVALID_STATE, subtype)
    }

    pub const fn resources(subtype: DAT_RETURN_SUBTYPE) -> Self {
        Self::new(DAT_INSUFFICIENT_RESOURCES, subtype)
    }

    pub const fn is(self, kind: DAT_RETURN_TYPE) -> bool {
        self.status() & DAT_TYPE_MASK == kind
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        trace!(trace::ERROR, "there is no memory for a queue of that length");
        Self::NO_MEMORY
    }
}

/// For whatever would keep memory: see [`dapl_os::memory`].
pub(crate) fn require_memory(what: &str) -> Result<()> {
    if dapl_os::memory::is_short() {
        trace!(trace::ERROR, "cannot {what}: this process has run out of memory; check `ulimit -v` and `ulimit -d`");
        return Err(Error::NO_MEMORY);
    }
    Ok(())
}

/// Fails with `error` unless the condition holds.
#[inline(always)]
pub(crate) fn require(condition: bool, error: Error) -> Result<()> {
    if !condition {
        std::hint::cold_path();
        return Err(error);
    }
    Ok(())
}

/// Checks a count from C against its range, and says what the limit is if it is too large.
pub(crate) fn within(what: &str, asked: DAT_COUNT, least: u32, most: u32, error: Error) -> Result<u32> {
    let count = u32::try_from(asked).map_err(|_| error)?;
    if count > most {
        trace!(trace::ERROR, "{what}: {count} were asked for, and the limit is {most}");
    }
    require((least..=most).contains(&count), error)?;
    Ok(count)
}
