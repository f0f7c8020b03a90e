//! Memory that others may change while we use it, and so is never a slice.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Release};

/// It has the layout of `iovec`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span<'a, const WRITABLE: bool> {
    start: *mut u8,
    length: usize,
    borrow: std::marker::PhantomData<&'a ()>,
}

/// Only to be read.
///
/// ```compile_fail,E0599
/// let bytes = dapl_os::Source::from(&[1u8][..]);
/// bytes.copy_from(bytes);
/// ```
pub type Source<'a> = Span<'a, false>;
pub type Target<'a> = Span<'a, true>;

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: the slice is borrowed for `'a`.
        unsafe { Self::new(bytes.as_ptr().cast_mut(), bytes.len()) }
    }
}

impl<'a> From<&'a mut [u8]> for Target<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the slice is borrowed exclusively for `'a`.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len()) }
    }
}

impl<'a, const WRITABLE: bool> Span<'a, WRITABLE> {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), length: 0, borrow: std::marker::PhantomData };

    /// # Safety
    /// The range stays mapped for `'a`. If it is a target it is also writable, and no reference reaches it meanwhile.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        Self { start, length, ..Self::EMPTY }
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.length == 0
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
}

impl<'a> Target<'a> {
    #[inline(always)]
    pub fn source(self) -> Source<'a> {
        Source { start: self.start, length: self.length, ..Source::EMPTY }
    }

    /// Copies a span of the same length. Up to 64 bytes take no call, but two moves that may overlap.
    #[inline(always)]
    pub fn copy_from(self, source: Source) {
        assert!(self.length == source.length);
        // SAFETY: each use below is within the length of both spans, and `copy_from` allows them to overlap.
        let copy = |offset, size| unsafe { self.start.add(offset).copy_from(source.start.add(offset), size) };
        let both_ends = |size| (copy(0, size), copy(self.length - size, size)).0;
        match self.length {
            65.. => copy(0, self.length),
            32.. => both_ends(32),
            16.. => both_ends(16),
            8.. => both_ends(8),
            1.. => copy(0, self.length),
            0 => {}
        }
    }

    /// The same, with the last byte last. An aligned last word is stored whole, since consumers poll such words.
    #[inline(always)]
    pub fn land_from(self, source: Source) {
        assert!(self.length == source.length);
        let end = self.start as usize + self.length;
        macro_rules! finish_with {
            ($word:ty, $atomic:ty) => {
                if self.length >= size_of::<$word>() && end.is_multiple_of(size_of::<$word>()) {
                    let body = self.length - size_of::<$word>();
                    self.part(0, body).copy_from(source.part(0, body));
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

#[test]
fn landing_copies_exactly_the_span_at_every_alignment() {
    let source: Vec<u8> = (1..=80).collect();
    for (offset, length) in (0..8).flat_map(|offset| (0..=80).map(move |length| (offset, length))) {
        let (mut target, mut expected) = ([0; 96], [0; 96]);
        Target::from(&mut target[..]).part(offset, length).land_from(source[..length].into());
        expected[offset..offset + length].copy_from_slice(&source[..length]);
        assert_eq!(target, expected);
    }
}
