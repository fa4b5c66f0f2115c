//! Where each call of a language binding enters and leaves.
//!
//! The guard shows the call on the status board, times it for a profile, and turns it away while
//! MPI is not running. It also turns it away in a child that a rank has forked. The child has a copy
//! of the library's state, but shares the memory, the connections and the files that this state
//! describes, and anything that it did to those would pull them from under its parent.

#![expect(unsafe_code)]

use std::any::Any;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{LazyLock, OnceLock};

use candor_pml::{Error, error};

use crate::diagnosis::{self, CallId, Marks};
use crate::{Profile, Runtime};

/// How the names of the calls begin that use nothing but the process's own memory, after `MPI_`.
const LOCAL: &str = "Aint_ Alloc_mem Attr_ Cart_coords Cart_get Cart_rank Cart_shift Cartdim_ \
    Comm_call_ Comm_compare Comm_create_errhandler Comm_create_keyval Comm_delete_ Comm_free_keyval \
    Comm_get_ Comm_group Comm_rank Comm_remote_ Comm_set_attr Comm_set_errhandler Comm_size \
    Comm_test_inter Dims_ Dist_graph_neighbors Err Free_mem Get_count Get_elements Get_library_ \
    Get_processor_ Graph_get Graph_neighbors Graphdims_ Group_ Info_ Is_thread_main Keyval_ Op_ Pack \
    Query_thread Reduce_local Session_get_ Status_ Topo_ Type_ Unpack Win_get_ Wtick Wtime";

/// Each binding has one, in a static.
pub struct CallGuard {
    /// The list that each [`CallId`] points into.
    names: &'static str,
    runtime: OnceLock<&'static Runtime>,
    /// Null unless a call needs only to be marked there, so that one test leads to the fast path.
    fast: AtomicPtr<Marks>,
    is_running: AtomicBool,
    is_profiled: AtomicBool,
    is_child: AtomicBool,
}

impl CallGuard {
    pub const fn new(names: &'static str) -> Self {
        let [is_running, is_profiled, is_child] = [const { AtomicBool::new(false) }; 3];
        let fast = AtomicPtr::new(ptr::null_mut());
        Self { names, runtime: OnceLock::new(), fast, is_running, is_profiled, is_child }
    }

    /// To be called once. `in_child` is to call [`note_fork`](Self::note_fork).
    pub fn attach(&self, runtime: &'static Runtime, in_child: extern "C" fn()) {
        self.runtime.get_or_init(|| runtime).set_call_names(self.names);
        self.is_profiled.store(runtime.profile().is_some(), Relaxed);
        // SAFETY: it only keeps the function, which is safe to call.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }

    /// `notes_threads` has each call noted for its thread, if the binding does not do that itself.
    pub fn set_running(&self, is_running: bool, notes_threads: bool) {
        self.is_running.store(is_running, Release);
        let is_plain = is_running && !notes_threads && !self.is_profiled.load(Relaxed);
        let marks = self.started().filter(|_| is_plain && !self.is_child()).map(Runtime::marks);
        self.fast.store(marks.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
    }

    /// It only stores to atomics, as a handler for `fork` must.
    pub fn note_fork(&self) {
        self.is_child.store(true, Relaxed);
        self.fast.store(ptr::null_mut(), Release);
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.is_running.load(Acquire)
    }

    #[inline]
    pub fn is_child(&self) -> bool {
        self.is_child.load(Relaxed)
    }

    /// The runtime, if it has ever been started.
    #[inline]
    pub fn started(&self) -> Option<&'static Runtime> {
        self.runtime.get().copied()
    }

    /// For the body of a call, and for those who hold one of MPI's objects.
    #[inline]
    pub fn runtime(&self) -> &'static Runtime {
        self.started().expect("MPI has been started")
    }

    /// Gives the place to note the call's end, or `None` if it is turned away.
    #[inline(always)]
    pub fn enter(&self, call: CallId) -> Option<&'static Marks> {
        // SAFETY: it is null or points into the runtime, which is never dropped.
        let marks = match unsafe { self.fast.load(Acquire).as_ref() } {
            Some(marks) if !marks.is_inside() => marks,
            _ => self.enter_slowly(call)?,
        };
        marks.enter(call);
        Some(marks)
    }

    #[cold]
    #[inline(never)]
    fn enter_slowly(&self, call: CallId) -> Option<&'static Marks> {
        if self.is_child() {
            /// The board is the parent's.
            static UNWATCHED: LazyLock<Marks> = LazyLock::new(Marks::default);
            let is_allowed = self.is_running() && !self.refuses_child(call.name(self.names));
            return is_allowed.then(|| &*UNWATCHED);
        }
        self.is_running().then(|| {
            let runtime = self.runtime();
            if runtime.endpoint().has_concurrent_callers() {
                diagnosis::note_call_of_this_thread(call);
            } else if let Some((other, true)) = runtime.marks().call()
                && let names = [call, other].map(|call| call.name(self.names))
                && !names.into_iter().any(is_local)
            {
                runtime.suspect_threads(names[0], names[1]);
            }
            self.if_profiled(|profile| profile.enter(call.name(self.names)));
            runtime.marks()
        })
    }

    #[inline(always)]
    pub fn leave(&self, marks: &Marks, call: CallId) {
        marks.leave(call);
        self.if_profiled(move |profile| profile.leave(self.runtime().job()));
    }

    /// Notes a call by its name, where its entry has not or a callback's calls have taken its place.
    pub fn enter_again(&self, name: &str) {
        if !self.is_running() || self.is_child() {
            return;
        }
        let marks = self.runtime().marks();
        if !marks.call().is_some_and(|(_, is_inside)| is_inside)
            && let Some(call) = self.id_of(name)
        {
            diagnosis::note_call_of_this_thread(call);
            marks.enter(call);
        }
    }

    /// The call of this name, if the binding has one.
    pub fn id_of(&self, name: &str) -> Option<CallId> {
        let mut places = self.names.match_indices(name).map(|(start, _)| CallId(start as u32));
        places.find(|call| call.name(self.names) == name)
    }

    #[inline(always)]
    pub fn is_profiled(&self) -> bool {
        self.is_profiled.load(Relaxed)
    }

    /// Without `--profile`, this is one test.
    #[inline(always)]
    pub fn if_profiled(&self, action: impl FnOnce(&Profile)) {
        #[cold]
        #[inline(never)]
        fn act(guard: &CallGuard, action: impl FnOnce(&Profile)) {
            guard.runtime().profile().map(action);
        }
        if self.is_profiled() {
            act(self, action);
        }
    }

    /// Whether this process is a forked child, and may not make this call.
    pub fn refuses_child(&self, call: &str) -> bool {
        self.is_child() && !is_local(call)
    }

    pub fn refusal_for_child() -> Error {
        error!(
            Other,
            "this process was forked from a rank, and only the rank itself can communicate; \
             start processes that need MPI with MPI_Comm_spawn"
        )
    }
}

fn is_local(call: &str) -> bool {
    LOCAL.split(' ').any(|start| call.trim_start_matches("MPI_").starts_with(start))
}

/// The message of a panic.
pub fn text_of(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}
