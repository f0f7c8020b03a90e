//! What an endpoint remembers about the work that it posted, in the order in which it will complete.

use dat_api::DAT_DTOS;

use crate::arena::Handle;

/// A request's id is its lane, its object's compressed handle, and its number.
pub(crate) const HANDLE_SHIFT: u32 = 32;
pub(crate) const RECEIVE_LANE: u64 = 1 << 60;
pub(crate) const SHARED_LANE: u64 = 1 << 61;

/// The operation of an empty write that we post to learn when the suppressed requests before it are done.
pub(crate) const MARKER: DAT_DTOS = DAT_DTOS::MAX;
/// One for a status query, and one for the end of the connection.
pub(crate) const MAX_MARKERS: u32 = 2;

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

#[derive(Default)]
pub(crate) struct WorkQueue {
    /// A power of two long.
    entries: Box<[Posted]>,
    /// One less than their number.
    mask: u32,
    first: u32,
    next: u32,
    /// The consumer's limit, plus the markers that are in the queue.
    room: u32,
    markers: u32,
    id_prefix: u64,
}

impl WorkQueue {
    pub fn new(depth: u32, id_prefix: u64) -> Self {
        let count = (depth + MAX_MARKERS).next_power_of_two();
        let entries = vec![Posted::default(); count as usize].into();
        Self { entries, mask: count - 1, first: 0, next: 0, room: depth, markers: 0, id_prefix }
    }

    /// Goes on numbering after `earlier`, so that a late completion of its work matches nothing here.
    pub fn succeed(&mut self, earlier: &Self) {
        (self.first, self.next) = (earlier.next, earlier.next);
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
    pub fn is_full(&self) -> bool {
        self.len() >= self.room
    }

    pub fn depth(&self) -> u32 {
        self.room - self.markers
    }

    pub fn markers(&self) -> u32 {
        self.markers
    }

    #[inline(always)]
    pub fn next_id(&self) -> u64 {
        self.id_prefix | u64::from(self.next)
    }

    #[inline(always)]
    fn index(&self, number: u32) -> usize {
        (number & self.mask) as usize
    }

    #[inline(always)]
    pub fn push(&mut self, posted: Posted) {
        self.entries[self.index(self.next)] = posted;
        self.next = self.next.wrapping_add(1);
    }

    /// # Safety
    /// The queue is not full, and the work is no bind.
    #[inline(always)]
    pub unsafe fn push_unchecked(&mut self, posted: Posted) {
        let index = self.index(self.next);
        // SAFETY: a queue that has room has entries, and the index is masked by their number.
        let entry = unsafe { self.entries.get_unchecked_mut(index) };
        *entry = Posted { rmr: entry.rmr, ..posted };
        self.next = self.next.wrapping_add(1);
    }

    /// Undoes a `push`.
    pub fn withdraw_last(&mut self) {
        self.next = self.next.wrapping_sub(1);
    }

    /// As `complete`, but work whose operation is above `last_plain` stays.
    #[inline(always)]
    pub fn complete_plain(&mut self, number: u32, last_plain: u32) -> Option<&Posted> {
        if number.wrapping_sub(self.first) >= self.len() {
            return None;
        }
        // SAFETY: a queue that holds work has entries, and the index is masked by their number.
        let posted = unsafe { self.entries.get_unchecked(self.index(number)) };
        if posted.operation > last_plain {
            return None;
        }
        self.first = number.wrapping_add(1);
        Some(posted)
    }

    pub fn push_marker(&mut self) {
        self.push(Posted { operation: MARKER, ..Posted::default() });
        self.markers += 1;
        self.room += 1;
    }

    pub fn ends_suppressed(&self) -> bool {
        !self.is_empty() && self.entries[self.index(self.next.wrapping_sub(1))].suppressed
    }

    pub fn is_all_suppressed(&self) -> bool {
        (0..self.len()).all(|offset| self.entries[self.index(self.first.wrapping_add(offset))].suppressed)
    }

    /// Takes out the work with this number, and the suppressed work before it.
    #[inline(always)]
    pub fn complete(&mut self, number: u32) -> Option<Posted> {
        if number.wrapping_sub(self.first) >= self.len() {
            return None;
        }
        self.first = number.wrapping_add(1);
        let posted = self.entries[self.index(number)];
        if posted.operation == MARKER {
            self.markers -= 1;
            self.room -= 1;
        }
        Some(posted)
    }

    pub fn pop(&mut self) -> Option<Posted> {
        self.complete(self.first)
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
        let mut queue = WorkQueue::new(3, 0);
        queue.succeed(&WorkQueue { next: u32::MAX - 1, ..WorkQueue::default() });
        queue.push(posted(1, false));
        queue.push(posted(2, false));
        let id = queue.next_id() as u32;
        queue.push(posted(3, true));
        assert!(queue.is_full());
        assert_eq!(queue.complete(id).map(|work| work.cookie), Some(3));
        assert!(queue.is_empty());
        assert!(queue.complete(id).is_none());
    }

    #[test]
    fn a_marker_takes_none_of_the_consumers_room() {
        let mut queue = WorkQueue::new(2, 0);
        queue.push(posted(1, false));
        assert!(queue.ends_suppressed());
        queue.push_marker();
        assert!(!queue.ends_suppressed() && !queue.is_full());
        queue.push(posted(2, true));
        assert!(queue.is_full());
        queue.complete(1);
        assert_eq!((queue.len(), queue.depth(), queue.markers()), (1, 2, 0));
    }
}
