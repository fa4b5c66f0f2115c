//! Send and receive buffers that share memory.
//!
//! The standard forbids that. Here the send data acts as if it had been copied first, which is a
//! local matter and changes nothing that other ranks see.

use candor_pml::{Buffer, Result};

/// Whether the two may share a byte. Interleaved datatypes may give a needless yes.
#[inline]
pub(crate) fn overlap(a: &Buffer, b: &Buffer) -> bool {
    let (a, b) = (a.addresses(), b.addresses());
    a.start.max(b.start) < a.end.min(b.end)
}

/// Whether the two are known to be the same bytes in the same order.
#[inline(always)]
pub(crate) fn same_place(a: &Buffer, b: &Buffer) -> bool {
    a.dense_start().is_some_and(|start| b.dense_start() == Some(start)) && a.len() == b.len()
}

/// Whether two whole buffers are certain to share a byte.
pub fn aliased(a: &Buffer, b: &Buffer) -> bool {
    let dense = a.dense_start().is_some() && b.dense_start().is_some();
    overlap(a, b) && (dense || a.addresses().start == b.addresses().start)
}

/// Copies `source`, unless it is in place already.
#[inline]
pub(crate) fn place(source: &Buffer, target: &Buffer) -> Result<()> {
    if same_place(source, target) { Ok(()) } else { target.copy_from(source) }
}
