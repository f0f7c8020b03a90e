//! Event dispatchers.

use crate::fixtures::*;

cases![
    empty_has_the_exact_status_that_programs_compare,
    holds_what_was_asked_in_order,
    wait_honours_its_threshold,
    wait_lasts_its_timeout,
    wait_wakes_for_a_completion,
    unwaitable_wakes_any_waiter,
    free_or_close_aborts_a_waiter,
    has_one_waiter_at_a_time,
    resize_keeps_software_events,
    resize_keeps_completions,
    takes_every_stream_at_once,
    in_use_is_not_freed,
    short_dto_evd_loses_nothing,
    one_evd_serves_ever_more_endpoints,
];

const KINDS: [DAT_EVD_FLAGS; 4] = [DAT_EVD_DTO_FLAG, DAT_EVD_CONNECTION_FLAG, DAT_EVD_CR_FLAG, DAT_EVD_SOFTWARE_FLAG];

/// Does `act` while another thread waits on `evd` with no timeout, and gives the outcome of that wait.
fn while_waiting(evd: &Evd, act: impl FnOnce() -> Result<()>) -> Result<Event> {
    let handle = evd.handle() as usize;
    let waiter = std::thread::spawn(move || {
        let mut event = DAT_EVENT::default();
        let mut more = 0;
        call!(dat_evd_wait(handle as _, DAT_TIMEOUT_INFINITE, 1, &mut event, &mut more)).map(|()| event.event_number)
    });
    eventually("the thread waits", || evd.poll().is_err());
    std::thread::sleep(MOMENT / 4);
    act().expect("the call beside a waiter succeeds");
    let event_number = waiter.join().expect("the waiter returns")?;
    Ok(Event { raw: DAT_EVENT { event_number, ..Default::default() }, private_data: Vec::new() })
}

fn values(evd: &Evd) -> Result<Vec<usize>> {
    std::iter::from_fn(|| evd.poll().transpose()).map(|event| Ok(event?.software().pointer as usize)).collect()
}

fn empty_has_the_exact_status_that_programs_compare() -> Outcome {
    let adapter = open()?;
    for (flags, class) in [(DAT_EVD_DTO_FLAG, 0), (DAT_EVD_CONNECTION_FLAG, DAT_CLASS_ERROR)] {
        let evd = adapter.evd(4, flags)?;
        let status = |function, kind| Some(Error::Call { function, status: class | kind });
        assert_eq!(get!(dat_evd_dequeue(evd.handle())).err(), status("dat_evd_dequeue", DAT_QUEUE_EMPTY));
        assert_eq!(evd.wait(Duration::ZERO).err(), status("dat_evd_wait", DAT_TIMEOUT_EXPIRED));
    }
    Ok(())
}

fn holds_what_was_asked_in_order() -> Outcome {
    let adapter = open()?;
    for asked in [1, 2, 7, 64, 1000] {
        let evd = adapter.evd(asked, DAT_EVD_SOFTWARE_FLAG)?;
        let told = evd.query()?;
        assert_eq!((told.ia_handle, told.evd_flags), (adapter.handle(), DAT_EVD_SOFTWARE_FLAG));
        assert!(told.evd_qlen as usize >= asked);
        (0..told.evd_qlen as usize).try_for_each(|value| evd.post(value))?;
        assert_refused(evd.post(0), DAT_QUEUE_FULL);
        assert_eq!(values(&evd)?, Vec::from_iter(0..told.evd_qlen as usize));
    }
    Ok(())
}

fn wait_honours_its_threshold() -> Outcome {
    let evd = open()?.evd(8, DAT_EVD_SOFTWARE_FLAG)?;
    let mut event = DAT_EVENT::default();
    (1..=2).try_for_each(|value| evd.post(value))?;
    assert_refused(get!(dat_evd_wait(evd.handle(), 1000, 3, &mut event)), DAT_TIMEOUT_EXPIRED);
    for impossible in [0, evd.query()?.evd_qlen + 1] {
        assert_refused(get!(dat_evd_wait(evd.handle(), 0, impossible, &mut event)), DAT_INVALID_PARAMETER);
    }
    let poster = evd.clone();
    let poster = std::thread::spawn(move || {
        std::thread::sleep(MOMENT);
        poster.post(3)
    });
    assert_eq!(get!(dat_evd_wait(evd.handle(), DAT_TIMEOUT_INFINITE, 3, &mut event))?, 2);
    assert_eq!((event.event_number, event.evd_handle), (DAT_SOFTWARE_EVENT, evd.handle()));
    assert_eq!(values(&evd)?, [2, 3]);
    Ok(poster.join().expect("the thread ends")?)
}

