//! A rank's side of the exchange of addresses.

use candor_base::codec::Wire;
use candor_base::{bail, trace};

use super::agreement::{self, Introduction};
use super::{Job, Starter};
use crate::Result;
use crate::protocol::{Entry, FromRank};

/// What one rank told the others at start-up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The same for exactly those ranks that share a [`HostMemory`](super::HostMemory).
    pub host: String,
    pub address: Vec<u8>,
}

/// Whether a rank has started MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence<T> {
    Awaited,
    /// It has exited, or is about to, and will never be reached.
    Left,
    Present(T),
}

impl<T> Presence<T> {
    pub fn present(&self) -> Option<&T> {
        if let Self::Present(value) = self { Some(value) } else { None }
    }

    pub fn map<U>(&self, change: impl FnOnce(&T) -> U) -> Presence<U> {
        match self {
            Self::Awaited => Presence::Awaited,
            Self::Left => Presence::Left,
            Self::Present(value) => Presence::Present(change(value)),
        }
    }
}

impl Job {
    /// Each rank calls this once. If it `awaits_all` other addresses, mpirun ends the job when one can
    /// no longer come.
    pub fn give_address(&self, address: &[u8], awaits_all: bool) -> Result<()> {
        let address = Introduction::new(&self.settings, self.host_name(), address).encode();
        match &self.starter {
            Starter::Mpirun(connection) => {
                connection.send(&FromRank::Address { address, awaits_all })?
            }
            _ => _ = self.address.set(address),
        }
        Ok(())
    }

    /// Waits for news of the ranks, and gives all that is known, in rank order. Only mpirun's
    /// tables can have gaps, and none follows one that is full or in which this rank has left.
    ///
    /// It checks that the ranks agree on their version and settings. Under mpirun a difference ends
    /// the job.
    pub fn next_table(&self) -> Result<Vec<Presence<Member>>> {
        let ours = self.address.get().map_or(&[][..], Vec::as_slice);
        let full = |addresses: Vec<_>| {
            addresses.into_iter().map(|address| Entry::Present { address }).collect()
        };
        let table: Vec<_> = match &self.starter {
            Starter::Mpirun(connection) => connection.next_addresses()?,
            Starter::Foreign(foreign) => full(foreign.exchange_addresses(ours)?),
            Starter::Nobody => full(vec![ours.into()]),
            Starter::Simulator { hosts } => full(super::simulated::addresses_like(ours, hosts)),
        };
        if table.len() != self.size() as usize {
            bail!(
                Incompatible,
                "mpirun has sent {} addresses for {} ranks",
                table.len(),
                self.size()
            );
        }
        let known = table.iter().filter(|entry| matches!(entry, Entry::Present { .. }));
        trace!(Job, "has the addresses of {} of {} ranks", known.count(), table.len());
        agreement::members(&table).inspect_err(|difference| {
            // Every rank has found the same, and mpirun says it once.
            if matches!(self.starter, Starter::Mpirun(_)) {
                self.abort(1, &difference.to_string());
            }
        })
    }

    /// For a rank that is done with MPI while another of its threads still waits for the job's
    /// other ranks. That wait then ends, at the latest when no rank uses MPI any more.
    pub fn ask_to_leave(&self) {
        match &self.starter {
            Starter::Mpirun(connection) => _ = connection.send(&FromRank::Leaving),
            Starter::Foreign(foreign) => foreign.ask_to_leave(),
            Starter::Nobody | Starter::Simulator { .. } => {}
        }
    }
}
