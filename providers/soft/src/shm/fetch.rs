//! Long payloads cross in one copy. Their receiver reads the first half out of the sender's memory, and offers the
//! second half to the sender, which is usually polling on another core.

use std::io::{self, Read, Write};
use std::sync::atomic::Ordering::*;
use std::time::{Duration, Instant};

use dapl_core::os::{Backoff, cancel};

use super::segment::Share;
use crate::memory::Span;

const IDLE: u32 = 0;
const OFFERED: u32 = 1;
const CLAIMED: u32 = 2;
const COPIED: u32 = 3;
const FAILED: u32 = 4;

/// Below this, a second system call costs more than half of the copy.
const LEAST_TO_SHARE: usize = 32 << 10;
/// When to suspect that the helper has been stopped, and when to give up on one that still seems to run.
const SUSPICION: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(5);

fn remote(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as _, iov_len: length }
}

fn read_from(process: libc::pid_t, local: &[libc::iovec], sources: &[libc::iovec]) -> io::Result<()> {
    // SAFETY: the local vectors come from spans that may be written, and the kernel checks the remote ones.
    let copied = unsafe {
        libc::process_vm_readv(process, local.as_ptr(), local.len() as _, sources.as_ptr(), sources.len() as _, 0)
    };
    let whole = dapl_core::os::check(copied)? as usize == local.iter().map(|piece| piece.iov_len).sum();
    if whole { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
}

/// Copies all but the last byte of `destination` from `source` in the process, and returns that byte.
pub fn fetch(process: libc::pid_t, share: &Share, slot: u32, source: u64, destination: Span) -> io::Result<u8> {
    let body = destination.len() - 1;
    // A helper that we gave up on may yet wake, and must then find its offer still empty.
    let shared = body >= LEAST_TO_SHARE && share.state.load(Acquire) != CLAIMED;
    // Split at a page of the destination, so that each core keeps its own pages from one message to the next.
    let ours = if shared {
        ((destination.address() as usize + body / 2) & !4095) - destination.address() as usize
    } else {
        body
    };
    let (theirs, their_source) = (destination.part(ours, body - ours), source.wrapping_add(ours as u64));
    if shared {
        share.slot.store(slot, Relaxed);
        share.source.store(their_source, Relaxed);
        share.destination[0].store(theirs.address(), Relaxed);
        share.destination[1].store(theirs.len() as u64, Relaxed);
        share.state.store(OFFERED, Release);
    }
    let mut last = [0];
    let local = [destination.part(0, ours).iovec(), Span::destination(&mut last).iovec()];
    let outcome = read_from(process, &local, &[remote(source, ours), remote(source.wrapping_add(body as u64), 1)]);
    if shared && !was_helped(process, share)? && outcome.is_ok() {
        read_from(process, &[theirs.iovec()], &[remote(their_source, theirs.len())])?;
    }
    outcome.map(|()| last[0])
}

/// Ends the offer. Once this returns well, the helper writes nothing more.
fn was_helped(process: libc::pid_t, share: &Share) -> io::Result<bool> {
    if share.state.compare_exchange(OFFERED, IDLE, AcqRel, Acquire).is_ok() {
        return Ok(false);
    }
    let start = Instant::now();
    let mut backoff = Backoff::default();
    while share.state.load(Acquire) == CLAIMED {
        let waited = start.elapsed();
        if waited > SUSPICION {
            // A helper that has yet to enter the kernel now copies nothing, and one that is stopped is not inside.
            share.destination[1].store(0, SeqCst);
            if !cancel::hold(|| may_be_copying(process, share.helper_thread.load(SeqCst))) {
                return Ok(false);
            }
        }
        if waited > PATIENCE {
            return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
        }
        backoff.pause();
    }
    Ok(share.state.load(Acquire) == COPIED)
}

/// It allocates nothing, since a region is in use meanwhile.
fn may_be_copying(process: libc::pid_t, thread: u32) -> bool {
    let state = |path: std::fmt::Arguments| {
        let (mut name, mut text) = (io::Cursor::new([0; 64]), [0; 128]);
        name.write_fmt(path).ok()?;
        let name = std::str::from_utf8(&name.get_ref()[..name.position() as usize]).ok()?;
        let length = std::fs::File::open(name).and_then(|mut file| file.read(&mut text)).ok()?;
        text.get(text[..length].iter().rposition(|byte| *byte == b')')? + 2).copied()
    };
    match state(format_args!("/proc/{process}/task/{thread}/stat")) {
        Some(state) => matches!(state, b'R' | b'D'),
        // SAFETY: signal 0 only asks whether the process is there.
        None => (unsafe { libc::kill(process, 0) }) == 0 && state(format_args!("/proc/{process}/stat")) != Some(b'Z'),
    }
}

#[inline(always)]
pub fn is_offered(share: &Share) -> bool {
    share.state.load(Relaxed) == OFFERED
}

/// Takes the offer, if it is still there and `was_lent` knows its slot, source and length. Returns false if this
/// process may not write to the other.
pub fn help(process: libc::pid_t, share: &Share, was_lent: impl FnOnce(u32, u64, u64) -> bool) -> bool {
    // SAFETY: the call has no requirements.
    share.helper_thread.store(unsafe { libc::syscall(libc::SYS_gettid) } as u32, Relaxed);
    if share.state.compare_exchange(OFFERED, CLAIMED, AcqRel, Relaxed).is_err() {
        return true;
    }
    let (source, length) = (share.source.load(Relaxed), share.destination[1].load(Relaxed));
    let copied = if was_lent(share.slot.load(Relaxed), source, length) {
        // SAFETY: the kernel checks both vectors, and writes only to the other process. Two words are an `iovec`.
        unsafe {
            libc::process_vm_writev(
                process,
                &remote(source, length as usize),
                1,
                share.destination.as_ptr().cast(),
                1,
                0,
            )
        }
    } else {
        0
    };
    share.state.store(if copied > 0 && copied as u64 == length { COPIED } else { FAILED }, Release);
    copied >= 0
}
