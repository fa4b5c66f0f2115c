//! Words for ranks that disagree on a collective call.

use candor_pml::{Class, Error, Signature, Status};

use crate::terms::Decoded;
use crate::{Kind, Purpose, Roster, Terms};

/// The call that a signature stands for, such as "MPI_Bcast of 4 bytes with root 1".
pub fn describe(signature: Signature) -> String {
    phrase(signature.into(), 1)
}

fn phrase(call: Decoded, element: usize) -> String {
    if call.purpose != Purpose::Program {
        return call.purpose.name().into();
    }
    let mut words = call.kind.map_or("an unknown collective", Kind::name).to_owned();
    if let Some(bytes) = call.bytes {
        words += &format!(" of {}", amount(bytes, element));
    }
    let root = call.root.map(|root| format!("root {root}"));
    let details: Vec<&str> = call.operator.into_iter().chain(root.as_deref()).collect();
    if !details.is_empty() {
        words += &format!(" with {}", details.join(" and "));
    }
    words
}

fn amount(bytes: u64, element: usize) -> String {
    match element as u64 {
        element @ 2.. if bytes.is_multiple_of(element) => {
            format!("{bytes} bytes ({} x {element})", bytes / element)
        }
        _ => format!("{bytes} bytes"),
    }
}

fn member(roster: &impl Roster, member: usize) -> String {
    match member.checked_sub(roster.size()) {
        Some(rank) => format!("rank {rank} of the remote group"),
        None => format!("rank {member}"),
    }
}

fn size_class(sent: u64, expected: u64) -> Class {
    if sent > expected { Class::Truncate } else { Class::NotSame }
}

/// A pair's sizes differ. `from` may be this rank itself.
#[cold]
pub(crate) fn wrong_size(
    terms: &Terms,
    roster: &impl Roster,
    from: usize,
    sent: usize,
    expected: usize,
) -> Error {
    let call = phrase(Decoded { bytes: None, ..terms.signature.into() }, 1);
    let (sender, me) = (member(roster, from), roster.rank());
    let class = size_class(sent as u64, expected as u64);
    let [sent, expected] = [sent, expected].map(|bytes| amount(bytes as u64, terms.element));
    let sentence = format!(
        "the sizes in {call} do not match: {sender} sends {sent} to rank {me}, which expects \
         {expected}. Count times datatype must be the same on both sides"
    );
    Error::new(class, sentence)
}

/// The message that `status` describes was not the `expected` bytes under these terms.
#[cold]
pub(crate) fn explain(
    terms: &Terms,
    roster: &impl Roster,
    status: &Status,
    expected: usize,
) -> Error {
    if status.signature == terms.signature {
        return wrong_size(terms, roster, status.source as usize, status.sent, expected);
    }
    let (mine, theirs) = (Decoded::from(terms.signature), Decoded::from(status.signature));
    let (me, other) = (member(roster, roster.rank()), member(roster, status.source as usize));
    let same_call = (mine.kind, mine.purpose) == (theirs.kind, theirs.purpose);
    let by_size = size_class(status.signature.bytes, terms.signature.bytes);
    let (subject, class) = if !same_call {
        ("which collective comes next", Class::NotSame)
    } else if mine.root != theirs.root {
        ("the root", Class::NotSame)
    } else if mine.operator != theirs.operator {
        ("the operator", Class::NotSame)
    } else if terms.sizes.is_some() {
        ("recvcounts", by_size)
    } else {
        ("the size", by_size)
    };
    let sides = match (terms.sizes, terms.single_difference(status.signature)) {
        (Some(sizes), Some((rank, bytes))) => format!(
            "in {}, recvcounts[{rank}] comes to {} on {me} but to {} on {other}",
            mine.kind.map_or("", Kind::name),
            amount(sizes.size_of(rank) as u64, terms.element),
            amount(bytes, terms.element),
        ),
        _ => format!(
            "{me} is in {}, but {other} is in {}",
            phrase(mine, terms.element),
            phrase(theirs, if same_call { terms.element } else { 1 }),
        ),
    };
    let sentence = format!(
        "ranks disagree on {subject}: {sides}. All ranks of a communicator must make the same \
         collective calls in the same order, with matching arguments"
    );
    Error::new(class, sentence)
}
