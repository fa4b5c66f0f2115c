//! Whether long copies to a neighbour go through the cache or past it.
//!
//! Between cores that share a cache, ordinary stores are faster. Between chiplets or sockets,
//! taking each line back from its reader costs twice as much as writing to memory. A virtual
//! machine hides which is the case, and changes it at any time, so the sender times both.

/// Shorter copies never repay the fence that streaming stores need.
const SHORTEST: usize = 3 << 10;
/// Copies from one trial to the next, while the way in use keeps winning.
const BETWEEN_TRIALS: u32 = 64;
/// Trials in a row that the other way must win.
const UPSETS: u32 = 2;

#[derive(Default)]
pub struct Pace {
    streaming: bool,
    until_trial: u32,
    /// What the way in use cost, if the next copy is to try the other.
    to_beat: Option<u64>,
    upsets: u32,
}

impl Pace {
    pub fn is_streaming(&self) -> bool {
        self.streaming
    }

    #[inline(never)]
    pub fn copy(&mut self, into: &mut [u8], from: &[u8]) {
        if from.len() < SHORTEST || !machine::CAN_STREAM {
            into.copy_from_slice(from);
        } else if self.until_trial > 0 {
            self.until_trial -= 1;
            machine::copy(into, from, self.streaming);
        } else {
            let start = machine::ticks();
            machine::copy(into, from, self.streaming != self.to_beat.is_some());
            self.record((machine::ticks().wrapping_sub(start) << 12) / from.len() as u64);
        }
    }

    fn record(&mut self, cost: u64) {
        let Some(usual) = self.to_beat.take() else { return self.to_beat = Some(cost) };
        let (cached, streamed) = if self.streaming { (cost, usual) } else { (usual, cost) };
        // Streaming must win clearly, because it also sends the reader to memory.
        if (streamed < cached - cached / 4) == self.streaming {
            self.upsets = 0;
        } else {
            self.upsets = (self.upsets + 1) % UPSETS;
            self.streaming ^= self.upsets == 0;
        }
        self.until_trial = if self.upsets == 0 { BETWEEN_TRIALS } else { 0 };
    }
}

#[cfg(target_arch = "x86_64")]
mod machine {
    use std::arch::x86_64::{
        __m128i, _mm_lfence, _mm_loadu_si128, _mm_mfence, _mm_sfence, _mm_stream_si128, _rdtsc,
    };

    pub const CAN_STREAM: bool = true;

    /// The time, once all earlier stores are complete.
    pub fn ticks() -> u64 {
        // SAFETY: every x86-64 processor has these, and none touches memory.
        unsafe {
            _mm_mfence();
            _mm_lfence();
            _rdtsc()
        }
    }

    pub fn copy(into: &mut [u8], from: &[u8], streaming: bool) {
        if !streaming {
            return into.copy_from_slice(from);
        }
        #[repr(align(64))]
        struct Line([__m128i; 4]);
        // SAFETY: any bytes are a valid line.
        let (head, lines, tail) = unsafe { into.align_to_mut::<Line>() };
        let (from_head, rest) = from.split_at(head.len());
        let (from_lines, from_tail) = rest.as_chunks::<64>();
        for (line, from) in lines.iter_mut().zip(from_lines) {
            for (part, from) in line.0.iter_mut().zip(from.as_chunks::<16>().0) {
                // SAFETY: both are 16 bytes, the target is aligned, and the fence follows.
                unsafe { _mm_stream_si128(part, _mm_loadu_si128(from.as_ptr().cast())) };
            }
        }
        tail.copy_from_slice(from_tail);
        head.copy_from_slice(from_head);
        // SAFETY: as in `ticks`. Streaming stores are not ordered before a release without it.
        unsafe { _mm_sfence() };
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod machine {
    pub const CAN_STREAM: bool = false;

    pub fn ticks() -> u64 {
        0
    }

    pub fn copy(into: &mut [u8], from: &[u8], _streaming: bool) {
        into.copy_from_slice(from);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(pace: &mut Pace, cached: u64, streamed: u64) {
        let costs = if pace.streaming { [streamed, cached] } else { [cached, streamed] };
        costs.into_iter().for_each(|cost| pace.record(cost));
    }

    #[test]
    fn the_faster_way_is_taken_but_one_disturbed_trial_changes_nothing() {
        let mut pace = Pace::default();
        for (cached, streamed, streaming) in
            [(9, 4, false), (4, 9, false), (9, 4, false), (9, 4, true), (9, 9, true), (9, 9, false)]
        {
            trial(&mut pace, cached, streamed);
            assert_eq!(pace.streaming, streaming);
        }
    }

    #[test]
    fn streaming_copies_every_byte_at_any_alignment() {
        let from: Vec<u8> = (0..SHORTEST + 200).map(|index| (index % 251) as u8).collect();
        for offset in 0..70 {
            let mut into = vec![0; offset + from.len() - offset / 2 + 1];
            let end = into.len() - 1;
            machine::copy(&mut into[offset..end], &from[offset / 2..], true);
            assert_eq!(into, [&vec![0; offset], &from[offset / 2..], &[0]].concat());
        }
    }
}
