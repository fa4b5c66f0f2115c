//! Signals as events, with no handlers. They are plain numbers, since `nix` knows no real-time ones.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{self, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::above_stdio;

/// The signals that ask a program to end.
pub const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// Runs `work` with every signal blocked. The threads that it starts stay that way.
pub fn with_all_blocked<R>(work: impl FnOnce() -> R) -> R {
    let former = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let outcome = work();
    _ = former.and_then(|former| former.thread_set_mask());
    outcome
}

/// Gives a signal's disposition, after which it has the default one if `resets` says so.
fn disposition(signal: c_int, resets: bool) -> libc::sighandler_t {
    // SAFETY: zeros are a valid `sigaction`, which asks for the default.
    unsafe {
        let [default, mut former]: [libc::sigaction; 2] = std::mem::zeroed();
        libc::sigaction(signal, if resets { &default } else { std::ptr::null() }, &mut former);
        former.sa_sigaction
    }
}

pub fn is_ignored(signal: c_int) -> bool {
    disposition(signal, false) == libc::SIG_IGN
}

pub fn has_handler(signal: c_int) -> bool {
    ![libc::SIG_IGN, libc::SIG_DFL].contains(&disposition(signal, false))
}

pub fn restore_default(signal: c_int) {
    disposition(signal, true);
}

/// Sends `signal` to a process or, if `target` is negative, a group. Says whether there is one,
/// which is all that the signal 0 does.
pub fn send(target: i32, signal: c_int) -> bool {
    // 0 and -1 would mean far more than one target.
    target.abs() > 1 && signal::kill(Pid::from_raw(target), Signal::try_from(signal).ok()).is_ok()
}

/// Such as `SIGSEGV (segmentation fault)`.
pub fn describe(signal: c_int) -> String {
    let Ok(name) = Signal::try_from(signal) else { return format!("signal {signal}") };
    if signal == libc::SIGKILL || ENDING.contains(&signal) {
        return name.to_string();
    }
    // SAFETY: for a known signal it returns a constant string.
    let meaning = unsafe { CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy();
    format!("{name} ({})", meaning[..1].to_lowercase() + &meaning[1..])
}

pub struct Received {
    pub signal: c_int,
    pub sender: i32,
    pub user: u32,
}

/// Signals that are blocked and read from a descriptor instead.
pub struct Signals(SignalFd);

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = c_int>) -> io::Result<Self> {
        let set: SigSet = signals.into_iter().flat_map(Signal::try_from).collect();
        set.thread_block()?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self(above_stdio(|| SignalFd::with_flags(&set, flags))?))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn take(&self) -> Vec<Received> {
        let next = || {
            let info = self.0.read_signal().ok()??;
            Some(Received {
                signal: info.ssi_signo as c_int,
                sender: info.ssi_pid as i32,
                user: info.ssi_uid,
            })
        };
        std::iter::from_fn(next).take(16).collect()
    }
}

/// Returns when the process is continued.
pub fn stop_self() {
    _ = signal::raise(Signal::SIGSTOP);
}
