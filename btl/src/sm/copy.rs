//! Copies into shared memory, whose cache lines the reader had last.

use super::segment::CELL;

/// How many lines a claiming copy asks for before it writes them.
const CLAIMED_AHEAD: usize = 16;
/// Shorter copies never repay the fence that streaming stores need.
const SHORTEST_STREAM: usize = 3 << 10;

#[repr(align(64))]
struct Line([u8; CELL]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// By `memcpy`, whose string instructions some processors run without fetching the target.
    Plain,
    /// Takes many lines from the reader at once, where stores would wait for one after another.
    Claiming,
    /// Past the caches. Between chiplets or sockets that beats taking each line from its reader.
    Streaming,
}

/// For data that would not stay in the caches anyway, and whose target then need not be read.
#[inline(never)]
pub fn copy_past_caches(into: &mut [u8], from: &[u8]) {
    Way::Streaming.copy(into, from);
}

impl Way {
    /// A partial first line is written last, since the reader may be watching it.
    #[inline(always)]
    pub fn copy(self, into: &mut [u8], from: &[u8]) {
        // SAFETY: any bytes are a valid line.
        let (head, lines, tail) = unsafe { into.align_to_mut::<Line>() };
        let (from_head, rest) = from.split_at(head.len());
        let (from_lines, from_tail) = rest.as_chunks();
        if !tail.is_empty() {
            claim_line(tail.as_mut_ptr());
        }
        match self {
            // SAFETY: both hold that many whole lines, and lie apart.
            Self::Plain => unsafe {
                let len = size_of_val(lines).min(rest.len());
                rest.as_ptr().copy_to_nonoverlapping(lines.as_mut_ptr().cast(), len);
            },
            Self::Streaming if from.len() >= SHORTEST_STREAM => stream(lines, from_lines),
            Self::Streaming | Self::Claiming => claim_and_copy(lines, from_lines),
        }
        short(tail, from_tail);
        short(head, from_head);
    }
}

#[inline(always)]
fn claim_and_copy(into: &mut [Line], from: &[[u8; CELL]]) {
    #[inline(always)]
    fn with_any_vectors(into: &mut [Line], from: &[[u8; CELL]]) {
        let (first, count) = (into.as_mut_ptr(), into.len());
        (0..count.min(CLAIMED_AHEAD)).for_each(|line| claim_line(first.wrapping_add(line).cast()));
        for (line, (into, from)) in into.iter_mut().zip(from).enumerate() {
            claim_line(first.wrapping_add((line + CLAIMED_AHEAD).min(count - 1)).cast());
            into.0 = *from;
        }
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(into: &mut [Line], from: &[[u8; CELL]]) {
            with_any_vectors(into, from);
        }
        // SAFETY: the processor has the feature.
        return unsafe { with_avx2(into, from) };
    }
    with_any_vectors(into, from);
}

#[cfg(target_arch = "x86_64")]
fn stream(into: &mut [Line], from: &[[u8; CELL]]) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    for (line, from) in into.iter_mut().zip(from) {
        for (part, from) in line.0.as_chunks_mut::<16>().0.iter_mut().zip(from.as_chunks::<16>().0)
        {
            // SAFETY: both are 16 bytes, the target is aligned, and the fence follows.
            unsafe {
                _mm_stream_si128(part.as_mut_ptr().cast(), _mm_loadu_si128(from.as_ptr().cast()));
            }
        }
    }
    // SAFETY: it touches no memory. Streaming stores are not ordered before a release without it.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(into: &mut [Line], from: &[[u8; CELL]]) {
    claim_and_copy(into, from);
}

/// The time once all earlier stores are complete, or zero where that cannot be had cheaply.
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has these, and none touches memory.
    unsafe {
        use std::arch::x86_64::{_mm_lfence, _mm_mfence, _rdtsc};
        _mm_mfence();
        _mm_lfence();
        _rdtsc()
    }
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Copies a few bytes without a call.
#[inline(always)]
pub fn short(into: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(into: &mut [u8], from: &[u8]) {
        let tail = from.len() - N;
        into[..N].copy_from_slice(&from[..N]);
        into[tail..][..N].copy_from_slice(&from[tail..][..N]);
    }
    assert_eq!(into.len(), from.len());
    match from.len() {
        0 => {}
        4..8 => both_ends::<4>(into, from),
        8..=16 => both_ends::<8>(into, from),
        17..=32 => both_ends::<16>(into, from),
        33..=64 => both_ends::<32>(into, from),
        _ => into.copy_from_slice(from),
    }
}

/// Copies a header by the words that it was just written in, since wider loads would stall.
#[inline(always)]
pub fn words(into: &mut [u8], from: &[u8]) {
    let ((into, into_rest), (from, from_rest)) = (into.as_chunks_mut::<8>(), from.as_chunks());
    into.iter_mut().zip(from).for_each(|(into, from)| *into = *from);
    short(into_rest, from_rest);
}

/// Begins to take a cache line from the reader, so that a burst of sends does not wait for each.
#[inline(always)]
pub fn claim_line(address: *mut u8) {
    prefetch::<true>(address);
}

/// Begins to fetch a cache line that is to be read, or written. Any address will do.
#[inline(always)]
pub fn prefetch<const WRITES: bool>(address: *mut u8) {
    macro_rules! hint {
        ($instruction:literal) => {
            // SAFETY: a prefetch changes no memory and cannot fault.
            unsafe { std::arch::asm!($instruction, in(reg) address, options(nostack, preserves_flags)) }
        };
    }
    #[cfg(target_arch = "x86_64")]
    if WRITES {
        hint!("prefetchw [{}]")
    } else {
        hint!("prefetcht0 [{}]")
    }
    #[cfg(target_arch = "aarch64")]
    if WRITES { hint!("prfm pstl1keep, [{}]") } else { hint!("prfm pldl1keep, [{}]") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_copies_every_byte_at_any_alignment() {
        let all: Vec<u8> = (0..SHORTEST_STREAM + 200).map(|index| (index % 251) as u8).collect();
        for way in [Way::Plain, Way::Claiming, Way::Streaming] {
            for (offset, len) in (0..70).flat_map(|at| [0, 1, 65, 200, 3200].map(|len| (at, len))) {
                let from = &all[offset / 2..][..len];
                let mut into = vec![0; offset + len + 1];
                way.copy(&mut into[offset..offset + len], from);
                assert_eq!(into, [&vec![0; offset], from, &[0]].concat(), "{way:?}");
            }
        }
    }
}
