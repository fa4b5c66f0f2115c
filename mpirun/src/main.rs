//! `mpirun`, which is also each host's agent.

use std::ops::ControlFlow;
use std::process::ExitCode;

use candor_job::{AGENT_FLAG, Seating};
use candor_mpirun::binding::Binding;
use candor_mpirun::{doctor, planning};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if arguments == [AGENT_FLAG] {
        // SAFETY: no thread has been started.
        return unsafe { candor_job::serve_remotely(seat) }.into();
    }
    if let [flag, task] = &arguments[..]
        && flag == doctor::RANK_FLAG
    {
        return doctor::act_as_rank(task);
    }
    match planning::interpret(arguments) {
        // SAFETY: planning leaves no thread behind.
        ControlFlow::Continue(plan) => unsafe { candor_job::launch(&plan, seat) }.into(),
        ControlFlow::Break(status) => status,
    }
}

fn seat(policy: &str, host: &str, ranks: &[u32]) -> Result<Seating, String> {
    let binding = policy.parse::<Binding>()?.resolve(ranks.len())?;
    let reports = ranks.iter().enumerate().map(|(local, &rank)| binding.report(local, rank, host));
    let cpus = binding.cpus.iter().map(|cpus| cpus.as_ref().map(|cpus| cpus.iter().collect()));
    Ok(Seating { cpus: cpus.collect(), crowded: binding.crowded, reports: reports.collect() })
}
