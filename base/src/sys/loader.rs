//! What the dynamic loader has loaded or can load, and where in it this thread is.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

const MOST_FRAMES: usize = 128;

// The unwinder that Rust's own panics use.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

/// An executable or a library, as it is loaded.
pub struct Object {
    /// Empty for the executable.
    pub path: PathBuf,
    /// What loading has added to the file's addresses.
    pub bias: usize,
    pub segments: Vec<Range<usize>>,
}

impl Object {
    pub fn holds(&self, address: usize) -> bool {
        self.segments.iter().any(|segment| segment.contains(&address))
    }

    pub fn is_executable(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    /// Its absolute path.
    pub fn file(&self) -> PathBuf {
        match self.is_executable() {
            true => std::env::current_exe().unwrap_or_default(),
            false => std::path::absolute(&self.path).unwrap_or_default(),
        }
    }
}

/// Not `dladdr`, whose lock is held while a library's constructors run, and those may call MPI.
pub fn loaded_objects() -> Vec<Object> {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        objects: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a description with a name and that many headers, and the
        // vector that it was given below.
        let (name, bias, headers, objects) = unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let objects = &mut *objects.cast::<Vec<Object>>();
            (CStr::from_ptr((*info).dlpi_name), (*info).dlpi_addr as usize, headers, objects)
        };
        let loaded = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let segments = loaded.map(|header| {
            let start = bias.wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        });
        let path = OsStr::from_bytes(name.to_bytes()).into();
        objects.push(Object { path, bias, segments: segments.collect() });
        0
    }
    let mut objects = Vec::<Object>::new();
    // SAFETY: `visit` expects this vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut objects).cast()) };
    objects
}

/// Shows `visit` each call on this thread's stack, the innermost first, for as long as it says yes.
/// It gets an address within the calling instruction, and the caller's stack pointer.
pub fn walk_stack(mut visit: impl FnMut(usize, usize) -> bool) {
    type Step<'a> = &'a mut dyn FnMut(usize, usize) -> bool;
    extern "C" fn take(frame: *mut c_void, step: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const END_OF_STACK: c_int = 5;
        // SAFETY: the unwinder passes its own frame, and the closure that it was given below.
        let (address, stack_pointer, step) =
            unsafe { (_Unwind_GetIP(frame), _Unwind_GetCFA(frame), &mut *step.cast::<Step>()) };
        // A return address can be on the line after the call.
        if address != 0 && step(address - 1, stack_pointer) { GO_ON } else { END_OF_STACK }
    }
    let mut depth = 0;
    let mut step: Step = &mut |address, stack_pointer| {
        depth += 1;
        visit(address, stack_pointer) && depth < MOST_FRAMES
    };
    // SAFETY: `take` expects this closure, which outlives the call.
    unsafe { _Unwind_Backtrace(take, (&raw mut step).cast()) };
}

/// A library that stays loaded for good, since it may have threads or handlers of its own.
pub struct Library(NonNull<c_void>);

impl Library {
    /// `flags` are those of `dlopen`. The error is the loader's own text.
    ///
    /// # Safety
    /// The library's constructors are sound to run.
    pub unsafe fn open(path: &Path, flags: c_int) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|it| it.to_string())?;
        // SAFETY: the path is a C string, and so is the text of a failure, if there is one.
        unsafe {
            NonNull::new(libc::dlopen(path.as_ptr(), flags)).map(Self).ok_or_else(|| {
                let why = libc::dlerror().as_ref().map_or(&*path, |why| CStr::from_ptr(why));
                why.to_string_lossy().into_owned()
            })
        }
    }

    /// The program, with the libraries whose symbols are global.
    pub fn program() -> Option<Self> {
        // SAFETY: without a path it loads nothing.
        NonNull::new(unsafe { libc::dlopen(std::ptr::null(), libc::RTLD_LAZY) }).map(Self)
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn find<F>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the library is open, and the rest is by the contract above.
        unsafe {
            let address = libc::dlsym(self.0.as_ptr(), name.as_ptr());
            let function = (!address.is_null()).then(|| std::mem::transmute_copy(&address));
            function.ok_or_else(|| format!("the library lacks {name:?}"))
        }
    }
}
