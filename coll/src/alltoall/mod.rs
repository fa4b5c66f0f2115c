//! Every rank has a block of its own for every rank.

mod bruck;
mod direct;
mod levels;
mod rounds;
mod shared;
mod slots;
mod swap;

use candor_pml::{Buffer, Result};

use crate::overlap::{aliased, overlap};
use crate::scratch::Scratch;
use crate::selection::Facts;
use crate::waiting::{apart, either_way};
use crate::{Blocks, Channel, Collective, Kind, Roster, Team, Terms};

/// Up to so many ranks, blocks go directly whatever their size, so ranks need not agree on one. And
/// empty blocks are sent too, so that a wrong zero is noticed; among more that would cost sparse
/// exchanges too much.
const FEW: usize = 16;

#[derive(Clone, Debug)]
pub struct Alltoall {
    /// `None` is `MPI_IN_PLACE`, which all ranks must then pass.
    pub send: Option<Blocks>,
    pub recv: Blocks,
}

impl Alltoall {
    /// The size of every block, if the choice of algorithm may depend on it.
    #[inline]
    fn agreed_size(&self, ranks: usize) -> Option<usize> {
        self.recv.each().filter(|_| ranks > FEW || self.send.is_none())
    }
}

impl Collective for Alltoall {
    fn buffers(&self) -> [&[Buffer]; 2] {
        [self.send.as_ref().map_or(&[], Blocks::parts), self.recv.parts()]
    }

    #[inline]
    fn terms(&self, roster: &impl Roster) -> Terms<'_> {
        match self.agreed_size(roster.size()) {
            Some(each) if roster.remote_size() == 0 => Terms::of(Kind::Alltoall).bytes(each),
            _ if self.recv.each().is_some() => Terms::of(Kind::Alltoall),
            _ => Terms::of(Kind::Alltoallv),
        }
    }

    #[inline]
    fn moves_nothing(&self, _: &impl Roster) -> bool {
        self.recv.each() == Some(0) && self.send.as_ref().is_none_or(|it| it.each() == Some(0))
    }

    fn is_aliased(&self) -> bool {
        self.send.as_ref().is_some_and(|send| send.meet(&self.recv, aliased))
    }

    #[either_way]
    #[inline]
    async fn within<C: Channel>(&self, team: &Team<'_, C>) -> Result<()> {
        let (recv, each, mut facts) = (&self.recv, self.agreed_size(team.size), team.facts());
        facts.set(Facts::EVEN, each.is_some());
        facts.set(Facts::IN_PLACE, self.send.is_none());
        if facts.contains(Facts::LEVELS) {
            facts.set(Facts::FULL_HOSTS, team.host_count().pow(2) <= 16 * team.size);
        }
        // Bruck's algorithm sends each byte several times, through an adapter that a host's ranks share.
        let sharers = if facts & (Facts::MANY_HOSTS | Facts::FULL_HOSTS) == Facts::MANY_HOSTS {
            team.size.div_ceil(team.host_count())
        } else {
            1
        };
        match (team.choose(|all| &all.alltoall, facts, each.unwrap_or(0) * sharers), &self.send) {
            (in_place @ (Algorithm::Swap | Algorithm::Rounds), _) => {
                in_place.run(team, recv, recv).await
            }
            (algorithm, Some(send)) if !send.meet(recv, overlap) => {
                algorithm.run(team, send, recv).await
            }
            (algorithm, send) => {
                apart(team.channel, || {
                    from_copy(algorithm, team, send.as_ref().unwrap_or(recv), recv)
                })
                .await
            }
        }
    }

    async fn between<C: Channel>(&self, _: &Team<'_, C>, remote: &Team<'_, C>) -> Result<()> {
        let mut scratch = Scratch::new();
        let send = match self.send.as_ref().unwrap_or(&self.recv) {
            send if send.meet(&self.recv, overlap) => &send.copied_to(&mut scratch)?,
            send => send,
        };
        let mut batch = remote.batch();
        (0..remote.size).for_each(|from| batch.recv(from, &self.recv.get(from)));
        (0..remote.size).try_for_each(|to| batch.send(to, &send.get(to)))?;
        batch.finish().await
    }
}

async fn from_copy<C: Channel>(
    algorithm: Algorithm,
    team: &Team<'_, C>,
    send: &Blocks,
    recv: &Blocks,
) -> Result<()> {
    let mut scratch = Scratch::new();
    algorithm.run(team, &send.copied_to(&mut scratch)?, recv).await
}

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    Shared,
    /// Only in place.
    Swap,
    /// Only in place, and for blocks of one size.
    Rounds,
    Direct {
        window: usize,
    },
    /// Only for blocks of one size.
    Bruck,
    /// Likewise.
    Levels,
}

impl Algorithm {
    #[either_way]
    #[inline]
    pub async fn run<C: Channel>(
        self,
        team: &Team<'_, C>,
        send: &Blocks,
        recv: &Blocks,
    ) -> Result<()> {
        // Blocks that come before their receive take memory, so long ones go in fewer at a time.
        let narrowed = |window: usize| match recv.each() {
            Some(each @ 8192..) if team.size > FEW => window.min((512 << 10) / each).max(8),
            _ => window,
        };
        match self {
            Self::Shared => shared::alltoall(team.in_arena(), narrowed(64), send, recv).await,
            Self::Swap => apart(team.channel, || swap::swap(team, recv)).await,
            Self::Rounds => apart(team.channel, || rounds::in_place(team.in_arena(), recv)).await,
            Self::Direct { window } => direct::direct(team, narrowed(window), send, recv).await,
            Self::Levels => levels::by_levels(team, send, recv).await,
            Self::Bruck => apart(team.channel, || bruck::bruck(team, send, recv)).await,
        }
    }
}
