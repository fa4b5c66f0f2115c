//! Packing and unpacking: copies between a layout's bytes and a contiguous string.
//!
//! Nothing is remembered between calls. Each seeks to its packed offset by division and binary
//! search, so a transport may ask for any piece at any time.

use std::{array, iter, ptr};

use super::Datatype;
use super::layout::{Form, Layout, seek, strides};

/// Elements of up to this many runs are copied a field at a time, [`TILE`] elements at once.
const FEW_RUNS: usize = 16;
const TILE: usize = 64;
/// Elements that share cache lines, like a matrix's columns, go this many at once.
const INTERLEAVED_TILE: usize = 8;
const CACHE_LINE: usize = 64;

impl Datatype {
    /// Copies `len` packed bytes, from `offset` on, of the array at `base` to `packed`; or the
    /// other way if `PACK` is false.
    ///
    /// # Safety
    /// Those bytes must be valid on both sides.
    pub(crate) unsafe fn copy<const PACK: bool>(
        &self,
        base: *mut u8,
        offset: usize,
        packed: *mut u8,
        len: usize,
    ) {
        if len > 0 {
            let geometry = self.geometry();
            Copier::<PACK> { packed, left: len }.array(
                &geometry.layout,
                base,
                geometry.extent(),
                offset,
            );
        }
    }
}

/// The packed side of a copy under way. Only [`Datatype::copy`] makes one, whose contract makes
/// every address that the methods derive valid.
struct Copier<const PACK: bool> {
    packed: *mut u8,
    left: usize,
}

impl<const PACK: bool> Copier<PACK> {
    /// Takes the next `len` packed bytes.
    #[inline]
    fn advance(&mut self, len: usize) -> *mut u8 {
        let start = self.packed;
        self.packed = start.wrapping_add(len);
        self.left -= len;
        start
    }

    /// Copies as much of a run as is still wanted.
    #[inline]
    fn run(&mut self, start: *mut u8, len: usize) {
        let len = len.min(self.left);
        Self::blocks(len, iter::once((start, self.advance(len))));
    }

    /// Copies one element from its packed offset `skip` on, to its end or that of the copy.
    fn element(&mut self, layout: &Layout, base: *mut u8, skip: usize) {
        let base = base.wrapping_offset(layout.displacement);
        let rest = layout.size() - skip;
        match &layout.form {
            Form::Run => self.run(base.wrapping_add(skip), rest),
            Form::Repeat { stride, inner, .. } => {
                let left = rest.min(self.left);
                Self { packed: self.advance(left), left }.array(inner, base, *stride, skip);
            }
            &Form::Blocks { len, ref offsets } => {
                let block = |offset: &isize| base.wrapping_offset(*offset);
                let (first, others) = (&offsets[skip / len], &offsets[skip / len + 1..]);
                self.run(block(first).wrapping_add(skip % len), len - skip % len);
                let (whole, others) = others.split_at(others.len().min(self.left / len));
                let packed = steps(self.advance(whole.len() * len), len as isize, whole.len());
                Self::blocks(len, whole.iter().map(block).zip(packed));
                if let Some(last) = others.first() {
                    self.run(block(last), len);
                }
            }
            Form::Segments(list) => {
                let (first, before) = seek(list, skip);
                let (mut at, mut within) = (skip, skip - before);
                for segment in &list[first..] {
                    let start = base.wrapping_offset(segment.item).wrapping_add(within);
                    self.run(start, segment.end - at);
                    (at, within) = (segment.end, 0);
                    if self.left == 0 {
                        break;
                    }
                }
            }
            Form::Sequence(list) => {
                let (first, before) = seek(list, skip);
                let mut within = skip - before;
                for part in &list[first..] {
                    self.element(&part.item, base, std::mem::take(&mut within));
                    if self.left == 0 {
                        break;
                    }
                }
            }
        }
    }

    /// Finishes the copy from an array of elements, starting at its packed offset `skip`.
    fn array(&mut self, element: &Layout, base: *mut u8, stride: isize, skip: usize) {
        let size = element.size();
        let mut at = base.wrapping_offset(strides(skip / size, stride));
        if !skip.is_multiple_of(size) {
            self.element(element, at, skip % size);
            at = at.wrapping_offset(stride);
        }
        let tile = match element.runs() {
            1 => usize::MAX,
            ..=FEW_RUNS => TILE,
            _ if stride.unsigned_abs() < CACHE_LINE => INTERLEAVED_TILE,
            _ => 1,
        };
        let mut whole = self.left / size;
        while self.left > 0 {
            let count = whole.min(tile).max(1);
            if count == 1 {
                self.element(element, at, 0);
            } else {
                Tile::<PACK> { count, stride, size }.copy(element, at, self.advance(count * size));
            }
            whole = whole.saturating_sub(count);
            at = at.wrapping_offset(strides(count, stride));
        }
    }

