//! Looks up loaded images and their functions on macOS.

use std::ffi::CStr;

/// The first definition of the function `name` in the global scope.
pub fn loaded_function(name: &CStr) -> Option<usize> {
    // SAFETY: the handle is a valid one, and the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.addr();
    if address == 0 {
        // SAFETY: it has no preconditions. The program made no look-up, so it must find no error.
        unsafe { libc::dlerror() };
    }
    (address != 0).then_some(address)
}

/// Where an image was loaded, if the address was in one.
#[derive(Default)]
pub struct Landmark {
    address: usize,
    base: Option<usize>,
}

impl Landmark {
    pub fn at(address: usize) -> Self {
        let mut image = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: dladdr checks the address, and zeros are a valid record.
        let base = unsafe {
            (libc::dladdr(address as _, image.as_mut_ptr()) != 0)
                .then(|| image.assume_init().dli_fbase.addr())
        };
        Self { address, base }
    }

    pub fn is_still_loaded(&self) -> bool {
        self.base.is_none() || Self::at(self.address).base == self.base
    }
}
