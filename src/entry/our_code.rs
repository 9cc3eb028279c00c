//! Where this library's code is.

use std::ops::Range;

/// From our file's header to its dynamic section, which every linker puts after the code.
#[inline(always)]
pub fn our_code() -> Range<usize> {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    (&raw const __ehdr_start).addr()..gpushim_host::loader::next::our_dynamic_section()
}
