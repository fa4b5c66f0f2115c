//! An agent's link towards the launcher.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use candor_base::frame::Link;
use candor_base::settings::Value;
use candor_base::sys::{self, Poll};

use super::Event;
use crate::protocol::{Down, HostId, RankId, Report, Stream, Up, WINDOW};

pub(super) struct Uplink {
    /// `None` once it is lost.
    link: Option<Link>,
    pub host: HostId,
    pub name: String,
    /// The longest silence to bear. The launcher itself may be silent for ever.
    pub timeout: Option<Duration>,
    /// Whether a scheduler has started this agent.
    pub is_callback: bool,
    /// As in [`Reach`](crate::protocol::Reach).
    pub output_files: Vec<Option<(PathBuf, u64)>>,
    silence: Duration,
    output_in_flight: usize,
}

impl Uplink {
    pub fn new(link: Link, timeout: Option<Duration>) -> Self {
        let (name, silence) = (String::new(), Duration::ZERO);
        Self {
            link: Some(link),
            host: 0,
            name,
            timeout,
            is_callback: false,
            output_files: Vec::new(),
            silence,
            output_in_flight: 0,
        }
    }

    pub fn is_lost(&self) -> bool {
        self.link.is_none()
    }

    pub fn watch(&mut self, poll: &mut Poll<Event>) {
        self.link.iter_mut().for_each(|link| link.watch(poll, Event::Uplink));
    }

    pub fn receive(&mut self) -> Vec<Down> {
        let Some(link) = &mut self.link else { return Vec::new() };
        let (orders, outcome) = link.receive();
        match outcome {
            Ok(0) => {}
            Ok(_) => self.silence = Duration::ZERO,
            Err(_) => self.link = None,
        }
        orders
    }

    pub fn tick(&mut self, tick: Duration) {
        let Some(timeout) = self.timeout else { return };
        self.report(Report::Pulse);
        self.silence += tick;
        let is_dead = |link: &Link| !sys::socket::is_host_answering(link.reader(), timeout);
        if self.silence > timeout && self.link.as_ref().is_some_and(is_dead) {
            let (name, timeout) = (&self.name, timeout.spell());
            sys::complain(&format!(
                "{name} has heard nothing for {timeout} (the setting link_timeout)"
            ));
            self.link = None;
        }
    }

    pub fn relay(&mut self, up: &Up) {
        self.link.iter_mut().for_each(|link| link.send(up));
    }

    pub fn report(&mut self, report: Report) {
        self.relay(&(self.host, report));
    }

    pub fn note(&mut self, text: String) {
        self.report(Report::Note { text });
    }

    pub fn output(&mut self, from: RankId, stream: Stream, bytes: Vec<u8>) {
        if self.is_lost() && self.is_callback {
            return self.append_to_file(stream, &bytes);
        }
        self.output_in_flight += bytes.len();
        self.report(Report::Output { from, stream, bytes });
    }

    /// Slurm kills the launcher with a cancelled job's script, while the ranks still save their work
    /// and say so. The inode tells the job's file from one of the same name on this host's own disk.
    fn append_to_file(&self, stream: Stream, bytes: &[u8]) {
        if let Some(Some((path, inode))) = self.output_files.get(stream as usize)
            && fs::metadata(path).is_ok_and(|file| file.is_file() && file.ino() == *inode)
        {
            _ = File::options().append(true).open(path).and_then(|mut file| file.write_all(bytes));
        }
    }

    /// Whether the launcher keeps up with this host's output. If not, the ranks' writes block.
    pub fn has_room(&self) -> bool {
        self.output_in_flight < WINDOW || self.is_lost()
    }

    pub fn make_room(&mut self, bytes: usize) {
        self.output_in_flight = self.output_in_flight.saturating_sub(bytes);
    }

    /// Sends what is left, for as long as the other end shows signs of life.
    pub fn say_goodbye(mut self) {
        self.report(Report::Finished);
        while self.link.as_mut().is_some_and(|link| !link.flush()) {
            let mut poll = Poll::new();
            self.watch(&mut poll);
            poll.until(self.timeout.map(|timeout| Instant::now() + timeout));
            // The queue may have emptied just now, and then nothing is left to wake us.
            if self.link.as_mut().is_some_and(Link::flush) || poll.wait().is_empty() {
                return;
            }
            self.receive();
        }
    }
}
