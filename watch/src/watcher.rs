//! One host's watcher: it reads the board, and tells the judge.

use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_base::codec::wire;

use super::OwnThread;
use super::board::{Board, Phase, Process, Slot};
use super::standstill::Standstill;
use super::status_socket::{JobStatus, StatusSocket};
use super::threads::Thread;
use super::{Look, RankStatus, Stacks, Standing, TURN};

/// How often to look for answers while a question is open.
pub const QUICK_TURN: Duration = Duration::from_millis(40);
/// A waiting rank wakes four times a second. One that takes this long is stopped or starved.
pub(super) const ANSWER_WITHIN: Duration = Duration::from_millis(800);
/// A rank whose polling time has not grown for this long has stopped polling.
const POLLS_WITHIN: Duration = Duration::from_secs(4);

wire! {
    /// What a watcher tells the judge.
    #[derive(Clone, Debug, PartialEq)]
    pub enum Word {
        /// Sent when it changes. `from` is any one rank that tells this board from the others.
        Glance { from: u32, glance: Glance },
        Answers { question: u64, ranks: Vec<RankStatus> },
        /// `ranks` is how many have been looked at.
        Stacks { question: u64, ranks: u32, stacks: Stacks },
        /// `mpirun --status` has come to this watcher.
        Visited { from: u32 },
    }
}

wire! {
    /// What the judge asks all watchers. The numbers only grow.
    #[derive(Clone, Debug, PartialEq)]
    pub enum Question {
        Status(u64),
        Stacks(u64),
        /// To pass this on to its visitors.
        Visitors(JobStatus),
    }
}

wire! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Glance {
        /// The ranks on the board if all are in long waits or dead, and otherwise zero.
        pub all_waiting: u32,
        /// In whole seconds.
        pub longest_wait: Duration,
        /// Of the ranks that test or probe in vain.
        pub longest_polling: Duration,
        /// Of the main threads that stand still beside a background loop.
        pub longest_standstill: Duration,
        /// Of those that doze beside one.
        pub longest_doze: Duration,
        /// Whether one spins beside one.
        pub has_spinner: bool,
        /// The ranks whose main threads wait for their other threads.
        pub parked: u32,
    }
}

pub struct Watcher {
    board: Arc<Board>,
    host: String,
    rank: u32,
    next_turn: Instant,
    told: Option<Glance>,
    /// Each slot's polling time, and when it last changed.
    polling: Vec<(Duration, Instant)>,
    /// The open question, and when to stop waiting for answers.
    question: Option<(u64, Instant)>,
    standstills: Vec<Standstill>,
    look: Option<Look>,
    status_socket: StatusSocket,
    /// Whether the judge knows of the visitors there.
    has_told_of_visit: bool,
}

impl Watcher {
    /// `rank` is one of those on the board.
    pub fn new(board: Arc<Board>, host: String, rank: u32, now: Instant) -> Self {
        let polling = vec![(Duration::ZERO, now); board.slots().len()];
        let standstills = vec![Standstill::new(now); board.slots().len()];
        let (told, question, look, status_socket, has_told_of_visit) = Default::default();
        Self {
            board,
            host,
            rank,
            next_turn: now + TURN,
            told,
            polling,
            question,
            standstills,
            look,
            status_socket,
            has_told_of_visit,
        }
    }

    /// For a watcher on another host than the judge's, so that `mpirun --status` works there too.
    pub fn take_visitors(&mut self) {
        self.status_socket = StatusSocket::open();
    }

    pub fn next_turn(&self) -> Instant {
        self.next_turn
    }

    pub fn ask(&mut self, question: Question, now: Instant) {
        match question {
            Question::Status(number) => {
                self.present().for_each(|(_, slot)| slot.ask(number));
                self.question = Some((number, now + ANSWER_WITHIN));
            }
            Question::Visitors(status) => {
                self.status_socket.serve(&status);
                self.has_told_of_visit = false;
            }
            Question::Stacks(number) => {
                // Those that have not arrived matter most.
                let mut slots: Vec<_> = self.present().collect();
                slots.sort_by_key(|(_, slot)| !slot.longest_wait().is_zero());
                let ranks = slots.iter().map(|&(at, it)| (it.rank(), self.board.process(at).pid()));
                self.look = Some(Look::start(number, ranks.collect(), now));
            }
        }
        self.next_turn = now + QUICK_TURN;
    }

