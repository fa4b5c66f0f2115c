//! PMIx, through the site's `libpmix`, for `srun --mpi=pmix` and Open MPI's `mpirun`.

#![expect(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::mpsc::{self, Sender};
use std::{env, fs, iter};

use candor_base::above_stdio;
use candor_base::error::bail;
use candor_base::failure;
use candor_base::sys::descendants::Process;
use candor_base::sys::loader;
use candor_watch::OwnThread;

use super::foreign::{FENCE_TURN, Identity, Server};
use crate::redirect::elf;
use crate::{Result, Settings};

// The layouts and numbers below are the same in every libpmix.so.2.
const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;
const SCOPE_GLOBAL: u8 = 3;
const WHOLE_JOB: u32 = u32::MAX - 1;
/// A nonblocking call is done already, and will not call back.
const OPERATION_SUCCEEDED: c_int = -157;

#[repr(C)]
#[derive(Clone, Copy)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    largest_member: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes(*const u8, usize);

#[repr(C)]
struct Info {
    key: [u8; 512],
    directives: u32,
    value: Value,
}

/// The library may use a fence's arguments after we have given up, so they live for ever.
type Fence = extern "C" fn(&'static Proc, One, &'static Info, One, Callback, Listener) -> c_int;
type Callback = extern "C" fn(status: c_int, Listener);
type Listener = &'static Sender<c_int>;
type Get = unsafe extern "C" fn(&Proc, *const c_char, *const Info, usize, &mut *mut Value) -> c_int;

/// The length of an array that is passed as a reference to its only item.
#[repr(usize)]
enum One {
    Item = 1,
}

struct Library {
    init: unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: extern "C" fn() -> c_int,
    fence: Fence,
    get: Get,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> c_int,
    error_string: extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    fn open(path: &str) -> Result<Self, String> {
        // SAFETY: the types are those of the PMIx standard.
        unsafe {
            // Older releases' plug-ins need the library's symbols to be global.
            let it = loader::Library::open(path.as_ref(), libc::RTLD_LAZY | libc::RTLD_GLOBAL)?;
            Ok(Self {
                init: it.find(c"PMIx_Init")?,
                put: it.find(c"PMIx_Put")?,
                commit: it.find(c"PMIx_Commit")?,
                fence: it.find(c"PMIx_Fence_nb")?,
                get: it.find(c"PMIx_Get")?,
                finalize: it.find(c"PMIx_Finalize")?,
                abort: it.find(c"PMIx_Abort")?,
                error_string: it.find(c"PMIx_Error_string")?,
            })
        }
    }
}

/// The copy that the nearest ancestor has loaded, which is the server's own.
fn launchers_library() -> Option<String> {
    let parent = |&pid: &i32| Process::read(pid).map(|process| process.parent);
    iter::successors(Some(std::os::unix::process::parent_id() as i32), parent).find_map(|pid| {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).ok()?;
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        paths.find(|path| path.contains("/libpmix.so.2")).map(String::from)
    })
}

/// The copy that Slurm's plug-in was built for. Only root may see what `slurmstepd` has loaded, but
/// the plug-in holds the folder's name, and lies where the configuration or `srun`'s search path says.
fn slurms_library() -> Option<String> {
    env::var_os("SLURM_STEP_ID")?;
    let configuration = env::var_os("SLURM_CONF").and_then(|path| fs::read_to_string(path).ok());
    let configuration = configuration.unwrap_or_default();
    let configured = configuration.lines().find_map(|line| line.trim().strip_prefix("PluginDir="));
    let srun =
        env::split_paths(&env::var_os("PATH")?).find_map(|it| elf::Dynamic::of(&it.join("srun")));
    let searched = srun.and_then(|srun| srun.runpath.or(srun.rpath));
    // A site may have a plug-in for each major version, and the server says which it is.
    let major = env::var("PMIX_VERSION").ok().and_then(|version| version.chars().next());
    let names = [format!("mpi_pmix_v{}.so", major.unwrap_or('?')), "mpi_pmix.so".into()];
    let folders = configured.into_iter().chain(searched.as_deref()).flat_map(env::split_paths);
    let mut plugins = folders.flat_map(|folder| names.clone().map(|name| folder.join(name)));
    let constants = plugins.find_map(|plugin| elf::constants(&plugin))?;
    let texts = constants.iter().flat_map(|bytes| bytes.split(|byte| b"\0:".contains(byte)));
    let folders = texts.filter(|text| text.starts_with(b"/")).flat_map(str::from_utf8);
    folders.map(|folder| format!("{folder}/libpmix.so.2")).find(|path| Path::new(path).is_file())
}

fn find_library(settings: &Settings) -> Result<Library> {
    match settings.pmix_library.as_str() {
        "" => {
            let mut candidates = launchers_library()
                .or_else(slurms_library)
                .into_iter()
                .chain(["libpmix.so.2".into()]);
            candidates.find_map(|path| Library::open(&path).ok()).ok_or_else(|| {
                failure!(Launch, "libpmix.so.2 was not found; set CANDOR_PMIX_LIBRARY to its path, or use srun --mpi=pmi2 or Candor's mpirun")
            })
        }
        path => Library::open(path).map_err(|_| {
            failure!(Setting, "{path} (the setting pmix_library) is no usable PMIx library")
        }),
    }
}

