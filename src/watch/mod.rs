//! What we tell the user about a process: traces, counts, hangs, and what became of each fix.
//!
//! macOS has only the watchdog and the report, since the rest is about CUDA and HIP.

#[cfg(target_os = "linux")]
mod activity;
#[cfg(target_os = "linux")]
mod caller;
#[cfg(target_os = "linux")]
pub mod calls;
#[cfg(target_os = "linux")]
pub mod copies;
#[cfg(target_os = "linux")]
mod counts;
pub mod hangs;
#[cfg(target_os = "linux")]
pub mod inherited;
pub mod outcomes;
pub mod report;
mod stack;
#[cfg(target_os = "linux")]
mod trace;
