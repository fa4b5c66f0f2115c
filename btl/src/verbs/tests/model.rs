//! A fabric of adapters in one process. It does nothing until it is [run](Fabric::run), and panics at
//! what a real one would fail on.
//!
//! A write to a relaxed registration stays in the target's adapter for as long as PCIe allows: until
//! that adapter fills a receive buffer or reads strictly ordered memory.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::on_host;
use crate::Span;
use crate::fabric::Absence;
use crate::verbs::device::{
    Adapter, BATCH, Device, Host, Local, MAX_INLINE, MemoryRegion, Operation, QueuePair,
    QueuePairInfo, RemoteAddress, SendQueue,
};
use crate::verbs::ffi::{self, AsyncEvent, Completion};
use crate::verbs::{Config, FRAME, GidEntry};

const DEPTH: usize = 64;
const NO_ANSWER: u32 = 12;

#[derive(Clone, Default)]
pub struct Fabric(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    /// The names of adapters whose packets vanish.
    pub cut: Vec<&'static str>,
    /// Those of users' memory, so far.
    pub registrations: usize,
    /// How often a send has found no receive buffer.
    pub not_ready: usize,
    /// The bytes that have been read and written through the adapters of each name.
    pub moved: BTreeMap<String, usize>,
    pub reads: usize,
    adapters: Vec<Queues>,
    /// By number.
    pairs: Vec<Pair>,
    /// By key.
    regions: HashMap<u32, Region>,
    last_key: u32,
}

#[derive(Default)]
struct Queues {
    name: String,
    room: (usize, usize),
    receives: VecDeque<(u64, Local)>,
    completions: VecDeque<Completion>,
    unwritten: Vec<(Span, Vec<u8>)>,
}

struct Pair {
    adapter: usize,
    other: Option<usize>,
    is_halted: bool,
    requests: VecDeque<Request>,
    /// Those that keep their places until a completion has been made.
    unsignalled: usize,
}

struct Request {
    id: u64,
    /// `None` for the inline bytes.
    operation: Option<Operation<'static>>,
    inline: Vec<u8>,
    is_signalled: bool,
}

struct Region {
    adapter: usize,
    range: Range<usize>,
    access: u32,
    is_users: bool,
}

impl Fabric {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn host(&self, addresses: Vec<GidEntry>, memlock: Option<u64>) -> Box<dyn Host> {
        Box::new(Machine(self.clone(), addresses, memlock))
    }

    /// Carries out all requests that can be.
    pub fn run(&self) {
        let state = &mut *self.state();
        (0..state.pairs.len()).for_each(|number| while state.carry_out(number).is_some() {});
    }
}

impl State {
    /// The bytes of users' memory that are registered now.
    pub fn pinned(&self) -> usize {
        self.regions.values().filter(|it| it.is_users).map(|it| it.range.len()).sum()
    }

    /// The bytes of the reads that are waiting to be carried out.
    pub fn bytes_asked_for(&self) -> usize {
        let size = |it: &Request| match it.operation {
            Some(Operation::Read(local, _)) => local.span.size(),
            _ => 0,
        };
        self.pairs.iter().flat_map(|it| &it.requests).map(size).sum()
    }

    /// The adapters run out of retries for all that is waiting.
    pub fn time_out(&mut self) {
        for number in 0..self.pairs.len() {
            if let Some(request) = self.pairs[number].requests.pop_front() {
                self.complete(number, request.id, NO_ANSWER, 0);
                self.pairs[number].requests.clear();
            }
        }
    }

    fn reach(&self, pair: usize, key: u32, range: Range<usize>, access: u32) -> (Span, bool) {
        let it = self.regions.get(&key).expect("the memory is registered");
        assert_eq!((it.adapter, it.access & access), (self.pairs[pair].adapter, access));
        assert!(it.range.start <= range.start && range.end <= it.range.end);
        (on_host(range.start, range.len()), it.access & ffi::ACCESS_RELAXED_ORDERING != 0)
    }

