//! Metal's command buffers, as work for a fence. Only macOS has them.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use super::fence::gpushim_fence;
use super::foreign::hold;
use super::status::{required, status_of};

/// Adds an `MTLCommandBuffer` that has been committed, and keeps it alive until it has finished. One
/// that has not is refused, since a wait on it might never end.
///
/// An `MPSCommandBuffer` stands for its root buffer, which `commitAndContinue` replaces: take the
/// `rootCommandBuffer` before that call, and add it afterwards. Untested on macOS.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_fence_add_metal(
    fence: *mut gpushim_fence,
    command_buffer: *mut c_void,
) -> c_int {
    status_of(|| {
        // SAFETY: it is null or ours.
        let fence = unsafe { hold(fence, "fence") }?;
        let object = required(NonNull::new(command_buffer), "command_buffer")?;
        #[cfg(any(target_os = "macos", feature = "metal"))]
        // SAFETY: the caller gave us a live object.
        let work = unsafe { crate::metal_work::committed(object) };
        #[cfg(not(any(target_os = "macos", feature = "metal")))]
        let work = {
            use super::status::{Error, GPUSHIM_ERROR_NO_RUNTIME};
            _ = object;
            Err(Error::new(GPUSHIM_ERROR_NO_RUNTIME, "Linux has no Metal"))
        };
        work.map(|work| fence.add(work))
    })
}
