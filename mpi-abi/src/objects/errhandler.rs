//! What stands behind an `MPI_Errhandler`.

use std::sync::atomic::AtomicUsize;

use crate::prelude::*;

#[derive(Clone, Copy)]
pub enum Action {
    Abort,
    Return,
    /// Calls the user's function, which serves objects of the kind with this noun.
    Call(Callback, &'static str),
}

pub struct Errhandler {
    pub action: Action,
    /// The handles that the user has yet to free.
    pub held: AtomicUsize,
    /// Those, and the objects to which it is assigned.
    pub references: AtomicUsize,
}

impl Errhandler {
    pub fn new(action: Action) -> Self {
        Self { action, held: AtomicUsize::new(1), references: AtomicUsize::new(1) }
    }
}

stored!(Errhandler => Errhandler, |name| match name {
    "MPI_ERRORS_ARE_FATAL" | "MPI_ERRORS_ABORT" => Some(Errhandler::new(Action::Abort)),
    "MPI_ERRORS_RETURN" => Some(Errhandler::new(Action::Return)),
    _ => None,
});
