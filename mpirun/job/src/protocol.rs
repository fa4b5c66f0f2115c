//! What the launcher, its agents and the ranks say to one another.
//!
//! ```text
//! launcher ── Order ──► agent on its own host ── Order ──► agents on other hosts ──► ...
//!          ◄─ Report ──   ▲ FromRank  ▼ ToRank ◄─ Report ──
//!                              ranks
//! ```

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use candor_base::codec::wire;
use candor_watch::profile::Record;
use candor_watch::{Frame, Word};

use crate::plan::Program;

/// Raised by any change to this file, or to the codec. Both ends compare it before their first frame.
pub(crate) const VERSION: u32 = 10;

/// The largest frame that a rank may send, which bounds the arguments of a spawn.
pub(crate) const MAX_RANK_FRAME: usize = 16 << 20;

/// Bytes of output that a host may have on their way to the launcher, and of input on their way
/// back. Links are thus always read, and a failure is never stuck behind a slow reader.
pub(crate) const WINDOW: usize = 256 << 10;

/// An index into the launcher's hosts.
pub(crate) type HostId = u32;
pub(crate) const LAUNCHER_HOST: HostId = 0;

/// Counts the worlds of one launcher: the first, and then the spawned ones.
pub(crate) type WorldId = u32;

/// Counts the MPI programs that one rank has run, since a script may run several in turn.
pub(crate) type Round = u32;

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub(crate) struct RankId {
        pub world: WorldId,
        pub rank: u32,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub(crate) enum Stream { Output, Errors }
}

wire! {
    /// A host, and how to log in to it.
    #[derive(Clone, Debug)]
    pub(crate) struct Node {
        pub id: HostId,
        pub name: String,
        /// Starts an agent there, on standard input and output.
        pub command: Vec<OsString>,
    }
}

wire! {
    /// A scheduler's command that starts an agent on each of these hosts, once it has been told where
    /// they are to call back.
    pub(crate) struct Step {
        pub command: Vec<OsString>,
        pub hosts: Vec<(HostId, String)>,
        /// Whether the agents get their key on standard input, and not in a variable.
        pub key_on_input: bool,
    }
}

wire! {
    /// How agents start and keep track of other agents.
    #[derive(Clone, Debug, Default)]
    pub(crate) struct Reach {
        /// The most agents that one agent starts itself.
        pub fan_out: u32,
        /// Changes to the environment of the starting command: a value, or none to unset it.
        pub environment: Vec<(OsString, Option<OsString>)>,
        pub launch_timeout: Duration,
        pub link_timeout: Option<Duration>,
        pub signal_grace: Option<Duration>,
        /// Where agents may call back.
        pub ports: candor_base::settings::PortRange,
        /// The launcher's host, under the id that its ranks have.
        pub home: HostId,
        /// The path and inode of each [`Stream`] of the launcher's that goes to a file.
        pub output_files: Vec<Option<(PathBuf, u64)>>,
    }
}

wire!(impl Program {
    executable, arguments, inherits_environment, environment, directory, search_first
});

wire! {
    /// Where one rank runs, and what.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Seat {
        pub host: HostId,
        pub program: u32,
    }
}

wire! {
    /// All that agents need to start the ranks of one `MPI_COMM_WORLD`.
    #[derive(Clone)]
    pub(crate) struct WorldSpec {
        pub world: WorldId,
        pub id: u64,
        pub secret: [u8; 32],
        pub seats: Vec<Seat>,
        pub programs: Vec<Program>,
        pub universe_size: u32,
        /// The launcher's own.
        pub environment: Vec<(OsString, OsString)>,
        pub directory: PathBuf,
        pub limits: Vec<u64>,
        pub cpus: String,
        pub is_scheduled: bool,
        pub binding: Option<String>,
        pub report_bindings: bool,
        pub merge_stderr: bool,
        /// Whether the ranks' standard output ends up on a terminal.
        pub has_terminal: bool,
        pub is_for_torch: bool,
        pub input: Option<Input>,
        pub parent: Option<String>,
        /// The id of the launcher's first world.
        pub launcher: u64,
        /// Whether the ranks are to hear of deaths.
        pub outlives_ranks: bool,
    }
}

wire! {
    /// A process that will never do anything again; or, in an accusation, one that cannot be reached.
    #[derive(Clone, Debug)]
    pub struct Death {
        pub job: u64,
        pub rank: u32,
        /// A whole sentence, which names it.
        pub why: String,
    }
}

wire! {
    /// Who reads the launcher's standard input.
    #[derive(Clone, Copy)]
    pub(crate) struct Input {
        /// Without one, every rank.
        pub rank: Option<u32>,
        /// Whether it comes in [`Order::Input`]. Otherwise the rank inherits the descriptor.
        pub relayed: bool,
    }
}

wire! {
    /// A rank's line in the table of addresses.
    pub(crate) enum Entry {
        Awaited,
        /// It has exited, or is about to.
        Left,
        Present { address: Vec<u8> },
    }
}

/// An order, and the host that it is for if not all.
pub(crate) type Down = (Option<HostId>, Order);

wire! {
    pub(crate) enum Order {
        /// The first order that an agent gets.
        YouAre { host: HostId, name: String, reach: Reach },
        /// Start agents on these hosts.
        Adopt { nodes: Vec<Node> },
        Summon { steps: Vec<Step> },
        Start { spec: Box<WorldSpec> },
        Addresses { world: WorldId, round: Round, addresses: Vec<Entry> },
        Answer { to: RankId, answer: Answer },
        /// Empty at the end of the input.
        Input { bytes: Vec<u8> },
        OutputTaken { bytes: u64 },
        Signal { signal: i32 },
        /// A signal from outside, which the ranks may have had already.
        Forward { signal: i32 },
        /// From a world's judge to its watchers.
        Question { world: WorldId, round: Round, question: candor_watch::Question },
        /// For all ranks of all worlds to hear.
        Mourn { death: Death },
        /// Another rank cannot reach this one. Unless it ends by itself, kill it.
        Expel { rank: RankId, why: String },
        /// Kill what is left of a spawned world, and forget it.
        Release { world: WorldId },
        /// Exit once the ranks have, and kill whatever is left after `grace`. If the job ran to
        /// its end, that is worth a note.
        Finish { grace: Duration, is_orderly: bool },
        Pulse,
    }
}

