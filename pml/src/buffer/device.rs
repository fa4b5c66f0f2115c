//! Copies to, from and between buffers in a GPU's memory. All but one are complete when they return.

use std::iter::once;
use std::ops::Deref;

use candor_btl::Span;
use candor_btl::accelerator::{Block, Device, Pending, Side, settled};

use super::{Buffer, Shape};
use crate::{Datatype, Primitive, Result};

/// Data with gaps goes through a kernel, and perhaps temporary memory, this much at a time.
const PIECE: usize = 16 << 20;
/// Up to this many runs, a copy for each is faster than a kernel.
const FEW_RUNS: usize = 4;

/// Memory with its owner. Clones and slices of its buffer must not outlive it.
pub struct Temporary {
    buffer: Buffer,
    block: Block,
}

impl From<Vec<u8>> for Temporary {
    fn from(mut bytes: Vec<u8>) -> Self {
        // SAFETY: the block keeps the bytes in place, and nothing else reaches them.
        let span = unsafe { Span::new(bytes.as_mut_ptr().expose_provenance(), bytes.len(), None) };
        Block::new(span, bytes).into()
    }
}

impl From<Block> for Temporary {
    fn from(block: Block) -> Self {
        Self { buffer: block.span.into(), block }
    }
}

impl Temporary {
    /// It is not initialised.
    pub(crate) fn new(device: Device, side: Side, len: usize) -> Result<Self> {
        Ok(device.allocate(side, len)?.into())
    }

    pub(crate) fn whole(&self) -> Span {
        self.block.span
    }
}

impl Deref for Temporary {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl From<Span> for Buffer {
    fn from(span: Span) -> Self {
        let dense = Self::dense(span.address(), span.size());
        span.device().map_or(dense.clone(), |device| dense.on(device))
    }
}

impl Buffer {
    /// The same addresses in a GPU's memory.
    pub(super) fn on(&self, device: Device) -> Self {
        let (base, packed, gaps) = self.parts();
        let datatype = gaps.cloned().unwrap_or(Datatype::BYTE);
        Self::shaped(Shape { base, datatype, device: Some(device) }, packed)
    }

    /// So many bytes on the GPU that this buffer is on.
    pub fn temporary(&self, len: usize) -> Result<Temporary> {
        Temporary::new(self.device().expect("the buffer is on a device"), Side::Device, len)
    }

    #[inline(always)]
    pub fn is_on_device(&self) -> bool {
        self.device().is_some()
    }

    #[inline]
    pub fn device(&self) -> Option<Device> {
        self.shape.as_ref()?.device
    }

    /// The address of the first byte, in whatever memory, if the data has no gaps.
    #[inline]
    pub fn dense_start(&self) -> Option<usize> {
        let Some(shape) = &self.shape else { return Some(self.first) };
        (shape.datatype.as_predefined() == Some(Primitive::Byte)).then(|| shape.base + self.first)
    }

    /// All the bytes, if they have no gaps.
    #[inline]
    pub fn span(&self) -> Option<Span> {
        self.dense_start().map(|start| self.run(start, self.len))
    }

    /// The bytes are among this buffer's.
    #[inline]
    fn run(&self, start: usize, len: usize) -> Span {
        // SAFETY: by the constructors' contract, they are valid for whatever is done through it.
        unsafe { Span::new(start, len, self.device()) }
    }

    /// Starts to fill this buffer from one that is as long. At least one of them is on a device, none
    /// on another, and the program's streams are done with both. A copy with gaps is over at once.
    pub(crate) fn start_copy_from(&self, source: &Buffer) -> Result<Option<Box<dyn Pending>>> {
        match (self.device().or(source.device()), self.span(), source.span()) {
            (Some(device), Some(to), Some(from)) => Ok(Some(device.start_copy(to, from)?)),
            _ => settled(|| self.copy_from(source)).map(|()| None),
        }
    }

    /// [`copy_from`](Self::copy_from), where at least one of the two is on a device.
    pub(super) fn copy_with_device(&self, source: &Buffer) -> Result<()> {
        if source.is_empty() {
            return Ok(());
        }
        let target = self.slice(0..source.len);
        let (ours, theirs) = (target.addresses(), source.addresses());
        if ours.start.max(theirs.start) < ours.end.min(theirs.end) {
            return target.relay_from(source, source.len);
        }
        target.copy_apart(source)
    }

