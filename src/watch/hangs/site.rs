//! Where a call was made.

use std::ffi::CStr;

use gpushim_plan::call_site::CallSite;

use super::slots::ObservedCall;
use crate::watch::stack::Stack;

/// What must be copied while the thread is still in its call.
pub struct Captured {
    stack: Stack,
    site: CallSite,
}

impl Captured {
    /// The call is this thread's own, or its thread is held.
    pub fn of(call: &ObservedCall) -> Self {
        let mut recent: Vec<_> = call.earlier().map(text).collect();
        recent.reverse();
        let site = CallSite {
            function: text(call.name),
            thread: call.thread_id,
            recent,
            ..<_>::default()
        };
        Self { stack: Stack::of(call), site }
    }

    /// Reads files.
    pub fn into_site(mut self) -> CallSite {
        self.stack.explain(&mut self.site);
        self.site
    }
}

pub(super) fn text(name: &CStr) -> String {
    name.to_string_lossy().into_owned()
}
