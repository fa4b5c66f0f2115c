//! Calls on a modelled machine, each begun by all ranks at once, and what they cost.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use candor_coll::Reduction;
use candor_core::collective::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Blocks, Gather, Label, Reduce, ReduceScatter,
    Root, Scan, Scatter,
};
use candor_core::{Buffer, Communicator, Result};
use candor_tests::simulator::forced::{Algorithm, Forced};
use candor_tests::simulator::words::{Operator, WORD, Words};
use candor_tests::simulator::{Conditions, Machine, SharedWire, Tally, fibres, heap};

use crate::job::{Job, Plan};
use crate::program::Kind;

/// No call takes this long.
const INTERVAL: Duration = Duration::from_secs(1000);

/// Each figure is that of the rank for which it is highest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub time: Duration,
    pub steps: u32,
    /// Sent or received, whichever is more, with headers.
    pub bytes: usize,
    /// The peak of what the library has taken from the heap since the call began.
    pub memory: usize,
}

/// A rank's means of measuring.
pub struct Bench {
    pub world: Arc<Communicator>,
    wire: SharedWire,
    costs: Rc<RefCell<Vec<Cost>>>,
    calls: usize,
    /// Stands for all ranks' long vectors, whose data a hollow wire does not carry.
    blank: Rc<RefCell<Vec<Vec<u8>>>>,
}

/// Gives the cost of each call that `main` measures.
pub fn measure(
    machine: Machine,
    (hosts, ranks_per_host): (usize, usize),
    main: impl Fn(&mut Bench) + 'static,
) -> Vec<Cost> {
    let ranks = hosts * ranks_per_host;
    let hosts = (0..ranks).map(|rank| (rank / ranks_per_host) as u32).collect();
    let plan = Plan::new(1, hosts, Conditions::modelled(machine));
    let (costs, blank) = (Rc::<RefCell<Vec<Cost>>>::default(), Rc::default());
    let shared = costs.clone();
    let mut job = Job::launch(&plan, move |runtime, wire| {
        let (world, wire) = (runtime.world(), wire.clone());
        assert_eq!(world.size() as usize, ranks);
        main(&mut Bench { world, wire, costs: shared.clone(), calls: 0, blank: Rc::clone(&blank) });
    });
    while job.fibres.step() {
        assert!(fibres::now() < INTERVAL * (costs.borrow().len() as u32 + 2), "a call hangs");
    }
    costs.take()
}

impl Bench {
    pub fn call<R>(&mut self, call: impl FnOnce(&Arc<Communicator>) -> Result<R>) -> R {
        self.timed(false, call)
    }

    fn timed<R>(
        &mut self,
        is_hollow: bool,
        call: impl FnOnce(&Arc<Communicator>) -> Result<R>,
    ) -> R {
        self.calls += 1;
        let (start, me) = (INTERVAL * self.calls as u32, self.world.rank() as usize);
        fibres::pass(start - fibres::now());
        let mut wire = self.wire.lock();
        (wire.tallies[me], wire.is_hollow) = (Tally::default(), is_hollow);
        drop(wire);
        heap::reset();
        let result = call(&self.world).unwrap();
        let (memory, tally) = (heap::reset().peak as usize, self.wire.lock().tallies[me]);
        let mut costs = self.costs.borrow_mut();
        costs.resize(self.calls, Cost::default());
        let cost = &mut costs[self.calls - 1];
        *cost = Cost {
            time: cost.time.max(fibres::now() - start),
            steps: cost.steps.max(tally.last_receiving_step),
            bytes: cost.bytes.max(tally.bytes_sent).max(tally.bytes_received),
            memory: cost.memory.max(memory),
        };
        result
    }

    /// How many blocks this rank's input and output have. The root is rank 0.
    fn blocks(&self, kind: Kind) -> [usize; 2] {
        let ranks = self.world.size() as usize;
        let at_root = usize::from(self.world.rank() == 0);
        match kind {
            Kind::Barrier | Kind::Neighbours => [0, 0],
            Kind::Bcast => [0, 1],
            Kind::Gather => [1, at_root * ranks],
            Kind::Scatter => [at_root * ranks, 1],
            Kind::Allgather => [1, ranks],
            Kind::Reduce => [1, at_root],
            Kind::Allreduce | Kind::Scan => [1, 1],
            Kind::ReduceScatter => [ranks, 1],
            Kind::Alltoall => [ranks, ranks],
        }
    }

