//! What can be found out about a stuck thread.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(target_os = "linux")]
mod peek;
#[cfg(target_os = "linux")]
mod python;
#[cfg(target_os = "linux")]
mod python_layout;

#[cfg(target_os = "linux")]
pub use linux::{Stack, prepare};
#[cfg(target_os = "macos")]
pub use macos::Stack;
