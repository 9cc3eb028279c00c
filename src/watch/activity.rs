//! The part of a report that is about CUDA and HIP.

use gpushim_abi::Function;
use gpushim_plan::report::{CallEntry, Report, RuntimeEntry};

pub(super) use super::calls::reset_in_child;
pub(super) use super::memory::forget as forget_memory;
use super::{calls, memory};
use gpushim_runtimes::Runtime;

/// A report with only those fields filled in.
pub(super) fn so_far() -> Report {
    let entry = |function: Function| CallEntry { function: function.name().to_owned() };
    Report {
        runtimes: runtimes(),
        calls: calls::counts().map(|(function, n)| (function.name().to_owned(), n)).collect(),
        memory: memory::devices(),
        in_flight: calls::in_flight().map(entry).collect(),
        last_call: calls::last().map(entry),
        ..Report::default()
    }
}

fn runtimes() -> Vec<RuntimeEntry> {
    let mut entries = Vec::new();
    for runtime in Runtime::all() {
        let entry = RuntimeEntry {
            api: runtime.api().name().to_owned(),
            path: runtime.path.to_string_lossy().into_owned(),
            version: runtime.version.clone(),
        };
        // A library that was unloaded and loaded again is still one runtime to the user.
        if !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    entries
}
