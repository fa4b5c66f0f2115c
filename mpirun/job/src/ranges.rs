//! Numbers in runs, so that thousands of ranks or CPUs fit on a line.

use std::ops::RangeInclusive;

/// The runs of consecutive numbers in an ascending sequence.
pub fn runs(ascending: impl IntoIterator<Item = u32>) -> Vec<RangeInclusive<u32>> {
    let mut runs: Vec<RangeInclusive<u32>> = Vec::new();
    for number in ascending {
        match runs.last_mut() {
            Some(run) if run.end().checked_add(1) == Some(number) => *run = *run.start()..=number,
            _ => runs.push(number..=number),
        }
    }
    runs
}

/// Spells an ascending sequence as `0-3,8`.
pub fn spell(ascending: impl IntoIterator<Item = u32>, separator: &str) -> String {
    let spell_run = |run: RangeInclusive<u32>| match run.into_inner() {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    runs(ascending).into_iter().map(spell_run).collect::<Vec<_>>().join(separator)
}

/// Spells ascending ranks as `rank 3` or `ranks 0-2, 5`, and cuts a long list short.
pub fn name_ranks(ascending: impl IntoIterator<Item = u32>) -> String {
    const MOST_RUNS: usize = 8;
    let runs = runs(ascending);
    let (shown, rest) = runs.split_at(runs.len().min(MOST_RUNS));
    let list = spell(shown.iter().cloned().flatten(), ", ");
    match (shown, rest.iter().cloned().flatten().count()) {
        ([only], _) if only.start() == only.end() => format!("rank {list}"),
        (_, 0) => format!("ranks {list}"),
        (_, more) => format!("ranks {list} and {more} more"),
    }
}
