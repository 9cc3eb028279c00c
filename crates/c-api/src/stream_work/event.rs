//! CUDA's marker: an event.

use std::ptr;
use std::task::Poll;

use gpushim_abi::constants::{NOT_READY, UNTIMED_EVENT};
use gpushim_abi::types::Stream;
use gpushim_sync::Work;

use crate::foreign::Arg;
use crate::gpu::{Events, gpushim_runtime};
use crate::status::{Error, Result};
use gpushim_runtimes::check;

pub struct Event {
    gpu: &'static gpushim_runtime,
    calls: &'static Events,
    handle: Arg,
}

impl Event {
    /// `stream`'s device must be current, since an event belongs to the one it was created on.
    pub fn record(
        gpu: &'static gpushim_runtime,
        calls: &'static Events,
        stream: Stream,
    ) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: it only stores a handle.
        let status = unsafe { (calls.create)(&mut handle, UNTIMED_EVENT as _) };
        gpu.check("creating an event", check(status))?;
        let event = Self { gpu, calls, handle: Arg(handle) };
        // SAFETY: the event is alive, and the stream is the caller's.
        let status = unsafe { (calls.record)(handle, stream) };
        gpu.check("recording an event", check(status)).map(|()| event)
    }
}

impl Work for Event {
    type Error = Error;

    fn poll(&self) -> Poll<Result> {
        // SAFETY: the event is alive.
        let query = || unsafe { (self.calls.query)(self.handle.0) };
        match self.gpu.with_relaxed_capture(query) {
            NOT_READY => {
                self.gpu.forget(NOT_READY);
                Poll::Pending
            }
            status => Poll::Ready(self.gpu.check("running the work", check(status))),
        }
    }

    fn wait(&self) -> Result {
        // SAFETY: the event is alive.
        let wait = || unsafe { (self.calls.synchronize)(self.handle.0) };
        self.gpu.check("running the work", check(self.gpu.with_relaxed_capture(wait)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: nothing else has it. The vendor keeps a pending one until its work has finished.
        if let Err(status) = check(unsafe { (self.calls.destroy)(self.handle.0) }) {
            self.gpu.forget(status);
        }
    }
}
