//! Our `dlsym`.
//!
//! `RTLD_NEXT` and `RTLD_DEFAULT` take their meaning from the return address, so any look-up that
//! is none of our business jumps on to the real `dlsym` with the stack as it came.

use std::ffi::{CStr, c_char, c_void};

use gpushim_abi::Function;

use super::our_code::our_code;
use super::wiring;
use gpushim_host::arch::{Frame, screened};
use gpushim_host::contain;
use gpushim_host::loader::elf::Kind;
use gpushim_host::loader::{holds, late, modules, next, scope};
use gpushim_runtimes::Runtime;

/// The first letters of our exports, as `screened!` wants them.
const INITIALS: u64 = {
    let (mut bits, mut byte) = (0, u8::MAX);
    while byte != 0 {
        bits |= (Function::may_start_with(byte) as u64) << (byte % 64);
        byte -= 1;
    }
    bits
};

screened!(#[unsafe(no_mangle)] dlsym => route, INITIALS, next::DLSYM);

extern "C" fn route(frame: &mut Frame) -> usize {
    let name = frame.registers[1] as *const c_char;
    // SAFETY: the name is a C string. A null one is left for the real `dlsym` to deal with.
    if !name.is_null() && Function::may_start_with(unsafe { *name.cast::<u8>() }) {
        // SAFETY: as above.
        if let Some(function) = Function::exported_as(unsafe { CStr::from_ptr(name) })
            && let Some(address) = answer(frame.registers[0] as _, function, frame.return_address)
        {
            return frame.answer(address);
        }
    }
    next::DLSYM.address()
}

/// What `dlsym` should return, or `None` to leave the call to the real one.
#[cold]
fn answer(handle: *mut c_void, function: Function, caller: usize) -> Option<usize> {
    let name = function.symbol();
    // These two need not read the modules, which a thread that holds the GIL must not wait to do.
    let is_ours = |address| our_code().contains(&address);
    let is_vendors = |address| {
        let runtime = Runtime::known(function.api(), address).filter(|known| known.has_marker());
        runtime.is_some_and(|runtime| runtime.address_of(function) == Some(address))
    };
    let answer = || {
        let target = if handle == libc::RTLD_NEXT {
            scope::we_are_next(name, caller).then(|| behind_us(name))?
        } else if handle == libc::RTLD_DEFAULT && late::has_joined() {
            Some(late::default_definition(name, caller)?)
        } else {
            // SAFETY: the program meant this handle for `dlsym`. Our export comes before any
            // module that only the caller can see, so `RTLD_DEFAULT` finds the same from here.
            match unsafe { next::dlsym(handle, name) }? {
                found if is_ours(found) && handle == libc::RTLD_DEFAULT => {
                    let hold = |&target: &usize| holds::add_by_address(caller, target);
                    behind_us(name).inspect(hold).or_else(|| {
                        scope::in_local_scope(name, caller).inspect(|_| next::forget_error())
                    })
                }
                found if is_ours(found) => behind_handle(handle, function),
                found if is_vendors(found) => Some(found),
                // That interposer forwards its calls to us, and they must not pass through our
                // layers twice.
                found if scope::is_interposer_in_front(found, function.api().marker()) => {
                    return None;
                }
                found => Some(found),
            }
        };
        let Some(target) = target else { return Some(0) };
        Some(if !is_vendors(target) && is_variable(target, name) {
            target
        } else {
            wiring::pointer_to(function, target, caller)
        })
    };
    contain(answer)?
}

/// Libraries that load a runtime by hand keep its functions in variables of the same names.
fn is_variable(address: usize, name: &CStr) -> bool {
    let kind = modules::with_one(address, |module| Some(module.dynamic.matching(name, None)?.kind));
    kind == Some(Some(Kind::Variable))
}

/// What the global scope has after our export. With nothing there, this also leaves the `dlerror`
/// that the caller expects of a failed look-up.
fn behind_us(name: &CStr) -> Option<usize> {
    // SAFETY: `RTLD_NEXT` is a valid handle.
    unsafe { next::dlsym(libc::RTLD_NEXT, name) }
}

/// A handle finds our export if it is the program's, or that of a library that links us.
fn behind_handle(handle: *mut c_void, function: Function) -> Option<usize> {
    let (name, marker) = (function.symbol(), function.api().marker());
    // SAFETY: the handle has just served a look-up.
    let runtime = unsafe { next::dlsym(handle, marker) };
    // The global scope is no guide to a library that has a runtime of its own.
    let own = runtime.filter(|&runtime| behind_us(marker) != Some(runtime));
    let function = own.and_then(|own| modules::with_one(own, |module| module.function(name))?);
    function.inspect(|_| next::forget_error()).or_else(|| behind_us(name))
}
