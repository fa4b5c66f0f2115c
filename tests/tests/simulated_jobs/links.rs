//! Long collectives on several hosts, against the time that the busiest link needs for its bytes.

use candor_tests::simulator::{Machine, heap};

use crate::program::Kind::{self, *};
use crate::timed::{Bytes, measure};

const MIB: usize = 1 << 20;
static LONG: [Kind; 6] = [Bcast, Reduce, Allreduce, Allgather, ReduceScatter, Scan];

/// The time of each collective on a vector of so many bytes, as a multiple of its limit.
fn ratios(
    kinds: &'static [Kind],
    machine: Machine,
    layout @ (hosts, each): (usize, usize),
    bytes: usize,
) -> Vec<f64> {
    let costs = measure(machine, layout, move |bench| {
        for &kind in kinds {
            let blocks = if matches!(kind, Allgather | ReduceScatter) { hosts * each } else { 1 };
            bench.hollow(kind, bytes / blocks, None);
        }
    });
    let others = (hosts - 1) as f64 / hosts as f64;
    let vectors = |kind| match kind {
        Allreduce => 2.0 * others,
        Allgather | ReduceScatter => others,
        _ => 1.0,
    };
    let seconds = bytes as f64 / machine.between_hosts.bytes_per_second as f64;
    let ratio = |(kind, cost): (Kind, &crate::timed::Cost)| {
        cost.time.as_secs_f64() / (vectors(kind) * seconds)
    };
    let ratios = Vec::from_iter(kinds.iter().copied().zip(&costs).map(ratio));
    let cells: String = ratios.iter().map(|ratio| format!(" {ratio:.2} |")).collect();
    println!("| {} | {hosts} x {each} | {} |{cells}", machine.name, Bytes(bytes));
    ratios
}

#[test]
fn long_data_crosses_each_link_once() {
    for layout in [(3, 2), (4, 1)] {
        let ratios = ratios(&LONG, Machine::TCP, layout, 3 * MIB / 2);
        assert!(ratios.iter().all(|ratio| (1.0..1.3).contains(ratio)), "{layout:?}: {ratios:?}");
    }
}

#[test]
fn large_hosts_keep_up_with_their_links() {
    let ratios = ratios(&[Reduce, Allreduce, ReduceScatter], Machine::TCP, (2, 32), 8 * MIB);
    assert!(ratios.iter().all(|ratio| (1.0..1.3).contains(ratio)), "{ratios:?}");
}

#[test]
#[ignore = "for `make simulate-scale`"]
fn long_collectives_are_near_the_limit_of_the_links() {
    println!("\n{LONG:?}");
    for (layout, bytes) in
        [((4, 3), 3 * MIB), ((16, 8), 16 * MIB), ((64, 4), 32 * MIB), ((4, 64), 32 * MIB)]
    {
        assert!(ratios(&LONG, Machine::TCP, layout, bytes).iter().all(|&ratio| ratio < 1.3));
        // There the copies within a host are slower than the link.
        ratios(&LONG, Machine::RDMA, layout, bytes);
    }
}

/// A simulation never gives its memory back, so each collective gets a process of its own.
#[test]
#[ignore = "for `make simulate-links`"]
fn on_16384_ranks_too() {
    let name = std::env::var("SIMULATOR_COLLECTIVE").expect("make sets it");
    let kind = LONG.iter().find(|kind| format!("{kind:?}") == name).expect("it is in `LONG`");
    // SAFETY: the wire is hollow, and the simulation has this thread to itself.
    unsafe { heap::share_copies() };
    let ratio = ratios(std::slice::from_ref(kind), Machine::TCP, (512, 32), 64 * MIB)[0];
    assert!(ratio < 1.3, "{name} takes {ratio:.2} times the limit");
}
