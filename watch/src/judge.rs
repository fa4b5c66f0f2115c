//! The job's one judge: it decides when to question the ranks, and what to make of their answers.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use candor_base::{Settings, trace};

use super::report::Finding;
use super::stacks::LOOK_WITHIN;
use super::status_socket::{JobStatus, StatusSocket};
use super::verdict::{Verdict, verdict};
use super::watcher::{ANSWER_WITHIN, Glance, Question, Word};
use super::{
    DEADLOCK_STATUS, Evidence, Lull, RankStatus, STALL_STATUS, Sites, Snapshot, Stacks, Standing,
    TURN, report,
};

/// How much longer than its ranks a host may take to answer.
const HOST_ANSWERS_WITHIN: Duration = Duration::from_secs(1);
/// A turn that comes this late shows that the job was suspended.
const SUSPENSION: Duration = Duration::from_secs(5);

/// A job that is interrupted sooner than this into a wait is not held up for a report.
const NOTABLE_WAIT: Duration = Duration::from_secs(2);

/// What the judge wants done.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Pass this to every [`Watcher::ask`](super::Watcher::ask).
    Ask(Question),
    /// Pass this to the watcher that has said [`Word::Visited`] with this number.
    Serve(u32, Question),
    /// Tell the user.
    Say(String),
    /// Tell the user, and end the job with this status.
    End(u8, String),
}

pub struct Judge {
    size: u32,
    glances: HashMap<u32, Glance>,
    questions: u64,
    survey: Option<Survey>,
    draft: Option<Draft>,
    reads_stacks: bool,
    /// The answers to the last question, while the next is to confirm them.
    unconfirmed: Option<Vec<Option<Evidence>>>,
    lull: Option<Lull>,
    next_attempt: Instant,
    stall: Alarm,
    blocked: Alarm,
    polling: Alarm,
    standstill: Alarm,
    stall_limit: Option<Duration>,
    blocked_limit: Option<Duration>,
    ends_deadlocks: bool,
    /// Whether the job goes on after a rank's death.
    outlives_ranks: bool,
    /// The ranks of hosts that are lost, for which no watcher answers.
    stranded: BTreeSet<u32>,
    last_turn: Instant,
    has_news: bool,
    /// Time before this does not count as waiting.
    resumed: Option<Instant>,
    /// Why the job is to end, if it is.
    last_words: Option<&'static str>,
    /// The headline of a report that has been asked for.
    wanted: Option<&'static str>,
    /// The watchers at which `mpirun --status` is waiting.
    visited: Vec<u32>,
    /// Tells the job from others, wherever it is asked.
    id: u64,
    has_ended: bool,
    status_socket: StatusSocket,
}

struct Survey {
    ranks: Snapshot,
    heard: u32,
    asked: Instant,
    deadline: Instant,
}

/// What is to be said, and done.
struct Ruling {
    finding: Finding,
    /// The report's last line.
    closing: Option<String>,
    /// The job is to end with this.
    status: Option<u8>,
}

impl Ruling {
    fn say(finding: Finding) -> Self {
        Self { finding, closing: None, status: None }
    }

    fn stall(waited: Duration, closing: String, status: Option<u8>) -> Self {
        Self { finding: Finding::Stall(waited), closing: Some(closing), status }
    }
}

/// A report, or an answer for `mpirun --status`, that awaits the ranks' stacks.
struct Draft {
    ruling: Option<Ruling>,
    snapshot: Snapshot,
    stacks: Stacks,
    unheard: u32,
    deadline: Instant,
}

/// Rings once for a stall, and for the next only if that lasts twice as long: a job that often
/// waits long is not to fill its log with reports.
struct Alarm {
    after: Option<Duration>,
    has_rung: bool,
}

impl Alarm {
    fn is_due(&self, waited: Duration) -> bool {
        !self.has_rung && !waited.is_zero() && self.after.is_some_and(|after| waited >= after)
    }

    /// Says whether it was due.
    fn ring(&mut self, waited: Duration) -> bool {
        let is_due = self.is_due(waited);
        self.has_rung |= is_due;
        is_due
    }

    fn rearm(&mut self) {
        if std::mem::take(&mut self.has_rung) {
            self.after = self.after.map(|after| after * 2);
        }
    }
}

