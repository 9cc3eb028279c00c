//! The functions of `gpushim.h`, which is generated from their signatures and comments.
//!
//! Their unsafe blocks lean on what the header asks of a caller: a pointer is null or valid, an
//! object is not used after its free, and a callback may be called with its `arg` on any thread.

// The types have the names that C knows them by.
#![allow(non_camel_case_types)]
// The paragraph above is the safety section of them all.
#![allow(missing_docs, clippy::missing_safety_doc)]

#[cfg(target_os = "linux")]
mod blas;
#[cfg(target_os = "linux")]
mod devices;
mod fence;
mod foreign;
#[cfg(target_os = "linux")]
mod gpu;
pub mod hooks;
mod lazy;
mod log;
mod map;
#[cfg(target_os = "linux")]
mod memory;
mod metal;
#[cfg(any(target_os = "macos", feature = "metal"))]
mod metal_work;
#[cfg(target_os = "linux")]
pub mod runtime_queue;
pub mod status;
#[cfg(target_os = "linux")]
mod stream_work;
#[cfg(target_os = "linux")]
mod torch_allocator;
mod version;

pub use lazy::gpushim_lazy;
