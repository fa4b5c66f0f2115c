//! What a verdict rests on. Nothing here reads a list that was made for a report.

#![expect(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use candor_base::ranges::runs;
use candor_base::sys::{descendants, signals};
use candor_btl::Peer;
use candor_pml::{Awaited, Class, Inspection, Lane, Operation, Traffic};
use candor_watch::threads::Thread;
use candor_watch::{Evidence, OwnThread, Tie};

use crate::Runtime;

/// All of it that does not concern the waiting threads.
pub fn of(runtime: &Runtime, inspection: &Inspection) -> Evidence {
    let mut lost = inspection.lost.iter().filter(|&&(peer, _)| runtime.is_sibling(peer));
    let dead = dead_peers(inspection);
    let counts = |it: &&Traffic| runtime.is_sibling(it.peer) && !dead.contains(&it.peer);
    let traffic = || inspection.traffic.iter().filter(counts);
    Evidence {
        events: inspection.events,
        sent: traffic().map(|traffic| traffic.sent).sum(),
        received: traffic().map(|traffic| traffic.received).sum(),
        has_loss: lost.any(|(peer, _)| !dead.contains(peer)),
        deaths: dead.iter().filter(|&&peer| runtime.is_sibling(peer)).count() as u32,
        is_unsettled: inspection.connecting || inspection.busy || runtime.is_burying(),
        hears_strangers: runtime.strangers().next().is_some() && could_hear_from_strangers(runtime),
        is_closing: runtime.notes().is_closing.load(Relaxed),
        ..Evidence::default()
    }
}

fn dead_peers(inspection: &Inspection) -> HashSet<Peer> {
    let dead = inspection.lost.iter().filter(|(_, why)| why.class() == Class::ProcFailed);
    dead.map(|&(peer, _)| peer).collect()
}

pub fn ties(runtime: &Runtime, inspection: &Inspection) -> Vec<Tie> {
    let dead = dead_peers(inspection);
    let traffic = inspection.traffic.iter().filter(|it| !runtime.is_sibling(it.peer));
    let traffic: HashMap<_, _> = traffic.map(|it| (it.peer, it)).collect();
    // A process may call before this one has been introduced to it.
    let mut strangers: BTreeSet<_> = runtime.strangers().chain(traffic.keys().copied()).collect();
    strangers.retain(|peer| !dead.contains(peer));
    let mut jobs = BTreeMap::<_, BTreeMap<_, _>>::new();
    runtime.endpoint().inspect_network(|network| {
        for peer in strangers {
            let id = network.id_of(peer);
            jobs.entry(id.job).or_default().insert(id.rank, peer);
        }
        let tie = |(job, peers): (u64, BTreeMap<u32, Peer>)| {
            let traffic = || peers.values().filter_map(|peer| traffic.get(peer));
            Tie {
                job,
                living: runs(peers.keys().copied()).into_iter().map(|it| it.into_inner()).collect(),
                sent: traffic().map(|it| it.sent).sum(),
                received: traffic().map(|it| it.received).sum(),
                is_connected: peers.values().any(|&peer| network.is_connected(peer)),
            }
        };
        jobs.into_iter().map(tie).collect()
    })
}

fn could_hear_from_strangers(runtime: &Runtime) -> bool {
    let live = runtime.communicators();
    let mut members = live.iter().flat_map(|it| it.group().iter().chain(it.targets().iter()));
    let ids: HashSet<_> = live.iter().map(|it| it.id()).collect();
    // Who was in a communicator that has been freed is no longer known.
    let may_be_with_stranger = |operation: &Operation| match operation.peer {
        _ if operation.done => false,
        Some(peer) => !runtime.is_sibling(peer),
        None => !ids.contains(&operation.context.id()),
    };
    members.any(|peer| !runtime.is_sibling(peer))
        || runtime.endpoint().find_operation(may_be_with_stranger).is_some()
}

