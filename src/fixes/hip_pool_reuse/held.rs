//! The blocks that we have set aside. To HIP they are live.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use gpushim_abi::constants::SUCCESS;
use gpushim_abi::signatures as api;
use gpushim_abi::types::{Opaque, Stream};
use gpushim_host::fork::Shared;
use gpushim_plan::rules::hip_pool_retry::has_two_heaps;

use super::frees::PendingFree;
use crate::fixes::hip_pool_retry::{self, MAX_WAIT, POLL_INTERVAL, Pool, is_reusable_for};
use crate::fixes::support::captures;
use crate::fixes::support::stream_id::StreamId;

#[derive(Clone)]
pub struct Held {
    pub block: usize,
    /// What was asked for. The block may be larger.
    pub size: usize,
    pub pool: usize,
    pub device: c_int,
    /// The stream that HIP gave it to, and will take it to be safe for after its next free.
    pub taken_on: StreamId,
    pub free: PendingFree,
}

impl Held {
    fn serves(&self, pool: &Pool, stream: StreamId, size: usize) -> bool {
        (self.pool, self.taken_on) == (pool.handle, stream) && is_reusable_for(self.size, size)
    }
}

/// The oldest first.
static HELD: Shared<VecDeque<Held>> = Shared::new(VecDeque::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// To be held while a block is in neither table, or another call's stream is used, so that the end
/// of a stream can miss neither.
pub fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline(always)]
pub fn any() -> bool {
    COUNT.load(Acquire) != 0
}

fn change<T>(work: impl FnOnce(&mut VecDeque<Held>) -> T) -> T {
    HELD.with(|held| {
        let result = work(held);
        COUNT.store(held.len(), Release);
        result
    })
}

pub fn add(block: Held) {
    change(|held| held.push_back(block));
}

/// Takes the oldest block on `device` that is safe by now. Where a stream has not reached one free,
/// its later ones are not asked about. The caller has the [`turn`].
fn take_passed(device: c_int) -> Option<Held> {
    let mut behind = Vec::new();
    loop {
        let is_next = |held: &Held| held.device == device && !behind.contains(&held.free.on);
        let (at, free) = HELD.with(|held| {
            let at = held.iter().position(is_next)?;
            Some((at, held[at].free.clone()))
        })?;
        if free.marker.has_passed() {
            return change(|held| held.remove(at));
        }
        behind.push(free.on);
    }
}

/// A block that is safe by now, and serves the request. Older ones that do not go back to HIP.
pub fn take_or_release(
    pool: &Pool,
    (stream, id): (Stream, StreamId),
    size: usize,
) -> Option<usize> {
    let _turn = turn();
    loop {
        let held = take_passed(pool.device)?;
        if held.serves(pool, id, size) {
            return Some(held.block);
        }
        give_back(pool, held, stream)?;
    }
}

/// A block that serves the request, for which `stream` has been made to wait.
pub fn take_behind_its_free(
    pool: &Pool,
    (stream, id): (Stream, StreamId),
    size: usize,
) -> Option<usize> {
    let _turn = turn();
    let held = change(|held| {
        let at = held.iter().position(|held| held.serves(pool, id, size))?;
        held.remove(at)
    })?;
    if !held.free.marker.hold_up(pool.runtime, stream) {
        pool.memory.forget_error();
        change(|all| all.push_front(held));
        return None;
    }
    held.free.marker.discard();
    Some(held.block)
}

/// Gives back the blocks of `pool`'s device that are safe by now. Returns whether there were any.
pub fn release(pool: &Pool, stream: Stream) -> bool {
    let (_turn, mut has_released) = (turn(), false);
    while take_passed(pool.device).and_then(|held| give_back(pool, held, stream)).is_some() {
        has_released = true;
    }
    has_released
}

/// Nothing uses the block any more, so any stream will do. But HIP 6.1 and earlier can deadlock on a
/// free on the null stream, which the program may never make, so that is the last choice.
fn give_back(pool: &Pool, held: Held, at_hand: Stream) -> Option<()> {
    let free = pool.runtime.function(api::hipFreeAsync)?;
    let own = Some(at_hand).filter(|stream| !stream.is_default());
    let stream = own.or(held.taken_on.created()).or(held.free.on.created()).unwrap_or(at_hand);
    let status = captures::unless_any_is_open(|| {
        hip_pool_retry::note_free(held.block, stream);
        // SAFETY: HIP gave us the block, which the program has not seen since. The stream is alive.
        unsafe { free(held.block as Opaque, stream) }
    });
    match status {
        Some(SUCCESS) => return Some(()),
        Some(_) => pool.memory.forget_error(),
        None => {}
    }
    change(|all| all.push_front(held));
    None
}

/// Gives blocks back as they become safe, until `pool`'s device has `size` bytes free.
pub fn make_room(pool: &Pool, stream: Stream, size: usize) -> Option<()> {
    let mut pools = Pool::all_of(pool.runtime, pool.memory, pool.device);
    pools.extend(pools.iter().all(|other| other.handle != pool.handle).then_some(*pool));
    let held: usize = HELD.with(|all| {
        all.iter().filter(|held| held.device == pool.device).map(|held| held.size).sum()
    });
    let idle: usize = pools.iter().map(Pool::idle).sum::<Option<_>>()?;
    // Each may be an eighth larger than was asked.
    if held + idle == 0 || held + held / 8 + idle + pool.free_on_device()? < size {
        return None;
    }
    let mut deadline = Instant::now() + MAX_WAIT;
    while Instant::now() < deadline {
        if release(pool, stream) {
            deadline = Instant::now() + MAX_WAIT;
        }
        // HIP 7.2's trim waits for the null stream, which may be waiting for this thread.
        if !has_two_heaps(pool.runtime.release) || pool.null_stream_is_idle()? {
            pools.iter().try_for_each(Pool::trim)?;
        }
        if pool.free_on_device()? >= size {
            break;
        }
        thread::sleep(POLL_INTERVAL);
    }
    Some(())
}

/// Calls `visit` with each, which it may change.
pub fn each(visit: impl FnMut(&mut Held)) {
    HELD.with(|held| held.iter_mut().for_each(visit));
}

pub fn forget_device(device: c_int) {
    let _turn = turn();
    change(|held| held.retain(|held| held.device != device));
}
