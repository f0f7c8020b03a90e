//! The user's key for the software provider, which a file in the home folder keeps.

use anyhow::{Context, Result, bail};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

const FILE: &str = ".config/udapl/key";

/// Ranks may do this at the same moment, so the file appears whole, and the first one stands.
fn make(path: &Path) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let [high, low] = [dapl_os::random()?, dapl_os::random()?].map(u128::from_ne_bytes);
    writeln!(file, "{high:032x}{low:032x}")?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// It is made on first use. Where it cannot be, jobs still run, and one line says that they have none.
pub fn get() -> Result<Option<String>> {
    let path = std::env::home_dir().unwrap_or("/".into()).join(FILE);
    if !path.exists()
        && let Err(error) = make(&path)
    {
        eprintln!(
            "datctl: soft has no key, since {path:?} cannot be made: {error}; set DAPL_SOFT_KEY, to nothing for none"
        );
        return Ok(None);
    }
    let cannot_read = || format!("cannot read the key for DAPL_SOFT_KEY from {path:?}");
    // On Windows the profile's folder keeps others out.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().with_context(cannot_read)?) & 0o077 != 0 {
        bail!("others may use {path:?}, the key for DAPL_SOFT_KEY; remove it to get a new one, or `chmod 600` it");
    }
    match std::fs::read_to_string(&path).with_context(cannot_read)?.trim_start_matches('\u{feff}').trim() {
        "" => bail!("{path:?}, the key for DAPL_SOFT_KEY, is empty; remove it to get a new one"),
        key => Ok(Some(key.into())),
    }
}

pub fn print() -> Result<bool> {
    get()?.map_or(Ok(false), |key| Ok(writeln!(io::stdout(), "{key}").map(|()| true)?))
}
