//! GPUDirect RDMA: whether an adapter reaches a GPU's memory, and the registrations of that memory.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use candor_base::sys::page_size;

use super::device::{self, MemoryRegion};
use super::loopback::{Loopback, pattern};
use super::ports::{self, GidEntry};
use super::{Config, ffi};
use crate::Span;
use crate::accelerator::{Allocation, Device, Failure};
use crate::fabric::{GpuCache, pci};

const ACCESS: u32 = ffi::ACCESS_LOCAL_WRITE | ffi::ACCESS_REMOTE_READ;

/// How the two drivers share a GPU's pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    DmaBuf,
    PeerMemory,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::DmaBuf => "dma-buf",
            Self::PeerMemory => "peer memory",
        }
    }

    fn register(
        self,
        device: &device::Device,
        gpu: Device,
        range: Range<usize>,
    ) -> Result<MemoryRegion, String> {
        let export = || {
            let offset = range.start % page_size();
            let pages = range.start - offset..range.end.next_multiple_of(page_size());
            gpu.dma_buf(pages).map(|file| (file, offset)).map_err(sentence)
        };
        let dma_buf = (self == Self::DmaBuf).then(export).transpose()?;
        let dma_buf = dma_buf.as_ref().map(|(file, offset)| (file.as_fd(), *offset));
        let access = ACCESS | ffi::ACCESS_RELAXED_ORDERING;
        Arc::clone(device).register(range, dma_buf, access).map_err(|error| error.to_string())
    }
}

fn sentence(failure: Failure) -> String {
    failure.to_string()
}

/// Finds a method with which data gets from the GPU to the adapter and back. The error names the
/// likely cause, and its remedy.
pub fn prove(gpu: Device, here: &GidEntry, config: &Config) -> Result<Method, String> {
    let scratch = gpu.upload(&pattern(0)).map_err(sentence)?;
    let (mut failures, mut has_registered) = (Vec::new(), false);
    for method in [Method::DmaBuf, Method::PeerMemory] {
        let loopback = Loopback::open(here, config)?;
        let outcome =
            method.register(&loopback.device, gpu, scratch.span.addresses()).and_then(|region| {
                has_registered = true;
                transfer(&loopback, gpu, (scratch.span, &region))
            });
        match outcome {
            Ok(()) => return Ok(method),
            Err(why) => failures.push(format!("with {}, {why}", method.name())),
        }
    }
    let (stage, cause) = match has_registered {
        true => ("A test transfer failed", obstacle(gpu, &here.device)),
        false => ("Its memory cannot be registered", NO_SHARING.into()),
    };
    Err(format!("{stage}: {}. {cause}", failures.join("; ")))
}

const NO_SHARING: &str = "Load the kernel module nvidia-peermem, or for dma-buf use NVIDIA's \
    open kernel modules on Linux 5.12 or later; GeForce cards allow neither";

/// Checks the data too, since a write that a PCIe switch sends astray still completes.
fn transfer(
    loopback: &Loopback,
    gpu: Device,
    scratch: (Span, &MemoryRegion),
) -> Result<(), String> {
    let host = loopback.buffer(0);
    let region = MemoryRegion::new(&loopback.device, host.addresses(), ACCESS)
        .map_err(|error| format!("the host's side cannot be registered: {error}"))?;
    gpu.write(scratch.0, &pattern(1)).map_err(sentence)?;
    loopback.copy([(host, &region), scratch])?;
    if host.bytes() != pattern(1) {
        return Err("the adapter read wrong data".into());
    }
    gpu.write(scratch.0, &pattern(2)).map_err(sentence)?;
    loopback.copy([scratch, (host, &region)])?;
    let has_arrived = gpu.download(scratch.0).map_err(sentence)? == host.bytes();
    if has_arrived { Ok(()) } else { Err("what the adapter wrote did not arrive".into()) }
}

fn obstacle(gpu: Device, adapter: &str) -> String {
    let ends = [Path::new(pci::DEVICES).join(gpu.bus_address()), ports::on_bus(adapter)];
    let ends: Vec<_> = ends.iter().filter_map(|end| end.canonicalize().ok()).collect();
    match pci::Bus::above(&ends).faults() {
        faults if faults.is_empty() => "The usual causes are PCIe ACS and the IOMMU: turn ACS off \
            on the PCIe switches and boot with iommu=pt; `mpirun --doctor` as root shows both"
            .into(),
        faults => format!("The likely cause: {}", faults.join(". Also, ")),
    }
}

/// What one adapter knows of the process's GPUs.
#[derive(Default)]
pub struct Gpus {
    /// `None` for one that it does not reach.
    verdicts: Vec<(Device, Option<Method>)>,
    pub cache: GpuCache<MemoryRegion>,
}

impl Gpus {
    /// Calls `decide` once for each GPU.
    pub fn method(
        &mut self,
        gpu: Device,
        decide: impl FnOnce() -> Option<Method>,
    ) -> Option<Method> {
        let known = self.verdicts.iter().find(|(it, _)| it.bus_address() == gpu.bus_address());
        known.map(|&(_, method)| method).unwrap_or_else(|| {
            let method = decide();
            self.verdicts.push((gpu, method));
            method
        })
    }

    /// A registration that holds these bytes, which lie in that allocation.
    pub fn register(
        &mut self,
        device: &device::Device,
        method: Method,
        allocation: Allocation,
        memory: Span,
    ) -> Option<Arc<MemoryRegion>> {
        let gpu = memory.device()?;
        self.cache.find(memory, allocation, |range| method.register(device, gpu, range).ok())
    }
}
