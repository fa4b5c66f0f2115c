//! A list of ascending runs within one stripe of a file, short where they are evenly spaced.

use std::ops::Range;

/// The first run's start, each run's length, the step from one to the next, and how many.
pub type Stride = [u32; 4];

pub fn compress(runs: impl Iterator<Item = Range<u32>>) -> Vec<Stride> {
    let mut strides: Vec<Stride> = Vec::new();
    for run in runs {
        match strides.last_mut() {
            Some([first, len, step, count])
                if *len == run.end - run.start
                    && (*count == 1 || *first + *count * *step == run.start) =>
            {
                if *count == 1 {
                    *step = run.start - *first;
                }
                *count += 1;
            }
            _ => strides.push([run.start, run.end - run.start, 0, 1]),
        }
    }
    strides
}

pub fn expand(strides: &[Stride]) -> impl Iterator<Item = Range<usize>> {
    strides.iter().flat_map(|stride| {
        let [first, len, step, count] = stride.map(|it| it as usize);
        (0..count).map(move |i| first + i * step..first + i * step + len)
    })
}

/// From the first run's start to the last one's end.
pub fn span(strides: &[Stride]) -> Option<Range<usize>> {
    let [first, len, step, count] = strides.last()?.map(|it| it as usize);
    Some(strides[0][0] as usize..first + (count - 1) * step + len)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::raw::seeded(256))]

        #[test]
        fn expanding_undoes_compressing(pieces in vec((1..3u32, 1..3u32), 1..40)) {
            let (mut runs, mut end) = (Vec::new(), 0);
            for (gap, len) in pieces {
                end += gap + len;
                runs.push(end - len..end);
            }
            let strides = compress(runs.iter().cloned());
            let expanded = expand(&strides).map(|run| run.start as u32..run.end as u32);
            prop_assert_eq!(span(&strides), Some(runs[0].start as usize..end as usize));
            prop_assert!(expanded.eq(runs));
        }
    }

    #[test]
    fn evenly_spaced_runs_are_one_entry() {
        assert_eq!(compress((0..1000).map(|i| 5 + 32 * i..13 + 32 * i)), [[5, 8, 32, 1000]]);
    }
}
