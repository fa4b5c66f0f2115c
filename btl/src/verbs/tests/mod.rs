//! The transport on a model of adapters, and on a real one.

mod model;
mod on_adapter;
mod on_model;

use crate::Span;

/// For addresses of memory that a test or the transport has mapped on the host, and keeps.
fn on_host(address: usize, len: usize) -> Span {
    // SAFETY: as above.
    unsafe { Span::new(address, len, None) }
}
