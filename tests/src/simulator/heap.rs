//! How much of the heap each fibre holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::RangeInclusive;

/// Bytes since the last [`reset`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Balance {
    pub held: isize,
    pub peak: isize,
}

thread_local! {
    static BALANCE: Cell<Balance> = const { Cell::new(Balance { held: 0, peak: 0 }) };
    /// Null, or the memory that stands for every message's copy.
    static BLANK: Cell<*mut u8> = const { Cell::new(std::ptr::null_mut()) };
}

/// The sizes of such copies.
const COPIES: RangeInclusive<usize> = 16 << 10..=1 << 20;

/// From now on, this thread's long vectors of bytes all lie in one place. Thousands of ranks would
/// otherwise fill the machine's memory with copies of unexpected messages.
///
/// # Safety
/// Nobody minds what such a vector holds, as on a hollow wire, and none leaves the thread.
pub unsafe fn share_copies() {
    BLANK.set(vec![0; *COPIES.end()].leak().as_mut_ptr());
}

/// Gives the running fibre's balance, and starts it anew. It needs [`Counting`].
pub fn reset() -> Balance {
    BALANCE.take()
}

/// For the simulator's own work, and for other fibres'.
pub(super) fn unbilled<R>(work: impl FnOnce() -> R) -> R {
    let balance = BALANCE.get();
    let result = work();
    BALANCE.set(balance);
    result
}

fn bill(bytes: isize) {
    let Balance { held, peak } = BALANCE.get();
    BALANCE.set(Balance { held: held + bytes, peak: peak.max(held + bytes) });
}

/// A global allocator.
pub struct Counting;

// SAFETY: every call is passed on as it is, but as [`share_copies`] has allowed.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        bill(layout.size() as isize);
        if !BLANK.get().is_null() && layout.align() == 1 && COPIES.contains(&layout.size()) {
            return BLANK.get();
        }
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        bill(layout.size() as isize);
        // SAFETY: the contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        bill(-(layout.size() as isize));
        if start != BLANK.get() {
            // SAFETY: the contract is the same.
            unsafe { System.dealloc(start, layout) }
        }
    }
}
