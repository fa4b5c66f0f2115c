//! Test transfers from an adapter to itself, which show whether it reaches some kind of memory.
//!
//! The adapter is opened anew for them, so that a failure harms no connection.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use super::adapter::System;
use super::device::{BATCH, Device, Host, MemoryRegion, Operation, QueuePair};
use super::ffi::Completion;
use super::ports::GidEntry;
use super::{Config, explain};
use crate::Span;
use crate::fabric::Pages;

/// The bytes that one test moves: several packets, and more than a page.
const TEST_SIZE: usize = 16 << 10;

/// Bytes that differ for each `seed` at every position.
pub fn pattern(seed: u8) -> Vec<u8> {
    (0..TEST_SIZE).map(|index| ((index % 251) as u8).wrapping_add(seed)).collect()
}

pub struct Loopback {
    pair: QueuePair,
    pub device: Device,
    limit: Duration,
    pages: Pages,
}

impl Loopback {
    pub fn open(here: &GidEntry, config: &Config) -> Result<Self, String> {
        let device = System.open(&here.device, BATCH, 1)?;
        let mut pair = device.clone().queue_pair(here)?;
        pair.connect((here, here), pair.info, config)?;
        let limit = config.timeout.max(Duration::from_secs(1));
        Ok(Self { pair, device, limit, pages: Pages::new(2 * TEST_SIZE)? })
    }

    /// Memory on the host for one side of a test, which is 0 or 1. It holds that [`pattern`].
    pub fn buffer(&self, side: u8) -> Span {
        let start = usize::from(side) * TEST_SIZE;
        let mut buffer = self.pages.span.part(start..start + TEST_SIZE);
        buffer.bytes_mut().copy_from_slice(&pattern(side));
        buffer
    }

    /// By an RDMA read. After a failure it is of no more use.
    pub fn copy(
        &self,
        [(to, of_to), (from, of_from)]: [(Span, &MemoryRegion); 2],
    ) -> Result<(), String> {
        (self.pair.queue.post(0, Operation::Read(of_to.local(to), of_from.remote(from)), true))
            .map_err(|error| format!("the adapter refused a request: {error}"))?;
        let (mut batch, start) = ([Completion::default(); BATCH], Instant::now());
        loop {
            let is_overdue = start.elapsed() > self.limit;
            let why = match (self.device.poll(&mut batch), batch[0]) {
                (Some(0), _) if !is_overdue => {
                    std::thread::sleep(Duration::from_micros(50));
                    continue;
                }
                (Some(0) | None, _) => "the transfer never completed".into(),
                (_, Completion { status: 0, .. }) => return Ok(()),
                (_, Completion { status, vendor_err, .. }) => {
                    explain::status(status, vendor_err).what
                }
            };
            self.pair.queue.halt();
            return Err(why);
        }
    }
}
