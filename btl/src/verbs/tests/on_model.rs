//! Set-up, credits, registering, gets and puts. The tests carry what is out of band, and give the time.

use std::time::{Duration, Instant};

use super::model::Fabric;
use crate::fabric::frame::tests::Record;
use crate::fabric::{Driver, Fabric as _, Pages, State};
use crate::verbs::pairing::tests::address;
use crate::verbs::{Config, FRAME, Verbs};
use crate::{
    Command, LossKind, News, Packet, Peer, ProcessId, Remote, RemoteAccess, Sent, Span, Started,
    Transport,
};

const MIB: usize = 1 << 20;

/// Each rank has a host, with one port of each name.
struct Job {
    ranks: Vec<Verbs>,
    records: Vec<Record>,
    /// The ranks that have turned to TCP.
    fallen_back: Vec<usize>,
    fabric: Fabric,
    pages: Vec<Pages>,
}

impl Job {
    fn new(size: u32, ports: &[&str], memlock: Option<u64>, config: &Config) -> Self {
        let (fabric, id) = (Fabric::default(), |rank| ProcessId { job: 2, rank });
        let open = |rank| {
            let port = |(index, name)| address(name, index, &format!("10.{index}.0.{}", rank + 1));
            let host = fabric.host((0..).zip(ports.iter().copied()).map(port).collect(), memlock);
            let mut verbs = Verbs::on(host, id(rank), config.clone()).unwrap();
            (0..size).for_each(|it| verbs.introduce(Peer(it), id(it), &format!("host{it}"), true));
            verbs
        };
        let (ranks, records) = (0..size).map(|rank| (open(rank), Record::default())).unzip();
        Self { ranks, records, fallen_back: Vec::new(), fabric, pages: Vec::new() }
    }

    fn pair(ports: &[&str], memlock: Option<u64>) -> Self {
        let mut job = Self::new(2, ports, memlock, &Config::default());
        job.deliver(0, 1, b"hello");
        job
    }

    fn poll(&mut self, rank: usize) {
        self.ranks[rank].poll(&mut self.records[rank]);
        while let Some((to, command)) = self.ranks[rank].next_command() {
            match command {
                Command::Tell(it) => {
                    self.ranks[to.index()].hear(Peer(rank as u32), News::Message(it))
                }
                Command::FallBack => self.fallen_back.push(rank),
            }
        }
    }

    fn step(&mut self) {
        (0..self.ranks.len()).for_each(|rank| self.poll(rank));
        self.fabric.run();
    }

    fn settle(&mut self) {
        (0..100).for_each(|_| self.step());
    }

    /// Lets the time limits pass of so many proofs, one after another.
    fn wait_out(&mut self, proofs: usize) {
        for _ in 0..proofs {
            self.settle();
            let later = Instant::now() + Duration::from_secs(3600);
            self.ranks.iter_mut().for_each(|rank| rank.pass_time(later));
        }
        self.settle();
    }

    fn send(&mut self, from: usize, to: u32, body: &[u8], cursor: usize) -> Sent {
        self.ranks[from].send(Peer(to), &Packet { kind: 7, header: &[], body: &body }, cursor)
    }

    fn deliver(&mut self, from: usize, to: u32, body: &[u8]) {
        let (mut cursor, mut steps) = (0, 0..1000);
        while let Sent::Until(reached) = self.send(from, to, body, cursor) {
            assert!(steps.next().is_some(), "the packet does not leave");
            cursor = reached;
            self.step();
        }
        self.settle();
        assert!(self.records[to as usize].packets.drain(..).eq([(7, body.to_vec())]));
    }

    /// It is filled from the seed, and stays registered with a rank if one is given.
    fn memory(&mut self, len: usize, seed: u8, keeper: Option<usize>) -> Span {
        self.pages.push(Pages::new(len).unwrap());
        let (serial, mut span) = (self.pages.len() as u64, self.pages.last().unwrap().span);
        span.bytes_mut()
            .chunks_mut(4093)
            .zip(0_usize..)
            .for_each(|(run, it)| run.fill(seed.wrapping_add(it as u8)));
        keeper.inspect(|&it| _ = self.ranks[it].cache(serial, span, RemoteAccess::ReadWrite));
        span
    }

