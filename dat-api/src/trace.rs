//! Tracing to standard error or syslog. Each library has its own copy of this state.

use crate::settings;
use dapl_os::log;
use std::fmt;
use std::io::{Cursor, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

pub const ERROR: u32 = 0x1;
pub const WARN: u32 = 0x2;
pub const EVD: u32 = 0x4;
pub const CM: u32 = 0x8;
pub const EP: u32 = 0x10;
pub const DEVICE: u32 = 0x20;
pub const CALLBACK: u32 = 0x40;
pub const DTO_ERROR: u32 = 0x80;
pub const API: u32 = 0x100;
pub const RETURN: u32 = 0x200;
pub const EXCEPTION: u32 = 0x400;
pub const SRQ: u32 = 0x800;
pub const COUNTERS: u32 = 0x1000;
pub const CM_LIST: u32 = 0x2000;
pub const THREAD: u32 = 0x4000;
pub const CM_ESTABLISHED: u32 = 0x8000;
pub const CM_WARN: u32 = 0x10000;
pub const EXTENSION: u32 = 0x20000;
pub const CM_STATISTICS: u32 = 0x40000;
pub const CM_ERRORS: u32 = 0x80000;
pub const LINK_ERRORS: u32 = 0x100000;
pub const LINK_WARN: u32 = 0x200000;
pub const DIAGNOSTICS: u32 = 0x400000;
pub const SYSTEM_WARN: u32 = 0x800000;
pub const VERSION: u32 = 0x1000000;
pub const IA_STATISTICS: u32 = 0x2000000;

/// The bits of `DAT_DBG_TYPE`.
pub mod registry {
    pub const ERROR: u32 = 0x1;
    pub const GENERAL: u32 = 0x2;
    pub const LOADING: u32 = 0x4;
    pub const PROVIDERS: u32 = 0x8;
    pub const PROVIDER_CALLS: u32 = 0x10;
    pub const CONSUMER_CALLS: u32 = 0x20;
}

const TO_STANDARD_ERROR: u32 = 1;
const TO_SYSLOG: u32 = 2;
/// Longer lines are cut.
const MAX_LINE: usize = 2048;
/// A pause longer than this is marked in the prefix.
const LONG_PAUSE_US: u64 = 500_000;

static BITS: AtomicU32 = AtomicU32::new(ERROR | WARN);
static DESTINATIONS: AtomicU32 = AtomicU32::new(TO_STANDARD_ERROR);
/// Set in a provider. The registry's lines have no prefix.
static LABEL: OnceLock<&'static str> = OnceLock::new();
static FIRST_LINE: OnceLock<Instant> = OnceLock::new();
static LAST_LINE_US: AtomicU64 = AtomicU64::new(0);

/// Prints a line if any of `bits` is enabled. Otherwise the arguments are not evaluated.
#[macro_export]
macro_rules! trace {
    ($bits:expr, $($text:tt)+) => {
        if $crate::trace::enabled($bits) {
            $crate::trace::print(format_args!($($text)+))
        }
    };
}

/// Reads `DAPL_DBG_*` again. `label`, such as `SCM`, goes in each line's prefix; a library keeps its first.
pub fn configure_provider(label: &'static str) {
    LABEL.get_or_init(|| label);
    DESTINATIONS.store(settings::DBG_DEST.value() as u32, Relaxed);
    set_provider_bits((settings::DBG_TYPE.value() | settings::DBG_LEVEL.value()) as u32);
}

pub fn set_provider_bits(bits: u32) {
    BITS.store(bits, Relaxed);
    dapl_os::cancel::shield_all(enabled(API | RETURN));
}

pub fn bits() -> u32 {
    BITS.load(Relaxed)
}

/// Reads `DAT_DBG_*` again.
pub fn configure_registry() {
    DESTINATIONS.store(settings::DAT_DBG_DEST.value() as u32, Relaxed);
    BITS.store(settings::DAT_DBG_TYPE.value() as u32, Relaxed);
}

#[inline(always)]
pub fn enabled(bits: u32) -> bool {
    BITS.load(Relaxed) & bits != 0
}

/// Prints a line whatever the bits. It allocates nothing, keeps `errno`, and ignores a failed write.
#[cold]
#[inline(never)]
pub fn print(text: fmt::Arguments) {
    print_to(DESTINATIONS.load(Relaxed), text);
}

/// Prints a line on standard error, whatever the settings say.
pub fn print_to_standard_error(text: fmt::Arguments) {
    print_to(TO_STANDARD_ERROR, text);
}

/// Prints something of the registry's that the user must see. Intel MPI sets `DAT_DBG_DEST=0` by itself, so that does
/// not silence it.
pub fn tell(text: fmt::Arguments) {
    match DESTINATIONS.load(Relaxed) {
        _ if !enabled(registry::ERROR) => {}
        0 => print_to_standard_error(text),
        _ => print(text),
    }
}

fn print_to(destinations: u32, text: fmt::Arguments) {
    let mut line = [0; MAX_LINE];
    let mut cursor = Cursor::new(&mut line[..MAX_LINE - 1]);
    if let Some(label) = LABEL.get() {
        let _ = write_prefix(&mut cursor, label);
    }
    let start = cursor.position() as usize;
    let _ = cursor.write_fmt(text);
    let end = cursor.position() as usize;
    line[end] = b'\n';
    if destinations & TO_STANDARD_ERROR != 0 {
        log::to_standard_error(&line[..=end]);
    }
    if destinations & TO_SYSLOG != 0 {
        log::to_system_log(if LABEL.get().is_some() { c"libdapl: " } else { c"" }, &line[start..end]);
    }
}

/// `host:LABEL:pid:thread: T us(D us): `, with the times since the first line and since the last.
fn write_prefix(out: &mut impl Write, label: &str) -> std::io::Result<()> {
    let now = FIRST_LINE.get_or_init(Instant::now).elapsed().as_micros() as u64;
    let pause = now.saturating_sub(LAST_LINE_US.swap(now, Relaxed));
    let mark = if pause > LONG_PAUSE_US { "!!!" } else { "" };
    log::write_origin(out, label)?;
    write!(out, ": {now} us({pause} us{mark}): ")
}
