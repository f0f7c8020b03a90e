//! rdma-core, found at run time, so that the libraries build without its headers and load without it.

mod fork_gate;
#[allow(dead_code, missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod types;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::NonNull;
use std::sync::OnceLock;

use dapl_core::os;
pub use fork_gate::without_fork;
use libc::sockaddr;
pub use types::*;

/// Declares a table of a library's functions, and a function that fills it once. The library is never unloaded.
macro_rules! library {
    (
        $table:ident, $load:ident, $file:literal,
        $($version:literal { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*
        optional { $($newer:literal fn $extra:ident($($extra_argument:ty),*) -> $extra_result:ty;)* }
    ) => {
        /// Nothing but pointers to functions, in the order in which they are looked up.
        #[repr(C)]
        pub struct $table {
            $($(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*)*
            $(pub $extra: Option<unsafe extern "C" fn($($extra_argument),*) -> $extra_result>,)*
        }

        /// The error is the loader's.
        pub fn $load() -> Result<&'static $table, String> {
            static TABLE: OnceLock<$table> = OnceLock::new();
            if let Some(table) = TABLE.get() {
                return Ok(table);
            }
            const SYMBOLS: &[Symbol] = &[
                $($(Symbol { name: concat!(stringify!($name), "\0"), version: $version, needed: true },)*)*
                $(Symbol { name: concat!(stringify!($extra), "\0"), version: $newer, needed: false },)*
            ];
            let mut addresses = [std::ptr::null_mut(); SYMBOLS.len()];
            look_up($file, SYMBOLS, &mut addresses)?;
            // SAFETY: each symbol of that version has the type that the table declares, and only an optional one is null.
            let table = unsafe { std::mem::transmute::<[*mut c_void; SYMBOLS.len()], $table>(addresses) };
            Ok(TABLE.get_or_init(|| table))
        }
    };
}

struct Symbol {
    /// With its NUL.
    name: &'static str,
    version: &'static CStr,
    needed: bool,
}

fn look_up(file: &CStr, symbols: &[Symbol], addresses: &mut [*mut c_void]) -> Result<(), String> {
    // SAFETY: the names are C strings. After a failure, `dlerror` gives null or this thread's message.
    unsafe {
        // Binding all of libnl, which rdma-core hardly uses, would be a third of an open's instructions.
        let library = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY);
        let found = !library.is_null()
            && symbols.iter().zip(addresses).all(|(symbol, address)| {
                *address = libc::dlvsym(library, symbol.name.as_ptr().cast(), symbol.version.as_ptr());
                !address.is_null() || !symbol.needed
            });
        if found { Ok(()) } else { Err(text(libc::dlerror())) }
    }
}

library! {
    Ibverbs, ibverbs, c"libibverbs.so.1",
    c"IBVERBS_1.0" {
        fn ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
        fn ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    }
    c"IBVERBS_1.1" {
        fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
        fn ibv_free_device_list(*mut *mut ibv_device);
        fn ibv_open_device(*mut ibv_device) -> *mut ibv_context;
        fn ibv_close_device(*mut ibv_context) -> c_int;
        fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        fn ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        fn ibv_query_gid(*mut ibv_context, u8, c_int, *mut ibv_gid) -> c_int;
        fn ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
        fn ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
        fn ibv_ack_async_event(*mut ibv_async_event);
        fn ibv_event_type_str(ibv_event_type) -> *const c_char;
        fn ibv_wc_status_str(ibv_wc_status) -> *const c_char;
        fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
        fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
        fn ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_uint) -> *mut ibv_mr;
        fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
        fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
        fn ibv_resize_cq(*mut ibv_cq, c_int) -> c_int;
        fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
        fn ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        fn ibv_ack_cq_events(*mut ibv_cq, c_uint);
        fn ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
        fn ibv_modify_srq(*mut ibv_srq, *mut ibv_srq_attr, c_uint) -> c_int;
        fn ibv_destroy_srq(*mut ibv_srq) -> c_int;
        fn ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
        fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_uint) -> c_int;
        fn ibv_destroy_qp(*mut ibv_qp) -> c_int;
        fn ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
        fn ibv_destroy_ah(*mut ibv_ah) -> c_int;
    }
    optional {
        c"IBVERBS_1.11" fn _ibv_query_gid_table(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
    }
}

