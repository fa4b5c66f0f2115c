//! Hears of long waits from the endpoint, and answers the watcher's questions about them.

use std::collections::HashMap;
use std::time::Duration;

use candor_pml::{Awaited, Inspection, Observer};
use candor_watch::{Evidence, Wait};
use parking_lot::Mutex;

use super::{evidence, testimony};
use crate::Runtime;

pub struct Witness {
    runtime: &'static Runtime,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By thread id.
    waiters: HashMap<libc::pid_t, Waiter>,
    /// How many long waits have ended. Not every end is an event to the endpoint.
    resumptions: u64,
}

#[derive(Default)]
struct Waiter {
    time: Duration,
    /// The last question that this thread has seen, and the last that it has answered.
    seen: u64,
    answered: u64,
    wait: Wait,
    is_open: bool,
    needs: Option<u32>,
}

impl Witness {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self { runtime, state: Mutex::default() }
    }

    fn post_longest_wait(&self, state: &State) {
        let longest = state.waiters.values().map(|waiter| waiter.time).max();
        self.runtime.job().post().set_longest_wait(longest.unwrap_or_default());
    }
}

impl Observer for Witness {
    fn idle(&self, awaited: &Awaited, waited: Duration, inspect: &dyn Fn() -> Inspection) {
        let (runtime, thread) = (self.runtime, this_thread());
        runtime.job().see_to_watching();
        runtime.job().report_own_stall(waited, runtime.current_call().unwrap_or("an MPI call"));
        if let Some(profile) = runtime.profile() {
            let peer = runtime.endpoint().awaited_peer(awaited);
            profile.note_unfinished(runtime.job(), Some((waited, peer)));
        }
        let state = &mut *self.state.lock();
        state.waiters.entry(thread).or_default().time = waited;
        self.post_longest_wait(state);

        let Some(question) = runtime.job().post().open_question() else { return };
        let is_threaded = runtime.other_threads_can_end_waits();
        // Before the inspection, so that it shows all that a thread did before it ended, or a
        // timer's handler before the timer was spent.
        let has_timer = evidence::expects_signal();
        let (free_threads, parked) = match is_threaded {
            true => evidence::other_threads(|thread| state.waiters.contains_key(&thread)),
            false => Default::default(),
        };
        let waiter = state.waiters.entry(thread).or_default();
        // The thread last looked at its condition before this. If shared memory or another thread
        // can have changed that since, it must look once more.
        let has_looked = std::mem::replace(&mut waiter.seen, question) == question;
        let is_shared = is_threaded || runtime.endpoint().is_threaded();
        if !has_looked && (is_shared || matches!(awaited, Awaited::Memory(_))) {
            return;
        }
        let inspection = inspect();
        waiter.answered = question;
        // Between ranks of this job a flush always ends, so one that lasts waits for another job.
        waiter.is_open = matches!(awaited, Awaited::Outside(_) | Awaited::Flush);
        waiter.needs = evidence::needed_rank(runtime, awaited, &inspection);
        waiter.wait = testimony::wait(runtime, awaited, waited, &inspection);

        if state.waiters.values().all(|waiter| waiter.answered == question) {
            let waits = state.waiters.values().map(|waiter| waiter.wait.clone()).collect();
            let found = evidence::of(runtime, &inspection);
            let evidence = Evidence {
                events: found.events + state.resumptions,
                is_open: state.waiters.values().any(|waiter| waiter.is_open),
                needs: state.waiters.values().filter_map(|waiter| waiter.needs).min(),
                free_threads,
                parked,
                has_timer,
                ..found
            };
            let testimony = testimony::of(runtime, evidence, waits, &inspection);
            runtime.job().post().answer(question, testimony);
        }
    }

    fn polled(&self, quiet_for: Duration) {
        if !quiet_for.is_zero() {
            self.runtime.job().see_to_watching();
            self.runtime.post_what_is_polled_for();
        }
        self.runtime.job().post().set_polling_time(quiet_for);
    }

    fn resumed(&self) {
        let state = &mut *self.state.lock();
        state.waiters.remove(&this_thread());
        state.resumptions += 1;
        self.post_longest_wait(state);
    }
}

fn this_thread() -> libc::pid_t {
    nix::unistd::gettid().as_raw()
}
