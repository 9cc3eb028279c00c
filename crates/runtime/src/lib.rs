//! The vendors' runtimes in this process, and the routes to their functions.

#![cfg(target_os = "linux")]
#![allow(missing_docs)]

mod call;
mod hip;
mod layer;
pub mod live_blocks;
mod memory;
mod places;
mod route;
mod runtime;

pub use call::Call;
pub use layer::{Handler, Layer, Next, Stage};
pub use memory::{Memory, Outcome, check};
pub use route::Route;
pub use runtime::{Runtime, cast, set_door};
