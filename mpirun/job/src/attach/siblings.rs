//! Whether a process that has no launcher to join is one of many all the same.
//!
//! Many worlds of one would each do all the work, and nobody would notice.

use std::fs;
use std::process::{Command, Stdio};

use candor_base::error::bail;
use candor_base::sys::descendants::{self, Process};

use super::foreign::number_in;
use crate::Result;

/// How launchers tell a process the number of its kind.
const SIZE_VARIABLES: [&str; 7] = [
    "SLURM_STEP_NUM_TASKS",
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "FLUX_JOB_SIZE",
    "JSM_NAMESPACE_SIZE",
    "PALS_LOCAL_SIZE",
];

/// The processes whose children are a host's ranks. A launcher starts these on other hosts too,
const PROXIES: [&str; 4] = ["hydra_pmi_proxy", "pmi_proxy", "orted", "prted"];
/// and is one of these, perhaps with a suffix. Open MPI's has ranks of its own.
const LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];

const ALONE: &str = "or mpirun -n 1 to run alone";

pub(super) fn refuse_if_one_of_many() -> Result<()> {
    let sizes = SIZE_VARIABLES.into_iter().filter_map(|name| Some((number_in(name)?, name)));
    match sizes.max() {
        Some((count @ 2.., variable)) => {
            let remedy = match variable.starts_with("SLURM") {
                true => "srun --mpi=pmi2, srun --mpi=pmix or mpirun",
                false => "Candor's mpirun",
            };
            bail!(
                Launch,
                "this process is one of {count} ({variable}), but their launcher offers neither PMI-1 nor PMIx to \
                 join them by; use {remedy}, {ALONE}"
            )
        }
        None if count_by_ancestors().is_some_and(|count| count > 1) => bail!(
            Launch,
            "a launcher has started this process, perhaps as one of several, but a wrapper has cleared the variables that \
             lead to the others; have it pass on the environment, or use Candor's mpirun, {ALONE}"
        ),
        _ => Ok(()),
    }
}

fn is_launcher(name: &str) -> bool {
    LAUNCHERS.iter().any(|launcher| name.split('.').next() == Some(launcher))
}

/// How many were started with this process, if the processes above it show that. A launcher's
/// further child counts as one, since it is a rank or leads to some.
fn count_by_ancestors() -> Option<usize> {
    let parent = Process::read(std::os::unix::process::parent_id() as i32);
    for Process { pid, parent, name, .. } in
        std::iter::successors(parent, |it| Process::read(it.parent))
    {
        let read = |file| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
                .into_owned()
        };
        if name == "slurmstepd" {
            return tasks_of_step(&read("cmdline"), descendants::children(pid).len());
        } else if PROXIES.contains(&name.as_str()) {
            // Away from the launcher's host nothing shows the others, and a job of one is unlikely.
            let launcher = Process::read(parent).filter(|it| is_launcher(&it.name));
            let hosts = launcher.map_or(2, |it| descendants::children(it.pid).len());
            return Some(descendants::children(pid).len().max(hosts));
        } else if name == "flux-shell" || is_launcher(&name) {
            return Some(descendants::children(pid).len());
        }
        let size = |entry: &str| {
            entry.split_once('=').filter(|it| SIZE_VARIABLES.contains(&it.0))?.1.parse().ok()
        };
        if let Some(count) = read("environ").split('\0').filter_map(size).max() {
            // What a running rank starts is meant to be alone.
            let maps = read("maps");
            return (!maps.contains("/libmpi") && !maps.contains("candor-board")).then_some(count);
        }
    }
    None
}

/// The daemon's title is `slurmstepd: [JOB.STEP]`, with a word in place of the step for a job's script.
fn tasks_of_step(title: &str, on_this_host: usize) -> Option<usize> {
    let step = title.split(['[', ']']).nth(1).filter(|it| !it.contains(char::is_alphabetic))?;
    if on_this_host > 1 {
        return Some(on_this_host);
    }
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--format=%A", "--steps", step]).stdin(Stdio::null());
    let count =
        squeue.output().ok().and_then(|it| str::from_utf8(&it.stdout).ok()?.trim().parse().ok());
    if count.is_none() {
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| {
            candor_base::sys::complain(
                "warning: a wrapper has cleared the variables of srun, so this process is alone in MPI_COMM_WORLD",
            )
        });
    }
    count
}
