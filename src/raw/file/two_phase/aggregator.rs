//! The rank that reads or writes a stripe for everyone.

use std::io;
use std::ops::Range;

use candor_pml::Result;

use super::Exchange;
use super::strides::{self, Stride};
use crate::raw::file::Direction;
use crate::raw::file::storage::Storage;

/// Its memory, which serves every round.
#[derive(Default)]
pub struct Aggregator {
    /// The part of the stripe that clients have asked for.
    window: Vec<u8>,
    /// One bit for each byte of the window: whether a client has written it.
    written: Vec<u64>,
    /// One client's data.
    parcel: Vec<u8>,
}

struct Client {
    rank: u32,
    strides: Vec<Stride>,
    bytes: usize,
}

impl Aggregator {
    /// A failure of the file goes to the clients. Only one of a message is returned.
    pub async fn serve(&mut self, exchange: &Exchange<'_>, stripe: Range<u64>) -> Result<()> {
        let clients = Self::take_orders(exchange, &stripe).await?;
        let spans = clients.iter().filter_map(|client| strides::span(&client.strides));
        let Some(span) = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
            return Ok(());
        };
        self.window.resize(span.len(), 0);
        let (link, storage) = (&exchange.link, &exchange.file.storage);
        let start = stripe.start + span.start as u64;
        let (endpoint, bytes) = (exchange.file.comm.endpoint(), start..start + span.len() as u64);
        let exclude = || storage.exclude(endpoint, bytes, exchange.direction, false);
        let outcome = match exchange.direction {
            Direction::Write => {
                self.written.clear();
                self.written.resize(span.len().div_ceil(64), 0);
                for client in &clients {
                    self.parcel.resize(client.bytes, 0);
                    link.request(client.rank, &mut self.parcel).await?;
                    self.scatter(&client.strides, span.start);
                }
                exclude().and_then(|_exclusion| self.write(storage, start))
            }
            Direction::Read => {
                let found = exclude().and_then(|_exclusion| storage.read(start, &mut self.window));
                for client in &clients {
                    self.gather(&client.strides, span.start, *found.as_ref().unwrap_or(&0));
                    link.reply(client.rank, &mut self.parcel).await?;
                }
                found.map(drop)
            }
        };
        let errno = outcome.map_or_else(|cause| cause.raw_os_error().unwrap_or(libc::EIO), |()| 0);
        for client in &clients {
            link.reply(client.rank, &mut [errno as u32]).await?;
        }
        Ok(())
    }

    async fn take_orders(exchange: &Exchange<'_>, stripe: &Range<u64>) -> Result<Vec<Client>> {
        let mut clients = Vec::new();
        for rank in (0..exchange.file.comm.size()).filter(|&it| exchange.plan.reaches(it, stripe)) {
            let mut header = [0u32; 2];
            exchange.link.request(rank, &mut header).await?;
            let [count, bytes] = header.map(|it| it as usize);
            if bytes > 0 {
                let mut strides = vec![Stride::default(); count];
                exchange.link.request(rank, strides.as_flattened_mut()).await?;
                clients.push(Client { rank, strides, bytes });
            }
        }
        Ok(clients)
    }

    /// `origin` is where the window starts within the stripe.
    fn scatter(&mut self, strides: &[Stride], origin: usize) {
        let mut parcel = &self.parcel[..];
        for run in strides::expand(strides) {
            let (piece, run) = (&parcel[..run.len()], run.start - origin..run.end - origin);
            parcel = &parcel[run.len()..];
            self.window[run.clone()].copy_from_slice(piece);
            mark(&mut self.written, run);
        }
    }

    /// Only the window's first `found` bytes were in the file.
    fn gather(&mut self, strides: &[Stride], origin: usize, found: usize) {
        self.parcel.clear();
        for run in strides::expand(strides) {
            let within = |byte: usize| found.min(byte - origin);
            self.parcel.extend_from_slice(&self.window[within(run.start)..within(run.end)]);
        }
    }

    fn write(&self, storage: &Storage, start: u64) -> io::Result<()> {
        let mut end = 0;
        while let Some(first) = next_bit(&self.written, end, true) {
            end = next_bit(&self.written, first, false).unwrap_or(self.window.len());
            storage.write(start + first as u64, &self.window[first..end])?;
        }
        Ok(())
    }
}

fn mark(bits: &mut [u64], mut range: Range<usize>) {
    while !range.is_empty() {
        let count = range.len().min(64 - range.start % 64);
        bits[range.start / 64] |= (u64::MAX >> (64 - count)) << (range.start % 64);
        range.start += count;
    }
}

/// The first bit, from `from` on, that has this value.
fn next_bit(bits: &[u64], from: usize, value: bool) -> Option<usize> {
    let mut considered = u64::MAX << (from % 64);
    bits.iter().enumerate().skip(from / 64).find_map(|(index, &word)| {
        let matching =
            if value { word } else { !word } & std::mem::replace(&mut considered, u64::MAX);
        (matching != 0).then(|| 64 * index + matching.trailing_zeros() as usize)
    })
}
