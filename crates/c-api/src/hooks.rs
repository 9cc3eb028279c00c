//! What `libgpushim` adds to these functions, and `libgpushim_api` lacks.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::lazy::gpushim_lazy;
use crate::status::{Error, GPUSHIM_ERROR_NO_HOOKS, Result, status_of};

/// The library that has hooks gives us this as it starts.
pub struct Hooks {
    /// Tells the watchdog that this thread is in that function. Returns whether it took note.
    pub begin_call: fn(&'static CStr) -> bool,
    pub end_call: fn(),
    #[cfg(target_os = "linux")]
    pub gpu: GpuHooks,
}

#[cfg(target_os = "linux")]
pub struct GpuHooks {
    /// Fails if the program's GPU calls can pass the hooks by.
    pub check: fn() -> Result,
    /// Has the next GPU call that starts a runtime open the queue of [`gpushim_runtime_lazy`].
    pub await_first_call: fn(),
    /// Runs a free, unless that runtime is shutting down.
    pub unless_exiting: fn(&gpushim_runtimes::Runtime, &mut dyn FnMut()),
}

static HOOKS: AtomicPtr<Hooks> = AtomicPtr::new(ptr::null_mut());

pub fn install(hooks: &'static Hooks) {
    HOOKS.store(ptr::from_ref(hooks).cast_mut(), Relaxed);
}

pub(crate) fn installed() -> Option<&'static Hooks> {
    // SAFETY: it is null, or points at a static that never changes.
    unsafe { HOOKS.load(Relaxed).as_ref() }
}

/// The watchdog times the call until this is dropped.
pub(crate) struct WatchedCall(&'static Hooks);

pub(crate) fn watch(function: &'static CStr) -> Option<WatchedCall> {
    installed().filter(|hooks| (hooks.begin_call)(function)).map(WatchedCall)
}

impl Drop for WatchedCall {
    fn drop(&mut self) {
        (self.0.end_call)();
    }
}

/// Returns 0 if the program's GPU calls pass through this library, so that its fixes apply. That is
/// never so with libgpushim_api, nor if the runtime was linked first.
#[unsafe(no_mangle)]
pub extern "C" fn gpushim_check_hooks() -> c_int {
    status_of(check)
}

/// The process's one queue that opens when CUDA or HIP has started, or null if
/// `gpushim_check_hooks` fails. The thread whose GPU call started the runtime runs the tasks, when
/// that call has returned. `gpushim_lazy_init` on this queue starts the runtime. A task whose
/// library has been unloaded by then is forgotten, with its `drop`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn gpushim_runtime_lazy() -> *mut gpushim_lazy {
    let mut queue = ptr::null_mut();
    status_of(|| runtime_queue(&mut queue));
    queue
}

fn absent() -> Error {
    let why = "libgpushim_api has no hooks, so it sees no GPU call: link libgpushim instead";
    Error::new(GPUSHIM_ERROR_NO_HOOKS, why)
}

#[cfg(target_os = "linux")]
fn check() -> Result {
    (installed().ok_or_else(absent)?.gpu.check)()
}

#[cfg(target_os = "linux")]
fn runtime_queue(answer: &mut *mut gpushim_lazy) -> Result {
    use crate::runtime_queue::{create, existing, open_if_started};

    let hooks = &installed().ok_or_else(absent)?.gpu;
    let queue = match existing() {
        Some(queue) => queue,
        None => {
            (hooks.check)()?;
            let queue = create();
            (hooks.await_first_call)();
            queue
        }
    };
    *answer = ptr::from_ref(queue).cast_mut();
    open_if_started();
    Ok(())
}

#[cfg(target_os = "macos")]
fn check() -> Result {
    let unsupported = |_| Error::new(GPUSHIM_ERROR_NO_HOOKS, "macOS has neither CUDA nor HIP");
    Err(installed().map_or_else(absent, unsupported))
}

#[cfg(target_os = "macos")]
fn runtime_queue(_: &mut *mut gpushim_lazy) -> Result {
    check()
}
