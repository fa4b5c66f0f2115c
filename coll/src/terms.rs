//! What all ranks must agree on in a call. Every message carries it as its signature.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use candor_pml::{Primitive, Signature, Stamp};

use crate::{Blocks, Predefined, Reduction};

named_enum! {
    pub enum Kind {
        Barrier "MPI_Barrier",
        Bcast "MPI_Bcast",
        Gather "MPI_Gather",
        Gatherv "MPI_Gatherv",
        Scatter "MPI_Scatter",
        Scatterv "MPI_Scatterv",
        Allgather "MPI_Allgather",
        Allgatherv "MPI_Allgatherv",
        Alltoall "MPI_Alltoall",
        Alltoallv "MPI_Alltoallv/w",
        Reduce "MPI_Reduce",
        Allreduce "MPI_Allreduce",
        ReduceScatterBlock "MPI_Reduce_scatter_block",
        ReduceScatter "MPI_Reduce_scatter",
        Scan "MPI_Scan",
        Exscan "MPI_Exscan",
        NeighbourAllgather "MPI_Neighbor_allgather(v)",
        NeighbourAlltoall "MPI_Neighbor_alltoall(v/w)",
    }
}

named_enum! {
    /// For whom a collective runs.
    pub enum Purpose {
        Program "the program's own call",
        Communicator "a call that makes or ends a communicator",
        Window "a collective call on a window",
        File "a collective call on a file",
        Fence "MPI_Win_fence",
        WindowEnd "MPI_Win_free",
        Arrival "the barrier with which `mpirun --check` begins a blocking call",
    }
}

/// What a call's terms need beyond the collective's description.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    pub purpose: Purpose,
    /// What the data that this rank sends and receives is made of, if each is of one type.
    pub sent: Option<Primitive>,
    pub received: Option<Primitive>,
    /// A block may be longer than its data, as the established libraries allow.
    pub is_roomy: bool,
    pub stamp: Stamp,
}

impl Label {
    pub const COMMUNICATOR: Label = Label::of(Purpose::Communicator, None);
    pub const WINDOW: Label = Label::of(Purpose::Window, None);
    pub const FENCE: Label = Label::of(Purpose::Fence, None);
    pub const WINDOW_END: Label = Label::of(Purpose::WindowEnd, None);
    pub const FILE: Label = Label::of(Purpose::File, None);

    #[inline]
    const fn of(purpose: Purpose, element: Option<Primitive>) -> Self {
        Self { purpose, sent: element, received: element, is_roomy: false, stamp: 0 }
    }

    #[inline]
    pub const fn program(element: Option<Primitive>) -> Self {
        Self::of(Purpose::Program, element)
    }
}

// The fields of `Signature::call`, above `Signature::RECURRING`. The detail is the root plus one, or a
// digest of every rank's size.
const KIND: u32 = 1;
const PURPOSE: u32 = 6;
const OPERATOR: u32 = 9;
const REPRESENTATION: u32 = 13;
const SIZED: u32 = 20;
const DETAIL: u32 = 21;

/// All operators that programs define count as one.
const USER_OPERATOR: u64 = 15;

pub struct Terms<'a> {
    kind: Kind,
    pub(crate) signature: Signature,
    pub(crate) label: Label,
    pub(crate) sizes: Option<&'a Blocks>,
    /// [`Signature::ON_DEVICE`], or zero.
    heard: AtomicU64,
}

impl<'a> Terms<'a> {
    #[inline]
    pub fn of(kind: Kind) -> Self {
        let signature = Signature { call: (kind as u64) << KIND, bytes: 0 };
        Self { kind, signature, label: Label::program(None), sizes: None, heard: AtomicU64::new(0) }
    }

    #[inline]
    fn with(mut self, field: u32, value: u64) -> Self {
        self.signature.call |= value << field;
        self
    }

    #[inline]
    pub(crate) fn labelled(mut self, label: Label) -> Self {
        // A communicator without a parent is made in a context that its members' names determine.
        if label.purpose == Purpose::Communicator {
            self.signature.call |= Signature::RECURRING;
        }
        // An allgather's size is that of the blocks which it fills.
        let is_allgather = matches!(self.kind, Kind::Allgather | Kind::Allgatherv);
        let element = if is_allgather { label.received } else { label.sent };
        self.signature.bytes |= element.map_or(0, |it| it as u64 + 1) << Signature::REMARK;
        self.signature.bytes |= if label.is_roomy { Signature::ROOMY } else { 0 };
        self.signature.bytes |= u64::from(label.stamp) << Signature::STAMP;
        Self { label, ..self.with(PURPOSE, label.purpose as u64) }
    }

    /// The signature of a message that is sent now.
    #[inline(always)]
    pub(crate) fn outgoing(&self) -> Signature {
        Signature { bytes: self.signature.bytes | self.heard.load(Relaxed), ..self.signature }
    }

