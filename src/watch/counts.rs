//! How often each function has been called, and which calls have not returned.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use gpushim_abi::Function;
use gpushim_runtimes::Call;

struct Tally {
    started: AtomicU64,
    in_flight: AtomicUsize,
}

static TALLIES: [Tally; Function::COUNT] =
    [const { Tally { started: AtomicU64::new(0), in_flight: AtomicUsize::new(0) } }; _];

/// One more than the latest function's number, or zero.
static LAST: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The counted call that this thread is in.
    static CURRENT: Cell<Option<Function>> = const { Cell::new(None) };
}

/// Counts a call that is made within the current one.
pub(super) fn add_nested(function: Function) {
    TALLIES[function as usize].started.fetch_add(1, Relaxed);
}

pub(super) fn address_of(call: &Call) -> usize {
    ptr::from_ref(call).addr()
}

/// Its `CURRENT`, which takes a dozen instructions to find.
#[derive(Clone, Copy)]
pub(super) struct ThisThread(&'static Cell<Option<Function>>);

impl ThisThread {
    #[inline(always)]
    pub fn get() -> Self {
        // SAFETY: it has no destructor, so it lasts as long as this thread, which a `Cell` cannot leave.
        Self(unsafe { &*CURRENT.with(ptr::from_ref) })
    }

    #[inline(always)]
    pub fn is_in_call(self) -> bool {
        self.0.get().is_some()
    }

    #[inline(always)]
    pub fn begin(self, function: Function) -> InFlight {
        let tally = &TALLIES[function as usize];
        tally.started.fetch_add(1, Relaxed);
        // Ordered against `CURRENT`, so that a signal handler can never make the count negative.
        tally.in_flight.fetch_add(1, Acquire);
        LAST.store(function as usize + 1, Relaxed);
        self.0.set(Some(function));
        InFlight(self)
    }
}

/// Ends when dropped, also if an exception passes.
pub(super) struct InFlight(ThisThread);

impl Drop for InFlight {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(function) = self.0.0.take() {
            TALLIES[function as usize].in_flight.fetch_sub(1, Release);
        }
    }
}

pub(super) extern "C" fn end_after_jump(_: usize) {
    drop(InFlight(ThisThread::get()));
}

/// Each function that has been called, and how often.
pub(super) fn all() -> impl Iterator<Item = (Function, u64)> {
    let counts = Function::ALL.iter().map(|&f| (f, TALLIES[f as usize].started.load(Relaxed)));
    counts.filter(|&(_, count)| count > 0)
}

/// A function for each call that has not returned.
pub(super) fn in_flight() -> impl Iterator<Item = Function> {
    let calls = |&f: &Function| std::iter::repeat_n(f, TALLIES[f as usize].in_flight.load(Relaxed));
    Function::ALL.iter().flat_map(calls)
}

pub(super) fn last() -> Option<Function> {
    Function::ALL.get(LAST.load(Relaxed).checked_sub(1)?).copied()
}

/// A forked child has made no call yet, and only the forking thread lives on in it.
pub(super) fn reset_in_child() {
    for (&function, tally) in Function::ALL.iter().zip(&TALLIES) {
        tally.started.store(0, Relaxed);
        tally.in_flight.store((CURRENT.get() == Some(function)).into(), Relaxed);
    }
    LAST.store(0, Relaxed);
}