/// A rank without which this thread's call cannot return, if the job cannot end before it has.
pub fn needed_rank(runtime: &Runtime, awaited: &Awaited, inspection: &Inspection) -> Option<u32> {
    let (peer, context) = inspection.needed?;
    let is_binding = match context.lane() {
        Lane::Collective => true,
        // Another thread can cancel a request. And programs do finalize while a listener of theirs
        // is still blocked, which the established libraries bear.
        Lane::PointToPoint => {
            nix::unistd::gettid() == nix::unistd::getpid()
                && matches!(awaited, Awaited::Request(_) | Awaited::Probe(_))
                && runtime.current_call().is_some_and(|call| !call.starts_with("MPI_Wait"))
        }
        _ => false,
    };
    // A rank can come back with a session, and help to make a new communicator.
    let exists = || runtime.communicators().iter().any(|it| it.id() == context.id());
    let is_closing_too = runtime.finalize_ids().contains(&context.id());
    (is_binding && !is_closing_too && runtime.is_sibling(peer) && exists()).then_some(peer.0)
}

/// [`Evidence::free_threads`] and [`Evidence::parked`]. What cannot be found out counts as free.
pub fn other_threads(is_waiting: impl Fn(libc::pid_t) -> bool) -> (u32, (u32, u64)) {
    let Some(threads) = Thread::all_of("self") else { return (1, (0, 0)) };
    // The waker starts no operation, but may be about to wake a thread that does.
    let can_step_in =
        |thread: &&Thread| !OwnThread::is_one(thread) || thread.name() == OwnThread::Waker.name();
    let (mut free, mut parked, mut sum) = (0, 0, 0u64);
    for thread in threads.iter().filter(|it| !is_waiting(it.id as _)).filter(can_step_in) {
        // In this order, a thread that has run and is parked again has been counted for it. Its id
        // tells it from one that has taken its place.
        match thread.is_parked().then(|| thread.switches()).flatten() {
            Some(switches) => {
                parked += 1;
                sum = sum.wrapping_add(switches).wrapping_add(u64::from(thread.id) << 40);
            }
            None => free += 1,
        }
    }
    (free, (parked, sum))
}

/// Whether a handler may yet run although the process does nothing.
pub fn expects_signal() -> bool {
    let from_children = [libc::SIGCHLD, libc::SIGUSR1, libc::SIGUSR2];
    has_armed_timer()
        || from_children.into_iter().any(signals::has_handler)
            && !descendants::children(std::process::id() as _).is_empty()
}

/// Timers on CPU time, which profilers use, stand all but still while the process waits.
fn has_armed_timer() -> bool {
    // SAFETY: zeros are a valid `itimerval`, which the call fills. `alarm` sets this timer too.
    let left = unsafe {
        let mut timer: libc::itimerval = std::mem::zeroed();
        libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL, &mut timer);
        timer.it_value
    };
    left.tv_sec != 0 || left.tv_usec != 0 || wall_clock_timers().into_iter().any(is_armed)
}

/// The kernel's ids for the timers of `timer_create` that notify somebody.
fn wall_clock_timers() -> Vec<i32> {
    /// The kernel counts a process's timers from zero.
    const LIKELY_IDS: std::ops::Range<i32> = 0..1024;
    // Only kernels with CONFIG_CHECKPOINT_RESTORE have the list.
    let Ok(list) = fs::read_to_string("/proc/self/timers") else { return LIKELY_IDS.collect() };
    // The kernel gives the clocks of CPU time negative numbers.
    let counts = |timer: &&str| !timer.contains("ClockID: -") && !timer.contains("notify: none");
    let timers = list.strip_prefix("ID: ").unwrap_or_default().split("\nID: ").filter(counts);
    timers.filter_map(|timer| timer.lines().next()?.parse().ok()).collect()
}

fn is_armed(timer: i32) -> bool {
    // SAFETY: zeros are a valid `itimerspec`, which the call fills if there is such a timer.
    let left = unsafe {
        let mut setting: libc::itimerspec = std::mem::zeroed();
        libc::syscall(libc::SYS_timer_gettime, timer, &mut setting);
        setting.it_value
    };
    left.tv_sec != 0 || left.tv_nsec != 0
}
