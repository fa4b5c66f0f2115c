//! A target's reading of a command on arbitrary bytes, for `tests/fuzz`.

use candor_base::codec::Wire;

use super::command::{Action, Command};
use super::control::Control;
use super::memory::Part;
use super::regions::Regions;
use super::target::Place;

const MEMORY: usize = 1024;
const ATTACHED: [std::ops::Range<usize>; 2] = [64..256, 320..960];
/// A type may name the same bytes again and again, and the work grows with that.
const LONGEST_ACCESS: usize = 32 << 10;

/// A command to a dynamic window, which must touch only attached memory.
pub fn command(message: &[u8]) {
    let Ok((mut command, inline)) = Command::read(message) else { return };
    let is_access = matches!(
        command.action,
        Action::Put | Action::Get | Action::Update(_) | Action::CompareAndSwap
    );
    if !is_access || !command.is_inline() || command.packed.len() > LONGEST_ACCESS {
        return;
    }
    let (mut memory, mut regions) = (vec![0xa5_u8; MEMORY], Regions::default());
    let start = memory.as_mut_ptr().expose_provenance();
    ATTACHED.iter().for_each(|it| regions.attach(start + it.start..start + it.end, Place::Private));
    command.offset = command.offset.wrapping_add(start);

    let (description, data) = inline.split_at(command.description_len);
    let Ok(datatype) = command.datatype(description) else { return };
    let span = command.span(&datatype);
    if regions.check(&span, 0).is_err() {
        return;
    }
    static CONTROL: std::sync::LazyLock<Control> = std::sync::LazyLock::new(Control::default);
    // SAFETY: the span has been checked.
    let target = unsafe { span.buffer(Part { base: 0, control: &CONTROL }) }.expect("host memory");
    if let Action::Get = command.action {
        crate::internal::copy_of(&target, Vec::new()).expect("host memory");
    } else {
        command.change(&CONTROL.guard, &target, data).expect("host memory");
    }
    let mut unattached = (0..MEMORY).filter(|at| !ATTACHED.iter().any(|it| it.contains(at)));
    assert!(unattached.all(|at| memory[at] == 0xa5));
}

/// As [`command`], with a header whose lengths fit what follows, so that more cases get past it.
pub fn well_formed_command(bytes: &[u8]) {
    let &[code, first, second, reply, offset, start, len, data_len, ref description @ ..] = bytes
    else {
        return;
    };
    let [offset, start, len, data_len] = [offset, start, len, data_len].map(usize::from);
    let Some(action) = Action::take(&mut &[code % 4, first, second][..]) else { return };
    let (wants_reply, packed, description_len) =
        (reply % 2 == 1, start..start + len, description.len());
    let header =
        Command { action, wants_reply, offset: 4 * offset, packed, description_len, data_len };
    command(&[&header.header(), description, &vec![1; data_len]].concat());
}
