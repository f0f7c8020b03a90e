//! The calls of PMI 1 in the library that `I_MPI_PMI_LIBRARY` names. Slurm's has its own way to `srun`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io;

use dapl_os::Library;

use super::store::Store;

/// Room for a value or a store's name.
const ROOM: usize = 1024;

type Text = *const c_char;

pub struct PmiLibrary {
    store: CString,
    put: unsafe extern "C" fn(Text, Text, Text) -> c_int,
    commit: unsafe extern "C" fn(Text) -> c_int,
    get: unsafe extern "C" fn(Text, Text, *mut u8, c_int) -> c_int,
    barrier: unsafe extern "C" fn() -> c_int,
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::other(format!("the PMI library returned {status}"))) }
}

/// What a call has written into a buffer of this length, unless it has failed.
fn text_from(call: impl FnOnce(*mut u8, c_int) -> c_int) -> Option<CString> {
    let mut buffer = [0; ROOM];
    check(call(buffer.as_mut_ptr(), ROOM as c_int)).ok()?;
    CStr::from_bytes_until_nul(&buffer).ok().map(CString::from)
}

impl PmiLibrary {
    /// It is `None` unless the MPI has loaded and initialised a library of PMI 1 by this name.
    pub fn resume(name: &str) -> Option<Self> {
        let library = Library::already_loaded(name)?;
        // SAFETY: each function has this type in PMI's header, and a buffer is as long as the call is told.
        unsafe {
            let own_store: unsafe extern "C" fn(*mut u8, c_int) -> c_int = library.symbol(c"PMI_KVS_Get_my_name")?;
            Some(Self {
                store: text_from(|buffer, length| own_store(buffer, length))?,
                put: library.symbol(c"PMI_KVS_Put")?,
                commit: library.symbol(c"PMI_KVS_Commit")?,
                get: library.symbol(c"PMI_KVS_Get")?,
                barrier: library.symbol(c"PMI_Barrier")?,
            })
        }
    }
}

impl Store for PmiLibrary {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        let (key, value) = (CString::new(key)?, CString::new(value)?);
        // SAFETY: all are C strings, which outlive the calls.
        unsafe {
            check((self.put)(self.store.as_ptr(), key.as_ptr(), value.as_ptr()))?;
            check((self.commit)(self.store.as_ptr()))
        }
    }

    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        let key = CString::new(key)?;
        // SAFETY: both are C strings, and the buffer is as long as the call is told.
        let value =
            text_from(|buffer, length| unsafe { (self.get)(self.store.as_ptr(), key.as_ptr(), buffer, length) });
        Ok(value.map(|value| value.to_string_lossy().into_owned()))
    }

    fn barrier(&mut self) -> io::Result<()> {
        // SAFETY: the library is initialised, and is never unloaded.
        check(unsafe { (self.barrier)() })
    }
}
