//! Asynchronous events, the end of a connection, and what the user is told.

#![forbid(unsafe_code)]

use std::time::Instant;

use candor_base::sys::complain;

use super::Verbs;
use super::connection::Connection;
use super::connection_manager::Experience;
use super::explain::{self, Event, Fault};
use crate::Peer;
use crate::fabric::{Driver, is_first_to_speak};

/// How many of a device's changes are remembered, to explain a failure with.
const CHANGES_KEPT: usize = 4;

impl Verbs {
    pub(super) fn read_events(&mut self) {
        for rail in 0..self.rails.len() {
            while let Some(event) = self.rails[rail].device.next_event() {
                match explain::event(event.event_type) {
                    None => {}
                    Some(Event::Device(why)) => self.fail_rail(rail, why),
                    Some(Event::Connection(why)) => {
                        self.blame(&why, |it| it.pair.queue.is_subject_of(&event));
                    }
                    Some(Event::Port { is_down, change }) => {
                        let [a, b, c, d, ..] = event.element;
                        self.note_change(
                            rail,
                            i32::from_ne_bytes([a, b, c, d]) as u8,
                            is_down,
                            change,
                        );
                    }
                }
            }
        }
    }

    fn note_change(&mut self, rail: usize, port: u8, is_down: bool, change: &'static str) {
        self.addresses.clear();
        self.experience = Experience::default();
        let peers = &self.common.peers;
        let connections = peers.links().flat_map(|link| &link.lanes);
        let mut in_use: Vec<_> =
            connections.filter(|it| it.rail == rail).map(|it| &it.route.here).collect();
        in_use.dedup();
        let (host, rail) = (peers.own_host(), &mut self.rails[rail]);
        let news = format!("{} port {port} on {host} {change}", rail.device.name());
        if is_down && is_first_to_speak(peers.me.job, "port") {
            complain(&format!(
                "warning: {news}; connections through it fail unless it returns soon"
            ));
        } else if let Some(gone) = in_use.into_iter().find(|address| !self.host.has(address))
            && is_first_to_speak(peers.me.job, "gid")
        {
            complain(&format!(
                "warning: connections may fail, because on {host}, {}",
                explain::gid_gone(gone)
            ));
        } else if self.config.verbose {
            complain(&news);
        }
        rail.changes.retain(|(old_port, _, old)| (*old_port, *old) != (port, change));
        rail.changes.insert(0, (port, Instant::now(), change));
        rail.changes.truncate(CHANGES_KEPT);
    }

    #[cold]
    pub(super) fn fail_rail(&mut self, rail: usize, why: Fault) {
        self.blame(&why, |it| it.rail == rail);
        self.rails[rail].fault = Some(why);
    }

    /// Marks connections as failed. An event says more than the completions that it flushes.
    fn blame(&mut self, why: &Fault, is_hit: impl Fn(&Connection) -> bool) {
        for peer in self.common.peers.all() {
            self.with(peer, |link, _| {
                link.lanes
                    .iter_mut()
                    .filter(|it| is_hit(it))
                    .for_each(|it| it.fault = Some(why.clone()))
            });
        }
    }

    /// Deals with a link in which a connection has a fault.
    #[cold]
    pub(super) fn fail(&mut self, peer: Peer) {
        self.read_events();
        let peers = &self.common.peers;
        let mut lanes = peers[peer].link.iter().flat_map(|link| &link.lanes);
        let Some((connection, fault)) = lanes.find_map(|it| Some((it, it.fault.as_ref()?))) else {
            return;
        };
        let (here, rail) = (&connection.route.here, &self.rails[connection.rail]);
        let (host, is_down) = (peers.own_host(), rail.device.is_down(here.port));
        let cause = match is_down {
            true => Some(explain::port_down(&here.device, here.port)),
            false => (!self.host.has(here)).then(|| explain::gid_gone(here)),
        };
        let mut why = match cause {
            Some(cause) => format!("{}, because on {host}, {cause}", fault.what),
            None => fault.to_string(),
        };
        for (_, time, change) in rail.changes.iter().filter(|(port, ..)| *port == here.port) {
            why += &format!(". The port on {host} {change}, {} s ago", time.elapsed().as_secs());
        }
        if !connection.is_proven {
            self.fail_in_setup(peer, why);
        } else {
            let (ends, route) = (peers.ends(peer), &connection.route);
            let why = format!("{ends} lost their RDMA connection {route}: {why}");
            self.break_off(peer, fault.kind.because(why));
        }
    }

    /// Keeps only so many of the peer's connections.
    pub(super) fn halt_lanes(&mut self, peer: Peer, kept: usize) {
        let Some(link) = self.common.peers.link(peer) else { return };
        for connection in link.lanes.drain(kept.min(link.lanes.len())..) {
            let (was_used, rail) = (connection.is_proven, &mut self.rails[connection.rail]);
            let pair = connection.halt(rail);
            // Destroying it would take along any shared buffers whose completions are still due.
            if was_used {
                self.spent.push_back((pair, Instant::now()));
            }
        }
        if link.lanes.is_empty() {
            self.common.peers[peer].link = None;
        }
    }
}
