//! Random calls from several threads, on handles that the others free under them.
//!
//! The model is a ledger: a post that succeeds has exactly one completion, and one that fails has none.

use crate::fixtures::*;
use fastrand::Rng;
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

cases![no_completion_is_lost_or_doubled];

const THREADS: u64 = 4;
/// The run goes on until it has seen this much succeed, so that it cannot pass by doing nothing.
const CONNECTIONS: usize = 150;
const TRANSFERS: usize = 1500;

#[derive(Default)]
struct Ledger {
    /// Posts less completions, by cookie.
    balance: Mutex<HashMap<u64, i32>>,
    next_cookie: AtomicU64,
    established: AtomicUsize,
    succeeded: AtomicUsize,
    calls: AtomicUsize,
}

impl Ledger {
    fn add(&self, cookie: u64, amount: i32) {
        let mut balance = self.balance.lock().expect("no thread has panicked");
        let entry = balance.entry(cookie).or_default();
        *entry += amount;
        if *entry == 0 {
            balance.remove(&cookie);
        }
    }

    fn post(&self, post: impl FnOnce(DAT_CONTEXT) -> Result<()>) -> Result<()> {
        let number = self.next_cookie.fetch_add(1, SeqCst);
        post(cookie(number)).map(|()| self.add(number, 1))
    }

    fn complete(&self, event: &Event) {
        self.add(event.cookie(), -1);
        self.succeeded.fetch_add((event.completion().status == DAT_DTO_SUCCESS).into(), SeqCst);
    }
}

struct World {
    /// Handles, live or stale.
    endpoints: [AtomicUsize; 10],
    others: [AtomicUsize; 6],
    completions: Evd,
    events: Evd,
    place: (Address, DAT_CONN_QUAL),
    buffer: Buffer,
    zone: Zone,
    ledger: Ledger,
}

impl World {
    fn any(slots: &[AtomicUsize], random: &mut Rng) -> DAT_HANDLE {
        slots[random.usize(..slots.len())].load(SeqCst) as DAT_HANDLE
    }

    /// Makes an endpoint in the place of another, which is freed.
    fn replace_endpoint(&self, random: &mut Rng) -> Result<DAT_HANDLE> {
        let ia = self.zone.adapter.handle();
        let pz = self.zone.handle();
        let dto = self.completions.handle();
        let made = get!(dat_ep_create(ia, pz, dto, dto, self.events.handle(), null()))?;
        let old = self.endpoints[random.usize(..self.endpoints.len())].swap(made as usize, SeqCst);
        let _ = call!(dat_ep_free(old as _));
        Ok(made)
    }

    fn connect(&self, ep: DAT_HANDLE, random: &mut Rng) -> Result<()> {
        let timeout = if random.u8(..10) == 0 { 100 } else { DAT_TIMEOUT_INFINITE };
        call!(dat_ep_connect(ep, self.place.0.as_ptr(), self.place.1, timeout, 0, null(), 0, 0))
    }

    fn serve(&self, random: &mut Rng) -> Result<()> {
        let event = get!(dat_evd_dequeue(self.events.handle()))?;
        let event = Event { raw: event, private_data: Vec::new() };
        self.ledger.established.fetch_add((event.number() == DAT_CONNECTION_EVENT_ESTABLISHED).into(), SeqCst);
        let request = event.expect(DAT_CONNECTION_REQUEST_EVENT)?.arrival().cr_handle;
        let ep = if random.u8(..10) == 0 { Self::any(&self.endpoints, random) } else { self.replace_endpoint(random)? };
        call!(dat_cr_accept(request, ep, 0, null())).or_else(|_| call!(dat_cr_reject(request, 0, null())))
    }

    fn transfer(&self, ep: DAT_HANDLE, random: &mut Rng) -> Result<()> {
        let size = random.usize(..=BUFFER_SIZE) >> random.u32(..16);
        let mut local = self.buffer.segment(0..size).raw();
        let mut remote = self.buffer.remote(0..size);
        match random.u8(..200) {
            0 => local.lmr_context ^= 0x55,
            1 => remote.rmr_context ^= 0x55,
            2 => remote.virtual_address = random.u64(..),
            _ => {}
        }
        let whole = self.buffer.all().raw();
        self.ledger.post(|cookie| match random.u8(..6) {
            0 | 1 => call!(dat_ep_post_recv(ep, 1, &whole, cookie, 0)),
            2 => call!(dat_ep_post_send(ep, 1, &local, cookie, 0)),
            3 => call!(dat_ep_post_rdma_read(ep, 1, &local, cookie, &remote, 0)),
            _ => call!(dat_ep_post_rdma_write(ep, 1, &local, cookie, &remote, 0)),
        })
    }

