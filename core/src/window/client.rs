//! The origin's side of access by messages or RDMA: starts each, and knows which are unfinished.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use candor_btl::Direction;
use candor_pml::{Access, Awaited, Buffer, Class, Error, Pattern, RequestId, Result, error};
use parking_lot::Mutex;

use super::command::{Action, Command, HEADER, INLINE, Tag};
use super::control::LockKind;
use super::span::Span;
use crate::internal::Transfer;
use crate::{Communicator, Request};

/// A long update goes in pieces of about this size, since the target must buffer each.
const PIECE: usize = 1 << 20;
/// With more unfinished operations than this, each new one makes progress.
const MANY: usize = 256;
/// With more than this, a new one waits for half of them, so that a flood's memory is bounded.
const TOO_MANY: usize = 16 << 10;

/// What a deadlock report says of a wait for accesses.
pub(super) const TARGETS: &str = "the targets of its one-sided calls, or for a lock there";

/// Every rank of a window.
pub(super) const EVERYONE: RangeInclusive<u32> = 0..=u32::MAX;

pub(super) struct Client {
    comm: Arc<Communicator>,
    /// Held while an operation starts, so that its messages and its reply keep their places.
    state: Mutex<State>,
    /// Until it is set there is nothing to complete.
    is_used: AtomicBool,
    /// Held while faults are received, so that no two threads wait for one.
    collecting: Mutex<()>,
}

#[derive(Default)]
struct State {
    next_serial: u64,
    /// The target and serial of each operation whose messages have not all left or arrived.
    unfinished: BTreeSet<(u32, u64)>,
    /// Targets whose last command has no reply, so that nothing will say that it is complete.
    unconfirmed: BTreeSet<u32>,
    /// By target: how many commands it has been sent to carry out in order.
    commands: BTreeMap<u32, u64>,
    /// The targets that may not have granted a lock of `MPI_Win_lock_all` yet. Commands wait for it;
    /// RDMA would not.
    maybe_unlocked: BTreeSet<u32>,
    /// The targets at which such a lock has gone ahead of a writer.
    overtaken: BTreeSet<u32>,
    /// By target: the bytes of commands that may be held there, behind one that must wait.
    held: BTreeMap<u32, usize>,
    has_used_rdma: bool,
    /// For the next synchronisation call to report.
    failure: Option<Error>,
}

/// The messages of one operation.
struct Messages<'a> {
    comm: &'a Communicator,
    to: u32,
    /// Each with the bytes that it must receive.
    transfers: Vec<(Transfer, usize)>,
    commands: u64,
    /// The last command has one.
    has_reply: bool,
}

impl Messages<'_> {
    fn add(
        &mut self,
        mut command: Command,
        description: &[u8],
        data: &Buffer,
        reply: Option<&Buffer>,
    ) -> Result<()> {
        (command.description_len, command.data_len) = (description.len(), data.len());
        command.wants_reply = reply.is_some();
        let (mut message, is_inline) = (command.header(), command.is_inline());
        if is_inline {
            message.extend_from_slice(description);
            data.append_to(&mut message)?;
        }
        self.send_owned(Tag::Command, message)?;
        (self.commands, self.has_reply) = (self.commands + 1, reply.is_some());
        let attached = if is_inline { Ok(()) } else { self.attach(description, data) };
        if let Some(into) = reply {
            self.await_also(Some(Tag::Reply.line(self.comm, self.to).start_recv(into)), into.len());
        }
        attached
    }

    fn attach(&mut self, description: &[u8], data: &Buffer) -> Result<()> {
        if !description.is_empty() {
            self.send_owned(Tag::Attachment, description.to_vec())?;
        }
        if data.is_empty() {
            return Ok(());
        }
        match Tag::Attachment.line(self.comm, self.to).start_send(data) {
            Ok(request) => self.await_also(request, 0),
            // The target must not wait for ever for data that a GPU has failed to give.
            Err(error) => return self.send_owned(Tag::Attachment, Vec::new()).and(Err(error)),
        }
        Ok(())
    }

    fn send_owned(&mut self, tag: Tag, bytes: Vec<u8>) -> Result<()> {
        let sending = tag.line(self.comm, self.to).send(bytes)?;
        self.transfers.extend(sending.request().map(|_| (sending, 0)));
        Ok(())
    }

    fn await_also(&mut self, request: Option<RequestId>, expected: usize) {
        let transfer = || (Transfer::of(self.comm.endpoint(), request), expected);
        self.transfers.extend(request.is_some().then(transfer));
    }
}

impl Client {
    pub fn new(comm: Arc<Communicator>) -> Arc<Self> {
        let (state, is_used, collecting) = Default::default();
        Arc::new(Self { comm, state, is_used, collecting })
    }

