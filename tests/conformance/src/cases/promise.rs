//! What RDMA promises, which no provider may trade for speed. Each peer here is another process.

use crate::fixtures::*;

cases![
    writes_land_in_order_with_no_call_at_either_end,
    train_of_writes_leaves_with_no_further_call,
    reads_and_atomics_need_no_call_at_the_target,
    send_never_overtakes_a_write,
    two_floods_do_not_deadlock,
    #[cfg(unix)]
    posting_and_polling_allocate_nothing,
    blocked_waiter_uses_no_processor,
];

const WRITE_SIZES: [usize; 8] = [1, 64, 700, 4097, 8384, 40_000, 300_000, 1 << 20];

/// Both ends spin on memory, as Intel MPI does. The target checks everything as soon as the last byte shows.
fn writes_land_in_order_with_no_call_at_either_end() -> Outcome {
    const ROUNDS: usize = 48;
    let size_of = |round: usize| WRITE_SIZES[round % WRITE_SIZES.len()];
    let bounce = move |end: End, line: &Line, serves: bool| -> Outcome {
        let outbox = end.zone.buffer(2 << 20)?;
        let inbox = end.zone.buffer(2 << 20)?;
        let target = line.trade(inbox.remote(0..inbox.size()))?;
        for round in 0..2 * ROUNDS {
            let size = size_of(round / 2);
            let mark = round as u8 + 1;
            if (round % 2 == 0) == serves {
                inbox.fill(0..2 * size_of(round.div_ceil(2)), 0);
                outbox.fill(0..2 * size, mark);
                for start in [0, size] {
                    let to = DAT_RMR_TRIPLET { virtual_address: target.virtual_address + start as u64, ..target };
                    end.endpoint.write(&[outbox.segment(start..start + size)], &to, 0, 0)?;
                }
                continue;
            }
            let began = Instant::now();
            while inbox.byte(2 * size - 1) != mark {
                assert!(began.elapsed() < PATIENCE, "a write of {size} bytes never landed");
                std::thread::yield_now();
            }
            let stale = (0..2 * size).rev().step_by(61).find(|&offset| inbox.byte(offset) != mark);
            assert_eq!(stale, None, "the last byte of two writes of {size} overtook another");
            if round > 0 {
                (0..2).try_for_each(|_| end.requests.completion(PATIENCE).map(drop))?;
            }
        }
        Ok(line.meet()?)
    };
    let (peer, end) = Peer::connected(move |end, line| bounce(end, line, false))?;
    bounce(end, &peer.line, true).map(|()| peer.passes())
}

/// Trains that end in a short write could teach a provider to hold the long ones back. The last train has no such end.
fn train_of_writes_leaves_with_no_further_call() -> Outcome {
    const LONG: usize = 8384;
    const WRITES: usize = 3;
    const ROUNDS: u8 = 60;
    // Soft's tick is 2 ms, and the rest is for a busy machine. The kernel by itself lets held data go after 200 ms.
    const PROMPT: Duration = Duration::from_millis(100);
    let mut times = Vec::new();
    let (peer, end) = Peer::connected(|end, line| {
        let outbox = end.zone.buffer(LONG)?;
        let target = line.receive::<DAT_RMR_TRIPLET>()?;
        for size in [LONG, 64, LONG, 64, LONG] {
            for round in 1..=ROUNDS {
                outbox.fill(0..LONG, round);
                for (place, length) in
                    [size, size, size, 8].into_iter().enumerate().take(WRITES + usize::from(round < ROUNDS))
                {
                    let to =
                        DAT_RMR_TRIPLET { virtual_address: target.virtual_address + (place * LONG) as u64, ..target };
                    end.endpoint.write(&[outbox.segment(0..length)], &to, 0, DAT_COMPLETION_SUPPRESS_FLAG)?;
                }
                if round < ROUNDS {
                    end.endpoint.write(&[], &target, 0, 0)?;
                    while end.requests.poll()?.is_none() {
                        std::thread::yield_now();
                    }
                }
            }
            line.send(size as u64)?;
            line.meet()?;
            end.finish(end.endpoint.write(&[], &target, 0, 0))?;
        }
        Ok(line.meet()?)
    })?;
    let inbox = end.zone.buffer((WRITES + 1) * LONG)?;
    peer.line.send(inbox.remote(0..inbox.size()))?;
    for _ in 0..5 {
        let size = peer.line.receive::<u64>()? as usize;
        let posted = Instant::now();
        while (0..WRITES).any(|place| inbox.byte(place * LONG + size - 1) != ROUNDS) {
            assert!(posted.elapsed() < PATIENCE, "a train of writes of {size} bytes never came");
            std::thread::yield_now();
        }
        times.push((size, posted.elapsed()));
        inbox.fill(0..inbox.size(), 0);
        peer.line.meet()?;
    }
    let is_prompt = |size| times.iter().any(|it| it.0 == size && it.1 < PROMPT);
    assert!(is_prompt(LONG) && is_prompt(64), "{times:?}");
    peer.line.meet()?;
    peer.passes();
    Ok(())
}

