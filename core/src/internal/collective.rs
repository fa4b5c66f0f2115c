//! Collectives on values. Unless a call says otherwise, all ranks' values encode to the same length.

use std::mem::ManuallyDrop;

use candor_base::codec::Wire;
use candor_pml::{Buffer, Cause, Class, Error, Result};

use super::{decode, decode_all, view};
use crate::Communicator;
use crate::collective::{
    Allgather, Alltoall, Barrier, Bcast, Blocks, Collective, Gather, Label, Root, Turn,
};

/// A collective, and the bytes that are all its memory.
struct InPlace<C>(C, Vec<u8>);

fn bcast(mut bytes: Vec<u8>, root: u32) -> InPlace<Bcast> {
    let len = bytes.len();
    InPlace(Bcast { data: view(&mut bytes, len), root: Root::Rank(root as usize) }, bytes)
}

fn allgather(mine: &[u8], size: u32) -> InPlace<Allgather> {
    let mut all = mine.repeat(size as usize);
    let recv = Blocks::Even { whole: view(&mut all, mine.len() * size as usize), each: mine.len() };
    InPlace(Allgather { send: None, recv }, all)
}

impl Communicator {
    fn run_in_place(&self, call: InPlace<impl Collective>, label: Label) -> Result<Vec<u8>> {
        self.run(&call.0, label).map(|()| call.1)
    }

    pub fn barrier(&self) -> Result<()> {
        self.run(&Barrier, Label::COMMUNICATOR)
    }

    pub(crate) fn bcast_value<T: Wire>(&self, value: &T, root: u32) -> Result<T> {
        decode(&self.run_in_place(bcast(value.encode(), root), Label::COMMUNICATOR)?)
    }

    pub fn allgather_values<T: Wire>(&self, mine: &T, label: Label) -> Result<Vec<T>> {
        decode_all(&self.run_in_place(allgather(&mine.encode(), self.size()), label)?)
    }

    /// As a gather and a broadcast.
    pub(crate) fn allgather_through_root<T: Wire>(&self, mine: &T, label: Label) -> Result<Vec<T>> {
        let InPlace(Allgather { recv, .. }, all) = allgather(&mine.encode(), self.size());
        let send = (self.rank() != 0).then(|| recv.get(0));
        let recv =
            if self.rank() == 0 { recv } else { Blocks::Even { whole: Buffer::EMPTY, each: 0 } };
        let all =
            self.run_in_place(InPlace(Gather { send, recv, root: Root::Rank(0) }, all), label)?;
        decode_all(&self.run_in_place(bcast(all, 0), label)?)
    }

    /// For values of any lengths.
    pub(crate) fn allgather_uneven<T: Wire>(&self, mine: &T) -> Result<Vec<T>> {
        let mut mine = mine.encode();
        let lengths = self.allgather_values(&mine.len(), Label::COMMUNICATOR)?;
        mine.resize(lengths.iter().copied().max().unwrap_or(0), 0);
        let padded = self.run_in_place(allgather(&mine, self.size()), Label::COMMUNICATOR)?;
        padded.chunks(mine.len()).zip(lengths).map(|(bytes, len)| decode(&bytes[..len])).collect()
    }

    /// Gives every member the outcome of `work`, of any length, which `root` alone does.
    pub(crate) fn bcast_outcome<T: Wire>(
        &self,
        root: u32,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let outcome = (self.rank() == root).then(work);
        let (class, mut body) = match &outcome {
            None => (usize::MAX, Vec::new()),
            Some(Ok(value)) => (usize::MAX, value.encode()),
            Some(Err(error)) => (error.class() as usize, error.sentence().into()),
        };
        let (class, len) = self.bcast_value(&(class, body.len()), root)?;
        body.resize(len, 0);
        let body = self.run_in_place(bcast(body, root), Label::COMMUNICATOR)?;
        outcome.unwrap_or_else(|| match Class::ALL.get(class) {
            Some(&class) => {
                Err(Error::new(class, String::from_utf8_lossy(&body)).caused_by(Cause::PeerFailed))
            }
            None => decode(&body),
        })
    }

    /// Rank 0 gets all ranks' values, and the others none. It uses the program's lane, so the
    /// communicator must be the library's own.
    pub(crate) fn gather_values<T: Wire>(&self, mine: &T) -> Result<Vec<T>> {
        let (line, mut all) =
            (|rank| self.line(candor_pml::Lane::PointToPoint, rank, 0), Vec::new());
        if self.rank() == 0 {
            all.push(decode(&mine.encode())?);
            for rank in 1..self.size() {
                all.push(decode(&line(rank).receive_whole()?)?);
            }
        } else {
            line(0).send(mine.encode())?.wait()?;
        }
        self.barrier().map(|()| all)
    }

    /// Sends each rank its value, and returns those of all ranks for this one.
    pub(crate) fn alltoall_values<T: Wire>(&self, values: &[T]) -> Result<Vec<T>> {
        let mut bytes: Vec<u8> = values.iter().flat_map(Wire::encode).collect();
        let len = bytes.len();
        let recv = Blocks::Even { whole: view(&mut bytes, len), each: len / values.len() };
        decode_all(
            &self
                .run_in_place(InPlace(Alltoall { send: None, recv }, bytes), Label::COMMUNICATOR)?,
        )
    }

    /// Sends each rank its list, of any length, and returns those of all ranks for this one, joined
    /// in rank order.
    pub(crate) fn alltoall_lists<T: Wire>(&self, lists: &[Vec<T>]) -> Result<Vec<T>> {
        let mut bytes = Vec::new();
        let ours = lists.iter().map(|list| {
            let start = bytes.len();
            T::put_many(list, &mut bytes);
            bytes.len() - start
        });
        let ours: Vec<usize> = ours.collect();

        let theirs = self.alltoall_values(&ours)?;

        let (sent, len) = (bytes.len(), bytes.len() + theirs.iter().sum::<usize>());
        bytes.resize(len, 0);
        let whole = view(&mut bytes, len);
        let send = Some(Blocks::consecutive(&whole.slice(0..sent), ours.into_iter()));
        let recv = Blocks::consecutive(&whole.slice(sent..len), theirs.into_iter());
        let bytes =
            self.run_in_place(InPlace(Alltoall { send, recv }, bytes), Label::COMMUNICATOR)?;
        decode_all(&bytes[sent..])
    }
}

impl Turn {
    async fn run_in_place(&self, call: InPlace<impl Collective>, label: Label) -> Result<Vec<u8>> {
        // They are leaked if this future is dropped.
        let bytes = ManuallyDrop::new(call.1);
        let outcome = self.run(&call.0, label).await;
        let bytes = ManuallyDrop::into_inner(bytes);
        outcome.map(|()| bytes)
    }

    pub(crate) async fn bcast_value<T: Wire>(&self, value: T, root: u32) -> Result<T> {
        decode(&self.run_in_place(bcast(value.encode(), root), Label::COMMUNICATOR).await?)
    }

    pub(crate) async fn allgather_values<T: Wire>(
        &self,
        mine: T,
        size: u32,
        label: Label,
    ) -> Result<Vec<T>> {
        decode_all(&self.run_in_place(allgather(&mine.encode(), size), label).await?)
    }
}
