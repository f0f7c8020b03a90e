//! An adapter's bell: where its peers mark which of its connections have news, so that idle ones cost nothing.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use super::mapping::Shared;

pub const MAX_CHANNELS: usize = 1 << 16;
const WORDS_PER_GROUP: usize = MAX_CHANNELS / 64 / 64;

#[repr(C, align(128))]
pub struct Bell {
    /// One bit for each group that has a mark.
    groups: AtomicU64,
    /// Not 0 while nobody promises to look, so that a mark must be followed by a byte on the socket.
    resting: AtomicU32,
    marks: [[AtomicU64; WORDS_PER_GROUP]; 64],
}

// SAFETY: it is all atomic integers.
unsafe impl Shared for Bell {}

fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

impl Bell {
    /// Marks a channel. Returns whether its adapter has to be woken.
    pub fn ring(&self, channel: u16) -> bool {
        let (word, bit) = (usize::from(channel) / 64, 1 << (channel % 64));
        let is_new = self.marks[word / WORDS_PER_GROUP][word % WORDS_PER_GROUP].fetch_or(bit, SeqCst) & bit == 0;
        self.groups.fetch_or(1 << (word / WORDS_PER_GROUP), SeqCst);
        is_new && self.resting.load(SeqCst) != 0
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

    pub fn set_resting(&self, resting: bool) {
        self.resting.store(resting.into(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shm::Mapping;

    #[test]
    fn each_mark_is_taken_once_and_wakes_only_a_resting_adapter() {
        let (bell, _) = Mapping::<Bell>::create().unwrap();
        assert!(!bell.ring(65535));
        bell.set_resting(true);
        assert!(bell.ring(0) && bell.ring(1025) && !bell.ring(1025));
        assert_eq!(bell.answer().collect::<Vec<_>>(), [0, 1025, 65535]);
        assert!(!bell.is_rung() && bell.answer().next().is_none());
    }
}
