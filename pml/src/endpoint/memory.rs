//! Waiting for a neighbour to change shared memory.
//!
//! No packet announces such a change, so a waiter first polls. When it would be time to sleep, it
//! starts a *watch* instead, and asks the neighbour for a *nudge*. A watch is a receive in all but
//! matching, so it sleeps, fails and shows in reports as any other does.
//!
//! A nudge may find its channel full, and then stays with a sender that has gone back to computing.
//! But the waiter wakes for the packets that fill the channel, so each pass looks at the word too.
//!
//! A neighbour that looks for watchers without a fence may miss a watch that is just starting, while
//! its own change is still on its way. So no sleep goes past [`SETTLING`] after such a start.

#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use candor_btl::{Peer, SETTLING};

use super::Endpoint;
use crate::message::Incoming;
use crate::request::{Phase, RequestId, Requests};

/// Passes of progress after which a task stops polling, even if the program never waits.
const PATIENCE: u32 = 1 << 14;

/// Does what neighbours ask for through shared memory alone, and says whether there was any.
pub type Service = Box<dyn Fn() -> bool + Send + Sync>;

/// The words that each pass of progress looks at.
#[derive(Default)]
pub struct Words {
    all: Vec<Word>,
    /// When the last watch began that a neighbour may have missed.
    unsettled_since: Option<Instant>,
}

struct Word {
    word: &'static AtomicU64,
    seen: u64,
    waiter: Waiter,
}

enum Waiter {
    Task { patience: u32, waker: Waker },
    Watch(RequestId),
}

impl Words {
    /// Says whether a watch has ended.
    #[inline(always)]
    pub fn poll(&mut self, requests: &mut Requests) -> bool {
        !self.all.is_empty() && self.end_due(requests)
    }

    #[inline(never)]
    fn end_due(&mut self, requests: &mut Requests) -> bool {
        let before = requests.finished();
        self.all.retain_mut(|Word { word, seen, waiter }| {
            let has_changed = word.load(Relaxed) != *seen;
            match waiter {
                Waiter::Task { patience: left @ 1.., .. } if !has_changed => *left -= 1,
                Waiter::Task { waker, .. } => {
                    waker.wake_by_ref();
                    return false;
                }
                &mut Waiter::Watch(watch) if !requests.is_pending(watch) => return false,
                &mut Waiter::Watch(watch) if has_changed => requests.finish(watch, Phase::Done),
                Waiter::Watch(_) => {}
            }
            true
        });
        requests.finished() != before
    }

    /// For a sleep that another look at the words precedes.
    pub fn longest_sleep(&mut self, now: impl FnOnce() -> Instant) -> Duration {
        self.unsettled_since.take_if(|since| now() - *since >= SETTLING);
        self.unsettled_since.map_or(Duration::MAX, |_| SETTLING)
    }

    /// Makes tasks start watches.
    pub fn give_up(&mut self) {
        self.all.retain(|it| {
            let Waiter::Task { waker, .. } = &it.waiter else { return true };
            waker.wake_by_ref();
            false
        });
    }
}

impl Endpoint {
    /// Each pass of progress calls it, with the engine unlocked. Only the first one counts.
    pub fn set_service(&self, service: Service) {
        self.service.get_or_init(|| service);
    }

    #[inline(always)]
    pub(super) fn serve(&self) -> bool {
        self.service.get().is_some_and(|service| service())
    }

    /// For a task: resolves when the word has changed, or when polling it no longer pays.
    pub fn polled_word(&self, word: &'static AtomicU64, seen: u64) -> impl Future<Output = ()> {
        let mut is_listed = false;
        poll_fn(move |context| {
            if std::mem::replace(&mut is_listed, true) {
                return Poll::Ready(());
            }
            let waiter = Waiter::Task { patience: PATIENCE, waker: context.waker().clone() };
            self.inner.lock().words.all.push(Word { word, seen, waiter });
            Poll::Pending
        })
    }

    /// The pattern says whom and which call the wait is for.
    pub fn start_watch(
        &self,
        incoming: Incoming,
        word: &'static AtomicU64,
        seen: u64,
        is_fenced: bool,
    ) -> RequestId {
        let inner = &mut *self.inner.lock();
        if !is_fenced {
            inner.words.unsettled_since = Some(self.now());
        }
        let watch = inner.engine.start_watch(&incoming);
        inner.words.all.push(Word { word, seen, waiter: Waiter::Watch(watch) });
        watch
    }

    /// Ends the peer's watch with these [bits](RequestId::to_bits), unless it is over.
    pub fn nudge(&self, peer: Peer, watch: u64) {
        self.inner.lock().engine.nudge(peer, RequestId(watch));
    }
}
