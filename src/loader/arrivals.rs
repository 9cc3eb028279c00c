//! Finds the module that is starting, and those that were loaded with it.
//!
//! This runs for every module of every process, so it allocates nothing and reads only new modules.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::modules::{self, Listed, Module};
use super::next;

/// How many modules the loader had ever added when the latest load was reported.
static REPORTED: AtomicU64 = AtomicU64::new(0);
/// Where that load begins in the list. Its other modules will start next.
static LATEST_LOAD: AtomicUsize = AtomicUsize::new(0);

/// The modules from number `first` on. They are all that have come since the last report, and after
/// a failed `dlopen`, which the loader counts too, a few older ones.
#[derive(Clone, Copy)]
pub struct Arrivals {
    pub(super) first: usize,
    pub(super) starting: usize,
}

/// Calls `examine` with the starting module, which holds `address`. If that is the first of its load
/// to start, and `is_wanted` takes any of the new modules, it also reports them.
pub fn starting<T>(
    address: usize,
    examine: impl Fn(&Module) -> T,
    is_wanted: impl Fn(&Module) -> bool,
) -> Option<(T, Option<Arrivals>)> {
    modules::locked(|counts| {
        let added = (counts.added - REPORTED.load(Relaxed)) as usize;
        if added > 0 {
            // SAFETY: we hold the list lock.
            let first = unsafe { next::count_modules() }.saturating_sub(added);
            let (mut index, mut found, mut any_wanted) = (first, None, false);
            each_from(first, |listed| {
                let module = listed.read();
                if found.is_none() && listed.holds(address) {
                    found = Some((examine(&module), index));
                }
                any_wanted = any_wanted || is_wanted(&module);
                index += 1;
                None::<()>
            });
            // Otherwise they are another thread's, which may still be relocating them.
            if let Some((examined, starting)) = found {
                REPORTED.store(counts.added, Relaxed);
                LATEST_LOAD.store(first, Relaxed);
                return Some((examined, any_wanted.then_some(Arrivals { first, starting })));
            }
        }
        let from = |first| each_from(first, |m| m.holds(address).then(|| examine(&m.read())));
        from(LATEST_LOAD.load(Relaxed)).or_else(|| from(0)).map(|examined| (examined, None))
    })
}

/// Whether any module has been seen to start.
pub fn any_reported() -> bool {
    REPORTED.load(Relaxed) != 0
}

/// Has all the modules reported again when the next one starts.
pub fn report_again() {
    REPORTED.store(0, Relaxed);
}

fn each_from<T>(first: usize, mut visit: impl FnMut(Listed) -> Option<T>) -> Option<T> {
    // SAFETY: the borrow ends within the callback.
    modules::find_map(first, |info| visit(unsafe { Listed::new(info) }))
}
