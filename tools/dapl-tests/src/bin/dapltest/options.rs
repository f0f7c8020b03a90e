use crate::features::Feature;
use clap::error::ErrorKind;
use clap::{ArgAction, CommandFactory, Parser, ValueEnum};
use dapl_tests::{MAX_BYTES, Result, up_to};
use dat_api::*;

#[derive(Clone, Copy, PartialEq, Debug, ValueEnum)]
pub enum Kind {
    /// Serve clients until one asks it to quit
    #[value(name = "S")]
    Server,
    /// Repeat a list of transfers: {client|server} {SR|RR|RW} [BYTES [SEGMENTS]] [-f] ...
    #[value(name = "T")]
    Transaction,
    /// Time one transfer: {RR|RW} [BYTES [SEGMENTS]]
    #[value(name = "P")]
    Performance,
    /// Make objects until the provider refuses: [limit_{ia,pz,cno,evd,ep,rsp,psp,lmr,rpost,size_lmr}]...
    #[value(name = "L")]
    Limits,
    /// Check the feature named by -f: [caseN]...
    #[value(name = "F")]
    Features,
    /// Ask the server to quit once its tests have ended
    #[value(name = "Q")]
    Quit,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "UPPER")]
pub enum Service {
    /// Best effort
    Be,
    /// High throughput
    Ht,
    /// Low latency
    Ll,
    /// Economy
    Ec,
    /// Premium
    Pm,
}

/// Exercises and times a DAT provider. `dapltest -f FILE` reads the arguments from a file.
#[derive(Parser)]
#[command(name = "dapltest", args_override_self = true)]
pub struct Options {
    /// The test
    #[arg(short = 'T', default_value = "S", ignore_case = true)]
    pub kind: Kind,
    /// The entry of dat.conf [default: the first that opens]
    #[arg(short = 'D')]
    pub entry: Option<String>,
    /// The server's host
    #[arg(short = 's', value_name = "HOST")]
    pub server: Option<String>,
    /// The server's TCP port
    #[arg(short = 'n', default_value_t = 62000)]
    pub port: u16,
    /// Say more
    #[arg(short = 'd', action = ArgAction::Count)]
    pub debug: u8,
    /// The quality of service to ask for
    #[arg(short = 'R', default_value = "BE", ignore_case = true)]
    service: Service,
    /// Repetitions (T, P, F)
    #[arg(short = 'i', default_value_t = 1000, value_parser = up_to(u32::MAX.into()))]
    pub iterations: usize,
    /// Threads (T, F)
    #[arg(short = 't', default_value_t = 1, value_parser = up_to(256))]
    pub threads: usize,
    /// Endpoints for each thread (T), or adapters to spread the objects over (L)
    #[arg(short = 'w', default_value_t = 1, value_parser = up_to(1024))]
    pub width: usize,
    /// Check every byte (T)
    #[arg(short = 'V')]
    pub validate: bool,
    /// Poll for completions (T)
    #[arg(short = 'P')]
    pub poll: bool,
    /// Wait for completions on a CNO (T)
    #[arg(short = 'Q')]
    pub cno: bool,
    /// Connect through reserved service points (T)
    #[arg(short = 'r')]
    pub reserved: bool,
    /// b to block or p to poll (P); the most objects to make, 1000 unless given (L)
    #[arg(short = 'm', value_name = "b|p|COUNT")]
    pub mode: Option<String>,
    /// Transfers under way at once; 0 is the default (P)
    #[arg(short = 'p', default_value_t = 0)]
    pub pipeline: usize,
    /// The feature to check (F)
    #[arg(short = 'f', required_if_eq("kind", "F"))]
    pub feature: Option<Feature>,
    /// Has no effect (F)
    #[arg(short = 'v', value_name = "COUNT")]
    unused: Option<u32>,
    /// What the test does: see -T. These come after every option
    #[arg(trailing_var_arg = true)]
    pub words: Vec<String>,
    #[arg(skip)]
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Transfer {
    Send,
    Read,
    Write,
}

/// One transfer of a transaction or performance test.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Step {
    pub by_server: bool,
    pub transfer: Transfer,
    pub segment_bytes: usize,
    pub segments: usize,
    /// Its completion is collected after the next receive's.
    pub reaped_late: bool,
}

impl Step {
    pub fn bytes(&self) -> usize {
        self.segment_bytes * self.segments
    }
}

