//! Protection zones, LMRs and RMRs.

use dat_api::*;

use crate::ffi::argument::{Count, Pointer};
use crate::ffi::registry::answer;
use crate::handles::{Handle, Kind};
use crate::ia::open::Ia;
use crate::objects::lmr::{Lmr, Wanted};
use crate::objects::post::Work;
use crate::objects::rmr::Rmr;
use crate::objects::zone::{Pz, Zone};
use crate::seams::transport::{Memory, Segment, Transport};
use crate::seams::{Error, Result};

pub fn dat_pz_create<T: Transport>(ia: Handle, out: Pointer<DAT_PZ_HANDLE>) -> Result<()> {
    out.create(2, || Pz::<T>::create(Ia::adapter(ia)?))
}

pub fn dat_pz_query<T: Transport>(pz: Handle, _mask: u32, out: Pointer<DAT_PZ_PARAM>) -> Result<()> {
    answer!(out, Pz::<T>::lock(pz)?.query())
}

pub fn dat_pz_free<T: Transport>(pz: Handle) -> Result<()> {
    Pz::free(Pz::<T>::lock(pz)?)
}

fn check_addressing(va_type: DAT_VA_TYPE, position: u32) -> Result<()> {
    match va_type {
        DAT_VA_TYPE_VA => Ok(()),
        DAT_VA_TYPE_ZB => Err(Error::NOT_SUPPORTED),
        _ => Err(Error::argument(position)),
    }
}

pub fn dat_lmr_create<T: Transport>(
    ia: Handle,
    mem_type: DAT_MEM_TYPE,
    region: DAT_SHARED_MEMORY,
    length: DAT_VLEN,
    pz: Handle,
    privileges: DAT_MEM_PRIV_FLAGS,
    va_type: DAT_VA_TYPE,
    out: Pointer<DAT_LMR_HANDLE>,
    lmr_context: Pointer<DAT_LMR_CONTEXT>,
    rmr_context: Pointer<DAT_RMR_CONTEXT>,
    registered_length: Pointer<DAT_VLEN>,
    registered_address: Pointer<DAT_VADDR>,
) -> Result<()> {
    // SAFETY: DAT asks that of a consumer that registers memory. If this is an LMR's handle, it is not used.
    let memory = unsafe { Memory::new(region.virtual_address as u64, length) };
    let wanted = match mem_type {
        DAT_MEM_TYPE_VIRTUAL => Wanted::Virtual(memory),
        DAT_MEM_TYPE_SHARED_VIRTUAL => Wanted::Shared { memory, cookie: region.shared_memory_id as usize },
        DAT_MEM_TYPE_LMR => Wanted::Like(region.virtual_address.into()),
        _ => return Err(Error::argument(2)),
    };
    check_addressing(va_type, 7)?;
    out.create(8, || {
        let (handle, keys, memory) = Lmr::<T>::create(Zone::of(&Ia::adapter(ia)?, pz)?, wanted, privileges)?;
        lmr_context.offer(keys.local);
        rmr_context.offer(keys.remote);
        registered_length.offer(memory.length());
        registered_address.offer(memory.address());
        Ok(handle)
    })
}

pub fn dat_lmr_query<T: Transport>(lmr: Handle, _mask: u32, out: Pointer<DAT_LMR_PARAM>) -> Result<()> {
    answer!(out, Lmr::<T>::lock(lmr)?.query())
}

pub fn dat_lmr_free<T: Transport>(lmr: Handle) -> Result<()> {
    match Lmr::<T>::lock(lmr) {
        // MPI's registration cache does this from `free` in a child of `fork`, and aborts the job on an error.
        Err(_) if Lmr::<T>::is_inherited(lmr) => Ok(()),
        locked => Lmr::free(locked?),
    }
}

/// Memory is coherent on every provider, so only the arguments need a look.
pub fn dat_lmr_sync_rdma_read<T: Transport>(ia: Handle, segments: Pointer<Segment>, count: Count) -> Result<()> {
    Ia::<T>::adapter(ia)?;
    segments.cast::<u8>().array(count, 2).map(drop).map_err(|_| Error::argument(2))
}

pub use dat_lmr_sync_rdma_read as dat_lmr_sync_rdma_write;

pub fn dat_rmr_create<T: Transport>(pz: Handle, out: Pointer<DAT_RMR_HANDLE>) -> Result<()> {
    out.create(2, || Rmr::<T>::create(pz, DAT_RMR_SCOPE_PZ))
}

pub fn dat_rmr_create_for_ep<T: Transport>(pz: Handle, out: Pointer<DAT_RMR_HANDLE>) -> Result<()> {
    out.create(2, || Rmr::<T>::create(pz, DAT_RMR_SCOPE_EP))
}

pub fn dat_rmr_query<T: Transport>(rmr: Handle, _mask: u32, out: Pointer<DAT_RMR_PARAM>) -> Result<()> {
    answer!(out, Rmr::<T>::lock(rmr)?.query())
}

pub fn dat_rmr_bind<T: Transport>(
    rmr: Handle,
    lmr: Handle,
    range: Pointer<Segment>,
    privileges: DAT_MEM_PRIV_FLAGS,
    va_type: DAT_VA_TYPE,
    endpoint: Handle,
    cookie: u64,
    flags: DAT_COMPLETION_FLAGS,
    context: Pointer<DAT_RMR_CONTEXT>,
) -> Result<()> {
    check_addressing(va_type, 5)?;
    let range = range.read(3)?;
    let context = context.place(9)?;
    let work = Work::new(DAT_DTO_BIND_MW, cookie, flags, 8)?;
    context.write(Rmr::<T>::bind(rmr, lmr, range, privileges, endpoint, work)?);
    Ok(())
}

pub fn dat_rmr_free<T: Transport>(rmr: Handle) -> Result<()> {
    Rmr::free(Rmr::<T>::lock(rmr)?)
}
