//! One-sided accesses that conflict, and assertions that are false.
//!
//! Each origin lists its accesses. A fence brings the lists to their targets, and so does the end of
//! an epoch that `MPI_Win_start` has opened. Under locks, what orders different origins cannot be
//! known, so each compares only its own.

use std::collections::{BTreeMap, HashMap};

use candor_base::wire;
use candor_pml::{Class, Result};
use candor_watch::CommunicatorId;

use super::buffers::{Hold, pieces};
use super::notes::{self, Subject};
use super::{Checker, found};
use crate::diagnosis::{Origin, halves};
use crate::window::Remote;
use crate::{Group, Party, Window};

/// For one window between two synchronisations. Further accesses are not compared.
const MOST_PIECES: usize = 1 << 16;

wire! {
    /// What an access does at its target.
    #[derive(Clone, Copy, PartialEq)]
    pub enum Effect {
        Put,
        Get,
        Accumulate,
        /// With `MPI_NO_OP`.
        AtomicGet,
    }
}

wire! {
    #[derive(Clone)]
    pub(super) struct Access {
        /// In `MPI_COMM_WORLD`.
        rank: u32,
        origin: Origin,
        effect: Effect,
        /// In bytes from the start of the target's part.
        pieces: Vec<(i64, i64)>,
    }
}

wire! {
    /// Of a fence.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub struct Assertions {
        pub no_precede: bool,
        pub no_succeed: bool,
        pub no_put: bool,
    }
}

#[derive(Default)]
pub(super) struct Windows(HashMap<CommunicatorId, Epochs>);

#[derive(Default)]
struct Epochs {
    /// By their targets.
    accesses: BTreeMap<u32, Vec<Access>>,
    pieces: usize,
    holds: BTreeMap<u32, Vec<Hold>>,
    /// The call that has promised that nobody will change this rank's part.
    no_put: Option<&'static Origin>,
    /// The ranks that `MPI_Win_start` and `MPI_Win_post` have named.
    targets: Vec<u32>,
    origins: Vec<u32>,
}

impl Windows {
    fn of(&mut self, window: &Window) -> &mut Epochs {
        self.0.entry(halves(window.communicator().id())).or_default()
    }
}

impl Epochs {
    fn take_accesses(&mut self, target: u32) -> Vec<Access> {
        let accesses = self.accesses.remove(&target).unwrap_or_default();
        self.pieces -= accesses.iter().map(|it| it.pieces.len()).sum::<usize>();
        accesses
    }
}

impl Effect {
    const ALL: [Self; 4] = [Self::Put, Self::Get, Self::Accumulate, Self::AtomicGet];

    fn conflicts_with(self, other: Self) -> bool {
        use Effect::*;
        matches!((self, other), (Put, _) | (_, Put) | (Get, Accumulate) | (Accumulate, Get))
    }

    fn writes(self) -> bool {
        matches!(self, Self::Put | Self::Accumulate)
    }
}

/// `accesses` are to one target, and nothing orders them.
fn refuse_conflicts(window: &Window, target: u32, accesses: &[Access]) -> Result<()> {
    let mut all: Vec<_> =
        accesses.iter().flat_map(|it| it.pieces.iter().map(move |&at| (at, it))).collect();
    all.sort_by_key(|&((start, _), _)| start);
    // For each effect, the piece so far that reaches furthest.
    let mut furthest = [None::<(i64, &Access)>; Effect::ALL.len()];
    for ((start, end), access) in all {
        let clashes = |&(reach, other): &(i64, &Access)| {
            reach > start && other.effect.conflicts_with(access.effect)
        };
        if let Some((reach, other)) = furthest.into_iter().flatten().find(clashes) {
            let [one, other] =
                [other, access].map(|it| format!("{} on rank {}", it.origin, it.rank));
            let (target, last) = (window.group().peer(target).0, reach.min(end) - 1);
            return found(
                Class::RmaConflict,
                format!(
                    "conflicting accesses to {window}: {one} and {other} both reach bytes {start} to \
                     {last} of rank {target}, and nothing orders them. Synchronise between them, or \
                     use accumulates for both"
                ),
            );
        }
        let slot = &mut furthest[access.effect as usize];
        *slot = slot.filter(|&(reach, _)| reach > end).or(Some((end, access)));
    }
    Ok(())
}

