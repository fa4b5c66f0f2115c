//! An engine as its users see it: shared between threads, and able to wait.

mod background;
mod device;
mod inspect;
mod lock;
mod memory;
mod polling;
mod recovery;
mod task;
mod wait;
mod woken;
mod yielding;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use candor_btl::{Network, Peer};

use crate::engine::{Access, Engine, Shortcut};
use crate::matching::Message;
use crate::message::{Context, Envelope, Incoming, Outgoing, Pattern, Room, Signature, Status};
use crate::request::{Request, RequestId, Role};
use crate::{Buffer, Error, Result, error};
pub use background::Zeal;
pub use inspect::{Direction, Inspection, Observer, Operation, Traffic, Unexpected};
use lock::Lock;
use polling::Polling;
use task::Tasks;
pub use wait::{Awaited, WaitRecorder};
use wait::{Sleepers, Spin, Waiters};
use woken::Woken;
use yielding::Yielding;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Ranks outnumber cores, so that spinning would only keep the awaited rank from running.
    pub crowded: bool,
    /// Unexpected messages may take this much memory before senders must keep their data.
    pub eager_budget: usize,
    /// A simulation's time, which passes only in its transport. Waits then neither spin nor yield.
    pub virtual_clock: Option<fn() -> Instant>,
}

impl Default for Config {
    fn default() -> Self {
        Self { crowded: false, eager_budget: 256 << 20, virtual_clock: None }
    }
}

/// One process's end of all its messages. Whichever thread waits drives everyone's operations.
pub struct Endpoint {
    inner: Lock<Inner>,
    has_concurrent_callers: AtomicBool,
    /// A hint for the progress thread: another thread is in a wait, and awake.
    has_driver: AtomicBool,
    /// The tasks that may call the program's code.
    callbacks: AtomicUsize,
    crowded: AtomicBool,
    virtual_clock: Option<fn() -> Instant>,
    yielding: Yielding,
    polling: Polling,
    woken: Arc<Woken>,
    waiters: Arc<Waiters>,
    observer: OnceLock<Box<dyn Observer>>,
    wait_recorder: OnceLock<WaitRecorder>,
    service: OnceLock<memory::Service>,
    summons: OnceLock<device::Summons>,
}

struct Inner {
    engine: Engine,
    tasks: Tasks,
    words: memory::Words,
    sleepers: Sleepers,
    /// The progress thread has work in hand that no queue shows.
    runs_tasks_in_background: bool,
}

impl Inner {
    #[inline(always)]
    fn progress(&mut self) -> bool {
        self.engine.progress() | self.words.poll(&mut self.engine.state.requests)
    }
}

/// A message that a matched probe took out of reach of other receives.
#[derive(Debug)]
pub struct Claimed(Message);

impl Endpoint {
    /// # Safety
    /// Until [`set_threaded`](Self::set_threaded), only one thread at a time may use it.
    pub unsafe fn new(network: Network, config: Config) -> Self {
        let waiters = Arc::<Waiters>::default();
        let inner = Inner {
            engine: Engine::new(network, config.eager_budget),
            tasks: Tasks::default(),
            words: Default::default(),
            sleepers: Sleepers::new(waiters.clone()),
            runs_tasks_in_background: false,
        };
        Self {
            // SAFETY: the caller rules out other threads, and no guard is held across a callback.
            inner: unsafe { Lock::new(inner) },
            has_concurrent_callers: AtomicBool::new(false),
            has_driver: AtomicBool::new(false),
            callbacks: AtomicUsize::new(0),
            crowded: AtomicBool::new(config.crowded || config.virtual_clock.is_some()),
            virtual_clock: config.virtual_clock,
            yielding: Yielding::default(),
            polling: Polling::default(),
            woken: Arc::default(),
            waiters,
            observer: OnceLock::new(),
            wait_recorder: OnceLock::new(),
            service: OnceLock::new(),
            summons: OnceLock::new(),
        }
    }

