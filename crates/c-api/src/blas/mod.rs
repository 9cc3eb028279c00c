//! BLAS handles and Lt workspaces, one of each for a thread, a device and a stream.

mod library;
mod thread_device;
mod values;

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpushim_abi::types::Stream;
use gpushim_sync::{Key, Lease, Map};

use self::thread_device::ThreadDevice;
use super::gpu::{self, gpushim_runtime};
use super::map::{self, Value, Values, gpushim_lease};
use super::status::{Error, GPUSHIM_ERROR_ARGUMENT, Result, boundary, required, status_of};
use crate::hooks;
use gpushim_host::fork;

static WORKSPACE_BYTES: AtomicUsize = AtomicUsize::new(32 << 20);

struct Maps {
    handles: Map<Values>,
    lt_workspaces: Map<Values>,
}

static MAPS: OnceLock<Maps> = OnceLock::new();

fn maps() -> &'static Maps {
    fn map(create: fn(&'static ThreadDevice, Stream, usize) -> Result<Value>) -> Map<Values> {
        Map::new(Values(Box::new(move |key| {
            // SAFETY: every key of these maps comes from `key_of`, and an owner is never freed.
            let owner = unsafe { &*ptr::with_exposed_provenance(key.handle) };
            create(owner, Stream(key.stream), WORKSPACE_BYTES.load(Relaxed))
        })))
    }
    let new = || Maps {
        handles: map(values::handle),
        lt_workspaces: map(|owner, _, bytes| values::workspace(owner, bytes)),
    };
    MAPS.get().unwrap_or_else(|| fork::postponed(|| MAPS.get_or_init(new)))
}

fn key_of(owner: &'static ThreadDevice, stream: Stream) -> Key {
    Key { handle: ptr::from_ref(owner).expose_provenance(), stream: stream.0 }
}

fn acquire(
    function: &'static CStr,
    map: &Map<Values>,
    runtime: Option<&'static gpushim_runtime>,
    stream: *mut c_void,
) -> Result<Lease<Values>> {
    gpu::with(function, runtime, |gpu| {
        let owner = ThreadDevice::current(gpu, gpu.current_device()?, forget_per_thread_stream);
        map::acquire(map, key_of(owner, Stream(stream.addr())))
    })
}

/// The per-thread stream has the same handle in every thread but is a different stream, so a thread
/// cannot take over its values: the old stream may still be using the workspace.
fn forget_per_thread_stream(owner: &'static ThreadDevice) {
    maps().handles.remove(key_of(owner, Stream::PER_THREAD));
    maps().lt_workspaces.remove(key_of(owner, Stream::PER_THREAD));
}

/// Leases the `cublasHandle_t` or `hipblasHandle_t` of this thread, the current device and `stream`,
/// which must be that device's. It has its stream set and a workspace of its own: set neither.
/// After the thread has ended, another inherits the handle.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn gpushim_blas_handle(
    runtime: Option<&'static gpushim_runtime>,
    stream: *mut c_void,
    lease: Option<&mut MaybeUninit<*mut gpushim_lease>>,
) -> c_int {
    map::lend(lease, || acquire(c"gpushim_blas_handle", &maps().handles, runtime, stream))
}

/// In the same way, leases a workspace of `*size` bytes for cuBLASLt or hipBLASLt.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn gpushim_blas_lt_workspace(
    runtime: Option<&'static gpushim_runtime>,
    stream: *mut c_void,
    lease: Option<&mut MaybeUninit<*mut gpushim_lease>>,
    size: Option<&mut MaybeUninit<usize>>,
) -> c_int {
    map::lend(lease, || {
        let size = required(size, "size")?.write(0);
        acquire(c"gpushim_blas_lt_workspace", &maps().lt_workspaces, runtime, stream)
            .inspect(|lease| *size = lease.bytes)
    })
}

/// Sets the size of the workspaces that are made from now on. It starts as 32 MiB.
#[unsafe(no_mangle)]
pub extern "C" fn gpushim_blas_set_workspace_size(size: usize) -> c_int {
    status_of(|| {
        if size == 0 {
            return Err(Error::new(GPUSHIM_ERROR_ARGUMENT, "a workspace cannot be empty"));
        }
        WORKSPACE_BYTES.store(size, Relaxed);
        Ok(())
    })
}

/// Forgets every thread's handles and workspaces. Each is destroyed now, or when its last lease is
/// released. That waits for its device, so it must not happen while a graph is being captured.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn gpushim_blas_clear() {
    if let Some(maps) = MAPS.get() {
        let _watched = hooks::watch(c"gpushim_blas_clear");
        boundary(|| [&maps.handles, &maps.lt_workspaces].map(Map::clear));
    }
}
