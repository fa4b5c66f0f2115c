//! A datatype's bytes in packed order, as a few nested loops.
//!
//! The constructors fold what they can, so that equal layouts tend to get the same, cheapest form
//! however the user described them. Offsets wrap; `geometry` has checked that true ones fit.

use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Layout {
    /// Added to every offset in `form`.
    pub displacement: isize,
    size: usize,
    /// How many runs `form` visits.
    runs: usize,
    pub form: Form,
}

#[derive(Clone)]
pub(super) enum Form {
    /// Contiguous bytes.
    Run,
    Repeat {
        count: usize,
        stride: isize,
        inner: Arc<Layout>,
    },
    /// Runs of one length.
    Blocks {
        len: usize,
        offsets: Arc<[isize]>,
    },
    /// Runs of any lengths.
    Segments(Arc<[Ending<isize>]>),
    Sequence(Arc<[Ending<Layout>]>),
}

/// An item of a list, and the packed offset at which it ends.
pub(super) struct Ending<T> {
    pub item: T,
    pub end: usize,
}

/// The index of the item that holds a packed offset, and the offset at which that item starts.
pub(super) fn seek<T>(list: &[Ending<T>], offset: usize) -> (usize, usize) {
    let index = if offset == 0 { 0 } else { list.partition_point(|entry| entry.end <= offset) };
    (index, index.checked_sub(1).map_or(0, |before| list[before].end))
}

fn with_ends<T>(items: impl Iterator<Item = (T, usize)>) -> Arc<[Ending<T>]> {
    let mut end = 0;
    let list = items.map(|(item, size)| {
        end += size;
        Ending { item, end }
    });
    list.collect()
}

/// `count` strides, in bytes.
#[inline]
pub(super) fn strides(count: usize, stride: isize) -> isize {
    (count as isize).wrapping_mul(stride)
}

impl Layout {
    pub fn run(displacement: isize, size: usize) -> Self {
        Self { displacement, size, runs: 1, form: Form::Run }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn runs(&self) -> usize {
        self.runs
    }

    #[inline]
    pub fn is_run(&self) -> bool {
        matches!(self.form, Form::Run)
    }

    pub fn shifted(self, by: isize) -> Self {
        Self { displacement: self.displacement.wrapping_add(by), ..self }
    }

    pub fn repeated(self, count: usize, stride: isize) -> Self {
        let (size, runs) = (self.size * count, self.runs * count.min(self.size * count));
        let form = match self.form {
            _ if size == 0 => return Self::run(0, 0),
            _ if count == 1 => return self,
            Form::Run if stride == self.size as isize => return Self::run(self.displacement, size),
            Form::Repeat { count: steps, stride: step, inner }
                if strides(steps, step) == stride =>
            {
                Form::Repeat { count: count * steps, stride: step, inner }
            }
            form => {
                let inner = Arc::new(Self { displacement: 0, form, ..self });
                Form::Repeat { count, stride, inner }
            }
        };
        Self { displacement: self.displacement, size, runs, form }
    }

    /// The parts one after another.
    pub fn sequence(mut parts: Vec<Layout>) -> Self {
        parts.retain(|part| part.size > 0);
        // A few chance neighbours in a list of equal blocks are not worth its specialised loop.
        let joins = parts.windows(2).filter(|pair| pair[0].abuts(&pair[1])).count();
        if 2 * joins >= parts.len() || !are_equal_runs(&parts) {
            parts.dedup_by(|next, last| {
                let joined = last.abuts(next);
                last.size += if joined { next.size } else { 0 };
                joined
            });
        }
        if parts.len() <= 1 {
            return parts.pop().unwrap_or(Self::run(0, 0));
        }

        let size = parts.iter().map(Layout::size).sum();
        let runs = parts.iter().map(Layout::runs).sum();
        let form = if are_equal_runs(&parts) {
            let step = |pair: &[Layout]| pair[1].displacement.wrapping_sub(pair[0].displacement);
            if parts.windows(2).all(|pair| step(pair) == step(&parts)) {
                return parts[0].clone().repeated(parts.len(), step(&parts));
            }
            let offsets = parts.iter().map(|part| part.displacement).collect();
            Form::Blocks { len: parts[0].size, offsets }
        } else if parts.iter().all(Layout::is_run) {
            Form::Segments(with_ends(parts.iter().map(|part| (part.displacement, part.size))))
        } else {
            Form::Sequence(with_ends(parts.iter().map(|part| (part.clone(), part.size))))
        };
        Self { displacement: 0, size, runs, form }
    }

    fn abuts(&self, next: &Layout) -> bool {
        self.is_run()
            && next.is_run()
            && self.displacement.wrapping_add_unsigned(self.size) == next.displacement
    }
}

fn are_equal_runs(parts: &[Layout]) -> bool {
    parts.iter().all(|part| part.is_run() && part.size == parts[0].size)
}
