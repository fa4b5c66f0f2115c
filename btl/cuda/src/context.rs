//! A context of the program's, with our streams in it, and copies on those.

use std::sync::OnceLock;

use candor_btl::Span;
use candor_btl::accelerator::Device;
use cudarc::driver::sys::{self, CUdevice_attribute, CUstream, CUstream_flags};
use parking_lot::{Mutex, RwLock};

use crate::calls::{self, ContextHandle, EventHandle, StreamHandle};
use crate::{Result, driver, idle, ipc, kernels, pool, presence};

/// Our streams. Work on one never waits behind work on another.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    /// The only one that follows the program's default stream: it has only marks.
    Ordered,
    /// For work that its caller waits for, on buffers that the program is known to be done with.
    Settled,
    Outbound,
    Inbound,
}

pub(crate) struct Context {
    pub(crate) handle: ContextHandle,
    /// A context that is reset keeps its handle and gets a new id.
    id: u64,
    pub(crate) bus_address: String,
    pub(crate) ordinal: i32,
    device: OnceLock<Device>,
    /// It does not by itself see an adapter's writes in order, and has a way to flush them.
    pub(crate) needs_flush: bool,
    streams: [StreamHandle; 4],
    pub(crate) idle_events: Mutex<Vec<EventHandle>>,
    pub(crate) pool: pool::Pool,
    pub(crate) kernels: kernels::Loaded,
    pub(crate) ipc: ipc::State,
    pub(crate) idleness: idle::State,
}

/// They are never dropped: buffers point to them, and the driver frees what they hold.
static CONTEXTS: RwLock<Vec<&'static Context>> = RwLock::new(Vec::new());

impl Context {
    pub(crate) fn of(handle: ContextHandle) -> Result<&'static Self> {
        let id = identify(handle)?;
        let find = |all: &[&'static Self]| all.iter().copied().rfind(|it| it.id == id);
        if let Some(known) = find(&CONTEXTS.read()) {
            return Ok(known);
        }
        let mut all = CONTEXTS.write();
        if let Some(known) = find(&all) {
            return Ok(known);
        }
        let new: &Self = Box::leak(Box::new(within(handle, || Self::open(handle, id))?));
        new.device.get_or_init(|| Device::new(new));
        all.push(new);
        Ok(new)
    }

