//! Plain allocation, in the same terms for the CUDA runtime, the CUDA driver and HIP.

use std::ffi::c_int;
use std::mem;

use gpushim_abi::constants::{NOT_CAPTURING, NOT_SUPPORTED, RELAXED_CAPTURE, SUCCESS};
use gpushim_abi::types::{Opaque, Status, Stream};
use gpushim_abi::{Api, Function, signatures as api};

use super::hip::HipQueries;
use super::library::Library;
use super::outcome::{Outcome, ask, check};
use super::places::{Place, Places};

type Allocate = unsafe extern "C-unwind" fn(*mut usize, usize) -> Status;
type Free = unsafe extern "C-unwind" fn(usize) -> Status;
type PoolOf = unsafe extern "C-unwind" fn(*mut Opaque, c_int) -> Status;
type LastError = unsafe extern "C-unwind" fn() -> Status;

/// Where the program would call a function.
#[derive(Clone, Copy)]
pub struct Addresses {
    /// Through our layers, and then any interposer behind us.
    pub public: usize,
    /// Through that interposer alone.
    pub behind_us: usize,
}

pub struct Memory {
    allocate: Allocate,
    free: Free,
    unwatched_free: Free,
    synchronize: unsafe extern "C-unwind" fn(Stream) -> Status,
    is_capturing: unsafe extern "C-unwind" fn(Stream, *mut c_int) -> Status,
    exchange_capture_mode: unsafe extern "C-unwind" fn(*mut c_int) -> Status,
    /// The current and the default pool. Old releases have neither.
    pools: Option<(PoolOf, PoolOf)>,
    /// GetLastError and PeekAtLastError. The driver keeps no last error.
    last_error: Option<(LastError, LastError)>,
    pub places: Places,
    pub hip: Option<Box<HipQueries>>,
}

impl Memory {
    /// `address_of` says where to call the allocator. `driver` is as for [`Places::of`].
    pub(super) fn of(
        runtime: &Library,
        address_of: impl Fn(Function) -> Option<Addresses>,
        driver: impl FnOnce() -> Option<&'static Library>,
    ) -> Option<Self> {
        /// Whichever of the three equivalent functions this runtime's API has.
        macro_rules! function {
            ($runtime:ident, $driver:ident, $hip:ident) => {
                runtime.function(match runtime.api() {
                    Api::CudaRuntime => api::$runtime,
                    Api::CudaDriver => api::$driver,
                    Api::Hip => api::$hip,
                    Api::Miopen => return None,
                })
            };
        }
        let (allocate, free) = match runtime.api() {
            Api::CudaRuntime => (Function::cudaMalloc, Function::cudaFree),
            Api::CudaDriver => (Function::cuMemAlloc_v2, Function::cuMemFree_v2),
            Api::Hip => (Function::hipMalloc, Function::hipFree),
            Api::Miopen => return None,
        };
        let (allocate, free) = (address_of(allocate)?, address_of(free)?);
        let errors = |take, peek| runtime.function(take).zip(runtime.function(peek));
        Some(Self {
            // SAFETY: each role fixes these parameters, and a device pointer is a word.
            allocate: unsafe { mem::transmute::<usize, Allocate>(allocate.public) },
            // SAFETY: as above.
            free: unsafe { mem::transmute::<usize, Free>(free.public) },
            // SAFETY: as above.
            unwatched_free: unsafe { mem::transmute::<usize, Free>(free.behind_us) },
            synchronize: function!(
                cudaStreamSynchronize,
                cuStreamSynchronize,
                hipStreamSynchronize
            )?,
            is_capturing: function!(
                cudaStreamIsCapturing,
                cuStreamIsCapturing,
                hipStreamIsCapturing
            )?,
            exchange_capture_mode: function!(
                cudaThreadExchangeStreamCaptureMode,
                cuThreadExchangeStreamCaptureMode,
                hipThreadExchangeStreamCaptureMode
            )?,
            pools: function!(cudaDeviceGetMemPool, cuDeviceGetMemPool, hipDeviceGetMemPool).zip(
                function!(
                    cudaDeviceGetDefaultMemPool,
                    cuDeviceGetDefaultMemPool,
                    hipDeviceGetDefaultMemPool
                ),
            ),
            last_error: errors(api::cudaGetLastError, api::cudaPeekAtLastError)
                .or_else(|| errors(api::hipGetLastError, api::hipPeekAtLastError)),
            places: Places::of(runtime, driver)?,
            hip: HipQueries::of(runtime),
        })
    }

