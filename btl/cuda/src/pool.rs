//! Temporary memory. It is kept for reuse, since allocating takes long and freeing must wait until
//! the device is [idle](crate::idle).

use std::collections::BTreeSet;
use std::ptr;
use std::time::Duration;

use candor_btl::Span;
use candor_btl::accelerator::{Block, Side};
use cudarc::driver::sys::CU_MEMHOSTALLOC_PORTABLE;
use parking_lot::Mutex;

use crate::context::Context;
use crate::{FailureKind, Result, calls};

const SIDES: [Side; 2] = [Side::Device, Side::Pinned];
/// By side. The driver gives device memory in pages of 2 MiB, and IPC shares whole pages.
const SMALLEST: [usize; 2] = [2 << 20, 16 << 10];
const MOST_SPARE: [usize; 2] = [256 << 20, 64 << 20];
/// How long a call that would otherwise fail waits for a chance to free spare blocks.
const LAST_RESORT: Duration = Duration::from_secs(2);

/// By side.
#[derive(Default)]
pub(crate) struct Pool([Mutex<Spares>; 2]);

#[derive(Default)]
struct Spares {
    /// The size and address of each.
    blocks: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl Pool {
    pub(crate) fn has_excess(&self) -> bool {
        self.0.iter().zip(MOST_SPARE).any(|(spares, most)| spares.lock().bytes > most)
    }
}

impl Spares {
    /// The smallest block of this size or more, unless it has twice as much.
    fn take(&mut self, size: usize) -> Option<(usize, usize)> {
        let block = *self.blocks.range((size, 0)..(size.saturating_mul(2), 0)).next()?;
        self.blocks.remove(&block);
        self.bytes -= block.0;
        Some(block)
    }

    /// The address of the largest block, while more than so many bytes are spare.
    fn take_beyond(&mut self, bytes: usize) -> Option<usize> {
        let (size, address) = (self.bytes > bytes).then(|| self.blocks.pop_last())??;
        self.bytes -= size;
        Some(address)
    }
}

struct Borrowed {
    context: &'static Context,
    side: Side,
    address: usize,
    size: usize,
}

impl Context {
    pub(crate) fn block(&'static self, side: Side, len: usize) -> Result<Block> {
        let borrowed = self.take_from_pool(side, len)?;
        let device = (side == Side::Device).then(|| self.device());
        // SAFETY: the memory is at least this long, and the block owns it.
        Ok(Block::new(unsafe { Span::new(borrowed.address, len, device) }, borrowed))
    }

    fn take_from_pool(&'static self, side: Side, len: usize) -> Result<Borrowed> {
        let size = match len.max(SMALLEST[side as usize]) {
            len if len <= MOST_SPARE[side as usize] => len.next_power_of_two(),
            len => len,
        };
        let spares = &self.pool.0[side as usize];
        if let Some((size, address)) = spares.lock().take(size) {
            return Ok(Borrowed { context: self, side, address, size });
        }
        let mut address = self.ask_driver_for(side, size);
        if address.as_ref().is_err_and(|why| why.kind == FailureKind::OutOfMemory)
            && spares.lock().bytes > 0
            && self.becomes_idle(LAST_RESORT)
        {
            self.free_beyond(side, 0);
            address = self.ask_driver_for(side, size);
        }
        let kind = if side == Side::Device { "memory" } else { "pinned host memory" };
        let address = address.map_err(|why| {
            why.preventing(format_args!(
                "get {size} bytes of temporary {kind} for {}",
                self.device()
            ))
        })?;
        Ok(Borrowed { context: self, side, address, size })
    }

    fn ask_driver_for(&self, side: Side, size: usize) -> Result<usize> {
        let (mut device, mut host) = (0, 0);
        self.inside(|| {
            Ok(match side {
                Side::Device => calls::cuMemAlloc_v2(&mut device, size).map(|()| device as usize),
                Side::Pinned => {
                    calls::cuMemHostAlloc(&mut host, size, CU_MEMHOSTALLOC_PORTABLE).map(|()| host)
                }
            }?)
        })
    }

    /// The device is idle.
    pub(crate) fn free_excess(&self) {
        SIDES.into_iter().for_each(|side| self.free_beyond(side, MOST_SPARE[side as usize]));
    }

    fn free_beyond(&self, side: Side, bytes: usize) {
        let next = || self.pool.0[side as usize].lock().take_beyond(bytes);
        for address in std::iter::from_fn(next) {
            // SAFETY: the block was spare, and is forgotten.
            drop(self.inside(|| unsafe {
                match side {
                    Side::Device => call!(cuMemFree_v2(address as u64)),
                    Side::Pinned => call!(cuMemFreeHost(ptr::with_exposed_provenance_mut(address))),
                }
            }));
        }
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let Self { context, side, address, size } = *self;
        let mut spares = context.pool.0[side as usize].lock();
        spares.blocks.insert((size, address));
        spares.bytes += size;
        drop(spares);
        context.tidy();
    }
}
