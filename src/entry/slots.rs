//! Which route each export jumps through.
//!
//! A slot is filled only while every caller would reach the same function. With two runtimes loaded
//! it stays empty, and each call finds its route by its return address. Loading or unloading a
//! module empties them all.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr};
use std::{iter, ptr};

use gpushim_abi::Function;

use super::wiring;
use gpushim_host::fork::Shared;
use gpushim_host::loader::scope::ALL_CALLERS;
use gpushim_runtimes::Route;

/// A route's address, or else the epoch in which the slot was emptied. An epoch is never positive
/// and never comes twice, so a route that was found before a load cannot be stored after it.
pub static SLOTS: [AtomicIsize; Function::COUNT] = [const { AtomicIsize::new(0) }; _];
static EPOCH: AtomicIsize = AtomicIsize::new(0);

/// Until the first GPU call there is nothing to empty, and other programs never pay for it.
static IN_USE: AtomicBool = AtomicBool::new(false);

/// The route of one module's calls to one function. Never freed, so reading takes no lock.
struct CachedRoute {
    callers: Range<usize>,
    route: &'static Route,
    /// The entry is valid only while the function's slot holds this epoch.
    epoch: AtomicIsize,
    next: Option<&'static CachedRoute>,
}

static CACHE: [AtomicPtr<CachedRoute>; Function::COUNT] =
    [const { AtomicPtr::new(ptr::null_mut()) }; _];
static ADDING_TO_CACHE: Shared<()> = Shared::new(());

fn cached_routes(function: Function) -> impl Iterator<Item = &'static CachedRoute> {
    // SAFETY: the head is null or a leaked entry.
    let first = unsafe { CACHE[function as usize].load(Acquire).as_ref() };
    iter::successors(first, |cached| cached.next)
}

/// The route that `caller`'s module was given, if no module has come or gone since.
pub fn remembered(function: Function, caller: usize) -> Option<&'static Route> {
    let epoch = SLOTS[function as usize].load(Acquire);
    let holds = |cached: &&CachedRoute| {
        cached.callers.contains(&caller) && cached.epoch.load(Acquire) == epoch
    };
    cached_routes(function).find(holds).map(|cached| cached.route)
}

/// Finds `caller`'s route, and keeps it for the next call.
pub fn bind(function: Function, caller: usize) -> Option<&'static Route> {
    IN_USE.store(true, SeqCst);
    let slot = &SLOTS[function as usize];
    let epoch = slot.load(SeqCst);
    let (route, callers) = wiring::route_for_caller(function, caller)?;
    if epoch > 0 {
        // Another thread has filled the slot meanwhile.
    } else if callers == ALL_CALLERS {
        let _ = slot.compare_exchange(epoch, ptr::from_ref(route) as isize, SeqCst, SeqCst);
    } else {
        remember(function, route, callers, epoch);
    }
    Some(route)
}

fn remember(function: Function, route: &'static Route, callers: Range<usize>, epoch: isize) {
    ADDING_TO_CACHE.with(|()| {
        match cached_routes(function)
            .find(|cached| cached.callers == callers && ptr::eq(cached.route, route))
        {
            Some(cached) => cached.epoch.store(epoch, Release),
            None => {
                let cached = CachedRoute {
                    callers,
                    route,
                    epoch: epoch.into(),
                    next: cached_routes(function).next(),
                };
                CACHE[function as usize].store(Box::into_raw(Box::new(cached)), Release);
            }
        }
    });
}

/// Makes every export look for its runtime again.
pub fn empty() {
    if IN_USE.load(SeqCst) {
        let epoch = EPOCH.fetch_sub(1, SeqCst) - 1;
        SLOTS.iter().for_each(|slot| slot.store(epoch, SeqCst));
    }
}
