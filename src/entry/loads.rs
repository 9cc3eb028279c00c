//! How we learn that other modules come and go.

use std::ffi::{c_int, c_void};

use gpushim_abi::Api;

use super::{binding, slots, wiring};
use crate::arch::{Frame, diverted};
use crate::fixes::Interest;
use crate::host::contain;
use crate::loader::modules::Module;
use crate::loader::{arrivals, holds};
use crate::watch::copies;

// The start-up code of every module calls this if anything defines it, after relocation and before
// the module's constructors. Nothing else tells a preloaded library that a load has finished: a
// `dlopen` hook that waited for the result would cost the caller its RUNPATH.
diverted!(#[unsafe(no_mangle)] __gmon_start__ => module_starting);

extern "C" fn module_starting(frame: &mut Frame) -> usize {
    // Between the `dlopen` hook and now, another thread may have filled a slot again.
    slots::empty();
    contain(|| meet(frame.return_address));
    frame.answer(0)
}

/// Called by our constructor. A program built with `-pg` has a `__gmon_start__` of its own, so this
/// is the only start that we see.
pub fn at_start() {
    if !arrivals::any_reported() {
        meet(at_start as *const () as usize);
    }
}

fn meet(address: usize) {
    let examine = |module: &Module| {
        let is_late_hsa = wiring::any_runtime() && copies::is_hsa(module);
        (module.function(Api::Hip.marker()), is_late_hsa, Interest::of(module))
    };
    let Some(((hip, is_late_hsa, interest), arrivals)) =
        arrivals::starting(address, examine, binding::is_wanted)
    else {
        return;
    };
    // This load may have the address of a runtime that another thread has only just unloaded.
    wiring::retire_unloaded();
    if let Some(arrivals) = arrivals {
        // SAFETY: we are in that module's start-up code.
        unsafe { binding::bind(arrivals) };
    }
    interest.module_starting(address);
    // HIP can be started through functions that we do not export, so its fixes cannot wait.
    if let Some(marker) = hip {
        wiring::runtime_at(Api::Hip, marker);
    }
    if is_late_hsa {
        copies::look_for_two();
    }
}

/// # Safety
/// As for libc's.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the handle is the caller's.
    let status = unsafe { holds::dlclose(handle) };
    wiring::retire_unloaded();
    slots::empty();
    status
}
