//! What the transport needs of a host's adapters. `adapter` and `queue_pair` get it from libibverbs,
//! and the tests have a model.

#![forbid(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use super::ffi::{self, AsyncEvent, Completion};
use super::ports::GidEntry;
use super::{Config, explain};
use crate::fabric::{Absence, Pages, Registrar};
use crate::{RemoteAccess, Span};

/// The most completions that one poll takes, and receives that one call posts.
pub const BATCH: usize = 32;
/// The most bytes that travel inside a work request.
pub const MAX_INLINE: usize = 188;

pub trait Host: Send {
    /// Those that a process with these settings can offer.
    fn addresses(&self, config: &Config) -> Result<Vec<GidEntry>, Absence>;

    /// Whether the port's table still has this entry.
    fn has(&self, address: &GidEntry) -> bool;

    /// The limit on pinned memory.
    fn memlock(&self) -> Option<u64>;

    /// The queues get these sizes, as far as the adapter allows.
    fn open(&self, name: &str, completions: usize, receives: usize) -> Result<Device, String>;
}

pub type Device = Arc<dyn Adapter>;

/// An open adapter, with the completion queue and the receive queue that its connections share.
pub trait Adapter: Send + Sync {
    fn name(&self) -> &str;

    /// The sizes of the two queues.
    fn room(&self) -> (usize, usize);

    fn is_down(&self, port: u8) -> bool;

    fn queue_pair(self: Arc<Self>, here: &GidEntry) -> Result<QueuePair, String>;

    /// Registers addresses of which only those are ever used that a [`Span`] names. A dma-buf, if
    /// there is one, holds them from this offset on. Relaxed ordering is only a wish.
    fn register(
        self: Arc<Self>,
        range: Range<usize>,
        dma_buf: Option<(BorrowedFd, usize)>,
        access: u32,
    ) -> io::Result<MemoryRegion>;

    /// Hands up to [`BATCH`] buffers, each with its id, to the receive queue.
    fn post_receives(&self, buffers: &mut dyn Iterator<Item = (u64, Local)>) -> io::Result<()>;

    /// How many completions were taken, or `None` if the queue is broken.
    fn poll(&self, into: &mut [Completion; BATCH]) -> Option<usize>;

    /// Gives what becomes readable at the next completion or event. If the request for that fails, a
    /// sleep runs to its limit and the next poll finds the fault.
    fn arm(&self) -> [RawFd; 2];

    /// Takes the notices that `arm` has led to. A queue cannot be destroyed with any outstanding.
    fn clear_notices(&self);

    /// The next asynchronous event, already acknowledged.
    fn next_event(&self) -> Option<AsyncEvent>;
}

/// One end of a reliable connection.
pub struct QueuePair {
    pub info: QueuePairInfo,
    /// The most work requests that it holds, and bytes that one of them does.
    pub depth: usize,
    pub inline: usize,
    pub queue: Box<dyn SendQueue>,
}

pub trait SendQueue: Send {
    /// `infos` are this end's and the other's.
    fn connect(
        &self,
        ends: (&GidEntry, &GidEntry),
        infos: [QueuePairInfo; 2],
        config: &Config,
    ) -> Result<(), String>;

    /// The memory stays registered until this request or a later one has completed.
    fn post(&self, id: u64, operation: Operation, is_signalled: bool) -> io::Result<()>;

    /// Ends all its work, so that the adapter touches no more memory for it.
    fn halt(&self);

    fn is_subject_of(&self, event: &AsyncEvent) -> bool;
}

impl QueuePair {
    /// Makes it ready to receive from the other end, and to send there.
    pub fn connect(
        &mut self,
        ends: (&GidEntry, &GidEntry),
        theirs: QueuePairInfo,
        config: &Config,
    ) -> Result<(), String> {
        self.info.mtu = self.info.mtu.min(theirs.mtu);
        self.info.reads = self.info.reads.min(theirs.reads);
        self.queue.connect(ends, [self.info, theirs], config)
    }

    /// The answer to a read comes in one burst, and if a queue drops its end, only a timeout tells.
    /// So a read asks for at most 256 packets.
    pub fn longest_read(&self) -> usize {
        256 * (128 << self.info.mtu)
    }
}

/// What the other end must know of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueuePairInfo {
    pub number: u32,
    pub first_psn: u32,
    /// Encoded, from 1 for 256 bytes to 5 for 4096.
    pub mtu: u8,
    /// How many RDMA reads it has under way, and serves, at once.
    pub reads: u8,
    pub needs_global_header: bool,
}

/// Registered memory of this process's.
#[derive(Clone, Copy)]
pub struct Local {
    pub span: Span,
    pub key: u32,
}

impl Local {
    #[inline]
    pub fn part(self, range: Range<usize>) -> Self {
        Self { span: self.span.part(range), ..self }
    }
}

/// Memory of the peer's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteAddress {
    pub address: u64,
    pub key: u32,
}

/// None is empty.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Send(Local),
    /// The call copies the bytes.
    SendInline(&'a [u8]),
    Read(Local, RemoteAddress),
    Write(Local, RemoteAddress),
}

/// The adapter cannot reach the memory once this is dropped.
pub struct MemoryRegion {
    pub lkey: u32,
    pub rkey: u32,
    pub _owner: Box<dyn Send + Sync>,
}

impl MemoryRegion {
    /// Some processors take an adapter's full rate only if it may reorder its writes. That is safe
    /// wherever a completion announces the data, as one does for everything but a peer's put. So a put
    /// ends with a [fence](super::connection).
    pub fn new(device: &Device, range: Range<usize>, access: u32) -> io::Result<Self> {
        Adapter::register(Arc::clone(device), range, None, access | ffi::ACCESS_RELAXED_ORDERING)
    }

    /// A part of the region, as this process names it.
    #[inline]
    pub fn local(&self, span: Span) -> Local {
        Local { span, key: self.lkey }
    }

    /// The start of a part, as peers name it.
    pub fn remote(&self, span: Span) -> RemoteAddress {
        RemoteAddress { address: span.address() as u64, key: self.rkey }
    }
}

impl Registrar for Device {
    type Region = MemoryRegion;

    fn name(&self) -> &str {
        Adapter::name(&**self)
    }

    fn register(&self, addresses: Range<usize>, access: RemoteAccess) -> Option<MemoryRegion> {
        let written = if access == RemoteAccess::ReadWrite { ffi::ACCESS_REMOTE_WRITE } else { 0 };
        let access = ffi::ACCESS_REMOTE_READ | ffi::ACCESS_LOCAL_WRITE | written;
        MemoryRegion::new(self, addresses, access).ok()
    }
}

/// Registered memory of our own.
pub struct Pinned {
    pub region: MemoryRegion,
    /// Dropped after the region.
    pages: Pages,
}

impl Pinned {
    /// The adapter may write to it, and has this further access.
    pub fn new(device: &Device, len: usize, access: u32) -> Result<Self, String> {
        let (pages, access) = (Pages::new(len)?, access | ffi::ACCESS_LOCAL_WRITE);
        let region = Adapter::register(Arc::clone(device), pages.span.addresses(), None, access)
            .map_err(|error| explain::refusal(device.name(), "register its buffers", &error))?;
        Ok(Self { region, pages })
    }

    #[inline]
    pub fn whole(&self) -> Local {
        self.region.local(self.pages.span)
    }
}
