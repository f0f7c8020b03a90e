//! The TCP ports that the software provider listens on.

use std::fmt;

/// The word of an entry's parameters that gives them, as in `ports=50000:50100`.
pub const PORTS_WORD: &str = "ports=";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports {
    first: u16,
    last: u16,
}

impl Ports {
    /// Above the privileged ports, and below those that Linux hands to outgoing connections.
    pub const USUAL: Self = Self { first: 1024, last: 32767 };

    pub fn new(first: u16, last: u16) -> Option<Self> {
        (0 < first && first <= last).then_some(Self { first, last })
    }

    /// Reads `FIRST:LAST`, as Intel MPI's settings have it.
    pub fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once([':', '-', ',', '\t'])?;
        Self::new(first.trim().parse().ok()?, last.trim().parse().ok()?)
    }

    pub fn ends(self) -> (u16, u16) {
        (self.first, self.last)
    }

    pub fn count(self) -> u32 {
        u32::from(self.last - self.first) + 1
    }

    pub fn for_qualifier(self, qualifier: u64) -> u16 {
        self.first + (qualifier % u64::from(self.count())) as u16
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.first, self.last)
    }
}

#[test]
fn a_qualifier_wraps_within_the_range() {
    assert_eq!([5, 31743, 31744].map(|it| Ports::USUAL.for_qualifier(it)), [1029, 32767, 1024]);
    assert_eq!(Ports::parse("1:65535").unwrap().for_qualifier(u64::MAX - 1), 65535);
    assert_eq!(Ports::parse("50000:50000").unwrap().for_qualifier(7), 50000);
    assert_eq!(["0:0", "9:8", "1:65536", "50000", "a:b"].map(Ports::parse), [None; 5]);
}
