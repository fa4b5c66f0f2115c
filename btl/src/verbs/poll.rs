//! Takes completions to the links that they concern.

#![forbid(unsafe_code)]

use super::Verbs;
use super::connection;
use super::device::BATCH;
use super::explain::{self, Fault};
use super::ffi::Completion;
use super::link::Link;
use super::rail::RECEIVE;
use crate::fabric::Driver;
use crate::fabric::frame::Head;
use crate::{LossKind, Peer, Sink};

impl Verbs {
    /// Says whether the rail had any completions.
    #[inline]
    pub(super) fn take_batch(&mut self, rail: usize, sink: &mut dyn Sink) -> bool {
        let count = self.rails[rail].device.poll(&mut self.completions);
        match count {
            Some(0) => {}
            Some(count) => self.complete_batch(rail, count, sink),
            None if self.rails[rail].fault.is_some() => {}
            None => self.fail_rail(rail, Fault::new("its completion queue failed", "see `dmesg`")),
        }
        count > Some(0)
    }

    fn complete_batch(&mut self, rail: usize, count: usize, sink: &mut dyn Sink) {
        let (mut emptied, mut emptied_count) = ([0; BATCH], 0);
        for index in 0..count {
            let completion = self.completions[index];
            if completion.wr_id & RECEIVE != 0 {
                emptied[emptied_count] = completion.wr_id;
                emptied_count += 1;
            }
            self.complete(rail, &completion, sink);
        }
        if emptied_count > 0
            && let Err(error) = self.rails[rail].post_receives(&emptied[..emptied_count])
        {
            self.fail_rail(
                rail,
                Fault::new(format!("the adapter refused a buffer: {error}"), "see `dmesg`"),
            );
        }
    }

    #[inline]
    fn complete(&mut self, rail: usize, completion: &Completion, sink: &mut dyn Sink) {
        let &Completion { wr_id, status, vendor_err, byte_len, qp_num, .. } = completion;
        // One of an earlier queue pair's is ignored.
        let lane_in = |link: &Link| {
            link.lanes.iter().position(|it| (it.rail, it.pair.info.number) == (rail, qp_num))
        };
        // The adapter has filled that much, and gets the buffer back only afterwards.
        let filled =
            (wr_id & RECEIVE != 0 && status == 0).then(|| self.rails[rail].receive_buffer(wr_id));
        let frame = filled.as_ref().map(|it| Head::split(&it.span.bytes()[..byte_len as usize]));
        let peers = &self.common.peers;
        let peer = match frame {
            Some(Some((head, _))) => Some(Peer(head.sender)),
            None if wr_id & RECEIVE == 0 => Some(connection::owner(wr_id)),
            _ => peers.all().find(|&it| peers[it].link.as_deref().and_then(lane_in).is_some()),
        };
        let Some(peer) = peer else { return };
        let outcome = self.with(peer, |link, shared| {
            let lane = lane_in(link)?;
            let was_proven = link.lanes[lane].is_proven;
            let fault = match frame {
                _ if status != 0 => Some(explain::status(status, vendor_err)),
                Some(frame) => frame
                    .and_then(|it| link.receive(shared, peer, it, sink))
                    .is_none()
                    .then(|| Fault {
                        kind: LossKind::BadPacket,
                        ..Fault::new(Self::unreadable(), explain::SAME_VERSION)
                    }),
                None => {
                    link.complete(lane, wr_id, &mut shared.rails[rail], sink);
                    None
                }
            };
            let connection = &mut link.lanes[lane];
            if let Some(fault) = fault {
                connection.fault.get_or_insert(fault);
            }
            Some((connection.is_proven && !was_proven, connection.has_departed))
        });
        let Some(Some((is_newly_proven, has_departed))) = outcome else { return };
        if is_newly_proven {
            self.pass_proof(peer);
        }
        if has_departed {
            self.see_off(peer);
        }
    }
}
