//! A peer is killed. The survivor learns of it, and every operation that it posted completes once.

use crate::fixtures::*;

cases![
    while_idle,
    before_it_answers,
    before_it_is_answered,
    in_mid_transfer,
    while_it_writes,
    leaving_a_child_behind,
    exits_with_everything_open,
];

fn assert_survives(start: impl FnOnce(End, &Line) -> Outcome + Portable, end_it: impl FnOnce(Peer)) -> Outcome {
    hasten_ucm();
    let (peer, end) = Peer::connected(start)?;
    end.post_receives(0..4)?;
    peer.line.meet()?;
    end_it(peer);
    end.sees_the_end()?;
    assert_eq!((drain(&end.receives)?, end.state()?), (flushed(0..4), DAT_EP_STATE_DISCONNECTED));
    assert_silent(&end.connection);
    Ok(end.adapter().close(DAT_CLOSE_ABRUPT_FLAG)?)
}

fn meet_and_sleep(line: &Line) -> Outcome {
    line.meet()?;
    sleep_for_ever()
}

fn while_idle() -> Outcome {
    assert_survives(|_end, line| meet_and_sleep(line), |peer| peer.kill())
}

fn leaving_a_child_behind() -> Outcome {
    let start = |_end, line: &Line| {
        let child = Peer::start(|line| {
            outlive_parent();
            meet_and_sleep(line)
        })?;
        child.line.meet()?;
        meet_and_sleep(line)
    };
    assert_survives(start, |peer| peer.kill())
}

fn exits_with_everything_open() -> Outcome {
    let start = |end: End, line: &Line| {
        let evd = end.receives.clone();
        std::thread::spawn(move || evd.wait(FOREVER).is_ok());
        line.meet()?;
        std::process::exit(0)
    };
    assert_survives(start, Peer::passes)
}

fn while_it_writes() -> Outcome {
    hasten_ucm();
    let (peer, end) = Peer::connected(|end, line| {
        let outbox = end.zone.buffer(1 << 20)?;
        let target = line.receive()?;
        outbox.fill(0..1 << 20, 1);
        loop {
            end.finish(end.endpoint.write(&[outbox.all()], &target, 0, 0))?;
        }
    })?;
    let inbox = end.zone.buffer(1 << 20)?;
    peer.line.send(inbox.remote(0..1 << 20))?;
    eventually("a write has begun", || inbox.byte(0) == 1);
    peer.kill();
    end.sees_the_end()?;
    Ok(inbox.free()?)
}

fn before_it_answers() -> Outcome {
    hasten_ucm();
    let peer = Peer::start(|line| {
        let service = Service::new(&open()?)?;
        line.send_place(service.place())?;
        service.requests.request(PATIENCE)?;
        meet_and_sleep(line)
    })?;
    let end = End::new()?;
    let (address, qualifier) = peer.line.receive_place()?;
    end.post_receives(0..2)?;
    end.endpoint.connect(&address, qualifier, &[], FOREVER)?;
    peer.line.meet()?;
    peer.kill();
    assert_never_connects(&end)
}

fn before_it_is_answered() -> Outcome {
    hasten_ucm();
    let peer = Peer::start(|line| {
        let end = End::new()?;
        let (address, qualifier) = line.receive_place()?;
        end.endpoint.connect(&address, qualifier, &[], FOREVER)?;
        sleep_for_ever()
    })?;
    let end = End::new()?;
    let service = Service::new(end.adapter())?;
    peer.line.send_place(service.place())?;
    let request = service.requests.request(PATIENCE)?;
    peer.kill();
    end.post_receives(0..2)?;
    request.accept(&end.endpoint, &[])?;
    assert_never_connects(&end)
}

fn assert_never_connects(end: &End) -> Outcome {
    assert_ne!(end.connection.wait(PATIENCE)?.number(), DAT_CONNECTION_EVENT_ESTABLISHED);
    assert_eq!((drain(&end.receives)?, end.state()?), (flushed(0..2), DAT_EP_STATE_DISCONNECTED));
    Ok(())
}

fn in_mid_transfer() -> Outcome {
    const SIZE: usize = 1 << 19;
    hasten_ucm();
    let (peer, end) = Peer::connected(|end, line| {
        let memory = end.zone.buffer(SIZE)?;
        line.send(memory.remote(0..SIZE))?;
        sleep_for_ever()
    })?;
    let memory = end.zone.buffer(SIZE)?;
    let target = peer.line.receive()?;
    let post = |cookie: u64| match cookie % 3 {
        0 => end.endpoint.read(&[memory.all()], &target, cookie, 0),
        1 => end.endpoint.write(&[memory.all()], &target, cookie, 0),
        _ => end.endpoint.write(&[memory.segment(0..8)], &target, cookie, 0),
    };
    (0..8).try_for_each(post)?;
    let mut statuses = Vec::new();
    for due in 0..40 {
        if due == 6 {
            peer.kill();
        }
        let event = end.requests.wait(PATIENCE)?;
        assert_eq!(event.cookie(), due);
        statuses.push(event.completion().status);
        if due + 8 < 40 {
            // While the connection is ending, a post may be refused for a moment.
            eventually("the post is taken", || post(due + 8).is_ok());
        }
    }
    end.sees_the_end()?;
    assert_eq!(drain(&end.requests)?, []);
    let succeeded = statuses.iter().take_while(|&&status| status == DAT_DTO_SUCCESS).count();
    assert!((6..=14).contains(&succeeded) && !statuses[succeeded..].contains(&DAT_DTO_SUCCESS), "{statuses:?}");
    Ok(())
}
