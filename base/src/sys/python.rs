//! Where this thread is in Python, by functions that every CPython from 3.9 on exports.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::LazyLock;

use nix::unistd::{getpid, gettid};

use super::loader::Library;

/// Of frames, past which the program's own is not looked for.
const DEPTH: usize = 16;

type Object = NonNull<c_void>;

macro_rules! interface {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Interface { $($name: unsafe extern "C" fn($($parameter),*) -> $result,)* }

        static INTERFACE: LazyLock<Option<Interface>> = LazyLock::new(|| {
            let program = Library::program()?;
            let name = |text: &'static str| CStr::from_bytes_with_nul(text.as_bytes()).ok();
            // SAFETY: the types are those of CPython's headers.
            unsafe { Some(Interface { $($name: program.find(name(concat!(stringify!($name), "\0"))?).ok()?,)* }) }
        });
    };
}

interface! {
    Py_IsInitialized() -> c_int;
    Py_DecRef(Option<Object>) -> ();
    PyInterpreterState_Head() -> Option<Object>;
    PyInterpreterState_Main() -> Option<Object>;
    PyGILState_GetThisThreadState() -> Option<Object>;
    PyGILState_Ensure() -> c_int;
    PyGILState_Release(c_int) -> ();
    PyErr_Occurred() -> Option<Object>;
    PyErr_Clear() -> ();
    PyThreadState_GetFrame(Object) -> Option<Object>;
    PyFrame_GetBack(Object) -> Option<Object>;
    PyFrame_GetCode(Object) -> Object;
    PyFrame_GetLineNumber(Object) -> c_int;
    PyObject_GetAttrString(Object, *const c_char) -> Option<Object>;
    PyUnicode_AsUTF8(Object) -> *const c_char;
}

/// The file and line of the innermost frame whose file `is_own`, or else of the innermost.
///
/// This takes the interpreter's lock, so the thread must hold none that a Python thread could want.
/// Only the main thread gets an answer: Python ends any other that asks for the lock while it exits.
/// Nor does one beside a subinterpreter, in which it may hold the lock without Python knowing.
pub fn line(is_own: impl Fn(&str) -> bool) -> Option<(String, u32)> {
    let python = INTERFACE.as_ref().filter(|_| gettid() == getpid())?;
    // SAFETY: the first four need no lock, and only the main thread ends the interpreter. The rest
    // run under the lock, and each reference is given back after its last use.
    unsafe {
        let is_alone = || (python.PyInterpreterState_Head)() == (python.PyInterpreterState_Main)();
        let thread = ((python.Py_IsInitialized)() != 0 && is_alone())
            .then(|| (python.PyGILState_GetThisThreadState)())??;
        let (lock, mut found) = ((python.PyGILState_Ensure)(), None);
        // An exception on its way is not ours to clear.
        if (python.PyErr_Occurred)().is_none() {
            let mut next = (python.PyThreadState_GetFrame)(thread);
            for _ in 0..DEPTH {
                let Some(frame) = next else { break };
                let place = python.place(frame);
                if place.as_ref().is_some_and(|(file, _)| is_own(file)) {
                    found = place;
                    break;
                }
                (found, next) = (found.or(place), (python.PyFrame_GetBack)(frame));
                (python.Py_DecRef)(Some(frame));
            }
            (python.Py_DecRef)(next);
            (python.PyErr_Clear)();
        }
        (python.PyGILState_Release)(lock);
        found
    }
}

impl Interface {
    /// # Safety
    /// The thread holds the interpreter's lock, and a reference to this frame.
    unsafe fn place(&self, frame: Object) -> Option<(String, u32)> {
        // SAFETY: by that contract. The text lives as long as `name`.
        unsafe {
            let code = (self.PyFrame_GetCode)(frame);
            let name = (self.PyObject_GetAttrString)(code, c"co_filename".as_ptr());
            let text =
                name.map(|name| (self.PyUnicode_AsUTF8)(name)).filter(|text| !text.is_null());
            let file = text.map(|text| CStr::from_ptr(text).to_string_lossy().into_owned());
            (self.Py_DecRef)(name);
            (self.Py_DecRef)(Some(code));
            file.zip((self.PyFrame_GetLineNumber)(frame).try_into().ok())
        }
    }
}
