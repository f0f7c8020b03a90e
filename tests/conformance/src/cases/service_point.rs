//! Service points and their requests.

use crate::fixtures::*;

cases![
    qualifier_has_one_listener,
    qualifier_is_free_as_soon_as_its_psp_is,
    request_tells_where_it_came,
    request_outlives_its_psp,
    reserved_takes_one_connection,
    reserved_gives_its_endpoint_back,
    provider_makes_the_endpoint,
    handoff_moves_a_request,
    common_uses_socket_addresses,
];

fn qualifier_has_one_listener() -> Outcome {
    let adapter = open()?;
    let first = Service::new(&adapter)?;
    let second = Service::new(&adapter)?;
    assert_ne!(first.listener.qualifier, second.listener.qualifier);
    assert_refused(adapter.listen(Some(first.listener.qualifier), &second.requests), DAT_CONN_QUAL_IN_USE);
    let told = get!(dat_psp_query(first.listener.handle(), DAT_PSP_FIELD_ALL))?;
    assert_eq!((told.ia_handle, told.evd_handle), (adapter.handle(), first.requests.handle()));
    assert_eq!((told.conn_qual, told.psp_flags), (first.listener.qualifier, DAT_PSP_CONSUMER_FLAG));
    // Each ucm adapter has an address, and so qualifiers, of its own.
    if provider() != "ucm" {
        assert_refused(Service::at(&open()?, Some(told.conn_qual), 4), DAT_CONN_QUAL_IN_USE);
    }
    Ok(())
}

fn qualifier_is_free_as_soon_as_its_psp_is() -> Outcome {
    let near = zone()?;
    let far = zone()?;
    let mut connections = Vec::new();
    for _ in 0..3 {
        let active = End::within(&near, None)?;
        let passive = End::within(&far, None)?;
        let service = Service::at(&far.adapter, Some(own_qualifier(0)), 4)?;
        service.join(&active, &passive)?;
        service.listener.free()?;
        connections.push((active, passive));
    }
    connections.iter().try_for_each(|(active, passive)| active.reaches(passive))
}

fn request_tells_where_it_came() -> Outcome {
    let (active, passive, service) = apart()?;
    let request = service.called_by(&active.endpoint, &[])?;
    let arrival = request.arrival;
    // SAFETY: every member of the union is a handle, and the address is the open adapter's.
    let (point, address) = unsafe { (arrival.sp_handle.psp_handle, Address::from_raw(arrival.local_ia_address_ptr)) };
    assert_eq!((point, (address, arrival.conn_qual)), (service.listener.handle(), service.place()));
    assert_eq!((request.remote.ip(), request.local_endpoint), (active.adapter().address()?.ip(), null_mut()));
    assert_eq!(active.state()?, DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
    complete(request, &active, &passive)?;
    assert_refused(get!(dat_cr_query(arrival.cr_handle, DAT_CR_FIELD_ALL)), DAT_INVALID_HANDLE);
    assert_eq!(active.endpoint.query()?.remote_port_qual, arrival.conn_qual);
    Ok(())
}

fn request_outlives_its_psp() -> Outcome {
    let (active, passive, service) = apart()?;
    let request = service.called_by(&active.endpoint, &[])?;
    service.listener.free()?;
    complete(request, &active, &passive)?;
    active.reaches(&passive)
}

fn reserved_takes_one_connection() -> Outcome {
    let (active, passive, service) = apart()?;
    let reserved = passive.adapter().reserve(own_qualifier(0), &passive.endpoint, &service.requests)?;
    let told = get!(dat_rsp_query(reserved.handle(), DAT_RSP_FIELD_ALL))?;
    assert_eq!((told.ep_handle, told.conn_qual), (passive.endpoint.handle(), own_qualifier(0)));
    assert_eq!(passive.state()?, DAT_EP_STATE_RESERVED);
    assert_refused(passive.endpoint.free(), DAT_INVALID_STATE);

    active.endpoint.connect(&service.address, own_qualifier(0), &[], PATIENCE)?;
    let request = service.requests.request(PATIENCE)?;
    assert_eq!(request.local_endpoint, passive.endpoint.handle());
    call!(dat_cr_accept(request.arrival.cr_handle, null_mut(), 0, null()))?;
    [&active, &passive].iter().try_for_each(|end| end.sees(DAT_CONNECTION_EVENT_ESTABLISHED).map(drop))?;

    let late = End::within(&active.zone, None)?;
    late.endpoint.connect(&service.address, own_qualifier(0), &[], PATIENCE)?;
    late.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED)?;
    reserved.free()?;
    active.reaches(&passive)
}

