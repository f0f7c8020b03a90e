//! Loading an entry's provider, and keeping it initialised while it is in use. Libraries are never unloaded.

use crate::report::{self, Failure};
use crate::state::Global;
use crate::{NOT_REGISTERED, entry, handles, invalid};
use dat_api::private::{self, PrivateFunction, ProviderPrivate};
use dat_api::trace::registry::{LOADING, PROVIDER_CALLS, PROVIDERS};
use dat_api::*;
use dat_conf::{Conf, Entry, Key, Provider};
use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// Held while a provider's init or fini runs.
static LOADER: Global<Loader> = Global::new();
/// The tables that providers have registered. They do so from init, so this needs a lock of its own.
static REGISTERED: Global<Vec<(Key, Table)>> = Global::new();

#[derive(Default)]
struct Loader {
    conf: Option<Arc<Conf>>,
    active: Vec<Active>,
}

/// An entry between its provider's init and fini.
struct Active {
    key: Key,
    users: usize,
    fini: DAT_PROVIDER_FINI_FUNC,
    private: Option<ProviderPrivate>,
    provider: Option<Provider>,
    line: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
struct Table(*const DAT_PROVIDER);
// SAFETY: a registered table does not change, and its functions may be called from any thread.
unsafe impl Send for Table {}

/// One use of an entry. Its table is valid until this is dropped.
pub struct Lease {
    pub key: Key,
    pub provider: Option<Provider>,
    table: Table,
    private: Option<ProviderPrivate>,
    /// 0 if the entry was discovered.
    pub line: Option<usize>,
}

/// The entries, read on first use.
pub fn conf() -> Arc<Conf> {
    trace::configure_registry();
    let load = || {
        let conf = Conf::load();
        report::conf_problems(&conf);
        Arc::new(conf)
    };
    LOADER.lock().conf.get_or_insert_with(load).clone()
}

pub fn after_fork() {
    if LOADER.is_held() || REGISTERED.is_held() {
        LOADER.abandon();
        REGISTERED.abandon();
    }
}

fn registered(key: &Key) -> Option<Table> {
    REGISTERED.lock().iter().find(|(known, _)| known == key).map(|(_, table)| *table)
}

/// The keys of all tables, which include those of providers that registered without an entry.
pub fn registered_keys() -> Vec<Key> {
    REGISTERED.lock().iter().map(|(key, _)| key.clone()).collect()
}

impl Lease {
    pub fn take(key: &Key) -> Result<Lease, Failure> {
        let conf = conf();
        let mut loader = LOADER.lock();
        let index = match loader.active.iter().position(|active| active.key == *key) {
            Some(index) => index,
            None => {
                loader.active.push(activate(&conf, key)?);
                loader.active.len() - 1
            }
        };
        let active = &mut loader.active[index];
        let table = registered(key).ok_or_else(|| Failure::fault("its provider has withdrawn".into()))?;
        active.users += 1;
        let Active { private, provider, line, .. } = *active;
        Ok(Lease { key: key.clone(), provider, table, private, line })
    }

    pub fn table(&self) -> *const DAT_PROVIDER {
        self.table.0
    }

