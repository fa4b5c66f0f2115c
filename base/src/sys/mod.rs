//! The system calls that `std` lacks, behind safe interfaces. They stand on `nix`, and on `libc`
//! only where `nix` lacks the call or cannot express all its outcomes.

#![expect(unsafe_code)]

pub mod descendants;
pub mod heap;
pub mod limits;
pub mod loader;
pub mod memcheck;
mod poll;
pub mod process;
pub mod python;
pub mod signals;
pub mod socket;

use std::ffi::{CStr, c_long};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, fchmod, fstat};
use nix::sys::termios::{self, SetArg};
use nix::{pty, unistd};
pub use poll::Poll;

use crate::above_stdio;

/// Makes a system call, again if a signal interrupts it.
pub fn retry<T, E: Into<io::Error>>(mut call: impl FnMut() -> Result<T, E>) -> io::Result<T> {
    loop {
        match call().map_err(Into::into) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// # Safety
/// `call` returns -1 or a descriptor that nothing else owns.
unsafe fn open_with(call: impl FnOnce() -> c_long) -> io::Result<OwnedFd> {
    let fd = above_stdio(|| Errno::result(call()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// The C library's words for an error number. Those of `nix` differ from what users search for.
pub fn describe_errno(errno: i32) -> String {
    let mut text = [0_u8; 128];
    // SAFETY: the length is that of the buffer.
    unsafe { libc::strerror_r(errno, text.as_mut_ptr().cast(), text.len()) };
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
}

/// Appends at most `limit` bytes to `buffer`.
pub fn read(fd: BorrowedFd, buffer: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
    let mut piece = vec![0; limit];
    retry(|| unistd::read(fd, &mut piece)).inspect(|&count| buffer.extend(&piece[..count]))
}

pub fn write(fd: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
    retry(|| unistd::write(fd, bytes))
}

pub fn set_nonblocking(fd: BorrowedFd) {
    _ = fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
}

pub fn clear_status_flags(fd: BorrowedFd) {
    _ = fcntl(fd, FcntlArg::F_SETFL(OFlag::empty()));
}

/// Our own copy of a descriptor that was inherited, or that the environment names.
pub fn duplicate(fd: RawFd) -> io::Result<OwnedFd> {
    by_number(fd, |fd| fd.try_clone_to_owned())
}

/// Keeps an inherited descriptor from the programs that this process runs.
pub fn close_on_exec(fd: RawFd) {
    _ = by_number(fd, |fd| Ok(fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?));
}

fn by_number<R>(fd: RawFd, call: fn(BorrowedFd) -> io::Result<R>) -> io::Result<R> {
    if fd < 0 {
        return Err(Errno::EBADF.into());
    }
    // SAFETY: the two calls above close nothing, and fail cleanly if the number is not open.
    call(unsafe { BorrowedFd::borrow_raw(fd) })
}

/// The reading end and the writing end.
pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    above_stdio(io::pipe).map(|(reader, writer)| (reader.into(), writer.into()))
}

/// A pipe with a mark, by which [`flush_each_line`] and the loader's auditor know it.
pub fn output_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    pipe().inspect(|(_, writer)| _ = fchmod(writer, Mode::S_ISVTX | Mode::S_IRUSR | Mode::S_IWUSR))
}

/// Into a pipe, C would hold its output back until a buffer fills, and lose it in a crash.
pub extern "C" fn flush_each_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    let is_marked = |mode| mode & (libc::S_IFMT | libc::S_ISVTX) == libc::S_IFIFO | libc::S_ISVTX;
    if fstat(io::stdout()).is_ok_and(|it| is_marked(it.st_mode)) {
        // SAFETY: it is the C library's own stream, which keeps its buffer.
        unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
    }
}

/// Like a pipe, but the writer takes it for a terminal.
pub fn terminal_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let reader = above_stdio(|| pty::posix_openpt(flags))?;
    pty::unlockpt(&reader)?;
    // SAFETY: the request takes no pointer and gives a new descriptor. A path in its place could
    // lead to another mount of /dev/pts.
    let writer = unsafe {
        open_with(|| libc::ioctl(reader.as_raw_fd(), libc::TIOCGPTPEER, flags.bits()).into())
    }?;
    make_raw(writer.as_fd())?;
    Ok((reader.into(), writer))
}

/// Has a terminal pass bytes unchanged.
pub fn make_raw(terminal: BorrowedFd) -> io::Result<()> {
    let mut modes = termios::tcgetattr(terminal)?;
    termios::cfmakeraw(&mut modes);
    retry(|| termios::tcsetattr(terminal, SetArg::TCSANOW, &modes))
}

/// Whether reading from `fd` would be a background job's read of its terminal.
pub fn in_background(fd: BorrowedFd) -> bool {
    unistd::tcgetpgrp(fd).is_ok_and(|foreground| foreground != unistd::getpgrp())
}

/// An empty file in memory. The name shows only in `/proc`.
pub fn memory_file(name: &CStr) -> io::Result<OwnedFd> {
    Ok(above_stdio(|| memfd_create(name, MFdFlags::MFD_CLOEXEC))?)
}

/// Maps the start of a file for all who do the same, or without one private zeros.
pub fn map(file: Option<BorrowedFd>, len: usize) -> io::Result<MmapRaw> {
    match file {
        _ if len > isize::MAX as usize => Err(Errno::ENOMEM.into()),
        Some(file) => MmapOptions::new().len(len).map_raw(&file),
        None => MmapOptions::new().len(len).map_anon().map(MmapRaw::from),
    }
}

pub fn page_size() -> usize {
    unistd::sysconf(unistd::SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as usize)
}

/// The lesser of the host's memory with swap, and the limit on a file's size.
pub fn largest_file() -> u64 {
    let host = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |it| it.ram_total() + it.swap_total());
    getrlimit(Resource::RLIMIT_FSIZE).map_or(host, |(limit, _)| limit.min(host))
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

pub fn random_id() -> io::Result<u64> {
    random().map(u64::from_le_bytes)
}

pub fn user() -> u32 {
    unistd::geteuid().as_raw()
}

/// What a file of sysfs or procfs says, or nothing if it cannot be read.
pub fn text(path: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// The name of the host that this process runs on.
pub fn host_name() -> String {
    unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// Equal for processes that share a kernel and a network namespace, and so a loopback interface and
/// the names of abstract sockets.
pub fn network_domain() -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let kernel = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino());
    Some(format!("{} {namespace}", kernel.trim()))
}

/// How many CPUs' worth of time this process may use, its cgroup's quota included.
pub fn cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The soft and the hard limit on open files.
pub type FileLimit = (u64, u64);

/// Lets this process open as many files as it may. Returns the limit that its children should get.
pub fn raise_file_limit() -> Option<FileLimit> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok().map(|()| (soft, hard))
}

