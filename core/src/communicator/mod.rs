//! Communicators: a group of processes, or two, and a context for their messages.

mod attempt;
mod create;
mod duplicate;
mod hints;
mod inter;
mod sharing;
mod survival;

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use candor_coll::{Hosts, Tenancy};
use candor_pml::{Context, Lane, Result, error};
use candor_watch::numbering::{Series, precedes};
use parking_lot::Mutex;

pub use self::attempt::Attempted;
pub(super) use self::inter::Bridge;
pub use self::sharing::Sharing;
pub use self::survival::Agreed;
use self::survival::Survival;
use super::context::{Block, DupAllocator};
use super::topology::Topology;
use super::{Comparison, Endpoint, Group, Runtime, SendBuffer};

/// No collective is still under way after so many later ones, a sixteenth of all numbers.
const LONG_AGO: u64 = 1 << 26;

/// An intracommunicator or an intercommunicator. Dropping it drops the messages it never received.
pub struct Communicator {
    runtime: &'static Runtime,
    members: Arc<Members>,
    /// The low and the high half. `MPI_Comm_idup` may learn it after the object is made.
    id: [AtomicU64; 2],
    /// The collective calls so far, in each [`Series`]. Calls never overlap, so a load and a
    /// store are enough.
    begun: [AtomicU64; 2],
    tenancies: [Tenancy; 2],
    dup_ids: Mutex<Option<DupAllocator>>,
    /// Of an intercommunicator: the same group on its own.
    local: Option<Arc<Communicator>>,
    /// The call that made it.
    origin: &'static str,
    name: Mutex<String>,
    /// One bit for each assertion that the user has made.
    hints: AtomicU8,
    asserted_kinds: Mutex<Option<Box<str>>>,
    send_buffer: SendBuffer,
    place: usize,
    is_in_collective: AtomicBool,
    survival: Survival,
}

/// What a communicator has in common with its duplicates.
struct Members {
    rank: u32,
    group: Group,
    /// The group that ranks in point-to-point calls refer to.
    targets: Group,
    /// Of an intercommunicator: whether this group comes first where one must.
    leads: Option<bool>,
    /// Of an intercommunicator: both groups in that order, once they are needed.
    both: OnceLock<Group>,
    crowded: bool,
    spans_hosts: bool,
    hosts: Option<Hosts>,
    neighbours: OnceLock<Option<Arc<candor_coll::Members>>>,
    topology: OnceLock<Topology>,
}

impl Communicator {
    /// This process must be in `group`. Without a block, [`assign`](Self::assign) must follow.
    pub(super) fn intra(
        runtime: &'static Runtime,
        group: Group,
        block: Option<Block>,
        origin: &'static str,
    ) -> Arc<Self> {
        Self::new(runtime, Members::new(runtime, group, None), block, origin)
    }

    fn new(
        runtime: &'static Runtime,
        members: Arc<Members>,
        block: Option<Block>,
        origin: &'static str,
    ) -> Arc<Self> {
        let local =
            members.leads.map(|_| Self::intra(runtime, members.group.clone(), None, origin));
        let this = Arc::new_cyclic(|weak| Self {
            runtime,
            members,
            id: [const { AtomicU64::new(0) }; 2],
            begun: [const { AtomicU64::new(0) }; 2],
            tenancies: Default::default(),
            dup_ids: Mutex::new(None),
            local,
            origin,
            name: Mutex::default(),
            hints: AtomicU8::new(0),
            asserted_kinds: Mutex::default(),
            send_buffer: SendBuffer::default(),
            is_in_collective: AtomicBool::new(false),
            survival: Survival::default(),
            place: runtime.registry().add(weak.clone()),
        });
        block.into_iter().for_each(|block| this.assign(block));
        this
    }

    fn assign(&self, block: Block) {
        candor_base::trace!(Core, "context id {:#x} for {}", block.id(), self.origin);
        self.set_id(block.id());
        *self.dup_ids.lock() = Some(DupAllocator::new(block));
        if let Some(local) = &self.local {
            local.assign(block.side(self.leads()));
            local.tie_to(self);
        }
    }

