//! Puts layers on a route, as a chain of handlers.

use std::num::NonZeroUsize;

use gpushim_abi::Function;

use super::route::{Handlers, MAX_LAYERS};
use super::{Call, Handler, Layer, Next, Route, Runtime};

impl Runtime {
    /// The route to `function` at `target`. Only a new one asks for its `layers`.
    pub fn route(
        &'static self,
        function: Function,
        target: usize,
        tripwire: Option<usize>,
        layers: impl FnOnce() -> Vec<Layer>,
    ) -> &'static Route {
        self.routes.with(|routes| {
            let known = routes.iter().find(|r| (r.function, r.target) == (function, target));
            known.copied().unwrap_or_else(|| {
                let handlers = handlers_of(layers(), function.words());
                let route =
                    Box::leak(Box::new(Route::new(self, function, target, tripwire, handlers)));
                routes.push(route);
                route
            })
        })
    }
}

impl Route {
    /// Gives the calls to `handler` before any layer.
    pub fn put_in_front(&self, handler: Handler) {
        self.set_front(handler as usize);
    }
}

/// `words` is the number of argument words that the function takes. The trampolines give each
/// handler a [`Next`] that points at the word after its own.
fn handlers_of(mut layers: Vec<Layer>, words: usize) -> Handlers {
    extern "C-unwind" fn vendor(call: &Call, _: Next) -> usize {
        call.forward()
    }
    extern "C-unwind" fn vendor_by_words<const WORDS: usize>(call: &Call, _: Next) -> usize {
        // SAFETY: `for_words!` has chosen it.
        unsafe { call.forward_words::<WORDS>(call.route()) }
    }

    layers.sort_by_key(|layer| layer.stage);
    // Two fixes may have asked for the same layer.
    layers.dedup_by_key(|layer| (layer.stage, layer.handler as usize));
    assert!(layers.len() <= MAX_LAYERS);
    let at_work: Vec<_> = layers.iter().filter(|layer| !layer.is_dormant).collect();
    let short_handler = if let [only] = at_work[..] { only.when_alone } else { None };
    let is_asleep = at_work.is_empty() || short_handler.is_some();
    assert!(short_handler.is_none() || words <= 5);
    if let Some(last) = layers.last_mut() {
        last.handler = last.when_last.unwrap_or(last.handler);
    }
    let last = crate::for_words!(words, vendor_by_words).unwrap_or(vendor);
    let handler = |index| layers.get(index).map_or(last, |layer: &Layer| layer.handler) as usize;
    Handlers {
        chain: std::array::from_fn(handler),
        short_handler: short_handler.and_then(|handler| NonZeroUsize::new(handler as usize)),
        layer_count: layers.len(),
        is_asleep,
    }
}
