//! Why CUDA or HIP did not start. With no GPU in the machine, or none wanted, nothing is said.

#![allow(non_upper_case_globals)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpushim_abi::Api;
use gpushim_abi::constants::{
    CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
    CUDA_ERROR_SYSTEM_NOT_READY, CUDA_ERROR_UNKNOWN, SUCCESS, cudaErrorInsufficientDriver,
};
use gpushim_abi::types::Status;
use gpushim_machine::driver;
use gpushim_machine::libraries::{Asker, file_name};
use gpushim_plan::devices::{CUDA_MASK, Detail, HIP_MASK, Hidden, ROCR_MASK, Vendor};
use gpushim_plan::nvidia::Gpu;
use gpushim_plan::settings::says_none;
use gpushim_plan::triage::{self, Diagnosis};

use crate::search::model;
use gpushim_host::log::warn;
use gpushim_host::{SavedErrno, contain, environment, fork, settings};
use gpushim_runtimes::{Call, Next, Runtime};

/// For each API. Programs ask again and again, and the answer takes milliseconds.
static HAS_LOOKED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; _];
static HAS_SAID: [AtomicBool; 2] = [const { AtomicBool::new(false) }; _];

pub extern "C-unwind" fn after_start(call: &Call, next: Next) -> usize {
    let result = next.call(call);
    if Call::status(result) != SUCCESS {
        explain(call.route().runtime, Call::status(result));
    }
    result
}

#[cold]
fn explain(runtime: &Runtime, status: Status) {
    let (index, vendor) = match runtime.api() {
        Api::CudaDriver => (0, Vendor::Nvidia),
        Api::CudaRuntime => (1, Vendor::Nvidia),
        Api::Hip | Api::Miopen => (2, Vendor::Amd),
    };
    let _errno = SavedErrno::now();
    if !HAS_LOOKED[index].swap(true, Relaxed)
        && let Some(Some(found)) = fork::postponed(|| contain(|| cause(runtime, vendor, status)))
        && !HAS_SAID[vendor as usize].swap(true, Relaxed)
    {
        let cure = found.paste.map(|line| format!(". To fix it: {line}")).unwrap_or_default();
        warn!("{} did not start: {}{cure}", runtime.api().platform().to_uppercase(), found.cause);
    }
}

fn cause(runtime: &Runtime, vendor: Vendor, status: Status) -> Option<Diagnosis> {
    let masks: &[_] =
        if vendor == Vendor::Amd { &[CUDA_MASK, HIP_MASK, ROCR_MASK] } else { &[CUDA_MASK] };
    if masks.iter().filter_map(|mask| environment::variable(mask)).any(|mask| says_none(&mask)) {
        return None;
    }
    let sysroot = settings().sysroot.path();
    let machine = gpushim_machine::read(sysroot, Detail::Kernel, || Ok(Vec::new())).ok()?;
    let (host, loader) = (driver::host(sysroot, &machine.amd), model::approximate());
    // A container that was given none of the host's GPUs is meant to do without.
    let is_withheld = |gpu: &Gpu| matches!(gpu.barred, Some(Hidden::Withheld(_)));
    let is_given_none = machine.nvidia.iter().all(is_withheld)
        && (host.is_container || machine.has(Vendor::Nvidia))
        && host.denied_devices.is_empty()
        && !host.is_wsl;
    if vendor == Vendor::Nvidia && is_given_none {
        return None;
    }
    let libcuda = driver::libcuda(driver::LIBCUDA, &loader, &Asker::default(), &host);
    let rocr = (vendor == Vendor::Amd)
        .then(|| driver::rocr(&runtime.path, runtime.release.version, &loader, &host));
    let found = triage::diagnose(vendor, &host, &machine, &libcuda, rocr.as_ref());
    found.into_iter().find(|one| one.is_problem).or_else(|| match (runtime.api(), status) {
        _ if !machine.has(Vendor::Nvidia) && !host.is_wsl => None,
        (Api::CudaRuntime, cudaErrorInsufficientDriver) => {
            let cuda = runtime.release.version?.major;
            triage::driver_too_old(
                file_name(&runtime.path),
                cuda,
                libcuda.first.as_ref()?,
                &machine,
            )
        }
        (Api::CudaDriver, CUDA_ERROR_UNKNOWN) => triage::uvm_after_failure(&host),
        (Api::CudaDriver, CUDA_ERROR_SYSTEM_NOT_READY) => Some(triage::fabric_after_failure()),
        (
            Api::CudaDriver,
            CUDA_ERROR_SYSTEM_DRIVER_MISMATCH | CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
        ) => triage::mismatch_after_failure(&host, &libcuda),
        _ => None,
    })
}