    /// Copies `len` bytes for each pair of a scattered and a packed address, by a loop in which
    /// the length is a constant. An odd length is two moves that overlap.
    #[inline(always)]
    fn blocks(len: usize, pairs: impl Iterator<Item = (*mut u8, *mut u8)>) {
        let pairs = pairs.map(|(data, packed)| if PACK { (data, packed) } else { (packed, data) });
        macro_rules! moves {
            ($size:expr; $($at:expr),+) => {
                // SAFETY: `len` bytes are valid at both addresses, and each move stays within them.
                pairs.for_each(|(from, to)| unsafe {
                    $(ptr::copy(from.add($at), to.add($at), $size);)+
                })
            };
        }
        match len {
            8 => moves!(8; 0),
            4 => moves!(4; 0),
            16 => moves!(16; 0),
            1 => moves!(1; 0),
            2 => moves!(2; 0),
            3 => moves!(3; 0),
            5..8 => moves!(4; 0, len - 4),
            9..16 => moves!(8; 0, len - 8),
            17..=32 => moves!(16; 0, len - 16),
            33..=64 => moves!(32; 0, len - 32),
            _ => moves!(len; 0),
        }
    }
}

#[inline(always)]
fn steps(start: *mut u8, stride: isize, count: usize) -> impl Iterator<Item = *mut u8> {
    (0..count).map(move |i| start.wrapping_offset(strides(i, stride)))
}

/// Whole elements that are copied together, one field after another, so that the innermost loop
/// is long and moves blocks of one length.
#[derive(Clone, Copy)]
struct Tile<const PACK: bool> {
    count: usize,
    stride: isize,
    /// The packed size of an element.
    size: usize,
}

impl<const PACK: bool> Tile<PACK> {
    fn copy(self, layout: &Layout, base: *mut u8, packed: *mut u8) {
        let at = |offset: isize| base.wrapping_offset(layout.displacement.wrapping_add(offset));
        match &layout.form {
            Form::Run => self.field(at(0), packed, layout.size()),
            Form::Repeat { count, stride, inner } => {
                for i in 0..*count {
                    self.copy(
                        inner,
                        at(strides(i, *stride)),
                        packed.wrapping_add(i * inner.size()),
                    );
                }
            }
            Form::Blocks { len, offsets } => {
                for (i, offset) in offsets.iter().enumerate() {
                    self.field(at(*offset), packed.wrapping_add(i * len), *len);
                }
            }
            Form::Segments(list) => {
                let mut start = 0;
                for segment in list.iter() {
                    self.field(at(segment.item), packed.wrapping_add(start), segment.end - start);
                    start = segment.end;
                }
            }
            Form::Sequence(list) => {
                for part in list.iter() {
                    self.copy(&part.item, at(0), packed.wrapping_add(part.end - part.item.size()));
                }
            }
        }
    }

    fn field(self, data: *mut u8, packed: *mut u8, len: usize) {
        let done = match len {
            4 if PACK && self.size == len => self.gather::<u32, 8>(data, packed),
            8 if PACK && self.size == len => self.gather::<u64, 8>(data, packed),
            _ => 0,
        };
        let data = data.wrapping_offset(strides(done, self.stride));
        let packed = steps(packed.wrapping_add(done * len), self.size as isize, self.count - done);
        Copier::<PACK>::blocks(len, steps(data, self.stride, self.count - done).zip(packed));
    }

    /// Packs words `N` at a time, and returns how many. The target is often memory that another
    /// core read last, and fewer, wider stores keep more of its cache lines in flight.
    #[inline]
    fn gather<Word, const N: usize>(self, data: *mut u8, packed: *mut u8) -> usize {
        let groups = self.count / N;
        for (group, first) in steps(data, strides(N, self.stride), groups).enumerate() {
            // SAFETY: these are whole elements of the tile, each of which is one word.
            unsafe {
                let word =
                    |i| first.offset(strides(i, self.stride)).cast::<Word>().read_unaligned();
                packed.cast::<[Word; N]>().add(group).write_unaligned(array::from_fn(word));
            }
        }
        groups * N
    }
}
