//! A rank's view of the job that it belongs to.

use std::os::fd::OwnedFd;

use crate::error::{Context, bail};
use crate::{Result, Settings};

/// The memory that the job's ranks on this host share.
#[derive(Debug)]
pub struct HostMemory {
    /// The same for exactly those ranks that hold this memory.
    pub id: u64,
    /// A `memfd` that starts empty.
    pub fd: OwnedFd,
    /// This rank's place among those ranks.
    pub slot: u32,
    pub slots: u32,
}

/// What one rank told the others at start-up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub host: String,
    pub card: Vec<u8>,
}

/// This process's membership of a job. It is `Send + Sync`.
pub struct Job {
    settings: Settings,
    host: String,
    secret: [u8; 32],
    id: u64,
}

impl Job {
    /// Joins the job that started this process, or makes a job of one.
    pub fn attach() -> Result<Self> {
        let (settings, _) = Settings::from_env().context("bad setting")?;
        let mut random = [0u8; 40];
        // SAFETY: the pointer and length describe `random`.
        if unsafe { libc::getrandom(random.as_mut_ptr().cast(), random.len(), 0) } != 40 {
            bail!("the system gave no random bytes");
        }
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let (id, secret) = random.split_first_chunk().expect("40 bytes");
        let secret = secret.try_into().expect("32 bytes");
        Ok(Self { settings, host: host.trim().into(), secret, id: u64::from_le_bytes(*id) })
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn rank(&self) -> u32 {
        0
    }

    pub fn size(&self) -> u32 {
        1
    }

    pub fn secret(&self) -> [u8; 32] {
        self.secret
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn app_number(&self) -> u32 {
        0
    }

    pub fn universe_size(&self) -> u32 {
        1
    }

    pub fn host_name(&self) -> &str {
        &self.host
    }

    pub fn spans_hosts(&self) -> bool {
        false
    }

    pub fn crowded(&self) -> bool {
        false
    }

    pub fn host_memory(&self) -> Option<HostMemory> {
        None
    }

    /// Gives every rank's card to every rank, in rank order.
    pub fn exchange(&self, card: &[u8]) -> Result<Vec<Member>> {
        Ok(vec![Member { host: self.host.clone(), card: card.to_vec() }])
    }

    /// Tells the launcher that this process may now exit.
    pub fn finalized(&self) {}

    /// Ends the whole job with `code`. `message` says why, as in "MPI_Abort was called with code 7".
    pub fn abort(&self, code: i32, message: &str) -> ! {
        eprintln!("candor: rank 0: {message}");
        std::process::exit(code)
    }
}
