//! Sees every hooked call, where the user asked for a report, a trace or the watchdog.

use gpushim_abi::{Function, Role};

use super::counts::{self, InFlight, address_of};
use super::{hangs, report, trace};
use gpushim_host::log::{self, Level};
use gpushim_host::system;
use gpushim_host::{contain, fork};
use gpushim_runtimes::{Call, Layer, Next, Stage, live_blocks};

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
    if counts::current().is_some() {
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
        counts::add_nested(function);
    }
    if function.role().uses_gpu() {
        report::begin();
    }
    let result = next.call(call);
    if log::shows(Level::Trace) {
        fork::postponed(|| contain(|| trace::print(call, result, nested)));
    }
    result
}

extern "C-unwind" fn track_blocks(call: &Call, next: Next) -> usize {
    let is_programs_own = counts::current() == Some(address_of(call));
    if is_programs_own { live_blocks::track(call, next) } else { next.call(call) }
}
