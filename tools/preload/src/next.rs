//! The definitions that ours hide.

use std::ffi::{CStr, CString, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A function of type `F` in another library.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    kind: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// # Safety
    /// `F` is a function pointer by which any definition of this name can be called.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()), kind: PhantomData }
    }

    /// It calls nothing, so an allocator that is starting up may come through here.
    pub fn if_found(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        // SAFETY: the promise made to `new`; a function pointer has the size of an address.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    pub fn get(&self) -> Option<F> {
        self.if_found().or_else(|| {
            self.address.store(find(self.name), Relaxed);
            self.if_found()
        })
    }
}

/// Leaves no error behind for the program's own `dlerror`.
fn symbol(library: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the handle is a loaded library's, or `RTLD_NEXT`, and the name is a C string.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        if address.is_null() {
            libc::dlerror();
        }
        address
    }
}

/// The next definition that all can see. Python loads its MPI for one module alone, so that is looked for too.
fn find(name: &CStr) -> *mut c_void {
    let next = symbol(libc::RTLD_NEXT, name);
    if !next.is_null() {
        return next;
    }
    let own_file = dapl_os::Library::own_path();
    for file in loaded_files() {
        // SAFETY: nothing is loaded, so nothing runs.
        let library = unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if library.is_null() {
            continue;
        }
        let address = symbol(library, name);
        if !address.is_null() && dapl_os::Library::path_of(address.addr()) != own_file {
            // The handle is kept, so the address stays good.
            return address;
        }
        // SAFETY: this gives back the reference that `dlopen` took.
        unsafe { libc::dlclose(library) };
    }
    null_mut()
}

fn loaded_files() -> Vec<CString> {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _size: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid record with a name, and `files` is the caller's list.
        unsafe { (*files.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    let mut files: Vec<CString> = Vec::new();
    // SAFETY: the callback has the right type, and uses `files` only during the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut files).cast()) };
    // The program itself has no name.
    files.retain(|file| !file.is_empty());
    files
}
