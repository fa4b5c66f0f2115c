//! The real watchers and judge, whose words and questions take their time.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use candor_tests::simulator::{Dice, fibres};
use candor_watch::{Action, Judge, Question, RankStatus, Watcher, Word};

use crate::job::{Job, Plan};

/// The status with which the judge ends the job, and its report.
pub type Sentence = Rc<OnceCell<(u8, String)>>;

/// A connection that keeps its order.
struct Line<T>(VecDeque<(Instant, T)>);

impl<T> Line<T> {
    fn next_due(&self) -> Option<Instant> {
        self.0.front().map(|&(due, _)| due)
    }

    fn receive(&mut self, now: Instant) -> Option<T> {
        self.next_due().filter(|&due| due <= now)?;
        self.0.pop_front().map(|(_, item)| item)
    }
}

struct Host {
    watcher: Watcher,
    words: Line<Word>,
    questions: Line<Question>,
}

impl Job {
    fn watchers(&self, plan: &Plan, mut start: impl FnMut() -> Instant) -> Vec<Watcher> {
        let hosts = self.boards.iter().zip(plan.ranks_by_host()).enumerate();
        hosts
            .map(|(host, (board, ranks))| {
                Watcher::new(board.clone(), format!("host{host}"), ranks[0], start())
            })
            .collect()
    }

    pub fn watch(&mut self, plan: &Plan, mut dice: Dice) -> Sentence {
        let longest_delay = Duration::from_millis(dice.pick(&[1, 1, 100, 400]));
        let phase = || fibres::instant() + dice.time_below(Duration::from_millis(200));
        let host = |watcher| Host { watcher, words: Line([].into()), questions: Line([].into()) };
        let mut hosts: Vec<_> = self.watchers(plan, phase).into_iter().map(host).collect();
        let size = plan.hosts.len() as u32;
        let mut judge = Judge::unlisted(size, &plan.settings(), fibres::instant());
        let said = self.sentence.clone();
        self.fibres.spawn(move || {
            while said.get().is_none() {
                let now = fibres::instant();
                let mut arrival = || now + dice.time_below(longest_delay);
                for Host { watcher, words, questions } in &mut hosts {
                    std::iter::from_fn(|| questions.receive(now))
                        .for_each(|it| watcher.ask(it, now));
                    words.0.extend(watcher.turn(now).into_iter().map(|word| (arrival(), word)));
                    std::iter::from_fn(|| words.receive(now)).for_each(|word| judge.hear(word));
                }
                for action in judge.turn(now) {
                    match action {
                        Action::Ask(question) => hosts.iter_mut().for_each(|host| {
                            host.questions.0.push_back((arrival(), question.clone()))
                        }),
                        Action::Say(_) | Action::Serve(..) => {}
                        Action::End(status, report) => _ = said.set((status, report)),
                    }
                }
                let dues = hosts.iter().flat_map(|Host { watcher, words, questions }| {
                    [Some(watcher.next_turn()), words.next_due(), questions.next_due()]
                });
                fibres::pass(dues.flatten().fold(judge.next_turn(), Instant::min) - now);
            }
        });
        self.sentence.clone()
    }

    /// What the ranks say of themselves, as for `mpirun --status`.
    pub fn survey(&mut self, plan: &Plan) -> Vec<RankStatus> {
        // A board has one watcher at a time, so the judge's are dismissed.
        _ = self.sentence.set(Default::default());
        let mut watchers = self.watchers(plan, fibres::instant);
        watchers
            .iter_mut()
            .for_each(|watcher| watcher.ask(Question::Status(u64::MAX), fibres::instant()));
        self.run_for(Duration::from_secs(1));
        let words = watchers.iter_mut().flat_map(|watcher| watcher.turn(fibres::instant()));
        let answers = |word| match word {
            Word::Answers { ranks, .. } => ranks,
            _ => Vec::new(),
        };
        words.flat_map(answers).collect()
    }
}
