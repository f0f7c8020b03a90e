//! Sends, RDMA writes and RDMA reads.

use crate::fixtures::*;

cases![
    sends_of_every_size,
    writes_of_every_size,
    reads_of_every_size,
    gathers_and_scatters,
    nothing_is_a_valid_transfer,
    the_passive_side_may_send_first,
    a_write_completes_after_the_read_before_it,
    send_waits_for_its_receive,
    mixed_requests_complete_in_order,
    suppressed_requests_free_their_slots,
    fence_orders_a_write_after_a_read,
    segments_are_the_consumers_once_posted,
    triplets_need_no_alignment,
    more_reads_than_the_endpoint_has_credit_for,
    threads_share_an_endpoint,
];

const SIZES: [usize; 21] = [
    1,
    2,
    7,
    49,
    63,
    64,
    65,
    199,
    200,
    201,
    1023,
    4095,
    4096,
    4097,
    8385,
    16383,
    32769,
    65537,
    262145,
    1 << 20,
    (3 << 20) + 5,
];
const GUARD: usize = 67;

/// Moves each size between odd addresses. `transfer` gets the ends, then the source and the sink with the range in both.
fn at_every_size(
    operation: DAT_DTOS,
    transfer: impl Fn(&End, &End, &Buffer, &Buffer, std::ops::Range<usize>) -> Outcome,
) -> Outcome {
    let (near, far) = connected()?;
    let (from, to) = if operation == DAT_DTO_RDMA_READ { (&far, &near) } else { (&near, &far) };
    for size in SIZES {
        let source = from.zone.buffer(size + 2 * GUARD)?;
        let sink = to.zone.buffer(size + 2 * GUARD)?;
        let data = pattern(size as u64, size);
        source.fill(0..source.size(), 0xff);
        source.write(GUARD, &data);
        transfer(&near, &far, &source, &sink, GUARD..GUARD + size)?;
        let event = near.requests.completion(PATIENCE)?.expect(DAT_DTO_COMPLETION_EVENT)?;
        let done = event.completion();
        assert_eq!(
            (done.ep_handle, event.cookie(), event.raw.evd_handle),
            (near.endpoint.handle(), !0, near.requests.handle())
        );
        assert_eq!((done.operation, done.transfered_length as usize), (operation, size));
        // A message that has arrived vouches for the writes before it.
        near.reaches(&far)?;
        assert_holds(&sink, 0, &[&[0; GUARD][..], &data, &[0; GUARD]].concat());
    }
    Ok(())
}

fn sends_of_every_size() -> Outcome {
    at_every_size(DAT_DTO_SEND, |near, far, source, sink, range| {
        far.endpoint.receive(&[sink.segment(range.start..sink.size())], 3)?;
        near.endpoint.send(&[source.segment(range.clone())], !0, 0)?;
        let event = far.receives.completion(PATIENCE)?;
        let done = event.completion();
        assert_eq!((done.ep_handle, event.cookie()), (far.endpoint.handle(), 3));
        assert_eq!((done.operation, done.transfered_length as usize), (DAT_DTO_RECEIVE, range.len()));
        Ok(())
    })
}

fn writes_of_every_size() -> Outcome {
    at_every_size(DAT_DTO_RDMA_WRITE, |near, _, source, sink, range| {
        Ok(near.endpoint.write(&[source.segment(range.clone())], &sink.remote(range), !0, 0)?)
    })
}

fn reads_of_every_size() -> Outcome {
    at_every_size(DAT_DTO_RDMA_READ, |near, _, source, sink, range| {
        Ok(near.endpoint.read(&[sink.segment(range.clone())], &source.remote(range), !0, 0)?)
    })
}