    /// Starts an access to a target's memory. The request is complete once `data` may be reused
    /// and `reply` is filled. `block` is the target's serial for its part, or zero.
    #[inline(never)]
    pub fn access(
        self: &Arc<Self>,
        (to, block): (u32, u64),
        action: Action,
        span: &Span,
        data: &Buffer,
        reply: Option<&Buffer>,
    ) -> Result<Request> {
        let (dense, mut description) = (span.dense_start(), Vec::new());
        let offset = dense.unwrap_or(span.offset);
        if dense.is_none() {
            span.datatype.encode(&mut description);
        }
        let len = span.packed.end;
        let piece = match action {
            Action::Update(update) => update.whole_elements(PIECE.max(16 * description.len())),
            _ => len,
        };
        let by_rdma = || {
            let (direction, local) = match action {
                _ if block == 0 || !description.is_empty() => return None,
                Action::Put => (Direction::Put, data),
                Action::Get => (Direction::Get, reply?),
                _ => return None,
            };
            let access = Access { direction, window: block, offset, local: &local.slice(0..len) };
            self.comm.endpoint().start_access(self.comm.group().peer(to), access)
        };
        self.respect_budget(to, 2 * HEADER + INLINE.min(description.len() + data.len()))?;
        self.start(to, |state, messages| {
            if let Some(request) = (!state.maybe_unlocked.contains(&to)).then(by_rdma).flatten() {
                state.has_used_rdma = true;
                messages.await_also(Some(request), 0);
                return Ok(());
            }
            for start in (0..len).step_by(piece) {
                let end = len.min(start + piece);
                let data = span.share_of(data, &(start..end));
                let reply = reply.map(|reply| reply.slice(start..end));
                let command = Command { offset, packed: start..end, ..Command::bare(action) };
                messages.add(command, &description, &data, reply.as_ref())?;
            }
            Ok(())
        })
    }

    /// A target keeps the commands that come after one which must wait, for a lock or for data.
    /// Once they may fill this rank's share of its `eager_budget`, this rank waits too.
    fn respect_budget(self: &Arc<Self>, to: u32, bytes: usize) -> Result<()> {
        let share =
            self.comm.runtime().settings().eager_budget.0 as usize / self.comm.size() as usize;
        let mut state = self.state.lock();
        let is_unfinished = state.unfinished.range((to, 0)..=(to, u64::MAX)).next().is_some();
        let earlier = state.held.remove(&to).unwrap_or(0);
        if !is_unfinished && !state.maybe_unlocked.contains(&to) {
            return Ok(());
        } else if earlier <= share.max(INLINE) {
            state.held.insert(to, earlier + bytes);
            return Ok(());
        }
        drop(state);
        self.complete(to..=to)
    }

    pub fn note_overtaking(&self, target: u32) {
        self.state.lock().overtaken.insert(target);
    }

    pub fn take_overtaken(&self) -> BTreeSet<u32> {
        std::mem::take(&mut self.state.lock().overtaken)
    }

    /// Sends a command that touches no memory, and asks for a reply.
    pub fn ask(self: &Arc<Self>, to: u32, action: Action) -> Result<()> {
        let request = self.start(to, |_, messages| {
            messages.add(Command::bare(action), &[], &Buffer::EMPTY, Some(&Buffer::EMPTY))
        })?;
        request.release(self.comm.endpoint())
    }

    /// Sends a command that needs no answer.
    pub fn tell(self: &Arc<Self>, to: u32, action: Action) -> Result<()> {
        let message = Command::bare(action).header().to_vec();
        let request = self.start(to, |_, messages| messages.send_owned(Tag::Command, message))?;
        request.release(self.comm.endpoint())
    }

    fn start(
        self: &Arc<Self>,
        to: u32,
        compose: impl FnOnce(&mut State, &mut Messages) -> Result<()>,
    ) -> Result<Request> {
        let endpoint = self.comm.endpoint();
        self.comm.check_all_alive()?;
        self.is_used.store(true, Relaxed);
        let mut state = self.state.lock();
        let mut messages =
            Messages { comm: &self.comm, to, transfers: Vec::new(), commands: 0, has_reply: false };
        let mut outcome = compose(&mut state, &mut messages);
        state.note(&messages);
        if messages.transfers.is_empty() {
            return outcome.map(|()| Request::Done);
        }
        let key = (to, state.next_serial);
        state.next_serial += 1;
        state.unfinished.insert(key);
        let unfinished = state.unfinished.len();
        drop(state);

        let (this, transfers) = (Arc::clone(self), messages.transfers);
        let task = endpoint.spawn(async move {
            for (transfer, expected) in transfers {
                outcome = outcome.and(match transfer.await {
                    Ok((_, status)) if status.received < expected => Err(error!(
                        RmaRange,
                        "rank {to} has refused an access to memory that is not attached to the window"
                    )),
                    other => other.map(drop),
                });
            }
            let mut state = this.state.lock();
            state.unfinished.remove(&key);
            outcome.inspect_err(|error| _ = state.failure.get_or_insert_with(|| error.clone()))
        });
        if unfinished > TOO_MANY {
            let has_room = || (self.state.lock().unfinished.len() < TOO_MANY / 2).then_some(());
            endpoint.wait_until(Awaited::Messages(TARGETS), has_room);
        } else if unfinished > MANY {
            endpoint.progress();
        }
        Ok(Request::Task(task))
    }

