//! The parts of gpushim that are clearer in C++. Nothing here runs until it is called.

#![cfg(target_os = "linux")]
#![no_std]

use core::ffi::c_int;

unsafe extern "C" {
    /// The address of a `ctranslate2::Allocator` that calls these two, and is never destroyed.
    /// Either may throw a C++ exception.
    ///
    /// # Safety
    /// It is called at most once, as there is room for one object.
    #[link_name = "gpushim_new_ct2_allocator"]
    pub fn new_ct2_allocator(
        allocate: extern "C-unwind" fn(size: usize, device: c_int) -> usize,
        free: extern "C-unwind" fn(block: usize, device: c_int),
    ) -> usize;
}
