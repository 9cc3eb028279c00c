//! The watchdog: a call that outlasts `GPUSHIM_HANG_AFTER` becomes a report.
//!
//! Each thread records its current call in a slot, and the watchdog's thread checks those records at
//! intervals. Neither depends on a vendor or an operating system: `stack` finds out the details of
//! a stuck thread.

#[cfg(target_os = "linux")]
mod advice;
mod history;
mod own_slot;
#[cfg(target_os = "linux")]
pub(super) mod polls;
pub(super) mod site;
pub(super) mod slots;
pub(super) mod threads;
mod watchdog;

pub use history::{found, is_hung};
pub use slots::ObservedCall;
pub use threads::end_call;
#[cfg(any(target_os = "macos", feature = "metal"))]
pub use threads::enter;
pub use watchdog::limit;

/// Notes that this thread is in a function of our own until [`end_call`], if the user wants calls
/// watched. Returns whether it did.
pub fn begin_call(name: &'static std::ffi::CStr) -> bool {
    limit().and_then(|_| threads::enter(name)).map(std::mem::forget).is_some()
}
