//! Several processes in one thread, over loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc::channel;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::frame::{Decoder, Stop};
use super::*;
use crate::FIRST_PIECE;
use crate::{Body, Packet, Sent, Sink, Transport};

const SECRET: Secret = [7; 32];
const LIMIT: Duration = Duration::from_secs(30);

type Message = (u8, Vec<u8>);

/// Records what it is given, and checks the contract.
#[derive(Default)]
struct Record {
    whole: HashMap<Peer, Vec<Message>>,
    partial: HashMap<Peer, (Message, usize)>,
    offers_landing: bool,
    losses: Vec<String>,
}

impl Record {
    fn from(&self, rank: u32) -> &[Message] {
        self.whole.get(&Peer(rank)).map_or(&[], Vec::as_slice)
    }
}

impl Sink for Record {
    fn begin(&mut self, from: Peer, kind: u8, size: usize, piece: &[u8]) {
        assert!(piece.len() >= size.min(FIRST_PIECE));
        assert!(self.partial.insert(from, ((kind, vec![0; size]), 0)).is_none());
        self.more(from, piece);
    }

    fn more(&mut self, from: Peer, piece: &[u8]) {
        let ((_, bytes), filled) = self.partial.get_mut(&from).unwrap();
        bytes[*filled..][..piece.len()].copy_from_slice(piece);
        self.landed(from, piece.len());
    }

    fn landing(&mut self, from: Peer) -> Option<&mut [u8]> {
        let ((_, bytes), filled) = self.partial.get_mut(&from).unwrap();
        let end = bytes.len().min(*filled + 100_000);
        self.offers_landing.then(|| &mut bytes[*filled..end])
    }

    fn landed(&mut self, from: Peer, count: usize) {
        let ((_, bytes), filled) = self.partial.get_mut(&from).unwrap();
        *filled += count;
        if *filled == bytes.len() {
            self.whole.entry(from).or_default().push(self.partial.remove(&from).unwrap().0);
        }
    }

    fn lost(&mut self, _peer: Peer, Loss { kind, sentence: why }: Loss) {
        self.losses.push(format!("{kind:?}: {why}"));
    }
}

/// A body that must be packed.
struct Scattered<'a>(&'a [u8]);

impl Body for Scattered<'_> {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn as_slice(&self) -> Option<&[u8]> {
        None
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        Body::read(self.0, offset, into);
    }
}

struct Node {
    tcp: Tcp,
    record: Record,
    queue: Vec<(Peer, Message)>,
    cursor: usize,
}

impl Node {
    fn new(rank: u32) -> Self {
        let config = Config { loopback_only: true, ..Config::default() };
        let tcp = Tcp::open(id(rank), SECRET, config).unwrap();
        Self { tcp, record: Record::default(), queue: Vec::new(), cursor: 0 }
    }

    fn meet(&mut self, rank: u32, card: &[u8]) {
        self.tcp.introduce(Peer(rank), id(rank), &format!("host{rank}"), card, &SECRET);
    }

    fn post(&mut self, to: u32, message: Message) {
        self.queue.push((Peer(to), message));
    }

    fn step(&mut self) {
        while let Some((to, (kind, bytes))) = self.queue.first() {
            let (kind, (header, body)) = (*kind, bytes.split_at(bytes.len().min(24)));
            let sent = match kind % 2 {
                0 => self.tcp.send(*to, &Packet { kind, header, body: &body }, self.cursor),
                _ => self.tcp.send(
                    *to,
                    &Packet { kind, header, body: &Scattered(body) },
                    self.cursor,
                ),
            };
            if let Sent::Until(cursor) = sent {
                self.cursor = cursor;
                break;
            }
            self.cursor = 0;
            self.queue.remove(0);
        }
        self.tcp.disarm();
        self.tcp.poll(&mut self.record);
    }

    /// Gives up one of the sockets to a peer, if it is there, as after a reset that only this end sees.
    fn reset(&mut self, peer: u32, index: usize) {
        let Some(flow) = self.tcp.stream(Peer(peer)).and_then(|it| it.flow(index)) else { return };
        flow.fail(flow::Break::Failed(io::ErrorKind::ConnectionReset.into()));
        self.tcp.check_on(Peer(peer));
    }

