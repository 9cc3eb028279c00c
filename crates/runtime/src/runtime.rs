//! A vendor's library that is loaded in this process. There may be several of one API.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release as Publish};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicPtr, AtomicU64};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{fs, mem, ptr};

use gpushim_abi::{Api, Function, Signature};
use gpushim_plan::{Release, Version, version_in_name};

use super::{Memory, Route};
use gpushim_host::fork::{self, Shared};
use gpushim_host::loader::modules::{self, Module};
use gpushim_host::loader::{Landmark, scope};

/// Never freed, because other threads may be inside a call when its library is unloaded.
pub struct Runtime {
    pub release: Release,
    /// With links resolved.
    pub path: PathBuf,
    /// As exactly as can be told without starting it.
    pub version: Option<String>,
    pub extent: Range<usize>,
    /// The exit guard's count of the frees in flight. It is here so that a call finds it at once.
    pub frees_in_flight: AtomicIsize,
    /// As the loader has it.
    opened_as: PathBuf,
    /// Those of our tables that it defines, so that a hook need not ask the loader for one.
    functions: Box<[(Function, usize)]>,
    has_marker: bool,
    landmark: Landmark,
    loaded: AtomicBool,
    prepared: AtomicBool,
    preparing: Mutex<()>,
    pub(super) routes: Shared<Vec<&'static Route>>,
    pub(super) memory: OnceLock<Option<Memory>>,
    /// What is in `memory`, in one load.
    pub(super) usable_memory: AtomicPtr<Memory>,
}

/// Both in the order that they were found. They change only under the loader's list lock.
struct Runtimes {
    loaded: Vec<&'static Runtime>,
    all: Vec<&'static Runtime>,
}

static RUNTIMES: Shared<Runtimes> = Shared::new(Runtimes { loaded: Vec::new(), all: Vec::new() });

/// How far back to look for the record of a library that is loaded again.
const RECENT: usize = 64;

