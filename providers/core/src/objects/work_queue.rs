//! Posted work: what it may be, and what an endpoint remembers about it, in the order in which it will complete.

use dat_api::*;

use super::lmr::FIRST_ADDRESS;
use crate::handles::Handle;
use crate::seams::transport::Segment;
use crate::seams::{Error, Result, require};
use crate::shared::adapter::MAX_MARKERS;

pub(crate) const COMPLETION_FLAGS: u32 = DAT_COMPLETION_SUPPRESS_FLAG
    | DAT_COMPLETION_SOLICITED_WAIT_FLAG
    | DAT_COMPLETION_UNSIGNALLED_FLAG
    | DAT_COMPLETION_BARRIER_FENCE_FLAG
    | DAT_COMPLETION_EVD_THRESHOLD_FLAG
    | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG;

pub(crate) const QUEUE_FULL: Error = Error::resources(DAT_RESOURCE_MEMORY);

/// The sum of the segments' lengths, if the list is within its limits.
#[inline(always)]
pub(crate) fn measure(segments: &[Segment], max_segments: u32, max_length: u32) -> Result<u32> {
    // Every queue takes one.
    if segments.len() > 1 && segments.len() > max_segments as usize {
        return Err(too_many_segments(segments.len(), max_segments));
    }
    let mut total = 0;
    for segment in segments {
        require(segment.virtual_address >= FIRST_ADDRESS || segment.segment_length == 0, Error::argument(3))?;
        total += u64::from(segment.segment_length);
    }
    if total > max_length.into() { Err(too_long(total, max_length)) } else { Ok(total as u32) }
}

#[cold]
fn too_many_segments(asked: usize, limit: u32) -> Error {
    trace!(trace::ERROR, "{asked} segments were posted, and this queue was made for at most {limit}");
    Error::argument(2)
}

#[cold]
fn too_long(asked: u64, limit: u32) -> Error {
    trace!(trace::ERROR, "{asked} bytes were posted, and the limit for one operation is {limit}");
    Error::new(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE)
}

/// A request's id is its lane, its object's compressed handle, and its number.
pub(crate) const HANDLE_SHIFT: u32 = 32;
pub(crate) const RECEIVE_LANE: u64 = 1 << 60;
pub(crate) const SHARED_LANE: u64 = 1 << 61;

/// The operation of an empty write that we post to learn when the suppressed requests before it are done.
pub(crate) const MARKER: DAT_DTOS = DAT_DTOS::MAX;

/// The length and the operation lie side by side, as in an event.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Posted {
    pub cookie: u64,
    pub length: u32,
    /// Or [`MARKER`].
    pub operation: DAT_DTOS,
    pub suppressed: bool,
    /// For a bind.
    pub rmr: Handle,
}

pub(crate) struct WorkQueue {
    /// A power of two long.
    entries: Box<[Posted]>,
    /// One less than their number.
    mask: u32,
    first: u32,
    next: u32,
    /// The consumer's limit, which markers do not count against.
    pub depth: u32,
    /// The numbers of the latest markers, which may have gone.
    markers: [Option<u32>; MAX_MARKERS as usize],
    /// The same for the latest read that is not empty.
    last_read: u32,
    id_prefix: u64,
}

impl WorkQueue {
    pub fn new(depth: u32, id_prefix: u64) -> Result<Self> {
        let count = (depth + MAX_MARKERS).next_power_of_two();
        let entries = dapl_os::memory::filled(Posted::default(), count as usize)?.into();
        Ok(Self { entries, mask: count - 1, first: 0, next: 0, depth, markers: [None; _], last_read: 0, id_prefix })
    }

