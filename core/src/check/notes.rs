//! What ranks tell each other of their calls, in messages apart from the program's.
//!
//! A message's note is sent before it, and so has arrived when the message has. Receives can end in
//! any order, so it is not known which of several notes with one envelope and size is a message's.
//! A mistake is therefore claimed only if it is one with each of them.

use std::collections::{HashMap, VecDeque};

use candor_base::codec::{Wire, wire};
use candor_btl::Peer;
use candor_pml::{Class, Context, Lane, Pattern, Result};
use candor_watch::CommunicatorId;

use super::types::Types;
use super::windows::Access;
use super::{Checker, Use, found};
use crate::context::bootstrap_id;
use crate::diagnosis::{Origin, halves};
use crate::internal::{Line, Transfer, decode};
use crate::{Communicator, Party, Runtime, Status, Tag};

const SAME_TYPES: &str = "Both sides must use the same sequence of predefined types";

wire! {
    pub(super) struct Note {
        pub communicator: CommunicatorId,
        /// The sender's rank there.
        pub source: u32,
        pub subject: Subject,
    }
}

wire! {
    pub(super) enum Subject {
        Message { tag: i32, bytes: u64, is_ready: bool, side: Side },
        Collective { number: u64, side: Side },
        /// Of an epoch that `MPI_Win_complete` ends.
        Accesses { accesses: Vec<Access> },
    }
}

wire! {
    /// One rank's part in a transfer.
    #[derive(Clone)]
    pub(super) struct Side {
        /// In `MPI_COMM_WORLD`.
        rank: u32,
        origin: Origin,
        types: Types,
    }
}

/// With whom a rank compares its types in a collective.
#[derive(Clone, Copy)]
pub enum Partner {
    /// Each rank tells the next.
    Neighbour,
    Root(u32),
}

/// The communicator, source, tag and size.
type Envelope = (CommunicatorId, u32, i32, u64);

#[derive(Default)]
pub(super) struct Notes {
    /// Each with whether it is a ready send's.
    messages: HashMap<Envelope, VecDeque<(Side, bool)>>,
    /// How many collectives have been compared on each communicator.
    counts: HashMap<CommunicatorId, u64>,
    collectives: HashMap<(CommunicatorId, u64), Comparison>,
    pub accesses: HashMap<(CommunicatorId, u32), VecDeque<Vec<Access>>>,
    /// The two sides of a collective that differ, until a call reports them.
    mismatch: Option<[Side; 2]>,
}

#[derive(Default)]
struct Comparison {
    /// With how many notes are still to come for it.
    ours: Option<(Side, u32)>,
    theirs: Vec<Side>,
}

fn context() -> Context {
    Context::new(bootstrap_id("notes"), Lane::Creation)
}

/// Another job may run without checks, and would never take it.
pub(super) fn send(comm: &Communicator, to: Peer, subject: Subject) {
    if comm.runtime().is_sibling(to) {
        let note = Note { communicator: halves(comm.id()), source: comm.rank(), subject };
        let sent = Line::between(comm.endpoint(), to, context(), 0).send(note.encode());
        sent.into_iter().for_each(Transfer::release);
    }
}

impl Side {
    fn of(comm: &Communicator, data: &Use) -> Self {
        Self { rank: comm.runtime().me().0, origin: data.origin.clone(), types: Types::of(data) }
    }
}

impl Notes {
    /// Files those that have arrived.
    pub fn collect(&mut self, runtime: &'static Runtime) -> Result<()> {
        let (endpoint, any) =
            (runtime.endpoint(), Pattern { context: context(), source: None, tag: None });
        while let Some(status) = endpoint.probe(&any) {
            let bytes = Transfer::receive(endpoint, any, Vec::new(), status.sent)?.wait()?;
            let Note { communicator, source, subject } = decode(&bytes)?;
            match subject {
                Subject::Message { tag, bytes, is_ready, side } => {
                    let envelope = (communicator, source, tag, bytes);
                    self.messages.entry(envelope).or_default().push_back((side, is_ready));
                }
                Subject::Collective { number, side } => {
                    self.compare((communicator, number), |it| it.theirs.push(side))
                }
                Subject::Accesses { accesses } => {
                    self.accesses.entry((communicator, source)).or_default().push_back(accesses)
                }
            }
        }
        Ok(())
    }

    fn compare(&mut self, call: (CommunicatorId, u64), add: impl FnOnce(&mut Comparison)) {
        let comparison = self.collectives.entry(call).or_default();
        add(comparison);
        let Comparison { ours: Some((ours, awaited)), theirs } = comparison else { return };
        for side in theirs.drain(..) {
            *awaited = awaited.saturating_sub(1);
            // Calls that differ are reported by the collective itself.
            if side.origin.call == ours.origin.call && !side.types.agree_with(&ours.types) {
                self.mismatch.get_or_insert_with(|| [ours.clone(), side]);
            }
        }
        if *awaited == 0 {
            self.collectives.remove(&call);
        }
    }

    fn report_mismatch(&mut self) -> Result<()> {
        let Some(sides) = self.mismatch.take() else { return Ok(()) };
        let [ours, theirs] =
            sides.map(|it| format!("rank {} has {} in {}", it.rank, it.types, it.origin));
        found(
            Class::Type,
            format!("the datatypes of a collective differ: {ours}, but {theirs}. {SAME_TYPES}"),
        )
    }
}

