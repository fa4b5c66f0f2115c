//! How two processes begin and end, by what they tell each other over their TCP connection.
//!
//! The one with the lower id leads. Each inserts the other's address, the leader first giving its own.
//! Then the leader sends a frame, the follower answers with one, and the leader's second says that the
//! link is open. If no answer comes, the leader says so over TCP, which carries the data from then on.
//!
//! A provider may move nothing while its process is away from MPI. So the time limit is counted in
//! *ticks*, each of which the follower must have answered.
//!
//! No completion says that a frame has been received. So a process that has finished tells each peer
//! how many it has sent, and keeps the provider going until the peer has them all.

#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use candor_base::sys::complain;
use candor_base::wire;

use super::info::as_guest;
use super::link::Link;
use super::port::Port;
use super::{Ofi, choice};
use crate::LossKind::LinkFailed;
use crate::fabric::{Driver, State};
use crate::{Loss, Peer};

const TICK: Duration = Duration::from_millis(5);
/// A frame has room for its front and a packet's first piece.
const SHORTEST_FRAME: u64 = 256;

wire! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Message {
        /// `sender` is what the other end is to put into its frames.
        Hello { provider: String, address: Vec<u8>, sender: u32, frame: u64 },
        /// The follower cannot go on.
        Refuse { why: String },
        Tick,
        Tock,
        /// The sender has finished, after so many frames.
        Leaving { frames: u32 },
        /// They have all come.
        Farewell,
        /// A receive has failed, so the sender asks how many frames it should have had.
        Count,
        Counted { frames: u32 },
    }
}

/// What the leader knows. The follower needs none of it.
#[derive(Default)]
pub struct Proof {
    ticks: u32,
    /// Unless the last one is unanswered.
    next_tick: Option<Instant>,
}

impl Ofi {
    /// Says whether this end leads.
    #[cold]
    pub(super) fn begin_proof(&mut self, peer: Peer) -> bool {
        self.proofs.insert(peer, Proof::default());
        if !self.common.peers.leads(peer) {
            return false;
        }
        let hello = match self.unreached_hosts.contains(&self.common.peers[peer].host) {
            true => Err("that host was not reached before".into()),
            false => self.hello(peer),
        };
        match hello {
            Ok(hello) => self.tell(peer, &hello),
            Err(why) => self.fail_proof(peer, &why),
        }
        true
    }

    fn hello(&mut self, peer: Peer) -> Result<Message, String> {
        let address = self.open_port()?.endpoint.address()?;
        let (provider, frame) = (self.offers[0].provider.clone(), self.sizes.frame as u64);
        Ok(Message::Hello { provider, address, sender: peer.0, frame })
    }

    fn open_port(&mut self) -> Result<&mut Port, String> {
        if self.port.is_none() && self.failure.is_none() {
            let gpu = (self.config.hooks.gpu)();
            let offer = choice::nearest(&self.offers, self.common.peers.me.rank, gpu.as_deref());
            match as_guest(self.config.hooks, || Port::open(offer, &self.config)) {
                Ok(port) => self.port = Some(port),
                Err(why) => self.failure = Some(why),
            }
        }
        self.failure.clone().map_or_else(|| Ok(self.port.as_mut().expect("it is open")), Err)
    }

    pub(super) fn answer(&mut self, peer: Peer, message: Message, now: Instant) {
        let state = self.common.peers[peer].state;
        match message {
            Message::Leaving { frames }
                if self.with(peer, |link, _| link.last = Some(frames)).is_some() => {}
            Message::Leaving { .. } => self.bid_farewell(peer),
            Message::Farewell => self.leave(peer, State::Ended),
            Message::Count => {
                if let Some(frames) = self.with(peer, |link, _| link.frames()) {
                    self.tell(peer, &Message::Counted { frames });
                }
            }
            Message::Counted { frames } => self
                .counts
                .extend(now.checked_add(self.config.timeout).map(|due| (peer, frames, due))),
            // The leader has had the follower's answer, so a failure comes too late for TCP.
            Message::Refuse { why } if state == State::Open => {
                self.fail(peer, LinkFailed.because(why))
            }
            _ if state != State::Connecting => {}
            Message::Hello { provider, address, sender, frame } => {
                match (
                    self.connect(peer, &provider, &address, (sender, frame)),
                    self.common.peers.leads(peer),
                ) {
                    (Ok(()), true) => {
                        self.with(peer, |link, _| link.owe_greeting());
                        self.await_tick(peer, now);
                    }
                    (Err(why), true) => self.fail_proof(peer, &why),
                    (connected, false) => {
                        let answer = connected.and_then(|()| self.hello(peer));
                        self.tell(peer, &answer.unwrap_or_else(|why| Message::Refuse { why }));
                    }
                }
            }
            Message::Refuse { why } => {
                let why = format!("on {}, {why}", self.common.peers[peer].host);
                self.fail_proof(peer, &why);
            }
            Message::Tick => self.tell(peer, &Message::Tock),
            Message::Tock => self.await_tick(peer, now),
        }
    }

