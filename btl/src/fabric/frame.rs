//! What one send on a fabric carries: eight bytes of [`Head`], then what its [`Tag`] says.

#![forbid(unsafe_code)]

use crate::{Body, Packet, Peer, Sent, Sink};

pub const HEAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// A packet.
    Whole,
    /// A packet's size, and its first piece.
    First,
    /// Its next piece.
    More,
    /// Short packets, each after its kind and two bytes of length.
    Several,
    /// Nothing but the head.
    Credit,
    /// The serial of a window.
    KeyWanted,
    /// That serial, and the window's address and keys.
    Key,
    /// The sender has finished, and nothing follows.
    Goodbye,
}

impl Tag {
    const ALL: [Self; 8] = [
        Self::Whole,
        Self::First,
        Self::More,
        Self::Several,
        Self::Credit,
        Self::KeyWanted,
        Self::Key,
        Self::Goodbye,
    ];

    /// The others are few, and must get through when no credit is left.
    #[inline]
    pub fn costs_credit(self) -> bool {
        matches!(self, Self::Whole | Self::First | Self::More | Self::Several)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub tag: Tag,
    /// Of the packet that begins here.
    pub kind: u8,
    /// How many of the receiver's frames the sender has dealt with since it last said.
    pub credits: u16,
    /// The sender's number in the receiver's table.
    pub sender: u32,
}

impl Head {
    #[inline]
    pub fn encode(self) -> [u8; HEAD] {
        let low = self.tag as u64 | u64::from(self.kind) << 8 | u64::from(self.credits) << 16;
        (low | u64::from(self.sender) << 32).to_le_bytes()
    }

    #[inline]
    pub fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
        let ([word], rest) = words(frame)?;
        let tag = *Tag::ALL.get(usize::from(word as u8))?;
        let (kind, credits, sender) = ((word >> 8) as u8, (word >> 16) as u16, (word >> 32) as u32);
        Some((Self { tag, kind, credits, sender }, rest))
    }
}

/// The first words of `bytes`, and what follows them.
#[inline]
pub fn words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (front, rest) = bytes.split_at_checked(8 * N)?;
    Some((std::array::from_fn(|index| u64::from_le_bytes(front.as_chunks().0[index])), rest))
}

/// What goes into one of a packet's frames, after the head.
pub struct Cut<'a> {
    pub tag: Tag,
    pub len: usize,
    packet: &'a Packet<'a, dyn Body + 'a>,
    cursor: usize,
}

impl Cut<'_> {
    /// `into` has the cut's length.
    #[inline]
    pub fn fill(&self, into: &mut [u8]) {
        let Self { packet, cursor, .. } = *self;
        let (size, into) = into.split_at_mut(if self.tag == Tag::First { 8 } else { 0 });
        size.copy_from_slice(&(packet.size() as u64).to_le_bytes()[..size.len()]);
        let header = if cursor == 0 { packet.header } else { &[] };
        let (front, rest) = into.split_at_mut(header.len());
        front.copy_from_slice(header);
        if !rest.is_empty() {
            packet.body.read(cursor.saturating_sub(packet.header.len()), rest);
        }
    }
}

/// Has `post` send the packet in cuts of up to `room` bytes, for as long as it can. The cursor counts
/// the packet's bytes that have left.
#[inline]
pub fn send(
    packet: &Packet<dyn Body + '_>,
    mut cursor: usize,
    room: usize,
    mut post: impl FnMut(&Cut) -> bool,
) -> Sent {
    let size = packet.size();
    loop {
        let (tag, front) = match cursor {
            0 if size <= room => (Tag::Whole, 0),
            0 => (Tag::First, 8),
            _ => (Tag::More, 0),
        };
        let len = (size - cursor).min(room - front);
        if !post(&Cut { tag, len: front + len, packet, cursor }) {
            return Sent::Until(cursor);
        }
        cursor += len;
        if cursor == size {
            return Sent::Whole;
        }
    }
}

