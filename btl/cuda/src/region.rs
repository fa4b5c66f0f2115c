//! What the driver knows of an address.

use std::ffi::c_void;
use std::io::IoSliceMut;
use std::ops::Range;

use candor_btl::accelerator::{Allocation, Device};
use cudarc::driver::sys::{CUmemorytype, CUpointer_attribute, CUresult};
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::calls::{self, ContextHandle};
use crate::context::Context;
use crate::{Failure, FailureKind, Result, driver, presence};

/// An allocation of device or managed memory. Pinned memory is the host's, and has no region.
#[derive(Clone, Copy)]
pub struct Region {
    context: &'static Context,
    pub start: usize,
    len: usize,
    /// No other allocation of the process ever has the same.
    id: u64,
    is_managed: bool,
    /// It is from `cudaMalloc`, and not from a pool or `cuMemMap`, so IPC can share it.
    is_exportable: bool,
    /// The address by which it was found.
    known: usize,
}

/// Attributes take 1 to 8 bytes. On a little-endian host, a zeroed word reads any of them.
fn ask<const N: usize>(
    address: usize,
    mut asked: [CUpointer_attribute; N],
) -> (CUresult, [u64; N]) {
    let mut answers = [0u64; N];
    let mut places = answers.each_mut().map(|it| std::ptr::from_mut(it).cast::<c_void>());
    let (asked, places) = (asked.as_mut_ptr(), places.as_mut_ptr());
    // SAFETY: there is a place for each attribute. The call needs no context.
    (unsafe { invoke!(cuPointerGetAttributes(N as u32, asked, places, address as u64)) }, answers)
}

/// `None` if the driver does not say.
fn is_mapped(address: usize) -> Option<bool> {
    let (code, [mapped]) = ask(address, [CUpointer_attribute::CU_POINTER_ATTRIBUTE_MAPPED]);
    (code == CUresult::CUDA_SUCCESS).then_some(mapped != 0)
}

impl Region {
    /// `None` for the host's memory.
    pub fn at(address: usize) -> Result<Option<Self>> {
        use CUpointer_attribute::*;
        use CUresult::*;

        if presence::driver().is_none() {
            return Ok(None);
        }
        let basics = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ];
        let (code, [kind, managed, context, ordinal]) = ask(address, basics);
        let is_hosts = match code {
            CUDA_SUCCESS => kind != CUmemorytype::CU_MEMORYTYPE_DEVICE as u64 && managed == 0,
            CUDA_ERROR_NOT_INITIALIZED
            | CUDA_ERROR_DEINITIALIZED
            | CUDA_ERROR_STUB_LIBRARY
            | CUDA_ERROR_NO_DEVICE => true,
            // A driver in trouble must not fail the calls that do not need it.
            _ => is_host_memory(address) == Some(true),
        };
        if is_hosts {
            return Ok(None);
        }
        driver::check("cuPointerGetAttributes", code)?;
        let context = match context {
            // Managed memory that belongs to no GPU at present.
            0 if managed != 0 && (ordinal as i32) < 0 => return Ok(None),
            0 => Context::of_device(ordinal as i32)?,
            handle => Context::of(ContextHandle::from_attribute(handle))?,
        };
        let (is_managed, len) = (managed != 0, usize::MAX);
        let vague = Self {
            context,
            start: 0,
            len,
            id: 0,
            is_managed,
            is_exportable: false,
            known: address,
        };
        Ok(Some(vague.in_detail().unwrap_or(vague)))
    }

    /// Memory of which the driver says no more can still be staged, and its copies are checked.
    fn in_detail(self) -> Option<Self> {
        use CUpointer_attribute::*;

        let details = [
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_BUFFER_ID,
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
            CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
        ];
        let (code, [start, len, id, exportable, synchronous]) = ask(self.known, details);
        let (start, len) = (start as usize, len as usize);
        if code != CUresult::CUDA_SUCCESS || self.known.wrapping_sub(start) >= len {
            return None;
        }
        let is_exportable = exportable != 0 && !self.is_managed;
        if is_exportable && synchronous == 0 {
            self.make_synchronous();
        }
        Some(Self { start, len, id, is_exportable, ..self })
    }

    /// Has the program's own `cudaMemcpy` and `cudaMemset` on this memory finish before they
    /// return, which by default they need not.
    fn make_synchronous(&self) {
        let (on, attribute) = (1u32, CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        // SAFETY: the attribute's value is an unsigned integer.
        let set = || unsafe {
            call!(cuPointerSetAttribute((&raw const on).cast(), attribute, self.known as u64))
        };
        // Some kinds of memory refuse. Following the default stream covers those.
        drop(self.context.inside(set));
    }

    pub fn device(&self) -> Device {
        self.context.device()
    }

    /// For a region that is exportable, it has the start and size that `cuMemAlloc` gave.
    pub(crate) fn allocation(&self) -> Result<Allocation> {
        let (mut start, mut len) = (self.start as u64, self.len);
        let ask = || Ok(calls::cuMemGetAddressRange_v2(&mut start, &mut len, self.known as u64)?);
        self.is_exportable.then(|| self.context.inside(ask)).transpose()?;
        Ok(Allocation { start: start as usize, len, id: self.id, is_shareable: self.is_exportable })
    }

    pub fn holds(&self, range: &Range<usize>) -> bool {
        self.start <= range.start && range.end <= self.start + self.len
    }

    /// It is from a pool or `cuMemMap`. For the latter, it is all the addresses that were reserved.
    fn is_virtual(&self) -> bool {
        !self.is_exportable && !self.is_managed
    }

    /// Refuses bytes that begin in this region and end outside it, or where nothing is mapped.
    pub fn check(&self, range: &Range<usize>) -> Result<()> {
        let last = range.end - 1;
        if self.holds(range) {
            if self.is_virtual()
                && is_mapped(last) == Some(false)
                && is_mapped(range.start) == Some(true)
            {
                let sentence = format!(
                    "the buffer ends at {last:#x} on {}, an address that is reserved but has no \
                     memory mapped; check the count, the datatype and the offset",
                    self.device()
                );
                return Err(Failure::new(FailureKind::Range, sentence));
            }
            return Ok(());
        }
        // With `cuMemMap`, one array may run on through several reservations.
        if self.is_virtual() && Self::at(last)?.is_some_and(|it| it.is_virtual()) {
            return Ok(());
        }
        let sentence = format!(
            "the buffer reaches {} bytes past the end of its allocation, which has {} bytes at \
             {:#x} on {}; check the count, the datatype and the offset",
            range.end.saturating_sub(self.start + self.len),
            self.len,
            self.start,
            self.device()
        );
        Err(Failure::new(FailureKind::Range, sentence))
    }
}

/// Whether the host can read this address, unless the kernel refuses to say. It takes a system call.
pub fn is_host_memory(address: usize) -> Option<bool> {
    let from = [RemoteIoVec { base: address, len: 1 }];
    match process_vm_readv(Pid::this(), &mut [IoSliceMut::new(&mut [0])], &from) {
        Ok(_) => Some(true),
        Err(why) => (why == Errno::EFAULT).then_some(false),
    }
}