    /// Allocates on `stream`'s device. The stream must not be capturing. `Ok` holds the allocator's
    /// status, and `Err` that of an earlier step, which kept us from calling it.
    ///
    /// # Safety
    /// `block` is valid for the vendor's allocator.
    #[inline(always)]
    pub unsafe fn allocate_for(
        &self,
        stream: Stream,
        block: *mut usize,
        size: usize,
    ) -> Outcome<Status> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.places.place_if_not_current(stream)? {
                None => self.with_relaxed_capture(|| (self.allocate)(block, size)),
                Some(there) => self.allocate_at(there, block, size),
            }
        }
    }

    /// Allocates on `device`, or on the current one.
    pub fn allocate_on(&self, device: Option<c_int>, size: usize) -> Outcome<usize> {
        let mut block = 0;
        // SAFETY: the vendor only stores the block's address there.
        check(unsafe { self.allocate_at(self.places.of_device(device)?, &mut block, size) }?)?;
        Ok(block)
    }

    /// # Safety
    /// As for [`Self::allocate_for`].
    #[cold]
    unsafe fn allocate_at(&self, there: Place, block: *mut usize, size: usize) -> Outcome<Status> {
        // SAFETY: the caller's promise.
        let allocate = || self.with_relaxed_capture(|| unsafe { (self.allocate)(block, size) });
        let (attempt, restored) = self.places.at(there, allocate)?;
        let Err(not_restored) = restored else { return attempt };
        // The program has to hear that its thread is on another device, so the allocation fails.
        if attempt == Ok(SUCCESS) {
            // SAFETY: the vendor has just stored a block there, which nobody else has seen.
            let _ = unsafe { self.free_after(None, block.replace(0)) };
        }
        Ok(not_restored)
    }

    /// Frees `block` once `stream`, which must not be capturing, has finished its earlier work. On
    /// error the block is still allocated.
    ///
    /// # Safety
    /// The program has given `block` up.
    #[inline(always)]
    pub unsafe fn free_after(&self, stream: Option<Stream>, block: usize) -> Outcome {
        // SAFETY: the vendor checks both. NVIDIA does not promise that a free waits by itself.
        self.with_relaxed_capture(|| unsafe {
            stream.map_or(Ok(()), |stream| check((self.synchronize)(stream)))?;
            check((self.free)(block))
        })?
    }

    /// Waits for `stream`, which must not be capturing.
    pub fn wait_for(&self, stream: Stream) -> Outcome {
        // SAFETY: the stream is one that the program has passed to the same vendor.
        check(self.with_relaxed_capture(|| unsafe { (self.synchronize)(stream) })?)
    }

    /// A plain free by a thread of ours, which the report must not count nor the watchdog time.
    ///
    /// # Safety
    /// Nobody else has `block`.
    pub unsafe fn free_unwatched(&self, block: usize) -> Outcome<Status> {
        // SAFETY: the caller's promise.
        self.with_relaxed_capture(|| unsafe { (self.unwatched_free)(block) })
    }

    /// While any thread captures a graph, a plain allocation, free or wait fails and ruins the
    /// capture, unless the calling thread is in relaxed mode.
    #[inline(always)]
    pub fn with_relaxed_capture<T>(&self, work: impl FnOnce() -> T) -> Outcome<T> {
        let mut mode = RELAXED_CAPTURE;
        // SAFETY: it swaps this thread's mode with `mode`.
        check(unsafe { (self.exchange_capture_mode)(&mut mode) })?;
        let result = work();
        // SAFETY: as above. If this fails, the work is done all the same.
        unsafe { (self.exchange_capture_mode)(&mut mode) };
        Ok(result)
    }

    #[inline(always)]
    pub fn is_capturing(&self, stream: Stream) -> Outcome<bool> {
        // SAFETY: the stream is one that the program has passed to the same vendor.
        Ok(ask(|status| unsafe { (self.is_capturing)(stream, status) })? != NOT_CAPTURING)
    }

    /// The number of `stream`'s device. The stream must not be capturing.
    pub fn device_of(&self, stream: Stream) -> Outcome<c_int> {
        let (device, restored) = self.places.at_stream(stream, || self.places.current_device())?;
        restored.and(device)
    }

    /// `device`'s current pool and its default one.
    pub fn pools_of(&self, device: c_int) -> Option<(usize, usize)> {
        // SAFETY: each only stores a handle.
        let pool = |query: PoolOf| ask(|pool| unsafe { query(pool, device) }).ok();
        let (current, default) = self.pools?;
        Some((pool(current)? as usize, pool(default)? as usize))
    }

    /// `None` for a device or a release that has no pools.
    pub fn default_pool_of(&self, device: c_int) -> Outcome<Option<usize>> {
        let Some((_, query)) = self.pools else { return Ok(None) };
        // SAFETY: it only stores a handle.
        match ask(|pool| unsafe { query(pool, device) }) {
            Err(NOT_SUPPORTED) => {
                self.forget_error();
                Ok(None)
            }
            answer => answer.map(|pool| Some(pool as usize)),
        }
    }

    /// Discards the error of a call that the program did not make, or that we have recovered from.
    #[cold]
    pub fn forget_error(&self) {
        // SAFETY: it takes no argument.
        self.last_error.map(|(take, _)| unsafe { take() });
    }

    /// What the program would get if it asked for its last error now.
    pub fn last_error(&self) -> Option<Status> {
        // SAFETY: it takes no argument.
        self.last_error.map(|(_, peek)| unsafe { peek() })
    }
}