    /// Why the open that this thread has just tried failed with `status`.
    pub fn failure(&self, status: DAT_RETURN) -> Failure {
        let mut failure = own_account(self.private)
            .unwrap_or_else(|| Failure::fault(format!("its provider answered {}", describe(status))));
        failure.cause += &place(&conf(), self.line);
        failure
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut loader = LOADER.lock();
        let Some(index) = loader.active.iter().position(|active| active.key == self.key) else { return };
        loader.active[index].users -= 1;
        if loader.active[index].users == 0
            && let Some(fini) = loader.active.swap_remove(index).fini
        {
            trace!(PROVIDER_CALLS, "DAT registry: dat_provider_fini for {}", self.key.name);
            // SAFETY: this pairs with the init in `initialise`, and nobody uses the table any more.
            unsafe { fini(&info_of(&self.key)) };
        }
    }
}

/// Where an entry stands in the file, for the end of a message.
fn place(conf: &Conf, line: Option<usize>) -> String {
    line.filter(|line| *line > 0).map_or(String::new(), |line| format!(" ({})", conf.place(line)))
}

fn activate(conf: &Conf, key: &Key) -> Result<Active, Failure> {
    if registered(key).is_some() {
        return Ok(Active { key: key.clone(), users: 0, fini: None, private: None, provider: None, line: None });
    }
    let mut first_failure = None;
    let stand_in = conf.stand_in_for(key);
    for entry in conf.matching(key).chain(&stand_in) {
        match initialise(entry, key) {
            Ok(active) => return Ok(active),
            Err(mut failure) => {
                failure.cause += &place(conf, Some(entry.line));
                trace!(LOADING, "DAT registry: {}: {}", key.name, failure.cause);
                first_failure.get_or_insert(failure);
            }
        }
    }
    Err(first_failure.unwrap_or_else(|| Failure::fault(conf.explain_miss(key))))
}

fn initialise(entry: &Entry, key: &Key) -> Result<Active, Failure> {
    let name = entry.library_to_load();
    trace!(LOADING, "DAT registry: loading {name} for {}", key.name);
    let library = load(name).map_err(|error| match entry.is_for_xeon_phi() {
        true => Failure::absent("there is no provider for Xeon Phi cards".into()),
        false => Failure::fault(format!("cannot load its library: {error}")),
    })?;
    // SAFETY: DAT, and our contract with our own providers, fix the types of these three exports.
    let (init, fini, describe_itself) = unsafe {
        (
            symbol::<DAT_PROVIDER_INIT_FUNC>(library, c"dat_provider_init"),
            symbol::<DAT_PROVIDER_FINI_FUNC>(library, c"dat_provider_fini"),
            symbol::<Option<PrivateFunction>>(library, private::SYMBOL),
        )
    };
    let init =
        init.ok_or_else(|| Failure::fault(format!("{name} is not a DAT provider: it lacks dat_provider_init")))?;
    // SAFETY: the function returns null or a record that lives for ever and starts with its version.
    let private = describe_itself.and_then(|function| unsafe { function().as_ref() });
    let private = private.filter(|private| private.version == private::VERSION).copied();
    if let Some(private) = private {
        handles::add_arena(private.handles_start, private.handles_len);
    }

    trace!(PROVIDER_CALLS, "DAT registry: dat_provider_init for {} with \"{}\"", key.name, entry.params);
    let params = CString::new(entry.params.as_str()).unwrap_or_default();
    // SAFETY: both arguments are valid for the call.
    unsafe { init(&info_of(key), params.as_ptr()) };
    if registered(key).is_none() {
        return Err(Failure::fault(format!(
            "{name} did not register: it is not for DAT {}.{}, or it refuses the parameters \"{}\"",
            key.major, key.minor, entry.params
        )));
    }
    Ok(Active { key: key.clone(), users: 0, fini, private, provider: entry.provider(), line: Some(entry.line) })
}

/// The loader also looks beside this library, whose run path is its own folder.
fn load(name: &str) -> Result<*mut c_void, String> {
    // Under the launcher that folder comes first, whatever a job script has done to LD_LIBRARY_PATH since.
    let beside =
        || Some(Path::new(OsStr::from_bytes(own_file()?.to_bytes())).with_file_name(name)).filter(|it| it.exists());
    let path = settings::DAT_RUN.text().filter(|_| !name.contains('/')).and_then(|_| beside()).unwrap_or(name.into());
    let name = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    let attempt = || {
        // SAFETY: the name is a C string, and dat.conf's author vouches for the library. dlerror is per thread, and
        // is not null after a failure.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if library.is_null() { Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into()) } else { Ok(library) }
        }
    };
    attempt().or_else(|error: String| {
        if !error.contains("dat_registry_") && !error.contains("dats_get_ia_handle") {
            return Err(error);
        }
        join_global_scope();
        attempt()
    })
}

fn own_file() -> Option<&'static CStr> {
    // SAFETY: dladdr fills `found` with the name of this library, which is never unloaded.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(own_file as *const c_void, &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname))
    }
}

/// OFED's providers use the registry's symbols without naming it as a dependency.
fn join_global_scope() {
    // SAFETY: this library is loaded, and so is not run again.
    own_file()
        .map(|file| unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL) });
}

