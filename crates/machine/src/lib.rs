//! Facts from files: a machine's GPUs, its libraries and its Python packages. No device is opened
//! and no GPU runtime started. NVIDIA's management library is asked only for what the kernel does
//! not tell.
//!
//! Every path is taken under a `sysroot`, which is `/` for the machine itself.

mod amd;
mod amd_specs;
mod device_file;
pub mod driver;
mod error;
pub mod gpu_code;
#[cfg(target_os = "linux")]
pub mod holders;
#[cfg(target_os = "linux")]
mod isolated;
pub mod libraries;
mod limits;
mod nvidia;
pub mod nvml;
mod nvml_card;
pub mod plain_file;
pub mod process_mark;
mod properties;
mod sysfs;
pub mod wheels;

use std::path::Path;

pub use amd::amd_gpus;
pub use error::{Cause, Error};
use gpushim_plan::devices::{Detail, Machine};
pub use limits::{MAX_FILE_BYTES, MAX_NODES};

/// Both vendors' GPUs. `ask_nvml` runs [`nvml::cards`] at a safe distance, since NVML can hang.
///
/// # Errors
///
/// If any GPU cannot be read: a partial list would give the later ones wrong numbers.
pub fn read(
    sysroot: &Path,
    detail: Detail,
    ask_nvml: impl FnOnce() -> Result<Vec<nvml::Card>, String>,
) -> Result<Machine, Error> {
    let mut amd = amd_gpus(sysroot)?;
    if detail > Detail::Kernel {
        amd_specs::measure(sysroot, &mut amd)?;
    }
    if detail == Detail::Names {
        amd_specs::name(sysroot, &mut amd);
    }
    let mut nvidia = nvidia::gpus(sysroot, detail)?;
    let mut nvml_failure = None;
    if nvidia::wants_nvml(sysroot, &nvidia, detail) {
        nvml_failure = ask_nvml().map(|cards| nvidia::complete(&mut nvidia, cards)).err();
    }
    Ok(Machine { amd, nvidia, nvml_failure })
}
