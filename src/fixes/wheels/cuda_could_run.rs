//! Whether this process could use CUDA, as far as files tell.

use gpushim_machine::libraries::{Asker, Loader, file_name};
use gpushim_plan::devices::CUDA_MASK;
use gpushim_plan::settings::says_none;
use gpushim_plan::{Version, version_in_name};

use gpushim_host::{environment, settings};

const DRIVER: &str = "libcuda.so.1";
/// Of NVIDIA's kernel module, of WSL and of Jetson.
const DEVICES: &str = "dev/nvidiactl dev/dxg dev/nvmap";

/// `cuda` is the major version that it would use, if that is known.
pub fn cuda_could_run(loader: &Loader, cuda: Option<u32>) -> bool {
    let has_device = DEVICES.split(' ').any(|file| settings().sysroot.path().join(file).exists());
    let is_hidden = environment::variable(CUDA_MASK).is_some_and(|mask| says_none(&mask));
    let driver =
        loader.loaded(DRIVER).map(Into::into).or_else(|| loader.find(DRIVER, &Asker::default()));
    let Some(driver) = driver.and_then(|driver| driver.canonicalize().ok()) else { return false };
    let oldest = match cuda {
        Some(13..) => 580,
        Some(12) => 525,
        _ => 0,
    };
    // WSL's and Jetson's have no release in their names, but at most `.so.1.1`.
    let release = version_in_name(file_name(&driver)).and_then(Version::leading);
    has_device && !is_hidden && !release.is_some_and(|own| (100..oldest).contains(&own.major))
}
