//! Copies into shared memory.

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
    // SAFETY: a prefetch changes no memory and cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags));
    }
}
