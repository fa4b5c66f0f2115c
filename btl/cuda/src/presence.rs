//! Whether the program has loaded the driver, found out for two loads in each call.
//!
//! The loader appends each new library to a list. While the link after the last entry that we have
//! seen is null, nothing has been loaded since, so the driver has not been either.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

/// The public part of the loader's `struct link_map`.
#[repr(C)]
struct Library {
    base: usize,
    name: *const c_char,
    dynamic: *const c_void,
    next: AtomicPtr<Library>,
}

static NEVER: AtomicPtr<Library> = AtomicPtr::new(ptr::null_mut());
static ALWAYS: AtomicPtr<Library> = AtomicPtr::new(ptr::dangling_mut());
/// A link that is null only while the driver is certainly absent.
static WATCHED: AtomicPtr<AtomicPtr<Library>> = AtomicPtr::new(ptr::from_ref(&NEVER).cast_mut());
/// The loader's count of loads, when the list was last searched in vain.
static SEARCHED_AT: AtomicU64 = AtomicU64::new(u64::MAX);
/// Searches since the last load. After [`SETTLED`] of them, the program seems to have all it needs.
static QUIET_SEARCHES: AtomicU64 = AtomicU64::new(0);
const SETTLED: u64 = 10_000;
static DRIVER: OnceLock<Driver> = OnceLock::new();

/// The library that the program has loaded.
pub(crate) struct Driver {
    handle: usize,
    /// `cudarc` prefers the name libcuda.so, which may lead to a toolkit's stub or another driver.
    is_shadowed: bool,
}

impl Driver {
    fn symbol(&self, name: &str) -> Option<*mut c_void> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is never closed.
        let address = unsafe { libc::dlsym(self.handle as *mut c_void, name.as_ptr()) };
        (!address.is_null()).then_some(address)
    }
}

/// A function that old drivers lack. `cudarc` panics if it misses one.
pub(crate) fn recent(function: &str) -> Option<*mut c_void> {
    DRIVER.get()?.symbol(function)
}

/// The driver's function, if `cudarc` would call another library's.
#[inline]
pub(crate) fn detour(function: &str) -> Option<*mut c_void> {
    DRIVER.get().filter(|driver| driver.is_shadowed)?.symbol(function)
}

/// False only if all memory is the host's.
#[inline(always)]
pub fn may_be_loaded() -> bool {
    // SAFETY: the link is a static, or lies in the entry of a library that is never unloaded.
    !unsafe { &*WATCHED.load(Acquire) }.load(Relaxed).is_null()
}

/// The library that is last now stays loaded from here on.
pub(crate) fn watch() {
    let mut last = CString::default();
    each_library(|name, _| {
        last = name.into();
        false
    });
    watch_after(hold(&last));
}

/// Puts a new end to the list, after the program has loaded more. To hold on to the program's own
/// last library instead would keep it from reloading a plug-in.
#[cold]
fn watch_anew() {
    /// Parts of glibc that are empty in recent versions, and that programs hardly ever load.
    const MARKERS: [&CStr; 4] =
        [c"libanl.so.1", c"libutil.so.1", c"libnss_dns.so.2", c"libnss_files.so.2"];
    static USED: AtomicUsize = AtomicUsize::new(0);
    if let Some(marker) = MARKERS.get(USED.fetch_add(1, Relaxed)) {
        // SAFETY: these libraries do nothing when loaded, and their symbols stay local.
        let handle = unsafe { libc::dlopen(marker.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) };
        watch_after((!handle.is_null()).then_some(handle));
    }
}

/// The handle is never closed. A driver is found here or else comes later in the list.
fn watch_after(library: Option<*mut c_void>) {
    let mut entry = ptr::null::<Library>();
    // SAFETY: the request stores a pointer to the library's entry, which the handle keeps alive.
    let link = library.and_then(|handle| unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut entry).cast());
        entry.as_ref().map(|entry| &entry.next)
    });
    set_watched(link.filter(|_| driver().is_none()).unwrap_or(&ALWAYS));
}

fn set_watched(link: &'static AtomicPtr<Library>) {
    WATCHED.store(ptr::from_ref(link).cast_mut(), Release);
}

/// A handle that is never closed, for a library that is loaded.
fn hold(path: &CStr) -> Option<*mut c_void> {
    // SAFETY: this loads nothing, so no initialiser runs.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!handle.is_null()).then_some(handle)
}

/// Gives `visit` each library's path and the loader's count of loads, until it returns true.
fn each_library<F: FnMut(&CStr, u64) -> bool>(mut visit: F) {
    unsafe extern "C" fn one<F: FnMut(&CStr, u64) -> bool>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid entry, and the closure from below.
        unsafe { (*visit.cast::<F>())(CStr::from_ptr((*info).dlpi_name), (*info).dlpi_adds).into() }
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(one::<F>), (&raw mut visit).cast()) };
}

#[inline]
pub(crate) fn driver() -> Option<&'static Driver> {
    DRIVER.get().or_else(search)
}

fn search() -> Option<&'static Driver> {
    let (searched_at, mut now, mut found) = (SEARCHED_AT.load(Relaxed), 0, None);
    each_library(|path, loads| {
        now = loads;
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        found = file.starts_with(b"libcuda.so").then(|| path.to_owned());
        found.is_some() || loads == searched_at
    });
    let Some(driver) = found.and_then(|path| adopt(&path)) else {
        if now != searched_at {
            SEARCHED_AT.store(now, Relaxed);
            QUIET_SEARCHES.store(0, Relaxed);
        } else if QUIET_SEARCHES.fetch_add(1, Relaxed) == SETTLED && is_enabled() {
            watch_anew();
        }
        return None;
    };
    let driver = DRIVER.get_or_init(|| driver);
    if is_enabled() {
        set_watched(&ALWAYS);
    }
    Some(driver)
}

fn is_enabled() -> bool {
    crate::config().is_some_and(|config| config.enabled)
}

fn adopt(path: &CStr) -> Option<Driver> {
    let handle = hold(path)?;
    let first = [c"libcuda.so", c"libcuda.so.1"].into_iter().find(|name| exists(name));
    let driver =
        Driver { handle: handle as usize, is_shadowed: first.and_then(hold) != Some(handle) };
    driver.symbol("cuInit").map(|_| driver)
}

/// Whether a library of this name is loaded, or could be. This loads none.
fn exists(name: &CStr) -> bool {
    // SAFETY: asked not to load a library, the loader still looks for it, and reports its absence.
    unsafe {
        libc::dlerror();
        hold(name).is_some() || libc::dlerror().is_null()
    }
}

/// Whether the program has loaded the driver, or the host has one that it could.
pub fn is_available() -> bool {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    driver().is_some() || *IS_INSTALLED.get_or_init(|| exists(c"libcuda.so.1"))
}
