//! What the cures for both heaps share.

use std::fmt::Display;
use std::time::Duration;

use gpushim_host::log::Level;
use gpushim_host::{contain, settings};
use gpushim_plan::{Fix, FixState};
use gpushim_runtimes::Runtime;

use crate::watch::outcomes;

pub const FIX: Fix = Fix::HipPoolRetry;
/// How long we wait for earlier frees to take effect.
pub const MAX_WAIT: Duration = Duration::from_secs(2);
/// Between two trims.
pub const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub fn state(runtime: &Runtime) -> FixState {
    settings().decide(FIX, runtime.release, true)
}

pub fn announce(runtime: &Runtime, level: Level, cause: impl Display) {
    contain(|| outcomes::acted(FIX, state(runtime), level, cause));
}

pub fn mebibytes(bytes: usize) -> usize {
    bytes.div_ceil(1 << 20)
}
