//! Which threads a message wakes. With no device, a waiter moves the traffic itself.

use crate::fixtures::*;

cases![a_message_wakes_only_its_waiter, a_write_lands_after_a_wait_has_ended, two_waiters_each_get_their_own];

const MESSAGES: u64 = 60;
/// By then our thread has no reason to tick.
const GAP: Duration = Duration::from_millis(5);

/// How often the threads but this one have gone to sleep.
fn sleeps_of_others() -> i64 {
    // SAFETY: zero is a valid `rusage`, and the call fills it.
    let own = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nvcsw
    };
    sleeps() - own
}

fn parent_sleeps() -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", std::os::unix::process::parent_id()));
    stat.is_ok_and(|stat| stat.rsplit(") ").next().is_some_and(|rest| rest.starts_with('S')))
}

fn a_message_wakes_only_its_waiter() -> Outcome {
    let (peer, end) = Peer::connected(|end, line| {
        for sent in 0..2 * MESSAGES {
            line.meet()?;
            if sent > 0 {
                // This wait asks for an acknowledgement, and that frame too must find the waiter asleep.
                eventually("the waiter sleeps", parent_sleeps);
                end.requests.completion(PATIENCE)?;
            }
            std::thread::sleep(GAP);
            eventually("the waiter sleeps", parent_sleeps);
            end.endpoint.send(&[], 0, 0)?;
        }
        Ok(line.meet()?)
    })?;
    let cno = end.adapter().cno()?;
    // A message that has to ask for its receive is two frames, and the second can come while the waiter is awake.
    end.post_receives(0..8)?;
    for by_cno in [false, true] {
        if by_cno {
            call!(dat_evd_modify_cno(end.receives.handle(), cno.handle()))?;
        }
        let before = sleeps_of_others();
        for _ in 0..MESSAGES {
            peer.line.meet()?;
            if by_cno {
                cno.wait(PATIENCE)?;
            }
            end.receives.completion(PATIENCE)?;
            end.post_receives(0..1)?;
        }
        // A message that comes before its waiter sleeps is still the thread's.
        let woken = (sleeps_of_others() - before) as u64;
        let has_rails = attributes().adapter_name().contains(',');
        assert!(!has_no_device() || has_rails || woken < MESSAGES / 2, "it woke {woken} times");
    }
    peer.line.meet()?;
    peer.passes();
    Ok(())
}

/// However the waits went, somebody moves the traffic after them.
fn a_write_lands_after_a_wait_has_ended() -> Outcome {
    let (active, passive) = connected()?;
    for waits in [1, 50] {
        for _ in 0..waits {
            assert_refused(passive.receives.wait(Duration::from_micros(300)), DAT_TIMEOUT_EXPIRED);
        }
        let data = pattern(waits, 100);
        active.buffer.write(0, &data);
        active.finish(active.endpoint.write(&[active.buffer.segment(0..100)], &passive.buffer.remote(0..100), 0, 0))?;
        eventually("the write has landed", || passive.buffer.read(0..100) == data);
    }
    Ok(())
}

fn two_waiters_each_get_their_own() -> Outcome {
    let (near, far) = (zone()?, zone()?);
    let pairs = [connected_in(&near, &far, None)?, connected_in(&near, &far, None)?];
    std::thread::scope(|scope| {
        for (_, passive) in &pairs {
            passive.post_receives(0..8)?;
            let receives = &passive.receives;
            scope.spawn(move || {
                for cookie in 0..8 {
                    assert_eq!(receives.completion(PATIENCE).expect("the message comes").cookie(), cookie);
                }
            });
        }
        for turn in [0, 1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1] {
            std::thread::sleep(GAP);
            let (active, _) = &pairs[turn];
            active.finish(active.endpoint.send(&[], 0, 0))?;
        }
        Ok(())
    })
}
