//! The way to one function of one runtime. Imports, `dlsym` and GetProcAddress all use the same
//! route.

use std::ffi::CStr;
use std::mem::{self, offset_of};
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use gpushim_abi::Function;
use gpushim_abi::types::Stream;
use gpushim_host::arch::{
    self, CHAIN_OFFSET, FRONT_OFFSET, SHORT_HANDLER_OFFSET, THUNK_COUNT, Thunk,
};
use gpushim_host::fork::Shared;

use super::Library;

/// More than any function can have.
pub(super) const MAX_LAYERS: usize = 10;

/// A route's layers as the trampolines need them: the addresses of their handlers.
pub(super) struct Handlers {
    /// In the order that they are called. The last one calls the vendor.
    pub chain: [usize; MAX_LAYERS + 1],
    /// Serves in place of the target while the route is asleep.
    pub short_handler: Option<NonZeroUsize>,
    pub layer_count: usize,
    /// Whether every layer is dormant, but for the one that has the short handler.
    pub is_asleep: bool,
}

/// The bits of a route's state. The first that is set says where a call goes, and with none it goes
/// to the short handler or the target.
const ARMED: u8 = 1;
const FRONTED: u8 = 2;
const AWAKE: u8 = 4;

/// Never freed, because callers keep function pointers for ever.
///
/// `R` is always `Runtime`, which keeps a list of its routes. This file needs only its [`Library`].
#[repr(C)]
pub struct RouteOf<R: 'static> {
    /// Follows from `state`.
    jump: AtomicUsize,
    short_handler: Option<NonZeroUsize>,
    /// The handler of [`Self::set_front`].
    front: AtomicUsize,
    chain: [usize; MAX_LAYERS + 1],
    layer_count: usize,
    state: AtomicU8,
    first_state: u8,
    /// Null until a pointer to this route is wanted.
    thunk: AtomicPtr<Thunk>,
    /// Code that runs once, at the first call and at the first after each [`Self::arm`]. It gets
    /// the route as the carried word, and continues at the address that [`Self::disarm`] returns.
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
    pub runtime: &'static R,
}

const _: () = assert!(offset_of!(RouteOf<()>, jump) == 0);
const _: () = assert!(offset_of!(RouteOf<()>, short_handler) == SHORT_HANDLER_OFFSET);
const _: () = assert!(offset_of!(RouteOf<()>, chain) == CHAIN_OFFSET);
const _: () = assert!(offset_of!(RouteOf<()>, front) == FRONT_OFFSET);

impl<R: Deref<Target = Library>> RouteOf<R> {
    pub(super) fn new(
        runtime: &'static R,
        function: Function,
        target: usize,
        tripwire: Option<usize>,
        handlers: Handlers,
    ) -> Self {
        let Handlers { chain, short_handler, layer_count, is_asleep } = handlers;
        let state = if is_asleep { 0 } else { AWAKE } | tripwire.map_or(0, |_| ARMED);
        let default_stream =
            if function.is_per_thread() { Stream::PER_THREAD } else { Stream::NULL };
        let route = Self {
            jump: 0.into(),
            short_handler,
            front: 0.into(),
            chain,
            layer_count,
            state: state.into(),
            first_state: state,
            thunk: AtomicPtr::default(),
            tripwire,
            stream: function.parameter("stream").map(|(word, _)| (word, default_stream)),
            target,
            function,
            symbol: function.symbol(),
            words: function.words(),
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
                Some(thunk) if state == 0 && self.short_handler.is_none() => {
                    thunk.go_straight_to(self.target)
                }
                Some(thunk) => thunk.go_through_route(),
                None => {}
            }
        }
    }

    fn destination_in(&self, state: u8) -> usize {
        match self.tripwire {
            Some(tripwire) if state & ARMED != 0 => tripwire,
            _ if state & FRONTED != 0 => arch::intercept::<FRONT_OFFSET> as *const () as usize,
            _ if state & AWAKE != 0 => arch::intercept::<CHAIN_OFFSET> as *const () as usize,
            _ if self.short_handler.is_some() => arch::pass_route as *const () as usize,
            _ => self.target,
        }
    }

    /// Sends the next call to the tripwire again.
    pub(super) fn arm(&self) {
        self.set(ARMED, self.tripwire.is_some());
    }

    /// Puts the dormant layers to work.
    pub(super) fn wake(&self) {
        if self.is_hooked() {
            self.set(AWAKE, true);
        }
    }

    /// Makes it as it was when it was new.
    pub(super) fn reset(&self) {
        self.state.store(self.first_state, SeqCst);
        self.publish();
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

    /// `handler` is the address of a `Handler`.
    pub(super) fn set_front(&self, handler: usize) {
        self.front.store(handler, SeqCst);
        self.set(FRONTED, true);
    }

    pub fn clear_front(&self) {
        self.set(FRONTED, false);
    }

    /// # Safety
    /// The function takes five words at most, and these are valid for it.
    #[inline(always)]
    pub unsafe fn call_target(&self, [a, b, c, d, e]: [usize; 5]) -> usize {
        type Target = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> usize;
        // SAFETY: the caller's promise. A function that takes fewer ignores the rest.
        unsafe { mem::transmute::<usize, Target>(self.target)(a, b, c, d, e) }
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
                // A thunk can be reused once its target has been unloaded, as no caller may use
                // that pointer any more. If the target is an interposer, it outlives the runtime,
                // so the thunk stays.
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
