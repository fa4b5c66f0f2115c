//! Splitting a communicator by the hardware that its members share.

use std::fs;
use std::sync::Arc;

use candor_btl::Peer;
use candor_pml::Result;

use super::Communicator;
use crate::raw::{Comparison, Info, Session};

const ORIGIN: &str = "MPI_Comm_split_type";
const HOST: &str = "mpi_shared_memory";
const HWLOC: &str = "hwloc://";

/// What the members of each part have in common after `MPI_Comm_split_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// This process joins no part.
    Nothing,
    Job,
    Host,
    /// Being bound within one such part of a host.
    Within(Resource),
    Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Package,
    NumaNode,
    Cache(u8),
    Core,
    HardwareThread,
}

/// By their names in hwloc, from the largest to the smallest.
const RESOURCES: [(&str, Resource); 7] = [
    ("Package", Resource::Package),
    ("NUMANode", Resource::NumaNode),
    ("L3Cache", Resource::Cache(3)),
    ("L2Cache", Resource::Cache(2)),
    ("L1Cache", Resource::Cache(1)),
    ("Core", Resource::Core),
    ("PU", Resource::HardwareThread),
];

impl Sharing {
    /// The info key that names a kind of hardware.
    pub const KEY: &str = "mpi_hw_resource_type";

    /// For each kind of hardware, whether this thread is bound within one of them.
    pub fn resources() -> Result<Info> {
        let mut info = Info::new();
        info.set(HOST, "true")?;
        for (name, resource) in RESOURCES {
            info.set(&format!("{HWLOC}{name}"), &resource.instance().is_some().to_string())?;
        }
        Ok(info)
    }

    /// Reads `mpi_hw_resource_type` or `mpi_pset_name`. An unknown value selects nothing.
    pub fn from_hints(hints: &Info) -> Self {
        let [world, alone] = Session::PROCESS_SETS;
        let others = [
            (HOST, Self::Host),
            ("Machine", Self::Host),
            (world, Self::Job),
            (alone, Self::Process),
        ];
        let wanted = hints.get(Self::KEY).or(hints.get("mpi_pset_name")).unwrap_or("");
        let wanted = wanted.trim().trim_start_matches(HWLOC);
        let mut known =
            RESOURCES.map(|(name, it)| (name, Self::Within(it))).into_iter().chain(others);
        known
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map_or(Self::Nothing, |(_, it)| it)
    }
}

impl Communicator {
    pub fn split_by(&self, sharing: Sharing, key: i32) -> Result<Option<Arc<Self>>> {
        let (runtime, me) = (self.runtime, self.runtime.me());
        let shares = |peer: Peer| match sharing {
            Sharing::Nothing => false,
            Sharing::Job => runtime.is_sibling(peer),
            Sharing::Process => peer == me,
            _ => runtime.host_of(peer) == runtime.host_of(me),
        };
        // The colour is the place of the part's first member, which all of them can work out.
        let [first, second] = if self.leads() {
            [self.group(), self.targets()]
        } else {
            [self.targets(), self.group()]
        };
        let color = first.iter().chain(second.iter()).position(shares);
        match (self.split_as(ORIGIN, color.map(|place| place as i32), key)?, sharing) {
            (Some(host), Sharing::Within(resource)) => {
                host.split_as(ORIGIN, resource.instance(), key)
            }
            (part, _) => Ok(part),
        }
    }

    /// Splits by the largest kind of hardware that not all members share, and names it.
    pub fn split_unguided(&self, key: i32) -> Result<Option<(Arc<Self>, String)>> {
        let parts = RESOURCES.map(|(name, it)| (format!("{HWLOC}{name}"), Sharing::Within(it)));
        for (name, sharing) in [(HOST.to_owned(), Sharing::Host)].into_iter().chain(parts) {
            // Either all members are together still, or none is with all others.
            match self.split_by(sharing, key)? {
                Some(part) if part.compare(self) != Comparison::Unequal => {}
                part => return Ok(part.map(|part| (part, name))),
            }
        }
        Ok(None)
    }
}

impl Resource {
    /// A number for the one such resource that holds all CPUs that this thread may run on.
    fn instance(self) -> Option<i32> {
        let mut instances = allowed_cpus().map(|cpu| self.instance_of(cpu));
        let first = instances.next()?;
        instances.all(|other| other == first).then_some(first)?
    }

    fn instance_of(self, cpu: usize) -> Option<i32> {
        let directory = format!("/sys/devices/system/cpu/cpu{cpu}");
        let first_number = |file: &str| {
            let text = fs::read_to_string(format!("{directory}/{file}")).ok()?;
            text.split([',', '-', '\n']).next()?.parse().ok()
        };
        match self {
            Self::Package => first_number("topology/core_siblings_list"),
            Self::NumaNode => fs::read_dir(&directory)
                .ok()?
                .flatten()
                .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()),
            Self::Cache(level) => {
                let mut levels =
                    (0..).map_while(|index| first_number(&format!("cache/index{index}/level")));
                let index = levels.position(|found| found == i32::from(level))?;
                first_number(&format!("cache/index{index}/shared_cpu_list"))
            }
            Self::Core => first_number("topology/thread_siblings_list"),
            Self::HardwareThread => Some(cpu as i32),
        }
    }
}

fn allowed_cpus() -> impl Iterator<Item = usize> {
    let mut mask = [0_u64; 128];
    // SAFETY: the size describes `mask`, which stays empty if the call fails.
    unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) };
    (0..64 * mask.len()).filter(move |cpu| mask[cpu / 64] >> (cpu % 64) & 1 == 1)
}
