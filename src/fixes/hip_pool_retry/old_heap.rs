//! On the old heap a failure is harmless, so we act only after one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use gpushim_abi::arguments::Allocation;
use gpushim_abi::constants::{OUT_OF_MEMORY, SUCCESS};
use gpushim_plan::rules::hip_pool_corruption::OLD_HEAP;
use gpushim_plan::{Fix, FixState};

use super::blocks;
use super::common::{MAX_WAIT, POLL_INTERVAL, announce, mebibytes, state};
use super::pool::Pool;
use crate::fixes::shown_variables;
use crate::fixes::support::out_of_memory;
use gpushim_host::log::{Level, warn};
use gpushim_runtimes::{Call, Memory, Next};

/// Whether `hip-pool-corruption` may come to put HIP on this heap.
pub fn may_be_our_choice() -> bool {
    shown_variables::may_apply(Fix::HipPoolCorruption)
}

/// Whether it has.
pub fn is_our_choice() -> bool {
    shown_variables::was_shown(Fix::HipPoolCorruption, &OLD_HEAP)
}

pub extern "C-unwind" fn allocate(call: &Call, next: Next) -> usize {
    let result = next.call(call);
    let has_failed = match Call::status(result) {
        // HIP 6.0's `hipMallocFromPoolAsync` reports no error, and gives no block.
        SUCCESS => call.allocated() == 0 && call.arguments::<Allocation>().size != 0,
        status => status == OUT_OF_MEMORY,
    };
    if has_failed { rescue(call).unwrap_or(result) } else { result }
}

/// The result of a call that has just run out of memory, if this fix had a look at it.
#[cold]
fn rescue(call: &Call) -> Option<usize> {
    let runtime = call.route().runtime;
    let memory = runtime.memory()?;
    // Under capture even a refused request adds a node to the graph, so we make none.
    let capturing = memory.is_capturing(call.stream()?);
    if capturing == Ok(true) {
        return None;
    }
    let Some(own) = capturing.ok().and_then(|_| Pool::of(call, memory)) else {
        return Some(out_of_memory::refuse(call));
    };
    let mut pools = Pool::all_of(runtime, memory, own.device);
    pools.retain(|pool| pool.handle != own.handle);
    pools.push(own);
    let Allocation { size, .. } = call.arguments();
    Some(retry(call, memory, &pools, size).unwrap_or_else(|| out_of_memory::refuse(call)))
}

/// The old heap keeps memory that the other would have given back, so where we chose it, a plain
/// allocation needs the same rescue.
pub extern "C-unwind" fn allocate_plain(call: &Call, next: Next) -> usize {
    let result = next.call(call);
    let ours = Call::status(result) == OUT_OF_MEMORY && is_our_choice();
    ours.then(|| rescue_plain(call)).flatten().unwrap_or(result)
}

#[cold]
fn rescue_plain(call: &Call) -> Option<usize> {
    let runtime = call.route().runtime;
    let size = call.requested()?;
    let memory = runtime.memory()?;
    let pools = Pool::all_of(runtime, memory, memory.places.current_device().ok()?);
    // HIP 7 keeps its last error through our calls that succeed. One that fails would replace it.
    retry(call, memory, &pools, size).or_else(|| Some(call.forward()))
}

/// The result of a second try, if that succeeded. `pools` are on one device.
fn retry(call: &Call, memory: &Memory, pools: &[Pool], size: usize) -> Option<usize> {
    let runtime = call.route().runtime;
    let asked = mebibytes(size);
    let cause = format_args!("HIP refused {asked} MiB while its pool held idle memory");
    let held = idle(pools)?;
    if held > 0 && held.saturating_add(pools.first()?.free_on_device()?) >= size {
        if state(runtime) != FixState::Applied {
            announce(runtime, Level::Warn, cause);
            return None;
        }
        make_room(pools, size)?;
        memory.forget_error();
        let result = call.forward();
        if Call::status(result) == SUCCESS && call.allocated() != 0 {
            announce(runtime, Level::Warn, cause);
            return Some(result);
        }
    }
    if is_our_choice() {
        explain_waste(pools, size);
    }
    None
}

fn idle(pools: &[Pool]) -> Option<usize> {
    pools.iter().map(Pool::idle).sum()
}

fn make_room(pools: &[Pool], size: usize) -> Option<()> {
    /// One of HIP's threads may still refer to a block that the pool has let go, and free it later.
    const LAST_RELEASES: Duration = Duration::from_millis(100);

    let mut deadline = Instant::now() + MAX_WAIT;
    loop {
        pools.iter().try_for_each(Pool::trim)?;
        if idle(pools)? == 0 {
            deadline = deadline.min(Instant::now() + LAST_RELEASES);
        }
        if pools[0].free_on_device()? >= size || Instant::now() >= deadline {
            return Some(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// The old heap serves a request with the whole of a somewhat larger block. Warns if an allocation
/// failed only because of that waste, since we chose this heap.
fn explain_waste(pools: &[Pool], size: usize) -> Option<()> {
    static SAID: AtomicBool = AtomicBool::new(false);
    if SAID.load(Relaxed) {
        return None;
    }
    let live = pools.iter().flat_map(|pool| blocks::still_held(pool, false));
    let waste: usize = live.map(|(block, true_size)| true_size - block.size).sum();
    let available = pools.first()?.free_on_device()? + idle(pools)?;
    if available < size && size <= available + waste && !SAID.swap(true, Relaxed) {
        let (name, size, waste) =
            (Fix::HipPoolCorruption.name(), mebibytes(size), mebibytes(waste));
        warn!(
            "{name}: {size} MiB do not fit, because the heap that this fix chose has wasted \
             {waste} MiB. HIP's usual heap wastes less, and is reported to corrupt memory on this \
             GPU (to turn off: GPUSHIM_FIXES=-{name}). GPUSHIM_ALLOCATOR=stateless avoids both"
        );
    }
    Some(())
}
