//! Which error handler each object has, and calling it.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::{LazyLock, OnceLock};

use parking_lot::Mutex;
use raw::settings::{OnError, Settings};

use super::Subject;
use crate::objects::errhandler::{Action, Errhandler};
use crate::prelude::*;
use crate::process;

/// The handlers that were set or inherited, by their objects' ids. Until there is one, making and
/// freeing objects takes no lock for them.
static ASSIGNED: OnceLock<Mutex<BTreeMap<u64, ErrhandlerHandle>>> = OnceLock::new();

/// It applies before the runtime has read the settings, which is where a bad value is reported.
pub(crate) static INITIAL: LazyLock<OnError> = LazyLock::new(|| {
    Settings::from_env().map_or(OnError::Fatal, |(settings, _)| settings.initial_errhandler)
});

fn assigned(id: u64) -> Option<ErrhandlerHandle> {
    ASSIGNED.get()?.lock().get(&id).copied()
}

pub fn is_assigned(subject: Subject) -> bool {
    assigned(subject.id.into()).is_some()
}

/// Whose handler hears of an error once the object is freed: its own, if that is a predefined one.
pub fn after_freeing<K: Kind>(object: Handle<K>) -> Subject {
    let handler = assigned(object.id()).unwrap_or(initial(K::CLASS));
    if handler.is_predefined() { handler.into() } else { object.into() }
}

/// The handler behind a handle that the user has not freed.
fn held(handler: ErrhandlerHandle) -> Result<&'static Errhandler> {
    let object = handler.get()?;
    if object.held.load(Acquire) == 0 {
        return Err(error!(Errhandler, "the {handler} has already been freed"));
    }
    Ok(object)
}

/// Refuses a handler that cannot serve objects of this kind.
pub fn check<K: Kind>(handler: ErrhandlerHandle) -> Result<()> {
    match handler.get()?.action {
        Action::Call(_, noun) if noun != K::NOUN => {
            Err(error!(Errhandler, "the {handler} was made for a {noun}, not a {}", K::NOUN))
        }
        _ => Ok(()),
    }
}

pub fn assign<K: Kind>(object: Handle<K>, handler: ErrhandlerHandle) -> Result<()> {
    check::<K>(handler)?;
    handler.get()?.references.fetch_add(1, Relaxed);
    let previous = ASSIGNED.get_or_init(Mutex::default).lock().insert(object.id(), handler);
    previous.into_iter().for_each(release);
    Ok(())
}

/// An object's handler, as a handle that the user must free.
pub fn lend<K: Kind>(object: Handle<K>) -> Result<ErrhandlerHandle> {
    // The lock keeps another thread from replacing and dropping the handler meanwhile.
    let assigned = ASSIGNED.get_or_init(Mutex::default).lock();
    let handler = assigned.get(&object.id()).copied().unwrap_or(initial(K::CLASS));
    let counts = handler.get()?;
    counts.held.fetch_add(1, Relaxed);
    counts.references.fetch_add(1, Relaxed);
    Ok(handler)
}

/// Takes back a handle that the user had.
pub fn give_back(handler: ErrhandlerHandle) -> Result<()> {
    let object = held(handler)?;
    if !handler.is_predefined() {
        object.held.fetch_sub(1, Relaxed);
        release(handler);
    }
    Ok(())
}

/// For an object whose handle has ended.
pub fn forget(id: u64) {
    let previous = ASSIGNED.get().and_then(|all| all.lock().remove(&id));
    previous.into_iter().for_each(release);
}

pub(crate) fn bequeath<K: Stored>(parent: Subject, heir: Handle<K>) -> Result<()> {
    let handler = match parent.kind {
        Class::Errhandler => Some(Handle::from_id(parent.id.into())),
        kind if kind == K::CLASS => assigned(parent.id.into()),
        _ => None,
    };
    handler.filter(|_| !heir.is_null()).map_or(Ok(()), |handler| assign(heir, handler))
}

fn release(handler: ErrhandlerHandle) {
    if handler.get().is_ok_and(|object| object.references.fetch_sub(1, AcqRel) == 1) {
        // Only a predefined handler refuses, and that one is meant to stay.
        _ = handler.remove();
    }
}

fn initial(kind: Class) -> ErrhandlerHandle {
    match kind {
        Class::File => ErrhandlerHandle::ERRORS_RETURN,
        // Any communicator without a handler of its own descends from a predefined one.
        Class::Comm if *INITIAL == OnError::Return => ErrhandlerHandle::ERRORS_RETURN,
        Class::Comm if *INITIAL == OnError::Abort => ErrhandlerHandle::ERRORS_ABORT,
        _ => ErrhandlerHandle::ERRORS_ARE_FATAL,
    }
}

/// Calls the handler that applies to `subject`. `message` is printed if that ends the job.
///
/// A user's handler may change the code, and other libraries then return the new one.
pub fn invoke(subject: Subject, code: &mut i32, message: &str) {
    let id = u64::from(subject.id);
    let done = match subject.kind {
        Class::Comm => invoke_if_live(CommHandle::from_id(id), code, message),
        Class::Win => invoke_if_live(WinHandle::from_id(id), code, message),
        Class::Session => invoke_if_live(SessionHandle::from_id(id), code, message),
        Class::File => {
            invoke_if_live(FileHandle::from_id(id), code, message)
                || invoke_on(FileHandle::NULL, code, message)
        }
        Class::Errhandler => {
            match Handle::<kind::Errhandler>::from_id(id).get().map(|it| it.action) {
                Ok(action @ Action::Call(_, kind::Session::NOUN)) => {
                    act(action, SessionHandle::NULL, code, message)
                }
                Ok(action) => act(action, CommHandle::NULL, code, message),
                Err(_) => false,
            }
        }
        _ => false,
    };
    if !done {
        // MPI-4 moved these errors from MPI_COMM_WORLD to MPI_COMM_SELF. Programs of both ages
        // set the one that they know of.
        let self_is_set = is_assigned(CommHandle::SELF.into());
        invoke_on(if self_is_set { CommHandle::SELF } else { CommHandle::WORLD }, code, message);
    }
}

fn invoke_if_live<K: Stored>(object: Handle<K>, code: &mut i32, message: &str) -> bool {
    object.get().is_ok() && invoke_on(object, code, message)
}

fn invoke_on<K: Kind>(object: Handle<K>, code: &mut i32, message: &str) -> bool {
    let handler = assigned(object.id()).unwrap_or(initial(K::CLASS));
    act(handler.get().map_or(Action::Abort, |handler| handler.action), object, code, message)
}

fn act<K: Kind>(action: Action, object: Handle<K>, code: &mut i32, message: &str) -> bool {
    match action {
        Action::Abort => match crate::abi::families::mixture() {
            Some(mixture) => process::fail(*code, &format!("{message}; {mixture}")),
            None => process::fail(*code, message),
        },
        Action::Return => {}
        Action::Call(callback, _) => {
            type Function = unsafe extern "C" fn(*mut usize, *mut i32, ...);
            // SAFETY: the handler was made for this kind of object, and C and Fortran agree on it.
            unsafe { callback.function::<Function>()(&mut callback.handle(object), code) }
        }
    }
    true
}
