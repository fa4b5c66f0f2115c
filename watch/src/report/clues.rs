//! Why the ranks wait, and what to do about it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::graph::{Graph, collective_of, is_finishing, is_locked_out};
use super::locks::wants_lock;
use super::words::{self, agree, capitalised};
use crate::numbering::{self, Series};
use crate::{Evidence, Operation, Party, Purpose, RankStatus, Standing, Testimony, Wait};

const MOST_OF_A_KIND: usize = 3;
const SAME_CALLS: &str =
    "All ranks of a communicator must make the same collective calls in the same order.";

/// The most telling come first.
pub fn of_mistakes(graph: &Graph) -> Vec<String> {
    let mut clues = racing_threads(graph);
    if clues.is_empty() {
        clues = disagreement(graph);
    }
    if clues.is_empty() {
        clues = near_misses(graph);
        let is_near_miss = !clues.is_empty();
        clues.extend(rules(graph));
        clues.extend(mixed_forms(graph));
        let is_explained = !clues.is_empty();
        // Those are likelier causes than the order of the calls, so the advice on that goes.
        clues.extend(cycle(graph).into_iter().take(if is_explained { 1 } else { usize::MAX }));
        clues.extend(finished_early(graph).into_iter().filter(|_| !is_near_miss));
    }
    clues
}

/// `is_proven` says that the ranks can never go on.
pub fn all(graph: &Graph, is_proven: bool) -> Vec<String> {
    // What looks like a mistake is then only a message that never came.
    if let Some(loss) = graph.ranks.iter().find_map(|status| status.testimony()?.loss.as_ref()) {
        return vec![format!("Messages may be missing, since {loss}.")];
    }
    if graph.ranks.iter().any(|status| status.evidence().is_some_and(|it| it.deaths > 0)) {
        let dead = graph.ranks.iter().filter(|status| status.standing == Standing::Gone);
        let dead = candor_base::ranges::name_ranks(dead.map(|status| status.rank));
        return vec![format!("The job has lost {dead}. {}", words::REVOKE)];
    }
    let panic = |status: &RankStatus| {
        let (rank, words) = (status.rank, status.testimony()?.panic.as_ref()?);
        Some(format!("Earlier, a thread of rank {rank} {words}"))
    };
    let mut clues = Vec::from_iter(graph.ranks.iter().filter_map(panic).take(MOST_OF_A_KIND));
    clues.extend(of_mistakes(graph));
    if !is_proven {
        clues.extend(doubts(graph));
    } else if clues.is_empty() && graph.waits().any(|(_, wait, _)| takes_any_source(wait)) {
        clues
            .push("No rank is left that could send it: there are more receives than sends.".into());
    }
    if graph.waits().any(|(status, wait, _)| numbers_ranks_otherwise(status, wait, graph)) {
        clues.push("All ranks here are numbered as in MPI_COMM_WORLD.".into());
    }
    clues
}

/// Whether the program may have given the peer another number than the report does.
fn numbers_ranks_otherwise(status: &RankStatus, wait: &Wait, graph: &Graph) -> bool {
    let message = wait.operations.first().filter(|first| first.purpose == Purpose::Message);
    let communicator = message.and_then(|it| status.testimony()?.communicator(it.communicator));
    communicator.is_some_and(|it| it.members != [(0, graph.ranks.len() as u32 - 1)])
}

fn takes_any_source(wait: &Wait) -> bool {
    wait.operations.iter().any(|operation| operation.peer == Party::Anyone)
}

/// Threads of one rank that are in blocking collectives on one communicator.
fn racing_threads(graph: &Graph) -> Vec<String> {
    let race = |status: &RankStatus| {
        let blocking = status.waits().iter().filter(|wait| !wait.call.starts_with("MPI_Wait"));
        let mut seen = BTreeSet::new();
        let mut communicators = blocking.filter_map(|wait| collective_of(wait.operations.first()?));
        let (id, _) = communicators.find(|&(id, _)| !seen.insert(id))?;
        Some(words::racing_collectives(status.rank, &words::communicator(status.testimony()?, id)))
    };
    graph.ranks.iter().filter_map(race).take(1).collect()
}

