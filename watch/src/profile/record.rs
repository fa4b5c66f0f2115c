//! One rank's part of a profile.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use candor_base::wire;

use super::samples::Samples;
use crate::Caller;

/// Each class of sizes reaches 16 times as far as the one before.
pub(super) const SMALLEST_CLASS: u64 = 64;
const CLASSES: usize = 6;

wire! {
    /// Moments are counted from 1970, by the host's clock.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Record {
        pub host: String,
        pub began: Duration,
        /// Nearly the same moment on all ranks, whatever their clocks say.
        pub ended: Duration,
        pub calls: BTreeMap<String, Tally>,
        /// The calls that have a buffer, by the class of its size.
        pub sizes: [Tally; CLASSES],
        /// By the call and its caller.
        pub lines: BTreeMap<(String, Caller), Line>,
        /// The program's messages, by the rank that they went to.
        pub sent: BTreeMap<u32, Tally>,
        pub samples: Samples,
        /// For a timeline, each with its thread. They name calls by these numbers.
        pub events: Vec<(u32, Event)>,
        pub names: BTreeMap<String, u16>,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Tally {
        pub calls: u64,
        pub bytes: u64,
        pub time: Duration,
    }
}

wire! {
    /// The time in the calls that one place in the program makes.
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct Line {
        pub time: Duration,
        /// The part of it that went to waiting for each rank.
        pub waits: BTreeMap<u32, Duration>,
    }
}

wire! {
    /// Times are in nanoseconds since the record began.
    #[derive(Clone, Debug, PartialEq)]
    pub enum Event {
        Call { name: u16, start: u64, length: u64, bytes: u64 },
        Message { is_send: bool, peer: u32, communicator: u64, tag: i32, time: u64 },
    }
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time += other.time;
    }
}

impl Line {
    pub fn add(&mut self, time: Duration, waits: impl IntoIterator<Item = (u32, Duration)>) {
        self.time += time;
        waits.into_iter().for_each(|(rank, time)| *self.waits.entry(rank).or_default() += time);
    }
}

impl Record {
    pub fn new(host: &str, began: Duration) -> Self {
        let (calls, sizes, lines, sent, events, names) = Default::default();
        let (host, samples) = (host.into(), Samples::new(began));
        Self { host, began, ended: began, calls, sizes, lines, sent, samples, events, names }
    }

    pub fn count(&mut self, name: &str, time: Duration, bytes: u64) {
        let one = Tally { calls: 1, bytes, time };
        match self.calls.get_mut(name) {
            Some(tally) => tally.add(one),
            None => _ = self.calls.insert(name.into(), one),
        }
        if bytes > 0 {
            let class = (0..CLASSES - 1).take_while(|class| bytes > SMALLEST_CLASS << (4 * class));
            self.sizes[class.count()].add(one);
        }
    }

    pub fn number_of(&mut self, name: &str) -> u16 {
        self.names.get(name).copied().unwrap_or_else(|| {
            let number = self.names.len() as u16;
            *self.names.entry(name.into()).or_insert(number)
        })
    }
}

/// When each host's first rank ended, which shows how the hosts' clocks differ.
pub(super) fn ends_by_host(records: &[Record]) -> HashMap<&str, Duration> {
    let mut ends = HashMap::<&str, Duration>::new();
    for record in records {
        let end = ends.entry(&record.host).or_insert(record.ended);
        *end = record.ended.min(*end);
    }
    ends
}
