//! A peer's way from its first packet to its end, which is the same on every fabric.
//!
//! The pair's TCP connection carries the set-up, reports the peer's death, and takes over if the fabric
//! does not work. A [`Driver`] adds what is its own, and so becomes a [`Transport`].

#![forbid(unsafe_code)]

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_base::codec::Wire;
use candor_base::sys::complain;
use candor_base::{trace, wire};

use super::{Fabric, Peers, RegistrationCache, State, Transfer, is_first_to_speak};
use crate::LossKind::{BadPacket, LinkFailed, PeerFinalized};
use crate::{
    Body, Capabilities, Command, Direction, Loss, News, Packet, Peer, Postponed, ProcessId,
    Registration, Remote, RemoteAccess, Rma, Sent, Sink, Sleep, Span, Started, Transport,
};

/// A driver tidies this often, and one poll in so many looks whether that is due.
const TIDYING_INTERVAL: Duration = Duration::from_millis(20);
const POLLS_PER_CLOCK: u32 = 16;
/// No completion queue holds more.
const MOST_BATCHES: usize = 256;

wire! {
    #[derive(Debug)]
    enum Note {
        /// The sender has a first packet, and it is the other end that speaks first.
        Ask,
        /// A [`Driver::Message`].
        Own { bytes: Vec<u8> },
        /// The fabric does not work, so data goes over TCP.
        GiveUp,
        /// The sender has given this peer up for lost, and tells the user so in these words.
        Broken { why: String },
    }
}

/// What every driver holds beside its own state.
pub(crate) struct Common<D: Driver> {
    /// First, so that links end before the registrations that they use.
    pub peers: Peers<D::Link>,
    pub cache: RegistrationCache<D::Region>,
    polls_to_clock: u32,
    /// `None` means at once.
    tidying_due: Option<Instant>,
}

impl<D: Driver> Common<D> {
    pub fn new(peers: Peers<D::Link>, cache: RegistrationCache<D::Region>) -> Self {
        Self { peers, cache, polls_to_clock: 0, tidying_due: None }
    }
}

/// Set-up reads no clock, but is told the time, so that a test can drive it.
pub(crate) trait Driver: Send + Sized {
    /// As users know it.
    const NAME: &str;
    type Link;
    type Region;
    /// What the two ends tell each other out of band.
    type Message: Wire + Debug;

    fn common(&self) -> &Common<Self>;

    fn common_mut(&mut self) -> &mut Common<Self>;

    /// One of the two has a first packet for the other. Says whether this end speaks first.
    fn begin_setup(&mut self, peer: Peer) -> bool;

    fn advance_setup(&mut self, peer: Peer, message: Self::Message, now: Instant);

    fn has_setups(&self) -> bool;

    /// Acts on the time limits of set-ups. All completions up to that time have been taken.
    fn pass_time(&mut self, now: Instant);

    /// Acts on one batch, and says whether there were any.
    fn take_completions(&mut self, sink: &mut dyn Sink) -> bool;

    /// Posts what the peer's link has had no room for, and deals with its fault.
    fn serve(&mut self, peer: Peer);

    /// Does what takes a system call, and is not urgent.
    fn tidy(&mut self, now: Instant, is_quiet: bool);

    /// What a link is good at, if it is open or not.
    fn abilities(&self, is_open: bool) -> Capabilities;

    // These five are called only for an open link.

