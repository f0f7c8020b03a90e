//! Calls with one bad argument each, by name and through the provider's table, as Intel MPI calls.

use crate::fixtures::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

cases![
    every_argument_of_every_function,
    handles_of_another_adapter,
    bad_values,
    handles_die_with_their_adapter,
    stale_handle_stays_stale,
    free_races_with_posts,
];

/// One word of a call's arguments, with a good value.
#[derive(Clone, Copy)]
enum Word {
    Handle(DAT_HANDLE),
    /// A handle that may be null.
    Optional(DAT_HANDLE),
    /// A handle of any kind.
    Any(DAT_HANDLE),
    Pointer(usize),
    Count(usize),
    Other(usize),
}
use Word::*;

impl Word {
    fn value(self) -> usize {
        match self {
            Handle(handle) | Optional(handle) | Any(handle) => handle as usize,
            Pointer(value) | Count(value) | Other(value) => value,
        }
    }
}

impl From<Word> for Vec<Word> {
    fn from(word: Word) -> Self {
        vec![word]
    }
}

/// Where the provider's table has each function.
macro_rules! table_offsets {
    ($($kind:ident $field:ident $name:ident($($arguments:tt)*);)*) => {
        const OFFSETS: &[(&str, usize)] = &[$((stringify!($name), std::mem::offset_of!(DAT_PROVIDER, $field))),*];
    };
}
provider_calls!(table_offsets);

fn invoke(function: usize, words: &[usize]) -> DAT_RETURN {
    type Function = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> DAT_RETURN;
    type W = usize;
    let [a, b, c, d, e, f, g, h, i, j, k, l, m] = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
    // SAFETY: every argument of a DAT function travels as whole words, and spare ones are ignored.
    unsafe { std::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m) }
}

/// One object of each kind on one adapter, with a connection and a waiting request.
struct World {
    end: End,
    idle: Link,
    service: Service,
    reserved: Listener,
    window: Window,
    shared: SharedQueue,
    cno: Cno,
    request: DAT_CR_HANDLE,
    others: (End, End),
}

impl World {
    fn new(qualifier: DAT_CONN_QUAL) -> Result<Self> {
        let (far, end) = connected()?;
        let caller = End::within(&far.zone, None)?;
        let service = Service::new(end.adapter())?;
        let zone = &end.zone;
        Ok(Self {
            idle: Link::new(zone, None)?,
            reserved: zone.adapter.reserve(qualifier, &Link::new(zone, None)?.endpoint, &service.requests)?,
            window: zone.window()?,
            shared: zone.shared_queue(4)?,
            cno: zone.adapter.cno()?,
            request: service.called_by(&caller.endpoint, &[])?.arrival.cr_handle,
            others: (far, caller),
            service,
            end,
        })
    }

    /// All but the adapter's.
    fn handles(&self) -> Vec<DAT_HANDLE> {
        let (end, service) = (&self.end, &self.service);
        let objects: [&Object; 9] = [
            &end.zone,
            &end.buffer,
            &end.endpoint,
            &end.receives,
            &service.listener,
            &self.reserved,
            &self.window,
            &self.shared,
            &self.cno,
        ];
        objects.map(Object::handle).into_iter().chain([self.request]).collect()
    }

