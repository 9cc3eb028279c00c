//! `wheel-libraries`, `wheel-shadowed` and `executable-stack`. All three load some files first, so
//! that a `dlopen` in a Python process does not fail. `gpushim_machine::wheels` says which.

mod by_name;
mod by_path;
mod caller;
mod cuda_could_run;
mod explain;
mod interpreter;
mod plain_stack;
mod preload;
mod process;
mod sites;

use std::ffi::{CStr, c_char, c_int};

use gpushim_host::contain;
pub use interpreter::{is_python, note_python};

/// Called before each `dlopen`. Returns the function that is to stand in for it, if one is.
///
/// # Safety
/// `name` is null or a C string.
#[inline]
pub unsafe fn before_opening(name: *const c_char, flags: c_int, caller: usize) -> Option<usize> {
    if !interpreter::is_watched() || name.is_null() || flags & libc::RTLD_NOLOAD != 0 {
        return None;
    }
    // SAFETY: the caller's promise.
    let has = |byte: u8| unsafe { !libc::strchr(name, byte.into()).is_null() };
    if has(b'/') {
        // `$ORIGIN` would be the caller's.
        return (!has(b'$')).then_some(by_path::open as *const () as usize);
    }
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) };
    if by_name::may_concern_us(name.to_bytes()) {
        contain(|| by_name::prepare(name, flags, caller));
    }
    None
}