    #[inline(always)]
    pub(crate) fn hear_of_device(&self) {
        self.heard.store(Signature::ON_DEVICE, Relaxed);
    }

    pub(crate) fn has_heard_of_device(&self) -> bool {
        self.heard.load(Relaxed) != 0
    }

    #[inline]
    pub(crate) fn has_user_operator(&self) -> bool {
        field(self.signature.call, OPERATOR, REPRESENTATION) as u64 == USER_OPERATOR
    }

    /// Whether every rank can tell from these terms that the call moves no data.
    #[inline]
    pub fn moves_nothing(&self) -> bool {
        self.signature.call >> SIZED & 1 == 1 && self.signature.size() == 0
    }

    #[inline]
    pub(crate) fn root(self, root: usize) -> Self {
        self.with(DETAIL, root as u64 + 1)
    }

    #[inline]
    pub(crate) fn operator(self, reduction: &Reduction) -> Self {
        let code = reduction.as_predefined().map(|(operator, _)| operator as u64 + 1);
        self.with(OPERATOR, code.unwrap_or(USER_OPERATOR))
            .with(REPRESENTATION, reduction.representation().into())
    }

    /// A size that all ranks pass. Without one, each message's own length is still compared.
    #[inline]
    pub(crate) fn bytes(mut self, bytes: usize) -> Self {
        self.signature.bytes = bytes as u64;
        self.with(SIZED, 1)
    }

    /// The sizes of all blocks, which all ranks pass.
    #[inline]
    pub(crate) fn sizes(self, blocks: &'a Blocks) -> Self {
        if let Some(each) = blocks.each() {
            return self.bytes(each);
        }
        let terms = blocks.parts().iter().enumerate();
        let digest = terms.fold(0u64, |sum, (rank, block)| {
            sum.wrapping_add(weight(rank).wrapping_mul(block.len() as u64))
        });
        Self { sizes: Some(blocks), ..self.bytes(blocks.total()).with(DETAIL, digest) }
    }

    /// If the other side's sizes differ from these for one rank only: that rank, and their size.
    ///
    /// The digest is a weighted sum, so the two then differ by that rank's weight times the
    /// difference of the totals.
    pub(crate) fn single_difference(&self, theirs: Signature) -> Option<(usize, u64)> {
        let (blocks, mine) = (self.sizes?.parts(), self.signature);
        let excess = theirs.size().wrapping_sub(mine.size());
        let explains = |&rank: &usize| {
            mine.call.wrapping_add(weight(rank).wrapping_mul(excess) << DETAIL) == theirs.call
        };
        let rank = (0..blocks.len()).find(explains)?;
        Some((rank, (blocks[rank].len() as u64).checked_add_signed(excess as i64)?))
    }
}

/// Odd, so that a single difference always shows, and far from linear in the rank.
#[inline]
fn weight(rank: usize) -> u64 {
    let spread = (rank as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (spread ^ spread >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 8 | 1
}

#[inline]
fn field(call: u64, from: u32, to: u32) -> usize {
    (call >> from & ((1 << (to - from)) - 1)) as usize
}

/// A signature, read back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Decoded {
    pub kind: Option<Kind>,
    /// An [arrival](Purpose::Arrival) counts as the program's call.
    pub purpose: Purpose,
    pub is_arrival: bool,
    pub operator: Option<&'static str>,
    pub representation: usize,
    pub element: Option<Primitive>,
    pub root: Option<u64>,
    pub bytes: Option<u64>,
}

impl From<Signature> for Decoded {
    fn from(signature @ Signature { call, bytes }: Signature) -> Self {
        use Kind::*;

        let element = (bytes >> Signature::REMARK & 0x7f).checked_sub(1);
        let field = |from, to| field(call, from, to);
        let kind = Kind::ALL.get(field(KIND, PURPOSE)).copied();
        let rooted = matches!(kind, Some(Bcast | Gather | Gatherv | Scatter | Scatterv | Reduce));
        let name = |code| Predefined::ALL.get(code).map(|operator: &Predefined| operator.name());
        let operator = field(OPERATOR, REPRESENTATION).checked_sub(1);
        let purpose = Purpose::ALL.get(field(PURPOSE, OPERATOR)).copied();
        Self {
            kind,
            purpose: purpose.filter(|&it| it != Purpose::Arrival).unwrap_or(Purpose::Program),
            is_arrival: purpose == Some(Purpose::Arrival),
            operator: operator.map(|code| name(code).unwrap_or("a user-defined operator")),
            representation: field(REPRESENTATION, SIZED),
            element: element.and_then(|it| Primitive::ALL.get(it as usize).copied()),
            root: (call >> DETAIL).checked_sub(1).filter(|_| rooted),
            bytes: (field(SIZED, DETAIL) == 1).then_some(signature.size()),
        }
    }
}
