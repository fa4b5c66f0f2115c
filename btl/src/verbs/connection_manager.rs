//! How two processes find a route that works.
//!
//! The follower offers its addresses. The leader tries the best pairs one by one: both make a
//! queue pair, and the leader proves it. Its first frame then tells the follower that the
//! connection is open. If no pair works, it says so over TCP, which carries the data from then on.
//!
//! Further [lanes](super::link) are tried in the same way, while the first is in use. They carry no
//! frames, so the follower hears out of band which have passed.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use candor_base::sys::complain;

use super::connection::Connection;
use super::link::{MOST_LANES, Widening};
use super::message::{Greeting, SetupMessage};
use super::pairing::{self, Pair};
use super::ports::{self, GidEntry};
use super::rail::Rail;
use super::{Verbs, explain, on_demand};
use crate::Peer;
use crate::fabric::frame::Tag;
use crate::fabric::{Driver, State, is_first_to_speak, pci};

/// A second adapter has buffers of its own and pins all memory once more, which a lower limit is
/// better kept for the first.
const MEMLOCK_FOR_STRIPES: u64 = 1 << 30;
/// A process that RDMA has never worked for stops trying after this many hosts.
const HOPELESS_AFTER: usize = 2;

/// What the leader knows. The follower needs none of it.
#[derive(Default)]
pub struct Setup {
    /// The follower's addresses.
    theirs: Vec<GidEntry>,
    untried: VecDeque<Pair>,
    /// What each failure was, with the routes that ended in it.
    failures: Vec<(String, Vec<Pair>)>,
    /// Of the proof that is under way.
    deadline: Option<Instant>,
}

/// What earlier setups have taught, so that a fault's time limit is not waited out again.
#[derive(Default)]
pub struct Experience {
    failures: Vec<(Pair, String)>,
    unreached_hosts: Vec<String>,
    has_succeeded: bool,
    /// Ports of one name have reached each other where ports of different names have not.
    has_separate_rails: bool,
}

impl Experience {
    fn failure_of(&self, route: &Pair) -> Option<String> {
        let ends = |it: &Pair| [&it.here, &it.there].map(|end| (end.gid, end.index, end.partition));
        self.failures.iter().find(|(old, _)| ends(old) == ends(route)).map(|(_, why)| why.clone())
    }
}

impl Verbs {
    fn setup(&mut self, peer: Peer) -> &mut Setup {
        self.setups.entry(peer).or_default()
    }

    /// Says whether this end is the follower, which speaks first.
    #[cold]
    pub(super) fn offer_addresses(&mut self, peer: Peer) -> bool {
        self.setup(peer);
        let follows = !self.common.peers.leads(peer);
        if follows {
            let offer = self.addresses().map(|addresses| SetupMessage::Offer { addresses });
            self.tell(peer, &offer.unwrap_or_else(|why| SetupMessage::Refuse { why }));
        }
        follows
    }

    /// The table is read again after a change, which only an open device announces.
    fn addresses(&mut self) -> Result<Vec<GidEntry>, String> {
        if self.addresses.is_empty() || !self.addresses.iter().all(|it| self.host.has(it)) {
            self.addresses = self.host.addresses(&self.config).map_err(|it| it.why)?;
        }
        // The program may have chosen its GPU since the last connection.
        if let Some(gpu) = (self.config.hooks.gpu)() {
            for address in &mut self.addresses {
                address.distance = pci::distance(&ports::on_bus(&address.device), Some(&gpu));
            }
        }
        Ok(self.addresses.clone())
    }