    fn send_frames(&mut self, to: Peer, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent;

    /// Registers a whole message for the peer to read, unless copying it is cheaper.
    fn expose(&mut self, peer: Peer, message: Span) -> Option<Registration>;

    fn start_transfer(&mut self, peer: Peer, transfer: Transfer, token: u64) -> Started;

    /// Says whether the peer has everything. It is called until it does.
    fn say_goodbye(&mut self, peer: Peer, is_first_call: bool) -> bool;

    /// As [`Transport::window`].
    fn window_of(&mut self, peer: Peer, serial: u64) -> Option<Remote>;

    fn forget_window_of(link: &mut Self::Link, serial: u64);

    /// Whether work that no packet shows is under way.
    fn is_busy(link: &Self::Link) -> bool;

    /// Whether the layer above waits for something that only the peer can finish.
    fn is_mid_transfer(link: &Self::Link) -> bool;

    /// Ends the peer's link and its set-up. On return no adapter touches memory for it.
    fn halt(&mut self, peer: Peer, loss: Option<&Loss>);

    /// As [`Transport::arm`].
    fn before_sleep(&mut self, sleep: &mut Sleep);

    fn after_sleep(&mut self);

    /// As in [`Fabric`], for a driver that holds bursts back.
    fn watch_bursts(&mut self, _watcher: Option<Arc<Postponed>>) {}

    fn release_burst(&mut self) {}

    fn tell(&mut self, peer: Peer, message: &Self::Message) {
        trace!(Btl, "{} set-up, to peer {}: {message:?}", Self::NAME, peer.0);
        self.common_mut().note(peer, &Note::Own { bytes: message.encode() });
    }

    /// Warns of the first route on this host that has failed, or of all if asked to say much.
    fn warn(&self, text: &str) {
        let peers = &self.common().peers;
        if peers.verbose || is_first_to_speak(peers.me.job, "route") {
            complain(&format!("warning: {text}"));
        }
    }

    fn unreadable() -> String {
        format!("a peer sent something through {} that this version cannot read", Self::NAME)
    }

    /// The leader has found no way to the peer. `report` is whole sentences, without the last stop.
    fn give_up(&mut self, peer: Peer, report: &str) {
        let (peers, name) = (&self.common().peers, Self::NAME);
        let ends = peers.ends(peer);
        if peers.is_demanded {
            let remedy =
                format!("The `btl` setting rules out `tcp`; add it to go on without {name}");
            let why = format!("{ends} cannot use {name}. {report}. {remedy}");
            return self.break_off(peer, LinkFailed.because(why));
        }
        self.warn(&format!("{ends} cannot use {name}, and use TCP, which is slower. {report}"));
        self.common_mut().note(peer, &Note::GiveUp);
        use_tcp(self, peer);
    }

    /// The peer has finished, and all that it has sent is here.
    #[cold]
    fn see_off(&mut self, peer: Peer) {
        let peers = &self.common().peers;
        if peers[peer].link.as_deref().is_some_and(Self::is_mid_transfer) {
            let ends = peers.ends(peer);
            let why = format!("{ends} were still exchanging data when the latter finalized");
            self.lose(peer, PeerFinalized.because(why));
        } else if peers[peer].state != State::Ended {
            self.leave(peer, State::Departed);
        }
    }

    /// Gives a peer up and tells it so, since it may have nothing under way that would fail.
    fn break_off(&mut self, peer: Peer, why: Loss) {
        self.common_mut().note(peer, &Note::Broken { why: why.sentence.clone() });
        self.lose(peer, why);
    }

    fn lose(&mut self, peer: Peer, why: Loss) {
        self.halt(peer, Some(&why));
        self.common_mut().peers[peer].state = State::Ended;
        self.common_mut().peers.losses.push((peer, why));
    }

    /// Has no more to do with the peer through this fabric.
    fn leave(&mut self, peer: Peer, state: State) {
        self.halt(peer, None);
        self.common_mut().peers[peer].state = state;
    }
}

impl<D: Driver> Common<D> {
    fn note(&mut self, peer: Peer, note: &Note) {
        self.peers.commands.push_back((peer, Command::Tell(note.encode())));
    }
}

fn use_tcp(driver: &mut impl Driver, peer: Peer) {
    driver.common_mut().peers.commands.push_back((peer, Command::FallBack));
    driver.leave(peer, State::Ended);
}

/// There is a packet for a peer whose link is not open.
#[cold]
fn want<D: Driver>(driver: &mut D, to: Peer) {
    let peers = &mut driver.common_mut().peers;
    let loss = match peers[to].state {
        State::Unused => {
            peers[to].state = State::Connecting;
            if !driver.begin_setup(to) {
                driver.common_mut().note(to, &Note::Ask);
            }
            return;
        }
        State::Unequipped => {
            let remedy = "the latter does without it; add `tcp` to the `btl` setting";
            LinkFailed.because(format!("{} cannot use {}, since {remedy}", peers.ends(to), D::NAME))
        }
        State::Departed => {
            let [sender, receiver] = peers.names(to);
            Loss::of_finalized_receiver(&sender, &receiver)
        }
        State::Connecting | State::Open | State::Ended => return,
    };
    driver.lose(to, loss);
}

fn take_news<D: Driver>(driver: &mut D, sink: &mut dyn Sink, now: Instant) -> bool {
    // What the peers sent through the fabric before that news, or before a time limit, comes first.
    let batches = (0..MOST_BATCHES).take_while(|_| driver.take_completions(sink)).count();
    let news = std::mem::take(&mut driver.common_mut().peers.news);
    let happened = batches > 0 || !news.is_empty();
    for (peer, news) in news {
        match news {
            News::Message(bytes) if take_note(driver, peer, &bytes, now).is_some() => {}
            News::Message(_) => driver.lose(peer, BadPacket.because(D::unreadable())),
            News::Departed => driver.see_off(peer),
            News::Lost(loss) => driver.lose(peer, loss),
        }
    }
    driver.pass_time(now);
    happened
}

/// `None` means that it makes no sense.
fn take_note<D: Driver>(driver: &mut D, peer: Peer, bytes: &[u8], now: Instant) -> Option<()> {
    let (note, peers) = (Note::decode(bytes)?, &mut driver.common_mut().peers);
    let (state, is_demanded) = (peers[peer].state, peers.is_demanded);
    if state == State::Unused && matches!(note, Note::Ask | Note::Own { .. }) {
        peers[peer].state = State::Connecting;
        driver.begin_setup(peer);
    }
    match note {
        Note::Ask => {}
        Note::Own { bytes } => driver.advance_setup(peer, D::Message::decode(&bytes)?, now),
        Note::GiveUp if !matches!(state, State::Unused | State::Connecting) => {}
        Note::GiveUp if is_demanded => driver.give_up(peer, "The latter has given up on it"),
        Note::GiveUp => use_tcp(driver, peer),
        Note::Broken { why } => driver.lose(peer, LinkFailed.because(why)),
    }
    Some(())
}

impl<D: Driver> Fabric for D {
    fn introduce(&mut self, peer: Peer, id: ProcessId, host: &str, is_equipped: bool) {
        self.common_mut().peers.introduce(peer, id, host, is_equipped);
    }

