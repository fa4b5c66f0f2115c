//! Collectives in shared memory: the *arena* that the ranks of a communicator have on one host.
//!
//! There a rank writes its data once, as a *post*, and all that need it read it. The module `seat`
//! has the protocol, `tenancy` how an arena is got, and `post` what algorithms are written with.

mod arena;
mod blocks;
mod hierarchy;
mod layout;
mod post;
mod seat;
mod tenancy;
mod wait;

use std::ops::Range;

use candor_pml::Result;

pub(crate) use self::arena::Arena;
pub(crate) use self::hierarchy::Hierarchy;
pub use self::layout::Members;
pub(crate) use self::tenancy::Turn;
pub use self::tenancy::{Tenancy, USED_FROM};
use crate::blocks::segments;
use crate::device::LONG;
use crate::operator::WHOLE_VECTOR;
use crate::selection::Facts;
use crate::waiting::either_way;
use crate::{Channel, Reduction, Team};

/// Two ranks exchange this much faster as messages. Their fast boxes change hands with each, so that
/// a rank writes the cache lines that it has just read.
pub(crate) const SHORT_FOR_TWO: usize = 4 << 10;
/// But up to this size the lines are too few to repay a message's instructions.
pub(crate) const TINY_FOR_TWO: usize = seat::INLINE;

const SHORTEST_PIECE: usize = 8 << 10;

/// What a rank does in an arena, for tests that count it.
#[derive(Clone, Debug)]
pub enum Event {
    Posted {
        stamp: u64,
        bytes: usize,
    },
    Awaited {
        stamp: u64,
        from: usize,
    },
    /// `bytes` are addresses.
    Read {
        stamp: u64,
        from: usize,
        bytes: Range<usize>,
    },
}

/// How each rank gets the reduction of one slice of all ranks' vectors.
#[derive(Clone, Copy, Debug)]
pub enum Slicing {
    AllPairs,
    /// Only for commutative operators.
    Rotation,
}

/// A team that has an arena, in which members have the team's numbers.
pub(crate) struct Shared<'a, C> {
    pub team: &'a Team<'a, C>,
    arena: &'a Arena,
}

impl<C> Clone for Shared<'_, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<C> Copy for Shared<'_, C> {}

impl<'a, C: Channel> Shared<'a, C> {
    #[inline(always)]
    pub fn new(team: &'a Team<'a, C>, arena: &'a Arena) -> Self {
        debug_assert_eq!((team.rank, team.size), (arena.me, arena.members.len()));
        Self { team, arena }
    }

    #[inline(always)]
    pub fn facts(self) -> Facts {
        self.arena.facts
    }

    #[inline(always)]
    pub fn fan_in(self, bytes: usize) -> &'a Hierarchy {
        self.arena.host.fan_in(bytes)
    }

    #[inline(always)]
    pub fn fan_out(self) -> &'a Hierarchy {
        self.arena.host.fan_out()
    }

    /// Three posts of this size fit the staging memory wherever the first begins.
    #[inline(always)]
    pub fn longest_piece(self) -> usize {
        self.arena.staging_size / 4
    }

    /// Short pieces let writers and readers work at once, but each has a price, which is a context
    /// switch if the ranks are crowded.
    #[inline(always)]
    pub fn piece(self, total: usize) -> usize {
        if self.arena.is_crowded {
            self.longest_piece()
        } else {
            (total / 8).clamp(SHORTEST_PIECE, 64 << 10).next_multiple_of(64)
        }
    }

    /// For an algorithm in which every rank both writes and reads, so that none waits for a pipeline
    /// to fill. Only the cache limits it.
    #[inline(always)]
    pub fn mutual_piece(self) -> usize {
        self.piece(usize::MAX)
    }

    /// For a post that has a piece for each of so many readers. Two such posts fit the staging memory.
    pub fn piece_for_each(self, readers: usize) -> usize {
        self.arena.staging_size / 2 / readers / 64 * 64
    }

    /// The pieces of a vector.
    #[inline(always)]
    pub fn pieces(
        self,
        total: usize,
        reduction: &Reduction,
    ) -> impl Iterator<Item = Range<usize>> + use<C> {
        let most = if reduction.as_predefined().is_some() { SHORTEST_PIECE } else { WHOLE_VECTOR };
        let stays_whole = total <= most;
        segments(total, if stays_whole { total } else { self.piece(total) }, reduction.element())
    }

    /// An operator of the program's may have long elements, and gets a short vector whole.
    #[inline(always)]
    pub fn can_reduce(self, reduction: &Reduction, bytes: usize) -> bool {
        reduction.as_predefined().is_some()
            || reduction.element() <= self.longest_piece() / self.team.size
                && (bytes <= self.longest_piece() || bytes > WHOLE_VECTOR)
    }

    /// Whether the call must go by messages, since it is long and some rank's data is on a GPU.
    #[either_way]
    #[inline(always)]
    pub async fn yields_to_device(
        self,
        bytes: usize,
        is_on_device: impl Fn() -> bool + Send,
    ) -> Result<bool> {
        if bytes <= LONG {
            return Ok(false);
        }
        let (stamp, mut is_any) = (self.next_stamp(), is_on_device());
        match is_any {
            true => self.post_on_device(stamp).await?,
            false => self.post_with(stamp, None, 0, |_| Ok(())).await?,
        }
        self.await_all(stamp).await?;
        for distance in 1..self.team.size {
            is_any |= self.posted(self.team.before(distance), stamp)?.is_on_device();
        }
        self.done(stamp);
        if is_any {
            self.team.terms.hear_of_device();
            self.flush();
        }
        Ok(is_any)
    }
}
