//! What an origin asks of a target that it cannot reach through memory.
//!
//! A command is one message: a header, a description of the target's datatype unless that is
//! dense, and data. If those exceed [`INLINE`], each follows in a message of its own. A target
//! carries out each origin's commands in order, so a reply confirms all that came before it.

use std::ops::Range;

use candor_base::codec::Wire;
use candor_base::{travels_as, wire};
use candor_coll::Predefined;
use candor_pml::{Buffer, Datatype, Error, Lane, Primitive, Result, error};

use super::control::{Guard, LockKind};
use super::span::Span;
use super::update::{MAX_SWAPPED, Update, compare_and_swap};
use crate::Communicator;
use crate::internal::Line;

/// The most description and data that travel with the header.
pub(super) const INLINE: usize = 8 << 10;
/// No header is longer.
pub(super) const HEADER: usize = 48;

/// The kinds of message on a window's communicator.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Command,
    Attachment,
    Reply,
    /// From a target, before its reply: the sentence for an access that has failed.
    Fault,
    /// From `MPI_Win_post` to `MPI_Win_start`.
    Posted,
    /// From `MPI_Win_complete` to `MPI_Win_wait`: how many commands the origin has ever sent to the
    /// target, or nothing if it knows them to be done.
    Completed,
}

impl Tag {
    pub fn line(self, comm: &Communicator, rank: u32) -> Line {
        comm.line(Lane::Window, rank, self as i32)
    }
}

wire! {
    #[derive(Clone, Copy)]
    pub(super) enum Action {
        Put,
        Get,
        Update(Update),
        CompareAndSwap,
        /// The origin's later commands wait until the lock is free.
        Lock(LockKind),
        Unlock(LockKind),
        /// Only a reply is wanted.
        Flush,
        /// A rank on the target's host has left its lock.
        LockLeft,
        /// From a target: this rank's lock has gone ahead of a writer.
        Overtook,
    }
}

wire! {
    #[derive(Clone)]
    pub(super) struct Command {
        pub action: Action,
        /// The reply holds the target's old bytes, if the command touches any.
        pub wants_reply: bool,
        /// As in a [`Span`].
        pub offset: usize,
        pub packed: Range<usize>,
        pub description_len: usize,
        pub data_len: usize,
    }
}

travels_as! {
    LockKind => u8, |&kind| kind as u8, |kind| {
        [Self::Shared, Self::Exclusive, Self::Overtaking].get(usize::from(kind)).copied()
    };
    Update => [u8; 2], |it| [it.operator as u8, it.primitive as u8], |[operator, of]: [u8; 2]| {
        Self::of(*Predefined::ALL.get(usize::from(operator))?, *Primitive::ALL.get(usize::from(of))?)
    };
}

impl Action {
    /// Does an access to memory that this process can load and store.
    #[inline(always)]
    pub fn perform(
        self,
        guard: &Guard,
        target: &Buffer,
        data: &Buffer,
        reply: Option<&Buffer>,
    ) -> Result<()> {
        match (self, reply) {
            (Self::Update(update), _) => update.apply(guard, target, data, reply),
            (Self::CompareAndSwap, Some(old)) => compare_and_swap(guard, target, data, old),
            (Self::Get, Some(into)) => into.copy_from(target),
            _ => target.copy_from(data),
        }
    }
}

impl Command {
    /// One that touches no window memory.
    pub fn bare(action: Action) -> Self {
        Self {
            action,
            wants_reply: false,
            offset: 0,
            packed: 0..0,
            description_len: 0,
            data_len: 0,
        }
    }

    pub fn is_inline(&self) -> bool {
        self.description_len.saturating_add(self.data_len) <= INLINE
    }

    /// The start of a message, with room for what is to follow in it.
    pub fn header(&self) -> Vec<u8> {
        let inline = if self.is_inline() { self.description_len + self.data_len } else { 0 };
        let mut message = Vec::with_capacity(HEADER + inline);
        self.put(&mut message);
        message
    }

