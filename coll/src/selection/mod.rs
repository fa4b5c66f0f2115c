//! Which algorithm runs when. The module `table` has the data.
//!
//! A choice depends only on values that all ranks of the call share: those in its signature, and
//! those that are fixed with the communicator. Layouts and aliasing never enter.

mod table;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Mutex;

pub use self::table::Selection;
use crate::operator::WHOLE_VECTOR;
use crate::shared::Hierarchy;
use crate::{Channel, Reduction, Roster, Team};

bitflags::bitflags! {
    /// What is true of a call and its ranks.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Facts: u16 {
        /// Ranks outnumber cores, so that every step costs each of them a context switch.
        const CROWDED = 1;
        /// More than eight, and not crowded.
        const MANY_HOSTS = 1 << 1;
        /// Many hosts with one rank each, as among hosts' leaders.
        const WIDE = 1 << 2;
        const POWER_OF_TWO = 1 << 3;
        /// Several ranks on each of several hosts.
        const LEVELS = 1 << 4;
        /// The ranks have an arena.
        const SHARED = 1 << 5;
        const COMMUTATIVE = 1 << 6;
        /// Going by levels keeps whatever order the operator needs.
        const IN_ORDER = 1 << 7;
        /// The vector may be cut into a share for each rank.
        const DIVISIBLE = 1 << 8;
        /// All ranks know the one size of all blocks.
        const EVEN = 1 << 9;
        const IN_PLACE = 1 << 10;
        /// The ranks share one host's memory. Unlike an arena that never changes, so it is what
        /// reductions go by: their order of operations must be the same in every call.
        const ONE_HOST = 1 << 11;
        /// The team is a whole group, on several hosts.
        const ACROSS = 1 << 12;
        /// If a host's ranks share out the other hosts, each gets only a few.
        const FULL_HOSTS = 1 << 13;
    }
}

/// An algorithm, its limits, and the calls for which it is chosen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule<A> {
    name: &'static str,
    algorithm: A,
    /// Without these it would be wrong, so they hold even when a user asks for it.
    needs: Facts,
    /// Those of the facts in `mask` that must hold, while the others must not.
    when: Facts,
    mask: Facts,
    most_ranks: usize,
    /// It takes calls up to the larger of these.
    most_bytes: usize,
    most_bytes_per_rank: usize,
    /// And from the larger of these on.
    least_bytes: usize,
    least_bytes_per_host: usize,
    /// Only a rule that has `least_bytes` looks at this, which spares short calls the test.
    least_ranks: usize,
}

const fn rule<A>(name: &'static str, algorithm: A) -> Rule<A> {
    let (none, most) = (Facts::empty(), usize::MAX);
    Rule {
        name,
        algorithm,
        needs: none,
        when: none,
        mask: none,
        most_ranks: most,
        most_bytes: most,
        most_bytes_per_rank: 0,
        least_bytes: 0,
        least_bytes_per_host: 0,
        least_ranks: 0,
    }
}

impl<A: Copy> Rule<A> {
    const fn needs(self, facts: Facts) -> Self {
        Self { needs: self.needs.union(facts), ..self.when(facts) }
    }

    const fn when(self, facts: Facts) -> Self {
        Self { when: self.when.union(facts), ..self.unless(facts) }
    }

    const fn unless(self, facts: Facts) -> Self {
        Self { mask: self.mask.union(facts), ..self }
    }

    const fn ranks(self, most_ranks: usize) -> Self {
        Self { most_ranks, ..self }
    }

    const fn bytes(self, most_bytes: usize) -> Self {
        self.bytes_or_per_rank(most_bytes, 0)
    }

    const fn bytes_or_per_rank(self, most_bytes: usize, most_bytes_per_rank: usize) -> Self {
        Self { most_bytes, most_bytes_per_rank, ..self }
    }

    const fn least_bytes(self, least_bytes: usize, least_bytes_per_host: usize) -> Self {
        Self { least_bytes, least_bytes_per_host, ..self }
    }

    const fn least_ranks(self, least_ranks: usize) -> Self {
        Self { least_ranks, ..self }
    }

    #[inline(always)]
    fn takes(&self, facts: Facts, ranks: usize, hosts: impl Fn() -> usize, bytes: usize) -> bool {
        facts & self.mask == self.when
            && ranks <= self.most_ranks
            && (bytes <= self.most_bytes || bytes <= self.most_bytes_per_rank * ranks)
            && (self.least_bytes == 0
                || ranks >= self.least_ranks
                    && bytes >= self.least_bytes.max(self.least_bytes_per_host * hosts()))
    }
}

/// The rules of one collective. The first that takes a call wins, and the last takes every call.
pub(crate) struct Rules<A: Copy + 'static> {
    collective: &'static str,
    rules: Cow<'static, [Rule<A>]>,
}

