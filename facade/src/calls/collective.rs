//! Collectives. In place they are generic, so that a program compiles only those that it uses.

use candor_core::collective::*;
use candor_core::{self as raw, Result};

use super::calls;
use crate::cross::enums;
use crate::{Comm, Handle, Request, endpoint, library};

/// A collective that can cross.
pub trait Known: Collective + Into<AnyCollective> + 'static {}

macro_rules! known {
    ($($name:ident),*) => {
        pub enum AnyCollective {
            $($name($name)),*
        }

        enums!(AnyCollective { $($name(collective)),* });

        $(
            impl Known for $name {}

            impl From<$name> for AnyCollective {
                fn from(collective: $name) -> Self {
                    Self::$name(collective)
                }
            }
        )*

        /// Evaluates the expression with the variable as its own type.
        macro_rules! whichever {
            ($collective:ident, $action:expr) => {
                match $collective {
                    $(AnyCollective::$name($collective) => $action),*
                }
            };
        }
    };
}

known!(
    Allgather,
    Allreduce,
    Alltoall,
    Barrier,
    Bcast,
    Gather,
    NeighbourExchange,
    Reduce,
    ReduceScatter,
    Scan,
    Scatter
);

/// A persistent collective.
pub struct Starter(Box<dyn Fn() -> Result<raw::Request> + Send + Sync>);

/// Runs a collective to its end.
#[inline(always)]
pub fn run(comm: &Comm, collective: impl Known, label: Label) -> Result<()> {
    match library() {
        None => comm.get().run(&collective, label),
        Some(library) => remote::run_any(library, comm, collective.into(), label),
    }
}

/// For a task: runs a collective in the place that was [reserved](reserve) for it.
pub async fn run_in_turn(turn: Handle<Turn>, collective: impl Known, label: Label) -> Result<()> {
    match library() {
        None => turn.get().run(&collective, label).await,
        Some(library) => {
            remote::start_any(library, turn, collective.into(), label).finished().await
        }
    }
}

pub fn prepare(comm: &Comm, collective: impl Known, label: Label) -> Result<Handle<Starter>> {
    match library() {
        None => Ok(Handle::of(Starter(Box::new(comm.get().starter(collective, label)?)))),
        Some(library) => remote::prepare_any(library, comm, collective.into(), label),
    }
}

calls! {
    /// Takes the next place in the order of the communicator's nonblocking collectives.
    pub fn reserve(comm: &Comm, is_prompt: bool) -> Handle<Turn> {
        Handle::of(comm.get().reserve_nonblocking(is_prompt))
    }

    pub fn start_prepared(starter: &Handle<Starter>) -> Result<Request> {
        starter.get().0().map(Request::of)
    }

    /// The root that has this rank, if there is one.
    pub fn root_at(comm: &Comm, rank: i32) -> Result<Root> {
        comm.get().root_at(rank)
    }

    fn run_any(comm: &Comm, collective: AnyCollective, label: Label) -> Result<()> {
        whichever!(collective, run(comm, collective, label))
    }

    fn start_any(turn: Handle<Turn>, collective: AnyCollective, label: Label) -> Request {
        Request::Task(whichever!(collective, endpoint().spawn(run_in_turn(turn, collective, label))))
    }

    fn prepare_any(comm: &Comm, collective: AnyCollective, label: Label) -> Result<Handle<Starter>> {
        whichever!(collective, prepare(comm, collective, label))
    }
}
