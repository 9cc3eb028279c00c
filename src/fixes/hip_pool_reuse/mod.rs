//! HIP's pool hands out a block that another stream is still using, in two ways.
//!
//! - It takes a freed block to be safe for the stream that allocated it, whichever stream freed it.
//!   Every free still goes to HIP at once. We mark those on another stream, and if HIP hands such a
//!   block out before its marker has passed, we set it aside and ask for another.
//! - It takes a wait for an event to cover frees that came after the event: see [`events`].

mod borrowing;
mod events;
mod frees;
mod held;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use gpushim_abi::arguments::{Allocation, Arguments, DestroyStream, EventWait, Free};
use gpushim_abi::constants::{OUT_OF_MEMORY, SUCCESS};
use gpushim_abi::types::Stream;
use gpushim_abi::{Function, Role};
use gpushim_host::log::Level;
use gpushim_host::{contain, settings};
use gpushim_plan::{Fix, FixState};
use gpushim_runtimes::{AddressMap, Call, Handler, Layer, Memory, Next, Runtime, Stage};

use self::frees::PendingFree;
use self::held::Held;
use super::cure::Cure;
use super::hip_pool_retry::Pool;
use super::support::marker::Marker;
use super::support::stream_id::StreamId;
use super::support::{captures, lenders, out_of_memory};
use crate::watch::outcomes;

const FIX: Fix = Fix::HipPoolReuse;

/// The stream that allocated each live block.
static ALLOCATED_ON: AddressMap<2> = AddressMap::new();

/// Whether a block has ever been set aside. Until then, waits and plain allocations pay nothing.
static HAS_ACTED: AtomicBool = AtomicBool::new(false);
const WOKEN: [Role; 4] = [Role::Allocate, Role::AllocateShaped, Role::Synchronize, Role::TrimPool];

pub struct HipPoolReuse;

impl Cure for HipPoolReuse {
    fn layer(&self, runtime: &'static Runtime, function: Function) -> Option<Layer> {
        let handler: Handler = match function.role() {
            Role::AllocateAsync => allocate,
            Role::FreeAsync => free,
            Role::Allocate | Role::AllocateShaped => allocate_plain,
            Role::Synchronize if !EventWait::taken_by(function) => wait,
            Role::TrimPool => trim,
            _ if DestroyStream::taken_by(function) => destroy_stream,
            _ if function == Function::hipDeviceReset => reset,
            _ if lenders::are_needed(runtime) => events::handler(function)?,
            _ => return None,
        };
        let is_dormant = WOKEN.contains(&function.role()) && !HAS_ACTED.load(SeqCst);
        Some(Layer { is_dormant, ..Layer::new(Stage::Fallback, handler) })
    }

    fn counts_captures(&self) -> bool {
        true
    }
}

fn state(runtime: &Runtime) -> FixState {
    settings().decide(FIX, runtime.release, true)
}

/// The stream of `call`, unless it is being captured or HIP will refuse it.
#[inline(always)]
fn stream_of(call: &Call) -> Option<(&'static Memory, Stream, StreamId)> {
    let (memory, stream) = (call.route().runtime.memory()?, call.stream()?);
    Some((memory, stream, captures::unless_captured(memory, stream)?))
}

extern "C-unwind" fn allocate(call: &Call, next: Next) -> usize {
    let Some((memory, stream, mut id)) = stream_of(call) else { return next.call(call) };
    let runtime = call.route().runtime;
    events::stop_following_once(runtime, || lenders::are_needed(runtime));
    let mut result = match held::any() {
        false => match next.call(call) {
            result if frees::any() => settle(call, next, memory, (stream, id), result),
            result => result,
        },
        true => allocate_beside_held(call, next, memory, (stream, id)),
    };
    if Call::status(result) == OUT_OF_MEMORY && lenders::are_needed(runtime) {
        let lender;
        (result, lender) = borrowing::borrow(call, next, memory, stream);
        id = lender.unwrap_or(id);
    }
    if let Some(block) = block_of(call, result) {
        ALLOCATED_ON.insert(block, id.0.into());
    }
    result
}

/// HIP 6.0's `hipMallocFromPoolAsync` runs out of memory with no error, and gives no block.
#[inline(always)]
fn block_of(call: &Call, result: usize) -> Option<usize> {
    (Call::status(result) == SUCCESS).then(|| call.allocated()).filter(|&block| block != 0)
}

#[cold]
fn allocate_beside_held(
    call: &Call,
    next: Next,
    memory: &'static Memory,
    on: (Stream, StreamId),
) -> usize {
    let (Allocation { ptr, size }, (stream, id)) = (call.arguments(), on);
    if !ptr.is_null()
        && let Some(pool) = Pool::of(call, memory)
        && let Some(block) = held::take_or_release(&pool, (stream, id), size)
    {
        return hand_out(call, block);
    }
    let result = next.call(call);
    settle(call, next, memory, on, result)
}

fn hand_out(call: &Call, block: usize) -> usize {
    // SAFETY: the program gave that pointer for the block's address, and it is not null.
    unsafe { call.arguments::<Allocation>().ptr.write(block) };
    SUCCESS as usize
}

