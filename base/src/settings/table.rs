//! Every setting, declared once. `docs/settings.md` is held against this table by a test.

use std::time::Duration;

use super::PortRange;
use super::value::{Bytes, OnError, Transports, UpTo, Value};
use crate::trace::Layers;

/// One row of the table.
pub struct Setting {
    pub name: &'static str,
    /// What Open MPI calls it, where that differs.
    pub aliases: &'static [&'static str],
    /// The kind of value, in words.
    pub kind: &'static str,
    /// Whether all ranks of a job must have the same value.
    pub must_agree: bool,
    help: &'static str,
    pub(super) read: fn(&Settings) -> String,
    pub(super) write: fn(&mut Settings, &str) -> Result<(), String>,
}

impl Setting {
    pub fn help(&self) -> &'static str {
        self.help.trim_start()
    }
}

macro_rules! settings {
    (@agree) => { false };
    (@agree must_agree) => { true };
    ($($(#[doc = $help:literal])+
       $name:ident $(| $alias:ident)*: $type:ty = $default:expr $(, $agree:ident)?;)*) => {
        /// The values in force in one process.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $name: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        pub static TABLE: &[Setting] = &[$(Setting {
            name: stringify!($name),
            aliases: &[$(stringify!($alias)),*],
            kind: <$type as Value>::KIND,
            must_agree: settings!(@agree $($agree)?),
            help: concat!($($help),+),
            read: |settings| settings.$name.spell(),
            write: |settings, text| Value::parse(text).map(|value| settings.$name = value),
        },)*];
    };
}

