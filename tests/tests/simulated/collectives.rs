//! Every collective, with whichever algorithm the library chooses, within one group and between two.

use std::sync::Arc;

use candor_coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Blocks, Collective, Gather, NeighbourData,
    NeighbourExchange, Neighbourhood, Predefined, Reduce, ReduceScatter, Reduction, Root, Scan,
    Scatter,
};
use candor_pml::{Buffer, Primitive};
use proptest::prelude::*;

use crate::job::{Job, Seat, Setting};
use crate::seeded;
use crate::words::{BLANK, Operator, Spread, WORD, Words, vector};

/// One process's call, with the memory that it uses and what that must hold afterwards.
pub struct Part<C> {
    pub call: C,
    pub memory: Vec<(Words, Vec<u64>)>,
}

/// Memory that must not change.
pub fn constant(values: Vec<u64>, stride: usize) -> (Words, Vec<u64>) {
    (Words::new(&values, stride), values)
}

pub fn check<C: Collective + 'static>(job: &Job, part: impl Fn(&Seat) -> Part<C>) {
    let parts = job.seats.iter().map(|seat| part(seat));
    let (calls, memory): (Vec<_>, Vec<_>) = parts.map(|part| (part.call, part.memory)).unzip();
    job.run(calls);
    for (process, memory) in memory.iter().enumerate() {
        for (i, (words, expected)) in memory.iter().enumerate() {
            assert!(words.values() == *expected, "buffer {i} of process {process} is wrong");
        }
    }
}

/// The seeded choices of a case.
impl Job {
    pub fn root(&self) -> usize {
        self.dice("root").below(self.seats.len())
    }

    pub fn operator(&self) -> Operator {
        self.dice("operator").pick(&Operator::ALL)
    }

    fn in_place(&self) -> bool {
        !self.setting.inter && self.dice("in place").one_in(3)
    }

    fn varying(&self) -> bool {
        self.dice("varying").one_in(2)
    }

    /// Each buffer of each process has a layout of its own.
    fn stride(&self, seat: &Seat, buffer: &str) -> usize {
        self.dice((seat.process, buffer)).pick(&[1, 1, 2])
    }

    /// The words in the block called `name`.
    fn count(&self, name: [usize; 2]) -> usize {
        let count = self.setting.count;
        if self.varying() { self.dice(name).pick(&[0, 1, count, count + 3]) } else { count }
    }

    /// Blocks for the seat's partners.
    fn spread(&self, seat: &Seat, name: impl Fn(usize) -> [usize; 2]) -> Spread {
        Spread::new(seat.partners().map(|partner| self.count(name(partner))), self.varying())
    }

    fn block(&self, process: usize) -> Vec<u64> {
        vector([process, 0], self.count([process, 0]))
    }

    fn no_blocks(&self) -> Blocks {
        if self.varying() { Blocks::from_iter([]) } else { Blocks::NONE }
    }

    /// A reduction's buffers, where the process gets `result` if there is one.
    fn operands(
        &self,
        seat: &Seat,
        result: Option<Vec<u64>>,
    ) -> Part<(Option<Buffer>, Buffer, Reduction)> {
        let (input, stride) =
            (vector([seat.process, 0], self.setting.count), self.stride(seat, "both"));
        let in_place = self.in_place() && result.is_some();
        let result = result.unwrap_or_default();
        let recv =
            if in_place { Words::new(&input, stride) } else { Words::blank(result.len(), stride) };
        let send = constant(input, stride);
        let call =
            ((!in_place).then(|| send.0.all()), recv.all(), self.operator().reduction(stride));
        Part { call, memory: vec![send, (recv, result)] }
    }
}

fn bcast(job: &Job) {
    check(job, |seat| {
        let (root, stride) = (seat.root(job.root()), job.stride(seat, "data"));
        let data = if root == Root::Aside { Vec::new() } else { job.block(job.root()) };
        let is_root = seat.process == job.root();
        let words =
            if is_root { Words::new(&data, stride) } else { Words::blank(data.len(), stride) };
        Part { call: Bcast { data: words.all(), root }, memory: vec![(words, data)] }
    });
}

