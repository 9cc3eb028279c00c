//! A stream-ordered call that goes to the vendor's pool, and the fixes for what comes back.

use gpushim_abi::constants::{NOT_SUPPORTED, OUT_OF_MEMORY, SUCCESS};
use gpushim_abi::types::Status;
use gpushim_plan::faults;

use crate::fixes::{hip_pool_retry, pool_unsupported};
use gpushim_runtimes::{Call, Memory};

#[inline(never)]
pub extern "C-unwind" fn allocate(call: &Call) -> usize {
    if let Some(result) = pool_unsupported::serve_if_known(call) {
        return result;
    }
    let has_two_heaps = faults::has_two_heaps(call.route().runtime.release);
    let result = if has_two_heaps { hip_pool_retry::allocate(call) } else { call.forward() };
    match Call::status(result) {
        NOT_SUPPORTED => pool_unsupported::rescue(call).unwrap_or(result),
        _ if has_two_heaps => result,
        OUT_OF_MEMORY => hip_pool_retry::rescue(call).unwrap_or(result),
        // HIP 6.0's `hipMallocFromPoolAsync` reports no error, and gives no block.
        SUCCESS if call.allocated() == 0 && call.word(1) != 0 => {
            hip_pool_retry::rescue(call).unwrap_or(result)
        }
        _ => result,
    }
}

#[inline(never)]
pub extern "C-unwind" fn free(call: &Call) -> usize {
    pool_unsupported::serve_if_known(call).unwrap_or_else(|| {
        let has_two_heaps = faults::has_two_heaps(call.route().runtime.release);
        let result = if has_two_heaps { hip_pool_retry::free(call) } else { call.forward() };
        let refused = Call::status(result) == NOT_SUPPORTED;
        refused.then(|| pool_unsupported::rescue(call)).flatten().unwrap_or(result)
    })
}

/// Ends an allocation with `status`, and leaves that as the vendor's last error too.
#[cold]
pub fn fail(call: &Call, memory: &Memory, status: Status) -> usize {
    if status == OUT_OF_MEMORY && memory.last_error() == Some(SUCCESS) {
        refuse(call);
    }
    status as usize
}

/// Has the vendor refuse the allocation for want of memory, at no cost.
///
/// Before HIP 7 each success wipes the last error, and our own calls have succeeded since.
pub fn refuse(call: &Call) -> usize {
    const IMPOSSIBLE: usize = 1 << 62;
    // SAFETY: any size is valid.
    unsafe { call.forward_with(1, IMPOSSIBLE) }
}
