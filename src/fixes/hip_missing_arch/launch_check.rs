//! HIP 7.1 and 7.2 segfault where earlier releases return "invalid device function". When they find
//! no code for a kernel, they take its address for that of a loaded function.
//!
//! So we ask HIP for the code before a kernel's first launch on each GPU. Unlike the aliases, that
//! works for any bundle, compressed ones too.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpushim_abi::constants::SUCCESS;
use gpushim_abi::types::Opaque;

use gpushim_host::loader::modules;
use gpushim_runtimes::Memory;

const INDEX_BITS: u32 = 10;

/// A cache of the pairs of kernel and GPU that have code. A collision only repeats the check.
static PASSED: [AtomicUsize; 1 << INDEX_BITS] = [const { AtomicUsize::new(0) }; _];

/// Whether HIP would crash on a launch of `kernel` on `device`.
#[inline(always)]
pub fn would_crash(memory: &Memory, kernel: usize, device: c_int) -> bool {
    // No address uses the top byte.
    let key = kernel ^ (device as usize) << 56;
    let slot = &PASSED[key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - INDEX_BITS)];
    if slot.load(Relaxed) == key {
        return false;
    }
    let lacks_code = lacks_code(memory, kernel, device) == Some(true);
    if !lacks_code {
        slot.store(key, Relaxed);
    }
    lacks_code
}

/// Another kernel may come to have the address of one that is unloaded.
pub fn forget_all() {
    PASSED.iter().for_each(|slot| slot.store(0, Relaxed));
}

#[cold]
fn lacks_code(memory: &Memory, kernel: usize, device: c_int) -> Option<bool> {
    // A program may really launch a `hipFunction_t` this way. That is on the heap, whereas a
    // kernel's stub is in a module.
    let is_stub = || modules::with_one(kernel, |_| ()).is_some();
    // Asking about one fails, which would replace an error that the program has yet to collect.
    if memory.last_error()? != SUCCESS && !is_stub() {
        return Some(false);
    }
    let query = memory.hip.as_ref()?.kernel_function?;
    // SAFETY: it looks the address up, and only stores its answer.
    let ask = || unsafe { query(&mut ptr::null_mut(), kernel as Opaque) };
    if memory.places.at_device(Some(device), ask).ok()?.0 == SUCCESS {
        return Some(false);
    }
    memory.forget_error();
    Some(is_stub())
}
