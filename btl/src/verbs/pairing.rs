//! Which of two processes' addresses are worth a try, and in what order.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::fmt;

use super::ports::{GidEntry, GidKind};

/// A failure costs seconds, so only this many pairs are tried.
const MOST_TRIES: usize = 4;

/// An address of this process's and one of the peer's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub here: GidEntry,
    pub there: GidEntry,
}

/// How one address would reach the other, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Subnet,
    Routed,
    LinkLocal,
    /// RoCE v1, which no router forwards.
    Switched,
}

impl Pair {
    fn reach(&self) -> Option<Reach> {
        let Self { here, there } = self;
        let family =
            |it: &GidEntry| (it.gid.to_canonical().is_ipv4(), it.gid.is_unicast_link_local());
        let common_bits = (here.gid.to_bits() ^ there.gid.to_bits()).leading_zeros();
        let shares_subnet = common_bits >= here.prefix.max(there.prefix).into();
        match here.kind {
            kind if kind != there.kind => None,
            GidKind::InfiniBand => {
                (shares_subnet && here.partition.admits(there.partition)).then_some(Reach::Subnet)
            }
            _ if family(here) != family(there) => None,
            GidKind::RoceV1 => Some(Reach::Switched),
            GidKind::RoceV2 if here.gid.is_unicast_link_local() => Some(Reach::LinkLocal),
            GidKind::RoceV2 => Some(if shares_subnet { Reach::Subnet } else { Reach::Routed }),
        }
    }

    /// Ports of one name tend to be cabled together, even where a cluster's rails are not joined.
    pub fn is_on_one_rail(&self) -> bool {
        port(&self.here) == port(&self.there)
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {}", self.here, self.there)
    }
}

fn port(address: &GidEntry) -> (&str, u8) {
    (&address.device, address.port)
}

/// The routes to stripe over beside the chosen one. They are as fast and as near, share no port, and
/// cross rails only if it does. Those after it come first, so that ranks still take turns.
pub fn beside(chosen: &Pair, own: &[GidEntry], theirs: &[GidEntry], most: usize) -> Vec<Pair> {
    let is_like = |it: &&GidEntry, end: &GidEntry| {
        it.gigabits == end.gigabits && it.distance <= end.distance && it.kind == end.kind
    };
    let start = own.iter().position(|it| *it == chosen.here).unwrap_or(0);
    let mut routes = vec![chosen.clone()];
    for here in own[start..].iter().chain(&own[..start]).filter(|it| is_like(it, &chosen.here)) {
        let is_free = |pair: &Pair| {
            let shares =
                |it: &Pair| port(&it.here) == port(here) || port(&it.there) == port(&pair.there);
            !routes.iter().any(shares)
        };
        let best = (theirs.iter().filter(|it| is_like(it, &chosen.there)))
            .map(|there| Pair { here: here.clone(), there: there.clone() })
            .filter(|it| it.reach().is_some() && it.reach() <= chosen.reach() && is_free(it))
            .filter(|it| it.is_on_one_rail() || !chosen.is_on_one_rail())
            .min_by_key(|it| !it.is_on_one_rail());
        routes.extend(best);
    }
    routes.into_iter().take(most).skip(1).collect()
}

/// Best first. Equally good pairs take turns by `spread`, so that a host's ranks use all its ports.
pub fn rank(
    own: &[GidEntry],
    theirs: &[GidEntry],
    spread: u32,
    has_separate_rails: bool,
) -> Vec<Pair> {
    let pair =
        |here: &GidEntry, there: &GidEntry| Pair { here: here.clone(), there: there.clone() };
    let mut pairs: Vec<_> =
        own.iter().flat_map(|here| theirs.iter().map(move |there| pair(here, there))).collect();
    pairs.retain(|pair| pair.reach().is_some());
    let merit = |pair: &Pair| {
        let (Pair { here, there }, crosses) = (pair, !pair.is_on_one_rail());
        // A fast fabric that is routed beats a slow management network that is not.
        let is_routable = pair.reach() <= Some(Reach::Routed);
        // Only a shared subnet suggests that two rails are joined.
        let may_be_apart = has_separate_rails || pair.reach() != Some(Reach::Subnet);
        (
            !is_routable,
            (Reverse(here.gigabits.min(there.gigabits)), pair.reach()),
            (crosses && may_be_apart, here.distance.saturating_add(there.distance), crosses),
            (!here.gid.to_canonical().is_ipv4(), here.partition.index),
        )
    };
    pairs.sort_by_cached_key(merit);
    if let Some(best) = pairs.first().map(merit) {
        let equals = pairs.iter().take_while(|pair| merit(pair) == best).count();
        pairs[..equals].rotate_left(spread as usize % equals);
    }
    // If the nearest ports are on rails that are not joined, the next try must not find the same.
    if let Some(straight @ 1..) = pairs.iter().position(Pair::is_on_one_rail)
        && merit(&pairs[straight]).1 == merit(&pairs[0]).1
    {
        pairs[1..=straight].rotate_right(1);
    }
    pairs.truncate(MOST_TRIES);
    pairs
}

#[cfg(test)]
pub mod tests {
    use super::super::ports::Partition;
    use super::*;

