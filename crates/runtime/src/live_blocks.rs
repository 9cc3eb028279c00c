//! The table of live blocks: which device memory the program holds, and on which device. It is
//! filled only where [`track`] is on the routes.

use std::collections::BTreeMap;
use std::ffi::c_int;

use gpushim_abi::arguments::{Allocation, Free, PitchedAllocation};
use gpushim_abi::constants::SUCCESS;
use gpushim_abi::types::Stream;
use gpushim_abi::{Function, Role};
use gpushim_plan::report::MemoryEntry;

use super::{Call, Next};
use gpushim_host::contain;
use gpushim_host::fork::Shared;

/// A platform, and a device's number on it.
type Device = (&'static str, c_int);

struct Ledger {
    blocks: BTreeMap<usize, (Device, u64)>,
    devices: BTreeMap<Device, MemoryEntry>,
}

const EMPTY: Ledger = Ledger { blocks: BTreeMap::new(), devices: BTreeMap::new() };

static LEDGER: Shared<Ledger> = Shared::new(EMPTY);

fn record<T>(entry: impl FnOnce(&mut Ledger) -> T) -> Option<T> {
    LEDGER.with(|ledger| contain(|| entry(ledger)))
}

/// Whether `function` allocates or frees a block.
pub fn concerns(function: Function) -> bool {
    use Role::{Allocate, AllocateAsync, AllocateShaped, Free, FreeAsync};
    matches!(function.role(), Allocate | AllocateShaped | AllocateAsync | Free | FreeAsync)
}

/// Makes such a call, and records what it allocated or freed.
pub fn track(call: &Call, next: Next) -> usize {
    match call.arguments_if() {
        Some(Free { ptr }) => free(ptr, || next.call(call)),
        None => allocation(call, || next.call(call)),
    }
}

fn allocation(call: &Call, proceed: impl FnOnce() -> usize) -> usize {
    // Asked first, so that the last error is the call's own.
    let device = device_for(call);
    let result = proceed();
    let Some(device) = device else { return result };
    if Call::status(result) != SUCCESS {
        record(|ledger| ledger.entry(device).failures += 1);
    } else if call.allocated() != 0 {
        let size = match call.arguments_if() {
            // SAFETY: the vendor has just stored the pitch there.
            Some(PitchedAllocation { pitch, height, .. }) => height * unsafe { *pitch },
            None => call.arguments::<Allocation>().size,
        };
        record(|ledger| {
            ledger.entry(device).allocations += 1;
            ledger.hold(call.allocated(), (device, size as u64));
        });
    }
    result
}

/// `None` under capture, where the call only adds a node to a graph.
fn device_for(call: &Call) -> Option<Device> {
    let runtime = call.route().runtime;
    let (memory, stream) = (runtime.memory()?, call.stream().unwrap_or(Stream::NULL));
    let captured = if stream == Stream::NULL { Ok(false) } else { memory.is_capturing(stream) };
    // A thread that has no context yet is about to get the first device's.
    let device = || memory.device_of(stream).or_else(|e| stream.is_default().then_some(0).ok_or(e));
    let device = captured.and_then(|yes| (!yes).then(device).transpose());
    Some((runtime.api().platform(), device.inspect_err(|_| memory.forget_error()).ok()??))
}

fn free(address: usize, proceed: impl FnOnce() -> usize) -> usize {
    // Taken first, as another thread may be given the same address as soon as it is free.
    let block = record(|ledger| ledger.release(address)).flatten();
    let result = proceed();
    if let Some(block @ (device, _)) = block {
        record(|ledger| match Call::status(result) {
            SUCCESS => ledger.entry(device).frees += 1,
            _ => ledger.hold(address, block),
        });
    }
    result
}

impl Ledger {
    fn entry(&mut self, key @ (platform, device): Device) -> &mut MemoryEntry {
        let new = || MemoryEntry { platform: platform.to_owned(), device, ..Default::default() };
        self.devices.entry(key).or_insert_with(new)
    }

    fn hold(&mut self, address: usize, block @ (device, size): (Device, u64)) {
        // If we still have this address, it was freed without our seeing it, as by a device reset.
        self.release(address);
        self.blocks.insert(address, block);
        let entry = self.entry(device);
        entry.live_bytes += size;
        entry.peak_bytes = entry.peak_bytes.max(entry.live_bytes);
    }

    fn release(&mut self, address: usize) -> Option<(Device, u64)> {
        let block @ (device, size) = self.blocks.remove(&address)?;
        self.entry(device).live_bytes -= size;
        Some(block)
    }
}

/// The totals of each device that has had a block.
pub fn devices() -> Vec<MemoryEntry> {
    LEDGER.with(|ledger| ledger.devices.values().cloned().collect())
}

pub fn forget() {
    LEDGER.with(|ledger| *ledger = EMPTY);
}
