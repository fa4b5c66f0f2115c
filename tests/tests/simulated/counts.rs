//! What collectives in shared memory cost on made-up hosts of 64, 128 and 256 cores, against what
//! any algorithm must pay. These are counts, and no timings.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use candor_coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Blocks, Collective, Event, Gather, Reduce,
    ReduceScatter, Root, Scan, Scatter,
};
use candor_pml::Buffer;
use candor_tests::simulator::words::{Operator, WORD, Words};

use crate::job::{Job, Machine, Setting};

/// The cores of a host, and of its parts.
const HOSTS: [(usize, Machine); 3] = [(64, [32, 16, 8]), (128, [64, 16, 8]), (256, [128, 32, 16])];
const ROOT: usize = 21;

#[derive(Debug, Default)]
struct Counts {
    /// Bytes that ranks copy or reduce into shared memory, and that they read there.
    written: usize,
    read: usize,
    /// By the rank that reads most.
    most_read: usize,
    /// Bytes that are read on another NUMA node than their writer's, once for each such node.
    crossing: usize,
    /// The longest chain of posts of which each waits for the one before.
    steps: usize,
}

struct Host {
    job: Job,
    ranks: usize,
    per_node: usize,
    nodes: usize,
    caches: usize,
}

fn hosts(preferred: Option<(&'static str, &'static str)>) -> impl Iterator<Item = Host> {
    HOSTS.into_iter().map(move |(ranks, machine @ [_, per_node, per_cache])| {
        let job = Job::new(Setting { arena: Some(machine), preferred, ..Setting::plain(ranks, 0) });
        Host { job, ranks, per_node, nodes: ranks / per_node, caches: ranks / per_cache }
    })
}

impl Host {
    /// Each rank has an input and an output of so many bytes.
    fn count<C: Collective + 'static>(
        &self,
        bytes: [usize; 2],
        is_in_heap: bool,
        call: impl Fn(usize, Buffer, Buffer) -> C,
    ) -> Counts {
        let memory = |_| bytes.map(|it| Words::placed(&vec![1; it / WORD], 1, is_in_heap));
        let memory = Vec::from_iter((0..self.ranks).map(memory));
        let events = || self.job.seats.iter().map(|seat| take(&mut *seat.events.lock().unwrap()));
        events().for_each(drop);
        self.job.run_tasks(
            memory.iter().enumerate().map(|(rank, [a, b])| call(rank, a.all(), b.all())),
        );
        let events = Vec::from_iter(events());
        let (mut counts, mut crossed) =
            (Counts { steps: steps(&events), ..Counts::default() }, HashSet::new());
        let mut read_by = vec![0; self.ranks];
        for (rank, event) in
            events.iter().enumerate().flat_map(|(rank, all)| all.iter().map(move |it| (rank, it)))
        {
            match event {
                Event::Posted { bytes, .. } => counts.written += bytes,
                Event::Read { from, stamp, bytes } if *from != rank => {
                    counts.read += bytes.len();
                    read_by[rank] += bytes.len();
                    counts.most_read = counts.most_read.max(read_by[rank]);
                    let node = rank / self.per_node;
                    if node != from / self.per_node && crossed.insert((node, stamp, bytes)) {
                        counts.crossing += bytes.len();
                    }
                }
                _ => {}
            }
        }
        println!("{} ranks, {bytes:?} bytes: {counts:?}", self.ranks);
        counts
    }
}

fn steps(events: &[Vec<Event>]) -> usize {
    let (mut depths, mut ranks) =
        (HashMap::new(), Vec::from_iter(events.iter().map(|it| (0, &it[..]))));
    while ranks.iter().any(|(_, left)| !left.is_empty()) {
        for (rank, (depth, left)) in ranks.iter_mut().enumerate() {
            while let [event, rest @ ..] = left {
                match event {
                    Event::Posted { stamp, .. } => _ = depths.insert((rank, stamp), *depth + 1),
                    Event::Awaited { stamp, from } => match depths.get(&(*from, stamp)) {
                        Some(&theirs) => *depth = theirs.max(*depth),
                        None => break,
                    },
                    Event::Read { .. } => {}
                }
                *left = rest;
            }
        }
    }
    ranks.iter().map(|it| it.0).max().unwrap()
}

/// From a core to its cache, node, package and host, with one more for a cache of over 8 cores.
const LEVELS: usize = 5;

fn sum() -> candor_coll::Reduction {
    Operator::Sum.reduction(1)
}

#[test]
fn a_barrier_takes_two_steps_for_each_level() {
    for host in hosts(None) {
        assert!((1..2 * LEVELS).contains(&host.count([0, 0], false, |_, _, _| Barrier).steps));
    }
}

#[test]
fn a_broadcast_is_written_once_for_each_cache_and_enters_each_node_once() {
    for (host, n) in hosts(None).zip([8, 64 << 10, 4 << 10]) {
        let it = host.count([0, n], false, |_, _, data| Bcast { data, root: Root::Rank(ROOT) });
        assert_eq!(
            (it.written, it.read, it.crossing),
            (host.caches * n, (host.ranks - 1) * n, (host.nodes - 1) * n)
        );
        assert!(it.steps < LEVELS);
    }
}

