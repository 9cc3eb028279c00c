//! What this user may do with a path. Nothing is created to find out.

use std::ffi::{CString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn check(path: &Path, mode: c_int) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: it is a C string.
    match unsafe { libc::access(path.as_ptr(), mode) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Why no file could be made in `folder`, after any missing folders above it.
pub fn why_not_in_folder(folder: &Path) -> Option<String> {
    let folder = std::path::absolute(folder).ok()?;
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok())?;
    if !nearest.is_dir() {
        return Some(format!("{nearest:?} is not a folder"));
    }
    let error = check(nearest, libc::W_OK | libc::X_OK).err()?;
    Some(format!("this user cannot write in {nearest:?}: {error}"))
}

/// Why `file` could be neither added to nor made.
pub fn why_not_file(file: &Path) -> Option<String> {
    if file.is_dir() {
        Some("it is a folder".to_owned())
    } else if file.exists() {
        check(file, libc::W_OK).err().map(|error| format!("this user cannot write to it: {error}"))
    } else {
        why_not_in_folder(file.parent()?)
    }
}
