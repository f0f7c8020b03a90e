//! libudapl-preload.so. It is loaded into every process of a job, and must change nothing for any but Intel MPI.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use dat_conf::intel;

/// By this the doctor knows that the library is loaded.
#[unsafe(export_name = "udapl_preload")]
static MARK: u8 = 1;

/// Intel MPI has a `strtok` of its own, which hands over to the C library's once its text is used up. That crashes
/// since glibc 2.25, having no text to continue. This one ends instead, and is otherwise the same.
///
/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn strtok(text: *mut c_char, delimiters: *const c_char) -> *mut c_char {
    static REST: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
    let mut rest = REST.load(Relaxed);
    if text.is_null() && rest.is_null() {
        return null_mut();
    }
    // SAFETY: the caller's promise; `rest` is from the previous call.
    let token = unsafe { libc::strtok_r(text, delimiters, &mut rest) };
    REST.store(if token.is_null() { null_mut() } else { rest }, Relaxed);
    token
}

/// Passes its return address on as a third argument.
///
/// # Safety
/// As for the C library's.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrlimit(resource: libc::__rlimit_resource_t, limit: *mut libc::rlimit64) -> c_int {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym getrlimit_for);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("mov x2, x30", "b {}", sym getrlimit_for);
}

/// Intel MPI asks for the locked-memory limit just before it loads DAT, and declines DAPL if that is low.
///
/// # Safety
/// `limit` is null or writable.
unsafe extern "C" fn getrlimit_for(
    resource: libc::__rlimit_resource_t,
    limit: *mut libc::rlimit64,
    caller: *const c_void,
) -> c_int {
    // SAFETY: the caller's promise. It is the C library's same function, under a name that we leave alone.
    let status = unsafe { libc::getrlimit64(resource, limit) };
    if status == 0 && resource == libc::RLIMIT_MEMLOCK && is_in_intel_mpi(caller) {
        // SAFETY: the caller's promise.
        let limit = unsafe { limit.as_mut() }.filter(|limit| limit.rlim_cur < intel::LEAST_LOCKED_BYTES);
        if let (Some(registry), Some(limit)) = (registry(), limit)
            && registry.says_nothing_is_pinned()
        {
            (limit.rlim_cur, limit.rlim_max) = (libc::RLIM64_INFINITY, libc::RLIM64_INFINITY);
        }
    }
    status
}

/// It stays loaded.
struct Library(*mut c_void);

impl Library {
    fn open(name: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the name is a C string, of a library that the process has or is about to load.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        found(handle).map(Self)
    }

    fn symbol(&self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the library is loaded, and the name is a C string.
        found(unsafe { libc::dlsym(self.0, name.as_ptr()) })
    }

    fn says_nothing_is_pinned(&self) -> bool {
        // SAFETY: our registries export it with this type.
        let ask = |function| unsafe { std::mem::transmute::<*mut c_void, extern "C" fn() -> bool>(function)() };
        self.symbol(c"udapl_pins_nothing").is_some_and(ask)
    }
}

/// Leaves no error behind for the program's own `dlerror`.
fn found(result: *mut c_void) -> Option<*mut c_void> {
    if result.is_null() {
        // SAFETY: the call has no requirements.
        unsafe { libc::dlerror() };
    }
    Some(result).filter(|result| !result.is_null())
}

/// The file of the library that holds this address.
fn file_of(address: *const c_void) -> Option<&'static CStr> {
    // SAFETY: zero is a valid record, and its name lives as long as the library, whose code is running.
    unsafe {
        let mut record: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut record) != 0 && !record.dli_fname.is_null())
            .then(|| CStr::from_ptr(record.dli_fname))
    }
}

fn is_in_intel_mpi(code: *const c_void) -> bool {
    let Some(file) = file_of(code) else { return false };
    let Some(library) = Library::open(file, libc::RTLD_NOLOAD) else { return false };
    // The search goes on into what the library needs, so the symbol's own file must be this one.
    let is_intel = library.symbol(c"I_MPI_getenv").is_some_and(|symbol| file_of(symbol) == Some(file));
    // SAFETY: this gives back the reference that `open` took.
    unsafe { libc::dlclose(library.0) };
    is_intel
}

/// The registry that Intel MPI is about to load.
fn registry() -> Option<Library> {
    if std::env::var_os("DAT_RUN").is_some() {
        // A loaded library answers to its name, whatever `mpiexec` or a run path has done to the search.
        let own = file_of((&raw const MARK).cast())?.to_bytes();
        let folder = &own[..own.iter().rposition(|byte| *byte == b'/')?];
        for name in [&b"/libdat2.so.2"[..], b"/libdat.so.1"] {
            Library::open(&CString::new([folder, name].concat()).ok()?, libc::RTLD_LOCAL);
        }
    }
    let name = intel::Job::from_environment().library.unwrap_or("libdat2.so.2".into());
    Library::open(&CString::new(name).ok()?, libc::RTLD_LOCAL)
}

extern "C" fn at_load() {
    if intel::launchers_fabric_is_overruled() && intel::rank().is_some() {
        // SAFETY: a preloaded library starts before the program can have a second thread.
        unsafe { std::env::remove_var(intel::FABRICS) };
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;
