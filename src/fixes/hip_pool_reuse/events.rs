//! When a stream waits for an event, HIP lets it have every block that the event's stream has freed,
//! also after the event. One attribute of a pool turns that off.
//!
//! PyTorch turns the attribute on as it starts, so we keep the program's value apart from HIP's.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use gpushim_abi::arguments::{CreatePool, PoolAttribute};
use gpushim_abi::constants::{SUCCESS, hipMemPoolReuseFollowEventDependencies as FOLLOW_EVENTS};
use gpushim_abi::types::Opaque;
use gpushim_abi::{Function, Role, signatures as api};
use gpushim_host::fork::Shared;
use gpushim_runtimes::{Call, Handler, Next, Runtime, ask};

/// What the program would read, for each pool that we have changed.
static OWN_VALUES: Shared<BTreeMap<usize, c_int>> = Shared::new(BTreeMap::new());
/// The address of the runtime whose default pools have been seen to.
static PREPARED: AtomicUsize = AtomicUsize::new(0);

const ON: c_int = 1;

pub fn handler(function: Function) -> Option<Handler> {
    match function.role() {
        Role::CreatePool => Some(create),
        Role::ReadPool => Some(read),
        Role::TunePool => Some(tune),
        _ => None,
    }
}

/// Sees to the default pools, before the first allocation.
#[inline(always)]
pub fn stop_following_once(runtime: &'static Runtime, may_act: impl FnOnce() -> bool) {
    if PREPARED.load(Acquire) != ptr::from_ref(runtime).addr() {
        if may_act() {
            stop_following_in_default_pools(runtime);
        }
        PREPARED.store(ptr::from_ref(runtime).addr(), Release);
    }
}

/// After a reset of a device.
pub fn pools_are_new() {
    PREPARED.store(0, Release);
}

#[cold]
fn stop_following_in_default_pools(runtime: &'static Runtime) -> Option<()> {
    let (memory, count) = (runtime.memory()?, runtime.function(api::hipGetDeviceCount)?);
    // SAFETY: it only stores a number.
    for device in 0..ask(|answer| unsafe { count(answer) }).ok()? {
        let (_, pool) = memory.pools_of(device)?;
        OWN_VALUES.with(|values| _ = values.entry(pool).or_insert(ON));
        stop_following(runtime, pool);
    }
    Some(())
}

fn stop_following(runtime: &'static Runtime, pool: usize) -> Option<()> {
    let (set, mut off) = (runtime.function(api::hipMemPoolSetAttribute)?, 0 as c_int);
    // SAFETY: HIP has just given out that pool, and the attribute is an `int`.
    let set = || unsafe { set(pool as Opaque, FOLLOW_EVENTS, (&raw mut off).cast()) };
    runtime.memory()?.with_relaxed_capture(set).ok().map(drop)
}

extern "C-unwind" fn create(call: &Call, next: Next) -> usize {
    let result = next.call(call);
    if Call::status(result) == SUCCESS {
        // SAFETY: HIP has just stored the handle there.
        let pool = unsafe { *call.arguments::<CreatePool>().pool };
        OWN_VALUES.with(|values| values.insert(pool, ON));
        stop_following(call.route().runtime, pool);
    }
    result
}

extern "C-unwind" fn read(call: &Call, next: Next) -> usize {
    let (PoolAttribute { pool, attribute, value }, result) = (call.arguments(), next.call(call));
    if (attribute, Call::status(result)) == (FOLLOW_EVENTS, SUCCESS)
        && let Some(own) = OWN_VALUES.with(|values| values.get(&pool).copied())
    {
        // SAFETY: HIP has just stored an `int` there.
        unsafe { value.cast::<c_int>().write_unaligned(own) };
    }
    result
}

extern "C-unwind" fn tune(call: &Call, next: Next) -> usize {
    let asked @ PoolAttribute { pool, attribute, value } = call.arguments();
    if attribute != FOLLOW_EVENTS || value.is_null() {
        return next.call(call);
    }
    let mut off: c_int = 0;
    // SAFETY: that is an `int` too, and outlives the call.
    let result =
        next.call(&unsafe { call.with(PoolAttribute { value: (&raw mut off).cast(), ..asked }) });
    if Call::status(result) == SUCCESS {
        // SAFETY: the program meant HIP to read an `int` there. HIP keeps only its lowest bit.
        let own = unsafe { value.cast::<c_int>().read_unaligned() } & 1;
        OWN_VALUES.with(|values| values.insert(pool, own));
    }
    result
}