/// A report, and the host that it is from.
pub(crate) type Up = (HostId, Report);

wire! {
    pub(crate) enum Report {
        /// Empty at the end of the stream.
        Output { from: RankId, stream: Stream, bytes: Vec<u8> },
        Address { from: RankId, round: Round, address: Vec<u8>, awaits_all: bool },
        Leaving { from: RankId, round: Round },
        /// The process that has called `MPI_Init`, for debuggers.
        Process { rank: RankId, pid: i32, executable: PathBuf },
        /// Of a rank that never got to give it in `MPI_Finalize`.
        Profile { rank: RankId, record: Box<Record> },
        Ask { from: RankId, request: Query },
        Failed { rank: RankId, failure: Failure },
        Gone { rank: RankId },
        /// Its MPI process is no more. How it has ended follows.
        Died { rank: RankId, death: Death },
        Accusation { from: RankId, of: Death },
        CannotStart { world: WorldId, status: u8, why: String },
        /// Without a count, the rank reads no more.
        InputTaken { rank: u32, bytes: Option<u64> },
        /// For the user's eyes.
        Note { text: String },
        /// The same, unless another host has warned of that `topic`.
        Warning { topic: String, text: String },
        /// The same, once the job has ended.
        Epilogue { text: String },
        Signalled { signal: i32 },
        /// From a watcher to its world's judge.
        Watched { world: WorldId, round: Round, word: Word },
        /// These hosts cannot be reached, or no longer. `why` names the one at fault.
        Lost { hosts: Vec<HostId>, why: String },
        /// The agent's last word.
        Finished,
        Pulse,
    }
}

wire! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub(crate) struct Failure {
        pub kind: FailureKind,
        /// For the launcher to exit with.
        pub status: u8,
        /// What follows "rank 2 on nodea".
        pub what: String,
        /// Of the call in which it aborted.
        pub callers: Vec<Frame>,
    }
}

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) enum FailureKind {
        Killed,
        /// It had not called `MPI_Init`.
        Exited,
        Unfinalized,
        /// Or was killed then.
        ExitedAfterFinalize,
        Aborted,
        /// It aborted because another rank went away, which is then the one to blame.
        Bereaved,
    }
}

wire! {
    pub(crate) enum FromRank {
        Hello { rank: RankId, ticket: [u8; 16] },
        /// A rank that does not await all addresses gets them as they come.
        Address { address: Vec<u8>, awaits_all: bool },
        /// Such a rank is done with MPI, and has not had them all.
        Leaving,
        /// Its profile so far, or `None` once rank 0 has it.
        Profile { record: Option<Box<Record>> },
        Ask { request: Query },
        /// Whether the process may exit now.
        Finalized { finalized: bool },
        Abort { status: u8, message: String, bereaved: bool, callers: Vec<Frame> },
        Epilogue { text: String },
        Accusation { of: Death },
        /// Whether a file of the library's own may exist, and must not outlive the job.
        TemporaryFile { path: PathBuf, may_exist: bool },
    }
}

wire! {
    pub(crate) enum ToRank {
        /// The host's memory comes with it.
        Welcome { welcome: Welcome },
        /// A living process is that rank already, so this one is a program that it ran.
        Taken,
        Addresses { addresses: Vec<Entry> },
        Answer { answer: Answer },
        Died { death: Death },
    }
}

wire! {
    /// A rank's place in its job.
    #[derive(Clone, Default)]
    pub(crate) struct Welcome {
        pub id: u64,
        pub secret: [u8; 32],
        pub rank: u32,
        pub size: u32,
        pub app_number: u32,
        pub universe_size: u32,
        /// The same for exactly those ranks that share the host's memory.
        pub host: String,
        pub memory_id: u64,
        pub local_rank: u32,
        pub local_size: u32,
        pub crowded: bool,
        pub parent: Option<String>,
        /// The same in all jobs of one mpirun, and zero without one.
        pub launcher: u64,
    }
}

wire! {
    /// One program of a spawn.
    #[derive(Clone, Debug)]
    pub(crate) struct Spawned {
        pub program: Program,
        pub count: u32,
        /// Used in turn. Empty: wherever there is room.
        pub hosts: Vec<String>,
    }
}

wire! {
    pub(crate) enum Query {
        Spawn { programs: Vec<Spawned>, parent: String },
        Publish { service: String, port: String },
        Unpublish { service: String, port: String },
        Lookup { service: String },
    }
}

wire! {
    pub(crate) enum Answer {
        Done,
        Port { port: String },
        Spawned { job: u64 },
        Refused { why: String },
    }
}

#[cfg(test)]
mod tests {
    use candor_base::codec::Wire;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn noise_is_refused_or_is_a_true_message(tag in 0..16u8, noise in prop::collection::vec(0..3u8, 0..24)) {
            let bytes = [vec![tag], noise].concat();
            prop_assert!(Order::decode(&bytes).is_none_or(|order| order.encode() == bytes));
            prop_assert!(Report::decode(&bytes).is_none_or(|report| report.encode() == bytes));
            prop_assert!(FromRank::decode(&bytes).is_none_or(|said| said.encode() == bytes));
        }
    }
}
