//! What the driver says of this host. Unlike all else here, this loads and starts it.

use cudarc::driver::sys::{self, CUdevice_attribute};

use crate::{Result, calls, driver, presence};

pub struct Survey {
    /// The CUDA version that the driver supports: major and minor.
    pub version: (i32, i32),
    /// A line on each GPU.
    pub gpus: Vec<String>,
}

/// `None` if the host has no driver. It makes no context.
pub fn survey() -> Option<Result<Survey>> {
    // SAFETY: the driver's initialisers have no preconditions. The handle is never closed.
    let is_loaded = unsafe { !libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY).is_null() };
    is_loaded.then(presence::driver)?.map(|_| ask())
}

fn ask() -> Result<Survey> {
    let (mut version, mut count) = (0, 0);
    calls::cuDriverGetVersion(&mut version)?;
    match calls::cuInit() {
        Err(refusal) if refusal.code == sys::CUresult::CUDA_ERROR_NO_DEVICE => {}
        outcome => outcome.and_then(|()| calls::cuDeviceGetCount(&mut count))?,
    }
    let gpus = (0..count).map(describe).collect::<Result<_>>()?;
    Ok(Survey { version: (version / 1000, version % 1000 / 10), gpus })
}

fn describe(ordinal: i32) -> Result<String> {
    use CUdevice_attribute::*;

    let (mut device, mut bytes) = (0, 0);
    calls::cuDeviceGet(&mut device, ordinal)?;
    calls::cuDeviceTotalMem_v2(&mut bytes, device)?;
    let model = driver::text(|room| calls::cuDeviceGetName(room, device))?;
    let has = |attribute| driver::attribute(device, attribute) != 0;
    let rdma = match has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) {
        _ if has(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) => "offers GPUDirect RDMA by dma-buf",
        true => "offers GPUDirect RDMA by nvidia-peermem",
        false => "without GPUDirect RDMA",
    };
    Ok(format!("{}: {model}, {} MiB, {rdma}", driver::bus_address(device)?, bytes >> 20))
}
