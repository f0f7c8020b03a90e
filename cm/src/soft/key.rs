//! Proof that a peer knows a secret: the user's key, or the token in a rank's address.

use std::net::{IpAddr, SocketAddr};

use hmac::{Hmac, Mac};
use sha2::Sha256;

/// Drawn afresh by each side for each stream.
pub type Nonce = [u8; 32];

/// Which secret it is. The numbers are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secret {
    UserKey = 0,
    Token = 1,
}

/// It cannot be printed.
#[derive(Clone)]
pub struct Key {
    pub(super) secret: Secret,
    mac: Hmac<Sha256>,
}

/// Each side's proof is its own, so that neither can be handed back as the other.
#[derive(Clone, Copy)]
pub(super) enum Prover {
    Caller,
    Listener,
}

/// What a proof covers. With the listener's own address in it, a proof that is relayed to another listener is void.
#[derive(Clone, Copy)]
pub(super) struct Transcript {
    pub listener: SocketAddr,
    pub qualifier: u64,
    pub caller_nonce: Nonce,
    pub listener_nonce: Nonce,
}

impl Key {
    pub fn new(secret: Secret, bytes: &[u8]) -> Self {
        Self { secret, mac: Hmac::new_from_slice(bytes).expect("HMAC takes a key of any length") }
    }

    fn over(&self, prover: Prover, transcript: &Transcript) -> Hmac<Sha256> {
        let ip = match transcript.listener.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        self.mac
            .clone()
            .chain_update(b"DAPLSOFT")
            .chain_update([prover as u8])
            .chain_update(ip.octets())
            .chain_update(transcript.listener.port().to_le_bytes())
            .chain_update(transcript.qualifier.to_le_bytes())
            .chain_update(transcript.caller_nonce)
            .chain_update(transcript.listener_nonce)
    }

    pub(super) fn prove(&self, prover: Prover, transcript: &Transcript) -> Vec<u8> {
        self.over(prover, transcript).finalize().into_bytes().to_vec()
    }

    pub(super) fn accepts(&self, proof: &[u8], prover: Prover, transcript: &Transcript) -> bool {
        self.over(prover, transcript).verify_slice(proof).is_ok()
    }
}