/// The receiving side of a gather.
fn gathered(job: &Job, seat: &Seat) -> Part<Blocks> {
    let (spread, first) = (job.spread(seat, |partner| [partner, 0]), seat.partners().start);
    let own = |i, _| (job.in_place() && i == seat.process).then(|| job.block(i));
    let words = Words::new(&spread.filled(own), job.stride(seat, "recv"));
    let expected = spread.filled(|i, _| Some(job.block(first + i)));
    Part { call: spread.blocks(&words), memory: vec![(words, expected)] }
}

fn gather(job: &Job) {
    check(job, |seat| {
        let (root, is_root) = (seat.root(job.root()), seat.process == job.root());
        let Part { call: recv, mut memory } = if is_root {
            gathered(job, seat)
        } else {
            Part { call: job.no_blocks(), memory: vec![] }
        };
        let own = constant(job.block(seat.process), job.stride(seat, "send"));
        let sends = matches!(root, Root::Rank(_)) && !(is_root && job.in_place());
        let send = sends.then(|| own.0.all());
        memory.push(own);
        Part { call: Gather { send, recv, root }, memory }
    });
}

fn scatter(job: &Job) {
    check(job, |seat| {
        let (root, is_root) = (seat.root(job.root()), seat.process == job.root());
        let (spread, first) = (job.spread(seat, |partner| [partner, 0]), seat.partners().start);
        let all =
            constant(spread.filled(|i, _| Some(job.block(first + i))), job.stride(seat, "send"));
        let send = if is_root { spread.blocks(&all.0) } else { job.no_blocks() };
        let receives = matches!(root, Root::Rank(_)) && !(is_root && job.in_place());
        let expected = if receives { job.block(seat.process) } else { Vec::new() };
        let own = Words::blank(expected.len(), job.stride(seat, "recv"));
        Part {
            call: Scatter { send, recv: receives.then(|| own.all()), root },
            memory: vec![all, (own, expected)],
        }
    });
}

fn allgather(job: &Job) {
    check(job, |seat| {
        let Part { call: recv, mut memory } = gathered(job, seat);
        let own = constant(job.block(seat.process), job.stride(seat, "send"));
        let send = (!job.in_place()).then(|| own.0.all());
        memory.push(own);
        Part { call: Allgather { send, recv }, memory }
    });
}

fn alltoall(job: &Job) {
    check(job, |seat| {
        let (me, first) = (seat.process, seat.partners().start);
        // In place, the two directions of a pair have one size.
        let name = |from: usize, to| {
            if job.in_place() { [from.min(to), from.max(to)] } else { [from, to] }
        };
        let (sent, received) =
            (job.spread(seat, |to| name(me, to)), job.spread(seat, |from| name(from, me)));
        let data = sent.filled(|i, count| Some(vector([me, first + i], count)));
        let expected = received.filled(|i, count| Some(vector([first + i, me], count)));
        let start = if job.in_place() { &data } else { &vec![BLANK; expected.len()] };
        let into = Words::new(start, job.stride(seat, "recv"));
        let from = constant(data, job.stride(seat, "send"));
        let call = Alltoall {
            send: (!job.in_place()).then(|| sent.blocks(&from.0)),
            recv: received.blocks(&into),
        };
        Part { call, memory: vec![from, (into, expected)] }
    });
}

fn reduce(job: &Job) {
    check(job, |seat| {
        let result = (seat.process == job.root())
            .then(|| job.operator().over(seat.partners(), job.setting.count));
        let (Part { call: (send, recv, reduction), memory }, root) =
            (job.operands(seat, result), seat.root(job.root()));
        Part {
            call: Reduce { send: send.filter(|_| root != Root::Here), recv, reduction, root },
            memory,
        }
    });
}

fn allreduce(job: &Job) {
    let ends = [job.seats.first(), job.seats.last()].map(Option::unwrap);
    let results = ends.map(|seat| job.operator().over(seat.partners(), job.setting.count));
    check(job, |seat| {
        let result = results[usize::from(seat.group.start > 0)].clone();
        let Part { call: (send, recv, reduction), memory } = job.operands(seat, Some(result));
        Part { call: Allreduce { send, recv, reduction }, memory }
    });
}

