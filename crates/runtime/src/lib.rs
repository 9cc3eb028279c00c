//! The vendors' runtimes in this process, and the routes to their functions.

#![cfg(target_os = "linux")]
#![allow(missing_docs)]

mod address_map;
mod call;
mod chain;
mod cuda_version;
mod hip;
mod layer;
mod library;
pub mod live_blocks;
mod memory;
mod outcome;
mod places;
mod route;
mod runtime;

pub use address_map::AddressMap;
pub use call::Call;
pub use layer::{Handler, Layer, Next, ShortHandler, Stage};
pub use library::{Library, cast};
pub use memory::{Addresses, Memory};
pub use outcome::{Outcome, ask, check};
pub use places::Place;
pub use runtime::{Route, Runtime, set_public_address_finder};
