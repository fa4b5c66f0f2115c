//! The sends and receives that algorithms are made of.

#![expect(unsafe_code)]

use std::mem;
use std::sync::Mutex;

use candor_pml::{Buffer, Fold, RequestId, Result, Room, Signature, Status};

use crate::operator::start_of;
use crate::overlap::same_place;
use crate::scratch::Scratch;
use crate::waiting::{apart, either_way};
use crate::{Channel, Reduction, Team, mismatch};

const IN_TURN: usize = 4 << 10;

/// A send that may be under way. If a call fails and drops it, it lets go of its buffer.
#[must_use]
pub(crate) struct Sending<'a, C: Channel> {
    channel: &'a C,
    request: Option<RequestId>,
}

impl<C: Channel> Sending<'_, C> {
    #[either_way]
    #[inline(always)]
    pub async fn finish(&mut self) -> Result<()> {
        if let Some(request) = self.request.take() {
            self.channel.finish(request).await?;
        }
        Ok(())
    }
}

impl<C: Channel> Drop for Sending<'_, C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(request) = self.request {
            self.channel.abandon(request);
        }
    }
}

#[derive(Default)]
struct Growing(Mutex<Vec<u8>>);

impl Room for Growing {
    fn make(&self, bytes: usize) -> Buffer {
        let mut vector = self.0.lock().expect("no holder panics");
        vector.resize(bytes, 0);
        // SAFETY: the vector is left alone until its receive is over.
        unsafe { Buffer::bytes(vector.as_mut_ptr(), bytes) }
    }
}

/// How a message is reduced as it arrives: `into = message op operand`, or the other way round.
/// `into` is `operand` or lies apart from it.
#[derive(Clone, Copy)]
pub(crate) struct Combine<'a> {
    pub reduction: &'a Reduction,
    pub operand: &'a Buffer,
    pub into: &'a Buffer,
    pub message_first: bool,
}

impl Combine<'_> {
    #[inline]
    fn is_on_device(&self) -> bool {
        self.operand.is_on_device() || self.into.is_on_device()
    }

    #[inline]
    fn fold(&self) -> Option<Fold> {
        let (_, kernel) = self.reduction.as_predefined()?;
        assert_eq!(self.operand.len(), self.into.len());
        Some(Fold {
            kernel,
            element: self.reduction.element(),
            operand: start_of(self.operand),
            incoming_is_left: self.message_first,
        })
    }
}

impl<'a, C: Channel> Team<'a, C> {
    #[inline(always)]
    pub(crate) fn start_send(&self, to: usize, data: &Buffer) -> Result<Sending<'a, C>> {
        let request = self.channel.start_send(self.member(to), data, self.terms.outgoing())?;
        Ok(Sending { channel: self.channel, request })
    }

    #[either_way]
    #[inline(always)]
    pub(crate) async fn send(&self, to: usize, data: &Buffer) -> Result<()> {
        self.start_send(to, data)?.finish().await
    }

    #[either_way]
    #[inline(always)]
    pub(crate) async fn recv(&self, from: usize, into: &Buffer) -> Result<()> {
        let status = self.channel.recv(self.member(from), into, self.terms.signature, None).await?;
        self.check(&status, into.len())
    }

    /// Receives a message of any length.
    pub(crate) async fn recv_vec(&self, from: usize) -> Result<Vec<u8>> {
        let room = Growing::default();
        // SAFETY: the room outlives the receive, which ends below or when it is dropped.
        let lent = unsafe { &*std::ptr::from_ref(&room) };
        let request = self.channel.start_recv_sized(self.member(from), lent, self.terms.signature);
        let mut receiving = Sending { channel: self.channel, request: Some(request) };
        let outcome = self.channel.finish(request).await;
        receiving.request = None;
        drop(receiving);
        let status = outcome?;
        self.check(&status, status.sent)?;
        Ok(mem::take(&mut room.0.lock().expect("no holder panics")))
    }

    /// Sends bytes that the algorithm has put together.
    pub(crate) async fn send_bytes(&self, to: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the send only reads, and ends before the borrow, if need be by being dropped.
        self.send(to, &unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len()) }).await
    }

    #[either_way]
    #[inline(always)]
    pub(crate) async fn exchange(
        &self,
        to: usize,
        data: &Buffer,
        from: usize,
        into: &Buffer,
    ) -> Result<()> {
        let mut sending = self.start_send(to, data)?;
        self.recv(from, into).await?;
        sending.finish().await
    }

    #[either_way]
    #[inline(always)]
    pub(crate) async fn recv_combining(&self, from: usize, combine: Combine<'_>) -> Result<()> {
        if combine.reduction.as_predefined().is_none() || combine.is_on_device() {
            return apart(self.channel, || self.combine_from_copy(from, combine, None)).await;
        }
        let (from, signature) = (self.member(from), self.terms.signature);
        let status = self.channel.recv(from, combine.into, signature, combine.fold()).await?;
        self.check(&status, combine.into.len())
    }

    /// `data` may be the very buffer that the result goes to.
    #[either_way]
    #[inline(always)]
    pub(crate) async fn exchange_combining(
        &self,
        to: usize,
        data: &Buffer,
        from: usize,
        combine: Combine<'_>,
    ) -> Result<()> {
        let mut sending = self.start_send(to, data)?;
        if sending.request.is_some() && same_place(data, combine.into) {
            return apart(self.channel, || self.combine_from_copy(from, combine, Some(sending)))
                .await;
        }
        self.recv_combining(from, combine).await?;
        sending.finish().await
    }

    async fn combine_from_copy(
        &self,
        from: usize,
        Combine { reduction, operand, into, message_first }: Combine<'_>,
        reader: Option<Sending<'_, C>>,
    ) -> Result<()> {
        let mut scratch = Scratch::new();
        let message = scratch.beside(into, into.len())?;
        self.recv(from, &message).await?;
        if let Some(mut reader) = reader {
            reader.finish().await?;
        }
        reduction.combine_in_order(message_first, &message, operand, into)
    }

    #[inline(always)]
    fn check(&self, status: &Status, expected: usize) -> Result<()> {
        let ours = self.terms.signature;
        if status.signature.bytes & Signature::ON_DEVICE != 0 {
            self.terms.hear_of_device();
        }
        if ours.agrees_with(status.signature) && ours.admits(status.sent, expected) {
            return Ok(());
        }
        Err(mismatch::explain(self.terms, self.channel.roster(), status, expected))
    }

    /// Whether a block had better be received in its turn than posted beforehand. A short one
    /// waits in the transport, and is then taken without a request.
    #[inline]
    pub(crate) fn receives_in_turn(&self, bytes: usize) -> bool {
        self.size == 2 || (C::BLOCKS && bytes <= IN_TURN)
    }

    #[inline]
    pub(crate) fn batch(&self) -> Batch<'_, C> {
        Batch { team: self, sends: Vec::new(), receives: Vec::new(), finished: 0 }
    }
}