    pub fn fail(&self, error: Error) {
        self.state.lock().failure.get_or_insert(error);
        self.is_used.store(true, Relaxed);
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// Asks for a lock of `MPI_Win_lock_all`, behind which later commands wait.
    pub fn overtake(self: &Arc<Self>, to: u32) -> Result<()> {
        let request = self.start(to, |state, messages| {
            state.maybe_unlocked.insert(to);
            messages.add(
                Command::bare(Action::Lock(LockKind::Overtaking)),
                &[],
                &Buffer::EMPTY,
                None,
            )
        })?;
        request.release(self.comm.endpoint())
    }

    pub fn maybe_unlocked(&self) -> BTreeSet<u32> {
        self.state.lock().maybe_unlocked.clone()
    }

    /// Starts to leave a lock. The command stays behind other commands, but could overtake RDMA.
    pub fn unlock(self: &Arc<Self>, rank: u32, kind: LockKind) -> Result<()> {
        let must_wait = self.state.lock().has_used_rdma;
        let wait = || self.complete_locally(rank..=rank, TARGETS);
        let waited = if must_wait { wait() } else { Ok(()) };
        waited.and(self.ask(rank, Action::Unlock(kind)))
    }

    /// Waits until all accesses to these targets have taken effect.
    pub fn complete(self: &Arc<Self>, ranks: RangeInclusive<u32>) -> Result<()> {
        if !self.is_used() {
            return Ok(());
        }
        let [silent, locking] = {
            let state = self.state.lock();
            [&state.unconfirmed, &state.maybe_unlocked]
                .map(|set| Vec::from_iter(set.range(ranks.clone()).copied()))
        };
        let asked = silent.into_iter().try_for_each(|rank| self.ask(rank, Action::Flush));
        asked.and(self.complete_locally(ranks, TARGETS))?;
        locking.iter().for_each(|rank| _ = self.state.lock().maybe_unlocked.remove(rank));
        Ok(())
    }

    /// Waits until the buffers of all accesses are free or filled.
    pub fn complete_at_origin(&self) -> Result<()> {
        if self.is_used() { self.complete_locally(EVERYONE, TARGETS) } else { Ok(()) }
    }

    /// If commands may be undone at this target: how many it has been sent in all. The caller has
    /// it wait for those, so they need no confirmation any more.
    pub fn leave_to_target(&self, rank: u32) -> Option<u64> {
        let mut state = self.is_used().then(|| self.state.lock())?;
        state.unconfirmed.remove(&rank).then(|| state.commands[&rank])
    }

    /// Waits for all that has been started towards these targets. `what` is for a deadlock report.
    pub fn complete_locally(&self, ranks: RangeInclusive<u32>, what: &str) -> Result<()> {
        let limit = self.state.lock().next_serial;
        let keys = (*ranks.start(), 0)..=(*ranks.end(), u64::MAX);
        self.comm.endpoint().wait_until(Awaited::Messages(what), || {
            let state = self.state.lock();
            state.unfinished.range(keys.clone()).all(|&(_, serial)| serial >= limit).then_some(())
        });
        self.collect_faults()?;
        self.take_failure()
    }

    pub fn take_failure(&self) -> Result<()> {
        self.state.lock().failure.take().map_or(Ok(()), Err)
    }

    /// They have come before the replies. A task could still be at one on another thread, when the
    /// call that must give the error returns.
    fn collect_faults(&self) -> Result<()> {
        let (from, _alone) = (Tag::Fault.line(&self.comm, 0).from, self.collecting.lock());
        while let Some(found) = self.comm.endpoint().probe(&Pattern { source: None, ..from }) {
            let sentence = Tag::Fault.line(&self.comm, found.source).receive_whole()?;
            self.fail(Error::new(Class::RmaRange, String::from_utf8_lossy(&sentence)));
        }
        Ok(())
    }
}

impl State {
    fn note(&mut self, &Messages { to, commands, has_reply, .. }: &Messages) {
        if commands == 0 {
            return;
        }
        *self.commands.entry(to).or_default() += commands;
        if has_reply {
            self.unconfirmed.remove(&to);
        } else {
            self.unconfirmed.insert(to);
        }
    }
}