    /// Makes, uses or frees another object, often through a handle of the wrong kind.
    fn meddle(&self, ep: DAT_HANDLE, random: &mut Rng) -> Result<()> {
        let ia = self.zone.adapter.handle();
        let pz = self.zone.handle();
        let other = Self::any(&self.others, random);
        let range = self.buffer.segment(0..64).raw();
        let made = match random.u8(..12) {
            0 => get!(dat_pz_create(ia))?,
            1 => get!(dat_rmr_create(pz))?,
            2 => get!(dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL))?,
            3 => get!(dat_evd_create(ia, 4, null_mut(), DAT_EVD_DTO_FLAG))?,
            4 => Region::new(&self.zone, self.buffer.pointer(0..64), 64, DAT_MEM_PRIV_ALL_FLAG)?.handle,
            5 => return call!(dat_evd_modify_cno(Self::any(&self.others, random), other)),
            6 => return get!(dat_cno_wait(other, 50)).map(drop),
            7 => return get!(dat_evd_wait(other, 50, 1, &mut DAT_EVENT::default())).map(drop),
            8 => return call!(dat_evd_resize(self.completions.handle(), random.i32(-1..3000))),
            _ => {
                let lmr = self.buffer.handle();
                let privileges = DAT_MEM_PRIV_ALL_FLAG;
                return self
                    .ledger
                    .post(|cookie| get!(dat_rmr_bind(other, lmr, &range, privileges, 0, ep, cookie, 0)).map(drop));
            }
        };
        let old = self.others[random.usize(..self.others.len())].swap(made as usize, SeqCst) as DAT_HANDLE;
        call!(dat_pz_free(old))
            .or_else(|_| call!(dat_rmr_free(old)))
            .or_else(|_| call!(dat_cno_free(old)))
            .or_else(|_| call!(dat_evd_free(old)))
            .or_else(|_| call!(dat_lmr_free(old)))
    }

    fn step(&self, random: &mut Rng) -> Result<()> {
        let ep = Self::any(if random.u8(..50) == 0 { &self.others } else { &self.endpoints }, random);
        match random.u16(..1000) {
            0..6 => self.connect(self.replace_endpoint(random)?, random),
            6..8 => call!(dat_ep_free(ep)),
            8..12 => call!(dat_ep_disconnect(ep, random.u32(..3))),
            12..20 => call!(dat_ep_reset(ep)).and_then(|()| self.connect(ep, random)),
            20..40 => get!(dat_ep_get_status(ep, &mut 0, &mut 0)).map(drop),
            40..80 => self.meddle(ep, random),
            80..200 => self.serve(random),
            200..220 => self.completions.wait(Duration::from_micros(200)).map(|event| self.ledger.complete(&event)),
            220..650 => self.completions.poll().map(|event| event.iter().for_each(|event| self.ledger.complete(event))),
            _ => self.transfer(ep, random),
        }
    }

    fn run(&self, seed: u64) {
        let mut random = Rng::with_seed(seed);
        let ledger = &self.ledger;
        while ledger.established.load(SeqCst) < 2 * CONNECTIONS || ledger.succeeded.load(SeqCst) < TRANSFERS {
            let outcome = self.step(&mut random);
            assert!(!outcome.as_ref().is_err_and(|error| error.is(DAT_INTERNAL_ERROR)), "{outcome:?}");
            ledger.calls.fetch_add(1, SeqCst);
        }
    }
}

fn no_completion_is_lost_or_doubled() -> Outcome {
    hasten_ucm();
    let zone = zone()?;
    let events = zone.adapter.evd(1024, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG)?;
    let listener = zone.adapter.listen(None, &events)?;
    let world = World {
        endpoints: Default::default(),
        others: Default::default(),
        completions: zone.adapter.evd(64, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG)?,
        place: (zone.adapter.address()?, listener.qualifier),
        buffer: zone.buffer(BUFFER_SIZE)?,
        ledger: Ledger::default(),
        events,
        zone,
    };
    std::thread::scope(|scope| {
        for seed in (0..THREADS).map(|thread| crate::options().seed * THREADS + thread) {
            let world = &world;
            scope.spawn(move || world.run(seed));
        }
    });
    for ep in world.endpoints.iter() {
        _ = call!(dat_ep_free(ep.load(SeqCst) as _));
    }
    while let Some(event) = world.completions.poll()? {
        world.ledger.complete(&event);
    }
    let Ledger { balance, calls, .. } = &world.ledger;
    assert_eq!(*balance.lock().expect("no thread has panicked"), HashMap::new(), "lost (1) or doubled (-1), by cookie");
    eprintln!("{} calls", calls.load(SeqCst));
    Ok(world.zone.adapter.close(DAT_CLOSE_ABRUPT_FLAG)?)
}
