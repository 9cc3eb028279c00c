//! A Metal command buffer as something to wait for.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::task::Poll;

use gpushim_metal::objc::{Object, Runtime};
use gpushim_metal::{CommandBuffer, Failed, Status};
use gpushim_sync::Work;

use super::status::{
    Error, GPUSHIM_ERROR_ARGUMENT, GPUSHIM_ERROR_NO_RUNTIME, GPUSHIM_ERROR_VENDOR, Result,
    contained,
};

/// # Safety
/// `object` is a live Objective-C object.
pub unsafe fn committed(object: NonNull<c_void>) -> Result<Box<Committed>> {
    let absent = || Error::new(GPUSHIM_ERROR_NO_RUNTIME, "no Objective-C runtime is loaded");
    let runtime = contained(|| Runtime::loaded().ok_or_else(absent))?;
    let refused = |why| Error::new(GPUSHIM_ERROR_ARGUMENT, format!("`command_buffer` {why}"));
    // SAFETY: the caller's promise.
    let buffer = unsafe { CommandBuffer::behind(runtime, Object(object)) };
    let buffer = buffer.ok_or_else(|| refused("is another kind of object"))?;
    if buffer.status() < Status::Running {
        return Err(refused("has not been committed"));
    }
    Ok(Box::new(Committed(buffer)))
}

pub struct Committed(CommandBuffer);

impl Work for Committed {
    type Error = Error;

    fn poll(&self) -> Poll<Result> {
        self.0.poll().map_err(explain)
    }

    fn wait(&self) -> Result {
        self.0.wait().map_err(explain)
    }
}

fn explain(_: Failed) -> Error {
    Error::new(GPUSHIM_ERROR_VENDOR, "a Metal command buffer failed: its `error` property says why")
}