fn reads_and_atomics_need_no_call_at_the_target() -> Outcome {
    let (peer, end) = Peer::connected(|end, line| {
        end.buffer.write(8, &pattern(1, BUFFER_SIZE - 8));
        // Polling may make a provider leave the work to its caller, who then never calls again.
        (0..1000).try_for_each(|_| end.receives.poll().map(drop))?;
        line.send(end.buffer.remote(0..BUFFER_SIZE))?;
        line.meet()?;
        assert_eq!(end.buffer.word(0), if has(ATOMICS) { 30 } else { 0 });
        Ok(())
    })?;
    let target = peer.line.receive()?;
    for size in [16, 5000, BUFFER_SIZE] {
        end.finish(end.endpoint.read(&[end.buffer.segment(0..size)], &target, 0, 0))?;
        assert_holds(&end.buffer, 8, &pattern(1, BUFFER_SIZE - 8)[..size - 8]);
        if has(ATOMICS) {
            end.finish(end.endpoint.fetch_add(end.buffer.segment(0..8), &target, 10, 0))?;
        }
    }
    peer.line.meet()?;
    peer.passes();
    Ok(())
}

fn send_never_overtakes_a_write() -> Outcome {
    let (peer, end) = Peer::connected(|end, line| {
        let inbox = end.zone.buffer(1 << 20)?;
        for size in WRITE_SIZES {
            end.post_receives(0..1)?;
            line.send(inbox.remote(0..size))?;
            end.receives.completion(PATIENCE)?;
            assert_eq!(inbox.byte(size - 1), size as u8 | 1);
            assert_holds(&inbox, 0, &vec![size as u8 | 1; size]);
            inbox.fill(0..size, 0);
        }
        Ok(line.meet()?)
    })?;
    let outbox = end.zone.buffer(1 << 20)?;
    for size in WRITE_SIZES {
        outbox.fill(0..size, size as u8 | 1);
        end.endpoint.write(&[outbox.segment(0..size)], &peer.line.receive()?, 0, DAT_COMPLETION_SUPPRESS_FLAG)?;
        end.finish(end.endpoint.send(&[end.buffer.segment(0..4)], 0, 0))?;
    }
    peer.line.meet()?;
    peer.passes();
    Ok(())
}

