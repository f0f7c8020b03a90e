//! Under `mpiexec`, which has started a rank on each node. They find the first through its key-value store (PMI 1),
//! and leave that at once, since it ends a job in which a rank dies.

use super::{agent, node::Node, system};
use anyhow::{Context, Result, ensure};
use dat_conf::pmi::Store;
use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

pub struct Launcher(system::Starter);

/// What a rank says first: this many random bytes that the first rank chose, and its own number.
const TOKEN: usize = 16;

/// Its reader has a copy of the stream, so closing alone would not end it.
struct Orders(TcpStream);

impl Write for Orders {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Drop for Orders {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

impl Launcher {
    pub fn find() -> Result<Option<Self>> {
        Ok(system::find_starter()?.map(Self))
    }

    /// Gives ours, and returns those of so many ranks.
    fn exchange(self, ours: &[u8], wanted: usize) -> Result<Vec<Vec<u8>>> {
        let Self(mut pmi) = self;
        pmi.put(&format!("check{}", pmi.rank), &hex::encode(ours))?;
        pmi.barrier()?;
        let get = |rank| {
            let value =
                pmi.get(&format!("check{rank}"))?.with_context(|| format!("rank {rank} is not `datctl check`"))?;
            Ok(hex::decode(value)?)
        };
        let values = (0..wanted).map(get).collect();
        pmi.finalize()?;
        values
    }

    /// The first rank gets the nodes. The others serve it, and get `None`.
    pub fn gather(self, most: usize, patience: Duration) -> Result<Option<Vec<Node>>> {
        let rank = self.0.rank as usize;
        let size = self.0.size as usize;
        let host = dapl_os::host_name();
        if rank != 0 {
            let first = self.exchange(host.as_bytes(), 1)?.remove(0);
            let (token, rest) = first.split_first_chunk::<TOKEN>().context("the first rank is not `datctl check`")?;
            let (port, first) = rest.split_first_chunk().context("the first rank is not `datctl check`")?;
            let first = if first == host.as_bytes() { "127.0.0.1".into() } else { String::from_utf8_lossy(first) };
            // The first rank reports it, and a failure here would end the job.
            let Ok(mut stream) =
                crate::ping::reach(&first, u16::from_be_bytes(*port)).inspect_err(|it| remark!("datctl: {it:#}"))
            else {
                return Ok(None);
            };
            stream.write_all(&[&token[..], &(rank as u64).to_be_bytes()].concat())?;
            let _dismissed = agent::serve(BufReader::new(stream.try_clone()?), stream);
            return Ok(None);
        }
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        let token = dapl_os::random::<TOKEN>()?;
        let ours = [&token[..], &listener.local_addr()?.port().to_be_bytes(), host.as_bytes()].concat();
        let mut hosts: Vec<_> =
            self.exchange(&ours, size)?.iter().map(|it| String::from_utf8_lossy(it).into_owned()).collect();
        hosts[0] = host;
        // One rank stands for each node, unless there is only one node.
        let first_ranks: BTreeMap<_, _> = hosts.iter().enumerate().rev().map(|(rank, host)| (host, rank)).collect();
        let name = |(rank, host): (usize, &String)| match first_ranks.len() {
            1 if size > 1 => Some((rank, format!("{host}/{rank}"))),
            _ => (first_ranks[host] == rank).then(|| (rank, host.clone())),
        };
        let names: BTreeMap<_, _> = hosts.iter().enumerate().filter_map(name).collect();
        ensure!(names.len() <= most, "the job has {} nodes, and the limit is {most}", names.len());

        let mut streams = admit(&listener, token, size - 1, |rank| names.contains_key(&rank), patience)?;
        let node = |(rank, name): (&usize, &String)| match streams.remove(rank) {
            _ if *rank == 0 => {
                let mut command = std::process::Command::new(std::env::current_exe()?);
                command.arg("check-agent");
                Node::launch(name.clone(), command, patience)
            }
            Some(stream) => Node::new(name.clone(), stream.try_clone()?, Orders(stream), patience),
            None => Node::absent(name.clone(), &format!("it did not call {} over TCP", hosts[0])),
        };
        Ok(Some(names.iter().map(node).collect::<Result<_, _>>()?))
    }
}

/// The ranks that call in time and are wanted.
fn admit(
    listener: &TcpListener,
    token: [u8; TOKEN],
    mut missing: usize,
    is_wanted: impl Fn(usize) -> bool,
    patience: Duration,
) -> Result<BTreeMap<usize, TcpStream>> {
    let began = Instant::now();
    let mut streams = BTreeMap::new();
    listener.set_nonblocking(true)?;
    while missing > 0 && began.elapsed() < patience {
        let Ok((mut stream, _)) = listener.accept() else {
            std::thread::sleep(Duration::from_millis(5));
            continue;
        };
        let (mut given, mut rank) = ([0; TOKEN], [0; 8]);
        // On Windows it would be as its listener is.
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(Duration::from_secs(2)))?;
        if stream.read_exact(&mut given).and_then(|()| stream.read_exact(&mut rank)).is_ok() && given == token {
            let rank = u64::from_be_bytes(rank) as usize;
            stream.set_read_timeout(None)?;
            streams.extend(is_wanted(rank).then_some((rank, stream)));
            missing -= 1;
        }
    }
    Ok(streams)
}
