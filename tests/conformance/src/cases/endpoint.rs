//! Endpoints, apart from their connections.

use crate::fixtures::*;

cases![
    query_tells_its_parts_and_defaults,
    takes_receives_but_no_requests_before_connecting,
    idle_flags_follow_the_work,
    modify_changes_attributes,
    modify_changes_evds,
    works_with_intel_mpis_attributes,
    free_flushes_and_disconnects,
    counts_its_receives,
];

fn query_tells_its_parts_and_defaults() -> Outcome {
    let end = End::new()?;
    let told = end.endpoint.query()?;
    assert_eq!((told.ia_handle, told.pz_handle), (end.adapter().handle(), end.zone.handle()));
    let evds = [&end.receives, &end.requests, &end.connection].map(|evd| evd.handle());
    assert_eq!([told.recv_evd_handle, told.request_evd_handle, told.connect_evd_handle], evds);
    assert_eq!((told.ep_state, told.srq_handle), (DAT_EP_STATE_UNCONNECTED, null_mut()));
    let attributes = told.ep_attr;
    assert_eq!([attributes.max_recv_dtos, attributes.max_request_dtos], [16; 2]);
    assert_eq!(attributes.max_recv_iov, end.adapter().attributes()?.adapter.max_iov_segments_per_dto.min(4));
    assert_eq!([attributes.max_rdma_read_in, attributes.max_rdma_read_out], [4; 2]);
    // SAFETY: the query has just given it, and the endpoint is alive.
    assert_eq!(unsafe { Address::from_raw(told.local_ia_address_ptr) }, end.adapter().address()?);
    Ok(())
}

fn takes_receives_but_no_requests_before_connecting() -> Outcome {
    let (active, passive, service) = apart()?;
    passive.post_receives(5..6)?;
    let local = [active.buffer.segment(0..8)];
    let remote = passive.buffer.remote(0..8);
    assert_refused(active.endpoint.send(&local, 0, 0), DAT_INVALID_STATE);
    assert_refused(active.endpoint.write(&local, &remote, 0, 0), DAT_INVALID_STATE);
    assert_refused(active.endpoint.read(&local, &remote, 0, 0), DAT_INVALID_STATE);
    assert_refused(active.endpoint.disconnect(DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_STATE);
    service.join(&active, &passive)?;
    active.finish(active.endpoint.send(&local, 0, 0))?;
    assert_eq!(passive.receives.completion(PATIENCE)?.cookie(), 5);
    Ok(())
}

fn idle_flags_follow_the_work() -> Outcome {
    let (active, passive) = connected()?;
    assert_eq!(active.endpoint.status()?, (DAT_EP_STATE_CONNECTED, true, true));
    active.post_receives(0..1)?;
    assert_eq!(active.endpoint.status()?, (DAT_EP_STATE_CONNECTED, false, true));
    // With no receive to take it, a send stays outstanding.
    active.endpoint.send(&[active.buffer.all()], 0, DAT_COMPLETION_SUPPRESS_FLAG)?;
    assert_eq!(active.endpoint.status()?, (DAT_EP_STATE_CONNECTED, false, false));
    passive.endpoint.receive(&[passive.buffer.all()], 0)?;
    passive.finish(passive.endpoint.send(&[], 0, 0))?;
    eventually("both queues are idle", || active.endpoint.status() == Ok((DAT_EP_STATE_CONNECTED, true, true)));
    assert_eq!((drain(&active.requests)?.len(), drain(&active.receives)?.len()), (0, 1));
    Ok(())
}

fn modify_changes_attributes() -> Outcome {
    let (active, passive, service) = apart()?;
    let wanted = DAT_EP_PARAM { ep_attr: endpoint_attributes(40, 1), ..Default::default() };
    let modify = |mask| call!(dat_ep_modify(passive.endpoint.handle(), mask, &wanted));
    modify(DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS)?;
    let now = passive.endpoint.query()?.ep_attr;
    assert_eq!((now.max_recv_dtos, now.max_request_dtos), (40, 16));
    assert_refused(modify(DAT_EP_FIELD_EP_STATE), DAT_INVALID_PARAMETER);
    service.join(&active, &passive)?;
    assert_refused(modify(DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS), DAT_INVALID_STATE);
    active.reaches(&passive)?;
    Ok(passive.post_receives(0..40)?)
}

fn modify_changes_evds() -> Outcome {
    let (active, mut passive, service) = apart()?;
    let spare = Link::new(&passive.zone, None)?;
    let wanted = spare.endpoint.query()?;
    let mask = DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE | DAT_EP_FIELD_CONNECT_EVD_HANDLE;
    call!(dat_ep_modify(passive.endpoint.handle(), mask, &wanted))?;
    [&passive.receives, &passive.requests, &passive.connection].iter().try_for_each(|old| old.free())?;
    passive.link = Link { endpoint: passive.endpoint.clone(), ..spare };
    service.join(&active, &passive)?;
    active.reaches(&passive)?;
    passive.reaches(&active)
}

/// It asks for messages of 3 bytes and sends more, and gives an RDMA-only endpoint no receive EVD.
fn works_with_intel_mpis_attributes() -> Outcome {
    let attributes = DAT_EP_ATTR {
        max_message_size: 3,
        max_rdma_size: 3,
        max_recv_iov: 1,
        max_request_iov: 1,
        request_completion_flags: DAT_COMPLETION_UNSIGNALLED_FLAG,
        ..endpoint_attributes(8, 432)
    };
    let (active, passive) = connected_with(&attributes)?;
    active.reaches(&passive)?;

    let mut writer = End::within(&active.zone, None)?;
    let target = End::within(&passive.zone, None)?;
    let evds = [None, Some(&writer.requests), Some(&writer.connection)];
    writer.link.endpoint = writer.zone.endpoint(evds, Some(&DAT_EP_ATTR { max_recv_dtos: 0, ..attributes }), None)?;
    Service::new(target.adapter())?.join(&writer, &target)?;
    writer.finish(writer.endpoint.write(&[writer.buffer.all()], &target.buffer.remote(0..BUFFER_SIZE), 0, 0))?;
    assert!(writer.post_receives(0..1).is_err());
    Ok(())
}

fn free_flushes_and_disconnects() -> Outcome {
    let (active, passive) = connected()?;
    for end in [&active, &End::within(&active.zone, None)?] {
        end.post_receives(0..3)?;
        // A receive cannot be suppressed.
        call!(dat_ep_post_recv(end.endpoint.handle(), 0, null(), cookie(3), DAT_COMPLETION_SUPPRESS_FLAG))?;
        end.endpoint.free()?;
        assert_eq!(drain(&end.receives)?, flushed(0..4));
    }
    passive.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
    Ok(())
}

fn counts_its_receives() -> Outcome {
    let (active, passive) = connected()?;
    let allocated = || {
        let mut count = -1;
        get!(dat_ep_recv_query(passive.endpoint.handle(), &mut count)).map(|span| (count, span))
    };
    passive.post_receives(0..3)?;
    assert_eq!(allocated()?, (3, 3));
    active.finish(active.endpoint.send(&[], 0, 0))?;
    passive.receives.completion(PATIENCE)?;
    assert_eq!(allocated()?, (2, 2));
    Ok(())
}
