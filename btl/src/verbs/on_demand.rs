//! On-demand paging: one registration of the whole address space, which pins nothing and which the
//! kernel keeps in step with the process's mappings. So it never goes stale.

#![forbid(unsafe_code)]

use super::device::{Device, MemoryRegion};
use super::loopback::{Loopback, pattern};
use super::ports::GidEntry;
use super::{Config, ffi};

/// Registers all memory with this device, once a test transfer has shown that to work.
pub fn register(device: &Device, here: &GidEntry, config: &Config) -> Result<MemoryRegion, String> {
    let loopback = Loopback::open(here, config)?;
    let everything = everything(&loopback.device)?;
    let sides = [0, 1].map(|side| (loopback.buffer(side), &everything));
    loopback.copy(sides)?;
    if sides[0].0.bytes() != pattern(1) {
        return Err("a test transfer gave wrong data".into());
    }
    self::everything(device)
}

fn everything(device: &Device) -> Result<MemoryRegion, String> {
    let access = ffi::ACCESS_ON_DEMAND | ffi::ACCESS_LOCAL_WRITE | ffi::ACCESS_REMOTE_READ;
    MemoryRegion::new(device, 0..usize::MAX, access)
        .map_err(|error| format!("it cannot register the whole address space: {error}"))
}