    /// Goes on numbering after `earlier`, so that a late completion of its work matches nothing here.
    pub fn succeed(&mut self, earlier: &Self) {
        self.first = earlier.next;
        self.next = earlier.next;
    }

    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.next.wrapping_sub(self.first)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.next == self.first
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.len() < self.depth || {
            std::hint::cold_path();
            self.len() - self.markers() < self.depth
        }
    }

    #[inline(always)]
    pub fn markers(&self) -> u32 {
        let is_there =
            |number: Option<u32>| number.is_some_and(|it| self.holds(it) && self.entry(it).operation == MARKER);
        u32::from(is_there(self.markers[0])) + u32::from(is_there(self.markers[1]))
    }

    /// The latest read, unless it has completed.
    #[inline(always)]
    pub fn last_read(&self) -> Option<&Posted> {
        Some(self.entry(self.last_read)).filter(|it| self.holds(self.last_read) && it.operation == DAT_DTO_RDMA_READ)
    }

    #[inline(always)]
    fn holds(&self, number: u32) -> bool {
        number.wrapping_sub(self.first) < self.len()
    }

    #[inline(always)]
    pub fn next_id(&self) -> u64 {
        self.id_prefix | u64::from(self.next)
    }

    #[inline(always)]
    pub fn entry(&self, number: u32) -> &Posted {
        // SAFETY: the mask is one less than the length.
        unsafe { self.entries.get_unchecked((number & self.mask) as usize) }
    }

    #[inline(always)]
    pub fn push(&mut self, posted: Posted) {
        let index = (self.next & self.mask) as usize;
        if posted.operation == DAT_DTO_RDMA_READ && posted.length > 0 {
            self.last_read = self.next;
        }
        self.next = self.next.wrapping_add(1);
        // SAFETY: as in `entry`.
        *unsafe { self.entries.get_unchecked_mut(index) } = posted;
    }

    /// Undoes a `push`.
    pub fn withdraw_last(&mut self) {
        self.next = self.next.wrapping_sub(1);
    }

    pub fn push_marker(&mut self) {
        self.markers = [Some(self.next), self.markers[0]];
        self.push(Posted { operation: MARKER, ..Posted::default() });
    }

    pub fn ends_suppressed(&self) -> bool {
        !self.is_empty() && self.entry(self.next.wrapping_sub(1)).suppressed
    }

    pub fn is_all_suppressed(&self) -> bool {
        (0..self.len()).all(|offset| self.entry(self.first.wrapping_add(offset)).suppressed)
    }

    /// Takes out the work with this number, and the suppressed work before it.
    #[inline(always)]
    pub fn complete(&mut self, number: u32) -> Option<&Posted> {
        self.holds(number).then(|| {
            self.first = number.wrapping_add(1);
            self.entry(number)
        })
    }

    pub fn pop(&mut self) -> Option<Posted> {
        self.complete(self.first).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posted(cookie: u64, signalled: bool) -> Posted {
        Posted { cookie, suppressed: !signalled, ..Posted::default() }
    }

    #[test]
    fn a_completion_frees_the_suppressed_work_before_it_across_the_wrap() {
        let mut queue = WorkQueue::new(3, 0).unwrap();
        queue.succeed(&WorkQueue { next: u32::MAX - 1, ..WorkQueue::new(0, 0).unwrap() });
        queue.push(posted(1, false));
        queue.push(posted(2, false));
        let id = queue.next_id() as u32;
        queue.push(posted(3, true));
        assert!(!queue.has_room());
        assert_eq!(queue.complete(id).map(|work| work.cookie), Some(3));
        assert!(queue.is_empty());
        assert!(queue.complete(id).is_none());
    }

    #[test]
    fn a_marker_takes_none_of_the_consumers_room() {
        let mut queue = WorkQueue::new(2, 0).unwrap();
        queue.push(posted(1, false));
        assert!(queue.ends_suppressed());
        queue.push_marker();
        assert!(!queue.ends_suppressed() && queue.has_room());
        queue.push(posted(2, true));
        assert!(!queue.has_room());
        queue.complete(1);
        assert_eq!((queue.len(), queue.depth, queue.markers()), (1, 2, 0));
    }
}
