//! The ways that pieces take between hosts, and the round in which each host sees to each.

use smallvec::SmallVec;

use super::{Flow, Piece};
use crate::hosts::Places;

/// Up to so many hosts a chain fills as soon as two trees, and no link is shared by two streams.
const CHAINED: usize = 7;

#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// A chain from the home through all other hosts. With homes on all h hosts, each link carries
    /// (h - 1)/h of the data, in h - 1 steps.
    Ring,
    /// Two binary trees below the home, which take the groups in turn. A host has children in at most
    /// one, so each link carries all the data once, in log h steps. On few hosts both are one chain.
    Trees,
}

/// What a host does with a piece in one round.
pub(super) struct Step {
    pub round: usize,
    pub piece: usize,
    /// The ranks of the lane: here, where its messages come from, and where it sends to.
    pub lane: usize,
    pub from: SmallVec<[usize; 2]>,
    pub to: SmallVec<[usize; 2]>,
    pub reduces: bool,
    /// The lane ends the step with the piece's final value.
    pub has_result: bool,
}

impl Step {
    /// The buffers that its lane needs: for the host's own reduction, and for each message to be
    /// combined with that.
    pub fn rooms(&self) -> usize {
        if self.reduces { 1 + self.from.len() } else { 0 }
    }
}

/// A host's place in a piece's tree. Hosts are given by their distance from the home.
struct Node {
    depth: usize,
    parent: Option<usize>,
    children: [usize; 2],
}

impl Route {
    /// With one, a link would be idle from the arrival of a round's data until the next has left. In a
    /// tree a piece also waits behind the one for its sibling.
    pub(super) fn lag(self) -> usize {
        match self {
            Self::Ring => 2,
            Self::Trees => 4,
        }
    }

    pub(super) fn is_chain(self, hosts: usize) -> bool {
        matches!(self, Self::Ring) || hosts <= CHAINED
    }

    pub(super) fn height(self, hosts: usize) -> usize {
        if self.is_chain(hosts) { hosts - 1 } else { (hosts - 1).ilog2() as usize + 1 }
    }

    /// A child that is missing is `hosts` or further away.
    fn node(self, hosts: usize, group: usize, distance: usize) -> Node {
        if self.is_chain(hosts) {
            let children = [distance + 1, hosts];
            return Node { depth: distance, parent: distance.checked_sub(1), children };
        }
        // Both trees are heaps, and the second numbers the hosts from the far end.
        let turned = |it| if group % 2 == 1 && (1..hosts).contains(&it) { hosts - it } else { it };
        match turned(distance) {
            0 => Node { depth: 0, parent: None, children: [turned(1), hosts] },
            index => Node {
                depth: index.ilog2() as usize + 1,
                parent: Some(turned(index / 2)),
                children: [2 * index, 2 * index + 1].map(turned),
            },
        }
    }

    /// The round in which a group sets out. A ring is full until its first groups have gone round.
    fn start(self, hosts: usize, group: usize) -> usize {
        match self {
            Self::Ring => group / self.lag() * self.lag() * (hosts - 1) + group % self.lag(),
            Self::Trees => group,
        }
    }

    /// Those of this rank's host, in their order.
    pub(super) fn steps(
        self,
        places: Places,
        rank: usize,
        flow: Flow,
        pieces: &[Piece],
    ) -> Vec<Step> {
        let (hosts, mut steps) = (places.hosts(), Vec::new());
        let way_up = if flow.reduction.is_some() { self.height(hosts) } else { 0 };
        for (piece, &Piece { home, lane, group, .. }) in pieces.iter().enumerate() {
            let home_host = places.host_of(home);
            let lane_at = |distance| match distance {
                0 => home,
                _ => places.lane((home_host + distance) % hosts, lane),
            };
            let distance = (places.host_of(rank) + hosts - home_host) % hosts;
            let Node { depth, parent, children } = self.node(hosts, group, distance);
            let above = || parent.into_iter().map(lane_at).collect();
            let below = || children.into_iter().filter(|&it| it < hosts).map(lane_at).collect();
            let mut add = |hops: usize, from, to, reduces, has_result| {
                let (round, lane) =
                    (self.start(hosts, group) + hops * self.lag(), lane_at(distance));
                steps.push(Step { round, piece, lane, from, to, reduces, has_result });
            };
            let turns_here = way_up > 0 && depth == 0;
            if way_up > 0 {
                let to = if turns_here && flow.spreads { below() } else { above() };
                add(way_up - depth, below(), to, true, turns_here);
            }
            if flow.spreads && !turns_here {
                add(way_up + depth, above(), below(), false, true);
            }
        }
        steps.sort_by_key(|step| step.round);
        steps
    }
}
