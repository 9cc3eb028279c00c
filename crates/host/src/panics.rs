//! Keeps a panic in our code from reaching the program.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::log::warn;
use super::thread_state::{SavedErrno, Uncancellable};

/// Runs `work` and leaves `errno` as it was. If it panics, says so and returns `None`.
///
/// `work` must not call anything that can throw: a C++ exception would abort the process here.
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _errno = SavedErrno::now();
    let _uncancellable = Uncancellable::now();

    static HOOKED: AtomicBool = AtomicBool::new(false);
    if !HOOKED.load(Relaxed) && !HOOKED.swap(true, Relaxed) {
        set_panic_hook();
    }
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

/// The hook belongs to our own copy of the standard library, not to a Rust program's. Inside the
/// generic `contain`, each use would get its own closure, which every start would have to relocate.
#[cold]
fn set_panic_hook() {
    panic::set_hook(Box::new(|panic| warn!("internal error, please report it: {panic}")));
}
