//! Finding and ending the processes below this one.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use super::process::{self, Pid};
use super::signals;

/// How long to wait for a killed process. One that is stuck in a driver may never go.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Process {
    pub pid: Pid,
    pub name: String,
    pub parent: Pid,
    pub session: Pid,
    pub is_zombie: bool,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let [state, parent, _group, session] = *fields.split(' ').take(4).collect::<Vec<_>>()
        else {
            return None;
        };
        let (parent, session) = (parent.parse().ok()?, session.parse().ok()?);
        Some(Self { pid, name: name.into(), parent, session, is_zombie: state == "Z" })
    }
}

/// The children that `chosen` accepts, and everything below them.
pub(crate) fn list(chosen: impl Fn(&Process) -> bool) -> Vec<Process> {
    let me = std::process::id();
    // The /proc of another pid namespace would name the wrong processes.
    if !fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*me.to_string()) {
        return Vec::new();
    }
    let mut children = BTreeMap::<Pid, Vec<Process>>::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for process in pids.filter_map(Process::read) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&(me as Pid)).unwrap_or_default();
    found.retain(chosen);
    let mut next = 0;
    while let Some(pid) = found.get(next).map(|process| process.pid) {
        found.extend(children.remove(&pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Reaps the children that have exited, and says whether any are left.
fn reap() -> bool {
    loop {
        match process::wait(-1, libc::WNOHANG) {
            Ok(Some(_)) => {}
            outcome => return outcome.is_ok(),
        }
    }
}

/// Kills and reaps what [`list`] finds, once that has had `grace` to exit by itself. This process
/// must adopt orphans.
pub(crate) fn sweep(grace: Duration, chosen: impl Fn(&Process) -> bool) {
    let start = Instant::now();
    while reap() && start.elapsed() < grace + PATIENCE {
        let signal = if start.elapsed() < grace { 0 } else { libc::SIGKILL };
        if list(&chosen).iter().filter(|process| signals::send(process.pid, signal)).count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(if signal == 0 { 20 } else { 2 }));
    }
}