    /// RoCE v2 at 100 Gb/s, in a /24 or a /64.
    pub fn address(device: &str, index: u8, ip: &str) -> GidEntry {
        let (gid, prefix) = match ip.parse().unwrap() {
            std::net::IpAddr::V4(ip) => (ip.to_ipv6_mapped(), 120),
            std::net::IpAddr::V6(ip) => (ip, 64),
        };
        let (device, kind, partition) = (device.into(), GidKind::RoceV2, Partition::DEFAULT);
        let (port, lid, gigabits, distance) = (1, 0, 100, 0);
        GidEntry { device, port, index, kind, gid, prefix, lid, partition, gigabits, distance }
    }

    fn order(own: &[GidEntry], theirs: &[GidEntry], spread: u32) -> Vec<(u8, u8)> {
        let pairs = rank(own, theirs, spread, false);
        pairs.iter().map(|pair| (pair.here.index, pair.there.index)).collect()
    }

    #[test]
    fn a_shared_subnet_wins_wherever_it_is_in_the_tables() {
        let v1 = |it| GidEntry { kind: GidKind::RoceV1, ..it };
        let own = [
            v1(address("a", 0, "10.1.0.5")),
            address("a", 1, "fe80::1"),
            address("a", 2, "fd00::5"),
            address("a", 3, "10.1.0.5"),
        ];
        let theirs = [
            v1(address("a", 0, "10.1.0.6")),
            address("a", 1, "fe80::2"),
            address("a", 3, "10.9.0.6"),
            address("a", 7, "10.1.0.6"),
        ];
        assert_eq!(order(&own, &theirs, 0), [(3, 7), (3, 3), (1, 1), (0, 0)]);
        assert_eq!(order(&own[1..3], &theirs[2..], 0), []);
    }

    /// Four InfiniBand adapters, of which two are next to the rank.
    fn socket(near: u8) -> [GidEntry; 4] {
        [0, 1, 2, 3].map(|n| GidEntry {
            kind: GidKind::InfiniBand,
            distance: if n / 2 == near { 0 } else { 2 },
            ..address(&format!("mlx5_{n}"), n, &format!("fe80::{near}:{n}"))
        })
    }

    #[test]
    fn each_rank_gets_its_nearest_port_unless_the_rails_are_separate() {
        let (own, theirs) = (socket(0), socket(1));
        assert_eq!(order(&own, &theirs, 0), [(0, 2), (0, 0), (0, 3), (1, 2)]);
        assert!(rank(&own, &theirs, 0, true).iter().all(Pair::is_on_one_rail));
    }

    #[test]
    fn stripes_take_only_ports_that_are_as_fast_and_as_near() {
        let stripes = |own: &[GidEntry], theirs: &[GidEntry], spread, most| {
            let routes = beside(&rank(own, theirs, spread, false)[0], own, theirs, most);
            Vec::from_iter(routes.iter().map(|it| (it.here.index, it.there.index)))
        };
        let (mut own, theirs) = (socket(0), socket(0));
        assert_eq!([0, 1].map(|spread| stripes(&own, &theirs, spread, 4)), [[(1, 1)], [(0, 0)]]);
        assert_eq!(stripes(&own, &socket(1), 0, 4), [(1, 3)]);
        assert_eq!(stripes(&own, &theirs, 0, 1), []);
        own[1].gigabits = 25;
        assert_eq!(stripes(&own, &theirs, 0, 4), []);
    }

    #[test]
    fn any_distance_that_a_peer_claims_can_be_ranked() {
        let far = GidEntry { distance: u8::MAX, ..address("a", 1, "10.1.0.5") };
        let near = GidEntry { distance: 1, ..address("a", 0, "10.1.0.6") };
        assert_eq!(order(&[far.clone(), near.clone()], &[far, near], 0)[0], (0, 0));
    }

    #[test]
    fn a_partition_needs_a_full_member() {
        let member = |keys: [u16; 2]| {
            let [port, ..] = socket(0);
            let within =
                |(index, key)| GidEntry { partition: Partition { index, key }, ..port.clone() };
            (0..).zip(keys).map(within).collect::<Vec<_>>()
        };
        let best = |own, theirs| {
            let pairs = rank(&member(own), &member(theirs), 1, false);
            pairs.first().map(|it| (it.here.partition.index, it.there.partition.index))
        };
        assert_eq!(best([0xffff, 0x8001], [0x7fff, 0x8001]), Some((0, 0)));
        assert_eq!(best([0x7fff, 0x8001], [0x8001, 0x7fff]), Some((1, 0)));
        assert_eq!(best([0x7fff, 0x8001], [0x7fff, 0x8002]), None);
    }

    #[test]
    fn ports_go_by_speed_then_nearness_then_in_turn() {
        let host = |last: u8, distances: [u8; 2]| {
            let rail = |n: u8| GidEntry {
                distance: distances[usize::from(n)],
                ..address(&format!("fast{n}"), n, &format!("10.{n}.{last}.1"))
            };
            let slow = GidEntry { gigabits: 25, ..address("slow", 9, &format!("10.9.0.{last}")) };
            [slow, rail(0), rail(1)]
        };
        assert_eq!(order(&host(1, [2, 0]), &host(2, [1, 1]), 0)[..2], [(1, 1), (0, 0)]);
        let (own, theirs) = (host(1, [0, 0]), host(2, [0, 0]));
        assert_eq!([4, 5].map(|spread| order(&own, &theirs, spread)[0]), [(0, 0), (1, 1)]);
    }
}
