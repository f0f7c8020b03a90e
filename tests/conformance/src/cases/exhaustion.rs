//! Running out. Each refusal says what the limit is, harms nothing, and leaves an adapter that closes.

use crate::fixtures::*;

cases![full_work_queues, sizes_beyond_the_limits, too_many_pending_requests, connection_events_outlast_an_overflow,];

fn full_work_queues() -> Outcome {
    let (near, far) = connected_with(&endpoint_attributes(7, 5))?;
    let other = End::within(&near.zone, Some(&endpoint_attributes(7, 5)))?;
    other.post_receives(0..7)?;
    assert_refused(other.post_receives(7..8), DAT_INSUFFICIENT_RESOURCES);
    assert_said(&["8 receives", "7"]);
    far.post_receives(0..5)?;
    (0..5).try_for_each(|cookie| near.endpoint.send(&[near.buffer.segment(0..64)], cookie, 0))?;
    assert_refused(near.endpoint.send(&[], 5, 0), DAT_INSUFFICIENT_RESOURCES);
    assert_said(&["6 requests", "5"]);
    for due in 0..5 {
        assert_eq!(
            [near.requests.completion(PATIENCE)?.cookie(), far.receives.completion(PATIENCE)?.cookie()],
            [due; 2]
        );
    }
    near.reaches(&far)
}

fn sizes_beyond_the_limits() -> Outcome {
    let zone = zone()?;
    let limits = zone.adapter.attributes()?.adapter;
    let assert_limited = |limit: DAT_COUNT, make: &dyn Fn(usize) -> bool| {
        assert!(!make(limit as usize + 1));
        assert_said(&[&limit.to_string(), &(limit + 1).to_string()]);
    };
    assert_limited(limits.max_evd_qlen, &|length| zone.adapter.evd(length, DAT_EVD_DTO_FLAG).is_ok());
    assert_limited(limits.max_dto_per_ep, &|depth| {
        zone.endpoint([None; 3], Some(&endpoint_attributes(1, depth)), None).is_ok()
    });
    if has(SHARED_QUEUES) {
        assert_limited(limits.max_recv_per_srq, &|depth| zone.shared_queue(depth).is_ok());
    }
    zone.free()?;
    Ok(zone.adapter.close(DAT_CLOSE_GRACEFUL_FLAG)?)
}

fn assert_one_overflow(adapter: &Adapter, evd: &Evd) -> Outcome {
    assert_eq!(adapter.errors().expect(DAT_ASYNC_ERROR_EVD_OVERFLOW, PATIENCE)?.error().dat_handle, evd.handle());
    assert_silent(&adapter.errors());
    assert_said(&["EVD", "full", &evd.query()?.evd_qlen.to_string()]);
    Ok(())
}

fn too_many_pending_requests() -> Outcome {
    let near = zone()?;
    let passive = End::new()?;
    let service = Service::at(passive.adapter(), None, 3)?;
    let events = near.adapter.evd(16, DAT_EVD_CONNECTION_FLAG)?;
    let callers = (0..8).map(|_| near.endpoint([None, None, Some(&events)], None, None)).collect::<Result<Vec<_>>>()?;
    callers.iter().try_for_each(|caller| caller.connect(&service.address, service.listener.qualifier, &[], FOREVER))?;
    (0..5).try_for_each(|_| events.expect(DAT_CONNECTION_EVENT_NON_PEER_REJECTED, PATIENCE).map(drop))?;
    assert_one_overflow(passive.adapter(), &service.requests)?;
    for _ in 0..3 {
        service.requests.request(PATIENCE)?.reject(&[])?;
        events.expect(DAT_CONNECTION_EVENT_PEER_REJECTED, PATIENCE)?;
    }
    Ok(service.join(&Link::new(&near, None)?, &passive)?)
}

fn connection_events_outlast_an_overflow() -> Outcome {
    let zone = zone()?;
    let absent = open()?;
    let events = zone.adapter.evd(2, DAT_EVD_CONNECTION_FLAG)?;
    let callers = (0..6).map(|_| zone.endpoint([None, None, Some(&events)], None, None)).collect::<Result<Vec<_>>>()?;
    for caller in &callers {
        caller.connect(&absent.address()?, own_qualifier(0), &[], FOREVER)?;
        eventually("it is refused", || caller.status().is_ok_and(|status| status.0 == DAT_EP_STATE_DISCONNECTED));
    }
    assert_one_overflow(&zone.adapter, &events)?;
    for caller in &callers {
        assert_eq!(events.wait(PATIENCE)?.connection().ep_handle, caller.handle());
    }
    Ok(())
}
