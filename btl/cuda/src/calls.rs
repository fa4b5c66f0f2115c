//! The driver's functions that are safe with any arguments of these types.
//!
//! They take numbers, handles and places for their results. Those that take an address of memory to
//! work on are not here, and their callers answer for it.

#![allow(non_snake_case, reason = "they keep the driver's names")]

use std::ffi::c_char;
use std::marker::PhantomData;
use std::ptr;
use std::sync::LazyLock;

use cudarc::driver::sys::{
    self, CUdevice, CUdevice_attribute, CUflushGPUDirectRDMAWritesScope,
    CUflushGPUDirectRDMAWritesTarget, CUipcMemHandle, CUresult,
};

use crate::{Failure, driver, presence};

/// What the driver has named. We destroy nothing, and any thread may use it. The default is null.
#[repr(transparent)]
pub(crate) struct Handle<T>(usize, PhantomData<fn() -> T>);

pub(crate) type ContextHandle = Handle<sys::CUctx_st>;
pub(crate) type StreamHandle = Handle<sys::CUstream_st>;
pub(crate) type EventHandle = Handle<sys::CUevent_st>;

impl<T> Handle<T> {
    /// For one that the driver has given as a pointer's attribute.
    pub(crate) fn from_attribute(value: u64) -> Self {
        Self(value as usize, PhantomData)
    }

    pub(crate) fn number(self) -> usize {
        self.0
    }

    pub(crate) fn raw(self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> Default for Handle<T> {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

/// A call that has not succeeded. It becomes a sentence only if it is a failure.
pub(crate) struct Refusal {
    function: &'static str,
    pub(crate) code: CUresult,
}

impl From<Refusal> for Failure {
    fn from(Refusal { function, code }: Refusal) -> Self {
        driver::explain(function, code)
    }
}

type Outcome = Result<(), Refusal>;

#[inline]
fn outcome(function: &'static str, code: CUresult) -> Outcome {
    if code == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(Refusal { function, code }) }
}

/// Gives a handle's place the type that the driver declares.
fn place<T>(handle: &mut Handle<T>) -> *mut *mut T {
    ptr::from_mut(handle).cast()
}

/// Each line gives a function's parameters here, and then its arguments there.
macro_rules! calls {
    ($($function:ident($($name:ident: $type:ty),*) = $arguments:tt;)*) => {$(
        #[inline]
        pub(crate) fn $function($($name: $type),*) -> Outcome {
            // SAFETY: each pointer is a handle, or comes from a reference to all that the call stores.
            outcome(stringify!($function), unsafe { invoke!($function $arguments) })
        }
    )*};
}

calls! {
    cuInit() = (0);
    cuDriverGetVersion(version: &mut i32) = (version);

    cuDeviceGetCount(count: &mut i32) = (count);
    cuDeviceGet(device: &mut CUdevice, ordinal: i32) = (device, ordinal);
    cuDeviceGetAttribute(value: &mut i32, which: CUdevice_attribute, of: CUdevice) = (value, which, of);
    cuDeviceTotalMem_v2(bytes: &mut usize, of: CUdevice) = (bytes, of);
    cuDeviceGetName(text: &mut [u8], of: CUdevice) = (text.as_mut_ptr().cast::<c_char>(), text.len() as i32, of);
    cuDeviceGetPCIBusId(text: &mut [u8], of: CUdevice) = (text.as_mut_ptr().cast::<c_char>(), text.len() as i32, of);
    cuDevicePrimaryCtxGetState(of: CUdevice, is_active: &mut i32) = (of, &mut 0, is_active);
    cuDevicePrimaryCtxRetain(context: &mut ContextHandle, of: CUdevice) = (place(context), of);
    cuDevicePrimaryCtxRelease_v2(of: CUdevice) = (of);

    cuCtxGetCurrent(context: &mut ContextHandle) = (place(context));
    cuCtxGetDevice(device: &mut CUdevice) = (device);
    cuCtxPushCurrent_v2(context: ContextHandle) = (context.raw());
    cuCtxPopCurrent_v2() = (&mut ptr::null_mut());
    cuCtxSynchronize() = ();

    cuStreamCreateWithPriority(stream: &mut StreamHandle, flags: u32, priority: i32) = (place(stream), flags, priority);
    cuStreamSynchronize(stream: StreamHandle) = (stream.raw());
    cuEventCreate(event: &mut EventHandle, flags: u32) = (place(event), flags);
    cuEventRecord(event: EventHandle, on: StreamHandle) = (event.raw(), on.raw());
    cuEventQuery(event: EventHandle) = (event.raw());
    cuEventSynchronize(event: EventHandle) = (event.raw());

    cuMemAlloc_v2(address: &mut u64, size: usize) = (address, size);
    cuMemHostAlloc(address: &mut usize, size: usize, flags: u32) = (ptr::from_mut(address).cast(), size, flags);
    cuMemGetAddressRange_v2(start: &mut u64, len: &mut usize, of: u64) = (start, len, of);
    cuIpcGetMemHandle(handle: &mut CUipcMemHandle, of: u64) = (handle, of);
    cuFlushGPUDirectRDMAWrites(target: CUflushGPUDirectRDMAWritesTarget, scope: CUflushGPUDirectRDMAWritesScope) = (target, scope);
}

/// The same for functions that old drivers lack, and `cudarc` may too. Such a driver gives `None`.
macro_rules! recent_calls {
    ($($function:ident($($name:ident: $type:ty),*);)*) => {$(
        pub(crate) fn $function($($name: $type),*) -> Option<Outcome> {
            static ADDRESS: LazyLock<Option<usize>> =
                LazyLock::new(|| presence::recent(stringify!($function)).map(|it| it.expose_provenance()));
            let address = ptr::with_exposed_provenance::<()>((*ADDRESS)?);
            // SAFETY: as above, and that is the function's type.
            let code = unsafe {
                std::mem::transmute::<*const (), extern "C" fn($($type),*) -> CUresult>(address)($($name),*)
            };
            Some(outcome(stringify!($function), code))
        }
    )*};
}

recent_calls! {
    cuCtxGetId(context: ContextHandle, id: &mut u64);
    cuCtxRecordEvent(context: ContextHandle, event: EventHandle);
    cuThreadExchangeStreamCaptureMode(mode: &mut u32);
}