    fn carry_out(&mut self, own: usize) -> Option<()> {
        let Pair { other, adapter, requests, .. } = &self.pairs[own];
        let (other, request) = ((*other)?, requests.front()?);
        let (target, name) = (self.pairs[other].adapter, self.adapters[*adapter].name.clone());
        let is_cut =
            [&name, &self.adapters[target].name].iter().any(|it| self.cut.contains(&&it[..]));
        (!is_cut && !self.pairs[other].is_halted).then_some(())?;
        assert_eq!(self.pairs[other].other, Some(own));
        let here = |it: Local, access| self.reach(own, it.key, it.span.addresses(), access).0;
        let there = |it: RemoteAddress, len, access| {
            self.reach(other, it.key, it.address as usize..it.address as usize + len, access)
        };
        match request.operation {
            Some(Operation::Read(local, remote)) => {
                let mut to = here(local, ffi::ACCESS_LOCAL_WRITE);
                let (from, is_relaxed) = there(remote, to.size(), ffi::ACCESS_REMOTE_READ);
                (!is_relaxed).then(|| self.flush(target));
                to.bytes_mut().copy_from_slice(from.bytes());
                *self.moved.entry(name).or_default() += to.size();
                self.reads += 1;
            }
            Some(Operation::Write(local, remote)) => {
                let from = here(local, 0);
                let (to, is_relaxed) = there(remote, from.size(), ffi::ACCESS_REMOTE_WRITE);
                self.adapters[target].unwritten.push((to, from.bytes().to_vec()));
                (!is_relaxed).then(|| self.flush(target));
                *self.moved.entry(name).or_default() += to.size();
            }
            send => {
                let bytes = match send {
                    Some(Operation::Send(local)) => here(local, 0).bytes().to_vec(),
                    _ => request.inline.clone(),
                };
                let buffer = self.adapters[target].receives.pop_front();
                self.not_ready += usize::from(buffer.is_none());
                let (id, Local { span, key }) = buffer?;
                let (mut to, _) = self.reach(other, key, span.addresses(), ffi::ACCESS_LOCAL_WRITE);
                to.bytes_mut()[..bytes.len()].copy_from_slice(&bytes);
                self.flush(target);
                self.complete(other, id, 0, bytes.len());
            }
        }
        let pair = &mut self.pairs[own];
        let Request { id, is_signalled, .. } = pair.requests.pop_front()?;
        pair.unsignalled = if is_signalled { 0 } else { pair.unsignalled + 1 };
        is_signalled.then(|| self.complete(own, id, 0, 0));
        Some(())
    }

    fn flush(&mut self, adapter: usize) {
        for (mut to, bytes) in self.adapters[adapter].unwritten.drain(..) {
            to.bytes_mut().copy_from_slice(&bytes);
        }
    }

    fn complete(&mut self, pair: usize, id: u64, status: u32, len: usize) {
        let (mut it, queues) =
            (Completion::default(), &mut self.adapters[self.pairs[pair].adapter]);
        (it.wr_id, it.status, it.byte_len, it.qp_num) = (id, status, len as u32, pair as u32);
        queues.completions.push_back(it);
        assert!(queues.completions.len() <= queues.room.0, "the completion queue overflows");
    }
}

struct Machine(Fabric, Vec<GidEntry>, Option<u64>);

impl Host for Machine {
    fn addresses(&self, _: &Config) -> Result<Vec<GidEntry>, Absence> {
        Ok(self.1.clone())
    }

    fn has(&self, _: &GidEntry) -> bool {
        true
    }

    fn memlock(&self) -> Option<u64> {
        self.2
    }

    fn open(&self, name: &str, completions: usize, receives: usize) -> Result<Device, String> {
        let (adapters, name) = (&mut self.0.state().adapters, name.to_owned());
        adapters.push(Queues {
            name: name.clone(),
            room: (completions, receives),
            ..Queues::default()
        });
        Ok(Arc::new(Card(self.0.clone(), adapters.len() - 1, name)))
    }
}