fn scan(job: &Job) {
    let (exclusive, count) = (job.dice("exclusive").one_in(2), job.setting.count);
    check(job, |seat| {
        let result = match seat.process + usize::from(!exclusive) {
            0 if !job.in_place() => vec![BLANK; count],
            ranks => job.operator().over(0..ranks.max(1), count),
        };
        let Part { call: (send, recv, reduction), memory } = job.operands(seat, Some(result));
        Part { call: Scan { send, recv, reduction, exclusive }, memory }
    });
}

fn reduce_scatter(job: &Job) {
    check(job, |seat| {
        // Two groups must cut vectors of one length.
        let count = |process| match job.setting.inter {
            true => job.setting.count.min(9) * seat.partners().len(),
            false => job.count([process, 0]),
        };
        let [start, total] =
            [seat.process, seat.group.end].map(|end| (seat.group.start..end).map(count).sum());
        let own = start..start + count(seat.process);
        let result = job.operator().over(seat.partners(), total)[own].to_vec();
        let (stride, in_place) = (job.stride(seat, "both"), job.in_place());
        let (mut send, into) = (
            constant(vector([seat.process, 0], total), stride),
            Words::blank(result.len(), stride),
        );
        let (input, recv) =
            (send.0.all(), if in_place { send.0.part(0..result.len()) } else { into.all() });
        let blocks = match job.varying() {
            true => {
                Blocks::consecutive(&input, seat.group.clone().map(|process| count(process) * WORD))
            }
            false => Blocks::Even { whole: input.clone(), each: recv.len() },
        };
        let call = ReduceScatter {
            input,
            in_place,
            blocks,
            recv,
            reduction: job.operator().reduction(stride),
        };
        if in_place {
            send.1[..result.len()].copy_from_slice(&result);
            return Part { call, memory: vec![send] };
        }
        Part { call, memory: vec![send, (into, result)] }
    });
}

/// A random graph, with loops and repeated edges.
fn neighbours(job: &Job) {
    let (ranks, dice) = (job.seats.len(), &mut job.dice("edges"));
    let edges: Vec<_> =
        (0..dice.below(3 * ranks)).map(|_| [dice.below(ranks), dice.below(ranks)]).collect();
    check(job, |seat| {
        let [outgoing, incoming] = [0, 1].map(|end| {
            (0..edges.len()).filter(|&it| edges[it][end] == seat.process).collect::<Vec<_>>()
        });
        let far = |list: &[usize], end: usize| {
            list.iter().map(|&it| Some(edges[it][end] as u32)).collect()
        };
        let lay = |list: &[usize]| {
            let spread = Spread::new(list.iter().map(|&edge| job.count([edge, 0])), job.varying());
            (spread.filled(|i, _| Some(job.block(list[i]))), spread)
        };
        let ((data, sent), (expected, received)) = (lay(&outgoing), lay(&incoming));
        let from = constant(data, job.stride(seat, "send"));
        let into = Words::blank(expected.len(), job.stride(seat, "recv"));
        let edges = Neighbourhood {
            sources: far(&incoming, 0),
            destinations: far(&outgoing, 1),
            cartesian: false,
        };
        let (send, recv) = (NeighbourData::Each(sent.blocks(&from.0)), received.blocks(&into));
        Part {
            call: NeighbourExchange { edges: Arc::new(edges), send, recv },
            memory: vec![from, (into, expected)],
        }
    });
}

macro_rules! against_models {
    ($($test:ident: $collective:ident on $settings:expr;)*) => {
        proptest! {
            #![proptest_config(seeded(60))]
            $(#[test]
            fn $test(setting in $settings) {
                $collective(&Job::new(setting));
            })*
        }
    };
}

against_models! {
    bcast_copies_the_roots_data: bcast on Setting::any();
    gather_collects_every_block: gather on Setting::any();
    scatter_deals_every_block: scatter on Setting::any();
    allgather_gives_all_every_block: allgather on Setting::any();
    alltoall_transposes: alltoall on Setting::any();
    reduce_folds_in_rank_order: reduce on Setting::any();
    allreduce_folds_in_rank_order: allreduce on Setting::any();
    reduce_scatter_folds_each_block: reduce_scatter on Setting::any();
    scan_folds_each_prefix: scan on Setting::intra();
    neighbours_match_edge_by_edge: neighbours on Setting::intra();
}

