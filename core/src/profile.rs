//! `mpirun --profile`: where each rank's time in MPI went, and whom it waited for.
//!
//! Each rank keeps a [`Record`]. They meet at rank 0 when MPI is finalized, so a profile needs
//! nothing of the launcher or the hosts. In case the job never gets there, `mpirun` is sent a copy
//! now and then.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use candor_base::codec::Wire;
use candor_base::reason;
use candor_btl::Peer;
use candor_job::Job;
use candor_pml::Result;
use candor_watch::profile::{self, Event, Record, State, Tally};
use parking_lot::Mutex;

use crate::diagnosis::Origin;
use crate::internal::decode;
use crate::{Communicator, Party, Runtime, Status};

/// Finding a call's line takes some microseconds, so of shorter calls only about one in
/// [`SAMPLED`] has that done, and counts for so many.
const LONG_CALL: Duration = Duration::from_micros(30);
const SAMPLED: u32 = 251;
/// Rank 0 holds all of them at the end.
const MOST_EVENTS_OF_A_JOB: usize = 4 << 20;
/// A copy is sent after a sixteenth of the run so far, within these bounds.
const COPY_EVERY: [Duration; 2] = [Duration::from_millis(2), Duration::from_secs(1)];

pub struct Profile {
    began: Instant,
    /// Zero without a timeline.
    most_events: usize,
    calls: AtomicU32,
    books: Mutex<Books>,
}

struct Books {
    record: Record,
    /// `None` once the profile has been given.
    next_copy: Option<Instant>,
}

/// The outermost call of a thread. Calls from its callbacks count as part of it.
#[derive(Clone, Copy)]
struct Current {
    name: &'static str,
    began: Instant,
    depth: u32,
    /// The largest buffer so far but the last, and the last.
    bytes: [u64; 2],
}

thread_local! {
    static CURRENT: Cell<Option<Current>> = const { Cell::new(None) };
    /// For whom the current call has waited.
    static WAITS: RefCell<Vec<(u32, Duration)>> = const { RefCell::new(Vec::new()) };
    static THREAD: u32 = nix::unistd::gettid().as_raw() as u32;
}

