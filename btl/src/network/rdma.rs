//! Whether a process uses RDMA, and the memory that stays registered if it does.

use std::io;

use super::Network;
use crate::verbs::{self, Verbs};
use crate::{Peer, ProcessId};

/// `None` where RDMA is not to be had, which on most hosts is not worth a word.
pub fn open(me: ProcessId, config: verbs::Config) -> io::Result<Option<Box<Verbs>>> {
    let (is_demanded, verbose) = (config.is_demanded, config.verbose);
    let absence = match Verbs::new(me, config) {
        Ok(verbs) => return Ok(Some(Box::new(verbs))),
        Err(absence) => absence,
    };
    let news = format!("RDMA is not used on {}: {}", crate::tcp::host_name(), absence.why);
    if is_demanded {
        let remedy = "The `btl` setting rules out `tcp`; add it to go on without RDMA";
        return Err(io::Error::other(format!("{news}. {remedy}")));
    }
    if (absence.is_mistake || verbose) && verbs::is_first_to_speak(me.job, "absence") {
        verbs::say(&if absence.is_mistake { format!("warning: {news}") } else { news });
    }
    Ok(None)
}

impl Network {
    /// Lets adapters keep this memory registered, and peers access it if it `is_exposed`. Returns
    /// its serial, or zero if this process has no use for the promise.
    ///
    /// # Safety
    /// The memory stays mapped and writable until it is [released](Self::release_memory).
    pub unsafe fn keep_memory(&mut self, start: u64, len: usize, is_exposed: bool) -> u64 {
        let verbs = self.verbs.as_mut().filter(|_| len != 0);
        verbs.map_or(0, |verbs| verbs.kept.add(start, len, is_exposed))
    }

    pub fn release_memory(&mut self, serial: u64) {
        self.verbs.iter_mut().for_each(|verbs| verbs.kept.remove(serial));
    }

    /// The peer's memory with this serial will not be accessed again.
    pub fn forget_memory(&mut self, peer: Peer, serial: u64) {
        self.verbs.iter_mut().for_each(|verbs| verbs.forget_key(peer, serial));
    }
}
