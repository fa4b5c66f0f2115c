//! The ranks of one host under another launcher, which find each other without its store.
//!
//! The first to take a socket's name is the hub, and the others connect to it. An abstract name
//! reaches exactly those that can share memory with it: one kernel, one network namespace. The hub
//! alone then reads the store, whose server on the host would otherwise answer every rank about
//! every other.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use candor_base::codec::Wire;
use candor_base::error::Context;
use candor_base::sys::{self, socket};
use hmac_sha256::HMAC;

use super::foreign::await_input;
use super::new_host_files;
use crate::Result;

/// A hub takes the name a moment before it listens. After so long, a rank makes do with TCP.
const PATIENCE: Duration = Duration::from_secs(5);

/// Asked now and then during a wait.
pub(super) type GivesUp<'a> = &'a dyn Fn() -> bool;

/// The ranks that have met so far.
pub(super) enum Meeting {
    Hub(UnixListener, RefCell<Vec<UnixStream>>),
    Spoke(UnixStream),
    Alone,
}

impl Meeting {
    pub fn attend(secret: &[u8; 32]) -> Self {
        // Other users see the name, and must not learn from it what it will be on another host.
        let domain = format!("{:?} {}", sys::network_domain(), sys::user());
        let digits: String = HMAC::mac(domain, secret).map(|it| format!("{it:02x}")).concat();
        let (name, began) = (format!("candor-host-{digits}"), Instant::now());
        while began.elapsed() < PATIENCE {
            match socket::listen(&name) {
                Ok(listener) => {
                    socket::lengthen_queue(&listener);
                    return Self::Hub(listener, RefCell::default());
                }
                Err(why) if why.kind() != ErrorKind::AddrInUse => break,
                Err(_) => {}
            }
            match socket::connect(&name) {
                Ok(hub) => return Self::Spoke(hub),
                Err(_) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Self::Alone
    }

    /// Makes room in the hub's queue, which old kernels keep shorter than a large host needs.
    pub fn admit(&self) {
        if let Self::Hub(listener, spokes) = self {
            spokes.borrow_mut().extend(std::iter::from_fn(|| socket::accept(listener)));
        }
    }

    /// Once all ranks have attended: gives the host's files and the id of its memory. The files
    /// are missing if this process has no room for them.
    pub fn close(self, gives_up: GivesUp) -> io::Result<(Neighbours, u64, Vec<OwnedFd>)> {
        self.admit();
        let spokes = match self {
            Self::Hub(_, spokes) => spokes.into_inner(),
            Self::Alone => Vec::new(),
            Self::Spoke(hub) => {
                let mut files = Vec::new();
                // A hub that is short of descriptors hangs up on some.
                let Ok(id) = receive(&hub, &mut files, gives_up) else {
                    return Self::Alone.close(gives_up);
                };
                return Ok((Neighbours::Spoke(hub), id, files));
            }
        };
        let (id, files) = (sys::random_id()?, new_host_files()?);
        send(&spokes, &id, &files)?;
        Ok((Neighbours::Hub(spokes), id, files))
    }
}

/// All make the same calls, in the same order.
pub(super) enum Neighbours {
    Hub(Vec<UnixStream>),
    Spoke(UnixStream),
}

impl Neighbours {
    /// Gives each one's rank and value to all, in rank order.
    pub fn allgather<T: Wire>(
        &self,
        ours: (u32, T),
        gives_up: GivesUp,
    ) -> io::Result<Vec<(u32, T)>> {
        match self {
            Self::Spoke(hub) => {
                send(std::slice::from_ref(hub), &ours, &[])?;
                receive(hub, &mut Vec::new(), gives_up)
            }
            Self::Hub(spokes) => {
                let theirs = spokes.iter().map(|spoke| receive(spoke, &mut Vec::new(), gives_up));
                let mut all = theirs.chain([Ok(ours)]).collect::<io::Result<Vec<_>>>()?;
                all.sort_by_key(|&(rank, _)| rank);
                send(spokes, &all, &[]).map(|()| all)
            }
        }
    }

    /// Gives all what the hub alone has found out.
    pub fn share<T: Wire>(&self, gives_up: GivesUp, find: impl FnOnce() -> Result<T>) -> Result<T> {
        let shared = match self {
            Self::Spoke(hub) => receive(hub, &mut Vec::new(), gives_up),
            Self::Hub(spokes) => {
                let value = find()?;
                send(spokes, &value, &[]).map(|()| value)
            }
        };
        shared.context("cannot share the hosts' records")
    }
}

fn send(links: &[UnixStream], value: &impl Wire, files: &[OwnedFd]) -> io::Result<()> {
    let (frame, files) = (value.encode().encode(), Vec::from_iter(files.iter().map(AsFd::as_fd)));
    links.iter().try_for_each(|link| socket::send(link.as_fd(), &frame, &files))
}

fn receive<T: Wire>(
    link: &UnixStream,
    files: &mut Vec<OwnedFd>,
    gives_up: GivesUp,
) -> io::Result<T> {
    let mut read = |length: usize| {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let piece = (length - bytes.len()).min(256 << 10);
            if !await_input(link.as_fd(), gives_up)
                || socket::receive(link.as_fd(), &mut bytes, piece, files)? == 0
            {
                return Err(io::Error::other("another rank on this host has left during start-up"));
            }
        }
        Ok(bytes)
    };
    let length = u32::decode(&read(size_of::<u32>())?).unwrap_or_default();
    T::decode(&read(length as usize)?)
        .ok_or_else(|| io::Error::other("a rank on this host has another version of Candor"))
}
