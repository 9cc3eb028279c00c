//! The watchdog: a call that outlasts `GPUSHIM_HANG_AFTER` becomes a report.
//!
//! A thread says which call it is in through [`during`]. Another thread looks at that now and then.
//! Neither knows a vendor or an operating system: what can be found out about a stuck thread is
//! the business of `stack`.

mod threads;
mod watchdog;

pub use threads::{InCall, Ready, Sighting, during, enter};
pub use watchdog::{found, is_hung, limit};

/// [`enter`] for a function of our own, if the user wants calls watched.
pub fn enter_own(name: &'static std::ffi::CStr) -> Option<InCall> {
    limit().and_then(|_| enter(name, 0))
}