/// Adds a packet to a frame of [several](Tag::Several), if it fits, and gives the bytes used.
#[inline]
pub fn append(packet: &Packet<dyn Body + '_>, room: &mut [u8]) -> Option<usize> {
    let len = packet.size();
    let ([low, high], (front, rest)) =
        (u16::try_from(len).ok()?.to_le_bytes(), room.split_first_chunk_mut()?);
    Cut { tag: Tag::Whole, len, packet, cursor: 0 }.fill(rest.get_mut(..len)?);
    *front = [packet.kind, low, high];
    Some(front.len() + len)
}

/// Fills `into`, which has room for just them, with these words.
pub fn put_words(into: &mut [u8], words: &[u64]) {
    let places = into.as_chunks_mut().0.iter_mut();
    places.zip(words).for_each(|(place, word)| *place = word.to_le_bytes());
}

/// One peer's packets, as their frames come in order.
#[derive(Default)]
pub struct Incoming {
    /// Bytes of the present one that have not been delivered.
    remaining: usize,
}

impl Incoming {
    pub fn is_mid_packet(&self) -> bool {
        self.remaining != 0
    }

    /// Takes a frame that [costs a credit](Tag::costs_credit). `None` means that it makes no sense.
    #[inline]
    pub fn deliver(
        &mut self,
        from: Peer,
        head: Head,
        bytes: &[u8],
        sink: &mut dyn Sink,
    ) -> Option<()> {
        match head.tag {
            Tag::More => {
                self.remaining = self.remaining.checked_sub(bytes.len())?;
                sink.more(from, bytes);
            }
            Tag::First => {
                let ([size], piece) = words(bytes)?;
                self.remaining = (size as usize).checked_sub(piece.len())?;
                sink.begin(from, head.kind, size as usize, piece);
            }
            Tag::Several => {
                let mut rest = bytes;
                while !rest.is_empty() {
                    let (&[kind, low, high], after) = rest.split_first_chunk()?;
                    let (packet, next) =
                        after.split_at_checked(u16::from_le_bytes([low, high]).into())?;
                    sink.begin(from, kind, packet.len(), packet);
                    rest = next;
                }
            }
            _ => sink.begin(from, head.kind, bytes.len(), bytes),
        }
        Some(())
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::Loss;

    /// What a transport has delivered, from one sender at a time.
    #[derive(Default)]
    pub struct Record {
        pub packets: Vec<(u8, Vec<u8>)>,
        pub tokens: Vec<u64>,
        pub losses: Vec<Loss>,
    }

    impl Sink for Record {
        fn begin(&mut self, _: Peer, kind: u8, _: usize, piece: &[u8]) {
            self.packets.push((kind, piece.to_vec()));
        }

        fn more(&mut self, _: Peer, piece: &[u8]) {
            self.packets.last_mut().unwrap().1.extend(piece);
        }

        fn completed(&mut self, token: u64) {
            self.tokens.push(token);
        }

        fn lost(&mut self, _: Peer, loss: Loss) {
            self.losses.push(loss);
        }
    }

    #[test]
    fn every_head_survives_the_trip_and_garbage_does_not() {
        for tag in Tag::ALL {
            let head = Head { tag, kind: 0xfe, credits: 0xabcd, sender: 0x8765_4321 };
            let frame = [&head.encode()[..], b"rest"].concat();
            assert_eq!(Head::split(&frame), Some((head, &b"rest"[..])));
        }
        assert_eq!(Head::split(&[0xff; HEAD]), None);
        assert_eq!(Head::split(&[0; HEAD - 1]), None);
    }

    #[test]
    fn packets_share_a_frame_for_as_long_as_they_fit() {
        let (mut room, mut len) = ([0; 20], 0);
        for (kind, body, fits) in [(1, "one", true), (2, "", true), (3, "three", false)] {
            let packet = Packet { kind, header: b"<>", body: &body.as_bytes() as &dyn Body };
            len += append(&packet, &mut room[len..]).inspect(|_| assert!(fits)).unwrap_or(0);
        }
        let head = Head { tag: Tag::Several, kind: 0, credits: 0, sender: 0 };
        let mut record = Record::default();
        assert_eq!(Incoming::default().deliver(Peer(0), head, &room[..len], &mut record), Some(()));
        assert_eq!(record.packets, [(1, b"<>one".to_vec()), (2, b"<>".to_vec())]);
        assert_eq!(Incoming::default().deliver(Peer(0), head, &room[..len - 1], &mut record), None);
    }
}