fn gathers_and_scatters() -> Outcome {
    let (near, far) = connected()?;
    for unit in [5, 700, 50_000] {
        let ranges = |units: [(usize, usize); 3]| units.map(|(start, end)| start * unit..end * unit);
        let gathered = ranges(if unit == 700 { [(6, 9), (4, 4), (0, 3)] } else { [(6, 9), (0, 1), (2, 4)] });
        let scattered = ranges([(8, 9), (0, 3), (5, 7)]);
        let source = near.zone.buffer(9 * unit)?;
        let sink = far.zone.buffer(9 * unit)?;
        let back = near.zone.buffer(9 * unit)?;
        source.write(0, &pattern(1, 9 * unit));
        let data = gathered.clone().map(|range| source.read(range)).concat();
        let from = gathered.map(|range| source.segment(range));

        far.endpoint.receive(&scattered.clone().map(|range| sink.segment(range)), 0)?;
        near.finish(near.endpoint.send(&from, 0, 0))?;
        far.receives.completion(PATIENCE)?;
        assert!(scattered.clone().map(|range| sink.read(range)).concat() == data);

        let target = sink.remote(unit..7 * unit);
        near.finish(near.endpoint.write(&from, &target, 0, 0))?;
        near.settle(&far)?;
        assert_holds(&sink, unit, &data);
        let read = near.endpoint.read(&scattered.clone().map(|range| back.segment(range)), &target, 0, 0);
        if attributes().adapter.max_iov_segments_per_rdma_read == 1 {
            assert_refused(read, DAT_INVALID_PARAMETER);
            continue;
        }
        near.finish(read)?;
        assert!(scattered.map(|range| back.read(range)).concat() == data);
    }
    Ok(())
}

fn nothing_is_a_valid_transfer() -> Outcome {
    let (near, far) = connected()?;
    let empty = [near.buffer.segment(8..8)];
    let target = far.buffer.remote(8..8);
    for segments in [&empty[..0], &empty] {
        far.endpoint.receive(&[], 0)?;
        near.finish(near.endpoint.send(segments, 0, 0))?;
        assert_eq!(far.receives.completion(PATIENCE)?.completion().transfered_length, 0);
        near.finish(near.endpoint.write(segments, &target, 0, 0))?;
        near.finish(near.endpoint.read(segments, &target, 0, 0))?;
    }
    let nowhere = |segment_length| DAT_LMR_TRIPLET { virtual_address: 0, segment_length, ..empty[0].raw() };
    let write = |from| call!(dat_ep_post_rdma_write(near.endpoint.handle(), 1, &from, cookie(0), &target, 0));
    assert_refused(write(nowhere(8)), DAT_INVALID_PARAMETER);
    near.finish(call!(dat_ep_post_rdma_write(near.endpoint.handle(), 0, null(), cookie(0), null(), 0)))?;
    near.reaches(&far)
}

/// It does not even wait for its own event, though on iWARP the active side must send first.
fn the_passive_side_may_send_first() -> Outcome {
    // On InfiniBand that send is lost, and goes again after the timeout.
    set_variable("DAPL_ACK_TIMER", "17");
    let near = zone()?;
    let far = zone()?;
    let service = Service::new(&far.adapter)?;
    for round in 0..8 {
        let active = End::within(&near, None)?;
        let passive = End::within(&far, None)?;
        active.post_receives(0..1)?;
        passive.buffer.write(0, &pattern(round, 40));
        service.called_by(&active.endpoint, &[])?.accept(&passive.endpoint, &[])?;
        passive.endpoint.send(&[passive.buffer.segment(0..40)], 0, 0)?;
        active.sees(DAT_CONNECTION_EVENT_ESTABLISHED)?;
        active.receives.completion(PATIENCE)?;
        assert_holds(&active.buffer, 0, &pattern(round, 40));
    }
    Ok(())
}