    /// The two buffers have one length, and share no byte.
    fn copy_apart(&self, source: &Buffer) -> Result<()> {
        let is_one_gpu =
            self.device().zip(source.device()).is_none_or(|(here, there)| here == there);
        match (self.device().or(source.device()), self.span(), source.span()) {
            (None, ..) => self.copy_from(source),
            (Some(device), Some(to), Some(from)) => Ok(device.copy(&mut once([to, from]))?),
            (_, _, Some(from)) if is_one_gpu && self.is_on_device() => {
                self.exchange(false, 0, from)
            }
            (_, Some(to), _) if is_one_gpu && source.is_on_device() => source.exchange(true, 0, to),
            _ => self.relay_from(source, self.len.min(PIECE)),
        }
    }

    /// Copies through packed temporary memory, `step` bytes at a time.
    fn relay_from(&self, source: &Buffer, step: usize) -> Result<()> {
        // Gaps are dealt with on their own GPU.
        let (first, second) =
            if source.dense_start().is_none() { (source, self) } else { (self, source) };
        let device = first.device().or(second.device()).expect("one of the two is on a device");
        let is_all_on_devices = self.is_on_device() && source.is_on_device();
        let side = if is_all_on_devices { Side::Device } else { Side::Pinned };
        let relay = Temporary::new(device, side, step)?;
        (0..self.len).step_by(step).try_for_each(|start| {
            let piece = start..self.len.min(start + step);
            let relay = relay.slice(0..piece.len());
            relay.copy_apart(&source.slice(piece.clone()))?;
            self.slice(piece).copy_apart(&relay)
        })
    }

    /// Copies the bytes from `offset` on of this buffer, which is on a device, to `packed`; or from
    /// there if `packs` is false. Those lie apart, on the same device or the host.
    #[inline(never)]
    pub(super) fn exchange(&self, packs: bool, offset: usize, packed: Span) -> Result<()> {
        let Some(&Shape { base, ref datatype, device: Some(device) }) = self.shape.as_deref()
        else {
            unreachable!("the buffer is on a device")
        };
        let (first, len) = (self.first + offset, packed.size());
        let has_few_runs = len == 0 || datatype.runs(first..first + len).nth(FEW_RUNS).is_none();
        let step = if has_few_runs { len.max(1) } else { PIECE };
        for start in (0..len).step_by(step) {
            let end = len.min(start + step);
            let (piece, packed) =
                (self.slice(offset + start..offset + end), packed.part(start..end));
            if !has_few_runs && piece.copy_by_kernel(device, datatype, packs, packed)? {
                continue;
            }
            let mut done = 0;
            device.copy(&mut datatype.runs(piece.packed()).map(|run| {
                let here = self.run(base.wrapping_add_signed(run.offset), run.len);
                let there = packed.part(done..done + run.len);
                done += run.len;
                if packs { [there, here] } else { [here, there] }
            }))?;
        }
        Ok(())
    }

    /// Gives false if no kernel can do it.
    fn copy_by_kernel(
        &self,
        device: Device,
        datatype: &Datatype,
        packs: bool,
        packed: Span,
    ) -> Result<bool> {
        let span = self.addresses();
        if datatype.may_join_objects()
            && !device.allocation(span.start).is_some_and(|it| it.holds(&span))
        {
            return Ok(false);
        }
        let (lattice, range) = datatype.lattice(self.parts().0, self.packed());
        let relay = packed.device().is_none().then(|| self.temporary(self.len)).transpose()?;
        let near = relay.as_ref().map_or(packed, Temporary::whole);
        if relay.is_some() && !packs {
            device.copy(&mut once([near, packed]))?;
        }
        // SAFETY: the lattice names this buffer's bytes, which are in one of the device's allocations.
        let is_done = unsafe { device.pack(packs, &lattice, range.start, near) }?;
        if relay.is_some() && packs && is_done {
            device.copy(&mut once([packed, near]))?;
        }
        Ok(is_done)
    }
}
