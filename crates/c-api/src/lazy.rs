//! Calls that wait in a queue until something has been initialised.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use gpushim_sync::{InitError, Lazy};

use super::foreign::{Arg, Owned, gpushim_drop, hold};
use super::status::{
    Error, GPUSHIM_ERROR_CYCLE, Result, boundary, check_callback, required, status_of,
};
use gpushim_host::Landmark;

/// Returns 0, or any other number as its failure.
pub type gpushim_task = Option<unsafe extern "C-unwind" fn(arg: *mut c_void) -> c_int>;

/// Tasks that queue until initialisation succeeds, and then run in order, once each. From then on
/// the queue is open, and a task runs at once.
pub struct gpushim_lazy {
    pub(super) tasks: Lazy<Error>,
    initialise: Box<dyn Fn() -> Result + Send + Sync>,
    /// Only the runtime's queue has this. It opens that queue, if it is time to.
    open_if_started: Option<fn()>,
}

impl gpushim_lazy {
    pub(super) fn new(
        initialise: impl Fn() -> Result + Send + Sync + 'static,
        open_if_started: Option<fn()>,
    ) -> Arc<Self> {
        Arc::new(Self { tasks: Lazy::new(), initialise: Box::new(initialise), open_if_started })
    }
}

/// A queue that `gpushim_lazy_init` opens, if `init` succeeds or is null.
#[unsafe(no_mangle)]
pub extern "C" fn gpushim_lazy_new(init: gpushim_task, arg: *mut c_void) -> *mut gpushim_lazy {
    // SAFETY: the caller gave the two together.
    let run = move |arg: Arg| init.map_or(0, |init| unsafe { init(arg.0) });
    let arg = Arg(arg);
    let initialise = move || check_callback("the initialiser", run(arg));
    Arc::into_raw(gpushim_lazy::new(initialise, None)).cast_mut()
}

/// Runs `task` and returns its status, if the queue is open or the caller is one of its tasks.
/// Otherwise queues it and returns 0. Never waits for another thread.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_lazy_call(
    lazy: *mut gpushim_lazy,
    task: gpushim_task,
    arg: *mut c_void,
) -> c_int {
    // SAFETY: it is null or ours.
    let is_open = unsafe { lazy.as_ref() }.is_some_and(|lazy| lazy.tasks.is_open());
    match task {
        // SAFETY: the caller gave the two together.
        Some(task) if is_open => match unsafe { task(arg) } {
            0 => 0,
            status => task_failed(status),
        },
        // SAFETY: these are the caller's own arguments.
        _ => unsafe { call_unowned(lazy, task, arg) },
    }
}

// These two are out of line to keep the path above short.
#[cold]
#[inline(never)]
extern "C" fn task_failed(status: c_int) -> c_int {
    Error::of_callback("the task", status).report()
}

#[cold]
#[inline(never)]
unsafe extern "C-unwind" fn call_unowned(
    lazy: *mut gpushim_lazy,
    task: gpushim_task,
    arg: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    status_of(|| unsafe { call(lazy, task, Owned { arg: Arg(arg), drop: None }) })
}

/// As `gpushim_lazy_call`, and `drop(arg)` runs exactly once: after the task, or when it is certain
/// that the task will never run, even because of a bad argument.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_lazy_call_owned(
    lazy: *mut gpushim_lazy,
    task: gpushim_task,
    arg: *mut c_void,
    drop: gpushim_drop,
) -> c_int {
    // SAFETY: the caller's promise.
    status_of(|| unsafe { call(lazy, task, Owned { arg: Arg(arg), drop }) })
}

/// # Safety
/// As for `gpushim_lazy_call_owned`.
unsafe fn call(lazy: *const gpushim_lazy, task: gpushim_task, owned: Owned) -> Result {
    // SAFETY: it is null or ours.
    let (lazy, task) = (unsafe { hold(lazy, "lazy") }?, required(task, "task")?);
    lazy.open_if_started.inspect(|open_if_started| open_if_started());
    // A plugin cannot take its task back from the runtime's queue before it is unloaded.
    let may_outlive = lazy.open_if_started.is_some() && !lazy.tasks.is_open();
    let library = if may_outlive { Landmark::at(task as usize) } else { Landmark::default() };
    let run = move |mut owned: Owned| {
        if !library.is_still_loaded() {
            owned.drop = None;
            return Ok(());
        }
        // SAFETY: the caller gave the two together.
        check_callback("the task", unsafe { task(owned.arg.0) })
    };
    lazy.tasks.call(move || run(owned))
}

/// Runs the initialiser and then the queue. If the initialiser fails, returns its status and can be
/// tried again, with the queue intact. Otherwise every task runs, and it returns the first failure.
///
/// While another thread does this, waits until the queue has drained. From a task or the
/// initialiser, and once the queue is open, returns 0 at once.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_lazy_init(lazy: *mut gpushim_lazy) -> c_int {
    status_of(|| {
        // SAFETY: it is null or ours.
        let lazy = unsafe { hold(lazy, "lazy") }?;
        lazy.tasks.init(&lazy.initialise).map_err(|error| match error {
            InitError::Initialiser(error) | InitError::Task(error) => error,
            InitError::Cycle => {
                Error::new(GPUSHIM_ERROR_CYCLE, "the thread that initialises waits for this one")
            }
        })
    })
}

/// Drops the tasks that never ran. A task may free its own queue, whose drain then goes on. Does
/// nothing to null, or to the queue of `gpushim_runtime_lazy`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_lazy_free(lazy: *mut gpushim_lazy) {
    // SAFETY: it is null or ours.
    if unsafe { lazy.as_ref() }.is_some_and(|lazy| lazy.open_if_started.is_none()) {
        // SAFETY: the caller gives up the count that `gpushim_lazy_new` gave it.
        boundary(|| drop(unsafe { Arc::from_raw(lazy) }));
    }
}