    fn set_id(&self, id: u128) {
        self.id[0].store(id as u64, Relaxed);
        self.id[1].store((id >> 64) as u64, Relaxed);
        self.runtime.bring_up_to_date(self);
    }

    #[inline]
    pub fn id(&self) -> u128 {
        u128::from(self.id[1].load(Relaxed)) << 64 | u128::from(self.id[0].load(Relaxed))
    }

    #[inline]
    pub fn context(&self, lane: Lane) -> Context {
        Context::new(self.id(), lane)
    }

    /// Numbers a collective call. Every member makes them in the same order.
    #[inline]
    pub(super) fn take_number(&self, series: Series) -> u32 {
        let earlier = self.begun[series as usize].load(Relaxed);
        self.begun[series as usize].store(earlier + 1, Relaxed);
        let number = series.number(earlier);
        if (earlier + 1).is_multiple_of(LONG_AGO) {
            self.forget_old_calls(series, earlier);
        }
        self.runtime.marks().begin_collective(self.id[0].load(Relaxed), number);
        number
    }

    /// Numbers come round again, and must then not meet what a failed call has left behind.
    #[cold]
    fn forget_old_calls(&self, series: Series, earlier: u64) {
        let limit = series.number(earlier.wrapping_sub(LONG_AGO));
        let is_old = |tag| u32::try_from(tag).is_ok_and(|number| precedes(number, limit));
        self.endpoint().forget_calls(self.context(Lane::Collective), is_old);
    }

    #[inline]
    pub(super) fn tenancy(&self, series: Series) -> &Tenancy {
        &self.tenancies[series as usize]
    }

    /// False for a bootstrap communicator, whose id is used again.
    pub(super) fn has_unique_id(&self) -> bool {
        self.dup_ids.lock().is_some()
    }

    /// Goes on as if so many more collectives of each series had been called, for the simulator.
    pub fn skip_collectives(&self, count: u64) {
        self.begun.iter().for_each(|begun| _ = begun.fetch_add(count, Relaxed));
        self.local.iter().for_each(|local| local.skip_collectives(count));
    }

    /// The next number of each series that has been begun.
    pub(super) fn next_numbers(&self) -> impl Iterator<Item = u32> {
        let counts = Series::ALL.map(|series| (series, self.begun[series as usize].load(Relaxed)));
        counts
            .into_iter()
            .filter(|&(_, count)| count > 0)
            .map(|(series, count)| series.number(count))
    }

