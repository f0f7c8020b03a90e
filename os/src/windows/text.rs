//! Text as Windows takes and gives it.

use std::ffi::{OsStr, OsString};
use std::os::windows::ffi::{OsStrExt, OsStringExt};

pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// What a call writes, given a place and its length. It returns how much that was, or 0.
pub fn written_by(call: impl FnOnce(*mut u16, u32) -> u32) -> Option<OsString> {
    const LONGEST_PATH: u32 = 1 << 15;
    let mut text = vec![0; LONGEST_PATH as usize];
    let length = call(text.as_mut_ptr(), LONGEST_PATH);
    (1..LONGEST_PATH).contains(&length).then(|| OsString::from_wide(&text[..length as usize]))
}

/// # Safety
/// `text` ends with a zero.
pub unsafe fn from_c(text: *const u16) -> String {
    // SAFETY: the caller's promise.
    let units = (0..).map(|index| unsafe { *text.add(index) }).take_while(|unit| *unit != 0);
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}
