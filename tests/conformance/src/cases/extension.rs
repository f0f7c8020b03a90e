//! The IB extensions, but for datagrams.

use crate::fixtures::*;

cases![
    fetch_and_add,
    compare_and_swap,
    atomics_from_many_connections_lose_nothing,
    write_with_immediate_data,
    open_query_starts_no_thread,
    counters_count,
    unknown_operations_are_refused,
];

#[track_caller]
fn assert_kind(event: &Event, operation: DAT_IB_DTOS, kind: DAT_IB_EXT_TYPE) {
    let extension = event.extension();
    assert_eq!((event.number(), event.completion().operation), (DAT_IB_DTO_EVENT, operation));
    assert_eq!((extension.type_, extension.status), (kind, DAT_OP_SUCCESS));
}

fn fetch_and_add() -> Outcome {
    need(ATOMICS);
    let (near, far) = connected()?;
    assert!(near.adapter().attributes()?.has("DAT_IB_FETCH_AND_ADD"));
    far.buffer.write(8, &0x0102_0304_0506_0708_u64.to_ne_bytes());
    for (add, old) in [(0x10, 0x0102_0304_0506_0708), (u64::MAX, 0x0102_0304_0506_0718), (0, 0x0102_0304_0506_0717)] {
        let event =
            near.finish(near.endpoint.fetch_add(near.buffer.segment(0..8), &far.buffer.remote(8..16), add, 5))?;
        assert_kind(&event, DAT_IB_DTO_FETCH_ADD, DAT_IB_FETCH_AND_ADD);
        assert_eq!((near.buffer.word(0), event.cookie()), (old, 5));
    }
    assert_eq!([0, 16].map(|offset| far.buffer.word(offset)), [0, 0]);
    Ok(())
}

fn compare_and_swap() -> Outcome {
    need(ATOMICS);
    let (near, far) = connected()?;
    assert!(near.adapter().attributes()?.has("DAT_IB_CMP_AND_SWAP"));
    for (compare, swap, old, new) in [(0, 7 << 40, 0, 7 << 40), (7, 9, 7 << 40, 7 << 40), (7 << 40, 9, 7 << 40, 9)] {
        let result = near.buffer.segment(0..8);
        let target = far.buffer.remote(8..16);
        let event = near.finish(near.endpoint.compare_swap(result, &target, compare, swap, 0))?;
        assert_kind(&event, DAT_IB_DTO_CMP_SWAP, DAT_IB_CMP_AND_SWAP);
        assert_eq!((near.buffer.word(0), far.buffer.word(8)), (old, new));
    }
    Ok(())
}

fn atomics_from_many_connections_lose_nothing() -> Outcome {
    need(ATOMICS);
    let far = End::new()?;
    let target = far.buffer.remote(0..8);
    let draw = || -> Result<Vec<u64>> {
        let (near, _its_peer) = connected_in(&zone()?, &far.zone, None)?;
        let one = |_| {
            near.finish(near.endpoint.fetch_add(near.buffer.segment(0..8), &target, 1, 0)).map(|_| near.buffer.word(0))
        };
        (0..100).map(one).collect()
    };
    let drawn =
        std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(draw)).map(|thread| thread.join().expect("it ends")));
    let mut tickets = drawn.into_iter().collect::<Result<Vec<_>>>()?.concat();
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..300));
    Ok(())
}

fn write_with_immediate_data() -> Outcome {
    need(IMMEDIATE_DATA);
    let (near, far) = connected()?;
    for size in [0, 1, 200, 5000, BUFFER_SIZE] {
        near.buffer.write(0, &pattern(size as u64, size));
        let value = 0xf1e2_d3c4 ^ size as u32;
        near.endpoint.write_immediate(&[near.buffer.segment(0..size)], &far.buffer.remote(0..size), value, 1)?;
        far.endpoint.receive(&[], 2)?;
        assert_kind(&near.requests.completion(PATIENCE)?, DAT_IB_DTO_RDMA_WRITE_IMMED, DAT_IB_RDMA_WRITE_IMMED);
        let arrival = far.receives.completion(PATIENCE)?;
        assert_kind(&arrival, DAT_IB_DTO_RECV_IMMED, DAT_IB_RDMA_WRITE_IMMED_DATA);
        assert_eq!(
            (arrival.immediate(), arrival.cookie(), arrival.completion().transfered_length),
            (value, 2, size as u32)
        );
        assert_holds(&far.buffer, 0, &pattern(size as u64, size));
    }
    Ok(())
}

