//! The launcher's settings as text for a shell or for Environment Modules. Both keep what the user has set by then.

use super::{Change, FABRICS};
use anyhow::{Context, Result};
use dat_api::settings::SOFT_KEY;
use dat_conf::intel::{self, LAUNCHER_FABRICS};
use std::ffi::OsStr;
use std::io::Write;

pub const USUAL: &str = "sh";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// For `eval` in sh, bash, ksh or zsh
    #[default]
    #[value(alias = "shell", alias = "bash")]
    Sh,
    /// A Tcl modulefile, for Environment Modules or Lmod
    #[value(alias = "module")]
    Modulefile,
}

fn text(value: &OsStr) -> Result<&str> {
    value.to_str().with_context(|| format!("{value:?} is not UTF-8, so it cannot be printed"))
}

fn for_shell(change: &Change) -> Result<String> {
    let word = |value| anyhow::Ok(shlex::try_quote(text(value)?)?);
    let (fabrics, key) = (intel::FABRICS, SOFT_KEY.name);
    Ok(match change {
        Change::Prepend(name, item) => format!("export {name}={}\"${{{name}:+:${name}}}\"", word(item)?),
        Change::Append(name, item) => format!("export {name}=\"${{{name}:+${name}:}}\"{}", word(item)?),
        Change::Set(name, value) => format!("export {name}={}", word(value)?),
        Change::Suggest(name, value) => format!("export {name}=\"${{{name}-{value}}}\""),
        Change::Unset(name) => format!("unset {name}"),
        Change::AskForKey(datctl) => format!("[ -n \"${{{key}+set}}\" ] || export {key}=\"$({} key)\"", word(datctl)?),
        Change::ChooseFabrics => {
            format!("[ -n \"${{{fabrics}-}}\" ] || export {fabrics}={FABRICS} {LAUNCHER_FABRICS}={FABRICS}")
        }
    })
}

fn for_modules(change: &Change) -> Result<String> {
    let escape = |character: char| match character {
        '\n' => "\\n".into(),
        '\r' => "\\r".into(),
        ' ' | '\t' | '\x0b' | '\x0c' | '"' | '$' | ';' | '[' | '\\' | ']' | '{' | '}' => format!("\\{character}"),
        _ => character.to_string(),
    };
    let word = |value| text(value).map(|text| text.chars().map(escape).collect::<String>());
    let (fabrics, key) = (intel::FABRICS, SOFT_KEY.name);
    Ok(match change {
        Change::Prepend(name, item) => format!("prepend-path {name} {}", word(item)?),
        Change::Append(name, item) => format!("append-path {name} {}", word(item)?),
        Change::Set(name, value) => format!("setenv {name} {}", word(value)?),
        Change::Suggest(name, value) => {
            format!(
                "if {{![info exists ::env({name})] || $::env({name}) eq {{{value}}}}} {{\n    setenv {name} {value}\n}}"
            )
        }
        Change::Unset(name) => format!("unsetenv {name}"),
        // A key that the user has set is not the file's, and so stays when the module is unloaded too.
        Change::AskForKey(datctl) => format!(
            "if {{![catch {{exec -ignorestderr {} key}} key] && (![info exists ::env({key})] || $::env({key}) eq $key)}} {{\n    \
             setenv {key} $key\n}}",
            word(datctl)?
        ),
        // The first condition holds when the module is unloaded, which must undo these lines.
        Change::ChooseFabrics => format!(
            "if {{[info exists ::env({LAUNCHER_FABRICS})] || ![info exists ::env({fabrics})]}} {{\n    \
             setenv {fabrics} {FABRICS}\n    setenv {LAUNCHER_FABRICS} {FABRICS}\n}}"
        ),
    })
}

pub fn print(format: Format, changes: &[Change]) -> Result<()> {
    let (heading, line): (_, fn(&Change) -> _) = match format {
        Format::Sh => ("", for_shell),
        Format::Modulefile => ("#%Module1.0\n", for_modules),
    };
    let lines = changes.iter().map(|change| Ok(line(change)? + "\n")).collect::<Result<String>>()?;
    Ok(write!(std::io::stdout(), "{heading}{lines}")?)
}
