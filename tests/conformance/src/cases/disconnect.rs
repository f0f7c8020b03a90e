//! Ending connections.

use crate::fixtures::*;

cases![
    flushes_before_the_event_at_both_ends,
    graceful_completes_the_posted_sends,
    graceful_completes_suppressed_writes,
    abrupt_never_waits_for_the_peer,
    abrupt_cuts_a_graceful_one_short,
    both_ends_at_once,
    short_writes_that_meet_a_disconnect_break_nothing,
    while_connecting,
    later_work_is_flushed,
];

fn flushes_before_the_event_at_both_ends() -> Outcome {
    let near = zone()?;
    let far = zone()?;
    for (flags, by_active) in
        [DAT_CLOSE_ABRUPT_FLAG, DAT_CLOSE_GRACEFUL_FLAG].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let (active, passive) = connected_in(&near, &far, None)?;
        [&active, &passive].iter().try_for_each(|end| end.post_receives(0..5))?;
        if by_active { &active } else { &passive }.endpoint.disconnect(flags)?;
        for end in [&active, &passive] {
            assert_eq!(end.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?.connection().ep_handle, end.endpoint.handle());
            assert_eq!(drain(&end.receives)?, flushed(0..5));
            assert_eq!(end.endpoint.status()?, (DAT_EP_STATE_DISCONNECTED, true, true));
        }
    }
    Ok(())
}

/// The receives come only after the call, so none of the sends can have finished before it.
fn graceful_completes_the_posted_sends() -> Outcome {
    let (active, passive) = connected()?;
    let data = pattern(1, BUFFER_SIZE);
    let inbox = passive.zone.buffer(8 * BUFFER_SIZE)?;
    active.buffer.write(0, &data);
    (0..8).try_for_each(|cookie| active.endpoint.send(&[active.buffer.all()], cookie, 0))?;
    active.endpoint.disconnect(DAT_CLOSE_GRACEFUL_FLAG)?;
    assert_eq!(active.state()?, DAT_EP_STATE_DISCONNECT_PENDING);
    assert_refused(active.endpoint.send(&[], 0, 0), DAT_INVALID_STATE);
    for slot in 0..8 {
        passive.endpoint.receive(&[inbox.segment(slot * BUFFER_SIZE..(slot + 1) * BUFFER_SIZE)], slot as u64)?;
    }
    let succeeded: Vec<_> = (0..8).map(|cookie| (cookie, DAT_DTO_SUCCESS)).collect();
    for (end, evd) in [(&active, &active.requests), (&passive, &passive.receives)] {
        end.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
        assert_eq!(drain(evd)?, succeeded);
    }
    assert_holds(&inbox, 0, &data.repeat(8));
    Ok(())
}

fn graceful_completes_suppressed_writes() -> Outcome {
    const SLOT: usize = BUFFER_SIZE / 16;
    let (active, passive) = connected()?;
    active.buffer.write(0, &pattern(1, BUFFER_SIZE));
    for slot in (0..16).map(|index| index * SLOT..(index + 1) * SLOT) {
        let from = active.buffer.segment(slot.clone());
        let to = passive.buffer.remote(slot);
        active.endpoint.write(&[from], &to, 0, DAT_COMPLETION_SUPPRESS_FLAG)?;
    }
    active.disconnect(PATIENCE)?;
    passive.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
    assert_holds(&passive.buffer, 0, &pattern(1, BUFFER_SIZE));
    assert_eq!(drain(&active.requests)?, []);
    Ok(())
}

fn abrupt_never_waits_for_the_peer() -> Outcome {
    let (peer, end) = Peer::connected(|_end, _| sleep_for_ever())?;
    peer.process.freeze();
    (0..4).try_for_each(|cookie| end.endpoint.send(&[end.buffer.all()], cookie, 0))?;
    end.endpoint.disconnect(DAT_CLOSE_ABRUPT_FLAG)?;
    end.connection.expect(DAT_CONNECTION_EVENT_DISCONNECTED, Duration::from_secs(2))?;
    assert_eq!(drain(&end.requests)?, flushed(0..4));
    end.adapter().close(DAT_CLOSE_ABRUPT_FLAG)?;
    peer.kill();
    Ok(())
}

fn abrupt_cuts_a_graceful_one_short() -> Outcome {
    let (active, passive) = connected()?;
    active.endpoint.send(&[active.buffer.all()], 0, 0)?;
    active.endpoint.disconnect(DAT_CLOSE_GRACEFUL_FLAG)?;
    assert_silent(&active.connection);
    active.endpoint.disconnect(DAT_CLOSE_ABRUPT_FLAG)?;
    active.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
    assert_eq!(drain(&active.requests)?, flushed(0..1));
    passive.sees_the_end()
}

fn both_ends_at_once() -> Outcome {
    let near = zone()?;
    let far = zone()?;
    for round in 0..10 {
        let (active, passive) = connected_in(&near, &far, None)?;
        for end in [&active, &passive, &active] {
            end.endpoint.disconnect(round % 2)?;
        }
        for end in [&active, &passive] {
            end.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
            assert_refused(end.connection.wait(MOMENT / 10), DAT_TIMEOUT_EXPIRED);
        }
    }
    Ok(())
}

/// Intel MPI's last writes are still going out when its peer disconnects, and it complains of BROKEN.
fn short_writes_that_meet_a_disconnect_break_nothing() -> Outcome {
    let near = zone()?;
    let far = zone()?;
    for _ in 0..10 {
        let (active, passive) = connected_in(&near, &far, None)?;
        let local = [active.buffer.segment(0..4)];
        let remote = passive.buffer.remote(0..4);
        passive.endpoint.disconnect(DAT_CLOSE_ABRUPT_FLAG)?;
        (0..4).try_for_each(|_| active.endpoint.write(&local, &remote, 0, DAT_COMPLETION_SUPPRESS_FLAG))?;
        active.disconnect(PATIENCE)?;
    }
    Ok(())
}

fn while_connecting() -> Outcome {
    hasten_ucm();
    let (active, passive, service) = apart()?;
    active.post_receives(0..2)?;
    let request = service.called_by(&active.endpoint, &[])?;
    active.endpoint.disconnect(DAT_CLOSE_ABRUPT_FLAG)?;
    active.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
    assert_eq!(drain(&active.receives)?, flushed(0..2));
    request.accept(&passive.endpoint, &[])?;
    assert_ne!(passive.connection.wait(PATIENCE)?.number(), DAT_CONNECTION_EVENT_ESTABLISHED);
    Ok(())
}

fn later_work_is_flushed() -> Outcome {
    let (active, passive) = connected()?;
    active.disconnect(PATIENCE)?;
    passive.sees(DAT_CONNECTION_EVENT_DISCONNECTED)?;
    for (end, other) in [(&active, &passive), (&passive, &active)] {
        let local = [end.buffer.segment(0..8)];
        let remote = other.buffer.remote(0..8);
        end.post_receives(0..2)?;
        end.endpoint.send(&local, 0, 0)?;
        end.endpoint.write(&local, &remote, 1, 0)?;
        end.endpoint.read(&local, &remote, 2, 0)?;
        assert_eq!((drain(&end.receives)?, drain(&end.requests)?), (flushed(0..2), flushed(0..3)));
    }
    Ok(())
}
