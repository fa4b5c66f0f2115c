//! Sleeping until a neighbour has something, and waking one.
//!
//! A process that has only neighbours sleeps on a futex. One that must watch sockets too is woken
//! by a datagram to an abstract socket, which leaves no file behind.
//!
//! A sleeper stores a request to be woken (its bell, and perhaps one for room), fences, and looks
//! for work once more. A neighbour stores its work, and then loads the request. If the neighbour
//! fences in between, the two fences have an order, so at least one of them sees the other's store
//! and no wake-up is lost. That is how crowded ranks do it, which sleep all the time.
//!
//! Other ranks sleep seldom, and a fence would make each send wait for its cache line. Without it, a
//! neighbour may miss the request while its own store is still on its way; but only if the request
//! was made within that moment. So a request stays up when a sleep ends, and no sleep goes past
//! [`SETTLING`] after the latest new request. By then such a store has arrived, for the next look
//! to find, and every later neighbour sees the request. No rank ever interrupts another's core.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use candor_base::above_stdio;

use super::SharedMemory;
use super::station::{Bell, Sleep};
use super::sync::fence;

/// Far longer than any store takes to reach other cores.
pub const SETTLING: Duration = Duration::from_millis(1);

pub struct FutexSleeper {
    bell: &'static Bell,
    limit: Duration,
}

impl FutexSleeper {
    pub fn sleep(self, limit: Duration) {
        let limit = crate::sleep::timespec(limit.min(self.limit));
        futex(self.bell, libc::FUTEX_WAIT, Sleep::Futex as u32, &limit);
    }
}

fn futex(bell: &Bell, call: i32, value: u32, limit: *const libc::timespec) {
    // SAFETY: the word is mapped, and the limit is valid or null. Any failure is an early return.
    unsafe { libc::syscall(libc::SYS_futex, ptr::from_ref(bell), call, value, limit) };
}

impl SharedMemory {
    pub fn arm_futex(&mut self) -> FutexSleeper {
        FutexSleeper { limit: self.arm(Sleep::Futex), bell: &self.station.bell }
    }

    /// Returns a descriptor that becomes readable, or nothing if there is none to be had.
    pub fn arm_socket(&mut self) -> Option<BorrowedFd<'_>> {
        // It must exist before anyone is told to use it.
        self.socket();
        self.has_settled = self.arm(Sleep::Socket) == Duration::MAX;
        self.socket.as_ref().map(AsFd::as_fd)
    }

    /// Whether a sleep on that descriptor may be longer than a nap.
    pub fn has_settled(&self) -> bool {
        self.has_settled
    }

    /// Gives the longest time that this sleep may take.
    fn arm(&mut self, sleep: Sleep) -> Duration {
        let mut is_news = self.station.bell.announce(sleep);
        for slot in self.stalled.drain(..) {
            let neighbour = &mut self.neighbours[slot];
            neighbour.is_stalled = false;
            is_news |= self.segment.waiters(slot).insert(self.slot);
            is_news |= neighbour.pair.writer.as_ref().is_some_and(|ring| ring.ask_for_room());
        }
        fence(SeqCst);
        if self.crowded {
            return Duration::MAX;
        } else if is_news {
            self.asked_at = Instant::now();
        }
        if self.asked_at.elapsed() < SETTLING { SETTLING } else { Duration::MAX }
    }

    pub fn disarm(&mut self) {
        if self.crowded {
            self.station.bell.ring();
        }
        while self.socket.as_ref().is_some_and(|socket| socket.recv(&mut [0]).is_ok()) {}
    }

    pub fn interrupt(&mut self) {
        self.wake(self.slot);
    }

    /// Every sleep has a time limit, so a datagram that cannot be sent costs only time.
    #[cold]
    pub fn wake(&mut self, slot: usize) {
        let bell = &self.neighbours[slot].station.bell;
        match bell.ring() {
            None => {}
            Some(Sleep::Futex) => futex(bell, libc::FUTEX_WAKE, 1, ptr::null()),
            Some(Sleep::Socket) => {
                if let (Ok(address), Some(socket)) = (self.address(slot), self.socket()) {
                    let _ = socket.send_to_addr(&[0], &address);
                }
            }
        }
    }

    fn address(&self, slot: usize) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("candor-wake-{:016x}-{slot}", self.id))
    }

    fn socket(&mut self) -> Option<&UnixDatagram> {
        if self.socket.is_none() {
            let address = self.address(self.slot).ok()?;
            let socket = above_stdio(|| UnixDatagram::bind_addr(&address)).ok()?;
            socket.set_nonblocking(true).ok()?;
            self.socket = Some(socket);
        }
        self.socket.as_ref()
    }
}