/// # Safety
/// `F` is an `Option` of the export's function type.
unsafe fn symbol<F>(library: *mut c_void, name: &CStr) -> F {
    // SAFETY: an optional function is one pointer, null for `None`.
    unsafe { std::mem::transmute_copy(&libc::dlsym(library, name.as_ptr())) }
}

/// What one of our providers says about this thread's last failed open.
fn own_account(private: Option<ProviderPrivate>) -> Option<Failure> {
    let mut text = [0u8; 1024];
    // SAFETY: the provider writes at most the room given.
    let kind = unsafe { (private?.open_failure)(text.as_mut_ptr().cast(), text.len()) };
    let cause = CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned();
    (kind != private::FAILURE_NONE).then_some(Failure { absent: kind == private::FAILURE_ABSENT, cause })
}

pub fn info_of(key: &Key) -> DAT_PROVIDER_INFO {
    let mut ia_name = [0; DAT_NAME_MAX_LENGTH];
    for (to, from) in ia_name[..DAT_NAME_MAX_LENGTH - 1].iter_mut().zip(key.name.bytes()) {
        *to = from as c_char;
    }
    let is_thread_safe = key.thread_safe.into();
    DAT_PROVIDER_INFO { ia_name, dapl_version_major: key.major, dapl_version_minor: key.minor, is_thread_safe }
}

/// The text of an entry's name, unless it is null or too long.
///
/// # Safety
/// `name` is null, or a C string, or has `DAT_NAME_MAX_LENGTH` readable bytes.
pub unsafe fn name_from_c(name: *const c_char) -> Option<String> {
    if name.is_null() {
        return None;
    }
    // SAFETY: strnlen stops at the NUL or at the limit, and the slice covers only what it read.
    let bytes = unsafe { std::slice::from_raw_parts(name.cast(), libc::strnlen(name, DAT_NAME_MAX_LENGTH)) };
    (bytes.len() < DAT_NAME_MAX_LENGTH).then(|| String::from_utf8_lossy(bytes).into_owned())
}

/// # Safety
/// `info` is null or valid.
unsafe fn key_of(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO) -> Result<Key, DAT_RETURN> {
    if table.is_null() {
        return Err(invalid(DAT_INVALID_ARG1));
    }
    // SAFETY: the caller's promise.
    let info = unsafe { info.as_ref() }.ok_or(invalid(DAT_INVALID_ARG2))?;
    // SAFETY: the array has the full length.
    let name = unsafe { name_from_c(info.ia_name.as_ptr()) }.ok_or(invalid(DAT_INVALID_ARG2))?;
    let thread_safe = info.is_thread_safe != DAT_FALSE;
    Ok(Key { name, major: info.dapl_version_major, minor: info.dapl_version_minor, thread_safe })
}

/// # Safety
/// `info` is null or valid, and `table` is null or stays valid until it is removed.
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_registry_add_provider(
    table: *const DAT_PROVIDER,
    info: *const DAT_PROVIDER_INFO,
) -> DAT_RETURN {
    entry("dat_registry_add_provider", || {
        // SAFETY: the caller's promise.
        let key = unsafe { key_of(table, info) }?;
        let mut registered = REGISTERED.lock();
        if registered.iter().any(|(known, _)| *known == key) {
            return Err(error(DAT_PROVIDER_ALREADY_REGISTERED, DAT_NO_SUBTYPE));
        }
        trace!(PROVIDERS, "DAT registry: {} is registered for DAT {}.{}", key.name, key.major, key.minor);
        registered.push((key, Table(table)));
        Ok(())
    })
}

/// # Safety
/// `info` is null or valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_registry_remove_provider(
    table: *const DAT_PROVIDER,
    info: *const DAT_PROVIDER_INFO,
) -> DAT_RETURN {
    entry("dat_registry_remove_provider", || {
        // SAFETY: the caller's promise.
        let key = unsafe { key_of(table, info) }?;
        if crate::adapters::is_open(&key) {
            return Err(error(DAT_PROVIDER_IN_USE, DAT_NO_SUBTYPE));
        }
        let mut registered = REGISTERED.lock();
        let index = registered.iter().position(|(known, _)| *known == key).ok_or(NOT_REGISTERED)?;
        trace!(PROVIDERS, "DAT registry: {} is no longer registered", key.name);
        registered.remove(index);
        Ok(())
    })
}
