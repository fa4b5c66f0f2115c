//! Sharing communicators with C code, by using the engine of the `libmpi` that it has loaded.

#![expect(unsafe_code)]

use std::ffi::{OsString, c_int};
use std::path::PathBuf;
use std::sync::Once;

use candor_base::sys::loader::{Library, loaded_objects};
use candor_core::{self as raw, error};
use candor_facade::{self as facade, Callback, Entry, Procedure};
use candor_job::redirect;
use parking_lot::Mutex;

use super::call::call;
use super::communicator::Communicator;
use super::error::{Error, Result};
use super::{inter, request};

/// A type that stands for C's `MPI_Comm`.
///
/// That is a `c_int` in MPICH's ABI, and a pointer in Open MPI's and the standard's. A `usize` holds
/// either, as mpi4py's `comm.handle` does.
pub trait RawHandle: Copy + sealed::Word {}

mod sealed {
    pub trait Word {
        /// The size of the ABI's handles, if it fits only one.
        const SIZE: Option<usize>;

        fn to_word(self) -> usize;
        fn from_word(word: usize) -> Self;
    }
}

macro_rules! raw_handles {
    ($([$($generic:ident)?] $type:ty, $size:expr, $to:expr, $from:expr;)*) => {$(
        impl<$($generic)?> RawHandle for $type {}

        impl<$($generic)?> sealed::Word for $type {
            const SIZE: Option<usize> = $size;

            fn to_word(self) -> usize {
                $to(self)
            }

            fn from_word(word: usize) -> Self {
                $from(word)
            }
        }
    )*};
}

raw_handles! {
    [] c_int, Some(size_of::<Self>()), |it| it as u32 as usize, |word| word as Self;
    [] usize, None, |it| it, |word| word;
    [T] *mut T, Some(size_of::<Self>()), Self::expose_provenance, std::ptr::with_exposed_provenance_mut;
}

/// The handle that was made for a communicator, if one was.
#[derive(Default)]
pub struct CHandle(Mutex<Option<usize>>);

impl Drop for CHandle {
    fn drop(&mut self) {
        self.0.get_mut().take().into_iter().for_each(facade::free_in_c);
    }
}

/// # C libraries
///
/// A process has one engine. If it has loaded one of Candor's libraries for C before [`run`](crate::run)
/// or [`from_raw`](Self::from_raw), this crate uses that one's, so both languages see the same
/// communicators and messages. The library and the crate must be of one version.
impl Communicator {
    /// It as an `MPI_Comm`, for a C library that the program is linked with, such as HDF5.
    ///
    /// MPI is initialised for that library, with `MPI_THREAD_MULTIPLE`. The handle is good while this
    /// communicator or a clone lives, and C code must not free it. But a communicator that came
    /// [from a handle](Self::from_raw) gives that same one, which lasts until its owner frees it.
    ///
    /// ```no_run
    /// unsafe extern "C" {
    ///     fn solve(comm: *mut std::ffi::c_void);
    /// }
    /// # fn f(world: &candor_mpi::Communicator) -> candor_mpi::Result<()> {
    /// unsafe { solve(world.as_raw()?) };
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn as_raw<H: RawHandle>(&self) -> Result<H> {
        call!("MPI_Comm_toint").run(|| {
            if facade::library().is_none() {
                return Err(find().err().unwrap_or_else(loaded_too_late));
            }
            check_size::<H>()?;
            let mut made = self.in_c().0.lock();
            let (handle, is_new) = facade::to_c(self.raw())?;
            *made = is_new.then_some(handle).or(*made);
            Ok(H::from_word(handle))
        })
    }