    fn visit(&self) -> TcpStream {
        let stream =
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.tcp.listener.address().port)).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    }
}

fn id(rank: u32) -> ProcessId {
    ProcessId { job: 1, rank }
}

fn world<const N: usize>() -> [Node; N] {
    let mut nodes = std::array::from_fn(|rank| Node::new(rank as u32));
    let cards: Vec<_> = nodes.iter().map(|node: &Node| node.tcp.address()).collect();
    for node in &mut nodes {
        cards.iter().zip(0..).for_each(|(card, rank)| node.meet(rank, card));
    }
    nodes
}

fn run(nodes: &mut [Node], mut done: impl FnMut(&[Node]) -> bool) {
    let start = Instant::now();
    while !done(nodes) {
        assert!(start.elapsed() < LIMIT, "{:?}", nodes[0].record.losses);
        nodes.iter_mut().for_each(Node::step);
        std::thread::yield_now();
    }
}

fn message(kind: u8, size: usize) -> Message {
    let pattern: Vec<u8> = (0..251).map(|byte| byte ^ kind).collect();
    (kind, pattern.repeat(size / 251 + 1)[..size].to_vec())
}

/// Sends a message from rank 0 to rank 1.
fn exchange(nodes: &mut [Node]) {
    nodes[0].post(1, message(0, 100));
    run(nodes, |nodes| nodes[1].record.from(0) == [message(0, 100)]);
}

fn first_loss(nodes: &mut [Node]) -> String {
    run(nodes, |nodes| !nodes[0].record.losses.is_empty());
    nodes[0].record.losses[0].clone()
}

