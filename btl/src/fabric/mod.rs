//! What the transports for fast fabrics, [`verbs`](crate::verbs) and [`ofi`](crate::ofi), share.
//!
//! Each is a `Driver`, which keeps its links in one table of `Peers`. Both are set up over the pair's
//! TCP connection, cut packets into frames, and register memory.

mod cache;
mod driver;
pub(crate) mod frame;
mod gpu_cache;
pub mod memlock;
mod pages;
pub mod pci;
mod peers;
mod recent;
mod unmapping;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

use candor_base::above_stdio;

pub(crate) use self::cache::{Debit, Registrar, RegistrationCache};
pub(crate) use self::driver::{Common, Driver};
pub(crate) use self::gpu_cache::GpuCache;
pub(crate) use self::pages::Pages;
pub(crate) use self::peers::{Peers, State};
use crate::{Direction, Peer, Postponed, ProcessId, Remote, Span, Transport};

/// No message up to this size is ever registered.
pub const EAGER_LIMIT: usize = 64 << 10;

/// A get or a put: its direction, and its memory here and there.
pub(crate) type Transfer = (Direction, Span, Remote);

/// What a transport needs from the layers above.
#[derive(Clone, Copy, Debug)]
pub struct Hooks {
    /// Runs work whose new threads count as the library's own, and take no signals.
    pub adopt_threads: fn(&mut dyn FnMut()),
    /// The bus address of the GPU that the program uses, if it has chosen one.
    pub gpu: fn() -> Option<String>,
}

impl Default for Hooks {
    fn default() -> Self {
        Self { adopt_threads: |work| work(), gpu: || None }
    }
}

impl Hooks {
    pub(crate) fn adopting<R>(self, work: impl FnOnce() -> R) -> R {
        let (mut work, mut outcome) = (Some(work), None);
        (self.adopt_threads)(&mut || outcome = work.take().map(|work| work()));
        outcome.expect("the hook runs the work")
    }
}

/// Why a process cannot use a fabric.
#[derive(Debug)]
pub struct Absence {
    pub why: String,
    /// The user has asked for something that is not there, or has hardware that lies idle, and will
    /// want to know.
    pub is_mistake: bool,
}

impl From<String> for Absence {
    fn from(why: String) -> Self {
        Self { why, is_mistake: false }
    }
}

/// A transport that TCP serves out of band.
pub(crate) trait Fabric: Transport {
    /// Names a peer, which may be this process itself, and says whether it has this transport.
    fn introduce(&mut self, peer: Peer, id: ProcessId, host: &str, is_equipped: bool);

    /// Whether it fails where it does not work, and does not fall back on TCP.
    fn is_demanded(&self) -> bool;

    /// Lets it hold [bursts](crate::burst) back for as long as there is a watcher.
    fn set_watcher(&mut self, watcher: Option<Arc<Postponed>>);

    fn end_burst(&mut self);
}

/// Lets only the first of a job's ranks on a host speak of a topic, since a fault tends to hit all.
pub(crate) fn is_first_to_speak(job: u64, topic: &str) -> bool {
    let name = SocketAddr::from_abstract_name(format!("candor-{job:x}-rdma-{topic}"));
    match name.and_then(|name| above_stdio(|| UnixDatagram::bind_addr(&name))) {
        // The name stays taken until the process ends.
        Ok(socket) => std::mem::forget(socket),
        Err(error) => return error.kind() != std::io::ErrorKind::AddrInUse,
    }
    true
}
