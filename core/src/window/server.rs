//! The target's side of access by messages: a task that carries out commands.
//!
//! Most are done at once. One that must wait, for a lock or for data, gets a task of its own, and
//! only that origin's later commands queue behind it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Waker};

use candor_pml::{Awaited, Buffer, Error, Pattern, RequestId, Result};
use parking_lot::{Mutex, RwLock};

use super::client::Client;
use super::command::{Action, Command, HEADER, INLINE, Tag};
use super::control::{LockKind, Ticket};
use super::memory::{Mapping, Part};
use super::regions::Attached;
use crate::Communicator;
use crate::internal::Transfer;

/// What is left of a command that could not be done at once.
type Rest = Option<Pin<Box<dyn Future<Output = Result<()>> + Send>>>;

pub(super) struct Server {
    comm: Arc<Communicator>,
    pub client: Arc<Client>,
    pub part: Part,
    /// Of a dynamic window. Origins check the bounds of the other flavours themselves.
    pub attached: Option<RwLock<Attached>>,
    origins: Mutex<Origins>,
    lock_waiters: Mutex<Vec<(Ticket, Waker)>>,
    listening: Mutex<Listening>,
    _mapping: Option<Mapping>,
}

#[derive(Default)]
struct Origins {
    /// For each with a command under way, those that came after it.
    backlogs: HashMap<u32, VecDeque<Vec<u8>>>,
    /// How many of each one's commands are over.
    done: BTreeMap<u32, u64>,
}

#[derive(Default)]
struct Listening {
    task: Option<RequestId>,
    receive: Option<RequestId>,
    is_stopping: bool,
}

