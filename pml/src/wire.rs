//! The packets that engines exchange. All numbers are little-endian.
//!
//! A short message is one [`EAGER`] packet. A long one begins with an [`RTS`], and goes on as
//! `engine/rendezvous` says. A *match header* is the envelope, and in a collective the signature.

#![forbid(unsafe_code)]

use candor_btl::{FIRST_PIECE, Remote};

use crate::message::{Context, Envelope, MatchHeader, Signature};
use crate::request::{RequestId, Role};

/// Match header, then data.
pub const EAGER: u8 = 0;
/// Match header, the send's id, then data. The receiver answers with a FIN.
pub const SYNCHRONOUS: u8 = 1;
/// Ready to send: match header, the send's id, its size, the size of the [`SPECULATIVE`] packet that
/// follows or zero, then a [`Source`] if there is one.
pub const RTS: u8 = 2;
/// The receive's id and an offset, then data.
pub const DATA: u8 = 3;
/// Match header, an error class, then a sentence: the sender has failed in this collective call.
pub const FAILED: u8 = 4;
/// The receive's id, then a [`Source`] on a GPU that has its next bytes.
pub const PIECE: u8 = 64;
/// An empty match header, then bytes for the [listener](crate::Endpoint::listen).
pub const NOTICE: u8 = 66;
/// The first bytes of the message whose RTS was the packet before.
pub const SPECULATIVE: u8 = 68;

/// The sizes of a match header, without a signature and with one.
pub const UNSIGNED: usize = 24;
pub const SIGNED: usize = 40;

/// A header under construction, of at most `N` bytes.
pub struct Header<const N: usize = FIRST_PIECE> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Header<N> {
    #[inline]
    pub fn new() -> Self {
        Self { bytes: [0; N], len: 0 }
    }

    /// `signature` is given exactly if the envelope's lane has them.
    #[inline(always)]
    pub fn of(envelope: &Envelope, signature: Option<&Signature>) -> Self {
        let mut header = Self::new();
        header.push(envelope.context.0);
        header.push(envelope.context.1);
        header.push(u64::from(envelope.source) | u64::from(envelope.tag as u32) << 32);
        if let Some(signature) = signature {
            header.push(signature.call);
            header.push(signature.bytes);
        }
        header
    }

    #[inline(always)]
    pub fn push(&mut self, word: u64) {
        self.bytes[self.len..self.len + 8].copy_from_slice(&word.to_le_bytes());
        self.len += 8;
    }

    pub fn replace_last(&mut self, word: u64) {
        self.len -= 8;
        self.push(word);
    }

    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Reads a header off the front of a packet's first piece. `None` means that it is too short.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    #[inline(always)]
    pub fn word(&mut self) -> Option<u64> {
        let (word, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_le_bytes(*word))
    }

    /// That of a message whose data is the rest of the piece.
    #[inline(always)]
    pub fn match_header(&mut self) -> Option<MatchHeader> {
        let context = Context(self.word()?, self.word()?);
        let address = self.word()?;
        let source = address as u32 & ((1 << Envelope::RANK_BITS) - 1);
        let envelope = Envelope { context, source, tag: (address >> 32) as i32 };
        let stamp = u64::from(address as u32 >> Envelope::RANK_BITS);
        let signature = match context.is_signed() {
            true => Signature { call: self.word()?, bytes: self.word()? },
            false => Signature { call: 0, bytes: stamp << Signature::STAMP },
        };
        Some(MatchHeader { envelope, signature, size: self.0.len() })
    }

    #[inline]
    pub fn field<F: Field>(&mut self) -> Option<F> {
        self.word().map(F::from_word)
    }
}

/// A value that travels as one word.
pub trait Field {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

impl Field for u64 {
    fn to_word(self) -> u64 {
        self
    }

    fn from_word(word: u64) -> Self {
        word
    }
}

impl Field for usize {
    fn to_word(self) -> u64 {
        self as u64
    }

    fn from_word(word: u64) -> Self {
        word as usize
    }
}

impl Field for RequestId {
    fn to_word(self) -> u64 {
        self.0
    }

