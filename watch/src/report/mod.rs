//! Snapshots in words. However many ranks there are, a report fits on a screen.

mod clues;
mod graph;
mod locks;
mod stacks;
mod table;
pub mod words;

use std::time::Duration;

use super::{RankStatus, Sites, Standing};
use graph::Graph;
pub use stacks::{frames, section as stacks};

const MOST_ROWS: usize = 12;
const MOST_STACKS: usize = 5;

/// What a report is about. The times are for how long it has been so.
#[derive(Clone, Copy, Debug)]
pub enum Finding {
    Deadlock,
    Stall(Duration),
    Polling(Duration),
    Standstill(Duration),
    /// Just where the ranks are, and why that is said.
    Points(&'static str),
}

pub fn of(finding: Finding, snapshot: &[RankStatus], sites: &Sites) -> String {
    let graph = Graph::new(snapshot);
    let clues = match finding {
        Finding::Deadlock => clues::all(&graph, true),
        Finding::Stall(_) => clues::all(&graph, false),
        Finding::Points(_) => clues::of_mistakes(&graph),
        Finding::Polling(_) => vec![
            "Unless they work between their calls, each waits for a message that has not been \
             sent, or that has another tag or communicator. The job goes on."
                .into(),
        ],
        Finding::Standstill(_) => vec![
            "If those threads negotiate for the program, as Horovod's do, look for the rank whose \
             stack differs. The job goes on."
                .into(),
        ],
    };
    let rows = table::rows(&graph, sites, MOST_ROWS);
    [vec![headline(finding, &graph)], rows, stacks(snapshot, sites, MOST_STACKS), clues]
        .concat()
        .join("\n")
}

fn headline(finding: Finding, graph: &Graph) -> String {
    let size = graph.ranks.len();
    let count = |test: fn(&RankStatus) -> bool| graph.ranks.iter().filter(|it| test(it)).count();
    match finding {
        Finding::Deadlock => match size - count(graph::is_finishing) {
            _ if size == 1 => "deadlock: the only rank waits for what it alone could do".into(),
            1 => format!("deadlock: 1 of {size} ranks waits for what can never happen"),
            stuck if graph.cycle().is_some() => {
                format!("deadlock: {stuck} of {size} ranks wait for one another")
            }
            stuck => format!("deadlock: {stuck} of {size} ranks wait for what can never happen"),
        },
        Finding::Stall(time) => {
            let waiting =
                count(|it| matches!(it.standing, Standing::Waiting { .. } | Standing::Starting));
            let (verb, time) = (words::agree(waiting, "is", "are"), time.as_secs());
            format!("stall: {waiting} of {size} ranks {verb} waiting, for up to {time} s so far")
        }
        Finding::Polling(time) => {
            let who = match count(|status| status.polls_for.is_some()) {
                all if all == size => "every rank has".into(),
                some => format!("{some} of {size} ranks {}", words::agree(some, "has", "have")),
            };
            format!("stall: {who} been testing or probing in vain, for up to {} s", time.as_secs())
        }
        Finding::Standstill(time) => format!(
            "stall: a rank's main thread has stood still for {} s, while other threads keep making \
             collective calls",
            time.as_secs()
        ),
        Finding::Points(why) => format!("{why}, with the ranks at these points:"),
    }
}

/// For a debugger: the pids of the first ranks, by host.
pub fn processes(snapshot: &[RankStatus]) -> Vec<String> {
    const MOST: usize = 16;
    let mut hosts = std::collections::BTreeMap::<_, Vec<_>>::new();
    for status in snapshot.iter().take(MOST) {
        hosts
            .entry(&status.host)
            .or_default()
            .extend(status.pid.map(|pid| format!("{} is {pid}", status.rank)));
    }
    hosts.retain(|_, ranks| !ranks.is_empty());
    hosts
        .iter()
        .map(|(host, ranks)| format!("Pids on {host}: rank {}.", ranks.join(", ")))
        .collect()
}

/// The lines of `mpirun --status` that say what the ranks are doing.
pub fn activity(snapshot: &[RankStatus], sites: &Sites, most_rows: usize) -> Vec<String> {
    table::rows(&Graph::new(snapshot), sites, most_rows)
}

/// For each rank and each of its waits, the ranks that it waits for.
pub fn awaited_ranks(snapshot: &[RankStatus]) -> Vec<Vec<std::rc::Rc<[u32]>>> {
    Graph::new(snapshot).awaited
}
