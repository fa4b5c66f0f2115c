//! Handles that the program never freed, counted over the job by the line that made them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use candor_base::ranges::name_ranks;
use candor_pml::Result;
use candor_watch::Sites;

use super::Checker;
use crate::Communicator;
use crate::diagnosis::Origin;

const MOST_LINES: usize = 12;

/// How many, by their origin and what they are called.
pub(super) type Leaks = BTreeMap<(Origin, String), u64>;

impl Checker {
    /// `noun` is such as "communicator".
    pub fn leaked(&self, origin: &Origin, noun: &str) {
        *self.leaks.lock().entry((origin.clone(), noun.into())).or_default() += 1;
    }

    /// Every rank of `job` calls this, just after they have met. Rank 0 gets the warning, if any.
    pub(crate) fn report_leaks(&self, job: &Communicator) -> Result<Option<String>> {
        let ours = std::mem::take(&mut *self.leaks.lock());
        let all = job.gather_values(&ours)?;
        let origins = all.iter().flat_map(Leaks::keys);
        let sites = Sites::of_callers(origins.map(|(origin, _)| &origin.caller.frames[..]));
        // One line can be reached by several ways.
        let mut lines = BTreeMap::<_, BTreeMap<u32, u64>>::new();
        for (rank, leaks) in (0..).zip(&all) {
            for ((origin, noun), count) in leaks {
                let line = lines.entry((origin.describe(&sites), noun)).or_default();
                *line.entry(rank).or_default() += count;
            }
        }
        let most = |counts: &BTreeMap<u32, u64>| counts.values().copied().max().unwrap_or(0);
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|(_, counts)| Reverse(most(counts)));
        let mut text = "warning: handles were never freed:".to_owned();
        for ((origin, noun), counts) in lines.iter().take(MOST_LINES) {
            let (most, ranks) = (most(counts), name_ranks(counts.keys().copied()));
            let bound = if counts.values().all(|&count| count == most) { "" } else { "up to " };
            let plural = if most == 1 { "" } else { "s" };
            let each = if counts.len() == 1 { "" } else { "each of " };
            text += &format!("\n  {bound}{most} {noun}{plural} from {origin}, on {each}{ranks}");
        }
        if lines.len() > MOST_LINES {
            text += &format!("\n  and those of {} more lines", lines.len() - MOST_LINES);
        }
        Ok((!lines.is_empty()).then_some(text))
    }
}
