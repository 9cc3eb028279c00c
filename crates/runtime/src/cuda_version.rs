//! The release of a loaded CUDA runtime, which pip's file name lacks.

use std::slice;

use gpushim_abi::Function;
use gpushim_host::loader::modules;
use gpushim_plan::Version;

use super::Runtime;

impl Runtime {
    /// What `cudaRuntimeGetVersion` would say, told without calling it. `None` for another API.
    ///
    /// Each call takes the loader's list lock.
    pub fn cuda_version(&self) -> Option<Version> {
        let entry = self.address_of(Function::cudaRuntimeGetVersion)?;
        modules::with_one(entry, |module| {
            let (range, _) = module
                .segments(libc::PT_LOAD)
                .find(|(range, flags)| range.contains(&entry) && flags & libc::PF_R != 0)?;
            // SAFETY: it is readable code, and the lock keeps its module loaded.
            let code = unsafe { slice::from_raw_parts(range.start as *const u8, range.len()) };
            Version::of_cuda_runtime(code, entry - range.start)
        })?
    }

    /// Its version for a person to read. The file's name may have more of it, or be wrong:
    /// CUDA 11.8 is `libcudart.so.11.0`.
    pub fn exact_version(&self) -> Option<String> {
        let real = self.cuda_version().filter(|&real| Some(real) != self.release.version);
        real.map(|real| real.to_string()).or_else(|| self.version.clone())
    }
}
