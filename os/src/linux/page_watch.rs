//! Learning from the kernel when addresses lose their pages, however that is asked for.
//!
//! Ranges are registered with `userfaultfd` for write protection, which is never turned on, so no fault comes to us.
//! A thread that unmaps one sleeps until the event is read, perhaps inside `malloc`. So the reader is a thread of its
//! own that never allocates.
//!
//! A mapping is watched whole. To watch a part would split it, which leaves mappings behind and makes `mremap` fail.

use std::collections::VecDeque;
use std::io::{self, ErrorKind::AlreadyExists};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::poll::{EventFd, PollSet};
use super::protection::Mappings;
use super::thread::Thread;
use super::userfault::Userfault;
use crate::lock::{Backoff, Lock};
use crate::terms::Interest;

const MAX_LOSSES: usize = 64;
/// The kernel never joins a watched mapping with a new one beside it, so each may cost the process a mapping or two.
const MAX_MAPPINGS: usize = 1024;

struct State {
    /// The reader closes it, which wakes whoever waits, before its own end can free anything.
    fd: Option<Userfault>,
    /// Once it is full, the last covers all later ones.
    losses: [Range<u64>; MAX_LOSSES],
    count: usize,
}

struct Shared {
    state: Lock<State>,
    sources: PollSet,
    stop: EventFd,
    reading: AtomicBool,
}

pub struct PageWatch {
    shared: Arc<Shared>,
    reader: Option<Thread>,
    mappings: Mappings,
    /// An address in each mapping that is watched, or was. The one that was checked longest ago comes first.
    watched: Lock<VecDeque<u64>>,
}

impl State {
    fn add_loss(&mut self, loss: Range<u64>) {
        if self.count < MAX_LOSSES {
            self.losses[self.count] = loss;
            self.count += 1;
        } else {
            let last = &mut self.losses[MAX_LOSSES - 1];
            *last = last.start.min(loss.start)..last.end.max(loss.end);
        }
    }
}

impl Shared {
    fn read(&self) {
        let mut stopped = false;
        self.reading.store(true, SeqCst);
        while !stopped {
            self.sources.wait(None, |ready| stopped |= ready.token == 1);
            // Under the lock, so that whoever the read wakes finds its loss there.
            let mut state = self.state.lock();
            while let Some(loss) = state.fd.as_ref().and_then(Userfault::next_loss) {
                state.add_loss(loss);
            }
            if stopped {
                state.fd = None;
            }
        }
    }
}

fn open() -> io::Result<(Userfault, Mappings)> {
    let fd = Userfault::open()?;
    let mappings = Mappings::open();
    if !mappings.can_be_queried() {
        let cause = "before Linux 6.11, finding a mapping costs more than the cache saves";
        return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
    }
    Ok((fd, mappings))
}

impl PageWatch {
    /// It starts no thread.
    pub fn is_allowed() -> bool {
        open().is_ok()
    }

    pub fn new() -> io::Result<Self> {
        let (fd, mappings) = open()?;
        let sources = PollSet::new()?;
        let stop = EventFd::new()?;
        sources.add(&fd.0, 0, Interest::Read)?;
        sources.add(&stop.0, 1, Interest::Read)?;
        let state = Lock::new(State { fd: Some(fd), losses: [const { 0..0 }; _], count: 0 });
        let shared = Arc::new(Shared { state, sources, stop, reading: false.into() });
        let its_share = shared.clone();
        let mut backoff = Backoff::default();
        let reader = Some(Thread::spawn(c"dapl-pages", move || its_share.read())?);
        // A thread's start frees memory.
        while !shared.reading.load(SeqCst) {
            backoff.pause();
        }
        Ok(Self { shared, reader, mappings, watched: Lock::default() })
    }

    /// The whole pages of a range.
    pub fn pages(range: Range<u64>) -> Range<u64> {
        let page = rustix::param::page_size() as u64;
        range.start / page * page..range.end.saturating_add(page - 1) / page * page
    }

