//! Many ranks in one thread, over a seeded in-memory transport. The same seed replays the same run.

mod wire;

use std::sync::{Arc, Mutex};

use candor_btl::Peer;
use candor_pml::{Config, Endpoint};

pub use wire::Port;
use wire::Wire;

/// A small seeded generator (SplitMix64).
#[derive(Clone, Debug)]
pub struct Dice(pub u64);

impl Dice {
    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.roll() % limit as u64) as usize
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// How unkind the transport is.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub seed: u64,
    /// A channel takes no more once it holds this many bytes.
    pub capacity: usize,
    /// Packets are cut into pieces of up to this many bytes.
    pub piece: usize,
    /// The slowest channels deliver at one poll in this many.
    pub delay: usize,
    pub eager_limit: usize,
    /// From this size on, a rank may copy from another's memory, which sometimes fails.
    pub direct_from: usize,
    pub eager_budget: usize,
}

impl Conditions {
    /// Draws conditions under which messages of about `scale` bytes meet every limit.
    pub fn drawn(seed: u64, scale: usize) -> Self {
        let dice = &mut Dice(seed);
        Self {
            seed,
            capacity: dice.pick(&[1, scale, 64 * scale]),
            piece: dice.pick(&[scale / 3 + 1, scale + 5, 64 * scale]),
            delay: dice.pick(&[1, 3, 10]),
            eager_limit: dice.pick(&[0, scale / 2, 64 * scale, 64 * scale]),
            direct_from: dice.pick(&[1, usize::MAX]),
            eager_budget: dice.pick(&[1, 4 * scale, usize::MAX, usize::MAX]),
        }
    }
}

/// An endpoint for each rank. Rank `r` is `Peer(r)` to all.
pub struct Cluster {
    endpoints: Vec<Arc<Endpoint<Port>>>,
    wire: Arc<Mutex<Wire>>,
}

impl Cluster {
    pub fn new(ranks: usize, conditions: Conditions) -> Self {
        let wire = Arc::new(Mutex::new(Wire::new(ranks, conditions)));
        let config = Config { eager_budget: conditions.eager_budget, ..Config::default() };
        let endpoint = |rank| {
            let port = Port::new(Peer(rank as u32), Arc::clone(&wire), conditions);
            // SAFETY: a simulation has one thread.
            Arc::new(unsafe { Endpoint::new(port, config) })
        };
        let endpoints: Vec<_> = (0..ranks).map(endpoint).collect();
        wire.lock().unwrap().endpoints = endpoints.iter().map(Arc::downgrade).collect();
        Self { endpoints, wire }
    }

    pub fn endpoint(&self, rank: usize) -> &Arc<Endpoint<Port>> {
        &self.endpoints[rank]
    }

    /// Every rank makes one pass of progress. Says whether anything may still happen.
    pub fn step(&self) -> bool {
        advance(&self.endpoints, &self.wire)
    }

    /// Runs until nothing more can happen.
    pub fn settle(&self) {
        while self.step() {}
    }

    /// Lets one rank make blocking calls: whenever it polls, all others take a step.
    ///
    /// # Panics
    /// If it keeps waiting after all have come to a stop.
    pub fn with_blocking_rank<R>(&self, rank: usize, calls: impl FnOnce() -> R) -> R {
        const PATIENCE: u32 = 1000;
        let (mut others, wire) = (self.endpoints.clone(), Arc::clone(&self.wire));
        let blocking = others.remove(rank);
        let mut stalled = 0;
        let meanwhile = move || {
            stalled = if advance(&others, &wire) { 0 } else { stalled + 1 };
            assert!(stalled < PATIENCE, "rank {rank} waits for what will never come");
        };
        blocking.with_transport(|port| port.meanwhile = Some(Box::new(meanwhile)));
        let result = calls();
        blocking.with_transport(|port| port.meanwhile = None);
        result
    }
}

fn advance(endpoints: &[Arc<Endpoint<Port>>], wire: &Mutex<Wire>) -> bool {
    let moved = endpoints.iter().filter(|endpoint| endpoint.progress()).count();
    moved > 0 || !wire.lock().unwrap().is_empty()
}
