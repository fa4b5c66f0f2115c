//! How each collective cuts its data, and where the pieces are at home.

use std::ops::Range;

use candor_pml::{Buffer, Result};

use super::{Flow, Piece, Route, run};
use crate::blocks::segments;
use crate::hosts::Places;
use crate::scratch::Scratch;
use crate::waiting::Boxed;
use crate::{Blocks, Channel, Operands, Team};

const KIB: usize = 1 << 10;
/// Below this, a round costs more than its bytes do.
const SHORTEST_ROUND: usize = 16 * KIB;
/// A round is shared among more lanes once each gets this much.
const LANE_FROM: usize = 64 * KIB;
/// A host reduces a piece by slices once it has this much for each rank. A shorter one goes up a tree,
/// which on a large host is slower than the link.
const SLICED_FROM: usize = 16 * KIB;
/// TCP spreads such a piece over four connections, where a cloud caps each.
const STRIPED_FROM: usize = 64 * KIB;
/// TCP sends no more eagerly, and a rendezvous behind the piece before would leave the link idle.
const LONGEST_PIECE: usize = 512 * KIB;
/// Shorter blocks are joined by host before they are cut.
const LONG_BLOCK: usize = 32 * KIB;

const SPREAD: Flow = Flow { reduction: None, spreads: true };

/// Bytes that have one home.
struct Share {
    input: Buffer,
    output: Buffer,
    /// If there is none, each piece is at home in its lane.
    home: Option<usize>,
}

impl Share {
    fn len(&self) -> usize {
        self.input.len().max(self.output.len())
    }
}

/// The shortest piece that is best for a host of the mean size to reduce.
fn sliced_from(places: Places) -> usize {
    (SLICED_FROM * places.ranks().div_ceil(places.hosts())).min(LONGEST_PIECE)
}

/// Takes the shares of each home host.
fn cut(places: Places, route: Route, element: usize, homes: &[(usize, Vec<Share>)]) -> Vec<Piece> {
    let totals = || homes.iter().map(|(_, shares)| shares.iter().map(Share::len).sum::<usize>());
    let (total, most) = (totals().sum::<usize>(), totals().max().unwrap_or(0));
    let (hosts, has_lanes) = (places.hosts(), places.hosts() < places.ranks());
    let per_hop = || total / route.height(hosts);
    let round = match route {
        // The first round's work within the hosts hides behind no other, and neither does the last's.
        Route::Ring if has_lanes => most.div_ceil(route.lag()).min(total / 16),
        Route::Ring => most.div_ceil(route.lag()),
        // Without lanes, a chain's link has one connection, which only long pieces spread over more.
        Route::Trees if route.is_chain(hosts) && !has_lanes => {
            (per_hop() / 32).max(STRIPED_FROM.min(per_hop() / 16))
        }
        // Some links are idle until the trees have filled.
        Route::Trees => per_hop() / 32,
    };
    let reduces = homes.iter().flat_map(|(_, shares)| shares).any(|it| !it.input.is_empty());
    let lane_from = if reduces { LANE_FROM.max(sliced_from(places)) } else { LANE_FROM };
    let width = (round / lane_from).clamp(1, places.ranks().div_ceil(hosts));
    let longest = round.max(SHORTEST_ROUND).div_ceil(width).min(LONGEST_PIECE);
    let mut pieces = Vec::new();
    for (host, shares) in homes {
        // A round's pieces come from as many shares as there are, so that their homes work at once.
        let mut parts = Vec::new();
        for share in shares.iter().filter(|share| share.len() > 0) {
            let even =
                share.len().div_ceil(share.len().div_ceil(longest)).next_multiple_of(element);
            parts.extend(segments(share.len(), even, element).enumerate().map(|it| (it, share)));
        }
        parts.sort_by_key(|((turn, _), _)| *turn);
        let mut before = 0;
        for (index, ((_, range), share)) in parts.into_iter().enumerate() {
            let part =
                |of: &Buffer| if of.is_empty() { Buffer::EMPTY } else { of.slice(range.clone()) };
            let lane = index % (2 * width);
            pieces.push(Piece {
                input: part(&share.input),
                output: part(&share.output),
                home: share.home.unwrap_or_else(|| places.lane(*host, lane)),
                lane,
                group: match route {
                    Route::Ring => (before + range.len() / 2) / (width * longest),
                    Route::Trees => index / width,
                },
            });
            before += range.len();
        }
    }
    pieces
}