    /// A good call of each function that takes a handle. `room` is zeroed memory for anything else.
    fn calls(&self, ia: DAT_IA_HANDLE, inputs: &Inputs, room: usize) -> Vec<(&'static [&'static str], Vec<Word>)> {
        let end = &self.end;
        let cr = Handle(self.request);
        let held = |object: &Object| Handle(object.handle());
        let ia = Handle(ia);
        let pz = held(&end.zone);
        let lmr = held(&end.buffer);
        let ep = held(&end.endpoint);
        let idle = held(&self.idle.endpoint);
        let evd = held(&end.receives);
        let cr_evd = held(&self.service.requests);
        let cno = held(&self.cno);
        let rmr = held(&self.window);
        let srq = held(&self.shared);
        let psp = held(&self.service.listener);
        let rsp = held(&self.reserved);
        let any = Any(end.zone.handle());
        let [dto, events, maybe_cno, maybe_pz] =
            [&*end.receives, &end.connection, &self.cno, &end.zone].map(|it| Optional(it.handle()));
        let input = |place: *const ()| Pointer(place as usize);
        let local = input((&raw const inputs.local).cast());
        let remote = input((&raw const inputs.remote).cast());
        let address = input(inputs.address.as_ptr().cast());
        let event = input((&raw const inputs.event).cast());
        let out = Pointer(room);
        let zero = Other(0);
        let one = Other(1);
        let segment = Count(1);
        let qualifier = Other(own_qualifier(3) as usize);
        let time = Other(1000);
        let all = Other(DAT_MEM_PRIV_ALL_FLAG as usize);
        // A structure of two words goes as those on Linux, and as its address on Windows.
        let pair = |first: Word| match cfg!(windows) {
            true => vec![Other(Box::into_raw(Box::new([first.value(), 0])) as usize)],
            false => vec![first, zero],
        };
        macro_rules! calls {
            ($($($name:ident)|+ [$($word:expr),*];)*) => {
                vec![$(([$(stringify!($name)),+].as_slice(), [$(Vec::from($word)),*].concat())),*]
            };
        }
        calls! {
            dat_ia_query [ia, Other(room), one, out, one, out];
            dat_ia_close [ia, zero];
            dat_set_consumer_context [any, zero];
            dat_get_consumer_context | dat_get_handle_type [any, out];
            dat_pz_create [ia, out];
            dat_pz_query [pz, one, out];
            dat_pz_free [pz];
            dat_lmr_create [ia, zero, pair(out), Other(8), pz, all, zero, out];
            dat_lmr_query [lmr, one, out];
            dat_lmr_sync_rdma_read | dat_lmr_sync_rdma_write [ia, local, one];
            dat_lmr_free [lmr];
            dat_rmr_create | dat_rmr_create_for_ep [pz, out];
            dat_rmr_query [rmr, one, out];
            dat_rmr_bind [rmr, lmr, local, all, zero, ep, zero, zero, out];
            dat_rmr_free [rmr];
            dat_cno_create [ia, pair(zero), out];
            dat_cno_fd_create [ia, out, out];
            dat_cno_modify_agent [cno, pair(zero)];
            dat_cno_query | dat_cno_wait [cno, one, out];
            dat_cno_trigger [cno, out];
            dat_cno_free [cno];
            dat_evd_create [ia, Count(4), maybe_cno, one, out];
            dat_evd_query [evd, one, out];
            dat_evd_modify_cno [evd, maybe_cno];
            dat_evd_enable | dat_evd_disable | dat_evd_set_unwaitable | dat_evd_clear_unwaitable | dat_evd_free [evd];
            dat_evd_resize [evd, Count(32)];
            dat_evd_post_se [evd, event];
            dat_evd_dequeue [evd, out];
            dat_evd_wait [evd, time, Count(1), out, out];
            dat_ep_create [ia, maybe_pz, dto, dto, events, zero, out];
            dat_ep_create_with_srq [ia, pz, dto, dto, events, srq, zero, out];
            dat_ep_query [ep, one, out];
            dat_ep_modify [idle, Other(DAT_EP_FIELD_EP_ATTR_QOS as usize), out];
            dat_ep_get_status | dat_ep_recv_query [ep, Other(room), Other(room), Other(room)];
            dat_ep_connect [idle, address, qualifier, time, Count(1), out, zero, zero];
            dat_ep_dup_connect [idle, ep, time, zero, zero, zero];
            dat_ep_common_connect [idle, Other(room), time, zero, zero];
            dat_ep_disconnect | dat_ep_reset | dat_ep_free | dat_ep_set_watermark [ep, zero, zero];
            dat_ep_post_send | dat_ep_post_recv | dat_ep_post_send_with_invalidate [ep, segment, local, zero, zero, zero];
            dat_ep_post_rdma_write | dat_ep_post_rdma_read [ep, segment, local, zero, remote, zero];
            dat_ep_post_rdma_read_to_rmr [ep, remote, zero, Other(room), zero];
            dat_srq_create [ia, pz, input((&raw const inputs.queue).cast()), out];
            dat_srq_query [srq, one, out];
            dat_srq_post_recv [srq, segment, local, zero];
            dat_srq_resize | dat_srq_set_lw [srq, Count(4)];
            dat_srq_free [srq];
            dat_psp_create [ia, qualifier, cr_evd, zero, out];
            dat_psp_create_any [ia, out, cr_evd, zero, out];
            dat_psp_query [psp, one, out];
            dat_psp_free [psp];
            dat_rsp_create [ia, qualifier, idle, cr_evd, out];
            dat_rsp_query [rsp, one, out];
            dat_rsp_free [rsp];
            dat_csp_create [ia, Other(room), Other(room), Other(room), Other(room)];
            dat_csp_query | dat_csp_free [Handle(null_mut()), one, Other(room)];
            dat_cr_query [cr, one, out];
            dat_cr_accept [cr, idle, Count(1), out];
            dat_cr_reject [cr, Count(1), out];
            dat_cr_handoff [cr, qualifier];
        }
    }
}

