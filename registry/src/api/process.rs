//! What happens as the library is loaded, at a fork and at the exit.

use super::adapters::OPEN;
use super::extension::QUERIES;
use crate::base::{entries, handles};
use crate::loading::{providers, report};

extern "C" fn in_child_of_fork() {
    handles::forget_adapters();
    OPEN.abandon();
    QUERIES.abandon();
    entries::after_fork();
    providers::after_fork();
    report::after_fork();
}

extern "C" fn at_load() {
    dat_api::trace::configure_registry();
    dapl_os::in_child_of_fork(in_child_of_fork);
}

dapl_os::at_load_and_exit!(at_load, report::at_exit);
