//! CPython's frames, which py-spy reads, and the exception that a thread is handling.

use candor_watch::{Site, StackFrame, is_own_script};
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy};

use crate::process::{Code, Process};

/// A running interpreter changes its frames under us.
const TRIES: usize = 3;
const LONGEST_TEXT: usize = 200;

pub struct PythonThread {
    /// Its `pthread_t`.
    pub handle: u64,
    pub frames: Vec<StackFrame>,
    pub exception: Option<String>,
}

pub fn is_interpreter(code: &Code) -> bool {
    code.name.starts_with("libpython") || code.is_executable && code.name.starts_with("python")
}

/// `None` if the process has an interpreter that cannot be read, as when that has shut down.
pub fn threads(process: &Process) -> Option<Vec<PythonThread>> {
    if !process.code.iter().any(is_interpreter) {
        return Some(Vec::new());
    }
    let blocking = LockingStrategy::NonBlocking;
    let config = Config { blocking, collect_thread_names: false, ..Config::default() };
    let mut spy = PythonSpy::new(process.pid as _, &config).ok()?;
    let traces = (0..TRIES).find_map(|_| spy.get_stack_traces().ok())?;
    let layout = Layout::of(spy.version.major, spy.version.minor);
    let interpreter = spy.addresses.interpreter_address as u64;
    let thread = |trace: py_spy::StackTrace| PythonThread {
        handle: trace.thread_id,
        exception: layout.and_then(|it| it.exception(process, interpreter, trace.thread_id)),
        frames: trace.frames.into_iter().map(frame).collect(),
    };
    Some(traces.into_iter().map(thread).collect())
}

fn frame(frame: py_spy::Frame) -> StackFrame {
    let is_own = is_own_script(&frame.filename);
    let source = Some((frame.filename, frame.line as u32));
    StackFrame { site: Site { function: Some(frame.name), source }, object: None, is_own }
}

/// Offsets in CPython's structures on 64-bit machines, which py-spy keeps to itself.
#[derive(Clone, Copy)]
struct Layout {
    /// In `PyInterpreterState`.
    first_thread: u64,
    /// In `PyThreadState`.
    thread_id: u64,
    exc_info: u64,
    /// In `_PyErr_StackItem`, where `previous_item` ends it.
    exc_value: u64,
    previous_item: u64,
    tuple_items: u64,
    ascii_text: u64,
}

impl Layout {
    const NEXT_THREAD: u64 = 8;
    const TYPE: u64 = 8;
    const TYPE_NAME: u64 = 24;
    const LENGTH: u64 = 16;
    const EXCEPTION_ARGUMENTS: u64 = 24;

    fn of(major: u64, minor: u64) -> Option<Self> {
        let [first_thread, thread_id, exc_info, exc_value, previous_item, tuple_items, ascii_text] =
            match (major, minor) {
                (3, 9 | 10) => [8, 176, 144, 8, 24, 24, 48],
                (3, 11) => [16, 152, 120, 0, 8, 24, 48],
                (3, 12) => [72, 136, 104, 0, 8, 24, 40],
                (3, 13) => [7344, 152, 120, 0, 8, 24, 40],
                (3, 14) => [7344, 152, 120, 0, 8, 32, 40],
                _ => return None,
            };
        Some(Self {
            first_thread,
            thread_id,
            exc_info,
            exc_value,
            previous_item,
            tuple_items,
            ascii_text,
        })
    }

    /// What `sys.exception()` would give in that thread, with its message if that is plain text.
    fn exception(self, process: &Process, interpreter: u64, handle: u64) -> Option<String> {
        let field = |at: u64, offset| process.word(at.wrapping_add(offset)).filter(|&it| it != 0);
        let list =
            |first, link| std::iter::successors(first, move |&at| field(at, link)).take(4096);
        let type_of = |object| text(process, field(field(object, Self::TYPE)?, Self::TYPE_NAME)?);
        let thread = list(field(interpreter, self.first_thread), Self::NEXT_THREAD)
            .find(|&thread| field(thread, self.thread_id) == Some(handle))?;
        // Each running generator has an item of its own.
        let (exception, name) = list(field(thread, self.exc_info), self.previous_item)
            .filter_map(|item| field(item, self.exc_value))
            .find_map(|it| Some((it, type_of(it).filter(|name| name != "NoneType")?)))?;
        let message = || {
            let arguments = field(exception, Self::EXCEPTION_ARGUMENTS)?;
            field(arguments, Self::LENGTH).filter(|&count| count == 1)?;
            let first = field(arguments, self.tuple_items)?;
            type_of(first).filter(|name| name == "str")?;
            let length = field(first, Self::LENGTH)?.min(LONGEST_TEXT as u64) as usize;
            let bytes = process.bytes(first + self.ascii_text, length)?;
            let line = bytes.split(|&byte| byte == b'\n').next()?;
            is_plain(line).then(|| String::from_utf8_lossy(line).into_owned())
        };
        Some(message().map_or(name.clone(), |message| format!("{name}: {message}")))
    }
}

fn is_plain(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|byte| (b' '..=b'~').contains(byte))
}

/// A C string.
fn text(process: &Process, address: u64) -> Option<String> {
    let room = process.mapping_at(address)?.end - address;
    let bytes = process.bytes(address, LONGEST_TEXT.min(room as usize))?;
    let text = bytes.split(|&byte| byte == 0).next().filter(|text| is_plain(text))?;
    Some(String::from_utf8_lossy(text).into())
}
