//! A vendor's library that we use on purpose.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;

use libloading::os::unix;

use crate::status::{Error, GPUSHIM_ERROR_NO_RUNTIME, Result};
use gpushim_host::loader::{modules, next};

/// Never closed, so its functions stay good whatever the program unloads.
pub struct Library(*mut c_void);

impl Library {
    pub fn open(name: &CStr) -> Result<Self> {
        // SAFETY: the caller has asked for the library's code to run.
        let opened = unsafe { unix::Library::new(OsStr::from_bytes(name.to_bytes())) };
        opened.map(|library| Self(library.into_raw())).map_err(|error| {
            let why = match error {
                libloading::Error::DlOpen { source } => source.to_string(),
                _ => format!("{} cannot be loaded", name.to_string_lossy()),
            };
            Error::new(GPUSHIM_ERROR_NO_RUNTIME, why)
        })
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
    ///
    /// libloading's look-up would pass through our `dlsym` hook, and find our wrapper instead.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open.
        let address = unsafe { next::dlsym(self.0, name) };
        next::forget_error();
        address
    }
}