    #[inline]
    pub fn runtime(&self) -> &'static Runtime {
        self.runtime
    }

    #[inline]
    pub fn endpoint(&self) -> &'static Endpoint {
        self.runtime.endpoint()
    }

    #[inline]
    pub fn rank(&self) -> u32 {
        self.members.rank
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.members.group.size()
    }

    #[inline]
    pub fn group(&self) -> &Group {
        &self.members.group
    }

    /// The remote group of an intercommunicator, and otherwise the only one.
    #[inline]
    pub fn targets(&self) -> &Group {
        &self.members.targets
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.local.is_some()
    }

    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.is_inter().then(|| self.targets())
    }

    /// An intracommunicator over an intercommunicator's local group, for the library's own use.
    #[inline]
    pub fn local(&self) -> Option<&Arc<Self>> {
        self.local.as_ref()
    }

    /// True on exactly one side of an intercommunicator.
    pub fn leads(&self) -> bool {
        self.members.leads == Some(true)
    }

    /// Whether members may have to share CPUs. All members get the same answer.
    #[inline]
    pub fn crowded(&self) -> bool {
        self.members.crowded
    }

    #[inline]
    pub(super) fn spans_hosts(&self) -> bool {
        self.members.spans_hosts
    }

    /// The local group by host, if collectives should go by levels.
    #[inline]
    pub(super) fn hosts(&self) -> Option<&Hosts> {
        self.members.hosts.as_ref()
    }

    #[inline]
    pub(super) fn neighbours(&self) -> &OnceLock<Option<Arc<candor_coll::Members>>> {
        &self.members.neighbours
    }

    pub(super) fn is_in_collective(&self) -> &AtomicBool {
        &self.is_in_collective
    }

    pub(super) fn topology(&self) -> &OnceLock<Topology> {
        &self.members.topology
    }

    pub fn origin(&self) -> &'static str {
        self.origin
    }

    pub fn name(&self) -> String {
        self.name.lock().clone()
    }

    pub fn set_name(&self, name: &str) {
        self.describe_as(name.into());
        self.runtime.job().post().name_communicator(self.id() as u64, name);
    }

    /// Names it in errors and deadlock reports. The board has room only for the program's own names.
    pub(crate) fn describe_as(&self, name: String) {
        *self.name.lock() = name;
    }

    /// This communicator's own buffer for buffered sends.
    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    pub fn compare(&self, other: &Self) -> Comparison {
        if std::ptr::eq(self, other) {
            return Comparison::Identical;
        }
        if self.is_inter() != other.is_inter() {
            return Comparison::Unequal;
        }
        let (local, remote) =
            (self.group().compare(other.group()), self.targets().compare(other.targets()));
        local.max(remote).max(Comparison::Congruent)
    }

    pub fn require_intra(&self) -> Result<()> {
        if self.is_inter() {
            return Err(error!(
                Comm,
                "{self} is an intercommunicator, which this call does not take"
            ));
        }
        Ok(())
    }

    /// The remote group, or an error for a call that needs one.
    pub fn require_inter(&self) -> Result<&Group> {
        self.remote_group().ok_or_else(|| error!(Comm, "{self} is not an intercommunicator"))
    }
}

impl Members {
    /// `remote` is the other group of an intercommunicator, and whether this one leads.
    fn new(runtime: &Runtime, group: Group, remote: Option<(Group, bool)>) -> Arc<Self> {
        // Most communicators never need the table that `rank_of` would build.
        let rank = group.iter().position(|peer| peer == runtime.me());
        let rank = rank.expect("a communicator holds its own process") as u32;
        let (targets, leads) = remote.unzip();
        let targets = targets.unwrap_or_else(|| group.clone());
        // Each job knows only its own load, so members of several agree to assume the worst.
        let one_job = group.iter().chain(targets.iter()).all(|peer| runtime.is_sibling(peer));
        let crowded = !one_job || runtime.is_any_crowded(group.iter().chain(targets.iter()));
        let spread = !one_job || runtime.job().spans_hosts();
        let each_host = || group.iter().map(|peer| runtime.host_of(peer));
        let spans_hosts = spread && each_host().any(|host| host != runtime.host_of(runtime.me()));
        let hosts = spans_hosts.then(|| Hosts::new(each_host())).flatten();
        Arc::new(Self {
            rank,
            group,
            targets,
            leads,
            both: OnceLock::new(),
            crowded,
            spans_hosts,
            hosts,
            neighbours: OnceLock::new(),
            topology: OnceLock::new(),
        })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        self.runtime.registry().remove(self.place);
        let (endpoint, group) = (self.runtime.endpoint(), &self.members.group);
        let is_dead = |rank| endpoint.is_lost(group.peer(rank as u32));
        self.tenancies.iter_mut().for_each(|tenancy| tenancy.end(endpoint, is_dead));
        self.clear_trouble();
        // A bootstrap communicator's id is used again, and the next bootstrap communicator's messages may be here already.
        if self.dup_ids.get_mut().is_some() {
            self.endpoint().retire(self.context(Lane::PointToPoint));
        }
    }
}

/// Its name, or else its origin and members.
impl fmt::Display for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name().as_str(), self.remote_group()) {
            (name, _) if name == self.origin => f.write_str(name),
            ("", None) => {
                write!(f, "the communicator from {} (world ranks {})", self.origin, self.group())
            }
            ("", Some(_)) => write!(f, "the intercommunicator from {}", self.origin),
            (name, _) => write!(f, "\"{name}\""),
        }
    }
}
