//! The way to one function of one runtime. All three doors lead through the same route.

use std::ffi::CStr;
use std::mem::{self, offset_of};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use gpushim_abi::types::Stream;
use gpushim_abi::{Function, Role};
use gpushim_host::arch::{
    self, CHAIN_OFFSET, FRONT_OFFSET, SHORT_HANDLER_OFFSET, THUNK_COUNT, Thunk,
};
use gpushim_host::fork::Shared;

use super::Runtime;
use super::layer::{self, Chain, Handler, Layer, ShortHandler};

/// The bits of a route's state. The first that is set says where a call goes, and with none it goes
/// to the target.
const ARMED: u8 = 1;
const FRONTED: u8 = 2;
const AWAKE: u8 = 4;

/// Never freed, because callers keep function pointers for ever.
#[repr(C)]
pub struct Route {
    /// Follows from `state`.
    jump: AtomicUsize,
    short_handler: Option<ShortHandler>,
    /// The handler of [`Route::put_in_front`].
    front: AtomicUsize,
    chain: Chain,
    layer_count: usize,
    state: AtomicU8,
    first_state: u8,
    /// Null until a pointer to this route is wanted.
    thunk: AtomicPtr<Thunk>,
    /// Code that gets the first call, and the first after [`Runtime::arm`], with the route carried.
    /// It goes on to where [`Route::disarm`] says.
    tripwire: Option<usize>,
    /// The word that names a stream, and the stream that null stands for.
    pub(super) stream: Option<(usize, Stream)>,
    /// The function that the caller would have reached: the vendor's, or the next interposer's.
    pub target: usize,
    pub function: Function,
    /// `function.symbol()`, for the hot path.
    pub symbol: &'static CStr,
    /// `function.words()`, likewise.
    pub(super) words: usize,
    pub runtime: &'static Runtime,
}

const _: () = assert!(offset_of!(Route, jump) == 0);
const _: () = assert!(offset_of!(Route, short_handler) == SHORT_HANDLER_OFFSET);
const _: () = assert!(offset_of!(Route, chain) == CHAIN_OFFSET);
const _: () = assert!(offset_of!(Route, front) == FRONT_OFFSET);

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
                let route =
                    Box::leak(Box::new(Route::new(self, function, target, tripwire, layers())));
                routes.push(route);
                route
            })
        })
    }

    /// Wakes the dormant layers of a role. From before this call, their fix must no longer give out
    /// dormant ones.
    pub fn wake(&self, role: Role) {
        self.each_route(|route| {
            if route.function.role() == role && route.is_hooked() {
                route.set(AWAKE, true);
            }
        });
    }

    /// Sends each route's next call to its tripwire again.
    pub fn arm(&self) {
        self.each_route(|route| route.set(ARMED, route.tripwire.is_some()));
    }

    /// Makes each route as it was when it was new.
    pub(super) fn reset_routes(&self) {
        self.each_route(|route| {
            route.state.store(route.first_state, SeqCst);
            route.publish();
        });
    }

    /// `visit` must not ask for a route.
    pub fn each_route(&self, visit: impl FnMut(&'static Route)) {
        self.routes.with(|routes| routes.iter().copied().for_each(visit));
    }
}

impl Route {
    fn new(
        runtime: &'static Runtime,
        function: Function,
        target: usize,
        tripwire: Option<usize>,
        layers: Vec<Layer>,
    ) -> Self {
        let (layers, words) = (layer::in_order(layers), function.words());
        let short_handler = if let [only] = layers[..] { only.when_alone } else { None };
        assert!(short_handler.is_none() || words <= 2);
        let is_asleep = layers.iter().all(|layer| layer.is_dormant);
        let state = if is_asleep { 0 } else { AWAKE } | tripwire.map_or(0, |_| ARMED);
        let default_stream =
            if function.is_per_thread() { Stream::PER_THREAD } else { Stream::NULL };
        let route = Self {
            jump: 0.into(),
            short_handler,
            front: 0.into(),
            chain: Chain::new(&layers, words),
            layer_count: layers.len(),
            state: state.into(),
            first_state: state,
            thunk: AtomicPtr::default(),
            tripwire,
            stream: function.parameter("stream").map(|(word, _)| (word, default_stream)),
            target,
            function,
            symbol: function.symbol(),
            words,
            runtime,
        };
        route.publish();
        route
    }

    fn set(&self, bit: u8, is_on: bool) {
        _ = if is_on {
            self.state.fetch_or(bit, SeqCst)
        } else {
            self.state.fetch_and(!bit, SeqCst)
        };
        self.publish();
    }