/// Ranks that are at the same point in a communicator's collectives, but in different ones.
fn disagreement(graph: &Graph) -> Vec<String> {
    let mut versions = HashMap::<_, (&Testimony, BTreeMap<&str, Vec<u32>>)>::new();
    for status in graph.ranks {
        let Some(testimony) = status.testimony() else { continue };
        let own = testimony
            .waits
            .iter()
            .flat_map(|wait| &wait.operations)
            .map(|o| (Some(status.rank), o));
        let held = testimony.unexpected.iter().map(|message| (message.peer.rank(), message));
        for (rank, operation) in own.chain(held) {
            if let (Some(rank), Some(collective), Purpose::Collective { signature }) =
                (rank, collective_of(operation), &operation.purpose)
            {
                let (_, versions) =
                    versions.entry(collective).or_insert((testimony, BTreeMap::new()));
                versions.entry(signature).or_default().push(rank);
            }
        }
    }
    let disputes = versions.into_iter().filter(|(_, (_, versions))| versions.len() > 1);
    let Some(((id, number), (testimony, versions))) =
        disputes.min_by_key(|((id, number), _)| (*number, *id))
    else {
        return Vec::new();
    };
    let communicator = words::communicator(testimony, id);
    let side = |(signature, mut ranks): (&str, Vec<u32>)| {
        ranks.sort_unstable();
        ranks.dedup();
        format!("  {} called {signature}", words::ranks(ranks))
    };
    let headline = format!("The ranks disagree on {} on {communicator}:", numbering::name(number));
    let sides = versions.into_iter().take(MOST_OF_A_KIND).map(side);
    [headline].into_iter().chain(sides).chain([SAME_CALLS.into()]).collect()
}

/// Ranks that wait in a blocking collective while others wait for a nonblocking one beside it.
fn mixed_forms(graph: &Graph) -> Option<String> {
    let mut seen = HashMap::new();
    let mut awaited =
        graph.waits().filter_map(|(_, wait, _)| collective_of(wait.operations.first()?));
    awaited
        .any(|(id, number)| *seen.entry(id).or_insert(Series::of(number)) != Series::of(number))
        .then(|| {
            "A blocking collective never matches a nonblocking one; use one form on all ranks."
                .into()
        })
}

/// Messages that a waiting receive would take if one thing about them were different.
fn near_misses(graph: &Graph) -> Vec<String> {
    let of_wait = |(status, wait, _): (&RankStatus, &Wait, _)| {
        let testimony = status.testimony()?;
        let is_message = |operation: &&Operation| operation.purpose == Purpose::Message;
        let receives = wait.operations.iter().filter(is_message).filter(|o| !o.is_send);
        let pairs = receives
            .flat_map(|r| testimony.unexpected.iter().filter(is_message).map(move |m| (r, m)));
        let near = pairs.filter_map(|(receive, message)| {
            Some((differences(receive, message)?, receive, message))
        });
        let ([communicator, tag, source], receive, message) =
            near.min_by_key(|(differ, ..)| (differ.iter().filter(|&&it| it).count(), differ[2]))?;
        let on = |operation: &Operation| words::communicator(testimony, operation.communicator);
        let held = if communicator { format!(" on {}", on(message)) } else { String::new() };
        let wanted = [
            tag.then(|| words::tag(receive.tag)),
            source.then(|| format!("one from {}", words::party(receive.peer))),
            communicator.then(|| format!("one on another communicator, {}", on(receive))),
        ];
        let (from, tag) = (words::party(message.peer), words::tag(message.tag));
        let wanted = wanted.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        let rank = status.rank;
        Some(format!(
            "Rank {rank} holds an unreceived message from {from} with {tag}{held}; it waits for {wanted}."
        ))
    };
    let mut misses = graph.waits().filter_map(of_wait);
    let mut shown: Vec<_> = misses.by_ref().take(MOST_OF_A_KIND).collect();
    if let more @ 1.. = misses.count() {
        shown.push(format!("There {} {more} more of these.", agree(more, "is", "are")));
    }
    shown
}

