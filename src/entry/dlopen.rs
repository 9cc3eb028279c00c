//! `dlopen`. For a bare name it searches the caller's RUNPATH, so the real one must see the caller's
//! return address.

use std::ffi::{c_char, c_int};

use super::{slots, wiring};
use crate::fixes::{driver_library, wheels};
use gpushim_host::arch::{Frame, diverted};
use gpushim_host::loader::{load, next};

diverted!(#[unsafe(no_mangle)] dlopen => opening);

extern "C" fn opening(frame: &mut Frame) -> usize {
    // SAFETY: `dlopen` takes a C string or null.
    let drivers =
        unsafe { driver_library::substitute(frame.registers[0] as _, frame.return_address) };
    if let Some(path) = drivers {
        frame.registers[0] = path.as_ptr() as usize;
    }
    let (name, flags) = (frame.registers[0] as *const c_char, frame.registers[1] as c_int);
    // SAFETY: it is still a C string or null.
    let stand_in = unsafe { wheels::before_opening(name, flags, frame.return_address) };
    // We do not see a deep-bound library's `dlclose`, and this load may reuse the freed address.
    if load::any_deep_binding() {
        wiring::retire_unloaded();
    }
    // SAFETY: as above.
    unsafe { load::note_opening(name, flags) };
    slots::empty();
    stand_in.unwrap_or_else(|| next::DLOPEN.address())
}
