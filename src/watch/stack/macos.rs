//! On macOS a stuck thread is known by its name alone.

use std::ffi::CStr;

use gpushim_plan::call_site::CallSite;

use crate::watch::hangs::ObservedCall;

pub struct Stack {
    name: [u8; 64],
}

impl Stack {
    pub fn of(call: &ObservedCall) -> Self {
        let mut name = [0_u8; 64];
        // SAFETY: the thread is held in its call, and the buffer is as long as we say.
        unsafe { libc::pthread_getname_np(call.pthread, name.as_mut_ptr().cast(), name.len()) };
        Self { name }
    }

    pub fn explain(self, site: &mut CallSite) {
        let name = CStr::from_bytes_until_nul(&self.name).ok().filter(|name| !name.is_empty());
        site.thread_name = name.map(|name| name.to_string_lossy().into_owned());
    }
}
