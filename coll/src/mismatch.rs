//! Words for ranks that disagree on a collective call.

use candor_pml::{Class, Error, Primitive, Signature, Status};

use crate::terms::Decoded;
use crate::{Kind, Purpose, Roster, Terms};

const RULE: &str = "All ranks of a communicator must make the same collective calls in the same \
                    order, with matching arguments";

/// The call that a signature stands for, such as "MPI_Bcast of 4 bytes with root 1".
pub fn describe(signature: Signature) -> String {
    phrase(Decoded { element: None, ..signature.into() })
}

/// The program's call that a message with this signature belongs to, if it is one.
pub fn call_name(signature: Signature) -> Option<&'static str> {
    let call = Decoded::from(signature);
    match call.purpose {
        Purpose::Program => call.kind.map(Kind::name),
        Purpose::Fence | Purpose::WindowEnd => Some(call.purpose.name()),
        _ => None,
    }
}

fn phrase(call: Decoded) -> String {
    if call.purpose != Purpose::Program {
        return call.purpose.name().into();
    }
    let mut words = call.kind.map_or("an unknown collective", Kind::name).to_owned();
    if let Some(bytes) = call.bytes {
        words += &format!(" of {}", amount(bytes, call.element));
    }
    let root = call.root.map(|root| format!("root {root}"));
    let details: Vec<&str> = call.operator.into_iter().chain(root.as_deref()).collect();
    if !details.is_empty() {
        words += &format!(" with {}", details.join(" and "));
    }
    words
}

fn amount(bytes: u64, element: Option<Primitive>) -> String {
    match element.map(|it| (it.name(), it.size() as u64)) {
        Some((name, size @ 1..)) if bytes.is_multiple_of(size) => {
            format!("{bytes} bytes ({} x {name})", bytes / size)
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
    (sent, element): (usize, Option<Primitive>),
    expected: usize,
) -> Error {
    let call = phrase(Decoded { bytes: None, ..terms.signature.into() });
    let (sender, me) = (member(roster, from), roster.rank());
    let class = size_class(sent as u64, expected as u64);
    let (sent, expected) =
        (amount(sent as u64, element), amount(expected as u64, terms.label.received));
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
    let (mine, theirs) = (Decoded::from(terms.signature), Decoded::from(status.signature));
    if status.signature.agrees_with(terms.signature) {
        let sent = (status.sent, theirs.element);
        return wrong_size(terms, roster, status.source as usize, sent, expected);
    }
    let (me, other) = (member(roster, roster.rank()), member(roster, status.source as usize));
    let same_call = (mine.kind, mine.purpose) == (theirs.kind, theirs.purpose);
    let by_size = size_class(status.signature.size(), terms.signature.size());
    let stamps = [terms.signature, status.signature].map(Signature::stamp);
    let types_differ = stamps[0] != stamps[1] && !stamps.contains(&0);
    let (subject, class) = if !same_call {
        ("which collective comes next", Class::NotSame)
    } else if mine.root != theirs.root {
        ("the root", Class::NotSame)
    } else if mine.operator != theirs.operator {
        ("the operator", Class::NotSame)
    } else if mine.representation != theirs.representation || types_differ {
        ("the datatype", Class::NotSame)
    } else if mine.is_arrival != theirs.is_arrival && mine.bytes == theirs.bytes {
        ("the form, since a blocking collective never matches a nonblocking one", Class::NotSame)
    } else if terms.sizes.is_some() {
        ("recvcounts", by_size)
    } else {
        ("the size", by_size)
    };
    let sides = match (terms.sizes, terms.single_difference(status.signature)) {
        (Some(sizes), Some((rank, bytes))) => format!(
            "in {}, recvcounts[{rank}] comes to {} on {me} but to {} on {other}",
            mine.kind.map_or("", Kind::name),
            amount(sizes.size_of(rank) as u64, mine.element),
            amount(bytes, theirs.element),
        ),
        _ => format!("{me} is in {}, but {other} is in {}", phrase(mine), phrase(theirs),),
    };
    Error::new(class, format!("ranks disagree on {subject}: {sides}. {RULE}"))
}

/// For a mismatch that no rank could see while it was in the call.
#[cold]
pub(crate) fn in_earlier_call(
    roster: &impl Roster,
    mine: Signature,
    (other, theirs): (usize, Signature),
) -> Error {
    let (me, mine, theirs) = (roster.rank(), phrase(mine.into()), phrase(theirs.into()));
    let sentence = format!(
        "ranks disagreed on an earlier collective call: rank {me} was in {mine}, but rank {other} was in {theirs}. {RULE}"
    );
    Error::new(Class::NotSame, sentence)
}
