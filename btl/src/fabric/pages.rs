//! A transport's own memory, for an adapter to work on.

use candor_base::sys;

use crate::Span;

/// Zeroed pages. Their owner keeps them until the last operation on them has ended, and lets each
/// part have one user at a time.
pub struct Pages {
    pub span: Span,
    _mapping: Box<dyn Send + Sync>,
}

impl Pages {
    pub fn new(len: usize) -> Result<Self, String> {
        let mapping =
            sys::map(None, len).map_err(|why| format!("there is no memory for buffers: {why}"))?;
        // SAFETY: the pages are only reached by the span from here on, as described above.
        let span = unsafe { Span::new(mapping.as_mut_ptr().expose_provenance(), len, None) };
        Ok(Self { span, _mapping: Box::new(mapping) })
    }
}