#[test]
fn long_vectors_pass_the_highest_thresholds() {
    for (seed, ranks, hosts) in [(1, 4, 1), (2, 5, 1), (3, 6, 2)] {
        let job = Job::new(Setting { seed, hosts, ..Setting::plain(ranks, 36_000) });
        [bcast, reduce, allreduce, scan].iter().for_each(|collective| collective(&job));
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_barrier_holds_all_until_the_last_has_come(setting in Setting::any()) {
        let job = Job::new(setting);
        let (late, others) = (&job.seats[job.root()], job.seats.iter().filter(|seat| seat.process != job.root()));
        let waiting: Vec<_> = others.map(|seat| (seat, job.start(seat.process, 0, Barrier))).collect();
        job.settle();
        for (seat, outcome) in &waiting {
            prop_assert!(!seat.partners().contains(&late.process) || outcome().is_none());
        }
        let last = job.start(late.process, 0, Barrier);
        job.settle();
        prop_assert_eq!(last(), Some(Ok(())));
        for (_, outcome) in waiting {
            prop_assert_eq!(outcome(), Some(Ok(())));
        }
    }

    #[test]
    fn floats_get_the_same_bits_on_every_rank_whatever_the_timing(setting in Setting::intra()) {
        let job = Job::new(setting);
        let sum = Reduction::predefined(Predefined::Sum, &Primitive::Double.into()).unwrap();
        let floats = |process| vector([process, 0], setting.count).into_iter().map(|it| (it as i64 as f64).to_bits());
        let rounds = [(); 2].map(|()| {
            let all: Vec<_> = (0..setting.ranks).map(|it| Words::new(&floats(it).collect::<Vec<_>>(), 1)).collect();
            job.run(all.iter().map(|words| Allreduce { send: None, recv: words.all(), reduction: sum.clone() }));
            all
        });
        let first = rounds[0][0].values();
        prop_assert!(rounds.iter().flatten().all(|words| words.values() == first));
    }

    #[test]
    fn overlapping_buffers_act_as_if_the_send_data_were_copied_first(setting in Setting::intra()) {
        let job = Job::new(setting);
        let Setting { ranks, count, .. } = setting;
        // Each process receives `received` words into the middle of its memory, and sends from anywhere.
        let overlapping = |seat: &Seat, sent: usize, result: Vec<u64>, data: Vec<u64>| {
            let mut values = vec![BLANK; result.len() + 2 * sent];
            let start = job.dice(seat.process).below(result.len() + sent + 1);
            values[start..start + sent].copy_from_slice(&data);
            let words = Words::new(&values, job.stride(seat, "both"));
            values[sent..sent + result.len()].copy_from_slice(&result);
            Part { call: (words.part(start..start + sent), words.part(sent..sent + result.len())), memory: vec![(words, values)] }
        };
        let even = |whole| Blocks::Even { whole, each: count * WORD };
        let joined = |name: &dyn Fn(usize) -> [usize; 2]| (0..ranks).flat_map(|it| vector(name(it), count)).collect();
        let total = Operator::Sum.over(0..ranks, count);
        check(&job, |seat| {
            let Part { call: (send, recv), memory } = overlapping(seat, count, total.clone(), vector([seat.process, 0], count));
            Part { call: Allreduce { send: Some(send), recv, reduction: Operator::Sum.reduction(1) }, memory }
        });
        check(&job, |seat| {
            let Part { call: (send, recv), memory } = overlapping(seat, count, joined(&|it| [it, 0]), vector([seat.process, 0], count));
            Part { call: Allgather { send: Some(send), recv: even(recv) }, memory }
        });
        check(&job, |seat| {
            let (result, data) = (joined(&|from| [from, seat.process]), joined(&|to| [seat.process, to]));
            let Part { call: (send, recv), memory } = overlapping(seat, ranks * count, result, data);
            Part { call: Alltoall { send: Some(even(send)), recv: even(recv) }, memory }
        });
    }
}
