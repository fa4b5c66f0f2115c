//! What stands behind an `MPI_Group`.

use crate::prelude::*;

stored!(Group => raw::Group, |name| (name == "MPI_GROUP_EMPTY").then(raw::Group::default));

impl GroupOut {
    /// Stores a handle to the group, which is `MPI_GROUP_EMPTY` if it has no members.
    pub fn create_from(self, group: raw::Group) -> Result<()> {
        self.set(if group.is_empty() { GroupHandle::EMPTY } else { Handle::insert(group)? });
        Ok(())
    }
}
