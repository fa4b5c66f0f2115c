//! What a launcher does, for ranks that are fibres.

use std::rc::Rc;
use std::sync::Arc;

use candor_base::Settings;
use candor_btl::Peer;
use candor_core::{Group, Runtime};
use candor_job::SimulatedPlace;
use candor_tests::simulator::fibres::{self, Fibres};
use candor_tests::simulator::words::WORD;
use candor_tests::simulator::{Conditions, Dice, Port, SharedWire};
use candor_watch::Board;

use crate::watch::Sentence;

#[derive(Clone, Debug)]
pub struct Plan {
    pub id: u64,
    /// Each rank's host. Every number below the highest is used.
    pub hosts: Vec<u32>,
    pub crowded: bool,
    /// As `mpirun --check`.
    pub check: bool,
    pub conditions: Conditions,
    /// Ranks, each with the use of its port at which it dies.
    pub deaths: Vec<(usize, usize)>,
    /// As `mpirun --with-ft ulfm`.
    pub outlives_ranks: bool,
}

impl Plan {
    /// A job in which nobody dies.
    pub fn new(id: u64, hosts: Vec<u32>, conditions: Conditions) -> Self {
        let (crowded, check, deaths, outlives_ranks) = Default::default();
        Self { id, hosts, crowded, check, conditions, deaths, outlives_ranks }
    }

    /// Any layout of so many ranks, on a network whose limits messages of so many words meet.
    pub fn drawn(dice: &mut Dice, ranks: usize, words: usize) -> Self {
        let host_count = 1 + dice.below(ranks.min(12)).saturating_sub(dice.below(3));
        let mut hosts: Vec<_> = (0..ranks)
            .map(|rank| if rank < host_count { rank } else { dice.below(host_count) } as u32)
            .collect();
        if dice.one_in(2) {
            hosts.sort_unstable()
        } else {
            dice.shuffle(&mut hosts)
        }
        let conditions = Conditions {
            stall_odds: dice.pick(&[0, 20, 200, 2000]),
            ..Conditions::drawn(dice.roll(), (words + 4) * WORD)
        };
        let (id, crowded, check) = (dice.roll(), dice.one_in(2), dice.one_in(8));
        Self { crowded, check, ..Self::new(id, hosts, conditions) }
    }

    pub fn settings(&self) -> Settings {
        let mut settings =
            Settings { check: self.check, finalize_warnings: false, ..Settings::default() };
        settings.fault_tolerance = self.outlives_ranks;
        settings.eager_budget.0 = self.conditions.eager_budget as _;
        settings
    }

    /// The ranks of each host.
    pub fn ranks_by_host(&self) -> Vec<Vec<u32>> {
        let mut ranks = vec![Vec::new(); self.hosts.iter().max().map_or(0, |&it| it as usize + 1)];
        (0..).zip(&self.hosts).for_each(|(rank, &host)| ranks[host as usize].push(rank));
        ranks
    }
}

pub struct Job {
    pub fibres: Fibres,
    pub wire: SharedWire,
    /// One for each host.
    pub boards: Vec<Arc<Board>>,
    pub sentence: Sentence,
}

impl Job {
    /// Each rank runs `main`. As in a real process, its runtime is never dropped.
    pub fn launch(plan: &Plan, main: impl Fn(&'static Runtime, &SharedWire) + 'static) -> Self {
        let (by_host, main) = (plan.ranks_by_host(), Rc::new(main));
        let boards: Vec<_> =
            by_host.iter().map(|ranks| Board::simulated(ranks.len() as u32).unwrap()).collect();
        let wire = SharedWire::new(plan.hosts.clone(), plan.conditions);
        let names: Arc<[_]> = plan.hosts.iter().map(|host| format!("host{host}")).collect();
        let everyone: Group = (0..plan.hosts.len() as u32).map(Peer).collect();
        // SAFETY: only the runtimes point into the stacks, and only the fibres use them.
        let mut fibres = unsafe { Fibres::new() };
        for (rank, &host) in (0..).zip(&plan.hosts) {
            let neighbours = &by_host[host as usize];
            let slot = neighbours.binary_search(&rank).unwrap() as u32;
            let place = SimulatedPlace {
                job: plan.id,
                rank,
                hosts: names.clone(),
                local_size: neighbours.len() as u32,
                crowded: plan.crowded,
            };
            let post = boards[host as usize].clone().seat(slot, rank);
            let job = candor_job::Job::simulated(place, plan.settings(), post);
            let mut port = Box::new(Port::new(Peer(rank), &wire));
            port.uses_left = plan.deaths.iter().find(|it| it.0 == rank as usize).map(|it| it.1);
            let tables = (everyone.clone(), plan.hosts.clone());
            // SAFETY: all fibres run on this thread.
            let runtime = unsafe { Runtime::simulated(job, tables, port, fibres::instant) };
            let (main, wire) = (main.clone(), wire.clone());
            fibres.spawn(move || {
                main(runtime, &wire);
                wire.lock().disconnect(runtime.me());
            });
        }
        Self { fibres, wire, boards, sentence: Sentence::default() }
    }

    pub fn run_for(&mut self, time: std::time::Duration) {
        let end = fibres::now() + time;
        while fibres::now() < end && self.fibres.step() {}
    }
}
