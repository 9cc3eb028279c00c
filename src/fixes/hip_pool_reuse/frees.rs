//! Frees on another stream than the block's own, which that stream may not have reached yet.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use gpushim_abi::types::Stream;
use gpushim_host::fork::Shared;
use gpushim_runtimes::Runtime;

use crate::fixes::support::marker::Marker;
use crate::fixes::support::stream_id::StreamId;

#[derive(Clone)]
pub struct PendingFree {
    pub on: StreamId,
    /// That stream's.
    pub device: c_int,
    pub marker: Marker,
}

/// By the block's address.
static FREES: Shared<BTreeMap<usize, PendingFree>> = Shared::new(BTreeMap::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub fn any() -> bool {
    COUNT.load(Acquire) != 0
}

fn change<T>(work: impl FnOnce(&mut BTreeMap<usize, PendingFree>) -> T) -> T {
    FREES.with(|frees| {
        let result = work(frees);
        COUNT.store(frees.len(), Release);
        result
    })
}

#[cold]
pub fn note(runtime: &'static Runtime, block: usize, (stream, on): (Stream, StreamId)) {
    /// HIP may never hand a block out again, so the table is swept each time that it has doubled.
    static SWEEP_AT: AtomicUsize = AtomicUsize::new(0);
    if COUNT.load(Relaxed) >= SWEEP_AT.load(Relaxed) {
        sweep();
        SWEEP_AT.store(2 * COUNT.load(Relaxed) + 16, Relaxed);
    }
    let Some(Ok(device)) = runtime.memory().map(|memory| memory.device_of(stream)) else { return };
    let Some(marker) = Marker::place(runtime, stream) else { return };
    let earlier = change(|frees| frees.insert(block, PendingFree { on, device, marker }));
    earlier.inspect(|free| free.marker.discard());
}

fn sweep() {
    for (block, free) in FREES.with(|frees| frees.clone()) {
        if free.marker.has_passed() {
            // The block may have been handed out and freed again meanwhile.
            change(|frees| {
                if frees.get(&block).is_some_and(|now| now.marker == free.marker) {
                    frees.remove(&block);
                }
            });
        }
    }
}

/// For a block that HIP has just handed to `stream`: its free, if another stream has yet to reach it.
pub fn take_if_pending(block: usize, stream: StreamId) -> Option<PendingFree> {
    let free = change(|frees| frees.remove(&block))?;
    if free.on == stream {
        free.marker.discard();
        return None;
    }
    (!free.marker.has_passed()).then_some(free)
}

/// Calls `visit` with each, which it may change.
pub fn each(visit: impl FnMut(&mut PendingFree)) {
    FREES.with(|frees| frees.values_mut().for_each(visit));
}
