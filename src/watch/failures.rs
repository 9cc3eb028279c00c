//! The failures that this process has met, kept for its report.

use std::process;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpushim_abi::Role;
use gpushim_host::fork::Shared;
use gpushim_plan::out_of_memory::OutOfMemory;
use gpushim_plan::sticky_error::StickyError;

use super::counts;

/// The latest.
pub static OUT_OF_MEMORY: Own<OutOfMemory> = Own::new();
/// The first.
pub static STICKY_ERROR: Own<StickyError> = Own::new();

/// How many launches and copies had been counted at the latest.
static WORK_BEFORE: AtomicU64 = AtomicU64::new(0);

pub fn note_out_of_memory(failure: OutOfMemory) {
    WORK_BEFORE.store(work(), Relaxed);
    OUT_OF_MEMORY.set(failure);
}

/// The latest, as it stands now.
pub(super) fn out_of_memory() -> Option<OutOfMemory> {
    let worked_since = work() > WORK_BEFORE.load(Relaxed);
    OUT_OF_MEMORY.get().map(|failure| OutOfMemory { worked_since, ..failure })
}

/// Not frees or waits, which a program makes on its way out too.
fn work() -> u64 {
    let is_work = |role| matches!(role, Role::Work | Role::Launch | Role::Copy);
    counts::all().filter(|(function, _)| is_work(function.role())).map(|(_, count)| count).sum()
}

/// A value that a forked child does not inherit.
pub struct Own<T>(Shared<Option<(u32, T)>>);

impl<T: Clone> Own<T> {
    const fn new() -> Self {
        Self(Shared::new(None))
    }

    pub fn get(&self) -> Option<T> {
        self.change(|value| value.clone())
    }

    pub fn set(&self, value: T) {
        self.0.with(|kept| *kept = Some((process::id(), value)));
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.with(|kept| {
            kept.as_mut().filter(|(pid, _)| *pid == process::id()).map(|(_, value)| change(value))
        })
    }
}
