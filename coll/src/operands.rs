//! The vectors of a reduction, in the form that algorithms want.

use candor_pml::{Buffer, Result};

use crate::device::is_operand;
use crate::overlap::{overlap, same_place};
use crate::scratch::Scratch;
use crate::shared::{SHORT_FOR_TWO, Shared, TINY_FOR_TWO};
use crate::transfer::Combine;
use crate::waiting::either_way;
use crate::{Channel, Kind, Reduction, Team, Terms};

/// A rank's contribution and the place of its result. Both are dense, and they are one buffer or
/// lie apart. On a rank that gets no result, `output` is empty.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub input: &'a Buffer,
    pub output: &'a Buffer,
    pub reduction: &'a Reduction,
}

impl<'a> Operands<'a> {
    /// The caller's own buffers, where no `send` means in place.
    #[inline]
    pub(crate) fn new(
        send: Option<&'a Buffer>,
        recv: &'a Buffer,
        reduction: &'a Reduction,
    ) -> Self {
        Self { input: send.unwrap_or(recv), output: recv, reduction }
    }

    #[inline]
    pub(crate) fn terms(&self, kind: Kind) -> Terms<'static> {
        Terms::of(kind).operator(self.reduction).bytes(self.input.len())
    }

    /// Whether the caller's own buffers meet the conditions above.
    #[inline(always)]
    pub(crate) fn are_usable(&self) -> bool {
        let Self { input, output, .. } = self;
        let are_dense = input.contiguous().is_some() && output.contiguous().is_some()
            || is_operand(input) && is_operand(output);
        are_dense && (!overlap(input, output) || same_place(input, output))
    }

    /// The team's arena, if it has one in which this reduction can run. Each algorithm reduces in
    /// the same order there as by messages, so that a result's bits never depend on the answer.
    #[either_way]
    #[inline(always)]
    pub(crate) async fn arena<'t, C: Channel>(
        self,
        team: &'t Team<'t, C>,
    ) -> Result<Option<Shared<'t, C>>> {
        let bytes = self.input.len();
        let is_for_fast_boxes = team.size == 2 && bytes > TINY_FOR_TWO && bytes <= SHORT_FOR_TWO;
        let shared = team.shared().filter(|_| !is_for_fast_boxes);
        let Some(shared) = shared.filter(|it| it.can_reduce(self.reduction, bytes)) else {
            return Ok(None);
        };
        Ok((!shared.yields_to_device(bytes, move || self.are_on_device()).await?).then_some(shared))
    }

    pub(crate) fn are_on_device(&self) -> bool {
        self.input.is_on_device() || self.output.is_on_device()
    }

    /// Combines a message with `so_far` into the output.
    #[inline]
    pub(crate) fn onto(&self, so_far: &'a Buffer, message_first: bool) -> Combine<'a> {
        Combine { reduction: self.reduction, operand: so_far, into: self.output, message_first }
    }

    /// The same reduction on other vectors.
    #[inline]
    pub(crate) fn on<'b>(&self, input: &'b Buffer, output: &'b Buffer) -> Operands<'b>
    where
        'a: 'b,
    {
        Operands { input, output, reduction: self.reduction }
    }
}

/// `source` itself if it is dense, and otherwise a packed copy.
pub(crate) fn dense(source: &Buffer, scratch: &mut Scratch) -> Result<Buffer> {
    if is_operand(source) { Ok(source.clone()) } else { scratch.copy_of(source) }
}
