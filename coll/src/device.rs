//! What collectives do differently for data in a GPU's memory.
//!
//! Algorithms send and copy such data like any other. A short vector is reduced in a copy on the
//! host, and a long one where it is.

use std::ops::Range;

use candor_btl::accelerator::Device;
use candor_pml::Buffer;

use crate::operands::Operands;
use crate::{Channel, Collective, Roster, Team};

/// Beyond this size, work and temporary copies stay on the device.
pub(crate) const LONG: usize = 128 << 10;
/// A step costs a GPU tens of microseconds, and it has no cache to stay in.
const SEGMENT: usize = 128 << 20;
const SHORTEST_IN_CHAIN: usize = 4 << 20;

/// The GPUs that the call's buffers are on, if there are any.
#[inline]
pub fn devices_of(collective: &impl Collective) -> Option<Vec<Device>> {
    let is_any = collective.buffers().iter().any(|it| it.iter().any(Buffer::is_on_device));
    is_any.then(|| list_devices(collective.buffers()))
}

#[cold]
fn list_devices(buffers: [&[Buffer]; 2]) -> Vec<Device> {
    let mut devices = Vec::new();
    for device in buffers.into_iter().flatten().filter_map(Buffer::device) {
        devices.extend((!devices.contains(&device)).then_some(device));
    }
    devices
}

/// Whether an algorithm can reduce in this buffer as it is.
#[inline(always)]
pub(crate) fn is_operand(buffer: &Buffer) -> bool {
    buffer.contiguous().is_some() || buffer.len() > LONG && buffer.dense_start().is_some()
}

/// The segments of a long reduction: `share` bytes for each rank, or far more if the vector is on
/// any rank's device. Each message says whether its sender has heard of one, and each rank hears
/// from every other in the course of a segment. So after the first, all know the same.
pub(crate) fn segments<C: Channel>(
    team: &Team<C>,
    share: usize,
    whole: Operands,
) -> impl Iterator<Item = Range<usize>> {
    if whole.are_on_device() && whole.reduction.as_predefined().is_some() {
        team.terms.hear_of_device();
    }
    growing(team, whole, share * team.size, SEGMENT)
}

/// The same for a chain, in which news travels one way. So only the first rank's vector counts, and
/// only where the chain is the whole call, since ranks may have heard different things before a part.
pub(crate) fn chain_segments<C: Channel>(
    team: &Team<C>,
    usual: usize,
    whole: Operands,
) -> impl Iterator<Item = Range<usize>> {
    let is_whole_call = team.size == team.channel.roster().size();
    if is_whole_call
        && team.rank == 0
        && whole.are_on_device()
        && whole.reduction.as_predefined().is_some()
    {
        team.terms.hear_of_device();
    }
    // Enough segments for all ranks to work at once.
    let long = (whole.input.len() / (2 * team.size)).clamp(SHORTEST_IN_CHAIN, SEGMENT);
    growing(team, whole, usual, if is_whole_call { long } else { usual })
}

/// The first has the usual length. The others are long once the rank has heard of a device.
fn growing<C: Channel>(
    team: &Team<C>,
    whole: Operands,
    usual: usize,
    long: usize,
) -> impl Iterator<Item = Range<usize>> {
    let (total, element, mut end) = (whole.input.len(), whole.reduction.element(), None);
    std::iter::from_fn(move || {
        let start = end.map_or(Some(0), |end| (end < total).then_some(end))?;
        let most =
            if start > 0 && team.terms.has_heard_of_device() { usual.max(long) } else { usual };
        Some(start..*end.insert(total.min(start + (most / element).max(1) * element)))
    })
}
