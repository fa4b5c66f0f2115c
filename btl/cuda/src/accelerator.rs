//! A context as the layers above see it.

use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};

use candor_base::above_stdio;
use candor_btl::Span;
use candor_btl::accelerator::{Accelerator, Allocation, Block, Lattice, Operator, Pending, Side};
use cudarc::driver::sys::{
    CUflushGPUDirectRDMAWritesScope, CUflushGPUDirectRDMAWritesTarget, CUmemRangeHandleType,
};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::context::{Context, Stream};
use crate::{Failure, FailureKind, Region, Result, calls, ipc, kernels, presence};

impl Accelerator for Context {
    fn bus_address(&self) -> &str {
        &self.bus_address
    }

    fn ordinal(&self) -> i32 {
        self.ordinal
    }

    fn allocation(&self, address: usize) -> Option<Allocation> {
        Region::at(address).ok()?.filter(|it| it.device() == self.device())?.allocation().ok()
    }

    fn allocate(&'static self, side: Side, len: usize) -> Result<Block> {
        self.block(side, len)
    }

    fn copy(&self, pieces: &mut dyn Iterator<Item = [Span; 2]>) -> Result<()> {
        let copied = self.run(|stream| {
            std::iter::from_fn(|| pieces.next()).try_for_each(|it| self.queue_copy(stream, it))
        });
        copied.map_err(|why| self.copy_failure(why))
    }

    fn start_copy(&'static self, to: Span, from: Span) -> Result<Box<dyn Pending>> {
        let stream = if to.device().is_some() { Stream::Inbound } else { Stream::Outbound };
        let started = self.start(stream, |stream| self.queue_copy(stream, [to, from]));
        Ok(Box::new(started.map_err(|why| self.copy_failure(why))?))
    }

    fn mark(&'static self) -> Result<Option<Box<dyn Pending>>> {
        self.tidy();
        Ok(self.start_mark()?.map(|mark| Box::new(mark) as _))
    }

    fn flush_writes(&self) -> Result<()> {
        let target =
            CUflushGPUDirectRDMAWritesTarget::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX;
        let scope = CUflushGPUDirectRDMAWritesScope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER;
        let flush = || Ok(calls::cuFlushGPUDirectRDMAWrites(target, scope)?);
        if self.needs_flush { self.inside(flush) } else { Ok(()) }
    }

    unsafe fn pack(
        &'static self,
        packs: bool,
        lattice: &Lattice,
        offset: usize,
        packed: Span,
    ) -> Result<bool> {
        // SAFETY: the same contract.
        unsafe {
            kernels::pack(self, packs, lattice, offset..offset + packed.size(), packed.address())
        }
    }

    fn reduce(&'static self, operator: Operator, operands: [Span; 3]) -> Result<bool> {
        kernels::reduce(self, operator, operands)
    }

    fn ipc_cache(&self) -> Option<usize> {
        crate::config().filter(|config| config.ipc).map(|config| config.ipc_cache)
    }

    fn ipc_handle(&'static self, allocation: Allocation) -> Option<Vec<u8>> {
        ipc::export(self, allocation)
    }

    fn open_ipc(&'static self, handle: &[u8], len: usize) -> Option<Block> {
        ipc::import(self, handle, len)
    }

    fn dma_buf(&self, pages: Range<usize>) -> Result<OwnedFd> {
        if presence::recent("cuMemGetHandleForAddressRange").is_none() {
            return Err(Failure::new(
                FailureKind::Driver,
                "the CUDA driver is too old for dma-buf",
            ));
        }
        let (mut fd, kind) = (-1i32, CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        let (start, len) = (pages.start as u64, pages.len());
        // SAFETY: the call stores a new descriptor, which is then ours alone.
        let export = || unsafe {
            call!(cuMemGetHandleForAddressRange((&raw mut fd).cast(), start, len, kind, 0))?;
            Ok(OwnedFd::from_raw_fd(fd))
        };
        let file = above_stdio(|| self.inside(export));
        file.inspect(|file| _ = fcntl(file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)))
    }
}