fn rooted<C: Channel>(
    team: &Team<C>,
    root: usize,
    element: usize,
    [input, output]: [&Buffer; 2],
) -> Vec<Piece> {
    let share = Share { input: input.clone(), output: output.clone(), home: Some(root) };
    cut(team.places(), Route::Trees, element, &[(team.places().host_of(root), vec![share])])
}

pub(crate) fn bcast<'a, C: Channel>(team: &'a Team<C>, data: &'a Buffer, root: usize) -> Boxed<'a> {
    Box::pin(async move {
        run(team, Route::Trees, SPREAD, &rooted(team, root, 1, [&Buffer::EMPTY, data])).await
    })
}

pub(crate) fn reduce<'a, C: Channel>(
    team: &'a Team<C>,
    whole: Operands<'a>,
    root: usize,
) -> Boxed<'a> {
    Box::pin(async move {
        let pieces = rooted(team, root, whole.reduction.element(), [whole.input, whole.output]);
        run(team, Route::Trees, Flow { reduction: Some(whole.reduction), spreads: false }, &pieces)
            .await
    })
}

pub(crate) fn allreduce<'a, C: Channel>(
    team: &'a Team<C>,
    route: Route,
    whole: Operands<'a>,
) -> Boxed<'a> {
    Box::pin(async move {
        let (places, element) = (team.places(), whole.reduction.element());
        let homes = if matches!(route, Route::Ring) { places.hosts() } else { 1 };
        let [inputs, outputs] =
            [whole.input, whole.output].map(|it| Blocks::shares(it, homes, element));
        let share = |host| Share { input: inputs.get(host), output: outputs.get(host), home: None };
        let homes = Vec::from_iter((0..homes).map(|host| (host, vec![share(host)])));
        let flow = Flow { reduction: Some(whole.reduction), spreads: true };
        run(team, route, flow, &cut(places, route, element, &homes)).await
    })
}

/// The pieces of blocks that each stay a share of their own.
fn by_rank(places: Places, element: usize, buffers: impl Fn(usize) -> [Buffer; 2]) -> Vec<Piece> {
    let share = |rank| {
        let [input, output] = buffers(rank);
        Share { input, output, home: Some(rank) }
    };
    let home = |host| (host, places.ranks_on(host).map(share).collect());
    cut(places, Route::Ring, element, &Vec::from_iter((0..places.hosts()).map(home)))
}

/// Short blocks, host after host.
struct Joined<'a> {
    places: Places<'a>,
    blocks: &'a Blocks,
    all: Buffer,
    is_copy: bool,
    /// Each host's part of `all`.
    runs: Vec<Range<usize>>,
}

impl<'a> Joined<'a> {
    fn is_worthwhile(places: Places, blocks: &Blocks, long_block: usize) -> bool {
        places.hosts() < places.ranks() && blocks.total() < long_block * places.ranks()
    }

    /// `whole` has the blocks in rank order, if any buffer does.
    fn new(
        places: Places<'a>,
        blocks: &'a Blocks,
        whole: Option<&Buffer>,
        scratch: &mut Scratch,
    ) -> Result<Self> {
        let whole = whole.filter(|_| places.are_consecutive());
        let all = whole.cloned().map_or_else(|| scratch.buffer(blocks.total()), Ok)?;
        let mut end = 0;
        let run = |host| {
            let start = end;
            end += places.ranks_on(host).map(|rank| blocks.size_of(rank)).sum::<usize>();
            start..end
        };
        let runs = (0..places.hosts()).map(run).collect();
        Ok(Self { places, blocks, all, is_copy: whole.is_none(), runs })
    }

    fn run(&self, host: usize) -> Buffer {
        self.all.slice(self.runs[host].clone())
    }

