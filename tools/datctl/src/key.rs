//! `key`: the user's key for the software provider.

use anyhow::{Result, anyhow};
use std::io::{self, Write};

pub fn print() -> Result<bool> {
    let key = dat_api::key_file::read().map_err(|missing| anyhow!(missing.cause))?;
    writeln!(io::stdout(), "{key}")?;
    Ok(true)
}