pub(super) struct Pmix {
    library: Library,
    me: Proc,
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

impl Pmix {
    pub fn connect(settings: &Settings) -> Result<(Identity, Self)> {
        let mut pmix =
            Self { library: find_library(settings)?, me: Proc { namespace: [0; 256], rank: 0 } };
        // SAFETY: it fills in `me`.
        let init = || unsafe { (pmix.library.init)(&mut pmix.me, null_mut(), 0) };
        let status = above_stdio(|| OwnThread::Pmix.adopt(init));
        pmix.check("PMIx_Init", status)?;
        let rank = pmix.me.rank;
        let Some(size) = pmix.number(WHOLE_JOB, c"pmix.job.size") else {
            bail!(Incompatible, "the server does not give the job's size")
        };
        let (app_number, universe_size) =
            (pmix.number(rank, c"pmix.appnum"), pmix.number(WHOLE_JOB, c"pmix.univ.size"));
        Ok((Identity { rank, size, app_number, universe_size }, pmix))
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status != 0 {
            // SAFETY: it returns a constant string for any number.
            let meaning = unsafe { CStr::from_ptr((self.library.error_string)(status)) };
            bail!(Refused, "{call} gave {}", meaning.to_string_lossy());
        }
        Ok(())
    }

    /// Looks a value of the given kind up, and frees it after `read`.
    fn fetch<R>(
        &self,
        rank: u32,
        key: &CStr,
        kind: u16,
        read: impl FnOnce(&Data) -> R,
    ) -> Result<R> {
        let mut value = null_mut();
        // SAFETY: on success the library points `value` at memory from `malloc`, which is then ours.
        unsafe {
            self.check(
                "PMIx_Get",
                (self.library.get)(&Proc { rank, ..self.me }, key.as_ptr(), null(), 0, &mut value),
            )?;
            let found =
                value.as_ref().filter(|value| value.kind == kind).map(|value| read(&value.data));
            libc::free(value.cast());
            found.ok_or_else(|| failure!(Incompatible, "{key:?} has an unexpected type"))
        }
    }

    fn number(&self, rank: u32, key: &CStr) -> Option<u32> {
        // SAFETY: the kind says which member is set.
        self.fetch(rank, key, UINT32, |data| unsafe { data.number }).ok()
    }
}

impl Server for Pmix {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let key = c_string(&format!("candor.{key}"));
        let value =
            Value { kind: BYTE_OBJECT, data: Data { bytes: Bytes(value.as_ptr(), value.len()) } };
        // SAFETY: the library copies the key and the bytes.
        self.check("PMIx_Put", unsafe { (self.library.put)(SCOPE_GLOBAL, key.as_ptr(), &value) })?;
        self.check("PMIx_Commit", (self.library.commit)())
    }

    fn fence(&mut self, gives_up: &dyn Fn() -> bool) -> Result<()> {
        extern "C" fn tell(status: c_int, listener: Listener) {
            _ = listener.send(status);
        }
        const COLLECT: &[u8] = b"pmix.collect";
        let mut collect = Info {
            key: [0; 512],
            directives: 0,
            value: Value { kind: BOOL, data: Data { flag: true } },
        };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        let (sender, outcome) = mpsc::channel::<c_int>();
        // There are at most five fences.
        let (everyone, collect, sender) =
            Box::leak(Box::new((Proc { rank: WHOLE_JOB, ..self.me }, collect, sender)));
        match (self.library.fence)(everyone, One::Item, collect, One::Item, tell, sender) {
            OPERATION_SUCCEEDED => return Ok(()),
            status => self.check("PMIx_Fence", status)?,
        }
        loop {
            match outcome.recv_timeout(FENCE_TURN) {
                Ok(status) => return self.check("PMIx_Fence", status),
                Err(_) if gives_up() => bail!(Disconnected, "not all have started MPI"),
                Err(_) => {}
            }
        }
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Vec<u8>> {
        // SAFETY: the kind says which member is set. The bytes are never empty, and ours to free.
        self.fetch(rank, &c_string(&format!("candor.{key}")), BYTE_OBJECT, |data| unsafe {
            let Bytes(start, length) = data.bytes;
            let copy = std::slice::from_raw_parts(start, length).to_vec();
            libc::free(start.cast_mut().cast());
            copy
        })
    }

    fn leave(&mut self) {
        // SAFETY: no directives are passed.
        unsafe { (self.library.finalize)(null(), 0) };
    }

    fn abort(&mut self, status: u8, message: &str) {
        // SAFETY: the message is a C string, and no processes means the whole job.
        unsafe { (self.library.abort)(status.into(), c_string(message).as_ptr(), null_mut(), 0) };
    }
}
