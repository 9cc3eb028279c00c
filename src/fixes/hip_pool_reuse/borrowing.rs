//! Now that HIP follows no event, a block that one stream has freed goes to another only when that
//! stream is done with it. A program may have no room for a second one until then.
//!
//! So before such a request fails, it is made on each stream that has freed lately. HIP gives a
//! stream its own blocks at once, and the stream that asked then waits for that one.

use gpushim_abi::arguments::{Allocation, CurrentPoolAllocation, NamedPoolAllocation};
use gpushim_abi::constants::SUCCESS;
use gpushim_abi::types::Stream;
use gpushim_runtimes::{Call, Memory, Next};

use super::{frees, held};
use crate::fixes::hip_pool_retry::Pool;
use crate::fixes::support::marker::Marker;
use crate::fixes::support::stream_id::StreamId;
use crate::fixes::support::{captures, lenders, out_of_memory};

/// For a request on `stream` that has run out of memory. Returns its new result, and the stream that
/// HIP takes the block to be allocated on.
#[cold]
pub fn borrow(
    call: &Call,
    next: Next,
    memory: &'static Memory,
    stream: Stream,
) -> (usize, Option<StreamId>) {
    let Allocation { size, .. } = call.arguments();
    let pool = (!captures::any_is_open()).then(|| Pool::of(call, memory)).flatten();
    if let Some(pool) = pool.filter(|pool| pool.idle() >= Some(size)) {
        let _turn = held::turn();
        for lender in lenders::all().filter(|&other| other != stream) {
            if let Some(id) = borrow_from(call, next, &pool, lender, stream) {
                memory.forget_error();
                return (SUCCESS as usize, Some(id));
            }
        }
    }
    // Our questions have wiped the last error.
    (out_of_memory::refuse(call), None)
}

fn borrow_from(
    call: &Call,
    next: Next,
    pool: &Pool,
    lender: Stream,
    stream: Stream,
) -> Option<StreamId> {
    (pool.memory.device_of(lender) == Ok(pool.device)).then_some(())?;
    let id = StreamId::of(lender, pool.memory).ok()?;
    // SAFETY: the lender is alive, as its end would have to wait for our turn.
    let there = unsafe {
        match call.arguments_if::<NamedPoolAllocation>() {
            Some(named) => call.with(NamedPoolAllocation { stream: lender, ..named }),
            None => call.with(CurrentPoolAllocation { stream: lender, ..call.arguments() }),
        }
    };
    let block = (Call::status(next.call(&there)) == SUCCESS).then(|| call.allocated())?;
    // The block may be on loan itself, and so still be in use on a third stream.
    let third = frees::take_if_pending(block, id).map(|free| free.marker);
    let markers = [Marker::place(pool.runtime, lender), Some(third.unwrap_or_else(Marker::passed))];
    let waits = |marker: &Option<Marker>| {
        marker.as_ref().is_some_and(|own| own.hold_up(pool.runtime, stream))
    };
    let is_ordered = markers.iter().all(waits);
    markers.iter().flatten().for_each(Marker::discard);
    if !is_ordered {
        // SAFETY: HIP has just stored the block there. It stays allocated, since it may be in use.
        unsafe { call.arguments::<Allocation>().ptr.write(0) };
    }
    (is_ordered && block != 0).then_some(id)
}