    /// Brings the jumps up to date. It takes no lock: a thread that stored a stale one stores again.
    fn publish(&self) {
        let mut published = None;
        while let state = self.state.load(SeqCst)
            && published.replace(state) != Some(state)
        {
            self.jump.store(self.destination_in(state), SeqCst);
            match self.own_thunk() {
                Some(thunk) if state == 0 => thunk.go_straight_to(self.target),
                Some(thunk) => thunk.go_through_route(),
                None => {}
            }
        }
    }

    fn destination_in(&self, state: u8) -> usize {
        match self.tripwire {
            Some(tripwire) if state & ARMED != 0 => tripwire,
            _ if state & FRONTED != 0 => arch::intercept::<FRONT_OFFSET> as *const () as usize,
            _ if state & AWAKE == 0 => self.target,
            _ if self.short_handler.is_some() => arch::pass_route as *const () as usize,
            _ => arch::intercept::<CHAIN_OFFSET> as *const () as usize,
        }
    }

    /// Takes the tripwire out of the way, and returns where the call goes instead.
    pub fn disarm(&self) -> usize {
        self.set(ARMED, false);
        self.destination_in(self.state.load(SeqCst) & !ARMED)
    }

    /// Takes a layer that has done its work out of the way, unless there are others.
    pub fn sleep(&self) {
        if self.layer_count == 1 {
            self.set(AWAKE, false);
        }
    }

    /// Gives the calls to `handler` before any layer.
    pub fn put_in_front(&self, handler: Handler) {
        self.front.store(handler as usize, SeqCst);
        self.set(FRONTED, true);
    }

    pub fn clear_front(&self) {
        self.set(FRONTED, false);
    }

    /// # Safety
    /// The function takes two words at most, and these are valid for it.
    #[inline(always)]
    pub unsafe fn call_target(&self, first: usize, second: usize) -> usize {
        type Target = unsafe extern "C-unwind" fn(usize, usize) -> usize;
        // SAFETY: the caller's promise. A function that takes fewer ignores the rest.
        unsafe { mem::transmute::<usize, Target>(self.target)(first, second) }
    }

    /// Whether a call on this route can ever come to a handler.
    pub fn is_hooked(&self) -> bool {
        self.layer_count > 0
    }

    /// Where a call goes that carries this route's address.
    pub fn destination(&self) -> usize {
        self.jump.load(SeqCst)
    }

    /// A function pointer for a caller to keep: the target itself, unless a hook could ever want
    /// the call. `None` if we have run out of thunks.
    pub fn pointer(&'static self) -> Option<usize> {
        let is_wanted = self.is_hooked() || self.state.load(SeqCst) & FRONTED != 0;
        if is_wanted { self.thunk() } else { Some(self.target) }
    }

    /// A function pointer that follows this route whatever becomes of it, for one jump more than
    /// the target's own. `None` if we have run out of thunks.
    pub fn thunk(&'static self) -> Option<usize> {
        /// Thunks are given out in turn, so a search seldom looks at more than one.
        static NEXT: Shared<usize> = Shared::new(0);

        NEXT.with(|next| {
            if let Some(thunk) = self.own_thunk() {
                return Some(thunk.address());
            }
            let is_free = |&index: &usize| {
                // SAFETY: a thunk's route is null or leaked.
                let owner = unsafe { (Thunk::numbered(index).route() as *const Self).as_ref() };
                // A pointer into an unloaded library is dead, and so is our stand-in for it. One
                // that leads to an interposer outlives the runtime behind that.
                owner.is_none_or(|owner| {
                    !owner.runtime.is_loaded() && owner.runtime.extent.contains(&owner.target)
                })
            };
            let index = (*next..THUNK_COUNT).chain(0..*next).find(is_free)?;
            *next = index + 1;
            let thunk = Thunk::numbered(index);
            thunk.set_route(ptr::from_ref(self) as usize);
            self.thunk.store(ptr::from_ref(thunk).cast_mut(), SeqCst);
            self.publish();
            Some(thunk.address())
        })
    }

    /// While the runtime was unloaded, its thunk may have gone to another route.
    fn own_thunk(&self) -> Option<&'static Thunk> {
        // SAFETY: it is null, or one of the static thunks.
        let thunk = unsafe { self.thunk.load(SeqCst).as_ref() };
        thunk.filter(|thunk| thunk.route() == ptr::from_ref(self).addr())
    }
}
