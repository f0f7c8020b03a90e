//! The variables by which the loader brings our libraries into a process. The launcher sets them, and the preload puts
//! them back where a script has replaced them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const PRELOAD: &str = "libudapl-preload.so";
pub const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
pub const PRELOADS: &str = "LD_PRELOAD";

/// What goes first in each of the two lists.
pub struct Libraries {
    pub folder: PathBuf,
    pub preload: OsString,
}

impl Libraries {
    /// For the libraries that are in this folder.
    pub fn at(folder: &Path) -> Libraries {
        // It has links to our libraries alone, so that no other in a shared folder comes first with them.
        let own = folder.join("udapl");
        let folder = if own.join(PRELOAD).exists() { own } else { folder.to_owned() };
        let preload = if folder.as_os_str().as_bytes().contains(&b' ') {
            // The list is split at spaces too, so such a folder is left to the search.
            PRELOAD.into()
        } else if folder.join("i686").join(PRELOAD).exists() {
            // The loader of a 32-bit program then finds an empty library, and prints no error.
            folder.join("$PLATFORM").join(PRELOAD)
        } else {
            folder.join(PRELOAD)
        };
        Libraries { folder, preload: preload.into() }
    }
}

/// The list with `item` at its head, and nowhere else.
pub fn put_first(item: &OsStr, list: &OsStr) -> OsString {
    let others =
        list.as_bytes().split(|byte| *byte == b':').filter(|other| !list.is_empty() && *other != item.as_bytes());
    OsStr::from_bytes(&[item.as_bytes()].into_iter().chain(others).collect::<Vec<_>>().join(&b':')).into()
}

#[test]
fn an_item_moves_to_the_head_and_the_rest_stays_as_it_is() {
    let put = |list: &str| put_first("ours".as_ref(), list.as_ref());
    assert_eq!([put(""), put("ours"), put("a b::ours:c")], ["ours", "ours", "ours:a b::c"]);
}
