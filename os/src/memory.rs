//! Running out of memory without an abort, which is all that Rust's boxes, maps and strings know.
//!
//! What `malloc` refuses comes from a reserve, so work that has begun can finish and objects can be freed. While memory
//! [`is_short`], nothing new may begin. A list whose length the consumer chooses still needs `try_reserve`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::TryReserveError;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use linked_list_allocator::Heap;

use crate::lock::Lock;

/// It costs only addresses until it is used.
const RESERVE: usize = 4 << 20;
/// Larger blocks get only the first half of it.
const SMALL: usize = 16 << 10;

static mut SPACE: [MaybeUninit<u8>; RESERVE] = [MaybeUninit::uninit(); _];
static HEAP: Lock<Heap> = Lock::new(Heap::empty());
static REFUSED: AtomicBool = AtomicBool::new(false);

/// Each library makes this its global allocator.
pub struct Allocator;

fn is_reserve(block: *mut u8) -> bool {
    block.addr().wrapping_sub((&raw const SPACE).addr()) < RESERVE
}

#[cold]
fn from_reserve(layout: Layout) -> *mut u8 {
    REFUSED.store(true, Relaxed);
    let mut heap = HEAP.lock();
    if heap.size() == 0 {
        // SAFETY: this runs once, and nothing else uses the space.
        unsafe { heap.init((&raw mut SPACE).cast(), RESERVE) };
    }
    let may = layout.size() <= SMALL || heap.used() + layout.size() <= RESERVE / 2;
    may.then(|| heap.allocate_first_fit(layout).ok()).flatten().map_or(null_mut(), NonNull::as_ptr)
}

// SAFETY: each block comes from one of two allocators, and goes back to the one that its address names.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        NonNull::new(unsafe { System.alloc(layout) }).map_or_else(|| from_reserve(layout), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise, by which the block is not null.
        unsafe {
            match is_reserve(block) {
                true => HEAP.lock().deallocate(NonNull::new_unchecked(block), layout),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, by which the new layout is valid. Both blocks hold what is copied.
        unsafe {
            let resized = if is_reserve(block) { null_mut() } else { System.realloc(block, layout, size) };
            if !resized.is_null() {
                return resized;
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

/// Whether `malloc` has refused something, and still has little to give.
pub fn is_short() -> bool {
    REFUSED.load(Relaxed) && is_short_now()
}

/// Asks `malloc` in any case, as after a failure in a C library that does not say why.
pub fn is_short_now() -> bool {
    const PLENTY: Layout = Layout::new::<[u8; 64 << 10]>();
    // SAFETY: the layout is not empty, and the block goes back at once.
    let trial = NonNull::new(std::hint::black_box(unsafe { System.alloc(PLENTY) }))
        .inspect(|block| unsafe { System.dealloc(block.as_ptr(), PLENTY) });
    REFUSED.store(trial.is_none(), Relaxed);
    trial.is_none()
}

/// `vec![value; length]`, which may fail.
pub fn filled<V: Clone>(value: V, length: usize) -> Result<Vec<V>, TryReserveError> {
    let mut list = Vec::new();
    list.try_reserve_exact(length)?;
    list.resize(length, value);
    Ok(list)
}

#[test]
fn large_blocks_leave_half_of_the_reserve_and_a_block_that_grows_leaves_it_whole() {
    let bytes = |size| Layout::array::<u8>(size).unwrap();
    let [large, too_much, small] = [RESERVE / 2, SMALL + 1, SMALL].map(|size| from_reserve(bytes(size)));
    assert!(is_reserve(large) && too_much.is_null() && is_reserve(small) && !is_short());
    // SAFETY: each block is used within its size, and freed with it.
    unsafe {
        small.write_bytes(7, SMALL);
        let grown = Allocator.realloc(small, bytes(SMALL), 2 * SMALL);
        assert!(!is_reserve(grown) && grown.add(SMALL - 1).read() == 7);
        Allocator.dealloc(grown, bytes(2 * SMALL));
        Allocator.dealloc(large, bytes(RESERVE / 2));
    }
    assert_eq!(HEAP.lock().used(), 0);
}
