//! From ROCm 7.2, pool memory on Radeon cards is reported to come back zeroed. The fault has been
//! traced to the pool's virtual-memory heap, which a variable turns off.
//!
//! On gfx1030 the only confirmed cure is to keep CTranslate2 off the pool, so we do that too.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpushim_plan::faults::{self, CT2_ALLOCATOR, VM_HEAP};
use gpushim_plan::{Fix, FixState};

use super::Cure;
use super::support::amd::Machine;
use super::support::{Error, hip_environment, hip_start, is_ctranslate2, join};
use crate::watch::outcomes;
use gpushim_host::loader::imports;
use gpushim_host::loader::modules::Module;
use gpushim_host::log::Level;
use gpushim_host::{environment, settings};
use gpushim_runtimes::Runtime;

const FIX: Fix = Fix::HipPoolCorruption;
const NO_VM_HEAP: &CStr = c"DEBUG_HIP_MEM_POOL_VMHEAP=0";

/// Whether some HIP has been loaded that we may have to steer CTranslate2 away from.
static SUSPECTED: AtomicBool = AtomicBool::new(false);
/// Whether it has started with such a GPU visible.
static CONFIRMED: AtomicBool = AtomicBool::new(false);
/// Whether it has started with the old heap because of us.
static HEAP_TURNED_OFF: AtomicBool = AtomicBool::new(false);

pub fn may_act() -> bool {
    SUSPECTED.load(Relaxed)
}

pub fn has_turned_heap_off() -> bool {
    HEAP_TURNED_OFF.load(Relaxed)
}

pub struct HipPoolCorruption;

impl Cure for HipPoolCorruption {
    fn prepare(&self, runtime: &'static Runtime) -> Result<(), Error> {
        let machine = Machine::seen_by(runtime.release)?;
        let exposed = machine.gpus.iter().any(|gpu| faults::pool_corrupts(gpu.processor));
        if !settings().decide(FIX, runtime.release, exposed).is_wanted() {
            return Ok(());
        }
        SUSPECTED.store(true, Relaxed);
        let wish = move || turns_heap_off(runtime, machine).then_some(NO_VM_HEAP);
        let hooked = hip_environment::add(runtime, wish)
            .and_then(|()| hip_start::listen(runtime, move || announce(runtime, machine)));
        // HIP 7 can be built to open ROCr by itself, and then we cannot see it start. Silently
        // wrong results are worse than a variable that children inherit, decided a little early.
        if hooked.is_err() {
            announce(runtime, machine);
            if has_turned_heap_off() {
                environment::set(VM_HEAP, "0");
            }
        }
        Ok(())
    }

    /// A library's dependencies start before it does, so its HIP has been prepared.
    fn concerns(&self, module: &Module) -> bool {
        SUSPECTED.load(Relaxed) && is_ctranslate2(module)
    }

    fn module_starting(&self, address: usize) -> Result<(), Error> {
        // SAFETY: the library is relocated, and the hook is a `getenv`.
        unsafe { imports::redirect(address, &[c"getenv"], getenv as *const () as usize) }?;
        Ok(())
    }
}

/// What the fix does if HIP starts now, and the names of the architectures at fault.
fn decide(runtime: &Runtime, machine: Machine) -> (FixState, String) {
    // The real processors: an override only renames a card.
    let visible = machine.devices().into_iter().map(|device| machine.gpus[device.gpu].processor);
    let names =
        join(visible.filter(|&gpu| faults::pool_corrupts(gpu)).collect::<BTreeSet<_>>(), ", ");
    (settings().decide(FIX, runtime.release, !names.is_empty()), names)
}

fn turns_heap_off(runtime: &Runtime, machine: Machine) -> bool {
    let users_own = faults::hip_switch(VM_HEAP, &environment::variable);
    decide(runtime, machine).0 == FixState::Applied && users_own.is_none()
}

fn announce(runtime: &Runtime, machine: Machine) {
    HEAP_TURNED_OFF.fetch_or(turns_heap_off(runtime, machine), Relaxed);
    let (state, names) = decide(runtime, machine);
    CONFIRMED.fetch_or(state == FixState::Applied, Relaxed);
    if state.is_wanted() && names.is_empty() {
        outcomes::acted(FIX, state, Level::Info, "asked for by GPUSHIM_FIXES");
    } else if state.is_wanted() {
        let hip = machine.hip;
        let cause = format_args!("the pool of HIP {hip} is reported to corrupt memory on {names}");
        outcomes::acted(FIX, state, Level::Warn, cause);
    }
}

/// CTranslate2's. It counts the GPUs before it chooses an allocator, so HIP has started by then.
unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the caller passes a C string.
    let (value, name) = unsafe { (libc::getenv(name), CStr::from_ptr(name)) };
    let ours = value.is_null() && name.to_bytes() == CT2_ALLOCATOR.as_bytes();
    if ours && CONFIRMED.load(Relaxed) { c"cub_caching".as_ptr() } else { value }
}