    pub(super) fn answer(&mut self, peer: Peer, message: SetupMessage, now: Instant) {
        let peers = &self.common.peers;
        match message {
            _ if !matches!(peers[peer].state, State::Connecting | State::Open) => {}
            SetupMessage::Offer { addresses: theirs } => self.consider(peer, theirs),
            SetupMessage::Try { lane, route, greeting: theirs } => {
                self.accept_lanes(peer, lane);
                let ready = self.prepare(peer, lane.into(), route).and_then(|own| {
                    self.connect(peer, &theirs)?;
                    Ok(SetupMessage::Ready { greeting: own })
                });
                self.tell(peer, &ready.unwrap_or_else(|why| SetupMessage::Refuse { why }));
            }
            SetupMessage::Ready { greeting: theirs } => match self.connect(peer, &theirs) {
                Ok(()) => self.prove(peer, now),
                Err(why) => self.fail_attempt(peer, why),
            },
            SetupMessage::Refuse { why } => {
                let why = format!("on {}, {why}", peers[peer].host);
                // That the peer wants no further lane says nothing of the route.
                if peers.is_open(peer) {
                    self.drop_attempt(peer);
                }
                self.fail_attempt(peer, why);
            }
            SetupMessage::Widen => self.widen(peer),
            SetupMessage::Widened { lanes } => {
                if !peers.leads(peer) {
                    self.accept_lanes(peer, lanes);
                    self.tell(peer, &message);
                }
                // Only now would the peer give a window's keys for all lanes.
                self.with(peer, |link, _| (lanes > 1).then(|| link.renew_keys()));
            }
        }
    }

    /// The follower keeps so many lanes, which the leader has proved. That news may overtake the
    /// leader's first frame.
    fn accept_lanes(&mut self, peer: Peer, count: u8) {
        self.halt_lanes(peer, count.into());
        let Some(link) = self.common.peers.link(peer) else { return };
        link.widening = Widening::Begun;
        link.lanes.iter_mut().for_each(|it| it.is_proven = true);
        if !self.common.peers.is_open(peer) {
            self.open(peer);
        }
    }

    /// This end or the other has had a transfer that is worth striping.
    #[cold]
    pub(super) fn widen(&mut self, peer: Peer) {
        let Some(link) = self.common.peers.link(peer) else { return };
        link.widening = Widening::Begun;
        let routes = std::mem::take(&mut link.spare_routes);
        if !self.common.peers.leads(peer) {
            self.tell(peer, &SetupMessage::Widen);
        } else if !routes.is_empty() {
            self.setup(peer).untried = routes.into();
            self.try_next(peer);
        }
    }

    fn proven_lanes(&mut self, peer: Peer) -> usize {
        self.common
            .peers
            .link(peer)
            .map_or(0, |link| link.lanes.iter().filter(|it| it.is_proven).count())
    }

    /// The connection that is being tried.
    fn attempt(&mut self, peer: Peer) -> Option<&mut Connection> {
        self.common.peers.link(peer)?.lanes.last_mut().filter(|it| !it.is_proven)
    }

    fn consider(&mut self, peer: Peer, theirs: Vec<GidEntry>) {
        let own = match self.addresses() {
            Ok(own) => own,
            Err(why) => return self.fail_attempt(peer, why),
        };
        let experience = &self.experience;
        if !experience.has_succeeded && experience.unreached_hosts.len() >= HOPELESS_AFTER {
            return self.fail_attempt(peer, "RDMA has reached no other host either".into());
        }
        let routes =
            pairing::rank(&own, &theirs, self.common.peers.me.rank, experience.has_separate_rails);
        if routes.is_empty() {
            let list = |all: &[GidEntry]| all.iter().map(|it| it.to_string()).collect::<Vec<_>>();
            let why = format!(
                "they have no GIDs of one kind, address family, InfiniBand subnet and partition: \
                 here {}; there {}. {}",
                list(&own).join(", "),
                list(&theirs).join(", "),
                "Give the ports addresses that match, and force no btl_verbs_gid_index"
            );
            return self.fail_attempt(peer, why);
        }
        *self.setup(peer) = Setup { theirs, untried: routes.into(), ..Setup::default() };
        self.try_next(peer);
    }

    fn try_next(&mut self, peer: Peer) {
        let lane = self.proven_lanes(peer) as u8;
        while let Some(route) = self.setup(peer).untried.pop_front() {
            let prepared = match self.experience.failure_of(&route) {
                Some(why) => Err(why),
                None => self.prepare(peer, lane.into(), route.clone()),
            };
            match prepared {
                Ok(own) => {
                    let route = Pair { here: route.there, there: route.here };
                    return self.tell(peer, &SetupMessage::Try { lane, route, greeting: own });
                }
                Err(why) => self.setup(peer).note(why, Some(route)),
            }
        }
        let report = self.setups.remove(&peer).unwrap_or_default().report();
        if lane > 0 {
            return self.end_widening(peer, lane, &report);
        }
        let (host, unreached) =
            (&self.common.peers[peer].host, &mut self.experience.unreached_hosts);
        if !unreached.contains(host) && !self.config.is_demanded {
            unreached.push(host.clone());
        }
        self.give_up(peer, &report);
    }

