//! Whether the jobs of one launcher are deadlocked together, as a parent and its spawned jobs can be.
//!
//! Each job's judge asks its ranks again and again while they all wait. As long as the answers stay
//! the same, it knows a span of time in which nothing has happened in the job. If the spans of all
//! jobs share a moment, their ranks count as those of one job, and so do the packets between them.
//! The proof of [`verdict`] then holds as it is.

use std::collections::BTreeSet;
use std::time::Instant;

use super::verdict::{Verdict, verdict};
use super::{Evidence, RankStatus, Tie};

/// A span in which all ranks of a job have waited, and have said the same.
pub struct Lull {
    answers: Vec<(Evidence, Vec<Tie>)>,
    /// When the first answers were all in, and when the latest were asked for.
    since: Instant,
    until: Instant,
}

impl Lull {
    /// What is known after a question that was `asked` then, and whose answers are in `now`.
    pub(super) fn after(
        earlier: Option<Self>,
        snapshot: &[RankStatus],
        evidence: &[Option<Evidence>],
        (asked, now): (Instant, Instant),
    ) -> Option<Self> {
        let ties = |rank: &RankStatus| rank.testimony().map_or(Vec::new(), |it| it.ties.clone());
        let answers = evidence.iter().zip(snapshot).map(|(&it, rank)| Some((it?, ties(rank))));
        let answers = answers.collect::<Option<_>>()?;
        let since = earlier.filter(|it| it.answers == answers).map_or(now, |it| it.since);
        Some(Self { answers, since, until: asked })
    }
}

/// What the launcher knows of one of its jobs.
#[derive(Clone, Copy)]
pub struct Fate<'a> {
    pub ended: Option<Instant>,
    /// The ranks of whose deaths it has told all jobs, or is about to.
    pub dead: &'a BTreeSet<u32>,
}

/// `lulls` has one for each job that has not ended. `fate_of` knows no other launcher's jobs.
pub fn are_deadlocked<'a>(lulls: &[&Lull], fate_of: impl Fn(u64) -> Option<Fate<'a>>) -> bool {
    let Some(moment) = lulls.iter().map(|it| it.until).min() else { return false };
    let mut answers = lulls.iter().flat_map(|lull| &lull.answers);
    // Without ties a job's own judge can do better.
    if lulls.iter().any(|it| it.since > moment) || !answers.any(|(it, _)| it.hears_strangers) {
        return false;
    }
    let mut all = Vec::new();
    for lull in lulls {
        let first = all.len() as u32;
        for (evidence, ties) in &lull.answers {
            let needs = evidence.needs.map(|rank| first + rank);
            let mut joint = Evidence { needs, hears_strangers: false, ..*evidence };
            if ties.len() != evidence.ties as usize {
                return false;
            }
            for tie in ties {
                let fate = fate_of(tie.job);
                let has_died = |&(first, last): &(u32, u32)| {
                    fate.is_some_and(|it| it.dead.range(first..=last).next().is_some())
                };
                // The news of that is still on its way.
                joint.is_unsettled |= tie.living.iter().any(has_died);
                match fate.map(|it| it.ended) {
                    Some(None) => {
                        joint.sent += tie.sent;
                        joint.received += tie.received;
                    }
                    // A job's last packets come before the end of its connections.
                    Some(Some(end)) if end < moment && !tie.is_connected => {}
                    Some(Some(_)) => return false,
                    None => joint.hears_strangers = evidence.hears_strangers,
                }
            }
            all.push(Some(joint));
        }
    }
    verdict(&all, &all) == Verdict::Deadlock
}
