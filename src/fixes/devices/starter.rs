//! Finds out who is starting a runtime, from the stack of the thread that does.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;

use gpushim_abi::Api;

use gpushim_host::loader::modules::{self, Module};

const MAX_FRAMES: usize = 64;

/// The innermost caller that is not a runtime, gpushim, libc or libffi.
pub fn find() -> Option<PathBuf> {
    let path = return_addresses().into_iter().find_map(|address| {
        let named = |module: &Module| is_a_client(module).then(|| module.path().to_owned());
        modules::with_one(address, named)?
    })?;
    // The loader has no name for the program itself.
    if path.as_os_str().is_empty() { std::env::current_exe().ok() } else { Some(path) }
}

fn is_a_client(module: &Module) -> bool {
    let defines = |name| module.function(name).is_some();
    let is_runtime = [Api::Hip, Api::CudaRuntime, Api::CudaDriver].map(Api::marker).map(defines);
    let is_go_between = defines(c"pthread_once") || defines(c"ffi_call");
    !module.is_ours() && !is_runtime.contains(&true) && !is_go_between
}

fn return_addresses() -> Vec<usize> {
    // See `unwinder`.
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            argument: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    unsafe extern "C" fn visit(frame: *mut c_void, addresses: *mut c_void) -> c_int {
        // SAFETY: the unwinder gives its own frame, and the pointer that we gave it below.
        let (address, addresses) =
            unsafe { (_Unwind_GetIP(frame), &mut *addresses.cast::<Vec<usize>>()) };
        addresses.push(address);
        (addresses.len() == MAX_FRAMES).into()
    }

    let mut addresses = Vec::with_capacity(MAX_FRAMES);
    // SAFETY: `addresses` outlives the call, and is what `visit` takes it for.
    unsafe { _Unwind_Backtrace(visit, (&raw mut addresses).cast()) };
    addresses
}
