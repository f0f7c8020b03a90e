//! Whether an adapter's address has a token, and who checks it.
//!
//! soft's handshake proves the token. Those of scm, ucm and cma are OFED's, so there a caller puts the token before its
//! private data. That keeps strays out, but not someone who reads the wire; on RDMA nothing does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dat_api::{settings, status, trace};

use crate::seams::Address;
use crate::seams::connector::{Connector, OpenFailure, Proof};
use crate::seams::token::{Audience, Form, Token};
use crate::seams::transport::Transport;

pub(crate) struct Gate {
    /// What consumers are given.
    pub address: Address,
    form: Form,
    /// What each request's private data must start with.
    password: Option<Token>,
    /// A scan must not fill a job's output.
    has_warned: AtomicBool,
}

/// What an address says of the adapter that is called at it.
pub(crate) struct Callee<'a> {
    /// As its connector made it.
    pub address: Address,
    pub token: Option<Token>,
    pub provider: Option<&'a str>,
}

/// Outside the launcher a rank's peers may run OFED, which knows no token.
fn wants_password() -> bool {
    match Audience::chosen() {
        Some(audience) => audience == Audience::Job,
        None => settings::DAT_RUN.text().is_some() && status::is_mpi_rank(),
    }
}

impl Gate {
    pub fn new<T: Transport>(connector: &mut dyn Connector<T>, provider: &str) -> Result<Self, OpenFailure> {
        let info = connector.info();
        let form = info.address_form();
        let draw = || dapl_os::random().map(Token).map_err(|error| OpenFailure::shortage("draw a token", error));
        let address = match info.proof {
            Proof::OfToken => info.address.with_token(draw()?, form, provider),
            Proof::Unsupported if wants_password() => info.address.with_token(draw()?, form, provider),
            Proof::Waived => info.address.with_token(Token::OPEN, form, provider),
            Proof::Unsupported | Proof::Other => info.address.labelled(provider),
        };
        let token = address.token(form);
        if let (Proof::OfToken, Some(token)) = (info.proof, token) {
            connector.set_token(token);
        }
        let password = token.filter(|_| info.proof == Proof::Unsupported);
        Ok(Self { address, form, password, has_warned: false.into() })
    }

    /// Only an adapter that has a token looks for one. A client that builds an address from a host's name may leave
    /// anything in the spare bytes.
    pub fn read<'a>(&self, address: &'a Address) -> Callee<'a> {
        if self.address.token(self.form).is_none() {
            return Callee { address: *address, token: None, provider: address.label() };
        }
        Callee {
            address: address.without_token(self.form),
            token: address.token(self.form),
            provider: address.provider(),
        }
    }

    /// How much of a request's private data is not the consumer's.
    pub fn password_length(&self) -> usize {
        self.password.map_or(0, |password| password.0.len())
    }

    /// The consumer's part of a request's private data, unless the request is a stray one.
    pub fn admit<'a>(&self, peer: &Address, private_data: &'a [u8]) -> Option<&'a [u8]> {
        let Some(password) = self.password else { return Some(private_data) };
        let rest = private_data.strip_prefix(&password.0);
        if rest.is_none() {
            trace!(
                if self.has_warned.swap(true, Relaxed) { trace::CM_WARN } else { trace::WARN },
                "refusing {peer}, which is not of this job: it lacks the token in our address. If it is a rank on OFED, \
                 set DAPL_ADMIT=user"
            );
        }
        rest
    }
}
