//! Shared memory between the ranks of one host, which are *neighbours* and known by their *slot*.

mod commons;
mod copy;
mod direct;
mod free_list;
mod heap;
mod inbox;
mod lease;
#[cfg(all(test, loom))]
mod loom;
mod pace;
mod pair;
mod pool;
mod receiver;
mod record;
mod region;
mod ring;
mod segment;
mod sender;
mod station;
mod sync;
mod transport;
mod wake;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::time::Instant;

use crate::{Capabilities, Peer};
pub use commons::Commons;
pub use copy::{copy_past_caches, prefetch};
use direct::{Proof, Threshold};
pub use heap::{Heap, Snapshot};
use pace::Pace;
use pair::Pair;
use pool::Pool;
pub use region::{Region, Zeroed};
use segment::{Inbox, Ring, Segment};
use station::Station;
pub use transport::Neighbours;
pub use wake::SETTLING;

/// An empty memory file that the ranks of one host share.
#[derive(Debug)]
pub struct HostMemory {
    /// Random, and so equal only for the same file.
    pub id: u64,
    pub fd: OwnedFd,
    pub slot: u32,
    pub slots: u32,
}

/// A neighbour's peer until it is introduced.
const NOBODY: Peer = Peer(u32::MAX);

pub struct SharedMemory {
    neighbours: Vec<Neighbour>,
    /// The slots that have a ring to this process.
    polled: Vec<usize>,
    inbox: &'static Inbox,
    inbox_position: u64,
    station: &'static Station,
    pub commons: Option<&'static Commons>,
    pool: Pool,
    segment: Segment,
    id: u64,
    slot: usize,
    /// The host has more ranks than cores. All its ranks say the same.
    crowded: bool,
    /// The slots for which a packet did not fit, since the last sleep.
    stalled: Vec<usize>,
    /// When this process last made a new request to be woken.
    asked_at: Instant,
    has_settled: bool,
    threshold: Threshold,
    proof: Proof,
    /// What `proof` points to.
    _nonce: Box<u64>,
    offers: u64,
    leases: u64,
    socket: Option<UnixDatagram>,
}

// SAFETY: the inbox's records are only touched as its protocol allows, whichever thread does so.
unsafe impl Send for SharedMemory {}

struct Neighbour {
    pair: Pair<Ring>,
    /// Zero until there is a ring to it.
    longest_record: usize,
    station: &'static Station,
    /// For copies into the ring and into cold chunks, which have different winners.
    record_pace: Pace,
    piece_pace: Pace,
    /// How many have gone through its inbox.
    packets: u32,
    claimed_ring: Option<u8>,
    is_stalled: bool,
    has_commons: bool,
    peer: Peer,
    proof: Proof,
    readable: Option<bool>,
}

/// What a rank tells the others about its shared memory.
pub type Card = [u64; 6];

impl SharedMemory {
    /// Messages of `direct_from` bytes or more are copied once by the kernel, and not through the
    /// memory. Zero asks for the size that suits the host.
    pub fn open(memory: HostMemory, direct_from: Option<usize>, crowded: bool) -> io::Result<Self> {
        let slot = memory.slot as usize;
        let segment = Segment::new(memory.slots as usize, |size| {
            Region::map(Some((memory.fd.as_fd(), 0)), size)
                .inspect(|it| it.keep_out_of_core_files())
        })?;
        let neighbour = |other| Neighbour {
            pair: Pair::new(slot < other),
            longest_record: 0,
            station: &segment.stations()[other],
            record_pace: Pace::default(),
            piece_pace: Pace::default(),
            packets: 0,
            claimed_ring: None,
            is_stalled: false,
            has_commons: false,
            peer: NOBODY,
            proof: Proof::default(),
            readable: None,
        };
        let nonce = Box::new(RandomState::new().hash_one(memory.id));
        Ok(Self {
            neighbours: (0..segment.slots()).map(neighbour).collect(),
            polled: Vec::new(),
            inbox: segment.inbox(slot),
            inbox_position: 0,
            station: &segment.stations()[slot],
            commons: Commons::open(memory.fd, slot, &segment).map(|it| &*Box::leak(it.into())),
            pool: Pool::new(slot),
            segment,
            id: memory.id,
            slot,
            crowded,
            stalled: Vec::new(),
            asked_at: Instant::now(),
            has_settled: false,
            proof: direct_from.map_or_else(Proof::default, |_| Proof::of_this_process(&nonce)),
            threshold: Threshold::new(direct_from),
            _nonce: nonce,
            offers: 0,
            leases: 0,
            socket: None,
        })
    }

    pub fn card(&self) -> Card {
        let Proof { pid, address, nonce } = self.proof;
        [self.id, self.slot as u64, self.commons.is_some().into(), pid, address, nonce]
    }

    /// Returns the peer's slot, if it shares this memory.
    pub fn introduce(&mut self, peer: Peer, card: Card) -> Option<usize> {
        let [id, slot, has_commons, pid, address, nonce] = card;
        let neighbour = self.neighbours.get_mut(slot as usize).filter(|_| id == self.id)?;
        (neighbour.peer, neighbour.has_commons) = (peer, has_commons != 0);
        neighbour.proof = Proof { pid, address, nonce };
        Some(slot as usize)
    }

    pub fn has_commons(&self, slot: usize) -> bool {
        self.neighbours[slot].has_commons
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities { direct_from: self.threshold.now(), ..Capabilities::default() }
    }
}
