//! Buffered sends.
//!
//! The attached buffer sets the budget, but the copies live on the heap. So the space never
//! fragments, and a message that the standard's model implementation accepts is always accepted.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use candor_pml::{Awaited, Buffer, Mode, RequestId, Result, Spares, error};
use parking_lot::Mutex;

use super::address::Destination;
use crate::internal::{Transfer, copy_of};
use crate::{Communicator, Endpoint, Request};

/// What the user attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    Memory {
        address: usize,
        size: usize,
    },
    /// `MPI_BUFFER_AUTOMATIC`: as much as is needed.
    Automatic,
}

/// The place where a process, a session or a communicator may have a buffer attached.
#[derive(Default)]
pub struct SendBuffer(Mutex<Option<Arc<Ledger>>>);

struct Ledger {
    attachment: Attachment,
    state: Mutex<InFlight>,
}

#[derive(Default)]
struct InFlight {
    bytes: usize,
    /// Each with its send, once that is known to take time.
    serials: BTreeMap<u64, Option<RequestId>>,
    next_serial: u64,
    flushers: Vec<Waker>,
    /// They take no more than the attached buffer's size.
    spares: Spares,
}

impl SendBuffer {
    pub fn attach(&self, attachment: Attachment) -> Result<()> {
        match &mut *self.0.lock() {
            Some(_) => Err(error!(Buffer, "a buffer is attached already; detach that one first")),
            place => {
                *place = Some(Arc::new(Ledger { attachment, state: Mutex::default() }));
                Ok(())
            }
        }
    }

    /// Waits for the buffered messages to leave. `None` if nothing was attached.
    pub fn detach(&self, endpoint: &Endpoint) -> Option<Attachment> {
        let ledger = self.0.lock().take()?;
        ledger.drain(endpoint);
        Some(ledger.attachment)
    }

    /// Detaches without waiting. The messages leave when they are received, if they ever are.
    pub fn abandon(&self) {
        self.0.lock().take();
    }

    /// Waits for the messages that are buffered now to leave.
    pub fn flush(&self, endpoint: &Endpoint) {
        self.ledger().into_iter().for_each(|ledger| ledger.drain(endpoint));
    }

    /// Completes once the messages that are buffered now have left.
    pub fn start_flush(&self, endpoint: &Endpoint) -> Request {
        let Some(drained) = self.ledger().map(Ledger::drained) else { return Request::Done };
        Request::Task(endpoint.spawn(async move {
            drained.await;
            Ok(())
        }))
    }

    fn ledger(&self) -> Option<Arc<Ledger>> {
        self.0.lock().clone()
    }
}

impl Ledger {
    /// Books room for a message, and returns its serial number.
    fn reserve(&self, bytes: usize) -> Result<u64> {
        let mut state = self.state.lock();
        if let Attachment::Memory { size, .. } = self.attachment
            && bytes > size - state.bytes
        {
            return Err(error!(
                Buffer,
                "the message needs {bytes} bytes, but the attached buffer has {size}, of which \
                 earlier messages hold {}; attach a larger one, or MPI_BUFFER_AUTOMATIC",
                state.bytes
            ));
        }
        let serial = state.next_serial;
        state.next_serial += 1;
        state.bytes += bytes;
        state.serials.insert(serial, None);
        Ok(serial)
    }

    fn settle(&self, serial: u64, bytes: usize, copy: Option<Vec<u8>>) {
        let mut state = self.state.lock();
        if let (Some(copy), Attachment::Memory { size, .. }) = (copy, self.attachment) {
            state.spares.keep(copy.into(), size);
        }
        state.bytes -= bytes;
        state.serials.remove(&serial);
        let flushers = mem::take(&mut state.flushers);
        drop(state);
        flushers.into_iter().for_each(Waker::wake);
    }

    /// Waits for one send at a time, so that a report can name it.
    fn drain(&self, endpoint: &Endpoint) {
        let end = self.state.lock().next_serial;
        let oldest = || self.state.lock().serials.range(..end).next().map(|(&at, &id)| (at, id));
        while let entry @ Some((_, send)) = oldest() {
            let has_left = || (oldest() != entry).then_some(());
            endpoint.wait_until(Awaited::Any(send.as_slice()), has_left);
        }
    }

    fn drained(self: Arc<Self>) -> impl Future<Output = ()> {
        let end = self.state.lock().next_serial;
        poll_fn(move |context| {
            let mut state = self.state.lock();
            if state.serials.range(..end).next().is_none() {
                return Poll::Ready(());
            }
            if !state.flushers.iter().any(|waker| waker.will_wake(context.waker())) {
                state.flushers.push(context.waker().clone());
            }
            Poll::Pending
        })
    }
}

impl Communicator {
    pub(super) fn send_buffered(&self, data: &Buffer, to: Destination) -> Result<()> {
        let (endpoint, bytes) = (self.endpoint(), data.len());
        let of_session = self.group().session().map(|session| session.send_buffer());
        let places = [Some(self.send_buffer()), of_session, Some(self.runtime().send_buffer())];
        let Some(ledger) = places.into_iter().flatten().find_map(SendBuffer::ledger) else {
            return Err(error!(
                Buffer,
                "a buffered send needs a buffer; call MPI_Buffer_attach first"
            ));
        };
        let spare = ledger.state.lock().spares.take(bytes);
        let copy = copy_of(data, spare)?;
        let serial = loop {
            match ledger.reserve(bytes) {
                // Earlier messages may be able to leave by now.
                Err(_) if endpoint.progress() => {}
                outcome => break outcome?,
            }
        };
        match Transfer::send(endpoint, to, Mode::Standard, copy) {
            Ok(sending) if sending.request().is_some() => {
                ledger.state.lock().serials.insert(serial, sending.request());
                endpoint.release(endpoint.spawn(async move {
                    let mut sent = sending.await;
                    ledger.settle(serial, bytes, sent.as_mut().ok().map(|it| mem::take(&mut it.0)));
                    sent.map(drop)
                }));
                Ok(())
            }
            over => {
                ledger.settle(serial, bytes, None);
                over.map(drop)
            }
        }
    }
}