    /// The other rank of a pair gets a message. Gives false if its sender would copy it instead.
    fn get(&mut self, sender: usize, from: Span, into: Span) -> bool {
        let (receiver, peer) = (1 - sender, |rank| Peer(rank as u32));
        let Some(source) = self.ranks[sender].register(peer(receiver), from) else { return false };
        assert_eq!(
            self.ranks[receiver].get(peer(sender), into, source.remote, 5),
            Started::Pending
        );
        self.settle();
        assert!(self.records[receiver].tokens.drain(..).eq([5]) && into.bytes() == from.bytes());
        true
    }

    /// Rank 1's latest memory, as rank 0 names it.
    fn window(&mut self) -> Remote {
        let serial = self.pages.len() as u64;
        assert_eq!(self.ranks[0].window(Peer(1), serial), None);
        self.settle();
        self.ranks[0].window(Peer(1), serial).unwrap()
    }

    /// The MiB that each port has moved since the last call.
    fn moved(&self) -> Vec<usize> {
        let moved = std::mem::take(&mut self.fabric.state().moved);
        moved.into_values().map(|bytes| bytes / MIB).filter(|&it| it > 0).collect()
    }

    fn pinned(&self) -> usize {
        self.fabric.state().pinned()
    }

    fn losses(&self) -> Vec<&str> {
        self.records.iter().flat_map(|it| &it.losses).map(|it| it.sentence.as_str()).collect()
    }
}

#[test]
fn either_end_or_both_may_begin_and_packets_of_any_size_follow() {
    for beginners in [&[0][..], &[1], &[0, 1]] {
        let mut job = Job::new(2, &["a"], None, &Config::default());
        beginners
            .iter()
            .for_each(|&it| assert_eq!(job.send(it, 1 - it as u32, b"", 0), Sent::Until(0)));
        assert!(job.ranks[beginners[0]].is_working());
        job.settle();
        assert!(job.ranks.iter().all(|it| !it.is_working()));
        for (turn, size) in [0, 180, 181, FRAME - 8, FRAME - 7, 100 * FRAME].into_iter().enumerate()
        {
            let body = Vec::from_iter((0..size).map(|it| (it % 251) as u8));
            job.deliver(turn % 2, 1 - turn as u32 % 2, &body);
        }
    }
}

#[test]
fn a_silent_route_gives_way_to_the_next_and_is_not_tried_again() {
    let mut job = Job::new(2, &["a", "b"], None, &Config::default());
    job.fabric.state().cut.push("a");
    _ = job.send(1, 0, b"", 0);
    job.settle();
    assert_eq!(job.ranks[0].common.peers[Peer(1)].state, State::Connecting);
    job.wait_out(1);
    job.deliver(1, 0, b"over b");
    let [from, into] = [0, 1].map(|rank| job.memory(2 * MIB, rank as u8, Some(rank)));
    assert!(job.get(0, from, into) && !job.ranks[0].is_working() && job.fallen_back.is_empty());
}

#[test]
fn without_a_route_both_ends_turn_to_tcp_or_say_why_not() {
    for is_demanded in [false, true] {
        let mut job = Job::new(2, &["a"], None, &Config { is_demanded, ..Config::default() });
        job.fabric.state().cut.push("a");
        _ = job.send(0, 1, b"", 0);
        job.wait_out(1);
        assert!(job.ranks.iter().all(|it| !it.is_working()));
        assert_eq!(
            [job.fallen_back.len(), job.losses().len()],
            if is_demanded { [0, 2] } else { [2, 0] }
        );
        for fact in ["rank 1 on host1 cannot use RDMA", "from a port 1", "no answer came"] {
            assert!(job.losses().iter().all(|it| it.contains(fact)), "{:?}", job.losses());
        }
    }
}