#[test]
fn a_reduction_reads_each_vector_once_and_leaves_each_node_once() {
    for (host, n) in hosts(None).zip([8, 4 << 10, 1 << 10]) {
        let least = ((host.ranks - 1) * n, (host.nodes - 1) * n);
        let reduce = |rank, send, recv| {
            let recv = if rank == ROOT { recv } else { Buffer::EMPTY };
            Reduce { send: Some(send), recv, reduction: sum(), root: Root::Rank(ROOT) }
        };
        let it = host.count([n, n], false, reduce);
        assert_eq!((it.written, (it.read, it.crossing)), (least.0, least));
        assert!(it.steps <= LEVELS);

        let it = host.count([n, n], false, |_, send, recv| Allreduce {
            send: Some(send),
            recv,
            reduction: sum(),
        });
        assert_eq!(
            (it.written, it.read, it.crossing),
            (least.0 + host.caches * n, 2 * least.0, 2 * least.1)
        );
        assert!(it.steps < 2 * LEVELS);
    }
}

/// Its ranks reduce at the same time, so the busiest one's share is what it takes.
#[test]
fn no_rank_reduces_more_long_vectors_than_in_a_binomial_tree() {
    const N: usize = 8 << 10;
    for host in hosts(None) {
        let it = host.count([N, N], false, |rank, send, recv| {
            let recv = if rank == ROOT { recv } else { Buffer::EMPTY };
            Reduce { send: Some(send), recv, reduction: sum(), root: Root::Rank(ROOT) }
        });
        let least = ((host.ranks - 1) * N, (host.nodes - 1) * N);
        assert_eq!(
            ((it.read, it.crossing), it.most_read),
            (least, host.ranks.ilog2() as usize * N)
        );
    }
}

/// Its ring closes, so the partial results cross between nodes once more than they must.
#[test]
fn a_long_reduction_writes_and_reads_each_vector_once() {
    const N: usize = 16 << 10;
    for host in hosts(Some(("allreduce", "rotation"))) {
        let it = host.count([N, N], false, |_, send, recv| Allreduce {
            send: Some(send),
            recv,
            reduction: sum(),
        });
        assert_eq!((it.written, it.read), (host.ranks * N, 2 * (host.ranks - 1) * N));
        assert!((2 * (host.nodes - 1) * N..=(2 * host.nodes - 1) * N).contains(&it.crossing));
        assert_eq!(it.steps, host.ranks);
    }
    for host in hosts(Some(("reduce_scatter", "rotation"))) {
        let it = host.count([N, N / host.ranks], false, |_, input, recv| {
            let blocks = Blocks::Even { whole: input.clone(), each: recv.len() };
            ReduceScatter { input, in_place: false, blocks, recv, reduction: sum() }
        });
        assert_eq!((it.written, it.read), ((host.ranks - 1) * N, (host.ranks - 1) * N));
        assert!(((host.nodes - 1) * N..=host.nodes * N).contains(&it.crossing));
        assert_eq!(it.steps, host.ranks - 1);
    }
}

#[test]
fn a_short_scan_takes_few_steps_and_a_long_one_reads_each_vector_once() {
    let scan = |_, send, recv| Scan { send: Some(send), recv, reduction: sum(), exclusive: false };
    for host in hosts(None) {
        assert!((1..=3).contains(&host.count([8, 8], false, scan).steps));
    }
    for host in hosts(Some(("scan", "chain"))) {
        let it = host.count([1 << 10; 2], false, scan);
        assert_eq!(
            (it.written, it.read, it.crossing),
            ((host.ranks - 1) << 10, (host.ranks - 1) << 10, (host.nodes - 1) << 10)
        );
        assert_eq!(it.steps, host.ranks - 1);
    }
}

/// A block in the heap is not written at all, but for its address.
#[test]
fn blocks_take_one_step_and_are_written_at_most_once() {
    for (host, (each, is_in_heap)) in hosts(None).zip([(4 << 10, true), (512, false), (64, false)])
    {
        let (ranks, far) = (host.ranks, host.ranks - host.per_node);
        let even = |whole| Blocks::Even { whole, each };
        let at_root = |rank, whole| if rank == ROOT { even(whole) } else { Blocks::NONE };
        let check = |it: Counts, [written, read, crossing]: [usize; 3]| {
            assert_eq!((it.steps, it.read, it.crossing), (1, read * each, crossing * each));
            assert!(it.written <= written * if is_in_heap { 28 } else { each + 4 });
        };
        let root = Root::Rank(ROOT);
        let gather =
            |rank, send, recv| Gather { send: Some(send), recv: at_root(rank, recv), root };
        check(host.count([each, ranks * each], is_in_heap, gather), [ranks - 1, ranks - 1, far]);
        let scatter =
            |rank, send, recv| Scatter { send: at_root(rank, send), recv: Some(recv), root };
        check(host.count([ranks * each, each], is_in_heap, scatter), [ranks - 1, ranks - 1, far]);
        let (pairs, allgather) =
            (ranks * (ranks - 1), |_, send, recv| Allgather { send: Some(send), recv: even(recv) });
        check(
            host.count([each, ranks * each], is_in_heap, allgather),
            [ranks, pairs, ranks * (host.nodes - 1)],
        );
        let alltoall = |_, send, recv| Alltoall { send: Some(even(send)), recv: even(recv) };
        check(host.count([ranks * each; 2], is_in_heap, alltoall), [pairs, pairs, ranks * far]);
    }
}
