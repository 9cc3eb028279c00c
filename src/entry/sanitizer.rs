//! Lets a program that was built with GCC's AddressSanitizer start.

use std::ffi::c_char;

/// The sanitizer refuses to run behind another library, which might take `malloc` from it. We take
/// nothing from it: our `dlopen` and `dlclose` go on to its own. `ASAN_OPTIONS` is read after this.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
