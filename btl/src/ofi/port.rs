//! An endpoint in use, with the buffers and operations that all its peers share.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use candor_base::sys::{complain, host_name};

use super::endpoint::{COMPLETIONS, Completion, Endpoint, LOCAL_ACCESS, Local, Operation, Region};
use super::info::Offer;
use super::{Config, ffi};
use crate::accelerator::Device;
use crate::fabric::{Debit, EAGER_LIMIT, GpuCache, RegistrationCache, is_first_to_speak, pci};
use crate::{Direction, Peer, Registration, Span};

/// From this size on, memory is worth pinning for one transfer.
const ZERO_COPY_FROM: usize = 1 << 20;
/// Send buffers are made so many at a time.
const BUFFERS_AT_ONCE: usize = 32;

/// The sizes that suit a kind of provider.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// Of every buffer.
    pub frame: usize,
    pub eager_limit: usize,
    /// Shorter packets may wait for others of their burst, to share a frame of up to `burst` bytes.
    pub short_below: usize,
    pub burst: usize,
    /// Gets and puts go in such pieces, of which one peer has so many bytes with the provider.
    pub piece: usize,
    pub most_posted: usize,
    receives: usize,
    /// The most send buffers, and how many of them one peer may hold.
    sends: usize,
    pub sends_per_peer: usize,
}

impl Sizes {
    pub fn of(offer: &Offer) -> Self {
        let usual = Self {
            // The most that `ofi_rxm` sends without a rendezvous of its own.
            frame: 16 << 10,
            eager_limit: EAGER_LIMIT,
            short_below: if offer.is_software() { 2 << 10 } else { 0 },
            burst: 16 << 10,
            piece: 1 << 20,
            most_posted: 4 << 20,
            receives: 128,
            sends: 256,
            sends_per_peer: 32,
        };
        let sizes = match offer.provider.as_str() {
            // Each frame is a system call, and a remote read a round trip through both kernels. An
            // eager message fits one frame, since a stream of those that need two is half as fast.
            "tcp" | "net" => Self {
                frame: (256 << 10) + 128,
                eager_limit: 256 << 10,
                short_below: 9 << 10,
                burst: 60 << 10,
                receives: 8,
                ..usual
            },
            _ => usual,
        };
        Self {
            frame: sizes.frame.min(offer.longest_message),
            piece: sizes.piece.min(offer.longest_message),
            receives: sizes.receives.min(offer.most_receives),
            ..sizes
        }
    }
}

/// What an operation that is with the provider is for.
pub enum Work {
    Receive(Local),
    Send(Peer, Local),
    /// A part of a get or a put.
    Piece(Peer, Piece),
}

impl Work {
    #[inline]
    pub fn send_buffer(&self) -> Option<Local> {
        match self {
            Self::Receive(_) => None,
            Self::Send(_, buffer) => Some(*buffer),
            Self::Piece(_, piece) => piece.buffer,
        }
    }
}

pub struct Piece {
    pub token: u64,
    pub direction: Direction,
    pub memory: Span,
    /// What the data passes through, if the memory lacks a registration that it needs.
    pub buffer: Option<Local>,
    pub region: Option<Arc<Pinned>>,
}

/// A registration, with its share of the budget if it is not the cache's.
pub type Pinned = (Arc<Region>, Option<Debit>);

pub struct Port {
    pub endpoint: Arc<Endpoint>,
    pub sizes: Sizes,
    pub is_software: bool,
    /// By number.
    operations: Vec<Option<Work>>,
    vacant: Vec<usize>,
    /// Those that have been taken from the provider, and not yet acted on.
    pub completions: VecDeque<Completion>,
    /// Receive buffers for which the provider has had no room.
    unposted: Vec<Local>,
    free: Vec<Local>,
    send_buffers: usize,
    pub gpus: GpuCache<Region>,
    /// The adapter's place in sysfs, and whether it is near enough to each GPU that has been used.
    on_bus: Option<PathBuf>,
    is_near: Vec<(Device, bool)>,
}

impl Port {
    pub fn open(offer: &Offer, config: &Config) -> Result<Self, String> {
        let (endpoint, sizes) = (Endpoint::open(offer, config.job_size)?, Sizes::of(offer));
        let mut port = Self {
            sizes,
            is_software: offer.is_software(),
            operations: Vec::new(),
            vacant: Vec::new(),
            completions: VecDeque::new(),
            unposted: endpoint.buffers(sizes.receives, sizes.frame)?,
            free: endpoint.buffers(BUFFERS_AT_ONCE, sizes.frame)?,
            send_buffers: BUFFERS_AT_ONCE,
            gpus: GpuCache::default(),
            on_bus: offer.on_bus(),
            is_near: Vec::new(),
            endpoint,
        };
        port.post_receives().map(|()| port)
    }

