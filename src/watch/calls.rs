//! Sees every hooked call, where the user asked for a report, a trace or the watchdog.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use gpushim_abi::{Function, Role};

use super::{hangs, memory, report, trace};
use gpushim_host::log::{self, Level};
use gpushim_host::system;
use gpushim_host::{contain, fork};
use gpushim_runtimes::{Call, Handler};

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

/// Whether anyone wants to see the calls.
pub fn is_wanted() -> bool {
    is_counting() || hangs::limit().is_some()
}

fn is_counting() -> bool {
    report::folder().is_some() || log::shows(Level::Trace)
}

/// The handler that sees every call to `function`, and does no more than was asked for.
pub fn watcher(function: Function, has_hook: bool) -> Option<Handler> {
    Some(match (is_timed(function), is_counting()) {
        (false, false) => return None,
        (false, true) => watch,
        (true, true) => time_and_watch,
        (true, false) if has_hook || function.words() > Call::FEW_WORDS => time,
        (true, false) => time_plain_call,
    })
}

/// Registering uses no GPU, so it must not start the watchdog's thread.
fn is_timed(function: Function) -> bool {
    hangs::limit().is_some() && function.role() != Role::Register
}

fn during(call: &Call, proceed: impl FnOnce() -> usize) -> usize {
    hangs::during(call.route().symbol, ptr::from_ref(call).addr(), proceed)
}

extern "C-unwind" fn time_and_watch(call: &Call) -> usize {
    during(call, || watch(call))
}

#[inline(never)]
extern "C-unwind" fn time(call: &Call) -> usize {
    during(call, || call.route().past_watcher(call))
}

/// [`time`], for a function that has no hook and [`Call::FEW_WORDS`] at most.
extern "C-unwind" fn time_plain_call(call: &Call) -> usize {
    let Some(ready) = hangs::Ready::now() else { return time(call) };
    let route = call.route();
    // SAFETY: it is chosen only for functions of so few words.
    let forward = || unsafe { route.forward_registers(call) };
    ready.during(route.symbol, ptr::from_ref(call).addr(), forward)
}

extern "C-unwind" fn watch(call: &Call) -> usize {
    // What a runtime asks of the driver is the same call, a layer down.
    if CURRENT.get().is_some() {
        return observe(call, true);
    }
    system::on_longjmp(InFlight::end, || {
        let _in_flight = InFlight::begin(call.route().function);
        observe(call, false)
    })
}

fn observe(call: &Call, nested: bool) -> usize {
    let route = call.route();
    // A look-up is never the program's call again, and shows that a static runtime came our way.
    if nested && route.function.role() == Role::LookUp {
        TALLIES[route.function as usize].started.fetch_add(1, Relaxed);
    }
    if route.function.role() != Role::Register {
        report::begin();
    }

    let proceed = || route.past_watcher(call);
    let accounted = !nested && report::folder().is_some();
    let result = if accounted { memory::account(call, proceed) } else { proceed() };
    if log::shows(Level::Trace) {
        fork::postponed(|| contain(|| trace::print(call, result, nested)));
    }
    result
}

/// Ends when dropped, also if an exception passes.
struct InFlight;

impl InFlight {
    fn begin(function: Function) -> Self {
        let tally = &TALLIES[function as usize];
        tally.started.fetch_add(1, Relaxed);
        // Ordered against `CURRENT`, so that a signal handler can never make the count negative.
        tally.in_flight.fetch_add(1, Acquire);
        LAST.store(function as usize + 1, Relaxed);
        CURRENT.set(Some(function));
        Self
    }

    extern "C" fn end(_: usize) {
        if let Some(function) = CURRENT.take() {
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
pub(super) fn counts() -> impl Iterator<Item = (Function, u64)> {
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
