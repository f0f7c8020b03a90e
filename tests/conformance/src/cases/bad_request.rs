//! Requests that must fail at the sender and leave the target's memory as it was.

use crate::fixtures::*;

cases![
    wrong_key,
    wrong_zone,
    wrong_privilege,
    out_of_bounds,
    wrapping_address,
    freed_region,
    misaligned_atomic,
    receive_too_small,
    bad_local_segment,
    bad_receive_segment,
    later_requests_are_flushed,
];

const FILL: u8 = 0xee;
const MEMORY: usize = 3 * BUFFER_SIZE;
/// The registered part of the target's memory.
const OPEN: std::ops::Range<usize> = BUFFER_SIZE..2 * BUFFER_SIZE;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Access {
    Write(usize),
    Read(usize),
    Add,
}

const ACCESSES: [Access; 5] =
    [Access::Write(8), Access::Write(BUFFER_SIZE), Access::Read(8), Access::Read(BUFFER_SIZE), Access::Add];

impl Access {
    fn size(self) -> usize {
        if let Self::Write(size) | Self::Read(size) = self { size } else { 8 }
    }

    fn post(self, end: &End, target: &DAT_RMR_TRIPLET) -> Result<()> {
        let local = end.buffer.segment(0..self.size());
        match self {
            Self::Write(_) => end.endpoint.write(&[local], target, 0, 0),
            Self::Read(_) => end.endpoint.read(&[local], target, 0, 0),
            Self::Add => end.endpoint.fetch_add(local, target, 1, 0),
        }
    }
}

/// Tries each access on a connection of its own, at the target that `aim` makes from a good registration.
fn assert_all_fail(accesses: &[Access], aim: impl Fn(Access, &Zone, Region) -> Result<DAT_RMR_TRIPLET>) -> Outcome {
    let near_zone = zone()?;
    let far_zone = zone()?;
    let memory = far_zone.buffer_with(MEMORY, DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG)?;
    for &access in accesses.iter().filter(|&&access| access != Access::Add || has(ATOMICS)) {
        let (near, far) = connected_in(&near_zone, &far_zone, None)?;
        let good = Region::new(&far_zone, memory.pointer(OPEN), OPEN.len(), ATOMIC_PRIVILEGES)?;
        near.finish(access.post(&near, &good.remote))?;
        near.settle(&far)?;
        memory.fill(0..MEMORY, 0);
        near.buffer.fill(0..BUFFER_SIZE, FILL);

        eprintln!("{access:?}");
        let target = aim(access, &far_zone, good)?;
        near.is_refused(access.post(&near, &target), &[DAT_DTO_ERR_REMOTE_ACCESS, DAT_DTO_ERR_REMOTE_RESPONDER])?;
        // iWARP checks each segment as it comes, so those of a write that starts within the region may land.
        let start = target.virtual_address.wrapping_sub(memory.pointer(0..1) as u64) as usize;
        if !has(ACKNOWLEDGEMENTS) && access.size() > 8 && start > OPEN.start && OPEN.contains(&start) {
            memory.fill(OPEN, 0);
        }
        assert_holds(&memory, 0, &[0; MEMORY]);
        assert_holds(&near.buffer, 0, &[FILL; BUFFER_SIZE]);
    }
    Ok(())
}

fn register_again(zone: &Zone, good: &Region, privileges: DAT_MEM_PRIV_FLAGS) -> Result<DAT_RMR_TRIPLET> {
    Ok(Region::new(zone, good.remote.virtual_address as _, OPEN.len(), privileges)?.remote)
}

fn wrong_key() -> Outcome {
    assert_all_fail(&ACCESSES, |_, _, good| {
        Ok(DAT_RMR_TRIPLET { rmr_context: good.remote.rmr_context ^ 0x55, ..good.remote })
    })
}

fn wrong_zone() -> Outcome {
    assert_all_fail(&ACCESSES, |_, zone, good| register_again(&zone.adapter.zone()?, &good, ATOMIC_PRIVILEGES))
}

