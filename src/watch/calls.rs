//! Sees every hooked call, where the user asked for a report, a trace or the watchdog.

use gpushim_abi::{Function, Role};

use super::counts::{self, ThisThread, address_of};
use super::{hangs, report, trace};
use gpushim_host::log::{self, Level};
use gpushim_host::system;
use gpushim_host::{contain, fork};
use gpushim_runtimes::{Call, Handler, Layer, Next, Stage, live_blocks};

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
    let is_timed = hangs::limit().is_some() && function.role().uses_gpu();
    let counter: Handler = match function.role() {
        _ if log::shows(Level::Trace) => count_and_trace,
        Role::Allocate | Role::AllocateAsync => count_allocation::<false>,
        Role::AllocateShaped => count_allocation::<true>,
        Role::Free | Role::FreeAsync => count_free,
        _ => count,
    };
    let layers = [
        is_timed.then(|| Layer::new(Stage::Watchdog, time)),
        is_counting().then(|| Layer::new(Stage::Report, counter)),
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
    counting(call, next, |call, next| next.call(call))
}

extern "C-unwind" fn count_allocation<const IN_ROWS: bool>(call: &Call, next: Next) -> usize {
    counting(call, next, live_blocks::allocate::<IN_ROWS>)
}

extern "C-unwind" fn count_free(call: &Call, next: Next) -> usize {
    counting(call, next, live_blocks::free)
}

extern "C-unwind" fn count_and_trace(call: &Call, next: Next) -> usize {
    let nested = ThisThread::get().is_in_call();
    let traced = |result| {
        fork::postponed(|| contain(|| trace::print(call, result, nested)));
        result
    };
    if nested {
        return traced(count_nested(call, next));
    }
    counting(call, next, |call, next| {
        traced(match call.route().function.role() {
            _ if report::folder().is_none() => next.call(call),
            Role::Allocate | Role::AllocateAsync => live_blocks::allocate::<false>(call, next),
            Role::AllocateShaped => live_blocks::allocate::<true>(call, next),
            Role::Free | Role::FreeAsync => live_blocks::free(call, next),
            _ => next.call(call),
        })
    })
}

/// `make` makes the call, if it is the program's own.
#[inline(always)]
fn counting(call: &Call, next: Next, make: impl FnOnce(&Call, Next) -> usize) -> usize {
    let thread = ThisThread::get();
    if thread.is_in_call() {
        return count_nested(call, next);
    }
    system::on_longjmp(
        counts::end_after_jump,
        #[inline(always)]
        || {
            let _in_flight = thread.begin(call.route().function);
            begin_report(call);
            make(call, next)
        },
    )
}

/// What a runtime asks of the driver is the same call, a layer down.
#[inline(never)]
fn count_nested(call: &Call, next: Next) -> usize {
    // A look-up is never the program's call again, and shows that a static runtime came our way.
    if call.route().function.role() == Role::LookUp {
        counts::add_nested(call.route().function);
    }
    begin_report(call);
    next.call(call)
}

#[inline(always)]
fn begin_report(call: &Call) {
    if !report::has_begun() && call.route().function.role().uses_gpu() {
        report::begin();
    }
}
