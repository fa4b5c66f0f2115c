//! What a program and `mpirun --status` are told about CUDA.

use std::collections::{BTreeMap, BTreeSet};

use candor_base::Settings;
use candor_base::ranges::name_ranks;
pub use candor_cuda::may_be_loaded;
use candor_cuda::{self as cuda, Config};
use candor_pml::DeviceRoute;

use super::Runtime;

const KINDS: [&str; 4] = ["cuda", "cuda:host", "cuda:device", "cuda:managed"];

/// Whether calls take CUDA memory: the host has a driver, and the setting allows it. It may be
/// asked before MPI has started.
pub fn is_supported() -> bool {
    let allowed = || Settings::from_env().is_ok_and(|(settings, _)| settings.cuda);
    cuda::config().map_or_else(allowed, |config| config.enabled) && cuda::is_available()
}

/// Whether calls take memory of this kind, as the info keys name it.
pub(super) fn supports_kind(kind: &str) -> bool {
    let of_mpi = ["mpi", "mpi:alloc_mem", "mpi:win_allocate", "mpi:win_allocate_shared"];
    kind == "system" || of_mpi.contains(&kind) || KINDS.contains(&kind) && is_supported()
}

/// The value of the info key `mpi_memory_alloc_kinds`. The supported ones among the `requested`
/// kinds come first, spelt as they were, as the standard demands.
fn memory_kinds(requested: &str) -> String {
    let usual = ["mpi", "system", "cuda"];
    let mut kinds = Vec::new();
    for kind in requested.split(',').map(str::trim).chain(usual) {
        if supports_kind(kind) && !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    kinds.join(",")
}

impl Runtime {
    /// A session's request takes the place of the launcher's.
    pub(super) fn memory_kinds(&self, of_session: Option<&str>) -> String {
        memory_kinds(of_session.unwrap_or(&self.settings().memory_alloc_kinds))
    }

    /// Each route from a GPU is added to the status board.
    pub(super) fn start_cuda(&'static self) {
        let (settings, rank) = (self.settings(), self.job().rank());
        cuda::configure(Config {
            rank,
            enabled: settings.cuda,
            ipc: settings.cuda_ipc,
            ipc_cache: settings.cuda_ipc_cache as usize,
            kernels: settings.cuda_kernels,
            follows_default_stream: settings.cuda_default_stream,
            stall_report: settings.stall_report,
        });
        self.endpoint().set_summons(Box::new(|| self.summon_progress_thread()));
        let mut reached = BTreeMap::<_, BTreeSet<u32>>::new();
        self.endpoint().observe_device_routes(Box::new(move |route, peer| {
            if !self.is_sibling(peer) {
                return;
            }
            if settings.verbose {
                let name = name_of(route);
                candor_base::sys::complain(&format!(
                    "rank {rank} uses {name} with rank {}",
                    peer.0
                ));
            }
            reached.entry(route).or_default().insert(peer.0);
            let routes = reached.iter().map(|(&route, ranks)| {
                (name_of(route).to_owned(), name_ranks(Vec::from_iter(ranks.iter().copied())))
            });
            self.post_gpu_routes(routes.collect());
        }));
    }
}

fn name_of(route: DeviceRoute) -> &'static str {
    match route {
        DeviceRoute::Ipc => "CUDA IPC",
        DeviceRoute::Staged => "CUDA staging",
        DeviceRoute::GpuDirect => "GPUDirect RDMA",
    }
}
