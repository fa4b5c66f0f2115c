//! Point-to-point communication.

pub mod buffer;
pub mod exchange;
pub mod partitioned;
pub mod receive;
pub mod send;

use candor_core::{Party, Status, Tag};

use crate::prelude::*;
use crate::profile;

impl Abi {
    /// What C means by a source or a destination.
    #[inline]
    pub fn party(&self, rank: i32) -> Party {
        match rank {
            0.. => Party::Rank(rank),
            _ if rank == self.any_source => Party::Anyone,
            _ if rank == self.proc_null => Party::Nobody,
            _ => Party::Rank(rank),
        }
    }

    #[inline]
    pub fn tag(&self, tag: i32) -> Tag {
        (tag != self.any_tag).then_some(tag)
    }
}

/// Ends a blocking receive of `datatype`. A truncated one fills the status too.
#[inline(always)]
fn received(
    call: &Call,
    outcome: Status,
    datatype: DatatypeHandle,
    status: StatusArg,
) -> Result<()> {
    status.fill(&outcome);
    profile::ended(call, &outcome, true);
    if !datatype.is_predefined()
        && let Ok(datatype) = datatype.get()
    {
        outcome.verify_values(datatype)?;
    }
    outcome.verify(|| datatype.get().ok().map(|datatype| datatype.size()))
}
