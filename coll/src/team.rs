//! The ranks that run an algorithm together: a whole group, or one level of it.

use candor_btl::Body;
use candor_pml::{Buffer, Primitive, Result};

use crate::hosts::Places;
use crate::overlap::{overlap, same_place};
use crate::scratch::Scratch;
use crate::shared::{Arena, Hierarchy, Shared};
use crate::{Channel, Hosts, Roster, Terms, mismatch};

/// Some members, numbered from zero, within one call. The module `transfer` moves their data.
pub struct Team<'a, C> {
    pub(crate) channel: &'a C,
    pub(crate) terms: &'a Terms<'a>,
    /// This process's number. It means nothing in the remote team.
    pub(crate) rank: usize,
    pub(crate) size: usize,
    members: Members<'a>,
    /// The team is all of the group's ranks on this host.
    pub(crate) is_host: bool,
    /// That of the group's ranks on this host.
    arena: Option<&'a Arena>,
}

#[derive(Clone, Copy)]
enum Members<'a> {
    All,
    From(usize),
    Host(&'a [u32]),
    /// Not all of a host's.
    Some(&'a [u32]),
    /// One rank of each host: `root` on its own host, and the lowest elsewhere.
    Leaders {
        hosts: &'a Hosts,
        root: usize,
    },
    /// The highest rank of each host, from host `first` on.
    Last {
        hosts: &'a Hosts,
        first: usize,
    },
}

/// A team, split for a collective that goes within hosts and among them.
pub(crate) struct Levels<'a, C> {
    pub hosts: &'a Hosts,
    pub host: Team<'a, C>,
    /// The leader's number in `host`.
    pub leader: usize,
    /// Only a leader has this.
    pub leaders: Option<Team<'a, C>>,
    /// The root's number among the leaders.
    pub root: usize,
}

impl<'a, C: Channel> Team<'a, C> {
    /// The whole local group.
    #[inline]
    pub(crate) fn new(channel: &'a C, terms: &'a Terms<'a>, arena: Option<&'a Arena>) -> Self {
        let roster = channel.roster();
        Self {
            channel,
            terms,
            rank: roster.rank(),
            size: roster.size(),
            members: Members::All,
            is_host: !roster.spans_hosts(),
            arena,
        }
    }

    fn part(&self, members: Members<'a>, rank: usize, size: usize) -> Self {
        Self { rank, size, members, is_host: matches!(members, Members::Host(_)), ..*self }
    }

    pub(crate) fn without_arena(&self) -> Self {
        Self { arena: None, ..*self }
    }

    #[inline(always)]
    pub(crate) fn is_whole(&self) -> bool {
        matches!(self.members, Members::All)
    }

    /// If the team is all the members of an arena.
    #[inline(always)]
    pub(crate) fn shared(&'a self) -> Option<Shared<'a, C>> {
        self.arena.filter(|_| self.is_host).map(|arena| Shared::new(self, arena))
    }

    #[inline(always)]
    pub(crate) fn could_share_arena(&self) -> bool {
        self.is_host && self.channel.roster().neighbours().is_some()
    }

    /// The way up the machine's levels for so many bytes, if the team is ranks that could share an
    /// arena. The order of the ranks is the same for any.
    #[inline(always)]
    pub(crate) fn hierarchy(&self, bytes: usize) -> Option<&'a Hierarchy> {
        Some(self.is_host.then(|| self.channel.roster().neighbours())??.fan_in(bytes))
    }

    /// For an algorithm whose rule has made sure of that.
    #[inline(always)]
    pub(crate) fn in_arena(&'a self) -> Shared<'a, C> {
        Shared::new(self, self.arena.expect("the algorithm needs an arena"))
    }

    /// The group's ranks on this host.
    pub(crate) fn on_host(&self) -> Self {
        self.hosts().map_or(Self { ..*self }, |_| self.levels(0).host)
    }

    pub(crate) fn remote(&self) -> Self {
        self.part(Members::From(self.size), usize::MAX, self.channel.roster().remote_size())
    }

    /// The team of a scan without its rank 0, which must not ask.
    pub(crate) fn after_first(&self) -> Self {
        let members = match self.members {
            Members::All => Members::From(1),
            Members::Host(ranks) => Members::Some(&ranks[1..]),
            Members::Last { hosts, first } => Members::Last { hosts, first: first + 1 },
            _ => unreachable!("no other team makes an exclusive scan"),
        };
        self.part(members, self.rank - 1, self.size - 1)
    }

    /// The highest rank of each host, if this is one.
    pub(crate) fn last_ranks(&self) -> Option<Self> {
        let hosts = self.hosts().expect("the algorithm needs levels");
        let (members, here) = (Members::Last { hosts, first: 0 }, hosts.host_of(self.rank));
        Some(self.part(members, here, hosts.leaders().len()))
            .filter(|it| it.member(here) == self.rank)
    }

    pub(crate) fn places(&self) -> Places<'a> {
        Places::new(self.hosts(), self.size)
    }

