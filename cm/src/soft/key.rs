//! Proof that a peer knows the key.

use hmac::{Hmac, Mac};
use sha2::Sha256;

/// Drawn afresh by each side for each stream.
pub type Nonce = [u8; 32];

/// It cannot be printed.
#[derive(Clone)]
pub struct Key(Hmac<Sha256>);

/// Each side's proof is its own, so that neither can be handed back as the other.
#[derive(Clone, Copy)]
pub(super) enum Prover {
    Caller,
    Listener,
}

impl Key {
    pub fn new(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    /// The caller's nonce comes first.
    fn over(&self, prover: Prover, qualifier: u64, nonces: &[Nonce; 2]) -> Hmac<Sha256> {
        let text = [&b"DAPLSOFT"[..], &[prover as u8], &qualifier.to_le_bytes(), nonces.as_flattened()];
        text.into_iter().fold(self.0.clone(), Mac::chain_update)
    }

    pub(super) fn prove(&self, prover: Prover, qualifier: u64, nonces: &[Nonce; 2]) -> Vec<u8> {
        self.over(prover, qualifier, nonces).finalize().into_bytes().to_vec()
    }

    pub(super) fn accepts(&self, proof: &[u8], prover: Prover, qualifier: u64, nonces: &[Nonce; 2]) -> bool {
        self.over(prover, qualifier, nonces).verify_slice(proof).is_ok()
    }
}
