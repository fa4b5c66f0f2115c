//! From a job and its settings to the plain structs that the layers below take.

use candor_base::Settings;
use candor_btl::fabric::Hooks;
use candor_btl::{HostMemory, NetworkSetup, ProcessId, ofi, tcp, verbs};
use candor_job::Job;
use candor_pml::Config;
use candor_watch::OwnThread;

const HOOKS: Hooks =
    Hooks { adopt_threads: |work| OwnThread::Fabric.adopt(work), gpu: candor_cuda::chosen_gpu };

pub(super) fn network_setup(job: &Job, me: ProcessId) -> NetworkSetup {
    let settings = job.settings();
    NetworkSetup {
        me,
        size: job.size(),
        secret: job.secret(),
        host_memory: job.host_memory().map(|candor_job::HostMemory { id, fd, slot, slots }| {
            HostMemory { id, fd, slot, slots }
        }),
        allow_sm: settings.btl.sm,
        allow_tcp: settings.btl.tcp,
        spans_hosts: job.spans_hosts(),
        crowded: job.crowded(),
        single_copy_from: settings.single_copy.then_some(settings.single_copy_from.0 as usize),
        tcp: tcp_config(job),
        verbs: verbs_config(job.settings()),
        ofi: ofi_config(job),
    }
}

pub(super) fn tcp_config(job: &Job) -> tcp::Config {
    let settings = job.settings();
    tcp::Config {
        include: settings.btl_tcp_if_include.clone(),
        exclude: settings.btl_tcp_if_exclude.clone(),
        loopback_only: !job.spans_hosts(),
        ports: settings.port_range(),
        connect_timeout: settings.btl_tcp_connect_timeout,
        silence_limit: settings.link_timeout,
    }
}

fn verbs_config(settings: &Settings) -> Option<verbs::Config> {
    settings.btl.verbs.then(|| verbs::Config {
        include: settings.btl_verbs_if_include.clone(),
        exclude: settings.btl_verbs_if_exclude.clone(),
        gid_index: settings.btl_verbs_gid_index,
        timeout: settings.btl_verbs_timeout,
        traffic_class: settings.btl_verbs_traffic_class.map(|it| it.0),
        service_level: settings.btl_verbs_service_level.0,
        most_ports: settings.btl_verbs_ports.0.into(),
        zero_copy_from: settings.btl_verbs_zero_copy.0 as usize,
        on_demand_paging: settings.btl_verbs_on_demand_paging,
        gpudirect: settings.btl_verbs_gpudirect,
        is_demanded: !settings.btl.tcp,
        verbose: settings.verbose,
        hooks: HOOKS,
    })
}

fn ofi_config(job: &Job) -> Option<ofi::Config> {
    let settings = job.settings();
    ofi::Config::of(settings).map(|config| ofi::Config {
        tcp: tcp_config(job),
        job_size: job.size() as usize,
        wants_gpus: (settings.cuda && settings.btl_verbs_gpudirect)
            .then_some(candor_cuda::is_available),
        hooks: HOOKS,
        ..config
    })
}

pub(super) fn endpoint_config(job: &Job) -> Config {
    let eager_budget = job.settings().eager_budget.0 as usize;
    Config { crowded: job.crowded(), eager_budget, virtual_clock: None }
}
