//! Packing and unpacking: copies between a layout's bytes and a contiguous string.
//!
//! Nothing is remembered between calls. Each seeks to its packed offset by division and binary
//! search, so a transport may ask for any piece at any time.

use std::ops::Range;
use std::{array, iter, ptr};

use super::layout::{Form, Layout, seek, start, strides};
use super::lookahead::Lookahead;
use super::{Datatype, Stride};

/// Elements of up to this many runs are copied a field at a time, [`TILE`] elements at once.
const FEW_RUNS: usize = 16;
const TILE: usize = 64;
/// Elements that share cache lines, like a matrix's columns, go this many at once.
pub(super) const INTERLEAVED_TILE: usize = 8;
pub(super) const CACHE_LINE: usize = 64;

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
        let (geometry, wanted) = (self.geometry(), offset..offset + len);
        let copier = Copier::<PACK> { base, packed };
        match len {
            0 => {}
            _ if wanted.end <= geometry.layout.size() => copier.element(&geometry.layout, wanted),
            _ => copier.array(&geometry.layout, Places::Strided(geometry.extent()), wanted),
        }
    }
}

impl Stride {
    /// Copies its runs, which ascend, out of `from`. They fill `packed`.
    pub fn pack(self, from: &[u8], packed: &mut [u8]) {
        self.copy::<true>(ptr::from_ref(from).cast_mut(), packed);
    }

    /// The inverse of [`pack`](Self::pack).
    pub fn unpack(self, into: &mut [u8], packed: &[u8]) {
        self.copy::<false>(into, ptr::from_ref(packed).cast_mut());
    }

    fn copy<const PACK: bool>(self, scattered: *mut [u8], packed: *mut [u8]) {
        let Self { offset, len, step, count } = self;
        let last = offset as i128 + (count as i128 - 1) * step as i128;
        assert!(count.checked_mul(len) == Some(packed.len()) && offset >= 0 && step >= 0);
        assert!(count == 0 || last + len as i128 <= scattered.len() as i128);
        let base = scattered.cast::<u8>().wrapping_offset(offset);
        Tile { count, places: Places::Strided(step), size: len }
            .field(Copier::<PACK> { base, packed: packed.cast() }, len);
    }
}

/// Where an array's elements lie.
#[derive(Clone, Copy)]
enum Places<'a> {
    Strided(isize),
    Listed(&'a [isize]),
}

impl Places<'_> {
    #[inline(always)]
    fn of(self, index: usize) -> isize {
        match self {
            Self::Strided(stride) => strides(index, stride),
            Self::Listed(offsets) => offsets[index],
        }
    }
}

/// The two sides of a copy. Only the two `copy` functions above make one, whose contract or
/// assertions make every address that the methods derive valid.
#[derive(Clone, Copy)]
struct Copier<const PACK: bool> {
    /// From which the offsets of the scattered side count.
    base: *mut u8,
    /// Of the first byte that is wanted.
    packed: *mut u8,
}

impl<const PACK: bool> Copier<PACK> {
    #[inline(always)]
    fn moved(self, base: isize, packed: usize) -> Self {
        Self { base: self.base.wrapping_offset(base), packed: self.packed.wrapping_add(packed) }
    }

    #[inline(always)]
    fn run(self, len: usize) {
        Self::blocks(len, iter::once((self.base, self.packed)));
    }

    /// Copies some packed bytes, at least one, of one element.
    ///
    /// Every call below this one is for a layout of at most half the size, so the stack stays
    /// shallow however deep the type is.
    fn element(mut self, mut layout: &Layout, mut wanted: Range<usize>) {
        loop {
            self = self.moved(layout.displacement, 0);
            let parts = match &layout.form {
                Form::Run => return self.moved(wanted.start as isize, 0).run(wanted.len()),
                Form::Repeat { stride, inner, .. } => {
                    return self.array(inner, Places::Strided(*stride), wanted);
                }
                Form::Listed { offsets, inner } => {
                    return self.array(inner, Places::Listed(offsets), wanted);
                }
                Form::Segments(list) => {
                    let first = seek(list, wanted.start);
                    let (mut at, mut skip) = (wanted.start, wanted.start - start(list, first));
                    for segment in &list[first..] {
                        let len = segment.end.min(wanted.end) - at;
                        let offset = segment.item.wrapping_add_unsigned(skip);
                        self.moved(offset, at - wanted.start).run(len);
                        (at, skip) = (at + len, 0);
                        if at == wanted.end {
                            break;
                        }
                    }
                    return;
                }
                Form::Sequence(list) => &list[seek(list, wanted.start)..],
            };
            let mut largest = None;
            for part in parts {
                let begin = part.end - part.item.size();
                let (from, to) = (begin.max(wanted.start), part.end.min(wanted.end));
                let (copier, within) =
                    (self.moved(0, from - wanted.start), from - begin..to - begin);
                if part.item.size() > layout.size() / 2 {
                    largest = Some((copier, &part.item, within));
                } else {
                    copier.element(&part.item, within);
                }
                if to == wanted.end {
                    break;
                }
            }
            let Some(rest) = largest else { return };
            (self, layout, wanted) = rest;
        }
    }

