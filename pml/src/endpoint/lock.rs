//! A mutex that costs nothing until a second thread is announced.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RawMutex;
use parking_lot::lock_api::RawMutex as _;

/// Work to do before other threads get the value.
pub trait Shared {
    fn before_unlock(&mut self);
}

pub struct Lock<T> {
    engaged: AtomicBool,
    mutex: RawMutex,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex, or until it is engaged the promise made to `new`, admits one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T: Shared> Lock<T> {
    /// # Safety
    /// Until [`engage`](Self::engage), no two guards may be alive at once.
    pub unsafe fn new(value: T) -> Self {
        Self { engaged: AtomicBool::new(false), mutex: RawMutex::INIT, value: value.into() }
    }

    pub fn engage(&self) {
        self.engaged.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_engaged(&self) -> bool {
        self.engaged.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let locked = self.is_engaged();
        if locked {
            self.mutex.lock();
        }
        Guard { lock: self, locked }
    }
}

pub struct Guard<'a, T: Shared> {
    lock: &'a Lock<T>,
    locked: bool,
}

impl<T: Shared> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: Shared> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: Shared> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.locked {
            self.before_unlock();
            // SAFETY: this guard took the mutex.
            unsafe { self.lock.mutex.unlock() }
        }
    }
}
