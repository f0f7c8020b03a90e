//! Which secret an adapter asks of its callers, which it proves when it calls, and what to say when they differ.
//!
//! | this process | its listeners want |
//! |---|---|
//! | has an empty `DAPL_SOFT_KEY` | nothing |
//! | is an MPI rank, or can have no key file | the token in its address, joined with `DAPL_SOFT_KEY` if that is set |
//! | has `DAPL_ADMIT=user`, and can have no key file | a token that nobody has |
//! | is any other | `DAPL_SOFT_KEY`, or else the key file's key |

use dapl_cm::soft::{Key, KeyFault, Secret};
use dapl_core::connector::Proof;
use dapl_core::token::{Audience, Token};
use dat_api::key_file::{self, Missing};
use dat_api::{settings, status};

pub struct Admission {
    /// `DAPL_SOFT_KEY`.
    given_key: Option<String>,
    /// The same, or the file's, or why there is none. A rank seldom needs it, so it is read on first use.
    user_key: Option<Result<Key, String>>,
    proof: Proof,
    token: Token,
}

impl Admission {
    /// It fails only for want of memory or descriptors.
    pub fn new(query_only: bool) -> Result<Self, String> {
        let given_key = settings::SOFT_KEY.text_even_if_blank();
        let is_open = given_key.as_deref() == Some("");
        let audience = Audience::chosen();
        let is_for_job = audience.map_or_else(status::is_mpi_rank, |audience| audience == Audience::Job);
        let token = Token(dapl_os::random().map_err(|error| format!("cannot draw a token: {error}"))?);
        let mut admission = Self { given_key, user_key: None, proof: Proof::Other, token };
        let lacks_key = !is_open && !is_for_job && !query_only && admission.user_key()?.is_none();
        admission.proof = match (is_open, is_for_job) {
            (true, true) => Proof::Waived,
            (false, true) => Proof::OfToken,
            // A program that asks for the user's key may hand its address to anyone, so that gets no token.
            (false, false) if lacks_key && audience.is_none() => Proof::OfToken,
            (_, false) => Proof::Other,
        };
        Ok(admission)
    }

    pub fn proof(&self) -> Proof {
        self.proof
    }

    pub fn set_token(&mut self, token: Token) {
        self.token = token;
    }

    fn user_key(&mut self) -> Result<Option<Key>, String> {
        if self.given_key.as_deref() == Some("") {
            return Ok(None);
        }
        if self.user_key.is_none() {
            self.user_key = Some(match self.given_key.clone().map_or_else(key_file::read, Ok) {
                Ok(text) => Ok(Key::new(Secret::UserKey, text.as_bytes())),
                Err(Missing { cause, is_provisional: true }) => return Err(cause),
                Err(Missing { cause, is_provisional: false }) => Err(cause),
            });
        }
        Ok(self.user_key.clone().and_then(Result::ok))
    }

    fn token_key(&self, token: Token) -> Key {
        Key::new(Secret::Token, &[&token.0, self.given_key.as_deref().unwrap_or_default().as_bytes()].concat())
    }

    pub fn key_for_listening(&self) -> Option<Key> {
        match (self.proof, &self.user_key) {
            (Proof::OfToken, _) | (Proof::Other, Some(Err(_))) => Some(self.token_key(self.token)),
            (Proof::Other, Some(Ok(key))) => Some(key.clone()),
            (Proof::Other, None) | (Proof::Waived | Proof::Unsupported, _) => None,
        }
    }

    /// It fails only for want of memory or descriptors.
    pub fn key_for_calling(&mut self, peer_token: Option<Token>) -> Result<Option<Key>, String> {
        match peer_token {
            // Whoever has set a key expects it of the peer too.
            Some(Token::OPEN) if self.given_key.as_ref().is_none_or(String::is_empty) => Ok(None),
            Some(token) => Ok(Some(self.token_key(token))),
            None => self.user_key(),
        }
    }

    /// The cause and the fix, in words that suit either end.
    pub fn explain(&self, fault: KeyFault) -> String {
        let cause = match fault {
            KeyFault::Differs(Secret::UserKey) => {
                "the two keys differ, as they do for another user or home folder; copy ~/.config/udapl/key, or give both \
                 sides one DAPL_SOFT_KEY. A call through a relay or NAT fails in the same way"
            }
            KeyFault::Differs(Secret::Token) => {
                "the caller is not of the listener's job, or its DAPL_SOFT_KEY differs; give all ranks the same, or none"
            }
            KeyFault::Mismatch { listener: Some(Secret::Token), .. } => {
                "the listener admits only its own job, whose ranks have its whole address; for clients that know only \
                 its host, start it with DAPL_ADMIT=user and a key"
            }
            KeyFault::Mismatch { listener: Some(Secret::UserKey), .. } => {
                "the listener wants the user's key, and the caller has none; an empty DAPL_SOFT_KEY must be on both sides"
            }
            KeyFault::Mismatch { listener: None, .. } => {
                "the listener's DAPL_SOFT_KEY is empty and the caller's is not; make it empty on both sides, or on neither"
            }
        };
        match &self.user_key {
            Some(Err(why)) => format!("{cause}. This side has no key, since {why}"),
            _ => cause.into(),
        }
    }
}
