//! The consumer's memory: what is registered, and the only ways in which we touch it.

mod keys;
mod mappings;

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Release};

pub use keys::{Grant, KeyCache, KeyTable, Registration};
pub use mappings::{Mappings, Protection};

/// Memory that may be read, or written, for as long as the borrow lasts. Others may change it meanwhile, so it is
/// never a slice.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    start: *mut u8,
    length: usize,
    borrow: std::marker::PhantomData<&'a ()>,
}

impl<'a> Span<'a> {
    /// # Safety
    /// The range stays mapped for `'a`, and writable if the span is used as a destination.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        Self { start, length, borrow: std::marker::PhantomData }
    }

    /// Only to be read from.
    #[inline(always)]
    pub fn source(bytes: &'a [u8]) -> Self {
        // SAFETY: the slice is borrowed for `'a`.
        unsafe { Self::new(bytes.as_ptr().cast_mut(), bytes.len()) }
    }

    #[inline(always)]
    pub fn destination(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the slice is borrowed exclusively for `'a`.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len()) }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.length
    }

    pub fn address(self) -> u64 {
        self.start as u64
    }

    #[inline(always)]
    pub fn part(self, offset: usize, length: usize) -> Self {
        assert!(offset <= self.length && length <= self.length - offset);
        Self { start: self.start.wrapping_add(offset), length, ..self }
    }

    pub fn iovec(self) -> libc::iovec {
        libc::iovec { iov_base: self.start.cast(), iov_len: self.length }
    }

    /// Starts to bring one byte's cache line here.
    #[inline(always)]
    pub fn prefetch(self, offset: usize) {
        let address = self.start.wrapping_add(offset);
        // SAFETY: a prefetch is a hint, and touches nothing.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }

    /// Copies a span of the same length.
    #[inline(always)]
    pub fn copy_from(self, source: Span) {
        assert!(self.length == source.length);
        // SAFETY: both spans are valid for this length, and one of them is always a buffer of our own.
        unsafe { self.start.copy_from_nonoverlapping(source.start, self.length) }
    }

    /// The same, with no call for up to 64 bytes: two moves of the largest size that fits, which may overlap.
    #[inline(always)]
    pub fn copy_short_from(self, source: Span) {
        assert!(self.length == source.length);
        let both_ends = |size: usize| {
            // SAFETY: `size` is at most the length, so both moves lie within both spans.
            unsafe {
                self.start.copy_from_nonoverlapping(source.start, size);
                self.start.add(self.length - size).copy_from_nonoverlapping(source.start.add(self.length - size), size);
            }
        };
        match self.length {
            32..=64 => both_ends(32),
            16..32 => both_ends(16),
            8..16 => both_ends(8),
            0 => {}
            _ => self.copy_from(source),
        }
    }

    /// The same, with the last byte last. An aligned last word is stored whole, since consumers poll such words.
    #[inline(always)]
    pub fn land_from(self, source: Span) {
        assert!(self.length == source.length);
        let end = self.start as usize + self.length;
        macro_rules! finish_with {
            ($word:ty, $atomic:ty) => {
                if self.length >= size_of::<$word>() && end.is_multiple_of(size_of::<$word>()) {
                    let body = self.length - size_of::<$word>();
                    self.part(0, body).copy_short_from(source.part(0, body));
                    // SAFETY: the last word lies within both spans, and is aligned in the destination.
                    return unsafe {
                        let last = source.start.add(body).cast::<$word>().read_unaligned();
                        <$atomic>::from_ptr(self.start.add(body).cast()).store(last, Release)
                    };
                }
            };
        }
        finish_with!(u64, AtomicU64);
        finish_with!(u32, AtomicU32);
        finish_with!(u8, AtomicU8);
    }

    /// The span as one word, if it is that.
    pub fn word(self) -> Option<&'a AtomicU64> {
        let fits = self.length == size_of::<u64>() && self.start.cast::<u64>().is_aligned();
        // SAFETY: it is aligned, and valid for `'a`.
        fits.then(|| unsafe { AtomicU64::from_ptr(self.start.cast()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn landing_copies_exactly_the_span_at_every_alignment() {
        let source: Vec<u8> = (1..=80).collect();
        for (offset, length) in (0..8).flat_map(|offset| (0..=80).map(move |length| (offset, length))) {
            let (mut target, mut expected) = ([0; 96], [0; 96]);
            Span::destination(&mut target).part(offset, length).land_from(Span::source(&source[..length]));
            expected[offset..offset + length].copy_from_slice(&source[..length]);
            assert_eq!(target, expected);
        }
    }
}