impl Judge {
    pub fn new(size: u32, settings: &Settings, now: Instant) -> Self {
        let (status_socket, id) =
            (StatusSocket::open(), candor_base::sys::random_id().unwrap_or(0));
        Self { status_socket, id, reads_stacks: true, ..Self::unlisted(size, settings, now) }
    }

    /// For simulated ranks, which `mpirun --status` cannot find and which have no stacks.
    pub fn unlisted(size: u32, settings: &Settings, now: Instant) -> Self {
        Self {
            size,
            glances: HashMap::new(),
            questions: 0,
            survey: None,
            draft: None,
            reads_stacks: false,
            unconfirmed: None,
            lull: None,
            next_attempt: now,
            stall: Alarm { after: settings.stall_report, has_rung: false },
            blocked: Alarm { after: settings.stall_report_blocked, has_rung: false },
            polling: Alarm { after: settings.stall_report, has_rung: false },
            standstill: Alarm { after: settings.stall_report, has_rung: false },
            stall_limit: settings.stall_limit,
            blocked_limit: settings.stall_limit_blocked,
            ends_deadlocks: settings.end_deadlocks,
            outlives_ranks: settings.outlives_ranks(),
            stranded: BTreeSet::new(),
            last_turn: now,
            has_news: false,
            resumed: None,
            last_words: None,
            wanted: None,
            visited: Vec::new(),
            id: 0,
            has_ended: false,
            status_socket: StatusSocket::default(),
        }
    }

    /// [`turn`](Self::turn) is due then, and after every [`hear`](Self::hear).
    pub fn next_turn(&self) -> Instant {
        self.last_turn + TURN
    }

    /// Has the judge say where the ranks are, since the job is to end. False once it has.
    pub fn awaits_last_words(&mut self, why: &'static str) -> bool {
        self.has_news |= self.last_words.replace(why).is_none();
        !self.has_ended
    }

    /// Has the judge say where the ranks are, under this headline.
    pub fn show(&mut self, why: &'static str) {
        (self.wanted, self.has_news) = (Some(why), true);
    }

    /// Whether some rank has been waiting or polling for a while.
    pub fn sees_waiting(&self, now: Instant) -> bool {
        self.longest_wait(now).max(self.longest(|it| it.longest_polling, now)) >= NOTABLE_WAIT
    }

    /// The latest, which may be over.
    pub fn lull(&self) -> Option<&Lull> {
        self.lull.as_ref()
    }

    /// These ranks, and no others, were on hosts that have been lost with their watchers.
    pub fn lose_hosts_of(&mut self, ranks: &[u32]) {
        self.stranded.extend(ranks);
        self.glances.retain(|from, _| !self.stranded.contains(from));
        self.survey = None;
    }

    pub fn hear(&mut self, word: Word) {
        self.has_news = true;
        match (word, &mut self.survey) {
            (Word::Glance { from, glance }, _) => _ = self.glances.insert(from, glance),
            (Word::Answers { question, ranks }, Some(survey)) if question == self.questions => {
                for status in ranks {
                    if let Some(place) = survey.ranks.get_mut(status.rank as usize) {
                        *place = status;
                        survey.heard += 1;
                    }
                }
            }
            (Word::Answers { .. }, _) => {}
            (Word::Visited { from }, _) => self.visited.push(from),
            (Word::Stacks { question, ranks, stacks }, _) => {
                if let Some(draft) = self.draft.as_mut().filter(|_| question == self.questions) {
                    draft.unheard = draft.unheard.saturating_sub(ranks);
                    for (stack, ranks) in stacks {
                        draft.stacks.entry(stack).or_default().extend(ranks);
                    }
                }
            }
        }
    }

