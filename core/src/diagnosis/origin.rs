//! A call of the program's, and where it was made.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use candor_base::sys::loader::{self, Object};
use candor_base::sys::python;
use candor_base::wire;
use candor_watch::{Caller, Frame, Sites, is_own_script};
use parking_lot::Mutex;

/// Enough to get past a wrapper or two. Each costs about 0.2 µs.
const DEPTH: usize = 4;

wire! {
    #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Origin {
        pub call: String,
        pub caller: Caller,
    }
}

/// `None` if it is linked into the program.
static LIBRARY: LazyLock<Option<Object>> = LazyLock::new(|| {
    let ours = Origin::here as *const () as usize;
    loader::loaded_objects().into_iter().find(|it| it.holds(ours) && !it.is_executable())
});

/// Whether Python calls MPI through this library, which takes Python's lock next in any case.
fn is_binding(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("MPI.") && path.parent().is_some_and(|it| it.ends_with("mpi4py"))
        || ["libffi", "_ctypes"].iter().any(|start| name.starts_with(start))
}

/// The return addresses, and the call.
type Way = ([usize; DEPTH], &'static str);

/// A program has only so many lines. Each says whether its caller [is a binding](is_binding).
static KNOWN: Mutex<BTreeMap<Way, (&Origin, bool)>> = Mutex::new(BTreeMap::new());
static IN_PYTHON: Mutex<BTreeSet<&Origin>> = Mutex::new(BTreeSet::new());

impl Origin {
    /// Of the call that this thread is in. It must hold no lock, since it may wait for Python's.
    pub fn here(call: &'static str) -> &'static Self {
        let (native, is_binding) = Self::native(call);
        let script @ Some(_) = is_binding.then(|| python::line(is_own_script)).flatten() else {
            return native;
        };
        let origin = Self { call: call.into(), caller: Caller { frames: Vec::new(), script } };
        let mut known = IN_PYTHON.lock();
        let origin = known.get(&origin).copied().unwrap_or_else(|| Box::leak(Box::new(origin)));
        known.insert(origin);
        origin
    }

    /// The same without asking Python, for a thread that may hold locks.
    pub(crate) fn here_in_native_code(call: &'static str) -> &'static Self {
        Self::native(call).0
    }

    fn native(call: &'static str) -> (&'static Self, bool) {
        let (mut addresses, mut found) = ([0; DEPTH], 0);
        if let Some(library) = &*LIBRARY {
            loader::walk_stack(|address, _| {
                if !library.holds(address) {
                    addresses[found] = address;
                    found += 1;
                }
                found < DEPTH
            });
        }
        if let Some(&known) = KNOWN.lock().get(&(addresses, call)) {
            return known;
        }
        let objects = loader::loaded_objects();
        let frame =
            |&address| Some(Frame::at(objects.iter().find(|it| it.holds(address))?, address));
        let callers: Vec<_> = addresses.iter().filter_map(frame).collect();
        let is_binding = callers.first().is_some_and(|it| is_binding(&it.object));
        let caller =
            Caller { frames: Sites::candidates(&callers).cloned().collect(), script: None };
        let origin = || &*Box::leak(Box::new(Self { call: call.into(), caller }));
        *KNOWN.lock().entry((addresses, call)).or_insert_with(|| (origin(), is_binding))
    }

    pub fn describe(&self, sites: &Sites) -> String {
        match self.caller.label(sites) {
            label if label.is_empty() => self.call.clone(),
            label => format!("{} at {label}", self.call),
        }
    }
}

/// Such as `MPI_Isend at halo.c:40`. This reads debug information.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(&Sites::of_callers([&self.caller.frames[..]])))
    }
}

/// Whether this thread has come into the library from one of its callbacks. One that has the library
/// linked in cannot tell, and says yes.
pub fn is_in_callback() -> bool {
    let Some(library) = &*LIBRARY else { return true };
    let (mut has_left, mut has_come_back) = (false, false);
    loader::walk_stack(|address, _| {
        has_come_back = has_left && library.holds(address);
        has_left |= !library.holds(address);
        !has_come_back
    });
    has_come_back
}
