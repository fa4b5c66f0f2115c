//! Simulated ranks that make collective calls together.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use candor_btl::{Commons, Peer};
use candor_coll::{
    Barrier, Blocking, Collective, Event, Hosts, Label, Members, Now, Polled, Roster, Selection,
    Tenancy, USED_FROM, perform,
};
use candor_pml::{Context, Error, Lane, Result};
use candor_tests::simulator::models::{Case, Seat};
use candor_tests::simulator::words::{HEAP, WORD};
use candor_tests::simulator::{Cluster, Conditions, Dice};
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub seed: u64,
    pub ranks: usize,
    /// The words in a typical block or vector.
    pub count: usize,
    pub crowded: bool,
    pub hosts: usize,
    /// Whether the ranks form the two groups of an intercommunicator.
    pub inter: bool,
    /// Whether the ranks of each host have an arena.
    pub arena: Option<Machine>,
    /// A collective, and the algorithm that the user asks for.
    pub preferred: Option<(&'static str, &'static str)>,
}

/// The cores of a package, of a NUMA node and of a last cache. Ranks fill them in order.
pub type Machine = [usize; 3];

pub const LABEL: Label = Label::program(Some(candor_pml::Primitive::Uint64));

impl Setting {
    pub fn plain(ranks: usize, count: usize) -> Self {
        Self {
            seed: 1,
            ranks,
            count,
            crowded: false,
            hosts: 1,
            inter: false,
            arena: None,
            preferred: None,
        }
    }

    /// Mostly few ranks, which are quick, but also up to 64, and some vectors past every threshold.
    pub fn any() -> impl Strategy<Value = Self> {
        let sizes = prop_oneof![
            12 => (1..10_usize, 0..40_usize),
            2 => (10..=64_usize, 0..6_usize),
            1 => (2..7_usize, 500..5000_usize),
        ];
        let hosts = prop_oneof![2 => Just(1), 1 => 2..6_usize];
        let arena = prop::option::of(prop_oneof![Just([64; 3]), Just([8, 4, 2]), Just([3; 3])]);
        (any::<u64>(), sizes, any::<bool>(), hosts, prop::bool::weighted(0.2), arena).prop_map(
            |(seed, (ranks, count), crowded, hosts, inter, arena)| Self {
                arena,
                preferred: None,
                seed,
                ranks,
                count,
                crowded,
                hosts,
                inter: inter && ranks > 1,
            },
        )
    }

    /// One group only.
    pub fn intra() -> impl Strategy<Value = Self> {
        Self::any().prop_map(|setting| Self { inter: false, ..setting })
    }
}

pub struct Member {
    seat: Seat,
    crowded: bool,
    hosts: Option<Hosts>,
    selection: Selection,
    spans_hosts: bool,
    neighbours: Option<Arc<Members>>,
    tenancy: Tenancy,
    pub events: Mutex<Vec<Event>>,
}

/// Each host's memory serves one job after another, as its units serve communicators.
fn commons(host: usize, slots: usize) -> &'static [Commons] {
    thread_local!(static ALL: RefCell<HashMap<[usize; 2], &'static [Commons]>> = RefCell::default());
    let make = || &*Commons::simulated(slots, &HEAP).leak();
    ALL.with_borrow_mut(|all| *all.entry([host, slots]).or_insert_with(make))
}

impl Deref for Member {
    type Target = Seat;

    fn deref(&self) -> &Seat {
        &self.seat
    }
}

impl Roster for Member {
    fn context(&self) -> Context {
        Context::new(7, Lane::Collective)
    }

    fn rank(&self) -> usize {
        self.process - self.group.start
    }

    fn size(&self) -> usize {
        self.group.len()
    }

    fn peer(&self, member: usize) -> Peer {
        Peer(self.group.clone().chain(self.remote.clone()).nth(member).unwrap() as u32)
    }

    fn crowded(&self) -> bool {
        self.crowded
    }

    fn remote_size(&self) -> usize {
        self.remote.len()
    }

    fn hosts(&self) -> Option<&Hosts> {
        self.hosts.as_ref()
    }

    fn spans_hosts(&self) -> bool {
        self.spans_hosts
    }

    fn selection(&self) -> &Selection {
        &self.selection
    }

    fn neighbours(&self) -> Option<&Arc<Members>> {
        self.neighbours.as_ref()
    }

    fn observe(&self, event: impl FnOnce() -> Event) {
        self.events.lock().unwrap().push(event());
    }
}

pub struct Job {
    pub setting: Setting,
    pub seats: Vec<Arc<Member>>,
    case: Case,
    cluster: Cluster,
    calls: Cell<i32>,
}

impl Deref for Job {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}

impl Job {
    pub fn new(setting: Setting) -> Self {
        let job = Self::unused(setting);
        if setting.arena.is_some() {
            (0..USED_FROM).for_each(|_| job.run_tasks(job.seats.iter().map(|_| Barrier)));
        }
        job
    }

