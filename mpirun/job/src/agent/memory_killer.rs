//! Whether a SIGKILL came from the kernel's out-of-memory killer.

use std::collections::VecDeque;

/// Enough ticks to cover the time that a large process takes to die.
const SAMPLES: usize = 4;

/// Recent counts of the host's victims, cgroup limits included. Only root can learn their names.
#[derive(Default)]
pub(super) struct MemoryKiller(VecDeque<u64>);

impl MemoryKiller {
    pub fn sample(&mut self) {
        self.0.extend(victims());
        self.0.drain(..self.0.len().saturating_sub(SAMPLES));
    }

    pub fn just_struck(&self) -> bool {
        self.0.front().is_some_and(|&earlier| victims().is_some_and(|now| now > earlier))
    }
}

fn victims() -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
