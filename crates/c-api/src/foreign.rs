//! What a C caller hands us: arguments for its callbacks, structs that can grow, and our objects.

use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use super::status::{Error, GPUSHIM_ERROR_ARGUMENT, Result};

/// Ends the life of an `arg`. May be null.
pub type gpushim_drop = Option<unsafe extern "C-unwind" fn(arg: *mut c_void)>;

/// A pointer that we only ever hand back.
#[derive(Clone, Copy)]
pub struct Arg(pub *mut c_void);

// SAFETY: we never follow it, and the header says that callbacks run on any thread.
unsafe impl Send for Arg {}
// SAFETY: as above.
unsafe impl Sync for Arg {}

/// An argument that is ours to drop.
pub struct Owned {
    pub arg: Arg,
    pub drop: gpushim_drop,
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(drop) = self.drop {
            // SAFETY: the caller gave the two together, and this runs once.
            unsafe { drop(self.arg.0) };
        }
    }
}

/// Another reference to one of our objects, so that a callback may free it during the call.
///
/// # Safety
/// `object` is null, or comes from `Arc::into_raw` and is alive.
pub unsafe fn hold<T>(object: *const T, parameter: &str) -> Result<Arc<T>> {
    if object.is_null() {
        return Err(Error::null(parameter));
    }
    // SAFETY: the caller's promise. The new count is the one that the result owns.
    unsafe {
        Arc::increment_strong_count(object);
        Ok(Arc::from_raw(object))
    }
}

/// The `size` of a caller's struct. No struct has grown yet, so none may be smaller than ours.
///
/// # Safety
/// `theirs` is null or starts with a `size_t`.
pub unsafe fn size_of_struct<T>(theirs: *const T, parameter: &str) -> Result<usize> {
    // SAFETY: the caller's promise.
    match unsafe { theirs.cast::<usize>().as_ref() } {
        None => Err(Error::null(parameter)),
        Some(&size) if size >= size_of::<T>() => Ok(size),
        Some(size) => {
            let why = format!("`{parameter}->size` is {size}, and not the size of the struct");
            Err(Error::new(GPUSHIM_ERROR_ARGUMENT, why))
        }
    }
}

/// Reads a caller's struct. It may come from a later header, if it leaves the new members zero.
///
/// # Safety
/// `theirs` is null, or a `T` that is as large as its first member says.
pub unsafe fn read_struct<T>(theirs: *const T, parameter: &str) -> Result<T> {
    // SAFETY: the caller's promise, and the size has been checked before the rest is read.
    unsafe {
        let extra = size_of_struct(theirs, parameter)? - size_of::<T>();
        if slice::from_raw_parts(theirs.add(1).cast::<u8>(), extra).iter().any(|&byte| byte != 0) {
            let why = format!("`{parameter}` sets members that only a later gpushim knows");
            return Err(Error::new(GPUSHIM_ERROR_ARGUMENT, why));
        }
        Ok(ptr::read(theirs))
    }
}
