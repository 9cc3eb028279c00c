//! A loop that polls a stream or an event is a wait too. But PyTorch's NCCL thread polls for as long
//! as a healthy receive is pending, so it counts only while no thread does GPU work, and it never
//! ends the process.
//!
//! The watchdog times the quiet. The thread is hardly ever inside its call, so it describes itself,
//! at its next poll.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use gpushim_host::{contain, fork};
use gpushim_plan::hang::Hang;

use super::site::Captured;
use super::slots::{self, ObservedCall};
use super::{advice, history};
use crate::watch::{clock, report};

/// The highest [`slots::progress`] that the watchdog has seen.
static PROGRESS: AtomicI64 = AtomicI64::new(0);
/// Whether a poll has found unfinished work since then, and how long ago the first did.
static IS_POLLING: AtomicBool = AtomicBool::new(false);
static MILLISECONDS: AtomicU64 = AtomicU64::new(0);
/// Set once in each quiet, as it reaches the limit.
static IS_DUE: AtomicBool = AtomicBool::new(false);

/// Called after a poll that has answered "not ready". Returns whether to [`report`] it.
#[inline(always)]
pub fn note_unready() -> bool {
    if !IS_POLLING.load(Relaxed) {
        IS_POLLING.store(true, Relaxed);
    }
    IS_DUE.load(Relaxed)
}

/// `call` is this thread's own.
#[cold]
pub fn report(call: &ObservedCall) {
    if !IS_DUE.swap(false, Relaxed) || has_ended() {
        return;
    }
    contain(|| {
        fork::postponed(|| {
            let (site, seconds) = (Captured::of(call).into_site(), age().as_secs_f64());
            let time = Some(clock::now());
            let mut hang = Hang { site, seconds, time, polling: true, ..Hang::default() };
            hang.advice = advice::for_hang(&hang);
            history::publish(vec![(None, hang)]);
        });
        report::flush();
    });
}

/// Whether any thread has done GPU work since the watchdog last looked.
pub(super) fn has_ended() -> bool {
    slots::progress() > PROGRESS.load(Relaxed)
}

pub(super) fn age() -> Duration {
    Duration::from_millis(MILLISECONDS.load(Relaxed))
}

/// Called by the watchdog at each look. Returns whether there has been GPU work since the last.
pub(super) fn pass(tick: Duration, limit: Duration) -> bool {
    let progress = slots::progress();
    if progress > PROGRESS.fetch_max(progress, Relaxed) {
        begin_afresh();
        return true;
    }
    if IS_POLLING.load(Relaxed) {
        // The first poll came at some time within the first tick, so this is never early.
        let is_due = || age() >= limit + tick;
        let was_due = is_due();
        MILLISECONDS.fetch_add(tick.as_millis() as u64, Relaxed);
        if !was_due && is_due() {
            IS_DUE.store(true, Relaxed);
        }
    }
    false
}

fn begin_afresh() {
    IS_DUE.store(false, Relaxed);
    IS_POLLING.store(false, Relaxed);
    MILLISECONDS.store(0, Relaxed);
}

pub(super) fn reset_in_child() {
    PROGRESS.store(0, Relaxed);
    begin_afresh();
}