    /// From now on any number of threads may call at once.
    pub fn set_threaded(&self) {
        self.inner.engage();
        self.has_concurrent_callers.store(true, Relaxed);
        self.inner.lock().engine.state.is_threaded = true;
    }

    /// Whether another thread may be using it: one of the program's, or the progress thread.
    #[inline]
    pub fn is_threaded(&self) -> bool {
        self.inner.is_engaged()
    }

    /// Whether [`set_threaded`](Self::set_threaded) was called.
    pub fn has_concurrent_callers(&self) -> bool {
        self.has_concurrent_callers.load(Relaxed)
    }

    /// Lends the engine's lock to other state that every call touches, since threads that take turns
    /// at one lock would keep snatching a second from each other. The holder must not call the
    /// endpoint.
    #[inline(always)]
    pub fn exclude_other_threads(&self) -> impl Sized + '_ {
        self.inner.lock()
    }

    /// `action` must not call the endpoint.
    pub fn with_network<R>(&self, action: impl FnOnce(&mut Network) -> R) -> R {
        let engine = &mut self.inner.lock().engine;
        engine.state.changes += 1;
        action(&mut engine.network)
    }

    #[inline(always)]
    pub fn send(&self, outgoing: Outgoing) -> Result<()> {
        let started = self.inner.lock().engine.start_send(&outgoing);
        match started? {
            None => Ok(()),
            Some(send) => self.finish_send(send),
        }
    }

    #[inline(never)]
    fn finish_send(&self, send: RequestId) -> Result<()> {
        self.wait(send).map(drop)
    }

    /// Returns no request if the send is already complete.
    #[inline(always)]
    pub fn start_send(&self, outgoing: Outgoing) -> Result<Option<RequestId>> {
        let started = self.inner.lock().engine.start_send(&outgoing);
        if matches!(started, Ok(Some(_))) && outgoing.data.is_on_device() {
            self.summon();
        }
        started
    }

    /// Starts a put or a get by the transport's adapter. `None` means that messages must do it.
    pub fn start_access(&self, peer: Peer, access: Access) -> Option<RequestId> {
        self.inner.lock().engine.start_access(peer, access)
    }

    #[inline(always)]
    pub fn recv(&self, incoming: Incoming) -> Result<Status> {
        if let Some((_, from)) = incoming.pattern.source {
            let mut spin = Spin::default();
            loop {
                let shortcut = self.inner.lock().engine.receive_next(from, &incoming);
                match shortcut {
                    Shortcut::Received(status) => return Ok(status),
                    Shortcut::NotYet if self.relax(&mut spin) => {}
                    Shortcut::NotYet | Shortcut::Closed => break,
                }
            }
        }
        self.post_and_wait(&{ incoming })
    }

    #[inline(never)]
    fn post_and_wait(&self, incoming: &Incoming) -> Result<Status> {
        self.wait(self.start_recv(*incoming))
    }

    #[inline(always)]
    pub fn start_recv(&self, incoming: Incoming) -> RequestId {
        self.inner.lock().engine.start_receive(&incoming, false)
    }

    /// Posts a receive that asks `room` for its buffer, once the message's size is known.
    pub fn start_recv_sized(
        &self,
        pattern: Pattern,
        signature: Signature,
        room: &'static dyn Room,
    ) -> RequestId {
        let engine = &mut self.inner.lock().engine;
        let size = engine
            .state
            .unexpected
            .find(&pattern)
            .map(|it| engine.state.unexpected.get(it).header.size);
        let into = size.map_or(Buffer::EMPTY, |size| room.make(size));
        let receive =
            engine.start_receive(&Incoming { signature, ..Incoming::new(pattern, &into) }, false);
        engine.state.requests[receive].room = size.is_none().then_some(room);
        receive
    }

    /// Looks among the messages that have arrived, without polling for more.
    #[inline(always)]
    pub fn probe(&self, pattern: &Pattern) -> Option<Status> {
        let unexpected = &mut self.inner.lock().engine.state.unexpected;
        let index = unexpected.find(pattern)?;
        let header = &unexpected.get(index).header;
        Some(header.status(header.size))
    }

    /// Fails if the pattern's source is lost, or a ban covers it.
    #[inline(always)]
    pub fn check_source(&self, pattern: &Pattern) -> Result<()> {
        self.inner.lock().engine.state.hindrance(pattern).map_or(Ok(()), Err)
    }

    /// Waits until `look`, which probes or claims, finds a message, or none can come.
    pub fn wait_for_message<R>(&self, pattern: Pattern, look: impl Fn() -> Option<R>) -> Result<R> {
        self.wait_until(Awaited::Probe(pattern), || {
            // In this order, since another thread may take in a last message and then the loss.
            let source = self.check_source(&pattern);
            look().map(Ok).or(source.err().map(Err))
        })
    }

    /// Like [`probe`](Self::probe), but reserves the message.
    pub fn claim(&self, pattern: &Pattern) -> Option<(Claimed, Status)> {
        let state = &mut self.inner.lock().engine.state;
        let index = state.unexpected.find(pattern)?;
        let message = state.take_unexpected(index);
        let status = message.header.status(message.header.size);
        Some((Claimed(message), status))
    }

    pub fn start_recv_claimed(&self, Claimed(message): Claimed, into: &Buffer) -> RequestId {
        let pattern = Pattern { context: message.header.envelope.context, source: None, tag: None };
        let incoming =
            Incoming { signature: message.header.signature, ..Incoming::new(pattern, into) };
        let engine = &mut self.inner.lock().engine;
        let receive = engine.state.requests.insert_with(|| Request::receive(&incoming));
        engine.receive_message(receive, message);
        receive
    }

    /// One pass over the transport and the woken tasks. Says whether anything moved.
    #[inline]
    pub fn progress(&self) -> bool {
        let moved = self.inner.lock().progress();
        moved | self.serve() | (self.woken.any() && self.run_tasks())
    }

    /// Takes in all that has arrived, which one pass does not: it may stop after a single packet.
    pub fn catch_up(&self) {
        /// More than a channel holds packets. A stream of messages cannot hold the caller up.
        const MOST_PASSES: usize = 4096;
        for _ in 0..MOST_PASSES {
            if !self.progress() {
                break;
            }
        }
    }

    #[inline(always)]
    pub fn is_done(&self, id: RequestId) -> bool {
        self.inner.lock().engine.state.requests[id].is_over()
    }

    /// Differs from an earlier reading if any wait could have ended since.
    #[inline]
    pub fn events(&self) -> u64 {
        self.inner.lock().engine.state.events()
    }

    /// Has [`next_ended`](Self::next_ended) give `place` once the request has ended.
    #[inline]
    pub fn watch(&self, id: RequestId, place: usize) {
        self.inner.lock().engine.state.requests[id].place = Some(place as u32);
    }

    /// The place of a watched request that has ended. It may have been collected or moved since.
    pub fn next_ended(&self) -> Option<usize> {
        self.inner.lock().engine.state.requests.ended.pop_front().map(|place| place as usize)
    }

    /// Keeps some places for the next call on many requests, and gives those of the last.
    pub fn swap_places(&self, places: Vec<usize>) -> Vec<usize> {
        std::mem::replace(&mut self.inner.lock().engine.state.requests.last_places, places)
    }

    /// The outcome, if there is one yet. The request stays.
    #[inline]
    pub fn peek(&self, id: RequestId) -> Option<Result<Status>> {
        let request = &self.inner.lock().engine.state.requests[id];
        request.is_over().then(|| request.outcome())
    }

    /// The outcome, if there is one yet. The request is then gone.
    #[inline(always)]
    pub fn take(&self, id: RequestId) -> Option<Result<Status>> {
        self.inner.lock().engine.state.requests.take(id)
    }

    #[inline(always)]
    pub fn wait(&self, id: RequestId) -> Result<Status> {
        loop {
            if let Some(outcome) = self.take(id) {
                return outcome;
            }
            self.wait_until_done(id);
        }
    }

    /// Waits, but takes the outcome only if it is a plain success, as nearly all are: no error, no
    /// cancellation and no truncation. So a caller's usual path needs no code for those.
    #[inline(always)]
    pub fn wait_plainly(&self, id: RequestId) -> Option<Status> {
        loop {
            if let Some(status) = self.inner.lock().engine.state.requests.take_plain(id) {
                return status;
            }
            self.wait_until_done(id);
        }
    }

    #[inline(never)]
    fn wait_until_done(&self, id: RequestId) {
        self.wait_until(Awaited::Request(id), || self.is_done(id).then_some(()));
    }

    /// Asks for a send or receive to be undone. Its status tells whether it was.
    pub fn cancel(&self, id: RequestId) {
        self.inner.lock().engine.cancel(id);
    }

    /// Lets the operation run on, and forgets it when it ends.
    pub fn release(&self, id: RequestId) {
        self.inner.lock().engine.state.requests.release(id);
    }

    /// Whether a released send or receive has yet to end.
    pub fn has_released(&self) -> bool {
        self.any_request(|request| request.released && request.role != Role::Task)
    }

    /// Waits for the released receives that a message has matched.
    pub fn finish_released_receives(&self) {
        let is_arriving = |request: &Request| {
            request.released && request.role == Role::Receive && !request.is_posted()
        };
        self.catch_up();
        let awaited = Awaited::Messages("the data of receives whose requests were freed");
        self.wait_until(awaited, || (!self.any_request(is_arriving)).then_some(()));
    }

    fn any_request(&self, test: impl Fn(&Request) -> bool) -> bool {
        self.inner.lock().engine.state.requests.iter().any(|(_, request)| test(request))
    }

    /// Gives up on a send or receive. On return neither this process nor a peer touches its buffer.
    #[cold]
    pub fn abandon(&self, id: RequestId) {
        if !self.inner.lock().engine.abandon(id) {
            drop(self.wait(id));
        }
    }

    /// Cancels a receive and forgets it. If a message has matched it, a later receive gets that.
    /// The future ends when the buffer is no longer needed.
    pub fn withdraw(&self, receive: RequestId) -> impl Future<Output = ()> {
        self.cancel(receive);
        let held = self.inner.lock().engine.state.take_back(receive);
        async move {
            let outcome = self.finished(receive).await;
            let Some(held) = held else { return };
            let mut data = Vec::new();
            let copied = outcome.and_then(|status| match status.sent - status.received {
                0 => held.append_to(&mut data),
                lost => Err(error!(
                    Truncate,
                    "the message from rank {} was matched by an earlier receive that was {lost} \
                     bytes too short, and was then dropped; give each receive enough room",
                    status.source
                )),
            });
            self.inner.lock().engine.state.restore(receive, copied.map(|()| data));
        }
    }

    /// Tells the members of a collective call that this rank has failed in it, once it has no
    /// transfer of that call left. Each gets the envelope that the call's messages to it have.
    pub fn tell_of_failure(&self, members: impl Iterator<Item = (Peer, Envelope)>, why: &Error) {
        self.inner.lock().engine.tell_of_failure(members, why);
    }

    /// Drops what failed collective calls with such tags have left behind.
    pub fn forget_calls(&self, context: Context, is_past: impl Fn(i32) -> bool) {
        self.inner.lock().engine.state.forget_calls(context, is_past);
    }

    /// Ends receives of collectives whose call an unexpected message contradicts. Long waits do
    /// this by themselves.
    pub fn expose_mismatch(&self) {
        let mut inner = self.inner.lock();
        inner.words.give_up();
        inner.engine.state.expose_mismatch();
    }

    /// Drops and counts the unexpected messages of a context that is no longer used.
    #[inline]
    pub fn retire(&self, context: Context) {
        self.inner.lock().engine.state.retire(context);
    }

    /// Waits until the transport has every packet that is ready to go.
    pub fn flush(&self) {
        let is_flushed = || (!self.inner.lock().engine.state.has_backlog()).then_some(());
        self.wait_until(Awaited::Flush, is_flushed);
    }
}
