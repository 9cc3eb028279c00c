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
    /// The counted call that this thread is in, and its address.
    static CURRENT: Cell<Option<(Function, usize)>> = const { Cell::new(None) };
}

/// The address of the counted call that this thread is in.
pub(super) fn current() -> Option<usize> {
    CURRENT.get().map(|(_, address)| address)
}

/// Counts a call that is made within the current one.
pub(super) fn add_nested(function: Function) {
    TALLIES[function as usize].started.fetch_add(1, Relaxed);
}

pub(super) fn address_of(call: &Call) -> usize {
    ptr::from_ref(call).addr()
}

/// Ends when dropped, also if an exception passes.
pub(super) struct InFlight;

impl InFlight {
    pub fn begin(call: &Call) -> Self {
        let function = call.route().function;
        let tally = &TALLIES[function as usize];
        tally.started.fetch_add(1, Relaxed);
        // Ordered against `CURRENT`, so that a signal handler can never make the count negative.
        tally.in_flight.fetch_add(1, Acquire);
        LAST.store(function as usize + 1, Relaxed);
        CURRENT.set(Some((function, address_of(call))));
        Self
    }

    pub extern "C" fn end(_: usize) {
        if let Some((function, _)) = CURRENT.take() {
            TALLIES[function as usize].in_flight.fetch_sub(1, Release);
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        Self::end(0);
    }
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
        tally
            .in_flight
            .store(CURRENT.get().is_some_and(|(own, _)| own == function).into(), Relaxed);
    }
    LAST.store(0, Relaxed);
}
