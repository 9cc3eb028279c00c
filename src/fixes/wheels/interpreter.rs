//! Whether this process runs Python. No other has wheels, so no other pays for these fixes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpushim_host::loader::modules::Module;
use gpushim_host::settings;
use gpushim_plan::Fix;

static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// Whether `module` is an interpreter.
#[inline(always)]
pub fn is_python(module: &Module) -> bool {
    module.function(c"Py_DecRef").is_some()
}

/// Called as an interpreter starts.
pub fn note_python() {
    let fixes = [Fix::WheelLibraries, Fix::WheelShadowed, Fix::ExecutableStack];
    IS_WATCHED.store(fixes.into_iter().any(|fix| settings().allows(fix)), Relaxed);
}

/// Whether it does, and one of the fixes is on.
#[inline]
pub fn is_watched() -> bool {
    IS_WATCHED.load(Relaxed)
}
