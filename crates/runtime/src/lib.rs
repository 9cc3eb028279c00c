//! The vendors' runtimes in this process, and the routes to their functions.

#![cfg(target_os = "linux")]
#![allow(missing_docs)]

mod call;
mod hip;
mod memory;
mod places;
mod route;
mod runtime;

pub use call::{Call, Handler};
pub use memory::{Memory, Outcome, check};
pub use route::{Gate, Hook, Layers, Route};
pub use runtime::{Runtime, cast, set_door};