fn open_query_starts_no_thread() -> Outcome {
    let name = std::ffi::CString::new(entry())?;
    let mut handle = null_mut::<()>();
    call!(dat_extension_op(null_mut(), DAT_IB_OPEN_QUERY_OP, &[name.as_ptr() as u64, &raw mut handle as u64]))?;
    assert_eq!(Holdings::now().threads, alone());
    assert!(get!(dat_pz_create(handle.cast())).is_err());
    call!(dat_extension_op(handle.cast(), DAT_IB_CLOSE_QUERY_OP, &[]))?;
    assert_refused(call!(dat_extension_op(handle.cast(), DAT_IB_CLOSE_QUERY_OP, &[])), DAT_INVALID_HANDLE);

    let queried = Attributes::of_entry(entry())?;
    let opened = open()?.attributes()?;
    assert_eq!((queried.adapter.max_dto_per_ep, queried.named), (opened.adapter.max_dto_per_ep, opened.named));
    assert_refused(Attributes::of_entry("nowhere"), DAT_PROVIDER_NOT_FOUND);
    Ok(())
}

fn counters_count() -> Outcome {
    let (near, far) = connected()?;
    let read = |object: &Object, counter: u32, resets: bool| {
        let mut values = [0_u64; 256];
        let words = [counter.into(), values.as_mut_ptr() as u64, resets.into()];
        call!(dat_extension_op(object.handle(), DAT_IB_QUERY_COUNTERS_OP, &words)).map(|()| values)
    };
    assert!(near.adapter().attributes()?.has("DAT_COUNTERS"));
    (0..2).try_for_each(|_| near.reaches(&far))?;
    let all = read(&near.endpoint, DCNT_EP_ALL_COUNTERS, false)?;
    assert_eq!(
        [DCNT_EP_POST_SEND, DCNT_EP_POST_SEND_DATA, DCNT_EP_CONNECT].map(|index| all[index as usize]),
        [2, 600, 1]
    );
    assert_eq!(read(&far.endpoint, DCNT_EP_RECV_DATA, true)?[0], 600);
    assert_eq!(read(&far.endpoint, DCNT_EP_RECV_DATA, false)?[0], 0);
    assert_eq!(read(&far.receives, DCNT_EVD_WAIT, false)?[0], 2);
    assert_eq!(read(far.adapter(), DCNT_IA_SP_CR_ACCEPTED, false)?[0], 1);
    assert_refused(read(&near.endpoint, DCNT_EP_ALL_COUNTERS + 1, false), DAT_INVALID_PARAMETER);

    call!(dat_extension_op(near.endpoint.handle(), DAT_IB_PRINT_COUNTERS_OP, &[DCNT_EP_ALL_COUNTERS.into(), 0]))?;
    assert_said(&["POST_SEND_DATA", "600"]);
    for op in [DAT_IB_START_COUNTERS_OP, DAT_IB_STOP_COUNTERS_OP] {
        call!(dat_extension_op(near.adapter().handle(), op, &[DCNT_IA_CM.into()]))?;
    }
    Ok(())
}

fn unknown_operations_are_refused() -> Outcome {
    let end = End::new()?;
    for op in [DAT_IB_COLLECTIVE_BARRIER_OP, 999, u32::MAX] {
        assert_refused(call!(dat_extension_op(end.endpoint.handle(), op, &[])), DAT_NOT_IMPLEMENTED);
    }
    Ok(())
}
