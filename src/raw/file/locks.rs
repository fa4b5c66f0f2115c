//! Advisory locks on ranges of a file. Their holders never wait for another rank.

use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::{fs, io};

use candor_pml::Awaited;
use parking_lot::{Mutex, MutexGuard};

use super::Direction;
use super::storage::{check, retry};
use crate::raw::Endpoint;

pub struct Lockable {
    file: fs::File,
    /// The system's lock belongs to the descriptor, so it does not keep threads apart.
    turn: Mutex<()>,
}

pub struct RangeLock<'a> {
    owner: &'a Lockable,
    bytes: Range<u64>,
    _turn: MutexGuard<'a, ()>,
}

impl Lockable {
    /// Readers share a lock. The wait is the endpoint's, so that messages still move and a report
    /// can name it: some other program may hold the bytes for ever.
    pub fn lock_range(
        &self,
        endpoint: &Endpoint,
        bytes: Range<u64>,
        direction: Direction,
    ) -> io::Result<RangeLock<'_>> {
        let kind = if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        let attempt = || {
            let _turn = self.turn.try_lock()?;
            match self.set(&bytes, kind).map_err(|cause| cause.raw_os_error().unwrap_or(libc::EIO))
            {
                Ok(()) => Some(Ok(RangeLock { owner: self, bytes: bytes.clone(), _turn })),
                Err(libc::EAGAIN | libc::EACCES) => None,
                Err(libc::ENOSYS | libc::EOPNOTSUPP) => {
                    Some(Err(io::Error::from_raw_os_error(libc::ENOLCK)))
                }
                Err(code) => Some(Err(io::Error::from_raw_os_error(code))),
            }
        };
        attempt().unwrap_or_else(|| {
            let what = format!("another process's lock on bytes {bytes:?} of the file");
            endpoint.wait_until(Awaited::Outside(&what), attempt)
        })
    }

    fn set(&self, bytes: &Range<u64>, kind: libc::c_int) -> io::Result<()> {
        let lock = libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: bytes.start as i64,
            l_len: (bytes.end - bytes.start) as i64,
            l_pid: 0,
        };
        // SAFETY: this command only reads the description.
        retry(|| check(unsafe { libc::fcntl(self.as_raw_fd(), libc::F_OFD_SETLK, &lock) }))
    }
}

impl Drop for RangeLock<'_> {
    fn drop(&mut self) {
        // If this fails, closing the file frees the lock.
        _ = self.owner.set(&self.bytes, libc::F_UNLCK);
    }
}

impl From<fs::File> for Lockable {
    fn from(file: fs::File) -> Self {
        Self { file, turn: Mutex::new(()) }
    }
}

impl Deref for Lockable {
    type Target = fs::File;

    fn deref(&self) -> &fs::File {
        &self.file
    }
}
