//! Long data between hosts: it is cut into pieces, which pass through all levels at once.
//!
//! Each piece has a *home*, a rank, and a [`Route`]: a tree of hosts whose root is the home's. On
//! every other host one rank, the piece's *lane*, speaks for it. A piece is reduced up its tree,
//! spread down it, or first the one and then the other. So it crosses each host's link once in each
//! direction that the collective needs, whatever the order of the ranks.
//!
//! # Rounds
//!
//! Every rank works through the same numbered rounds, and what is sent in one is used a few rounds
//! later, the route's *lag*. Meanwhile it is on the wire, while the hosts work on other pieces. In a round a rank
//!
//! 1. ends its sends of one lag ago, and posts its receives for one lag ahead;
//! 2. takes part in its host's reductions, each of which ends at the piece's lane;
//! 3. takes what has come for its own lanes, and passes it on;
//! 4. takes part in its host's broadcasts.
//!
//! Each wait is thus for something that another host does in an earlier round, or a neighbour no
//! later in this one, so there is no cycle even if every send waits for its receive. Within a round
//! all go by the pieces' order, so a pair agrees on the order of its messages.

mod pieces;
mod route;

use std::collections::VecDeque;

use candor_pml::{Buffer, Result};

pub(crate) use self::pieces::{allgather, allreduce, bcast, reduce, reduce_scatter};
pub use self::route::Route;
use self::route::Step;
use crate::overlap::place;
use crate::scratch::Scratch;
use crate::transfer::Batch;
use crate::{Channel, Operands, Reduction, Team};

struct Piece {
    /// Empty unless the piece is reduced.
    input: Buffer,
    /// Empty on a rank that does not get the piece.
    output: Buffer,
    home: usize,
    lane: usize,
    /// Those of one home host that have the same number set out together.
    group: usize,
}

/// What happens to every piece.
#[derive(Clone, Copy)]
struct Flow<'a> {
    reduction: Option<&'a Reduction>,
    spreads: bool,
}

/// What one rank has under way in one round.
struct Round<'a, C: Channel> {
    steps: &'a [Step],
    /// For each step that this rank is the lane of.
    duties: VecDeque<Duty<'a, C>>,
    sends: Batch<'a, C>,
}

struct Duty<'a, C: Channel> {
    step: &'a Step,
    /// Where the host's own reduction goes, and then the messages that are combined with it.
    rooms: Vec<Buffer>,
    receives: Batch<'a, C>,
}

async fn run<C: Channel>(
    team: &Team<'_, C>,
    route: Route,
    flow: Flow<'_>,
    pieces: &[Piece],
) -> Result<()> {
    let steps = route.steps(team.places(), team.rank, flow, pieces);
    let host = team.hosts().map(|_| team.on_host()).filter(|host| host.size > 1);
    let pipeline = Pipeline { team, host, flow, pieces };
    let lag = route.lag();
    // One block, which `malloc` keeps for the next call. Several would go back to the kernel.
    let (mut scratch, each) = (Scratch::new(), pipeline.memory_per_round(&steps));
    let memory =
        scratch.beside(pieces.first().map_or(&Buffer::EMPTY, |it| &it.input), 2 * lag * each)?;
    let (mut rounds, mut later) = (VecDeque::<Round<C>>::new(), &steps[..]);
    for ahead in 0..steps.last().map_or(0, |last| last.round + 1 + 2 * lag) {
        if let Some(oldest) = rounds.front_mut().filter(|_| ahead >= 2 * lag) {
            oldest.sends.finish().await?;
            rounds.pop_front();
        }
        let steps;
        (steps, later) = later.split_at(later.iter().take_while(|it| it.round == ahead).count());
        let start = ahead % (2 * lag) * each;
        rounds.push_back(pipeline.prepare(steps, memory.slice(start..start + each)));
        if let Some(now) = rounds.len().checked_sub(lag + 1) {
            pipeline.work(&mut rounds[now]).await?;
        }
    }
    Ok(())
}

struct Pipeline<'a, C> {
    team: &'a Team<'a, C>,
    /// None if this rank is alone there.
    host: Option<Team<'a, C>>,
    flow: Flow<'a>,
    pieces: &'a [Piece],
}

impl<'a, C: Channel> Pipeline<'a, C> {
    fn own<'s>(&self, steps: &'s [Step]) -> impl Iterator<Item = &'s Step> {
        steps.iter().filter(|step| step.lane == self.team.rank)
    }

    /// From one of a step's rooms to the next, so that each is aligned as the memory is.
    fn stride(&self, step: &Step) -> usize {
        self.pieces[step.piece].input.len().next_multiple_of(64)
    }

    fn memory_per_round(&self, steps: &[Step]) -> usize {
        let needs = |round| self.own(round).map(|step| step.rooms() * self.stride(step)).sum();
        steps.chunk_by(|one, next| one.round == next.round).map(needs).max().unwrap_or(0)
    }

    /// Posts a round's receives.
    fn prepare(&self, steps: &'a [Step], mut free: Buffer) -> Round<'a, C> {
        let duty = |step: &'a Step| {
            let room = |_| {
                let room = free.slice(0..self.pieces[step.piece].input.len());
                free = free.slice(self.stride(step)..free.len());
                room
            };
            let (rooms, mut receives) =
                (Vec::from_iter((0..step.rooms()).map(room)), self.team.batch());
            for (index, &from) in step.from.iter().enumerate() {
                receives
                    .recv(from, rooms.get(1 + index).unwrap_or(&self.pieces[step.piece].output));
            }
            Duty { step, rooms, receives }
        };
        Round { steps, duties: self.own(steps).map(duty).collect(), sends: self.team.batch() }
    }

    async fn work(&self, round: &mut Round<'a, C>) -> Result<()> {
        let place_of = |rank| self.team.places().place_of(rank);
        if let (Some(host), Some(reduction)) = (&self.host, self.flow.reduction) {
            let mut duties = round.duties.iter().filter(|duty| duty.step.reduces);
            for step in round.steps.iter().filter(|step| step.reduces) {
                let duty = if step.lane == self.team.rank { duties.next() } else { None };
                let output = &duty.map_or(Buffer::EMPTY, |duty| duty.rooms[0].clone());
                let operands =
                    Operands { input: &self.pieces[step.piece].input, output, reduction };
                crate::reduce::run(host, operands, place_of(step.lane)).await?;
            }
        }
        while let Some(mut duty) = round.duties.pop_front() {
            duty.receives.finish().await?;
            let result = self.combine(&duty)?;
            duty.step.to.iter().try_for_each(|&to| round.sends.send(to, result))?;
        }
        if let Some(host) = self.host.as_ref().filter(|_| self.flow.spreads) {
            for step in round.steps.iter().filter(|step| step.has_result) {
                crate::bcast::run(host, &self.pieces[step.piece].output, place_of(step.lane))
                    .await?;
            }
        }
        Ok(())
    }

    /// Gives what the lane passes on.
    fn combine<'b>(&'b self, duty: &'b Duty<C>) -> Result<&'b Buffer> {
        let Piece { input, output, .. } = &self.pieces[duty.step.piece];
        let (Some(reduction), [own, messages @ ..]) = (self.flow.reduction, &duty.rooms[..]) else {
            return Ok(output);
        };
        let into = if duty.step.has_result { output } else { own };
        let mut so_far = if self.host.is_some() { own } else { input };
        for message in messages {
            reduction.combine(message, so_far, into)?;
            so_far = into;
        }
        if duty.step.has_result { place(so_far, output).map(|()| output) } else { Ok(so_far) }
    }
}
