//! A queue for the fast path. Its push is a few inlined stores, where a `VecDeque`'s is a call that copies the value
//! from the stack, and stalls on the narrow stores that have just put it there.

use std::collections::TryReserveError;

pub struct Fifo<V> {
    /// As far as the queue has ever reached. The capacity is its room.
    places: Vec<V>,
    first: usize,
    /// Where the next value goes.
    end: usize,
    length: usize,
}

impl<V> Default for Fifo<V> {
    fn default() -> Self {
        Self { places: Vec::new(), first: 0, end: 0, length: 0 }
    }
}

impl<V: Copy> Fifo<V> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    /// Makes room for this many in all, so that `push` need not allocate.
    pub fn reserve(&mut self, entries: usize) -> Result<(), TryReserveError> {
        self.places.try_reserve_exact(entries.saturating_sub(self.places.len()))
    }

    #[inline(always)]
    pub fn push(&mut self, value: V) {
        if self.length == self.places.len() {
            self.lengthen(value);
        }
        self.places[self.end] = value;
        self.end = self.after(self.end);
        self.length += 1;
    }

    /// Doubles the places of a full queue, within its room if there is some.
    #[cold]
    #[inline(never)]
    fn lengthen(&mut self, filler: V) {
        let (doubled, room) = ((self.length * 2).max(1), self.places.capacity());
        self.places.rotate_left(self.first);
        self.places.resize(if room > self.length { doubled.min(room) } else { doubled }, filler);
        (self.first, self.end) = (0, self.length);
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&V> {
        if self.length == 0 { None } else { self.places.get(self.first) }
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<V> {
        let value = *self.front()?;
        self.first = self.after(self.first);
        self.length -= 1;
        Some(value)
    }

    #[inline(always)]
    fn after(&self, place: usize) -> usize {
        if place + 1 == self.places.len() { 0 } else { place + 1 }
    }
}

#[test]
fn it_keeps_the_order_while_it_wraps_and_grows_and_stays_within_its_room() {
    let (mut fifo, mut model) = (Fifo::default(), std::collections::VecDeque::new());
    fifo.reserve(100).unwrap();
    for value in 0..2000 {
        if value % 5 < 3 {
            fifo.push(value);
            model.push_back(value);
        } else {
            assert_eq!(fifo.pop(), model.pop_front());
        }
        assert!(fifo.len() == model.len() && (value > 450 || fifo.places.capacity() == 100));
    }
    assert!(std::iter::from_fn(|| fifo.pop()).eq(model));
}
