//! Times the making of many connections.

use clap::Parser;
use dapl_tests::*;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// Times the making of many connections. The server follows the client's options.
#[derive(Parser)]
#[command(name = "dtestcm", disable_help_flag = true, args_override_self = true)]
struct Options {
    #[command(flatten)]
    common: CommonOptions,
    /// Connections to make
    #[arg(short = 'c', default_value_t = 1000, value_parser = up_to(1 << 20))]
    connections: usize,
    /// Requests under way at once
    #[arg(short = 'b', default_value_t = 100, value_parser = up_to(1024))]
    burst: usize,
    /// Listen on as many qualifiers as -b, from -p upwards
    #[arg(short = 'm')]
    many_listeners: bool,
    /// Resolve datagram endpoints instead
    #[arg(short = 'u')]
    datagram: bool,
    /// The qualifier to listen on (server only)
    #[arg(short = 'p', default_value_t = 45248)]
    qualifier: u32,
    /// Wait for events instead of polling (this end only)
    #[arg(short = 'w')]
    wait: bool,
    /// Keep the connections this long (this end only)
    #[arg(short = 'd', value_name = "SECONDS", default_value_t = 0)]
    delay: u64,
}

fn run(own: Options) -> Result {
    let (mut pair, plan) = Pair::meet::<Options>("dtestcm", &own.common, own.qualifier.into())?;
    let count = plan.connections;
    let waiter = Waiter::polling(!own.wait);
    let qualifiers: Vec<_> = (pair.qualifier..).take(if plan.many_listeners { plan.burst } else { 1 }).collect();
    let listen = |&qualifier| pair.zone.adapter.listen(Some(qualifier), &pair.requests);
    let further = qualifiers[1..].iter().filter(|_| pair.is_server());
    let listeners = further.map(listen).collect::<dat_client::Result<Vec<_>>>()?;

    let began = Instant::now();
    let mut mesh = Mesh::new(&pair, (count, count, 1), plan.datagram, None)?;
    let creating = began.elapsed();
    pair.channel.meet()?;
    let began = Instant::now();
    mesh.join(&mut pair, &waiter, plan.burst, &qualifiers)?;
    let connecting = began.elapsed();
    println!(" ALL {count} CONNECTED on {}!", if pair.is_server() { "Server" } else { "Client" });

    std::thread::sleep(Duration::from_secs(own.delay));
    mesh.part(&mut pair, &waiter)?;
    let began = Instant::now();
    drop(mesh);
    let freeing = began.elapsed();
    drop(listeners);
    let opening = pair.open_time;
    let began = Instant::now();
    pair.close()?;
    let closing = began.elapsed();

    let each = |time| microseconds(time) / count as f64;
    println!(" DAPL Connection Test Complete.");
    println!(" open:      {:10.2} usec", microseconds(opening));
    println!(" close:     {:10.2} usec", microseconds(closing));
    println!(" EP create: {:10.2} usec avg", each(creating));
    println!(" EP free:   {:10.2} usec avg", each(freeing));
    let seconds = connecting.as_secs_f64();
    let rate = count as f64 / seconds;
    println!(" Connections: {:8.2} usec, CPS {rate:7.2} Total {seconds:.2} secs, Num={count}", each(connecting));
    println!(" TOTAL:     {:.2} sec", (opening + creating + connecting + freeing + closing).as_secs_f64());
    Ok(())
}

fn main() -> ExitCode {
    // SAFETY: no other thread has started.
    unsafe { dat_client::admit_by_host_name() };
    exit_status("dtestcm", run(Options::parse()))
}
