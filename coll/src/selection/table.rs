//! Every algorithm, with its limits and thresholds.
//!
//! Where ranks are crowded it pays to send more messages in fewer steps. The thresholds for many
//! hosts come from the simulator's model of a network, in which a step costs as much as about 20 KiB
//! of data; `make simulate-scale` holds them against it.
//!
//! With one rank on each host, a pipeline still keeps the links busy where steps in turn leave them
//! idle for a quarter of the time. But two such hosts have only one step, and are better off without.

use std::borrow::Cow;

use super::{Facts, Reporter, Rule, Rules, rule};
use crate::pipeline::Route;
use crate::shared::{SHORT_FOR_TWO, Slicing, TINY_FOR_TWO};

const KIB: usize = 1 << 10;
/// What a rank works on at a time, so that it is still in the cache for the next step.
const SEGMENT: usize = 256 * KIB;
/// The radix of a tree that is flat on most crowded hosts.
const FLAT: usize = 64;

const ACROSS: Facts = Facts::ACROSS;
const COMMUTATIVE: Facts = Facts::COMMUTATIVE;
const CROWDED: Facts = Facts::CROWDED;
const DIVISIBLE: Facts = Facts::DIVISIBLE;
const EVEN: Facts = Facts::EVEN;
const FULL_HOSTS: Facts = Facts::FULL_HOSTS;
const IN_ORDER: Facts = Facts::IN_ORDER;
const IN_PLACE: Facts = Facts::IN_PLACE;
const LEVELS: Facts = Facts::LEVELS;
const MANY_HOSTS: Facts = Facts::MANY_HOSTS;
const ONE_HOST: Facts = Facts::ONE_HOST;
const POWER_OF_TWO: Facts = Facts::POWER_OF_TWO;
const SHARED: Facts = Facts::SHARED;
const WIDE: Facts = Facts::WIDE;