fn refuse_puts(promise: Option<&Origin>, accesses: &[Access]) -> Result<()> {
    let (Some(promise), Some(Access { origin, rank, .. })) =
        (promise, accesses.iter().find(|it| it.effect.writes()))
    else {
        return Ok(());
    };
    let sentence = format!(
        "{promise} asserted MPI_MODE_NOPUT, but rank {rank} then called {origin} on this rank"
    );
    found(Class::Assert, sentence)
}

fn ranks_in(window: &Window, group: &Group) -> Vec<u32> {
    group.iter().filter_map(|peer| window.group().rank_of(peer)).collect()
}

impl Checker {
    /// An access has begun. A synchronisation ends the `holds` on its buffers, unless its request does.
    pub fn accessed(
        &self,
        window: &Window,
        (at, effect): (&Remote, Option<Effect>),
        origin: &'static Origin,
        holds: Vec<Hold>,
    ) {
        let Party::Rank(target) = at.rank else { return };
        let (target, mut windows) = (target as u32, self.windows.lock());
        let epochs = windows.of(window);
        epochs.holds.entry(target).or_default().extend(holds);
        if let Some(effect) = effect.filter(|_| epochs.pieces < MOST_PIECES) {
            let base = at.displacement.wrapping_mul(window.unit_of(target) as i64);
            let place = |offset: isize| base.wrapping_add(offset as i64);
            let offsets = pieces(at.datatype, at.count * at.datatype.size());
            let pieces: Vec<_> =
                offsets.iter().map(|it| (place(it.start), place(it.end))).collect();
            if !pieces.is_empty() {
                epochs.pieces += pieces.len();
                let (rank, origin) = (window.communicator().runtime().me().0, origin.clone());
                epochs.accesses.entry(target).or_default().push(Access {
                    rank,
                    origin,
                    effect,
                    pieces,
                });
            }
        }
    }

    /// The accesses to one target or all are about to end at this origin, or at the targets too.
    pub fn flushing(&self, window: &Window, target: Option<u32>, at_targets: bool) -> Result<()> {
        let mut windows = self.windows.lock();
        let epochs = windows.of(window);
        let mut outcome = self.release_buffers(epochs, target);
        let range = target.map_or(0..=u32::MAX, |target| target..=target);
        for target in epochs.accesses.range(range).map(|(&it, _)| it).collect::<Vec<_>>() {
            let mut accesses = epochs.take_accesses(target);
            outcome = outcome.and_then(|()| refuse_conflicts(window, target, &accesses));
            // A few are compared again with those that follow. One that has its data is over.
            accesses.retain(|it| !at_targets && it.effect == Effect::Put && it.pieces.len() == 1);
            accesses.truncate(16);
            epochs.pieces += accesses.len();
            epochs.accesses.extend((!accesses.is_empty()).then_some((target, accesses)));
        }
        outcome
    }

    fn release_buffers(&self, epochs: &mut Epochs, target: Option<u32>) -> Result<()> {
        let holds: Vec<_> = match target {
            Some(target) => epochs.holds.remove(&target).unwrap_or_default(),
            None => std::mem::take(&mut epochs.holds).into_values().flatten().collect(),
        };
        let mut holds = holds.into_iter();
        let outcome = holds.try_for_each(|hold| self.release(hold));
        holds.for_each(|hold| self.forget(hold));
        outcome
    }

