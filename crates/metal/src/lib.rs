//! Metal's command buffers, reached through whichever Objective-C runtime the process has loaded.

#![allow(missing_docs)]

mod command_buffer;
pub mod objc;
mod queues;

pub use command_buffer::{CommandBuffer, Failed, Status};
pub use queues::Queue;