    /// A port that fails is no fault, since it may well be on another fabric.
    fn end_widening(&mut self, peer: Peer, lanes: u8, report: &str) {
        self.tell(peer, &SetupMessage::Widened { lanes });
        let peers = &self.common.peers;
        for lane in
            peers[peer].link.iter().filter(|_| self.config.verbose).flat_map(|it| &it.lanes[1..])
        {
            complain(&format!("{} also stripe {}", peers.ends(peer), lane.route));
        }
        if self.config.verbose && !report.is_empty() {
            complain(&format!(
                "{} stripe over fewer ports than they have. {report}",
                peers.ends(peer)
            ));
        }
    }

    fn may_stripe(&self) -> bool {
        self.config.most_ports > 1 && self.host.memlock().is_none_or(|it| it >= MEMLOCK_FOR_STRIPES)
    }

    /// Makes this end's queue pair for the lane after those that it has.
    fn prepare(&mut self, peer: Peer, lane: usize, route: Pair) -> Result<Greeting, String> {
        if lane != self.proven_lanes(peer) || lane >= MOST_LANES {
            return Err("an earlier connection has failed".into());
        } else if lane > 0 && !self.may_stripe() {
            return Err("btl_verbs_ports or the memlock limit allows only one port".into());
        }
        let name = &route.here.device;
        let known = self.rails.iter().position(|rail| rail.device.name() == name);
        let index = known.unwrap_or(self.rails.len());
        if known.is_none() {
            self.rails.push(self.open_rail(&route.here)?);
        }
        let rail = &mut self.rails[index];
        rail.address.clone_from(&route.here);
        rail.fault.as_ref().map_or(Ok(()), |fault| Err(fault.to_string()))?;
        let pair = Arc::clone(&rail.device).queue_pair(&route.here)?;
        let (info, window, (_, probe)) = (pair.info, rail.window(), rail.probe());
        let lanes = &mut self.common.peers[peer].link.get_or_insert_default().lanes;
        lanes.reserve_exact(1);
        lanes.push(Connection::new(peer, index, pair, route));
        Ok(Greeting { info, sender: peer.0, window, probe })
    }

    fn open_rail(&self, here: &GidEntry) -> Result<Rail, String> {
        let mut rail = Rail::open(&*self.host, here)?;
        let peers = &self.common.peers;
        let register = || on_demand::register(&rail.device, here, &self.config);
        match self.config.on_demand_paging.then(register) {
            Some(Ok(everything)) => rail.on_demand = Some(Arc::new(everything)),
            Some(Err(why)) if is_first_to_speak(peers.me.job, "paging") => complain(&format!(
                "warning: {} on {} does without on-demand paging, because {why}; leave \
                 btl_verbs_on_demand_paging out",
                here.device,
                peers.own_host()
            )),
            _ => {}
        }
        Ok(rail)
    }

    fn connect(&mut self, peer: Peer, theirs: &Greeting) -> Result<(), String> {
        let last = self.common.peers.link(peer).and_then(|link| link.lanes.last_mut());
        let connection = last.filter(|it| !it.is_proven).ok_or("the peer answered out of turn")?;
        let Pair { here, there } = &connection.route;
        connection.pair.connect((here, there), theirs.info, &self.config)?;
        connection.greet(theirs);
        Ok(())
    }

    fn prove(&mut self, peer: Peer, now: Instant) {
        self.with(peer, |link, shared| {
            link.lanes.last_mut().map(|it| it.start_proof(&shared.rails[it.rail]))
        });
        self.setup(peer).deadline = now.checked_add(self.patience());
    }

