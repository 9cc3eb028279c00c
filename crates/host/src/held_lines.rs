//! Lines that matter only to a process that uses a GPU, kept until it turns out to be one.
//!
//! We are preloaded into whole images, where a line from `basename` would break a script.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use gpushim_plan::settings::Level;

use super::fork::Shared;

static LINES: Shared<Vec<(Level, String)>> = Shared::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);
static IS_GPU_PROCESS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_HOLDING: Cell<bool> = const { Cell::new(false) };
}

/// Holds back what `work` logs, unless this process has met a GPU library.
pub fn during(work: impl FnOnce()) {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_HOLDING.set(self.0);
        }
    }

    let _restore = Restore(IS_HOLDING.replace(true));
    work();
}

pub fn any() -> bool {
    ANY.load(SeqCst)
}

/// Those that are held now, oldest first. Allocates nothing if there is none.
pub fn all() -> Vec<(Level, String)> {
    if any() { LINES.with(|lines| lines.clone()) } else { Vec::new() }
}

/// Returns whether `message` has been kept for later.
pub(super) fn hold(level: Level, message: &str) -> bool {
    IS_HOLDING.get()
        && LINES.with(|lines| {
            ANY.store(true, SeqCst);
            let is_held = !IS_GPU_PROCESS.load(SeqCst);
            if is_held && !lines.iter().any(|(_, line)| line == message) {
                lines.push((level, message.to_owned()));
            }
            is_held
        })
}

/// Returns the held lines. No line is held after this.
pub(super) fn release() -> Vec<(Level, String)> {
    IS_GPU_PROCESS.store(true, SeqCst);
    if ANY.swap(false, SeqCst) { LINES.with(mem::take) } else { Vec::new() }
}
