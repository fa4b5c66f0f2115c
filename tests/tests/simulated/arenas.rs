//! Collectives in shared memory: each algorithm, and long series of calls that reuse its memory.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use candor_btl::Peer;
use candor_coll::{
    Allreduce, Blocks, Predefined, Reduce, ReduceScatter, Reduction, Root, Scan, Selection,
};
use candor_pml::{Buffer, Context, Incoming, Lane, Pattern, Primitive};
use candor_tests::simulator::models::{self, Case};
use candor_tests::simulator::words::{WORD, Words, vector};
use candor_tests::simulator::{Cluster, Conditions};
use proptest::prelude::*;

use crate::collectives::check;
use crate::job::{Job, Setting};
use crate::seeded;

const COLLECTIVES: [&str; 9] = [
    "bcast",
    "gather",
    "scatter",
    "allgather",
    "alltoall",
    "reduce",
    "allreduce",
    "reduce_scatter",
    "scan",
];

fn check_named(job: &Job, case: &Case, collective: &str) {
    macro_rules! one_of {
        ($($name:ident)*) => {
            match collective {
                $(stringify!($name) => check(job, |seat| models::$name(case, seat)),)*
                _ => job.run(job.seats.iter().map(|_| candor_coll::Barrier)),
            }
        };
    }
    one_of!(bcast gather scatter allgather alltoall reduce allreduce reduce_scatter scan);
}

fn with_arena() -> impl Strategy<Value = Setting> {
    Setting::intra().prop_map(|it| Setting { arena: it.arena.or(Some([6, 6, 3])), ..it })
}

fn each_algorithm(setting: Setting) -> impl Iterator<Item = (&'static str, Setting)> {
    let names = BTreeSet::from_iter(Selection::USUAL.names()).into_iter();
    names
        .inspect(|it| println!("{it:?}"))
        .map(move |it| (it.0, Setting { preferred: Some(it), ..setting }))
}

/// What each rank holds after a sum of numbers of very different sizes.
fn float_sums(job: &Job, collective: &str) -> Vec<Vec<u64>> {
    let (Setting { ranks, count, .. }, root) = (job.setting, job.root());
    let sum = || Reduction::predefined(Predefined::Sum, &Primitive::Double.into()).unwrap();
    let float = |it: u64| ((it as i64 >> (it % 32)) as f64).to_bits();
    let floats = |rank| Vec::from_iter(vector([rank, 0], count).into_iter().map(float));
    let all = Vec::from_iter((0..ranks).map(|rank| Words::new(&floats(rank), 1)));
    let (buffers, exclusive) =
        (all.iter().map(Words::all).enumerate(), job.dice("exclusive").one_in(2));
    match collective {
        "allreduce" => {
            job.run_tasks(buffers.map(|(_, recv)| Allreduce { send: None, recv, reduction: sum() }))
        }
        "scan" => job.run_tasks(buffers.map(|(_, recv)| Scan {
            send: None,
            recv,
            reduction: sum(),
            exclusive,
        })),
        "reduce" => job.run_tasks(buffers.map(|(rank, own)| {
            let (send, recv) = if rank == root { (None, own) } else { (Some(own), Buffer::EMPTY) };
            Reduce { send, recv, reduction: sum(), root: Root::Rank(root) }
        })),
        _ => job.run_tasks(buffers.map(|(rank, input)| {
            let blocks = Blocks::shares(&input, ranks, WORD);
            let recv = input.slice(0..blocks.size_of(rank));
            ReduceScatter { input, in_place: true, blocks, recv, reduction: sum() }
        })),
    }
    all.iter().map(Words::values).collect()
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn any_algorithm_that_a_user_asks_for_is_right(setting in with_arena()) {
        for (collective, setting) in each_algorithm(Setting { ranks: setting.ranks.min(20), ..setting }) {
            let job = if setting.seed % 3 == 0 { Job::unused(setting) } else { Job::new(setting) };
            check_named(&job, &job, collective);
        }
    }

    #[test]
    fn an_arena_changes_no_bit_of_a_reduction(setting in with_arena()) {
        let setting = Setting { ranks: setting.ranks.min(20), count: setting.count * 3, ..setting };
        let reductions = ["reduce", "allreduce", "reduce_scatter", "scan"];
        let all = each_algorithm(setting).chain(reductions.map(|it| (it, setting)));
        for (collective, setting) in all.filter(|it| reductions.contains(&it.0)) {
            let by_messages = float_sums(&Job::unused(setting), collective);
            prop_assert!(by_messages == float_sums(&Job::new(setting), collective));
        }
    }

    #[test]
    fn a_long_series_of_different_calls_is_right(setting in with_arena()) {
        let job = Job::new(Setting { ranks: setting.ranks.min(9), ..setting });
        let dice = &mut job.dice("series");
        for _ in 0..80 {
            let count = dice.pick(&[0, 1, 12, 13, 40, 40, 600, 3000]);
            let case = Case { seed: dice.roll(), count, ..*job };
            check_named(&job, &case, dice.pick(&COLLECTIVES));
        }
        prop_assert_eq!(job.audit().count(), 0);
    }
}

#[test]
fn vectors_longer_than_the_staging_memory_are_right() {
    for (seed, ranks, crowded) in [(1, 2, false), (2, 3, true), (3, 5, false)] {
        let job = Job::new(Setting {
            seed,
            crowded,
            arena: Some([4, 2, 2]),
            ..Setting::plain(ranks, 150_000)
        });
        ["bcast", "reduce", "allreduce", "scan"]
            .into_iter()
            .for_each(|it| check_named(&job, &job, it));
        let case = Case { count: 40_000, ..*job };
        COLLECTIVES.into_iter().for_each(|it| check_named(&job, &case, it));
    }
}

#[test]
fn a_nudge_that_names_a_watch_on_another_rank_does_nothing() {
    static WORD: AtomicU64 = AtomicU64::new(0);
    let cluster = Cluster::new(3, Conditions::drawn(1, 8));
    let (context, nothing) = (Context::new(1, Lane::Collective), Buffer::EMPTY);
    let watch_on = |rank| {
        let pattern = Pattern { context, source: Some((rank, Peer(rank))), tag: Some(0) };
        cluster.endpoint(0).start_watch(Incoming::new(pattern, &nothing), &WORD, 0, true)
    };
    let watches = [watch_on(1), watch_on(2)];
    for (watch, expected) in [(watches[0], [false, false]), (watches[1], [false, true])] {
        cluster.endpoint(2).nudge(Peer(0), watch.to_bits());
        cluster.settle();
        assert_eq!(watches.map(|it| cluster.endpoint(0).is_done(it)), expected);
    }
}

#[test]
fn a_watch_ends_even_if_its_nudge_never_leaves_the_sender() {
    static WORD: AtomicU64 = AtomicU64::new(0);
    let cluster = Cluster::new(2, Conditions::drawn(1, 8));
    let (context, source) = (Context::new(1, Lane::Collective), Some((1, Peer(1))));
    let pattern = Pattern { context, source, tag: Some(0) };
    let nothing = Buffer::EMPTY;
    let watch = cluster.endpoint(0).start_watch(Incoming::new(pattern, &nothing), &WORD, 0, true);
    cluster.settle();
    assert!(!cluster.endpoint(0).is_done(watch));
    WORD.store(1, Relaxed);
    assert!(cluster.endpoint(0).progress() && cluster.endpoint(0).is_done(watch));
}
