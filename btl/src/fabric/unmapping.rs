//! Hearing from the kernel when addresses lose their pages, by `userfaultfd`.
//!
//! A mapping is registered for write protection, which is never switched on, so it takes no faults.
//! What that gives is an event for each `munmap`, `mremap`, `mmap` over it, shrinking `brk` and
//! `madvise` that drops pages, whoever makes the system call. The caller waits until one thread of
//! ours has read the event. That thread therefore never allocates, since the caller may be `free`,
//! and it never ends, since a forked child would keep the descriptor open.
//!
//! # Why no stale registration is used
//!
//! From before it changes the mappings until the event has been read, the kernel refuses our
//! `ioctl`s with `EAGAIN`. The thread holds the log's lock from before it reads an event until it has
//! recorded it. So whoever is not refused, and then takes the lock, finds every change that came
//! before its own buffer was mapped, even one whose `munmap` has yet to return on another thread.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Mutex, OnceLock, PoisonError};

use candor_base::above_stdio;
use candor_base::sys::text;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Hooks;

const USER_MODE_ONLY: i32 = 1;
const API: u64 = 0xaa;
/// The events for `mremap`, `madvise` and `munmap`.
const FEATURES: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const MODE_WRITE_PROTECT: u64 = 2;
const EVENT_REMAP: u8 = 0x14;
const IOCTL_REGISTER: u32 = 0;
const IOCTL_WRITE_PROTECT: u32 = 6;
const IOCTL_API: u32 = 0x3f;
/// A reader that has missed more changes than this must forget all that it knows.
const LOGGED: usize = 256;
const EVERYTHING: Range<usize> = 0..usize::MAX;

type Descriptor = BorrowedFd<'static>;

struct Log {
    /// Change number n is at n modulo the length.
    changes: [(usize, usize); LOGGED],
    count: usize,
    /// From the thread's start until the program closes the descriptor.
    has_listener: bool,
}

static LOG: Mutex<Log> =
    Mutex::new(Log { changes: [(0, 0); LOGGED], count: 0, has_listener: false });

/// One reader of the process's log.
pub struct Unmappings {
    descriptor: Descriptor,
    seen: usize,
}

impl Unmappings {
    /// `None` if the kernel is too old, or a container's rules forbid it.
    pub fn open(hooks: Hooks) -> Option<Self> {
        static DESCRIPTOR: OnceLock<Option<Descriptor>> = OnceLock::new();
        let descriptor = (*DESCRIPTOR.get_or_init(|| start(hooks)))?;
        Some(Self { descriptor, seen: 0 })
    }

    /// From now on, changes to these addresses are logged. Gives false if they cannot be, or if the
    /// pages can be replaced in other ways, as those of a file or of shared memory can.
    pub fn watch(&self, addresses: &Range<usize>) -> bool {
        // Whole mappings, because the program could no longer `mremap` one that we had split.
        let Some(whole) = private_mappings(&text("/proc/self/maps"), addresses) else {
            return false;
        };
        let mut request = [whole.start as u64, whole.len() as u64, MODE_WRITE_PROTECT, 0];
        control(self.descriptor, IOCTL_REGISTER, &mut request).is_ok()
    }

    /// The addresses that have changed since the last call. `None` while a change is under way.
    pub fn changes(&mut self) -> Option<Vec<Range<usize>>> {
        // An empty range is invalid, which the kernel notices only after a change in progress.
        let refusal = control(self.descriptor, IOCTL_WRITE_PROTECT, &mut [0; 3]).err();
        if refusal == Some(libc::EAGAIN) {
            return None;
        }
        // Nothing is allocated under the lock, for which a `free` may be waiting.
        let log = LOG.lock().unwrap_or_else(PoisonError::into_inner);
        let (count, is_broken) = (log.count, !log.has_listener || refusal != Some(libc::EINVAL));
        let changes = (count != self.seen).then(|| log.changes);
        drop(log);
        let new = std::mem::replace(&mut self.seen, count)..count;
        Some(match changes {
            _ if is_broken || new.len() > LOGGED => vec![EVERYTHING],
            Some(changes) => {
                new.map(|n| changes[n % LOGGED]).map(|(start, end)| start..end).collect()
            }
            None => Vec::new(),
        })
    }
}

