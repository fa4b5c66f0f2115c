//! Buffers that run past the end of their variable or allocation.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use candor_base::sys::heap;
use candor_base::sys::loader::{self, Object};
use candor_pml::{Class, Result};
use candor_watch::{Frame, Variable};

use super::{Checker, Use, found};

/// No thread's frames are taken to reach further.
const LARGEST_STACK: usize = 1 << 30;
/// Each costs a reading of debug information, or a walk of the heap.
const MOST_LOOKUPS: usize = 256;

#[derive(Default)]
pub(super) struct Bounds {
    /// The program with its static variables, once it has been found and they have been needed.
    executable: Option<Option<(Object, Option<Vec<Variable>>)>>,
    /// By the address of a call.
    locals: HashMap<usize, Vec<Variable>>,
    /// Addresses that only looked like those of allocations.
    cleared: HashSet<usize>,
}

/// A variable or an allocation.
struct Holder {
    what: String,
    place: Range<usize>,
    /// A buffer that ends beyond this is certainly too long.
    limit: usize,
}

/// The variables count from `base`.
fn find(variables: &[Variable], base: usize, address: usize) -> Option<Holder> {
    let reach = |it: &Variable, bytes: u64| {
        let start = base.wrapping_add_signed(it.offset as isize);
        start..start.saturating_add(bytes as usize)
    };
    let holders = variables.iter().filter(|it| reach(it, it.size).contains(&address));
    holders.max_by_key(|it| reach(it, it.size).end).map(|it| Holder {
        what: format!("the variable `{}`", it.name),
        place: reach(it, it.size),
        limit: reach(it, it.room).end,
    })
}

impl Bounds {
    fn of_static(&mut self, address: usize) -> Option<Holder> {
        let program = || loader::loaded_objects().into_iter().find(Object::is_executable);
        let executable = self.executable.get_or_insert_with(|| Some((program()?, None)));
        let (object, variables) =
            executable.as_mut().filter(|(object, _)| object.holds(address))?;
        find(
            variables.get_or_insert_with(|| Variable::statics(&object.file())),
            object.bias,
            address,
        )
    }

    fn of_local(&mut self, address: usize) -> Option<Holder> {
        let here = std::ptr::from_ref(&address).addr();
        address.checked_sub(here).filter(|&distance| distance < LARGEST_STACK)?;
        // A frame ends at its caller's stack pointer, which is also what its variables count from.
        let (mut call, mut owner) = (0, None);
        loader::walk_stack(|caller, stack_pointer| {
            owner = (stack_pointer > address).then_some((call, stack_pointer));
            call = caller;
            owner.is_none()
        });
        let (call, base) = owner?;
        if !self.locals.contains_key(&call) && self.locals.len() < MOST_LOOKUPS {
            let object = loader::loaded_objects().into_iter().find(|it| it.holds(call));
            let variables = object.map(|it| Variable::locals(&Frame::at(&it, call)));
            self.locals.insert(call, variables.unwrap_or_default());
        }
        find(self.locals.get(&call)?, base, address)
    }

    fn of_allocation(&mut self, span: &Range<usize>) -> Option<Holder> {
        let size = heap::apparent_size(span.start).filter(|&size| size < span.len())?;
        if self.cleared.contains(&span.start) || self.cleared.len() >= MOST_LOOKUPS {
            return None;
        } else if !heap::is_allocation(span.start) {
            self.cleared.insert(span.start);
            return None;
        }
        let (what, limit) =
            ("its allocation, as malloc has rounded it up".into(), span.start + size);
        Some(Holder { what, place: span.start..limit, limit })
    }
}

impl Checker {
    /// A datatype with gaps may well span several variables, so only dense data is judged.
    pub fn inspect_bounds(&self, data: &Use) -> Result<()> {
        let span = data.buffer.addresses();
        // Addresses may also have made a dense type of variables that happen to be neighbours.
        let is_plain = data.datatype.as_predefined().is_some()
            || data.datatype.true_lower_bound() == 0 && data.datatype.size() < span.len();
        if data.buffer.contiguous().is_none() || !is_plain {
            return Ok(());
        }
        let bounds = &mut *self.bounds.lock();
        let known = bounds.of_static(span.start).or_else(|| bounds.of_local(span.start));
        match known.or_else(|| bounds.of_allocation(&span)) {
            Some(Holder { what, place, limit }) if span.end > limit => found(
                Class::Buffer,
                format!(
                    "the buffer's {} bytes run {} past the end of {what}, which has {}. Check the \
                     count and the size of an element",
                    span.len(),
                    span.end - place.end,
                    place.len()
                ),
            ),
            _ => Ok(()),
        }
    }
}
