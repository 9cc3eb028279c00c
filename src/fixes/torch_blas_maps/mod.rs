//! Up to 2.9, PyTorch's threads share its BLAS workspace maps with no lock.
//!
//! Three functions touch the maps, and even torch's own library calls them through its import
//! table. We point those imports, in each module as it starts, at versions that take a lock.

mod lock;

use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem, slice};

use gpushim_plan::{Fix, FixState};

use self::lock::Lock;
use super::cure::Cure;
use super::support::Error;
use crate::watch::outcomes;
use gpushim_host::arch;
use gpushim_host::loader::modules::{self, Module};
use gpushim_host::loader::{imports, scope};
use gpushim_host::log::Level;
use gpushim_host::python::Python;
use gpushim_host::settings;

const FIX: Fix = Fix::TorchBlasMaps;

/// None takes an argument, and each returns a pointer or nothing.
type Function = unsafe extern "C-unwind" fn() -> usize;

// ROCm builds keep these names. The last is new in 2.9, and calls the first.
const GET_HANDLE: &CStr = c"_ZN2at4cuda24getCurrentCUDABlasHandleEv";
const CLEAR: &CStr = c"_ZN2at4cuda21clearCublasWorkspacesEv";
const GET_LT_WORKSPACE: &CStr = c"_ZN2at4cuda22getCUDABlasLtWorkspaceEv";

const HOOKS: [(&CStr, Function); 3] =
    [(GET_HANDLE, locked::<0>), (CLEAR, locked::<1>), (GET_LT_WORKSPACE, locked::<2>)];

/// Where each hook goes on to, or zero. The loader's lock orders these before any call.
static ORIGINALS: [AtomicUsize; HOOKS.len()] = [const { AtomicUsize::new(0) }; _];

static LOCK: Lock = Lock::new();

pub struct TorchBlasMaps;

impl Cure for TorchBlasMaps {
    /// A module that defines the maps, or that is loaded after such a module and so may call it.
    fn concerns(&self, module: &Module) -> bool {
        is_locking() || has_maps(module)
    }

    fn module_starting(&self, module: usize) -> Result<(), Error> {
        if is_locking() { lock_calls_of(module).map(drop) } else { begin(module) }
    }
}

unsafe extern "C-unwind" fn locked<const INDEX: usize>() -> usize {
    let _guard = LOCK.enter();
    // SAFETY: only an import whose original is stored here leads to this hook.
    unsafe { mem::transmute::<usize, Function>(ORIGINALS[INDEX].load(Relaxed))() }
}

fn is_locking() -> bool {
    ORIGINALS[0].load(Relaxed) != 0
}

fn has_maps(module: &Module) -> bool {
    module.function(CLEAR).is_some() && module.function(GET_HANDLE).is_some()
}

fn begin(torch: usize) -> Result<(), Error> {
    let is_faulty = modules::with_one(torch, has_own_lock) == Some(false);
    let state = settings().state_of(FIX, is_faulty || settings().forces(FIX));
    if state == FixState::Applied {
        extern "C" fn in_child() {
            LOCK.forget_other_threads();
        }
        // SAFETY: the handler is a plain function of a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        for ((name, _), original) in HOOKS.into_iter().zip(&ORIGINALS) {
            original.store(definition(name, torch).unwrap_or(0), Relaxed);
        }
        if !lock_calls_of(torch)? {
            return Err("this torch was linked to call its own functions directly".into());
        }
    }
    if state.is_wanted() {
        let cause = match is_faulty {
            true => "this torch has no lock on its BLAS workspace maps",
            false => "asked for by GPUSHIM_FIXES",
        };
        outcomes::acted(FIX, state, Level::Info, cause);
    }
    Ok(())
}

/// Upstream's fix changed no exported name, so we look at the code: a fixed clear starts by taking
/// a `std::shared_mutex`. A build that hides this from us only gets a second lock.
fn has_own_lock(torch: &Module) -> bool {
    const START_OF_FUNCTION: usize = 128;

    let Some(clear) = torch.function(CLEAR) else { return false };
    let holds_it =
        |(range, flags): &(Range<usize>, u32)| range.contains(&clear) && flags & libc::PF_R != 0;
    let Some((text, _)) = torch.segments(libc::PT_LOAD).find(holds_it) else { return false };
    // SAFETY: the segment is readable, and stays mapped for as long as we have the module.
    let text = unsafe { slice::from_raw_parts(text.start as *const u8, text.len()) };
    let called: Vec<_> = arch::imports_called(text, clear..clear + START_OF_FUNCTION).collect();
    let mut imports = torch.dynamic.relocations(arch::IMPORT_RELOCATIONS);
    imports.any(|(name, entry)| called.contains(&entry) && name == c"pthread_rwlock_wrlock")
}

/// Returns whether `module` imports any of the functions.
fn lock_calls_of(module: usize) -> Result<bool, Error> {
    let imported = modules::with_one(module, hooks_imported_by).unwrap_or_default();
    for &index in &imported {
        // A thread that waits for the lock must release the GIL, and cannot search for Python then.
        Python::find();
        let (name, hook) = HOOKS[index];
        // A module that is bound to a second copy of torch must not be led to the first.
        if definition(name, module) == Some(ORIGINALS[index].load(Relaxed)) {
            // SAFETY: a starting module is relocated, and the hook calls what it would have.
            unsafe { imports::redirect(module, &[name], hook as usize) }?;
        }
    }
    Ok(!imported.is_empty())
}

/// Their places in `HOOKS`.
fn hooks_imported_by(module: &Module) -> Vec<usize> {
    let imports = module.dynamic.relocations(arch::IMPORT_RELOCATIONS);
    imports.filter_map(|(name, _)| HOOKS.iter().position(|hook| hook.0 == name)).collect()
}

/// Where `module`'s calls to `name` would go. With lazy binding, its import table cannot say.
fn definition(name: &CStr, module: usize) -> Option<usize> {
    scope::bind(name, CLEAR, module).map(|binding| binding.address)
}
