//! An adapter that talks to itself, and whose messages are lost, repeated and changed. In the end it holds nothing.
#![no_main]

use std::time::{Duration, Instant};

use dapl_cm::ucm::{Config, Manager, Output, Station};
use dapl_cm::{Gid, IbAddress, MAX_MESSAGE_LENGTH, Message, QueueType, Refusal, Terms};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let config = Config { window: 2, sends_to_ours: 4, ..Config::default() };
    let mut now = Instant::now();
    let mut manager = Manager::new(config, Station { lid: 0, gid: Gid::from_bits(1), queue_number: 0x24 }, 1);
    let terms = |queue_type| Terms {
        queue: IbAddress { queue_type, ..manager.address() },
        reads_in: 4,
        mtu: None,
        offer: None,
        rails: false,
    };
    let terms = [QueueType::Connected, QueueType::Datagram].map(terms);
    let mut links = Vec::new();
    let mut sent = vec![bytes.to_vec()];
    manager.listen(7);
    for &[step, which, offset, value] in bytes.as_chunks().0 {
        let pick = |length: usize| length - 1 - usize::from(which) % length;
        match step % 8 {
            0 => links.extend(manager.connect(&manager.address(), 7, terms[pick(2)], b"ping", now)),
            1 if !links.is_empty() => manager.release(links.swap_remove(pick(links.len())), now),
            2 => {
                now += Duration::from_millis(u64::from(which) * u64::from(value));
                manager.expire(now);
            }
            3 => sent.push(sent[pick(sent.len())].iter().copied().chain([value; 80]).take(offset.into()).collect()),
            4 => {
                let mut changed = sent[pick(sent.len())].clone();
                if let Some(byte) = changed.get_mut(usize::from(offset)) {
                    *byte = value;
                }
                sent.push(changed);
            }
            _ => {
                let Ok(message) = Message::decode(&sent[pick(sent.len())]) else { continue };
                assert_eq!(Message::decode(&message.encode()).as_ref(), Ok(&message));
                manager.receive(message, now);
            }
        }
        while let Some(output) = manager.poll() {
            match output {
                Output::Send(_, message) => {
                    assert!(message.encode().len() <= MAX_MESSAGE_LENGTH);
                    sent.push(message.encode());
                }
                Output::Requested(link, _) => {
                    links.push(link);
                    match value % 4 {
                        0 => manager.reject(link, Refusal::Consumer(b"no"), now),
                        1 => {}
                        kind => assert!(manager.accept(link, terms[usize::from(kind % 2)], b"pong", now)),
                    }
                }
                Output::Replied(link, _) => manager.confirm(link, now),
                _ => {}
            }
        }
    }
    for link in links {
        manager.release(link, now);
    }
    while let Some(due) = manager.deadline() {
        manager.expire(due);
    }
    assert_eq!(manager.entries(), 0);
});
