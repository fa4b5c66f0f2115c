//! What an endpoint's users need for buffers on a GPU.

#![forbid(unsafe_code)]

use std::future::poll_fn;
use std::pin::Pin;

use candor_btl::accelerator::{Device, settled};

use super::Endpoint;
use crate::engine::device::RouteObserver;
use crate::{RequestId, Result};

/// Sees to it that progress is made while the program makes no MPI call.
pub type Summons = Box<dyn Fn() + Send + Sync>;

impl Endpoint {
    /// `observer` hears of each new route from or to a GPU, with the engine locked.
    pub fn observe_device_routes(&self, observer: RouteObserver) {
        self.inner.lock().engine.state.devices.observer = Some(observer);
    }

    /// `summons` is called, with the engine unlocked, whenever a send from a GPU outlasts the call
    /// that starts it. No peer can do such a send's work. Only the first one counts.
    pub fn set_summons(&self, summons: Summons) {
        self.summons.get_or_init(|| summons);
    }

    #[cold]
    pub(super) fn summon(&self) {
        self.summons.get().into_iter().for_each(|summons| summons());
    }

    /// Requests that end once the GPUs have done what is now on their default streams.
    #[cold]
    pub fn mark_default_streams(&self, devices: Vec<Device>) -> Vec<RequestId> {
        let start = |device| self.inner.lock().engine.state.start_settling(device);
        let marks = devices.into_iter().map(start).collect();
        self.summon();
        marks
    }

    /// For a task: runs `work`, whose buffers are on this GPU, after what is now on its default
    /// stream. Then none of its copies has to wait for the program.
    pub async fn after_default_stream<R>(
        &self,
        device: Device,
        mut work: Pin<&mut impl Future<Output = Result<R>>>,
    ) -> Result<R> {
        self.finished(self.mark_default_streams(vec![device])[0]).await?;
        poll_fn(|context| settled(|| work.as_mut().poll(context))).await
    }
}
