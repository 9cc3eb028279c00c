//! HIP's pool keeps freed blocks that are the wrong size for the next request, and then runs out.
//!
//! A trim gives a block back only once its stream has reached the free. Synchronizing would turn a
//! true out-of-memory into a hang if that stream waits for the host, and would ruin another
//! thread's capture. So we trim again and again, for a bounded time.
//!
//! When to do that depends on the heap beneath the pool: after a failure on the old heap, and
//! before the call on HIP 7.2's virtual-memory heap, which a failure damages.

mod blocks;
mod claims;
mod old_heap;
mod pool;
mod vm_heap;

use std::fmt::Display;
use std::sync::OnceLock;
use std::time::Duration;

use gpushim_abi::constants::{OUT_OF_MEMORY, SUCCESS};
use gpushim_abi::{Function, Role};
use gpushim_plan::{Fix, FixState, faults};

pub use self::old_heap::rescue;
use self::pool::Pool;
use super::support::{pools, vendor_pool};
use super::{Cure, hip_pool_corruption};
use crate::watch::outcomes;
use gpushim_host::log::Level;
use gpushim_host::{contain, environment, fork, settings};
use gpushim_runtimes::{Call, Hook, Runtime};

const FIX: Fix = Fix::HipPoolRetry;
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(1);

pub struct HipPoolRetry;

impl Cure for HipPoolRetry {
    fn hook(&self, runtime: &'static Runtime, function: Function) -> Option<Hook> {
        Some(Hook::always(match function.role() {
            Role::AllocateAsync => vendor_pool::allocate,
            _ if !faults::has_two_heaps(runtime.release) => return None,
            Role::FreeAsync => vendor_pool::free,
            Role::CreatePool => pools::create,
            Role::DestroyPool => pools::destroy,
            Role::Allocate | Role::AllocateShaped if hip_pool_corruption::may_act() => {
                old_heap::allocate_plain
            }
            _ => return None,
        }))
    }
}

/// A stream-ordered allocation on a release that has both heaps.
#[inline(never)]
pub fn allocate(call: &Call) -> usize {
    let Some(pool) = pool_for(call) else { return call.forward() };
    let result = if is_on_vm_heap(&pool) {
        vm_heap::allocate(call, &pool)
    } else {
        let result = call.forward();
        let failed = Call::status(result) == OUT_OF_MEMORY;
        failed.then(|| rescue(call)).flatten().unwrap_or(result)
    };
    if let (SUCCESS, Some(stream)) = (Call::status(result), call.stream()) {
        blocks::note_allocation(&pool, call.allocated(), call.word(1), stream);
    }
    result
}

/// A stream-ordered free on such a release.
#[inline(never)]
pub fn free(call: &Call) -> usize {
    // Beforehand, as another thread may be given the block as soon as HIP has it.
    let freed_on = blocks::set_freed_on(call.word(0), call.stream());
    let result = call.forward();
    if Call::status(result) != SUCCESS {
        blocks::set_freed_on(call.word(0), freed_on);
    }
    result
}

/// The pool that `call` would take memory from, if this fix is to look after it.
fn pool_for(call: &Call) -> Option<Pool> {
    let runtime = call.route().runtime;
    let is_request = call.word(0) != 0 && call.word(1) != 0;
    let memory = (is_request && state(runtime).is_wanted()).then(|| runtime.memory())??;
    // A captured allocation is a node of the graph, whose memory comes from elsewhere.
    (memory.is_capturing(call.stream()?) == Ok(false)).then(|| Pool::of(call, memory))?
}

/// HIP has started by now, and chose its heap then.
fn is_on_vm_heap(pool: &Pool) -> bool {
    static LEFT_ON_BY_USER: OnceLock<bool> = OnceLock::new();
    let read = || faults::vm_heap_is_on(&environment::variable);
    *LEFT_ON_BY_USER.get().unwrap_or_else(|| fork::postponed(|| LEFT_ON_BY_USER.get_or_init(read)))
        && !hip_pool_corruption::has_turned_heap_off()
        && !pools::is_exportable(pool.handle)
}

fn state(runtime: &Runtime) -> FixState {
    settings().decide(FIX, runtime.release, true)
}

fn announce(runtime: &Runtime, level: Level, cause: impl Display) {
    contain(|| outcomes::acted(FIX, state(runtime), level, cause));
}

fn mebibytes(bytes: usize) -> usize {
    bytes.div_ceil(1 << 20)
}
