//! Linear collectives on bytes, which serve until `raw::collective` replaces this file.

use std::sync::Arc;

use candor_pml::{Buffer, Context, Envelope, Incoming, Lane, Outgoing, Pattern, Result};

use super::Communicator;

pub struct Turn(Arc<Communicator>, i32);

impl Turn {
    pub async fn bcast_bytes(&self, bytes: &mut [u8], root: u32) -> Result<()> {
        self.0.spread(self.1, bytes, root).await
    }
}

impl Communicator {
    pub fn reserve(self: &Arc<Self>) -> Turn {
        Turn(Arc::clone(self), self.next_sequence() as i32)
    }

    pub fn barrier(&self) -> Result<()> {
        self.own_side().allgather_bytes(&[0], &mut vec![0; self.size() as usize])
    }

    pub fn bcast_bytes(&self, bytes: &mut [u8], root: u32) -> Result<()> {
        self.endpoint().block_on(self.spread(self.next_sequence() as i32, bytes, root))
    }

    pub fn allgather_bytes(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        all[self.rank() as usize * mine.len()..][..mine.len()].copy_from_slice(mine);
        (0..).zip(all.chunks_mut(mine.len())).try_for_each(|(root, it)| self.bcast_bytes(it, root))
    }

    async fn spread(&self, tag: i32, bytes: &mut [u8], root: u32) -> Result<()> {
        let (endpoint, context) = (self.endpoint(), Context::new(self.id(), Lane::File));
        // SAFETY: every operation on the buffer is awaited here.
        let buffer = unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) };
        if self.rank() != root {
            let source = Some((root, self.group().peer(root)));
            let pattern = Pattern { context, source, tag: Some(tag) };
            let id = endpoint.start_recv(Incoming::new(pattern, &buffer));
            return endpoint.finished(id).await.map(drop);
        }
        for rank in (0..self.size()).filter(|&rank| rank != root) {
            let (to, envelope) = (self.group().peer(rank), Envelope { context, source: root, tag });
            if let Some(id) = endpoint.start_send(Outgoing::new(to, envelope, &buffer))? {
                endpoint.finished(id).await?;
            }
        }
        Ok(())
    }
}
