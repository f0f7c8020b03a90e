//! `pthread_cancel`. It ends a thread by unwinding its stack, which must never meet a frame of ours that holds a lock
//! or has a landing pad: each library has an unwinder of its own, and would abort the process.
//!
//! So an entry point is a bare frame that only calls `extern "C"` functions, and its work is done where no
//! cancellation can act. One that comes meanwhile acts on return, or at the thread's next cancellation point.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicIsize, AtomicU32, Ordering::*};

use crate::signal::Sleep;

const ENABLE: c_int = 0;
const DISABLE: c_int = 1;
const DEFERRED: c_int = 0;
const ASYNCHRONOUS: c_int = 1;

/// glibc's `struct _pthread_cleanup_buffer`.
type CleanupBuffer = MaybeUninit<[usize; 4]>;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
    safe fn pthread_setcanceltype(kind: c_int, old: &mut c_int) -> c_int;
    safe fn pthread_testcancel();
    fn _pthread_cleanup_push(
        buffer: *mut CleanupBuffer,
        routine: unsafe extern "C" fn(*const c_void),
        it: *const c_void,
    );
    fn _pthread_cleanup_pop(buffer: *mut CleanupBuffer, execute: c_int);
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Mode {
    state: c_int,
    kind: c_int,
}

impl Mode {
    /// glibc acts on a signal that is already on its way by the type alone, and its blocking calls change the type
    /// even with cancellation disabled. So the type goes first, and one such call waits for that signal here.
    #[inline(always)]
    fn suspend() -> Self {
        let mut old = Self { state: ENABLE, kind: DEFERRED };
        pthread_setcanceltype(DEFERRED, &mut old.kind);
        pthread_setcancelstate(DISABLE, &mut old.state);
        if old.kind == ASYNCHRONOUS && old.state == ENABLE {
            // SAFETY: the list is empty.
            unsafe { libc::poll(std::ptr::null_mut(), 0, 0) };
        }
        old
    }

    #[inline(always)]
    fn set(self) {
        pthread_setcancelstate(self.state, &mut 0);
        pthread_setcanceltype(self.kind, &mut 0);
    }
}

/// Keeps the body's landing pads out of the caller's frame.
#[inline(never)]
extern "C" fn apart<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Runs `body` where no cancellation acts.
#[inline(always)]
pub fn shield<R>(body: impl FnOnce() -> R) -> R {
    let mode = Mode::suspend();
    let result = apart(body);
    mode.set();
    result
}

/// As [`shield`], and nearly free, for a body that meets cancellation points only under [`hold`].
#[inline(always)]
pub fn shield_lightly<R>(body: impl FnOnce() -> R) -> R {
    if needs_shield() { shield(body) } else { apart(body) }
}

