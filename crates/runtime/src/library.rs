//! What one loaded copy of a vendor's library is, and where its functions are.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, mem};

use gpushim_abi::{Api, Function, Signature, signatures as api};
use gpushim_host::loader::Landmark;
use gpushim_host::loader::modules::{self, Module};
use gpushim_plan::{Release, version_in_name};

use super::cuda_version;
use super::outcome::check;

pub struct Library {
    pub release: Release,
    /// With links resolved.
    pub path: PathBuf,
    /// As exactly as can be told without starting it.
    pub version: Option<String>,
    pub extent: Range<usize>,
    /// The path as the loader has it.
    opened_as: PathBuf,
    /// The functions of our tables that it defines, so that a hook need not ask the loader for one.
    functions: Box<[(Function, usize)]>,
    has_marker: bool,
    pub(super) landmark: Landmark,
    pub(super) loaded: AtomicBool,
}

impl Library {
    pub(super) fn describe(api: Api, module: &Module) -> Self {
        let opened = module.path();
        let opened = if opened.as_os_str().is_empty() { "/proc/self/exe".as_ref() } else { opened };
        let path = fs::canonicalize(opened).unwrap_or_else(|_| opened.to_owned());
        let file_name = path.file_name().and_then(OsStr::to_str);
        let soname = module.dynamic.soname().and_then(|name| name.to_str().ok());
        let named = file_name.and_then(version_in_name).or(soname.and_then(version_in_name));

        let exports = |name: &CStr| module.function(name).is_some();
        let (release, version) =
            Release::of_library(api, named, exports, || cuda_version::of(module));
        let own = Function::ALL.iter().filter(|function| function.api() == api);
        let functions =
            own.filter_map(|&own| Some((own, module.function(own.symbol())?))).collect();
        Self {
            release,
            path,
            version,
            extent: module.extent(),
            loaded: AtomicBool::new(true),
            opened_as: module.path().to_owned(),
            functions,
            has_marker: module.function(api.marker()).is_some(),
            landmark: Landmark::of(module),
        }
    }

    pub fn api(&self) -> Api {
        self.release.api
    }

    /// False for a library that has some of the API's functions and no runtime behind it.
    pub fn has_marker(&self) -> bool {
        self.has_marker
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.load(Relaxed)
    }

    /// Whether both describe the same file, loaded at the same address.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        (self.release, &self.path, &self.opened_as, &self.extent, &self.functions)
            == (other.release, &other.path, &other.opened_as, &other.extent, &other.functions)
            && self.landmark == other.landmark
    }

    /// Asks the loader whether it is still loaded, and keeps the answer for [`Self::is_loaded`].
    pub(super) fn check_loaded(&self) -> bool {
        let is_it = |m: &Module| m.extent() == self.extent && m.path() == self.opened_as;
        let is_loaded = modules::with_one(self.extent.start, is_it) == Some(true);
        self.loaded.store(is_loaded, Relaxed);
        is_loaded
    }

    /// One of its own functions, ready to call. No hook of ours sees that call.
    pub fn function<F: Copy>(&self, signature: Signature<F>) -> Option<F> {
        // SAFETY: that is the address of its symbol.
        self.address_of(signature.0).map(|address| unsafe { cast(signature, address) })
    }

    /// Whichever of the APIs' equivalent functions is its own.
    pub fn any_of<F: Copy>(&self, signatures: [Signature<F>; 3]) -> Option<F> {
        self.function(signatures.into_iter().find(|each| each.0.api() == self.api())?)
    }

    /// The current device's bytes, as the vendor has them.
    pub fn free_and_total(&self) -> Option<(usize, usize)> {
        let query = self.any_of([api::cudaMemGetInfo, api::cuMemGetInfo_v2, api::hipMemGetInfo])?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: it only stores the two numbers.
        check(unsafe { query(&mut free, &mut total) }).ok().map(|()| (free, total))
    }

    /// Where its own `function` is, while it is loaded.
    pub fn address_of(&self, function: Function) -> Option<usize> {
        let own = self.functions.iter().find(|&&(own, _)| own == function);
        own.filter(|_| self.is_loaded()).map(|&(_, address)| address)
    }
}

/// # Safety
/// `address` is that of the function that `signature` declares.
pub unsafe fn cast<F: Copy>(_signature: Signature<F>, address: usize) -> F {
    // SAFETY: `F` is that function's pointer type.
    unsafe { mem::transmute_copy(&address) }
}