struct Inputs {
    local: DAT_LMR_TRIPLET,
    remote: DAT_RMR_TRIPLET,
    address: Address,
    event: DAT_EVENT,
    queue: DAT_SRQ_ATTR,
}

fn every_argument_of_every_function() -> Outcome {
    need(SHARED_QUEUES);
    let world = World::new(own_qualifier(0))?;
    let closed = World::new(own_qualifier(1))?;
    let stale = closed.handles();
    closed.end.adapter().close(DAT_CLOSE_ABRUPT_FLAG)?;
    let inputs = Inputs {
        local: world.end.buffer.segment(0..8).raw(),
        remote: world.others.0.buffer.remote(0..8),
        address: world.service.address,
        event: DAT_EVENT { event_number: DAT_SOFTWARE_EVENT, ..Default::default() },
        queue: DAT_SRQ_ATTR { max_recv_dtos: 4, max_recv_iov: 1, low_watermark: 0 },
    };
    let room = map(4096) as usize;
    let number = world.end.adapter().handle();
    let pointer = get!(dats_get_ia_handle(number))?;
    let ep = world.end.endpoint.handle() as usize;
    let unreadable = map(4096);
    protect(unreadable, 4096, Protection::None);
    let strays = [99, room, &raw const inputs as usize, unreadable as usize, ep + 1, usize::MAX];
    let near = (8..128).step_by(8).map(|offset| ep + offset);
    let dead: Vec<_> = strays.into_iter().chain(near).chain(stale.iter().map(|&handle| handle as usize)).collect();
    // SAFETY: the first word of a live handle points at the provider's table.
    let table = unsafe { *(ep as *const usize) };

    let mut wrong = Vec::new();
    for (through_table, ia) in [(false, number), (true, pointer)] {
        let calls = world.calls(ia, &inputs, room);
        let unnamed = ["dat_registry", "dat_strerror", "dats_", "dat_ia_openv", "dat_extension_op"];
        for name in raw::FUNCTIONS.iter().filter(|name| !unnamed.iter().any(|start| name.starts_with(start))) {
            let (_, words) =
                calls.iter().find(|call| call.0.contains(name)).unwrap_or_else(|| panic!("{name} has no call"));
            let function = match OFFSETS.iter().find(|slot| through_table && slot.0 == *name) {
                // SAFETY: the offset is that of a function in the table.
                Some((_, offset)) => unsafe { *((table + offset) as *const usize) },
                None if through_table => panic!("{name} is not in the table"),
                None => raw::address_of(name).expect("the function is exported"),
            };
            for (position, word) in words.iter().enumerate() {
                let kind = |handle| get!(dat_get_handle_type(handle)).ok();
                let other_kinds =
                    |good| world.handles().into_iter().chain([ia]).filter(move |&other| kind(other) != kind(good));
                let (values, due): (Vec<_>, _) = match *word {
                    Handle(good) | Optional(good) => {
                        let null = matches!(word, Handle(_)).then_some(0);
                        (
                            other_kinds(good).map(|other| other as usize).chain(dead.clone()).chain(null).collect(),
                            DAT_INVALID_HANDLE,
                        )
                    }
                    Any(_) => ([&dead[..], &[0]].concat(), DAT_INVALID_HANDLE),
                    Pointer(_) => (vec![0], DAT_INVALID_PARAMETER),
                    Count(_) => (vec![usize::MAX, i32::MIN as usize], DAT_INVALID_PARAMETER),
                    Other(_) => continue,
                };
                for value in values {
                    let mut arguments: Vec<_> = words.iter().map(|word| word.value()).collect();
                    arguments[position] = value;
                    let status = invoke(function, &arguments);
                    if status & DAT_TYPE_MASK != due {
                        wrong.push(format!("{name}, word {position} = {value:#x}: {}", describe(status)));
                    }
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    world.end.reaches(&world.others.0)
}

fn handles_of_another_adapter() -> Outcome {
    let (ours, theirs, service) = apart()?;
    let ia = ours.adapter().handle();
    let pz = theirs.zone.handle();
    assert_refused(get!(dat_ep_create(ia, pz, null_mut(), null_mut(), null_mut(), null())), DAT_INVALID_HANDLE);
    assert_refused(ours.zone.endpoint([Some(&theirs.receives), None, None], None, None), DAT_INVALID_HANDLE);
    assert_refused(ours.zone.endpoint([Some(&ours.connection), None, None], None, None), DAT_INVALID_HANDLE);
    assert_refused(ours.adapter().listen(None, &service.requests), DAT_INVALID_HANDLE);
    assert_refused(ours.adapter().evd_with(4, DAT_EVD_DTO_FLAG, Some(&theirs.adapter().cno()?)), DAT_INVALID_HANDLE);
    let request = service.called_by(&ours.endpoint, &[])?;
    let foreign = Link::new(&ours.zone, None)?;
    assert_refused(
        call!(dat_cr_accept(request.arrival.cr_handle, foreign.endpoint.handle(), 0, null())),
        DAT_INVALID_HANDLE,
    );
    Ok(complete(request, &ours, &theirs)?)
}

fn bad_values() -> Outcome {
    let (end, far) = connected()?;
    let ep = end.endpoint.handle();
    let name = std::ffi::CString::new(entry())?;
    let start = end.buffer.pointer(0..8);
    let mut evd = null_mut();
    let mut ia = null_mut();
    let local = end.buffer.segment(0..8).raw();
    let remote = far.buffer.remote(0..8);
    let local = &raw const local as u64;
    let remote = &raw const remote as u64;
    let outcomes = [
        call!(dat_ia_openv(null(), 8, &mut evd, &mut ia, 2, 0, DAT_FALSE)),
        call!(dat_ia_openv(name.as_ptr(), -1, &mut evd, &mut ia, 2, 0, DAT_FALSE)),
        call!(dat_ia_openv(name.as_ptr(), 8, null_mut(), &mut ia, 2, 0, DAT_FALSE)),
        call!(dat_ia_openv(name.as_ptr(), 8, &mut evd, null_mut(), 2, 0, DAT_FALSE)),
        call!(dat_registry_list_providers(1, null_mut(), null_mut())),
        call!(dat_strerror(DAT_ABORT, null_mut(), null_mut())),
        end.adapter().close(7),
        end.endpoint.disconnect(7),
        end.endpoint.send(&[], 0, 1 << 20),
        end.endpoint.send(&[end.buffer.segment(0..1); 5], 0, 0),
        end.endpoint.receive(&[end.buffer.segment(0..1); 5], 0),
        end.adapter().evd(0, DAT_EVD_DTO_FLAG).map(drop),
        end.adapter().evd(4, 0).map(drop),
        Region::new(&end.zone, start, 0, DAT_MEM_PRIV_ALL_FLAG).map(drop),
        Region::new(&end.zone, start, usize::MAX, DAT_MEM_PRIV_ALL_FLAG).map(drop),
        Region::new(&end.zone, start, 8, 1 << 20).map(drop),
        Link::new(&end.zone, Some(&DAT_EP_ATTR { max_recv_iov: -1, ..endpoint_attributes(1, 1) })).map(drop),
        Link::new(&end.zone, Some(&DAT_EP_ATTR { service_type: 9, ..endpoint_attributes(1, 1) })).map(drop),
        call!(dat_extension_op(ep, DAT_IB_FETCH_AND_ADD_OP, &[1, 0, 0, remote, 0])),
        call!(dat_extension_op(ep, DAT_IB_CMP_AND_SWAP_OP, &[1, 1, local, 0, 0, 0])),
        call!(dat_extension_op(ep, DAT_IB_RDMA_WRITE_IMMED_OP, &[u64::MAX, local, 0, remote, 0, 0])),
        call!(dat_extension_op(ep, DAT_IB_QUERY_COUNTERS_OP, &[0, 0, 0])),
        call!(dat_extension_op(null_mut(), DAT_IB_OPEN_QUERY_OP, &[])),
    ];
    for (index, outcome) in outcomes.iter().enumerate() {
        let declined = !has(ATOMICS) && (18..20).contains(&index) || !has(IMMEDIATE_DATA) && index == 20;
        let is_due = |error: &Error| error.is(DAT_INVALID_PARAMETER) || declined && error.is(DAT_MODEL_NOT_SUPPORTED);
        assert!(outcome.as_ref().is_err_and(is_due), "call {index}: {outcome:?}");
    }
    let unmapped = map(8192);
    unmap(unmapped, 8192);
    assert!(Region::new(&end.zone, unmapped, 8192, DAT_MEM_PRIV_ALL_FLAG).is_err());
    for handle in [null_mut(), end.zone.handle(), end.adapter().handle(), 99 as _] {
        assert_refused(
            call!(dat_extension_op(handle, DAT_IB_FETCH_AND_ADD_OP, &[1, local, 0, remote, 0])),
            DAT_INVALID_HANDLE,
        );
    }
    end.reaches(&far)
}

fn handles_die_with_their_adapter() -> Outcome {
    let end = End::new()?;
    let ia = end.adapter().handle();
    let ep = end.endpoint.handle();
    end.adapter().close(DAT_CLOSE_ABRUPT_FLAG)?;
    assert_refused(call!(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG)), DAT_INVALID_HANDLE);
    assert_refused(get!(dat_pz_create(ia)), DAT_INVALID_HANDLE);
    assert_refused(call!(dat_ep_free(ep)), DAT_INVALID_HANDLE);
    let _reopened = End::new()?;
    assert_refused(call!(dat_ep_free(ep)), DAT_INVALID_HANDLE);
    Ok(())
}

fn stale_handle_stays_stale() -> Outcome {
    let adapter = open()?;
    let stale = adapter.evd(1, DAT_EVD_SOFTWARE_FLAG)?.handle();
    for _ in 0..10_000 {
        let _newer = adapter.evd(1, DAT_EVD_SOFTWARE_FLAG)?;
        assert_refused(call!(dat_evd_free(stale)), DAT_INVALID_HANDLE);
    }
    Ok(())
}

fn free_races_with_posts() -> Outcome {
    let near_zone = zone()?;
    let far_zone = zone()?;
    for _ in 0..15 {
        let (near, far) = connected_in(&near_zone, &far_zone, Some(&endpoint_attributes(1, 256)))?;
        let ep = near.endpoint.handle() as usize;
        let local = near.buffer.segment(0..500).raw();
        let remote = far.buffer.remote(0..500);
        let posted = AtomicUsize::new(0);
        let completed = AtomicUsize::new(0);
        let post_until_freed = || loop {
            match call!(dat_ep_post_rdma_write(ep as _, 1, &local, cookie(0), &remote, 0)) {
                Ok(()) => _ = posted.fetch_add(1, SeqCst),
                Err(error) if error.is(DAT_INVALID_HANDLE) => break,
                Err(_) => std::thread::yield_now(),
            }
            completed.fetch_add(near.requests.poll().expect("the EVD lives").iter().count(), SeqCst);
        };
        std::thread::scope(|scope| {
            let _threads = [scope.spawn(post_until_freed), scope.spawn(post_until_freed)];
            eventually("the threads post", || posted.load(SeqCst) > 20);
            near.endpoint.free()
        })?;
        assert_eq!(completed.into_inner() + drain(&near.requests)?.len(), posted.into_inner());
    }
    Ok(())
}
