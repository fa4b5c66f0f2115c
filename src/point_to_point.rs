//! Messages from one rank to another.

#![expect(unsafe_code)]

use std::sync::Arc;

use candor_core::{self as raw, SendMode};
use candor_facade::{self as facade, Callback, Transfer};

use super::address::{Destination, Source};
use super::buffer::{Buffer, BufferMut};
use super::call::{Call, call};
use super::communicator::Communicator;
use super::elements::{lend, lend_mut};
use super::error::Result;
use super::message::{Growing, Message, Status, check_value};
use super::plain::{Plain, zero};
use super::request::Request;
use super::type_map::packed_size;

/// # Messages
impl Communicator {
    /// Sends a message, and returns when `data` may be reused. Above 64 KiB that may be only once
    /// it is received, so ranks that send to each other need [`sendrecv`](Self::sendrecv) or
    /// [`isend`](Self::isend).
    ///
    /// ```
    /// # candor_mpi::run(2, |world| {
    /// if world.rank() == 0 {
    ///     world.send(&42_u64, 1)?;
    ///     world.send(&[1.5, 2.5], (1, 7))?;
    /// } else {
    ///     assert_eq!(world.recv::<u64>(0)?, 42);
    ///     assert_eq!(world.recv_vec::<f64>((0, 7))?, [1.5, 2.5]);
    /// }
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn send<B: Buffer + ?Sized>(&self, data: &B, to: impl Destination) -> Result<()> {
        call!("MPI_Send").run(|| self.send_as(SendMode::Standard, data, to))
    }

    /// Like [`send`](Self::send), but returns only once the receive has begun.
    #[track_caller]
    pub fn ssend<B: Buffer + ?Sized>(&self, data: &B, to: impl Destination) -> Result<()> {
        call!("MPI_Ssend").run(|| self.send_as(SendMode::Synchronous, data, to))
    }

    /// Receives a message that is one value. Any other length is an error.
    #[inline]
    #[track_caller]
    pub fn recv<T: Plain>(&self, from: impl Source) -> Result<T> {
        let mut value = zero::<T>();
        call!("MPI_Recv").run(|| check_value::<T>(self.store(&mut value, from)?))?;
        Ok(value)
    }

    /// Receives a message of any length into a new vector.
    #[track_caller]
    pub fn recv_vec<T: Plain>(&self, from: impl Source) -> Result<Vec<T>> {
        let call = call!("MPI_Recv");
        call.run(|| self.start_growing(call, from)?.wait_in_call())
    }

    /// Receives a message into the start of a buffer. A longer one is an error, and is used up.
    ///
    /// ```
    /// # candor_mpi::run(1, |world| {
    /// # world.send(b"abc", (0, 5))?;
    /// let mut buffer = [0_u8; 64];
    /// let status = world.recv_into(&mut buffer, candor_mpi::Any)?;
    /// assert_eq!((status.source, status.tag), (Some(0), 5));
    /// assert_eq!(&buffer[..status.count], b"abc");
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn recv_into<B: BufferMut + ?Sized>(
        &self,
        into: &mut B,
        from: impl Source,
    ) -> Result<Status> {
        call!("MPI_Recv").run(|| Status::of_buffer::<B::Element>(self.store(into, from)?))
    }

    /// Sends and receives at once, so that neither waits for the other.
    ///
    /// ```
    /// # candor_mpi::run(3, |world| {
    /// let (rank, size) = (world.rank(), world.size());
    /// let (before, after) = ((rank + size - 1) % size, (rank + 1) % size);
    /// let mut heard = 0;
    /// world.sendrecv(&rank, after, &mut heard, before)?;
    /// assert_eq!(heard, before);
    /// # Ok(()) });
    /// ```
    #[inline]
    #[track_caller]
    pub fn sendrecv<S: Buffer + ?Sized, R: BufferMut + ?Sized>(
        &self,
        data: &S,
        to: impl Destination,
        into: &mut R,
        from: impl Source,
    ) -> Result<Status> {
        call!("MPI_Sendrecv").run(|| {
            // SAFETY: both are over when the call returns.
            let (send, receive) = unsafe { (outgoing(data, to)?, incoming(into, from)?) };
            Status::of_buffer::<R::Element>(facade::sendrecv(self.raw(), send, receive)?)
        })
    }

    /// Like [`sendrecv`](Self::sendrecv), with one buffer for both.
    #[track_caller]
    pub fn sendrecv_in_place<B: BufferMut + ?Sized>(
        &self,
        data: &mut B,
        to: impl Destination,
        from: impl Source,
    ) -> Result<Status> {
        call!("MPI_Sendrecv_replace").run(|| {
            // SAFETY: both are over when the call returns.
            let send = unsafe { incoming(data, to) }?;
            let status = facade::sendrecv_replace(self.raw(), send, from.resolve()?)?;
            Status::of_buffer::<B::Element>(status)
        })
    }

    /// Waits for a message, to learn its sender, tag and length before it is received.
    #[track_caller]
    pub fn probe(&self, from: impl Source) -> Result<Message> {
        call!("MPI_Mprobe").run(|| Message::new(facade::probe(self.raw(), from.resolve()?)?))
    }

    /// Like [`probe`](Self::probe), but does not wait.
    #[track_caller]
    pub fn try_probe(&self, from: impl Source) -> Result<Option<Message>> {
        call!("MPI_Improbe").run(|| {
            let found = facade::try_probe(self.raw(), from.resolve()?)?;
            found.filter(|(message, _)| message.is_some()).map(Message::new).transpose()
        })
    }

