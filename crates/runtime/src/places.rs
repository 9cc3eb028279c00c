//! Where a plain allocation lands: on the current device, or in the current context.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use gpushim_abi::types::{Opaque, Status, Stream};
use gpushim_abi::{Api, Signature, signatures as api};

use super::library::Library;
use super::outcome::{Outcome, ask, check};
use gpushim_host::fork::Shared;

const DEVICE_COUNT: [Signature<unsafe extern "C-unwind" fn(*mut c_int) -> Status>; 3] =
    [api::cudaGetDeviceCount, api::cuDeviceGetCount, api::hipGetDeviceCount];

/// A device's number or a context's handle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place(pub usize);

pub struct Devices {
    current: unsafe extern "C-unwind" fn(*mut c_int) -> Status,
    select: unsafe extern "C-unwind" fn(c_int) -> Status,
    of_stream: unsafe extern "C-unwind" fn(Stream, *mut c_int) -> Status,
    count: Option<unsafe extern "C-unwind" fn(*mut c_int) -> Status>,
    /// Zero until it has been asked for.
    known_count: AtomicI32,
}

pub struct Contexts {
    current: unsafe extern "C-unwind" fn(*mut Opaque) -> Status,
    select: unsafe extern "C-unwind" fn(Opaque) -> Status,
    of_stream: unsafe extern "C-unwind" fn(Stream, *mut Opaque) -> Status,
    current_device: unsafe extern "C-unwind" fn(*mut c_int) -> Status,
    initialise: unsafe extern "C-unwind" fn(u32) -> Status,
    retain_primary: unsafe extern "C-unwind" fn(*mut Opaque, c_int) -> Status,
    release_primary: Option<unsafe extern "C-unwind" fn(c_int) -> Status>,
    primary_state: Option<unsafe extern "C-unwind" fn(c_int, *mut c_uint, *mut c_int) -> Status>,
    /// The primary contexts that we hold, so that our blocks outlive their other users.
    primaries: Shared<BTreeMap<c_int, Place>>,
}

pub enum Places {
    Devices(Devices),
    Contexts(Contexts),
}

impl Devices {
    /// With one device there is nothing to ask, and HIP takes 340 instructions to answer.
    #[inline(always)]
    fn current(&self) -> Outcome<c_int> {
        #[cold]
        fn learn_count(by: &Devices) {
            // SAFETY: it only stores a number.
            let count = by.count.map(|query| ask(|count| unsafe { query(count) }));
            by.known_count.store(count.and_then(Result::ok).unwrap_or(-1), Relaxed);
        }
        match self.known_count.load(Relaxed) {
            1 => return Ok(0),
            0 => learn_count(self),
            _ => {}
        }
        // SAFETY: it only stores a number.
        ask(|device| unsafe { (self.current)(device) })
    }
}

impl Contexts {
    fn of(driver: &Library) -> Option<Self> {
        Some(Self {
            current: driver.function(api::cuCtxGetCurrent)?,
            select: driver.function(api::cuCtxSetCurrent)?,
            of_stream: driver.function(api::cuStreamGetCtx)?,
            current_device: driver.function(api::cuCtxGetDevice)?,
            initialise: driver.function(api::cuInit)?,
            retain_primary: driver.function(api::cuDevicePrimaryCtxRetain)?,
            release_primary: driver.function(api::cuDevicePrimaryCtxRelease_v2),
            primary_state: driver.function(api::cuDevicePrimaryCtxGetState),
            primaries: Shared::new(BTreeMap::new()),
        })
    }

    fn primary(&self, device: c_int) -> Outcome<Place> {
        if let Some(held) = self.primaries.with(|all| all.get(&device).copied()) {
            return Ok(held);
        }
        // SAFETY: both check their arguments. If two threads race, a second reference is held.
        let context = unsafe {
            check((self.initialise)(0))?;
            Place(ask(|context| (self.retain_primary)(context, device))? as usize)
        };
        self.primaries.with(|all| all.insert(device, context));
        Ok(context)
    }
}

impl Places {
    /// `driver` finds the driver under a CUDA runtime.
    pub fn of(
        runtime: &Library,
        driver: impl FnOnce() -> Option<&'static Library>,
    ) -> Option<Self> {
        let devices = |current, select, of_stream| {
            Some(Self::Devices(Devices {
                current: runtime.function(current)?,
                select: runtime.function(select)?,
                of_stream: runtime.function(of_stream)?,
                count: runtime.any_of(DEVICE_COUNT),
                known_count: 0.into(),
            }))
        };
        match runtime.api() {
            Api::Hip => devices(api::hipGetDevice, api::hipSetDevice, api::hipStreamGetDevice),
            Api::Miopen => None,
            Api::CudaDriver => Contexts::of(runtime).map(Self::Contexts),
            // The runtime works in the driver's current context. Going by that needs no CUDA 12.8,
            // and keeps a context of the program's own, which `cudaSetDevice` would replace.
            Api::CudaRuntime => driver().and_then(Contexts::of).map(Self::Contexts).or_else(|| {
                devices(api::cudaGetDevice, api::cudaSetDevice, api::cudaStreamGetDevice)
            }),
        }
    }