    /// The hosts, if this is a whole group in which going by levels can help.
    #[inline]
    pub(crate) fn hosts(&self) -> Option<&'a Hosts> {
        self.is_whole().then(|| self.channel.roster().hosts())?
    }

    pub(crate) fn levels(&self, root: usize) -> Levels<'a, C> {
        let hosts = self.hosts().expect("the algorithm needs levels");
        let (here, root_host) = (hosts.host_of(self.rank), hosts.host_of(root));
        let neighbours = hosts.neighbours_of(self.rank);
        let host =
            self.part(Members::Host(neighbours), hosts.place_of(self.rank), neighbours.len());
        let leader = if here == root_host { hosts.place_of(root) } else { 0 };
        let leaders = (host.rank == leader)
            .then(|| self.part(Members::Leaders { hosts, root }, here, hosts.leaders().len()));
        Levels { hosts, host, leader, leaders, root: root_host }
    }

    #[inline(always)]
    pub(crate) fn member(&self, rank: usize) -> usize {
        if self.is_whole() { rank } else { self.member_of_part(rank) }
    }

    fn member_of_part(&self, rank: usize) -> usize {
        match self.members {
            Members::All => rank,
            Members::From(first) => first + rank,
            Members::Host(ranks) | Members::Some(ranks) => ranks[rank] as usize,
            Members::Last { hosts, first } => {
                *hosts.ranks()[first + rank].last().expect("no host is empty") as usize
            }
            Members::Leaders { hosts, root } if hosts.host_of(root) == rank => root,
            Members::Leaders { hosts, .. } => hosts.leaders()[rank] as usize,
        }
    }

    #[inline]
    pub(crate) fn host_count(&self) -> usize {
        let roster = self.channel.roster();
        match self.members {
            _ if self.is_host => 1,
            Members::Some(_) => 1,
            _ if !roster.spans_hosts() => 1,
            _ => roster.hosts().map_or(self.size, |hosts| hosts.leaders().len()),
        }
    }

    #[inline]
    pub(crate) fn is_crowded(&self) -> bool {
        self.channel.roster().crowded()
            && !matches!(self.members, Members::Leaders { .. } | Members::Last { .. })
    }

    /// The rank `distance` further round the ring, where `distance` is at most the size.
    #[inline]
    pub(crate) fn after(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank >= self.size { rank - self.size } else { rank }
    }

    #[inline]
    pub(crate) fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    /// The part of a block that `sent` bytes from this member fill, if they suit it.
    #[inline]
    pub(crate) fn fit(
        &self,
        from: usize,
        sent: (usize, Option<Primitive>),
        block: &Buffer,
    ) -> Result<Buffer> {
        if self.terms.signature.admits(sent.0, block.len()) {
            return Ok(block.slice(0..sent.0));
        }
        let (roster, from) = (self.channel.roster(), self.member(from));
        Err(mismatch::wrong_size(self.terms, roster, from, sent, block.len()))
    }

    /// Moves the block that this rank sends to itself. The two may overlap.
    #[inline]
    pub(crate) fn keep(&self, data: &Buffer, into: &Buffer) -> Result<()> {
        let into = &self.fit(self.rank, (data.len(), self.terms.label.sent), into)?;
        match data.as_slice() {
            // The other ranks' blocks pass through the same caches.
            Some(bytes) if !overlap(data, into) => {
                into.write_part(0, bytes, bytes.len() * self.size)
            }
            _ => keep_otherwise(data.clone(), into.clone()),
        }
    }
}

#[inline(never)]
fn keep_otherwise(data: Buffer, into: Buffer) -> Result<()> {
    if !overlap(&data, &into) {
        into.copy_from(&data)?;
    } else if !same_place(&data, &into) {
        let mut scratch = Scratch::new();
        into.copy_from(&scratch.copy_of(&data)?)?;
    }
    Ok(())
}
