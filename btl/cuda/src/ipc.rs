//! Reading another process's device memory, through CUDA IPC.
//!
//! Each handle that we give out is the driver's for the allocation, and then that for a *probe*: an
//! allocation on the same GPU whose contents follow from its handle. A reader copies from a probe
//! before it trusts any other mapping of that owner and GPU.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use candor_btl::Span;
use candor_btl::accelerator::{Accelerator, Allocation, Block, Side};
use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle};
use parking_lot::Mutex;

use crate::context::Context;
use crate::{Failure, FailureKind, Result, calls, noise};

/// The part of a probe that is compared. It does not start at the allocation's first byte.
const PROBED: Range<usize> = 4096..8192;

type Handle = [u8; 64];

#[derive(Default)]
pub(crate) struct State {
    /// Readers may test it at any time.
    probe: OnceLock<Option<(Handle, Block)>>,
    /// By probe: whether this context can read what shares a GPU with it.
    verdicts: Mutex<HashMap<Handle, bool>>,
    /// The addresses of mappings that are to be closed once the device is [idle](crate::idle).
    unused: Mutex<Vec<u64>>,
}

impl State {
    pub(crate) fn has_unused(&self) -> bool {
        !self.unused.lock().is_empty()
    }
}

impl Context {
    /// The device is idle.
    pub(crate) fn close_unused(&self) {
        for address in std::mem::take(&mut *self.ipc.unused.lock()) {
            // SAFETY: the address is from `open`, and nobody reads there any more.
            drop(self.inside(|| unsafe { call!(cuIpcCloseMemHandle(address)) }));
        }
    }
}

pub(crate) fn export(context: &'static Context, allocation: Allocation) -> Option<Vec<u8>> {
    let make = || make_probe(context).inspect_err(give_up).ok();
    let (probe, _) = context.ipc.probe.get_or_init(make).as_ref()?;
    Some([handle_of(context, allocation).inspect_err(give_up).ok()?, *probe].concat())
}

pub(crate) fn import(context: &'static Context, handles: &[u8], len: usize) -> Option<Block> {
    let ([handle, probe], []) = handles.as_chunks() else { return None };
    let test = || test(context, probe).inspect_err(give_up).is_ok();
    let is_trusted = *context.ipc.verdicts.lock().entry(*probe).or_insert_with(test);
    // The driver may refuse addresses that the owner has reused while the old mapping is open.
    let explain = |why: &Failure| _ = (!context.ipc.has_unused()).then(|| give_up(why));
    is_trusted.then(|| open(context, handle, len).inspect_err(explain).ok())?
}

fn handle_of(context: &Context, allocation: Allocation) -> Result<Handle> {
    let (mut handle, start) = (CUipcMemHandle { reserved: [0; 64] }, allocation.start as u64);
    context.inside(|| Ok(calls::cuIpcGetMemHandle(&mut handle, start)?))?;
    Ok(handle.reserved.map(|byte| byte.to_ne_bytes()[0]))
}

fn pattern(probe: &Handle) -> Vec<u8> {
    noise(probe.iter().fold(0, |sum, &byte| sum.rotate_left(7) ^ u64::from(byte)), PROBED.len())
}

fn make_probe(context: &'static Context) -> Result<(Handle, Block)> {
    let block = context.block(Side::Device, PROBED.end)?;
    let allocation = context.allocation(block.span.address()).filter(|it| it.is_shareable);
    let why = "the driver does not offer it for plain device memory";
    let handle = handle_of(context, allocation.ok_or(Failure::new(FailureKind::Driver, why))?)?;
    context.device().write(block.span.part(PROBED), &pattern(&handle))?;
    Ok((handle, block))
}

/// Copies from a probe the way that messages are copied, and checks what arrives.
fn test(context: &'static Context, probe: &Handle) -> Result<()> {
    let (device, mapping) = (context.device(), open(context, probe, PROBED.end)?);
    let room = device.upload(&[0; PROBED.end - PROBED.start])?;
    device.copy(&mut std::iter::once([room.span, mapping.span.part(PROBED)]))?;
    if device.download(room.span)? == pattern(probe) {
        return Ok(());
    }
    let why = format!(
        "a test copy to {device} brought wrong data, which PCIe ACS or the IOMMU can cause"
    );
    Err(Failure::new(FailureKind::Driver, why))
}

fn give_up(why: &Failure) {
    let remedy = "`--mca cuda_ipc off` does so without this warning";
    crate::warn(
        "ipc",
        format_args!(
            "cannot use CUDA IPC, and stages through host memory instead: {why}; {remedy}"
        ),
    );
}

fn open(context: &'static Context, handle: &Handle, len: usize) -> Result<Block> {
    let (mut address, flags) = (0, CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32);
    let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
    // SAFETY: the call stores the address of the whole allocation, which the mapping keeps valid.
    context.inside(|| unsafe {
        call!(cuIpcOpenMemHandle_v2(&mut address, handle, flags))?;
        let span = Span::new(address as usize, len, Some(context.device()));
        Ok(Block::new(span, Mapping { context, address }))
    })
}

struct Mapping {
    context: &'static Context,
    address: u64,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.context.ipc.unused.lock().push(self.address);
        self.context.tidy();
    }
}