pub enum Step<R> {
    Done(R),
    Sleep(Sleep<'static>),
}

/// A cancellation point that blocks. The steps are shielded, and `abandon` runs if a sleep between them is cancelled.
#[inline(always)]
pub fn wait<R, A: Fn() + Copy>(mut step: impl FnMut() -> Step<R>, abandon: A) -> R {
    unsafe extern "C" fn clean_up<A: Fn()>(abandon: *const c_void) {
        // SAFETY: it is the argument of `wait`, whose frame the unwinder has yet to leave.
        unsafe { (*abandon.cast::<A>())() }
    }
    pthread_testcancel();
    let mode = Mode::suspend();
    loop {
        match apart(&mut step) {
            Step::Done(result) => {
                mode.set();
                return result;
            }
            Step::Sleep(sleep) => sleep_cancellably(mode.state, &sleep, clean_up::<A>, (&raw const abandon).cast()),
        }
    }
}

/// A deferred cancellation wakes no thread, so the sleep is asynchronous, as those in glibc are.
#[inline(never)]
extern "C" fn sleep_cancellably(
    state: c_int,
    sleep: &Sleep,
    clean_up: unsafe extern "C" fn(*const c_void),
    argument: *const c_void,
) {
    let mut buffer = CleanupBuffer::uninit();
    // SAFETY: the buffer stays in place until it is popped, and the routine takes this argument.
    unsafe {
        _pthread_cleanup_push(&mut buffer, clean_up, argument);
        Mode { state, kind: ASYNCHRONOUS }.set();
        sleep.run();
        Mode::suspend();
        _pthread_cleanup_pop(&mut buffer, 0);
    }
}

/// A flag in the C library's record of each thread. The calls that read and set the flags would add a tenth to a post,
/// so [`locate_flags`] finds them by watching what those calls change.
#[repr(C)]
struct Flag {
    /// From the thread pointer.
    offset: AtomicIsize,
    mask: AtomicU32,
}

/// Until it is located, it is a word that is never zero, and so every call gets the full shield.
static IS_ASYNCHRONOUS: Flag = Flag { offset: AtomicIsize::new(0), mask: AtomicU32::new(u32::MAX) };
static LOCATED_OFFSET: AtomicIsize = AtomicIsize::new(0);
static IS_DISABLED: Flag = Flag { offset: AtomicIsize::new(0), mask: AtomicU32::new(0) };

#[inline(always)]
fn thread_pointer() -> *mut u32 {
    let pointer;
    // SAFETY: each reads the register that the ABI keeps for this.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

#[inline(always)]
fn word(offset: isize) -> &'static AtomicU32 {
    // SAFETY: every offset is of an aligned word in the thread's record, which outlives the thread's calls.
    unsafe { AtomicU32::from_ptr(thread_pointer().wrapping_byte_offset(offset)) }
}

/// Call it once, as the library is loaded.
pub fn locate_flags() {
    /// glibc's record is longer than this on every target, and has its flags early.
    const WORDS: usize = 256;
    // SAFETY: the call has no requirements.
    let record = unsafe { libc::pthread_self() } as isize - thread_pointer() as isize;
    let offset = |index: usize| record + 4 * index as isize;
    let read_in = |state, kind| -> [u32; WORDS] {
        Mode { state, kind }.set();
        std::array::from_fn(|index| word(offset(index)).load(Relaxed))
    };
    let mode = Mode::suspend();
    let [enabled, disabled, asynchronous] =
        [read_in(ENABLE, DEFERRED), read_in(DISABLE, DEFERRED), read_in(DISABLE, ASYNCHRONOUS)];
    Mode::suspend();
    let sole_new_bit = |before: &[u32; WORDS], after: &[u32; WORDS]| {
        let mut changes = (0..WORDS).filter(|index| before[*index] != after[*index]);
        let index = changes.next().filter(|_| changes.next().is_none())?;
        let mask = before[index] ^ after[index];
        (mask.is_power_of_two() && after[index] & mask != 0).then_some((offset(index), mask))
    };
    if let (Some(state), Some(kind)) = (sole_new_bit(&enabled, &disabled), sole_new_bit(&disabled, &asynchronous)) {
        LOCATED_OFFSET.store(kind.0, Relaxed);
        for (flag, (offset, mask)) in [(&IS_DISABLED, state), (&IS_ASYNCHRONOUS, kind)] {
            flag.offset.store(offset, Relaxed);
            flag.mask.store(mask, Relaxed);
        }
    }
    mode.set();
}

/// While this is on, every call is said to need a shield, so that a tracer can share that detour.
///
/// Other threads read the offset and the mask apart, so the mask stays full afterwards: any flag then asks for one.
pub fn shield_all(on: bool) {
    if on {
        IS_ASYNCHRONOUS.mask.store(u32::MAX, SeqCst);
    }
    IS_ASYNCHRONOUS.offset.store(if on { 0 } else { LOCATED_OFFSET.load(Relaxed) }, SeqCst);
}

/// Whether this thread may be cancelled between any two instructions.
#[inline(always)]
pub fn needs_shield() -> bool {
    cfg_select! {
        // SAFETY: these are the loads of the other branch, of which the compiler makes twice as many instructions.
        target_arch = "x86_64" => unsafe {
            std::arch::asm!(
                "mov rax, [rip + {0}]", "mov eax, fs:[rax]", "test eax, [rip + {0} + 8]", "jnz {1}",
                sym IS_ASYNCHRONOUS, label { return true }, out("rax") _, options(nostack, readonly),
            );
            false
        },
        _ => word(IS_ASYNCHRONOUS.offset.load(Relaxed)).load(Relaxed) & IS_ASYNCHRONOUS.mask.load(Relaxed) != 0,
    }
}

/// Keeps a deferred cancellation from acting at the cancellation points in `body`.
#[inline(always)]
pub fn hold<R>(body: impl FnOnce() -> R) -> R {
    let word = word(IS_DISABLED.offset.load(Relaxed));
    // Only this thread changes the flag, but a canceller changes others in the same word.
    let changed = IS_DISABLED.mask.load(Relaxed) & !word.load(Relaxed);
    word.fetch_xor(changed, Relaxed);
    let result = body();
    word.fetch_xor(changed, Relaxed);
    result
}

#[test]
fn the_located_flags_agree_with_the_c_library() {
    let state = || {
        let mode = Mode::suspend();
        mode.set();
        mode.state
    };
    assert!(needs_shield());
    locate_flags();
    assert!(!needs_shield());
    assert_eq!(
        (state(), hold(state), hold(|| (hold(state), state())), state()),
        (ENABLE, DISABLE, (DISABLE, DISABLE), ENABLE)
    );
    Mode { state: DISABLE, kind: ASYNCHRONOUS }.set();
    assert!(needs_shield() && !shield(needs_shield) && needs_shield());
    shield_all(true);
    shield_all(false);
    assert!(needs_shield());
    Mode { state: ENABLE, kind: DEFERRED }.set();
    assert!(!needs_shield());
    shield_all(true);
    assert!(needs_shield());
}
