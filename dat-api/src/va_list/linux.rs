//! Linux's `va_list`. A parameter of that type arrives as a pointer to this on both architectures.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("variable arguments are implemented for x86_64 and aarch64 only");

#[cfg(target_arch = "x86_64")]
#[repr(C)]
pub struct VaList {
    gp_offset: u32,
    fp_offset: u32,
    stack: *const u64,
    saved: *const u8,
}

#[cfg(target_arch = "aarch64")]
#[repr(C)]
pub struct VaList {
    stack: *const u64,
    gr_top: *const u8,
    vr_top: *const u8,
    gr_offset: i32,
    vr_offset: i32,
}

#[cfg(target_arch = "x86_64")]
impl VaList {
    const REGISTER_BYTES: u32 = 48;

    fn from_words(words: &[u64]) -> Self {
        VaList { gp_offset: Self::REGISTER_BYTES, fp_offset: 176, stack: words.as_ptr(), saved: std::ptr::null() }
    }

    #[inline]
    fn next_register(&mut self) -> Option<*const u64> {
        (self.gp_offset < Self::REGISTER_BYTES).then(|| {
            let word = self.saved.wrapping_add(self.gp_offset as usize);
            self.gp_offset += 8;
            word.cast()
        })
    }
}

#[cfg(target_arch = "aarch64")]
impl VaList {
    fn from_words(words: &[u64]) -> Self {
        let none = std::ptr::null();
        VaList { stack: words.as_ptr(), gr_top: none, vr_top: none, gr_offset: 0, vr_offset: 0 }
    }

    #[inline]
    fn next_register(&mut self) -> Option<*const u64> {
        (self.gr_offset < 0).then(|| {
            let word = self.gr_top.wrapping_offset(self.gr_offset as isize);
            self.gr_offset += 8;
            word.cast()
        })
    }
}

impl VaList {
    /// Calls `body` with a list that yields `words`.
    pub fn with_words<R>(words: &[u64], body: impl FnOnce(*mut Self) -> R) -> R {
        body(&mut Self::from_words(words))
    }

    /// The next argument. The upper half of a 32-bit argument is garbage: truncate it.
    ///
    /// # Safety
    /// The list is valid, and the caller passed one more argument of at most 8 bytes that is not floating point.
    #[inline]
    pub unsafe fn next(list: &mut *mut Self) -> u64 {
        // SAFETY: the caller's promise, by which the calling convention put an argument at `word`.
        unsafe {
            let list = &mut **list;
            let word = list.next_register().unwrap_or_else(|| {
                let word = list.stack;
                list.stack = word.wrapping_add(1);
                word
            });
            word.read()
        }
    }
}
