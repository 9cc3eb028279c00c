//! What we tell the user about a process: traces, counts, hangs, and what became of each fix.

mod activity;
mod caller;
mod calls;
pub mod copies;
pub mod hangs;
pub mod inherited;
mod memory;
pub mod outcomes;
pub mod report;
mod stack;
mod trace;

pub use calls::{is_wanted, watcher};
