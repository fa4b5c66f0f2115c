//! One adapter's registrations of GPUs' memory. Each is of a whole allocation, and is known by the
//! driver's id for it, so an address that is freed and allocated again is never stale.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Span;
use crate::accelerator::{Allocation, Device};

/// Far more than a model has layers. Any further allocation is registered for each transfer.
const MOST_CACHED: usize = 4096;
/// Asking the driver about every allocation takes at most one part in so many of the time.
const CHECKING_SHARE: u32 = 100;
/// One check may have waited for seconds behind `cudaFree`.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct GpuCache<R> {
    /// By id.
    cached: HashMap<u64, Cached<R>>,
    check_from: Instant,
}

struct Cached<R> {
    gpu: Device,
    allocation: Allocation,
    /// `None` if the allocation is too large to register whole.
    region: Option<Arc<R>>,
}

impl<R> Default for GpuCache<R> {
    fn default() -> Self {
        Self { cached: HashMap::new(), check_from: Instant::now() }
    }
}

impl<R> GpuCache<R> {
    /// A registration that holds these bytes, which lie in that allocation.
    pub fn find(
        &mut self,
        memory: Span,
        allocation @ Allocation { start, len, id, .. }: Allocation,
        register: impl Fn(Range<usize>) -> Option<R>,
    ) -> Option<Arc<R>> {
        let gpu = memory.device().filter(|_| allocation.holds(&memory.addresses()))?;
        let register = |range| register(range).map(Arc::new);
        if !self.cached.contains_key(&id) {
            // A driver may refuse addresses that are still registered for their former owner.
            let lies_apart =
                |it: &Allocation| it.start + it.len <= start || start + len <= it.start;
            self.cached.retain(|_, it| lies_apart(&it.allocation));
            self.forget_freed();
        }
        if !self.cached.contains_key(&id) && self.cached.len() < MOST_CACHED {
            // The GPU shows the bus only so much of its memory at once, so others may have to go.
            let region = register(start..start + len).or_else(|| {
                self.cached.retain(|_, it| it.region.is_none());
                register(start..start + len)
            });
            self.cached.insert(id, Cached { gpu, allocation, region });
        }
        let region = self.cached.get(&id).and_then(|it| it.region.clone());
        region.or_else(|| register(memory.addresses()))
    }

    /// A dma-buf keeps freed memory from being used again for as long as it is registered.
    pub fn forget_freed(&mut self) {
        let now = Instant::now();
        if now >= self.check_from {
            self.cached
                .retain(|_, it| it.gpu.allocation(it.allocation.start) == Some(it.allocation));
            self.check_from = now + LONGEST_PAUSE.min(now.elapsed() * CHECKING_SHARE);
        }
    }
}
