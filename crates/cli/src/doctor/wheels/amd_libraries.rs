//! The files whose GPU code a package for AMD depends on.

use std::path::PathBuf;

use gpushim_machine::gpu_code::amd::is_rocblas;
use gpushim_machine::libraries::{Load, file_name};
use gpushim_machine::wheels::Package;
use gpushim_plan::devices::Vendor;

use super::environment::Environment;
use super::loading::Examined;

/// Its own, and from elsewhere those without which it computes nothing. None if it is not for AMD.
pub fn of(environment: &Environment, examined: &Examined) -> Vec<PathBuf> {
    if !examined.vendors.contains(&Vendor::Amd) {
        return Vec::new();
    }
    let own = examined.package.libraries();
    let links_blas = |path: &&PathBuf| {
        let is_blas =
            |name: &String| is_rocblas(name.as_bytes()) || name.starts_with("libhipblas.");
        environment.loader.read(path).is_ok_and(|library| library.needed.iter().any(is_blas))
    };
    let load =
        own.iter().find(links_blas).and_then(|user| Load::of(user, &environment.loader).ok());
    let linked = load.iter().flat_map(|load| &load.modules).map(|module| module.path.clone());
    let torch = environment.wheels.package("torch").filter(|_| examined.extends_torch);
    let mut others: Vec<_> = torch.into_iter().flat_map(Package::libraries).collect();
    if !others.iter().chain(&own).any(|path| is_rocblas(file_name(path).as_bytes())) {
        others.extend(linked);
    }
    others.retain(|path| {
        is_rocblas(file_name(path).as_bytes()) || file_name(path) == "libtorch_hip.so"
    });
    [own, others].concat()
}
