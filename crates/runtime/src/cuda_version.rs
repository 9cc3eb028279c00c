//! The release of a loaded CUDA runtime, which pip's file name lacks.

use std::slice;

use gpushim_host::loader::modules::Module;
use gpushim_plan::Version;

/// It is read as the runtime is found, because the loader's list is locked then anyway. Waiting for
/// that lock later could hold up a forwarded call.
pub(super) fn of(module: &Module) -> Option<Version> {
    let entry = module.function(c"cudaRuntimeGetVersion")?;
    let (range, _) = module
        .segments(libc::PT_LOAD)
        .find(|(range, flags)| range.contains(&entry) && flags & libc::PF_R != 0)?;
    // SAFETY: it is a readable segment of code, and its module stays loaded while it is borrowed.
    let code = unsafe { slice::from_raw_parts(range.start as *const u8, range.len()) };
    Version::of_cuda_runtime(code, entry - range.start)
}