    /// The communicator behind an `MPI_Comm`, for a Rust library that C, Fortran or Python calls.
    ///
    /// The caller has initialised MPI, and will finalize it. It keeps its handle, and may free that
    /// at any time. A handle that stands for nothing is an error.
    ///
    /// ```
    /// use candor_mpi::{Communicator, op};
    ///
    /// #[unsafe(no_mangle)]
    /// pub unsafe extern "C" fn mean(comm: usize, value: f64) -> f64 {
    ///     let mean = |comm: Communicator| Ok(comm.allreduce(value, op::sum)? / comm.size() as f64);
    ///     unsafe { Communicator::from_raw(comm) }.and_then(mean).unwrap_or(f64::NAN)
    /// }
    /// ```
    ///
    /// # Safety
    /// Unless MPI has `MPI_THREAD_MULTIPLE`, no other thread is in it during the first such call; from
    /// then on any may be. No thread frees the handle during the call, and this code is not unloaded
    /// before MPI has ended.
    #[track_caller]
    pub unsafe fn from_raw<H: RawHandle>(handle: H) -> Result<Self> {
        let take = || {
            if facade::library().is_none() {
                facade::use_library(find()?);
                facade::library().ok_or_else(loaded_too_late)?;
            }
            check_size::<H>()?;
            let communicator = facade::from_c(handle.to_word())?;
            end_with_library();
            inter::meet_parent()?;
            Ok(Self::new(communicator))
        };
        Error::local(take())
    }
}

fn check_size<H: RawHandle>() -> raw::Result<()> {
    let (title, size) = facade::abi();
    let right = if size == size_of::<c_int>() { "c_int" } else { "pointer" };
    match H::SIZE {
        Some(given) if given != size => Err(error!(
            Abi,
            "the process has loaded Candor {title}, whose MPI_Comm is a {right} and no {}",
            std::any::type_name::<H>()
        )),
        _ => Ok(()),
    }
}

fn loaded_too_late() -> raw::Error {
    error!(
        Abi,
        "the C library was loaded after `run` had started MPI; link to it, or load it before `run`"
    )
}

/// Has this crate's own work end before the library's engine does.
pub fn end_with_library() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| facade::at_end(Callback::new(|()| request::wind_up())));
}

fn loaded() -> Vec<PathBuf> {
    let is_mpi = |path: &PathBuf| {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix("libmpi"));
        name.is_some_and(|rest| ["_", ".", "ch"].iter().any(|next| rest.starts_with(next)))
    };
    loaded_objects().into_iter().map(|object| object.path).filter(is_mpi).collect()
}

type Open = extern "C" fn(u64) -> Option<Entry>;

fn facades() -> Vec<Open> {
    // SAFETY: nothing new is loaded, and a function of this name has this type in every release.
    let open = |path: &PathBuf| unsafe {
        let library = Library::open(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
        library.find::<Open>(c"candor_mpi_facade").ok()
    };
    loaded().iter().filter_map(open).collect()
}

/// One of Candor's libraries that is loaded, and of several the one that is in use.
pub fn find() -> raw::Result<Procedure> {
    let facades = facades();
    let entries = facades.iter().filter_map(|open| open(facade::FINGERPRINT));
    // SAFETY: the library has accepted the fingerprint, and is never unloaded.
    let libraries = entries.map(|entry| unsafe { Procedure::of_library(entry) });
    libraries.min_by_key(|&library| !facade::is_running_in(library)).ok_or_else(|| {
        let Some(path) = loaded().into_iter().next() else {
            return error!(Abi, "the process has loaded no MPI library for C; link to the library that needs one");
        };
        let path = path.display();
        match facades.is_empty() {
            true => error!(
                Abi,
                "the process has loaded {path}, which is not Candor's, or is older than this crate; install \
                 Candor, and start the program with its mpirun or with that on the PATH"
            ),
            false => error!(Abi, "{path} is of another version of Candor than this crate; use one for both"),
        }
    })
}

/// The variables with which a program that has loaded another MPI gets Candor's in its place, as
/// under `mpirun`. There are none unless such an `mpirun` is on the `PATH`.
pub fn redirection() -> Vec<(OsString, OsString)> {
    let plan = || {
        (!loaded().is_empty() && facades().is_empty()).then_some(())?;
        let path = std::env::var_os("PATH")?;
        let mut launchers =
            std::env::split_paths(&path).flat_map(|it| it.join("mpirun").canonicalize());
        let folder = launchers.find_map(|launcher| redirect::folder_of(&launcher).ok())?;
        let program = std::env::current_exe().ok()?;
        let target = redirect::Target { program: Some(&program), ..Default::default() };
        Some(redirect::plan(&folder, &target, |name| std::env::var_os(name)).variables)
    };
    plan().into_iter().flatten().map(|(name, value)| (name.into(), value)).collect()
}
