//! What can stand between a caller and the vendor's function, and in which order.

use std::ptr::NonNull;

use super::{Call, Route};

/// A layer's place in a chain. A call meets them in this order, and returns through them in reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Times, counts and traces the call as the program made it, our own waits included.
    Watch,
    /// Notes an allocation that has run out of memory, after every layer that might rescue it.
    Shortage,
    /// Before every layer that calls the vendor on its own account.
    ExitGuard,
    /// Takes note of the call or its answer, or refuses it. It serves nothing itself.
    Notes,
    /// Serves allocations in place of the vendor's pool.
    Allocator,
    /// Serves what the vendor turns out not to support.
    Fallback,
    /// Next to the vendor: mends arguments, refuses, or tries again.
    Repair,
}

/// Returns the call's result. A C++ exception from the vendor's function unwinds through it.
pub type Handler = extern "C-unwind" fn(&Call, Next) -> usize;

/// Takes a function's five words at most, and its route. Far cheaper to reach than a [`Handler`].
pub type ShortHandler =
    extern "C-unwind" fn(usize, usize, usize, usize, usize, &'static Route) -> usize;

/// The form of a generic handler that may call [`Call::forward_words`] for a function of `$words`
/// words. That number is its last parameter. Only launches have forms among the wide functions.
#[macro_export]
macro_rules! for_words {
    ($words:expr, $handler:ident $(<$($before:tt),+>)?) => {
        match $words {
            0..=1 => Some($handler::<$($($before,)+)? 1> as $crate::Handler),
            2..=3 => Some($handler::<$($($before,)+)? 3> as $crate::Handler),
            4..=5 => Some($handler::<$($($before,)+)? 5> as $crate::Handler),
            6 => Some($handler::<$($($before,)+)? 6> as $crate::Handler),
            8 => Some($handler::<$($($before,)+)? 8> as $crate::Handler),
            11 => Some($handler::<$($($before,)+)? 11> as $crate::Handler),
            _ => None,
        }
    };
}

#[derive(Clone, Copy)]
pub struct Layer {
    pub stage: Stage,
    pub handler: Handler,
    /// It may be left out until its route is [woken](super::Runtime::wake), and then costs nothing.
    pub is_dormant: bool,
    /// Serves instead where every other layer is dormant. Only for functions of five words at most.
    pub when_alone: Option<ShortHandler>,
    /// Serves instead where no layer is behind it, and calls the vendor itself.
    pub when_last: Option<Handler>,
}

impl Layer {
    pub fn new(stage: Stage, handler: Handler) -> Self {
        Self { stage, handler, is_dormant: false, when_alone: None, when_last: None }
    }
}

/// The rest of a chain: the layers behind this one, and then the vendor's function.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Next(NonNull<Handler>);

impl Next {
    #[inline(always)]
    pub fn call(self, call: &Call) -> usize {
        // SAFETY: a `Next` points into a route's chain, which is never freed. The last handler of a
        // chain does not use the one that it is given.
        unsafe { self.0.read()(call, Self(self.0.add(1))) }
    }
}
