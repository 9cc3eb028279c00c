//! Finds the module that is starting, and those that were loaded with it.
//!
//! This runs for every module of every process, so it reads only new modules. Until something has
//! been bound, it allocates nothing.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::list::{self, Counts};
use super::module::{Listed, Module};
use super::{list_copy, next};

/// How many modules the loader had ever added when the latest load was reported.
static REPORTED: AtomicU64 = AtomicU64::new(0);
/// Where that load begins in the list. Its other modules will start next.
static LATEST_LOAD: AtomicUsize = AtomicUsize::new(0);

/// How many modules there were at the first report: the program's own, if our hooks are in use.
static AT_FIRST_REPORT: AtomicUsize = AtomicUsize::new(0);

/// The modules from number `first` on. They are all that have come since the last report, and after
/// a failed `dlopen`, which the loader counts too, a few older ones.
#[derive(Clone, Copy)]
pub struct Arrivals {
    pub(super) first: usize,
    pub(super) starting: usize,
}

/// Calls `examine` with the starting module, which holds `address`. If that is the first of its load
/// to start, and `is_wanted` takes any of the new modules, it also reports them. `None` if no module
/// holds the address.
///
/// `examine` returns nothing: a value would be copied again on each step of the way out.
pub fn starting(
    address: usize,
    mut examine: impl FnMut(&Module),
    is_wanted: impl Fn(&Module) -> bool,
) -> Option<Option<Arrivals>> {
    let mut examine = |module: Option<&Module>| module.into_iter().for_each(&mut examine);
    List::with(|counts, list| {
        let added = (counts.added - REPORTED.load(Relaxed)) as usize;
        if added > 0 {
            let first = list.len().saturating_sub(added);
            let (mut index, mut found, mut any_wanted) = (first, None, false);
            list.find_map(first, |listed| {
                let module = read(listed);
                if found.is_none() && listed.holds(address) {
                    examine(module.as_ref());
                    found = Some(index);
                }
                any_wanted = any_wanted || module.is_some_and(|module| is_wanted(&module));
                index += 1;
                None::<()>
            });
            // If the starting module is not among them, another thread loaded them, and may still
            // be relocating them.
            if let Some(starting) = found {
                REPORTED.store(counts.added, Relaxed);
                LATEST_LOAD.store(first, Relaxed);
                _ = AT_FIRST_REPORT.compare_exchange(0, index, Relaxed, Relaxed);
                return Some(any_wanted.then_some(Arrivals { first, starting }));
            }
        }
        let mut if_it =
            |listed: Listed| listed.holds(address).then(|| examine(read(listed).as_ref()));
        let found = list.find_map(LATEST_LOAD.load(Relaxed), &mut if_it);
        found.or_else(|| list.find_map(0, if_it)).map(|()| None)
    })
}

/// Leaves out the modules that every process has: to read them would double our cost to its start.
fn read(listed: Listed) -> Option<Module> {
    (!listed.is_glibcs() && !listed.is_ours()).then(|| listed.read())
}

/// Whether any module has been seen to start.
pub fn any_reported() -> bool {
    REPORTED.load(Relaxed) != 0
}

/// Whether the module whose name the loader keeps at `name` came with the program.
pub(super) fn came_with_program(name: *const c_char) -> bool {
    // SAFETY: what came with the program is never unloaded.
    unsafe { next::is_among_first(AT_FIRST_REPORT.load(Relaxed), name) }
}

/// Makes the next module's start report every module as new.
pub fn report_again() {
    REPORTED.store(0, Relaxed);
}

/// The modules, while the list lock is held.
enum List<'a> {
    /// The loader's own list.
    Live,
    Copied(&'a [Listed<'a>]),
}

impl List<'_> {
    fn with<T>(work: impl FnOnce(Counts, List) -> T) -> T {
        if !list_copy::exists() {
            return list::locked(|counts| work(counts, List::Live));
        }
        // SAFETY: the lock is held until `work` is done.
        list::frozen(|counts| work(counts, List::Copied(&unsafe { list_copy::current(counts) })))
    }

    fn len(&self) -> usize {
        match self {
            // SAFETY: we hold the list lock.
            List::Live => unsafe { next::count_modules() },
            List::Copied(modules) => modules.len(),
        }
    }

    fn find_map<T>(&self, first: usize, mut visit: impl FnMut(Listed) -> Option<T>) -> Option<T> {
        match self {
            // SAFETY: we hold the list lock.
            List::Live => list::find_map(first, |info| visit(unsafe { Listed::new(info) })),
            List::Copied(modules) => modules.iter().skip(first).copied().find_map(visit),
        }
    }
}
