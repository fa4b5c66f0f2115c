//! Finding out whether a program's buffer is in a GPU's memory.
//!
//! This is the one place that knows which drivers there are. All else uses the device that it finds.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;

use candor_btl::accelerator::Device;
use candor_cuda::{Region, is_host_memory};

use super::Buffer;
use crate::{Datatype, Error, Result, error};

/// The parts of one object on the host are hardly ever further apart than this.
const FAR: usize = 4 << 30;
/// No page holds both the host's memory and a GPU's.
const PAGE: usize = 4096;

impl Buffer {
    /// The same buffer, knowing where it lies. All memory that a program names goes through this.
    #[inline(always)]
    pub fn located(self) -> Result<Self> {
        if candor_cuda::may_be_loaded() { self.locate() } else { Ok(self) }
    }

    #[inline(never)]
    fn locate(self) -> Result<Self> {
        Ok(self.find_device()?.map(|device| self.on(device)).unwrap_or(self))
    }

    fn find_device(&self) -> Result<Option<Device>> {
        let span = self.addresses();
        if span.is_empty() {
            return Ok(None);
        }
        let first = Region::at(span.start)?;
        if let (base, _, Some(datatype)) = self.parts()
            && first.is_none_or(|region| !region.holds(&span))
        {
            let last = Region::at(span.end - 1)?;
            let is_suspect = first.or(last).is_some() || base == 0 || span.len() > FAR;
            if is_suspect && datatype.may_join_objects() {
                return self.find_among_objects(datatype);
            }
            if let (None, Some(region)) = (first, last) {
                return Err(before_allocation(&span, &region));
            }
        }
        first.map_or(Ok(()), |region| region.check(&span))?;
        Ok(first.map(|region| region.device()))
    }

    /// For a datatype whose runs may lie in several allocations, and some of them on the host.
    fn find_among_objects(&self, datatype: &Datatype) -> Result<Option<Device>> {
        let (base, packed, _) = self.parts();
        let runs = datatype.runs(packed).map(|run| {
            let start = base.wrapping_add_signed(run.offset);
            start..start + run.len
        });
        // An array of structs has many runs in each object. The regions go by their starts.
        let (mut regions, mut other_pages) = (BTreeMap::<usize, Region>::new(), BTreeMap::new());
        for run in runs {
            let nearest = regions.range(..=run.start).next_back();
            if nearest.is_some_and(|(_, region)| region.holds(&run))
                || other_pages.contains_key(&(run.start / PAGE))
            {
                continue;
            }
            if let Some(region) = Region::at(run.start)? {
                region.check(&run)?;
                regions.insert(region.start, region);
            } else {
                other_pages.insert(run.start / PAGE, run.start);
            }
        }
        let Some(region) = regions.values().next() else { return Ok(None) };
        match other_pages.into_values().find(|&address| is_host_memory(address) == Some(false)) {
            None => Ok(Some(region.device())),
            Some(address) => Err(error!(
                Buffer,
                "the buffer is on {}, but its datatype reaches {address:#x}, which is outside every \
                 allocation; check the count and the displacements",
                region.device()
            )),
        }
    }
}

fn before_allocation(span: &Range<usize>, region: &Region) -> Error {
    error!(
        Buffer,
        "the buffer begins {} bytes before its allocation at {:#x} on {}; check the datatype and \
         the offset",
        region.start - span.start,
        region.start,
        region.device()
    )
}