    /// Copies some packed bytes, at least one, of an array of elements.
    fn array(self, element: &Layout, places: Places, wanted: Range<usize>) {
        let size = element.size();
        let (mut index, skip) = match wanted.start {
            0 => (0, 0),
            start => (start / size, start % size),
        };
        let mut done = 0;
        if skip > 0 {
            done = wanted.len().min(size - skip);
            self.moved(places.of(index), 0).element(element, skip..skip + done);
            index += 1;
        }
        let tile = match (element.runs(), places) {
            (1, _) => usize::MAX,
            (..=FEW_RUNS, _) => TILE,
            (_, Places::Strided(it)) if it.unsigned_abs() < CACHE_LINE => INTERLEAVED_TILE,
            _ => 1,
        };
        let mut whole = (wanted.len() - done) / size;
        while done < wanted.len() {
            let count = whole.min(tile).max(1);
            if count == 1 {
                let len = size.min(wanted.len() - done);
                self.moved(places.of(index), done).element(element, 0..len);
            } else {
                let (offset, places) = match places {
                    Places::Strided(_) => (places.of(index), places),
                    Places::Listed(offsets) => (0, Places::Listed(&offsets[index..][..count])),
                };
                Tile { count, places, size }.copy(self.moved(offset, done), element);
            }
            (index, done, whole) =
                (index + count, done + count * size, whole.saturating_sub(count));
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
struct Tile<'a> {
    count: usize,
    places: Places<'a>,
    /// The packed size of an element.
    size: usize,
}

impl Tile<'_> {
    fn copy<const PACK: bool>(&self, copier: Copier<PACK>, layout: &Layout) {
        let at = |offset: isize, packed| copier.moved(layout.displacement, 0).moved(offset, packed);
        match &layout.form {
            Form::Run => self.field(at(0, 0), layout.size()),
            Form::Repeat { count, stride, inner } => {
                (0..*count)
                    .for_each(|i| self.copy(at(strides(i, *stride), i * inner.size()), inner));
            }
            Form::Listed { offsets, inner } => {
                for (i, offset) in offsets.iter().enumerate() {
                    self.copy(at(*offset, i * inner.size()), inner);
                }
            }
            Form::Segments(list) => {
                let mut start = 0;
                for segment in list.iter() {
                    self.field(at(segment.item, start), segment.end - start);
                    start = segment.end;
                }
            }
            // It has no more levels than runs.
            Form::Sequence(list) if layout.runs() <= FEW_RUNS => {
                list.iter().for_each(|it| self.copy(at(0, it.end - it.item.size()), &it.item));
            }
            Form::Sequence(_) => {
                for i in 0..self.count {
                    copier
                        .moved(self.places.of(i), i * self.size)
                        .element(layout, 0..layout.size());
                }
            }
        }
    }

    fn field<const PACK: bool>(&self, copier: Copier<PACK>, len: usize) {
        let stride = match self.places {
            Places::Strided(stride) => stride,
            Places::Listed(offsets) => {
                let data = offsets.iter().map(|&offset| copier.base.wrapping_offset(offset));
                let packed = steps(copier.packed, self.size as isize, self.count);
                return Copier::<PACK>::blocks(len, data.zip(packed));
            }
        };
        if let Some(ahead) = Lookahead::over(len, stride) {
            let data = steps(copier.base, stride, self.count).inspect(|&run| ahead.fetch(run));
            return Copier::<PACK>::blocks(
                len,
                data.zip(steps(copier.packed, self.size as isize, self.count)),
            );
        }
        let done = match len {
            4 if PACK && self.size == len => {
                self.gather::<u32, 8>(copier.base, stride, copier.packed)
            }
            8 if PACK && self.size == len => {
                self.gather::<u64, 8>(copier.base, stride, copier.packed)
            }
            _ => 0,
        };
        let (rest, count) = (copier.moved(strides(done, stride), done * len), self.count - done);
        let packed = steps(rest.packed, self.size as isize, count);
        Copier::<PACK>::blocks(len, steps(rest.base, stride, count).zip(packed));
    }

    /// Packs words `N` at a time, and returns how many. The target is often memory that another
    /// core read last, and fewer, wider stores keep more of its cache lines in flight.
    #[inline]
    fn gather<Word, const N: usize>(&self, data: *mut u8, stride: isize, packed: *mut u8) -> usize {
        let groups = self.count / N;
        for (group, first) in steps(data, strides(N, stride), groups).enumerate() {
            // SAFETY: these are whole elements of the tile, each of which is one word.
            unsafe {
                let word = |i| first.offset(strides(i, stride)).cast::<Word>().read_unaligned();
                packed.cast::<[Word; N]>().add(group).write_unaligned(array::from_fn(word));
            }
        }
        groups * N
    }
}