    /// For memory from a pool or `cuMemMap`, which belongs to a device and to no context: the
    /// thread's context if it is on that device, and otherwise the one that the runtime uses.
    pub(crate) fn of_device(ordinal: i32) -> Result<&'static Self> {
        let (mut device, mut handle, mut current_device) = (0, ContextHandle::default(), -1);
        calls::cuDeviceGet(&mut device, ordinal)?;
        calls::cuCtxGetCurrent(&mut handle)?;
        if handle.number() != 0 {
            calls::cuCtxGetDevice(&mut current_device)?;
        }
        if current_device != device {
            let mut is_active = 0;
            calls::cuDevicePrimaryCtxGetState(device, &mut is_active)?;
            calls::cuDevicePrimaryCtxRetain(&mut handle, device)?;
            // Only a context that nobody else holds needs our reference.
            if is_active != 0 {
                calls::cuDevicePrimaryCtxRelease_v2(device)?;
            }
        }
        Self::of(handle)
    }

    /// The context is current.
    fn open(handle: ContextHandle, id: u64) -> Result<Self> {
        /// Is clamped to the highest, so that our short kernels get ahead of the program's.
        const PRIORITY: i32 = -100;
        let (mut device, mut streams) = (0, [StreamHandle::default(); 4]);
        calls::cuCtxGetDevice(&mut device)?;
        for (which, stream) in streams.iter_mut().enumerate() {
            let flags = match which == Stream::Ordered as usize && follows_default_stream() {
                true => CUstream_flags::CU_STREAM_DEFAULT,
                false => CUstream_flags::CU_STREAM_NON_BLOCKING,
            };
            calls::cuStreamCreateWithPriority(stream, flags as u32, PRIORITY)?;
        }
        Ok(Self {
            handle,
            id,
            bus_address: driver::bus_address(device)?,
            ordinal: device,
            device: OnceLock::new(),
            needs_flush: needs_flush(device),
            streams,
            idle_events: Mutex::default(),
            pool: Default::default(),
            kernels: Default::default(),
            ipc: Default::default(),
            idleness: Default::default(),
        })
    }

    pub(crate) fn device(&self) -> Device {
        *self.device.get().expect("it is set before the context is listed")
    }

    /// False once the program has destroyed or reset it.
    pub(crate) fn is_alive(&self) -> bool {
        identify(self.handle).is_ok_and(|id| id == self.id)
    }

    /// Runs `work` with this context current, and leaves the thread's own as it was.
    pub(crate) fn inside<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        within(self.handle, work)
    }

    pub(crate) fn stream(&self, which: Stream) -> StreamHandle {
        self.streams[which as usize]
    }

    /// Waits for what `queue` puts on the stream, even if it fails half-way.
    pub(crate) fn run(&self, queue: impl FnOnce(CUstream) -> Result<()>) -> Result<()> {
        self.await_default_stream()?;
        self.inside(|| {
            let stream = self.stream(Stream::Settled);
            queue(stream.raw()).and(calls::cuStreamSynchronize(stream).map_err(Into::into))
        })
    }

    /// The context is current.
    pub(crate) fn queue_copy(&self, stream: CUstream, [to, from]: [Span; 2]) -> Result<()> {
        assert_eq!(to.size(), from.size());
        let find = |other| CONTEXTS.read().iter().copied().find(|it| it.device() == other);
        let peer = from.device().filter(|&it| it != self.device()).and_then(find);
        // Each context has a default stream of its own.
        peer.map_or(Ok(()), Context::await_default_stream)?;
        let (len, to, from) = (to.size(), to.address() as u64, from.address() as u64);
        // SAFETY: a span is valid until its copy is over.
        unsafe {
            match peer.map(|peer| [self, peer].map(|it| it.handle.raw())) {
                // Without peer access, a plain copy cannot reach another GPU's pools or `cuMemMap`.
                Some([here, there]) => call!(cuMemcpyPeerAsync(to, here, from, there, len, stream)),
                None => call!(cuMemcpyAsync(to, from, len, stream)),
            }
        }
    }

    pub(crate) fn copy_failure(&self, why: crate::Failure) -> crate::Failure {
        why.preventing(format_args!("copy the memory of {}", self.device()))
    }
}

pub(crate) fn follows_default_stream() -> bool {
    crate::config().is_none_or(|it| it.follows_default_stream)
}

/// Without a way to flush, the driver orders the writes before whatever work is submitted later.
fn needs_flush(device: sys::CUdevice) -> bool {
    use CUdevice_attribute::*;

    const ORDERED_FOR_OWNER: i32 = 100;
    const HOST_MAY_FLUSH: i32 = 1;
    let ask = |attribute| driver::attribute(device, attribute);
    ask(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) < ORDERED_FOR_OWNER
        && ask(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) & HOST_MAY_FLUSH != 0
}

fn identify(handle: ContextHandle) -> Result<u64> {
    let mut id = handle.number() as u64;
    calls::cuCtxGetId(handle, &mut id).transpose()?;
    Ok(id)
}

/// In any but the relaxed mode, a query of our event would spoil a graph that the program is capturing.
fn within<R>(handle: ContextHandle, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
    calls::cuCtxPushCurrent_v2(handle)?;
    let is_relaxed = matches!(calls::cuThreadExchangeStreamCaptureMode(&mut mode), Some(Ok(())));
    let outcome = work();
    is_relaxed.then(|| calls::cuThreadExchangeStreamCaptureMode(&mut mode));
    let popped = calls::cuCtxPopCurrent_v2();
    outcome.and_then(|result| Ok(popped.map(|()| result)?))
}

/// The bus address of the GPU that the program has chosen: this thread's, or else the only one whose
/// primary context is active. It makes no context.
pub fn chosen_gpu() -> Option<String> {
    crate::config().filter(|it| it.enabled).and_then(|_| presence::driver())?;
    let (mut device, mut count) = (0, 0);
    if calls::cuCtxGetDevice(&mut device).is_err() {
        let is_active = |&device: &i32| {
            let mut is_active = 0;
            calls::cuDevicePrimaryCtxGetState(device, &mut is_active).is_ok() && is_active != 0
        };
        calls::cuDeviceGetCount(&mut count).ok()?;
        let mut active = (0..count).filter(is_active);
        device = active.next().filter(|_| active.next().is_none())?;
    }
    driver::bus_address(device).ok()
}
