//! A GPU runtime, as the functions of the header use it.

mod calls;
mod library;
mod runtime;
mod search;

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

pub(super) use self::calls::{AddCallback, Events, Markers};
pub(super) use self::library::Library;
pub use self::runtime::gpushim_runtime;
pub(super) use self::search::given_or_default;
use crate::status::{Result, required, status_of};
use crate::{hooks, runtime_queue};

/// Finds a runtime. `name` is "cuda", "hip", a library's name or path, or null for any.
///
/// Unless a library is named, it takes the one that the program has loaded. Failing that, it loads
/// and starts the first installed one that has a GPU. A null name keeps its first answer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gpushim_runtime_open(
    name: *const c_char,
    runtime: Option<&mut MaybeUninit<*const gpushim_runtime>>,
) -> c_int {
    let _watched = hooks::watch(c"gpushim_runtime_open");
    status_of(|| {
        let runtime = required(runtime, "runtime")?.write(ptr::null());
        // SAFETY: it is a C string.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
        *runtime = name.map_or_else(|| given_or_default(None), search::named)?;
        Ok(())
    })
}

/// Runs the GPU work of our `function`. To the watchdog and the runtime's queue, that is one call.
pub(super) fn with<T>(
    function: &'static CStr,
    runtime: Option<&'static gpushim_runtime>,
    work: impl FnOnce(&'static gpushim_runtime) -> Result<T>,
) -> Result<T> {
    let result = runtime_queue::without_opening(|| {
        let _watched = hooks::watch(function);
        work(given_or_default(runtime)?)
    })?;
    runtime_queue::open_if_started();
    Ok(result)
}
