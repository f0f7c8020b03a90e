//! The user's key for the software provider, which a file in the home folder keeps.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

const FILE: &str = ".config/udapl/key";
const MAX_BYTES: u64 = 4096;

fn random_text() -> io::Result<String> {
    Ok(format!("{:032x}", u128::from_ne_bytes(dapl_os::random()?)))
}

/// Processes on several hosts may do this at the same moment, so the file appears whole, and the first one stands.
fn make(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().ok_or(ErrorKind::InvalidInput)?)?;
    let draft = path.with_extension(random_text()?);
    let key = random_text()? + &random_text()? + "\n";
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(&draft)?;
    let linked =
        file.write_all(key.as_bytes()).and_then(|()| file.sync_all()).and_then(|()| fs::hard_link(&draft, path));
    drop(file);
    fs::remove_file(&draft)?;
    match linked {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// Why there is no key.
pub struct Missing {
    pub cause: String,
    /// Memory or descriptors ran out, so another try may work.
    pub is_provisional: bool,
}

fn fault(cause: String) -> Missing {
    Missing { cause, is_provisional: false }
}

/// The key, which is made on first use.
pub fn read() -> Result<String, Missing> {
    // A set-user-ID program must not take the folder from its caller.
    let home = std::env::home_dir().filter(|_| !dapl_os::is_privileged());
    let path = home.ok_or_else(|| fault("there is no home folder for the key file".into()))?.join(FILE);
    let failed = |verb: &str, error: io::Error| Missing {
        cause: format!("the key file {path:?} cannot be {verb}: {}", dapl_os::explain(&error)),
        is_provisional: dapl_os::is_shortage(&error),
    };
    if !path.exists() {
        make(&path).map_err(|error| failed("made", error))?;
    }
    let file = dapl_os::open_for_reading(&path).map_err(|error| failed("read", error))?;
    // On Windows the profile's folder keeps others out.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&file.metadata().map_err(|error| failed("read", error))?) & 0o077 != 0 {
        return Err(fault(format!(
            "others may use the key file {path:?}; remove it to get a new one, or `chmod 600` it"
        )));
    }
    let text = io::read_to_string(file.take(MAX_BYTES + 1)).map_err(|error| failed("read", error))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(fault(format!("the key file {path:?} is longer than the limit of {MAX_BYTES} bytes")));
    }
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(fault(format!("the key file {path:?} is empty; remove it to get a new one"))),
        key => Ok(key.into()),
    }
}