#[test]
fn credits_keep_many_senders_within_the_buffers_of_a_receiver_that_is_away() {
    const SENDERS: usize = 12;
    let mut job = Job::new(SENDERS as u32 + 1, &["a"], None, &Config::default());
    (1..=SENDERS).for_each(|sender| job.deliver(sender, 0, b"hello"));
    let mut sent = 0;
    for round in 1..=3 {
        for sender in (1..=SENDERS).flat_map(|sender| [sender; 100]) {
            sent += usize::from(job.send(sender, 0, &[1; 500], 0) == Sent::Whole);
            job.fabric.run();
            job.poll(sender);
        }
        assert!((32 * SENDERS * round..=64 * SENDERS * round).contains(&sent), "{sent}");
        job.settle();
        assert_eq!((job.records[0].packets.len(), job.fabric.state().not_ready), (sent, 0));
    }
}

#[test]
fn memory_is_registered_as_rarely_as_the_manual_says() {
    let mut job = Job::pair(&["a"], None);
    // Whether the memory is kept, its size, whether it is read, and the registrations at both ends.
    for (is_kept, size, is_read, registrations) in [
        (true, 64 << 10, false, 0),
        (true, 3 * MIB, true, 2),
        (false, MIB - 1, false, 0),
        (false, 3 * MIB, true, 1 + 3),
    ] {
        let before = job.fabric.state().registrations;
        let [from, into] = [0, 1].map(|it| job.memory(size, it as u8, is_kept.then_some(it)));
        (0..if is_kept { 3 } else { 1 }).for_each(|_| assert_eq!(job.get(0, from, into), is_read));
        assert_eq!(job.fabric.state().registrations - before, registrations, "{size} bytes");
        (0..10).for_each(|serial| job.ranks.iter_mut().for_each(|it| it.uncache(serial)));
        assert_eq!(job.pinned(), 0);
    }
}

#[test]
fn waiting_sends_pin_at_most_a_quarter_of_the_limit() {
    let mut job = Job::pair(&["a"], Some(8 * MIB as u64));
    let [first, second] = [0, 1].map(|seed| job.memory(3 * MIB / 2, seed, None));
    let waiting = job.ranks[0].register(Peer(1), first).unwrap();
    assert!(job.ranks[0].register(Peer(1), second).is_none());
    drop(waiting);
    let into = job.memory(3 * MIB / 2, 2, None);
    assert!(job.ranks[0].register(Peer(1), into).is_some());
}

#[test]
fn a_long_get_goes_in_pieces_and_lets_a_short_one_pass() {
    let mut job = Job::pair(&["a"], None);
    let [from, into, short] =
        [(24, 0), (24, 1), (1, 1)].map(|(len, rank)| job.memory(len * MIB, rank as u8, Some(rank)));
    let source = job.ranks[0].register(Peer(1), from).unwrap();
    for (memory, token) in [(into, 2), (short, 1)] {
        assert_eq!(job.ranks[1].get(Peer(0), memory, source.remote, token), Started::Pending);
    }
    assert_eq!(job.fabric.state().bytes_asked_for(), 4 * MIB);
    job.settle();
    assert!(job.records[1].tokens == [1, 2] && into.bytes() == from.bytes());
}

#[test]
fn a_put_is_in_the_targets_memory_when_it_is_complete() {
    let mut job = Job::pair(&["a"], None);
    let (data, window) = (job.memory(MIB + 800, 1, None), job.memory(MIB + 800, 2, Some(1)));
    let (start, reads) = (job.window(), { job.fabric.state().reads });
    let parts = Vec::from_iter(
        (0..100).map(|it| 8 * it..8 * it + 8).chain(std::iter::once(800..MIB + 800)),
    );
    for (token, part) in (0..).zip(&parts) {
        let started =
            job.ranks[0].put(Peer(1), data.part(part.clone()), start.plus(part.start), token);
        assert_eq!(started, Started::Pending);
    }
    for _ in 0..100 {
        job.step();
        for part in job.records[0].tokens.iter().map(|&it| &parts[it as usize]).rev().take(40) {
            assert!(window.bytes()[part.clone()] == data.bytes()[part.clone()]);
        }
    }
    assert_eq!(job.records[0].tokens.len(), parts.len());
    assert!(job.fabric.state().reads - reads < 10, "puts share their fences");
}