    /// Long enough for two lost packets. With nothing to fall back on, all retries are awaited.
    fn patience(&self) -> Duration {
        let timeout = self.config.timeout;
        let patience =
            if self.config.is_demanded { timeout.saturating_mul(2) } else { timeout / 3 };
        patience.max(Duration::from_secs(1))
    }

    /// Ends the proofs that were overdue at a time since which all completions have been taken.
    pub(super) fn expire_proofs(&mut self, time: Instant) {
        let is_overdue = |setup: &Setup| setup.deadline.is_some_and(|due| due < time);
        let overdue = self.setups.iter().filter(|(_, setup)| is_overdue(setup));
        for peer in overdue.map(|(&peer, _)| peer).collect::<Vec<_>>() {
            let seconds = self.patience().as_secs_f64();
            let why = format!("no answer came in {seconds:.1} s; {}", explain::CHECK_FABRIC);
            self.fail_attempt(peer, why);
        }
    }

    /// A connection has failed before it was proven. The follower waits to hear what comes next.
    pub(super) fn fail_in_setup(&mut self, peer: Peer, why: String) {
        // Until its proof has begun, the leader has an answer to wait for.
        if self.setups.get(&peer).is_some_and(|it| it.deadline.is_some()) {
            self.fail_attempt(peer, why);
        } else {
            self.drop_attempt(peer);
        }
    }

    fn drop_attempt(&mut self, peer: Peer) {
        let proven = self.proven_lanes(peer);
        self.halt_lanes(peer, proven);
    }

    fn fail_attempt(&mut self, peer: Peer, why: String) {
        let route = self.attempt(peer).map(|it| it.route.clone());
        self.drop_attempt(peer);
        self.experience.failures.extend(route.clone().map(|route| (route, why.clone())));
        self.setup(peer).note(why, route);
        self.try_next(peer);
    }

    /// A proof has succeeded, or the follower has had the first frame.
    #[cold]
    pub(super) fn pass_proof(&mut self, peer: Peer) {
        if self.common.peers.is_open(peer) {
            self.setup(peer).deadline = None;
            self.try_next(peer);
        } else {
            self.open(peer);
        }
    }

    fn open(&mut self, peer: Peer) {
        let setup = self.setups.remove(&peer).unwrap_or_default();
        let most_ports = if self.may_stripe() { self.config.most_ports } else { 1 };
        let peers = &mut self.common.peers;
        let (leads, ends) = (peers.leads(peer), peers.ends(peer));
        (peers[peer].state, self.experience.has_succeeded) = (State::Open, true);
        peers.attend_to(peer);
        let Some(link) = peers.link(peer) else { return };
        let first = &mut link.lanes[0];
        self.rails[first.rail].note_connection();
        if !leads {
            return;
        }
        first.owe(Tag::Credit, [0; 4]);
        link.spare_routes =
            pairing::beside(&first.route, &self.addresses, &setup.theirs, most_ports);
        let outcome = format!("{ends} use RDMA {}", first.route);
        let mut failed = setup.failures.iter().flat_map(|(_, routes)| routes).peekable();
        let has_failures = failed.peek().is_some();
        if has_failures && first.route.is_on_one_rail() {
            self.experience.has_separate_rails |= failed.all(|it| !it.is_on_one_rail());
        }
        if has_failures {
            self.warn(&format!("{outcome}, since better routes failed. {}", setup.report()));
        } else if self.config.verbose {
            complain(&outcome);
        }
    }
}

impl Setup {
    fn note(&mut self, why: String, route: Option<Pair>) {
        self.deadline = None;
        match self.failures.iter_mut().find(|(known, _)| *known == why) {
            Some((_, routes)) => routes.extend(route),
            None => self.failures.push((why, route.into_iter().collect())),
        }
    }

    fn report(&self) -> String {
        let sentence = |(why, routes): &(String, Vec<Pair>)| {
            let routes: Vec<_> = routes.iter().map(Pair::to_string).collect();
            match routes.is_empty() {
                true => format!("The cause: {why}"),
                false => format!("Tried {}: {why}", routes.join(", and ")),
            }
        };
        self.failures.iter().map(sentence).collect::<Vec<_>>().join(". ")
    }
}