impl Server {
    pub fn new(
        comm: &Arc<Communicator>,
        mapping: Option<Mapping>,
        part: Part,
        is_dynamic: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            comm: Arc::clone(comm),
            client: Client::new(Arc::clone(comm)),
            part,
            attached: is_dynamic.then(RwLock::default),
            origins: Mutex::default(),
            lock_waiters: Mutex::default(),
            listening: Mutex::default(),
            _mapping: mapping,
        })
    }

    pub fn start(self: &Arc<Self>) {
        let task = self.comm.endpoint().spawn(Arc::clone(self).listen());
        self.listening.lock().task = Some(task);
    }

    /// No origin has anything left to ask.
    pub fn stop(&self) -> Result<()> {
        let endpoint = self.comm.endpoint();
        let task = {
            let mut listening = self.listening.lock();
            listening.is_stopping = true;
            listening.receive.into_iter().for_each(|receive| endpoint.cancel(receive));
            listening.task.take()
        };
        let listened = task.map_or(Ok(()), |task| endpoint.wait(task).map(drop));
        // After a death, a command may still be at the window's memory.
        self.lock_waiters.lock().drain(..).for_each(|(_, waker)| waker.wake());
        let is_idle = || self.origins.lock().backlogs.is_empty().then_some(());
        endpoint.wait_until(Awaited::Messages("the last accesses to the window"), is_idle);
        listened.or_else(Error::unless_from_loss)
    }

    /// `None` until so many of an origin's commands are over, or a death has banned them.
    pub fn outcome(&self, origin: u32, count: u64) -> Option<Result<()>> {
        let is_over = self.origins.lock().done.get(&origin).unwrap_or(&0) >= &count;
        if is_over { Some(Ok(())) } else { self.comm.check_all_alive().err().map(Err) }
    }

    /// Waits for that outcome. The commands have all left their origin.
    pub fn await_commands(&self, origin: u32, count: u64) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let what = Awaited::Messages("the accesses of an origin that has called MPI_Win_complete");
        let outcome = self.comm.endpoint().wait_until(what, || self.outcome(origin, count));
        outcome.and(self.client.take_failure())
    }

    async fn listen(self: Arc<Self>) -> Result<()> {
        let from = Pattern { source: None, ..Tag::Command.line(&self.comm, 0).from };
        let mut room = Vec::new();
        loop {
            // Under the lock, so that `stop` never cancels a request that has been freed.
            let mut receive = {
                let mut listening = self.listening.lock();
                if listening.is_stopping {
                    return Ok(());
                }
                let receive = Transfer::receive(self.comm.endpoint(), from, room, HEADER + INLINE)?;
                listening.receive = receive.request();
                receive
            };
            let arrival = poll_fn(|context| {
                let mut listening = self.listening.lock();
                let poll = Pin::new(&mut receive).poll(context);
                listening.receive = receive.request();
                poll
            });
            let (message, status) = arrival.await?;
            if !status.cancelled
                && let Err(error) = self.dispatch(status.source, &message)
            {
                self.client.fail(error);
            }
            room = message;
        }
    }

    fn dispatch(self: &Arc<Self>, origin: u32, message: &[u8]) -> Result<()> {
        let (command, inline) = Command::read(message)?;
        if matches!(command.action, Action::LockLeft | Action::Overtook) {
            // These come from the sender's other roles, and are no part of its order.
            return self.execute(origin, command, inline).map(drop);
        } else if let Some(backlog) = self.origins.lock().backlogs.get_mut(&origin) {
            backlog.push_back(message.to_vec());
            return Ok(());
        }
        match self.execute(origin, command, inline) {
            Ok(rest @ Some(_)) => {
                self.origins.lock().backlogs.insert(origin, VecDeque::new());
                let endpoint = self.comm.endpoint();
                endpoint.release(endpoint.spawn(Arc::clone(self).work_off(origin, rest)));
            }
            outcome => self.conclude(origin, outcome.map(drop)),
        }
        Ok(())
    }

    /// The failure is on record before the command counts as over.
    fn conclude(&self, origin: u32, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| self.client.fail(error));
        *self.origins.lock().done.entry(origin).or_default() += 1;
    }

    async fn work_off(self: Arc<Self>, origin: u32, first: Rest) -> Result<()> {
        let mut next = Ok(first);
        loop {
            self.conclude(origin, async { finish(next?).await }.await);
            let Some(message) = self.next_in_backlog(origin) else { return Ok(()) };
            next =
                Command::read(&message).and_then(|(it, inline)| self.execute(origin, it, inline));
        }
    }

    fn next_in_backlog(&self, origin: u32) -> Option<Vec<u8>> {
        let mut origins = self.origins.lock();
        let Entry::Occupied(mut backlog) = origins.backlogs.entry(origin) else { return None };
        backlog.get_mut().pop_front().or_else(|| backlog.remove().pop_front())
    }

    fn execute(self: &Arc<Self>, origin: u32, command: Command, inline: &[u8]) -> Result<Rest> {
        match command.action {
            Action::Lock(kind) => return self.lock(origin, kind, command.wants_reply),
            Action::Unlock(kind) if self.part.control.lock.leave(kind) => self.wake_lock_waiters(),
            Action::Unlock(_) | Action::Flush => {}
            Action::LockLeft => self.wake_lock_waiters(),
            Action::Overtook => self.client.note_overtaking(origin),
            _ if command.is_inline() => {
                let (description, data) = inline.split_at(command.description_len);
                let target = self.locate(origin, &command, description)?;
                return self.access(origin, &command, target, data);
            }
            _ => {
                return Ok(Some(Box::pin(
                    Arc::clone(self).access_with_attachments(origin, command),
                )));
            }
        }
        self.reply(origin, command.wants_reply, Vec::new())
    }

    /// The memory that a command names. If there is none, the origin is told.
    fn locate(&self, origin: u32, command: &Command, description: &[u8]) -> Result<Option<Buffer>> {
        let datatype = command.datatype(description)?;
        let span = command.span(&datatype);
        let checked =
            self.attached.as_ref().map(|it| it.read().regions.check(&span, self.comm.rank()));
        // SAFETY: the span has been checked, here or by the origin.
        match checked.unwrap_or(Ok(())).and_then(|()| unsafe { span.buffer(self.part) }) {
            Ok(target) => Ok(Some(target)),
            Err(fault) => self.report(origin, &fault).map(|()| None),
        }
    }

    fn report(&self, origin: u32, fault: &Error) -> Result<()> {
        let sending = Tag::Fault.line(&self.comm, origin).send(fault.sentence().into())?;
        let endpoint = self.comm.endpoint();
        rest_of(sending).into_iter().for_each(|rest| endpoint.release(endpoint.spawn_boxed(rest)));
        Ok(())
    }

    fn access(
        self: &Arc<Self>,
        origin: u32,
        command: &Command,
        target: Option<Buffer>,
        data: &[u8],
    ) -> Result<Rest> {
        let Some(target) = target else {
            return self.reply(origin, command.wants_reply, Vec::new());
        };
        let Some(gpu) = target.device() else {
            let accessed = self.access_at(origin, command, &target, data);
            return accessed.or_else(|fault| self.refuse(origin, command, fault));
        };
        let (this, command, data) = (Arc::clone(self), command.clone(), data.to_vec());
        Ok(Some(Box::pin(async move {
            let access = pin!(async { this.access_at(origin, &command, &target, &data) });
            let accessed = this.comm.endpoint().after_default_stream(gpu, access).await;
            finish(accessed.or_else(|fault| this.refuse(origin, &command, fault))?).await
        })))
    }

    /// The origin must not wait for ever because this rank's GPU has failed.
    fn refuse(&self, origin: u32, command: &Command, fault: Error) -> Result<Rest> {
        self.report(origin, &fault)?;
        self.reply(origin, command.wants_reply, Vec::new()).and(Err(fault))
    }

    fn access_at(
        &self,
        origin: u32,
        command: &Command,
        target: &Buffer,
        data: &[u8],
    ) -> Result<Rest> {
        if let Action::Get = command.action {
            let sending = Tag::Reply.line(&self.comm, origin).start_send(target)?;
            return Ok(rest_of(Transfer::of(self.comm.endpoint(), sending)));
        }
        let old = command.change(&self.part.control.guard, target, data)?;
        self.reply(origin, command.wants_reply, old)
    }

    async fn access_with_attachments(self: Arc<Self>, origin: u32, command: Command) -> Result<()> {
        let description = self.attachment(origin, command.description_len).await?;
        let target = self.locate(origin, &command, &description)?;
        if let (Action::Put, Some(target)) = (command.action, &target) {
            let receive = Tag::Attachment.line(&self.comm, origin).start_recv(target);
            return self.comm.endpoint().finished(receive).await.map(drop);
        }
        let data = self.attachment(origin, command.data_len).await?;
        finish(self.access(origin, &command, target, &data)?).await
    }

    async fn attachment(&self, origin: u32, len: usize) -> Result<Vec<u8>> {
        if len == 0 {
            return Ok(Vec::new());
        }
        Ok(Tag::Attachment.line(&self.comm, origin).receive(Vec::new(), len)?.await?.0)
    }

    fn reply(&self, origin: u32, is_wanted: bool, data: Vec<u8>) -> Result<Rest> {
        if is_wanted {
            Tag::Reply.line(&self.comm, origin).send(data).map(rest_of)
        } else {
            Ok(None)
        }
    }

    fn lock(self: &Arc<Self>, origin: u32, kind: LockKind, wants_reply: bool) -> Result<Rest> {
        let (this, lock) = (Arc::clone(self), &self.part.control.lock);
        let ticket = lock.enter(kind);
        if kind == LockKind::Overtaking && lock.has_writers() {
            self.client.tell(origin, Action::Overtook)?;
        }
        if lock.take(ticket) {
            return self.reply(origin, wants_reply, Vec::new());
        }
        Ok(Some(Box::pin(async move {
            lock.proxies.fetch_add(1, SeqCst);
            let admitted = poll_fn(|context| {
                let mut waiters = this.lock_waiters.lock();
                if lock.take(ticket) {
                    return Poll::Ready(Ok(()));
                }
                this.comm.check_all_alive()?;
                waiters.push((ticket, context.waker().clone()));
                Poll::Pending
            });
            let admitted: Result<()> = admitted.await;
            lock.proxies.fetch_sub(1, SeqCst);
            admitted?;
            finish(this.reply(origin, wants_reply, Vec::new())?).await
        })))
    }

    pub fn wake_lock_waiters(&self) {
        let is_due = |(ticket, _): &mut (Ticket, Waker)| self.part.control.lock.admits(*ticket);
        self.lock_waiters.lock().extract_if(.., is_due).for_each(|(_, waker)| waker.wake());
    }
}

fn rest_of(sending: Transfer) -> Rest {
    sending.request()?;
    Some(Box::pin(async { sending.await.map(drop) }))
}

async fn finish(rest: Rest) -> Result<()> {
    match rest {
        Some(rest) => rest.await,
        None => Ok(()),
    }
}
