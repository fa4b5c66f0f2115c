//! Registrations of memory that a neighbour copies with its own core.
//!
//! A *lease* is a word that has a value of its own while a registration lasts, and works as a
//! sequence lock. A neighbour reads the data and then the word, and the owner clears the word before
//! it reuses the data. So a reader that finds the word unchanged has the right bytes, and the owner
//! waits for nobody, not even for a reader that has died.
//!
//! The word lies where the data does: in the station for data in the heap, and otherwise in the
//! owner's private memory. The key is the word's place, and the lease's serial.

#![forbid(unsafe_code)]

use std::ops::Deref;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::SharedMemory;
use super::sync::{AtomicU64, fence};
use crate::{Registration, Remote, Span};

struct Lease<W: Deref<Target = AtomicU64>>(W);

impl<W: Deref<Target = AtomicU64> + Send + 'static> Lease<W> {
    fn grant(word: W, remote: Remote) -> Registration {
        word.store(value_of(remote), SeqCst);
        Registration::new(remote, Self(word))
    }
}

impl<W: Deref<Target = AtomicU64>> Drop for Lease<W> {
    fn drop(&mut self) {
        self.0.store(0, SeqCst);
        fence(SeqCst);
    }
}

/// Not the key itself, of which copies may come to lie in the lease's freed memory.
fn value_of(Remote { key: [place, serial], .. }: Remote) -> u64 {
    (place ^ serial.rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 63
}

impl SharedMemory {
    pub fn lease(&mut self, to: usize, memory: Span) -> Registration {
        self.leases += 1;
        let serial = self.leases;
        let (address, words) = (self.address_for(to, memory), self.station.leases.as_flattened());
        let mut places = (0..words.len()).map(|it| (self.leases as usize + it) % words.len());
        if Remote::is_mapped(address)
            && let Some(place) = places.find(|&place| words[place].load(Relaxed) == 0)
        {
            return Lease::grant(&words[place], Remote { address, key: [place as u64, serial] });
        }
        self.threshold.spend(memory.size());
        let word = Box::new(AtomicU64::new(0));
        let key = [std::ptr::from_ref(&*word).expose_provenance() as u64, serial];
        Lease::grant(word, Remote { address: Remote::private(memory), key })
    }

    /// Says whether `into` now has the bytes that were leased.
    pub fn read_leased(&mut self, slot: usize, from: Remote, into: &mut [u8]) -> bool {
        let [place, _] = from.key;
        if self.get(slot, from.address, into).is_err() {
            return false;
        }
        fence(SeqCst);
        let seen = if Remote::is_mapped(from.address) {
            let words = self.neighbours[slot].station.leases.as_flattened();
            words.get(place as usize).map(|word| word.load(Relaxed))
        } else {
            let mut word = [0; 8];
            self.get(slot, place, &mut word).ok().map(|()| u64::from_ne_bytes(word))
        };
        seen == Some(value_of(from))
    }
}