impl Profile {
    pub(super) fn for_job(job: &Job) -> Option<Self> {
        let has_timeline = !job.settings().timeline.is_empty();
        let (began, wall_clock) =
            (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let record = Record::new(job.host_name(), wall_clock);
        (job.settings().profile || has_timeline).then(|| Self {
            began,
            most_events: if has_timeline { MOST_EVENTS_OF_A_JOB / job.size() as usize } else { 0 },
            calls: AtomicU32::new(0),
            books: Mutex::new(Books { record, next_copy: Some(began) }),
        })
    }

    /// This thread begins a call.
    pub fn enter(&self, name: &'static str) {
        CURRENT.set(Some(match CURRENT.get() {
            Some(outer) => Current { depth: outer.depth + 1, ..outer },
            None => Current { name, began: Instant::now(), depth: 0, bytes: [0; 2] },
        }));
    }

    pub fn leave(&self, job: &Job) {
        match CURRENT.take() {
            Some(call @ Current { depth: 0, .. }) => {
                let (now, waits) =
                    (Instant::now(), WAITS.try_with(RefCell::take).unwrap_or_default());
                // Threads that race here only shift the samples.
                let calls = (self.calls.load(Relaxed) + 1) % SAMPLED;
                self.calls.store(calls, Relaxed);
                let weight = if now - call.began >= LONG_CALL {
                    Some(1)
                } else {
                    (calls == 0).then_some(SAMPLED)
                };
                let line = weight.map(|weight| (Origin::here(call.name), weight));
                let books = &mut *self.books.lock();
                self.count(&mut books.record, call, now, line, waits);
                if books.next_copy.is_some_and(|time| now >= time) {
                    self.send_copy(job, books, |_| {});
                }
            }
            inner => CURRENT.set(inner.map(|it| Current { depth: it.depth - 1, ..it })),
        }
    }

    /// `line` comes with how many calls this one stands for there.
    fn count(
        &self,
        record: &mut Record,
        call: Current,
        now: Instant,
        line: Option<(&Origin, u32)>,
        waits: Vec<(u32, Duration)>,
    ) {
        let (Current { name, began, bytes: [earlier, last], .. }, time) = (call, now - call.began);
        record.count(name, time, earlier.max(last));
        if let Some((origin, weight)) = line {
            let line = (name.into(), origin.caller.clone());
            record.lines.entry(line).or_default().add(time * weight, waits);
        }
        if record.events.len() < self.most_events {
            let (start, length) = ((began - self.began).as_nanos() as u64, time.as_nanos() as u64);
            let call = Event::Call {
                name: record.number_of(name),
                start,
                length,
                bytes: earlier.max(last),
            };
            record.events.push((THREAD.with(|&id| id), call));
        }
    }

    /// `amend` adds what has not ended yet.
    #[cold]
    fn send_copy(&self, job: &Job, books: &mut Books, amend: impl FnOnce(&mut Record)) {
        let events = std::mem::take(&mut books.record.events);
        let mut copy = books.record.clone();
        books.record.events = events;
        amend(&mut copy);
        copy.events.clear();
        job.leave_profile(Some(copy));
        let pause = (self.began.elapsed() / 16).clamp(COPY_EVERY[0], COPY_EVERY[1]);
        books.next_copy = Some(Instant::now() + pause);
    }

    /// This thread is still in its call. It has waited so long for a peer, or else ends the job.
    pub(super) fn note_unfinished(&self, job: &Job, wait: Option<(Duration, Option<Peer>)>) {
        let (now, books) = (Instant::now(), &mut *self.books.lock());
        if books.next_copy.is_some_and(|time| now >= time || wait.is_none()) {
            self.send_copy(job, books, |record| {
                let waits = wait.and_then(|(time, peer)| self.mark(record, now - time, peer));
                if let Some(call) = CURRENT.get() {
                    let line = (Origin::here_in_native_code(call.name), 1);
                    self.count(record, call, now, Some(line), Vec::from_iter(waits));
                }
            });
        }
    }

    /// The call has a buffer of this size. Its largest counts.
    pub fn note_bytes(&self, bytes: usize) {
        change_bytes(|[earlier, last]| [earlier.max(last), bytes as u64]);
    }

    /// Only so much of the last buffer was used.
    pub fn correct_bytes(&self, bytes: usize) {
        change_bytes(|[earlier, _]| [earlier, bytes as u64]);
    }

    pub fn add_bytes(&self, bytes: u64) {
        change_bytes(|[earlier, last]| [0, earlier.max(last) + bytes]);
    }

    /// The call moves nothing itself. Gives what has been noted for it.
    pub fn withdraw_bytes(&self) -> u64 {
        let noted = CURRENT.get().map_or(0, |Current { bytes: [a, b], .. }| a.max(b));
        change_bytes(|_| [0; 2]);
        noted
    }

    #[cold]
    pub(super) fn note_send(&self, comm: &Communicator, to: Peer, tag: i32, bytes: usize) {
        if comm.runtime().is_sibling(to) {
            let record = &mut self.books.lock().record;
            let one = Tally { calls: 1, bytes: bytes as u64, ..Tally::default() };
            record.sent.entry(to.0).or_default().add(one);
            self.note_message(record, true, comm, to, tag);
        }
    }

    /// A request or a call on this communicator has ended so.
    pub fn note_outcome(&self, comm: &Communicator, status: &Status) {
        if let (Party::Rank(rank), Some(tag), 1..) = (status.source, status.tag, self.most_events)
            && let Some(&from) = comm.targets().peers().get(rank as usize)
            && comm.runtime().is_sibling(from)
        {
            self.note_message(&mut self.books.lock().record, false, comm, from, tag);
        }
    }

    fn note_message(
        &self,
        record: &mut Record,
        is_send: bool,
        comm: &Communicator,
        peer: Peer,
        tag: i32,
    ) {
        if record.events.len() < self.most_events {
            let (communicator, time) = (comm.id() as u64, self.began.elapsed().as_nanos() as u64);
            let message = Event::Message { is_send, peer: peer.0, communicator, tag, time };
            record.events.push((THREAD.with(|&id| id), message));
        }
    }

    /// A wait has just ended. Without a peer, any could have ended it.
    pub(super) fn note_wait(&self, since: Instant, peer: Option<Peer>) {
        let wait = self.mark(&mut self.books.lock().record, since, peer);
        if let Some((rank, time)) = wait.filter(|_| CURRENT.get().is_some()) {
            _ = WAITS.try_with(|waits| match &mut *waits.borrow_mut() {
                waits if waits.last().is_none_or(|&(last, _)| last != rank) => {
                    waits.push((rank, time))
                }
                waits => waits.last_mut().into_iter().for_each(|(_, total)| *total += time),
            });
        }
    }

    fn mark(
        &self,
        record: &mut Record,
        since: Instant,
        peer: Option<Peer>,
    ) -> Option<(u32, Duration)> {
        let state = peer.map_or(State::FOR_ANYONE, |peer| State(peer.0));
        let [from, until] = [since - self.began, self.began.elapsed()].map(|it| record.began + it);
        record.samples.mark(from..until, state);
        peer.map(|peer| (peer.0, until - from))
    }

    /// Every rank of `job` calls this, just after they have met. Rank 0 gets the table.
    pub(super) fn conclude(
        &self,
        job: &Communicator,
        finalizing: Duration,
    ) -> Result<Option<String>> {
        let ours = {
            let Books { record, next_copy, .. } = &mut *self.books.lock();
            record.count("MPI_Finalize", finalizing, 0);
            (record.ended, *next_copy) = (record.began + self.began.elapsed(), None);
            record.encode()
        };
        let records = job.gather_values(&ours)?.into_iter().map(|it| decode(&it));
        let (records, runtime) = (records.collect::<Result<Vec<Record>>>()?, job.runtime());
        runtime.job().leave_profile(None);
        if job.rank() != 0 {
            return Ok(None);
        }
        let is_spawned = runtime.job().parent().is_some();
        let timeline = (self.most_events > 0).then(|| self.write_timeline(runtime, &records));
        Ok(Some(profile::table(&records, is_spawned) + &timeline.unwrap_or_default()))
    }

    /// Gives a line that says how that went.
    fn write_timeline(&self, runtime: &Runtime, records: &[Record]) -> String {
        let mut path = runtime.settings().timeline.clone();
        path.extend(runtime.job().parent().map(|_| format!(".{:x}", runtime.job().id())));
        let written = File::create(&path)
            .map(BufWriter::new)
            .and_then(|mut file| profile::timeline(records, &mut file).and_then(|()| file.flush()));
        match (written, records.iter().any(|it| it.events.len() >= self.most_events)) {
            (Err(why), _) => {
                format!("\nThe timeline cannot be written to {path}: {}.", reason(&why))
            }
            (Ok(()), false) => format!("\nThe timeline is in {path}, for Perfetto."),
            (Ok(()), true) => format!(
                "\nThe timeline is in {path}, for Perfetto. It has each rank's first {} events.",
                self.most_events
            ),
        }
    }
}

fn change_bytes(change: impl FnOnce([u64; 2]) -> [u64; 2]) {
    if let Some(current @ Current { depth: 0, .. }) = CURRENT.get() {
        CURRENT.set(Some(Current { bytes: change(current.bytes), ..current }));
    }
}
