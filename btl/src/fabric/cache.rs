//! The registration cache.
//!
//! A registration names physical pages, so it goes stale when its addresses are freed and mapped
//! again. One is therefore kept only for memory whose owner says when it goes, or of which the
//! [kernel does](super::unmapping). Any other lasts for one transfer.

#![cfg_attr(not(test), forbid(unsafe_code))]

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::recent::Recent;
use super::{EAGER_LIMIT, Hooks};
use crate::{RemoteAccess, Span};

/// A block is registered whole, which makes all its pages resident: too much to do unasked.
const LARGEST_BLOCK: usize = 1 << 30;
/// How many of the entries that start before some bytes are asked whether they hold them.
pub(super) const MOST_OVERLAPS: usize = 8;

/// An adapter, as far as the cache cares.
pub trait Registrar {
    type Region;

    /// No other in the process has the same.
    fn name(&self) -> &str;

    /// Lets the adapter read and write these addresses, and peers do so much.
    fn register(&self, addresses: Range<usize>, access: RemoteAccess) -> Option<Self::Region>;
}

/// One stretch of memory's registration with each adapter that was tried.
pub(super) struct Regions<R>(Vec<(String, Option<Pinned<R>>)>);

type Pinned<R> = (Arc<R>, Debit);

impl<R> Default for Regions<R> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<R> Regions<R> {
    /// How often it is pinned, or will be once this adapter has it too.
    pub fn count_with(&self, registrar: Option<&str>) -> usize {
        self.0.len()
            + usize::from(registrar.is_some_and(|it| self.0.iter().all(|(name, _)| name != it)))
    }

    pub fn of(
        &mut self,
        registrar: &impl Registrar<Region = R>,
        addresses: Range<usize>,
        access: RemoteAccess,
        budget: &Budget,
    ) -> Option<Arc<R>> {
        let known = self.0.iter().position(|(name, _)| name == registrar.name());
        let index = known.unwrap_or(self.0.len());
        if known.is_none() {
            let debit = budget.debit(addresses.len())?;
            let pinned = registrar.register(addresses, access).map(|it| (Arc::new(it), debit));
            self.0.push((registrar.name().into(), pinned));
        }
        self.0[index].1.as_ref().map(|(region, _)| Arc::clone(region))
    }
}

struct Block<R> {
    memory: Span,
    access: RemoteAccess,
    regions: Regions<R>,
}

pub struct RegistrationCache<R> {
    /// By serial.
    blocks: HashMap<u64, Block<R>>,
    /// The start and serial of each. They may overlap.
    starts: BTreeSet<(usize, u64)>,
    /// `None` if registering is too cheap to be worth avoiding.
    recent: Option<Recent<R>>,
    pub budget: Budget,
}

/// Bytes of users' memory that may still be registered, so that a limit leaves room for new
/// connections.
pub struct Budget {
    left: Arc<AtomicUsize>,
    pub(super) whole: usize,
}

/// Some of a [`Budget`], which it gets back when this is dropped.
pub struct Debit(Arc<AtomicUsize>, usize);

impl Budget {
    pub fn debit(&self, bytes: usize) -> Option<Debit> {
        self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).ok()?;
        Some(Debit(Arc::clone(&self.left), bytes))
    }
}

impl Drop for Debit {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Relaxed);
    }
}

impl<R> RegistrationCache<R> {
    /// For adapters that pin what is registered, under this limit.
    pub fn pinning(hooks: Hooks, memlock: Option<u64>) -> Self {
        let budget = memlock.map_or(usize::MAX, |limit| limit as usize / 4);
        Self::new(budget, Some(Recent::new(hooks)))
    }

    /// For software that only notes the addresses.
    pub fn weightless() -> Self {
        Self::new(usize::MAX, None)
    }

    fn new(whole: usize, recent: Option<Recent<R>>) -> Self {
        let budget = Budget { left: Arc::new(whole.into()), whole };
        Self { blocks: HashMap::new(), starts: BTreeSet::new(), recent, budget }
    }

    pub fn add(&mut self, serial: u64, memory: Span, access: RemoteAccess) {
        if memory.size() <= LARGEST_BLOCK {
            self.starts.insert((memory.address(), serial));
            self.blocks.insert(serial, Block { memory, access, regions: Regions::default() });
        }
    }

    pub fn remove(&mut self, serial: u64) {
        if let Some(block) = self.blocks.remove(&serial) {
            self.starts.remove(&(block.memory.address(), serial));
        }
    }

