//! The agent: on each host, the parent of the ranks and their one line to the launcher.
//!
//! Agents form a tree. Its root is on the launcher's host, in a process of its own, so that either of
//! the two can clean up after the other and a stopped launcher does not look like a lost one.

mod callback;
mod child;
mod core_file;
mod deaths;
mod ending;
mod entry;
mod environment;
mod forwarding;
mod listener;
mod lookout;
mod memory_killer;
mod program;
mod rank;
mod start;
mod starter;
mod temporary_files;
mod tree;
mod uplink;
mod watching;
mod worker;
mod world;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use candor_base::reason;

use ending::Phase;
pub use entry::serve_remotely;
pub(crate) use entry::{fork_root, is_agent, start_root_thread};
pub use environment::Environment;
use forwarding::{Arrival, Way};
use listener::{Caller, Listener};
use memory_killer::MemoryKiller;
use rank::Rank;
use temporary_files::TemporaryFiles;
use tree::Tree;
use uplink::Uplink;
use worker::Worker;
use world::World;
pub use world::{Binder, Seating};

use crate::protocol::{
    Down, HostId, LAUNCHER_HOST, Order, RankId, Report, Round, Stream, ToRank, WorldId,
};
use candor_base::frame::Frame;
use candor_base::sys::process::{self, Pid};
use candor_base::sys::signals::Signals;
use candor_base::sys::{self, Poll, descendants};

#[derive(Clone, Copy)]
enum Event {
    Uplink,
    Mail,
    Signal,
    Listener,
    Guard,
    Callback,
    Starter(Pid),
    Child(HostId),
    Connection(RankId),
    Output(RankId, Stream),
    /// Something that the turn's chores will notice.
    Other,
}

struct Agent {
    up: Uplink,
    /// Absent on a thread of a user's process, whose signals and other children are not ours.
    signals: Option<Signals>,
    /// Brings the number of each signal that the guard has got.
    guard: Option<OwnedFd>,
    arrivals: Vec<Arrival>,
    is_scheduler_ending_job: bool,
    binder: Option<Binder>,
    file_limit: Option<sys::FileLimit>,
    listener: Listener,
    tree: Tree,
    worker: Worker,
    worlds: BTreeMap<WorldId, World>,
    ranks: BTreeMap<RankId, Rank>,
    /// By job and rank: the notice of each death, which ranks that call in later get too.
    deaths: BTreeMap<(u64, u32), Frame>,
    /// At ranks that have not called `MPI_Init`.
    looks: Vec<(WorldId, Round, candor_watch::Look)>,
    /// Of ranks that were killed, until they are sure to have gone.
    temporary_files: Vec<TemporaryFiles>,
    memory_killer: MemoryKiller,
    next_tick: Instant,
    phase: Phase,
}

impl Agent {
    fn new(up: Uplink, signals: Option<Signals>, binder: Option<Binder>) -> io::Result<Self> {
        crate::contact_file::hide_inherited();
        Ok(Self {
            up,
            file_limit: signals.as_ref().and_then(|_| sys::raise_file_limit()),
            signals,
            guard: None,
            arrivals: Vec::new(),
            is_scheduler_ending_job: false,
            binder,
            listener: Listener::open()?,
            tree: Tree::default(),
            worker: Worker::start()?,
            worlds: BTreeMap::new(),
            ranks: BTreeMap::new(),
            deaths: BTreeMap::new(),
            looks: Vec::new(),
            temporary_files: Vec::new(),
            memory_killer: MemoryKiller::default(),
            // Late enough for the shortest jobs not to pay for it.
            next_tick: Instant::now() + Duration::from_millis(100),
            phase: Phase::Running,
        })
    }

    fn run(mut self) {
        while !(matches!(self.phase, Phase::Over { .. }) && self.tree.is_empty()) {
            for event in self.watch().wait() {
                self.handle(event);
            }
            self.do_chores(Instant::now());
        }
        if self.signals.is_some() && self.phase != (Phase::Over { is_orderly: true }) {
            descendants::sweep(Duration::ZERO, |_| true);
        }
        drop((self.ranks, self.temporary_files));
        self.up.say_goodbye();
    }

