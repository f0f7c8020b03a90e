//! Protection zones and local memory regions.

use crate::fixtures::*;

cases![
    query_repeats_the_registration,
    zone_in_use_is_not_freed,
    region_made_from_a_region,
    shared_and_zero_based_regions_follow_the_attributes,
    sends_from_read_only_memory,
    stack_memory_works,
    overlapping_regions_are_independent,
    freeing_under_a_posted_receive_is_harmless,
];

/// Writes to `target` and checks the bytes, which `buffer` holds.
fn assert_writable(near: &End, target: &DAT_RMR_TRIPLET, buffer: &Buffer) -> Outcome {
    let data = pattern(fastrand::u64(..), 500);
    near.buffer.write(0, &data);
    near.finish(near.endpoint.write(&[near.buffer.segment(0..500)], target, 0, 0))?;
    assert_holds(buffer, 0, &data);
    Ok(())
}

fn query_repeats_the_registration() -> Outcome {
    let zone = zone()?;
    let buffer = zone.buffer_with(1001, DAT_MEM_PRIV_READ_FLAG)?;
    let told = get!(dat_lmr_query(buffer.handle(), DAT_LMR_FIELD_ALL))?;
    let local = buffer.all().raw();
    assert_eq!((told.ia_handle, told.pz_handle), (zone.adapter.handle(), zone.handle()));
    assert_eq!((told.length, told.mem_priv, told.mem_type), (1001, DAT_MEM_PRIV_READ_FLAG, DAT_MEM_TYPE_VIRTUAL));
    assert_eq!((told.lmr_context, told.rmr_context), (local.lmr_context, buffer.remote(0..1).rmr_context));
    assert!(told.registered_address <= local.virtual_address);
    assert!(told.registered_address + told.registered_size >= local.virtual_address + 1001);
    call!(dat_lmr_sync_rdma_read(zone.adapter.handle(), &local, 1))?;
    Ok(call!(dat_lmr_sync_rdma_write(zone.adapter.handle(), &local, 1))?)
}

fn zone_in_use_is_not_freed() -> Outcome {
    let zone = zone()?;
    let in_use = |_user: &Object| assert_refused(zone.free(), DAT_INVALID_STATE);
    in_use(&*zone.buffer(1)?);
    in_use(&*zone.window()?);
    if let Some(shared) = any_shared_queue(&zone)? {
        in_use(&shared);
    }
    in_use(&Link::new(&zone, None)?.endpoint);
    Ok(zone.free()?)
}

fn region_made_from_a_region() -> Outcome {
    let (near, far) = connected()?;
    let original = far.adapter().zone()?.buffer_with(500, DAT_MEM_PRIV_LOCAL_READ_FLAG)?;
    let copy =
        Region::of_kind(&far.zone, (DAT_MEM_TYPE_LMR, DAT_VA_TYPE_VA), original.handle(), 0, DAT_MEM_PRIV_ALL_FLAG)?;
    assert_eq!((copy.remote.virtual_address, copy.remote.segment_length), (original.remote(0..0).virtual_address, 500));
    original.free()?;
    assert_writable(&near, &copy.remote, &original)?;
    Ok(call!(dat_lmr_free(copy.handle))?)
}

fn shared_and_zero_based_regions_follow_the_attributes() -> Outcome {
    let (near, far) = connected()?;
    let attributes = far.adapter().attributes()?;
    let start = far.buffer.pointer(0..500).cast();
    let shares = attributes.provider.lmr_mem_types_supported & DAT_MEM_TYPE_SHARED_VIRTUAL != 0;
    for (kind, supported) in [
        ((DAT_MEM_TYPE_SHARED_VIRTUAL, DAT_VA_TYPE_VA), shares),
        ((DAT_MEM_TYPE_VIRTUAL, DAT_VA_TYPE_ZB), attributes.adapter.zb_supported != DAT_FALSE),
    ] {
        let made = Region::of_kind(&far.zone, kind, start, 500, DAT_MEM_PRIV_ALL_FLAG);
        if supported {
            assert_writable(&near, &made?.remote, &far.buffer)?;
        } else {
            assert_refused(made, DAT_MODEL_NOT_SUPPORTED);
        }
    }
    Ok(())
}

/// Intel MPI asks for every privilege even to send, and retries for ever if that fails.
fn sends_from_read_only_memory() -> Outcome {
    let (near, far) = connected()?;
    let pages = map(BUFFER_SIZE);
    let data = pattern(1, BUFFER_SIZE);
    // SAFETY: both have that size.
    unsafe { pages.copy_from(data.as_ptr(), BUFFER_SIZE) };
    protect(pages, BUFFER_SIZE, Protection::Read);
    let region = Region::new(&near.zone, pages, BUFFER_SIZE, DAT_MEM_PRIV_ALL_FLAG)?;

    far.endpoint.receive(&[far.buffer.all()], 0)?;
    near.finish(call!(dat_ep_post_send(near.endpoint.handle(), 1, &region.local, cookie(0), 0)))?;
    far.receives.completion(PATIENCE)?;
    assert_holds(&far.buffer, 0, &data);
    far.buffer.fill(0..BUFFER_SIZE, 0);
    far.finish(far.endpoint.read(&[far.buffer.all()], &region.remote, 0, 0))?;
    assert_holds(&far.buffer, 0, &data);

    far.is_refused(far.endpoint.write(&[far.buffer.segment(0..8)], &region.remote, 0, 0), &[DAT_DTO_ERR_REMOTE_ACCESS])
}

fn stack_memory_works() -> Outcome {
    let (near, far) = connected()?;
    let mut stack = [0_u8; 40_001];
    let region = Region::new(&near.zone, stack[1..].as_mut_ptr(), 40_000, DAT_MEM_PRIV_ALL_FLAG)?;
    far.buffer.write(0, &pattern(1, 40_000));
    far.finish(far.endpoint.write(&[far.buffer.segment(0..40_000)], &region.remote, 0, 0))?;
    call!(dat_lmr_free(region.handle))?;
    assert!(std::hint::black_box(&mut stack)[1..] == pattern(1, 40_000));
    Ok(())
}

fn overlapping_regions_are_independent() -> Outcome {
    let (near, far) = connected()?;
    let register = || Region::new(&far.zone, far.buffer.pointer(0..500), 500, DAT_MEM_PRIV_ALL_FLAG);
    let first = register()?;
    let second = register()?;
    // A cache gives the same range the same key.
    assert!(first.remote.rmr_context != second.remote.rmr_context || !has(REVOCATION));
    call!(dat_lmr_free(first.handle))?;
    assert_writable(&near, &second.remote, &far.buffer)
}

/// Intel MPI's wait mode ends this way.
fn freeing_under_a_posted_receive_is_harmless() -> Outcome {
    let (near, far) = connected()?;
    far.post_receives(0..8)?;
    far.buffer.free()?;
    far.endpoint.free()?;
    assert_eq!(drain(&far.receives)?, flushed(0..8));
    near.sees_the_end()
}
