//! Where the trampolines find a route's handlers.

/// The trampolines know a route as a row of words: where to jump, a handler for `pass_route`, one
/// that stands in front for a while, and then the chain of its layers.
pub const SHORT_HANDLER_OFFSET: usize = size_of::<usize>();
pub const FRONT_OFFSET: usize = 2 * size_of::<usize>();
pub const CHAIN_OFFSET: usize = 3 * size_of::<usize>();