settings! {
    /// Transports to use (`sm`, `verbs`, `ofi`, `tcp`, `self`), or after `^` those to avoid.
    btl: Transports = Transports::ALL, must_agree;
    /// Use only these interfaces or subnets for TCP, such as `eth0,10.1.0.0/16`.
    btl_tcp_if_include: Vec<String> = Vec::new();
    /// Never use these interfaces or subnets for TCP.
    btl_tcp_if_exclude: Vec<String> = Vec::new();
    /// How long to try a peer's addresses before giving up on it.
    btl_tcp_connect_timeout: Duration = Duration::from_secs(30);
    /// The ports on which ranks and `mpirun` take calls from other hosts, such as `50000:50999`.
    tcp_ports: PortRange = PortRange::default();
    /// The first of those ports, unless `tcp_ports` is given.
    btl_tcp_port_min | btl_tcp_port_min_v4 | btl_tcp_port_min_v6: Option<u32> = None;
    /// How many of them there are, likewise.
    btl_tcp_port_range | btl_tcp_port_range_v4 | btl_tcp_port_range_v6: Option<u32> = None;
    /// How long `MPI_Comm_connect` waits to be accepted, unless the info key `timeout` says.
    port_timeout: Option<Duration> = Some(Duration::from_secs(120));
    /// Use only these RDMA devices or ports, such as `mlx5_0,mlx5_1:1`.
    btl_verbs_if_include | btl_openib_if_include: Vec<String> = Vec::new();
    /// Never use these RDMA devices or ports.
    btl_verbs_if_exclude | btl_openib_if_exclude: Vec<String> = Vec::new();
    /// Use only this entry of each RDMA port's GID table.
    btl_verbs_gid_index | btl_openib_gid_index: Option<u32> = None;
    /// About how long an RDMA adapter goes on sending to a peer that does not answer.
    btl_verbs_timeout: Duration = Duration::from_secs(8);
    /// The traffic class of RoCE packets, which is four times their DSCP, plus the ECN bits. Without it, the port's own applies.
    btl_verbs_traffic_class: Option<UpTo<255>> = None;
    /// The service level of RDMA packets.
    btl_verbs_service_level | btl_openib_ib_service_level: UpTo<15> = UpTo(0);
    /// The most RDMA ports over which two ranks stripe their long transfers.
    btl_verbs_ports: UpTo<4> = UpTo(2);
    /// From this size on, RDMA registers any buffer for the transfer instead of copying it.
    btl_verbs_zero_copy: Bytes = Bytes(1 << 20);
    /// Register all of a rank's memory at once and pin none, on RDMA adapters that can page it in.
    btl_verbs_on_demand_paging: bool = false;
    /// Let adapters read and write GPU memory, through verbs or libfabric.
    btl_verbs_gpudirect | btl_openib_want_cuda_gdr: bool = true;
    /// The providers of libfabric to try, such as `efa` or `udp;ofi_rxd`, whatever hardware the host has.
    btl_ofi_provider | btl_ofi_provider_include | mtl_ofi_provider_include: Vec<String> = Vec::new();
    /// Use only these of the provider's domains, such as `cxi0,cxi1`.
    btl_ofi_if_include: Vec<String> = Vec::new();
    /// About how long two ranks that are both in MPI try to reach each other through libfabric.
    btl_ofi_timeout: Duration = Duration::from_secs(10);
    /// Copy large messages straight between processes, where the kernel allows it.
    single_copy: bool = true;
    /// The smallest message for a single copy while its sender is in MPI. 0 means 1M, or never on an AMD processor; and any long one among a rank's first 16M.
    single_copy_from: Bytes = Bytes(0);
    /// Algorithms for collectives, each up to a size if one is given, such as `bcast=tree,allreduce=recursive_doubling:64K`.
    coll_algorithms: Vec<String> = Vec::new(), must_agree;
    /// Take CUDA memory in every call. When off, all buffers must be the host's.
    cuda | mpi_cuda_support | opal_cuda_support: bool = true;
    /// Copy between the GPU memory of one host's ranks through CUDA IPC.
    cuda_ipc | btl_smcuda_use_cuda_ipc: bool = true;
    /// How many of a rank's own allocations its neighbours may map, which saves a copy but holds the memory after it is freed.
    cuda_ipc_cache: u32 = 0;
    /// Reduce and pack on the GPU.
    cuda_kernels: bool = true;
    /// Touch GPU memory only after the work that the program has queued on the default stream.
    cuda_default_stream: bool = true;
    /// The kinds of memory that `mpi_memory_alloc_kinds` is to confirm, as `--memory-alloc-kinds` asks.
    memory_alloc_kinds: String = String::new();
    /// Memory that a rank spends on messages that it has not asked for yet. Past it, senders wait.
    eager_budget: Bytes = Bytes(256 << 20);
    /// Give each rank a thread that advances its operations while the program makes no MPI call. With `auto`, a job that uses a network has a discreet one.
    progress_thread: Option<bool> = None;
    /// Look for mistakes that give wrong numbers or work only by luck, as `mpirun --check` does.
    check: bool = false, must_agree;
    /// End with a table of each MPI call's time and bytes, and of who kept the others waiting, as `mpirun --profile` does.
    profile: bool = false, must_agree;
    /// Profile the job, and have rank 0 write every call and message to this file for Perfetto, as `mpirun --timeline` does.
    timeline: String = String::new(), must_agree;
    /// The error handler of C and Fortran programs before `MPI_Init`, and until they set another.
    initial_errhandler: OnError = OnError::Fatal;
    /// Say what is started where, which transport each pair of ranks uses, and which algorithms collectives use.
    verbose: bool = false;
    /// Print each protocol step and choice of these layers: `btl`, `pml`, `coll`, `core`, `watch`, `job` or `all`.
    trace: Layers = Layers::default();

    /// End a job that is proven to be deadlocked. Turn this off to attach a debugger after the report.
    end_deadlocks: bool = true;
    /// Report ranks that have waited this long in one call. The job goes on.
    stall_report: Option<Duration> = Some(Duration::from_secs(60));
    /// Report this soon when all ranks are blocked and only their other threads could free them.
    stall_report_blocked: Option<Duration> = Some(Duration::from_secs(10));
    /// End the job once a rank has waited this long in one call.
    stall_limit: Option<Duration> = None;
    /// End the job once all ranks have been blocked this long and only their other threads or timers could free them.
    stall_limit_blocked: Option<Duration> = None;
    /// Print the stack of a rank that crashes, unless the program handles that signal.
    crash_stacks: bool = true;
    /// Have `MPI_Finalize` warn of requests never completed and messages never received.
    finalize_warnings: bool = true;

    /// Make programs that were built for MPICH or Open MPI load this library instead.
    redirect: bool = true;
    /// Let the ranks start an MPI library that is not Candor, in which each is alone.
    allow_other_mpi: bool = false;
    /// The hostfile to use when the command line names no hosts.
    hostfile | orte_default_hostfile | prte_default_hostfile: String = String::new();
    /// The slots of a hostfile line that gives none.
    default_slots | orte_set_default_slots | prte_set_default_slots: u32 = 1;
    /// How many ranks a Rust program starts when it has no launcher, in place of its own number.
    ranks: Option<u32> = None;
    /// The default for `--ppn`. At 0 each host's slots decide.
    ranks_per_host: u32 = 0;
    /// The default for `--map-by`.
    map_by | rmaps_base_mapping_policy | rmaps_default_mapping_policy: String = String::new();
    /// The default for `--rank-by`.
    rank_by | rmaps_base_ranking_policy | rmaps_default_ranking_policy: String = String::new();
    /// The default for `--bind-to`.
    bind_to | hwloc_base_binding_policy | hwloc_default_binding_policy: String = String::new();
    /// Say where each rank is bound, as `--report-bindings` does.
    report_bindings | hwloc_base_report_bindings: bool = false;
    /// Variables for all ranks, each as for `-x`, with `;` between them.
    export | mca_base_env_list: String = String::new();
    /// How other hosts are reached: `ssh`, `slurm`, `sge`, `pbs`, `lsf`, `flux`, `fork`, or `auto` to suit the allocation.
    launcher | plm: String = "auto".to_owned();
    /// The command that logs in to another host.
    remote_shell | plm_rsh_agent | plm_ssh_agent | orte_rsh_agent: String = "ssh".to_owned();
    /// More arguments for that command, such as `-p 2222`.
    remote_shell_args | plm_rsh_args | plm_ssh_args: String = String::new();
    /// How long another host may take to log in and answer, a scheduler's prolog included.
    launch_timeout: Duration = Duration::from_secs(600);
    /// End the job when a host has not answered for this long.
    link_timeout: Option<Duration> = Some(Duration::from_secs(30));
    /// Log in to every host from the first, instead of through a tree past 32 hosts.
    flat_launch | plm_rsh_no_tree_spawn | plm_ssh_no_tree_spawn: bool = false;
    /// How long ranks have to exit after SIGINT, SIGTERM, SIGHUP or SIGQUIT. In a scheduler's allocation the default is 15 minutes.
    signal_grace | odls_base_sigkill_timeout: Option<Duration> = Some(Duration::from_secs(30));
    /// Let the other ranks run on when one fails, as `mpirun --keep-going` does. An abort still ends the job.
    keep_going | orte_enable_recovery | prte_enable_recovery | state_base_recoverable | state_base_continuous: bool = false, must_agree;
    /// Like `keep_going`, but a job whose surviving ranks succeed has succeeded, as with `mpirun --with-ft ulfm`.
    fault_tolerance | mpi_ft_enable: bool = false, must_agree;
    /// End the job when a rank that is not using MPI exits with a status other than 0.
    end_on_exit_status | orte_abort_on_non_zero_status | prte_abort_on_non_zero_status | state_base_error_non_zero_exit: bool = true;
    /// Leave out of the exit status those failures of spawned ranks that do not end the job.
    report_child_jobs_separately | orte_report_child_jobs_separately | prte_report_child_jobs_separately: bool = false;
    /// The `libpmix.so.2` to use under a PMIx launcher, if not the launcher's own or the system's.
    pmix_library: String = String::new();
}

impl Settings {
    /// Whether the job goes on after a rank's death.
    #[inline]
    pub fn outlives_ranks(&self) -> bool {
        self.fault_tolerance || self.keep_going
    }
}
