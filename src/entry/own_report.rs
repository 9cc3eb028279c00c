//! How the Python module's `status` asks a process about itself.

use std::ffi::c_char;

use crate::watch::report;
use gpushim_host::contain;

/// Returns how many bytes the report takes as a C string of JSON, and stores it if it fits.
///
/// # Safety
/// `buffer` has room for `size` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpushim_report_json(buffer: *mut c_char, size: usize) -> usize {
    let json = contain(|| serde_json::to_string(&report::now()).ok()).flatten();
    // SAFETY: the caller's promise.
    unsafe { hand_over(json, buffer, size) }
}

/// Returns how many bytes `json` takes as a C string, and stores it if it fits.
///
/// # Safety
/// `buffer` has room for `size` bytes.
pub unsafe fn hand_over(json: Option<String>, buffer: *mut c_char, size: usize) -> usize {
    let text = json.unwrap_or_else(|| "{}".to_owned()) + "\0";
    if text.len() <= size {
        // SAFETY: the caller's promise.
        unsafe { buffer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len()) };
    }
    text.len()
}
