//! The memory of long copies of messages, kept for the next ones. `malloc` would give it back to the
//! kernel, and every message would then pay for fresh pages.

use std::collections::VecDeque;

const SHORTEST: usize = 8 << 10;
/// They are searched one by one.
const MOST_BLOCKS: usize = 256;

#[derive(Default)]
pub struct Spares {
    blocks: VecDeque<Box<[u8]>>,
    bytes: usize,
}

impl Spares {
    /// An empty vector with room for exactly so many bytes, or else none. Programs repeat their sizes.
    pub fn take(&mut self, bytes: usize) -> Vec<u8> {
        let place = self.blocks.iter().rposition(|block| block.len() == bytes);
        let mut room =
            place.and_then(|place| self.blocks.remove(place)).unwrap_or_default().into_vec();
        self.bytes -= room.len();
        room.clear();
        room
    }

    /// Lets the oldest blocks go while all have more than `most_bytes`.
    pub fn keep(&mut self, block: Box<[u8]>, most_bytes: usize) {
        if block.len() < SHORTEST {
            return;
        }
        self.bytes += block.len();
        self.blocks.push_back(block);
        while self.bytes > most_bytes || self.blocks.len() > MOST_BLOCKS {
            self.bytes -= self.blocks.pop_front().map_or(self.bytes, |oldest| oldest.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_used_again_and_only_the_latest_are_kept() {
        let (mut spares, most) = (Spares::default(), 1 << 20);
        (0..1000).for_each(|extra| spares.keep(vec![1; SHORTEST + extra].into(), most));
        assert!(spares.blocks.iter().map(|block| block.len()).sum::<usize>() <= most);
        let latest = spares.blocks.back().unwrap().as_ptr();
        let room = spares.take(SHORTEST + 999);
        assert_eq!((room.as_ptr(), room.len(), room.capacity()), (latest, 0, SHORTEST + 999));
    }
}
