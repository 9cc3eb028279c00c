//! What Linux lets us find out about a stuck thread, without its help and without a lock.

use std::fs;

use super::peek::Peeker;
use super::python;
use gpushim_abi::Function;
use gpushim_plan::call_site::CallSite;

use crate::watch::hangs::ObservedCall;
use crate::watch::{caller, demangler, trace};
use gpushim_host::arch::Frame;

/// Finds what will be needed of Python and of C++. It takes the loader's list lock.
pub fn prepare() {
    python::prepare();
    demangler::prepare();
}

/// What must be copied while the thread is still in its call.
pub struct Stack {
    arguments: Option<String>,
    return_address: Option<usize>,
    python: Vec<String>,
}

impl Stack {
    pub fn of(call: &ObservedCall) -> Self {
        let peeker = Peeker::new().ok();
        let word = |address| peeker.as_ref()?.word(address);
        let function = Function::exported_as(call.name).filter(|_| call.frame != 0);
        let argument = |index| word(Frame::argument_address(call.frame, index)).unwrap_or(0);
        Self {
            arguments: function.map(|function| trace::arguments(function, argument, None)),
            return_address: function.and_then(|_| word(Frame::return_address_address(call.frame))),
            python: peeker
                .as_ref()
                .and_then(|p| python::stack(p, call.pthread))
                .unwrap_or_default(),
        }
    }

    /// Reads files, so the thread need not be held any longer.
    pub fn explain(self, site: &mut CallSite) {
        let name = fs::read(format!("/proc/self/task/{}/comm", site.thread)).ok();
        site.thread_name = name.map(|name| String::from_utf8_lossy(&name).trim_end().to_owned());
        site.arguments = self.arguments;
        site.caller = self.return_address.and_then(caller::at);
        site.python = self.python;
    }
}
