//! The end of the work that a stream had at one moment, as work for a fence.

mod callback;
mod event;

use std::ffi::{c_int, c_void};

use gpushim_abi::types::Stream;

use self::callback::Callback;
use self::event::Event;
use super::fence::gpushim_fence;
use super::foreign::hold;
use super::gpu::{self, Markers, gpushim_runtime};
use super::status::status_of;

/// Adds all the work that `stream` has been given so far. Never waits. The stream may then be
/// destroyed, or begin to capture a graph.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_fence_add_stream(
    fence: *mut gpushim_fence,
    runtime: Option<&'static gpushim_runtime>,
    stream: *mut c_void,
) -> c_int {
    let stream = Stream(stream.addr());
    status_of(|| {
        // SAFETY: it is null or ours.
        let fence = unsafe { hold(fence, "fence") }?;
        let work = gpu::with(c"gpushim_fence_add_stream", runtime, |gpu| {
            gpu.at_stream(stream, || match &gpu.calls.markers {
                Markers::Events(calls) => Ok(Box::new(Event::record(gpu, calls, stream)?) as _),
                Markers::Callbacks(add) => Ok(Box::new(Callback::add(gpu, *add, stream)?) as _),
            })
        })?;
        fence.add(work);
        Ok(())
    })
}