    /// The error is `None` if there is only no room now.
    #[inline]
    pub fn post(
        &mut self,
        operation: Operation,
        local: Local,
        work: Work,
    ) -> Result<(), Option<String>> {
        // Receives have places of their own, so that no amount of sending keeps them out.
        if !matches!(work, Work::Receive(_))
            && self.under_way() + self.sizes.receives >= COMPLETIONS
        {
            return Err(None);
        }
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.operations.push(None);
            self.operations.len() - 1
        });
        match self.endpoint.post(operation, local, number) {
            Ok(true) => self.operations[number] = Some(work),
            refusal => {
                self.vacant.push(number);
                return Err(refusal.err());
            }
        }
        Ok(())
    }

    fn under_way(&self) -> usize {
        self.operations.len() - self.vacant.len()
    }

    /// The work that is complete.
    #[inline]
    pub fn finish(&mut self, number: usize) -> Option<Work> {
        self.operations.get_mut(number)?.take().inspect(|_| self.vacant.push(number))
    }

    #[inline]
    pub fn poll(&mut self) -> Result<(), String> {
        self.endpoint.poll(|completion| self.completions.push_back(completion))
    }

    /// For a receive buffer that nobody reads any more.
    #[inline]
    pub fn recycle(&mut self, buffer: Local) {
        self.unposted.push(buffer);
    }

    #[inline]
    pub fn post_receives(&mut self) -> Result<(), String> {
        while let Some(buffer) = self.unposted.pop() {
            if let Err(failure) = self.post(Operation::Receive, buffer, Work::Receive(buffer)) {
                self.unposted.push(buffer);
                return failure.map_or(Ok(()), Err);
            }
        }
        Ok(())
    }

    /// A peer that holds none always gets one, so that a few that are not receiving cannot hold up
    /// the others.
    #[inline]
    pub fn take_buffer(&mut self, holds_some: bool) -> Option<Local> {
        if self.free.is_empty() && (self.send_buffers < self.sizes.sends || !holds_some) {
            self.free = self.endpoint.buffers(BUFFERS_AT_ONCE, self.sizes.frame).ok()?;
            self.send_buffers += BUFFERS_AT_ONCE;
        }
        self.free.pop()
    }

    #[inline]
    pub fn return_buffer(&mut self, buffer: Local) {
        self.free.push(buffer);
    }

    /// Whether the adapter had better work on this GPU's memory than on a staged copy.
    fn is_near(&mut self, gpu: Device) -> bool {
        let known = self.is_near.iter().find(|(it, _)| *it == gpu);
        known.map(|&(_, is_near)| is_near).unwrap_or_else(|| {
            let distance =
                self.on_bus.as_ref().map(|it| pci::distance(it, Some(gpu.bus_address())));
            let is_near = distance != Some(pci::ACROSS_PROCESSORS);
            self.is_near.push((gpu, is_near));
            is_near
        })
    }

    /// Whether a get or a put with this peer is with the provider, as far as it has said.
    pub fn has_pieces_with(&self, peer: Peer) -> bool {
        let is_its = |(number, work): (usize, &Option<Work>)| {
            matches!(work, Some(Work::Piece(with, _)) if *with == peer)
                && self.completions.iter().all(|it| it.number != number)
        };
        self.operations.iter().enumerate().any(is_its)
    }

    /// Ends the registrations of operations with a lost peer, which may never complete.
    pub fn abandon(&mut self, peer: Peer) {
        for work in &mut self.operations {
            if let Some(Work::Piece(with, piece)) = work
                && *with == peer
            {
                piece.region = None;
            }
        }
    }
}

/// What registering needs.
pub struct Registering<'a> {
    pub port: &'a mut Port,
    pub cache: &'a mut RegistrationCache<Region>,
    pub job: u64,
}

impl Registering<'_> {
    /// Registers a whole message for the peer to read, unless copying it is cheaper.
    pub fn expose(&mut self, message: Span) -> Option<Registration> {
        (message.size() > EAGER_LIMIT).then_some(())?;
        let pinned = self.pin(message, ffi::SEND | ffi::REMOTE_READ)?;
        Some(Registration::new(pinned.0.remote(message), pinned))
    }

    /// A lasting registration, or else one with this access if the memory is long enough.
    pub fn pin(&mut self, memory: Span, access: u64) -> Option<Pinned> {
        if memory.device().is_some() {
            return Some((self.on_gpu(memory)?, None));
        }
        let endpoint = &self.port.endpoint;
        self.cache.find(endpoint, memory).map(|region| (region, None)).or_else(|| {
            (self.port.is_software || memory.size() >= ZERO_COPY_FROM).then_some(())?;
            // Any number of sends may be waiting for their receivers.
            let debit = self.cache.budget.debit(memory.size())?;
            Some((Arc::new(endpoint.region(memory.addresses(), access, None).ok()?), Some(debit)))
        })
    }

    fn on_gpu(&mut self, memory: Span) -> Option<Arc<Region>> {
        let gpu = memory.device().filter(|&gpu| self.port.is_near(gpu))?;
        let Port { endpoint, gpus, .. } = &mut *self.port;
        let allocation = gpu
            .allocation(memory.address())
            .filter(|it| it.is_shareable && endpoint.reaches_gpus)?;
        let failure = std::cell::Cell::new(None);
        let register = |addresses| {
            let region = endpoint.region(addresses, LOCAL_ACCESS | ffi::REMOTE_READ, Some(gpu));
            region.map_err(|why| failure.set(Some(why))).ok()
        };
        let region = gpus.find(memory, allocation, register);
        if let (None, Some(why)) = (&region, failure.take())
            && is_first_to_speak(self.job, "gpu")
        {
            complain(&format!(
                "warning: the data of {gpu} on {} is staged through host memory, which is slower, since {why}. \
                 To stage without trying, run with --mca btl_verbs_gpudirect 0",
                host_name()
            ));
        }
        region
    }
}
