//! The tree that follows a host's caches, NUMA nodes and packages.

use std::ops::Range;
use std::sync::OnceLock;

/// A rank's package, NUMA node and last cache.
pub type Place = [u16; 3];

/// The members in an order in which each part of the machine is a range, and this member's view of
/// the levels.
pub(crate) struct Hierarchy {
    order: Box<[u32]>,
    positions: Box<[u32]>,
    position: usize,
    /// From the lowest up: the borders of the groups into which this member's own falls.
    levels: Vec<Vec<usize>>,
    /// By root, from its first use on.
    branches: Box<[OnceLock<Branch>]>,
}

/// A member's children and its parent.
type Branch = (Box<[Child]>, Option<usize>);

pub(crate) struct Child {
    pub member: usize,
    /// Its whole group comes before this member's.
    pub is_before: bool,
}

impl Hierarchy {
    /// No level has more than `radix` groups.
    pub fn new(places: &[Place], me: usize, radix: usize) -> Self {
        let mut order: Box<[u32]> = (0..places.len() as u32).collect();
        // By first appearance, so that ranks which were bound in order stay in order.
        let first_with = |member: usize, depth| {
            places.iter().position(|it| it[..=depth] == places[member][..=depth])
        };
        order.sort_by_cached_key(|&member| {
            [0, 1, 2].map(|depth| first_with(member as usize, depth))
        });
        let mut positions = order.clone();
        (0..).zip(&order).for_each(|(position, &member)| positions[member as usize] = position);
        let position = positions[me] as usize;

        let (mut levels, mut group) = (Vec::new(), 0..places.len());
        for depth in 0..4 {
            let part =
                |at: usize| places[order[at] as usize].get(depth).map_or(at, |&it| it.into());
            let starts = group.clone().filter(|&at| at == group.start || part(at) != part(at - 1));
            let mut borders: Vec<_> = starts.chain([group.end]).collect();
            while borders.len() > 2 {
                let (count, own) =
                    (borders.len() - 1, borders.partition_point(|&it| it <= position) - 1);
                let joined = std::iter::successors(Some(1), |&it| Some(it * radix))
                    .find(|&it| count <= it * radix);
                let joined = joined.expect("the powers grow");
                levels.push(
                    borders
                        .iter()
                        .step_by(joined)
                        .take(count.div_ceil(joined))
                        .chain(borders.last())
                        .copied()
                        .collect(),
                );
                let first = own / joined * joined;
                borders = borders[first..=count.min(first + joined)].to_vec();
            }
            group = borders[0]..borders[1];
        }
        levels.reverse();
        let branches = places.iter().map(|_| OnceLock::new()).collect();
        Self { order, positions, position, levels, branches }
    }

    pub fn keeps_order(&self) -> bool {
        self.order.is_sorted()
    }

    /// The member that lies so far before this one in a ring through all.
    pub fn before(&self, distance: usize) -> usize {
        self.order[(self.position + self.order.len() - distance) % self.order.len()] as usize
    }

    /// The root leads the groups that it lies in, and the first member any other.
    fn leader(&self, group: Range<usize>, root: usize) -> usize {
        if group.contains(&(self.positions[root] as usize)) {
            root
        } else {
            self.order[group.start] as usize
        }
    }

    /// This member's children and its parent.
    #[inline(always)]
    pub fn tree(&self, root: usize) -> (&[Child], Option<usize>) {
        let (children, parent) = self.branches[root].get_or_init(|| self.branch(root));
        (children, *parent)
    }

    /// The levels whose whole group this member leads, and its leader in the next.
    fn branch(&self, root: usize) -> Branch {
        let me = self.order[self.position] as usize;
        let leader =
            |borders: &Vec<usize>| self.leader(borders[0]..borders[borders.len() - 1], root);
        let height = self.levels.iter().take_while(|borders| leader(borders) == me).count();
        let children = self.levels[..height].iter().flat_map(move |borders| {
            // Outwards, so that each group borders on those before it.
            let own = borders.partition_point(|&it| it <= self.position) - 1;
            (0..borders.len() - 2).map(move |turn| {
                let group = if turn < own { own - 1 - turn } else { turn + 1 };
                Child {
                    member: self.leader(borders[group]..borders[group + 1], root),
                    is_before: group < own,
                }
            })
        });
        (children.collect(), self.levels.get(height).map(leader))
    }
}

#[test]
fn every_member_has_one_way_to_the_root_which_leaves_each_part_once() {
    for (size, radix) in [(1, 2), (2, 8), (7, 2), (24, 3), (50, 8), (50, 64)] {
        let places: Vec<Place> =
            (0..size).map(|it| [it % 2, it % 4, it % 4 + it / 20 * 4]).collect();
        let all: Vec<_> = (0..places.len()).map(|me| Hierarchy::new(&places, me, radix)).collect();
        for root in [0, all.len() / 2] {
            let edges = || {
                (0..all.len())
                    .flat_map(|me| all[me].tree(root).0.iter().map(move |it| (me, it.member)))
            };
            assert!(edges().all(|(me, child)| all[child].tree(root).1 == Some(me)));
            assert_eq!((edges().count(), all[root].tree(root).1), (all.len() - 1, None));
            for depth in 0..3 {
                let parts =
                    std::collections::BTreeSet::from_iter(places.iter().map(|it| it[depth]));
                let crossings = edges().filter(|&(a, b)| places[a][depth] != places[b][depth]);
                assert_eq!(crossings.count(), parts.len() - 1);
            }
        }
    }
}
