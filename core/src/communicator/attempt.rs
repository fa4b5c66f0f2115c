//! A step that all members attempt, and attempt again without the dead until it has succeeded.
//!
//! A member whose step fails revokes the communicator, so that nobody waits for it. The others may
//! wait on a communicator or a window that it has dropped or has never got. So all that are made
//! from a communicator since its first attempt, however indirectly, are revoked with it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use candor_pml::Result;
use parking_lot::Mutex;

use super::Communicator;

/// How an attempt has ended. That of all members is the worst of their own, which is also the AND.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempted {
    /// For a reason that another attempt would meet again.
    Failed = 0,
    /// Of a death or a revocation.
    Lost = 1,
    Succeeded = 3,
}

#[derive(Default)]
pub(super) struct Attempts {
    /// The ids of the communicators with attempts from which this one descends, or which it is.
    forebears: OnceLock<Mutex<Vec<u128>>>,
    /// It changes under the lock of the recovery's state.
    revokes_at_death: AtomicBool,
}

impl Communicator {
    /// A death dooms the attempt, so `revokes_at_death` loses nothing, and spares the step all care
    /// about which calls a death fails. Nobody has ended the attempt while this member is in it, so
    /// no revocation comes too late.
    pub fn begin_attempt(&self, revokes_at_death: bool) {
        if !self.descends_from(self.id()) {
            self.survival.attempts.forebears.get_or_init(Mutex::default).lock().push(self.id());
        }
        let mut survivor = self.runtime.survivor();
        self.survival.attempts.revokes_at_death.store(revokes_at_death, Relaxed);
        survivor.doom_attempt(self);
    }

    /// Collective over the living. Gives nothing if the attempt has succeeded on all and none has
    /// died, and otherwise a communicator of the survivors, with what the attempt has come to.
    pub fn end_attempt(&self, own: Attempted) -> Result<Option<(Arc<Self>, Attempted)>> {
        let survivor = self.runtime.survivor();
        self.survival.attempts.revokes_at_death.store(false, Relaxed);
        drop(survivor);
        if own != Attempted::Succeeded {
            self.revoke();
        }
        let decision = self.decide(own as u32)?;
        let all = match decision.flags[0] & decision.flags[1] {
            all if all == Attempted::Succeeded as u32 && decision.dead.is_empty() => {
                return Ok(None);
            }
            all if all == Attempted::Failed as u32 => Attempted::Failed,
            _ => Attempted::Lost,
        };
        Ok(Some((self.shrunk(&decision)?, all)))
    }

    pub(crate) fn revokes_at_death(&self) -> bool {
        self.survival.attempts.revokes_at_death.load(Relaxed)
    }

    pub(super) fn descends_from(&self, id: u128) -> bool {
        self.survival.attempts.forebears.get().is_some_and(|all| all.lock().contains(&id))
    }

    /// For a communicator that has just been made from this one, and has its id.
    pub(crate) fn beget(&self, child: Arc<Self>) -> Arc<Self> {
        if let Some(forebears) = self.survival.attempts.forebears.get() {
            let forebears = forebears.lock().clone();
            *child.survival.attempts.forebears.get_or_init(Mutex::default).lock() = forebears;
            child.catch_up_with(self);
        }
        child
    }
}
