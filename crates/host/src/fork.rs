//! Makes a fork wait for our short critical sections, so that no child inherits a held lock.
//! Signal handlers wait for them too, since one may fork.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::signals::Blocked;
use super::thread_state::{SavedErrno, Uncancellable};

/// Two flags, and above them the number of threads that are postponing a fork.
static GATE: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = 1;
/// The fork seems to be waiting for a thread that waits for it, so sections go ahead.
const STALLED: usize = 2;
const SECTION: usize = 4;

const NAP: Duration = Duration::from_micros(250);
/// A second's worth. Counted, because a preload such as libfaketime can stop the clock.
const NAPS_UNTIL_STALLED: usize = 4000;

thread_local! {
    /// Only a thread's outermost section touches the gate. Its own fork counts as a section, so
    /// other libraries' fork handlers can call us.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static IS_IN_SECTION: Cell<bool> = const { Cell::new(false) };
    static AFTERWARDS: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Runs `work` while no other thread forks, and no signal handler runs on this one. It must not
/// call a vendor or wait for the program. It costs two system calls.
pub fn postponed<T>(work: impl FnOnce() -> T) -> T {
    let _outermost = (!IS_IN_SECTION.get()).then(Section::enter);
    work()
}

static WAITING_FOR_LOADER: AtomicUsize = AtomicUsize::new(0);

/// This thread waits for the loader's list lock until it is dropped. Whoever has that lock may be
/// the thread that forks, or be waiting for it, so after a second a fork goes on without this one.
pub struct WaitingForLoader(());

impl WaitingForLoader {
    pub fn now() -> Self {
        WAITING_FOR_LOADER.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for WaitingForLoader {
    fn drop(&mut self) {
        // A forked child has begun again from zero.
        _ = WAITING_FOR_LOADER.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }
}

/// Runs `task` once this thread is in no section, which may be now. Only one task can wait.
pub(super) fn outside_sections(task: fn()) {
    if IS_IN_SECTION.get() { AFTERWARDS.set(Some(task)) } else { task() }
}

struct Section(Option<Blocked>);

impl Section {
    fn enter() -> Self {
        let blocked = Blocked::interruptions();
        register_handlers();
        enter(wait_for_fork);
        IS_IN_SECTION.set(true);
        Self(Some(blocked))
    }
}

impl Drop for Section {
    fn drop(&mut self) {
        IS_IN_SECTION.set(false);
        leave(|| _ = GATE.fetch_sub(SECTION, Release));
        drop(self.0.take());
        if let Some(task) = AFTERWARDS.take() {
            task();
        }
    }
}

/// Other libraries' fork handlers run after ours, and take their own locks. This thread may hold
/// one of those, so it cannot wait for ever. If it does hold one, the fork cannot overtake it.
fn wait_for_fork() {
    let admit = |gate| (gate & (FORKING | STALLED) != FORKING).then_some(gate + SECTION);
    let stall = |gate| (gate & FORKING != 0).then_some(gate | STALLED);
    let mut naps = 0;
    while GATE.fetch_update(Acquire, Relaxed, admit).is_err() {
        nap();
        naps += 1;
        if naps % NAPS_UNTIL_STALLED == 0 {
            _ = GATE.fetch_update(Relaxed, Relaxed, stall);
        }
    }
}

/// Closes the gate first, so that busy threads cannot keep a fork waiting by taking turns.
fn wait_for_sections() {
    while GATE.fetch_or(FORKING, Acquire) & FORKING != 0 {
        nap();
    }
    for naps in 0.. {
        let excused = if naps < NAPS_UNTIL_STALLED { 0 } else { WAITING_FOR_LOADER.load(Relaxed) };
        // A long wait for our own sections is no stall, so that flag is cleared.
        let drained = |gate| (gate / SECTION <= excused).then_some(gate & !STALLED);
        if GATE.fetch_update(Acquire, Relaxed, drained).is_ok() {
            break;
        }
        nap();
    }
}

fn nap() {
    let _unnoticed = (SavedErrno::now(), Uncancellable::now());
    thread::sleep(NAP);
}

fn enter(wait: fn()) {
    if DEPTH.get() == 0 {
        wait();
    }
    DEPTH.set(DEPTH.get() + 1);
}

fn leave(open: impl FnOnce()) {
    DEPTH.set(DEPTH.get() - 1);
    if DEPTH.get() == 0 {
        open();
    }
}

fn register_handlers() {
    extern "C" fn before_fork() {
        let _blocked = Blocked::interruptions();
        enter(wait_for_sections);
    }
    extern "C" fn in_parent() {
        let _blocked = Blocked::interruptions();
        leave(|| _ = GATE.fetch_and(!(FORKING | STALLED), Release));
    }
    extern "C" fn in_child() {
        let _blocked = Blocked::interruptions();
        WAITING_FOR_LOADER.store(0, Relaxed);
        leave(|| GATE.store(0, Release));
    }

    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(Relaxed) && !REGISTERED.swap(true, Relaxed) {
        // The latest handler runs first, and ours must run before one that locks the heap: the
        // sections that it waits for allocate. jemalloc registers its own on first use.
        drop(std::hint::black_box(Box::new(0_u8)));
        // SAFETY: the handlers are plain functions of a library that is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }
}

/// State behind a lock that a forked child always finds free. For cold paths.
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// As [`postponed`], and `work` must not come back to this lock.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        postponed(|| work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}
