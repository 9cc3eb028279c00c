//! What the fixes do: one file a fix, named as the fix is. Who gets one is in the catalogue.

mod ct2_simple_allocator;
pub mod devices;
pub mod exit_frees;
mod gfx_override_spelling;
mod hip_missing_arch;
mod hip_mixed_arch;
mod hip_pool_corruption;
mod hip_pool_retry;
mod mask_spelling;
mod mask_stacked;
#[cfg(feature = "metal")]
mod metal_sync;
mod miopen_host_arrays;
mod pool_unsupported;
pub mod start_lines;
mod stateless;
pub mod support;
mod torch_blas_maps;
mod torch_lazy_call;
pub mod wheel_libraries;

use gpushim_abi::Function;
use gpushim_plan::Fix;

use gpushim_host::loader::modules::Module;
use gpushim_host::{log, settings};
use gpushim_runtimes::{Hook, Runtime};

/// The library's side of a row of the catalogue.
trait Cure {
    /// Called by our constructor, in every process. With nothing to do it must not allocate.
    fn at_start(&self) -> Result<(), support::Error> {
        Ok(())
    }

    /// Whether the fix wants [`Self::module_starting`]. Asked about every module, under the loader's
    /// list lock, so it only looks, and allocates nothing.
    fn concerns(&self, _module: &Module) -> bool {
        false
    }

    /// Called after a module's relocation and before its constructors. `address` is inside it.
    ///
    /// Fixes for frameworks change that module's imports here. An export of ours called
    /// `initModule`, say, would capture every other library's function of that name.
    fn module_starting(&self, _address: usize) -> Result<(), support::Error> {
        Ok(())
    }

    /// Called once for each runtime that the fix may be wanted for, before anything uses it.
    /// Must not start it.
    fn prepare(&self, _runtime: &'static Runtime) -> Result<(), support::Error> {
        Ok(())
    }

    /// The fix's hook on `function`, if it could ever want that call.
    fn hook(&self, _runtime: &'static Runtime, _function: Function) -> Option<Hook> {
        None
    }
}

fn cure(fix: Fix) -> &'static dyn Cure {
    match fix {
        Fix::HipMixedArch => &hip_mixed_arch::HipMixedArch,
        Fix::HipMissingArch => &hip_missing_arch::HipMissingArch,
        Fix::HipPoolRetry => &hip_pool_retry::HipPoolRetry,
        Fix::HipPoolCorruption => &hip_pool_corruption::HipPoolCorruption,
        Fix::PoolUnsupported => &pool_unsupported::PoolUnsupported,
        Fix::Ct2SimpleAllocator => &ct2_simple_allocator::Ct2SimpleAllocator,
        Fix::TorchLazyCall => &torch_lazy_call::TorchLazyCall,
        Fix::TorchBlasMaps => &torch_blas_maps::TorchBlasMaps,
        Fix::WheelLibraries => &wheel_libraries::WheelLibraries,
        Fix::MaskSpelling => &mask_spelling::MaskSpelling,
        Fix::MaskStacked => &mask_stacked::MaskStacked,
        Fix::GfxOverrideSpelling => &gfx_override_spelling::GfxOverrideSpelling,
        Fix::ExitFrees => &exit_frees::ExitFrees,
        #[cfg(feature = "metal")]
        Fix::MetalSync => &metal_sync::MetalSync,
        #[cfg(not(feature = "metal"))]
        Fix::MetalSync => &wheel_libraries::WheelLibraries,
        Fix::MiopenHostArrays => &miopen_host_arrays::MiopenHostArrays,
    }
}

/// The fixes that could come to act on `runtime`.
pub fn in_force(runtime: &Runtime) -> impl Iterator<Item = Fix> {
    Fix::ALL.iter().copied().filter(|&fix| settings().may_want(fix, runtime.release))
}

pub fn at_start() {
    stateless::at_start();
    for &fix in Fix::ALL.iter().filter(|&&fix| settings().allows(fix)) {
        support::attempt(fix, || cure(fix).at_start());
    }
}

/// Which fixes a module concerns, and whether lines are waiting for it.
#[derive(Default)]
pub struct Interest([bool; Fix::ALL.len()], bool);

impl Interest {
    pub fn of(module: &Module) -> Self {
        let fixes = std::array::from_fn(|index| cure(Fix::ALL[index]).concerns(module));
        Self(fixes, start_lines::wait_for(module))
    }

    pub fn module_starting(self, address: usize) {
        if self.1 {
            log::gpu_in_use();
        }
        for &fix in Fix::ALL.iter().filter(|&&fix| self.0[fix as usize] && settings().allows(fix)) {
            support::attempt(fix, || cure(fix).module_starting(address));
        }
    }
}

pub fn prepare(runtime: &'static Runtime) {
    log::gpu_in_use();
    stateless::announce(runtime);
    for fix in in_force(runtime) {
        support::attempt(fix, || cure(fix).prepare(runtime));
    }
}

pub fn hook(runtime: &'static Runtime, function: Function) -> Option<Hook> {
    let of_fix = || in_force(runtime).find_map(|fix| cure(fix).hook(runtime, function));
    stateless::hook(function).or_else(of_fix)
}