fn a_write_completes_after_the_read_before_it() -> Outcome {
    const SIZE: usize = 1 << 20;
    let (near, far) = connected()?;
    let sink = near.zone.buffer(SIZE)?;
    let source = far.zone.buffer(SIZE)?;
    source.write(0, &pattern(1, SIZE));
    let flags = DAT_COMPLETION_SUPPRESS_FLAG | DAT_COMPLETION_BARRIER_FENCE_FLAG;
    near.endpoint.read(&[sink.all()], &source.remote(0..SIZE), 0, flags)?;
    near.finish(near.endpoint.write(&[near.buffer.segment(0..8)], &far.buffer.remote(0..8), 1, 0))?;
    assert_eq!(sink.read(SIZE - 64..SIZE), source.read(SIZE - 64..SIZE));
    Ok(())
}

/// A connection's first sends do so even where later ones would not.
fn send_waits_for_its_receive() -> Outcome {
    let (near, far) = connected()?;
    near.buffer.write(0, &pattern(1, BUFFER_SIZE));
    for size in [8, BUFFER_SIZE] {
        near.endpoint.send(&[near.buffer.segment(0..size)], 0, 0)?;
        assert_silent(&far.receives);
        far.endpoint.receive(&[far.buffer.all()], 0)?;
        far.receives.completion(PATIENCE)?;
        near.requests.completion(PATIENCE)?;
        assert_holds(&far.buffer, 0, &pattern(1, BUFFER_SIZE)[..size]);
    }
    Ok(())
}

fn mixed_requests_complete_in_order() -> Outcome {
    let (near, far) = connected()?;
    let mut random = fastrand::Rng::with_seed(crate::options().seed);
    for _ in 0..20 {
        let mut sends = 0;
        for cookie in 0..16 {
            let size = 1 << random.u32(0..=16);
            let local = [near.buffer.segment(0..size)];
            let remote = far.buffer.remote(0..size);
            match random.u8(0..3) {
                0 => near.endpoint.write(&local, &remote, cookie, 0)?,
                1 => near.endpoint.read(&local, &remote, cookie, 0)?,
                _ => {
                    far.endpoint.receive(&[far.buffer.all()], sends)?;
                    near.endpoint.send(&local, cookie, 0)?;
                    sends += 1;
                }
            }
        }
        for (evd, count) in [(&near.requests, 16), (&far.receives, sends)] {
            for due in 0..count {
                assert_eq!(evd.completion(PATIENCE)?.cookie(), due);
            }
        }
    }
    Ok(())
}

fn suppressed_requests_free_their_slots() -> Outcome {
    let (near, far) = connected()?;
    let local = [near.buffer.segment(0..8)];
    let remote = far.buffer.remote(0..8);
    for round in 0..20 {
        (0..15).try_for_each(|_| near.endpoint.write(&local, &remote, !0, DAT_COMPLETION_SUPPRESS_FLAG))?;
        assert_eq!(near.finish(near.endpoint.write(&local, &remote, round, 0))?.cookie(), round);
    }
    assert_silent(&near.requests);
    Ok(())
}

fn fence_orders_a_write_after_a_read() -> Outcome {
    const SIZE: usize = 1 << 20;
    let (near, far) = connected()?;
    let sink = near.zone.buffer(SIZE)?;
    let source = far.zone.buffer(SIZE)?;
    source.write(0, &pattern(1, SIZE));
    near.endpoint.read(&[sink.all()], &source.remote(0..SIZE), 0, DAT_COMPLETION_SUPPRESS_FLAG)?;
    let zeros = [near.buffer.segment(0..64)];
    let tail = source.remote(SIZE - 64..SIZE);
    near.finish(near.endpoint.write(&zeros, &tail, 0, DAT_COMPLETION_BARRIER_FENCE_FLAG))?;
    assert_holds(&sink, 0, &pattern(1, SIZE));
    Ok(())
}

fn segments_are_the_consumers_once_posted() -> Outcome {
    let (near, far) = connected()?;
    near.buffer.write(0, &pattern(1, BUFFER_SIZE));
    let mut list = [near.buffer.all()];
    near.endpoint.send(&list, 0, 0)?;
    list[0] = far.buffer.all();
    far.endpoint.receive(&list, 0)?;
    *std::hint::black_box(&mut list) = [far.buffer.segment(0..0)];
    far.receives.completion(PATIENCE)?;
    assert_holds(&far.buffer, 0, &pattern(1, BUFFER_SIZE));
    Ok(())
}

