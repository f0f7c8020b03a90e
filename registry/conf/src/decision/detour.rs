//! What a job that has agreed on auto does about the links between its hosts, once a rehearsal has shown them.
//!
//! auto itself picks each connection's path. But it connects over TCP, which ucm does not need, and Intel MPI reads its
//! settings before it has any connection.

use serde::{Deserialize, Serialize};

use super::offers::kind_of;
use super::terms::{Detour, Terms};
use crate::entry::Provider;

/// How one host has reached the next. A text is a whole clause, for the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Link {
    Rdma,
    Tcp(String),
    Broken(String),
}

impl Terms {
    pub(super) fn agrees_on_auto(&self) -> bool {
        let comes_first = self.offers.first().is_some_and(|kind| kind_of(kind) == Some(Provider::Auto));
        comes_first && self.wants_auto && self.dissent.is_none()
    }

    /// It is `None` if the job must keep auto, or if some rank lacks the detour's provider.
    fn with_detour(&self, detour: Detour) -> Option<Terms> {
        let provider = if matches!(detour, Detour::ToSoft(_)) { Provider::Soft } else { Provider::Ucm };
        let offer = self.offers.iter().find(|kind| self.may_leave_auto && kind_of(kind) == Some(provider))?;
        Some(Terms { offers: vec![offer.clone()], detour: Some(detour), ..self.clone() })
    }

    /// `rehearse` has each host connect to the next on the entry of some terms. It gives nothing for a link that could
    /// not be tried. All ranks get the same from it, and so come to the same terms.
    pub(super) fn after<E>(
        mut self,
        is_in_datagram_mode: bool,
        mut rehearse: impl FnMut(&Terms) -> Result<Vec<Option<Link>>, E>,
    ) -> Result<Terms, E> {
        let links = rehearse(&self)?;
        let broken = links.iter().flatten().find_map(|link| if let Link::Broken(it) = link { Some(it) } else { None });
        if let Some(on_ucm) = broken.and_then(|cause| self.with_detour(Detour::ToUcm(cause.clone())))
            && rehearse(&on_ucm)?.iter().all(|link| *link == Some(Link::Rdma))
        {
            return Ok(on_ucm);
        }
        let causes: Vec<&String> =
            links.iter().flatten().filter_map(|link| if let Link::Tcp(it) = link { Some(it) } else { None }).collect();
        let Some(&cause) = causes.first() else { return Ok(self) };
        self.needs_tcp = true;
        // On auto a datagram is no longer than a port's MTU, on either path.
        let gains_nothing = causes.len() == links.len() || is_in_datagram_mode;
        // A job with no shape may meet another, which can be on auto.
        let on_soft = self.with_detour(Detour::ToSoft(cause.clone())).filter(|_| gains_nothing && self.shape.is_some());
        Ok(on_soft.unwrap_or(self))
    }
}