    /// `stream`'s place, unless it is the current one. The stream must not be capturing.
    #[inline(always)]
    pub fn place_if_not_current(&self, stream: Stream) -> Outcome<Option<Place>> {
        if stream.is_default() {
            return Ok(None);
        }
        // SAFETY: the stream is one that the program has passed to the same vendor, and each
        // function only stores its answer.
        unsafe {
            Ok(match self {
                Self::Devices(by) => {
                    let there = ask(|at| (by.of_stream)(stream, at))?;
                    (there != ask(|at| (by.current)(at))?).then_some(Place(there as usize))
                }
                Self::Contexts(by) => {
                    let there = ask(|at| (by.of_stream)(stream, at))?;
                    (there != ask(|at| (by.current)(at))?).then_some(Place(there as usize))
                }
            })
        }
    }

    /// Runs `work` where `stream` is, and then restores the current place.
    pub fn at_stream<T>(&self, stream: Stream, work: impl FnOnce() -> T) -> Outcome<(T, Outcome)> {
        match self.place_if_not_current(stream)? {
            Some(there) => self.at(there, work),
            None => Ok((work(), Ok(()))),
        }
    }

    /// Runs `work` on `device`, or on the current one, and then restores the current place.
    pub fn at_device<T>(
        &self,
        device: Option<c_int>,
        work: impl FnOnce() -> T,
    ) -> Outcome<(T, Outcome)> {
        self.at(self.of_device(device)?, work)
    }

    pub(super) fn of_device(&self, device: Option<c_int>) -> Outcome<Place> {
        match (self, device) {
            (Self::Devices(_), Some(device)) => Ok(Place(device as usize)),
            (Self::Devices(_), None) => self.current(),
            (Self::Contexts(by), Some(device)) => by.primary(device),
            // As in the runtime, a thread that has chosen no device is on the first.
            (Self::Contexts(by), None) => by.primary(self.current_device().unwrap_or(0)),
        }
    }

    /// `device`, or its primary context if it has one now. This never creates one.
    pub fn primary_if_active(&self, device: c_int) -> Option<Place> {
        let Self::Contexts(by) = self else { return Some(Place(device as usize)) };
        let (state, release) = by.primary_state.zip(by.release_primary)?;
        // SAFETY: each checks the number, and the reference that is released is our own.
        unsafe {
            ask(|active| state(device, &mut 0, active)).ok().filter(|&active| active != 0)?;
            let context = ask(|context| (by.retain_primary)(context, device)).ok()?;
            release(device);
            Some(Place(context as usize))
        }
    }

    #[inline(always)]
    pub fn current_device(&self) -> Outcome<c_int> {
        let (Self::Devices(Devices { current: query, .. })
        | Self::Contexts(Contexts { current_device: query, .. })) = self;
        // SAFETY: it only stores a number.
        ask(|device| unsafe { query(device) })
    }

    /// `Err` if `work` did not run. Otherwise its result, and whether the place was restored.
    pub fn at<T>(&self, there: Place, work: impl FnOnce() -> T) -> Outcome<(T, Outcome)> {
        let here = self.current()?;
        if here != there {
            self.select(there)?;
        }
        let result = work();
        Ok((result, if here == there { Ok(()) } else { self.select(here) }))
    }

    /// In a CUDA thread that has no context yet, it is zero.
    #[inline(always)]
    pub fn current(&self) -> Outcome<Place> {
        Ok(Place(match self {
            Self::Devices(by) => by.current()? as usize,
            // SAFETY: it only stores its answer.
            Self::Contexts(by) => ask(|at| unsafe { (by.current)(at) })? as usize,
        }))
    }

    /// The stream must not be capturing.
    pub fn of_stream(&self, stream: Stream) -> Outcome<Place> {
        self.place_if_not_current(stream)?.map_or_else(|| self.current(), Ok)
    }

    fn select(&self, Place(place): Place) -> Outcome {
        // SAFETY: a place is a number, which the vendor checks, or a context that it gave us.
        check(unsafe {
            match self {
                Self::Devices(by) => (by.select)(place as c_int),
                Self::Contexts(by) => (by.select)(place as Opaque),
            }
        })
    }
}
