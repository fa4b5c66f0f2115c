//! Registrations of users' memory.
//!
//! A registration names physical pages, so it goes stale when its addresses are freed and mapped
//! again, and nothing tells us of that. One is therefore kept only for memory whose owner has
//! promised to say when it goes. Any other lasts for one transfer.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::device::{Device, Region};
use super::queue_pair::Remote;
use super::{explain, ffi};

/// A block is registered whole, which makes all its pages resident: too much to do unasked.
const LARGEST_BLOCK: usize = 1 << 30;

struct Block {
    len: usize,
    /// Peers may write to it.
    is_exposed: bool,
    /// For each device that was tried.
    regions: Vec<(String, Option<Arc<Region>>)>,
}

pub struct Kept {
    /// By start and serial. They may overlap.
    blocks: BTreeMap<(u64, u64), Block>,
    starts: HashMap<u64, u64>,
    last_serial: u64,
    /// Bytes that may still be registered, so that a limit leaves room for new connections.
    budget: usize,
}

impl Kept {
    pub fn new() -> Self {
        let budget = explain::memlock().map_or(usize::MAX, |limit| limit as usize / 4);
        Self { blocks: BTreeMap::new(), starts: HashMap::new(), last_serial: 0, budget }
    }

    /// Returns the block's serial, which is never zero.
    pub fn add(&mut self, start: u64, len: usize, is_exposed: bool) -> u64 {
        self.last_serial += 1;
        self.starts.insert(self.last_serial, start);
        self.blocks.insert((start, self.last_serial), Block { len, is_exposed, regions: vec![] });
        self.last_serial
    }

    pub fn remove(&mut self, serial: u64) {
        let start = self.starts.remove(&serial);
        if let Some(block) = start.and_then(|start| self.blocks.remove(&(start, serial))) {
            self.budget += block.len * block.regions.iter().flat_map(|(_, it)| it).count();
        }
    }

    /// Ends all registrations.
    pub fn clear(&mut self) {
        self.blocks.clear();
    }

    /// The lasting registration of these bytes, if they have one or can get one.
    pub fn find(&mut self, device: &Arc<Device>, at: u64, len: usize) -> Option<Arc<Region>> {
        let (&(start, _), block) = self.blocks.range_mut(..=(at, u64::MAX)).next_back()?;
        let is_inside = at + len as u64 <= start + block.len as u64;
        is_inside.then(|| block.region(device, start, &mut self.budget))?
    }

    /// How a peer names an exposed block.
    pub fn expose(&mut self, device: &Arc<Device>, serial: u64) -> Option<Remote> {
        let &address = self.starts.get(&serial)?;
        let block = self.blocks.get_mut(&(address, serial)).filter(|block| block.is_exposed)?;
        Some(Remote { address, key: block.region(device, address, &mut self.budget)?.rkey })
    }
}

impl Block {
    fn region(&mut self, device: &Arc<Device>, at: u64, budget: &mut usize) -> Option<Arc<Region>> {
        if let Some((_, region)) = self.regions.iter().find(|(name, _)| *name == device.name) {
            return region.clone();
        }
        let writable = if self.is_exposed { ffi::ACCESS_REMOTE_WRITE } else { 0 };
        let access = ffi::ACCESS_LOCAL_WRITE | ffi::ACCESS_REMOTE_READ | writable;
        let is_affordable = self.len <= LARGEST_BLOCK.min(*budget);
        // SAFETY: the block's owner keeps it mapped until it is removed.
        let register = || unsafe { Region::new(device, at, self.len, access) }.ok().map(Arc::new);
        let region = is_affordable.then(register).flatten();
        *budget -= if region.is_some() { self.len } else { 0 };
        self.regions.push((device.name.clone(), region.clone()));
        region
    }
}
