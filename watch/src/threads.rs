//! What the kernel says of a thread, by its folder under `/proc`.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Thread {
    pub id: u32,
    folder: PathBuf,
}

/// A system call in which a thread sleeps.
pub struct SystemCall {
    pub number: libc::c_long,
    pub arguments: [u64; 6],
    pub stack_pointer: u64,
    pub program_counter: u64,
}

impl Thread {
    pub fn new(pid: u32, id: u32) -> Self {
        Self { id, folder: format!("/proc/{pid}/task/{id}").into() }
    }

    /// `process` is a pid or `self`.
    pub fn all_of(process: impl std::fmt::Display) -> Option<Vec<Self>> {
        let of = |entry: std::io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            Some(Self { id: entry.file_name().to_str()?.parse().ok()?, folder: entry.path() })
        };
        fs::read_dir(format!("/proc/{process}/task")).ok()?.map(of).collect()
    }

    fn read(&self, file: impl AsRef<Path>) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.folder.join(file)).ok()?).into_owned())
    }

    pub fn name(&self) -> String {
        self.read("comm").unwrap_or_default().trim_end().into()
    }

    /// The letter that `ps` shows.
    pub fn state(&self) -> Option<u8> {
        self.read("stat")?.rsplit(')').next()?.as_bytes().get(1).copied()
    }

    /// Its time on a CPU, in ticks of 10 ms.
    pub fn ticks(&self) -> Option<u64> {
        let stat = self.read("stat")?;
        let user_and_system = stat.rsplit(')').next()?.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<u64>().ok()).sum()
    }

    /// How often it has left a CPU.
    pub fn switches(&self) -> Option<u64> {
        let status = self.read("status")?;
        let counts = status.lines().filter_map(|line| line.split_once("voluntary_ctxt_switches:"));
        counts.map(|(_, count)| count.trim().parse::<u64>().ok()).reduce(|a, b| Some(a? + b?))?
    }

    /// `None` if it runs or is ready to, or if the kernel does not tell us.
    pub fn system_call(&self) -> Option<SystemCall> {
        let line = self.read("syscall")?;
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<_> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[stack_pointer, program_counter]) = words.split_last_chunk()?;
        let arguments = arguments.try_into().unwrap_or_default();
        Some(SystemCall { number, arguments, stack_pointer, program_counter })
    }

    /// Whether it sleeps until another thread of its process wakes it: on a futex that no other
    /// process can reach, and without a timeout.
    pub fn is_parked(&self) -> bool {
        let Some(SystemCall { number: libc::SYS_futex, arguments, .. }) = self.system_call() else {
            return false;
        };
        let (address, operation, timeout) = (arguments[0], arguments[1] as i32, arguments[3]);
        let command = operation & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
        // `pthread_join` does not call its futex private, though it is.
        [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&command)
            && timeout == 0
            && (operation & libc::FUTEX_PRIVATE_FLAG != 0 || self.is_private(address))
    }

    /// Whether the address is in anonymous memory that is not shared.
    fn is_private(&self, address: u64) -> bool {
        let holds = |line: &str| {
            let fields: Vec<_> = line.split(' ').take(5).collect();
            let [range, rights, _, _, inode] = fields[..] else { return None };
            let (start, end) = range.split_once('-')?;
            let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
            range.contains(&address).then(|| rights.ends_with('p') && inode == "0")
        };
        self.read("maps").and_then(|maps| maps.lines().find_map(holds)).unwrap_or(false)
    }
}
