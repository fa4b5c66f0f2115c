//! What must wait until nothing at all runs on the GPU.
//!
//! The driver waits for every stream before it loads a module, frees memory or closes a mapping. A
//! kernel of NCCL's ends only when its peers' have begun, and a peer may first want a message from
//! this process. So those calls are made only when the context has just been seen idle. A thread of
//! our own would not help, since the driver keeps other threads out while it waits.

#![forbid(unsafe_code)]

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use candor_base::sys::signals::with_all_blocked;
use cudarc::driver::sys::CUresult;
use parking_lot::Mutex;

use crate::calls;
use crate::context::Context;
use crate::event::After;

/// Time for our own copies to end, and for a turn on a GPU that is shared.
pub(crate) const MOMENT: Duration = Duration::from_millis(1);
/// After a GPU was found busy, tidying is not tried again for this long.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct State {
    tidy_from: Mutex<Option<Instant>>,
    /// The answer of a thread that is still synchronising.
    unanswered: Mutex<Option<Receiver<bool>>>,
}

impl Context {
    /// Whether all the context's work is over, or ends within this time.
    pub(crate) fn becomes_idle(&'static self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        self.idles_by_event(deadline).unwrap_or_else(|| self.idles_by_thread(deadline))
    }

    /// `None` before CUDA 12.5, where no event stands for a whole context.
    fn idles_by_event(&'static self, deadline: Instant) -> Option<bool> {
        let mut is_supported = true;
        let event = self.event(After::Other, |event| {
            let recorded = calls::cuCtxRecordEvent(self.handle, event);
            is_supported = recorded.as_ref().is_some_and(|it| {
                !it.as_ref().is_err_and(|it| it.code == CUresult::CUDA_ERROR_NOT_SUPPORTED)
            });
            Ok(recorded.unwrap_or(Ok(()))?)
        });
        let Ok(mut event) = is_supported.then_some(event)? else { return Some(false) };
        let mut grace = 0..8;
        loop {
            match event.query() {
                // A thread that was off its core until the deadline still looks a few times.
                Ok(false) if Instant::now() < deadline || grace.next().is_some() => {
                    std::hint::spin_loop();
                }
                outcome => return Some(outcome.unwrap_or(false)),
            }
        }
    }

    /// Synchronising, unlike the calls above, lets other threads go on.
    fn idles_by_thread(&'static self, deadline: Instant) -> bool {
        let mut unanswered = self.idleness.unanswered.lock();
        let wait = |answer: &Receiver<bool>| {
            answer.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        };
        // An earlier thread's answer says nothing of the work that was queued since.
        if unanswered.as_ref().is_some_and(|it| wait(it) == Err(RecvTimeoutError::Timeout)) {
            return false;
        }
        let (tell, answer) = mpsc::channel();
        let synchronise = move || tell.send(self.inside(|| Ok(calls::cuCtxSynchronize()?)).is_ok());
        let thread = std::thread::Builder::new().name("candor-gpu".into());
        drop(with_all_blocked(|| thread.spawn(synchronise)));
        wait(unanswered.insert(answer)) == Ok(true)
    }

    /// Frees spare memory and closes unused mappings, if there are any and the GPU is idle.
    pub(crate) fn tidy(&'static self) {
        if !self.pool.has_excess() && !self.ipc.has_unused() {
            return;
        }
        let Some(mut from) = self.idleness.tidy_from.try_lock() else { return };
        // In a context that was reset, the addresses may by now be the program's.
        if from.is_some_and(|from| Instant::now() < from) || !self.is_alive() {
            return;
        }
        if self.becomes_idle(MOMENT) {
            self.free_excess();
            self.close_unused();
        } else {
            *from = Some(Instant::now() + PAUSE);
        }
    }
}