    /// The whole of the one mapping that holds these pages. A file's pages may go with no word to us, so only private
    /// memory has one.
    pub fn mapping_of(&self, pages: &Range<u64>) -> Option<Range<u64>> {
        self.mappings.private_mapping_at(pages.start).filter(|mapping| pages.end <= mapping.end)
    }

    /// For a mapping from [`PageWatch::mapping_of`]. Returns whether it can.
    pub fn watch(&self, mapping: &Range<u64>) -> bool {
        let mut watched = self.watched.lock();
        if !watched.iter().any(|address| mapping.contains(address)) {
            if watched.len() == MAX_MAPPINGS {
                self.forget_oldest_if_gone(&mut watched);
            }
            if watched.len() == MAX_MAPPINGS {
                return false;
            }
            watched.push_back(mapping.start);
        }
        self.shared.state.lock().fd.as_ref().is_some_and(|fd| fd.register(mapping).is_ok())
    }

    fn forget_oldest_if_gone(&self, watched: &mut VecDeque<u64>) {
        let Some(address) = watched.pop_front() else { return };
        if self.is_watched(&Self::pages(address..address + 1)) {
            watched.push_back(address);
        }
    }

    /// For pages that were watched. False if a mapping that is not has taken their place, or if some loss has yet to
    /// reach [`PageWatch::take_losses`]: another thread may be using the addresses anew by then.
    pub fn is_watched(&self, pages: &Range<u64>) -> bool {
        let State { fd: Some(fd), count, .. } = &*self.shared.state.lock() else { return false };
        // Both requests check that first. Filling then stops at the first page that is there, where the other walks
        // them all. But it takes only one mapping, and after a loss that may be one whose faults the consumer serves.
        let is_filled = || fd.fill(pages).is_err_and(|it| it.kind() == AlreadyExists);
        *count == 0 && is_filled() || fd.unprotect(pages).is_ok()
    }

    /// The addresses that have lost their pages since the last call, and perhaps more.
    pub fn take_losses(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let mut state = self.shared.state.lock();
        state.losses.clone().into_iter().take(std::mem::take(&mut state.count))
    }
}

impl Drop for PageWatch {
    fn drop(&mut self) {
        self.shared.stop.set();
        if let Some(thread) = self.reader.take() {
            thread.join();
        }
    }
}

#[test]
fn losses_are_heard_of_however_many_and_only_private_memory_is_watched() {
    let watch = PageWatch::new().unwrap();
    let page = rustix::param::page_size();
    let memory = memmap2::MmapMut::map_anon(100 * page).unwrap();
    // Another flag keeps the kernel from joining it with the test runner's mappings.
    memory.advise(memmap2::Advice::Random).unwrap();
    let at = |index: usize| memory.as_ptr() as u64 + (index * page) as u64;
    let all = at(0)..at(100);
    let first = at(0)..at(1);
    let last = at(99)..at(100);
    assert_eq!((watch.mapping_of(&last), watch.mapping_of(&(at(99)..at(101)))), (Some(all.clone()), None));
    assert!(!watch.is_watched(&all) && watch.watch(&all) && watch.is_watched(&first));
    for index in 1..100 {
        // SAFETY: nothing reads the memory.
        unsafe { memory.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, index * page, page) }.unwrap();
    }
    let losses: Vec<_> = watch.take_losses().collect();
    assert!(losses[0].start == first.end && losses.last().unwrap().end == last.end && watch.take_losses().count() == 0);
    drop(memory);
    assert!(watch.take_losses().eq([all]));

    struct Word(#[expect(dead_code)] AtomicBool);
    // SAFETY: it is never read.
    unsafe impl crate::terms::Shared for Word {}
    let (shared, _) = super::mapping::Mapping::<Word>::create().unwrap();
    let start = std::ptr::from_ref::<Word>(&shared) as u64;
    assert_eq!(watch.mapping_of(&PageWatch::pages(start..start + 1)), None);
}
