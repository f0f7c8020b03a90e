use dat_api::*;
use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, PartialEq, Eq)]
pub enum Error {
    /// libdat2 could not be loaded; this is the dynamic linker's message.
    Load(String),
    Call {
        function: &'static str,
        status: DAT_RETURN,
    },
    Event {
        expected: DAT_EVENT_NUMBER,
        got: DAT_EVENT_NUMBER,
    },
    Completion(DAT_DTO_COMPLETION_STATUS),
    /// A transfer was cut short, since its connection to this peer had ended with this event.
    Ended {
        peer: String,
        event: DAT_EVENT_NUMBER,
    },
}

/// Makes a [`Result`] of what `function` returned.
#[inline]
pub fn check(function: &'static str, status: DAT_RETURN) -> Result<()> {
    if status == DAT_SUCCESS { Ok(()) } else { Err(Error::Call { function, status }) }
}

impl Error {
    /// Whether a call failed with a status of this type.
    pub fn is(&self, kind: DAT_RETURN_TYPE) -> bool {
        matches!(self, Self::Call { status, .. } if status & DAT_TYPE_MASK == kind)
    }
}

pub(crate) fn event_name(number: DAT_EVENT_NUMBER) -> String {
    let name = names::DAT_IB_EVENT_NUMBER.of(number).or(names::DAT_EVENT_NUMBER.of(number));
    name.map_or_else(|| format!("event {number:#x}"), str::to_owned)
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Load(ref cause) => write!(out, "cannot load {cause}"),
            Self::Call { function, status } => write!(out, "{function}: {}", describe(status)),
            Self::Event { expected, got } => {
                write!(out, "{} in place of {}", event_name(got), event_name(expected))?;
                connection_cause(got).map_or(Ok(()), |cause| write!(out, ": {cause}"))
            }
            Self::Ended { ref peer, event } => {
                let cause = connection_cause(event).map_or_else(|| event_name(event), String::from);
                write!(out, "the connection to {peer} ended under a transfer: {cause}")
            }
            Self::Completion(status) => match names::DAT_DTO_COMPLETION_STATUS.of(status) {
                Some(name) => write!(out, "a transfer ended with {name}"),
                None => write!(out, "a transfer ended with status {status}"),
            },
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Error {}
