//! Which runtime a caller means.

use std::ffi::CStr;
use std::sync::OnceLock;

use gpushim_abi::Api;

use super::{Library, gpushim_runtime};
use crate::status::{Error, GPUSHIM_ERROR_ARGUMENT, GPUSHIM_ERROR_NO_RUNTIME, Result, contained};
use gpushim_host::fork;
use gpushim_runtimes::Runtime;

/// A CUDA runtime comes before its driver, so that we share the program's idea of the device.
const APIS: [Api; 3] = [Api::CudaRuntime, Api::Hip, Api::CudaDriver];

/// Every machine with CUDA has the driver, whose one name serves all releases.
const INSTALLED: [(Api, &CStr); 4] = [
    (Api::CudaDriver, c"libcuda.so.1"),
    (Api::Hip, c"libamdhip64.so.7"),
    (Api::Hip, c"libamdhip64.so.6"),
    (Api::Hip, c"libamdhip64.so"),
];

pub(super) fn named(name: &CStr) -> Result<&'static gpushim_runtime> {
    let is_named = |api: Api| name.to_bytes().eq_ignore_ascii_case(api.platform().as_bytes());
    if APIS.into_iter().any(is_named) {
        return among(&is_named);
    }
    let library = contained(|| Library::open(name))?;
    APIS.into_iter().find_map(|api| runtime_in(&library, api)).unwrap_or_else(|| {
        let why = format!("{} is not a CUDA or HIP runtime", name.to_string_lossy());
        Err(Error::new(GPUSHIM_ERROR_NO_RUNTIME, why))
    })
}

/// The default is the runtime that was found when one was first needed.
pub(crate) fn given_or_default(
    given: Option<&'static gpushim_runtime>,
) -> Result<&'static gpushim_runtime> {
    static DEFAULT: OnceLock<&gpushim_runtime> = OnceLock::new();
    if let Some(known) = given.or(DEFAULT.get().copied()) {
        return Ok(known);
    }
    let found = any()?;
    Ok(fork::postponed(|| DEFAULT.get_or_init(|| found)))
}

fn any() -> Result<&'static gpushim_runtime> {
    if loaded(Api::CudaRuntime).is_some() && loaded(Api::Hip).is_some() {
        let why = "both CUDA and HIP are loaded: choose one with gpushim_runtime_open";
        return Err(Error::new(GPUSHIM_ERROR_ARGUMENT, why));
    }
    among(&|_| true)
}

/// One that the program has loaded, or else an installed one that has a GPU.
fn among(is_wanted: &dyn Fn(Api) -> bool) -> Result<&'static gpushim_runtime> {
    if let Some(found) = APIS.into_iter().filter(|&api| is_wanted(api)).find_map(loaded) {
        return found;
    }
    let mut tried = String::new();
    for (api, name) in INSTALLED.into_iter().filter(|&(api, _)| is_wanted(api)) {
        let opened = contained(|| Library::open(name)).map(|library| runtime_in(&library, api));
        let why = match opened {
            Ok(Some(found)) => match found.and_then(|found| found.start().map(|()| found)) {
                Ok(found) => return Ok(found),
                Err(error) => error.message,
            },
            Ok(None) => "no runtime".to_owned(),
            Err(_) => "cannot be loaded".to_owned(),
        };
        tried += &format!("; {}: {why}", name.to_string_lossy());
    }
    let why = format!("no GPU runtime is loaded, and none that works is installed{tried}");
    Err(Error::new(GPUSHIM_ERROR_NO_RUNTIME, why))
}

fn loaded(api: Api) -> Option<Result<&'static gpushim_runtime>> {
    runtime_in(&contained(|| Ok(Library::defining(api.marker()).next())).ok()??, api)
}

fn runtime_in(library: &Library, api: Api) -> Option<Result<&'static gpushim_runtime>> {
    let find = || Ok(library.function(api.marker()).and_then(|marker| Runtime::at(api, marker)));
    Some(contained(find).transpose()?.and_then(gpushim_runtime::of))
}
