//! Putting this library back into a rank's environment, where a script has replaced `LD_PRELOAD` or `LD_LIBRARY_PATH`.
//!
//! It is done only for a rank, a rank's wrapper or a starter of ranks, and only while `DAT_RUN` is in the new
//! environment. Where `mpiexec` has `ssh` or its kin start a proxy, `env LD_AUDIT=...` is put before the proxy, which
//! leads to [`la_version`] on the other host.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::ptr::null;

use dat_conf::launch::{self, AUDITORS, ENV_PROGRAM, Libraries, PRELOAD, PRELOADS, SEARCH_PATH, put_first};

use crate::next::Next;
use crate::{library_folder, unless_it_panics};

type List = *const *const c_char;
type Exec = unsafe extern "C" fn(*const c_char, List, List) -> c_int;
type Spawn = unsafe extern "C" fn(*mut libc::pid_t, *const c_char, *const c_void, *const c_void, List, List) -> c_int;

// SAFETY: each is the C library's type.
static EXECVE: Next<Exec> = unsafe { Next::new(c"execve") };
// SAFETY: the same.
static EXECVPE: Next<Exec> = unsafe { Next::new(c"execvpe") };
// SAFETY: the same.
static SPAWN: Next<Spawn> = unsafe { Next::new(c"posix_spawn") };
// SAFETY: the same.
static SPAWNP: Next<Spawn> = unsafe { Next::new(c"posix_spawnp") };

const RANK_VARIABLES: [&str; 3] = ["PMI_RANK", "PMI_ID", "MPI_RANKID"];
const STARTERS: [&str; 4] = ["mpiexec", "mpiexec.hydra", "mpirun", "srun"];
/// Hydra's proxy, which starts the ranks of a host, has this as its first argument.
const PROXY_OPTION: &CStr = c"--control-port";

unsafe extern "C" {
    static environ: List;
}

/// A child of `fork` must not need the loader's lock.
pub fn find_next() {
    EXECVE.get();
    EXECVPE.get();
    SPAWN.get();
    SPAWNP.get();
}

/// # Safety
/// `list` is null, or C strings up to a null, which outlive the result.
unsafe fn strings<'a>(list: List) -> impl Iterator<Item = &'a CStr> + Clone {
    // SAFETY: the caller's promise.
    let pointers = (0..).map_while(move |index| unsafe { list.as_ref().and_then(|_| (*list.add(index)).as_ref()) });
    // SAFETY: the caller's promise.
    pointers.map(|text| unsafe { CStr::from_ptr(text) })
}

fn value_in<'a>(variable: &'a CStr, name: &str) -> Option<&'a OsStr> {
    Some(OsStr::from_bytes(variable.to_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?))
}

/// C strings, and the list of them that `exec` takes.
struct OwnedList {
    _strings: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl OwnedList {
    fn new(strings: Vec<CString>) -> Self {
        let pointers = strings.iter().map(|text| text.as_ptr()).chain([null()]).collect();
        Self { _strings: strings, pointers }
    }
}

/// These variables, with our libraries first in both lists.
fn with_our_libraries<'a>(variables: impl Iterator<Item = &'a CStr> + Clone) -> Option<OwnedList> {
    let Libraries { folder, preload } = Libraries::at(&library_folder()?);
    let lists = [(SEARCH_PATH, folder.into_os_string()), (PRELOADS, preload)];
    let is_kept = |variable: &&CStr| lists.iter().all(|(name, _)| value_in(variable, name).is_none());
    let mut amended: Vec<CString> = variables.clone().filter(is_kept).map(CString::from).collect();
    for (name, ours) in &lists {
        let mut variable = OsString::from(format!("{name}="));
        variable.push(put_first(ours, variables.clone().find_map(|it| value_in(it, name)).unwrap_or_default()));
        amended.push(CString::new(variable.into_vec()).ok()?);
    }
    Some(OwnedList::new(amended))
}

/// The place of Hydra's proxy in a command that starts it on another host, unless we are before it already.
fn place_of_proxy<'a>(arguments: impl Iterator<Item = &'a CStr> + Clone) -> Option<usize> {
    // For `ssh` the path is in quotes.
    let is_proxy = |word: &CStr| [&b"pmi_proxy"[..], b"pmi_proxy\""].iter().any(|end| word.to_bytes().ends_with(end));
    let is_ours = |word| value_in(word, AUDITORS).is_some_and(|path| path.as_bytes().ends_with(PRELOAD.as_bytes()));
    let mut pairs = arguments.clone().zip(arguments.clone().skip(1));
    let place = pairs.position(|(word, next)| next == PROXY_OPTION && is_proxy(word))?;
    (place > 0 && !arguments.take(place).any(is_ours)).then_some(place)
}

