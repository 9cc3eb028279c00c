//! The lazy queue that opens when CUDA or HIP has started.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::{Arc, OnceLock};
use std::{mem, ptr};

use gpushim_abi::constants::SUCCESS;
use gpushim_abi::{Api, signatures};

use super::gpu;
use super::lazy::gpushim_lazy;
use super::status::Result;
use gpushim_host::loader::modules::{self, Module};
use gpushim_host::log::warn;
use gpushim_host::{SavedErrno, contain, fork};
use gpushim_runtimes::cast;

static QUEUE: OnceLock<Arc<gpushim_lazy>> = OnceLock::new();

thread_local! {
    /// Whether this thread is in a GPU call, where it may hold the runtime's locks.
    static IN_CALL: Cell<bool> = const { Cell::new(false) };
}

pub fn existing() -> Option<&'static gpushim_lazy> {
    QUEUE.get().map(Arc::as_ref)
}

pub fn create() -> &'static gpushim_lazy {
    fork::postponed(|| {
        QUEUE.get_or_init(|| gpushim_lazy::new(start_runtime, Some(open_if_started)))
    })
}

/// Whether the program has asked for the queue, and it has not opened yet.
pub fn is_waiting() -> bool {
    QUEUE.get().is_some_and(|queue| !queue.tasks.is_open())
}

/// Makes a GPU call, during which the queue does not open on this thread.
pub fn without_opening<T>(call: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_CALL.set(self.0);
        }
    }

    let _restore = Restore(IN_CALL.replace(true));
    call()
}

/// Runs the queue on this thread, if a runtime has started. Never waits for another thread's drain.
pub fn open_if_started() {
    let Some(queue) = QUEUE.get().filter(|queue| !queue.tasks.is_open()) else { return };
    if IN_CALL.get() {
        return;
    }
    let _errno = SavedErrno::now();
    if (cuda_has_started() || hip_has_started())
        && let Err(error) = queue.tasks.open()
    {
        warn!("a task that waited for the GPU runtime failed: {}", error.message);
    }
}

/// The queue's initialiser, for a program that will wait no longer.
fn start_runtime() -> Result {
    without_opening(|| gpu::given_or_default(None)?.start())
}

/// Every CUDA runtime starts the driver, which until then refuses even to name a context.
fn cuda_has_started() -> bool {
    let query = signatures::cuCtxGetCurrent;
    let in_driver = |module: &Module| {
        module.function(Api::CudaDriver.marker()).and(module.function(query.0.symbol()))
    };
    // SAFETY: that is the driver's own function, which only stores a handle.
    find(in_driver).is_some_and(|at| unsafe { cast(query, at)(&mut ptr::null_mut()) } == SUCCESS)
}

/// Any question to HIP would start it. It starts ROCr, which until then lists no agent.
fn hip_has_started() -> bool {
    type Visit = extern "C" fn(u64, &mut bool) -> c_int;
    type Iterate = unsafe extern "C-unwind" fn(Visit, &mut bool) -> c_int;
    extern "C" fn visit(_agent: u64, any: &mut bool) -> c_int {
        *any = true;
        SUCCESS
    }

    let mut any = false;
    if let Some(address) = find(|module| module.function(c"hsa_iterate_agents")) {
        // SAFETY: that is the function's type, and it only hands `any` on to `visit`.
        unsafe { mem::transmute::<usize, Iterate>(address)(visit, &mut any) };
    }
    any
}

fn find(function: impl Fn(&Module) -> Option<usize>) -> Option<usize> {
    contain(|| modules::with_all(|modules| modules.iter().find_map(function)))?
}
