//! `libgpushim.so`: the part of gpushim that runs inside other people's processes.
//!
//! `docs/architecture.md` has the map, and the rules that all code here keeps. Each module imports
//! only those listed below it:
//!
//! - [`entry`]: the exports and the constructor, which wire the plan to the routes
//! - [`api`]: the functions that we export under our own name
//! - [`fixes`]: one file a fix
//! - [`watch`]: counts, traces and the report
//! - [`vendor`]: the runtimes found, and the routes to their functions
//! - [`metal`]: Apple's command buffers, and the Objective-C runtime
//! - [`unwinder`]: what stands in for `libgcc_s`
//! - [`loader`]: the loaded modules, and which definition a caller would have reached
//! - [`host`]: settings, logging, and leaving the process as we found it
//! - [`system`]: what the C library calls by another name on each system
//! - [`arch`]: all the assembly
//! - [`reserve`]: the heap, and memory for when the process has none left
//!
//! The attributes below are the whole seam between Linux and macOS. macOS has no CUDA or HIP, so
//! each of its files picks the parts of a folder that need neither.

#[cfg_attr(target_os = "macos", path = "macos/api.rs")]
mod api;
#[cfg(target_os = "linux")]
mod arch;
#[cfg_attr(target_os = "macos", path = "macos/entry.rs")]
mod entry;
#[cfg_attr(target_os = "macos", path = "macos/fixes.rs")]
mod fixes;
#[cfg_attr(target_os = "macos", allow(unused))]
mod host;
#[cfg_attr(target_os = "macos", path = "macos/loader.rs")]
mod loader;
mod metal;
mod reserve;
#[cfg_attr(target_os = "macos", path = "macos/system.rs")]
mod system;
#[cfg(target_os = "linux")]
mod unwinder;
#[cfg(target_os = "linux")]
mod vendor;
#[cfg_attr(target_os = "macos", path = "macos/watch.rs")]
mod watch;