/// What others must do to end the waits that are not for the program's messages or collectives.
fn rules(graph: &Graph) -> Vec<String> {
    let rule = |(status, wait, awaited): (_, &Wait, &Rc<[u32]>)| {
        let is_for = |purpose| wait.operations.first().is_some_and(|it| it.purpose == purpose);
        Some(match wait.call.as_str() {
            "MPI_Win_start" => "MPI_Win_start needs an MPI_Win_post at each of its targets.",
            "MPI_Win_wait" => "MPI_Win_wait needs an MPI_Win_complete at each of its origins.",
            "MPI_Intercomm_create" if is_for(Purpose::Internal) => {
                "The two leaders must name each other, with the same peer communicator and tag."
            }
            _ if is_for(Purpose::Partition) => {
                "MPI_Psend_init and MPI_Precv_init match only each other, by communicator, rank and \
                 tag, and both requests need MPI_Start."
            }
            _ if is_locked_out(wait, awaited) || wait.object.is_some() && wants_lock(status) => {
                "A lock is held until its MPI_Win_unlock. Take locks in one order, and hold none \
                 while waiting for a rank that needs it."
            }
            _ if wait.object.is_none() && wait.operations.is_empty() => {
                "A generalized request needs MPI_Grequest_complete, and a partitioned send needs \
                 MPI_Pready for every partition."
            }
            _ => return None,
        })
    };
    let rules: BTreeSet<_> = graph.waits().filter_map(rule).collect();
    rules.into_iter().map(String::from).collect()
}

/// Whether the communicator, the tag and the source differ, if the two are close at all.
fn differences(receive: &Operation, message: &Operation) -> Option<[bool; 3]> {
    let communicator = receive.communicator != message.communicator;
    let tag = receive.tag.is_some() && receive.tag != message.tag;
    let source = receive.peer != Party::Anyone && receive.peer != message.peer;
    let is_close = if source { !communicator && !tag } else { communicator || tag };
    is_close.then_some([communicator, tag, source])
}

fn cycle(graph: &Graph) -> Vec<String> {
    const MOST_STEPS: usize = 8;
    let Some(cycle) = graph.cycle() else { return Vec::new() };
    let first = cycle[0].0.rank;
    let steps = cycle.iter().take(MOST_STEPS).map(|(status, _)| status.rank.to_string());
    let rest = (cycle.len() > MOST_STEPS).then(|| format!("({} more)", cycle.len() - MOST_STEPS));
    let path = steps.chain(rest).chain([first.to_string()]).collect::<Vec<_>>().join(" -> ");
    let mut clues = vec![format!("The waits form a cycle: rank {path}.")];

    let operations = || cycle.iter().filter_map(|(_, wait)| wait.operations.first());
    let all =
        |test: fn(&Operation) -> bool| operations().filter(|it| test(it)).count() == cycle.len();
    if all(|operation| collective_of(operation).is_some()) {
        clues.extend(crossed_collectives(&cycle));
    } else if all(|operation| operation.purpose == Purpose::Message && operation.is_send) {
        clues.push(
            "Each sends before it receives, and a send may wait for its receive. Use MPI_Sendrecv, \
             or post the receives first with MPI_Irecv."
                .into(),
        );
    } else if all(|operation| operation.purpose == Purpose::Message && !operation.is_send) {
        let remedy = match cycle.iter().all(|(_, wait)| wait.call.starts_with("MPI_Wait")) {
            true => "Start a send for every receive before waiting.",
            false => "Use MPI_Sendrecv, or MPI_Irecv, or have one rank send first.",
        };
        clues.push(format!("Each receives before it sends. {remedy}"));
    } else if operations().any(|operation| collective_of(operation).is_some()) {
        clues.push("A collective may wait for all its ranks, so no rank may need a message that is sent after it.".into());
    }
    clues
}