fn envelope(comm: &Communicator, status: &Status) -> Option<Envelope> {
    let Party::Rank(source) = status.source else { return None };
    Some((halves(comm.id()), source as u32, status.tag?, (status.bytes + status.excess) as u64))
}

impl Checker {
    /// A message is about to be sent.
    pub fn announce(&self, comm: &Communicator, data: &Use, to: Party, tag: Tag, is_ready: bool) {
        if let Ok(Some(to)) = comm.destination(Lane::PointToPoint, to, tag) {
            let (tag, bytes, side) =
                (to.envelope.tag, data.buffer.len() as u64, Side::of(comm, data));
            send(comm, to.peer, Subject::Message { tag, bytes, is_ready, side });
        }
    }

    /// A receive is about to be posted, which for a ready send's message is too late.
    pub fn expect(&self, comm: &Communicator, from: Party, tag: Tag) -> Result<()> {
        let Ok(Some(pattern)) = comm.pattern(Lane::PointToPoint, from, tag) else { return Ok(()) };
        // Under the lock, no other thread can have used up that message's note.
        let notes = &mut *self.notes.lock();
        comm.endpoint().progress();
        let status = comm.endpoint().probe(&pattern).map(Status::of_probe);
        let Some(envelope) = status.and_then(|it| envelope(comm, &it)) else { return Ok(()) };
        notes.collect(comm.runtime())?;
        let all_ready = notes.messages.get(&envelope).filter(|all| all.iter().all(|it| it.1));
        let Some((Side { rank, origin, .. }, _)) = all_ready.and_then(VecDeque::back) else {
            return Ok(());
        };
        found(
            Class::Other,
            format!(
                "rank {rank} called {origin} before this receive was posted. A ready send needs its \
                 receive first; use a standard send"
            ),
        )
    }

    /// A receive has ended so.
    pub fn received(&self, comm: &Communicator, into: &Use, status: &Status) -> Result<()> {
        let Some(envelope) = envelope(comm, status) else { return Ok(()) };
        let notes = &mut *self.notes.lock();
        notes.collect(comm.runtime())?;
        let Some(candidates) = notes.messages.get_mut(&envelope) else { return Ok(()) };
        let ours = Types::of(into);
        let fitting = candidates.iter().position(|(side, _)| side.types.agree_with(&ours));
        let taken = candidates.remove(fitting.unwrap_or(0));
        if let Some((taken, was_ready)) = &taken {
            // Had this message's note been another, the one taken is still needed in its place.
            let is_alike = |it: &&mut (Side, bool)| it.0.types == taken.types && it.1 == *was_ready;
            for (side, is_ready) in candidates.iter_mut().take(64).filter(|it| !is_alike(it)) {
                *is_ready &= was_ready;
                if side.types != taken.types && side.types.agree_with(&ours) {
                    side.types = Types::default();
                }
            }
        }
        if candidates.is_empty() {
            notes.messages.remove(&envelope);
        }
        let (None, Some((Side { rank, origin, types }, _))) = (fitting, taken) else {
            return Ok(());
        };
        found(
            Class::Type,
            format!(
                "the datatypes differ: rank {rank} sent {types} in {origin}, but {} expects {ours}. \
                 {SAME_TYPES}",
                into.origin
            ),
        )
    }

    /// All ranks of an intracommunicator call this for a collective, after it has run or begun.
    /// The partner is `told` of one block, and what others tell is compared with the one `expected`.
    /// A difference is reported by the first call that knows of it.
    pub fn compare(
        &self,
        comm: &Communicator,
        [told, expected]: &[Use; 2],
        partner: Partner,
    ) -> Result<()> {
        let notes = &mut *self.notes.lock();
        let count = notes.counts.entry(halves(comm.id())).or_default();
        *count += 1;
        let (number, side, size) = (*count, Side::of(comm, expected), comm.size());
        let (to, awaited) = match partner {
            Partner::Neighbour => (Some((comm.rank() + 1) % size), 1),
            Partner::Root(root) if root == comm.rank() => (None, size - 1),
            Partner::Root(root) => (Some(root), 0),
        };
        if let Some(to) = to {
            send(
                comm,
                comm.group().peer(to),
                Subject::Collective { number, side: Side::of(comm, told) },
            );
        }
        notes.compare((halves(comm.id()), number), |it| it.ours = Some((side, awaited)));
        notes.collect(comm.runtime())?;
        notes.report_mismatch()
    }

    /// A rank's own block passes from one of its buffers to the other.
    pub fn compare_own(&self, from: &Use, into: &Use) -> Result<()> {
        let (sent, expected) = (Types::of(from), Types::of(into));
        if sent.agree_with(&expected) {
            return Ok(());
        }
        let call = &from.origin.call;
        found(
            Class::Type,
            format!(
                "the datatypes differ: {call} sends {sent}, but expects {expected}. {SAME_TYPES}"
            ),
        )
    }

    /// All notes have arrived.
    pub(crate) fn compare_the_rest(&self, runtime: &'static Runtime) -> Result<()> {
        let notes = &mut *self.notes.lock();
        notes.collect(runtime)?;
        notes.report_mismatch()
    }
}
