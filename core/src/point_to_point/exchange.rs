//! A send and a receive in one call, which cannot deadlock against each other.

use candor_pml::{Buffer, Lane, Result, Stamp};

use super::SendMode;
use crate::collective::aliased;
use crate::internal::{Transfer, copy_of};
use crate::{Communicator, Party, Request, Status, Tag};

/// The sending or the receiving half of an exchange.
#[derive(Clone, Copy)]
pub struct Half<'a> {
    pub buffer: &'a Buffer,
    pub party: Party,
    pub tag: Tag,
    /// Only a send has one.
    pub stamp: Stamp,
}

impl Communicator {
    #[inline]
    pub fn sendrecv(&self, send: Half, receive: Half) -> Result<Status> {
        let sending = self.start_sending_half(send, receive)?;
        let status = self.recv(receive.buffer, receive.party, receive.tag);
        sending.wait(self.endpoint()).and(status)
    }

    /// Both halves may name the same buffer.
    pub fn sendrecv_replace(&self, send: Half, receive: Half) -> Result<Status> {
        let sending = self.start_sending_copy(send, receive)?;
        let status = self.recv(receive.buffer, receive.party, receive.tag);
        sending.wait().and(status)
    }

    pub fn start_sendrecv(&self, send: Half, receive: Half) -> Result<Request> {
        let sending = self.start_sending_half(send, receive);
        self.start_exchange(sending.map(|it| Transfer::of(self.endpoint(), it.awaited())), receive)
    }

    /// Both halves may name the same buffer.
    pub fn start_sendrecv_replace(&self, send: Half, receive: Half) -> Result<Request> {
        self.start_exchange(self.start_sending_copy(send, receive), receive)
    }

    fn start_exchange(&self, sending: Result<Transfer>, receive: Half) -> Result<Request> {
        let sending = match sending {
            Ok(sending) => sending,
            Err(error) => return self.defer(error, Request::Task),
        };
        let receiving = self.start_recv(receive.buffer, receive.party, receive.tag)?;
        if sending.request().is_none() {
            return Ok(receiving);
        }
        let endpoint = self.endpoint();
        Ok(Request::reporting(endpoint, async move {
            let sent = sending.await.map(drop);
            let status = match receiving {
                Request::Receive(id) => endpoint.finished(id).await.map(Status::of_receive),
                _ => Ok(Status::FROM_NOBODY),
            };
            sent.and(status)
        }))
    }

    fn start_sending_copy(&self, send: Half, receive: Half) -> Result<Transfer> {
        self.pattern(Lane::PointToPoint, receive.party, receive.tag)?;
        let (endpoint, mode) = (self.endpoint(), self.mode_of(SendMode::Standard));
        match self.address(send.buffer, send.party, send.tag)? {
            Some(to) => Transfer::send(
                endpoint,
                to.stamped(send.stamp),
                mode,
                copy_of(send.buffer, Vec::new())?,
            ),
            None => Ok(Transfer::of(endpoint, None)),
        }
    }

    /// Nothing is sent unless both halves are valid.
    #[inline]
    fn start_sending_half(&self, send: Half, receive: Half) -> Result<Request> {
        self.pattern(Lane::PointToPoint, receive.party, receive.tag)?;
        self.runtime().refuse_aliasing(|| {
            send.party != Party::Nobody
                && receive.party != Party::Nobody
                && aliased(send.buffer, receive.buffer)
        })?;
        self.start_half(send, SendMode::Standard)
    }
}
