//! What two processes tell each other about RDMA, over their TCP connection.

#![forbid(unsafe_code)]

use candor_base::wire;

use super::device::{QueuePairInfo, RemoteAddress};
use super::pairing::Pair;
use super::ports::{GidEntry, Partition};

wire! {
    /// What one end of a new connection tells the other.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Greeting {
        pub info: QueuePairInfo,
        /// What the other end is to put into its frames as their sender.
        pub sender: u32,
        /// The credits that it starts with.
        pub window: u16,
        pub probe: RemoteAddress,
    }
}

wire! {
    /// The lower of the two process ids leads, and the other follows.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum SetupMessage {
        /// From the follower.
        Offer { addresses: Vec<GidEntry> },
        /// The leader has a queue pair on this route, as the follower sees it. Earlier lanes are proven.
        Try { lane: u8, route: Pair, greeting: Greeting },
        Ready { greeting: Greeting },
        /// The follower can send no `Offer`, or no `Ready`.
        Refuse { why: String },
        /// The follower has a use for more lanes.
        Widen,
        /// So many are proven, and there will be no more. The follower says it back.
        Widened { lanes: u8 },
    }
}

wire!(impl GidEntry { device, port, index, kind, gid, prefix, lid, partition, gigabits, distance });
wire!(impl Partition { index, key });
wire!(impl Pair { here, there });
wire!(impl QueuePairInfo { number, first_psn, mtu, reads, needs_global_header });
wire!(impl RemoteAddress { address, key });

#[cfg(test)]
mod tests {
    use super::super::pairing::tests::address;
    use super::*;
    use candor_base::codec::Wire;

    #[test]
    fn messages_survive_the_trip_but_not_a_cut() {
        let (here, there) = (address("mlx5_0", 3, "10.0.0.1"), address("rxe1", 1, "fd00::2"));
        let info =
            QueuePairInfo { number: 7, first_psn: 8, mtu: 5, reads: 16, needs_global_header: true };
        let probe = RemoteAddress { address: 1 << 40, key: 9 };
        let greeting = Greeting { info, sender: 70_000, window: 128, probe };
        let (offer, pair) = (vec![here.clone(), there.clone()], Pair { here, there });
        let records = [
            SetupMessage::Offer { addresses: offer },
            SetupMessage::Try { lane: 1, route: pair, greeting },
            SetupMessage::Ready { greeting },
        ];
        for message in &records {
            let bytes = message.encode();
            assert_eq!(SetupMessage::decode(&bytes[..bytes.len() - 1]), None);
        }
        let others =
            [SetupMessage::Refuse { why: "no".into() }, SetupMessage::Widened { lanes: 2 }];
        for message in records.into_iter().chain(others) {
            assert_eq!(SetupMessage::decode(&message.encode()), Some(message));
        }
    }
}
