//! Some devices have no memory pools. The stateless allocator serves those, and only those.
//!
//! We go by the vendor's answer to a real call. The device attribute is no guide: it reads 0 on
//! HIP 6.0, where pools work.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpushim_abi::arguments::{Allocation, Free, NamedPoolAllocation};
use gpushim_abi::constants::{NOT_SUPPORTED, SUCCESS};
use gpushim_abi::types::Stream;
use gpushim_abi::{Function, Role};
use gpushim_plan::{Fix, FixState};

use super::cure::Cure;
use crate::watch::outcomes;
use gpushim_host::fork::Shared;
use gpushim_host::log::Level;
use gpushim_host::{contain, settings};
use gpushim_runtimes::{Call, Layer, Memory, Next, Runtime, Stage};

const FIX: Fix = Fix::PoolUnsupported;

/// The devices that have refused, by platform. Asking them again would cost the program a pending
/// last error each time.
static REFUSED: Shared<Vec<(&str, c_int)>> = Shared::new(Vec::new());
static ANY_REFUSED: AtomicBool = AtomicBool::new(false);

pub struct PoolUnsupported;

impl Cure for PoolUnsupported {
    fn layer(&self, _: &'static Runtime, function: Function) -> Option<Layer> {
        let is_stream_ordered = matches!(function.role(), Role::AllocateAsync | Role::FreeAsync);
        is_stream_ordered.then(|| Layer::new(Stage::Fallback, serve_if_refused))
    }
}

extern "C-unwind" fn serve_if_refused(call: &Call, next: Next) -> usize {
    if ANY_REFUSED.load(Relaxed)
        && let Some(result) = serve_if_known(call)
    {
        return result;
    }
    let result = next.call(call);
    if Call::status(result) == NOT_SUPPORTED { rescue(call).unwrap_or(result) } else { result }
}

/// A call that plain memory could serve.
struct Request<'a> {
    call: &'a Call,
    memory: &'static Memory,
    stream: Stream,
    device: (&'static str, c_int),
}

/// Serves `call` if its device has refused before.
#[cold]
fn serve_if_known(call: &Call) -> Option<usize> {
    let request = Request::of(call)?;
    REFUSED.with(|refused| refused.contains(&request.device)).then(|| request.serve())
}

/// Serves a call that the vendor has just answered with "not supported".
#[cold]
fn rescue(call: &Call) -> Option<usize> {
    let state = settings().decide(FIX, call.route().runtime.release, true);
    let request = state.is_wanted().then(|| Request::of(call))??;
    // A free may be refused for the kind of its block, on a device whose pool works.
    if request.is_free() && request.memory.pools_of(request.device.1).is_some() {
        return None;
    }
    let cause = format_args!("GPU {} has no memory pools", request.device.1);
    contain(|| outcomes::acted(FIX, state, Level::Warn, cause));
    if state != FixState::Applied {
        // Our questions may have wiped the last error.
        return Some(call.forward());
    }
    REFUSED.with(|refused| refused.push(request.device));
    ANY_REFUSED.store(true, Relaxed);
    request.memory.forget_error();
    Some(request.serve())
}

impl<'a> Request<'a> {
    fn of(call: &'a Call) -> Option<Self> {
        let runtime = call.route().runtime;
        let (memory, stream) = (runtime.memory()?, call.stream()?);
        // A pool that the program names is on some device that does have pools.
        if call.arguments_if::<NamedPoolAllocation>().is_some()
            || memory.is_capturing(stream).ok()?
        {
            return None;
        }
        let device = (runtime.api().platform(), memory.device_of(stream).ok()?);
        Some(Self { call, memory, stream, device })
    }

    fn is_free(&self) -> bool {
        self.call.route().function.role() == Role::FreeAsync
    }

    fn serve(&self) -> usize {
        let Self { call, memory, stream, .. } = *self;
        // SAFETY: these are the program's arguments, for the same purpose.
        let outcome = unsafe {
            match call.arguments_if() {
                None => {
                    memory.free_after(Some(stream), call.arguments::<Free>().ptr).map(|()| SUCCESS)
                }
                // A pool answers with a null block, where the driver's plain allocation refuses.
                Some(Allocation { ptr, size: 0 }) if !ptr.is_null() => {
                    ptr.write(0);
                    Ok(SUCCESS)
                }
                Some(Allocation { ptr, size }) => memory.allocate_for(stream, ptr, size),
            }
        };
        let (Ok(status) | Err(status)) = outcome;
        status as usize
    }
}
