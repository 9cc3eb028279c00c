//! How a failure reaches C: as a status, and a message that the thread can ask for.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int};
use std::{mem, process, thread};

pub use gpushim_status::*;

use gpushim_host::contain;

/// Our own statuses. They keep clear of -1, of errno values and of the vendors' codes, so that a
/// callback can return any of those.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum gpushim_status {
    GPUSHIM_OK = 0,
    /// A null pointer, or a value out of range.
    GPUSHIM_ERROR_ARGUMENT = -1001,
    /// The map has no such key.
    GPUSHIM_ERROR_NOT_FOUND = -1002,
    /// The call would wait for a thread that waits for this one.
    GPUSHIM_ERROR_CYCLE = -1003,
    /// The map was freed meanwhile.
    GPUSHIM_ERROR_FREED = -1004,
    /// About 2^32 leases of one value are out.
    GPUSHIM_ERROR_TOO_MANY_LEASES = -1005,
    /// The work has not finished yet.
    GPUSHIM_ERROR_TIMED_OUT = -1006,
    /// The GPU runtime or the BLAS library cannot be found, or lacks a function.
    GPUSHIM_ERROR_NO_RUNTIME = -1007,
    /// The program's GPU calls do not pass through this library.
    GPUSHIM_ERROR_NO_HOOKS = -1008,
    /// The GPU is out of memory.
    GPUSHIM_ERROR_OUT_OF_MEMORY = -1009,
    /// The stream is capturing a graph.
    GPUSHIM_ERROR_CAPTURING = -1010,
    /// The vendor's library failed. The message has its code.
    GPUSHIM_ERROR_VENDOR = -1011,
    /// A task of gpushim.hpp threw an exception.
    #[allow(dead_code)]
    GPUSHIM_ERROR_EXCEPTION = -1012,
    /// A bug in gpushim.
    GPUSHIM_ERROR_INTERNAL = -1013,
}

#[derive(Clone)]
pub struct Error {
    status: c_int,
    pub message: String,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

const MESSAGE_BYTES: usize = 512;

// No destructor, so these serve calls from other destructors too.
thread_local! {
    static MESSAGE: RefCell<[u8; MESSAGE_BYTES]> = const { RefCell::new([0; _]) };
    /// The status that the message is about, for a callback that returns it next.
    static EXPLAINED: Cell<c_int> = const { Cell::new(0) };
}

/// Why this thread's latest failed call failed, or "". The next failure overwrites it.
#[unsafe(no_mangle)]
pub extern "C" fn gpushim_last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}

/// Gives a callback's failure a message: `return gpushim_fail(status, "why");`. Whoever gets the
/// status then gets the message, on whichever thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpushim_fail(status: c_int, message: *const c_char) -> c_int {
    if !message.is_null() {
        // SAFETY: it is a C string. It may be the last error itself, so it is copied.
        keep(&unsafe { CStr::from_ptr(message) }.to_owned().to_string_lossy());
        EXPLAINED.set(status);
    }
    status
}

fn keep(message: &str) {
    let fits = &message[..message.floor_char_boundary(MESSAGE_BYTES - 1)];
    MESSAGE.with_borrow_mut(|buffer| {
        buffer.iter_mut().zip(fits.bytes().chain([0])).for_each(|(place, byte)| *place = byte);
    });
}

impl Error {
    #[cold]
    pub fn new(status: gpushim_status, message: impl Into<String>) -> Self {
        Self { status: status as c_int, message: message.into() }
    }

    #[cold]
    pub fn null(parameter: &str) -> Self {
        Self::new(GPUSHIM_ERROR_ARGUMENT, format!("`{parameter}` is null"))
    }

    /// A callback has just returned `status`, on this thread.
    #[cold]
    pub fn of_callback(callback: &str, status: c_int) -> Self {
        let message = if EXPLAINED.take() == status {
            MESSAGE.with_borrow(|buffer| {
                CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into()
            })
        } else {
            format!("{callback} failed with status {status}")
        };
        Self { status, message }
    }

    /// Makes it this thread's last error, and gives its status.
    #[cold]
    pub fn report(self) -> c_int {
        keep(&self.message);
        // A callback that returns one of ours is passing it on. Any other number may be chance.
        let ours = GPUSHIM_ERROR_INTERNAL as c_int..=GPUSHIM_ERROR_ARGUMENT as c_int;
        EXPLAINED.set(if ours.contains(&self.status) { self.status } else { 0 });
        self.status
    }
}

#[inline]
pub fn check_callback(callback: &str, status: c_int) -> Result {
    if status == GPUSHIM_OK as c_int { Ok(()) } else { Err(Error::of_callback(callback, status)) }
}

#[inline]
pub fn required<T>(argument: Option<T>, parameter: &str) -> Result<T> {
    argument.ok_or_else(|| Error::null(parameter))
}

/// Runs code that calls neither the vendor nor the program, and turns its panic into an error.
pub fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    contain(work).unwrap_or_else(|| Err(Error::new(GPUSHIM_ERROR_INTERNAL, "an internal error")))
}

/// The body of a function that returns a status.
#[inline(always)]
pub fn status_of(work: impl FnOnce() -> Result) -> c_int {
    boundary(|| work().map_or_else(Error::report, |()| GPUSHIM_OK as c_int))
}

/// Lets a callback's exception or a thread's cancellation unwind through `work`, but aborts on a
/// panic of ours. We cannot catch the panic, because that would catch the other two as well.
#[inline(always)]
pub fn boundary<T>(work: impl FnOnce() -> T) -> T {
    struct Unwinding;
    impl Drop for Unwinding {
        fn drop(&mut self) {
            if thread::panicking() {
                process::abort();
            }
        }
    }

    let unwinding = Unwinding;
    let result = work();
    mem::forget(unwinding);
    result
}
