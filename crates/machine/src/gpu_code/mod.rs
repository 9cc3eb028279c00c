//! The GPU code in a library's file, by the architectures that it was built for.

pub mod nvidia;
pub mod section;
