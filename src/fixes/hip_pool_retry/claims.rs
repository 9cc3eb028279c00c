//! Free memory that a thread is about to take, so that two threads do not count on the same.

use std::collections::BTreeMap;
use std::ffi::c_int;

use gpushim_host::fork::Shared;

#[derive(Default)]
struct Device {
    claimed: usize,
    last_wait_ran_out: bool,
}

static DEVICES: Shared<BTreeMap<c_int, Device>> = Shared::new(BTreeMap::new());

pub struct Claim {
    device: c_int,
    pub bytes: usize,
    /// What other threads had claimed before.
    pub ahead: usize,
    /// If so, a stream is probably waiting for the host, and the next wait would run out too.
    pub last_wait_ran_out: bool,
}

impl Claim {
    pub fn new(device: c_int, bytes: usize) -> Self {
        DEVICES.with(|devices| {
            let Device { claimed, last_wait_ran_out } = devices.entry(device).or_default();
            let ahead = std::mem::replace(claimed, *claimed + bytes);
            Self { device, bytes, ahead, last_wait_ran_out: *last_wait_ran_out }
        })
    }

    pub fn is_covered_by(&self, free: usize) -> bool {
        free >= self.ahead + self.bytes
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        DEVICES.with(|devices| devices.entry(self.device).or_default().claimed -= self.bytes);
    }
}

pub fn note_wait(device: c_int, ran_out: bool) {
    DEVICES.with(|devices| devices.entry(device).or_default().last_wait_ran_out = ran_out);
}
