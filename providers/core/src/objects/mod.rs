//! The objects behind the handles.
//!
//! An object that uses another holds an `Arc` to a part of it, and takes that only under the other's lock. So the
//! count of the `Arc` says whether an object is in use, and resources are released in the right order.

pub mod cno;
pub mod completion;
pub mod endpoint;
pub mod endpoint_setup;
pub mod evd;
pub mod lmr;
pub mod post;
pub mod rmr;
pub mod srq;
pub mod wait;
pub mod work_queue;
pub mod zone;

use std::sync::Arc;

use dat_api::*;

use crate::adapter::Ia;
use crate::arena::{Handle, Locked};
use crate::connection::{datagram::Route, request::ConnectionRequest, service_point::ServicePoint};
use crate::transport::Transport;
use crate::{Error, Result};

pub(crate) trait Kind<T: Transport>: Sized {
    /// The subtype of `DAT_INVALID_HANDLE` when a handle is not of this kind.
    const INVALID: DAT_RETURN_SUBTYPE;

    fn of(object: &mut Object<T>) -> Option<&mut Self>;
    fn into_object(self) -> Object<T>;

    #[inline(always)]
    fn lock(handle: impl Into<Handle>) -> Result<Locked<T, Self>> {
        T::arena().lock(handle.into())
    }

    /// For a call that has let go of the object, which may have been freed meanwhile.
    fn lock_again(handle: Handle) -> Result<Locked<T, Self>> {
        Self::lock(handle).map_err(|_| Error::new(DAT_ABORT, DAT_NO_SUBTYPE))
    }

    /// Gives nothing for a bad handle, and also if another thread has the lock.
    #[inline(always)]
    fn try_lock(handle: Handle) -> Option<Locked<T, Self>> {
        T::arena().try_lock(handle)
    }
}

macro_rules! kinds {
    ($($variant:ident($kind:ty) = $invalid:expr,)*) => {
        pub(crate) enum Object<T: Transport> {
            Vacant,
            $($variant(Box<$kind>),)*
        }

        $(impl<T: Transport> Kind<T> for $kind {
            const INVALID: DAT_RETURN_SUBTYPE = $invalid;

            #[inline(always)]
            fn of(object: &mut Object<T>) -> Option<&mut Self> {
                if let Object::$variant(found) = object { Some(found) } else { None }
            }

            fn into_object(self) -> Object<T> {
                Object::$variant(Box::new(self))
            }
        })*
    };
}

kinds! {
    Ia(Ia<T>) = DAT_INVALID_HANDLE_IA,
    Pz(zone::Pz<T>) = DAT_INVALID_HANDLE_PZ,
    Lmr(lmr::Lmr<T>) = DAT_INVALID_HANDLE_LMR,
    Rmr(rmr::Rmr<T>) = DAT_INVALID_HANDLE_RMR,
    Evd(evd::Evd<T>) = DAT_INVALID_HANDLE1,
    Cno(cno::Cno<T>) = DAT_INVALID_HANDLE_CNO,
    Endpoint(endpoint::Endpoint<T>) = DAT_INVALID_HANDLE_EP,
    Srq(srq::Srq<T>) = DAT_INVALID_HANDLE_SRQ,
    ServicePoint(ServicePoint<T>) = DAT_INVALID_HANDLE_PSP,
    Request(ConnectionRequest<T>) = DAT_INVALID_HANDLE_CR,
    Route(Route<T>) = DAT_NO_SUBTYPE,
}

impl<T: Transport> Object<T> {
    pub fn handle_type(&self) -> Result<DAT_HANDLE_TYPE> {
        Ok(match self {
            Self::Ia(_) => DAT_HANDLE_TYPE_IA,
            Self::Pz(_) => DAT_HANDLE_TYPE_PZ,
            Self::Lmr(_) => DAT_HANDLE_TYPE_LMR,
            Self::Rmr(_) => DAT_HANDLE_TYPE_RMR,
            Self::Evd(_) => DAT_HANDLE_TYPE_EVD,
            Self::Cno(_) => DAT_HANDLE_TYPE_CNO,
            Self::Endpoint(_) => DAT_HANDLE_TYPE_EP,
            Self::Srq(_) => DAT_HANDLE_TYPE_SRQ,
            Self::ServicePoint(point) => point.role.handle_type(),
            Self::Request(_) => DAT_HANDLE_TYPE_CR,
            Self::Route(_) | Self::Vacant => return Err(Error::handle(DAT_NO_SUBTYPE)),
        })
    }
}

/// Fails unless the caller's is the only reference.
pub(crate) fn unused<V>(part: &Arc<V>, subtype: DAT_RETURN_SUBTYPE) -> Result<()> {
    crate::error::require(Arc::strong_count(part) == 1, Error::state(subtype))
}