fn wrong_privilege() -> Outcome {
    assert_all_fail(&ACCESSES, |access, zone, good| {
        let needed = match access {
            Access::Write(_) => DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
            Access::Read(_) => DAT_MEM_PRIV_REMOTE_READ_FLAG,
            Access::Add => DAT_IB_MEM_PRIV_REMOTE_ATOMIC,
        };
        register_again(zone, &good, ATOMIC_PRIVILEGES & !needed)
    })
}

fn moved_to(good: &Region, virtual_address: u64) -> Result<DAT_RMR_TRIPLET> {
    Ok(DAT_RMR_TRIPLET { virtual_address, ..good.remote })
}

fn out_of_bounds() -> Outcome {
    let step = |access| if access == Access::Add { 8 } else { 1 };
    assert_all_fail(&ACCESSES, |access, _, good| moved_to(&good, good.remote.virtual_address - step(access)))?;
    // A software device gets a write's last byte by itself, after the others. The windows' cases overrun by that byte alone.
    let split = splits_writes();
    let beyond = |access| step(access) + u64::from(split && matches!(access, Access::Write(_)));
    assert_all_fail(&ACCESSES, |access, _, good| {
        moved_to(&good, good.remote.virtual_address + (OPEN.len() - access.size()) as u64 + beyond(access))
    })
}

fn wrapping_address() -> Outcome {
    assert_all_fail(&ACCESSES, |_, _, good| moved_to(&good, u64::MAX - 7))
}

fn freed_region() -> Outcome {
    need(REVOCATION);
    assert_all_fail(&ACCESSES, |_, _, good| call!(dat_lmr_free(good.handle)).map(|()| good.remote))
}

fn misaligned_atomic() -> Outcome {
    need(ATOMICS);
    assert_all_fail(&[Access::Add], |_, _, good| moved_to(&good, good.remote.virtual_address + 4))
}

fn receive_too_small() -> Outcome {
    for size in [9, 3000, BUFFER_SIZE] {
        let (near, far) = connected()?;
        near.buffer.fill(0..size, FILL);
        far.endpoint.receive(&[far.buffer.segment(0..size - 1)], 0)?;
        near.is_refused(near.endpoint.send(&[near.buffer.segment(0..size)], 0, 0), &[DAT_DTO_ERR_REMOTE_RESPONDER])?;
        let status = far.receives.wait(PATIENCE)?.completion().status;
        assert!(status == DAT_DTO_ERR_LOCAL_LENGTH || status == DAT_DTO_ERR_LOCAL_EP && on_soft_roce(), "{status}");
        far.sees(DAT_CONNECTION_EVENT_BROKEN)?;
        // A device fills the receive packet by packet, so only a message of one packet leaves it untouched.
        let untouched = if size < 256 { 0 } else { size - 1 };
        assert_holds(&far.buffer, untouched, &vec![0; BUFFER_SIZE - untouched]);
    }
    Ok(())
}

/// Ways to spoil a segment of 5000 bytes, which is too long to be sent inline.
fn spoiled(end: &End, way: usize, needed: DAT_MEM_PRIV_FLAGS) -> Result<DAT_LMR_TRIPLET> {
    let register = |zone: &Zone, length, privileges| Region::new(zone, end.buffer.pointer(0..5000), length, privileges);
    let good = register(&end.zone, 5000, DAT_MEM_PRIV_ALL_FLAG)?;
    let lmr_context = match way {
        0 => good.local.lmr_context ^ 0x55,
        1 => call!(dat_lmr_free(good.handle)).map(|()| good.local.lmr_context)?,
        2 => register(&end.adapter().zone()?, 5000, DAT_MEM_PRIV_ALL_FLAG)?.local.lmr_context,
        3 => register(&end.zone, 4999, DAT_MEM_PRIV_ALL_FLAG)?.local.lmr_context,
        _ => register(&end.zone, 5000, DAT_MEM_PRIV_READ_FLAG & !needed)?.local.lmr_context,
    };
    Ok(DAT_LMR_TRIPLET { lmr_context, ..good.local })
}

/// The first ways of [`spoiled`], less a freed key where that stays good.
fn ways(count: usize) -> impl Iterator<Item = usize> {
    (0..count).filter(|way| *way != 1 || has(REVOCATION))
}

