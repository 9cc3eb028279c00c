//! The process around us: its settings, its modules, and leaving it as we found it.

#![allow(missing_docs)]

#[cfg(target_os = "linux")]
pub mod arch;
#[cfg(target_os = "macos")]
mod dyld;
pub mod environment;
pub mod fork;
mod guard;
mod heap;
pub mod held_lines;
#[cfg(target_os = "linux")]
pub mod loader;
pub mod log;
#[cfg(target_os = "linux")]
pub mod python;
mod settings;
pub mod signals;
pub mod system;
pub mod threads;

#[cfg(target_os = "macos")]
pub use dyld::{Landmark, loaded_function};
pub use guard::{SavedErrno, contain};
pub use heap::keep;
#[cfg(target_os = "linux")]
pub use loader::{Landmark, loaded_function};
pub use settings::settings;
