//! The job's hosts, and the command that starts an agent on each.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::plan::{Host, Plan, Starter};
use crate::protocol::{HostId, LAUNCHER_HOST, Node, Order, Reach};
use crate::{AGENT_FLAG, Settings, sys};

/// Few enough logins for one process to make at once, and enough for two levels to reach 1,000 hosts.
const SSH_FAN_OUT: u32 = 32;

pub(super) struct Hosts {
    entries: Vec<Entry>,
    starter: Starter,
    /// Where the ranks of the launcher's host are: with the root agent, or in a scheduler's step.
    home: HostId,
    /// `mpirun` as the other hosts see it. A guest has none.
    agent_path: Option<PathBuf>,
}

struct Entry {
    /// With the port if any, since ranks take the same name to mean the same memory.
    name: String,
    host: Host,
    slots: u32,
    has_agent: bool,
}

impl Hosts {
    pub fn new(starter: Starter, agent_path: Option<PathBuf>) -> Self {
        let name = sys::host_name();
        let here = Entry { host: host_named(&name), name, slots: 0, has_agent: true };
        Self { entries: vec![here], starter, home: LAUNCHER_HOST, agent_path }
    }

    pub fn agent_path<B>(plan: &Plan<B>) -> io::Result<PathBuf> {
        match &plan.remote_prefix {
            Some(prefix) => Ok(prefix.join("bin/mpirun")),
            None if plan.needs_starter() => std::env::current_exe(),
            None => Ok(std::env::current_exe().unwrap_or_else(|_| "mpirun".into())),
        }
    }

    /// Adds all of a plan's hosts, and gives the ids of [`Plan::hosts`].
    pub fn add_all<B>(&mut self, plan: &Plan<B>) -> Vec<HostId> {
        let mut ids = BTreeMap::new();
        let mut enter = |host: &Host, slots| {
            let add = || match (host.is_local, &self.starter) {
                (false, _) => self.add(host.clone()),
                (true, Starter::Scheduler { starts_here: true, .. }) => {
                    self.home = self.add(host.clone());
                    self.home
                }
                (true, _) => LAUNCHER_HOST,
            };
            let id = *ids.entry((host.name.clone(), host.port)).or_insert_with(add);
            self.entries[id as usize].slots += slots;
            id
        };
        plan.on_offer.iter().for_each(|(host, slots)| _ = enter(host, *slots));
        plan.hosts.iter().map(|host| enter(host, 0)).collect()
    }

    fn add(&mut self, host: Host) -> HostId {
        let port = host.port.map(|port| format!(":{port}")).unwrap_or_default();
        let name = host.name.clone() + &port;
        self.entries.push(Entry { name, host, slots: 0, has_agent: false });
        self.entries.len() as HostId - 1
    }

    pub fn name(&self, id: HostId) -> &str {
        self.entries.get(id as usize).map_or("an unknown host", |entry| &entry.name)
    }