fn wait_lasts_its_timeout() -> Outcome {
    let adapter = open()?;
    for flags in KINDS {
        let evd = adapter.evd(4, flags)?;
        let began = Instant::now();
        assert_silent(&evd);
        assert!(began.elapsed() >= MOMENT);
    }
    Ok(())
}

fn wait_wakes_for_a_completion() -> Outcome {
    let (active, passive) = connected()?;
    for _ in 0..3 {
        passive.post_receives(0..1)?;
        while_waiting(&passive.receives, || active.endpoint.send(&[], 0, 0))?.expect(DAT_DTO_COMPLETION_EVENT)?;
    }
    Ok(())
}

fn unwaitable_wakes_any_waiter() -> Outcome {
    let adapter = open()?;
    for evd in KINDS.map(|flags| adapter.evd(4, flags)).into_iter().chain([Ok(adapter.errors())]) {
        let evd = evd?;
        assert_refused(while_waiting(&evd, || call!(dat_evd_set_unwaitable(evd.handle()))), DAT_INVALID_STATE);
        assert_refused(evd.wait(FOREVER), DAT_INVALID_STATE);
        assert_ne!(evd.query()?.evd_state & DAT_EVD_STATE_UNWAITABLE, 0);
        assert!(evd.poll()?.is_none());
        call!(dat_evd_clear_unwaitable(evd.handle()))?;
        assert_refused(evd.wait(Duration::ZERO), DAT_TIMEOUT_EXPIRED);
    }
    Ok(())
}

fn free_or_close_aborts_a_waiter() -> Outcome {
    for flags in KINDS {
        let adapter = open()?;
        let freed = adapter.evd(4, flags)?;
        let closed = adapter.evd(4, flags)?;
        assert_refused(while_waiting(&freed, || freed.free()), DAT_ABORT);
        assert_refused(while_waiting(&closed, || adapter.close(DAT_CLOSE_ABRUPT_FLAG)), DAT_ABORT);
    }
    let adapter = open()?;
    assert_refused(while_waiting(&adapter.errors(), || adapter.close(DAT_CLOSE_GRACEFUL_FLAG)), DAT_ABORT);
    Ok(())
}

fn has_one_waiter_at_a_time() -> Outcome {
    let evd = open()?.evd(4, DAT_EVD_SOFTWARE_FLAG)?;
    let second_wait = || {
        assert_refused(evd.wait(FOREVER), DAT_INVALID_STATE);
        evd.post(1)
    };
    while_waiting(&evd, second_wait)?.expect(DAT_SOFTWARE_EVENT)?;
    Ok(())
}

fn resize_keeps_software_events() -> Outcome {
    let adapter = open()?;
    for flags in KINDS {
        let evd = adapter.evd(4, flags | DAT_EVD_SOFTWARE_FLAG)?;
        (0..4).try_for_each(|value| evd.post(value))?;
        evd.poll()?;
        evd.post(4)?;
        assert_refused(call!(dat_evd_resize(evd.handle(), 2)), DAT_INVALID_STATE);
        call!(dat_evd_resize(evd.handle(), 500))?;
        (5..=500).try_for_each(|value| evd.post(value))?;
        assert_eq!(values(&evd)?, Vec::from_iter(1..=500));
        call!(dat_evd_resize(evd.handle(), 2))?;
    }
    call!(dat_evd_resize(adapter.errors().handle(), 500))?;
    assert!(adapter.errors().query()?.evd_qlen >= 500);
    Ok(())
}

fn resize_keeps_completions() -> Outcome {
    let (active, passive) = connected()?;
    passive.post_receives(0..8)?;
    (0..8).try_for_each(|_| active.finish(active.endpoint.send(&[], 0, 0)).map(drop))?;
    call!(dat_evd_resize(passive.receives.handle(), 5000))?;
    for due in 0..8 {
        assert_eq!(passive.receives.completion(PATIENCE)?.cookie(), due);
    }
    active.reaches(&passive)
}

