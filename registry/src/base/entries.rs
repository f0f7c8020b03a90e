//! The entries, which are read on first use.

use super::global::Global;
use dat_api::trace::registry::{ERROR, LOADING};
use dat_api::{settings, trace};
use dat_conf::Conf;
use std::fmt::Arguments;
use std::sync::Arc;

/// The most lines of one kind that a process prints.
pub const MAX_LINES: usize = 12;

static CONF: Global<Option<Arc<Conf>>> = Global::new();

pub fn conf() -> Arc<Conf> {
    trace::configure_registry();
    let load = || {
        let conf = Conf::load();
        tell_problems(&conf);
        Arc::new(conf)
    };
    let mut conf = CONF.lock();
    conf.take_if(|conf| conf.is_provisional);
    conf.get_or_insert_with(load).clone()
}

pub fn after_fork() {
    if CONF.is_held() {
        CONF.abandon();
    }
}

/// Prints something that the user must see. Intel MPI sets `DAT_DBG_DEST=0` by itself, so that does not silence it.
pub fn tell(text: Arguments) {
    match settings::DAT_DBG_DEST.value() {
        _ if !trace::enabled(ERROR) => {}
        0 => trace::print_to_standard_error(text),
        _ => trace::print(text),
    }
}

fn tell_problems(conf: &Conf) {
    let Some(path) = conf.path.as_ref().map(|path| path.display()) else {
        return trace!(LOADING, "DAT registry: there is no dat.conf; this node has {} entries", conf.entries.len());
    };
    trace!(LOADING, "DAT registry: {path} has {} entries", conf.entries.len());
    if let Some(error) = &conf.unreadable {
        tell(format_args!("DAT: cannot read {path}: {error}"));
    }
    for bad in conf.bad_lines.iter().take(MAX_LINES) {
        tell(format_args!("{path}:{}: {}; the line is skipped", bad.line, bad.cause));
    }
    if conf.bad_lines.len() > MAX_LINES {
        tell(format_args!(
            "{path}: {} more lines are skipped; `datctl doctor` lists them",
            conf.bad_lines.len() - MAX_LINES
        ));
    }
}
