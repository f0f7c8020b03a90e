//! Making connections.

use crate::fixtures::*;

cases![
    carries_private_data_both_ways,
    refuses_a_wrong_private_data_length,
    reject_carries_private_data,
    nobody_listens,
    times_out_unanswered,
    giving_up_waits_for_nobody,
    connects_again_after_reset,
    duplicates_a_connection,
    reaches_its_own_adapter,
    crossed_connects_both_complete,
    refuses_what_it_cannot_give,
    many_at_once,
    takes_an_address_cut_to_a_sockaddr_or_says_why,
];

/// Only cma's transport pads private data.
#[track_caller]
fn assert_private_data(got: &[u8], sent: &[u8]) {
    assert_eq!(if provider() == "cma" { &got[..sent.len()] } else { got }, sent);
}

fn carries_private_data_both_ways() -> Outcome {
    let near = zone()?;
    let far = zone()?;
    let service = Service::new(&far.adapter)?;
    let most = far.adapter.attributes()?.provider.max_private_data_size as usize;
    for (asked, answered) in [(0, most), (most, 0), (1, 24), (most, most)] {
        let active = Link::new(&near, None)?;
        let passive = Link::new(&far, None)?;
        let request = service.called_by(&active.endpoint, &pattern(1, asked))?;
        assert_private_data(&request.private_data, &pattern(1, asked));
        passive.accept(request, &pattern(2, answered), PATIENCE)?;
        let established = active.connection.expect(DAT_CONNECTION_EVENT_ESTABLISHED, PATIENCE)?;
        assert_eq!(established.connection().ep_handle, active.endpoint.handle());
        assert_private_data(&established.private_data, &pattern(2, answered));
    }
    Ok(())
}

fn refuses_a_wrong_private_data_length() -> Outcome {
    let (active, passive, service) = apart()?;
    let most = active.adapter().attributes()?.provider.max_private_data_size;
    let data = [0_u8; 4096];
    let (address, qualifier) = service.place();
    for (size, data) in [(most + 1, data.as_ptr()), (-1, data.as_ptr()), (1, null())] {
        let ep = active.endpoint.handle();
        let outcome = call!(dat_ep_connect(ep, address.as_ptr(), qualifier, 1 << 24, size, data.cast(), 0, 0));
        assert_refused(outcome, DAT_INVALID_PARAMETER);
    }
    let request = service.called_by(&active.endpoint, &[])?;
    for (size, data) in [(4096, data.as_ptr()), (-1, data.as_ptr()), (1, null())] {
        let cr = request.arrival.cr_handle;
        assert_refused(call!(dat_cr_accept(cr, passive.endpoint.handle(), size, data.cast())), DAT_INVALID_PARAMETER);
        assert_refused(call!(dat_cr_reject(cr, size, data.cast())), DAT_INVALID_PARAMETER);
    }
    Ok(complete(request, &active, &passive)?)
}

fn reject_carries_private_data() -> Outcome {
    let (active, _, service) = apart()?;
    active.post_receives(0..2)?;
    service.called_by(&active.endpoint, b"may I")?.reject(b"not today")?;
    assert_private_data(&active.sees(DAT_CONNECTION_EVENT_PEER_REJECTED)?.private_data, b"not today");
    assert_eq!((active.state()?, drain(&active.receives)?), (DAT_EP_STATE_DISCONNECTED, flushed(0..2)));
    Ok(())
}

fn nobody_listens() -> Outcome {
    let (active, _passive, service) = apart()?;
    active.endpoint.connect(&service.address, own_qualifier(0), &[], FOREVER)?;
    active.sees(DAT_CONNECTION_EVENT_NON_PEER_REJECTED)?;
    Ok(())
}

fn times_out_unanswered() -> Outcome {
    hasten_ucm();
    let (active, passive, service) = apart()?;
    let began = Instant::now();
    active.endpoint.connect(&service.address, service.listener.qualifier, &[], 10 * MOMENT)?;
    let request = service.requests.request(PATIENCE)?;
    active.sees(DAT_CONNECTION_EVENT_TIMED_OUT)?;
    assert!(began.elapsed() >= 10 * MOMENT);

    passive.post_receives(0..1)?;
    request.accept(&passive.endpoint, &[])?;
    assert_ne!(passive.connection.wait(PATIENCE)?.number(), DAT_CONNECTION_EVENT_ESTABLISHED);
    assert_eq!(drain(&passive.receives)?, flushed(0..1));
    assert_silent(&active.connection);
    Ok(())
}

/// On iWARP the kernel makes whoever destroys a connecting id or its queue pair wait until the peer has answered or
/// been given up. Soft-iWARP's socket shows that we did not.
fn giving_up_waits_for_nobody() -> Outcome {
    hasten_ucm();
    let (active, passive, service) = apart()?;
    let request = service.called_by(&active.endpoint, &[])?;
    let sockets = || std::fs::read_to_string("/proc/net/tcp").unwrap_or_default();
    let to_service = format!(":{:04X} 01 ", service.listener.qualifier);
    active.endpoint.free()?;
    assert!(!on_soft_iwarp() || sockets().contains(&to_service), "freeing the endpoint outlasted its request");
    request.accept(&passive.endpoint, &[])?;
    assert_ne!(passive.connection.wait(PATIENCE)?.number(), DAT_CONNECTION_EVENT_ESTABLISHED);
    Ok(())
}

