//! Calls the driver with no panic and no trace: cudarc panics where a library or symbol is missing,
//! and the calling thread's context and capture mode are the program's.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};

use crate::allocator::Error;

/// Every function that the back end calls.
const FUNCTIONS: &str = "cuInit cuDeviceGetCount cuDeviceGet cuDeviceGetAttribute cuDeviceGetName \
    cuDeviceGetUuid_v2 cuDeviceTotalMem_v2 cuDeviceCanAccessPeer cuDevicePrimaryCtxRetain \
    cuDevicePrimaryCtxRelease_v2 cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxSynchronize \
    cuThreadExchangeStreamCaptureMode cuMemGetInfo_v2 cuMemGetAllocationGranularity \
    cuMemAddressReserve cuMemAddressFree cuMemCreate cuMemRelease cuMemMap cuMemUnmap \
    cuMemSetAccess cuMemHostAlloc cuMemFreeHost cuMemAlloc_v2 cuMemFree_v2 cuStreamQuery \
    cuEventCreate cuEventRecord cuEventQuery cuEventDestroy_v2";

/// Calls one of [`FUNCTIONS`], after [`device`] has worked.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: the callers pass what the driver documents, and it checks handles and ranges.
        $crate::allocator::cuda::driver::check(stringify!($name), unsafe {
            cudarc::driver::sys::$name($($argument),*)
        })
    };
}
pub(super) use call;

pub fn check(call: &'static str, status: CUresult) -> Result<(), Error> {
    let is_full = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(Error::Driver { call, cause: format!("{status:?}"), is_full }),
    }
}

/// Starts the driver, if there is one that will do.
pub fn device(ordinal: usize) -> Result<sys::CUdevice, Error> {
    // SAFETY: this loads the driver, and only looks its symbols up.
    let missing = unsafe {
        if !sys::is_culib_present() {
            return Err(Error::Unavailable("no NVIDIA driver (libcuda) is installed".to_owned()));
        }
        FUNCTIONS.split(' ').find(|name| sys::culib().get::<*const ()>(name.as_bytes()).is_err())
    };
    if let Some(name) = missing {
        let cause = format!("the NVIDIA driver lacks {name}; one for CUDA 12 or later is needed");
        return Err(Error::Unavailable(cause));
    }
    let (mut count, mut device) = (0, 0);
    call!(cuInit(0))?;
    call!(cuDeviceGetCount(&mut count))?;
    let index = i32::try_from(ordinal).ok().filter(|&index| index < count).ok_or_else(|| {
        Error::Unavailable(format!("there is no cuda:{ordinal}; the driver shows {count} GPU(s)"))
    })?;
    call!(cuDeviceGet(&mut device, index))?;
    Ok(device)
}

/// A device's primary context, which the CUDA runtime and cudarc use too.
pub struct Context {
    device: sys::CUdevice,
    handle: usize,
}

impl Context {
    pub fn retain(device: sys::CUdevice) -> Result<Self, Error> {
        let mut handle = null_mut();
        call!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
        Ok(Self { device, handle: handle as usize })
    }

    /// Runs `work` in this context, and in the relaxed mode, in which taking memory does not spoil a
    /// graph's capture.
    pub fn run<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        call!(cuCtxPushCurrent_v2(self.handle as _))?;
        let outcome = call!(cuThreadExchangeStreamCaptureMode(&mut mode)).and_then(|()| {
            let outcome = work();
            let _ = call!(cuThreadExchangeStreamCaptureMode(&mut mode));
            outcome
        });
        let _ = call!(cuCtxPopCurrent_v2(&mut null_mut()));
        outcome
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = call!(cuDevicePrimaryCtxRelease_v2(self.device));
    }
}