impl<A: Copy> Rules<A> {
    /// Makes an algorithm take every call of up to so many bytes that it can, and no others.
    fn prefer(&mut self, name: &str, most_bytes: usize) -> Result<(), String> {
        let Some(&Rule { name, algorithm, needs, .. }) =
            self.rules.iter().rfind(|it| it.name == name)
        else {
            let names = Vec::from_iter(BTreeSet::from_iter(self.rules.iter().map(|it| it.name)));
            return Err(format!(
                "{} has no algorithm `{name}`; it has {}",
                self.collective,
                names.join(", ")
            ));
        };
        let (last, others) = self.rules.split_last().expect("there is a last rule");
        let first = rule(name, algorithm).needs(needs).bytes(most_bytes);
        let others = others.iter().filter(|it| it.name != name);
        self.rules = [&first].into_iter().chain(others).chain([last]).copied().collect();
        Ok(())
    }
}

/// Says each choice once.
pub(crate) struct Reporter {
    say: fn(&str),
    said: Mutex<BTreeSet<(&'static str, &'static str, usize)>>,
}

impl Selection {
    /// Has `say` called with a sentence, on the first rank of a call, when an algorithm is first
    /// chosen for some number of ranks.
    pub fn report_to(&mut self, say: fn(&str)) {
        self.reporter = Some(Reporter { say, said: Mutex::default() });
    }
}

impl Reporter {
    #[cold]
    fn report(&self, collective: &'static str, name: &'static str, ranks: usize, bytes: usize) {
        if self.said.lock().expect("no holder panics").insert((collective, name, ranks)) {
            (self.say)(&format!("{collective} of {bytes} bytes on {ranks} ranks uses {name}"));
        }
    }
}

impl Facts {
    /// Those of all calls in an arena.
    pub(crate) fn in_arena(members: usize, is_crowded: bool) -> Self {
        let mut facts = Self::SHARED | Self::ONE_HOST;
        facts.set(Self::CROWDED, is_crowded);
        facts.set(Self::POWER_OF_TWO, members.is_power_of_two());
        facts
    }
}

impl<C: Channel> Team<'_, C> {
    #[inline(always)]
    pub(crate) fn choose<A: Copy + 'static>(
        &self,
        of: impl Fn(&Selection) -> &Rules<A>,
        facts: Facts,
        bytes: usize,
    ) -> A {
        let selection = self.channel.roster().selection();
        let Rules { collective, rules } = of(selection);
        let rule = rules.iter().find(|it| it.takes(facts, self.size, || self.host_count(), bytes));
        let rule = rule.expect("the last rule takes every call");
        if let Some(reporter) = selection.reporter.as_ref().filter(|_| self.rank == 0) {
            reporter.report(collective, rule.name, self.size, bytes);
        }
        rule.algorithm
    }

    #[inline(always)]
    pub(crate) fn facts(&self) -> Facts {
        if let Some(shared) = self.shared() {
            return shared.facts();
        }
        let (mut facts, hosts) = (Facts::empty(), self.host_count());
        let is_crowded = self.is_crowded();
        facts.set(Facts::CROWDED, is_crowded);
        facts.set(Facts::POWER_OF_TWO, self.size.is_power_of_two());
        if hosts > 1 {
            facts.set(Facts::ACROSS, self.is_whole());
            facts.set(Facts::LEVELS, self.hosts().is_some());
            facts.set(Facts::MANY_HOSTS, hosts > 8 && !is_crowded);
            facts.set(Facts::WIDE, hosts > 8 && !is_crowded && hosts == self.size);
        }
        facts
    }

    #[inline(always)]
    pub(crate) fn facts_of(&self, reduction: &Reduction, bytes: usize) -> Facts {
        let mut facts = self.facts() | Facts::COMMUTATIVE | Facts::IN_ORDER;
        if !facts.contains(Facts::ONE_HOST) && self.could_share_arena() {
            facts |= Facts::ONE_HOST;
        }
        facts.set(Facts::DIVISIBLE, bytes >= reduction.element().saturating_mul(self.size));
        if reduction.as_predefined().is_some() {
            facts
        } else {
            self.limit_to_user(facts, reduction, bytes)
        }
    }

    #[inline(never)]
    fn limit_to_user(&self, mut facts: Facts, reduction: &Reduction, bytes: usize) -> Facts {
        if bytes <= WHOLE_VECTOR {
            facts -= Facts::DIVISIBLE;
        }
        if !reduction.is_commutative() {
            let by_hosts = || self.hosts().is_some_and(|hosts| hosts.are_consecutive());
            facts -= Facts::COMMUTATIVE;
            facts.set(
                Facts::IN_ORDER,
                self.hierarchy(0).map_or_else(by_hosts, Hierarchy::keeps_order),
            );
        }
        facts
    }
}