    /// Each host's slots, by id.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().map(|entry| entry.slots)
    }

    /// The host that a spawn has named, which need not be one of the job's so far.
    pub fn find_or_add(&mut self, name: &str) -> Result<HostId, String> {
        let is_same = |known: &str| {
            let is_short_for = |short: &str, long: &str| long.split('.').next() == Some(short);
            known.eq_ignore_ascii_case(name)
                || is_short_for(known, name)
                || is_short_for(name, known)
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
        if let Some(id) = self.entries.iter().position(|entry| is_same(&entry.name)) {
            Ok(if id as HostId == LAUNCHER_HOST { self.home } else { id as HostId })
        } else if name.is_empty() || name.starts_with('-') || !name.chars().all(is_plain) {
            Err(format!("{name:?} is not a host name"))
        } else if self.agent_path.is_none() {
            Err(format!(
                "only a program that mpirun started can spawn on another host, such as {name}"
            ))
        } else {
            Ok(self.add(host_named(name)))
        }
    }

    /// The order that starts agents on those of `wanted` that need one. They now count as having it.
    /// The user's own command is no part of it, and travels over the agents' links.
    pub fn claim_agents(
        &mut self,
        wanted: impl Iterator<Item = HostId>,
        outlives_hosts: bool,
    ) -> Option<Order> {
        let lacks_agent =
            |&id: &HostId| !std::mem::replace(&mut self.entries[id as usize].has_agent, true);
        let ids =
            Some(wanted.filter(lacks_agent).collect::<Vec<_>>()).filter(|it| !it.is_empty())?;
        let path = self.agent_path.as_deref().unwrap_or(Path::new("mpirun"));
        if let Starter::Scheduler { scheduler, .. } = &self.starter {
            let hosts = ids.into_iter().map(|id| (id, self.name(id).into())).collect();
            return Some(Order::Summon { steps: scheduler.steps(hosts, path, outlives_hosts) });
        }
        let node = |id: HostId| {
            let Entry { name, host, .. } = &self.entries[id as usize];
            Node { id, name: name.clone(), command: self.login(host, path) }
        };
        Some(Order::Adopt { nodes: ids.into_iter().map(node).collect() })
    }

    /// From now on a spawn goes there only if it names the host.
    pub fn lose_agent(&mut self, id: HostId) {
        if let Some(entry) = self.entries.get_mut(id as usize) {
            (entry.has_agent, entry.slots) = (false, 0);
        }
    }

    fn login(&self, host: &Host, path: &Path) -> Vec<OsString> {
        let Starter::Ssh(command) = &self.starter else {
            return vec![path.into(), AGENT_FLAG.into()];
        };
        let user = host.user.iter().flat_map(|user| ["-l".into(), user.clone()]);
        let port = host.port.iter().flat_map(|port| ["-p".into(), port.to_string()]);
        let words = command.iter().cloned().chain(user).chain(port).chain([host.name.clone()]);
        words.map(Into::into).chain([quote(path), AGENT_FLAG.into()]).collect()
    }

    pub fn reach(&self, settings: &Settings) -> Reach {
        Reach {
            // A host that is lost takes its whole branch along.
            fan_out: if settings.flat_launch || settings.outlives_ranks() {
                u32::MAX
            } else {
                SSH_FAN_OUT
            },
            environment: match &self.starter {
                Starter::Scheduler { scheduler, .. } => scheduler.environment(),
                Starter::Ssh(_) | Starter::Fork => Vec::new(),
            },
            launch_timeout: settings.launch_timeout,
            link_timeout: settings.link_timeout,
            signal_grace: settings.signal_grace,
            ports: settings.port_range(),
            home: self.home,
            output_files: [1, 2].map(file_behind).into(),
        }
    }
}

fn host_named(name: &str) -> Host {
    Host { name: name.into(), user: None, port: None, is_local: false, ranks: Vec::new() }
}

/// One word for sh, csh and fish alike. A plain path stays bare, for stand-ins that use no shell.
pub(super) fn quote(path: &Path) -> OsString {
    let bytes = path.as_os_str().as_bytes();
    if bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-+,:@".contains(byte)) {
        return path.into();
    }
    let mut quoted = vec![b'\''];
    for &byte in bytes {
        match byte {
            b'\'' | b'\\' | b'!' => quoted.extend([b'\'', b'\\', byte, b'\'']),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    OsString::from_vec(quoted)
}

/// The path and inode of the regular file that this process has open there.
fn file_behind(descriptor: u32) -> Option<(std::path::PathBuf, u64)> {
    let link = format!("/proc/self/fd/{descriptor}");
    let file = std::fs::metadata(&link).ok().filter(std::fs::Metadata::is_file)?;
    Some((std::fs::read_link(link).ok()?, std::os::unix::fs::MetadataExt::ino(&file)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_path_comes_through_a_shell_unchanged() {
        for path in ["/opt/candor/bin/mpirun", "/my files/it's $HOME/`id`;\\!\"*\n/mpirun"] {
            let mut script = OsString::from("printf %s ");
            script.push(quote(Path::new(path)));
            let printed = std::process::Command::new("sh").arg("-c").arg(script).output().unwrap();
            assert_eq!(printed.stdout, path.as_bytes());
        }
    }
}
