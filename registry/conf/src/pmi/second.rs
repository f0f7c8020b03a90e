//! The wire protocol of PMI 2, which `srun --mpi=pmi2` speaks. Six characters before each message give its length.

use std::fs::File;
use std::io::{self, Read, Write};

use super::store::{Store, copy_of_socket, field};

pub struct Pmi2 {
    socket: File,
    job: String,
}

impl Pmi2 {
    /// The MPI, or its PMI library, has greeted the starter on this descriptor, and awaits no answer.
    pub fn resume(descriptor: u32) -> io::Result<Self> {
        let mut pmi = Self { socket: copy_of_socket(descriptor)?, job: String::new() };
        pmi.job = field(&pmi.exchange("job-getid")?, "jobid").unwrap_or_default().into();
        Ok(pmi)
    }

    fn read(&mut self, length: usize) -> io::Result<String> {
        let mut bytes = vec![0; length];
        self.socket.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn exchange(&mut self, command: &str) -> io::Result<String> {
        let message = format!("cmd={command};");
        self.socket.write_all(format!("{:<6}{message}", message.len()).as_bytes())?;
        let length = self.read(6)?.trim().parse().map_err(io::Error::other)?;
        let answer = self.read(length)?;
        if field(&answer, "rc") != Some("0") {
            return Err(io::Error::other(format!("the launcher answered {answer:?} to {command:?}")));
        }
        Ok(answer)
    }
}

impl Store for Pmi2 {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        self.exchange(&format!("kvs-put;key={key};value={value}")).map(drop)
    }

    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        let answer = self.exchange(&format!("kvs-get;jobid={};srcid=-1;key={key}", self.job))?;
        Ok(field(&answer, "value").map(String::from))
    }

    fn barrier(&mut self) -> io::Result<()> {
        self.exchange("kvs-fence").map(drop)
    }
}