struct Card(Fabric, usize, String);

impl Adapter for Card {
    fn name(&self) -> &str {
        &self.2
    }

    fn room(&self) -> (usize, usize) {
        self.0.state().adapters[self.1].room
    }

    fn is_down(&self, _: u8) -> bool {
        false
    }

    fn queue_pair(self: Arc<Self>, _: &GidEntry) -> Result<QueuePair, String> {
        let (pairs, (other, is_halted, requests, unsignalled)) =
            (&mut self.0.state().pairs, Default::default());
        let number = pairs.len();
        pairs.push(Pair { adapter: self.1, other, is_halted, requests, unsignalled });
        let info = QueuePairInfo { number: number as u32, mtu: 5, reads: 16, ..Default::default() };
        let queue = Box::new(End(self.0.clone(), number));
        Ok(QueuePair { info, depth: DEPTH, inline: MAX_INLINE, queue })
    }

    fn register(
        self: Arc<Self>,
        range: Range<usize>,
        _: Option<(BorrowedFd, usize)>,
        access: u32,
    ) -> io::Result<MemoryRegion> {
        let (mut state, is_users) = (self.0.state(), !range.len().is_multiple_of(FRAME));
        state.last_key += 1;
        state.registrations += usize::from(is_users);
        let key = state.last_key;
        state.regions.insert(key, Region { adapter: self.1, range, access, is_users });
        Ok(MemoryRegion { lkey: key, rkey: key, _owner: Box::new(Key(self.0.clone(), key)) })
    }

    fn post_receives(&self, buffers: &mut dyn Iterator<Item = (u64, Local)>) -> io::Result<()> {
        let queues = &mut self.0.state().adapters[self.1];
        queues.receives.extend(buffers);
        assert!(queues.receives.len() <= queues.room.1, "the receive queue overflows");
        Ok(())
    }

    fn poll(&self, into: &mut [Completion; BATCH]) -> Option<usize> {
        let completions = &mut self.0.state().adapters[self.1].completions;
        let count = completions.len().min(BATCH);
        into.iter_mut().zip(completions.drain(..count)).for_each(|(place, it)| *place = it);
        Some(count)
    }

    fn arm(&self) -> [RawFd; 2] {
        [-1; 2]
    }

    fn clear_notices(&self) {}

    fn next_event(&self) -> Option<AsyncEvent> {
        None
    }
}

struct Key(Fabric, u32);

impl Drop for Key {
    fn drop(&mut self) {
        self.0.state().regions.remove(&self.1);
    }
}

struct End(Fabric, usize);

impl SendQueue for End {
    fn connect(
        &self,
        _: (&GidEntry, &GidEntry),
        [_, theirs]: [QueuePairInfo; 2],
        _: &Config,
    ) -> Result<(), String> {
        self.0.state().pairs[self.1].other = Some(theirs.number as usize);
        Ok(())
    }

    fn post(&self, id: u64, operation: Operation, is_signalled: bool) -> io::Result<()> {
        let (operation, inline) = match operation {
            Operation::SendInline(bytes) => (None, bytes),
            Operation::Send(local) => (Some(Operation::Send(local)), &[][..]),
            Operation::Read(local, remote) => (Some(Operation::Read(local, remote)), &[][..]),
            Operation::Write(local, remote) => (Some(Operation::Write(local, remote)), &[][..]),
        };
        let pair = &mut self.0.state().pairs[self.1];
        assert!(pair.other.is_some() && pair.requests.len() + pair.unsignalled < DEPTH);
        pair.requests.push_back(Request { id, operation, inline: inline.to_vec(), is_signalled });
        Ok(())
    }

    fn halt(&self) {
        let pair = &mut self.0.state().pairs[self.1];
        (pair.is_halted, pair.requests) = (true, VecDeque::new());
    }

    fn is_subject_of(&self, _: &AsyncEvent) -> bool {
        false
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.halt();
    }
}
