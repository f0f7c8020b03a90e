//! Whether an entry moves data. `datctl` tries it in a child process, so that a driver's crash or hang is only a finding.

use std::path::Path;
use std::process::{Command, Stdio};

use dat_api::settings::DAT_RUN;

use super::offers::Test;
use super::situation::Situation;
use crate::entry::Entry;

/// The hidden command of `datctl`, and all that it prints for an entry that works.
pub const COMMAND: &str = "try-entry";
pub const WORKS: &str = "works";

/// The launcher's own `datctl`, with one of its commands for an entry.
pub(super) fn datctl(situation: &Situation, action: &str, entry: &Entry) -> Option<Command> {
    let path = situation.variables.text(DAT_RUN.name).map(Path::new);
    let mut command = Command::new(path.filter(|path| path.is_absolute() && !dapl_os::is_privileged())?);
    // The program's own preloads, such as a profiler, are not meant for it.
    command.args([action, "--", &entry.to_string()]).env_remove("LD_PRELOAD");
    Some(command)
}

/// An entry that cannot be tried gets the benefit of the doubt.
pub fn passes(situation: &Situation, entry: &Entry, test: Test) -> bool {
    let Some(mut command) = datctl(situation, COMMAND, entry).filter(|_| test == Test::MovesData) else { return true };
    let Ok(mut child) = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn() else {
        return true;
    };
    let answer = child.stdout.take().map(std::io::read_to_string);
    // This fails if the program reaps all of its children, so the answer is not in the exit status.
    let _ = child.wait();
    answer.is_some_and(|answer| answer.is_ok_and(|text| text == WORKS))
}