/// The run of mappings that holds the addresses, if all are private and have no file.
fn private_mappings(maps: &str, addresses: &Range<usize>) -> Option<Range<usize>> {
    let mut run: Option<Range<usize>> = None;
    for line in maps.lines() {
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).unwrap_or(0));
        if end <= addresses.start {
            continue;
        }
        let is_next = run.as_ref().map_or(start <= addresses.start, |run| run.end == start);
        let (rights, inode, name) = (fields.next()?, fields.nth(2)?, fields.next());
        (is_next && rights.ends_with('p') && inode == "0" && name != Some("[stack]"))
            .then_some(())?;
        run = Some(run.map_or(start, |run| run.start)..end);
        if addresses.end <= end {
            return run;
        }
    }
    None
}

fn control<const N: usize>(
    descriptor: Descriptor,
    number: u32,
    words: &mut [u64; N],
) -> Result<(), i32> {
    let request = libc::_IOWR::<[u64; N]>(API as u32, number);
    // SAFETY: the request's number holds the size of its argument.
    let result = unsafe { libc::ioctl(descriptor.as_raw_fd(), request, words.as_mut_ptr()) };
    if result == 0 { Ok(()) } else { Err(Errno::last_raw()) }
}

fn start(hooks: Hooks) -> Option<Descriptor> {
    // Before Linux 5.12 a `fork` may give the parent other pages than those that are pinned.
    let release = text("/proc/sys/kernel/osrelease");
    let version = release.split('.').take(2).map(|it| it.parse().unwrap_or(0u32));
    version.ge([5, 12]).then_some(())?;
    let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
    // SAFETY: the call takes no memory, and its descriptor is never closed.
    let descriptor = above_stdio(|| unsafe {
        let number = libc::syscall(libc::SYS_userfaultfd, flags);
        (number >= 0).then(|| BorrowedFd::borrow_raw(number as i32))
    })?;
    control(descriptor, IOCTL_API, &mut [API, FEATURES, 0]).ok()?;
    let listen = move || listen(descriptor);
    hooks.adopting(|| std::thread::Builder::new().stack_size(256 << 10).spawn(listen)).ok()?;
    // A new thread allocates, which must be over before anything is watched.
    while !LOG.lock().ok()?.has_listener {
        std::thread::yield_now();
    }
    Some(descriptor)
}

fn listen(descriptor: Descriptor) {
    let lock = || LOG.lock().unwrap_or_else(PoisonError::into_inner);
    lock().has_listener = true;
    loop {
        _ = poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], PollTimeout::NONE);
        let (mut log, mut event) = (lock(), [[0; 8]; 4]);
        match nix::unistd::read(descriptor, event.as_flattened_mut()) {
            Err(Errno::EAGAIN) => continue,
            Ok(len) if len == size_of_val(&event) => {}
            _ => return log.has_listener = false,
        }
        let [_, start, end, len] = event.map(u64::from_ne_bytes);
        let end = if event[0][0] == EVENT_REMAP { start + len } else { end };
        let place = log.count % LOGGED;
        log.changes[place] = (start as usize, end as usize);
        log.count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_private_mappings_without_a_file_are_watched() {
        let maps = "1000-3000 rw-p 00000000 00:00 0 [heap]\n3000-5000 rw-p 00000000 00:00 0\n\
                    6000-7000 rw-p 00000000 00:00 0\n7000-8000 rw-p 00000000 08:01 77 /a file\n\
                    8000-9000 rw-s 00000000 00:01 0\n9000-a000 rw-p 00000000 00:00 0 [stack]\n";
        assert_eq!(private_mappings(maps, &(0x1800..0x2000)), Some(0x1000..0x3000));
        assert_eq!(private_mappings(maps, &(0x2800..0x5000)), Some(0x1000..0x5000));
        for start in [0x800, 0x4f00, 0x6f00, 0x8000, 0x9000, 0xa000] {
            assert_eq!(private_mappings(maps, &(start..start + 0x200)), None, "{start:x}");
        }
    }
}
