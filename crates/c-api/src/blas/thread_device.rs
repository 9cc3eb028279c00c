//! What stands for a thread and a device in a key. When a thread ends, the next inherits its seats.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use crate::gpu::gpushim_runtime;
use gpushim_host::fork::{self, Shared};

/// One thread's place at one device. Never freed, so its address can be part of a key.
pub(super) struct Seat {
    pub gpu: &'static gpushim_runtime,
    pub device: c_int,
    /// The thread's seat at another device.
    next: Option<&'static Seat>,
}

/// The first seat of each thread that has ended.
static VACANT: Shared<Vec<&'static Seat>> = Shared::new(Vec::new());

thread_local! {
    static FIRST: Cell<Option<&'static Seat>> = const { Cell::new(None) };
}

impl Seat {
    /// This thread's. `inherited` hears of each seat that it takes over from another.
    pub fn at(
        gpu: &'static gpushim_runtime,
        device: c_int,
        inherited: fn(&'static Self),
    ) -> &'static Self {
        if FIRST.get().is_none() {
            FIRST.set(VACANT.with(Vec::pop));
            vacate_at_exit();
            Self::mine().for_each(inherited);
        }
        Self::mine().find(|seat| ptr::eq(seat.gpu, gpu) && seat.device == device).unwrap_or_else(
            || {
                let new = Box::leak(Box::new(Self { gpu, device, next: FIRST.get() }));
                FIRST.set(Some(new));
                new
            },
        )
    }

    fn mine() -> impl Iterator<Item = &'static Self> {
        std::iter::successors(FIRST.get(), |seat| seat.next)
    }
}

/// A key's destructor runs after C++'s `thread_local` ones, which may still want a handle, and runs
/// again if a later one does.
fn vacate_at_exit() {
    unsafe extern "C" fn vacate(_: *mut c_void) {
        VACANT.with(|vacant| vacant.extend(FIRST.take()));
    }
    let create = || {
        let mut key = 0;
        // SAFETY: it stores a key, whose destructor is in a library that is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(vacate)) } == 0).then_some(key)
    };

    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    if let Some(key) = *fork::postponed(|| KEY.get_or_init(create)) {
        // SAFETY: the key is ours. Any value but null makes its destructor run.
        unsafe { libc::pthread_setspecific(key, ptr::dangling()) };
    }
}
