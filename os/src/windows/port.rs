//! Questions about sockets, each of which a completion port answers once.
//!
//! mio asks only about its own sockets, and polling can lose a question that another thread asks as a wait begins.

use std::collections::BTreeMap;
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle, RawSocket};
use std::ptr::{NonNull, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::{ERROR_IO_PENDING, HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::IO::*;

use super::futex;
use super::mapping::owned;
use crate::lock::Lock;

/// What `WSAPoll` itself asks of the socket driver.
const IOCTL_AFD_POLL: u32 = 0x12024;
const RECEIVE: u32 = 0x1;
const SEND: u32 = 0x4;
const DISCONNECT: u32 = 0x8;
const ABORT: u32 = 0x10;
const LOCAL_CLOSE: u32 = 0x20;
const ACCEPT: u32 = 0x80;
const CONNECT_FAIL: u32 = 0x100;
const READABLE: u32 = RECEIVE | DISCONNECT | ACCEPT | ABORT | CONNECT_FAIL;
const WRITABLE: u32 = SEND | ABORT | CONNECT_FAIL;

/// `AFD_POLL_INFO`, for one socket.
#[repr(C)]
struct PollInfo {
    timeout: i64,
    count: u32,
    exclusive: u32,
    socket: RawSocket,
    events: u32,
    status: i32,
}

/// The system has it from the question to the answer.
#[repr(C)]
struct Slip {
    overlapped: OVERLAPPED,
    info: PollInfo,
}

/// Names a question until it is answered.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question(NonNull<Slip>);

// SAFETY: only the port follows the pointer.
unsafe impl Send for Question {}

#[derive(Clone, Copy)]
pub struct Answer {
    pub question: Question,
    pub socket: RawSocket,
    pub readable: bool,
    pub writable: bool,
}

pub struct Port {
    handle: OwnedHandle,
    open: Lock<BTreeMap<Question, RawSocket>>,
}

impl Port {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the handle is new.
        let handle = unsafe { owned(CreateIoCompletionPort(INVALID_HANDLE_VALUE, null_mut(), 0, 0)) }?;
        Ok(Self { handle, open: Lock::default() })
    }

    /// A socket belongs to its first port for life, so a second call fails and changes nothing.
    pub fn adopt(&self, socket: RawSocket) {
        // SAFETY: the call only looks the handles up.
        unsafe { CreateIoCompletionPort(socket as HANDLE, self.handle.as_raw_handle(), 0, 0) };
    }

    pub fn ask(&self, socket: RawSocket, reads: bool, writes: bool) -> io::Result<Question> {
        let events = LOCAL_CLOSE | if reads { READABLE } else { 0 } | if writes { WRITABLE } else { 0 };
        let info = PollInfo { timeout: i64::MAX, count: 1, exclusive: 0, socket, events, status: 0 };
        let question = Question(NonNull::from(Box::leak(Box::new(Slip { overlapped: OVERLAPPED::default(), info }))));
        let slip = question.0.as_ptr();
        let size = size_of::<PollInfo>() as u32;
        let mut open = self.open.lock();
        // SAFETY: the slip stays until its answer has come, or none will.
        unsafe {
            let info = (&raw mut (*slip).info).cast();
            if DeviceIoControl(socket as HANDLE, IOCTL_AFD_POLL, info, size, info, size, &mut 0, slip.cast()) == 0
                && let error = io::Error::last_os_error()
                && error.raw_os_error() != Some(ERROR_IO_PENDING as i32)
            {
                drop(Box::from_raw(slip));
                return Err(error);
            }
        }
        open.insert(question, socket);
        Ok(question)
    }

    /// Its answer still comes, and soon.
    pub fn withdraw(&self, question: Question, socket: RawSocket) {
        // SAFETY: the address is only compared.
        unsafe { CancelIoEx(socket as HANDLE, question.0.as_ptr().cast()) };
    }

    pub fn wake(&self) {
        // SAFETY: the handle is open.
        unsafe { PostQueuedCompletionStatus(self.handle.as_raw_handle(), 0, 0, null_mut()) };
    }

    /// Gives `each` some answers, and `None` for a wake-up. Returns whether anything came.
    pub fn wait(&self, timeout: Option<Duration>, mut each: impl FnMut(Option<Answer>)) -> bool {
        let mut entries = [OVERLAPPED_ENTRY::default(); 64];
        let mut count = 0;
        let port = self.handle.as_raw_handle();
        let place = entries.as_mut_ptr();
        let timeout = futex::timeout(timeout);
        // SAFETY: the list is as long as stated.
        let has_any =
            unsafe { GetQueuedCompletionStatusEx(port, place, entries.len() as u32, &mut count, timeout, 0) } != 0;
        for entry in entries.iter().take(if has_any { count as usize } else { 0 }) {
            let Some(question) = NonNull::new(entry.lpOverlapped.cast()).map(Question) else {
                each(None);
                continue;
            };
            let Some(socket) = self.open.lock().remove(&question) else { continue };
            // SAFETY: the system is done with the slip. It is freed only after `each`, so that its name stays its own.
            let slip = unsafe { Box::from_raw(question.0.as_ptr()) };
            let events = if slip.overlapped.Internal == 0 && slip.info.count == 1 { slip.info.events } else { 0 };
            each(Some(Answer { question, socket, readable: events & READABLE != 0, writable: events & WRITABLE != 0 }));
        }
        has_any
    }
}

impl Drop for Port {
    /// A slip whose answer does not come is leaked.
    fn drop(&mut self) {
        for (question, socket) in self.open.lock().iter() {
            self.withdraw(*question, *socket);
        }
        while !self.open.lock().is_empty() && self.wait(Some(Duration::from_secs(1)), drop) {}
    }
}
