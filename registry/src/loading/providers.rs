//! Loading an entry's provider, and keeping it initialised while it is in use. Libraries are never unloaded.

use dat_api::private::{self, PrivateFunction, ProviderPrivate};
use dat_api::trace::registry::{LOADING, PROVIDER_CALLS};
use dat_api::*;
use dat_conf::{Conf, Entry, Key, Provider};
use std::ffi::{CStr, CString, c_char};

use super::report::Failure;
use crate::base::entries::conf;
use crate::base::global::Global;
use crate::base::handles;
use dapl_os::Library;

/// Held while a provider's init or fini runs.
static LOADER: Global<Vec<Active>> = Global::new();
/// The tables that providers have registered. They do so from init, so this needs a lock of its own.
pub static REGISTERED: Global<Vec<(Key, Table)>> = Global::new();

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
pub struct Table(pub *const DAT_PROVIDER);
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
        dapl_os::make_room_for_descriptors();
        let conf = conf();
        let mut loader = LOADER.lock();
        let index = match loader.iter().position(|active| active.key == *key) {
            Some(index) => index,
            None => {
                loader.push(activate(&conf, key)?);
                loader.len() - 1
            }
        };
        let active = &mut loader[index];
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
        let Some(index) = loader.iter().position(|active| active.key == self.key) else { return };
        loader[index].users -= 1;
        if loader[index].users == 0
            && let Some(fini) = loader.swap_remove(index).fini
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
    let library = load(name).map_err(|error| match entry.unserved_hardware() {
        Some(hardware) => Failure::absent(format!("there is no provider for {hardware}")),
        None => Failure::fault(format!("cannot load its library: {error}")),
    })?;
    // SAFETY: DAT, and our contract with our own providers, fix the types of these three exports.
    let (init, fini, describe_itself) = unsafe {
        (
            library.symbol::<DAT_PROVIDER_INIT_FUNC>(c"dat_provider_init").flatten(),
            library.symbol::<DAT_PROVIDER_FINI_FUNC>(c"dat_provider_fini").flatten(),
            library.symbol::<Option<PrivateFunction>>(private::SYMBOL).flatten(),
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
fn load(name: &str) -> Result<Library, String> {
    // Under the launcher that folder comes first, whatever a job script has done to LD_LIBRARY_PATH since.
    let beside = || Some(Library::own_path()?.with_file_name(name)).filter(|it| it.exists());
    let path = settings::DAT_RUN
        .text()
        .filter(|_| !name.contains(std::path::is_separator))
        .and_then(|_| beside())
        .unwrap_or(name.into());
    // SAFETY: dat.conf's author vouches for the library.
    let attempt = || unsafe { Library::load(&path) };
    attempt().or_else(|error| {
        if !error.contains("dat_registry_") && !error.contains("dats_get_ia_handle") {
            return Err(error);
        }
        // OFED's providers use the registry's symbols without naming it as a dependency.
        Library::join_global_scope();
        attempt()
    })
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
    // SAFETY: the reading stops at the NUL or at the limit.
    let bytes = (0..DAT_NAME_MAX_LENGTH).map(|index| unsafe { *name.add(index) } as u8);
    let bytes: Vec<u8> = bytes.take_while(|byte| *byte != 0).collect();
    (bytes.len() < DAT_NAME_MAX_LENGTH).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
