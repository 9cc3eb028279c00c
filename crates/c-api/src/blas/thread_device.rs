//! Identifies a pair of a thread and a device, as the owner of BLAS handles. When a thread ends,
//! the next new thread takes its pairs over, so handles are reused rather than leaked.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use crate::gpu::gpushim_runtime;
use gpushim_host::fork::{self, Shared};

/// One thread's use of one device. Never freed, so its address can be part of a key.
pub(super) struct ThreadDevice {
    pub gpu: &'static gpushim_runtime,
    pub device: c_int,
    /// The same thread's record for another device.
    next: Option<&'static ThreadDevice>,
}

/// The head of the list of each thread that has ended.
static UNOWNED: Shared<Vec<&'static ThreadDevice>> = Shared::new(Vec::new());

thread_local! {
    static FIRST: Cell<Option<&'static ThreadDevice>> = const { Cell::new(None) };
}

impl ThreadDevice {
    /// This thread's record for `device`. `inherited` is called with each record that this thread
    /// takes over from one that has ended.
    pub fn current(
        gpu: &'static gpushim_runtime,
        device: c_int,
        inherited: fn(&'static Self),
    ) -> &'static Self {
        if FIRST.get().is_none() {
            FIRST.set(UNOWNED.with(Vec::pop));
            release_at_thread_exit();
            Self::of_this_thread().for_each(inherited);
        }
        Self::of_this_thread()
            .find(|owner| ptr::eq(owner.gpu, gpu) && owner.device == device)
            .unwrap_or_else(|| {
                let new = Box::leak(Box::new(Self { gpu, device, next: FIRST.get() }));
                FIRST.set(Some(new));
                new
            })
    }

    fn of_this_thread() -> impl Iterator<Item = &'static Self> {
        std::iter::successors(FIRST.get(), |owner| owner.next)
    }
}

/// A key's destructor runs after C++'s `thread_local` ones, which may still want a handle, and runs
/// again if a later one does.
fn release_at_thread_exit() {
    unsafe extern "C" fn release(_: *mut c_void) {
        UNOWNED.with(|unowned| unowned.extend(FIRST.take()));
    }
    let create = || {
        let mut key = 0;
        // SAFETY: it stores a key, whose destructor is in a library that is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(release)) } == 0).then_some(key)
    };

    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    if let Some(key) = *fork::postponed(|| KEY.get_or_init(create)) {
        // SAFETY: the key is ours. Any value but null makes its destructor run.
        unsafe { libc::pthread_setspecific(key, ptr::dangling()) };
    }
}
