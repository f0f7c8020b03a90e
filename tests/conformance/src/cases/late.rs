//! Receives that are posted late cost time, and not bandwidth.

use crate::fixtures::*;

cases![receives_keep_messages_at_their_sender, shared_receives_do_so_too];

const SIZE: usize = 2000;
const DEPTH: usize = 64;

/// A new connection may first try its paths.
#[cfg(unix)]
fn wire_bytes_at_rest() -> u64 {
    loop {
        let count = wire_bytes();
        std::thread::sleep(std::time::Duration::from_millis(100));
        if wire_bytes() == count {
            return count;
        }
    }
}

/// Each sender posts all of its messages. Receives then come a few at a time, each batch when the last is used up.
fn assert_frugal(senders: usize, shared: bool) -> Outcome {
    need(SENDS_WAIT);
    let near = zone()?;
    let far = zone()?;
    let attributes = endpoint_attributes(DEPTH, DEPTH);
    let service = Service::new(&far.adapter)?;
    let queue = shared.then(|| far.shared_queue(4)).transpose()?;
    let events = [DAT_EVD_DTO_FLAG, DAT_EVD_CONNECTION_FLAG].map(|flags| far.adapter.evd(DEPTH, flags));
    let [receives, connections] = events;
    let inbox = far.buffer(4 * SIZE)?;
    let receives = receives?;
    let connections = connections?;
    let mut ends = Vec::new();
    for _ in 0..senders {
        let sender = End::within(&near, Some(&attributes))?;
        let receiver = far.endpoint([Some(&receives), None, Some(&connections)], Some(&attributes), queue.as_ref())?;
        service.called_by(&sender.endpoint, &[])?.accept(&receiver, &[])?;
        sender.sees(DAT_CONNECTION_EVENT_ESTABLISHED)?;
        sender.buffer.write(0, &pattern(1, SIZE + DEPTH));
        ends.push((sender, receiver, 0));
    }
    #[cfg(unix)]
    let before = wire_bytes_at_rest();
    for ((sender, ..), number) in ends.iter().flat_map(|end| (0..DEPTH).map(move |number| (end, number))) {
        sender.endpoint.send(&[sender.buffer.segment(number..number + SIZE)], 0, 0)?;
    }
    for _ in 0..senders * DEPTH / 4 {
        for slot in 0..4 {
            let into = &[inbox.segment(slot * SIZE..(slot + 1) * SIZE)];
            let cookie = slot as u64;
            queue.as_ref().map_or_else(|| ends[0].1.receive(into, cookie), |queue| queue.receive(into, cookie))?;
        }
        for _ in 0..4 {
            let event = receives.completion(PATIENCE)?;
            let end = ends.iter_mut().find(|end| end.1.handle() == event.completion().ep_handle);
            let number = &mut end.expect("the completion names its endpoint").2;
            assert_holds(&inbox, event.cookie() as usize * SIZE, &pattern(1, SIZE + DEPTH)[*number..][..SIZE]);
            *number += 1;
        }
    }
    // Only members of one shared queue that race for its last receives may send a message twice.
    #[cfg(unix)]
    {
        let wire = wire_bytes() - before;
        let payload = (senders * DEPTH * SIZE) as u64;
        assert!(wire <= if shared { 2 * payload } else { payload + payload / 10 }, "{wire} bytes carried {payload}");
    }
    Ok(())
}

fn receives_keep_messages_at_their_sender() -> Outcome {
    assert_frugal(1, false)
}

fn shared_receives_do_so_too() -> Outcome {
    need(SHARED_QUEUES);
    assert_frugal(3, true)
}
