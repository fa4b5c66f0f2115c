//! What stands behind an `MPI_Request`.

use crate::errors::Subject;
use crate::prelude::*;
use crate::profile;

pub struct Request {
    pub operation: raw::Request,
    /// Whose error handler hears if the operation fails.
    pub owner: Subject,
    /// The call that made it, such as `MPI_Irecv`.
    pub origin: &'static str,
}

stored!(Request => Request);

impl RequestOut {
    /// Returns an operation to the user. Its errors go where the call's own would.
    #[inline(always)]
    pub fn issue(self, call: &Call, operation: raw::Request) -> Result<()> {
        let is_persistent = operation.is_persistent();
        let handle =
            self.create(Request { operation, owner: call.subject(), origin: call.name })?;
        if is_persistent {
            profile::made_persistent(handle);
        }
        Ok(())
    }
}

impl RequestHandle {
    /// The operation. The rest of the call's errors go to its owner.
    #[inline]
    pub fn operation(self, call: &Call) -> Result<&'static raw::Request> {
        let request = self.get()?;
        call.blame(request.owner);
        Ok(&request.operation)
    }
}

impl StatusArg {
    #[inline]
    pub fn fill(self, status: &raw::Status) {
        let abi = self.abi();
        if self.is_ignored() {
            return;
        }
        let source = match status.source {
            raw::Party::Rank(rank) => rank,
            raw::Party::Anyone => abi.any_source,
            raw::Party::Nobody => abi.proc_null,
        };
        self.set(source, status.tag.unwrap_or(abi.any_tag), status.bytes, status.cancelled);
    }
}