    /// Starts to send. The request gives `data` back.
    ///
    /// ```
    /// # candor_mpi::run(2, |world| {
    /// let other = 1 - world.rank();
    /// let sending = world.isend(vec![1.0_f32; 1 << 20], other)?;
    /// let theirs: Vec<f32> = world.recv_vec(other)?;
    /// assert_eq!(sending.wait()?, theirs);
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn isend<B: Buffer + 'static>(&self, data: B, to: impl Destination) -> Result<Request<B>> {
        self.start_send(call!("MPI_Isend"), SendMode::Standard, data, to)
    }

    /// Like [`isend`](Self::isend), but complete only once the receive has begun.
    #[track_caller]
    pub fn issend<B: Buffer + 'static>(&self, data: B, to: impl Destination) -> Result<Request<B>> {
        self.start_send(call!("MPI_Issend"), SendMode::Synchronous, data, to)
    }

    /// Starts to receive one value.
    #[track_caller]
    pub fn irecv<T: Plain>(&self, from: impl Source) -> Result<Request<T>> {
        self.start_recv(zero(), from, |value, status| check_value::<T>(status).map(|()| value))
    }

    /// Starts to receive a message of any length into a new vector.
    #[track_caller]
    pub fn irecv_vec<T: Plain>(&self, from: impl Source) -> Result<Request<Vec<T>>> {
        let call = call!("MPI_Irecv");
        call.run(|| self.start_growing(call, from))
    }

    /// Starts to receive into the start of a buffer. The request gives it back.
    #[track_caller]
    pub fn irecv_into<B: BufferMut + 'static>(
        &self,
        into: B,
        from: impl Source,
    ) -> Result<Request<(B, Status)>> {
        self.start_recv(into, from, |into, status| {
            Ok((into, Status::of_buffer::<B::Element>(status)?))
        })
    }

    #[inline(always)]
    fn send_as<B: Buffer + ?Sized>(
        &self,
        mode: SendMode,
        data: &B,
        to: impl Destination,
    ) -> raw::Result<()> {
        // SAFETY: the send is over when it returns.
        facade::send(self.raw(), unsafe { outgoing(data, to) }?, mode)
    }

    #[inline(always)]
    fn store<B: BufferMut + ?Sized>(
        &self,
        into: &mut B,
        from: impl Source,
    ) -> raw::Result<raw::Status> {
        // SAFETY: the receive is over when it returns.
        facade::recv(self.raw(), unsafe { incoming(into, from) }?)
    }

    fn start_send<B: Buffer + 'static>(
        &self,
        call: Call,
        mode: SendMode,
        data: B,
        to: impl Destination,
    ) -> Result<Request<B>> {
        call.run(|| {
            let mut data = vec![data];
            // SAFETY: the request keeps the data until the send is over. A vector leaves it in its
            // place, and unlike a box does not claim at each move that nothing else points there.
            let send = facade::start_send(self.raw(), unsafe { outgoing(&data[0], to) }?, mode)?;
            Ok(Request::new(call, send, 1, move |_| Ok(data.remove(0))))
        })
    }

    #[track_caller]
    fn start_recv<B: BufferMut + 'static, T>(
        &self,
        into: B,
        from: impl Source,
        finish: impl FnOnce(B, raw::Status) -> raw::Result<T> + Send + 'static,
    ) -> Result<Request<T>> {
        let call = call!("MPI_Irecv");
        call.run(|| {
            let mut into = vec![into];
            // SAFETY: the request keeps the buffer until the receive is over, as in `start_send`.
            let receive = facade::start_recv(self.raw(), unsafe { incoming(&mut into[0], from) }?)?;
            let finish = move |status| finish(into.remove(0), status);
            Ok(Request::new(call, receive, packed_size::<B::Element>(), finish))
        })
    }

    fn start_growing<T: Plain>(
        &self,
        call: Call,
        from: impl Source,
    ) -> raw::Result<Request<Vec<T>>> {
        let vector = Arc::new(Growing::new());
        let shared = Arc::clone(&vector);
        let make = Callback::new(move |bytes| shared.make(bytes));
        let (receive, room) = facade::start_recv_sized(self.raw(), make, from.resolve()?)?;
        Ok(Request::new(call, receive, packed_size::<T>(), move |status| {
            drop(room);
            // SAFETY: that receive has used the vector.
            unsafe { vector.finish(status) }
        }))
    }
}

/// # Safety
/// As for [`lend`].
#[inline(always)]
pub unsafe fn outgoing<B: Buffer + ?Sized>(data: &B, to: impl Source) -> raw::Result<Transfer> {
    // SAFETY: by the contract above.
    transfer::<B::Element>(unsafe { lend(data) }?, to)
}

/// # Safety
/// As for [`lend_mut`].
#[inline(always)]
pub unsafe fn incoming<B: BufferMut + ?Sized>(
    into: &mut B,
    from: impl Source,
) -> raw::Result<Transfer> {
    // SAFETY: by the contract above.
    transfer::<B::Element>(unsafe { lend_mut(into) }?, from)
}

#[inline(always)]
pub fn transfer<T: Plain>(buffer: raw::Buffer, address: impl Source) -> raw::Result<Transfer> {
    let (party, tag) = address.resolve()?;
    Ok(Transfer { buffer, party, tag, stamp: T::TYPE_MAP.stamp })
}