/// The program's arguments, or those in the file that they name.
pub fn command_line() -> Result<Vec<String>> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [program, flag, path] if flag == "-f" => {
            let script = std::fs::read_to_string(path).map_err(|cause| format!("cannot read {path}: {cause}"))?;
            let words = script.lines().flat_map(|line| line.split('#').next().unwrap_or("").split_whitespace());
            Ok([program.as_str()].into_iter().chain(words).map(String::from).collect())
        }
        arguments => Ok(arguments.to_vec()),
    }
}

impl Options {
    pub fn from_words(arguments: &[String]) -> std::result::Result<Self, clap::Error> {
        let mut options = Self::try_parse_from(arguments)?;
        options.steps = options.read_steps().map_err(|cause| Self::command().error(ErrorKind::InvalidValue, cause))?;
        Ok(options)
    }

    pub fn qos(&self) -> DAT_QOS {
        match self.service {
            Service::Be => DAT_QOS_BEST_EFFORT,
            Service::Ht => DAT_QOS_HIGH_THROUGHPUT,
            Service::Ll => DAT_QOS_LOW_LATENCY,
            Service::Ec => DAT_QOS_ECONOMY,
            Service::Pm => DAT_QOS_PREMIUM,
        }
    }

    fn read_steps(&self) -> Result<Vec<Step>> {
        let words = self.words.iter().map(String::as_str);
        match self.kind {
            Kind::Transaction => {
                let steps = parse_steps(words)?;
                let sends =
                    |by_server| steps.iter().any(|step| step.transfer == Transfer::Send && step.by_server == by_server);
                if steps.is_empty() || !(self.validate || sends(true) && sends(false)) {
                    return Err("a transaction needs a `client SR` and a `server SR`, or any transfer and -V".into());
                }
                Ok(steps)
            }
            Kind::Performance if !matches!(self.mode.as_deref(), None | Some("b" | "p")) => Err("-m is b or p".into()),
            Kind::Performance => match parse_steps(["client"].into_iter().chain(words))?[..] {
                [step] if step.transfer != Transfer::Send => Ok(vec![step]),
                _ => Err("a performance test takes one RR or RW".into()),
            },
            _ => Ok(Vec::new()),
        }
    }
}

fn parse_steps<'a>(words: impl Iterator<Item = &'a str>) -> Result<Vec<Step>> {
    let mut words = words.peekable();
    let mut steps = Vec::new();
    while let Some(who) = words.next() {
        if !matches!(who, "client" | "server") {
            return Err(format!("a transfer starts with client or server, not {who:?}").into());
        }
        let transfer = match words.next() {
            Some("SR") => Transfer::Send,
            Some("RR") => Transfer::Read,
            Some("RW") => Transfer::Write,
            other => return Err(format!("a transfer is SR, RR or RW, not {:?}", other.unwrap_or("")).into()),
        };
        let mut number = |default| words.next_if(|word| word.parse::<u32>().is_ok()).map_or(Ok(default), str::parse);
        let (segment_bytes, segments): (usize, usize) = (number(4096)?, number(1)?);
        if segments == 0 || segment_bytes * segments > MAX_BYTES as usize {
            return Err(format!("a transfer has at least one segment and at most {MAX_BYTES} bytes").into());
        }
        let reaped_late = words.next_if_eq(&"-f").is_some();
        if reaped_late && transfer != Transfer::Send {
            return Err("only SR takes -f".into());
        }
        steps.push(Step { by_server: who == "server", transfer, segment_bytes, segments, reaped_late });
    }
    Ok(steps)
}

#[test]
fn transfers_are_read_or_refused() {
    let parse = |line: &str| Options::from_words(&line.split(' ').map(String::from).collect::<Vec<_>>());
    let steps = parse("dapltest -T T -s a client SR 10 2 -f server SR -f server RW 7").unwrap().steps;
    let summary: Vec<_> = steps.iter().map(|step| (step.by_server, step.bytes(), step.reaped_late)).collect();
    assert_eq!(summary, [(false, 20, true), (true, 4096, true), (true, 7, false)]);
    for bad in ["T client SR", "T -V client RW -f", "T -V client SR 1 0", "T -V peer SR", "P SR", "P -m x RW", "F"] {
        assert!(parse(&format!("dapltest -T {bad}")).is_err(), "{bad}");
    }
}
