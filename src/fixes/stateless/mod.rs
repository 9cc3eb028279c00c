//! `GPUSHIM_ALLOCATOR=stateless`: each stream-ordered allocation is one plain allocation, and each
//! free one plain free. There is no cache, no event and no table of blocks.
//!
//! The vendors let either free take either kind of block, so whatever we cannot serve exactly goes
//! to the vendor: graph capture, special pools, and arguments that are its business to refuse.

use gpushim_abi::constants::SUCCESS;
use gpushim_abi::types::Stream;
use gpushim_abi::{Api, Function, Role};
use gpushim_plan::settings::{Allocator, Mode};

use super::support::{pools, vendor_pool};
use gpushim_host::log::{info, warn};
use gpushim_host::{environment, settings};
use gpushim_runtimes::{Call, Handler, Hook, Memory, Runtime};

/// The second is the name in PyTorch's ROCm builds.
const NO_TORCH_CACHE: [&str; 2] =
    ["PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_NO_HIP_MEMORY_CACHING"];

fn is_on() -> bool {
    settings().wants_stateless() && settings().mode == Mode::On
}

pub fn at_start() {
    let chosen = |name: &&str| environment::variable(name).is_some_and(|value| !value.is_empty());
    if is_on() && settings().allocator == Allocator::Uncached && !NO_TORCH_CACHE.iter().any(chosen)
    {
        NO_TORCH_CACHE.iter().for_each(|name| environment::set(name, "1"));
    }
}

pub fn announce(runtime: &Runtime) {
    let api = match runtime.api() {
        Api::Miopen => return,
        api => api.name(),
    };
    if is_on() {
        info!("stream-ordered allocations through {api} become plain ones");
    } else if settings().wants_stateless() {
        warn!(
            "stream-ordered allocations through {api} would become plain ones; this is a dry run"
        );
    }
}

pub fn hook(function: Function) -> Option<Hook> {
    let names_pool = || function.word_of("pool").is_some();
    let handler: Handler = match (function.role(), function.is_per_thread()) {
        _ if !is_on() => return None,
        (Role::AllocateAsync, _) if names_pool() => allocate_from_pool,
        (Role::AllocateAsync, false) => allocate::<false>,
        (Role::AllocateAsync, true) => allocate::<true>,
        (Role::FreeAsync, false) => free::<false>,
        (Role::FreeAsync, true) => free::<true>,
        (Role::CreatePool, _) => pools::create,
        (Role::SharePool, _) => pools::share,
        (Role::DestroyPool, _) => pools::destroy,
        _ => return None,
    };
    Some(Hook::always(handler))
}

/// `Call::stream`, for the hot path.
fn stream<const PER_THREAD: bool>(word: usize) -> Stream {
    if PER_THREAD && Stream(word) == Stream::NULL { Stream::PER_THREAD } else { Stream(word) }
}

extern "C-unwind" fn allocate<const PER_THREAD: bool>(call: &Call) -> usize {
    serve_allocation(call, stream::<PER_THREAD>(call.word(2)), None)
}

extern "C-unwind" fn allocate_from_pool(call: &Call) -> usize {
    serve_allocation(call, call.stream().unwrap_or(Stream::NULL), call.argument("pool"))
}

#[inline(always)]
fn serve_allocation(call: &Call, stream: Stream, pool: Option<usize>) -> usize {
    let Some(memory) = memory_for(call) else { return to_vendor(call, vendor_pool::allocate) };
    let attempt = match memory.is_capturing(stream) {
        // SAFETY: the program meant that pointer for the vendor's allocator.
        Ok(false) if call.word(1) != 0 && pools::is_plain(memory, stream, pool) => unsafe {
            memory.allocate_for(stream, call.word(0) as *mut usize, call.word(1))
        },
        Ok(_) => return to_vendor(call, vendor_pool::allocate),
        Err(status) => Err(status),
    };
    match attempt {
        Ok(SUCCESS) => SUCCESS as usize,
        Ok(failure) => vendor_pool::fail(call, memory, failure),
        Err(_) => hand_over(call, memory, vendor_pool::allocate),
    }
}

extern "C-unwind" fn free<const PER_THREAD: bool>(call: &Call) -> usize {
    let Some(memory) = memory_for(call) else { return to_vendor(call, vendor_pool::free) };
    let (block, stream) = (call.word(0), stream::<PER_THREAD>(call.word(1)));
    match memory.is_capturing(stream) {
        // SAFETY: the program has given the block up.
        Ok(false) if unsafe { memory.free_after(Some(stream), block) }.is_ok() => SUCCESS as usize,
        Ok(true) => to_vendor(call, vendor_pool::free),
        // HIP 6.0, for one, refuses to wait for any stream while another thread captures.
        _ => hand_over(call, memory, vendor_pool::free),
    }
}

/// `None` also if the first argument is null, which each vendor answers in its own way.
#[inline(always)]
fn memory_for(call: &Call) -> Option<&'static Memory> {
    if call.word(0) == 0 { None } else { call.route().runtime.memory() }
}

#[cold]
fn to_vendor(call: &Call, vendor: Handler) -> usize {
    vendor(call)
}

/// A step of ours has failed. The vendor will either do the job or give its own error.
#[cold]
fn hand_over(call: &Call, memory: &Memory, vendor: Handler) -> usize {
    memory.forget_error();
    vendor(call)
}
