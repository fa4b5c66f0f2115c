//! Calling the driver, and what its refusals become.

use std::ffi::{CStr, c_void};
use std::ptr;

use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUresult};

use crate::calls::{self, Refusal};
use crate::{Failure, FailureKind, Result};

/// Calls a function of the driver. A failure names it.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        $crate::driver::check(stringify!($function), invoke!($function $arguments))
    };
}

/// Calls a function of the driver through `cudarc`, or past it if it has found another library.
macro_rules! invoke {
    (@type $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let usual: unsafe fn($(invoke!(@type $argument)),*) -> _ = cudarc::driver::sys::$function;
        match $crate::presence::detour(stringify!($function)) {
            None => usual($($argument),*),
            Some(address) => $crate::driver::Signature::at(usual, address)($($argument),*),
        }
    }};
}

/// Lends the type of one of `cudarc`'s functions to the driver's own.
pub(crate) trait Signature {
    type InC;

    /// # Safety
    /// The address is that of the same function.
    unsafe fn at(self, address: *mut c_void) -> Self::InC;
}

macro_rules! signatures {
    ($(($($argument:ident)*))*) => {$(
        impl<$($argument),*> Signature for unsafe fn($($argument),*) -> CUresult {
            type InC = unsafe extern "C" fn($($argument),*) -> CUresult;

            unsafe fn at(self, address: *mut c_void) -> Self::InC {
                // SAFETY: by the contract above.
                unsafe { std::mem::transmute(address) }
            }
        }
    )*};
}

signatures! { () (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F) (A B C D E F G H I J K) }

#[inline]
pub(crate) fn check(function: &str, code: CUresult) -> Result<()> {
    if code == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(explain(function, code)) }
}

#[cold]
pub(crate) fn explain(function: &str, code: CUresult) -> Failure {
    use CUresult::*;

    let (mut name, mut meaning) = (ptr::null(), ptr::null());
    // SAFETY: the driver stores strings that last, or null for a code that it does not know.
    let [name, meaning] = unsafe {
        invoke!(cuGetErrorName(code, &mut name));
        invoke!(cuGetErrorString(code, &mut meaning));
        [name, meaning].map(|it| (!it.is_null()).then(|| CStr::from_ptr(it).to_string_lossy()))
    };
    let name = name.unwrap_or(format!("error {}", code as u32).into());
    let meaning = meaning.unwrap_or("unknown".into());
    let cause = if code == CUDA_ERROR_OUT_OF_MEMORY {
        FailureKind::OutOfMemory
    } else {
        FailureKind::Driver
    };
    let is_lasting =
        [CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_LAUNCH_FAILED];
    let hint = match is_lasting.contains(&code) {
        true => "; an earlier kernel may have caused this, which compute-sanitizer would show",
        false => "",
    };
    let function = function.trim_end_matches("_v2");
    Failure::new(cause, format_args!("{function} gave {name} ({meaning}){hint}"))
}

/// Has the driver fill a string.
pub(crate) fn text(
    fill: impl FnOnce(&mut [u8]) -> std::result::Result<(), Refusal>,
) -> Result<String> {
    let mut room = [0; 256];
    fill(&mut room[..255])?;
    Ok(CStr::from_bytes_until_nul(&room).unwrap_or_default().to_string_lossy().into())
}

/// Zero for an attribute that an old driver lacks.
pub(crate) fn attribute(device: CUdevice, attribute: CUdevice_attribute) -> i32 {
    let mut value = 0;
    calls::cuDeviceGetAttribute(&mut value, attribute, device).map_or(0, |()| value)
}

/// As sysfs spells it.
pub(crate) fn bus_address(device: CUdevice) -> Result<String> {
    text(|room| calls::cuDeviceGetPCIBusId(room, device)).map(|it| it.to_lowercase())
}