/// Writes out what the program has printed through C's streams.
pub fn flush_c_streams() {
    // SAFETY: a null pointer means every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Exits without running handlers, which might call MPI or belong to the process that we forked from.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(status.into()) }
}

/// The status for an abort with `code`. It keeps eight bits, and 256 must not look like success.
pub fn exit_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

/// Whether a write of up to `PIPE_BUF` bytes would return at once.
pub fn is_writable(fd: BorrowedFd) -> bool {
    let mut poll = Poll::new();
    poll.writable(fd, ());
    poll.until(std::time::Instant::now());
    !poll.wait().is_empty()
}

/// The local time, as `14:03:59.250`.
pub fn time_of_day() -> String {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    // SAFETY: zeros are a valid `tm`, and both pointers are to values of the right type.
    let libc::tm { tm_hour, tm_min, tm_sec, .. } = unsafe {
        let mut time = std::mem::zeroed();
        libc::localtime_r(&(since_epoch.as_secs() as libc::time_t), &mut time);
        time
    };
    format!("{tm_hour:02}:{tm_min:02}:{tm_sec:02}.{:03}", since_epoch.subsec_millis())
}

/// Prints a line in one write, so that it is not mixed with other ranks', and never panics.
pub fn complain(message: &str) {
    let _ = write(io::stderr().as_fd(), format!("candor: {}\n", crate::plain(message)).as_bytes());
}