fn is_dropped(mut stream: &TcpStream) -> bool {
    match stream.read(&mut [0; 256]) {
        Ok(count) => count == 0,
        Err(error) => error.kind() != io::ErrorKind::WouldBlock,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Everyone sends to everyone at once, so that calls cross in many orders.
    #[test]
    fn packets_arrive_whole_and_in_order(
        sizes in vec(prop_oneof![4 => 0..200_usize, 2 => 0..40_000_usize, 1 => 0..700_000_usize], 1..8),
        schedule in vec(0..4_usize, 0..40),
        offers_landing: bool,
    ) {
        let mut nodes = world::<4>();
        let messages: Vec<_> = sizes.iter().zip(0..).map(|(&size, kind)| message(kind, size)).collect();
        let others = |rank| (0..4).filter(move |&other| other != rank);
        for (node, rank) in nodes.iter_mut().zip(0..) {
            node.record.offers_landing = offers_landing;
            for other in others(rank) {
                node.tcp.want(Peer(other));
                messages.iter().for_each(|message| node.post(other, message.clone()));
            }
        }
        schedule.into_iter().for_each(|rank| nodes[rank].step());
        let count = |node: &Node| node.record.whole.values().map(Vec::len).sum::<usize>();
        run(&mut nodes, |nodes| nodes.iter().all(|node| count(node) == 3 * messages.len()));
        for (node, rank) in nodes.iter().zip(0..) {
            prop_assert!(others(rank).all(|other| node.record.from(other) == messages));
            prop_assert!(node.record.losses.is_empty() && node.tcp.open.len() == 3);
        }
    }

    /// Sockets are reset at any stage of their use, also while they are being replaced.
    #[test]
    fn resets_lose_nothing_and_double_nothing(
        sizes in vec(prop_oneof![3 => 0..200_usize, 1 => 0..40_000_usize, 2 => 0..700_000_usize], 1..12),
        schedule in vec((0..2_usize, 0..3 * frame::MOST_FLOWS), 0..150),
        (is_wide, offers_landing) in any::<(bool, bool)>(),
    ) {
        let mut nodes = world::<2>();
        exchange(&mut nodes);
        let messages: Vec<_> = sizes.iter().zip(0..).map(|(&size, kind)| message(kind, size)).collect();
        for (node, other) in nodes.iter_mut().zip([1, 0]) {
            (node.record, node.tcp.has_warned) = (Record { offers_landing, ..Record::default() }, true);
            if is_wide {
                node.tcp.widen(Peer(other));
            }
        }
        let mut posted = 0;
        for (turn, (rank, flow)) in schedule.into_iter().enumerate() {
            nodes[rank].reset(1 - rank as u32, flow);
            for (node, other) in nodes.iter_mut().zip([1, 0]) {
                messages.get(turn / 8).filter(|_| turn % 8 == 0).inspect(|&it| node.post(other, it.clone()));
            }
            nodes[flow % 2].step();
            posted = messages.len().min(turn / 8 + 1);
        }
        for (node, other) in nodes.iter_mut().zip([1, 0]) {
            messages[posted..].iter().for_each(|it| node.post(other, it.clone()));
        }
        let has_all = |node: &Node, from| node.record.from(from).len() >= messages.len() && !node.tcp.is_working();
        run(&mut nodes, |nodes| has_all(&nodes[0], 1) && has_all(&nodes[1], 0));
        for (node, other) in nodes.iter().zip([1, 0]) {
            prop_assert!(node.record.from(other) == messages && node.record.losses.is_empty());
            prop_assert_eq!(node.tcp.further_flows(), if is_wide { frame::MOST_FLOWS - 1 } else { 0 });
        }
    }

    #[test]
    fn frames_survive_any_cuts(sizes in vec(0..300_usize, 0..10), cut in 1..100_usize, junk: u8) {
        let messages: Vec<_> = sizes.iter().map(|&size| message(size as u8, size)).collect();
        let mut wire = Vec::new();
        for (kind, bytes) in &messages {
            wire.extend(frame::prefix(*kind, bytes.len(), 1).iter().chain(bytes));
        }
        wire.extend([junk, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f]);
        let (mut decoder, mut record, mut pending) = (Decoder::default(), Record::default(), vec![]);
        let stop = wire.chunks(cut).try_for_each(|chunk| {
            pending.extend(chunk);
            pending = decoder.deliver(Peer(0), &pending, &mut record)?.to_vec();
            assert!(pending.len() <= frame::MAX_LEFT_OVER);
            Ok(())
        });
        prop_assert_eq!(stop, Err(Stop::Oversized((1 << 55) - 1)));
        prop_assert_eq!(record.from(0), messages);
    }

    #[test]
    fn garbled_callers_are_dropped(noise in vec(any::<u8>(), 80..200), valid in 0..=handshake::HELLO) {
        let mut nodes = world::<2>();
        let hello = handshake::Hello::new(Caller { id: id(0), flow: 0, generation: 0 }, id(1)).unwrap();
        let mut stray = nodes[1].visit();
        stray.write_all(&[&hello.0[..valid], &noise].concat()).unwrap();
        run(&mut nodes, |_| is_dropped(&stray));
        exchange(&mut nodes);
        prop_assert!(nodes[1].record.losses.is_empty());
    }
}

#[test]
fn silent_callers_are_limited_in_number_and_time() {
    let mut nodes = world::<2>();
    let mut strays = Vec::new();
    for _ in 0..listener::SPARE_VISITORS + 10 {
        strays.push(nodes[1].visit());
        nodes[1].step();
    }
    assert!(strays[..8].iter().all(is_dropped));
    assert!(!nodes[1].tcp.is_working());
    exchange(&mut nodes);
    run(&mut nodes, |_| strays.iter().all(is_dropped));
}

#[test]
fn a_peer_that_computes_is_waited_for_even_with_a_full_backlog() {
    let mut nodes = world::<2>();
    nodes[0].tcp.config.connect_timeout = Duration::from_millis(100);
    nodes[1].tcp.listener.shrink_backlog();
    let _ahead_in_the_queue = nodes[1].visit();
    nodes[0].tcp.want(Peer(1));
    let start = Instant::now();
    run(&mut nodes[..1], |_| start.elapsed() > Duration::from_millis(400));
    assert!(nodes[0].tcp.is_working(), "{:?}", nodes[0].record.losses);
    exchange(&mut nodes);
}

#[test]
fn a_peer_that_computes_while_its_buffer_is_full_is_not_silent() {
    let mut nodes = world::<2>();
    nodes[0].tcp.config.silence_limit = Some(Duration::from_millis(100));
    exchange(&mut nodes);
    nodes[0].post(1, message(0, 32 << 20));
    let start = Instant::now();
    run(&mut nodes[..1], |_| start.elapsed() > Duration::from_secs(2));
    assert!(!nodes[0].queue.is_empty() && nodes[0].record.losses.is_empty());
}

#[test]
fn a_caller_that_was_dropped_while_it_computed_calls_again() {
    let mut nodes = world::<2>();
    nodes[0].tcp.want(Peer(1));
    run(&mut nodes[1..], |listener| listener[0].tcp.is_working());
    run(&mut nodes[1..], |listener| !listener[0].tcp.is_working());
    exchange(&mut nodes);
}

#[test]
fn decoys_are_passed_over() {
    let mut nodes = world::<2>();
    let mut card = nodes[1].tcp.listener.address().clone();
    // Nothing listens at the first address, and what listens at the second never answers.
    let _silent = TcpListener::bind(("127.0.0.3", card.port)).unwrap();
    card.addresses.splice(..0, ["127.0.0.2", "127.0.0.3"].map(|a| a.parse::<IpAddr>().unwrap()));
    nodes[0].meet(1, &card.encode());
    exchange(&mut nodes);
    assert_eq!(nodes[0].tcp.describe(Peer(1)), "connected to 127.0.0.1");
}

#[test]
fn ipv6_works_where_the_host_has_it() {
    let mut nodes = world::<2>();
    let tcp = &mut nodes[1].tcp;
    if let Err(error) =
        tcp.listener.listen(vec!["::1".parse().unwrap()], 1, PortRange::default(), &tcp.events)
    {
        return eprintln!("skipped: no IPv6 on loopback: {error}");
    }
    let card = tcp.address();
    nodes[0].meet(1, &card);
    exchange(&mut nodes);
    assert_eq!(nodes[0].tcp.describe(Peer(1)), "connected to ::1");
}

#[test]
fn a_caller_waits_until_it_has_been_introduced() {
    let mut nodes = [Node::new(0), Node::new(1)];
    let card = nodes[1].tcp.address();
    nodes[0].meet(1, &card);
    nodes[0].tcp.want(Peer(1));
    run(&mut nodes, |nodes| nodes[1].tcp.early.len() == 1);
    nodes[1].meet(0, &[]);
    exchange(&mut nodes);
}

#[test]
fn failures_to_connect_name_both_hosts_the_address_and_the_cause() {
    let fails = |spoil: fn(&mut [Node; 3]), cause: &str| {
        let mut nodes = world::<3>();
        spoil(&mut nodes);
        nodes[0].post(1, message(0, 1));
        let why = first_loss(&mut nodes);
        for fact in
            ["LinkFailed", "rank 0 on host0", "rank 1 on host1", "127.0.0.1:", "if_include", cause]
        {
            assert!(why.contains(fact), "{why}");
        }
        assert!(nodes[1..].iter().all(|node| node.tcp.open.is_empty()));
    };
    fails(|[_, b, _]| _ = b.tcp.close(), "connection refused");
    fails(|[a, _, c]| a.meet(1, &c.tcp.address()), "another MPI process");
    fails(
        |[a, b, _]| a.tcp.introduce(Peer(1), id(1), "host1", &b.tcp.address(), &[0; 32]),
        "secret",
    );
}

#[test]
fn a_peer_that_vanishes_is_lost() {
    let mut nodes = world::<2>();
    exchange(&mut nodes);
    nodes[1] = Node::new(1);
    let why = first_loss(&mut nodes);
    assert!(
        why.starts_with("PeerDied")
            && why.contains("rank 1 on host1")
            && why.contains("without calling MPI_Finalize"),
        "{why}"
    );
}

#[test]
fn closing_loses_no_data_and_is_no_loss_until_someone_sends() {
    let mut nodes = world::<2>();
    exchange(&mut nodes);
    let [mut stayer, mut leaver] = nodes;
    let expected = message(2, 8 << 20);
    leaver.post(0, expected.clone());
    let ((is_sent, was_sent), (is_answered, was_answered)) = (channel(), channel());
    let leaving = std::thread::spawn(move || {
        run(std::slice::from_mut(&mut leaver), |leaver| leaver[0].queue.is_empty());
        is_sent.send(()).unwrap();
        was_answered.recv().unwrap();
        leaver.tcp.close();
    });
    let nodes = std::slice::from_mut(&mut stayer);
    run(nodes, |_| was_sent.try_recv().is_ok());
    // Input that is never read would turn a plain close into a reset.
    nodes[0].post(1, message(0, 10));
    nodes[0].step();
    is_answered.send(()).unwrap();
    run(nodes, |nodes| matches!(nodes[0].tcp.connections[1], Connection::Departed));
    leaving.join().unwrap();
    assert!(nodes[0].record.from(1) == [expected] && nodes[0].record.losses.is_empty());
    nodes[0].post(1, message(0, 1));
    assert!(first_loss(nodes).starts_with("PeerFinalized: rank 0 on host0 cannot send to rank 1"));
}

#[test]
fn a_call_after_reopening_waits_until_the_peer_has_reopened_too() {
    let mut nodes = world::<2>();
    let reopen = |node: &mut Node| {
        node.tcp.close();
        node.tcp.reopen().unwrap();
    };
    reopen(&mut nodes[0]);
    nodes[0].tcp.want(Peer(1));
    let start = Instant::now();
    run(&mut nodes, |_| start.elapsed() > Duration::from_millis(50));
    assert!(nodes[0].tcp.is_working() && nodes[1].tcp.open.is_empty());
    reopen(&mut nodes[1]);
    exchange(&mut nodes);
}

#[test]
fn take_next_and_poll_share_one_order() {
    let mut nodes = world::<2>();
    exchange(&mut nodes);
    let [a, b] = &mut nodes;
    assert_eq!(a.tcp.take_next(Peer(1), &mut |_, _| true), None);
    (1..=3).for_each(|kind| b.post(0, message(kind, 30)));
    b.step();
    let mut take = |kind, accept| {
        let start = Instant::now();
        let mut check = |seen, bytes: &[u8]| (seen, bytes.to_vec()) == message(kind, 30) && accept;
        loop {
            assert!(start.elapsed() < LIMIT);
            if let Some(taken) = a.tcp.take_next(Peer(1), &mut check) {
                break taken;
            }
        }
    };
    assert!(take(1, true) && !take(2, false));
    run(&mut nodes, |nodes| nodes[0].record.from(1) == [message(2, 30), message(3, 30)]);
}

#[test]
fn a_burst_is_held_back_only_under_watch_and_only_until_the_next_poll() {
    let mut nodes = world::<2>();
    exchange(&mut nodes);
    let (watcher, packet) = (
        Arc::new(Postponed::watched_here()),
        Packet { kind: 1, header: &[], body: &&[7_u8][..] as _ },
    );
    let mut held_after = |count, watcher| {
        let tcp = &mut nodes[1].tcp;
        tcp.set_watcher(watcher);
        (0..count).for_each(|_| assert_eq!(tcp.send(Peer(0), &packet, 0), Sent::Whole));
        tcp.stream(Peer(0)).unwrap().first().unwritten()
    };
    assert_eq!((held_after(100, None), held_after(3, Some(watcher.clone()))), (0, 0));
    // A thread that is interrupted ends its burst.
    let bursts = 1 + (0..1000).position(|_| held_after(10, Some(watcher.clone())) > 0).unwrap();
    assert!(watcher.nap(&mut 0, Duration::ZERO));
    run(&mut nodes, |nodes| nodes[0].record.from(1).len() == 103 + 10 * bursts);
    assert!(!watcher.nap(&mut 0, Duration::ZERO));
}
