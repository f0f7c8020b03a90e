//! Windows' `va_list`, which is the address of the next argument.

#[repr(transparent)]
pub struct VaList(u64);

impl VaList {
    /// Calls `body` with a list that yields `words`.
    pub fn with_words<R>(words: &[u64], body: impl FnOnce(*mut Self) -> R) -> R {
        // An empty slice has no real address, which a provider would refuse.
        body(if words.is_empty() { &[0] } else { words }.as_ptr().cast_mut().cast())
    }

    /// The next argument. The upper half of a 32-bit argument is garbage: truncate it.
    ///
    /// # Safety
    /// The list is valid, and the caller passed one more argument of at most 8 bytes.
    #[inline]
    pub unsafe fn next(list: &mut *mut Self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { std::mem::replace(list, list.add(1)).read().0 }
    }
}
