//! Our lines, for a program that has a log of its own.

use std::ffi::{CString, c_char, c_void};

use super::foreign::Arg;
use gpushim_host::Landmark;
use gpushim_host::log;

/// Gets one line, without its newline. It may run on any thread, on several at once, and inside a
/// GPU call, but under none of our locks. It must not throw, or wait for a GPU.
pub type gpushim_log = Option<unsafe extern "C" fn(line: *const c_char, arg: *mut c_void)>;

/// Sends the lines that `GPUSHIM_LOG` asks for to `log`, and no longer to stderr or
/// `GPUSHIM_LOG_FILE`. Null undoes that, and so does unloading the library that holds `log`. It
/// does not wait for an earlier callback to return.
#[unsafe(no_mangle)]
pub extern "C" fn gpushim_set_log(log: gpushim_log, arg: *mut c_void) {
    fn listener(log: unsafe extern "C" fn(*const c_char, *mut c_void), arg: Arg) -> log::Listener {
        let library = Landmark::at(log as usize);
        Box::new(move |line| {
            let (line, arg) = (CString::new(line).unwrap_or_default(), &arg);
            // SAFETY: the caller gave the two together, and the line outlasts the call.
            library.is_still_loaded().then(|| unsafe { log(line.as_ptr(), arg.0) }).is_some()
        })
    }
    log::listen(log.map(|log| listener(log, Arg(arg))));
}