    /// Does what is due, and gives what the judge should hear.
    pub fn turn(&mut self, now: Instant) -> Vec<Word> {
        if now < self.next_turn {
            return Vec::new();
        }
        let mut words = Vec::new();
        let glance = self.glance(now);
        if self.told.replace(glance) != Some(glance) {
            words.push(Word::Glance { from: self.rank, glance });
        }
        if let Some((question, deadline)) = self.question {
            let is_in = |slot: &Slot| slot.has_answered(question) || slot.longest_wait().is_zero();
            if now >= deadline || self.present().all(|(_, slot)| is_in(slot)) {
                let ranks =
                    self.present().map(|(index, slot)| self.status(index, slot, question, now));
                words.push(Word::Answers { question, ranks: ranks.collect() });
                self.question = None;
            }
        }
        if let Some(word) = self.look.as_mut().and_then(|look| look.turn(now)) {
            words.push(word);
            self.look = None;
        }
        if self.status_socket.has_visitors()
            && !std::mem::replace(&mut self.has_told_of_visit, true)
        {
            words.push(Word::Visited { from: self.rank });
        }
        let is_asked = self.question.is_some() || self.look.is_some();
        self.next_turn = now + if is_asked { QUICK_TURN } else { TURN };
        words
    }

    fn present(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.board.slots().iter().enumerate().filter(|(_, slot)| slot.phase() != Phase::Absent)
    }

    fn follow_ranks(&mut self, now: Instant) {
        for (index, slot) in self.board.slots().iter().enumerate() {
            if slot.polling_time() != self.polling[index].0 {
                self.polling[index] = (slot.polling_time(), now);
            }
            if slot.has_threads() {
                let pid = || self.board.process(index).pid();
                self.standstills[index].look(now, slot.marks.collective_count(), pid);
            }
        }
    }

    /// For how long the rank in this slot has been polling in vain.
    fn polled(&self, index: usize, now: Instant) -> Duration {
        let (time, changed) = self.polling[index];
        if now < changed + POLLS_WITHIN { time } else { Duration::ZERO }
    }

    fn glance(&mut self, now: Instant) -> Glance {
        self.follow_ranks(now);
        let slots = self.board.slots();
        let longest = slots.iter().map(Slot::longest_wait).max().unwrap_or_default();
        let has_died = |index, slot: &Slot| {
            matches!(slot.phase(), Phase::Starting | Phase::Running)
                && self.board.process(index) == Process::Gone
        };
        let all_wait = slots
            .iter()
            .enumerate()
            .all(|(index, slot)| !slot.longest_wait().is_zero() || has_died(index, slot));
        let longest_of = |time: fn(&Standstill) -> Duration| {
            self.standstills.iter().map(time).max().unwrap_or_default()
        };
        Glance {
            all_waiting: if all_wait { slots.len() as u32 } else { 0 },
            longest_wait: Duration::from_secs(longest.as_secs()),
            longest_polling: (0..slots.len())
                .map(|it| self.polled(it, now))
                .max()
                .unwrap_or_default(),
            longest_standstill: longest_of(Standstill::time),
            longest_doze: longest_of(Standstill::dozing_time),
            has_spinner: self.standstills.iter().any(Standstill::spins),
            parked: self.standstills.iter().filter(|it| it.is_parked).count() as u32,
        }
    }

    fn status(&self, index: usize, slot: &Slot, question: u64, now: Instant) -> RankStatus {
        let process = self.board.process(index);
        let pid = process.pid();
        let standing = match (slot.phase(), slot.answer(question)) {
            (Phase::Finalized, _) => Standing::Finalized,
            _ if process == Process::Gone => Standing::Gone,
            (_, Some(testimony)) => Standing::Waiting { testimony: testimony.into() },
            (phase, None) => match pid.and_then(kernel_state) {
                Some(b'T' | b't') => Standing::Stopped,
                _ if phase == Phase::Starting => Standing::Starting,
                _ if slot.marks.has_called_since_seen() => Standing::Calling,
                Some(b'S' | b'D') => Standing::Sleeping,
                _ => Standing::Computing,
            },
        };
        let polls = !self.polled(index, now).is_zero();
        let polls_for = polls.then(|| slot.polls_for().unwrap_or("a request".into()));
        RankStatus { host: self.host.clone(), pid, standing, polls_for, ..slot.status() }
    }
}

/// The letter that `ps` shows, or `R` if any thread runs.
fn kernel_state(pid: u32) -> Option<u8> {
    let threads = Thread::all_of(pid)?.into_iter().filter(|thread| !OwnThread::is_one(thread));
    threads.filter_map(|thread| thread.state()).min_by_key(|&state| state != b'R')
}