    /// With one word in each block. The result is checked.
    pub fn short(&mut self, kind: Kind) {
        let (me, ranks) = (u64::from(self.world.rank()), u64::from(self.world.size()));
        let word = |rank: u64, block: u64| rank << 32 | (block + 1);
        let sum = |count: u64, block| ((count * (count - 1) / 2) << 32) + count * (block + 1);
        let [sent, received] = self.blocks(kind).map(|count| 0..count as u64);
        let input = Words::new(&sent.map(|block| word(me, block)).collect::<Vec<_>>(), 1);
        let output = Words::new(&received.clone().map(|_| word(me, 0)).collect::<Vec<_>>(), 1);
        self.call(|world| {
            run(world, kind, [input.all(), output.all()], WORD, Operator::Sum.reduction(1))
        });
        let expected = received.map(|block| match kind {
            Kind::Gather | Kind::Allgather => word(block, 0),
            Kind::Scatter => word(0, me),
            Kind::Reduce | Kind::Allreduce => sum(ranks, 0),
            Kind::Scan => sum(me + 1, 0),
            Kind::ReduceScatter => sum(ranks, me),
            Kind::Alltoall => word(block, me),
            Kind::Barrier | Kind::Bcast | Kind::Neighbours => word(0, 0),
        });
        assert!(expected.eq(output.values()), "{kind:?} is wrong on rank {me}");
    }

    /// With `each` bytes in a block, and by this algorithm or else the library's choice.
    pub fn hollow(&mut self, kind: Kind, each: usize, algorithm: Option<Algorithm>) {
        let [sent, received] = self.blocks(kind).map(|count| count * each);
        let start = self.blank(sent + received);
        // SAFETY: the memory outlives the job, and nobody minds what it holds.
        let [input, output] =
            unsafe { [Buffer::bytes(start, sent), Buffer::bytes(start.add(sent), received)] };
        let reduction = Reduction::simulated();
        // Messages that pass blocks on say which they hold, or how long each is.
        let passes_blocks_on = matches!(kind, Kind::Gather | Kind::Scatter)
            || kind == Kind::Alltoall && self.world.size() <= 256;
        self.timed(!passes_blocks_on, |world| match algorithm {
            None => run(world, kind, [input, output], each, reduction),
            Some(algorithm) => {
                let call = Forced { algorithm, input, output, each, root: 0, reduction };
                world.run(&call, Label::program(Some(candor_pml::Primitive::Uint64)))
            }
        });
    }

    fn blank(&self, bytes: usize) -> *mut u8 {
        let mut blocks = self.blank.borrow_mut();
        if blocks.last().is_none_or(|last| last.len() < bytes) {
            blocks.push(vec![0; bytes.next_power_of_two()]);
        }
        blocks.last_mut().unwrap().as_mut_ptr()
    }
}

fn run(
    world: &Communicator,
    kind: Kind,
    [input, recv]: [Buffer; 2],
    each: usize,
    reduction: Reduction,
) -> Result<()> {
    let (label, root) = (Label::program(Some(candor_pml::Primitive::Uint64)), Root::Rank(0));
    let [inputs, outputs] = [&input, &recv].map(|it| Blocks::Even { whole: it.clone(), each });
    let send = Some(input.clone());
    match kind {
        Kind::Barrier => world.run(&Barrier, label),
        Kind::Bcast => world.run(&Bcast { data: recv, root }, label),
        Kind::Gather => world.run(&Gather { send, recv: outputs, root }, label),
        Kind::Scatter => world.run(&Scatter { send: inputs, recv: Some(recv), root }, label),
        Kind::Allgather => world.run(&Allgather { send, recv: outputs }, label),
        Kind::Reduce => world.run(&Reduce { send, recv, reduction, root }, label),
        Kind::Allreduce => world.run(&Allreduce { send, recv, reduction }, label),
        Kind::Scan => world.run(&Scan { send, recv, reduction, exclusive: false }, label),
        Kind::ReduceScatter => {
            let call = ReduceScatter { input, in_place: false, blocks: inputs, recv, reduction };
            world.run(&call, label)
        }
        Kind::Alltoall => world.run(&Alltoall { send: Some(inputs), recv: outputs }, label),
        Kind::Neighbours => unimplemented!("its cost does not depend on the number of ranks"),
    }
}

/// A size, as a table shows it.
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, name) = match self.0 {
            ..1024 => (1, "B"),
            1024..1_048_576 => (1 << 10, "KiB"),
            _ => (1 << 20, "MiB"),
        };
        let decimals = usize::from(self.0 < 10 * unit && !self.0.is_multiple_of(unit));
        f.pad(&format!("{:.decimals$} {name}", self.0 as f64 / unit as f64))
    }
}
