//! Times messages between each rank and the next, through the installed library.
//!
//! An error ends the job with the library's own explanation, which the doctor passes on.

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// The standard ABI fixes these.
const COMM_WORLD: usize = 0x101;
const BYTE: usize = 0x247;

const SHORT: usize = 8;
const LONG: usize = 4 << 20;
const TIME_PER_SIZE: Duration = Duration::from_millis(200);

type Send = unsafe extern "C" fn(*const u8, c_int, usize, c_int, c_int, usize) -> c_int;
type Receive = unsafe extern "C" fn(*mut u8, c_int, usize, c_int, c_int, usize, usize) -> c_int;
type Query = unsafe extern "C" fn(usize, *mut c_int) -> c_int;

/// A ring, so that a bad host shows up twice. The first of each pair reports.
pub fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..if size == 2 { 1 } else { size }).map(move |rank| (rank, (rank + 1) % size))
}

pub fn describe(finding: &Value) -> Option<String> {
    let (short, long) = (finding["short"].as_f64()?, finding["long"].as_f64()?);
    Some(format!("latency {:.2} us, bandwidth {:.0} MB/s", short * 1e6, LONG as f64 / long / 1e6))
}

pub fn take_part() -> Result<(), String> {
    let library = Library::open()?;
    let (mut rank, mut size) = (0, 0);
    // SAFETY: the types are those of `mpi.h`.
    let (mut player, finalize) = unsafe {
        library.find::<unsafe extern "C" fn(usize, usize) -> c_int>(c"MPI_Init")?(0, 0);
        library.find::<Query>(c"MPI_Comm_rank")?(COMM_WORLD, &mut rank);
        library.find::<Query>(c"MPI_Comm_size")?(COMM_WORLD, &mut size);
        let (send, receive) = (library.find(c"MPI_Send")?, library.find(c"MPI_Recv")?);
        let finalize = library.find::<extern "C" fn() -> c_int>(c"MPI_Finalize")?;
        (Player { send, receive, ball: vec![0; LONG] }, finalize)
    };
    // Pairs that begin at an even rank go first, and all at once.
    let mut pairs: Vec<_> = pairs(size as usize).collect();
    pairs.sort_by_key(|(first, _)| first % 2);
    for (first, second) in pairs {
        if first == rank as usize {
            let [short, long] = [SHORT, LONG].map(|len| player.serve(second, len));
            println!("{}", json!({ "rank": rank, "short": short, "long": long }));
        } else if second == rank as usize {
            [SHORT, LONG].into_iter().for_each(|len| player.answer(first, len));
        }
    }
    finalize();
    Ok(())
}

struct Player {
    send: Send,
    receive: Receive,
    /// Its first byte says whether another round follows.
    ball: Vec<u8>,
}

impl Player {
    /// The seconds that the quickest round trip took each way. The first one connects.
    fn serve(&mut self, other: usize, len: usize) -> f64 {
        let mut round = |goes_on: bool| {
            self.ball[0] = goes_on.into();
            let start = Instant::now();
            self.send(other, len);
            self.receive(other, len);
            start.elapsed()
        };
        let mut quickest = round(true);
        let start = Instant::now();
        while start.elapsed() < TIME_PER_SIZE {
            quickest = quickest.min(round(true));
        }
        quickest.min(round(false)).as_secs_f64() / 2.0
    }

    fn answer(&mut self, other: usize, len: usize) {
        self.ball[0] = 1;
        while self.ball[0] != 0 {
            self.receive(other, len);
            self.send(other, len);
        }
    }

    fn send(&self, to: usize, len: usize) {
        // SAFETY: the ball has that many bytes.
        unsafe { (self.send)(self.ball[..len].as_ptr(), len as _, BYTE, to as _, 0, COMM_WORLD) };
    }

    fn receive(&mut self, from: usize, len: usize) {
        let into = self.ball[..len].as_mut_ptr();
        // SAFETY: as above, and a null status is ignored.
        unsafe { (self.receive)(into, len as _, BYTE, from as _, 0, COMM_WORLD, 0) };
    }
}

struct Library(*mut c_void);

impl Library {
    fn open() -> Result<Self, String> {
        let path = candor_job::redirect::folder()?.join("libmpi_abi.so.1");
        let path = CString::new(path.into_os_string().into_vec()).map_err(|it| it.to_string())?;
        // SAFETY: the path ends in a zero, as does the text of a failure.
        unsafe {
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            if handle.is_null() {
                let why = CStr::from_ptr(libc::dlerror()).to_string_lossy();
                return Err(format!("cannot load {why}; run `make install` for this host"));
            }
            Ok(Self(handle))
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    unsafe fn find<F>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the library is open, and the rest is by the contract above.
        unsafe {
            let address = libc::dlsym(self.0, name.as_ptr());
            let function = (!address.is_null()).then(|| std::mem::transmute_copy(&address));
            function.ok_or_else(|| format!("the library lacks {name:?}"))
        }
    }
}