    /// The lasting registration of a transfer's bytes, if they have one or can get one.
    pub fn find(&mut self, registrar: &impl Registrar<Region = R>, memory: Span) -> Option<Arc<R>> {
        let before = self.starts.range(..=(memory.address(), u64::MAX));
        let in_block = before.rev().take(MOST_OVERLAPS).find_map(|(_, serial)| {
            let holds = |it: &&mut Block<R>| memory.addresses().end <= it.memory.addresses().end;
            self.blocks.get_mut(serial).filter(holds)?.region(registrar, &self.budget)
        });
        let recent = self.recent.as_mut().filter(|_| memory.size() > EAGER_LIMIT);
        in_block.or_else(|| recent?.find(registrar, memory.addresses(), &self.budget))
    }

    /// A window's registration, and its memory.
    pub fn window(
        &mut self,
        registrar: &impl Registrar<Region = R>,
        serial: u64,
    ) -> Option<(Arc<R>, Span)> {
        let block =
            self.blocks.get_mut(&serial).filter(|it| it.access == RemoteAccess::ReadWrite)?;
        Some((block.region(registrar, &self.budget)?, block.memory))
    }

    /// Unpins what the program has given back to the kernel.
    pub fn forget_unmapped(&mut self) {
        self.recent.iter_mut().for_each(|recent| _ = recent.forget_unmapped());
    }
}

impl<R> Block<R> {
    fn region(
        &mut self,
        registrar: &impl Registrar<Region = R>,
        budget: &Budget,
    ) -> Option<Arc<R>> {
        self.regions.of(registrar, self.memory.addresses(), self.access, budget)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::cell::Cell;

    use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED};

    use super::super::unmapping::Unmappings;
    use super::*;

    const LEN: usize = 1 << 20;

    /// A region is the number of its registration.
    #[derive(Default)]
    struct Counter(Cell<u32>);

    impl Registrar for Counter {
        type Region = u32;

        fn name(&self) -> &str {
            "counter"
        }

        fn register(&self, _: Range<usize>, _: RemoteAccess) -> Option<u32> {
            self.0.update(|count| count + 1);
            Some(self.0.get())
        }
    }

    fn map(at: usize, len: usize, flags: i32) -> Span {
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: any pages that it replaces came from an earlier call.
        unsafe {
            Span::new(
                libc::mmap(at as _, len, rights, flags | MAP_ANONYMOUS, -1, 0) as _,
                len,
                None,
            )
        }
    }

    /// Tries again while another test's thread is unmapping something.
    fn found(cache: &mut RegistrationCache<u32>, counter: &Counter, memory: Span) -> Option<u32> {
        (0..1000).find_map(|_| {
            std::thread::yield_now();
            cache.find(counter, memory).map(|it| *it)
        })
    }

    #[test]
    fn ordinary_memory_stays_registered_until_it_loses_its_pages() {
        let (mut cache, counter) = (
            RegistrationCache::new(usize::MAX, Some(Recent::new(Hooks::default()))),
            Counter::default(),
        );
        let (memory, elsewhere) = (map(0, LEN, MAP_PRIVATE), map(0, LEN, MAP_PRIVATE).address());
        let can_watch =
            Unmappings::open(Hooks::default()).is_some_and(|it| it.watch(&memory.addresses()));
        assert_eq!(cache.find(&counter, memory), None, "memory that is used once is not kept");
        assert_eq!(found(&mut cache, &counter, map(0, LEN, MAP_SHARED)), None);
        if !can_watch {
            return assert_eq!(found(&mut cache, &counter, memory), None);
        }
        let (start, middle) = (memory.address(), memory.address() + LEN / 2);
        let moving = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
        // SAFETY: nobody uses the pages, and their addresses stay mapped.
        let changes: [&dyn Fn(); 3] = unsafe {
            [
                &|| assert_eq!(libc::madvise(middle as _, LEN / 4, libc::MADV_DONTNEED), 0),
                &|| {
                    assert_eq!(
                        libc::mremap(start as _, LEN, LEN, moving, elsewhere) as usize,
                        elsewhere
                    )
                },
                &|| _ = map(middle, LEN / 4, MAP_PRIVATE | MAP_FIXED),
            ]
        };
        for (number, change) in (1..).zip(changes) {
            assert_eq!(found(&mut cache, &counter, memory), Some(number));
            assert_eq!(found(&mut cache, &counter, memory.part(100..LEN / 2)), Some(number));
            change();
            assert_eq!(cache.find(&counter, memory), None);
        }
    }
}
