//! HIP's marker: a stream callback that leaves its status with us.
//!
//! HIP's events will not do. Each remembers its stream, so a wait on it reads freed memory once that
//! is destroyed, and is refused, or ruins the graph, once a capture has begun there.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use gpushim_abi::types::{Status, Stream};
use gpushim_sync::Work;

use crate::gpu::{AddCallback, gpushim_runtime};
use crate::status::{Error, GPUSHIM_ERROR_VENDOR, Result};
use gpushim_runtimes::check;

pub struct Callback(Arc<OnceLock<Status>>);

impl Callback {
    pub fn add(gpu: &gpushim_runtime, add: AddCallback, stream: Stream) -> Result<Self> {
        extern "C" fn reached(_stream: Stream, status: Status, outcome: *mut c_void) {
            // SAFETY: HIP calls this once, with the reference that it was given.
            _ = unsafe { Arc::from_raw(outcome.cast::<OnceLock<Status>>()) }.set(status);
        }

        let outcome = Arc::new(OnceLock::new());
        // After a failure this stays, since HIP may have queued the callback all the same.
        let lent = Arc::into_raw(outcome.clone()).cast_mut().cast();
        // SAFETY: `reached` is a `hipStreamCallback_t`, in a library that is never unloaded.
        let status = gpu.with_relaxed_capture(|| unsafe { add(stream, reached as _, lent, 0) });
        gpu.check("marking the stream", check(status)).map(|()| Self(outcome))
    }
}

impl Work for Callback {
    type Error = Error;

    fn poll(&self) -> Poll<Result> {
        self.0.get().map_or(Poll::Pending, |_| Poll::Ready(self.wait()))
    }

    fn wait(&self) -> Result {
        check(*self.0.wait()).map_err(|status| {
            Error::new(GPUSHIM_ERROR_VENDOR, format!("hip error {status} while running the work"))
        })
    }
}
