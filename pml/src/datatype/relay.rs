//! Copies from one scattered array to another, such as a rank's own block in `MPI_Alltoallw`.

use std::mem::MaybeUninit;
use std::ptr;

use super::copy::{CACHE_LINE, INTERLEAVED_TILE};
use super::layout::Form;
use super::lookahead::Lookahead;
use super::{Datatype, Stride};

/// Runs this long on average are copied once, with a call for each. Shorter ones are packed and
/// unpacked, by loops that are made for their length.
const LONG_RUN: usize = 128;
/// Those pass through this many bytes of stack.
const RELAY: usize = 4 << 10;
/// Or, if whole tiles must fit, up to this many of the heap.
const LARGEST_RELAY: usize = 512 << 10;

/// An array of elements, from a packed offset on.
#[derive(Clone, Copy)]
pub(crate) struct Scattered<'a> {
    pub datatype: &'a Datatype,
    pub base: *mut u8,
    pub offset: usize,
}

impl Scattered<'_> {
    /// # Safety
    /// `len` packed bytes must be valid on both sides.
    pub unsafe fn copy_from(self, source: Self, len: usize) {
        if self.has_long_runs() && source.has_long_runs() {
            // SAFETY: by this function's contract.
            return unsafe { self.copy_runs_from(source, len) };
        }
        let (mut on_stack, mut on_heap) = ([MaybeUninit::uninit(); RELAY], Vec::<u8>::new());
        let relay = match self.tile().max(source.tile()).min(len).min(LARGEST_RELAY) {
            ..=RELAY => &mut on_stack[..],
            tile => {
                on_heap.reserve(tile);
                &mut on_heap.spare_capacity_mut()[..tile]
            }
        };
        for done in (0..len).step_by(relay.len()) {
            let (packed, len) = (relay.as_mut_ptr().cast(), relay.len().min(len - done));
            // SAFETY: the relay holds `len` bytes, which are written before they are read.
            unsafe {
                source.datatype.copy::<true>(source.base, source.offset + done, packed, len);
                self.datatype.copy::<false>(self.base, self.offset + done, packed, len);
            }
        }
    }

    fn has_long_runs(self) -> bool {
        let layout = &self.datatype.geometry().layout;
        layout.size() / LONG_RUN >= layout.runs()
    }

    /// The packed size of the parts that share cache lines and so are best copied together, if any.
    fn tile(self) -> usize {
        let (mut layout, mut stride) = (&self.datatype.geometry().layout, self.datatype.extent());
        while stride.unsigned_abs() >= CACHE_LINE {
            let Form::Repeat { stride: step, inner, .. } = &layout.form else { return 0 };
            (layout, stride) = (inner, *step);
        }
        layout.size().saturating_mul(INTERLEAVED_TILE)
    }

    /// # Safety
    /// As for [`copy_from`](Self::copy_from).
    unsafe fn copy_runs_from(self, source: Self, len: usize) {
        let mut sides = [source, self].map(|it| it.datatype.strides(it.offset..it.offset + len));
        // Each side's current stride, and how much of its first run has been copied.
        let mut places = [(Stride::default(), 0); 2];
        loop {
            for (((stride, done), side), base) in
                places.iter_mut().zip(&mut sides).zip([source.base, self.base])
            {
                if *done == stride.len {
                    *done = 0;
                    if stride.count > 1 {
                        stride.split_off(1);
                        Lookahead::over(stride.len, stride.step)
                            .inspect(|it| it.fetch(base.wrapping_offset(stride.offset)));
                    } else {
                        let Some(next) = side.next() else { return };
                        *stride = next;
                    }
                }
            }
            let [(from, read), (to, written)] = &mut places;
            let len = (from.len - *read).min(to.len - *written);
            let from = source.base.wrapping_offset(from.offset).wrapping_add(*read);
            let to = self.base.wrapping_offset(to.offset).wrapping_add(*written);
            // SAFETY: both lie in runs of the bytes that the caller vouches for.
            unsafe { ptr::copy(from, to, len) };
            (*read, *written) = (*read + len, *written + len);
        }
    }
}
