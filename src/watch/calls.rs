//! Sees every hooked call, where the user asked for a report, a trace or the watchdog.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use gpushim_abi::{Function, Role};

use super::{hangs, report, trace};
use gpushim_host::log::{self, Level};
use gpushim_host::system;
use gpushim_host::{contain, fork};
use gpushim_runtimes::{Call, Layer, Next, Stage, live_blocks};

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

/// Whether anyone wants to see the calls.
pub fn is_wanted() -> bool {
    is_counting() || hangs::limit().is_some()
}

fn is_counting() -> bool {
    report::folder().is_some() || log::shows(Level::Trace)
}

/// The layers that see the calls to `function`. They do no more than was asked for.
pub fn layers(function: Function) -> impl Iterator<Item = Layer> {
    // Registering uses no GPU, so it must not start the watchdog's thread.
    let is_timed = hangs::limit().is_some() && function.role() != Role::Register;
    let is_tracked = report::folder().is_some() && live_blocks::concerns(function);
    let layers = [
        is_timed.then(|| Layer::new(Stage::Watchdog, time)),
        is_counting().then(|| Layer::new(Stage::Report, count)),
        is_tracked.then(|| Layer::new(Stage::LiveBlocks, track_blocks)),
    ];
    layers.into_iter().flatten()
}

extern "C-unwind" fn time(call: &Call, next: Next) -> usize {
    #[cold]
    #[inline(never)]
    fn first_or_nested(call: &Call, next: Next) -> usize {
        hangs::during(call.route().symbol, address_of(call), || next.call(call))
    }
    let Some(ready) = hangs::Ready::now() else { return first_or_nested(call, next) };
    ready.during(call.route().symbol, address_of(call), || next.call(call))
}

extern "C-unwind" fn count(call: &Call, next: Next) -> usize {
    // What a runtime asks of the driver is the same call, a layer down.
    if CURRENT.get().is_some() {
        return observe(call, next, true);
    }
    system::on_longjmp(InFlight::end, || {
        let _in_flight = InFlight::begin(call);
        observe(call, next, false)
    })
}

fn observe(call: &Call, next: Next, nested: bool) -> usize {
    let function = call.route().function;
    // A look-up is never the program's call again, and shows that a static runtime came our way.
    if nested && function.role() == Role::LookUp {
        TALLIES[function as usize].started.fetch_add(1, Relaxed);
    }
    if function.role() != Role::Register {
        report::begin();
    }
    let result = next.call(call);
    if log::shows(Level::Trace) {
        fork::postponed(|| contain(|| trace::print(call, result, nested)));
    }
    result
}

extern "C-unwind" fn track_blocks(call: &Call, next: Next) -> usize {
    let is_programs_own = CURRENT.get().is_some_and(|(_, current)| current == address_of(call));
    if is_programs_own { live_blocks::track(call, next) } else { next.call(call) }
}

fn address_of(call: &Call) -> usize {
    ptr::from_ref(call).addr()
}

/// Ends when dropped, also if an exception passes.
struct InFlight;

impl InFlight {
    fn begin(call: &Call) -> Self {
        let function = call.route().function;
        let tally = &TALLIES[function as usize];
        tally.started.fetch_add(1, Relaxed);
        // Ordered against `CURRENT`, so that a signal handler can never make the count negative.
        tally.in_flight.fetch_add(1, Acquire);
        LAST.store(function as usize + 1, Relaxed);
        CURRENT.set(Some((function, address_of(call))));
        Self
    }

    extern "C" fn end(_: usize) {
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
        tally
            .in_flight
            .store(CURRENT.get().is_some_and(|(own, _)| own == function).into(), Relaxed);
    }
    LAST.store(0, Relaxed);
}
