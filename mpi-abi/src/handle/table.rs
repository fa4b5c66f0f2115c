//! A table from handles to objects. Objects never move, so looking one up needs no lock.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use candor_core::{Result, error};
use parking_lot::Mutex;

use super::slot::{Chunk, Slot, VACANT};
use super::{Handle, Stored};
use crate::process;

/// Lower indices are the ids of predefined handles.
pub const FIRST_INDEX: u32 = 1024;
const CHUNKS: usize = 4096;

pub struct Table<K: Stored> {
    /// The last is never allocated, so no handle has the id that a vacant slot would match.
    chunks: [Chunk<K::Object>; CHUNKS],
    /// How many indices past the predefined ones have ever been given out.
    used: AtomicU32,
    /// The next ids of the vacant slots; guarded by `exclusively`.
    vacant: UnsafeCell<Vec<u32>>,
    lock: Mutex<()>,
}

// SAFETY: slots are published by release stores, and `vacant` is only touched `exclusively`.
// The objects are used as MPI's threading rules allow, which is the C caller's promise.
unsafe impl<K: Stored> Sync for Table<K> {}

impl<K: Stored> Table<K> {
    const INDEX_MASK: u32 = (1 << K::INDEX_BITS) - 1;
    const CHUNK_LEN: usize = (1 << K::INDEX_BITS) / CHUNKS;
    /// The most live handles.
    pub const CAPACITY: u32 = ((CHUNKS - 1) * Self::CHUNK_LEN) as u32 - FIRST_INDEX;

    #[allow(clippy::new_without_default, reason = "tables are statics")]
    pub const fn new() -> Self {
        Self {
            chunks: [const { Chunk::new() }; CHUNKS],
            used: AtomicU32::new(0),
            vacant: UnsafeCell::new(Vec::new()),
            lock: Mutex::new(()),
        }
    }

    #[inline]
    pub(super) fn find(&self, handle: Handle<K>) -> Option<NonNull<K::Object>> {
        self.occupied(handle).map(Slot::object)
    }

    #[inline(always)]
    pub(super) fn insert(&self, object: K::Object) -> Result<Handle<K>> {
        let id = self.exclusively(
            #[inline(always)]
            |vacant| vacant.pop().map_or_else(|| self.grow(), Ok),
        )?;
        self.fill(id, object);
        Ok(Handle::from_id(id.into()))
    }

    #[inline(always)]
    pub(super) fn remove(&self, handle: Handle<K>) -> Option<K::Object> {
        let next =
            (handle.id() as u32).wrapping_add(1 << K::INDEX_BITS) & ((1 << K::MARK_SHIFT) - 1);
        self.exclusively(
            #[inline(always)]
            |vacant| {
                let slot = self.occupied(handle).filter(|_| !handle.is_predefined())?;
                vacant.push(K::MARK | next);
                // SAFETY: the slot is filled, and nobody can take its id before it is vacant.
                Some(unsafe { slot.vacate() })
            },
        )
    }

    /// Gives a predefined handle its object, unless it has one.
    pub fn define(&self, handle: Handle<K>, object: K::Object) -> Result<()> {
        assert!(handle.is_predefined());
        let unneeded = self.exclusively(|_| {
            if self.occupied(handle).is_some() {
                return Ok(Some(object));
            }
            self.allocate_chunk(handle.id() as u32)?;
            self.fill(handle.id() as u32, object);
            Ok(None)
        });
        // Outside the lock, since a destructor may take one too.
        unneeded.map(drop)
    }

    /// The live handles that are not predefined.
    pub fn live(&self) -> impl Iterator<Item = Handle<K>> {
        let indices = FIRST_INDEX..FIRST_INDEX + self.used.load(Acquire);
        let ids = indices.filter_map(|index| Some(self.slot(index)?.id()));
        ids.filter(|&id| id != VACANT).map(|id| Handle::from_id(id.into()))
    }

    /// Whether the handle could have come from this table.
    pub(super) fn once_held(&self, handle: Handle<K>) -> bool {
        let given_out = FIRST_INDEX..FIRST_INDEX + self.used.load(Relaxed);
        handle.id() >> K::MARK_SHIFT == u64::from(K::MARK >> K::MARK_SHIFT)
            && given_out.contains(&(handle.id() as u32 & Self::INDEX_MASK))
    }

    /// Only requests come and go often enough for the lock to matter. They use the engine's.
    #[inline(always)]
    fn exclusively<R>(&self, work: impl FnOnce(&mut Vec<u32>) -> R) -> R {
        // SAFETY: each way below excludes other threads, or there are none.
        let vacant = || unsafe { &mut *self.vacant.get() };
        if !K::IS_REQUEST {
            let _guard = self.lock.lock();
            work(vacant())
        } else if process::is_threaded() {
            let _guard = process::runtime().endpoint().exclude_other_threads();
            work(vacant())
        } else {
            work(vacant())
        }
    }

    #[inline]
    fn slot(&self, id: u32) -> Option<&Slot<K::Object>> {
        let index = (id & Self::INDEX_MASK) as usize;
        // SAFETY: a chunk has `CHUNK_LEN` slots.
        unsafe { self.chunks[index / Self::CHUNK_LEN].slot(index % Self::CHUNK_LEN) }
    }

    #[inline]
    fn occupied(&self, handle: Handle<K>) -> Option<&Slot<K::Object>> {
        let slot = self.slot(handle.id() as u32)?;
        (u64::from(slot.id()) == handle.id()).then_some(slot)
    }

    #[inline(always)]
    fn fill(&self, id: u32, object: K::Object) {
        let slot = self.slot(id).expect("an id's chunk is allocated before the id is used");
        // SAFETY: the slot is vacant, and only this thread has its id.
        unsafe { slot.fill(id, object) };
    }

    #[cold]
    fn grow(&self) -> Result<u32> {
        let used = self.used.load(Relaxed);
        if used == Self::CAPACITY {
            let noun = K::NOUN;
            return Err(error!(NoMem, "{used} {noun}s exist, which is the limit; free some"));
        }
        self.allocate_chunk(FIRST_INDEX + used)?;
        self.used.store(used + 1, Release);
        Ok(K::MARK | (FIRST_INDEX + used))
    }

    fn allocate_chunk(&self, index: u32) -> Result<()> {
        let chunk = &self.chunks[index as usize / Self::CHUNK_LEN];
        if self.slot(index).is_none() && !chunk.allocate(Self::CHUNK_LEN) {
            return Err(error!(NoMem, "there is no memory for another {}", K::NOUN));
        }
        Ok(())
    }
}
