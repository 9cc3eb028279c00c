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
mod common;
mod old_heap;
mod pool;
mod vm_heap;

use std::sync::OnceLock;

use gpushim_abi::arguments::{Allocation, Free};
use gpushim_abi::constants::SUCCESS;
use gpushim_abi::types::Stream;
use gpushim_abi::{Function, Role};
use gpushim_host::{environment, fork};
use gpushim_plan::rules::hip_pool_retry::{has_two_heaps, vm_heap_is_on};
use gpushim_runtimes::{Call, Handler, Layer, Next, Runtime, Stage};

pub use self::blocks::is_reusable_for;
pub use self::common::{MAX_WAIT, POLL_INTERVAL};
pub use self::pool::Pool;
use super::cure::Cure;
use super::support::pools;

pub struct HipPoolRetry;

impl Cure for HipPoolRetry {
    fn layer(&self, runtime: &'static Runtime, function: Function) -> Option<Layer> {
        let handler: Handler = match (function.role(), has_two_heaps(runtime.release)) {
            (Role::AllocateAsync, false) => old_heap::allocate,
            (_, false) => return None,
            (Role::AllocateAsync, true) => allocate,
            (Role::FreeAsync, true) => free,
            (Role::Allocate | Role::AllocateShaped, true) if old_heap::may_be_our_choice() => {
                old_heap::allocate_plain
            }
            _ => return pools::layer(function),
        };
        Some(Layer::new(Stage::Repair, handler))
    }
}

/// A stream-ordered allocation on a release that has both heaps.
extern "C-unwind" fn allocate(call: &Call, next: Next) -> usize {
    let Some(pool) = pool_for(call) else { return next.call(call) };
    let result = match is_on_vm_heap(&pool) {
        true => vm_heap::allocate(call, next, &pool),
        false => old_heap::allocate(call, next),
    };
    if let (SUCCESS, Some(stream)) = (Call::status(result), call.stream()) {
        let Allocation { size, .. } = call.arguments();
        blocks::note_allocation(&pool, call.allocated(), size, stream);
    }
    result
}

/// A stream-ordered free on such a release.
extern "C-unwind" fn free(call: &Call, next: Next) -> usize {
    let Free { ptr } = call.arguments();
    // Beforehand, as another thread may be given the block as soon as HIP has it.
    let freed_on = blocks::set_freed_on(ptr, call.stream());
    let result = next.call(call);
    if Call::status(result) != SUCCESS {
        blocks::set_freed_on(ptr, freed_on);
    }
    result
}

/// For a stream-ordered free that passes no layer, as another fix's own does not.
pub fn note_free(block: usize, stream: Stream) {
    blocks::set_freed_on(block, Some(stream));
}

/// The pool that `call` would take memory from, if this fix is to look after it.
fn pool_for(call: &Call) -> Option<Pool> {
    let Allocation { ptr, size } = call.arguments();
    let memory = (!ptr.is_null() && size != 0).then(|| call.route().runtime.memory())??;
    // A captured allocation is a node of the graph, whose memory comes from elsewhere.
    (memory.is_capturing(call.stream()?) == Ok(false)).then(|| Pool::of(call, memory))?
}

/// HIP has started by now, and chose its heap then.
fn is_on_vm_heap(pool: &Pool) -> bool {
    static LEFT_ON_BY_USER: OnceLock<bool> = OnceLock::new();
    let read = || vm_heap_is_on(&environment::variable);
    *LEFT_ON_BY_USER.get().unwrap_or_else(|| fork::postponed(|| LEFT_ON_BY_USER.get_or_init(read)))
        && !old_heap::is_our_choice()
        && !pools::is_exportable(pool.handle)
}
