//! A vendor's library that we use on purpose.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;

use crate::status::{Error, GPUSHIM_ERROR_NO_RUNTIME, Result};
use gpushim_host::loader::{modules, next};

/// Never closed, so its functions stay good whatever the program unloads.
pub struct Library(*mut c_void);

impl Library {
    pub fn open(name: &CStr) -> Result<Self> {
        // SAFETY: the name is a C string, and the caller has asked for the library's code to run.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
        if handle.is_null() {
            // SAFETY: after a failure it gives a C string, which lasts until the next such call.
            let why = unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy();
            return Err(Error::new(GPUSHIM_ERROR_NO_RUNTIME, why));
        }
        Ok(Self(handle))
    }

    /// The loaded modules that define `function`.
    pub fn defining(function: &CStr) -> impl Iterator<Item = Self> {
        let paths: Vec<_> = modules::with_all(|modules| {
            let found = modules.iter().filter(|module| module.function(function).is_some());
            found.flat_map(|module| CString::new(module.path().as_os_str().as_bytes())).collect()
        });
        paths.into_iter().flat_map(|path| Self::open(&path))
    }

    /// The address of a function of its own, or of a library that it needs.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open.
        let address = unsafe { next::dlsym(self.0, name) };
        next::forget_error();
        address
    }
}
