//! A server that runs whatever its clients ask, and tests of limits and features that need no server.

mod features;
mod limits;
mod options;
mod performance;
mod session;
mod transaction;

use dapl_tests::*;
use dat_api::DAT_EVD_CR_FLAG;
use options::{Kind, Options};
use session::Session;
use std::process::ExitCode;

const PROGRAM: &str = "dapltest";

/// Each test is one function that both ends run.
fn run_with_peer(mut session: Session, options: &Options) -> Result {
    match options.kind {
        Kind::Transaction => transaction::run(&mut session, options),
        Kind::Performance => performance::run(&mut session, options),
        Kind::Features => features::connections(&mut session, options),
        _ => session.connect_and_part(),
    }
}

fn serve(entry: &str, port: u16) -> Result {
    let adapter = open(entry)?;
    let door = Door::open(port)?;
    let strangers = adapter.evd(8, DAT_EVD_CR_FLAG)?;
    // Only to tell OFED's clients why they cannot be served, so the server runs without it if need be.
    let _listener = adapter.listen(Some(port.into()), &strangers);
    println!("Dapltest: Service Point Ready - {entry}");
    let admit = || -> Result<_> {
        let (channel, arguments) = door.admit(PROGRAM, &adapter, &strangers)?;
        Ok((Session::new(channel, &adapter, true)?, Options::from_words(&arguments)?))
    };
    let last = std::thread::scope(|scope| {
        loop {
            match admit() {
                Ok((session, options)) if options.kind == Kind::Quit => break (session, options),
                Ok((session, options)) => drop(scope.spawn(move || match run_with_peer(session, &options) {
                    Ok(()) => println!("Server: {:?} Test Finished for this client", options.kind),
                    Err(cause) => eprintln!("{PROGRAM}: a client's test FAILED: {cause}"),
                })),
                Err(cause) => eprintln!("{PROGRAM}: {cause}"),
            }
        }
    });
    run_with_peer(last.0, &last.1)?;
    println!("DT_cs_Server ({entry}):  Exiting.");
    Ok(())
}

fn call_server(entry: &str, options: &Options, arguments: &[String]) -> Result {
    let host = options.server.as_deref().ok_or("this test needs a server: name it with -s")?;
    let adapter = open(entry)?;
    println!("Server Name: {host}");
    let channel = Channel::dial(host, options.port, PROGRAM, &adapter, arguments)?;
    let session = Session::new(channel, &adapter, false)?;
    println!("Server Net Address: {}", session.peer);
    println!("DT_cs_Client: Starting Test ...");
    run_with_peer(session, options)?;
    println!("DT_cs_Client: ========== End of Work -- Client Exiting");
    Ok(())
}

fn run() -> Result {
    let arguments = options::command_line()?;
    let options = Options::from_words(&arguments).unwrap_or_else(|problem| problem.exit());
    let entry = choose_entry(options.entry.as_deref())?;
    match options.kind {
        Kind::Server => serve(&entry, options.port),
        Kind::Limits => limits::run(&entry, &options),
        Kind::Features if options.feature != Some(features::Feature::Connmgt) => features::run(&entry, &options),
        _ => call_server(&entry, &options, &arguments),
    }
}

fn main() -> ExitCode {
    // SAFETY: no other thread has started.
    unsafe { dat_client::admit_by_host_name() };
    exit_status(PROGRAM, run())
}
