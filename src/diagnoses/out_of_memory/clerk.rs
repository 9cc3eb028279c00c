//! Keeps the latest failure, and says it when the program gives up.
//!
//! A thread of ours does the work, from the first failure on. Its questions leave the program's
//! last error alone, and it has a heap even if a signal handler ends the process inside `malloc`.

use std::process;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use gpushim_abi::Function;
use gpushim_host::fork::{self, Shared};
use gpushim_host::log::warn;
use gpushim_host::signals::Blocked;
use gpushim_host::threads::Background;
use gpushim_host::{SavedErrno, contain, system};
use gpushim_plan::out_of_memory::{Cause, Holder, OutOfMemory};

use super::measure::{self, NVML_TIME};
use super::request::Request;
use crate::watch::failures::{OUT_OF_MEMORY, Own};
use crate::watch::requests::Requests;
use crate::watch::{leaving, report};

/// How long the program may be held up, and only once.
const PATIENCE: Duration = NVML_TIME.saturating_add(Duration::from_secs(2));
/// How soon our thread ends after the program's last.
const NAP: Duration = Duration::from_secs(2);
/// With a report on, a program that fails again and again has the other processes listed this seldom.
const HOLDERS_KEPT: Duration = Duration::from_secs(30);

/// The pid of the process whose latest allocation failed, or zero.
static FAILED_IN: AtomicU32 = AtomicU32::new(0);
static UNMEASURED: Shared<Option<Request>> = Shared::new(None);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

static THREAD: Background = Background::new(c"gpushim-memory", keep_serving);
static REQUESTS: Requests = Requests::new();

#[inline(always)]
pub fn has_pending_failure() -> bool {
    FAILED_IN.load(Relaxed) != 0
}

pub fn note_failure(request: impl FnOnce() -> Option<Request>) {
    let _errno = SavedErrno::now();
    let _blocked = Blocked::interruptions();
    let Some(request) = request() else { return };
    FAILED_IN.store(process::id(), SeqCst);
    contain(|| {
        register_handlers();
        UNMEASURED.with(|latest| *latest = Some(request));
        hand_over();
        report::flush();
    });
}

/// A `start` makes up only for a failure of the same function: programs repeat them freely.
pub fn note_success(start: Option<Function>) {
    let _blocked = Blocked::interruptions();
    contain(|| {
        let is_same = |start: Function| OUT_OF_MEMORY.change(|f| f.function == start.name());
        if start.and_then(is_same) != Some(false) && FAILED_IN.swap(0, SeqCst) == process::id() {
            OUT_OF_MEMORY.change(|failure| failure.recovered = true);
            report::flush();
        }
    });
}

/// Until it knows that it has work to do, it takes no lock.
fn give_up() {
    let pid = process::id();
    if FAILED_IN.load(SeqCst) == pid && FAILED_IN.compare_exchange(pid, 0, SeqCst, SeqCst).is_ok() {
        HAS_GIVEN_UP.store(true, SeqCst);
        contain(hand_over);
    }
}

fn register_handlers() {
    fn exiting(status: Option<u8>) {
        if status != Some(0) {
            give_up();
        }
    }
    extern "C" fn in_child() {
        THREAD.forget();
        HAS_GIVEN_UP.store(false, Relaxed);
    }
    static ARE_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !ARE_REGISTERED.swap(true, Relaxed) {
        leaving::before_failure(give_up);
        system::at_exit(exiting);
        // SAFETY: a plain function of a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// With no address space left, there may be no room for a thread.
fn hand_over() {
    match fork::postponed(|| THREAD.start()) {
        Ok(()) => _ = REQUESTS.make(PATIENCE),
        Err(_) => serve(false),
    }
}

fn keep_serving() {
    while THREAD.should_continue() {
        REQUESTS.serve(|| _ = contain(|| serve(true)));
        REQUESTS.wait(NAP);
    }
    THREAD.end();
}

fn serve(is_our_thread: bool) {
    if let Some(request) = UNMEASURED.with(Option::take) {
        let mut failure = measure::failure(request, is_our_thread);
        if report::folder().is_some() {
            failure.holders = other_processes(&failure);
        }
        OUT_OF_MEMORY.set(failure);
        // Another thread's allocation may have succeeded meanwhile.
        let has_recovered = || !has_pending_failure() && !HAS_GIVEN_UP.load(SeqCst);
        OUT_OF_MEMORY.change(|failure| failure.recovered = has_recovered());
        leaving::watch();
    }
    if HAS_GIVEN_UP.swap(false, SeqCst)
        && let Some(mut failure) = OUT_OF_MEMORY.get()
    {
        failure.holders = failure.holders.take().or_else(|| other_processes(&failure));
        failure.lines().iter().for_each(|line| warn!("{line}"));
    }
}

fn other_processes(failure: &OutOfMemory) -> Option<Vec<Holder>> {
    type Listing = (Instant, Option<String>, Option<Vec<Holder>>);
    static LATEST: Own<Listing> = Own::new();

    if failure.cause == Cause::Limit {
        return None;
    }
    let is_fresh = |(at, gpu, _): &Listing| at.elapsed() < HOLDERS_KEPT && *gpu == failure.pci;
    let (.., holders) = LATEST.get().filter(is_fresh).unwrap_or_else(|| {
        let listing = (Instant::now(), failure.pci.clone(), measure::other_processes(failure));
        LATEST.set(listing.clone());
        listing
    });
    holders
}
