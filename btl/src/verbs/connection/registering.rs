//! Which of a user's memory the adapter works on directly, and under which registration.

#![forbid(unsafe_code)]

use std::sync::Arc;

use candor_base::sys::{complain, host_name};

use crate::Span;
use crate::fabric::{RegistrationCache, is_first_to_speak, pci};
use crate::verbs::device::MemoryRegion;
use crate::verbs::rail::Rail;
use crate::verbs::{Config, gpudirect, ports};

/// What a connection shares with the others.
pub struct Resources<'a> {
    pub rail: &'a mut Rail,
    pub cache: &'a mut RegistrationCache<MemoryRegion>,
    pub config: &'a Config,
    pub job: u64,
}

impl Resources<'_> {
    /// Registers one piece of a transfer of `whole` bytes on the host, unless copying it is cheaper.
    pub fn register(
        &mut self,
        piece: Span,
        whole: usize,
        access: u32,
    ) -> Option<Arc<MemoryRegion>> {
        (whole >= self.config.zero_copy_from && piece.device().is_none()).then_some(())?;
        MemoryRegion::new(&self.rail.device, piece.addresses(), access).ok().map(Arc::new)
    }

    /// A registration that outlasts the transfer, if the memory has one or can get one.
    pub fn lasting(&mut self, memory: Span) -> Option<Arc<MemoryRegion>> {
        if memory.device().is_some() {
            return self.on_gpu(memory);
        }
        self.rail.on_demand.clone().or_else(|| self.cache.find(&self.rail.device, memory))
    }

    /// The first call for a GPU finds out how the adapter reaches it, and warns if it does not.
    fn on_gpu(&mut self, memory: Span) -> Option<Arc<MemoryRegion>> {
        let (gpu, config, job, here) =
            (memory.device()?, self.config, self.job, &self.rail.address);
        let allocation = gpu.allocation(memory.address()).filter(|it| it.is_shareable)?;
        let method = self.rail.gpus.method(gpu, || {
            let ends = format!("{} and {gpu} on {}", here.device, host_name());
            if pci::distance(&ports::on_bus(&here.device), Some(gpu.bus_address())) == pci::ACROSS_PROCESSORS {
                let news = format!("{ends} are on different processors, so the GPU's data is staged");
                config.verbose.then(|| complain(&news));
                return None;
            }
            let outcome = config.gpudirect.then(|| gpudirect::prove(gpu, here, config))?;
            match &outcome {
                Ok(method) if config.verbose => {
                    complain(&format!("{ends} use GPUDirect RDMA, by {}", method.name()));
                }
                Err(why) if config.verbose || is_first_to_speak(job, "gpu") => complain(&format!(
                    "warning: {ends} cannot use GPUDirect RDMA, so the GPU's data is staged through \
                     host memory, which is slower. {why}. To stage without trying, run with --mca \
                     btl_verbs_gpudirect 0"
                )),
                _ => {}
            }
            outcome.ok()
        })?;
        self.rail.gpus.register(&self.rail.device, method, allocation, memory)
    }
}