fn reserved_gives_its_endpoint_back() -> Outcome {
    let (active, passive, service) = apart()?;
    let reserve = || passive.adapter().reserve(own_qualifier(0), &passive.endpoint, &service.requests);
    reserve()?.free()?;
    assert_eq!(passive.state()?, DAT_EP_STATE_UNCONNECTED);
    let _reserved = reserve()?;
    active.endpoint.connect(&service.address, own_qualifier(0), &[], PATIENCE)?;
    service.requests.request(PATIENCE)?.reject(&[])?;
    active.sees(DAT_CONNECTION_EVENT_PEER_REJECTED)?;
    assert_eq!(passive.state()?, DAT_EP_STATE_UNCONNECTED);
    Ok(())
}

fn provider_makes_the_endpoint() -> Outcome {
    let (active, parts, mut service) = apart()?;
    service.listener = parts.adapter().listen_with(None, &service.requests, DAT_PSP_PROVIDER_FLAG)?;
    let refused = service.called_by(&active.endpoint, &[])?;
    let discarded = refused.local_endpoint;
    refused.reject(&[])?;
    assert_refused(get!(dat_ep_query(discarded, DAT_EP_FIELD_ALL)), DAT_INVALID_HANDLE);
    active.sees(DAT_CONNECTION_EVENT_PEER_REJECTED)?;
    active.endpoint.reset()?;

    let request = service.called_by(&active.endpoint, &[])?;
    let made = request.local_endpoint;
    assert_eq!(get!(dat_ep_query(made, DAT_EP_FIELD_ALL))?.ep_state, DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING);
    let evds = DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE | DAT_EP_FIELD_CONNECT_EVD_HANDLE;
    let wanted = parts.endpoint.query()?;
    call!(dat_ep_modify(made, evds | DAT_EP_FIELD_PZ_HANDLE, &wanted))?;
    call!(dat_ep_post_recv(made, 0, null(), cookie(9), 0))?;
    call!(dat_cr_accept(request.arrival.cr_handle, null_mut(), 0, null()))?;
    assert_eq!(parts.sees(DAT_CONNECTION_EVENT_ESTABLISHED)?.connection().ep_handle, made);
    active.sees(DAT_CONNECTION_EVENT_ESTABLISHED)?;
    active.finish(active.endpoint.send(&[], 0, 0))?;
    assert_eq!(parts.receives.completion(PATIENCE)?.cookie(), 9);
    Ok(call!(dat_ep_free(made))?)
}

fn handoff_moves_a_request() -> Outcome {
    let (active, passive, first) = apart()?;
    let second = Service::new(passive.adapter())?;
    let request = first.called_by(&active.endpoint, b"passed on")?.arrival.cr_handle;
    assert_refused(call!(dat_cr_handoff(request, own_qualifier(0))), DAT_INVALID_PARAMETER);
    call!(dat_cr_handoff(request, second.listener.qualifier))?;
    assert_refused(call!(dat_cr_reject(request, 0, null())), DAT_INVALID_HANDLE);
    let moved = second.requests.request(PATIENCE)?;
    assert!(moved.private_data.starts_with(b"passed on") && moved.arrival.conn_qual == second.listener.qualifier);
    complete(moved, &active, &passive)?;
    active.reaches(&passive)
}

fn common_uses_socket_addresses() -> Outcome {
    let (active, passive, service) = apart()?;
    let ia = passive.adapter().handle();
    let evd = service.requests.handle();
    let address = service.address.with_port(own_qualifier(0) as u16);
    const SOCK_DGRAM: i32 = 2;
    let stream = DAT_COMM { domain: address.family(), type_: dapl_os::net::TCP.0, protocol: dapl_os::net::TCP.1 };
    let create = |comm: &DAT_COMM| get!(dat_csp_create(ia, comm, address.as_ptr(), evd));
    let connect = || call!(dat_ep_common_connect(active.endpoint.handle(), address.as_ptr(), 20_000_000, 0, null()));
    if !passive.adapter().attributes()?.has("DAT_COMMON_SERVICE_POINTS") {
        assert_eq!(provider(), "ucm");
        assert_refused(create(&stream), DAT_MODEL_NOT_SUPPORTED);
        assert_refused(connect(), DAT_MODEL_NOT_SUPPORTED);
        return Ok(());
    }
    assert_refused(create(&DAT_COMM { type_: SOCK_DGRAM, ..stream }), DAT_COMM_NOT_SUPPORTED);
    let common = create(&stream)?;
    assert_refused(create(&stream), DAT_PORT_IN_USE);
    assert_eq!(get!(dat_get_handle_type(common))?, DAT_HANDLE_TYPE_CSP);
    assert_eq!(get!(dat_csp_query(common, DAT_CSP_FIELD_ALL))?.evd_handle, evd);
    connect()?;
    complete(service.requests.request(PATIENCE)?, &active, &passive)?;
    call!(dat_csp_free(common))?;
    active.reaches(&passive)
}
