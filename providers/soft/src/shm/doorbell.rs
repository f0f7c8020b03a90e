//! An adapter's doorbell: where its peers mark which of its connections have news, so that idle ones cost nothing.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use dapl_os::Shared;

pub const MAX_CHANNELS: usize = 1 << 16;
const WORDS_PER_GROUP: usize = MAX_CHANNELS / 64 / 64;

#[repr(C, align(128))]
pub struct Doorbell {
    /// One bit for each group that has a mark.
    groups: AtomicU64,
    /// Not 0 while nobody promises to look, so that a mark must be followed by a byte on the socket.
    armed: AtomicU32,
    marks: [[AtomicU64; WORDS_PER_GROUP]; 64],
}

// SAFETY: it is all atomic integers.
unsafe impl Shared for Doorbell {}

fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

impl Doorbell {
    /// Marks a channel. Returns whether its adapter has to be woken.
    pub fn ring(&self, channel: u16) -> bool {
        let word = usize::from(channel) / 64;
        let bit = 1 << (channel % 64);
        let is_new = self.marks[word / WORDS_PER_GROUP][word % WORDS_PER_GROUP].fetch_or(bit, SeqCst) & bit == 0;
        self.groups.fetch_or(1 << (word / WORDS_PER_GROUP), SeqCst);
        is_new && self.armed.load(SeqCst) != 0
    }

    #[inline(always)]
    pub fn is_rung(&self) -> bool {
        self.groups.load(Relaxed) != 0
    }

    /// Takes all marks.
    pub fn answer(&self) -> impl Iterator<Item = u16> {
        bits(self.groups.swap(0, SeqCst)).flat_map(move |group| {
            let marked = self.marks[group].iter().enumerate().filter(|(_, word)| word.load(SeqCst) != 0);
            marked.flat_map(move |(index, word)| {
                bits(word.swap(0, SeqCst)).map(move |bit| ((group * WORDS_PER_GROUP + index) * 64 + bit) as u16)
            })
        })
    }

    pub fn set_armed(&self, armed: bool) {
        self.armed.store(armed.into(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_is_taken_once_and_wakes_only_an_armed_adapter() {
        let (doorbell, _) = dapl_os::Mapping::<Doorbell>::create().unwrap();
        assert!(!doorbell.ring(65535));
        doorbell.set_armed(true);
        assert!(doorbell.ring(0) && doorbell.ring(1025) && !doorbell.ring(1025));
        assert_eq!(doorbell.answer().collect::<Vec<_>>(), [0, 1025, 65535]);
        assert!(!doorbell.is_rung() && doorbell.answer().next().is_none());
    }
}