fn crossed_collectives(cycle: &[(&RankStatus, &Wait)]) -> Vec<String> {
    let mut entered = Vec::new();
    for &(status, wait) in cycle.iter().take(4) {
        if let (Some(testimony), Some(operation)) = (status.testimony(), wait.operations.first()) {
            let verb = if entered.is_empty() { " entered" } else { "" };
            let communicator = words::communicator(testimony, operation.communicator);
            entered.push(format!("rank {}{verb} {communicator} first", status.rank));
        }
    }
    let call = &cycle[0].1.call;
    // These have no nonblocking form, or are waits for one that some rank has not begun.
    let is_special = ["MPI_Comm", "MPI_W", "MPI_File"].iter().any(|start| call.starts_with(start));
    let remedy = match call.strip_prefix("MPI_").filter(|_| !is_special && !call.contains("create"))
    {
        Some(name) => format!("; MPI_I{} needs none", name.to_lowercase()),
        None => String::new(),
    };
    vec![
        capitalised(&entered.join(", ")) + if cycle.len() > 4 { ", and so on." } else { "." },
        format!(
            "Blocking collectives on overlapping communicators must be called in one order{remedy}."
        ),
    ]
}

fn finished_early(graph: &Graph) -> Vec<String> {
    let finished = graph.wanted(is_finishing);
    let is_let_down = |(.., awaited): &(_, _, &Rc<[u32]>)| {
        finished.first().is_some_and(|rank| awaited.binary_search(rank).is_ok())
    };
    let Some((status, wait, awaited)) = graph.waits().find(is_let_down) else { return Vec::new() };
    let who = capitalised(&words::ranks(finished.iter().copied()));
    let reached = format!("{who} reached MPI_Finalize without");
    let waiter = status.rank;
    match wait.operations.first() {
        Some(Operation { purpose: Purpose::Collective { signature }, .. }) => {
            vec![format!("{reached} joining {signature}."), SAME_CALLS.into()]
        }
        Some(Operation { is_send: true, .. }) => {
            vec![format!("{reached} receiving what rank {waiter} sends.")]
        }
        _ if is_locked_out(wait, awaited) => {
            vec![format!("{reached} leaving the lock that rank {waiter} waits for.")]
        }
        _ => vec![format!("{reached} sending what rank {waiter} waits for.")],
    }
}

/// What stands between a stall and a proven deadlock.
fn doubts(graph: &Graph) -> Vec<String> {
    let mut doubts = Vec::new();
    let mut add = |ranks: Vec<u32>, one: &str, several: &str, rest: &str| {
        if !ranks.is_empty() {
            let verb = agree(ranks.len(), one, several);
            doubts.push(format!("{} {verb} {rest}.", capitalised(&words::ranks(ranks))));
        }
    };
    let those = |test: fn(Evidence) -> bool| {
        let ranks = graph.ranks.iter().filter(|status| status.evidence().is_some_and(test));
        ranks.map(|status| status.rank).collect()
    };
    let is_absent =
        |status: &RankStatus| status.testimony().is_none() && status.standing != Standing::Starting;
    let mut absent = graph.wanted(is_absent);
    if absent.is_empty() {
        absent = graph
            .ranks
            .iter()
            .filter(|status| is_absent(status))
            .map(|status| status.rank)
            .collect();
    }
    if !absent.is_empty() {
        add(absent, "has", "have", "not arrived");
        return doubts;
    }
    add(
        those(|said| said.free_threads > 0),
        "has",
        "have",
        "other threads, which could still call MPI; if none will, this is a deadlock",
    );
    add(
        those(|said| said.has_timer),
        "has",
        "have",
        "an armed timer or a child, whose signal could still step in; if it will not, this is a deadlock",
    );
    add(
        those(|said| said.is_open || said.hears_strangers),
        "depends",
        "depend",
        "on something outside this job, which cannot be seen from here",
    );
    add(
        those(|said| said.is_unsettled),
        "is",
        "are",
        "still connecting, or at work on a nonblocking call",
    );
    let total = |count: fn(Evidence) -> u64| {
        graph.ranks.iter().filter_map(RankStatus::evidence).map(count).map(u128::from).sum::<u128>()
    };
    if let lost @ 1.. = total(|said| said.sent).saturating_sub(total(|said| said.received))
        && doubts.is_empty()
    {
        doubts.push(format!("Packets on their way: {lost}. The network may be slow or cut."));
    }
    doubts
}
