//! What the layers on HIP's launches share.

use std::ffi::c_int;

use gpushim_abi::constants::{
    hipErrorInvalidDeviceFunction, hipErrorInvalidImage, hipErrorInvalidKernelFile,
    hipErrorNoBinaryForGpu, hipErrorSharedObjectInitFailed,
};
use gpushim_abi::types::{Status, Stream};
use gpushim_runtimes::Call;

/// What a launch returns when its code cannot be loaded. It differs by release.
pub const NO_CODE: [Status; 5] = [
    hipErrorInvalidDeviceFunction,
    hipErrorInvalidImage,
    hipErrorNoBinaryForGpu,
    hipErrorInvalidKernelFile,
    hipErrorSharedObjectInitFailed,
];

/// Unlike `hipGetDevice`, this leaves a launch's error for `hipGetLastError`.
pub fn device_of(call: &Call) -> Option<c_int> {
    let query = call.route().runtime.memory()?.hip.as_ref()?.stream_device?;
    // HIP 6.3 would take `hipStreamLegacy` for a pointer here.
    let stream = Some(call.stream()?).filter(|stream| !stream.is_default());
    // SAFETY: HIP checks the stream, which is the program's own.
    Some(unsafe { query(stream.unwrap_or(Stream::NULL)) }).filter(|&device| device >= 0)
}
