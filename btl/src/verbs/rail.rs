//! An adapter in use, with the buffers that all connections through it share.

#![forbid(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::device::{BATCH, Device, Host, Local, MemoryRegion, Pinned, RemoteAddress};
use super::ffi::{ACCESS_RELAXED_ORDERING, ACCESS_REMOTE_READ, ACCESS_REMOTE_WRITE};
use super::gpudirect::Gpus;
use super::ports::GidEntry;
use super::{FRAME, explain};

/// Marks the id of a receive, whose other bits number its buffer.
pub const RECEIVE: u64 = 1 << 63;
/// Receive buffers come in batches of this size, each for eight peers that all send at once.
const MOST_RECEIVES: usize = 512;
const PEERS_PER_BATCH: usize = 8;
const RECEIVE_BATCHES: usize = 8;
const FEWEST_RECEIVES: usize = 16;
const COMPLETIONS: usize = 8192;
/// Send buffers are registered as needed in up to this many batches, to as many as for receives.
const SEND_BATCHES: usize = 8;

#[inline]
fn frame(batch: &Pinned, index: usize) -> Local {
    batch.whole().part(index * FRAME..(index + 1) * FRAME)
}

pub struct Rail {
    pub device: Device,
    /// That of its latest connection, which test transfers use.
    pub address: GidEntry,
    pub gpus: Gpus,
    /// All of the process's memory, under on-demand paging.
    pub on_demand: Option<Arc<MemoryRegion>>,
    receives: Vec<Pinned>,
    /// In each batch.
    receive_count: usize,
    most_receive_batches: usize,
    /// Those that have been opened.
    connections: usize,
    sends: Vec<Pinned>,
    most_batches: usize,
    free: Vec<Local>,
    /// What a new connection reads and writes to prove itself, and a fence reads. Its contents mean
    /// nothing, and it alone is strictly ordered.
    probe: Pinned,
    /// How many more requests may ask for a completion before the queue could overflow.
    pub spare_completions: usize,
    /// The latest changes of the device's ports, each with its number.
    pub changes: Vec<(u8, Instant, &'static str)>,
    /// Why the device is of no more use.
    pub fault: Option<explain::Fault>,
}

impl Rail {
    pub fn open(host: &dyn Host, address: &GidEntry) -> Result<Self, String> {
        let name = &address.device;
        // A quarter of a limit goes to receives, a quarter to sends, and the rest to queues.
        let affordable = host.memlock().map_or(usize::MAX, |limit| limit as usize / 4 / FRAME);
        let receive_count = affordable.clamp(FEWEST_RECEIVES, MOST_RECEIVES);
        let most_receives = affordable.clamp(receive_count, RECEIVE_BATCHES * MOST_RECEIVES);
        let device = host.open(name, COMPLETIONS.min(16 * receive_count), most_receives)?;
        let (completions, most_receives) = device.room();
        let most_receives = most_receives.min(completions / 2);
        let receive_count = receive_count.min(most_receives);
        let mut rail = Self {
            address: address.clone(),
            gpus: Gpus::default(),
            on_demand: None,
            receives: Vec::new(),
            most_receive_batches: most_receives / receive_count,
            connections: 0,
            receive_count,
            sends: Vec::new(),
            most_batches: SEND_BATCHES,
            free: Vec::new(),
            probe: Pinned::new(&device, FRAME, ACCESS_REMOTE_READ | ACCESS_REMOTE_WRITE)?,
            // The other half is for receives, and for what a failing connection flushes.
            spare_completions: completions / 2,
            changes: Vec::new(),
            fault: None,
            device,
        };
        rail.add_send_buffers()?;
        rail.add_receive_buffers().map(|()| rail)
    }

    fn add_receive_buffers(&mut self) -> Result<(), String> {
        let first = self.receives.len() * self.receive_count;
        self.receives.push(Pinned::new(
            &self.device,
            self.receive_count * FRAME,
            ACCESS_RELAXED_ORDERING,
        )?);
        let ids: Vec<_> =
            (first..first + self.receive_count).map(|it| RECEIVE | it as u64).collect();
        (ids.chunks(BATCH).try_for_each(|ids| self.post_receives(ids)))
            .map_err(|error| explain::refusal(self.device.name(), "take its buffers", &error))
    }

    /// Makes room for all that one more peer may send, as far as the limits allow. A sender that
    /// finds no buffer pauses for most of a millisecond.
    pub fn note_connection(&mut self) {
        self.connections += 1;
        let wanted = self.connections.div_ceil(PEERS_PER_BATCH).min(self.most_receive_batches);
        if self.receives.len() < wanted && self.add_receive_buffers().is_err() {
            self.most_receive_batches = 0;
        }
    }

    /// How many frames one peer may have on their way here.
    pub fn window(&self) -> u16 {
        (self.receive_count / PEERS_PER_BATCH).max(2) as u16
    }

    /// The memory for a proof, as this end and as the other names it.
    pub fn probe(&self) -> (Local, RemoteAddress) {
        let local = self.probe.whole();
        (local, self.probe.region.remote(local.span))
    }

    #[inline]
    pub fn receive_buffer(&self, id: u64) -> Local {
        let index = (id & !RECEIVE) as usize;
        frame(&self.receives[index / self.receive_count], index % self.receive_count)
    }

    /// Gives the adapter buffers that nobody reads any more.
    #[inline]
    pub fn post_receives(&self, ids: &[u64]) -> io::Result<()> {
        self.device.post_receives(&mut ids.iter().map(|&id| (id, self.receive_buffer(id))))
    }

    /// The last quarter goes only to connections that hold none, so that a few peers that are not
    /// receiving cannot hold up the others.
    #[inline]
    pub fn take_buffer(&mut self, holds_some: bool) -> Option<Local> {
        let reserve = if holds_some { self.batch() * self.sends.len() / 4 } else { 0 };
        if self.free.len() <= reserve
            && (self.sends.len() == self.most_batches || self.add_send_buffers().is_err())
        {
            self.most_batches = self.sends.len();
            return None;
        }
        self.free.pop()
    }

    #[inline]
    pub fn return_buffer(&mut self, buffer: Local) {
        self.free.push(buffer);
    }

    fn batch(&self) -> usize {
        self.receive_count.div_ceil(SEND_BATCHES)
    }

    #[cold]
    fn add_send_buffers(&mut self) -> Result<(), String> {
        let batch = Pinned::new(&self.device, self.batch() * FRAME, ACCESS_RELAXED_ORDERING)?;
        self.free.extend((0..self.batch()).map(|index| frame(&batch, index)));
        self.sends.push(batch);
        Ok(())
    }
}
