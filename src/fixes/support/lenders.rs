//! The streams that have lately freed a block of HIP's pool. The default ones are left out: HIP
//! follows no event of the null stream, and no other thread can name a per-thread one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpushim_abi::types::Stream;
use gpushim_host::settings;
use gpushim_plan::rules::hip_pool_reuse::follows_events;
use gpushim_plan::{Fix, FixState};
use gpushim_runtimes::Runtime;

/// By a hash of their handle. One may displace another.
static SLOTS: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; _];

/// Whether `hip-pool-reuse` keeps this HIP from following events, and so borrows from them instead.
pub fn are_needed(runtime: &Runtime) -> bool {
    follows_events(runtime.release)
        && settings().decide(Fix::HipPoolReuse, runtime.release, true) == FixState::Applied
}

#[inline(always)]
fn slot_of(stream: Stream) -> &'static AtomicUsize {
    &SLOTS[stream.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.len().ilog2())]
}

#[inline(always)]
pub fn note_free(stream: Stream) {
    if !stream.is_default() {
        slot_of(stream).store(stream.0, Relaxed);
    }
}

pub fn forget(has_ended: impl Fn(Stream) -> bool) {
    for slot in SLOTS.iter().filter(|slot| has_ended(Stream(slot.load(Relaxed)))) {
        slot.store(0, Relaxed);
    }
}

pub fn all() -> impl Iterator<Item = Stream> {
    SLOTS.iter().map(|slot| Stream(slot.load(Relaxed))).filter(|&own| own != Stream::NULL)
}