    pub fn turn(&mut self, now: Instant) -> Vec<Action> {
        if !std::mem::take(&mut self.has_news) && now < self.next_turn() {
            return Vec::new();
        }
        if now > std::mem::replace(&mut self.last_turn, now) + SUSPENSION {
            self.resumed = Some(now);
        }
        let is_over = |survey: &mut Survey| survey.heard >= self.size || now >= survey.deadline;
        let mut actions = Vec::new();
        if let Some(Survey { ranks, heard, asked, .. }) = self.survey.take_if(is_over) {
            let evidence = self.evidence(&ranks);
            self.lull = Lull::after(self.lull.take(), &ranks, &evidence, (asked, now));
            let ruling = self.weigh(&ranks, evidence, now);
            if ruling.is_some() || self.has_visitors() {
                let reachable = heard.saturating_sub(self.stranded.len() as u32);
                let unheard = if self.reads_stacks { reachable } else { 0 };
                let deadline = now + LOOK_WITHIN + HOST_ANSWERS_WITHIN + self.allowance_for_size();
                let stacks = Stacks::new();
                self.draft = Some(Draft { ruling, snapshot: ranks, stacks, unheard, deadline });
                self.questions += 1;
                actions
                    .extend((unheard > 0).then_some(Action::Ask(Question::Stacks(self.questions))));
            }
        }
        if let Some(draft) = self.draft.take_if(|it| it.unheard == 0 || now >= it.deadline) {
            if self.has_visitors() {
                let (snapshot, stacks) = (draft.snapshot.clone(), draft.stacks.clone());
                let status = JobStatus { id: self.id, snapshot, stacks };
                self.status_socket.serve(&status);
                let serve = |from| Action::Serve(from, Question::Visitors(status.clone()));
                actions.extend(self.visited.drain(..).map(serve));
            }
            actions.extend(self.pronounce(draft));
        }
        if self.survey.is_none()
            && self.draft.is_none()
            && !self.has_ended
            && self.has_reason_to_ask(now)
        {
            self.questions += 1;
            let standing = |rank| {
                if self.stranded.contains(&rank) { Standing::Gone } else { Standing::Unheard }
            };
            let blank =
                |rank| RankStatus { rank, standing: standing(rank), ..RankStatus::default() };
            let (ranks, heard) = ((0..self.size).map(blank).collect(), self.stranded.len() as u32);
            let deadline = now + ANSWER_WITHIN + HOST_ANSWERS_WITHIN + self.allowance_for_size();
            self.survey = Some(Survey { ranks, heard, asked: now, deadline });
            trace!(Watch, "question {} to all ranks", self.questions);
            actions.push(Action::Ask(Question::Status(self.questions)));
        }
        actions
    }

    fn has_visitors(&mut self) -> bool {
        self.status_socket.has_visitors() || !self.visited.is_empty()
    }

    fn allowance_for_size(&self) -> Duration {
        Duration::from_micros(200) * self.size
    }

    fn longest(&self, time: fn(&Glance) -> Duration, now: Instant) -> Duration {
        self.since_resumed(self.glances.values().map(time).max().unwrap_or_default(), now)
    }

    fn longest_wait(&self, now: Instant) -> Duration {
        self.longest(|glance| glance.longest_wait, now)
    }

    /// The time of a stall that no wait shows. It is zero beside a wait of half that length, whose
    /// own report says it all.
    fn unseen(&self, time: fn(&Glance) -> Duration, now: Instant) -> Duration {
        Some(self.longest(time, now))
            .filter(|&it| it > self.longest_wait(now) * 2)
            .unwrap_or_default()
    }

    fn polled(&self, now: Instant) -> Duration {
        self.unseen(|glance| glance.longest_polling, now)
    }

    /// It is no stall if every main thread has left the work to others. One that dozes may only be
    /// looking after them, so that counts only while another rank's spins.
    fn stood_still(&self, now: Instant) -> Duration {
        let all_parked = self.glances.values().map(|it| it.parked).sum::<u32>() == self.size;
        if self.glances.values().any(|it| it.has_spinner) {
            self.unseen(|it| it.longest_standstill.max(it.longest_doze), now)
        } else if all_parked {
            Duration::ZERO
        } else {
            self.unseen(|it| it.longest_standstill, now)
        }
    }

    fn since_resumed(&self, time: Duration, now: Instant) -> Duration {
        self.resumed.map_or(time, |resumed| time.min(now - resumed))
    }

    fn has_reason_to_ask(&mut self, now: Instant) -> bool {
        let waited = self.longest_wait(now);
        let waiting: u32 = self.glances.values().map(|glance| glance.all_waiting).sum();
        let all_wait = waiting + self.stranded.len() as u32 == self.size;
        if !all_wait {
            self.blocked.rearm();
        }
        if self.stall.after.is_some_and(|after| waited < after) && !self.blocked.has_rung {
            self.stall.rearm();
        }
        let (polled, stood) = (self.polled(now), self.stood_still(now));
        if self.longest(|glance| glance.longest_polling, now).is_zero() {
            self.polling.rearm();
        }
        if self.longest(|it| it.longest_standstill.max(it.longest_doze), now).is_zero() {
            self.standstill.rearm();
        }
        self.has_visitors()
            || self.polling.is_due(polled)
            || self.standstill.is_due(stood)
            || self.last_words.or(self.wanted).is_some()
            || self.unconfirmed.is_some()
            || (all_wait && now >= self.next_attempt)
            || (self.stall.is_due(waited) && !self.blocked.has_rung)
            || self.stall_limit.is_some_and(|limit| waited >= limit)
    }