    /// One that has yet to earn its arenas.
    pub fn unused(setting: Setting) -> Self {
        let Setting { seed, ranks, count, crowded, hosts, inter, arena, preferred } = setting;
        let dice = &mut Dice(seed);
        let border = if inter { 1 + dice.below(ranks - 1) } else { ranks };
        let mut host_of: Vec<_> = (0..ranks).map(|_| dice.below(hosts)).collect();
        if dice.one_in(2) {
            host_of.sort_unstable();
        }
        let seat = |process| {
            let seat = Seat::new(process, border, ranks);
            let hosts = Hosts::new(&host_of[seat.group.clone()]);
            let (host, mut selection) = (host_of[process], Selection::USUAL);
            preferred.inspect(|it| selection.prefer(it.0, it.1, usize::MAX).unwrap());
            let ranks = Vec::from_iter(seat.group.clone().filter(|&it| host_of[it] == host));
            let spans_hosts = ranks.len() < seat.group.len();
            let neighbours = arena.filter(|_| !inter).and_then(|machine| {
                let all = commons(host, ranks.len());
                all.iter()
                    .for_each(|it| it.set_place(machine.map(|cores| (it.slot / cores) as u16)));
                let own = &all[ranks.binary_search(&process).unwrap()];
                Members::new(own, ranks.into_iter().zip(0..).collect(), crowded)
            });
            let (tenancy, events) = Default::default();
            Arc::new(Member {
                seat,
                crowded,
                hosts,
                selection,
                spans_hosts,
                neighbours,
                tenancy,
                events,
            })
        };
        let cluster = Cluster::new(ranks, Conditions::drawn(seed, (count + 4) * WORD));
        let (seats, case) = ((0..ranks).map(seat).collect(), Case { seed, ranks, count, inter });
        Self { setting, seats, case, cluster, calls: Cell::new(0) }
    }

    pub fn next_tag(&self) -> i32 {
        self.calls.replace(self.calls.get() + 1)
    }

    /// Starts a call as a task of one process, and gives a function that takes its outcome.
    pub fn start(
        &self,
        process: usize,
        tag: i32,
        call: impl Collective + 'static,
    ) -> impl Fn() -> Option<Result<()>> {
        let endpoint = self.cluster.endpoint(process);
        let (own, seat) = (Arc::clone(endpoint), Arc::clone(&self.seats[process]));
        let task = endpoint.spawn(async move {
            perform(&Polled::new(&own, &*seat, tag), Some(&seat.tenancy), &call, LABEL, &[]).await
        });
        move || endpoint.take(task).map(|outcome| outcome.map(drop))
    }

    /// Runs until nothing more can happen, however long the ranks wait.
    pub fn settle(&self) {
        self.cluster.settle();
        for _ in 0..2 {
            (0..self.seats.len()).for_each(|it| self.cluster.endpoint(it).expose_mismatch());
            self.cluster.settle();
        }
    }

    /// What each process finds wrong with its last calls when it finalizes.
    pub fn audit(&self) -> impl Iterator<Item = Error> {
        self.seats.iter().filter_map(|seat| seat.tenancy.audit(&**seat).err())
    }

    /// Every process makes its call, and all must succeed. One of them makes a blocking call.
    pub fn run<C: Collective + 'static>(&self, calls: impl IntoIterator<Item = C>) {
        // A tenancy serves one kind of call, so with an arena that is always the same process.
        let question = ("blocking", self.setting.arena.map_or(self.calls.get(), |_| 0));
        self.run_with(Some(self.dice(question).below(self.seats.len())), calls);
    }

    pub fn run_tasks<C: Collective + 'static>(&self, calls: impl IntoIterator<Item = C>) {
        self.run_with(None, calls);
    }

    fn run_with<C: Collective + 'static>(
        &self,
        blocking: Option<usize>,
        calls: impl IntoIterator<Item = C>,
    ) {
        let tag = self.next_tag();
        let mut dice = self.dice(("run", tag));
        let mut calls: Vec<_> = calls.into_iter().enumerate().collect();
        assert_eq!(calls.len(), self.seats.len());
        let blocking = blocking.map(|process| calls.remove(process));
        let mut outcomes = Vec::new();
        while !calls.is_empty() {
            let (process, call) = calls.swap_remove(dice.below(calls.len()));
            outcomes.push(self.start(process, tag, call));
            if dice.one_in(self.seats.len() / 2 + 1) {
                // The task stops polling, and must be woken.
                self.cluster.endpoint(process).expose_mismatch();
                self.cluster.step();
            }
        }
        if let Some((process, call)) = blocking {
            let seat = &*self.seats[process];
            let channel = Blocking::new(self.cluster.endpoint(process), seat, tag);
            let call = || perform(&channel, Some(&seat.tenancy), &call, LABEL, &[]).now();
            self.cluster.with_blocking_rank(process, call).unwrap();
        }
        self.settle();
        outcomes.into_iter().for_each(|outcome| assert_eq!(outcome(), Some(Ok(()))));
        for process in 0..self.seats.len() {
            let left = self.cluster.endpoint(process).inspect().unexpected_count;
            assert_eq!(left, 0, "process {process} was sent messages that it never took");
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // A call that still waits has its member, and keeps the unit.
        for (process, seat) in self.seats.iter_mut().enumerate() {
            if let Some(seat) = Arc::get_mut(seat) {
                seat.tenancy.end(self.cluster.endpoint(process), |_| false);
            }
        }
    }
}