/// Intel MPI's wait mode keeps them in packed structures.
fn triplets_need_no_alignment() -> Outcome {
    #[repr(C, packed(4))]
    struct Packed(u32, [DAT_LMR_TRIPLET; 2], DAT_RMR_TRIPLET);
    #[repr(align(8))]
    struct Aligned(Packed);
    let (near, far) = connected()?;
    let pack = |end: &End| {
        Aligned(Packed(
            0,
            [0..300, 300..500].map(|range| end.buffer.segment(range).raw()),
            far.buffer.remote(500..1000),
        ))
    };
    let ours = pack(&near);
    let theirs = pack(&far);
    let ep = near.endpoint.handle();
    let local = (&raw const ours.0.1).cast();
    let remote = &raw const ours.0.2;
    near.buffer.write(0, &pattern(1, 500));
    call!(dat_ep_post_recv(far.endpoint.handle(), 2, (&raw const theirs.0.1).cast(), cookie(0), 0))?;
    near.finish(call!(dat_ep_post_rdma_write(ep, 2, local, cookie(0), remote, 0)))?;
    near.finish(call!(dat_ep_post_send(ep, 2, local, cookie(0), 0)))?;
    far.receives.completion(PATIENCE)?;
    assert_holds(&far.buffer, 0, &pattern(1, 500).repeat(2));
    near.buffer.fill(0..500, 0);
    near.finish(call!(dat_ep_post_rdma_read(ep, 1, local, cookie(0), remote, 0)))?;
    assert_holds(&near.buffer, 0, &pattern(1, 500)[..300]);
    Ok(())
}

fn more_reads_than_the_endpoint_has_credit_for() -> Outcome {
    const SLOT: usize = BUFFER_SIZE / 16;
    let (near, far) =
        connected_with(&DAT_EP_ATTR { max_rdma_read_in: 1, max_rdma_read_out: 1, ..endpoint_attributes(1, 16) })?;
    far.buffer.write(0, &pattern(1, BUFFER_SIZE));
    for slot in (0..16).map(|index| index * SLOT..(index + 1) * SLOT) {
        near.endpoint.read(&[near.buffer.segment(slot.clone())], &far.buffer.remote(slot), 0, 0)?;
    }
    (0..16).try_for_each(|_| near.requests.completion(PATIENCE).map(drop))?;
    assert_holds(&near.buffer, 0, &pattern(1, BUFFER_SIZE));
    Ok(())
}

fn threads_share_an_endpoint() -> Outcome {
    const THREADS: usize = 4;
    const EACH: usize = 250;
    let (near, far) = connected_with(&endpoint_attributes(1, THREADS * EACH))?;
    near.buffer.write(0, &pattern(1, THREADS * EACH * 8));
    let work = |thread: usize| -> Result<Vec<u64>> {
        let mut reaped = Vec::new();
        for index in thread * EACH..(thread + 1) * EACH {
            let slot = index * 8..(index + 1) * 8;
            near.endpoint.write(&[near.buffer.segment(slot.clone())], &far.buffer.remote(slot), index as u64, 0)?;
            reaped.extend(near.requests.poll()?.map(Event::succeeded).transpose()?.map(|event| event.cookie()));
        }
        Ok(reaped)
    };
    let reaped = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().map(|thread| thread.join().expect("the thread ends")).collect::<Result<Vec<_>>>()
    });
    let mut cookies = reaped?.concat();
    while cookies.len() < THREADS * EACH {
        cookies.push(near.requests.completion(PATIENCE)?.cookie());
    }
    cookies.sort_unstable();
    assert!(cookies.into_iter().eq(0..(THREADS * EACH) as u64));
    near.settle(&far)?;
    assert_holds(&far.buffer, 0, &pattern(1, THREADS * EACH * 8));
    Ok(())
}
