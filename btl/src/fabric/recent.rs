//! Registrations of ordinary memory, which last until the kernel says that its pages have gone.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Hooks;
use super::cache::{Budget, MOST_OVERLAPS, Regions, Registrar};
use super::unmapping::Unmappings;
use crate::RemoteAccess;

const MOST_ENTRIES: usize = 4096;
/// Pinned memory cannot be swapped or moved, so what is only kept in case stays within this.
const MOST_BYTES: usize = 8 << 30;
/// A full cache gives up only what has been unused for this long. One that gave up its oldest entry
/// would miss every time in a cycle of buffers that is a little too long for it.
const STALE_AFTER: Duration = Duration::from_secs(2);

pub struct Recent<R> {
    hooks: Hooks,
    /// It is opened when some memory is first used again.
    unmappings: Option<Option<Unmappings>>,
    /// The starts and ends of memory that has been used once.
    seen: HashSet<(usize, usize)>,
    /// By start and end.
    entries: BTreeMap<(usize, usize), Entry<R>>,
    bytes: usize,
}

struct Entry<R> {
    /// `None` if the memory cannot be watched.
    regions: Option<Regions<R>>,
    used: Instant,
}

/// Half of a limit is left to sends, and to memory that the library has handed out.
fn most_bytes(budget: &Budget) -> usize {
    MOST_BYTES.min(budget.whole / 2)
}

impl<R> Recent<R> {
    pub fn new(hooks: Hooks) -> Self {
        let (unmappings, seen, entries, bytes) = Default::default();
        Self { hooks, unmappings, seen, entries, bytes }
    }

    /// Memory gets an entry when it is used for the second time.
    pub fn find(
        &mut self,
        registrar: &impl Registrar<Region = R>,
        addresses: Range<usize>,
        budget: &Budget,
    ) -> Option<Arc<R>> {
        self.forget_unmapped().then_some(())?;
        let before = self.entries.range(..=(addresses.start, usize::MAX)).rev().take(MOST_OVERLAPS);
        let known = before.map(|(&key, _)| key).find(|&(_, end)| addresses.end <= end);
        let (start, end) = known.or_else(|| self.admit(addresses, budget))?;
        let entry = self.entries.get_mut(&(start, end))?;
        entry.used = Instant::now();
        let regions = entry.regions.as_mut()?;
        // Each further adapter pins the memory again.
        if regions.count_with(Some(registrar.name())) > regions.count_with(None).max(1) {
            self.bytes = Some(self.bytes + end - start).filter(|&it| it <= most_bytes(budget))?;
        }
        regions.of(registrar, start..end, RemoteAccess::Read, budget)
    }

    fn admit(&mut self, addresses: Range<usize>, budget: &Budget) -> Option<(usize, usize)> {
        let (key, len, now) = ((addresses.start, addresses.end), addresses.len(), Instant::now());
        if self.seen.len() == 4 * MOST_ENTRIES {
            self.seen.clear();
        }
        (!self.seen.insert(key)).then_some(())?;
        let most = most_bytes(budget);
        let is_full = |this: &Self| this.entries.len() == MOST_ENTRIES || this.bytes + len > most;
        if is_full(self) {
            self.keep(|_, entry| now < entry.used + STALE_AFTER);
        }
        (!is_full(self)).then_some(())?;
        let unmappings = self.unmappings.get_or_insert_with(|| Unmappings::open(self.hooks));
        let is_watched = unmappings.as_ref()?.watch(&addresses);
        self.seen.remove(&key);
        self.entries.insert(key, Entry { regions: is_watched.then(Regions::default), used: now });
        self.bytes += len;
        Some(key)
    }

    /// Says whether what is left is known to be current.
    pub fn forget_unmapped(&mut self) -> bool {
        let Some(Some(unmappings)) = &mut self.unmappings else { return true };
        let Some(changes) = unmappings.changes() else { return false };
        if !changes.is_empty() {
            self.keep(|(start, end), _| {
                changes.iter().all(|it| end <= it.start || it.end <= start)
            });
        }
        true
    }

    fn keep(&mut self, is_kept: impl Fn((usize, usize), &Entry<R>) -> bool) {
        self.entries.retain(|&key, entry| is_kept(key, entry));
        let count = |it: &Entry<R>| it.regions.as_ref().map_or(1, |it| it.count_with(None).max(1));
        self.bytes = self.entries.iter().map(|((start, end), it)| (end - start) * count(it)).sum();
    }
}
