//! Any text as an entry's parameters, for each provider. A refusal names a cause.
#![no_main]

use std::sync::LazyLock;

use dapl_core::connector::Provider;
use dat_conf::node::Node;
use dat_conf::{Entry, parse};

static NODE: LazyLock<Node> = LazyLock::new(Node::inspect);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let failures = [dapl_soft::Soft::open(text, true).err(), dapl_verbs::Scm::open(text, true).err()];
    assert!(failures.iter().flatten().all(|failure| !failure.cause.is_empty()));
    // An open on cma may ask a name server, so its words are read as the registry reads them.
    for library in ["libdaplofa.so.2", "libdaploucm.so.2", "libdaplsoft.so.2"] {
        let line = format!("a u2.0 nonthreadsafe default {library} dapl.2.0 \"\" \"\"");
        let entry = Entry { params: text.into(), ..parse(line.as_bytes()).0.remove(0) };
        let _ = (entry.hardware(&NODE), entry.is_absent(&NODE));
    }
});
