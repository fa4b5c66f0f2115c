//! The job's hosts, and the command that starts an agent on each.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::plan::{Host, Plan, Starter};
use crate::protocol::{HostId, LAUNCHER_HOST, Node, Reach};
use crate::{AGENT_FLAG, Settings, sys};

/// Few enough logins for one process to make at once, and enough for two levels to reach 1,000 hosts.
const SSH_FAN_OUT: u32 = 32;

/// What the allocation exported for the user's own steps, and would spoil an agent's.
const SRUN_UNSET: [&str; 10] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_EXACT",
    "SLURM_LABELIO",
    "SLURM_UNBUFFEREDIO",
    "SLURM_HOSTFILE",
    "SLURM_DISTRIBUTION",
    "SRUN_INPUT",
    "SRUN_OUTPUT",
];

/// Variables, since a Slurm too old to know them would refuse the options.
const SRUN_SET: [&str; 2] = ["SLURM_OVERLAP", "SLURM_WHOLE"];

const SRUN: [&str; 8] = [
    "srun",
    "--nodes=1",
    "--ntasks=1",
    "--ntasks-per-node=1",
    "--cpu-bind=none",
    "--mpi=none",
    "--export=ALL",
    "--job-name=candor-agent",
];

pub(super) struct Hosts {
    entries: Vec<Entry>,
    starter: Starter,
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
        Self { entries: vec![here], starter, agent_path }
    }

    pub fn agent_path<B>(plan: &Plan<B>) -> io::Result<PathBuf> {
        match &plan.remote_prefix {
            Some(prefix) => Ok(prefix.join("bin/mpirun")),
            None if plan.hosts.iter().any(|host| !host.is_local) => std::env::current_exe(),
            None => Ok(std::env::current_exe().unwrap_or_else(|_| "mpirun".into())),
        }
    }

    /// Adds all of a plan's hosts, and gives the ids of [`Plan::hosts`].
    pub fn add_all<B>(&mut self, plan: &Plan<B>) -> Vec<HostId> {
        let mut ids = BTreeMap::new();
        let mut enter = |host: &Host, slots| {
            let add = || if host.is_local { LAUNCHER_HOST } else { self.add(host.clone()) };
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
            Ok(id as HostId)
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

    /// Those of `wanted` that need an agent. From now on they count as having one.
    pub fn claim_agents(&mut self, wanted: impl Iterator<Item = HostId>) -> Vec<Node> {
        let mut nodes = Vec::new();
        for id in wanted {
            if !std::mem::replace(&mut self.entries[id as usize].has_agent, true) {
                let Entry { name, host, .. } = &self.entries[id as usize];
                nodes.push(Node { id, name: name.clone(), command: self.command_for(host) });
            }
        }
        nodes
    }

    pub fn lose_agent(&mut self, id: HostId) {
        self.entries.get_mut(id as usize).into_iter().for_each(|entry| entry.has_agent = false);
    }

    /// The user's own command never appears here: it travels over the agent's link.
    fn command_for(&self, host: &Host) -> Vec<OsString> {
        let path = self.agent_path.as_deref().unwrap_or(Path::new("mpirun"));
        let (direct, for_shell) =
            ([path.into(), AGENT_FLAG.into()], [quote(path), AGENT_FLAG.into()]);
        let name = host.name.as_str();
        let (words, tail): (Vec<String>, _) = match &self.starter {
            Starter::Ssh(command) => {
                let user = host.user.iter().flat_map(|user| ["-l".into(), user.clone()]);
                let port = host.port.iter().flat_map(|port| ["-p".into(), port.to_string()]);
                (
                    command.iter().cloned().chain(user).chain(port).chain([name.into()]).collect(),
                    for_shell,
                )
            }
            Starter::Qrsh => (["qrsh", "-inherit", "-V", name].map(Into::into).into(), for_shell),
            Starter::Srun => (
                SRUN.map(Into::into).into_iter().chain([format!("--nodelist={name}")]).collect(),
                direct,
            ),
            Starter::Fork => (Vec::new(), direct),
        };
        words.into_iter().map(Into::into).chain(tail).collect()
    }

    pub fn reach(&self, settings: &Settings) -> Reach {
        let is_tree =
            matches!(self.starter, Starter::Ssh(_) | Starter::Fork) && !settings.flat_launch;
        let mut environment = Vec::new();
        if self.starter == Starter::Srun {
            environment.extend(SRUN_UNSET.map(|name| (name.into(), None)));
            environment.extend(SRUN_SET.map(|name| (name.into(), Some("1".into()))));
        }
        Reach {
            fan_out: if is_tree { SSH_FAN_OUT } else { u32::MAX },
            environment,
            launch_timeout: settings.launch_timeout,
            link_timeout: settings.link_timeout,
        }
    }
}

fn host_named(name: &str) -> Host {
    Host { name: name.into(), user: None, port: None, is_local: false, ranks: Vec::new() }
}

/// One word for sh, csh and fish alike. A plain path stays bare, for stand-ins that use no shell.
fn quote(path: &Path) -> OsString {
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