    fn watch(&mut self) -> Poll<Event> {
        let mut poll = Poll::new();
        self.up.watch(&mut poll);
        self.worker.watch(&mut poll);
        if !self.worker.is_busy() {
            self.listener.watch(&mut poll);
        }
        self.tree.watch(&mut poll, self.worker.is_busy());
        self.ranks.values_mut().for_each(|rank| rank.watch(&mut poll, self.up.has_room()));
        self.signals.iter().for_each(|signals| poll.readable(signals.fd(), Event::Signal));
        poll.until(self.next_tick);
        self.await_watchers(&mut poll);
        self.await_signals(&mut poll);
        self.await_ending(&mut poll);
        poll
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Uplink => self.up.receive().into_iter().for_each(|down| self.route(down)),
            Event::Mail => self.read_mail(),
            Event::Signal => self.take_signals(),
            Event::Guard => self.hear_guard(),
            Event::Listener | Event::Callback if self.worker.is_busy() => {}
            Event::Listener => {
                self.listener.admit(&mut self.up).into_iter().for_each(|caller| self.greet(caller))
            }
            Event::Callback => self.tree.take_calls(),
            Event::Starter(pid) => self.tree.hear_starter(pid),
            Event::Child(host) => self.tree.receive(host, &mut self.up),
            Event::Connection(id) => self.with_rank(id, |rank, up| _ = rank.listen(up)),
            Event::Output(id, stream) => self.with_rank(id, |rank, up| _ = rank.relay(stream, up)),
            Event::Other => {}
        }
    }

    fn with_rank(&mut self, id: RankId, work: impl FnOnce(&mut Rank, &mut Uplink)) {
        if let Some(rank) = self.ranks.get_mut(&id) {
            work(rank, &mut self.up);
        }
    }

    fn route(&mut self, down: Down) {
        let Some(down) = self.worker.hold(down) else { return };
        // Other hosts first, so that they start their ranks while we start ours.
        let ours = down.0.is_none_or(|host| host == self.up.host);
        if down.0 != Some(self.up.host) && !matches!(down.1, Order::YouAre { .. } | Order::Pulse) {
            self.tree.forward(&down);
        }
        if ours {
            self.obey(down.1);
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::YouAre { host, name, reach } => {
                (self.up.host, self.up.name) = (host, name);
                self.up.timeout = self.up.timeout.and(reach.link_timeout);
                self.up.output_files = reach.output_files.clone();
                self.tree.reach = reach;
                // A tick before this order has not known how often to pulse.
                self.next_tick = self.next_tick.min(Instant::now() + self.tree.tick_length());
            }
            Order::Adopt { nodes } => self.adopt(nodes),
            Order::Summon { steps } => self.summon(steps),
            Order::Start { spec } => {
                let world = spec.world;
                if let Err((status, why)) = self.start(spec) {
                    self.up.report(Report::CannotStart { world, status, why });
                }
            }
            Order::Addresses { world, round, addresses } => {
                let frame = Frame::of(&ToRank::Addresses { addresses });
                let waiting = self.ranks_of(world).filter(|rank| rank.round() == Some(round));
                waiting.for_each(|rank| rank.tell(frame.clone()));
            }
            Order::Answer { to, answer } => {
                self.with_rank(to, |rank, _| rank.tell(Frame::of(&ToRank::Answer { answer })));
            }
            Order::Input { bytes } => self.ranks.values_mut().for_each(|rank| rank.feed(&bytes)),
            Order::OutputTaken { bytes } => self.up.make_room(bytes as usize),
            Order::Signal { signal } => self.ranks.values().for_each(|rank| rank.signal(signal)),
            Order::Forward { signal } => self.note_signal(signal, Way::Launcher),
            Order::Question { world, round, question } => {
                self.question_ranks(world, round, question)
            }
            Order::Mourn { death } => self.mourn(death),
            Order::Expel { rank, why } => self.with_rank(rank, |rank, _| rank.expel(why)),
            Order::Release { world } => {
                self.worlds.remove(&world);
                self.ranks_of(world).for_each(|rank| rank.signal(libc::SIGKILL));
            }
            Order::Finish { grace, is_orderly } => self.finish(grace, is_orderly),
            Order::Pulse => {}
        }
    }

    fn ranks_of(&mut self, world: WorldId) -> impl Iterator<Item = &mut Rank> {
        let all = RankId { world, rank: 0 }..=RankId { world, rank: u32::MAX };
        self.ranks.range_mut(all).map(|(_, rank)| rank)
    }

    fn greet(&mut self, Caller { rank: id, mut link }: Caller) {
        let (Some(rank), Some(world)) = (self.ranks.get_mut(&id), self.worlds.get_mut(&id.world))
        else {
            return;
        };
        let Some(round) = rank.make_way(&mut self.up) else {
            if world.size() > 1 && rank.is_same_process(&link) {
                return rank.refuse_second_library(link, &mut self.up);
            }
            link.send(&ToRank::Taken);
            link.flush();
            return;
        };
        match world.welcome(id.rank, round, link.reader(), self.up.host != LAUNCHER_HOST) {
            Ok(board) => {
                rank.attach(link, board);
                self.deaths.values().for_each(|notice| rank.tell(notice.clone()));
            }
            Err(error) => {
                self.up.note(format!("cannot welcome rank {}: {}", id.rank, reason(&error)))
            }
        }
    }

    fn take_signals(&mut self) {
        for received in self.signals.iter().flat_map(Signals::take).collect::<Vec<_>>() {
            if received.signal == libc::SIGCHLD {
                self.reap();
            } else {
                self.on_signal(&received);
            }
        }
    }

    fn reap(&mut self) {
        while self.signals.is_some()
            && !self.worker.is_busy()
            && let Some(pid) = process::next_exited()
        {
            let memory_limit = process::memory_limit(pid);
            let Ok(Some((_, status))) = process::wait(pid, 0) else { break };
            self.exited(pid, status, memory_limit);
        }
    }

    /// Reaps by id, as a guest must. If the program has taken a status itself, we assume the best.
    fn reap_own(&mut self) {
        for pid in self.ranks.values().filter_map(Rank::pid).collect::<Vec<_>>() {
            let taken = Some((pid, ExitStatus::from_raw(0)));
            if let Some((_, status)) = process::wait(pid, libc::WNOHANG).unwrap_or(taken) {
                self.exited(pid, status, None);
            }
        }
    }

    fn exited(&mut self, pid: Pid, status: ExitStatus, memory_limit: Option<u64>) {
        match self.ranks.values_mut().find(|rank| rank.pid() == Some(pid)) {
            Some(rank) => rank.exited(status, memory_limit, &self.memory_killer, &mut self.up),
            None => self.tree.exited(pid, status),
        }
    }

    fn do_chores(&mut self, now: Instant) {
        if self.signals.is_none() {
            self.reap_own();
        }
        self.announce_deaths(now);
        if now >= self.next_tick {
            // Silence is counted in ticks, so time that we spend suspended is held against nobody.
            let tick = self.tree.tick_length();
            self.next_tick = now + tick;
            self.up.tick(tick);
            self.tree.tick(tick, &mut self.up);
            self.memory_killer.sample();
        }
        self.forward_signals(now);
        self.run_watchers(now);
        self.tree.do_chores(now, &mut self.up);
        let is_heeded = matches!(self.phase, Phase::Heeding { .. });
        self.ranks.values_mut().for_each(|rank| rank.do_chores(now, is_heeded, &mut self.up));
        self.ranks.retain(|id, rank| {
            let is_done_with = !self.worlds.contains_key(&id.world) && rank.is_over();
            if is_done_with {
                rank.spare_helpers();
            }
            !is_done_with
        });
        self.abandon_stuck_task(now);
        self.advance_ending(now);
        if self.up.is_lost() {
            self.worker.call_off();
            self.tree.hang_up();
        }
    }
}