macro_rules! table {
    ($($(#[$doc:meta])* $collective:ident: $module:ident { $($rule:expr,)* })*) => {
        /// The rules in force for all collectives.
        pub struct Selection {
            $($(#[$doc])* pub(crate) $collective: Rules<crate::$module::Algorithm>,)*
            pub(super) reporter: Option<Reporter>,
        }

        impl Selection {
            pub const USUAL: Self = Self {
                $($collective: {
                    use crate::$module::Algorithm::{self, *};
                    const RULES: &[Rule<Algorithm>] = &[$($rule,)*];
                    Rules { collective: stringify!($collective), rules: Cow::Borrowed(RULES) }
                },)*
                reporter: None,
            };

            /// Makes an algorithm take every call of up to so many bytes that it can, and no others.
            pub fn prefer(&mut self, collective: &str, algorithm: &str, most_bytes: usize) -> Result<(), String> {
                match collective {
                    $(stringify!($collective) => self.$collective.prefer(algorithm, most_bytes),)*
                    _ => {
                        let all = [$(stringify!($collective)),*].join(", ");
                        Err(format!("there is no collective `{collective}`; there are {all}"))
                    }
                }
            }

            /// Each collective with each of its algorithms, some of them more than once.
            pub fn names(&self) -> Vec<(&'static str, &'static str)> {
                let mut names = Vec::new();
                $(names.extend(self.$collective.rules.iter().map(|it| (stringify!($collective), it.name)));)*
                names
            }
        }
    };
}

table! {
    barrier: barrier {
        rule("shared_all_pairs", SharedAllPairs).needs(SHARED).ranks(8),
        rule("shared_all_pairs", SharedAllPairs).needs(SHARED).when(CROWDED).ranks(64),
        rule("shared_tree", SharedTree).needs(SHARED),
        rule("levels", Levels).needs(LEVELS),
        rule("dissemination", Dissemination { radix: 3 }).ranks(3),
        rule("dissemination", Dissemination { radix: 16 }).when(CROWDED).ranks(16),
        rule("dissemination", Dissemination { radix: 8 }).when(CROWDED),
        rule("dissemination", Dissemination { radix: 4 }).when(WIDE),
        rule("dissemination", Dissemination { radix: 2 }),
    }

    bcast: bcast {
        rule("shared_tree", SharedTree).needs(SHARED).bytes(TINY_FOR_TWO),
        rule("tree", Tree { radix: 2 }).ranks(2).bytes(SHORT_FOR_TWO),
        rule("shared_tree", SharedTree).needs(SHARED),
        rule("tree", Tree { radix: 2 }).when(ACROSS).ranks(2),
        rule("pipeline", Pipeline).needs(ACROSS).least_bytes(128 * KIB, 0),
        rule("levels", Levels).needs(LEVELS),
        rule("tree", Tree { radix: FLAT }).when(CROWDED),
        rule("tree", Tree { radix: 4 }).bytes(256),
        rule("tree", Tree { radix: 4 }).when(WIDE).bytes(16 * KIB),
        rule("tree", Tree { radix: 2 }).ranks(3),
        rule("tree", Tree { radix: 2 }).when(WIDE).bytes_or_per_rank(128 * KIB - 1, 4 * KIB - 1),
        rule("tree", Tree { radix: 2 }).unless(WIDE).bytes_or_per_rank(256 * KIB - 1, 8 * KIB - 1),
        rule("scatter_ring", ScatterRing),
    }

    /// No size enters, since ranks know only their own.
    gather: gather {
        rule("direct", Direct).ranks(2),
        rule("shared", Shared).needs(SHARED),
        rule("direct", Direct).ranks(8),
        rule("tree", Tree { radix: 4 }).when(LEVELS).unless(CROWDED),
        rule("tree", Tree { radix: FLAT }).when(LEVELS),
        rule("direct", Direct).when(CROWDED).ranks(64),
        rule("tree", Tree { radix: FLAT }).when(CROWDED),
        rule("tree", Tree { radix: 4 }),
    }

    scatter: gather {
        rule("direct", Direct).ranks(2),
        rule("shared", Shared).needs(SHARED),
        rule("direct", Direct).ranks(8),
        rule("tree", Tree { radix: 4 }).when(LEVELS).unless(CROWDED),
        rule("tree", Tree { radix: FLAT }).when(LEVELS),
        rule("direct", Direct).when(CROWDED).ranks(64),
        rule("tree", Tree { radix: FLAT }).when(CROWDED),
        rule("tree", Tree { radix: 4 }),
    }

    /// The bytes are those of all blocks together.
    allgather: allgather {
        rule("shared", Shared).needs(SHARED).bytes(2 * TINY_FOR_TWO),
        rule("direct", Direct).ranks(2).bytes(2 * SHORT_FOR_TWO),
        rule("shared", Shared).needs(SHARED),
        rule("pipeline", Pipeline).needs(ACROSS).when(LEVELS).least_bytes(128 * KIB, 32 * KIB),
        rule("pipeline", Pipeline).needs(ACROSS).least_bytes(128 * KIB, 128 * KIB).least_ranks(3),
        rule("levels", Levels).needs(LEVELS),
        rule("direct", Direct).ranks(4),
        rule("direct", Direct).when(CROWDED).ranks(16),
        rule("bruck", Bruck).when(WIDE).bytes_or_per_rank(0, 32 * KIB),
        rule("bruck", Bruck).bytes_or_per_rank(0, 4 * KIB),
        rule("direct", Direct).when(CROWDED),
        rule("ring", Ring),
    }

    /// The bytes are those of one block, or on many hosts those of one from each rank of a host.
    alltoall: alltoall {
        rule("direct", Direct { window: 32 }).unless(IN_PLACE).ranks(2),
        rule("shared", Shared).needs(SHARED).unless(IN_PLACE),
        rule("shared", Shared).needs(SHARED).when(EVEN).bytes(8 * KIB),
        rule("rounds", Rounds).needs(SHARED.union(IN_PLACE).union(EVEN)).when(CROWDED).ranks(64),
        rule("levels", Levels).needs(LEVELS.union(EVEN)).when(FULL_HOSTS).bytes(256),
        rule("direct", Direct { window: 64 }).when(CROWDED.union(EVEN)).ranks(64).bytes(8 * KIB),
        rule("bruck", Bruck).needs(EVEN).when(MANY_HOSTS).unless(FULL_HOSTS).bytes(KIB),
        rule("direct", Direct { window: 32 }).when(EVEN).ranks(16).bytes(8 * KIB),
        rule("bruck", Bruck).needs(EVEN).unless(MANY_HOSTS).bytes(256),
        rule("direct", Direct { window: 32 }).when(EVEN).bytes(8 * KIB),
        rule("swap", Swap).needs(IN_PLACE),
        rule("direct", Direct { window: 64 }).when(CROWDED),
        rule("direct", Direct { window: 32 }),
    }

    /// A tree takes the vector's time at each level. Slices take it twice in all, and a step for each rank.
    reduce: reduce {
        rule("host_tree", HostTree).needs(ONE_HOST.union(IN_ORDER)).ranks(2),
        rule("host_tree", HostTree).needs(ONE_HOST.union(IN_ORDER)).ranks(16).bytes_or_per_rank(0, 8 * KIB),
        rule("host_tree", HostTree).needs(ONE_HOST.union(IN_ORDER)).bytes_or_per_rank(0, 2 * KIB),
        rule("rotation", Slices(Slicing::Rotation)).needs(ONE_HOST.union(DIVISIBLE).union(COMMUTATIVE)).unless(CROWDED),
        rule("host_tree", HostTree).needs(ONE_HOST.union(IN_ORDER)),
        rule("slices", Slices(Slicing::AllPairs)).needs(ONE_HOST.union(DIVISIBLE)),
        rule("tree", Tree { radix: 2 }).when(ACROSS).ranks(2),
        rule("pipeline", Pipeline).needs(ACROSS.union(DIVISIBLE).union(COMMUTATIVE)).least_bytes(128 * KIB, 0),
        rule("levels", Levels).needs(LEVELS.union(IN_ORDER)),
        rule("tree", Tree { radix: FLAT }).when(CROWDED),
        rule("tree", Tree { radix: 4 }).bytes(256),
        rule("tree", Tree { radix: 4 }).when(WIDE).bytes(16 * KIB),
        rule("tree", Tree { radix: 2 }).ranks(2),
        rule("tree", Tree { radix: 2 }).when(WIDE).bytes_or_per_rank(32 * KIB, 5 * KIB / 4),
        rule("tree", Tree { radix: 2 }).unless(WIDE).bytes_or_per_rank(64 * KIB, 2 * KIB),
        rule("scatter_gather", ScatterGather { share: SEGMENT }).needs(DIVISIBLE),
        rule("tree", Tree { radix: 2 }),
    }

    allreduce: allreduce {
        rule("all_pairs", AllPairs).when(ONE_HOST).ranks(2).bytes(8 * KIB),
        rule("all_pairs", AllPairs).when(ONE_HOST).ranks(2).unless(DIVISIBLE),
        rule("all_pairs", AllPairs).when(ONE_HOST).ranks(8).bytes(KIB),
        rule("all_pairs", AllPairs).when(ONE_HOST).when(CROWDED).ranks(64).bytes(96),
        rule("host_tree", HostTree).needs(ONE_HOST.union(IN_ORDER)).bytes_or_per_rank(0, KIB),
        rule("slices", Slices(Slicing::AllPairs)).needs(ONE_HOST.union(DIVISIBLE)).ranks(4),
        rule("slices", Slices(Slicing::AllPairs)).needs(ONE_HOST.union(DIVISIBLE)).when(CROWDED).ranks(64),
        rule("slices", Slices(Slicing::AllPairs)).needs(ONE_HOST.union(DIVISIBLE)).ranks(16).bytes_or_per_rank(0, 8 * KIB),
        rule("host_tree", HostTree).needs(ONE_HOST.union(IN_ORDER)).bytes_or_per_rank(0, 8 * KIB),
        rule("rotation", Slices(Slicing::Rotation)).needs(ONE_HOST.union(DIVISIBLE).union(COMMUTATIVE)).unless(CROWDED),
        rule("host_tree", HostTree).needs(ONE_HOST.union(IN_ORDER)),
        rule("pipeline", Pipeline(Route::Ring)).needs(ACROSS.union(DIVISIBLE).union(COMMUTATIVE)).when(LEVELS).least_bytes(128 * KIB, 64 * KIB),
        rule("pipeline", Pipeline(Route::Ring)).needs(ACROSS.union(DIVISIBLE).union(COMMUTATIVE)).when(CROWDED).least_bytes(128 * KIB, 64 * KIB),
        rule("pipeline", Pipeline(Route::Ring)).needs(ACROSS.union(DIVISIBLE).union(COMMUTATIVE)).least_bytes(128 * KIB, 128 * KIB).least_ranks(3),
        rule("pipeline_trees", Pipeline(Route::Trees)).needs(ACROSS.union(DIVISIBLE).union(COMMUTATIVE)).when(LEVELS).least_bytes(2048 * KIB, 0),
        rule("levels", Levels).needs(LEVELS.union(IN_ORDER)),
        rule("recursive_doubling", RecursiveDoubling).ranks(2).bytes(16 * KIB),
        rule("recursive_doubling", RecursiveDoubling).when(WIDE).bytes(32 * KIB),
        rule("recursive_doubling", RecursiveDoubling).unless(CROWDED).bytes(16 * KIB),
        rule("all_pairs", AllPairs).when(CROWDED).ranks(16).bytes(512),
        rule("through_root", ThroughRoot { radix: FLAT }).when(CROWDED).bytes_or_per_rank(16 * KIB, 4 * KIB - 1),
        rule("halving_doubling", HalvingDoubling { share: SEGMENT }).needs(DIVISIBLE).when(POWER_OF_TWO).unless(CROWDED),
        rule("halving_doubling", HalvingDoubling { share: SEGMENT }).needs(DIVISIBLE).when(WIDE).bytes_or_per_rank(0, 4 * KIB - 1),
        rule("halving_doubling", HalvingDoubling { share: SEGMENT }).needs(DIVISIBLE).unless(CROWDED.union(WIDE)).bytes_or_per_rank(0, 16 * KIB - 1),
        rule("scatter_allgather", ScatterAllgather { share: SEGMENT }).needs(DIVISIBLE),
        rule("through_root", ThroughRoot { radix: FLAT }).when(CROWDED),
        rule("recursive_doubling", RecursiveDoubling),
    }

    /// The bytes are those of the whole vector.
    reduce_scatter: reduce_scatter {
        rule("slices", Slices(Slicing::AllPairs)).needs(ONE_HOST).ranks(4),
        rule("slices", Slices(Slicing::AllPairs)).needs(ONE_HOST).when(CROWDED).ranks(64),
        rule("slices", Slices(Slicing::AllPairs)).needs(ONE_HOST).ranks(16).bytes_or_per_rank(0, 8 * KIB),
        rule("pipeline", Pipeline).needs(ACROSS.union(COMMUTATIVE)).when(LEVELS).least_bytes(32 * KIB, 16 * KIB),
        rule("pipeline", Pipeline).needs(ACROSS.union(COMMUTATIVE)).when(CROWDED).least_bytes(128 * KIB, 64 * KIB),
        rule("pipeline", Pipeline).needs(ACROSS.union(COMMUTATIVE)).least_bytes(128 * KIB, 128 * KIB).least_ranks(3),
        rule("allreduce", Allreduce).when(LEVELS.union(IN_ORDER)).least_bytes(8 * KIB, 0),
        rule("direct", Direct).when(CROWDED).ranks(16),
        rule("pairwise", Pairwise).needs(COMMUTATIVE).ranks(3),
        rule("allreduce", Allreduce).bytes_or_per_rank(0, KIB),
        rule("rotation", Slices(Slicing::Rotation)).needs(ONE_HOST.union(COMMUTATIVE)).unless(CROWDED),
        rule("direct", Direct).when(WIDE).bytes_or_per_rank(0, 32 * KIB),
        rule("pairwise", Pairwise).needs(COMMUTATIVE).unless(CROWDED),
        rule("direct", Direct),
    }

    scan: scan {
        rule("doubling", Doubling { radix: 8 }).when(ONE_HOST).bytes(KIB),
        rule("chain", Chain { segment: 64 * KIB }).when(ONE_HOST).ranks(4),
        rule("chain", Chain { segment: 32 * KIB }).when(ACROSS.union(IN_ORDER).union(DIVISIBLE)).least_bytes(128 * KIB, 16 * KIB),
        rule("levels", Levels).needs(LEVELS.union(IN_ORDER)).least_bytes(KIB, 0),
        rule("doubling", Doubling { radix: 2 }).bytes_or_per_rank(0, 16 * KIB),
        rule("chain", Chain { segment: 64 * KIB }).when(DIVISIBLE),
        rule("doubling", Doubling { radix: 2 }),
    }
}
