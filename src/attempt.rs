//! A fix's failure turns that one fix off.

use gpushim_plan::Fix;

use crate::watch::outcomes;
use gpushim_host::contain;

/// Why a fix cannot work. It completes the line "NAME is off: ".
pub type Error = Box<dyn std::error::Error>;

/// Runs a fix's own code. If that fails, the fix is off from then on, and the program goes on.
pub fn attempt<T>(fix: Fix, work: impl FnOnce() -> Result<T, Error>) -> Option<T> {
    if outcomes::has_failed(fix) {
        return None;
    }
    let outcome = contain(work).unwrap_or_else(|| Err("it met an internal error".into()));
    outcome.map_err(|error| contain(|| outcomes::failed(fix, error))).ok()
}