library! {
    Rdmacm, rdmacm, c"librdmacm.so.1",
    c"RDMACM_1.0" {
        fn rdma_create_event_channel() -> *mut rdma_event_channel;
        fn rdma_destroy_event_channel(*mut rdma_event_channel);
        fn rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
        fn rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
        fn rdma_event_str(rdma_cm_event_type) -> *const c_char;
        fn rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, rdma_port_space) -> c_int;
        fn rdma_destroy_id(*mut rdma_cm_id) -> c_int;
        fn rdma_set_option(*mut rdma_cm_id, c_uint, c_uint, *mut c_void, usize) -> c_int;
        fn rdma_bind_addr(*mut rdma_cm_id, *const sockaddr) -> c_int;
        fn rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_resolve_addr(*mut rdma_cm_id, *const sockaddr, *const sockaddr, c_int) -> c_int;
        fn rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
        fn rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        fn rdma_reject(*mut rdma_cm_id, *const c_void, u8) -> c_int;
        fn rdma_disconnect(*mut rdma_cm_id) -> c_int;
    }
    optional {
        c"RDMACM_1.2" fn rdma_init_qp_attr(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_uint) -> c_int;
        c"RDMACM_1.2" fn rdma_establish(*mut rdma_cm_id) -> c_int;
    }
}

/// Comes right before a call that does not recover from a failed allocation:
/// - libibverbs tries only once to load its drivers. If it cannot read one netlink reply, it takes that for the next
///   device's, and later opens the wrong one.
/// - As librdmacm starts, it loses a device that it cannot list, and deadlocks if it loses all.
/// - librdmacm overlooks it if its table of ids cannot grow by 8 KiB, and crashes as it destroys the new id.
pub fn require_room() -> io::Result<()> {
    if os::memory::is_short_now() { Err(io::Error::from_raw_os_error(libc::ENOMEM)) } else { Ok(()) }
}

/// A process's first list also loads libibverbs' drivers.
pub fn with_device_list<R>(verbs: &Ibverbs, act: impl FnOnce(&[*mut ibv_device]) -> R) -> io::Result<R> {
    require_room()?;
    let mut count = 0;
    // SAFETY: the list has `count` devices until it is freed.
    unsafe {
        let list = NonNull::new(without_fork(|| (verbs.ibv_get_device_list)(&mut count)));
        let list = list.ok_or_else(io::Error::last_os_error)?.as_ptr();
        let result = act(std::slice::from_raw_parts(list, count as usize));
        (verbs.ibv_free_device_list)(list);
        Ok(result)
    }
}

/// An object of rdma-core's, destroyed when dropped.
pub struct Owned<T> {
    raw: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: rdma-core's objects may be used from any thread, and from several at once.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a call that makes an object, or sets `errno` and returns null.
    ///
    /// # Safety
    /// `destroy` is that object's destructor, and nothing else calls it.
    pub unsafe fn new(raw: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        NonNull::new(raw).map(|raw| Self { raw, destroy }).ok_or_else(io::Error::last_os_error)
    }

    #[inline(always)]
    pub fn raw(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new`'s caller vouched for the destructor, which runs only here.
        dapl_core::os::cancel::hold(|| unsafe { (self.destroy)(self.raw()) });
    }
}

/// A descriptor that rdma-core owns. While this lives, a child of `fork` does not keep it.
pub struct LibraryFd(RawFd);

impl LibraryFd {
    pub fn new(fd: RawFd) -> Self {
        os::close_in_children(fd);
        Self(fd)
    }

    /// For one that the event thread reads.
    pub fn nonblocking(fd: RawFd) -> io::Result<Self> {
        // SAFETY: `fcntl` takes no pointer here.
        os::check(unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) })?;
        Ok(Self::new(fd))
    }
}

impl AsRawFd for LibraryFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0
    }
}

impl Drop for LibraryFd {
    fn drop(&mut self) {
        os::keep_in_children(self.0);
    }
}

/// Reads a call's status: most verbs return an error number, but some drivers and librdmacm return -1 and set `errno`.
#[inline(always)]
pub fn status(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number.wrapping_abs())),
    }
}

/// # Safety
/// `string` is null or a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}