/// These arguments, with the words that bring in our libraries at `place`.
fn with_auditor<'a>(
    arguments: impl Iterator<Item = &'a CStr>,
    place: usize,
    variables: impl Iterator<Item = &'a CStr> + Clone,
) -> Option<OwnedList> {
    let settings = launch::assignments(&library_folder()?, |name| variables.clone().find_map(|it| value_in(it, name)))?;
    let words: Result<Vec<CString>, _> = [ENV_PROGRAM.into()].into_iter().chain(settings).map(CString::new).collect();
    let mut amended: Vec<CString> = arguments.map(CString::from).collect();
    amended.splice(place..place, words.ok()?);
    Some(OwnedList::new(amended))
}

/// Calls `start` with the arguments and the environment that this program is to get. For a bystander it allocates nothing.
///
/// # Safety
/// `program` is null or a C string, and the lists are as for [`strings`].
unsafe fn amended(
    program: *const c_char,
    arguments: List,
    variables: List,
    start: impl FnOnce(List, List) -> Option<c_int>,
) -> Option<c_int> {
    // SAFETY: the caller's promise.
    let program = unsafe { program.as_ref().map_or(c"", |text| CStr::from_ptr(text)) };
    // SAFETY: the caller's promise.
    let (words, all) = unsafe { (strings(arguments), strings(variables)) };
    let has = |name: &str| all.clone().any(|variable| value_in(variable, name).is_some_and(|value| !value.is_empty()));
    if !has(dat_api::settings::DAT_RUN.name) {
        return start(arguments, variables);
    }
    let file = program.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let is_for_mpi = RANK_VARIABLES.into_iter().any(has) || STARTERS.iter().any(|starter| starter.as_bytes() == file);
    let new_variables = if is_for_mpi { unless_it_panics(|| with_our_libraries(all.clone())) } else { None };
    let new_arguments = unless_it_panics(|| with_auditor(words.clone(), place_of_proxy(words.clone())?, all.clone()));
    let or = |new: &Option<OwnedList>, old| new.as_ref().map_or(old, |new| new.pointers.as_ptr());
    start(or(&new_arguments, arguments), or(&new_variables, variables))
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: *const c_char, arguments: List, variables: List) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { amended(path, arguments, variables, |words, all| Some(EXECVE.get()?(path, words, all))) }.unwrap_or(-1)
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(file: *const c_char, arguments: List, variables: List) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { amended(file, arguments, variables, |words, all| Some(EXECVPE.get()?(file, words, all))) }.unwrap_or(-1)
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, arguments: List) -> c_int {
    // SAFETY: the caller's promise, which covers the environment too.
    unsafe { execve(path, arguments, environ) }
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: *const c_char, arguments: List) -> c_int {
    // SAFETY: the caller's promise, which covers the environment too.
    unsafe { execvpe(file, arguments, environ) }
}

macro_rules! spawn {
    ($name:ident, $next:ident) => {
        /// # Safety
        /// As for the C library's.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            child: *mut libc::pid_t,
            program: *const c_char,
            actions: *const c_void,
            attributes: *const c_void,
            arguments: List,
            variables: List,
        ) -> c_int {
            let start = |arguments, variables| {
                // SAFETY: the caller's promise.
                Some(unsafe { $next.get()?(child, program, actions, attributes, arguments, variables) })
            };
            // SAFETY: the caller's promise.
            unsafe { amended(program, arguments, variables, start) }.unwrap_or(libc::ENOSYS)
        }
    };
}
spawn!(posix_spawn, SPAWN);
spawn!(posix_spawnp, SPAWNP);

/// The loader calls this in a program that has this library in `LD_AUDIT`, before anything of that program has run. It
/// starts the program again, with the library in `LD_PRELOAD` instead.
///
/// Starters can only set a variable on another host, and not add to it. `LD_PRELOAD` may hold something of the user's
/// there. And unlike a wrapper program, an auditor that a host lacks does not keep the job from starting.
#[unsafe(no_mangle)]
extern "C" fn la_version(_version: c_uint) -> c_uint {
    unless_it_panics(|| {
        // SAFETY: the program has no other thread yet.
        let variables = unsafe { strings(environ) }.filter(|variable| value_in(variable, AUDITORS).is_none());
        let variables = with_our_libraries(variables)?;
        let c_string = |text: OsString| CString::new(text.into_vec()).ok();
        let arguments = OwnedList::new(std::env::args_os().map(c_string).collect::<Option<_>>()?);
        let program = c_string(std::env::current_exe().ok()?.into())?;
        // SAFETY: the path is a C string, and both lists end with null.
        Some(unsafe { EXECVE.get()?(program.as_ptr(), arguments.pointers.as_ptr(), variables.pointers.as_ptr()) })
    });
    // The loader then drops the auditor, and the program runs as it is.
    0
}
