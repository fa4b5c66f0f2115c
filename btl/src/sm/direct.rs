//! Single copies, straight between two processes' memory: by the kernel, or within the heap by a
//! plain copy.

use std::io::{self, IoSlice, IoSliceMut};
use std::ops::RangeFrom;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::SharedMemory;
use super::sync::AtomicU64;
use crate::{Remote, Span};

/// What proves that a pid means the same process on both sides, and that it may be read.
#[derive(Clone, Copy, Default)]
pub struct Proof {
    /// Zero if the process wants no single copies.
    pub pid: u64,
    pub address: u64,
    pub nonce: u64,
}

impl Proof {
    /// `nonce` must stay where it is.
    pub fn of_this_process(nonce: &u64) -> Self {
        // Under Yama, only the launcher's descendants may then read this process. It fails where
        // there is no Yama, and so no need.
        // SAFETY: neither call takes a pointer.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong, 0, 0, 0) };
        let address = std::ptr::from_ref(nonce).expose_provenance() as u64;
        Self { pid: std::process::id().into(), address, nonce: *nonce }
    }

    fn holds(&self) -> bool {
        let mut seen = [0; 8];
        self.pid != 0
            && read(self.pid, self.address, &mut seen).is_ok()
            && u64::from_ne_bytes(seen) == self.nonce
    }
}

/// The size from which a copy by the kernel beats two pipelined ones.
pub struct Threshold {
    usual: usize,
    /// The first use of the pool's pages takes as long as the kernel loses on so many bytes. Until
    /// a rank has sent or received them it takes every long message, so a job pays at most twice the
    /// lesser price.
    credit: usize,
}

impl Threshold {
    pub fn new(setting: Option<usize>) -> Self {
        let (usual, credit) = match setting {
            Some(0) if !kernel_copies_slowly() => (1 << 20, 16 << 20),
            Some(0) => (usize::MAX, 16 << 20),
            _ => (setting.unwrap_or(usize::MAX), 0),
        };
        Self { usual, credit }
    }

    pub fn spend(&mut self, bytes: usize) {
        self.credit = self.credit.saturating_sub(bytes);
    }

    pub fn now(&self) -> usize {
        if self.credit > 0 { 0 } else { self.usual }
    }
}

fn kernel_copies_slowly() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        // The kernel copies page by page with `rep movsb`, which AMD's cores are slow to start.
        #[allow(unused_unsafe, reason = "newer compilers know that it is safe")]
        // SAFETY: every x86-64 processor has this leaf.
        let vendor = unsafe { std::arch::x86_64::__cpuid(0) }.ebx.to_le_bytes();
        vendor == *b"Auth"
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// `step` gets the process, the bytes that are left, and their place there. The kernel moves at most
/// 2 GiB at a time.
fn copy(
    pid: u64,
    there: u64,
    len: usize,
    mut step: impl FnMut(Pid, RangeFrom<usize>, &[RemoteIoVec]) -> nix::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        let rest = RemoteIoVec { base: (there as usize).wrapping_add(done), len: len - done };
        match step(Pid::from_raw(pid as libc::pid_t), done.., &[rest])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            bytes => done += bytes,
        }
    }
    Ok(())
}

fn read(pid: u64, address: u64, into: &mut [u8]) -> io::Result<()> {
    copy(pid, address, into.len(), |pid, left, theirs| {
        process_vm_readv(pid, &mut [IoSliceMut::new(&mut into[left])], theirs)
    })
}

impl SharedMemory {
    /// Tries it the first time.
    pub fn can_copy_directly(&mut self, slot: usize) -> bool {
        let neighbour = &mut self.neighbours[slot];
        self.proof.pid != 0 && *neighbour.readable.get_or_insert_with(|| neighbour.proof.holds())
    }

    /// For copies that a layer above makes itself.
    pub fn process_of(&mut self, slot: usize) -> Option<u64> {
        self.can_copy_directly(slot).then(|| self.neighbours[slot].proof.pid)
    }

    pub fn address_for(&self, slot: usize, memory: Span) -> u64 {
        let commons = self.commons.filter(|_| self.has_commons(slot) && memory.device().is_none());
        let start = std::ptr::without_provenance(memory.address());
        let offset = commons.and_then(|it| it.heap.locate(start, memory.size()));
        offset.map_or(Remote::private(memory), |offset| offset | Remote::MAPPED)
    }

    /// Bytes of a neighbour's heap, to which a lease or a ticket gives access.
    fn mapped(&mut self, address: u64, len: usize) -> io::Result<&mut [u8]> {
        let start = self.commons.and_then(|it| it.heap.view(address & !Remote::MAPPED, len));
        let start = start.ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the mapping stays for good. Its owner writes there meanwhile only if it has ended
        // the lease, and then what was read is thrown away.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, len) })
    }

    fn permitted(&mut self, slot: usize) -> io::Result<u64> {
        self.process_of(slot).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    pub fn get(&mut self, slot: usize, address: u64, into: &mut [u8]) -> io::Result<()> {
        if Remote::is_mapped(address) {
            return self.mapped(address, into.len()).map(|from| into.copy_from_slice(from));
        }
        self.threshold.spend(into.len());
        read(self.permitted(slot)?, address, into)
    }

    pub fn put(&mut self, slot: usize, address: u64, data: &[u8]) -> io::Result<()> {
        if Remote::is_mapped(address) {
            return self.mapped(address, data.len()).map(|into| into.copy_from_slice(data));
        }
        copy(self.permitted(slot)?, address, data.len(), |pid, left, theirs| {
            process_vm_writev(pid, &[IoSlice::new(&data[left])], theirs)
        })
    }

    pub fn offer(&mut self, slot: usize) -> u64 {
        self.offers += 1;
        open_offer(self.segment.offer(self.slot, slot), self.offers);
        self.offers
    }

    pub fn withdraw(&self, slot: usize, ticket: u64) -> bool {
        close_offer(self.segment.offer(self.slot, slot), ticket)
    }

    pub fn accept(&self, slot: usize, ticket: u64) -> bool {
        close_offer(self.segment.offer(slot, self.slot), ticket)
    }
}

pub fn open_offer(offer: &AtomicU64, ticket: u64) {
    offer.store(ticket, Release);
}

pub fn close_offer(offer: &AtomicU64, ticket: u64) -> bool {
    offer.compare_exchange(ticket, 0, AcqRel, Relaxed).is_ok()
}
