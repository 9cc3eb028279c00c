//! What we ask of one of HIP's pools and its device.

use std::ffi::c_int;
use std::{mem, ptr};

use gpushim_abi::constants::{
    hipMemPoolAttrReservedMemCurrent, hipMemPoolAttrUsedMemCurrent, hipMemoryTypeUnregistered,
};
use gpushim_abi::generated::hip::hipPointerAttribute_t;
use gpushim_abi::types::{Opaque, Stream};
use gpushim_abi::{Signature, signatures as api};

use super::common::FIX;
use crate::fixes::support::{attempt, pools};
use gpushim_abi::arguments::NamedPoolAllocation;
use gpushim_runtimes::{Call, Memory, Runtime, check};

#[derive(Clone, Copy)]
pub struct Pool {
    pub runtime: &'static Runtime,
    pub memory: &'static Memory,
    pub device: c_int,
    pub handle: usize,
}

impl Pool {
    /// The pool of a stream-ordered allocation, whose stream must not be capturing.
    pub fn of(call: &Call, memory: &'static Memory) -> Option<Self> {
        let (runtime, device) = (call.route().runtime, memory.device_of(call.stream()?).ok()?);
        let Some(NamedPoolAllocation { pool: handle, .. }) = call.arguments_if() else {
            return Some(Self { runtime, memory, device, handle: memory.pools_of(device)?.0 });
        };
        let pool = (handle != 0).then_some(Self { runtime, memory, device, handle })?;
        let home = pools::device_of(handle).or_else(|| pool.device_whose_default_it_is());
        Some(Self { device: home.unwrap_or(device), ..pool })
    }

    /// The current and the default pool of `device`, which are usually one.
    pub fn all_of(runtime: &'static Runtime, memory: &'static Memory, device: c_int) -> Vec<Self> {
        let mut handles = memory.pools_of(device).map_or(Vec::new(), |(a, b)| vec![a, b]);
        handles.dedup();
        handles.into_iter().map(|handle| Self { runtime, memory, device, handle }).collect()
    }

    fn device_whose_default_it_is(&self) -> Option<c_int> {
        let mut count = 0;
        // SAFETY: it only stores a number.
        check(unsafe { self.function(api::hipGetDeviceCount)?(&mut count) }).ok()?;
        let default_of = |device| self.memory.pools_of(device).map(|(_, default)| default);
        (0..count).find(|&device| default_of(device) == Some(self.handle))
    }

    /// Bytes that the pool holds and has not handed out.
    pub fn idle(&self) -> Option<usize> {
        let query = self.function(api::hipMemPoolGetAttribute)?;
        let bytes = |attribute| {
            let mut bytes = 0_usize;
            // SAFETY: both attributes are 64 bits wide, and the program has not destroyed the pool.
            let status =
                unsafe { query(self.handle as Opaque, attribute, (&raw mut bytes).cast()) };
            check(status).ok().map(|()| bytes)
        };
        let reserved = bytes(hipMemPoolAttrReservedMemCurrent)?;
        Some(reserved.saturating_sub(bytes(hipMemPoolAttrUsedMemCurrent)?))
    }

    pub fn trim(&self) -> Option<()> {
        // SAFETY: the pool exists, and HIP releases only what no stream can still touch.
        check(unsafe { self.function(api::hipMemPoolTrimTo)?(self.handle as Opaque, 0) }).ok()
    }

    /// The true size of the block that starts at `address`, if HIP still has it.
    pub fn size_of_block(&self, address: usize) -> Option<usize> {
        if !self.is_known(address)? {
            return None;
        }
        let (mut base, mut size) = (ptr::null_mut(), 0);
        let query = self.memory.hip.as_ref()?.block_range?;
        // SAFETY: it looks the address up, and only stores the two answers.
        check(unsafe { query(&mut base, &mut size, address as Opaque) }).ok()?;
        (base as usize == address).then_some(size)
    }

    /// Any other question about an unknown address fails, which replaces the program's last error.
    fn is_known(&self, address: usize) -> Option<bool> {
        // A later release may have a longer one, so there is room for four.
        // SAFETY: it is all integers and raw pointers.
        let mut attributes: [hipPointerAttribute_t; 4] = unsafe { mem::zeroed() };
        attributes[0].type_ = hipMemoryTypeUnregistered;
        let query = self.memory.hip.as_ref()?.pointer_attributes?;
        // SAFETY: it looks the address up, and only stores its answer.
        check(unsafe { query((&raw mut attributes).cast(), address as Opaque) }).ok()?;
        Some(attributes[0].type_ != hipMemoryTypeUnregistered)
    }

    pub fn free_on_device(&self) -> Option<usize> {
        let query = self.memory.hip.as_ref()?.memory_info?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: it only stores the two numbers.
        check(self.on_device(|| unsafe { query(&mut free, &mut total) })?).ok().map(|()| free)
    }

    /// Creates the device's null stream by asking for its id, the only way that neither waits nor
    /// enqueues anything.
    pub fn create_null_stream(&self) -> Option<()> {
        let query = self.memory.hip.as_ref()?.stream_id?;
        // SAFETY: it only stores a number.
        check(self.on_device(|| unsafe { query(Stream::NULL, &mut 0) })?).ok()
    }

    pub fn null_stream_is_idle(&self) -> Option<bool> {
        let query = self.function(api::hipStreamQuery)?;
        // SAFETY: every device has a null stream.
        let ask = || self.memory.with_relaxed_capture(|| unsafe { query(Stream::NULL) });
        Some(check(self.on_device(ask)?.ok()?).is_ok())
    }

    fn on_device<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        Some(self.memory.places.at_device(Some(self.device), work).ok()?.0)
    }

    fn function<F: Copy>(&self, signature: Signature<F>) -> Option<F> {
        attempt(FIX, || self.runtime.function(signature).ok_or("this HIP has no pool API".into()))
    }
}
