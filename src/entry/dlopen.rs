//! `dlopen`. It searches the caller's RUNPATH, so the real one must see the caller's return address.

use std::ffi::{c_char, c_int};

use super::{slots, wiring};
use crate::fixes::wheel_libraries;
use gpushim_host::arch::{Frame, diverted};
use gpushim_host::loader::{load, next};

diverted!(#[unsafe(no_mangle)] dlopen => opening);

extern "C" fn opening(frame: &mut Frame) -> usize {
    let (name, flags) = (frame.registers[0] as *const c_char, frame.registers[1] as c_int);
    // SAFETY: `dlopen` takes a C string or null.
    if let Some(path) = unsafe { wheel_libraries::substitute(name, flags, frame.return_address) } {
        frame.registers[0] = path.as_ptr() as usize;
    }
    // We do not see a deep-bound library's `dlclose`, and this load may reuse the freed address.
    if load::any_deep_binding() {
        wiring::retire_unloaded();
    }
    // SAFETY: it is still a C string or null.
    unsafe { load::note_opening(frame.registers[0] as _, flags) };
    slots::empty();
    next::DLOPEN.address()
}
