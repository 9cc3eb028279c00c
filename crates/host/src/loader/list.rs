//! Walks and locks the loader's list of modules, through `dl_iterate_phdr`.

use std::ffi::{c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use libc::dl_phdr_info;

use crate::fork;

/// Calls `visit` for each module from number `first` on, until it returns something. No module is
/// added or removed meanwhile: glibc holds its *list lock*, which is recursive, and is not the one
/// that `dlopen` holds while constructors run.
pub(super) fn find_map<T>(
    first: usize,
    mut visit: impl FnMut(&dl_phdr_info) -> Option<T>,
) -> Option<T> {
    struct Walk<'a> {
        to_skip: usize,
        step: &'a mut dyn FnMut(&dl_phdr_info) -> bool,
    }
    unsafe extern "C" fn callback(info: *mut dl_phdr_info, _: usize, walk: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid record, and the pointer that we gave it below.
        let (info, walk) = unsafe { (&*info, &mut *walk.cast::<Walk>()) };
        if walk.to_skip == 0 {
            return (walk.step)(info).into();
        }
        walk.to_skip -= 1;
        0
    }

    let mut outcome = None;
    let mut waiting = fork::WaitingForLoader::now();
    let step = &mut |info: &dl_phdr_info| {
        waiting = None;
        // A panic must not skip the loader's unlocking.
        outcome = panic::catch_unwind(AssertUnwindSafe(|| visit(info))).transpose();
        outcome.is_some()
    };
    // SAFETY: the walk outlives the call.
    unsafe {
        libc::dl_iterate_phdr(
            Some(callback),
            ptr::from_mut(&mut Walk { to_skip: first, step }).cast(),
        )
    };
    outcome.map(|outcome| outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)))
}

/// How many modules the loader has ever added and removed. They change whenever its list does.
#[derive(Clone, Copy, PartialEq)]
pub struct Counts {
    pub added: u64,
    pub removed: u64,
}

/// Runs `work` under the list lock. Unlike [`frozen`], it does not postpone a fork, and allocates
/// nothing.
pub(super) fn locked<T>(work: impl FnOnce(Counts) -> T) -> T {
    let mut work = Some(work);
    let once = |info: &dl_phdr_info| {
        work.take().map(|work| work(Counts { added: info.dlpi_adds, removed: info.dlpi_subs }))
    };
    find_map(0, once).expect("the program itself is a module")
}

/// Runs `work` while no module is added or removed.
///
/// The program may hold the list lock while it waits for another thread, as a Python callback waits
/// for the GIL. So never come here with a lock that a forwarded call needs.
pub fn frozen<T>(work: impl FnOnce(Counts) -> T) -> T {
    // A child would inherit glibc's lock in its held state.
    fork::postponed(|| locked(work))
}