fn connects_again_after_reset() -> Outcome {
    let (active, passive, service) = apart()?;
    for _ in 0..3 {
        service.join(&active, &passive)?;
        active.reaches(&passive)?;
        passive.reaches(&active)?;
        assert_refused(active.endpoint.reset(), DAT_INVALID_STATE);
        assert_refused(service.called_by(&active.endpoint, &[]), DAT_INVALID_STATE);
        active.disconnect(PATIENCE)?;
        passive.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
        for end in [&active, &passive] {
            end.endpoint.reset()?;
            assert_eq!(end.state()?, DAT_EP_STATE_UNCONNECTED);
        }
    }
    Ok(())
}

fn duplicates_a_connection() -> Outcome {
    let (model, passive, service) = apart()?;
    let copy = End::within(&model.zone, None)?;
    let other = End::within(&passive.zone, None)?;
    let ep = copy.endpoint.handle();
    let data = b"again".as_ptr().cast();
    let duplicate = || call!(dat_ep_dup_connect(ep, model.endpoint.handle(), DAT_TIMEOUT_INFINITE, 5, data, 0));
    assert_refused(duplicate(), DAT_INVALID_STATE);
    service.join(&model, &passive)?;
    duplicate()?;
    let request = service.requests.request(PATIENCE)?;
    assert_private_data(&request.private_data, b"again");
    complete(request, &copy, &other)?;
    copy.reaches(&other)?;
    model.reaches(&passive)
}

fn reaches_its_own_adapter() -> Outcome {
    let zone = zone()?;
    let (active, passive) = connected_in(&zone, &zone, None)?;
    active.reaches(&passive)?;
    passive.reaches(&active)
}

fn crossed_connects_both_complete() -> Outcome {
    let (near, far, far_service) = apart()?;
    let near_service = Service::new(near.adapter())?;
    let near_other = End::within(&near.zone, None)?;
    let far_other = End::within(&far.zone, None)?;
    let outward = far_service.called_by(&near.endpoint, &[])?;
    let inward = near_service.called_by(&far_other.endpoint, &[])?;
    complete(inward, &far_other, &near_other)?;
    complete(outward, &near, &far)?;
    near.reaches(&far)?;
    far_other.reaches(&near_other)
}

fn refuses_what_it_cannot_give() -> Outcome {
    let (active, passive, service) = apart()?;
    let (address, qualifier) = service.place();
    let connect = |address: &Address, timeout, qos| active.endpoint.connect_with(address, qualifier, &[], timeout, qos);
    assert_refused(connect(&address, Duration::ZERO, 0), DAT_INVALID_PARAMETER);
    assert_refused(connect(&address, PATIENCE, DAT_QOS_PREMIUM), DAT_MODEL_NOT_SUPPORTED);
    let mut alien = address;
    alien.0[..2].copy_from_slice(&1u16.to_ne_bytes()); // AF_UNIX
    assert_refused(connect(&alien, PATIENCE, 0), DAT_INVALID_ADDRESS);
    Ok(service.join(&active, &passive)?)
}

/// Each request names its endpoint, so a connection to the wrong one shows in the data.
fn many_at_once() -> Outcome {
    const COUNT: usize = 40;
    let near = zone()?;
    let far = zone()?;
    let service = Service::at(&far.adapter, None, COUNT)?;
    let ends = |zone| (0..COUNT).map(|_| Link::new(zone, None)).collect::<Result<Vec<_>>>();
    let actives = ends(&near)?;
    let passives = ends(&far)?;
    for (index, active) in actives.iter().enumerate() {
        active.endpoint.connect(&service.address, service.listener.qualifier, &[index as u8], PATIENCE)?;
    }
    for _ in 0..COUNT {
        let request = service.requests.request(PATIENCE)?;
        let passive = &passives[usize::from(request.private_data[0])];
        passive.endpoint.receive(&[], 0)?;
        request.accept(&passive.endpoint, &[])?;
    }
    for (active, passive) in actives.iter().zip(&passives) {
        active.connection.expect(DAT_CONNECTION_EVENT_ESTABLISHED, PATIENCE)?;
        active.endpoint.send(&[], 0, 0)?;
        passive.receives.completion(PATIENCE)?;
    }
    Ok(())
}

/// MVAPICH2 passes on 16 bytes of an address, and what follows them is anything. On RoCE that loses ucm's GID.
fn takes_an_address_cut_to_a_sockaddr_or_says_why() -> Outcome {
    let (active, passive, mut service) = apart()?;
    service.address.0[16..].fill(0xa5);
    let has_no_lid = service.address.0[2..4] == [0, 0];
    if provider() == "ucm" && has_no_lid {
        assert_refused(service.join(&active, &passive), DAT_INVALID_ADDRESS);
        assert_said(&["all 28 bytes", "use scm or cma"]);
        return Ok(());
    }
    service.join(&active, &passive)?;
    active.reaches(&passive)
}
