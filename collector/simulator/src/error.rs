//! CUDA's error codes. The runtime and the driver number these alike, and name them differently.

use std::ffi::{CStr, c_int};

pub type Result<T = ()> = std::result::Result<T, Error>;

pub const NOT_SUPPORTED: c_int = 801;

/// How the two interfaces spell an error.
pub struct Spelling {
    pub runtime: &'static CStr,
    pub driver: &'static CStr,
    pub text: &'static CStr,
}

macro_rules! errors {
    ($($name:ident = $code:literal, $runtime:literal, $driver:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Error {
            $($name,)*
            /// Real CUDA could do this and the simulator cannot. Holds what the user can do.
            Unsupported(&'static str),
            /// An invalid argument that is surely the caller's bug. Holds what is wrong.
            Misuse(&'static str),
        }

        impl Error {
            pub fn code(self) -> c_int {
                match self {
                    $(Self::$name => $code,)*
                    Self::Unsupported(_) => NOT_SUPPORTED,
                    Self::Misuse(_) => Self::InvalidValue.code(),
                }
            }
        }

        pub fn spelling(code: c_int) -> Spelling {
            let (runtime, driver, text) = match code {
                0 => (c"cudaSuccess", c"CUDA_SUCCESS", c"no error"),
                $($code => ($runtime, $driver, $text),)*
                NOT_SUPPORTED => (
                    c"cudaErrorNotSupported",
                    c"CUDA_ERROR_NOT_SUPPORTED",
                    crate::refusal::latest().unwrap_or(c"operation not supported"),
                ),
                _ => (c"cudaErrorUnknown", c"CUDA_ERROR_UNKNOWN", c"unknown error"),
            };
            Spelling { runtime, driver, text }
        }
    };
}

errors! {
    InvalidValue = 1, c"cudaErrorInvalidValue", c"CUDA_ERROR_INVALID_VALUE", c"invalid argument";
    OutOfMemory = 2, c"cudaErrorMemoryAllocation", c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NotInitialized = 3, c"cudaErrorInitializationError", c"CUDA_ERROR_NOT_INITIALIZED",
        c"initialization error";
    NoDevice = 100, c"cudaErrorNoDevice", c"CUDA_ERROR_NO_DEVICE",
        c"no CUDA-capable device is detected";
    InvalidDevice = 101, c"cudaErrorInvalidDevice", c"CUDA_ERROR_INVALID_DEVICE",
        c"invalid device ordinal";
    InvalidContext = 201, c"cudaErrorDeviceUninitialized", c"CUDA_ERROR_INVALID_CONTEXT",
        c"invalid device context";
    InvalidHandle = 400, c"cudaErrorInvalidResourceHandle", c"CUDA_ERROR_INVALID_HANDLE",
        c"invalid resource handle";
    IllegalState = 401, c"cudaErrorIllegalState", c"CUDA_ERROR_ILLEGAL_STATE",
        c"the operation cannot be performed in the present state";
    NotFound = 500, c"cudaErrorSymbolNotFound", c"CUDA_ERROR_NOT_FOUND", c"named symbol not found";
    NotReady = 600, c"cudaErrorNotReady", c"CUDA_ERROR_NOT_READY", c"device not ready";
    AlreadyRegistered = 712, c"cudaErrorHostMemoryAlreadyRegistered",
        c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"the memory range is already mapped";
    ForbiddenInCapture = 900, c"cudaErrorStreamCaptureUnsupported",
        c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        c"operation not permitted when stream is capturing";
    CaptureInvalidated = 901, c"cudaErrorStreamCaptureInvalidated",
        c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        c"operation failed due to a previous error during capture";
    CaptureUnmatched = 903, c"cudaErrorStreamCaptureUnmatched",
        c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"the capture was not begun in this stream";
    CaptureUnjoined = 904, c"cudaErrorStreamCaptureUnjoined",
        c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED", c"capturing stream has unjoined work";
    CaptureImplicit = 906, c"cudaErrorStreamCaptureImplicit", c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
        c"operation would make the legacy stream depend on a capturing blocking stream";
    CapturedEvent = 907, c"cudaErrorCapturedEvent", c"CUDA_ERROR_CAPTURED_EVENT",
        c"operation not permitted on an event last recorded in a capturing stream";
    CaptureWrongThread = 908, c"cudaErrorStreamCaptureWrongThread",
        c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"the capture was begun in another thread";
}

impl Error {
    /// What the caller did wrong, unless a correct program can get this error too.
    pub fn violation(self) -> Option<&'static str> {
        match self {
            Self::Misuse(what) => Some(what),
            Self::InvalidContext => Some("no live context is current"),
            Self::InvalidHandle
            | Self::ForbiddenInCapture
            | Self::CaptureUnmatched
            | Self::CaptureUnjoined
            | Self::CaptureImplicit
            | Self::CapturedEvent
            | Self::CaptureWrongThread => spelling(self.code()).text.to_str().ok(),
            _ => None,
        }
    }
}

/// `Ok` if `holds`, else a misuse of which `otherwise` tells.
pub fn rule(holds: bool, otherwise: &'static str) -> Result {
    if holds { Ok(()) } else { Err(Error::Misuse(otherwise)) }
}

/// `Ok` if `holds`, else an invalid argument.
pub fn require(holds: bool) -> Result {
    if holds { Ok(()) } else { Err(Error::InvalidValue) }
}