    /// Also gives what follows the header.
    pub fn read(mut message: &[u8]) -> Result<(Self, &[u8])> {
        let command = Self::take(&mut message).filter(|it| it.has_fitting_lengths(message.len()));
        Ok((command.ok_or_else(malformed)?, message))
    }

    fn has_fitting_lengths(&self, inline: usize) -> bool {
        let (len, data) = (self.packed.len(), self.data_len);
        let is_access = len > 0 && self.packed.end <= isize::MAX as usize;
        let suits_action = match self.action {
            Action::Put | Action::Get => is_access && data <= len,
            Action::Update(update) => {
                is_access && data <= len && len.is_multiple_of(update.primitive.size())
            }
            Action::CompareAndSwap => {
                is_access && len <= MAX_SWAPPED && data == 2 * len && self.wants_reply
            }
            _ => true,
        };
        suits_action && inline == if self.is_inline() { self.description_len + data } else { 0 }
    }

    /// The type of the target's memory, from the description that came with the command.
    pub fn datatype(&self, mut description: &[u8]) -> Result<Datatype> {
        if description.is_empty() {
            return Ok(Datatype::BYTE);
        }
        let datatype = Datatype::decode(&mut description)?;
        if datatype.size() == 0 {
            return Err(malformed());
        }
        datatype.packed_size(self.span(&datatype).count()).and(Ok(datatype))
    }

    pub fn span<'a>(&self, datatype: &'a Datatype) -> Span<'a> {
        Span { offset: self.offset, datatype, packed: self.packed.clone() }
    }

    /// Carries out a command that writes. Gives the former bytes, if a reply is wanted.
    pub fn change(&self, guard: &Guard, target: &Buffer, data: &[u8]) -> Result<Vec<u8>> {
        let mut old = vec![0; if self.wants_reply { target.len() } else { 0 }];
        // SAFETY: neither is used after this call, and the data is only read.
        let [operand, result] = [std::ptr::from_ref(data).cast_mut(), &raw mut *old]
            .map(|bytes| unsafe { Buffer::bytes(bytes.cast(), bytes.len()) });
        self.action
            .perform(guard, target, &operand, self.wants_reply.then_some(&result))
            .map(|()| old)
    }
}

#[cold]
fn malformed() -> Error {
    error!(
        Intern,
        "a peer sent a malformed one-sided command; do all ranks run one build of Candor?"
    )
}

#[cfg(test)]
mod tests {
    use candor_pml::datatype::Recipe;

    use super::*;

    fn is_accepted(action: Action, packed: Range<usize>, data_len: usize, inline: usize) -> bool {
        let command = Command { packed, data_len, wants_reply: true, ..Command::bare(action) };
        Command::read(&[command.header(), vec![0; inline]].concat()).is_ok()
    }

    #[test]
    fn a_command_whose_lengths_do_not_fit_is_refused() {
        let sum = Action::Update(Update::of(Predefined::Sum, Primitive::Int).unwrap());
        assert!(is_accepted(Action::Put, 0..8, 8, 8) && is_accepted(sum, 4..12, 8, 8));
        assert!(is_accepted(Action::CompareAndSwap, 0..4, 8, 8));
        for (action, packed, data_len, inline) in [
            (Action::Put, 0..8, 8, 7),
            (Action::Put, 0..8, 9, 9),
            (Action::Get, 8..8, 0, 0),
            (Action::Get, 0..usize::MAX, 0, 0),
            (sum, 0..6, 4, 4),
            (Action::CompareAndSwap, 0..4, 4, 4),
            (Action::CompareAndSwap, 0..32, 64, 64),
        ] {
            assert!(!is_accepted(action, packed.clone(), data_len, inline), "{packed:?}");
        }
    }

    #[test]
    fn a_type_without_data_is_refused() {
        let mut description = Vec::new();
        let empty = Datatype::committed(Recipe::Contiguous { count: 0, old: Datatype::BYTE });
        empty.unwrap().encode(&mut description);
        let command = Command { packed: 0..1, ..Command::bare(Action::Get) };
        assert!(command.datatype(&description).is_err());
    }
}