    fn is_demanded(&self) -> bool {
        self.common().peers.is_demanded
    }

    fn set_watcher(&mut self, watcher: Option<Arc<Postponed>>) {
        self.release_burst();
        self.watch_bursts(watcher);
    }

    fn end_burst(&mut self) {
        self.release_burst();
    }
}

impl<D: Driver> Transport for D {
    fn send(&mut self, to: Peer, packet: &Packet<dyn Body + '_>, cursor: usize) -> Sent {
        if self.common().peers.is_open(to) {
            return self.send_frames(to, packet, cursor);
        }
        want(self, to);
        Sent::Until(cursor)
    }

    fn poll(&mut self, sink: &mut dyn Sink) -> bool {
        self.release_burst();
        let mut happened = self.take_completions(sink);
        if !self.common().peers.news.is_empty() || self.has_setups() {
            happened |= take_news(self, sink, Instant::now());
        }
        let common = self.common_mut();
        common.polls_to_clock = common.polls_to_clock.checked_sub(1).unwrap_or(POLLS_PER_CLOCK);
        if common.polls_to_clock == POLLS_PER_CLOCK
            && let now = Instant::now()
            && common.tidying_due <= Some(now)
        {
            common.tidying_due = Some(now + TIDYING_INTERVAL);
            common.cache.forget_unmapped();
            self.tidy(now, !happened);
        }
        // Those that are still needy join the end of the list.
        let count = self.common().peers.needy.len();
        for index in 0..count {
            let peers = &mut self.common_mut().peers;
            let peer = peers.needy[index];
            peers[peer].is_needy = false;
            self.serve(peer);
        }
        let peers = &mut self.common_mut().peers;
        if count + peers.losses.len() > 0 {
            happened |= !peers.losses.is_empty();
            peers.needy.drain(..count);
            peers.losses.drain(..).for_each(|(peer, loss)| sink.lost(peer, loss));
        }
        happened
    }

    fn capabilities(&self, peer: Peer) -> Capabilities {
        self.abilities(self.common().peers.is_open(peer))
    }

    fn register(&mut self, peer: Peer, memory: Span) -> Option<Registration> {
        has_rma(self, peer).then(|| self.expose(peer, memory))?
    }

    fn get(&mut self, peer: Peer, into: Span, from: Remote, token: u64) -> Started {
        transfer(self, peer, (Direction::Get, into, from), token)
    }

    fn put(&mut self, peer: Peer, from: Span, to: Remote, token: u64) -> Started {
        transfer(self, peer, (Direction::Put, from, to), token)
    }

    fn cache(&mut self, serial: u64, memory: Span, access: RemoteAccess) -> bool {
        self.common_mut().cache.add(serial, memory, access);
        true
    }

    fn uncache(&mut self, serial: u64) {
        self.common_mut().cache.remove(serial);
    }

    fn window(&mut self, peer: Peer, serial: u64) -> Option<Remote> {
        has_rma(self, peer).then(|| self.window_of(peer, serial))?
    }

    fn forget_window(&mut self, peer: Peer, serial: u64) {
        let link = self.common_mut().peers.link(peer);
        link.into_iter().for_each(|link| D::forget_window_of(link, serial));
    }

    fn next_command(&mut self) -> Option<(Peer, Command)> {
        self.common_mut().peers.commands.pop_front()
    }

    fn hear(&mut self, from: Peer, news: News) {
        self.common_mut().peers.news.push((from, news));
    }

    fn is_working(&self) -> bool {
        self.has_setups() || self.common().peers.links().any(D::is_busy)
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        self.disarm();
        self.before_sleep(sleep);
    }

    /// The next poll tidies, since what has ended the sleep may be an adapter's event.
    fn disarm(&mut self) {
        let common = self.common_mut();
        (common.polls_to_clock, common.tidying_due) = (0, None);
        self.after_sleep();
    }

    fn disconnect(&mut self, peer: Peer, why: &Loss) {
        self.break_off(peer, why.clone());
    }

    /// A link may still open between two calls.
    fn close(&mut self) -> bool {
        self.release_burst();
        let mut is_over = true;
        for peer in self.common().peers.all() {
            let them = &mut self.common_mut().peers[peer];
            if them.state == State::Open {
                let is_first_call = !std::mem::replace(&mut them.has_goodbye, true);
                is_over &= self.say_goodbye(peer, is_first_call);
            }
        }
        is_over
    }
}

fn has_rma(driver: &impl Driver, peer: Peer) -> bool {
    driver.capabilities(peer).rma == Rma::Adapter
}

fn transfer(driver: &mut impl Driver, peer: Peer, what: Transfer, token: u64) -> Started {
    if has_rma(driver, peer) { driver.start_transfer(peer, what, token) } else { Started::Refused }
}
