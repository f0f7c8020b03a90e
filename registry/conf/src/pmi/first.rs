//! The wire protocol of PMI 1, which `mpiexec` and `srun --mpi=pmi2` speak.

use std::io::{self, Read, Write};

#[cfg(unix)]
use super::store::copy_of_socket;
use super::store::{Store, field};
use crate::variables::Variables;

/// Longer than any answer that holds a value of Hydra's 1,024 bytes.
const LONGEST_ANSWER: usize = 4096;

pub struct Pmi<S> {
    pub rank: u32,
    pub size: u32,
    socket: S,
    store: String,
}

#[cfg(unix)]
impl Pmi<std::fs::File> {
    /// It is `None` in a process that no such starter has started.
    pub fn connect(variables: &Variables) -> io::Result<Option<Self>> {
        Self::inherit(variables)?.map(Self::greet).transpose()
    }

    /// The same once the MPI has greeted the starter. Slurm takes only one greeting.
    pub(crate) fn resume(variables: &Variables) -> io::Result<Option<Self>> {
        Self::inherit(variables)?.map(Self::find_store).transpose()
    }

    fn inherit(variables: &Variables) -> io::Result<Option<Self>> {
        let numbers = ["PMI_FD", "PMI_RANK", "PMI_SIZE"].map(|name| variables.number(name));
        let [Some(descriptor), Some(rank), Some(size)] = numbers else { return Ok(None) };
        if rank >= size {
            return Err(io::Error::other("PMI_RANK is not below PMI_SIZE"));
        }
        Ok(Some(Self { rank, size, socket: copy_of_socket(descriptor)?, store: String::new() }))
    }

    /// Under `mpiexec -pmi-connect cache`, a put before the first barrier can end the job, and so can a get of no key.
    pub fn caches_all(&self) -> bool {
        let arguments = dapl_os::command_line_of_peer(&self.socket).unwrap_or_default();
        String::from_utf8_lossy(&arguments).contains("\0--pmi-connect\0cache\0")
    }
}

#[cfg(windows)]
impl Pmi<std::net::TcpStream> {
    /// Calls the starter, which takes one call for each rank. So it is not for a process that will start an MPI.
    pub fn call(variables: &Variables) -> io::Result<Option<Self>> {
        let numbers = ["PMI_ID", "PMI_RANK", "PMI_SIZE"].map(|name| variables.number(name));
        let (Some(port), [Some(id), Some(rank), Some(size)]) = (variables.text("PMI_PORT"), numbers) else {
            return Ok(None);
        };
        let mut socket = std::net::TcpStream::connect(port)?;
        socket.write_all(format!("cmd=initack pmiid={id}\n").as_bytes())?;
        // The answer is four lines, which repeat the variables.
        let mut lines = io::BufRead::lines(io::BufReader::new(&socket));
        for _ in 0..4 {
            lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        }
        Self { rank, size, socket, store: String::new() }.greet().map(Some)
    }
}

impl<S: Read + Write> Pmi<S> {
    fn greet(mut self) -> io::Result<Self> {
        self.ask("init pmi_version=1 pmi_subversion=1", "rc")?;
        self.find_store()
    }

    fn find_store(mut self) -> io::Result<Self> {
        self.store = self.ask("get_my_kvsname", "kvsname")?;
        Ok(self)
    }

    /// The starter sends nothing but the one line that answers each command.
    fn exchange(&mut self, command: &str) -> io::Result<String> {
        self.socket.write_all(format!("cmd={command}\n").as_bytes())?;
        let (mut answer, mut length) = ([0; LONGEST_ANSWER], 0);
        while !answer[..length].ends_with(b"\n") {
            match self.socket.read(&mut answer[length..]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(more) => length += more,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(String::from_utf8_lossy(&answer[..length]).into_owned())
    }

    fn ask(&mut self, command: &str, name: &str) -> io::Result<String> {
        let answer = self.exchange(command)?;
        let value = field(&answer, name).map(String::from);
        value.ok_or_else(|| io::Error::other(format!("the launcher answered {answer:?} to {command:?}")))
    }

    /// A name that is published already keeps its value.
    #[cfg(unix)]
    pub(crate) fn publish(&mut self, service: &str, value: &str) -> io::Result<()> {
        self.ask(&format!("publish_name service={service} port={value}"), "rc").map(drop)
    }

    #[cfg(unix)]
    pub(crate) fn look_up(&mut self, service: &str) -> io::Result<Option<String>> {
        let answer = self.exchange(&format!("lookup_name service={service}"))?;
        Ok(field(&answer, "port").map(String::from))
    }

    pub fn finalize(mut self) -> io::Result<()> {
        self.ask("finalize", "cmd").map(drop)
    }
}

impl<S: Read + Write + Send> Store for Pmi<S> {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        self.ask(&format!("put kvsname={} key={key} value={value}", self.store), "rc").map(drop)
    }

    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        let answer = self.exchange(&format!("get kvsname={} key={key}", self.store))?;
        Ok(field(&answer, "value").filter(|_| field(&answer, "rc") == Some("0")).map(String::from))
    }

    fn barrier(&mut self) -> io::Result<()> {
        self.ask("barrier_in", "cmd").map(drop)
    }
}
