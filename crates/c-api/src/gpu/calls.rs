//! What the API asks of a runtime besides memory, in the same terms for all three.

use std::ffi::{c_int, c_uint};

use gpushim_abi::types::{Opaque, Status, Stream};
use gpushim_abi::{Api, signatures as api};

use gpushim_runtimes::Runtime;

type OnEvent = unsafe extern "C-unwind" fn(Opaque) -> Status;
pub type AddCallback = unsafe extern "C-unwind" fn(Stream, Opaque, Opaque, c_uint) -> Status;

pub struct Calls {
    /// The driver alone has to be started by hand.
    pub initialise: Option<unsafe extern "C-unwind" fn(c_uint) -> Status>,
    pub device_count: unsafe extern "C-unwind" fn(*mut c_int) -> Status,
    pub synchronize_device: unsafe extern "C-unwind" fn() -> Status,
    pub exchange_capture_mode: unsafe extern "C-unwind" fn(*mut c_int) -> Status,
    pub markers: Markers,
}

/// How to learn that a stream has come to a certain point.
pub enum Markers {
    Events(Events),
    Callbacks(AddCallback),
}

pub struct Events {
    pub create: unsafe extern "C-unwind" fn(*mut Opaque, c_uint) -> Status,
    pub record: unsafe extern "C-unwind" fn(Opaque, Stream) -> Status,
    pub query: OnEvent,
    pub synchronize: OnEvent,
    pub destroy: OnEvent,
}

impl Calls {
    pub(super) fn of(runtime: &Runtime) -> Option<Self> {
        macro_rules! find {
            ($($call:ident: $runtime:ident, $driver:ident, $hip:ident;)*) => {
                Self {
                    initialise: runtime.function(api::cuInit),
                    markers: Markers::of(runtime)?,
                    $($call: runtime.function(match runtime.api() {
                        Api::CudaRuntime => api::$runtime,
                        Api::CudaDriver => api::$driver,
                        Api::Hip => api::$hip,
                        Api::Miopen => return None,
                    })?,)*
                }
            };
        }
        Some(find! {
            device_count: cudaGetDeviceCount, cuDeviceGetCount, hipGetDeviceCount;
            synchronize_device: cudaDeviceSynchronize, cuCtxSynchronize, hipDeviceSynchronize;
            exchange_capture_mode:
                cudaThreadExchangeStreamCaptureMode,
                cuThreadExchangeStreamCaptureMode,
                hipThreadExchangeStreamCaptureMode;
        })
    }
}

impl Markers {
    fn of(runtime: &Runtime) -> Option<Self> {
        if runtime.api() == Api::Hip {
            return runtime.function(api::hipStreamAddCallback).map(Self::Callbacks);
        }
        macro_rules! either {
            ($runtime:ident, $driver:ident) => {
                runtime.function(api::$runtime).or_else(|| runtime.function(api::$driver))?
            };
        }
        Some(Self::Events(Events {
            create: either!(cudaEventCreateWithFlags, cuEventCreate),
            record: either!(cudaEventRecord, cuEventRecord),
            query: either!(cudaEventQuery, cuEventQuery),
            synchronize: either!(cudaEventSynchronize, cuEventSynchronize),
            destroy: either!(cudaEventDestroy, cuEventDestroy_v2),
        }))
    }
}