    fn from_word(word: u64) -> Self {
        Self(word)
    }
}

macro_rules! controls {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($field:ident: $type:ty),* },)*) => {
        /// The packets that carry no data.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Control {
            $($(#[$doc])* $name { $($field: $type),* },)*
        }

        impl Control {
            pub fn encode(self) -> (u8, Header) {
                let mut header = Header::new();
                let kind = match self {
                    $(Self::$name { $($field),* } => {
                        $(header.push($field.to_word());)*
                        $kind
                    })*
                };
                (kind, header)
            }

            pub fn decode(kind: u8, header: &[u8]) -> Option<Self> {
                let mut reader = Reader(header);
                match kind {
                    $($kind => Some(Self::$name { $($field: reader.field()?),* }),)*
                    _ => None,
                }
            }
        }
    };
}

controls! {
    /// Clear to send: send these bytes, if any, as [`DATA`]. The receiver wants no others.
    5 Cts { send: RequestId, receive: RequestId, start: usize, end: usize },
    /// Write these bytes to `address`, unless the receiver has withdrawn the ticket.
    6 Put {
        send: RequestId, receive: RequestId, start: usize, end: usize, address: u64, ticket: u64
    },
    /// The sender has written this many bytes, or has failed if they are none.
    7 PutDone { receive: RequestId, bytes: usize },
    /// The receiver has all that it wants of the message.
    8 Fin { send: RequestId },
    /// Forget this send, if nothing has matched it.
    9 Cancel { send: RequestId },
    10 Cancelled { send: RequestId },
    /// The receiver is over its budget: send an RTS for every message.
    11 Throttle {},
    12 Resume {},
    /// The allocation on a GPU that has this id has been freed.
    13 Unmap { id: u64 },
    /// No more data will come, because the sender's GPU has failed.
    14 Unreadable { receive: RequestId },
    /// What this receive watches in shared memory has changed.
    15 Nudge { receive: RequestId },
    /// Name the first of these bytes in a [`PIECE`], or else send them all as [`DATA`].
    65 NextPiece { send: RequestId, receive: RequestId, start: usize, end: usize },
    /// No receive will match this send, because of a ban whose error has this class.
    67 Refused { send: RequestId, class: usize },
}

impl Control {
    /// The request of its recipient's that it is about.
    pub fn subject(self) -> Option<(RequestId, Role)> {
        use Control::*;

        match self {
            Cts { send, .. }
            | NextPiece { send, .. }
            | Put { send, .. }
            | Fin { send }
            | Cancelled { send }
            | Refused { send, .. } => Some((send, Role::Send)),
            PutDone { receive, .. } | Unreadable { receive } => Some((receive, Role::Receive)),
            Cancel { .. } | Nudge { .. } | Throttle {} | Resume {} | Unmap { .. } => None,
        }
    }
}

/// Where the receiver of an RTS can fetch the data by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    /// For the transport's get.
    Registered(Remote),
    Ipc(Export<'a>),
}

/// `size` bytes at `offset` in an allocation on a GPU, which has `len` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Export<'a> {
    pub id: u64,
    pub len: usize,
    pub offset: usize,
    pub size: usize,
    /// Only the GPU's driver knows what it means.
    pub handle: &'a [u8],
}

impl Export<'_> {
    /// No data yet, but the receiver may ask for pieces.
    pub const NONE: Self = Self { id: 0, len: 0, offset: 0, size: 0, handle: &[] };
}

impl<'a> Source<'a> {
    /// Three words, or four and a handle.
    pub fn encode(self) -> Box<[u8]> {
        let (words, handle): (&[u64], _) = match self {
            Self::Registered(Remote { address, key }) => (&[address, key[0], key[1]], &[][..]),
            Self::Ipc(Export { id, len, offset, size, handle }) => {
                (&[id, len as u64, offset as u64, size as u64], handle)
            }
        };
        words.iter().flat_map(|word| word.to_le_bytes()).chain(handle.iter().copied()).collect()
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (a, b, c) = (reader.word()?, reader.word()?, reader.word()?);
        let Some(size) = reader.field() else {
            return Some(Self::Registered(Remote { address: a, key: [b, c] }));
        };
        Some(Self::Ipc(Export {
            id: a,
            len: b as usize,
            offset: c as usize,
            size,
            handle: reader.0,
        }))
    }
}