fn takes_every_stream_at_once() -> Outcome {
    let active = End::new()?;
    let zone = zone()?;
    let evd = zone.adapter.evd(16, KINDS.iter().sum::<u32>() | DAT_EVD_RMR_BIND_FLAG)?;
    let endpoint = zone.endpoint([Some(&evd); 3], None, None)?;
    let listener = zone.adapter.listen(None, &evd)?;
    (0..2).try_for_each(|cookie| endpoint.receive(&[], cookie))?;
    active.endpoint.connect(&zone.adapter.address()?, listener.qualifier, &[], PATIENCE)?;
    evd.request(PATIENCE)?.accept(&endpoint, &[])?;
    evd.expect(DAT_CONNECTION_EVENT_ESTABLISHED, PATIENCE)?;
    active.sees(DAT_CONNECTION_EVENT_ESTABLISHED)?;
    evd.post(0)?;
    evd.expect(DAT_SOFTWARE_EVENT, PATIENCE)?;
    active.finish(active.endpoint.send(&[], 0, 0))?;
    active.disconnect(PATIENCE)?;
    assert_eq!(evd.completion(PATIENCE)?.cookie(), 0);
    assert_eq!(evd.wait(PATIENCE)?.completion().status, DAT_DTO_ERR_FLUSHED);
    evd.expect(DAT_CONNECTION_EVENT_DISCONNECTED, PATIENCE)?;
    assert_refused(zone.adapter.evd(4, DAT_EVD_ASYNC_FLAG), DAT_INVALID_PARAMETER);
    Ok(())
}

fn in_use_is_not_freed() -> Outcome {
    let (_, end, service) = apart()?;
    for evd in [&end.receives, &end.requests, &end.connection, &service.requests] {
        assert_refused(evd.free(), DAT_INVALID_STATE);
    }
    assert_refused(call!(dat_evd_free(end.adapter().errors().handle())), DAT_INVALID_STATE);
    end.endpoint.free()?;
    Ok(end.receives.free()?)
}

/// Each endpoint outgrows the room that the EVD had, and all their completions wait in it at once.
fn one_evd_serves_ever_more_endpoints() -> Outcome {
    const EACH: u64 = 40;
    let near = zone()?;
    let far = zone()?;
    let attributes = endpoint_attributes(EACH as usize, EACH as usize);
    let service = Service::new(&far.adapter)?;
    let receives = far.adapter.evd(1, DAT_EVD_DTO_FLAG)?;
    let connect = |_| -> Result<_> {
        let active = Link::new(&near, Some(&attributes))?;
        let connection = far.adapter.evd(4, DAT_EVD_CONNECTION_FLAG)?;
        let endpoint = far.endpoint([Some(&receives), None, Some(&connection)], Some(&attributes), None)?;
        let passive = Link { endpoint, requests: receives.clone(), receives: receives.clone(), connection };
        service.join(&active, &passive).map(|()| (active, passive))
    };
    let pairs = (0..6).map(connect).collect::<Result<Vec<_>>>()?;
    for (active, passive) in &pairs {
        passive.endpoint.receive(&[], 0)?;
        while_waiting(&receives, || active.endpoint.send(&[], 0, 0))?.expect(DAT_DTO_COMPLETION_EVENT)?;
        active.requests.completion(PATIENCE)?;
    }
    for (index, (active, passive)) in (0..).zip(&pairs) {
        (0..EACH).try_for_each(|cookie| passive.endpoint.receive(&[], index * EACH + cookie))?;
        (0..EACH).try_for_each(|_| active.endpoint.send(&[], 0, 0))?;
        (0..EACH).try_for_each(|_| active.requests.completion(PATIENCE).map(drop))?;
    }
    let mut due = Vec::from_iter((0..6).map(|index| index * EACH));
    for _ in 0..6 * EACH {
        let cookie = receives.completion(PATIENCE)?.cookie();
        let due = &mut due[(cookie / EACH) as usize];
        assert_eq!(cookie, std::mem::replace(due, cookie + 1));
    }
    Ok(())
}

fn short_dto_evd_loses_nothing() -> Outcome {
    const COUNT: u64 = 200;
    let attributes = endpoint_attributes(COUNT as usize, COUNT as usize);
    let active = End::within(&zone()?, Some(&attributes))?;
    let zone = zone()?;
    let receives = zone.adapter.evd(1, DAT_EVD_DTO_FLAG)?;
    let connection = zone.adapter.evd(4, DAT_EVD_CONNECTION_FLAG)?;
    let endpoint = zone.endpoint([Some(&receives), None, Some(&connection)], Some(&attributes), None)?;
    let passive = Link { endpoint, requests: receives.clone(), receives, connection };
    Service::new(&zone.adapter)?.join(&active, &passive)?;
    (0..COUNT).try_for_each(|cookie| passive.endpoint.receive(&[], cookie))?;
    (0..COUNT).try_for_each(|cookie| active.endpoint.send(&[], cookie, 0))?;
    for evd in [&active.requests, &passive.receives] {
        for due in 0..COUNT {
            assert_eq!(evd.completion(PATIENCE)?.cookie(), due);
        }
    }
    Ok(())
}
