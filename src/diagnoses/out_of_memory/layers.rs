//! Sees each allocation's result. These run by default, so a success costs two tests.

use gpushim_abi::arguments::{Allocation, Arguments, CreatePiece, PitchedAllocation};
use gpushim_abi::constants::{OUT_OF_MEMORY, SUCCESS};
use gpushim_abi::types::Stream;
use gpushim_abi::{Api, Function, Role};
use gpushim_host::log::{self, Level};
use gpushim_runtimes::{Call, Handler, Layer, Next, Route, ShortHandler, Stage};

use super::clerk;
use super::measure::USES_POOLS;
use super::request::{Asks, Request};
use crate::watch::report;

pub fn layer(function: Function) -> Option<Layer> {
    fn both<A: Asks>() -> (Handler, Option<ShortHandler>) {
        (among_layers::<A>, Some(alone::<A>))
    }
    let (handler, when_alone): (Handler, _) = match function.role() {
        // The driver sees its allocations, and those of static runtimes too.
        _ if function.api() == Api::CudaRuntime => return None,
        Role::Allocate => both::<Allocation>(),
        Role::AllocateShaped => both::<PitchedAllocation>(),
        Role::AllocateAsync => (stream_ordered, None),
        Role::Initialise if function.api() == Api::CudaDriver => (start, None),
        _ if CreatePiece::taken_by(function) => both::<CreatePiece>(),
        _ => return None,
    };
    let is_wanted = log::shows(Level::Warn) || report::folder().is_some();
    is_wanted.then(|| Layer { when_alone, ..Layer::new(Stage::Shortage, handler) })
}

#[inline(always)]
fn is_news(result: usize) -> bool {
    Call::status(result) != SUCCESS || clerk::has_pending_failure()
}

extern "C-unwind" fn alone<A: Asks>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    route: &'static Route,
) -> usize {
    #[cold]
    #[inline(never)]
    fn late<A: Asks>(result: usize, route: &'static Route, wish: A::Wish) -> usize {
        note::<A>(result, wish, route, Stream::NULL)
    }
    let words = [a, b, c, d, e];
    let wish = A::read(|index| words[index]).wish();
    // SAFETY: those are the caller's own words, and a short handler's function takes no more.
    let result = unsafe { route.call_target(words) };
    if is_news(result) { late::<A>(result, route, wish) } else { result }
}

extern "C-unwind" fn among_layers<A: Asks>(call: &Call, next: Next) -> usize {
    #[cold]
    #[inline(never)]
    fn late<A: Asks>(result: usize, call: &Call) -> usize {
        let stream = call.stream().unwrap_or(Stream::NULL);
        note::<A>(result, call.arguments::<A>().wish(), call.route(), stream)
    }
    let result = next.call(call);
    if is_news(result) { late::<A>(result, call) } else { result }
}

extern "C-unwind" fn stream_ordered(call: &Call, next: Next) -> usize {
    USES_POOLS.store(true, std::sync::atomic::Ordering::Relaxed);
    among_layers::<Allocation>(call, next)
}

/// A context cannot be made on a GPU that others have filled.
extern "C-unwind" fn start(call: &Call, next: Next) -> usize {
    let (result, route) = (next.call(call), call.route());
    match Call::status(result) {
        OUT_OF_MEMORY => {
            let device = route.function.parameter("device").map(|(at, _)| call.word(at) as i32);
            clerk::note_failure(|| Some(Request::to_start(route, device)));
        }
        SUCCESS if clerk::has_pending_failure() => clerk::note_success(Some(route.function)),
        _ => {}
    }
    result
}

fn note<A: Asks>(result: usize, wish: A::Wish, route: &'static Route, stream: Stream) -> usize {
    match Call::status(result) {
        OUT_OF_MEMORY => clerk::note_failure(|| A::request(wish, route, stream)),
        SUCCESS if A::bytes(wish) > 0 => clerk::note_success(None),
        _ => {}
    }
    // Or the compiler would keep a copy of the result on the usual way too.
    std::hint::black_box(result)
}