/// Turns a runtime's own function into the pointer that a program would be given for it.
type Door = fn(&'static Runtime, Function, usize) -> usize;

static DOOR: OnceLock<Door> = OnceLock::new();

pub fn set_door(door: Door) {
    DOOR.get_or_init(|| door);
}

impl PartialEq for Runtime {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Runtime {
    /// The module that holds `address`, as a runtime of `api`.
    pub fn at(api: Api, address: usize) -> Option<&'static Self> {
        let add = |module: &Module| {
            let found = Self::describe(api, module);
            // Another thread may have been quicker.
            Self::known(api, address).unwrap_or_else(|| found.register())
        };
        Self::known(api, address).or_else(|| modules::with_one(address, add))
    }

    /// The same, if it has been found before. This takes no lock of the loader's.
    pub fn known(api: Api, address: usize) -> Option<&'static Self> {
        let is_it = |runtime: &&Self| runtime.api() == api && runtime.extent.contains(&address);
        RUNTIMES.with(|runtimes| runtimes.loaded.iter().copied().find(is_it))
    }

    /// A library that comes back to its old place gets its old record, so reloads cost no memory.
    fn register(self) -> &'static Self {
        let is_same = |old: &&Self| {
            (old.release, &old.path, &old.opened_as, &old.extent, &old.functions)
                == (self.release, &self.path, &self.opened_as, &self.extent, &self.functions)
                && old.landmark == self.landmark
        };
        // HIP's fixes keep state for each load, and `memory` may lead into another library.
        let is_reusable =
            |old: &&Self| !old.is_loaded() && old.api() != Api::Hip && old.memory.get().is_none();
        let old = RUNTIMES.with(|runtimes| {
            runtimes.all.iter().rev().take(RECENT).copied().filter(is_reusable).find(is_same)
        });
        if let Some(old) = old {
            old.prepared.store(false, Relaxed);
            old.loaded.store(true, Relaxed);
            old.reset_routes();
        }
        let runtime = old.unwrap_or_else(|| Box::leak(Box::new(self)));
        RUNTIMES.with(|runtimes| {
            runtimes.loaded.push(runtime);
            runtimes.all.extend(old.is_none().then_some(runtime));
        });
        runtime
    }

    /// The runtime of `api` that the module holding `caller` would reach, if one is loaded.
    pub fn reached_from(api: Api, caller: usize) -> Option<&'static Self> {
        Self::at(api, scope::bind(api.marker(), api.marker(), caller)?.address)
    }

    /// The CUDA runtime or HIP that the module holding `caller` is linked to.
    pub fn linked_to(caller: usize) -> Option<&'static Self> {
        let linked = |api: Api| Self::at(api, scope::in_local_scope(api.marker(), caller)?);
        linked(Api::CudaRuntime).or_else(|| linked(Api::Hip))
    }

    /// Every runtime found so far, unloaded ones too.
    pub fn all() -> Vec<&'static Self> {
        RUNTIMES.with(|runtimes| runtimes.all.clone())
    }

    /// Calls `visit` with each that is loaded. It allocates nothing, and must not look for a runtime.
    pub fn each_loaded(visit: impl FnMut(&'static Self)) {
        RUNTIMES.with(|runtimes| runtimes.loaded.iter().copied().for_each(visit));
    }

    /// Whether [`Self::retire_unloaded`] has work to do. This takes no lock of the loader's.
    pub fn any_has_gone() -> bool {
        RUNTIMES.with(|runtimes| runtimes.loaded.iter().any(|one| !one.landmark.is_there()))
    }

    /// Notes which runtimes have been unloaded, so that another at the same address starts afresh.
    pub fn retire_unloaded() {
        static REMOVED: AtomicU64 = AtomicU64::new(0);

        let is_there = |runtime: &&Self| {
            let is_it = |m: &Module| m.extent() == runtime.extent && m.path() == runtime.opened_as;
            let is_there = modules::with_one(runtime.extent.start, is_it) == Some(true);
            runtime.loaded.store(is_there, Relaxed);
            is_there
        };
        modules::frozen(|counts| {
            if REMOVED.swap(counts.removed, Relaxed) != counts.removed {
                RUNTIMES.with(|runtimes| runtimes.loaded.retain(is_there));
            }
        });
    }

    fn describe(api: Api, module: &Module) -> Self {
        let opened = module.path();
        let opened = if opened.as_os_str().is_empty() { "/proc/self/exe".as_ref() } else { opened };
        let path = fs::canonicalize(opened).unwrap_or_else(|_| opened.to_owned());
        let file_name = path.file_name().and_then(OsStr::to_str);
        let soname = module.dynamic.soname().and_then(|name| name.to_str().ok());
        let named = file_name.and_then(version_in_name).or(soname.and_then(version_in_name));

        let named_release = named.and_then(Version::leading);
        let release = match api {
            Api::Hip => Version::of_hip(|name| module.function(name).is_some(), named_release),
            Api::CudaRuntime | Api::CudaDriver | Api::Miopen => named_release,
        };
        let version = match (release, named) {
            (Some(release), _) if Some(release) != named_release => Some(release.to_string()),
            // The 1 of libcuda.so.1 is no driver's version.
            (None, _) if api == Api::CudaDriver => None,
            _ => named.map(str::to_owned),
        };
        let own = Function::ALL.iter().filter(|function| function.api() == api);
        let functions =
            own.filter_map(|&own| Some((own, module.function(own.symbol())?))).collect();
        Self {
            release: Release { api, version: release },
            path,
            version,
            extent: module.extent(),
            frees_in_flight: 0.into(),
            loaded: AtomicBool::new(true),
            opened_as: module.path().to_owned(),
            functions,
            has_marker: module.function(api.marker()).is_some(),
            landmark: Landmark::of(module),
            prepared: AtomicBool::new(false),
            preparing: Mutex::new(()),
            routes: Shared::new(Vec::new()),
            memory: OnceLock::new(),
            usable_memory: AtomicPtr::default(),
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

    /// Runs `prepare` once a load. Other threads wait for it, so none uses the runtime before.
    pub fn prepare_once(&self, prepare: impl FnOnce()) {
        if self.prepared.load(Acquire) {
            return;
        }
        fork::postponed(|| {
            let _turn = self.preparing.lock().unwrap_or_else(PoisonError::into_inner);
            if !self.prepared.load(Acquire) {
                prepare();
                self.prepared.store(true, Publish);
            }
        });
    }

    /// One of its own functions, ready to call. No hook of ours sees that call.
    pub fn function<F: Copy>(&self, signature: Signature<F>) -> Option<F> {
        // SAFETY: that is the address of its symbol.
        self.address_of(signature.0).map(|address| unsafe { cast(signature, address) })
    }

    /// As the program would call `function`: past our watcher, and any interposer behind us. One
    /// that enforces a memory quota must see what we allocate.
    pub(super) fn front_door(&'static self, function: Function) -> Option<usize> {
        let own = self.address_of(function)?;
        Some(DOOR.get().map_or(own, |door| door(self, function, own)))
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