fn bad_local_segment() -> Outcome {
    let near_zone = zone()?;
    let far_zone = zone()?;
    for way in ways(5) {
        let (near, far) = connected_in(&near_zone, &far_zone, None)?;
        far.buffer.fill(0..5000, FILL);
        let sink = spoiled(&near, way, DAT_MEM_PRIV_LOCAL_WRITE_FLAG)?;
        let source = far.buffer.remote(0..5000);
        let posted = call!(dat_ep_post_rdma_read(near.endpoint.handle(), 1, &sink, cookie(0), &source, 0));
        assert_eq!(near.status_of(posted)?, DAT_DTO_ERR_LOCAL_PROTECTION, "way {way}");
        // As with a receive, the packets before the one that is out of bounds may have landed.
        assert_eq!(near.buffer.byte(if way == 3 { 4999 } else { 0 }), 0, "way {way}");
    }
    for way in ways(4) {
        let (near, far) = connected_in(&near_zone, &far_zone, None)?;
        near.buffer.fill(0..5000, FILL);
        let source = spoiled(&near, way, 0)?;
        let target = far.buffer.remote(0..5000);
        let posted = call!(dat_ep_post_rdma_write(near.endpoint.handle(), 1, &source, cookie(0), &target, 0));
        let status = near.status_of(posted)?;
        let vague =
            status == DAT_DTO_ERR_FLUSHED && on_soft_roce() || status == DAT_DTO_ERR_LOCAL_EP && on_soft_iwarp();
        assert!(status == DAT_DTO_ERR_LOCAL_PROTECTION || vague, "way {way}: status {status}");
        near.sees(DAT_CONNECTION_EVENT_BROKEN)?;
        assert_eq!(far.buffer.byte(4999), 0, "way {way}");
    }
    Ok(())
}

fn bad_receive_segment() -> Outcome {
    let near_zone = zone()?;
    let far_zone = zone()?;
    for way in ways(5) {
        let (near, far) = connected_in(&near_zone, &far_zone, None)?;
        near.buffer.fill(0..5000, FILL);
        let sink = spoiled(&far, way, DAT_MEM_PRIV_LOCAL_WRITE_FLAG)?;
        call!(dat_ep_post_recv(far.endpoint.handle(), 1, &sink, cookie(0), 0))?;
        let status = near.status_of(near.endpoint.send(&[near.buffer.segment(0..5000)], 0, 0))?;
        assert!(status != DAT_DTO_SUCCESS || !has(ACKNOWLEDGEMENTS), "way {way}");
        assert_ne!(far.receives.wait(PATIENCE)?.completion().status, DAT_DTO_SUCCESS, "way {way}");
        assert_eq!(far.buffer.byte(4999), 0, "way {way}");
    }
    Ok(())
}

/// The bad one is suppressed, and reports all the same.
fn later_requests_are_flushed() -> Outcome {
    need(ACKNOWLEDGEMENTS);
    let (near, far) = connected()?;
    near.buffer.fill(0..8, FILL);
    near.post_receives(0..2)?;
    let local = [near.buffer.segment(0..8)];
    let good = far.buffer.remote(0..8);
    near.endpoint.write(&local, &far.buffer.remote(8..16), 0, 0)?;
    let bad = DAT_RMR_TRIPLET { rmr_context: good.rmr_context ^ 0x55, ..good };
    near.endpoint.write(&local, &bad, 1, DAT_COMPLETION_SUPPRESS_FLAG)?;
    (2..5).try_for_each(|cookie| near.endpoint.write(&local, &good, cookie, 0))?;
    for due in [(0, DAT_DTO_SUCCESS), (1, DAT_DTO_ERR_REMOTE_ACCESS)].into_iter().chain(flushed(2..5)) {
        let event = near.requests.wait(PATIENCE)?;
        assert_eq!((event.cookie(), event.completion().status), due);
    }
    near.sees(DAT_CONNECTION_EVENT_BROKEN)?;
    assert_eq!((drain(&near.receives)?, drain(&near.requests)?), (flushed(0..2), vec![]));
    assert_holds(&far.buffer, 0, &[[0; 8], [FILL; 8]].concat());
    far.sees_the_end()
}