    /// A host's blocks, in a buffer that is laid out as its run.
    fn blocks_in(&self, host: usize, run: &Buffer) -> Blocks {
        Blocks::consecutive(run, self.places.ranks_on(host).map(|rank| self.blocks.size_of(rank)))
    }

    /// Calls `copy` with each of the caller's blocks and its twin, if it has one.
    fn each_twin(&self, copy: impl Fn(&Buffer, &Buffer) -> Result<()>) -> Result<()> {
        let hosts = 0..if self.is_copy { self.places.hosts() } else { 0 };
        let mut end = 0;
        hosts.flat_map(|host| self.places.ranks_on(host)).try_for_each(|rank| {
            let block = self.blocks.get(rank);
            end += block.len();
            copy(&block, &self.all.slice(end - block.len()..end))
        })
    }

    fn pieces(&self, element: usize, buffers: impl Fn(usize) -> [Buffer; 2]) -> Vec<Piece> {
        let home = |host| {
            let [input, output] = buffers(host);
            (host, vec![Share { input, output, home: None }])
        };
        cut(self.places, Route::Ring, element, &Vec::from_iter((0..self.places.hosts()).map(home)))
    }
}

/// This rank's block is in place.
pub(crate) fn allgather<'a, C: Channel>(team: &'a Team<C>, blocks: &'a Blocks) -> Boxed<'a> {
    Box::pin(async move {
        let (places, mut scratch) = (team.places(), Scratch::new());
        if !Joined::is_worthwhile(places, blocks, LONG_BLOCK) {
            let pieces = by_rank(places, 1, |rank| [Buffer::EMPTY, blocks.get(rank)]);
            return run(team, Route::Ring, SPREAD, &pieces).await;
        }
        let whole = blocks.each().map(|_| &blocks.parts()[0]);
        let joined = Joined::new(places, blocks, whole, &mut scratch)?;
        let (host, here) = (team.on_host(), places.host_of(team.rank));
        let ours = joined.blocks_in(here, &joined.run(here));
        let own = joined.is_copy.then(|| blocks.get(team.rank));
        crate::allgather::choose(&host, ours.total()).run(&host, own.as_ref(), &ours).await?;
        let pieces = joined.pieces(1, |host| [Buffer::EMPTY, joined.run(host)]);
        run(team, Route::Ring, SPREAD, &pieces).await?;
        joined.each_twin(|block, twin| block.copy_from(twin))
    })
}

/// The `blocks` make up the input, in order.
pub(crate) fn reduce_scatter<'a, C: Channel>(
    team: &'a Team<C>,
    blocks: &'a Blocks,
    whole: Operands<'a>,
) -> Boxed<'a> {
    Box::pin(async move {
        let (places, element) = (team.places(), whole.reduction.element());
        let flow = Flow { reduction: Some(whole.reduction), spreads: false };
        let only_if = |is_ours, it: &Buffer| if is_ours { it.clone() } else { Buffer::EMPTY };
        // Consecutive blocks are joined without a copy.
        let long_block = if places.are_consecutive() { sliced_from(places) / 2 } else { 0 };
        if !Joined::is_worthwhile(places, blocks, LONG_BLOCK.max(long_block)) {
            let buffers = |rank| [blocks.get(rank), only_if(rank == team.rank, whole.output)];
            return run(team, Route::Ring, flow, &by_rank(places, element, buffers)).await;
        }
        let (mut scratch, mut result_room) = (Scratch::new(), Scratch::new());
        let joined = Joined::new(places, blocks, Some(whole.input), &mut scratch)?;
        joined.each_twin(|block, twin| twin.copy_from(block))?;
        let (host, here) = (team.on_host(), places.host_of(team.rank));
        let results = result_room.buffer(joined.runs[here].len())?;
        let pieces = joined.pieces(element, |it| [joined.run(it), only_if(it == here, &results)]);
        run(team, Route::Ring, flow, &pieces).await?;
        for piece in pieces.iter().filter(|piece| !piece.output.is_empty()) {
            crate::bcast::run(&host, &piece.output, places.place_of(piece.home)).await?;
        }
        whole.output.copy_from(&joined.blocks_in(here, &results).get(host.rank))
    })
}