    /// A dead rank will never send again, and so counts as one that waits.
    fn evidence(&self, snapshot: &Snapshot) -> Vec<Option<Evidence>> {
        let counts = self.outlives_ranks && snapshot.iter().any(|rank| rank.evidence().is_some());
        let deaths = snapshot.iter().filter(|rank| rank.standing == Standing::Gone).count() as u32;
        let of = |rank: &RankStatus| match rank.standing {
            Standing::Gone => counts.then(Evidence::default),
            _ => rank.evidence().filter(|it| !self.outlives_ranks || it.deaths == deaths),
        };
        snapshot.iter().map(of).collect()
    }

    fn weigh(
        &mut self,
        snapshot: &Snapshot,
        evidence: Vec<Option<Evidence>>,
        now: Instant,
    ) -> Option<Ruling> {
        if let Some(why) = self.last_words.or(self.wanted.take()) {
            return Some(Ruling::say(Finding::Points(why)));
        }
        let confirmed = self.unconfirmed.take().map(|first| verdict(&first, &evidence));
        trace!(Watch, "verdict on question {} and the one before: {confirmed:?}", self.questions);
        if confirmed.is_none() && verdict(&evidence, &evidence) != Verdict::Unproven {
            self.unconfirmed = Some(evidence);
            return None;
        }
        self.next_attempt = now + Duration::from_secs(1) + self.allowance_for_size();
        if confirmed == Some(Verdict::Deadlock)
            && (self.ends_deadlocks || !std::mem::replace(&mut self.blocked.has_rung, true))
        {
            let status = self.ends_deadlocks.then_some(DEADLOCK_STATUS);
            let closing = status.is_none().then(|| report::processes(snapshot).join("\n"));
            return Some(Ruling { finding: Finding::Deadlock, closing, status });
        }
        let waited = self.longest_wait(now);
        let shortest = snapshot.iter().flat_map(RankStatus::waits).map(|wait| wait.time).min();
        let all_waited = self.since_resumed(shortest.unwrap_or_default(), now);
        let is_blocked = confirmed == Some(Verdict::Blocked);
        let end = |waited, setting| {
            Ruling::stall(
                waited,
                format!("The setting {setting} ends the job."),
                Some(STALL_STATUS),
            )
        };
        let go_on = |waited| {
            let limit =
                if is_blocked { "CANDOR_STALL_LIMIT_BLOCKED" } else { "CANDOR_STALL_LIMIT" };
            let hint = format!("The job goes on. To have such a job ended, set {limit} to a time.");
            Ruling::stall(waited, hint, None)
        };
        let (polled, stood) = (self.polled(now), self.stood_still(now));
        if self.stall_limit.is_some_and(|limit| waited >= limit) {
            Some(end(waited, "stall_limit"))
        } else if is_blocked && self.blocked_limit.is_some_and(|limit| all_waited >= limit) {
            Some(end(all_waited, "stall_limit_blocked"))
        } else if is_blocked && !self.stall.has_rung && self.blocked.ring(all_waited) {
            Some(go_on(all_waited))
        } else if !self.blocked.has_rung && self.stall.ring(waited) {
            Some(go_on(waited))
        } else if self.polling.ring(polled) {
            Some(Ruling::say(Finding::Polling(polled)))
        } else {
            self.standstill.ring(stood).then(|| Ruling::say(Finding::Standstill(stood)))
        }
    }

    fn pronounce(&mut self, Draft { ruling, snapshot, stacks, .. }: Draft) -> Option<Action> {
        let Ruling { finding, closing, status } = ruling?;
        self.has_ended |= status.is_some()
            || matches!(finding, Finding::Points(why) if Some(why) == self.last_words);
        let mut report = report::of(finding, &snapshot, &Sites::of(&snapshot, stacks));
        report.extend(closing.map(|line| format!("\n{line}")));
        Some(match status {
            Some(status) => Action::End(status, report),
            None => Action::Say(report),
        })
    }
}
