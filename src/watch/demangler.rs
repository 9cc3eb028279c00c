//! Makes C++ names readable, with the program's own C++ library. A demangler of ours would add 340
//! relocations, and so 5%, to the start of every process.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{mem, ptr};

use gpushim_host::fork::Shared;
use gpushim_host::loader::Landmark;
use gpushim_host::loader::modules::{self, Module};

type Demangle =
    unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

static FOUND: Shared<Option<(Landmark, usize)>> = Shared::new(None);

/// Looks for one now, since during a hang the loader's lock may be held.
pub fn prepare() {
    let defined_by = |module: &Module| {
        module.function(c"__cxa_demangle").map(|address| (Landmark::of(module), address))
    };
    let found = modules::with_all(|modules| modules.iter().find_map(defined_by));
    FOUND.with(|known| *known = found);
}

pub fn demangled(symbol: &str) -> Option<String> {
    // A short C name can be read as a type's.
    let symbol = CString::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    let address = FOUND.with(|found| {
        found.as_ref().filter(|(library, _)| library.is_still_loaded()).map(|&(_, address)| address)
    })?;
    // SAFETY: that is the C++ ABI's function. Given no buffer, it returns null or one from `malloc`.
    unsafe {
        let demangle = mem::transmute::<usize, Demangle>(address);
        let name = demangle(symbol.as_ptr(), ptr::null_mut(), ptr::null_mut(), &mut 0);
        let text = (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned());
        libc::free(name.cast());
        text
    }
}