    fn connect(
        &mut self,
        peer: Peer,
        provider: &str,
        address: &[u8],
        (sender, frame): (u32, u64),
    ) -> Result<(), String> {
        let own = &self.offers[0].provider;
        if own != provider || frame < SHORTEST_FRAME {
            return Err(format!(
                "one has the provider {own} and the other {provider}; set btl_ofi_provider"
            ));
        }
        let address = self.open_port()?.endpoint.insert(address)?;
        let frame = self.sizes.frame.min(frame as usize);
        self.common.peers[peer].link = Some(Box::new(Link::new(peer, address, sender, frame)));
        Ok(())
    }

    fn await_tick(&mut self, peer: Peer, now: Instant) {
        self.proofs.entry(peer).and_modify(|proof| proof.next_tick = Some(now + TICK));
    }

    /// Sends the ticks that are due, and ends the proofs that have had too many.
    pub(super) fn tick(&mut self, now: Instant) {
        let mut due = Vec::new();
        for (&peer, proof) in &mut self.proofs {
            if proof.next_tick.take_if(|time| *time <= now).is_some() {
                proof.ticks += 1;
                due.push((peer, TICK * proof.ticks > self.config.timeout));
            }
        }
        for (peer, is_last) in due {
            if !is_last {
                self.tell(peer, &Message::Tick);
                continue;
            }
            self.unreached_hosts.push(self.common.peers[peer].host.clone());
            let name = self.port.as_ref().map_or("", |port| &port.endpoint.name);
            let why = format!(
                "no answer came through {name} in {:.1} s; check that both adapters are up and on one fabric, \
                 and on EFA that the security group allows all traffic from and to itself",
                self.config.timeout.as_secs_f64()
            );
            self.fail_proof(peer, &why);
        }
    }

    /// A frame has come over a link that is not open yet, and had so many before it.
    #[cold]
    pub(super) fn advance_proof(&mut self, peer: Peer, before: u32) {
        let leads = self.common.peers.leads(peer);
        let received = self.with(peer, |link, _| {
            (before == 0 && link.received > 0).then(|| link.owe_greeting());
            link.received
        });
        if received > Some(u32::from(!leads)) {
            self.proofs.remove(&peer);
            self.common.peers[peer].state = State::Open;
            if let Some(port) = self.port.as_ref().filter(|_| leads && self.config.verbose) {
                complain(&format!(
                    "{} use libfabric, with {}",
                    self.common.peers.ends(peer),
                    port.endpoint.name
                ));
            }
        }
    }

    /// Deals with a link that has a fault.
    pub(super) fn fail(&mut self, peer: Peer, Loss { kind, sentence: why }: Loss) {
        match self.common.peers[peer].state {
            State::Connecting if self.common.peers.leads(peer) => self.fail_proof(peer, &why),
            State::Connecting => {
                self.common.peers[peer].link = None;
                self.tell(peer, &Message::Refuse { why });
            }
            _ => {
                let advice =
                    "`mpirun --doctor` tries the fabric, and `--mca btl ^ofi` does without it";
                let why = format!(
                    "{} can no longer reach each other: {why}; {advice}",
                    self.common.peers.ends(peer)
                );
                self.break_off(peer, kind.because(why));
            }
        }
    }

    fn fail_proof(&mut self, peer: Peer, why: &str) {
        self.give_up(peer, &format!("The cause: {why}"));
    }

    /// The peer has finished, and all that it has sent is here.
    #[cold]
    pub(super) fn bid_farewell(&mut self, peer: Peer) {
        self.tell(peer, &Message::Farewell);
        self.see_off(peer);
    }
}
