//! A wait for all the work that has been committed so far.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use gpushim_sync::{Fence, WaitError, Work};

use super::foreign::{Arg, Owned, gpushim_drop, hold, read_struct};
use super::status::{
    Error, GPUSHIM_ERROR_TIMED_OUT, Result, boundary, check_callback, required, status_of,
};
use crate::hooks;

/// Committed work that may still be running, on any streams of any runtimes.
pub struct gpushim_fence(Fence<Piece>);

/// A piece of committed work that is not on a stream. `poll` and `wait` run on several threads at
/// once, and again after the work has finished.
#[repr(C)]
pub struct gpushim_work {
    /// `sizeof(gpushim_work)`.
    pub size: usize,
    pub arg: *mut c_void,
    /// Returns `GPUSHIM_ERROR_TIMED_OUT` while the work runs, and then 0 or its failure.
    pub poll: Option<unsafe extern "C-unwind" fn(arg: *mut c_void) -> c_int>,
    /// Blocks until the work has finished, and returns 0 or its failure.
    pub wait: Option<unsafe extern "C-unwind" fn(arg: *mut c_void) -> c_int>,
    /// Runs once, when the fence no longer needs `arg`.
    pub drop: gpushim_drop,
}

type Callback = unsafe extern "C-unwind" fn(*mut c_void) -> c_int;

struct Piece(Box<dyn Work<Error = Error>>);

impl Work for Piece {
    type Error = Error;

    fn poll(&self) -> Poll<Result> {
        self.0.poll()
    }

    fn wait(&self) -> Result {
        self.0.wait()
    }
}

/// A `gpushim_work` that has been checked.
struct Foreign {
    poll: Callback,
    wait: Callback,
    owned: Owned,
}

impl Work for Foreign {
    type Error = Error;

    fn poll(&self) -> Poll<Result> {
        // SAFETY: the caller gave the two together.
        match unsafe { (self.poll)(self.owned.arg.0) } {
            status if status == GPUSHIM_ERROR_TIMED_OUT as c_int => Poll::Pending,
            status => Poll::Ready(check_callback("the work", status)),
        }
    }

    fn wait(&self) -> Result {
        // SAFETY: the caller gave the two together.
        check_callback("the work", unsafe { (self.wait)(self.owned.arg.0) })
    }
}

/// An empty fence.
#[unsafe(no_mangle)]
pub extern "C" fn gpushim_fence_new() -> *mut gpushim_fence {
    Arc::into_raw(Arc::new(gpushim_fence(Fence::new()))).cast_mut()
}

/// Adds work of another kind, which must have been committed. The struct is copied. After a
/// failure, `arg` is still the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_fence_add_work(
    fence: *mut gpushim_fence,
    work: *const gpushim_work,
) -> c_int {
    status_of(|| {
        // SAFETY: the fence is null or ours, and the struct is null or as large as it says.
        let (fence, work) = unsafe { (hold(fence, "fence")?, read_struct(work, "work")?) };
        let (poll, wait) = (required(work.poll, "work->poll")?, required(work.wait, "work->wait")?);
        let owned = Owned { arg: Arg(work.arg), drop: work.drop };
        fence.add(Box::new(Foreign { poll, wait, owned }));
        Ok(())
    })
}

/// Returns when all the work added before this call has finished, with the first failure among it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_fence_wait(fence: *mut gpushim_fence) -> c_int {
    let _watched = hooks::watch(c"gpushim_fence_wait");
    // SAFETY: it is null or ours.
    status_of(|| unsafe { hold(fence, "fence") }?.wait(None))
}

/// As `gpushim_fence_wait`, but gives up with `GPUSHIM_ERROR_TIMED_OUT`, and can then be repeated.
/// With a limit of 0 it only asks.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_fence_wait_for(
    fence: *mut gpushim_fence,
    nanoseconds: u64,
) -> c_int {
    // SAFETY: it is null or ours.
    status_of(|| unsafe { hold(fence, "fence") }?.wait(Some(Duration::from_nanos(nanoseconds))))
}

impl gpushim_fence {
    pub(super) fn add(&self, work: Box<dyn Work<Error = Error>>) {
        self.0.add(Piece(work));
    }

    fn wait(&self, limit: Option<Duration>) -> Result {
        self.0.wait(limit).map_err(|error| match error {
            WaitError::Failed(error) => error,
            WaitError::TimedOut => {
                Error::new(GPUSHIM_ERROR_TIMED_OUT, "the work did not finish in time")
            }
        })
    }
}

/// Frees the fence, and does not wait for its work. Does nothing to null.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_fence_free(fence: *mut gpushim_fence) {
    if !fence.is_null() {
        // SAFETY: the caller gives up the count that `gpushim_fence_new` gave it.
        boundary(|| drop(unsafe { Arc::from_raw(fence) }));
    }
}
