//! How things stood when a request failed.

use std::ffi::{CStr, c_int};
use std::fs::{self, File};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use gpushim_abi::constants::{POOL_RESERVED, POOL_USED};
use gpushim_abi::{Api, Role, signatures as api};
use gpushim_host::settings;
use gpushim_machine::holders;
use gpushim_plan::PciAddress;
use gpushim_plan::out_of_memory::{Holder, OutOfMemory, Reached};
use gpushim_runtimes::{Memory, Runtime, ask, check};

use super::request::{Gpu, Request};
use crate::fixes::{memory_limit, pool};
use crate::watch::clock;

/// How long NVML may take to list the processes. The GPU is awake, so it has no reason to be slow.
pub const NVML_TIME: Duration = Duration::from_secs(4);

/// A start reserves addresses for the host's and the GPUs' memory. This is a guess at how many.
const ADDRESSES_TO_START: u64 = 256 << 30;

/// Asking for the default pool would make it, and that takes a great deal of address space.
pub static USES_POOLS: AtomicBool = AtomicBool::new(false);

/// What can be had cheaply. Unless it `may_ask_hip`, it leaves this thread's last error alone.
pub fn failure(request: Request, may_ask_hip: bool) -> OutOfMemory {
    let Request { route, bytes, gpu } = request;
    let runtime = route.runtime;
    let mut failure = OutOfMemory {
        function: route.function.name().to_owned(),
        time: clock::now(),
        asked_bytes: bytes.map(|bytes| bytes as u64),
        device: if let Some(Gpu::Numbered(number)) = gpu { Some(number) } else { None },
        ..OutOfMemory::default()
    };
    if let Some((memory, gpu)) = runtime.memory().zip(gpu)
        && (may_ask_hip || runtime.api() != Api::Hip)
    {
        _ = memory.with_relaxed_capture(|| ask_vendor(runtime, memory, gpu, &mut failure));
    }
    if let Some(pci) = pci_address(&failure).filter(|_| runtime.api() == Api::Hip) {
        failure.own_bytes = holders::own_on_amd(settings().sysroot.path(), pci);
    }

    let limit = failure.device.zip(bytes).and_then(|(device, bytes)| {
        memory_limit::if_reached(runtime.api(), device as usize, bytes)
    });
    if let Some((limit, spent)) = limit.map(|(limit, spent)| (limit as u64, spent as u64)) {
        (failure.total_bytes, failure.own_bytes) = (Some(limit), Some(spent));
        failure.free_bytes = Some(limit.saturating_sub(spent));
    }
    // A pool of CUDA's reserves addresses for about twice the GPU.
    let addresses = match (runtime.api(), route.function.role()) {
        (Api::CudaDriver, Role::AllocateAsync) => failure.total_bytes.map(|all| 2 * all),
        (_, Role::Initialise) => Some(ADDRESSES_TO_START),
        _ => failure.asked_bytes,
    };
    let descriptors = descriptors_if_reached();
    failure.find_cause(&Reached {
        memory_limit: limit.map(|(limit, _)| limit as u64),
        descriptors,
        address_space: address_space_if_reached(addresses).filter(|_| descriptors.is_none()),
    });
    failure
}

/// This reads every process's files, or starts a child.
pub fn other_processes(failure: &OutOfMemory) -> Option<Vec<Holder>> {
    let (sysroot, pci) = (settings().sysroot.path(), pci_address(failure)?);
    match failure.function.starts_with("hip") {
        _ if descriptors_if_reached().is_some() => None,
        true => Some(holders::others_on_amd(sysroot, pci)),
        false => holders::others_on_nvidia(sysroot, pci, NVML_TIME),
    }
}

fn pci_address(failure: &OutOfMemory) -> Option<PciAddress> {
    PciAddress::parse(failure.pci.as_ref()?)
}

fn ask_vendor(runtime: &'static Runtime, memory: &Memory, gpu: Gpu, failure: &mut OutOfMemory) {
    let place = match gpu {
        Gpu::OfContext(context) => Some(context),
        Gpu::Numbered(device) => memory.places.primary_if_active(device),
    };
    let ask_there = || {
        failure.device = failure.device.or(memory.places.current_device().ok());
        (failure.free_bytes, failure.total_bytes) =
            runtime.free_and_total().map(|(free, total)| (free as u64, total as u64)).unzip();
    };
    _ = place.map(|place| memory.places.at(place, ask_there));
    let Some(device) = failure.device else { return };
    failure.pci = bus_id(runtime, device).map(|address| address.to_string());
    if USES_POOLS.load(Relaxed) || pool::is_on() {
        let (ours, ours_idle) = pool::bytes_on(runtime, device);
        let (theirs, used) = vendors_pool(runtime, memory, device).unwrap_or_default();
        failure.pool_bytes = ours as u64 + theirs;
        failure.pool_idle_bytes = ours_idle as u64 + theirs.saturating_sub(used);
    }
}

fn bus_id(runtime: &Runtime, device: c_int) -> Option<PciAddress> {
    let query = runtime.any_of([
        api::cudaDeviceGetPCIBusId,
        api::cuDeviceGetPCIBusId,
        api::hipDeviceGetPCIBusId,
    ])?;
    let mut text = [0_u8; 32];
    // SAFETY: it stores no more than the length that it is given.
    check(unsafe { query(text.as_mut_ptr().cast(), text.len() as c_int, device) }).ok()?;
    PciAddress::parse(CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?)
}

/// The bytes that the device's current pool has, and those of them that are in use.
fn vendors_pool(runtime: &Runtime, memory: &Memory, device: c_int) -> Option<(u64, u64)> {
    let (pool, _) = USES_POOLS.load(Relaxed).then(|| memory.pools_of(device))??;
    let query = runtime.any_of([
        api::cudaMemPoolGetAttribute,
        api::cuMemPoolGetAttribute,
        api::hipMemPoolGetAttribute,
    ])?;
    // SAFETY: the pool is the vendor's own, and both attributes have 64 bits.
    let read =
        |attribute| ask(|at: *mut u64| unsafe { query(pool as _, attribute, at.cast()) }).ok();
    read(POOL_RESERVED).zip(read(POOL_USED))
}

fn descriptors_if_reached() -> Option<u64> {
    let error = File::open("/").err()?;
    (error.raw_os_error() == Some(libc::EMFILE)).then(|| limit_of(libc::RLIMIT_NOFILE))?
}

fn address_space_if_reached(needed: Option<u64>) -> Option<u64> {
    let limit = limit_of(libc::RLIMIT_AS)?;
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB"))?;
    let taken = size.trim().parse::<u64>().ok()? << 10;
    needed.is_some_and(|needed| taken.saturating_add(needed) > limit).then_some(limit)
}

fn limit_of(resource: libc::__rlimit_resource_t) -> Option<u64> {
    // SAFETY: it only stores the two limits.
    let limits = ask(|limits| unsafe { libc::getrlimit(resource, limits) }).ok()?;
    Some(limits.rlim_cur).filter(|&limit| limit != libc::RLIM_INFINITY)
}
