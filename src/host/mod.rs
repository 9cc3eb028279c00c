//! The process around us: its settings and environment, and leaving it as we found it.

pub mod environment;
pub mod fork;
mod guard;
mod heap;
pub mod held_lines;
pub mod log;
mod settings;
pub mod signals;
pub mod threads;

pub use guard::{SavedErrno, contain};
pub use heap::keep;
pub use settings::settings;