/// Makes the call again until its `result` is a block that no other stream uses, or a true failure.
#[cold]
fn settle(
    call: &Call,
    next: Next,
    memory: &'static Memory,
    (stream, id): (Stream, StreamId),
    mut result: usize,
) -> usize {
    let (runtime, Allocation { ptr, size }) = (call.route().runtime, call.arguments());
    let mut may_make_room = true;
    loop {
        if let Some(block) = block_of(call, result) {
            let _turn = held::turn();
            let Some(free) = frees::take_if_pending(block, id) else { return result };
            let pool = announce(runtime).then(|| Pool::of(call, memory)).flatten();
            let Some(pool) = pool else {
                free.marker.discard();
                return result;
            };
            held::add(Held {
                block,
                size,
                pool: pool.handle,
                device: pool.device,
                taken_on: id,
                free,
            });
        } else {
            let is_short = matches!(Call::status(result), SUCCESS | OUT_OF_MEMORY);
            if !is_short || ptr.is_null() || size == 0 || !held::any() || !may_make_room {
                return result;
            }
            let Some(pool) = Pool::of(call, memory) else { return out_of_memory::refuse(call) };
            memory.forget_error();
            if let Some(block) = held::take_behind_its_free(&pool, (stream, id), size) {
                return hand_out(call, block);
            }
            held::make_room(&pool, stream, size);
            may_make_room = false;
        }
        // SAFETY: HIP has had that pointer, and it is not null. A failure must leave no block there.
        unsafe { ptr.write(0) };
        result = next.call(call);
    }
}

/// Returns whether to act, rather than only say so.
fn announce(runtime: &Runtime) -> bool {
    // We cannot tell whether that stream's remaining work touches the block, so it is a precaution.
    let cause = "HIP handed out a block before the stream that freed it had reached the free";
    contain(|| outcomes::acted(FIX, state(runtime), Level::Info, cause));
    let acts = state(runtime) == FixState::Applied;
    if acts && !HAS_ACTED.swap(true, SeqCst) {
        WOKEN.into_iter().for_each(|role| runtime.wake(role));
    }
    acts
}

extern "C-unwind" fn free(call: &Call, next: Next) -> usize {
    let Free { ptr } = call.arguments();
    let Some((_, stream, id)) = stream_of(call) else { return next.call(call) };
    // Beforehand, as another thread may be given the block as soon as HIP has it.
    let Some(allocated_on) = ALLOCATED_ON.remove(ptr) else { return next.call(call) };
    lenders::note_free(stream);
    if StreamId(allocated_on.into()) != id {
        frees::note(call.route().runtime, ptr, (stream, id));
    }
    let result = next.call(call);
    if Call::status(result) != SUCCESS {
        ALLOCATED_ON.insert(ptr, allocated_on);
    }
    result
}

/// The pool of the device that `stream` is on.
fn pool_at(call: &Call, stream: Stream) -> Option<Pool> {
    let runtime = call.route().runtime;
    let memory = runtime.memory()?;
    Pool::all_of(runtime, memory, memory.device_of(stream).ok()?).into_iter().next()
}

/// What we have set aside, or the blocks that took its place, must not make this one fail.
extern "C-unwind" fn allocate_plain(call: &Call, next: Next) -> usize {
    let result = next.call(call);
    if Call::status(result) != OUT_OF_MEMORY || !HAS_ACTED.load(SeqCst) || captures::any_is_open() {
        return result;
    }
    if let Some((pool, size)) = pool_at(call, Stream::NULL).zip(call.requested()) {
        pool.memory.forget_error();
        held::make_room(&pool, Stream::NULL, size);
    }
    // Also if there is no more room, as our questions have wiped the last error.
    next.call(call)
}

extern "C-unwind" fn wait(call: &Call, next: Next) -> usize {
    let result = next.call(call);
    let stream = call.stream().unwrap_or(Stream::NULL);
    let has_released = Call::status(result) == SUCCESS
        && held::any()
        && pool_at(call, stream).is_some_and(|pool| held::release(&pool, stream));
    // A wait is when HIP's pool gives memory back, and those blocks would have gone in this one.
    if has_released { next.call(call) } else { result }
}

extern "C-unwind" fn trim(call: &Call, next: Next) -> usize {
    if held::any()
        && let Some(pool) = pool_at(call, Stream::NULL)
    {
        held::release(&pool, Stream::NULL);
    }
    next.call(call)
}

/// HIP waits for a stream as it destroys it.
extern "C-unwind" fn destroy_stream(call: &Call, next: Next) -> usize {
    let DestroyStream { stream } = call.arguments();
    if stream.is_default() {
        return next.call(call);
    }
    let id = StreamId::of_created(stream);
    end_streams(call, next, |other| other == stream, |other, _| other == id)
}

/// Makes a call that waits for the streams that it `ends`, and destroys them. `may_end` tells the
/// same by a handle alone.
fn end_streams(
    call: &Call,
    next: Next,
    may_end: impl Fn(Stream) -> bool,
    ends: impl Fn(StreamId, c_int) -> bool,
) -> usize {
    let mut markers = Vec::new();
    let mut end = |free: &mut PendingFree| {
        if ends(free.on, free.device) {
            free.on = StreamId::ENDED;
            markers.push(free.marker.clone());
        }
    };
    let turn = held::turn();
    lenders::forget(may_end);
    frees::each(&mut end);
    held::each(|held| {
        end(&mut held.free);
        if ends(held.taken_on, held.device) {
            held.taken_on = StreamId::ENDED;
        }
    });
    drop(turn);
    markers.iter().for_each(Marker::discard);
    let result = next.call(call);
    markers.iter().for_each(Marker::set_passed);
    result
}

/// It also frees all of the device's blocks.
extern "C-unwind" fn reset(call: &Call, next: Next) -> usize {
    let memory = call.route().runtime.memory();
    let Some(Ok(device)) = memory.map(|memory| memory.places.current_device()) else {
        return next.call(call);
    };
    let result = end_streams(call, next, |_| true, |_, own| own == device);
    held::forget_device(device);
    events::pools_are_new();
    result
}
