//! A GPU runtime, with the vendor's statuses turned into our errors.

use std::ffi::c_int;

use gpushim_abi::constants::{NO_DEVICE, OUT_OF_MEMORY, RELAXED_CAPTURE};
use gpushim_abi::types::{Status, Stream};
use gpushim_host::fork::Shared;
use gpushim_host::log;
use gpushim_runtimes::{Memory, Outcome, Runtime, check};

use super::calls::Calls;
use crate::status::{
    Error, GPUSHIM_ERROR_ARGUMENT, GPUSHIM_ERROR_CAPTURING, GPUSHIM_ERROR_NO_RUNTIME,
    GPUSHIM_ERROR_OUT_OF_MEMORY, GPUSHIM_ERROR_VENDOR, Result, contained,
};

/// The CUDA runtime, the CUDA driver or HIP. It is never freed. Wherever one is asked for, null
/// means the one that `gpushim_runtime_open` gives for a null name.
pub struct gpushim_runtime {
    pub(crate) runtime: &'static Runtime,
    pub(crate) calls: Calls,
}

impl gpushim_runtime {
    pub(super) fn of(runtime: &'static Runtime) -> Result<&'static Self> {
        static ALL: Shared<Vec<&gpushim_runtime>> = Shared::new(Vec::new());
        log::gpu_in_use();
        let calls = contained(|| Calls::of(runtime).ok_or_else(|| too_old(runtime)))?;
        Ok(ALL.with(|all| {
            all.iter().copied().find(|known| known.runtime == runtime).unwrap_or_else(|| {
                let new = Box::leak(Box::new(Self { runtime, calls }));
                all.push(new);
                new
            })
        }))
    }

    pub(crate) fn memory(&self) -> Result<&'static Memory> {
        self.runtime.memory().ok_or_else(|| too_old(self.runtime))
    }

    /// Starts it, and fails if it has no GPU.
    pub(crate) fn start(&self) -> Result {
        match self.device_count()? {
            0 => Err(self.failure("starting", NO_DEVICE)),
            _ => Ok(()),
        }
    }

    pub(crate) fn device_count(&self) -> Result<c_int> {
        let mut count = 0;
        // SAFETY: the flags must be zero, and the other only stores a number.
        let outcome = unsafe {
            let started = self.calls.initialise.map_or(Ok(()), |initialise| check(initialise(0)));
            started.and_then(|()| check((self.calls.device_count)(&mut count)))
        };
        match outcome {
            Err(NO_DEVICE) => Ok(0),
            _ => self.check("starting", outcome).map(|()| count),
        }
    }

    pub(crate) fn check_device(&self, device: c_int) -> Result {
        let count = self.device_count()?;
        let why = || format!("there is no GPU {device}: the runtime shows {count}");
        let exists = (0..count).contains(&device);
        if exists { Ok(()) } else { Err(Error::new(GPUSHIM_ERROR_ARGUMENT, why())) }
    }

    /// As in the runtimes, a thread that has chosen no device is on the first.
    pub(crate) fn current_device(&self) -> Result<c_int> {
        Ok(self.memory()?.places.current_device().unwrap_or(0))
    }

    /// Runs `work` with `device` current, and then restores the current device.
    pub(crate) fn at_device<T>(
        &self,
        device: c_int,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.after_device_switch(self.memory()?.places.at_device(Some(device), work))
    }

    /// Runs `work` with `stream`'s device current, and then restores the current device. Fails if
    /// the stream is capturing a graph.
    pub(crate) fn at_stream<T>(
        &self,
        stream: Stream,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let memory = self.memory()?;
        let there = || {
            if self.check("asking about the stream", memory.is_capturing(stream))? {
                let why = "the stream is capturing a graph, so its work has not been committed";
                return Err(Error::new(GPUSHIM_ERROR_CAPTURING, why));
            }
            self.after_device_switch(memory.places.at_stream(stream, work))
        };
        // The driver has no default stream until the thread has a context.
        if stream.is_default() && memory.places.current_device().is_err() {
            return self.at_device(0, there);
        }
        there()
    }

    fn after_device_switch<T>(&self, outcome: Outcome<(Result<T>, Outcome)>) -> Result<T> {
        let (result, back) = self.check("choosing the device", outcome)?;
        self.check("going back to the current device", back).and(result)
    }

    /// Makes a call that would otherwise ruin the graph that any thread is capturing.
    pub(crate) fn with_relaxed_capture<T>(&self, call: impl FnOnce() -> T) -> T {
        let mut mode = RELAXED_CAPTURE;
        // SAFETY: it swaps this thread's mode with `mode`.
        let mut exchange = || check(unsafe { (self.calls.exchange_capture_mode)(&mut mode) });
        let relaxed = exchange();
        let result = call();
        let _ = relaxed.and_then(|()| exchange());
        result
    }

    pub(crate) fn check<T>(&self, doing: &str, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|status| self.failure(doing, status))
    }

    #[cold]
    fn failure(&self, doing: &str, status: Status) -> Error {
        self.forget(status);
        let api = self.runtime.api().name();
        match status {
            OUT_OF_MEMORY => {
                Error::new(GPUSHIM_ERROR_OUT_OF_MEMORY, format!("out of GPU memory while {doing}"))
            }
            NO_DEVICE => Error::new(GPUSHIM_ERROR_VENDOR, format!("{api} finds no GPU")),
            _ => Error::new(GPUSHIM_ERROR_VENDOR, format!("{api} error {status} while {doing}")),
        }
    }

    /// Takes our call's `status` out of the last error, or the program would blame its own call.
    pub(crate) fn forget(&self, status: Status) {
        if let Some(memory) = self.runtime.memory()
            && memory.last_error() == Some(status)
        {
            memory.forget_error();
        }
    }
}

fn too_old(runtime: &Runtime) -> Error {
    let why = format!("{} lacks a function that gpushim needs", runtime.path.display());
    Error::new(GPUSHIM_ERROR_NO_RUNTIME, why)
}