/// Transfers that are under way together. If a call fails and drops them, they let go of their
/// buffers.
pub(crate) struct Batch<'a, C: Channel> {
    team: &'a Team<'a, C>,
    /// Small sends leave at once, and never get here.
    sends: Vec<RequestId>,
    /// Each with the bytes that it expects, unless it has been withdrawn.
    receives: Vec<(RequestId, Option<usize>)>,
    finished: usize,
}

impl<C: Channel> Batch<'_, C> {
    #[inline(always)]
    pub fn send(&mut self, to: usize, data: &Buffer) -> Result<()> {
        if let Some(request) = self.team.start_send(to, data)?.request.take() {
            self.sends.push(request);
        }
        Ok(())
    }

    #[inline]
    pub fn recv(&mut self, from: usize, into: &Buffer) {
        let team = self.team;
        let request = team.channel.start_recv(team.member(from), into, team.terms.signature);
        self.receives.push((request, Some(into.len())));
    }

    /// Takes back the receive that was started after so many others. No message has matched it.
    pub fn withdraw(&mut self, index: usize) {
        let (request, expected) = &mut self.receives[index];
        self.team.channel.abandon(*request);
        *expected = None;
    }

    /// Waits for all, and leaves the batch empty. Receives go first: they reveal a mismatch, in
    /// which case a send might wait for ever.
    #[either_way]
    #[inline(always)]
    pub async fn finish(&mut self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { self.finish_each().await }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.receives.is_empty() && self.sends.is_empty()
    }

    #[either_way]
    #[inline(never)]
    async fn finish_each(&mut self) -> Result<()> {
        while let Some(&(request, expected)) = self.receives.get(self.finished) {
            self.finished += 1;
            if let Some(expected) = expected {
                let status = self.team.channel.finish(request).await?;
                self.team.check(&status, expected)?;
            }
        }
        self.receives.clear();
        self.finished = 0;
        while let Some(request) = self.sends.pop() {
            self.team.channel.finish(request).await?;
        }
        Ok(())
    }

    #[cold]
    fn abandon(&mut self) {
        let receives = self.receives[self.finished..]
            .iter()
            .filter(|it| it.1.is_some())
            .map(|&(request, _)| request);
        for request in receives.chain(mem::take(&mut self.sends)) {
            self.team.channel.abandon(request);
        }
    }
}

impl<C: Channel> Drop for Batch<'_, C> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.abandon();
        }
    }
}
