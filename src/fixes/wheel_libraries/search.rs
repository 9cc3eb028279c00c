//! What the dynamic loader would find for a `dlopen` of a bare name, told without loading it.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, mem, ptr, slice};

use crate::fixes::support::Error;
use gpushim_abi::generated::glibc::{Dl_serinfo, Dl_serpath};
use gpushim_host::loader::next;

const RTLD_DL_LINKMAP: c_int = 2;

/// The folders that the loader searches for one module: RPATH, `LD_LIBRARY_PATH`, RUNPATH and the
/// system's.
pub struct SearchPath(Vec<PathBuf>);

impl SearchPath {
    /// The search path of the module that holds `caller`, if one does.
    pub fn of(caller: usize) -> Option<Self> {
        let mut module = ptr::null_mut();
        // SAFETY: glibc's handles are link maps, and the caller's stays loaded while it calls us.
        // The buffer is as long as the loader asked, and starts with the header that it filled in.
        unsafe {
            let (mut symbol, mut size) = (mem::zeroed(), mem::zeroed::<Dl_serinfo>());
            if libc::dladdr1(caller as _, &mut symbol, &mut module, RTLD_DL_LINKMAP) == 0
                || libc::dlinfo(module, libc::RTLD_DI_SERINFOSIZE, (&raw mut size).cast()) != 0
            {
                return None;
            }
            let mut buffer = vec![size; size.dls_size.div_ceil(size_of::<Dl_serinfo>()).max(1)];
            if libc::dlinfo(module, libc::RTLD_DI_SERINFO, buffer.as_mut_ptr().cast()) != 0 {
                return None;
            }
            // The header declares one entry, and the rest follow it.
            let first = (&raw const (*buffer.as_ptr()).dls_serpath).cast::<Dl_serpath>();
            let entries = slice::from_raw_parts(first, size.dls_cnt as usize);
            let names = entries.iter().map(|entry| CStr::from_ptr(entry.dls_name).to_bytes());
            Some(Self(names.map(|name| OsStr::from_bytes(name).into()).collect()))
        }
    }

    pub fn finds(&self, name: &str) -> bool {
        let holds_it = |folder: &PathBuf| {
            let variants =
                fs::read_dir(folder.join("glibc-hwcaps")).into_iter().flatten().flatten();
            let mut folders = variants.map(|variant| variant.path()).chain([folder.clone()]);
            folders.any(|folder| folder.join(name).exists())
        };
        anyone_finds(name) || self.0.iter().any(holds_it)
    }
}

/// Whether `name` is loaded, or in a place that serves every caller, such as the loader's cache.
fn anyone_finds(name: &str) -> bool {
    // With RTLD_NOLOAD glibc still searches, and sets an error only if it finds no file.
    match open(name.as_ref(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) {
        Ok(handle) if handle.is_null() => true,
        // SAFETY: this drops only the reference that we have just taken.
        Ok(handle) => unsafe { libc::dlclose(handle) == 0 },
        Err(_) => false,
    }
}

/// Loads a library for good. From then on it answers to its bare name.
pub fn load(path: &Path) -> Result<(), Error> {
    open(path, libc::RTLD_LAZY).map(drop)
}

/// The `dlopen` behind ours. It clears `dlerror`, as the caller's own is about to.
fn open(name: &Path, flags: c_int) -> Result<*mut c_void, Error> {
    type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    let name = CString::new(name.as_os_str().as_bytes())?;
    // SAFETY: that is `dlopen`'s type, and `dlerror` gives null or a C string.
    unsafe {
        let handle = mem::transmute::<usize, Dlopen>(next::DLOPEN.address())(name.as_ptr(), flags);
        match libc::dlerror() {
            error if error.is_null() || !handle.is_null() => Ok(handle),
            error => Err(CStr::from_ptr(error).to_string_lossy().into()),
        }
    }
}