    /// Checks around `fence`, which all ranks run whatever is found.
    pub fn fence(
        &self,
        window: &Window,
        (asserted, origin): (Assertions, &'static Origin),
        fence: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let comm = window.communicator();
        let (released, promise, lists) = {
            let mut windows = self.windows.lock();
            let epochs = windows.of(window);
            let lists: Vec<_> = (0..comm.size()).map(|it| epochs.take_accesses(it)).collect();
            let promise = std::mem::replace(&mut epochs.no_put, asserted.no_put.then_some(origin));
            (self.release_buffers(epochs, None), promise, lists)
        };
        fence()?;
        if !comm.group().iter().all(|peer| comm.runtime().is_sibling(peer)) {
            return released;
        }
        let own = lists.iter().flatten().next().map(|access| access.origin.clone());
        // Rank 0's assertions stand for all.
        let first = (comm.rank() == 0).then(|| (asserted, origin.clone()));
        let lists: Vec<_> = lists.into_iter().map(|list| vec![(first.clone(), list)]).collect();
        let (firsts, incoming): (Vec<_>, Vec<_>) = comm.alltoall_lists(&lists)?.into_iter().unzip();
        released?;
        if let Some(access) = own.filter(|_| asserted.no_precede) {
            return found(
                Class::Assert,
                format!("it asserts MPI_MODE_NOPRECEDE, but completes {access}"),
            );
        }
        if let Some((theirs, their_origin)) = firsts.into_iter().flatten().next()
            && (theirs.no_precede, theirs.no_succeed) != (asserted.no_precede, asserted.no_succeed)
        {
            let mode =
                if theirs.no_precede == asserted.no_precede { "NOSUCCEED" } else { "NOPRECEDE" };
            let rank = comm.group().peer(0).0;
            let sentence = format!(
                "all ranks or none must assert MPI_MODE_{mode}, but this call differs from \
                 {their_origin} on rank {rank}"
            );
            return found(Class::Assert, sentence);
        }
        let incoming = incoming.concat();
        refuse_puts(promise, &incoming)
            .and_then(|()| refuse_conflicts(window, comm.rank(), &incoming))
    }

    pub fn started(&self, window: &Window, targets: &Group) {
        self.windows.lock().of(window).targets = ranks_in(window, targets);
    }

    pub fn posted(&self, window: &Window, origins: &Group, no_put: Option<&'static Origin>) {
        let mut windows = self.windows.lock();
        let epochs = windows.of(window);
        (epochs.origins, epochs.no_put) = (ranks_in(window, origins), no_put);
    }

    /// `MPI_Win_complete` is about to tell the targets.
    pub fn completing(&self, window: &Window) -> Result<()> {
        let mut windows = self.windows.lock();
        let epochs = windows.of(window);
        for target in std::mem::take(&mut epochs.targets) {
            let subject = Subject::Accesses { accesses: epochs.take_accesses(target) };
            notes::send(window.communicator(), window.group().peer(target), subject);
        }
        self.release_buffers(epochs, None)
    }

    /// All origins that `MPI_Win_post` has named are done.
    pub fn exposed(&self, window: &Window) -> Result<()> {
        let comm = window.communicator();
        let (origins, promise) = {
            let mut windows = self.windows.lock();
            let epochs = windows.of(window);
            (std::mem::take(&mut epochs.origins), epochs.no_put.take())
        };
        let notes = &mut *self.notes.lock();
        notes.collect(comm.runtime())?;
        let list = |origin| notes.accesses.get_mut(&(halves(comm.id()), origin))?.pop_front();
        let incoming: Vec<_> = origins.into_iter().filter_map(list).flatten().collect();
        refuse_puts(promise, &incoming)
            .and_then(|()| refuse_conflicts(window, comm.rank(), &incoming))
    }

    pub fn freeing(&self, window: &Window) {
        let epochs = self.windows.lock().0.remove(&halves(window.communicator().id()));
        let holds = epochs.into_iter().flat_map(|epochs| epochs.holds.into_values().flatten());
        holds.for_each(|hold| self.forget(hold));
    }
}
