//! The stateless allocator, for any vendor.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use gpushim_abi::types::Stream;

use super::gpu::{self, gpushim_runtime};
use super::status::{required, status_of};
use crate::hooks;

/// In place of a device's number: the calling thread's current one.
pub const GPUSHIM_CURRENT_DEVICE: c_int = -1;

/// Allocates `size` bytes on `device`, with no pool or cache between. Any stream may use the block
/// at once. The current device stays as it is. A size of 0 gives null.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn gpushim_alloc(
    runtime: Option<&'static gpushim_runtime>,
    device: c_int,
    size: usize,
    block: Option<&mut MaybeUninit<*mut c_void>>,
) -> c_int {
    status_of(|| {
        let block = required(block, "block")?.write(ptr::null_mut());
        gpu::with(c"gpushim_alloc", runtime, |gpu| {
            let device = (device != GPUSHIM_CURRENT_DEVICE).then_some(device);
            device.map_or_else(|| gpu.start(), |device| gpu.check_device(device))?;
            if size > 0 {
                let outcome = gpu.memory()?.allocate_on(device, size);
                *block = gpu.check("allocating", outcome)? as *mut c_void;
            }
            Ok(())
        })
    })
}

/// Waits until `stream`, the last to use the block, has finished its work so far, and frees the
/// block. After a failure it is still allocated. Does nothing to null.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_free(
    runtime: Option<&'static gpushim_runtime>,
    block: *mut c_void,
    stream: *mut c_void,
) -> c_int {
    let stream = Stream(stream.addr());
    let free = |gpu: &gpushim_runtime| {
        let free = || {
            // SAFETY: the caller has given the block up.
            gpu.check("freeing", unsafe { gpu.memory()?.free_after(Some(stream), block.addr()) })
        };
        let Some(hooks) = hooks::installed() else { return gpu.at_stream(stream, free) };
        let mut result = Ok(());
        (hooks.gpu.unless_exiting)(gpu.runtime, &mut || result = gpu.at_stream(stream, free));
        result
    };
    status_of(|| if block.is_null() { Ok(()) } else { gpu::with(c"gpushim_free", runtime, free) })
}