/// Each end posts more than any ring or socket holds before it looks at a completion or posts a receive.
fn two_floods_do_not_deadlock() -> Outcome {
    const SIZE: usize = 1 << 20;
    const COUNT: u64 = 15;
    let flood = |end: End, line: &Line| -> Outcome {
        let outbox = end.zone.buffer(SIZE)?;
        let inbox = end.zone.buffer(SIZE)?;
        outbox.write(0, &pattern(1, SIZE));
        let target = line.trade(inbox.remote(0..SIZE))?;
        let source = line.trade(outbox.remote(0..SIZE))?;
        for _ in 0..COUNT / 3 {
            end.endpoint.write(&[outbox.all()], &target, 0, 0)?;
            end.endpoint.read(&[inbox.all()], &source, 0, 0)?;
            end.endpoint.send(&[outbox.all()], 0, 0)?;
        }
        line.meet()?;
        for _ in 0..COUNT / 3 {
            end.endpoint.receive(&[inbox.all()], 0)?;
            end.receives.completion(PATIENCE)?;
        }
        (0..COUNT).try_for_each(|_| end.requests.completion(PATIENCE).map(drop))?;
        assert_holds(&inbox, 0, &pattern(1, SIZE));
        Ok(line.meet()?)
    };
    let (peer, end) = Peer::connected(flood)?;
    flood(end, &peer.line).map(|()| peer.passes())
}

#[cfg(unix)]
fn posting_and_polling_allocate_nothing() -> Outcome {
    let reap = |evd: &Evd| loop {
        match evd.poll()? {
            Some(event) => return event.succeeded().map(drop),
            None => std::thread::yield_now(),
        }
    };
    let exchange = move |end: End, line: &Line| -> Outcome {
        let before_create = allocator::allocations();
        get!(dat_pz_create(end.adapter().handle()))?;
        assert!(allocator::allocations() > before_create, "the library's allocations are not being counted");
        // The peer is at most one round ahead, so its send always finds a receive.
        end.endpoint.receive(&[end.buffer.all()], 0)?;
        let target = line.trade(end.buffer.remote(0..BUFFER_SIZE))?;
        let atomics = has(ATOMICS);
        let before = allocator::allocations();
        for size in [8, 1000, 9000, BUFFER_SIZE].into_iter().cycle().take(40) {
            let local = [end.buffer.segment(0..size)];
            end.endpoint.receive(&[end.buffer.all()], 0)?;
            end.endpoint.send(&local, 0, 0)?;
            end.endpoint.write(&local, &target, 0, DAT_COMPLETION_SUPPRESS_FLAG)?;
            end.endpoint.read(&local, &target, 0, 0)?;
            if atomics {
                end.endpoint.fetch_add(end.buffer.segment(0..8), &target, 1, 0)?;
            } else {
                end.endpoint.write(&local, &target, 0, 0)?;
            }
            [&end.receives, &end.requests, &end.requests, &end.requests].into_iter().try_for_each(reap)?;
            assert!(end.connection.poll()?.is_none());
        }
        assert_eq!(allocator::allocations() - before, 0);
        Ok(line.meet()?)
    };
    let (peer, end) = Peer::connected(exchange)?;
    exchange(end, &peer.line).map(|()| peer.passes())
}

fn blocked_waiter_uses_no_processor() -> Outcome {
    const WAIT: Duration = Duration::from_millis(700);
    let (peer, end) = Peer::connected(|end, line| {
        end.post_receives(0..1)?;
        line.meet()?;
        sleep_for_ever()
    })?;
    peer.line.meet()?;
    end.finish(end.endpoint.send(&[], 0, 0))?;
    end.post_receives(0..1)?;
    let cno = end.adapter().cno()?;
    call!(dat_evd_modify_cno(end.requests.handle(), cno.handle()))?;
    let waits: [&dyn Fn(Duration) -> bool; 2] =
        [&|time| end.receives.wait(time).is_err(), &|time| cno.wait(time).is_err()];
    for times_out in waits {
        assert!(times_out(MOMENT));
        #[cfg(unix)]
        let slept = sleeps();
        let used = processor_time();
        assert!(times_out(WAIT));
        let used = processor_time() - used;
        assert!(used < WAIT / 20, "a wait of {WAIT:?} used {used:?}");
        #[cfg(unix)]
        assert!(sleeps() - slept < 20, "a wait of {WAIT:?} woke {} times", sleeps() - slept);
    }
    peer.kill();
    Ok(())
}