#[test]
fn long_transfers_of_memory_that_stays_registered_are_striped() {
    for sender in [0, 1] {
        let mut job =
            Job::new(2, &["a", "b", "c"], None, &Config { most_ports: 3, ..Config::default() });
        job.deliver(0, 1, b"hello");
        let (early, serial) = (job.memory(6 * MIB, 9, Some(1)), job.pages.len() as u64);
        job.window();
        for (round, moved) in [&[6][..], &[2, 2, 2]].into_iter().enumerate() {
            let [from, into] = [sender, 1 - sender]
                .map(|it| job.memory(6 * MIB + 12288, (2 * round + it) as u8, Some(it)));
            assert!(job.get(sender, from, into));
            assert_eq!(job.moved(), moved);
        }
        let (from, into) = (job.memory(6 * MIB, 5, None), job.memory(6 * MIB, 6, Some(1)));
        assert!(job.get(0, from, into));
        assert_eq!(job.moved(), [6]);

        // A window from before the further ports has had its keys renewed.
        let (data, start) = (job.memory(6 * MIB, 7, Some(0)), job.ranks[0].window(Peer(1), serial));
        assert_eq!(job.ranks[0].put(Peer(1), data, start.unwrap(), 8), Started::Pending);
        job.settle();
        assert!(job.records[0].tokens == [8] && early.bytes() == data.bytes());
        assert_eq!(job.moved(), [2, 2, 2]);
    }
}

#[test]
fn stripes_do_without_a_silent_port_and_under_a_low_limit() {
    for (cut, memlock, moved) in [("b", None, &[2, 2][..]), ("", Some(512 << 20), &[4])] {
        let mut job =
            Job::new(2, &["a", "b", "c"], memlock, &Config { most_ports: 4, ..Config::default() });
        job.fabric.state().cut.push(cut);
        job.deliver(0, 1, b"hello");
        let [from, into] = [0, 1].map(|rank| job.memory(4 * MIB, rank as u8, Some(rank)));
        assert!(job.get(0, from, into));
        job.deliver(1, 0, b"meanwhile");
        job.wait_out(1);
        job.moved();
        let again = job.memory(4 * MIB, 3, Some(1));
        assert!(job.get(0, from, again));
        assert_eq!(job.moved(), moved);
        assert!(job.losses().is_empty() && job.ranks.iter().all(|it| !it.is_working()));
    }
}

#[test]
fn a_fault_on_any_port_is_told_to_both_ends_and_unpins_the_transfer() {
    for port in ["a", "b"] {
        let mut job = Job::pair(&["a", "b"], None);
        let [from, into] = [0, 1].map(|rank| job.memory(2 * MIB, rank as u8, Some(rank)));
        assert!(job.get(0, from, into));
        job.fabric.state().cut.push(port);
        let source = job.ranks[0].register(Peer(1), from).unwrap();
        assert_eq!(job.ranks[1].get(Peer(0), into, source.remote, 1), Started::Pending);
        job.settle();
        job.fabric.state().time_out();
        job.settle();
        let (losses, route) =
            (job.losses(), format!("lost their RDMA connection from {port} port"));
        assert!(losses.len() == 2 && losses.iter().all(|it| it.contains(&route)), "{losses:?}");
        drop(source);
        (1..=2).for_each(|serial| job.ranks.iter_mut().for_each(|it| it.uncache(serial)));
        assert!(job.records[1].tokens.is_empty() && job.pinned() == 0);
    }
}

#[test]
fn a_goodbye_follows_the_last_packet_even_on_a_link_that_opens_meanwhile() {
    let mut job = Job::new(3, &["a"], None, &Config::default());
    job.deliver(0, 1, b"hello");
    assert_eq!(job.send(0, 1, b"last", 0), Sent::Whole);
    assert!(!job.ranks[0].close());
    _ = job.send(2, 0, b"", 0);
    for is_over in [false, true] {
        job.settle();
        assert_eq!(job.ranks[0].close(), is_over);
    }
    assert!(job.records[1].packets.len() == 1 && job.losses().is_empty());
    _ = job.send(2, 0, b"too late", 0);
    job.step();
    assert_eq!(job.records[2].losses[0].kind, LossKind::PeerFinalized);
}
