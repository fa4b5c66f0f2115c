//! A datatype's bytes as a list of contiguous runs, for those who cannot just copy them.

use std::ops::Range;

use super::layout::{Form, Layout, seek, strides};

/// Contiguous bytes, at an offset from a buffer's base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub offset: isize,
    pub len: usize,
}

/// The runs of an array of elements, with neighbours joined. See [`Datatype::runs`].
///
/// [`Datatype::runs`]: super::Datatype::runs
#[derive(Clone)]
pub struct Runs {
    element: Layout,
    extent: isize,
    packed: Range<usize>,
    /// It starts where `packed` does, unless it is spent.
    streak: Streak,
}

/// What is left of an innermost loop, so that most runs need no search.
#[derive(Clone, Copy, Default)]
struct Streak {
    offset: isize,
    len: usize,
    /// The bytes of the first run that are already past.
    skip: usize,
    stride: isize,
    count: usize,
}

impl Streak {
    /// At a packed offset of an endless array.
    fn find(element: &Layout, extent: isize, packed: usize) -> Self {
        let mut it = Self { skip: packed, ..Self::default() };
        let mut layout = element;
        it.enter(usize::MAX, extent, layout.size());
        loop {
            it.offset = it.offset.wrapping_add(layout.displacement);
            let (offset, len) = match &layout.form {
                Form::Run => return Self { len: layout.size(), ..it },
                Form::Repeat { count, stride, inner } => {
                    it.enter(*count, *stride, inner.size());
                    layout = inner;
                    continue;
                }
                Form::Sequence(list) => {
                    let (index, before) = seek(list, it.skip);
                    (it.skip, it.count) = (it.skip - before, 1);
                    layout = &list[index].item;
                    continue;
                }
                Form::Blocks { len, offsets } => {
                    let offset = offsets[it.skip / len];
                    it.skip %= len;
                    (offset, *len)
                }
                Form::Segments(list) => {
                    let (index, before) = seek(list, it.skip);
                    it.skip -= before;
                    (list[index].item, list[index].end - before)
                }
            };
            return Self { offset: it.offset.wrapping_add(offset), len, count: 1, ..it };
        }
    }

    /// Goes to the right turn of a loop over parts of `size` bytes.
    fn enter(&mut self, count: usize, stride: isize, size: usize) {
        let turns = self.skip / size;
        self.offset = self.offset.wrapping_add(strides(turns, stride));
        (self.skip, self.stride, self.count) = (self.skip % size, stride, count - turns);
    }
}

impl Runs {
    pub(super) fn new(element: Layout, extent: isize, packed: Range<usize>) -> Self {
        let packed = if element.size() == 0 { 0..0 } else { packed };
        let dense = element.is_run() && extent == element.size() as isize;
        let element = if dense { Layout::run(element.displacement, usize::MAX) } else { element };
        Self { element, extent, packed, streak: Streak::default() }
    }

    #[inline]
    fn take_if(&mut self, wanted: impl FnOnce(isize) -> bool) -> Option<Run> {
        if self.packed.is_empty() {
            return None;
        }
        if self.streak.count == 0 {
            self.streak = Streak::find(&self.element, self.extent, self.packed.start);
        }
        let Streak { offset, len, skip, stride, count } = self.streak;
        let run = Run {
            offset: offset.wrapping_add_unsigned(skip),
            len: (len - skip).min(self.packed.len()),
        };
        wanted(run.offset).then(|| {
            self.packed.start += run.len;
            let offset = offset.wrapping_add(stride);
            self.streak = Streak { offset, len, skip: 0, stride, count: count - 1 };
            run
        })
    }
}

impl Iterator for Runs {
    type Item = Run;

    #[inline]
    fn next(&mut self) -> Option<Run> {
        let mut run = self.take_if(|_| true)?;
        while let Some(next) = self.take_if(|at| at == run.offset.wrapping_add_unsigned(run.len)) {
            run.len += next.len;
        }
        Some(run)
    }
}
