//! The launcher's settings as a batch file for cmd. It keeps what the user has set by then.

use super::{Change, FABRICS};
use anyhow::{Context, Result};
use dat_api::settings::SOFT_KEY;
use dat_conf::intel::{self, LAUNCHER_FABRICS};
use std::ffi::OsStr;
use std::io::Write;

pub const USUAL: &str = "cmd";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// A batch file, for `call`
    #[default]
    #[value(alias = "bat")]
    Cmd,
}

/// Between quotes. cmd reads a file in the console's code page, and may expand what stands between two `!`.
fn text(value: &OsStr) -> Result<String> {
    let is_plain = |text: &&str| text.chars().all(|it| (' '..='~').contains(&it) && !"\"!".contains(it));
    let plain = value.to_str().filter(is_plain);
    let plain = plain.with_context(|| format!("a batch file cannot hold {value:?}; use --json, or run the command"))?;
    Ok(plain.replace('%', "%%"))
}

fn line(change: &Change) -> Result<String> {
    let (fabrics, key) = (intel::FABRICS, SOFT_KEY.name);
    Ok(match change {
        Change::Prepend(name, item) => format!("set \"{name}={};%{name}%\"", text(item)?),
        Change::Set(name, value) => format!("set \"{name}={}\"", text(value)?),
        Change::Suggest(name, value) => format!("if not defined {name} set \"{name}={value}\""),
        Change::Unset(name) => format!("set \"{name}=\""),
        // By name, since its folder is first on PATH by now, and `for` would parse a path again.
        Change::AskForKey(datctl) => {
            let program = text(std::path::Path::new(datctl).file_name().unwrap_or_default())?;
            format!("if not defined {key} for /f \"delims=\" %%k in ('{program} key') do @set \"{key}=%%k\"")
        }
        Change::ChooseFabrics => format!(
            "if not defined {fabrics} set \"{LAUNCHER_FABRICS}={FABRICS}\"\r\n\
             @if not defined {fabrics} set \"{fabrics}={FABRICS}\""
        ),
    })
}

pub fn print(Format::Cmd: Format, changes: &[Change]) -> Result<()> {
    let lines = changes.iter().map(|change| Ok(format!("@{}\r\n", line(change)?))).collect::<Result<String>>()?;
    Ok(write!(std::io::stdout(), "{lines}")?)
}
