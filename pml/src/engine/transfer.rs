//! What a send or receive holds while its data moves, if that takes more than one step.

use candor_btl::Registration;

use super::device::OnDevice;
use super::rendezvous::Fetch;
use crate::Temporary;
use crate::request::RequestId;

/// It is dropped as its request ends, in whatever way. That waits for the GPU's copies and ends the
/// registration, so a request that has ended has let go of its buffer.
#[derive(Default)]
pub struct Transfer {
    /// The body of the RTS, on both sides. A sender has none until it has asked its transport.
    pub source: Option<Box<[u8]>>,
    pub on_device: OnDevice,
    /// A send's data, if its buffer is no longer the program's; or what a receive's gets pass through.
    pub temporary: Option<Temporary>,
    /// Of a send's data.
    pub registration: Option<Registration>,
    /// The bytes that follow the RTS unasked. A receive counts them only if it takes them.
    pub speculative: usize,

    // For a receive.
    /// The send that it has matched, if that is synchronous or has sent an RTS.
    pub send: Option<RequestId>,
    /// That send ends by itself, with the last byte that a CTS has asked for.
    pub needs_no_fin: bool,
    pub fetch: Fetch,
    /// The bytes that were still to come when it sent a CTS.
    pub requested: usize,
    /// The start of an element that a fold has yet to see the end of.
    pub split: Vec<u8>,
}
