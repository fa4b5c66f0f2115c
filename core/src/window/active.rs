//! Synchronisation in which the target takes part: fences, and post, start, complete, wait.

use std::sync::atomic::{Ordering, fence};

use candor_base::codec::Wire;
use candor_coll::{Barrier, Label};
use candor_pml::{Buffer, Error, RequestId, Result, error};

use super::client::EVERYONE;
use super::command::Tag;
use super::epoch::{Epoch, Grant};
use super::{Flavor, Queues, Window};
use crate::Group;
use crate::internal::Transfer;
use crate::request::attempt;

/// What a target waits for from one origin, after `MPI_Win_post`.
pub(super) struct Exposure {
    origin: u32,
    /// Of the message from `MPI_Win_complete`, until it has been read.
    receive: Option<Transfer>,
    /// From that message.
    commands: Result<u64>,
}

impl Exposure {
    /// How many of the origin's commands must be over. Waits until it has said so.
    fn commands(&mut self) -> Result<u64> {
        if let Some(receive) = self.receive.take() {
            self.commands = receive.wait().map(|it| u64::take(&mut &*it).unwrap_or(0));
        }
        self.commands.clone()
    }
}

impl Window {
    /// `is_last` promises that no access follows.
    pub fn fence(&self, is_last: bool) -> Result<()> {
        self.check_no_epoch_but(Epoch::FencedAndUsed)?;
        self.check_not_exposed()?;
        // The others wait in the barrier even if an access of ours has failed.
        let completed = self.complete_accesses();
        let met = self.comm.run(&Barrier, Label::FENCE);
        met.clone().or_else(Error::unless_from_loss)?;
        self.epoch.set(if is_last { Epoch::Closed } else { Epoch::Fenced });
        met.and(completed)
    }

    /// Exposes this rank's part to the group.
    pub fn post(&self, group: &Group) -> Result<()> {
        let origins = self.ranks_of(group)?;
        self.check_not_exposed()?;
        fence(Ordering::SeqCst);
        let expose = |&origin: &u32| {
            let line = Tag::Completed.line(&self.comm, origin);
            let receive = Some(line.receive(Vec::new(), size_of::<u64>())?);
            Ok(Exposure { origin, receive, commands: Ok(0) })
        };
        *self.exposures.lock() = Some(origins.iter().map(expose).collect::<Result<_>>()?);
        for origin in origins {
            match Tag::Posted.line(&self.comm, origin).start_send(&Buffer::EMPTY) {
                Ok(send) => send.into_iter().for_each(|send| self.endpoint().release(send)),
                // The call that ends the exposure tells of it.
                Err(error) => error.unless_from_loss()?,
            }
        }
        Ok(())
    }

    /// Waits until the group has posted, and opens an access epoch to it.
    pub fn start(&self, group: &Group) -> Result<()> {
        let targets = self.ranks_of(group)?;
        self.check_no_epoch()?;
        let posts = targets
            .iter()
            .map(|&rank| Tag::Posted.line(&self.comm, rank).start_recv(&Buffer::EMPTY));
        self.wait_for_all(posts.collect())?;
        targets.iter().for_each(|&rank| self.targets[rank as usize].grant.set(Grant::Access));
        *self.granted.lock() = targets.into_iter().collect();
        self.epoch.set(Epoch::Started);
        Ok(())
    }

    /// Ends the access epoch without waiting for its commands to take effect. Each target learns how
    /// many to wait for instead, which saves a round trip.
    pub fn complete(&self) -> Result<()> {
        if self.epoch.get() != Epoch::Started {
            return Err(error!(RmaSync, "MPI_Win_start has opened no epoch on {self}"));
        }
        let mut outcome = match self.flavor {
            // Only the target knows whether the memory is attached, and this call must tell.
            Flavor::Dynamic => self.complete_accesses(),
            _ => self.complete_in_memory().and(self.client().complete_at_origin()),
        };
        self.epoch.set(Epoch::Closed);
        let targets = std::mem::take(&mut *self.granted.lock());
        let tell = |rank: u32| {
            self.targets[rank as usize].grant.set(Grant::None);
            let commands = self.client().leave_to_target(rank);
            Tag::Completed.line(&self.comm, rank).send(commands.map_or(vec![], |it| it.encode()))
        };
        for sending in targets.into_iter().map(tell).collect::<Vec<_>>() {
            outcome = outcome.and(sending.and_then(Transfer::wait).map(drop));
        }
        outcome
    }

    /// Ends the exposure, once every origin has completed and its accesses have taken effect.
    pub fn wait(&self) -> Result<()> {
        let exposures = self.exposures.lock().take().ok_or_else(|| self.not_exposed())?;
        let end = |mut it: Exposure| self.server.await_commands(it.origin, it.commands()?);
        exposures.into_iter().map(end).fold(Ok(()), Result::and)
    }

    /// As [`wait`](Self::wait), if that would not block.
    pub fn test(&self) -> Result<bool> {
        let endpoint = self.endpoint();
        let has_ended = |it: &mut Exposure| {
            let origin = it.origin;
            it.receive.as_ref().and_then(Transfer::request).is_none_or(|id| endpoint.is_done(id))
                && it.commands().map_or(true, |count| self.server.outcome(origin, count).is_some())
        };
        let is_over = || self.exposures.lock().iter_mut().flatten().all(has_ended).then_some(());
        attempt(endpoint, is_over).map_or(Ok(false), |()| self.wait().map(|()| true))
    }

    pub(super) fn check_not_exposed(&self) -> Result<()> {
        if self.exposures.lock().is_none() {
            return Ok(());
        }
        Err(error!(RmaSync, "{self} is still exposed by MPI_Win_post; end that with MPI_Win_wait"))
    }

    fn not_exposed(&self) -> Error {
        error!(RmaSync, "{self} is not exposed; call MPI_Win_post first")
    }

    /// Waits until every access so far has taken effect.
    pub(super) fn complete_accesses(&self) -> Result<()> {
        self.complete_in_memory().and(self.client().complete(EVERYONE))
    }

    fn complete_in_memory(&self) -> Result<()> {
        let settled = self.queues().map_or(Ok(()), Queues::settle_all);
        fence(Ordering::SeqCst);
        settled
    }

    fn wait_for_all(&self, requests: Vec<RequestId>) -> Result<()> {
        let outcomes = requests.into_iter().map(|request| self.endpoint().wait(request).map(drop));
        outcomes.fold(Ok(()), Result::and)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<u32>> {
        let rank_of = |(index, peer)| {
            self.group().rank_of(peer).ok_or_else(|| {
                error!(Group, "rank {index} of the group is not a process of {self}")
            })
        };
        group.iter().enumerate().map(rank_of).collect()
    }
}
